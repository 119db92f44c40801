"""The files in conf/, and the commands and results beyond the labels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.job_runs import CLUSTERS, FLAGS, POINTS, command, get_clusters, snapshot_files  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.usefixtures("spark")
CONF = Path(__file__).resolve().parents[2] / "conf"


def make_blob(center, radius, count):
    return np.random.default_rng(0).uniform(-radius, radius, (count, len(center))) + center


@pytest.mark.slow
def test_lidar(command):
    parts = [(make_blob([0, 0, 5], 0.4, 50), 1), (make_blob([9, 0, 5], 0.4, 40), 1)]
    parts += [(make_blob([20, 0, 5], 0.4, 10), 1), (make_blob([0, 0, 0], 0.4, 60), 2)]
    scan = [pd.DataFrame(xyz, columns=list("xyz")).assign(classification=c) for xyz, c in parts]
    Path("data").mkdir()
    pd.concat(scan).to_parquet("data/scan.parquet", index=False)
    out = command(f"cluster --config '{CONF}/lidar.toml' --scratch scratch").out
    assert not snapshot_files("scratch")
    assert "100 rows, 2 clusters: 90 core, 0 border, 10 noise" in out
    assert pd.read_csv("out/objects.csv")["size"].tolist() == [50, 40]


@pytest.mark.slow
def test_automatic_eps_is_the_suggested_one_and_plots_are_drawn(command):
    Path("data").mkdir()
    points = np.vstack([make_blob([0, 0], 1, 100), make_blob([20, 0], 1, 100)])
    pd.DataFrame(points, columns=["x", "y"]).to_csv("data/points.csv", index=False)
    config = f"--config '{CONF}/plain_csv.toml'"
    suggested = command(f"suggest-eps {config} --plot curve.png").out
    assert "2 clusters" in command(f"cluster {config} --report run.html --plot run.png").out
    eps = json.loads(Path("out/_points.csv.run.json").read_text())["eps"]
    assert f"Suggested eps: {eps:g}\n" in suggested
    (row,) = (line.split() for line in suggested.splitlines() if line.endswith("<- suggested"))
    assert row[:2] == [f"{eps:g}", "2"]  # the sweep's eps and number of clusters
    assert Path("curve.png").read_bytes()[1:4] == Path("run.png").read_bytes()[1:4] == b"PNG"
    assert "Largest clusters" in Path("run.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_saved_model_predicts_and_its_ids_are_inherited(command):
    command(f"cluster in.parquet monday {FLAGS} --save-model model --scratch scratch")
    assert not snapshot_files("scratch")

    Path("new.csv").write_text("Y,X\n0.0,-0.25\n10,10\n99,99\n")
    out = command("predict model new.csv scored.csv --distance-col gap").out
    assert out == "3 rows, 2 clusters: 2 member, 1 noise\n"
    assert Path("scored.csv").read_text().splitlines() == [
        "Y,X,cluster,point_type,gap",
        *("0.0,-0.25,0,member,0.25", "10,10,1,member,0.0", "99,99,-1,noise,"),
    ]
    Path("empty.csv").write_text("x,y\n1,\n,2\n")
    result = command("predict model empty.csv invalid.csv --on-invalid keep", 3)
    assert "every row is invalid (2 in all)" in result.error and not Path("invalid.csv").exists()
    assert "overlaps the input" in command("predict model new.csv model --overwrite", 2).error

    POINTS.assign(x=POINTS.x - 30 * (POINTS.id < 3)).to_parquet("moved.parquet")
    model_flags = "--previous model --save-model model --overwrite"
    out = command(f"cluster moved.parquet tuesday {FLAGS} {model_flags}").out
    assert "changes: 1 appeared, 1 continued, 1 vanished" in out
    assert get_clusters(pd.read_parquet("tuesday")) == [2, 2, 2, *CLUSTERS[3:]]
    changes = pd.read_csv("tuesday/_changes.csv", index_col="change")
    assert (changes["cluster"]["appeared"], changes["previous"]["vanished"]) == (2, 0)

    for file in Path("model").rglob("*.parquet"):
        file.unlink()
    assert "model" in command("predict model new.csv again.csv", 3).error
