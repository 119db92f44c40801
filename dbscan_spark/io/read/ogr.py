"""GeoJSON and GeoPackage, through GDAL. The geometry is a WKB column with its CRS."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from pyspark.sql import types as T
lazy import pyarrow as pa
lazy import pyogrio

from dbscan_spark.errors import DataError, ParameterError
from dbscan_spark.extras import require_modules
from dbscan_spark.io.read.file_parts import (
    FileParts,
    list_local_paths,
    merge_schemas,
    to_spark_type,
)
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.io.read.geo_metadata import get_common_crs, make_geometry_metadata

_INTEGER_ID = re.compile(rb'"id"\s*:\s*\d')
_DEFAULT_FID = "OGC_FID"
_HEAD_BYTES = 1 << 20


def open_ogr(files: InputFiles, format_name: str, layer: str | None) -> FileParts:
    """Return the features of `layer`, which may be omitted if only one layer has geometries."""
    is_geojson = format_name == "geojson"
    require_modules("GeoJSON input" if is_geojson else "GeoPackage input", "geo", "pyogrio")
    paths = list_local_paths(files, format_name)
    # GDAL would otherwise rewrite strings that look like dates.
    options: dict[str, Any] = {"DATE_AS_STRING": "YES"} if is_geojson else {}
    row_counts, definitions, schemas = [], {}, []
    for path in paths:
        try:
            if not is_geojson:
                options["layer"] = layer = _choose_layer(path, layer)
            with _open_layer(path, options) as (metadata, reader):
                schemas.append(_name_columns(reader.schema, metadata))
            row_counts.append(None if is_geojson else pyogrio.read_info(path, layer)["features"])
        except RuntimeError as error:  # pyogrio's base class
            raise DataError(f"cannot read {path}: {error}") from error
        definitions[path] = metadata["crs"]
    fields = {
        f.name: T.StructField(
            f.name, T.StringType() if pa.types.is_time(f.type) else to_spark_type(f.type)
        )
        for f in merge_schemas(schemas, files)
    }
    geometry = schemas[0].names[-1]
    fields[geometry].metadata = make_geometry_metadata(get_common_crs(definitions))
    spark_schema = T.StructType(list(fields.values()))
    return FileParts(paths, row_counts, spark_schema, partial(_read_part, options), (geometry,))


def _choose_layer(path: str, layer: str | None) -> str:
    names = [name for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
    if layer in names or (layer is None and len(names) == 1):
        return layer or names[0]
    raise ParameterError(
        f"the layers with geometries in {path} are {names}; choose with --input-option layer=NAME"
    )


def _open_layer(path: str, options: dict[str, Any], start: int = 0) -> Any:
    # The prefix selects GDAL's driver, so that a file's content cannot select another.
    source = path if "layer" in options else f"GeoJSON:{path}"
    has_ids = "layer" in options or _has_integer_ids(path, source)
    return pyogrio.open_arrow(
        source, skip_features=start, use_pyarrow=True, return_fids=has_ids, **options
    )


def _has_integer_ids(path: str, source: str) -> bool:
    """GDAL reads integer GeoJSON ids as FIDs, and generates FIDs for a file that has none."""
    with open(path, "rb") as file:
        if not _INTEGER_ID.search(file.read(_HEAD_BYTES)):
            return False
    info = pyogrio.read_info(source)
    return info["fid_column"] not in info["fields"].tolist()  # or the FIDs are a field already


def _name_columns(schema: pa.Schema, metadata: dict[str, Any]) -> pa.Schema:
    """Name the FID, which is the first column, and the geometry, which is the last."""
    if schema.names[0] == _DEFAULT_FID and not metadata["geometry_name"]:
        name, other_names = "id", [each.lower() for each in schema.names[1:]]
        while name in other_names:
            name = f"feature_{name}"
        schema = schema.set(0, schema.field(0).with_name(name))
    name = metadata["geometry_name"] or "geometry"
    while name in schema.names[:-1]:
        name += "_"
    return schema.set(len(schema) - 1, pa.field(name, pa.binary()))


def _read_part(
    options: dict[str, Any], path: str, start: int, count: int | None
) -> Iterator[pa.RecordBatch]:
    with _open_layer(path, options, start) as (metadata, reader):
        names = _name_columns(reader.schema, metadata).names
        for batch in reader:
            yield batch.rename_columns(names)[:count]
            if count is not None and (count := count - len(batch)) <= 0:
                break
