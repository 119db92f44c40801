"""The geometry columns of Parquet files: GeoParquet's metadata, and Parquet's own types."""

import json
from dataclasses import dataclass

from pyspark.sql import types as T
lazy import pyarrow.parquet as pq

from dbscan_spark.errors import DataError
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.io.read.geo_metadata import get_common_crs, make_geometry_metadata
from dbscan_spark.io.read.parquet import build_schema, read_footer, read_footers
from dbscan_spark.spark.features.crs import WGS84

_NATIVE_TYPES = {"Geometry": {}, "Geography": {"edges": "spherical"}}


@dataclass(frozen=True)
class GeoParquet:
    metadata: dict[str, dict[str, str]]  # of each geometry column, with the primary one first
    schema: T.StructType | None  # with Parquet's own types as WKB; Spark rejects most of their CRSs


def read_geoparquet(files: InputFiles) -> GeoParquet | None:
    """Return None unless the first file has a geometry column."""
    path = files.paths[0]
    try:
        footer = read_footer(files.file_system, path)
    except DataError:  # reported later, unless the reader's options exclude the file
        return None
    if not (first_entries := _read_entries(path, footer)):
        return None
    footers = dict(zip(files.paths, read_footers(files), strict=True))
    entries = {path: _read_entries(path, footer) for path, footer in footers.items()}
    metadata: dict[str, dict[str, str]] = {}
    for name, first in first_entries.items():
        by_path = {path: columns[name] for path, columns in entries.items() if name in columns}
        crs = get_common_crs({path: entry["crs"] for path, entry in by_path.items()})
        types = [entry.get("geometry_types") or [] for entry in by_path.values()]
        entry = {key: value for key, value in first.items() if key not in ("crs", "bbox")}
        entry["geometry_types"] = sorted(set().union(*types)) if all(types) else []
        metadata[name] = make_geometry_metadata(crs, **entry, is_primary=not metadata)
    if not any(map(_list_native_columns, footers.values())):
        return GeoParquet(metadata, None)
    return GeoParquet(metadata, build_schema(footers.values()))


def _read_entries(path: str, footer: pq.FileMetaData) -> dict[str, dict]:
    """Return each geometry column's entry, in which `crs` is a definition or None."""
    key_values, entries = footer.metadata or {}, {}
    for name, logical in _list_native_columns(footer).items():
        crs = logical.get("crs") or WGS84
        prefix, _, reference = crs.partition(":")
        if prefix == "projjson":
            crs = key_values.get(reference.encode(), b"").decode()
        elif prefix.lower() == "srid":
            crs = f"EPSG:{reference}" if reference != "0" else None
        entries[name] = {"crs": crs, **_NATIVE_TYPES[logical["Type"]]}
    if b"geo" not in key_values:
        return entries
    try:
        geo = json.loads(key_values[b"geo"])
        for name, entry in geo["columns"].items():
            crs = entry.get("crs", entries.get(name, {}).get("crs", WGS84))
            entries[name] = entry | {"crs": json.dumps(crs) if isinstance(crs, dict) else crs}
        return dict(sorted(entries.items(), key=lambda item: item[0] != geo["primary_column"]))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} has malformed GeoParquet metadata: {error!r}") from error


def _list_native_columns(footer: pq.FileMetaData) -> dict[str, dict]:
    types = {column.path: json.loads(column.logical_type.to_json()) for column in footer.schema}
    return {name: logical for name, logical in types.items() if logical["Type"] in _NATIVE_TYPES}
