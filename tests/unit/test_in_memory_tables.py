"""pandas, polars and Arrow data in the array functions, summaries and plots."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dbscan_spark import (
    DataError,
    ParameterError,
    dbscan_array,
    hdbscan_array,
    plot_clusters,
    suggest_eps,
    summarize,
    sweep_eps,
)

ROW_COUNT = 200
RNG = np.random.default_rng(0)
POINTS = RNG.normal(10 * (np.arange(ROW_COUNT) % 2)[:, None], 1, (ROW_COUNT, 2))
WEIGHTS, GROUPS, SECONDS = RNG.integers((1, 0, 0), (3, 2, 100), (ROW_COUNT, 3)).T
TIMES = SECONDS.astype("datetime64[s]").astype("datetime64[us]")
TABLE = pa.table(
    {
        "x": POINTS[:, 0],
        "y": POINTS[:, 1],
        "list": POINTS.tolist(),
        "fixed_list": pa.array(POINTS.tolist(), pa.list_(pa.float64(), 2)),
        "weight": WEIGHTS,
        "decimal_weight": pa.array(WEIGHTS).cast(pa.decimal128(21, 2)),
        "group": [("a", None)[group] for group in GROUPS],
        "category": pa.array([("a", None)[group] for group in GROUPS]).dictionary_encode(),
        "time": TIMES,
        "zoned_time": pa.array(TIMES, pa.timestamp("us", "Asia/Tokyo")),
    }
)
CONVERTERS = {
    "arrow": lambda table: table,
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas().set_axis(np.arange(len(table))[::-1]),
    "pandas_arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.fixture(params=CONVERTERS)
def convert(request):
    return CONVERTERS[request.param]


@pytest.mark.parametrize(
    "names",
    [
        ("list", "weight", "group", "time"),
        ("fixed_list", "decimal_weight", "category", "zoned_time"),
    ],
)
def test_series_give_the_labels_of_numpy_arrays(convert, names):
    points, weight, by, time = (convert(TABLE)[name] for name in names)
    options = {"weight": WEIGHTS, "by": 1 - GROUPS}
    np.testing.assert_array_equal(
        dbscan_array(points, eps=1, weight=weight, by=by, time=time, time_eps="30s"),
        dbscan_array(POINTS, eps=1, time=SECONDS, time_eps=30, **options),
    )
    np.testing.assert_array_equal(
        hdbscan_array(points, weight=weight, by=by), hdbscan_array(POINTS, **options)
    )
    named = {"columns": [names[0]], "weight": names[1], "by": names[2]}
    assert sweep_eps(convert(TABLE), **named).equals(sweep_eps(POINTS, **options))
    assert suggest_eps(convert(TABLE), **named).eps == suggest_eps(POINTS, **options).eps


def test_null_list_is_an_invalid_point(convert):
    column = convert(pa.table({"v": [[0.0, 0.0], None, [0.0, None], [0.0, 0.1]]}))["v"]
    labels, _ = dbscan_array(column, eps=1, min_samples=2, on_invalid="keep")
    assert labels.tolist() == [0, -2, -2, 0]


def test_summary_of_a_table_matches_pandas(convert):
    labels, is_core = dbscan_array(POINTS, eps=0.7, by=GROUPS)
    table = TABLE.append_column("cluster", [labels])
    table = table.append_column("point_type", [np.where(is_core, "core", "border")])
    summary = summarize(convert(table), ["x", "y"], by=["group"], time="time")
    members = table.to_pandas()[labels >= 0].groupby("cluster")
    assert summary["cluster"].tolist() == list(range(labels.max() + 1))
    assert summary["size"].tolist() == members.size().tolist()
    assert summary["core_points"].tolist() == np.bincount(labels[is_core]).tolist()
    assert summary["group"].isna().tolist() == members["group"].first().isna().tolist()
    np.testing.assert_allclose(summary[["centroid_x", "centroid_y"]], members[["x", "y"]].mean())
    assert summary["first_time"].tolist() == members["time"].min().tolist()
    durations = (members["time"].max() - members["time"].min()).dt.total_seconds()
    assert summary["duration"].tolist() == durations.tolist()


def test_summary_takes_each_kind_of_labels():
    points = [[0, 0], [2, 0], [1, 3], [np.nan, 0], [50, 50]]
    result = dbscan_array(points, eps=4, min_samples=3, on_invalid="keep")
    for labels in (result, result[0], [0, 0, 0, None, -1]):
        (row,) = summarize(points, labels=labels).to_dict("records")
        assert (row["size"], row["centroid"].tolist(), row["radius"]) == (3, [1, 1], 2)
        assert row["hull"] == "POLYGON ((0 0, 2 0, 1 3, 0 0))"
    summary = summarize(POINTS, labels=hdbscan_array(POINTS, min_cluster_size=50))
    assert summary["core_points"].tolist() == [100, 100]


@pytest.mark.parametrize("row_count", [0, ROW_COUNT])
def test_summary_and_plot_without_clusters(row_count):
    points, labels = POINTS[:row_count], np.full(row_count, -1)
    options = {"by": GROUPS[:row_count], "time": TIMES[:row_count]}
    summary = summarize(points, labels=labels, **options)
    assert summary.empty and {"cluster", "group", "duration", "hull"} <= set(summary)
    title = plot_clusters(points, labels=labels).axes[0].get_title("left")
    assert title == f"0 clusters in {row_count} rows"


def test_wrong_labels_raise():
    with pytest.raises(ParameterError, match="pass labels"):
        summarize(POINTS)
    with pytest.raises(ParameterError, match=r"labels must have shape \(200,\)"):
        summarize(POINTS, labels=[0])
    with pytest.raises(ParameterError, match="labels must be integers"):
        summarize(POINTS, labels=POINTS[:, 0])
    with pytest.raises(ParameterError, match="spans several values"):
        summarize(POINTS, labels=np.zeros(ROW_COUNT, int), by=GROUPS)
    with pytest.raises(DataError, match="1 labelled row has"):
        plot_clusters([[np.nan, 0]], labels=[0])


@pytest.mark.parametrize(("repeats", "dimensions"), [(1, 1), (1, 2), (30, 2), (30, 5)])
def test_plot_of_arrays_counts_every_row(repeats, dimensions):
    points = np.tile(POINTS, (repeats, 3))[:, :dimensions]
    axes = plot_clusters(points, labels=np.arange(len(points)) % 2).axes[0]
    assert axes.get_title("left") == f"2 clusters in {len(points):,} rows"
    assert bool(axes.images) == (len(points) > 5000)


@pytest.mark.slow
def test_functions_in_memory_import_no_pyspark():
    code = """
import sys
import numpy as np
import dbscan_spark as package
from dbscan_spark.sklearn import DBSCAN, HDBSCAN
points = np.random.default_rng(0).normal(size=(100, 2))
package.suggest_eps(points).plot()
package.plot_sweep(package.sweep_eps(points))
for estimator in (DBSCAN(), HDBSCAN()):
    labels = estimator.fit(points).predict(points)
package.summarize(points, labels=labels)
package.plot_clusters(points, labels=labels)
assert "pyspark" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
