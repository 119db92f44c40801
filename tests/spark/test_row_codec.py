"""Large inputs of narrow rows are packed. Here small ones are."""

from dataclasses import replace

import numpy as np
import pytest
from chispa import assert_df_equality
from pyspark import TaskContext
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from dbscan_spark import DataError, ExecutionConfig, RunLog, dbscan, dbscan_array
from dbscan_spark.spark.runtime.udf import lift_batch_byte_limit
from tests.frames import collect_labels
from tests.oracle import check_labels
from tests.shapes import make_clumps, make_globe_points, make_hot_spots, make_random_options

BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"
BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"
# A task sorts several times, and each sort gives a tile several packed rows.
PACKED = ExecutionConfig(min_packed_values=0, max_packed_columns=1000, packed_row_bytes=160)


@pytest.fixture
def log():
    """A RunLog that must show packed rows at the end of the test."""
    yield (log := RunLog())
    assert log.path.row_codec == "packed"


@pytest.mark.parametrize(
    "driver_bytes",
    [PACKED.driver_bytes, pytest.param(2000, marks=pytest.mark.slow)],
    ids=["driver", "Spark"],
)
def test_all_options(dbscan_on_spark, log, set_conf, driver_bytes):
    set_conf(BATCH_ROWS, 37)
    rng = np.random.default_rng(2)
    points = make_globe_points(rng, 900, 1, (60, 180))
    options = make_random_options(rng, 900, ("weight", "time", "min_cluster_size"))
    options |= {"eps": 1, "min_samples": 4, "metric": "haversine", "by": rng.integers(0, 3, 900)}
    execution = replace(PACKED, driver_bytes=driver_bytes)
    result = dbscan_on_spark(
        points, **options, max_tile_points=150, partitions=2, log=log, execution=execution
    )
    check_labels(points, *result, **options)


@pytest.mark.slow
def test_hot_spot_with_one_task_per_tile(dbscan_on_spark, log):
    points = make_hot_spots(np.random.default_rng(0), 12_000, 2)
    execution = replace(PACKED, tile_bytes=400_000)
    result = dbscan_on_spark(points, eps=1, min_samples=100, log=log, execution=execution)
    np.testing.assert_array_equal(result, dbscan_array(points, eps=1, min_samples=100))


@pytest.mark.parametrize(
    ("timestamp_type", "use_scratch"),
    [("TIMESTAMP_LTZ", False), pytest.param("TIMESTAMP_NTZ", True, marks=pytest.mark.slow)],
)
def test_values_and_schema_are_unchanged(
    spark, log, set_conf, tmp_path, timestamp_type, use_scratch
):
    set_conf("spark.sql.timestampType", timestamp_type)
    set_conf("spark.sql.session.timeZone", "Asia/Tokyo")
    set_conf("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MILLIS")
    values = (
        *("id % 2 = 0", "-128Y", "32767S", "-2147483648", "9223372036854775807 - id"),
        *("1.1F", "-0.0D", "date'0001-01-01'", "timestamp_ltz'1500-03-01 00:00:00.000001'"),
        *("timestamp_ntz'2024-03-31 02:30:00'", "0.125BD", "concat('ü😀', id)", "X'007F'"),
        *("array(id)", "named_struct('a b', id, 'c', NULL)", "map('k', id)", "interval '1' day"),
    )
    forms = ("{}", "IF(id = 1, NULL, {})")
    columns = [form.format(value) for form in forms for value in values]
    df = spark.range(4).selectExpr("id", "float(id * id)", *columns)
    df = df.toDF("id", "x", *(f"v{index}" for index in range(len(columns))))
    df = df.withMetadata("x", {"unit": "m"})
    scratch = tmp_path if use_scratch else None
    labeled = dbscan(df, "x", eps=1, min_samples=2, scratch=scratch, log=log, execution=PACKED)
    assert collect_labels(labeled)[0].tolist() == [0, 0, -1, -1]
    assert labeled.schema.fields[:-2] == df.schema.fields
    strings = [F.col(name).cast("string") for name in df.columns]
    assert_df_equality(labeled.select(strings), df.select(strings), ignore_row_order=True)


def test_vector_column(spark, log):
    vectors = [Vectors.sparse(2, {}), Vectors.dense(1, 0), Vectors.dense(9, 0)]
    df = spark.createDataFrame(list(enumerate(vectors)), ["id", "features"])
    labeled = dbscan(df, "features", eps=1, min_samples=2, log=log, execution=PACKED)
    assert [row[1:3] for row in sorted(labeled.collect())] == [
        *zip(vectors, [0, 0, -1], strict=True)
    ]


@pytest.mark.parametrize(
    "column", ["array(id)", "repeat('a', 999)", "interval '1' year", "struct(id a, id a)"]
)
def test_long_or_non_arrow_rows_use_identity_codec(spark, column):
    df, log = spark.range(4).selectExpr("id", f"{column} AS other"), RunLog()
    execution = ExecutionConfig(min_packed_values=0)
    labeled = dbscan(df, "id", eps=1, min_samples=2, log=log, execution=execution)
    assert collect_labels(labeled)[0].tolist() == [0] * 4
    assert log.path.row_codec == "identity"


@pytest.mark.parametrize("batch_rows", [0, 1], ids=["no limit", "one row"])
def test_any_arrow_batch_size(dbscan_on_spark, log, set_conf, batch_rows):
    set_conf(BATCH_ROWS, batch_rows)
    points = make_clumps(np.random.default_rng(0), 200, 2)
    result = dbscan_on_spark(points, eps=1, max_tile_points=70, log=log, execution=PACKED)
    check_labels(points, *result, eps=1)


def test_invalid_rows(spark, log):
    df = spark.range(60).selectExpr("id", "IF(id < 25, NULL, id) AS x", "0 AS y")
    with pytest.raises(DataError, match="25 rows"):
        dbscan(df, ["x", "y"], eps=1, execution=PACKED)
    options = {"on_invalid": "keep", "max_tile_points": 9, "log": log, "execution": PACKED}
    labeled = dbscan(df, ["x", "y"], eps=1, min_samples=3, **options)
    assert collect_labels(labeled)[0].tolist() == [-2] * 25 + [0] * 35


@pytest.mark.parametrize("use_scratch", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_default_path_for_large_input(spark, log, tmp_path, use_scratch):
    axes = (f"pmod(xxhash64(id, {axis}), 3500000) / 10000 AS x{axis}" for axis in range(2))
    df = spark.range(250_000, numPartitions=3).selectExpr("id", *axes, "string(id) AS name")
    labeled = dbscan(df, ["x0", "x1"], eps=1, scratch=tmp_path if use_scratch else None, log=log)
    rows = labeled.toArrow().sort_by("id").to_pandas()
    assert (rows["name"].astype(int) == np.arange(250_000)).all()
    expected = dbscan_array(rows[["x0", "x1"]], eps=1)
    np.testing.assert_array_equal((rows["cluster"], rows["point_type"] == "core"), expected)
    assert len(log.tile_rows) > 1


@pytest.mark.parametrize(
    ("source", "setting", "expected_limit"),
    [
        ("plain", None, str(2**31 - 1)),
        ("plain", (BATCH_BYTES, "1000"), "1000"),
        ("plain", (BATCH_ROWS, "0"), None),
        ("map", None, None),
        ("udf", None, None),
        ("rdd", None, None),
        ("checkpoint", None, str(2**31 - 1)),
    ],
)
def test_byte_limit_is_lifted_only_if_no_query_needs_it(
    spark, classic_context, set_conf, source, setting, expected_limit
):
    def check_limit(batches):
        assert TaskContext.get().getLocalProperty(BATCH_BYTES) == expected_limit
        yield from batches

    if setting:
        set_conf(*setting)
    df = spark.range(3)
    df = {
        "plain": df,
        "map": df.mapInArrow(lambda batches: batches, df.schema).where("id >= 0"),
        "udf": df.select(F.pandas_udf(lambda ids: ids, "long")("id").alias("id")),
        "rdd": spark.createDataFrame(df.rdd, df.schema),
        "checkpoint": df.mapInArrow(lambda batches: batches, df.schema).localCheckpoint(),
    }[source]
    with lift_batch_byte_limit(df):
        assert len(df.mapInArrow(check_limit, df.schema).collect()) == 3
    assert classic_context.getLocalProperty(BATCH_BYTES) is None
