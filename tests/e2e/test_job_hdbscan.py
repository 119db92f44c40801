"""`dbscan-spark hdbscan`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dbscan_spark import hdbscan_array
from tests.job_runs import CLUSTERS, POINTS, command, get_clusters, snapshot_files  # noqa: F401

# ruff: noqa: F811
FLAGS = "--columns x,y --min-cluster-size 3 --min-samples 2"
RESULT_NAMES = ["cluster", "probability", "outlier_score", "core_distance"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--min-cluster-size 1", "--min-cluster-size must be 2 or more"),
        ("--min-samples 0", "--min-samples must be an integer of 1 or more"),
        ("--cluster-selection-method best", "one of eom, leaf"),
        ("--metric haversine --cluster-selection-epsilon 0.001", "looks like radians"),
        ("--retain-runs 9999999999", "--retain-runs must be an integer from 0"),
        ("--summary out.npy", "--summary is a table"),
        *((f"{flag} 1", f"no option {flag}") for flag in ("--eps", "--time", "--point-type-col")),
    ],
)
def test_parameter_errors_precede_spark_jobs(command, spark, no_spark_job, flags, message):
    with no_spark_job():
        assert message in command(f"hdbscan in.parquet out --columns x,y {flags}", 2).error


@pytest.mark.slow
def test_arrays_are_clustered_and_checked(command):
    np.save("in.npy", POINTS[["x", "y"]].to_numpy())
    command("hdbscan in.npy out.npy --min-cluster-size 3 --max-noise-share 0.1", 4)
    result = command("hdbscan in.npy out.npy --cluster-selection-epsilon 50m", 2)
    assert "--cluster-selection-epsilon has a unit" in result.error
    out = command("hdbscan in.npy out.npy --min-cluster-size 3").out
    assert out == "8 rows, 2 clusters: 7 member, 1 noise\n"
    assert np.load("out.npy").tolist() == CLUSTERS
    record = json.loads(Path("_out.npy.run.json").read_text())
    assert (record["eps"], record["settings"]["min_samples"]) == (None, 3)


@pytest.mark.slow
@pytest.mark.usefixtures("spark")
def test_rows_summary_plot_and_report_are_written(command):
    rows = pd.concat([POINTS, pd.DataFrame({"id": [8]})]).assign(point_type="shop")
    rows.to_csv("in.csv", index=False)
    flags = f"{FLAGS} --on-invalid keep"
    assert "rows: 9 in 2 dimensions" in command(f"hdbscan in.csv out.csv {flags} --dry-run").out
    assert (
        "--max-cluster-share"
        in command(f"hdbscan in.csv out.csv {flags} --max-cluster-share 0.4", 4).error
    )
    assert not Path("out.csv").exists()

    flags += " --summary summary.csv --plot plot.png --report report.html"
    out = command(f"hdbscan in.csv out.csv {flags}").out
    assert out == "9 rows, 2 clusters: 7 member, 1 noise, 1 invalid\n"
    actual = pd.read_csv("out.csv", float_precision="round_trip")
    assert actual.columns.tolist() == [*rows.columns, *RESULT_NAMES]
    expected = hdbscan_array(POINTS[["x", "y"]], min_cluster_size=3, min_samples=2)
    np.testing.assert_array_equal(actual[RESULT_NAMES][:8].T, expected)
    assert actual[RESULT_NAMES][8:].isna().all(axis=None)
    summary = pd.read_csv("summary.csv")
    assert summary["size"].tolist() == summary["core_points"].tolist() == [3, 4]
    assert Path("plot.png").read_bytes()[1:4] == b"PNG"
    report = Path("report.html").read_text(encoding="utf-8")
    assert (
        "<h1>HDBSCAN report" in report and "member, 87.5%" in report and "<dt>border" not in report
    )


@pytest.mark.slow
@pytest.mark.usefixtures("spark")
def test_saved_model_predicts_and_its_ids_are_inherited(command):
    command(f"hdbscan in.parquet monday {FLAGS} --save-model model --scratch scratch")
    assert not snapshot_files("scratch")
    Path("new.csv").write_text("x,y\n10,10\n-0.5,0\n-0.75,0\n50,50\n")
    command("predict model new.csv scored.csv --distance-col gap")
    assert Path("scored.csv").read_text().splitlines() == [
        "x,y,cluster,point_type,gap",
        *("10,10,1,member,0.0", "-0.5,0,0,member,0.5", "-0.75,0,-1,noise,", "50,50,-1,noise,"),
    ]
    assert "has no time" in command("predict model new.csv again.csv --time x", 2).error

    POINTS.assign(x=POINTS.x + 30 * (POINTS.id < 3)).to_parquet("moved.parquet")
    out = command(f"hdbscan moved.parquet tuesday {FLAGS} --previous model").out
    assert "changes: 1 appeared, 1 continued, 1 vanished" in out
    assert get_clusters(pd.read_parquet("tuesday")) == [2, 2, 2, *CLUSTERS[3:]]


@pytest.mark.slow
@pytest.mark.usefixtures("spark")
def test_a_model_of_a_point_column_has_radii_in_the_unit_of_its_crs(command):
    """EPSG:2263 is in feet, so 1 m is 3.28."""
    Path("in.csv").write_text(
        "shape\n" + "".join(f"POINT ({x} 0)\n" for x in (0, 1, 2, 20, 21, 22))
    )
    flags = "--min-cluster-size 3 --cluster-selection-epsilon 1m --save-model model"
    command(f"hdbscan in.csv out.csv --columns shape --crs EPSG:2263 {flags}")
    Path("new.csv").write_text("shape\nPOINT (-3.2 0)\nPOINT (-3.4 0)\n")
    command("predict model new.csv scored.csv --crs EPSG:2263")
    assert pd.read_csv("scored.csv").cluster.tolist() == [0, -1]
