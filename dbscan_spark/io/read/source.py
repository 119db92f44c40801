"""The input of a command, and loading it through one of Spark's data sources."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from dbscan_spark.errors import DataError, DbscanError, ParameterError
from dbscan_spark.io.formats import NO_PATH, TABLE_PREFIX, get_format, requires_path
from dbscan_spark.io.read import parquet
from dbscan_spark.io.read.files import InputFiles, url_to_path
from dbscan_spark.io.read.options import ReadOptions
from dbscan_spark.spark.runtime.filesystem import SessionProvider
from dbscan_spark.spark.runtime.private_api import list_error_causes

_FILE_FORMATS = ("parquet", "orc", "json", "avro", "csv")
_STREAM_LOG = "_spark_metadata"  # lists the committed files of a Structured Streaming sink
_DEFAULT_OPTIONS = {
    # Without mergeSchema, a column that the first file lacks is dropped.
    "parquet": {"mergeSchema": "true", "parquet.page.verify-checksum.enabled": "true"},
    "orc": {"mergeSchema": "true"},
    "json": {"mode": "FAILFAST"},
}


class ConfigurableSession(SessionProvider, Protocol):
    def set(self, key: str, value: str) -> None:
        """Set a Spark property for the rest of the run."""


@dataclass(frozen=True)
class InputSource:
    name: str  # as the user gave it
    format: str
    files: InputFiles | None = None
    table: str | None = None

    @classmethod
    def from_path(cls, path: str, format_name: str | None, session: SessionProvider) -> InputSource:
        if path.startswith(TABLE_PREFIX):
            return cls(path, "table", table=path.removeprefix(TABLE_PREFIX))
        if path == NO_PATH:
            if requires_path(format_name):
                raise ParameterError("the input - needs a source with no path: --input-format jdbc")
            return cls(path, str(format_name))
        files = InputFiles.from_path(path, session)
        return cls(
            path, (format_name and get_format(path, format_name)) or files.infer_format(), files
        )

    def is_partitioned(self, spark_options: Mapping[str, str]) -> bool:
        """Validate the directory layout of plain files, and return whether it has partitions."""
        if not (self.files and self.format in _FILE_FORMATS and self.files.paths):
            return False
        if self.format == "csv" and self.files.has_entry(_STREAM_LOG):
            raise DataError(
                f"{self.name} is a streaming sink (it contains {_STREAM_LOG}), so it may include "
                "uncommitted files. Register it as a table and read it as table:NAME"
            )
        options = {key.lower(): value.lower() for key, value in spark_options.items()}
        return options.get("recursivefilelookup") != "true" and self.files.is_partitioned()

    def load(
        self,
        session: ConfigurableSession,
        options: ReadOptions,
        is_partitioned: bool,
        schema: StructType | None,
    ) -> tuple[DataFrame, list[str]]:
        """Load with a Spark data source. Return the rows and any warnings for the user."""
        spark, files = session.spark, self.files
        reader_options = dict(_DEFAULT_OPTIONS.get(self.format, {}))
        if self.format == "json" and options.text.encoding != "utf-8":
            reader_options["encoding"] = options.text.encoding
        if self.format in _FILE_FORMATS and not is_partitioned:
            reader_options["recursiveFileLookup"] = "true"  # or subdirectories are skipped
        reader_options |= options.spark_options
        if self.format == "parquet":
            session.set("spark.sql.timeType.enabled", "true")  # for a time of day
        try:
            if not (files and schema):
                return self._load_frame(spark, reader_options, schema), []
            timestamp_types = parquet.find_nanosecond_columns(files)
        except DbscanError:
            raise
        except Exception:
            if files and self.format == "json" and not options.spark_options:
                _validate_json_lines(spark, files)
            # Opening every footer on the driver is slow, so it is done only after a failure.
            if not (files and self.format == "parquet"):
                raise
            timestamp_types = parquet.find_nanosecond_columns(files)
            schema = schema or parquet.build_uuid_schema(files)
            if not (timestamp_types or schema):
                raise
        session.set(parquet.NANOS_AS_LONG, "true")
        frame = self._load_frame(spark, reader_options, schema)
        return parquet.convert_nanoseconds(frame, timestamp_types)

    def _load_frame(
        self, spark: SparkSession, options: dict[str, str], schema: StructType | None
    ) -> DataFrame:
        reader, files = spark.read.options(**options), self.files
        reader = reader.schema(schema) if schema else reader
        if self.table:
            return reader.table(self.table)
        paths = files.to_spark_paths(files.roots) if files else []
        frame = reader.format(self.format).load(paths[0] if len(paths) == 1 else paths or None)
        if not frame.columns:  # Spark Connect reads the schema only here
            raise DataError(f"{self.name} contains no rows with columns")
        is_filtered = any(key.lower().startswith(("pathglob", "modified")) for key in options)
        if files and self.format in _FILE_FORMATS and not is_filtered:
            _validate_all_listed(frame, files)
        return frame


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Raise DataError, with the path, for a file that Spark fails to read."""
    try:
        yield
    except DbscanError:
        raise
    except Exception as error:
        causes = list_error_causes(error)
        for cause in causes:
            if cause.condition == "CAST_INVALID_INPUT":
                raise DataError(
                    f"--with or --where casts the value {cause.parameters.get('expression')} to "
                    f"{cause.parameters.get('targetType')}; correct it, or use try_cast, which "
                    "gives null"
                ) from error
            is_read_error = (cause.condition or "").startswith("FAILED_READ_FILE")
            if not (is_read_error and "path" in cause.parameters):
                continue
            if causes[-1].class_name.endswith("OutOfMemoryError"):
                break
            reason = causes[-1].message.partition("\n")[0][:300]
            if any(each.class_name.endswith("TextParsingException") for each in causes):
                reason = (
                    "a quoted field is not closed. Pass --quote none if the quote is an ordinary "
                    "character, or --input-option multiLine=true if the field is really that long"
                )
            path = url_to_path(cause.parameters["path"])
            raise DataError(f"cannot read {path}: {reason}") from error
        raise


def _validate_all_listed(frame: DataFrame, files: InputFiles) -> None:
    """Raise DataError if Spark's listing omits a data file."""
    if files.has_entry(_STREAM_LOG):
        return
    listed = set(map(url_to_path, frame.inputFiles()))
    for path in files.paths:
        if path not in listed and files.file_system.read_head(path, 1):
            raise DataError(
                f"Spark would skip {path}, because of its name or its directory. Move or rename it"
            )


def _validate_json_lines(spark: SparkSession, files: InputFiles) -> None:
    """Raise DataError for a malformed line. Spark's own error names neither file nor line."""
    lines = spark.read.text(files.to_spark_paths(files.paths))
    malformed = lines.where("trim(value) != '' AND json_object_keys(value) IS NULL")
    for url, line in malformed.selectExpr("input_file_name()", "left(value, 200)").head(1):
        raise DataError(
            f"{url_to_path(url)}: found {line!r}, but each line must be one JSON object. For a "
            "JSON array over many lines, pass --input-option multiLine=true"
        )
