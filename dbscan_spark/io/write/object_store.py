"""A staged path on a store that renames a directory by copying one object at a time.

Two invariants replace the atomic rename. Completion markers enter `target` last and leave it first,
so a directory with a marker is complete. While files move, the journal `.NAME.journal` lists them
and says whether they belong to the new output, so an interrupted move can be recovered.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import Any

from dbscan_spark.io.write.path import MAX_MANIFEST_BYTES, StagedPath

_COPY_THREAD_COUNT = 10


class StagedObjectPath(StagedPath):
    """A StagedPath for a file system without `has_atomic_rename`."""

    def validate(self) -> None:
        if (journal := self._read_journal()) and self.file_system.is_directory(self.target):
            self._validate_files(set(self._list_files(self.target)) - set(journal["files"]))
        else:
            super().validate()

    def uninstall(self) -> None:
        if self._is_installing:
            if self.file_system.is_directory(self.target):
                self._write_journal(self.target, is_new=True)
            self._remove(self.target)

    def recover(self) -> None:
        if journal := self._read_journal():
            if journal["is_new"]:
                self._remove(self.target)
            elif self._exists(self.previous):
                self._move_files(self.previous, self.target)
        self.file_system.remove(self._get_sibling("journal"))
        super().recover()

    def _move(self, source: str, destination: str) -> None:
        if not self.file_system.is_directory(source):
            self.file_system.rename(source, destination)
            return
        self._write_journal(source, is_new=source == self.staged)
        self._move_files(source, destination)
        self.file_system.remove(self._get_sibling("journal"))

    def _remove(self, name: str) -> None:
        if self.file_system.is_directory(name):
            markers = filter(_get_publish_rank, self._list_files(name))
            for file in sorted(markers, key=_get_publish_rank, reverse=True):
                self.file_system.remove(f"{name}/{file}")
        self.file_system.remove(name)

    def _move_files(self, source: str, destination: str) -> None:
        is_leaving_target = source == self.target
        names = sorted(self._list_files(source), key=_get_publish_rank, reverse=is_leaving_target)
        with ThreadPoolExecutor(_COPY_THREAD_COUNT) as pool:
            for _, batch in groupby(names, _get_publish_rank):
                list(pool.map(partial(self._move_file, source, destination), batch))
        self.file_system.remove(source)

    def _move_file(self, source: str, destination: str, name: str) -> None:
        # Copying one object is atomic, so a copy left by an interrupted move is complete.
        if self._exists(path := f"{destination}/{name}"):
            self.file_system.remove(f"{source}/{name}")
        else:
            self.file_system.make_directory(path.rpartition("/")[0])
            self.file_system.rename(f"{source}/{name}", path)

    def _write_journal(self, directory: str, *, is_new: bool) -> None:
        journal = {"is_new": is_new, "files": list(self._list_files(directory))}
        self.file_system.write_bytes(self._get_sibling("journal"), json.dumps(journal).encode())

    def _read_journal(self) -> Any:
        if not self._exists(path := self._get_sibling("journal")):
            return None
        return json.loads(self.file_system.read_head(path, MAX_MANIFEST_BYTES) or "null")


def _get_publish_rank(name: str) -> int:
    """Return 0 for a data file, and a higher number for each file that must follow the data."""
    if name in (markers := {"_SUCCESS": 2, "_run.json": 3}):
        return markers[name]
    first_part = name.partition("/")[0]  # a model or a Delta table is committed by a subdirectory
    return int(first_part == "metadata" or (first_part.startswith("_") and "=" not in first_part))
