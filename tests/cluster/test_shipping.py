"""jobs/cluster.py on workers that have only the files that spark-submit distributes."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dbscan_spark import dbscan_array
from scripts.example import generate_example

pytestmark = pytest.mark.slow

JOB = Path(__file__).resolve().parents[2] / "jobs" / "cluster.py"
POINTS = generate_example(100_000)
REPORT_INSTALLATION = """
import os, sys, zoneinfo
zoneinfo.ZoneInfo("Europe/Berlin")
with open(os.path.join(os.path.dirname(__file__), "installations.txt"), "a") as file:
    print(os.path.realpath(sys.executable), os.path.realpath(sys.base_prefix), sep="\\n", file=file)
"""


@pytest.fixture
def job_arguments(tmp_path):
    pd.DataFrame(POINTS, columns=["x", "y"]).reset_index().to_parquet(tmp_path / "points.parquet")
    options = ["--columns", "x,y", "--eps", "0.3", "--min-samples", "20"]
    return [JOB, tmp_path / "points.parquet", tmp_path / "clusters.parquet", *options]


@pytest.mark.skipif(
    not any(map(shutil.which, ("micromamba", "mamba", "conda"))), reason="needs a conda client"
)
def test_archive_runs_on_its_own_interpreter(cluster, build_package, job_arguments, tmp_path):
    archive = f"{build_package() / 'environment.tar.gz'}#environment"
    conf = {"spark.pyspark.python": "./environment/bin/python"}
    # Each Python process on the executors reports its installation.
    (tmp_path / "sitecustomize.py").write_text(REPORT_INSTALLATION)
    conf["spark.executorEnv.PYTHONPATH"] = tmp_path
    result = cluster.submit_application(
        "--archives", archive, *job_arguments, "--scratch", tmp_path / "scratch", **conf
    )
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-2000:]
    installations = (tmp_path / "installations.txt").read_text().splitlines()
    assert installations and all(
        Path(path).is_relative_to(cluster.directory) for path in installations
    )
    actual = pd.read_parquet(tmp_path / "clusters.parquet").sort_values("index")
    expected = dbscan_array(POINTS, eps=0.3, min_samples=20)
    np.testing.assert_array_equal((actual.cluster, actual.point_type == "core"), expected)
    assert not list((tmp_path / "scratch").glob("*"))


def test_missing_package_on_executors_is_reported(cluster, job_arguments, tmp_path):
    result = cluster.submit_application(*job_arguments, "--scratch", tmp_path / "scratch")
    assert result.returncode == 1
    assert "dbscan_spark is not installed on the executors" in result.stdout + result.stderr
    assert not (tmp_path / "clusters.parquet").exists()
    assert not list((tmp_path / "scratch").glob("*"))
