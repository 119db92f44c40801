"""Encoded keys are equal exactly when the keys are."""

import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from dbscan_spark.spark.features.group_key import encode_group_key

# Each inner list holds spellings of one key, in SQL.
GROUPS = {
    "string": [["''"], ["'null'"], ["'='"], ["'a'", "'a'"], ["'a '"], ["'A'"], ["NULL", "NULL"]],
    "binary": [["X''"], ["X'00'"], ["X'FF'"], ["X'FE'"], ["NULL"]],
    "boolean": [["true"], ["false"], ["NULL"]],
    "bigint": [["9007199254740992"], ["9007199254740993"], ["0"], ["NULL"]],
    "decimal": [["1.0BD", "1.00BD"], ["1.00000000000000000001BD"], ["NULL"]],
    "double": [
        ["0D", "-0.0D"],
        ["double('NaN')"] * 2,
        ["0.1D"],
        ["0.10000000000000002D"],
        ["NULL"],
    ],
    "float": [["0F", "-0.0F"], ["float('NaN')"], ["0.1F"], ["0.10000001F"]],
    "date": [["date'2024-01-01'"], ["date'0001-01-01'"], ["NULL"]],
    # Both are 01:30 in Los Angeles.
    "timestamp": [["timestamp'2024-11-03 08:30:00Z'"], ["timestamp'2024-11-03 09:30:00Z'"]],
    "zoneless": [["timestamp_ntz'2024-03-10 02:30:00'"], ["timestamp_ntz'2024-03-10 03:30:00'"]],
    "interval": [["interval 24 hours", "interval 1 day"], ["interval 1 second"]],
    "array": [
        *([f"array({items})"] for items in ("", "''", "NULL", "'a', 'b'", "'ab'", "'a, b'")),
        ["NULL"],
    ],
    "nested array": [
        ["array(array(0D), array())", "array(array(-0.0D), array())"],
        ["array(array(), array(0D))"],
    ],
    "struct": [
        *([f"named_struct('a.b', {a}, 'c', {c})"] for a, c in [(1, 11), (11, 1), ("NULL", "NULL")]),
        ["NULL"],
    ],
    "map": [
        ["map(1, 'a', 2, 'b')", "map(2, 'b', 1, 'a')"],
        ["map(1, 'b', 2, 'a')"],
        ["map()"],
        ["NULL"],
    ],
    "void": [["NULL", "NULL"]],
}


@pytest.fixture(autouse=True)
def zone_with_summer_time(spark):
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    yield
    spark.conf.unset("spark.sql.session.timeZone")


def assert_groups(df):
    """The first column numbers the groups that the other columns should form."""
    key = encode_group_key([(F.col(field.name), field.dataType) for field in df.schema.fields[1:]])
    pairs = {(number, bytes(encoded)) for number, encoded in df.select(df[0], key).collect()}
    assert len(pairs) == len({number for number, _ in pairs}), "equal keys differ"
    assert len(pairs) == len({encoded for _, encoded in pairs}), "different keys collide"


def frame(spark, groups):
    rows = [f"SELECT {n} n, {key}" for n, spellings in enumerate(groups) for key in spellings]
    df = spark.sql(" UNION ALL ".join(rows))
    return df.toDF(*(f"c{position}" for position in range(len(df.columns)))).coalesce(1)


@pytest.mark.parametrize("kind", GROUPS)
def test_one_key(spark, kind):
    assert_groups(frame(spark, GROUPS[kind]))


def test_several_keys_do_not_run_together(spark):
    pairs = [
        "'ab', 'c'",
        "'a', 'bc'",
        "NULL, 'a'",
        "'a', NULL",
        "'', 'a'",
        "'a2:=b', ''",
        "'a', 'b1:='",
    ]
    assert_groups(frame(spark, [[pair, pair] for pair in pairs]))


def test_ml_vectors(spark):
    rows = [(0, Vectors.dense(1, 2)), (0, Vectors.dense(1, 2)), (1, Vectors.dense(2, 1)), (2, None)]
    assert_groups(spark.createDataFrame(rows, ["n", "key"]))


def test_a_collation_decides_which_strings_are_equal(spark):
    if spark.version < "4":
        pytest.skip("collations came with Spark 4")
    groups = [[f"'{text}' COLLATE UTF8_LCASE" for text in texts] for texts in ("aA", "b")]
    assert_groups(frame(spark, groups))
