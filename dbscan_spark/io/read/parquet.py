"""Parquet footers, and what Spark rejects in them: corruption and nanosecond timestamps."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
lazy import pyarrow.parquet as pq

from dbscan_spark.errors import DataError
from dbscan_spark.io.read.file_parts import to_spark_type
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.spark.features.columns import find_column_indexes, quote_name
from dbscan_spark.spark.runtime.filesystem import FileSystem

NANOS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"


def read_footer(file_system: FileSystem, path: str) -> pq.FileMetaData:
    try:
        footer_size = int.from_bytes(file_system.read_tail(path, 8)[:4], "little")
        return pq.read_metadata(pa.BufferReader(file_system.read_tail(path, footer_size + 8)))
    except (OSError, pa.ArrowException, Py4JJavaError) as error:
        raise DataError(f"cannot read {path}: it is truncated, corrupt or not Parquet") from error


def read_footers(files: InputFiles) -> Iterator[pq.FileMetaData]:
    with ThreadPoolExecutor(8) as pool:
        yield from pool.map(partial(read_footer, files.file_system), files.paths)


def build_schema(footers: Iterable[pq.FileMetaData]) -> T.StructType:
    """Return the merged schema, with the physical type where Spark rejects the logical one."""
    fields = {
        field.name: T.StructField(field.name, _get_stored_type(field.type))
        for footer in footers
        for field in footer.schema.to_arrow_schema()
    }
    return T.StructType(list(fields.values()))


def build_uuid_schema(files: InputFiles) -> T.StructType | None:
    """Return a schema in which UUID columns are binary, or None if there are none."""
    footers = list(read_footers(files))
    has_uuid = any(c.logical_type.type == "UUID" for footer in footers for c in footer.schema)
    return build_schema(footers) if has_uuid else None


def find_nanosecond_columns(files: InputFiles) -> dict[str, str]:
    """Return the Spark type of each nanosecond column. Raises DataError for a corrupt footer."""
    seen: dict[str, tuple[str | None, str]] = {}
    for path, footer in zip(files.paths, read_footers(files), strict=True):
        for name, data_type in _list_int64_columns(path, footer).items():
            first_type, first_path = seen.setdefault(name, (data_type, path))
            if data_type != first_type:
                raise DataError(
                    f"column {name!r} has one type in {first_path} and another in {path}; "
                    "save its times with the same unit and zone in all files"
                )
    return {name: data_type for name, (data_type, _) in seen.items() if data_type}


def convert_nanoseconds(frame: DataFrame, types: dict[str, str]) -> tuple[DataFrame, list[str]]:
    """Convert the integer columns in `types` to timestamps. The warnings report finer digits."""
    warnings = [
        f"the nested time {name!r} is read as nanoseconds since 1970"
        for name in sorted(types.keys() - set(frame.columns))
    ]
    values = {name: F.col(quote_name(name)) for name in frame.columns if name in types}
    if not values:
        return frame, warnings
    remainders = {name: F.pmod(value, F.lit(1000)).cast("int") for name, value in values.items()}
    maxima = frame.agg(*map(F.max, remainders.values())).collect()[0]
    changes = {name: _to_timestamp(value, types[name]) for name, value in values.items()}
    for name in (name for name, maximum in zip(remainders, maxima, strict=True) if maximum):
        extra = f"{name}_nanos"
        while find_column_indexes([*frame.columns, *changes], extra):
            extra += "_"
        changes[extra] = remainders[name]
        warnings.append(
            f"{name!r} is read to the microsecond; column {extra!r} has the nanoseconds"
        )
    return frame.withColumns(changes), warnings


def _get_stored_type(data_type: pa.DataType) -> T.DataType:
    is_nanoseconds = pa.types.is_timestamp(data_type) and data_type.unit == "ns"
    is_integer = is_nanoseconds or pa.types.is_duration(data_type)
    return T.LongType() if is_integer else to_spark_type(data_type)


def _to_timestamp(nanos: Column, data_type: str) -> Column:
    """Round down, in integer arithmetic and independently of the session's time zone."""
    micros = F.call_function("div", nanos, F.lit(1000)) - (nanos % 1000 < 0).cast("long")
    if data_type == "timestamp":
        return F.timestamp_micros(micros)
    return F.expr("TIMESTAMP_NTZ '1970-01-01'") + F.expr("INTERVAL '0.000001' SECOND") * micros


def _list_int64_columns(path: str, footer: pq.FileMetaData) -> dict[str, str | None]:
    """Return each INT64 column, with its Spark type if it is a nanosecond timestamp."""
    columns: dict[str, str | None] = {}
    for column in footer.schema:
        logical = json.loads(column.logical_type.to_json())
        if logical["Type"] == "Float16":
            raise DataError(f"{path}: Spark cannot read float16; save {column.path!r} as float32")
        if column.physical_type == "INT64":
            is_nanos = logical["Type"] == "Timestamp" and logical["timeUnit"] == "nanoseconds"
            data_type = "timestamp" if logical.get("isAdjustedToUTC") else "timestamp_ntz"
            columns[column.path] = data_type if is_nanos else None
    return columns
