"""--with, and ranges of columns."""

import shlex

import pytest

from dbscan_spark.errors import DataError, ParameterError
from dbscan_spark.job.config import resolve
from dbscan_spark.job.redact import redact_settings
from dbscan_spark.job.settings import OPTIONS
from tests.reading import read  # noqa: F401

# ruff: noqa: F811


def test_expressions_see_numbers_earlier_columns_and_the_path(read, tmp_path):
    definitions = ["x=a * 2", "y=x + b / 10", "name=concat(_path, ':', a)"]
    actual = read("A title\na;b\n1,25;5\n", name="a+b c%20.csv", with_columns=definitions)
    assert actual == [("1,25", "5", 2.5, 3, f"{tmp_path}/a+b c%20.csv:1,25")]


@pytest.mark.slow
def test_expression_may_replace_a_column_or_read_a_file_with_no_header(read):
    assert read("x,y\n1.5,2\n", with_columns=["x=x * 2"]) == [(3, 2)]
    actual = read("10 20\n30 40\n", name="no_header.txt", with_columns=["x=c1 / 10", "y=c2 / 10"])
    assert actual == [("10", "20", 1, 2), ("30", "40", 3, 4)]


@pytest.mark.slow
def test_advice_for_a_pair_in_one_column_works(read):
    with pytest.raises(DataError, match="two numbers") as error:
        read('at\n"[50.5, -8.25]"\n', columns="at")
    words = shlex.split(str(error.value).partition("them with ")[2].partition(", and name")[0])
    actual = read(columns="first,second", with_columns=words[1::2])
    assert actual == [("[50.5, -8.25]", 50.5, -8.25)]


@pytest.mark.slow
def test_errors_name_the_expression_or_the_value(read, set_conf):
    set_conf("spark.sql.ansi.enabled", "true")
    with pytest.raises(ParameterError, match="--with z=missing"):
        read("x,y,n\n1,2,3\n1,2,n/a\n", with_columns=["z=missing + 1"])
    with pytest.raises(DataError, match="n/a"):
        read(with_columns=["x=n + 1"])


def test_definitions_merge_with_the_configuration_file_and_are_recorded(tmp_path):
    (path := tmp_path / "job.toml").write_text('with = ["a=1", "b=a = 2"]')
    settings = resolve(str(path), {"with": ["a=3"]}, OPTIONS)
    assert redact_settings(settings)["with_columns"] == ("a=3", "b=a = 2")


def test_range_gives_positions_unless_a_column_has_that_name(read):
    assert read("a,1,2,3\n", columns="2-4") == [("a", 1, 2, 3)]
    assert read("a,b,1-2\n1,2,3\n", name="named.csv", columns="1-2") == [("1", "2", 3)]


@pytest.mark.slow
def test_numeric_strings_are_numbers_and_codes_are_strings(read):
    content = "x,y,zip,a,b,p,q\n0,0,00710,9,10,9.50,10.5\n1,0,710,100,20,100.5,20.5\n"
    expected = {
        "a>b": (False, True),
        "b-a": (1, -80),
        "greatest(p,q)": (10.5, 100.5),
        "least(a, b)": (9, 20),
        "max(p) OVER ()": (100.5, 100.5),
        "rank() OVER (ORDER BY y, a)": (1, 2),
        "lag(a) OVER (ORDER BY b) < (b)": (None, True),
        "concat(zip, p, a + 1)": ("007109.5010", "710100.5101"),
        "zip = '00710' AND zip + 1 = 711": (True, False),
    }
    rows = read(content, with_columns=[f"v{i}={sql}" for i, sql in enumerate(expected)])
    assert list(zip(*rows, strict=True))[7:] == list(expected.values())
    condition = "a<b AND zip = '00710' AND p BETWEEN 9 AND 10 AND p != 'n/a'"
    condition += " AND if(zip = 'none', p, q) > 10"
    assert read(where=condition) == [(0, 0, "00710", "9", "10", "9.50", "10.5")]


@pytest.mark.slow
def test_fraction_after_the_sample_is_a_number(read):
    content = "x,y,a\n" + "0,0,1\n" * 50_000 + "0,0,1.5\n"
    assert read(content, where="a * 2 = 3") == [(0, 0, "1.5")]
