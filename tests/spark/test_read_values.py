"""Numbers and times in text input."""

import datetime

import pytest

from dbscan_spark import DataError, ParameterError
from tests.reading import read as read


@pytest.mark.slow
@pytest.mark.parametrize(
    ("time", "flags"),
    [
        ("2024-03-14T09:15:00+01:00", {}),
        ("2024-03-14T09:15+01:00", {}),
        ("2024-03-14T08:15Z", {}),
        ("3/14/2024 8:15 AM", {}),
        ("14.03.2024 09:15", {"time_zone": "Europe/Berlin"}),
    ],
)
def test_time_formats_give_the_same_timestamp(read, time, flags):
    actual = read(
        f"x,y,t\n1,2,{time}\n",
        action=lambda frame: frame.selectExpr("unix_seconds(t)").collect(),
        time="t",
        **flags,
    )
    assert actual == [(datetime.datetime.fromisoformat("2024-03-14T08:15+00:00").timestamp(),)]


def test_the_decimal_option_allows_thousands(read):
    assert read("x;y\n1,234;1.234,5\n", decimal="comma") == [(1.234, 1234.5)]


def test_a_duration_is_not_applied_to_plain_numbers(read):
    with pytest.raises(ParameterError, match="--time-eps 900 for seconds"):
        read("x,y,t\n1,2,45365.34\n", time="t", time_eps="15min")


def test_a_time_without_a_date_is_the_same_on_any_day(read):
    actual = read(
        "x,y,t\n1,2,0:30\n", time="t", action=lambda f: f.selectExpr("bigint(t)").collect()
    )
    assert actual == [(1800,)]


def test_offset_is_applied_when_the_session_defaults_to_timestamp_ntz(spark, read, request):
    request.addfinalizer(lambda: spark.conf.unset("spark.sql.timestampType"))
    spark.conf.set("spark.sql.timestampType", "TIMESTAMP_NTZ")
    content = "x,y,t\n1,2,1970-01-01T03:00:00+02:00\n"
    actual = read(content, time="t", action=lambda f: f.selectExpr("unix_seconds(t)").collect())
    assert actual == [(3600,)]


def test_hemisphere_letters_give_the_sign(read):
    assert read("x;y\n1,5N;W2\n3,25° S;E 4\n") == [(-3.25, 4), (1.5, -2)]


def test_duration_advice_uses_the_epoch_unit(read):
    with pytest.raises(ParameterError, match=r"\(--time-eps 900000 for milliseconds\)"):
        read("x,y,t\n1,2,1710404100000\n", time="t", time_eps="15min")


def test_epoch_nanoseconds_are_not_rounded(read):
    assert read("x,y,t\n1,2,1710404100000000001\n", time="t") == [(1, 2, 1710404100000000001)]


def test_date_and_time_columns_are_joined(read):
    def collect_seconds(frame):
        return frame.selectExpr("unix_seconds(`d,t`)").collect()

    assert read("d,t,x,y\n1970-01-02,00:01:00,1,2\n", time="d,t", action=collect_seconds) == [
        (86_460,)
    ]


def test_keep_is_not_advised_if_every_row_is_invalid(read):
    with pytest.raises(DataError, match="needs a number") as error:
        read('x,y\n"50.1, 8.0",2\n')
    assert "--on-invalid" not in str(error.value) and "--decimal" not in str(error.value)


def test_null_coordinate_in_json_names_the_file_and_the_row(read):
    with pytest.raises(DataError, match=r"in\.jsonl: found 'b,3,', but column 'y' is empty"):
        read('{"n": "a", "x": 1, "y": 2}\n{"n": "b", "x": 3}\n', name="in.jsonl")
