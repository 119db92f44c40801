"""Make GeoParquet of the files that Spark wrote. Its writer takes no metadata for the footer."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy import shapely

from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.io.read.geo_metadata import GEO_KEY, make_geometry_metadata, set_metadata
from dbscan_spark.spark.features.columns import quote_name
from dbscan_spark.spark.features.crs import CRS_KEY, WGS84
from dbscan_spark.spark.features.geometry import get_crs, parse_geometries
from dbscan_spark.spark.runtime.filesystem import FileSystem

_MAX_REMOTE_FILE_BYTES = 2**31 - 9  # the largest Java array
_THRIFT_STRING = b"\x18"  # the header of a string field that follows the previous field


def convert_to_wkb(frame: DataFrame) -> DataFrame:
    """Replace GEOMETRY and GEOGRAPHY columns, which few file formats hold, with WKB."""
    for field in frame.schema:
        if isinstance(field.dataType, T.SpatialType):
            crs = get_crs([field])
            edges = {"edges": "spherical"} if isinstance(field.dataType, T.GeographyType) else {}
            metadata = make_geometry_metadata(crs.definition if crs else None, **edges)
            wkb = F.st_asbinary(F.col(quote_name(field.name)))
            frame = set_metadata(frame.withColumn(field.name, wkb), {field.name: metadata})
    return frame


def encode_point_column(frame: DataFrame, columns: Sequence[str]) -> DataFrame:
    """If `columns` is one string or binary column with no GeoParquet metadata, make it ISO WKB."""
    for field in frame.schema:
        is_serialized = isinstance(field.dataType, T.StringType | T.BinaryType)
        if is_serialized and [field.name] == list(columns) and GEO_KEY not in field.metadata:
            encode = F.arrow_udf(_encode_wkb, "binary")  # type: ignore[call-overload]
            frame = frame.withColumn(field.name, encode(F.col(quote_name(field.name))))
            metadata = make_geometry_metadata(field.metadata.get(CRS_KEY))
            frame = set_metadata(frame, {field.name: metadata})
    return frame


def _encode_wkb(values: pa.Array) -> pa.Array:
    return pa.array(shapely.to_wkb(parse_geometries(values), flavor="iso"), pa.binary())


def build_geo_metadata(schema: T.StructType) -> dict | None:
    """Return the value of the footer's `geo` key, or None if `schema` has no geometry column."""
    columns, primary = {}, None
    for field in schema:
        is_wkb = isinstance(field.dataType, T.BinaryType) and CRS_KEY in field.metadata
        if not (is_wkb or GEO_KEY in field.metadata):
            continue
        entry = json.loads((make_geometry_metadata(None) | field.metadata)[GEO_KEY])
        if entry.pop("is_primary", False) or primary is None:
            primary = field.name
        if (crs := get_crs([field])) is None or crs.definition != WGS84:  # the format's default
            entry["crs"] = crs and crs.to_projjson()
        columns[field.name] = entry
    return {"version": "1.1.0", "primary_column": primary, "columns": columns} if columns else None


def add_geo_metadata(file_system: FileSystem, directory: str, geo: dict) -> None:
    """Add `geo` to each part file. One that is not local passes through the driver's memory."""
    if not any(
        name[0] not in "._" or "=" in name for name in file_system.list_directory(directory)
    ):
        return  # a partitioned output with no rows
    value = json.dumps(geo).encode()
    for path in InputFiles(file_system, directory, [directory]).paths:
        size = int.from_bytes(file_system.read_tail(path, 8)[:4], "little") + 8
        tail = _insert_key_value(file_system.read_tail(path, size), b"geo", value)
        if file_system.is_local:
            with open(path, "r+b") as file:
                file.seek(-size, os.SEEK_END)
                file.write(tail)
            Path(path).with_name(f".{Path(path).name}.crc").unlink(missing_ok=True)
        else:
            data = file_system.read_head(path, _MAX_REMOTE_FILE_BYTES)
            if len(data) == _MAX_REMOTE_FILE_BYTES:
                raise OSError(f"{path} is over 2 GiB; set --output-option maxRecordsPerFile=N")
            file_system.write_bytes(path, data[:-size] + tail)


def _insert_key_value(tail: bytes, key: bytes, value: bytes) -> bytes:
    """Prepend a pair to the footer's key-value list, which is in Thrift's compact encoding."""
    pairs = pq.read_metadata(pa.BufferReader(tail)).metadata
    start = min(tail.rindex(_encode_string(each) + _THRIFT_STRING) for each in pairs)
    list_header = tail[start - 1] + 0x10  # the length is in the upper half of the byte
    pair = _encode_string(key) + _encode_string(value) + b"\0"
    footer = tail[: start - 1] + bytes([list_header]) + pair + tail[start:-8]
    tail = footer + len(footer).to_bytes(4, "little") + tail[-4:]
    assert pq.read_metadata(pa.BufferReader(tail)).metadata == pairs | {key: value}
    return tail


def _encode_string(value: bytes) -> bytes:
    length, varint = len(value), b""
    while length > 0x7F:
        length, varint = length >> 7, varint + bytes([length & 0x7F | 0x80])
    return _THRIFT_STRING + varint + bytes([length]) + value
