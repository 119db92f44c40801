"""The paths that large inputs take, selected on small ones by lowering the size limits."""

import numpy as np
import pytest
from pyspark.sql import functions as F

from dbscan_spark import ExecutionConfig, RunLog, dbscan, dbscan_array, plan_dbscan
from tests.frames import extract_labels
from tests.oracle import check_labels
from tests.shapes import make_clumps, make_hot_spots, make_lattice, make_random_options


@pytest.fixture
def run_with_limits(dbscan_on_spark):
    """A function that returns the labels, and where the halo exchange and the numbering ran."""

    def run(points, limits, **options):
        log = RunLog()
        result = dbscan_on_spark(points, **options, log=log, execution=ExecutionConfig(**limits))
        return result, (log.path.halo_exchange, log.path.numbering)

    return run


@pytest.mark.parametrize(
    ("limits", "expected_path"),
    [
        ({}, ("driver", "driver")),
        ({"driver_bytes": 24_000}, ("spark", "driver")),
        ({"driver_bytes": 2000}, ("spark", "spark")),
    ],
    ids=["driver", "halo on Spark", "all on Spark"],
)
def test_each_merge_path(run_with_limits, limits, expected_path):
    rng = np.random.default_rng(0)
    points = np.vstack([make_clumps(rng, 1200, 2), rng.integers(-30, -10, (300, 2))])
    result, path = run_with_limits(points, limits, eps=1, max_tile_points=200)
    check_labels(points, *result, eps=1)
    assert path == expected_path


@pytest.mark.slow
def test_numbering_on_spark_with_all_options(run_with_limits):
    """A lattice gives groups the same smallest core, and sort keys of both signs and -0.0."""
    rng = np.random.default_rng(1)
    points = make_lattice(rng, 900, 2) * rng.choice([-1, 1], (900, 2))
    options = make_random_options(rng, 900, ("weight", "by", "time"))
    options |= {"eps": 1, "min_samples": 2, "min_cluster_size": 3}
    result, path = run_with_limits(points, {"driver_bytes": 20_000}, **options, max_tile_points=150)
    check_labels(points, *result, **options)
    np.testing.assert_array_equal(result, dbscan_array(points, **options))
    assert result[0].max() > 10
    assert path == ("spark", "spark")


@pytest.mark.slow
def test_merge_stays_on_driver_when_one_task_sends_most_messages(run_with_limits):
    """Each isolated point is a cluster, and so a row of a message. The dense line is one."""
    points = np.zeros((9000, 2))
    points[:, 0] = np.append(np.arange(-500, 0) * 3, np.arange(8500) / 2)
    limits = {"driver_bytes": 200_000, "tile_bytes": 100_000}
    (labels, _), path = run_with_limits(points, limits, eps=1, min_samples=1)
    assert labels.tolist() == [*range(500), *[500] * 8500]
    assert path == ("driver", "driver")


@pytest.mark.slow
def test_messages_split_into_many_rows_arrive_complete(run_with_limits):
    """Hundreds of points of each tile become core through its halo."""
    points = np.random.default_rng(0).uniform(0, 1, (20_000, 3)) * [16, 6, 6]
    limits = {"driver_bytes": 270_000, "min_task_values": 1000, "message_bytes": 1000}
    result, path = run_with_limits(points, limits, eps=1, min_samples=130, max_tile_points=10_000)
    np.testing.assert_array_equal(result, dbscan_array(points, eps=1, min_samples=130))
    assert path == ("spark", "driver")


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_tiles_are_balanced_when_the_sample_holds_few_vectors(make_frame, metric):
    rng = np.random.default_rng(0)
    df = make_frame(rng.normal(size=(2000, 200)), by=rng.integers(0, 3, 2000))
    options = {"eps": 0.01, "metric": metric, "by": "by", "max_tile_points": 50}
    execution = ExecutionConfig(max_sample_values=4000)
    estimate = plan_dbscan(df, df.columns[1:-1], **options, execution=execution)
    assert estimate.tiles >= 40
    assert estimate.largest_tile <= 55


@pytest.mark.slow
def test_numbering_on_spark_without_clusters(run_with_limits):
    points = [(0, 2 * y) for y in range(8)]
    (labels, _), path = run_with_limits(points, {"driver_bytes": 0}, eps=1, max_tile_points=4)
    assert labels.tolist() == [-1] * 8
    assert path == ("spark", "spark")


@pytest.mark.slow
@pytest.mark.parametrize("duplicate_count", [0, 9000], ids=["distinct", "duplicates"])
def test_hot_spot_is_divided_without_tuning(dbscan_on_spark, duplicate_count):
    """Sorted, so that a sample of the first rows or partitions would miss most of it."""
    points = make_hot_spots(np.random.default_rng(0), 12_000, 2)
    points[:duplicate_count] = points[1]
    points, log = points[points[:, 0].argsort()], RunLog()
    execution = ExecutionConfig(tile_bytes=400_000)
    result = dbscan_on_spark(points, eps=1, min_samples=100, log=log, execution=execution)
    np.testing.assert_array_equal(result, dbscan_array(points, eps=1, min_samples=100))
    assert sum(log.tile_rows) == len(points)
    assert max(log.tile_rows) <= len(points) / 4


def test_sample_is_independent_of_seeded_random_coordinates(spark):
    df, log = spark.range(100_000).select(F.rand(0).alias("x")), RunLog()
    dbscan(df, "x", eps=1e-6, max_tile_points=25_000, log=log)
    assert max(log.tile_rows) <= 28_000


@pytest.mark.parametrize("codec", ["identity", pytest.param("packed", marks=pytest.mark.slow)])
def test_overfull_tile_is_planned_again(spark, spark_context, codec):
    """After the first plan, every row moves beyond the last split."""
    steps = []

    def move_rows(step):
        steps.append(step)
        spark_context._jvm.System.setProperty("test.shift", "0" if steps == ["plan"] else "1000")

    shift = "double(reflect('java.lang.System', 'getProperty', 'test.shift'))"
    df = spark.range(600).selectExpr("id", f"id + id DIV 50 + {shift} AS x", "0D AS y")
    log = RunLog(on_step=move_rows)
    execution = ExecutionConfig(tile_bytes=20_000, min_packed_values=10**6 * (codec == "identity"))
    labeled = dbscan(df, ["x", "y"], eps=1, min_samples=3, log=log, execution=execution)
    rows = sorted(labeled.collect())
    assert steps == ["plan", "cluster", "plan", "cluster", "merge"]
    assert log.path.row_codec == codec
    assert max(log.tile_rows) <= 150
    assert (len(rows), rows[0].x) == (600, 1000)
    check_labels([(row.x, row.y) for row in rows], *extract_labels(rows), eps=1, min_samples=3)
