"""An output is replaced completely or not at all, whichever file operation fails."""

import itertools
import os
import shutil
import stat
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from dbscan_spark import ParameterError
from dbscan_spark.io.write.object_store import StagedObjectPath
from dbscan_spark.io.write.path import StagedPath
from dbscan_spark.io.write.staging import publish_outputs
from dbscan_spark.spark.runtime.filesystem import LocalFileSystem
from tests.job_runs import snapshot_files

MARKERS = ("_SUCCESS", "_run.json")


class FaultyFileSystem(LocalFileSystem):
    """Fails the changes whose indexes are in `faults`, and calls `on_change` before each one."""

    def __init__(self, faults=(), on_change=lambda: None):
        self.faults, self.on_change, self.change_count = faults, on_change, 0
        self.mutex = threading.Lock()

    def apply_change(self, change, *args):
        with self.mutex:
            self.on_change()
            self.change_count += 1
            if self.change_count - 1 in self.faults:
                raise OSError(f"fault {self.change_count - 1}")
            return change(*args)

    def write_bytes(self, path, data):
        self.apply_change(super().write_bytes, path, data)

    def rename(self, source, target):
        self.apply_change(super().rename, source, target)

    def remove(self, path):
        self.apply_change(super().remove, path)

    def replace_at_once(self, source, target):
        return self.apply_change(super().replace_at_once, source, target)


class RenameOnlyFileSystem(FaultyFileSystem):
    """Like HDFS, it renames atomically but cannot exchange two paths."""

    def replace_at_once(self, source, target):
        return False


class ObjectStore(RenameOnlyFileSystem):
    """Like S3, it copies and deletes one object at a time."""

    has_atomic_rename = False

    def rename(self, source, target):
        self.apply_change(shutil.copyfile, source, target)
        self.apply_change(os.unlink, source)

    def remove(self, path):
        for file in sorted(filter(Path.is_file, Path(path).rglob("*")), reverse=True):
            self.apply_change(os.unlink, file)
        super().remove(path)


FILE_SYSTEMS = [FaultyFileSystem, RenameOnlyFileSystem, ObjectStore]


def list_expected_files(version):
    return {*MARKERS, "part-0", f"day=1/{version}", f"day=2/{version}"}


def read_version(directory):
    """Return the version of the complete output in `directory`, or None if it has no marker."""
    files = {
        str(path.relative_to(directory)): path.read_text()
        for path in directory.rglob("*")
        if path.is_file() and path.name != "_DBSCAN_SPARK"
    }
    if not files.keys() & MARKERS:
        return None
    (version,) = set(files.values())
    assert files.keys() | MARKERS == list_expected_files(version)
    return version


def reserve_path(path, cleanup, file_system=None, overwrite=True):
    file_system = file_system or LocalFileSystem()
    output_class = StagedPath if file_system.has_atomic_rename else StagedObjectPath
    output = output_class(file_system, str(path), overwrite=overwrite)
    output.validate()
    output.reserve(cleanup)
    return output


def stage_directory(path, version, cleanup, file_system=None, overwrite=True):
    output = reserve_path(path, cleanup, file_system, overwrite)
    for name in list_expected_files(version):
        Path(output.staged, name).parent.mkdir(parents=True, exist_ok=True)
        Path(output.staged, name).write_text(version)
    return output


def stage_file(path, version, cleanup, file_system=None):
    output = reserve_path(path, cleanup, file_system)
    output.write_file(lambda staged: staged.write_text(version))
    return output


def publish_directory(path, version, file_system=None, overwrite=True):
    with ExitStack() as cleanup:
        publish_outputs([stage_directory(path, version, cleanup, file_system, overwrite)])


@pytest.mark.parametrize("file_system_class", FILE_SYSTEMS)
def test_overwrite_leaves_no_old_file(tmp_path, file_system_class):
    publish_directory(tmp_path / "out", "old", file_system_class())
    publish_directory(tmp_path / "out", "new", file_system_class())
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert [path.name for path in (tmp_path / "out/day=1").iterdir()] == ["new"]


@pytest.mark.parametrize("name", ["notes.txt", "day=1/notes.txt", ".git/config"])
def test_directory_with_an_unmanaged_file_is_never_replaced(tmp_path, name):
    publish_directory(tmp_path / "out", "old")
    (tmp_path / "out" / name).parent.mkdir(exist_ok=True)
    (tmp_path / "out" / name).write_text("unmanaged")
    before = snapshot_files(tmp_path)
    with pytest.raises(ParameterError, match=f"{name}', which this job did not write"):
        publish_directory(tmp_path / "out", "new")
    assert snapshot_files(tmp_path) == before


def test_concurrent_run_is_rejected_without_affecting_the_first(tmp_path):
    with ExitStack() as cleanup:
        first = stage_directory(tmp_path / "out", "first", cleanup)
        with pytest.raises(ParameterError, match="another run is writing"):
            publish_directory(tmp_path / "out", "second")
        publish_outputs([first])
    assert read_version(tmp_path / "out") == "first"


def test_next_run_recovers_from_a_kill_between_the_two_renames(tmp_path):
    publish_directory(tmp_path / "out", "old")
    before = snapshot_files(tmp_path)
    (tmp_path / "out").rename(tmp_path / ".out.previous")
    (tmp_path / ".out.staging-0123").mkdir()
    with ExitStack() as cleanup:
        stage_directory(tmp_path / "out", "never published", cleanup)
    assert snapshot_files(tmp_path) == before


@pytest.mark.parametrize("file_system_class", FILE_SYSTEMS)
@pytest.mark.parametrize("old_version", [None, "old"])
@pytest.mark.parametrize("fault_count", [1, 1000], ids=["one fault", "outage"])
@pytest.mark.slow
def test_fault_at_any_step_leaves_no_marked_partial_output_and_a_retry_succeeds(
    tmp_path, file_system_class, old_version, fault_count
):
    for first_fault in itertools.count():
        path = tmp_path / str(first_fault) / "out"
        if old_version:
            publish_directory(path, old_version)
        faults = range(first_fault, first_fault + fault_count)
        file_system = file_system_class(faults, on_change=lambda path=path: read_version(path))
        try:
            publish_directory(path, "new", file_system)
        except OSError as error:
            # Parallel copies may fail in any order, but the rollback's own error is never raised.
            assert int(str(error).removeprefix("fault ")) < first_fault + 3
            assert error.__context__ is None
            assert read_version(path) == old_version or fault_count > 1
            with ExitStack() as cleanup:
                recovery = file_system_class(on_change=file_system.on_change)
                reserve_path(path, cleanup, recovery, overwrite=bool(old_version))
            assert read_version(path) == old_version
        else:
            assert read_version(path) == "new"
        publish_directory(path, "retry", file_system_class(), overwrite=path.exists())
        assert read_version(path) == "retry" and list(path.parent.iterdir()) == [path]
        if file_system.change_count <= first_fault:
            break
    assert first_fault >= 4


@pytest.mark.parametrize("file_system_class", FILE_SYSTEMS)
@pytest.mark.parametrize("has_old_outputs", [False, True])
@pytest.mark.slow
def test_fault_in_one_output_rolls_back_all(tmp_path, file_system_class, has_old_outputs):
    def publish_all(directory, version, file_system):
        with ExitStack() as cleanup:
            summary = stage_file(directory / "summary.csv", version, cleanup, file_system)
            rows = stage_directory(directory / "out", version, cleanup, file_system)
            record = stage_file(directory / "run.json", version, cleanup, file_system)
            publish_outputs([summary, rows], marker=record)

    def assert_record_matches_outputs():
        if (record := directory / "run.json").exists():
            summary = (directory / "summary.csv").read_text()
            assert record.read_text() == summary == read_version(directory / "out")

    for fault in itertools.count():
        directory = tmp_path / str(fault)
        if has_old_outputs:
            publish_all(directory, "old", LocalFileSystem())
        before = snapshot_files(directory)
        file_system = file_system_class([fault], assert_record_matches_outputs)
        try:
            publish_all(directory, "new", file_system)
        except OSError as error:
            assert str(error) == f"fault {fault}"
            assert snapshot_files(directory) == before
        else:
            assert (directory / "run.json").read_text() == "new"
        if file_system.change_count <= fault:
            break


def test_recovery_never_deletes_an_unmanaged_file(tmp_path):
    class RejectingStore(ObjectStore):
        def rename(self, source, target):
            if source.endswith("_SUCCESS"):
                self.faults = range(1000)
            super().rename(source, target)

    with pytest.raises(OSError, match="fault"):
        publish_directory(tmp_path / "out", "new", RejectingStore())
    (tmp_path / "out/notes.txt").write_text("unmanaged")
    with pytest.raises(ParameterError, match=r"notes\.txt"):
        publish_directory(tmp_path / "out", "retry", ObjectStore())
    assert (tmp_path / "out/notes.txt").exists()


def test_files_are_exchanged_on_a_system_without_renameat2(tmp_path, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", lambda name: object())
    for name in ("new", "old"):
        (tmp_path / name).write_text(name)
    assert LocalFileSystem().replace_at_once(str(tmp_path / "new"), str(tmp_path / "old"))
    assert snapshot_files(tmp_path) == {tmp_path / "old": b"new", tmp_path / "new": b"old"}


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_overwrite_keeps_the_mode_of_a_file(tmp_path, mode):
    (path := tmp_path / "out.csv").write_text("old")
    path.chmod(mode)
    with ExitStack() as cleanup:
        output = stage_file(path, "new", cleanup)
        assert mode & 0o004 or not get_mode(output.staging_directory) & 0o007
        publish_outputs([output])
    assert (path.read_text(), get_mode(path)) == ("new", mode)


def test_overwrite_keeps_the_modes_of_a_directory_and_its_files(tmp_path):
    publish_directory(path := tmp_path / "out", "old")
    path.chmod(0o750)
    (path / "part-0").chmod(0o600)
    publish_directory(path, "new")
    assert get_mode(path) == 0o750
    assert {get_mode(file) for file in path.rglob("*") if file.is_file()} == {0o600}
