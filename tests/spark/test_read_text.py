"""Delimited text gives the expected rows, or an error that names the cause."""

import gzip
import re

import pytest

from dbscan_spark import DataError
from tests.reading import CLEAN, MANY, ROWS
from tests.reading import read as read


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ('\ufeffzip;x;y\r\n00710;1,5;-2\r\n;;\r\nMühle;"0,25";3\r\n', {}),
        ("Survey 2024\r\rZIP , X ,Y,\r00710,1.5,\u22122,\r  \rMühle,.25,3e0,", {}),
        ("00710  1.5\t-2\n  Mühle 0.25 3\n", {"name": "in.txt", "columns": "2,3"}),
        (gzip.compress(CLEAN.replace(",", "\t").encode()), {"name": "in.tsv.gz"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
    ids=["european", "title-and-padding", "whitespace", "gzip", "cp1252", "utf-16"],
)
def test_text_formats_give_the_same_rows(read, content, flags):
    assert read(content, **flags) == ROWS


def test_quoted_line_breaks_quotes_and_backslashes(read):
    text = 'note,x,y\n"a,\n9,9 ""b""",1,2\n"C:\\",3,4\n'
    assert read(text) == [("C:\\", 3, 4), ('a,\n9,9 "b"', 1, 2)]


@pytest.mark.slow
def test_a_large_file_is_split_between_tasks(read):
    def count_by_task(frame):
        return frame.selectExpr("spark_partition_id() AS task").groupBy("task").count().collect()

    counts = read(MANY, action=count_by_task, conf=["spark.sql.files.maxPartitionBytes=100000"])
    assert len(counts) > 1 and sum(count for _, count in counts) == 50_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (CLEAN + "a, b,1,2\n", {}, "found 'a, b,1,2', but a row needs 3 fields"),
        (CLEAN + "a,12d,2\n", {}, "found '12d', but column 'x' needs a number"),
        (CLEAN + '"a,1,2\nb,3,4\n', {}, "a quoted field is not closed"),
        (CLEAN.encode("cp1252"), {}, "such as --encoding cp1252"),
        (MANY.encode() + b"M\xfchle,1,2\n", {}, r"found 'M\xfchle,1,2', but that is not utf-8"),
        ("x;y\n1,234;5\n", {}, "pass --decimal comma or --decimal point"),
        ("x,y,t\n1,2,01/02/2024\n", {"time": "t"}, "the day or the month first"),
        ("x,y,t\n1,2,2024-01-01\n1,2,12:30\n", {"time": "t"}, "12:30"),
        ("x,y,t\n1,2,01/01/2024\n", {"time": "t"}, "the day or the month first"),
        ("0,1\n0.5,1.5\n", {"columns": "1,2"}, "pass --header or --no-header"),
        ('{"x": 1, "y": 2}\n{"x": 1,\n', {"name": "in.jsonl"}, """found '{"x": 1,', but each"""),
        ("", {}, "is empty"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_broken_or_ambiguous_files_are_named(read, content, flags, message):
    with pytest.raises(DataError, match=r"in\.(csv|jsonl).*" + re.escape(message)):
        read(content, **flags)


@pytest.mark.slow
def test_a_row_that_equals_a_numeric_header_is_kept(read, tmp_path):
    (tmp_path / "a.csv").write_text("0,1\n0,1\n2,3\n")
    (tmp_path / "b.csv").write_text("Title\n0,1\n4,5\n0,1\n")
    assert read(name="*.csv", columns="0,1", header=True) == [(0, 1), (0, 1), (2, 3), (4, 5)]


def test_a_header_is_never_run_as_sql(read):
    assert read("${env:PATH},a`b'\n1,2\n", columns="1,2") == [(1, 2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "row_count"),
    [
        ("air_quality_bom_cr_only", {"columns": "PT08.S1(CO),T"}, 9357),
        ("berlin_chargers_quoted_decimal_comma", {"columns": "5,4"}, 330),
        ("berlin_chargers_semicolon_bom", {"columns": "breitengrad,längengrad"}, 4528),
        ("nasa_gistemp_title_row", {"columns": "Jan,Feb"}, 137),
        ("volcanoes_not_utf8", {"columns": "Latitude,Longitude", "encoding": "latin-1"}, 1571),
    ],
)
def test_files_as_saved(read, shared_data, name, flags, row_count):
    actual = read(name=shared_data / f"as_saved/{name}.csv", **flags)
    assert [sum(isinstance(value, float) for value in row) for row in actual] == [2] * row_count


@pytest.mark.slow
def test_malformed_rows_are_counted(read, shared_data):
    with pytest.raises(DataError, match="12 rows are faulty"):
        read(name=shared_data / "as_saved/db_stations_bom_trailing_commas.csv", columns="6,5")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("# x y\n1 2\n# it's a comment\n#3 4 5\n3 4\n", {}, [(1, 2), (3, 4)]),
        ("# about x y\n# x,y\n1,2\n#,\n3,4\n", {}, [(1, 2), (3, 4)]),
        ('# x y\n1 2\n# 5 "in\n3 4\n', {"comment": "#"}, [(1, 2), (3, 4)]),
        ('n,x,y\n"a",1,2\n%b,5,6\n', {"comment": "%"}, [("a", 1, 2)]),
        ("#,x,y\n#ff0,1,2\n#N/A,3,4\n", {}, [("#N/A", 3, 4), ("#ff0", 1, 2)]),
        ("1\n1 2\n1\n3 4\n", {"name": "in.pts", "columns": "1,2"}, [(1, 2), (3, 4)]),
        ("1,2\nnote\n1,2\n3,4\n", {"skip_rows": 2, "columns": "1,2"}, [(1, 2), (3, 4)]),
        ('"open\nx,y\n1,2\n', {"skip_rows": 1}, [(1, 2)]),
        ("n,x,y\n'a,b',1,2\n", {"quote": "'"}, [("a,b", 1, 2)]),
        ('n,x,y\n",1,2\n",3,4\n', {"quote": "none"}, [('"', 1, 2), ('"', 3, 4)]),
        ('n,x,y\n5" nail,1,2\n6" nail,3,4\n', {}, [('5" nail', 1, 2), ('6" nail', 3, 4)]),
        ('n,x,y\n"a \\"b\\", c",1,2\n"d",3,4\n', {}, [('a "b", c', 1, 2), ("d", 3, 4)]),
        ('n, x, y, m\na, 1, 2, "b, c"\n', {}, [("a", 1, 2, "b, c")]),
        ('n x y\n"a  b"   1\t2\n', {}, [("a  b", 1, 2)]),
        ('x,y,n\n1,2,"a\nb, c, d"\n', {}, [(1, 2, "a\nb, c, d")]),
        ('\ufeff"x","y",n\n1,2,"a\nb"\n  \n3,4,c\n', {}, [(1, 2, "a\nb"), (3, 4, "c")]),
        ('x,y,n\n1,2,"a\n3,4,b"\n', {"input_option": ["multiLine=true"]}, [(1, 2, "a\n3,4,b")]),
        ('n,x,y\r\n"a,b",1,2\r\n'.encode("utf-16"), {"encoding": "utf-16"}, [("a,b", 1, 2)]),
        ('n,x,y\n"ü,b",1,2\n'.encode("cp1252"), {"encoding": "cp1252"}, [("ü,b", 1, 2)]),
        ('x,y,n\n1,2\n3,4\n5,6,"a,b"\n', {}, [(1, 2, None), (3, 4, None), (5, 6, "a,b")]),
        ("x,y,n\n1,2\n", {"input_option": ["shortRows=true"]}, [(1, 2, None)]),
        ('"x" "y" "z"\n"1" 0.5 2 3\n', {}, [("1", 0.5, 2, "3")]),
        ("x,y,n\nr1,0.5,2,\n", {}, [("r1", 0.5, 2, None)]),
        ("x,y,n\n1,5,2,\n", {"input_option": ["rowNames=true"]}, [("1", 5, 2, None)]),
        ("id,x,y,z\n1,5,2,3,\n", {}, [("1", 5, 2, "3")]),
        ("x,y,z\n0.5,2,3,\n", {}, [(0.5, 2, "3")]),
    ],
    ids=lambda value: ascii(value[:24]) if isinstance(value, str | bytes) else "",
)
def test_comments_quotes_and_field_counts(read, content, flags, expected):
    assert read(content, **flags) == expected


def test_quoted_line_break_after_the_head(read):
    actual = read(MANY + '"b\nc",3,4\n', action=lambda frame: frame.distinct().collect())
    assert actual == [("a", 1, 2), ("b\nc", 3, 4)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('n,x,y\na,1,2\n",3,4\nb,5,6\n",7,8\n', "lines 3 to 5: .*--quote none"),
        ('x,y,n\n1,2,"a\n3,4,"b\n5,6,c\n', "lines 2 to .*--quote none"),
        ('n x y\n" 1 2\n" 3 4\n', "lines 2 to 3: .*--quote none"),
        ('"x","y","n"\n"1",0.5,2,\n"2",0.7,3,\n', "rowNames=true"),
        ("x,y,n\n1,5,2,\n2,7,3,\n", "rowNames=true"),
        ("x,y,n\n1,2,a\n\n3,4\n", "line 4: found '3,4'.*shortRows=true"),
        ("x,y\n1,2\n3,\n", "line 3: found '3,', but column 'y' is empty.*--on-invalid keep"),
        ("x,y\n1,2\n#N/A,3\n", "line 3: found '#N/A'"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_error_names_the_lines_and_the_option(read, content, message):
    with pytest.raises(DataError, match=r"in\.csv.*" + message):
        read(content)


@pytest.mark.slow
def test_long_row_is_rejected_without_the_cache(read, tmp_path):
    with pytest.raises(DataError, match=r"line 4: .*a row needs 3 fields"):
        read('x,y,n\n1,2,"a"\n1,2,b\n3,4,c,d\n', scratch=str(tmp_path / "scratch"))


GEO_POINTS = [(50, 8), (50.0001, 8), (50.0002, 8), (55, 9)]
PLANAR_POINTS = [(0, 0), (0.1, 0), (0.2, 0), (9, 9)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("ditto.csv", {"columns": "lat,lon", "quote": "none"}, GEO_POINTS),
        ("quote_single.tsv", {"columns": "lat,lon", "quote": "none"}, GEO_POINTS),
        ("short_rows.csv", {"columns": "Latitude,Longitude"}, GEO_POINTS),
        ("gtfs_stops.txt", {"columns": "stop_lat,stop_lon"}, GEO_POINTS),
        ("hemisphere.csv", {"columns": "2,3"}, [(50, -8), (50, 8), (50.0001, -8), (50.0002, -8)]),
        ("comments_between.txt", {"columns": "1,2"}, PLANAR_POINTS),
        ("scan.pts", {"columns": "1,2,3"}, [(*point, 1) for point in PLANAR_POINTS]),
        ("rownames.txt", {}, PLANAR_POINTS),
    ],
)
def test_shared_files_give_the_expected_points(read, shared_data, name, flags, expected):
    rows = read(name=shared_data / "failing" / name, **flags)
    assert sorted(tuple(v for v in row if isinstance(v, float)) for row in rows) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ditto.csv", "quote_single.tsv"])
def test_shared_files_with_stray_quotes_are_rejected(read, shared_data, name):
    with pytest.raises(DataError, match=r"lines 3 to \d: .*--quote none"):
        read(name=shared_data / "failing" / name, columns="lat,lon")
