"""Every row and column comes back as it went in, whatever its name or type."""

import re

import pytest
from chispa import assert_df_equality
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from dbscan_spark import DataError, ExecutionConfig, ParameterError, dbscan
from tests.frames import collect_labels

# x is 0, 1, 2 and 9.
_LABELS = (
    "IF(id < 3, 0L, -1L) AS cluster",
    "array('border', 'core', 'border', 'noise')[id] AS point_type",
)


@pytest.fixture
def line(spark):
    return spark.range(4).selectExpr("id", "double(IF(id < 3, id, 9)) AS x", "0D AS y")


def assert_same(actual, expected):
    assert_df_equality(actual, expected, ignore_nullable=True, ignore_row_order=True)


@pytest.mark.parametrize("use_scratch", [False, True], ids=["checkpoint", "scratch"])
def test_columns_of_every_type_pass_through(line, tmp_path, use_scratch):
    df = line.selectExpr(
        "*",
        "IF(id = 1, NULL, 9223372036854775807 - id) AS nullable_long",
        "cast('12345678901234567890.123456789012345678' AS decimal(38, 18)) AS exact",
        "float(id / 3) AS single",
        "IF(id = 2, NULL, concat('ü😀 ', repeat('x', 50000))) AS text",
        "X'007F' AS bytes",
        "date'0001-01-01' AS early",
        "timestamp'1500-03-01 00:00:00.000001' AS moment",
        "timestamp_ntz'2024-03-31 02:30:00' AS wall_clock",
        "interval '1 02:03:04' day to second AS span",
        "interval '1-2' year to month AS months",
        "NULL AS nothing",
        "make_interval(1, 2, 0, 3, 4, 5, 6.000007) AS calendar",
        "named_struct('a', id, 'a', struct()) AS repeated_names",
        "map('A' COLLATE UTF8_LCASE, 1) AS collated",
        "map() AS empty",
        "map(array(id), named_struct('a b', array(NULL, id))) AS nested",
        "map(date'0001-01-01', named_struct('a.b', array(timestamp'1800'), 'c', NULL)) AS old",
    ).withMetadata("single", {"unit": "m"})
    scratch = str(tmp_path) if use_scratch else None
    labelled = dbscan(df, ["x", "y"], eps=1, min_samples=3, max_tile_points=2, scratch=scratch)
    expected = df.selectExpr("*", *_LABELS)
    assert labelled.dtypes == expected.dtypes
    # A void value cannot be declared non-null again.
    assert labelled.drop("empty").schema.fields[:-2] == df.drop("empty").schema.fields
    assert labelled.schema["single"].metadata == {"unit": "m"}
    as_text = [F.col(name).cast("string") for name in expected.columns]  # Python lacks some types
    assert_same(labelled.select(as_text), expected.select(as_text))


def test_columns_of_any_name_pass_through(line):
    extra = ["same", "same", "SAME", "", "tile", "c0", "c1", "code", "x y", "坐标", "*", "a,b;{}"]
    names = ["id", "a.b", "c`d", *extra]
    df = line.select("*", *(F.lit(number) for number in range(len(extra))))
    labelled = dbscan(df.toDF(*names), ["a.b", "c`d"], eps=1, min_samples=3, max_tile_points=2)
    assert labelled.columns == [*names, "cluster", "point_type"]
    assert sorted(labelled.collect()) == df.selectExpr("*", *_LABELS).collect()


def test_other_columns_never_enter_the_clustering_udf(line, monkeypatch, capsys):
    """So the memory that a tile needs does not depend on them."""
    checkpoint = type(line).localCheckpoint
    monkeypatch.setattr(
        type(line), "localCheckpoint", lambda df, **kwargs: df.explain() or checkpoint(df, **kwargs)
    )
    df = line.selectExpr("id", "x", "-x AS y", "string(id) AS text")
    for min_packed_values, expected in ((10**6, {"c1", "c2"}), (0, {"points"})):
        dbscan(
            df, ["x", "y"], eps=1, execution=ExecutionConfig(min_packed_values=min_packed_values)
        )
        (call,) = re.findall(r"ArrowEvalPython (.*)", capsys.readouterr().out)
        assert set(re.findall(r"\b(c\d|points)#", call)) == expected


@pytest.mark.parametrize("time_type", ["bigint", "decimal(20, 0)"])
def test_epoch_nanoseconds_are_exact(spark, time_type):
    df = spark.range(3).selectExpr("id", "0 x", "1700000000000000000 + id * 10 + id DIV 2 AS t")
    df = df.withColumn("t", df.t.cast(time_type))
    labelled = dbscan(df, "x", eps=1, min_samples=2, time="t", time_eps=10)
    assert collect_labels(labelled)[0].tolist() == [0, 0, -1]
    with pytest.raises(DataError, match="would be rounded"):
        dbscan(df.selectExpr("x", "IF(id = 0, 1, t) AS t"), "x", eps=1, time="t", time_eps=10)


def test_geojson_coordinates_are_rejected_with_a_fix_that_works(spark):
    df = spark.range(3).selectExpr("id", "array(100 + id * id * 5e-4, 60D) AS coordinates")
    options = {"eps": 50, "min_samples": 2, "metric": "haversine"}
    with pytest.raises(ParameterError, match=r"\['coordinates\[1\]', 'coordinates\[0\]'\]"):
        dbscan(df, "coordinates", **options)
    labelled = dbscan(df, ["coordinates[1]", "coordinates[0]"], **options)
    assert collect_labels(labelled)[0].tolist() == [0, 0, -1]


def test_output_columns_can_be_renamed(line):
    df = line.withColumn("cluster", F.lit("mine"))
    labelled = dbscan(df, ["x", "y"], eps=1, min_samples=3, cluster_col="a.b", point_type_col="c0")
    assert labelled.columns == [*df.columns, "a.b", "c0"]
    assert sorted(labelled.collect()) == df.selectExpr("*", *_LABELS).collect()


def test_identical_rows_need_no_id(spark):
    df = spark.range(9).selectExpr("IF(id < 5, 0, 7) AS x", "0 AS y")
    expected = df.selectExpr(
        "*", "IF(x = 0, 0L, -1L) AS cluster", "IF(x = 0, 'core', 'noise') AS point_type"
    )
    assert_same(dbscan(df, ["x", "y"], eps=1, min_samples=5, max_tile_points=3), expected)


@pytest.mark.parametrize("columns", [["x", "y"], "vector"], ids=str)
def test_no_rows_keeps_the_schema(line, columns):
    df = line.selectExpr("*", "array(x, y) AS vector").where("id < 0")
    assert_same(dbscan(df, columns, eps=1), df.selectExpr("*", *_LABELS))


@pytest.mark.slow
def test_an_array_column(line):
    df = line.selectExpr("id", "concat(array_repeat(float(y), 11), array(float(x))) AS vector")
    labelled = dbscan(df, "vector", eps=1, min_samples=3, max_tile_points=2)
    assert_same(labelled, df.selectExpr("*", *_LABELS))


@pytest.mark.slow
def test_an_ml_vector_column(spark):
    vectors = [
        Vectors.sparse(2, {}),
        Vectors.dense(1, 0),
        Vectors.sparse(2, {0: 2}),
        Vectors.dense(9, 0),
    ]
    df = spark.createDataFrame(list(enumerate(vectors)), ["id", "features"])
    labelled = dbscan(df, "features", eps=1, min_samples=3, max_tile_points=2)
    assert_same(labelled, df.selectExpr("*", *_LABELS))


def test_keys_and_timestamps_together(spark):
    """At one location. The null key's rows are 90 s apart, and b's a microsecond more."""
    df = spark.sql("""
        SELECT id, 0 AS x, 0 AS y, name, 1 AS number, timestamp_micros(micros) AS time FROM VALUES
            (0, NULL, 0), (1, NULL, 90000000), (2, 'b', 0), (3, 'b', 90000001),
            (4, 'alone', 0), (5, '', 5), (6, '', 6)
        AS t(id, name, micros)""")
    options = {"by": ["name", "number"], "time": "time", "time_eps": 90, "max_tile_points": 3}
    labels, _ = collect_labels(dbscan(df, ["x", "y"], eps=1, min_samples=2, **options))
    assert labels.tolist() == [0, 0, -1, -1, -1, 1, 1]


@pytest.fixture
def with_invalid(spark, line):
    bad = "VALUES (4L, NULL, 0D), (5L, double('NaN'), 0D), (6L, 1D, double('-Infinity'))"
    return line.union(spark.sql(bad))


def test_invalid_rows_are_an_error_with_a_count_and_an_example(with_invalid):
    with pytest.raises(DataError, match=r"3 rows.*for example.*(None|nan|-inf).*on_invalid"):
        dbscan(with_invalid, ["x", "y"], eps=1)


def test_kept_invalid_rows_change_no_other_label(with_invalid):
    options = {"on_invalid": "keep", "max_tile_points": 2}
    labels, is_core = collect_labels(
        dbscan(with_invalid, ["x", "y"], eps=1, min_samples=3, **options)
    )
    assert labels.tolist() == [0, 0, 0, -1, -2, -2, -2]
    assert is_core.tolist() == [False, True] + [False] * 5


def test_every_row_invalid(with_invalid):
    labelled = dbscan(with_invalid.where("id > 3"), ["x", "y"], eps=1, on_invalid="keep")
    assert collect_labels(labelled)[0].tolist() == [-2] * 3


def test_an_impossible_latitude_is_named(line):
    with pytest.raises(DataError, match=r"1 row.*latitude.*180.*swap"):
        dbscan(line.selectExpr("x * 20 lat", "y lon"), ["lat", "lon"], eps=1, metric="haversine")


def test_arrays_of_different_lengths_are_named(line):
    with pytest.raises(DataError, match="'vector' has arrays of inconsistent length"):
        dbscan(line.selectExpr("sequence(0, id) AS vector"), "vector", eps=1)
