"""Each input file is read once, or the error names the file and the cause."""

import bz2
import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dbscan_spark import DataError, ParameterError
from tests.reading import CLEAN
from tests.reading import read as read


def test_partitioned_directory_with_filter_on_fractions(read, tmp_path):
    for day, row in (("01", "0.5,1,2"), ("02", "1.5,3,4"), ("03", "2.5,5,6")):
        (tmp_path / f"in [1]/day={day}").mkdir(parents=True)
        (tmp_path / f"in [1]/day={day}/part.csv").write_text(f"speed,x,y\n{row}\n")
    assert read(name="in [1]", where="speed > 1 AND day < '03'") == [("1.5", 3, 4, "02")]


def test_a_file_that_spark_would_skip_is_rejected(read):
    with pytest.raises(ParameterError, match=r"rename .*_in\.csv"):
        read(CLEAN, name="_in.csv")


def test_a_glob_with_an_equals_sign_keeps_subdirectories(read, tmp_path):
    (tmp_path / "day=1/late").mkdir(parents=True)
    for x, name in enumerate(["a", "late/b"]):
        pq.write_table(pa.table({"x": [x], "y": [0]}), tmp_path / f"day=1/{name}.parquet")
    assert read(name="day=*") == [(0, 0), (1, 0)]


@pytest.mark.slow
@pytest.mark.parametrize("zone", [None, "UTC"])
def test_nanoseconds_lose_no_digit(read, tmp_path, zone):
    nanos = [-(2**63) + 1, -1, 1_711_848_600_123_456_789, None]
    times = pa.array(nanos, pa.timestamp("ns", zone))
    table = pa.table({"x": range(4), "y": range(4), "t": times, "in": [{"n": 5}] * 4})
    pq.write_table(table, tmp_path / "in.parquet")

    def collect_parts(frame):
        assert dict(frame.dtypes)["t"] == ("timestamp" if zone else "timestamp_ntz")
        utc = "t" if zone else "cast(concat(t, 'Z') as timestamp)"
        return frame.selectExpr("x", f"unix_micros({utc})", "t_nanos").collect()

    actual = read(name="in.parquet", action=collect_parts, time="t", time_zone="Europe/Berlin")
    assert [row[1:] for row in actual] == [*(divmod(n, 1000) for n in nanos[:3]), (None, None)]


def test_nanoseconds_are_not_mixed_with_integers(read, tmp_path):
    for name, data_type in (("a", pa.timestamp("ns")), ("b", pa.int64())):
        table = pa.table({"x": [0], "y": [0], "t": pa.array([1], data_type)})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    with pytest.raises(DataError, match=r"'t' has one type in .*a\.parquet"):
        read(name="*.parquet")


def test_files_with_different_headers_are_rejected(read, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "b.csv").write_text("y,x\n1,2\n")
    with pytest.raises(DataError, match=r"different headers.*b\.csv has \['y', 'x'\]"):
        read(name="*.csv")


def write_point(path, x=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        path.write_text(f"x,y\n{x},0\n")
    else:
        pq.write_table(pa.table({"x": [x], "y": [0]}), path)


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_file_beside_partition_directories_is_not_skipped(read, tmp_path, extension):
    write_point(tmp_path / f"in/day=1/a.{extension}", 1)
    write_point(tmp_path / f"in/loose.{extension}", 2)
    with pytest.raises(DataError, match=rf"loose\.{extension} has \[\].*recursiveFileLookup=true"):
        read(name="in")
    assert read(name="in", input_option=["recursiveFileLookup=true"]) == [(1, 0), (2, 0)]


def test_file_that_spark_does_not_list_is_named(read, tmp_path):
    write_point(tmp_path / "in/a.parquet")
    write_point(tmp_path / "in/b.parquet._COPYING_")
    with pytest.raises(DataError, match=r"would skip .*b\.parquet"):
        read(name="in")


def test_symbolic_link_does_not_duplicate_rows(read, tmp_path):
    write_point(tmp_path / "in/v1/a.parquet")
    (tmp_path / "in/latest").symlink_to("v1")
    with pytest.raises(DataError, match="one file twice"):
        read(name="in")


@pytest.mark.parametrize("name", ["", "/table", "/table/data/day=1", "/table/data/*/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "table_format"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_delta_log/0.json", "Delta"),
        ("snapshot/snapshot-1", "Paimon"),
        ("delta_0000001_0000001_0000/bucket_00000", "Hive ACID"),
    ],
)
def test_transactional_table_is_not_read_as_files(read, tmp_path, name, marker, table_format):
    write_point(tmp_path / "lake/table/data/day=1/a.parquet")
    write_point(tmp_path / "lake/table" / marker)
    with pytest.raises(DataError, match=f"table in {table_format} format"):
        read(name="lake" + name, input_format="parquet")


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [100, 100_000])
@pytest.mark.parametrize("extension", ["csv.gz", "csv.bz2", "jsonl.gz"])
@pytest.mark.parametrize("is_truncated", [True, False])
def test_corrupt_compressed_file_is_named(read, extension, row_count, is_truncated):
    header, row = ("x,y\n", "%d,0\n") if "csv" in extension else ("", '{"x": %d, "y": 0}\n')
    text = header + "".join(row % i for i in range(row_count))
    data = (gzip if "gz" in extension else bz2).compress(text.encode(), 1)
    data = data[:-30] if is_truncated else data[:-30] + bytes(10) + data[-20:]
    with pytest.raises(DataError, match=rf"cannot read .*in\.{extension}"):
        read(data, name=f"in.{extension}")


@pytest.mark.parametrize("size", [3, -20])
def test_truncated_parquet_file_is_named(read, tmp_path, size):
    write_point(tmp_path / "in/a.parquet")
    (tmp_path / "in/b.parquet").write_bytes((tmp_path / "in/a.parquet").read_bytes()[:size])
    with pytest.raises(DataError, match=r"cannot read .*b\.parquet"):
        read(name="in")
