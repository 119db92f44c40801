"""What `dbscan_array` accepts, and how it rejects the rest."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dbscan_spark import DataError, ParameterError, dbscan_array
from tests.oracle import check_labels

POINTS = np.array([[0.0, 1], [1, 1], [5, 1], [6, 1], [9, 1]])
LABELS = [0, 0, 1, 1, -1]


def compute_labels(points=POINTS, **options):
    return dbscan_array(points, **{"eps": 1, "min_samples": 2} | options)[0].tolist()


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "points",
    [
        POINTS.tolist(),
        POINTS.astype(np.float32),
        POINTS.astype(np.uint8),
        POINTS.astype(">f8"),
        np.asfortranarray(POINTS),
        np.repeat(POINTS, 2, axis=0)[::2],
        make_read_only(POINTS),
        pd.DataFrame(POINTS),
        pd.DataFrame(POINTS).convert_dtypes(),
        pd.Series(POINTS.tolist()),
        pa.chunked_array([POINTS.tolist()]),
    ],
    ids=[
        "list",
        "float32",
        "uint8",
        "big-endian",
        "fortran",
        "strided",
        "read-only",
        "pandas",
        "nullable pandas",
        "pandas lists",
        "arrow lists",
    ],
)
def test_any_numeric_table(points):
    assert compute_labels(points) == LABELS


def test_arguments_are_left_unchanged():
    arguments = {"weight": np.arange(5.0), "by": np.array([3, 3, 1, 1, 1]), "time": np.ones(5)}
    arguments["points"] = POINTS[::-1].copy()
    before = {name: values.copy() for name, values in arguments.items()}
    compute_labels(**arguments, time_eps=1, max_tile_points=2)
    np.testing.assert_equal(arguments, before)


@pytest.mark.parametrize("count", [0, 5])
def test_result_types(count):
    labels, is_core = dbscan_array(POINTS[:count], eps=1)
    assert (labels.dtype, labels.shape) == (np.int64, (count,))
    assert (is_core.dtype, is_core.shape) == (bool, (count,))


@pytest.mark.parametrize("eps", [np.float32(1), np.int8(1), Decimal(1)], ids=repr)
def test_any_numeric_type(eps):
    assert compute_labels(eps=eps, min_samples=np.uint8(2)) == LABELS


@pytest.mark.parametrize(
    "by",
    [
        ["a", "a", "b", "c", "b"],
        np.array([None, None, "", "None", ""], object),
        np.array([np.nan, np.nan, 0.0, 1.0, -0.0]),
        np.array([0, 0, 2**62, 2**62 + 1, 0]),
        pa.array([None, None, 2**62, 2**62 + 1, 0]),
    ],
    ids=["strings", "none", "nan", "large integers", "arrow"],
)
def test_keys_are_compared_exactly_and_a_missing_key_is_a_group(by):
    assert compute_labels(by=by) == [0, 0, -1, -1, -1]


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_time_eps_is_in_seconds_for_datetimes(unit):
    time = np.datetime64("2024-01-01", unit) + np.array([0, 60, 0, 61, 0], "timedelta64[s]")
    assert compute_labels(time=time, time_eps=60) == [0, 0, -1, -1, -1]


@pytest.mark.parametrize("dtype", ["M8[m]", "M8[h]", "M8[D]", "m8[h]", "m8[D]"])
def test_coarse_time_units(dtype):
    time = np.array([0, 1, 0, 2, 0]).astype(dtype)
    time_eps = (time[1] - time[0]) / np.timedelta64(1, "s")
    assert compute_labels(time=time, time_eps=time_eps) == [0, 0, -1, -1, -1]


@pytest.mark.parametrize("last_nanoseconds", [0, 7])
def test_nanosecond_timestamps_over_many_years(last_nanoseconds):
    offsets = np.array([0, 1000, 1000, 3000, 3 * 10**17 + last_nanoseconds])
    time = (1_700_000_000_000_001_000 + offsets).astype("M8[ns]")
    assert compute_labels(time=time, time_eps=1.5e-6) == [0, 0, -1, -1, -1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("eps", value) for value in (0, -1, np.nan, np.inf, "1", None, True)),
        *(("min_samples", value) for value in (0, -1, 2.5, "5", None, True, 10**30)),
        *(("min_cluster_size", value) for value in (0, 2.5)),
        *(("max_tile_points", value) for value in (0, 2.5)),
        ("metric", "minkowski"),
        ("on_invalid", "drop"),
        ("time_eps", 1),
        ("time", np.zeros(5)),
        ("weight", np.ones(4)),
        ("weight", np.ones((5, 2))),
        ("weight", list("abcde")),
        ("by", np.ones(6)),
    ],
    ids=lambda value: f"{value!r:.20}",
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ParameterError, match=name):
        compute_labels(**{name: value})


@pytest.mark.parametrize("time_eps", [-1, np.nan, np.inf])
def test_a_bad_time_eps_is_named(time_eps):
    with pytest.raises(ParameterError, match="time_eps"):
        compute_labels(time=np.zeros(5), time_eps=time_eps)


@pytest.mark.parametrize(
    "points",
    [np.zeros((2, 2, 2)), np.zeros((3, 0)), [[1, 2], [3]], [["a", "b"]], np.array([[1j, 2]]), 3.0],
    ids=["3-D", "no columns", "inconsistent length", "text", "complex", "scalar"],
)
def test_bad_points_are_named(points):
    with pytest.raises((ParameterError, DataError), match="points"):
        compute_labels(points)


def test_haversine_needs_two_columns():
    with pytest.raises(ParameterError, match=r"\[lat, lon\]"):
        compute_labels(np.zeros((3, 3)), metric="haversine")


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        ([np.nan, 1], {}, "NaN"),
        ([1, -np.inf], {}, "infinite"),
        ([120, 1], {"metric": "haversine"}, "latitude"),
        ([0, 0], {"metric": "cosine"}, "zero vector"),
        ([0, 1], {"weight": [1] * 5 + [-1, np.nan]}, "weight"),
        ([0, 1], {"time": [0] * 5 + [np.inf, np.nan], "time_eps": 1}, "time"),
    ],
)
def test_invalid_rows_are_counted_or_kept(row, options, cause):
    points = np.vstack([POINTS, row, row])
    options = options | {"eps": 0.1, "min_samples": 1}
    with pytest.raises(DataError, match=f"2 rows.*{cause}.*on_invalid"):
        dbscan_array(points, **options)
    check_labels(points, *dbscan_array(points, **options, on_invalid="keep"), **options)


def test_dbscan_array_imports_no_spark():
    script = """
import sys
from dbscan_spark import dbscan_array
labels, _ = dbscan_array([[0, 0], [0, 1], [5, 5]], eps=1, min_samples=2, max_tile_points=2)
print(labels.tolist(), [name for name in ("pyspark", "py4j", "sklearn") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[0, 0, -1] []\n"


def test_every_row_invalid():
    assert compute_labels(np.full((3, 2), np.nan), on_invalid="keep") == [-2] * 3
