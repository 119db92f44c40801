"""`dbscan` gives the published labels, the oracle's, and those of `dbscan_array`."""

import numpy as np
import pytest
from pyspark.sql import functions as F

from dbscan_spark import RunLog, dbscan, dbscan_array
from tests.edge_cases import EDGE_CASES
from tests.frames import collect_labels, extract_labels
from tests.oracle import check_labels
from tests.published import CASE_COUNT, load_published
from tests.shapes import (
    make_arcs,
    make_clumps,
    make_globe_points,
    make_hot_spots,
    make_lattice,
    make_random_options,
    make_scattered,
)

# The other edge cases differ from these only in ways that Spark cannot see.
_SPARK_EDGE_CASES = [
    "shared border across a corner",
    "core through far neighbours",
    "huge extent",
    "tiny eps",
    "one dimension",
    "apart on the 64th axis only",
    "one row",
    "all noise",
    "singletons",
    "metres at latitudes 0 and 60",
    "cosine",
]


@pytest.mark.slow
@pytest.mark.parametrize("number", range(CASE_COUNT))
def test_published_in_many_tiles(dbscan_on_spark, shared_data, number):
    case = load_published(shared_data, number)
    max_tile_points = len(case.points) // 6 + 1
    case.check(*dbscan_on_spark(case.points, **case.options, max_tile_points=max_tile_points))


@pytest.mark.slow
@pytest.mark.parametrize("name", _SPARK_EDGE_CASES)
def test_edge_case_in_several_tiles(dbscan_on_spark, name):
    edge_case = EDGE_CASES[name]
    max_tile_points = len(edge_case.points) // 3 + 1
    edge_case.check(
        *dbscan_on_spark(edge_case.points, **edge_case.options, max_tile_points=max_tile_points)
    )


@pytest.mark.parametrize(
    ("shape", "dimensions", "metric", "names"),
    [
        (make_lattice, 2, "euclidean", ()),
        (make_hot_spots, 2, "euclidean", ("weight",)),
        (make_scattered, 3, "chebyshev", ("min_cluster_size",)),
        (make_lattice, 2, "manhattan", ("by",)),
        (make_clumps, 17, "euclidean", ("time",)),
        (None, 2, "haversine", ("weight", "by", "time", "min_cluster_size")),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_agrees_with_the_oracle_and_dbscan_array(dbscan_on_spark, shape, dimensions, metric, names):
    rng = np.random.default_rng(1)
    points = shape(rng, 600, dimensions) if shape else make_globe_points(rng, 600, 1, (60, 180))
    options = {"eps": 1, "min_samples": 4, "metric": metric} | make_random_options(rng, 600, names)
    result = dbscan_on_spark(points, **options, max_tile_points=100, partitions=3)
    check_labels(points, *result, **options)
    np.testing.assert_array_equal(result, dbscan_array(points, **options))


def test_groups_are_the_same_as_separate_runs(dbscan_on_spark):
    """Three keys, one null, on equal coordinates; a key of one row; a key of several tiles."""
    rng = np.random.default_rng(0)
    points = np.vstack([*[make_clumps(rng, 60, 2)] * 3, make_clumps(rng, 401, 2)])
    by = ["a"] * 60 + ["A"] * 60 + [None] * 60 + ["alone"] + ["large"] * 400
    options = {"eps": 1, "min_samples": 4, "by": by}
    check_labels(points, *dbscan_on_spark(points, **options, max_tile_points=100), **options)


def test_a_deep_tree_of_tiles(dbscan_on_spark):
    points, log = make_clumps(np.random.default_rng(0), 1000, 2) * 4, RunLog()
    check_labels(points, *dbscan_on_spark(points, eps=1, max_tile_points=10, log=log), eps=1)
    assert len(log.tile_rows) > 64
    assert max(log.tile_rows) <= 12


def test_arrow_batch_size_changes_nothing(spark, dbscan_on_spark):
    setting = "spark.sql.execution.arrow.maxRecordsPerBatch"
    spark.conf.set(setting, 7)
    try:
        points = make_arcs(np.random.default_rng(0), 300)
        labels, _ = dbscan_on_spark(points, eps=1, min_samples=3, max_tile_points=60)
    finally:
        spark.conf.unset(setting)
    assert labels.tolist() == [2, 1, 0] * 100


def test_an_input_that_changes_on_every_read(spark):
    """Unlike `rand()`, `Math.random` has no seed in the plan. The test holds for any draw."""
    draw = F.expr("cast(reflect('java.lang.Math', 'random') as double) * 25")
    df = spark.range(0, 900, 1, 3).select("id", draw.alias("x"), draw.alias("y")).limit(700)
    labelled = dbscan(df, ["x", "y"], eps=1, min_samples=4, max_tile_points=200)
    rows = sorted(labelled.collect())
    assert len(rows) == 700
    check_labels([(row.x, row.y) for row in rows], *extract_labels(rows), eps=1, min_samples=4)
    assert sorted(labelled.collect()) == rows


def test_result_works_in_correlated_subqueries(spark):
    df = spark.range(300).selectExpr("id", "id DIV 10 * 5 + id % 10 * 0.1D AS x")
    labeled = dbscan(df, "x", eps=0.3, min_samples=3)
    query = "SELECT * FROM {v} a WHERE x > (SELECT avg(x) FROM {v} b WHERE a.cluster = b.cluster)"
    assert spark.sql(query, v=labeled).count() == 150


def test_a_later_filter_does_not_reach_the_clustering(make_frame):
    labelled = dbscan(make_frame([(0, 0), (0, 1), (0, 2)]), ["x0", "x1"], eps=1, min_samples=3)
    labels, is_core = collect_labels(labelled.where("x1 < 2"))
    assert (labels.tolist(), is_core.tolist()) == ([0, 0], [False, True])


@pytest.mark.slow
def test_real_lidar(spark, shared_data):
    df = spark.read.parquet(str(shared_data / "real" / "isprs_city_site2.parquet"))
    labelled = dbscan(df, ["x", "y", "z"], eps=1.5, min_samples=8, max_tile_points=100_000)
    counts = [F.count_if(F.col("point_type") == kind) for kind in ("core", "noise")]
    actual = labelled.agg(F.count("*"), F.max("cluster") + 1, *counts).first()
    assert tuple(actual) == (486_800, 5_457, 273_570, 158_524)
