"""Finding the user's columns, and reading them as numbers."""

import pandas as pd
import pytest
from chispa import assert_df_equality

from dbscan_spark import DataError, ParameterError
from dbscan_spark.spark.features.features import read_features


@pytest.fixture(scope="module")
def df(spark):
    return spark.sql("""
        SELECT 1Y tiny, 2S small, 3 whole, 4L big, 0.5F single, 6.25BD exact, 7D `a.b`, 8D `c``d`,
            named_struct('b', 9, 'In ner', 10) a, 11 twin, 12 twin, 'text' word, true flag,
            array(1, 2) integers, array(1.5BD, 2.5BD) decimals, array('1') words,
            1 lat, 2 lon, 3 pickupLongitude, 4 pickupLatitude""")


def values(features, column):
    return [row[0] for row in features.rows.select(column).collect()]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (["tiny", "small", "whole", "big", "single", "exact"], [1, 2, 3, 4, 0.5, 6.25]),
        (["a.b", "`a.b`", "c`d", "`c``d`", "WHOLE"], [7, 7, 8, 8, 3]),
        (["`a`.b", "a.`in ner`"], [9, 10]),
        ("whole", [3]),
        ("integers", [1, 2]),
        (["decimals"], [1.5, 2.5]),
    ],
    ids=str,
)
def test_coordinates_become_doubles(spark, df, columns, expected):
    features = read_features(df, columns)
    assert_df_equality(
        features.rows.select(features.vector.alias("v")),
        spark.sql(f"SELECT cast(array({str(expected)[1:-1]}) AS array<double>) v"),
        ignore_nullable=True,
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (["wole"], {}, "no column 'wole'; did you mean 'whole'"),
        (["a.c"], {}, "no column 'a.c'"),
        (["twin"], {}, "2 columns are named 'twin'"),
        (["lat", "lat"], {}, "'lat' twice"),
        ([], {}, "dimensions"),
        ([0, 1], {}, "takes column names"),
        (["word"], {}, "'word' is string, not a number"),
        (["flag"], {}, "'flag' is boolean"),
        ("words", {}, "'words' is array<string>"),
        (["integers", "lat"], {}, "'integers' is array<int>"),
        (["lat"], {"weight": "word"}, "weight: column 'word'"),
        (["lat"], {"time": "word"}, "time: column 'word'"),
        (["lat"], {"by": ["word", "absent"]}, "by: there is no column"),
        (["lat"], {"metric": "haversine"}, "2 coordinates"),
        (["lon", "lat"], {"metric": "haversine"}, r"swapped; pass \['lat', 'lon'\]"),
        (["pickupLongitude", "pickupLatitude"], {"metric": "haversine"}, "swapped"),
    ],
    ids=str,
)
def test_a_wrong_column_is_named(df, no_spark_job, columns, options, message):
    with no_spark_job(), pytest.raises(ParameterError, match=message):
        read_features(df, columns, **options)


def test_a_pandas_frame_is_pointed_to_dbscan_array():
    with pytest.raises(ParameterError, match="dbscan_array"):
        read_features(pd.DataFrame({"x": [1]}), ["x"])


@pytest.mark.parametrize("padding", [0, 10], ids=["columns", "wide array"])
@pytest.mark.parametrize(
    ("metric", "at_origin"), [("euclidean", True), ("cosine", False)], ids=["euclidean", "cosine"]
)
def test_which_rows_are_valid(spark, metric, at_origin, padding):
    df = spark.sql(f"""
        SELECT *, concat(array(x, y), array_repeat(0D, {padding})) v FROM VALUES
            (1D, 1D, 0D, 0D), (0, -0.0D, 1, 0), (NULL, 1, 1, 0), (1, double('NaN'), 1, 0),
            (double('-Infinity'), 1, 1, 0), (1, 1, -1, 0), (1, 1, NULL, 0),
            (1, 1, double('NaN'), 0), (1, 1, 1, NULL), (1, 1, 1, double('Infinity'))
        AS t(x, y, w, t)""")
    columns = "v" if padding else ["x", "y"]
    features = read_features(df, columns, metric=metric, weight="w", time="t")
    assert values(features, features.is_valid()) == [True, at_origin] + [False] * 8


def test_latitude_is_valid_up_to_the_poles(spark):
    df = spark.sql("SELECT col1 lat, 400 lon FROM VALUES (90D), (-90), (90.0001), (-120)")
    features = read_features(df, ["lat", "lon"], metric="haversine")
    assert values(features, features.is_valid()) == [True, True, False, False]


def test_a_null_array_is_invalid_and_has_no_length(spark):
    df = spark.sql("SELECT col1 v FROM VALUES (array(1, 2, 3)), (NULL), (array(1, NULL, 3))")
    features, count = read_features(df, "v").infer_dimensions()
    assert (features.dimensions, count) == (3, 3)
    assert values(features, features.is_valid()) == [True, False, False]


def test_arrays_of_different_lengths_are_rejected(spark):
    df = spark.sql("SELECT col1 v FROM VALUES (array(1, 2, 3)), (array(1))")
    with pytest.raises(DataError, match=r"'v' has arrays of inconsistent length.*1 to 3"):
        read_features(df, "v").infer_dimensions()


@pytest.mark.parametrize(
    ("time", "expected", "radius"),
    [
        ("timestamp'1970-04-26 09:30:00.000001Z'", 9_970_200_000_001, 4_350_000),
        ("timestamp_ntz'1970-04-26 02:30:00.000001'", 9_945_000_000_001, 4_350_000),
        ("timestamp_ntz'1969-12-31 23:59:59.5'", -500_000, 4_350_000),
        ("date'1970-01-03'", 172_800_000_000, 4_350_000),
        ("12.5BD", 12.5, 4.35),
    ],
)
def test_time_ignores_the_sessions_zone(spark, time, expected, radius):
    """Los Angeles skipped 02:30 on 26 April 1970."""
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    try:
        features = read_features(spark.sql(f"SELECT 0 x, {time} t"), ["x"], time="t")
        assert values(features, features.time) == [expected]
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    assert features.get_time_radius(4.35) == radius
