"""The data files that an input path matches."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import takewhile
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.sql import Column
from pyspark.sql import functions as F

from dbscan_spark.errors import DataError, ParameterError
from dbscan_spark.io.formats import LAS_FORMATS, get_format
from dbscan_spark.spark.runtime.filesystem import (
    FileSystem,
    SessionProvider,
    escape_glob,
    expand_braces,
    resolve_path,
)

# The data files of these tables include replaced, deleted or uncommitted rows. Each pattern
# matches an entry of the table's directory, or of one of _METADATA_DIRECTORIES.
_TABLE_MARKERS = {
    "Delta": r"_delta_log",
    "Hudi": r"\.hoodie(_partition_metadata.*)?",
    "Iceberg": r"metadata/.*\.metadata\.json(\.gz)?",
    "Paimon": r"snapshot/snapshot-\d+",
    "Hive ACID": r"(delete_)?delta_\d{7,}_\d{7,}.*|_orc_acid_version",
}
_METADATA_DIRECTORIES = {"metadata", "snapshot"}
_TABLE_SUBDIRECTORY = re.compile(r"data|bucket-\d+|.+=.*")


@dataclass(frozen=True)
class InputFiles:
    file_system: FileSystem
    path: str  # qualified; may be a glob
    roots: list[str]  # the files and directories that `path` matches

    @classmethod
    def from_path(cls, path: str, session: SessionProvider) -> InputFiles:
        file_system, qualified = resolve_path(path, session)
        roots = [qualified]
        if not file_system.exists(qualified):
            roots = [root for root in file_system.glob(qualified) if not _is_hidden(root)]
        if not roots:
            raise ParameterError(f"there is no input at {path}")
        return cls(file_system, qualified, roots)

    @cached_property
    def paths(self) -> list[str]:
        """The data files, sorted by name. Raises DataError if reading them would repeat rows."""
        paths: list[str] = []
        for root in self.roots:
            is_directory = self.file_system.is_directory(root)
            paths += self._walk(root) if is_directory else [root]
        if paths != [self.path]:
            for directory in {each for root in self.roots for each in _list_table_parents(root)}:
                with suppress(OSError, Py4JJavaError):  # a parent need not be readable
                    self._list_plain_directory(directory)
        if not paths:
            raise DataError(f"{self.path} contains no data files")
        seen: dict[str, str] = {}
        for path in paths:
            target = self.file_system.qualify(path) if self.file_system.is_local else path
            if target in seen:
                raise DataError(
                    f"{self.path} includes one file twice, as {seen[target]} and as {path}; "
                    "narrow the input path"
                )
            seen[target] = path
        return paths

    def infer_format(self) -> str:
        if self.has_entry("_delta_log"):
            return "delta"
        inferred = get_format(self.path) or next(filter(None, map(get_format, self.paths)), None)
        if inferred is None:
            raise ParameterError(
                f"the name of {self.paths[0]} does not give its format; pass --input-format "
                "(csv, json, parquet, orc, npy or any Spark source)"
            )
        return inferred

    def select_paths(self, format_name: str) -> list[str]:
        """Return the files with an extension of that format, without sidecars; or else all."""
        formats = LAS_FORMATS if format_name in LAS_FORMATS else (format_name,)
        return [path for path in self.paths if get_format(path) in formats] or self.paths

    def has_entry(self, name: str) -> bool:
        """Return whether the input is one directory that contains `name`."""
        root, *others = self.roots
        is_directory = not others and self.file_system.is_directory(root)
        return is_directory and self.file_system.exists(f"{root}/{name}")

    def is_partitioned(self) -> bool:
        """Return whether the files are in key=value directories. All must have the same keys."""
        examples, root_depth = {}, self.roots[0].count("/") + 1
        for path in self.paths:
            directories = path.split("/")[root_depth:-1]
            examples[tuple(name.partition("=")[0] for name in directories if "=" in name)] = path
        if len(examples) > 1:
            (keys, path), (other_keys, other_path), *_ = examples.items()
            raise DataError(
                f"{path} has the partition columns {list(keys)} and {other_path} has "
                f"{list(other_keys)}. Move one of them, or pass --input-option "
                "recursiveFileLookup=true to read all files without partition columns"
            )
        return () not in examples

    def to_spark_paths(self, paths: list[str]) -> list[str]:
        for path in paths:
            if _is_hidden(path) and not self.file_system.is_directory(path):
                raise ParameterError(f"Spark skips a file that starts with _ or .; rename {path}")
        return [escape_glob(self.file_system.to_url(path)) for path in paths]

    def overlaps(self, output: str) -> bool:
        """Return whether `output` would change the input, or be read as input by the next run."""
        if any(paths_overlap(output, self.file_system.qualify(root)) for root in self.roots):
            return True
        parts = output.split("/")
        globs = [pattern.split("/") for pattern in expand_braces(self.path)]
        return not _is_hidden(output) and any(
            len(glob) <= len(parts) and all(map(fnmatchcase, parts, glob, strict=False))
            for glob in globs
        )

    def _walk(self, directory: str) -> Iterator[str]:
        for name, is_directory in sorted(self._list_plain_directory(directory).items()):
            if not _is_hidden(path := f"{directory}/{name}"):
                yield from self._walk(path) if is_directory else [path]

    def _list_plain_directory(self, directory: str) -> dict[str, bool]:
        """List `directory`. Raises DataError if it belongs to a transactional table."""
        entries = self.file_system.list_directory(directory)
        names = list(entries)
        for name in filter(entries.get, _METADATA_DIRECTORIES):
            children = self.file_system.list_directory(f"{directory}/{name}")
            names += [f"{name}/{child}" for child in children]
        for table_format, marker in _TABLE_MARKERS.items():
            if name := next(filter(re.compile(marker).fullmatch, names), ""):
                raise DataError(
                    f"{directory} is a table in {table_format} format (it contains {name}), whose "
                    "files include replaced and deleted rows. Read it through its connector, as "
                    "table:NAME or with the table's directory and --input-format"
                )
        return entries


def url_to_path(url: str) -> str:
    """Convert a URL that Spark reports to the form that `FileSystem.qualify` returns."""
    return re.sub("^file:(//)?", "", unquote(url))


def get_path_column() -> Column:
    """Return `url_to_path` of the file that Spark read a row from."""
    url = F.replace(F.input_file_name(), F.lit("+"), F.lit("%2B"))  # or it would become a space
    return F.regexp_replace(F.url_decode(url), "^file:(//)?", "")


def paths_overlap(first: str, second: str) -> bool:
    """Return whether two qualified paths are equal, or one contains the other."""
    first, second = first.rstrip("/") + "/", second.rstrip("/") + "/"
    return first.startswith(second) or second.startswith(first)


def _list_table_parents(path: str) -> list[str]:
    """Return the ancestors of `path` that could be the directory of a table that contains it."""
    parts = path.split("/")
    is_inside = bool(_TABLE_SUBDIRECTORY.fullmatch(parts[-1]) or get_format(path))
    depth = is_inside + len(list(takewhile(_TABLE_SUBDIRECTORY.fullmatch, parts[-2::-1])))
    return ["/".join(parts[:-level]) or "/" for level in range(1, depth + 1)]


def _is_hidden(path: str) -> bool:
    """Return whether Spark's file listing skips `path`."""
    name = path.rpartition("/")[2]
    return name.startswith(".") or (name.startswith("_") and "=" not in name)
