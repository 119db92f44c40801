"""A run that fails leaves the previous output unchanged, and no other file."""

import errno
import signal
from pathlib import Path

import pytest

from dbscan_spark.job.context import CommandContext
from tests.job_runs import FLAGS, command, snapshot_files  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def run_without_changes(spark, command):
    """Return a function that runs over an existing out.csv and asserts that no file changes."""
    Path("out.csv").write_text("previous result")
    Path("scratch").mkdir()

    def run_cluster(source, flags, code):
        before = snapshot_files()
        line = f"cluster {source} out.csv {FLAGS} --overwrite --scratch scratch {flags}"
        result = command(line, code)
        assert snapshot_files() == before
        return result

    return run_cluster


def test_a_dry_run_prints_the_settings_and_the_plan(run_without_changes):
    out = run_without_changes("in.csv", "--dry-run --summary new/summary.csv", 0).out
    for text in ("min_samples = 3", "rows: 8", "tiles: 1", "largest tile: 8", "halo", "MiB"):
        assert text in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--columns x,z", "--columns: there is no column 'z'"),
        ("--where 'speed > 1'", "--where 'speed > 1'"),
        ("--partition-by day", "there is no column 'day'"),
        ("--cluster-col id", "set --cluster-col to another name"),
        ("--input-format nonsense", "nonsense"),
        ("--metric haversine --columns x,y,id", "haversine needs the 2 coordinates"),
    ],
)
def test_argument_error_that_needs_the_schema_is_exit_2(run_without_changes, flags, message):
    assert message in run_without_changes("in.parquet", flags, 2).error


@pytest.mark.slow
def test_bad_data_is_exit_3(run_without_changes):
    Path("missing.csv").write_text("x,y\n1,2\n3,\n")
    assert "--on-invalid keep" in run_without_changes("missing.csv", "", 3).error
    Path("truncated.parquet").write_bytes(Path("in.parquet").read_bytes()[:-20])
    assert "truncated.parquet" in run_without_changes("truncated.parquet", "", 3).error


@pytest.mark.parametrize("path", ["out.gpkg", "out.XLSX", "out.gz", "out --summary summary.shp"])
def test_unknown_extension_is_exit_2(command, path):
    assert "cannot write ." in command(f"cluster in.csv {path} {FLAGS}", 2).error
    assert {path.name for path in Path().iterdir()} == {"in.csv", "in.parquet"}


@pytest.mark.slow
def test_all_rows_invalid_is_exit_3(run_without_changes):
    Path("missing.csv").write_text("x,y\nn/a,13.4\nn/a,13.5\n")
    error = run_without_changes("missing.csv", "--on-invalid keep", 3).error
    assert "every row is invalid (2 in all)" in error


@pytest.fixture
def lose_part_files(spark, monkeypatch):
    """Return a function after which part files vanish, as on a disk that is not shared."""

    writer_class = type(spark.range(0).write)

    def patch_writer(directory_glob):
        for name in ("save", "parquet"):

            def write_then_delete(*args, write=getattr(writer_class, name), **kwargs):  # noqa: B008
                write(*args, **kwargs)
                for part in Path().glob(f"{directory_glob}/**/part-*"):
                    part.unlink()

            monkeypatch.setattr(writer_class, name, write_then_delete)

    return patch_writer


@pytest.mark.slow
def test_output_that_executors_do_not_share_is_exit_1(
    run_without_changes, lose_part_files, command, spark_context, monkeypatch
):
    monkeypatch.setattr(spark_context, "master", "spark://127.0.0.1:7077")
    command(f"cluster in.csv shared.csv {FLAGS}")
    lose_part_files(".out.csv.staging-*")
    assert "received 0 of 8 rows" in run_without_changes("in.parquet", "", 1).error


@pytest.mark.slow
def test_scratch_that_executors_do_not_share_is_exit_1(run_without_changes, lose_part_files):
    lose_part_files("scratch")
    error = run_without_changes("in.parquet", "", 1).error
    assert "0 were read back" in error and "--scratch" in error


@pytest.mark.slow
def test_longitude_first_is_exit_2_and_the_suggested_order_clusters(run_without_changes, command):
    Path("xy.csv").write_text("X,Y\n7.0,61.0\n7.0004,61.0\n7.0008,61.0\n9.5,54.0\n")
    flags = "--metric haversine --eps 50m --min-samples 3"
    assert "swapped" in run_without_changes("xy.csv", f"--columns X,Y {flags}", 2).error
    out = command(f"cluster xy.csv stops.csv --columns Y,X {flags}").out
    assert out == "4 rows, 1 cluster: 3 core, 0 border, 1 noise\n"


def test_eps_in_radians_is_exit_2(run_without_changes):
    Path("radians.csv").write_text("lat,lon\n0.9,0.14\n0.900002,0.14\n0.900004,0.14\n1.0,0.16\n")
    flags = "--columns lat,lon --metric haversine --eps 0.00000785"
    error = run_without_changes("radians.csv", flags, 2).error
    assert "radians" in error and "50m" in error


@pytest.mark.slow
def test_degrees_with_eps_in_meters_need_a_metric(run_without_changes, command):
    Path("gps.csv").write_text("lat,lon\n61.0,7.0\n61.0,7.0004\n61.0,7.0008\n54.0,9.5\n")
    flags = "--columns lat,lon --eps 50 --min-samples 3"
    assert "--metric haversine" in run_without_changes("gps.csv", flags, 2).error
    assert "4 core" in command(f"cluster gps.csv degrees.csv {flags} --metric euclidean").out


@pytest.mark.slow
def test_failed_checks_are_exit_4(run_without_changes):
    checks = "--min-rows 9 --max-noise-share 10% --max-cluster-share 0.4"
    error = run_without_changes("in.parquet", checks, 4).error
    assert "8 valid rows" in error and "noise holds 12.50%" in error and "holds 50.00%" in error


def raise_disk_full():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (raise_disk_full, "No space left"),
        (lambda: signal.raise_signal(signal.SIGTERM), "interrupted"),
    ],
    ids=["full disk", "SIGTERM"],
)
def test_fault_after_the_write_is_exit_1(run_without_changes, monkeypatch, fault, message):
    monkeypatch.setattr(CommandContext, "publish", lambda *_: fault())
    assert message in run_without_changes("in.parquet", "", 1).error
