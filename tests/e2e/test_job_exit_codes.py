"""The exit code and the message for failures that Spark raises."""

import bz2
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.job_runs import FLAGS, command  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.usefixtures("spark")


def encode_points(file_name):
    points = pd.DataFrame(np.random.default_rng(0).random((40_000, 2)), columns=["x", "y"])
    if file_name.endswith(".parquet"):
        return points.to_parquet()
    is_csv = ".csv" in file_name
    text = points.to_csv(index=False) if is_csv else points.to_json(orient="records", lines=True)
    return (gzip if file_name.endswith(".gz") else bz2).compress(text.encode(), compresslevel=1)


def truncate_data(data):
    return data[: len(data) * 3 // 4]


def overwrite_start(data):
    """Keep the magic number. In Parquet, this overwrites the first page header."""
    return data[:4] + b"\xff" * 200 + data[204:]


@pytest.mark.parametrize("corrupt_data", [truncate_data, overwrite_start])
@pytest.mark.parametrize(
    "file_name",
    [
        "corrupt.parquet",
        "corrupt.csv.gz",
        pytest.param("corrupt.csv.bz2", marks=pytest.mark.slow),
        pytest.param("corrupt.jsonl.gz", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_corrupt_file_exits_3_and_is_named(command, file_name, corrupt_data):
    Path(file_name).write_bytes(corrupt_data(encode_points(file_name)))
    assert file_name in command(f"cluster {file_name} out.parquet {FLAGS}", 3).error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.parquet out --output-option compression=nonsense", "nonsense"),
        ("nonsense://bucket/points.parquet out", "nonsense"),
        (
            "- out --input-format jdbc --input-option url=jdbc:nonsense --input-option dbtable=t",
            "driver",
        ),
    ],
)
@pytest.mark.slow
def test_setting_that_spark_rejects_exits_2(command, arguments, message):
    assert message in command(f"cluster {arguments} {FLAGS}", 2).error


def test_degrees_with_an_eps_in_meters_need_an_explicit_metric(command):
    pd.DataFrame({"lat": [52.5, 52.6], "lon": [13.4, 13.5]}).to_parquet("gps.parquet")
    line = "cluster gps.parquet out --columns lat,lon --eps 50"
    assert "--metric haversine" in command(line, 2).error
    command(f"{line} --metric euclidean --dry-run")


def test_dry_run_shows_the_default_metric(command):
    assert 'metric = "euclidean"' in command(f"cluster in.parquet out {FLAGS} --dry-run").out
