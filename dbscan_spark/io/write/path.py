"""A staged file or directory on a file system whose rename is atomic.

Beside the output NAME there may be `.NAME.lock`, `.NAME.staging-ID` and `.NAME.previous`. Spark
skips names that start with a dot, so readers of the parent directory never see them.
"""

import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from dbscan_spark.errors import DbscanError, ParameterError
from dbscan_spark.io.write.staging import StagedOutput, log_failure
from dbscan_spark.spark.runtime.filesystem import FileSystem

MANIFEST = "_DBSCAN_SPARK"  # a JSON list of the files that the run wrote into a directory
MAX_MANIFEST_BYTES = 1 << 26


class StagedPath(StagedOutput):
    """The output at the qualified `path`. An existing one is replaced only with `overwrite`."""

    def __init__(self, file_system: FileSystem, path: str, *, overwrite: bool) -> None:
        self.file_system, self.target, self._overwrite = file_system, path, overwrite
        self._parent, _, self._name = path.rpartition("/")
        self.previous = self._get_sibling("previous")
        self.staging_directory = self._get_sibling(f"staging-{uuid.uuid4().hex[:12]}")
        self.staged = f"{self.staging_directory}/new-{self._name}"
        self._is_exchanged = False

    def validate(self) -> None:
        file_system, target = self.file_system, self.target
        if not file_system.exists(target):
            return
        if file_system.is_directory(target):
            if file_system.exists(manifest := f"{target}/{MANIFEST}"):
                managed_files = json.loads(file_system.read_head(manifest, MAX_MANIFEST_BYTES))
                self._validate_files(set(self._list_files(target)) - {MANIFEST, *managed_files})
            else:
                self._validate_files(set(file_system.list_directory(target)))
        elif file_system.is_local and not os.path.isfile(target):
            raise ParameterError(f"{target} is not a regular file or directory")
        if not self._overwrite:
            raise ParameterError(f"{target} exists; pass --overwrite to replace it")

    def reserve(self, cleanup: ExitStack) -> None:
        file_system, parent = self.file_system, self._parent or "/"
        lock = ExitStack()
        try:
            file_system.make_directory(parent)
            self._is_lock_held = lock.enter_context(file_system.lock(self._get_sibling("lock")))
        except BlockingIOError:
            raise ParameterError(f"another run is writing {self.target}") from None
        except OSError as error:
            raise ParameterError(f"cannot write {self.target}: {error.strerror}") from error
        cleanup.callback(log_failure(f"cannot unlock {self.target}")(lock.close))
        self.recover()
        self.validate()
        for name in file_system.list_directory(parent):
            if name.startswith(f".{self._name}.staging-"):
                file_system.remove(f"{self._parent}/{name}")
        staging = self.staging_directory
        file_system.make_directory(staging)
        cleanup.callback(log_failure(f"cannot remove {staging}")(file_system.remove), staging)
        if file_system.is_local and os.path.exists(self.target):
            # A group or others who cannot read the old output must not read the staged one.
            read_bits = os.stat(self.target).st_mode & 0o044
            os.chmod(staging, os.stat(staging).st_mode & (0o7700 | (read_bits >> 2) * 7))

    def write_file(self, write: Callable[[Path], object]) -> None:
        """Stage the file that `write` creates at a local path with the output's extension."""
        if self.file_system.is_local:
            write(Path(self.staged))
            return
        with tempfile.TemporaryDirectory() as directory:
            write(local_path := Path(directory, self._name))
            self.file_system.write_bytes(self.staged, local_path.read_bytes())

    def prepare(self) -> None:
        file_system = self.file_system
        if not self._is_lock_held():
            raise DbscanError(f"another run took the lock on {self.target}; nothing was published")
        if file_system.is_directory(self.staged):
            names = sorted(self._list_files(self.staged))
            file_system.write_bytes(f"{self.staged}/{MANIFEST}", json.dumps(names).encode())
        if file_system.has_atomic_rename and file_system.exists(self.target):
            self._inherit_permissions()

    def install(self) -> None:
        if self._exists(self.target) and self.file_system.replace_at_once(self.staged, self.target):
            self._is_exchanged = True
        else:
            super().install()

    def uninstall(self) -> None:
        if self._is_exchanged:
            self.file_system.replace_at_once(self.staged, self.target)
        super().uninstall()

    def _exists(self, name: str) -> bool:
        return self.file_system.exists(name)

    def _move(self, source: str, destination: str) -> None:
        self.file_system.rename(source, destination)

    def _remove(self, name: str) -> None:
        self.file_system.remove(name)

    def _inherit_permissions(self) -> None:
        """Copy the old output's mode and group. Files in a directory inherit from a data file."""
        file_system = self.file_system
        is_directory = file_system.is_directory(self.target)
        if is_directory != file_system.is_directory(self.staged):
            return
        # Metadata files start with an underscore, which sorts before `part-`.
        if is_directory and (template := max(self._list_files(self.target), default=None)):
            for name in self._list_files(self.staged):
                file_system.copy_permissions(f"{self.target}/{template}", f"{self.staged}/{name}")
        file_system.copy_permissions(self.target, self.staged)

    def _validate_files(self, unmanaged_files: set[str]) -> None:
        if unmanaged_files:
            raise ParameterError(
                f"{self.target} holds {min(unmanaged_files)!r}, which this job did not write, so "
                "it is never replaced; choose another path or remove it yourself"
            )

    def _list_files(self, directory: str) -> Iterator[str]:
        """Yield relative paths at any depth, except checksum and .DS_Store files."""
        for name, is_directory in self.file_system.list_directory(directory).items():
            if is_directory:
                yield from (f"{name}/{child}" for child in self._list_files(f"{directory}/{name}"))
            elif not (name.startswith(".") and name.endswith((".crc", ".DS_Store"))):
                yield name

    def _get_sibling(self, suffix: str) -> str:
        return f"{self._parent}/.{self._name}.{suffix}"
