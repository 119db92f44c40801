"""The outputs of one run, reserved before the work and published together after it."""

import re
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from dbscan_spark.errors import ParameterError
from dbscan_spark.io.formats import (
    LAS_FORMATS,
    NO_PATH,
    TABLE_PREFIX,
    get_default_delimiter,
    get_extension,
    get_format,
    requires_path,
)
from dbscan_spark.io.read.files import InputFiles, paths_overlap, url_to_path
from dbscan_spark.io.write.object_store import StagedObjectPath
from dbscan_spark.io.write.path import StagedPath
from dbscan_spark.io.write.staging import StagedOutput, publish_outputs
from dbscan_spark.io.write.table import StagedTable
from dbscan_spark.spark.runtime.filesystem import SessionProvider, resolve_path
from dbscan_spark.spark.runtime.session import get_spark_context

# An extension starts with a letter, so that `eps=0.5` and `2025.01.31` are directory names.
_EXTENSION = re.compile(r"(?<=[^/])\.[a-z][a-z0-9]*$", re.IGNORECASE)
_RESTRICTED_FORMATS = {
    "gpkg": "it is for --summary",
    **dict.fromkeys(LAS_FORMATS, "it is for the rows of LAS or LAZ input"),
    **dict.fromkeys(["kitti", "plt"], "it is an input format"),
}


@dataclass(frozen=True)
class PublishOptions:
    overwrite: bool
    dry_run: bool  # validate the outputs without reserving them
    owns_session: bool  # whether the Spark session ends with the run


@dataclass(frozen=True)
class Sink:
    """Where and how a DataFrame is written. `output` is None for a sink with no path."""

    output: StagedPath | StagedTable | None
    format: str | None
    is_one_file: bool = False
    options: Mapping[str, str] = field(default_factory=dict)


class OutputSet:
    """Outputs that overlap neither each other nor an input. `cleanup` discards staged data."""

    def __init__(
        self, session: SessionProvider, options: PublishOptions, cleanup: ExitStack
    ) -> None:
        self._session, self._options, self._cleanup = session, options, cleanup
        self._outputs: list[StagedOutput] = []
        self._inputs: list[InputFiles] = []
        self._input_table = ""
        self._input_table_files: list[str] = []

    def protect_files(self, files: InputFiles, replaced_by: StagedPath | None = None) -> None:
        """Forbid outputs that overlap the input `files`, except `replaced_by` at the same path."""
        self._inputs.append(files)
        for output in self._list_paths():
            if (output, output.target) != (replaced_by, files.path):
                self._validate_no_input_at(output.target)

    def protect_table(self, name: str) -> None:
        """Forbid later outputs that overlap the input table `name`."""
        self._input_table = name
        self._input_table_files = [*map(url_to_path, self._session.spark.table(name).inputFiles())]

    def reserve_path(self, path: str, *, overwrite: bool = False) -> StagedPath:
        """Reserve a file or directory. With `overwrite`, it is replaced without --overwrite."""
        file_system, target = resolve_path(path, self._session)
        self._validate_no_input_at(target)
        for other in self._list_paths():
            if paths_overlap(target, other.target):
                raise ParameterError(f"{path} overlaps {other.target}, which this run also writes")
        output_class = StagedPath if file_system.has_atomic_rename else StagedObjectPath
        overwrite = overwrite or self._options.overwrite
        return self._reserve(output_class(file_system, target, overwrite=overwrite))

    def reserve_sink(
        self,
        path: str,
        output_format: str | None = None,
        options: Mapping[str, str] | None = None,
        *,
        is_partitioned: bool = False,
        extra_formats: Collection[str] = (),
    ) -> Sink:
        """Reserve the destination of a DataFrame.

        Args:
            path: A file, a directory, `table:NAME`, or `-` for a sink with no path.
            output_format: The format that the user chose. By default, that of the extension.
            options: Options for Spark's writer.
            is_partitioned: Whether the rows will be written with `partition_by`.
            extra_formats: Those of GeoPackage, LAS and LAZ that the caller can write.
        """
        options = dict(options or {})
        if "path" in map(str.lower, options):
            raise ParameterError("give the path as OUTPUT, not in --output-option")
        if path.startswith(TABLE_PREFIX):
            provider = get_format("", output_format)
            table = self._reserve_table(path.removeprefix(TABLE_PREFIX), provider, is_partitioned)
            return Sink(table, provider, options=options)
        if path == NO_PATH:
            if requires_path(output_format):
                raise ParameterError("the output - needs a sink with no path: --output-format jdbc")
            if self._options.overwrite:
                raise ParameterError(
                    f"--overwrite cannot keep old {output_format} data safe if the run fails; "
                    "write to a new name, with {date} in it"
                )
            return Sink(None, output_format, options=options)

        file_format = get_format(path, output_format)
        extension = _EXTENSION.search(path)
        if file_format in _RESTRICTED_FORMATS and file_format not in extra_formats:
            if extension or output_format:
                raise ParameterError(
                    f"cannot write .{output_format or get_extension(path)} here: "
                    f"{_RESTRICTED_FORMATS[file_format]}. Use .parquet, .csv, .jsonl or .orc"
                )
            file_format = None  # the path ends with a slash
        if file_format is None and extension:
            raise ParameterError(
                f"cannot write {extension[0]}; use .parquet, .csv, .jsonl or .orc, or write "
                f"{path}/ with the final slash for a Parquet directory"
            )
        is_one_file = file_format in ("npy", "geojson", "gpkg", *LAS_FORMATS)
        if is_one_file and is_partitioned:
            raise ParameterError(f"a .{file_format} output is one file; drop --partition-by")
        output = self.reserve_path(path)
        if file_format in ("csv", "json") and get_format(path):
            is_one_file = output.file_system.is_local and not is_partitioned
        if file_format == "csv" and "delimiter" not in options:
            options.setdefault("sep", get_default_delimiter(path, output_format))
        return Sink(output, file_format or "parquet", is_one_file, options)

    def publish(self, main: StagedOutput | None = None, record: StagedPath | None = None) -> None:
        """Publish every output, ending with `main` and then the run record's own file, if any."""
        outputs = [output for output in self._outputs if output is not record]
        publish_outputs(sorted(outputs, key=lambda output: output is main), marker=record)

    def _reserve_table(self, name: str, provider: str | None, is_partitioned: bool) -> StagedTable:
        spark, overwrite = self._session.spark, self._options.overwrite
        table = StagedTable(
            spark, name, provider, is_partitioned=is_partitioned, overwrite=overwrite
        )
        if self._options.owns_session and get_spark_context(spark) and table.is_in_memory():
            raise ParameterError(
                f"the table {name} would be lost when the run ends, because Spark's catalog is in "
                "memory; pass --conf spark.sql.catalogImplementation=hive, or write to a path"
            )
        files = set(map(url_to_path, table.list_files()))
        if (
            name.lower() == self._input_table.lower()
            or files.intersection(self._input_table_files)
            or any(source.overlaps(file) for source in self._inputs for file in files)
        ):
            raise ParameterError(f"the table {name} overlaps the input; write somewhere else")
        if any(other.target.lower() == table.target.lower() for other in self._outputs):
            raise ParameterError(f"this run would write the table {name} twice")
        return self._reserve(table)

    def _reserve[T: StagedOutput](self, output: T) -> T:
        output.validate()
        if not self._options.dry_run:
            output.reserve(self._cleanup)
        self._outputs.append(output)
        return output

    def _list_paths(self) -> list[StagedPath]:
        return [output for output in self._outputs if isinstance(output, StagedPath)]

    def _validate_no_input_at(self, path: str) -> None:
        inputs = [files.path for files in self._inputs if files.overlaps(path)]
        inputs += [file for file in self._input_table_files if paths_overlap(path, file)]
        if inputs:
            raise ParameterError(f"{path} overlaps the input {inputs[0]}; write somewhere else")
