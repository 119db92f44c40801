"""`hdbscan` and `sweep_eps` on Spark, against the same functions on arrays."""

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from dbscan_spark import (
    DataError,
    ExecutionConfig,
    ParameterError,
    RunLog,
    hdbscan,
    hdbscan_array,
    plot_clusters,
    summarize,
    sweep_eps,
)
from tests.shapes import make_clumps, make_globe_points, make_lattice

RESULT_COLUMNS = ["cluster", "probability", "outlier_score", "core_distance"]
PACKED = ExecutionConfig(min_packed_values=1, packed_row_bytes=2000)
slow = pytest.mark.slow


def assert_equals_array_result(result, expected):
    actual = result.select("id", *RESULT_COLUMNS).toPandas().sort_values("id")
    np.testing.assert_array_equal(actual["id"], np.arange(len(expected.labels)))
    actual["cluster"] = actual["cluster"].fillna(-2)
    for name, values in zip(RESULT_COLUMNS, expected, strict=True):
        np.testing.assert_array_equal(actual[name].to_numpy(float, na_value=np.nan), values, name)


@pytest.mark.parametrize("codec", ["packed", pytest.param("identity", marks=slow)])
def test_result_equals_that_of_arrays_with_weights_groups_and_invalid_rows(make_frame, codec):
    rng = np.random.default_rng(0)
    points = np.vstack([make_clumps(rng, 2000, 2), make_lattice(rng, 500, 2), [[np.nan, 0]]])
    arrays = {"weight": rng.choice([0, 0.3, 1, 4], 2501), "by": rng.choice(["a", "b"], 2501)}
    options, log = {"min_cluster_size": 25, "min_samples": 6, "on_invalid": "keep"}, RunLog()
    df = make_frame(points, **arrays).repartition(3)

    result = hdbscan(
        df,
        ["x0", "x1"],
        weight="weight",
        by="by",
        max_tile_points=200,
        execution=PACKED if codec == "packed" else None,
        log=log,
        **options,
    )

    assert result.columns == df.columns + RESULT_COLUMNS
    assert (log.path.row_codec, sum(log.tile_rows)) == (codec, 2500)
    assert_equals_array_result(result, hdbscan_array(points, **arrays, **options))


@slow
@pytest.mark.parametrize("dimensions", [2, 24])
def test_large_min_samples_with_groups_equals_the_result_of_arrays(make_frame, dimensions):
    points, groups = make_clumps(np.random.default_rng(2), 1500, dimensions), np.arange(1500) % 2
    df = make_frame(points, g=groups)
    columns = [f"x{axis}" for axis in range(dimensions)]

    result = hdbscan(df, columns, min_cluster_size=60, by="g", max_tile_points=200)

    assert_equals_array_result(result, hdbscan_array(points, min_cluster_size=60, by=groups))


@slow
@pytest.mark.parametrize("dimensions", [12, 32])
def test_vectors_and_a_hot_spot_with_scratch(make_frame, tmp_path, dimensions):
    points = make_clumps(np.random.default_rng(1), 900, dimensions)
    points[:400] = points[0]
    vector = F.array(*(f"x{axis}" for axis in range(dimensions))).alias("vector")
    df = make_frame(points).select("id", vector)
    options = {"metric": "cosine", "min_cluster_size": 10, "cluster_selection_method": "leaf"}

    result = hdbscan(df, "vector", max_tile_points=150, scratch=tmp_path / "scratch", **options)

    assert_equals_array_result(result, hdbscan_array(points, **options))


@slow
def test_result_can_be_summarized_and_plotted(make_frame):
    points = make_globe_points(np.random.default_rng(2), 1500, 100, (40, -74))
    options = {"metric": "haversine", "min_cluster_size": 30, "cluster_selection_epsilon": "20m"}
    expected = hdbscan_array(points, **options)

    result = hdbscan(make_frame(points), ["x0", "x1"], **options)

    assert_equals_array_result(result, expected)
    summary = summarize(result, ["x0", "x1"], metric="haversine").toPandas().sort_values("cluster")
    assert summary["size"].tolist() == np.bincount(expected.labels + 1)[1:].tolist()
    assert plot_clusters(result, ["x0", "x1"], metric="haversine") is not None


@slow
def test_nondeterministic_input_is_labeled_as_it_is_returned(spark):
    df = spark.range(600, numPartitions=3).select(F.expr("hash(uuid()) / 1e9").alias("x"))

    actual = hdbscan(df.withColumn("y", F.lit(0)), ["x", "y"], max_tile_points=200).toPandas()

    np.testing.assert_array_equal(actual["cluster"], hdbscan_array(actual[["x", "y"]]).labels)


@slow
@pytest.mark.parametrize("row_count", [0, 1])
def test_input_without_clusters_keeps_its_rows_and_schema(make_frame, row_count):
    points = np.zeros((row_count, 2))
    result = hdbscan(make_frame(points), ["x0", "x1"])
    assert [data_type for _, data_type in result.dtypes[3:]] == ["bigint", *["double"] * 3]
    assert_equals_array_result(result, hdbscan_array(points))


@slow
@pytest.mark.parametrize("function", [hdbscan, sweep_eps])
def test_invalid_row_raises(make_frame, function):
    with pytest.raises(DataError, match=r"1 row has .* x0, x1 = \[inf, 2.0\]"):
        function(make_frame([[0, 1.0], [np.inf, 2]]), ["x0", "x1"])


@slow
def test_sweep_equals_that_of_arrays(make_frame):
    rng = np.random.default_rng(3)
    points = make_clumps(rng, 3000, 2)
    arrays = {"weight": rng.choice([0.5, 1, 3], 3000), "by": rng.integers(2, size=3000)}
    df = make_frame(points, **arrays)

    table = sweep_eps(df, ["x0", "x1"], weight="weight", by="by", max_tile_points=400)

    pd.testing.assert_frame_equal(table, sweep_eps(points, **arrays))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (hdbscan, {"min_cluster_size": 1}),
        (hdbscan, {"cluster_selection_method": "best"}),
        (hdbscan, {"cluster_selection_epsilon": "5m"}),
        (hdbscan, {"probability_col": "id"}),
        (hdbscan, {"weight": "absent"}),
        (hdbscan, {"scratch": 3}),
        (sweep_eps, {"eps_values": [1, -1]}),
        (sweep_eps, {"min_samples": 0}),
        (sweep_eps, {"columns": None}),
    ],
)
def test_wrong_parameter_raises_before_any_job(spark, no_spark_job, function, options):
    with no_spark_job(), pytest.raises(ParameterError, match=next(iter(options))):
        function(spark.range(5), **{"columns": "id"} | options)
