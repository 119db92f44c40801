"""Read local files in Spark's Python workers, for formats that Spark has no reader for."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema
lazy import pyarrow as pa

from dbscan_spark.errors import DataError, ParameterError
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.io.read.options import ROW
from dbscan_spark.io.read.row_errors import ERROR, make_row_error
lazy from dbscan_spark.spark.runtime.udf import map_batches

ROW_BITS = 40  # ROW is the file's index, shifted by this, plus the row's index in the file
_PART_ROWS = 1 << 20
_MAX_PARTS_PER_TASK = 64
_FAILURE = "_dbscan_failure"

# From a path, the index of a first row, and a number of rows (None for all), to those rows.
type PartReader = Callable[[str, int, int | None], Iterable[pa.RecordBatch]]


@dataclass(frozen=True)
class FileParts:
    paths: list[str]
    row_counts: Sequence[int | None]  # None for a file that cannot be split
    schema: T.StructType
    read_part: PartReader  # may omit columns of `schema`, which are then null
    default_columns: tuple[str, ...]  # the coordinates

    def to_frame(self, spark: SparkSession) -> DataFrame:
        """Columns out: those of `schema`, ROW and ERROR."""
        parts = [
            (index, start, None if count is None else min(_PART_ROWS, count - start))
            for index, count in enumerate(self.row_counts)
            for start in range(0, count or 1, _PART_ROWS)
        ]
        size = sum(_PART_ROWS if count is None else count for *_, count in parts)
        task_count = min(
            len(parts), 1 + max(2 * size // _PART_ROWS, len(parts) // _MAX_PARTS_PER_TASK)
        )
        schema = T.StructType([*self.schema]).add(ROW, "long").add(_FAILURE, "string")
        arrow_schema = to_arrow_schema(schema, timezone="UTC")

        def read_parts(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for index in [index for batch in batches for index in batch["id"].to_pylist()]:
                yield from self._read_rows(arrow_schema, *parts[index])

        rows = map_batches(spark.range(0, len(parts), 1, task_count), read_parts, schema)
        failure = F.col(_FAILURE)
        error = make_row_error(failure, self.get_path(), F.array(failure), is_keepable=False)
        return rows.withColumn(ERROR, F.when(failure.isNotNull(), error)).drop(_FAILURE)

    def get_path(self) -> Column:
        paths = F.from_json(F.lit(json.dumps(self.paths)), "array<string>")  # one literal
        return F.get(paths, F.shiftright(ROW, ROW_BITS).cast("int"))

    def _read_rows(
        self, schema: pa.Schema, file_index: int, start: int, count: int | None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows of one part, and then a row with _FAILURE if the file is corrupt."""
        first = row = (file_index << ROW_BITS) + start
        try:
            for batch in self.read_part(self.paths[file_index], start, count):
                indexes = pa.array(np.arange(row, row := row + len(batch)))
                yield _conform_batch(batch.append_column(ROW, indexes), schema)
            if count is not None and row - first != count:
                raise ValueError("it has fewer rows than its header states")
        except (ValueError, RuntimeError) as error:  # not OSError, which a retry may resolve
            values = {ROW: [first], _FAILURE: [f"that file is truncated or corrupt: {error}"]}
            yield _conform_batch(pa.record_batch(values), schema)


def list_local_paths(files: InputFiles, format_name: str) -> list[str]:
    if not files.file_system.is_local:
        raise ParameterError(
            f"{format_name} input must be on a disk that the driver and the executors have "
            f"mounted, and {files.path} is not; mount or copy it"
        )
    return files.select_paths(format_name)


def merge_schemas(schemas: list[pa.Schema], files: InputFiles) -> pa.Schema:
    """Return every column of `schemas`, with a type that holds the values of all `files`."""
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"the files of {files.path} have different columns: {error}") from error


def to_spark_type(data_type: pa.DataType) -> T.DataType:
    """Return the narrowest Spark type that holds every value of an Arrow type."""
    if isinstance(data_type, pa.BaseExtensionType):
        return to_spark_type(data_type.storage_type)
    if pa.types.is_unsigned_integer(data_type):
        wider = {8: T.ShortType(), 16: T.IntegerType(), 32: T.LongType(), 64: T.DecimalType(20)}
        return wider[data_type.bit_width]
    return from_arrow_type(data_type, prefer_timestamp_ntz=True)


def _conform_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    arrays = [
        columns[f.name].cast(f.type) if f.name in columns else pa.nulls(len(batch), f.type)
        for f in schema
    ]
    return pa.record_batch(arrays, schema=schema)
