"""A summary as GeoParquet or GeoPackage, whose layers have one geometry type."""

from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
lazy import pyarrow as pa
lazy import pyogrio
lazy import shapely

from dbscan_spark.errors import ParameterError
from dbscan_spark.io.read.geo_metadata import make_geometry_metadata, set_metadata

_RELATIVE_WIDTH = 1e-10  # of a degenerate hull: 2 mm at 180 degrees, and 1 mm at 10,000 km


def encode_hulls(summary: DataFrame, crs: str | None) -> DataFrame:
    """Replace the WKT in `hull` with a WKB MultiPolygon."""
    if "hull" not in summary.columns:
        raise ParameterError(
            "a summary with geometries needs two coordinates; use .csv or .parquet"
        )
    wkb = F.arrow_udf(_to_multipolygons, "binary")("hull")  # type: ignore[call-overload]
    metadata = make_geometry_metadata(crs, geometry_types=["MultiPolygon"])
    return set_metadata(summary.withColumn("hull", wkb), {"hull": metadata})


def write_geopackage(summary: DataFrame, crs: str | None, path: Path) -> None:
    """Write the layer `clusters` from the driver."""
    table = encode_hulls(summary, crs).toArrow()
    has_fid = "fid" in map(str.lower, table.column_names)  # as a --by column, it is not unique
    pyogrio.write_arrow(
        table,
        path,
        layer="clusters",
        driver="GPKG",
        geometry_name="hull",
        geometry_type="MultiPolygon",
        crs=crs,
        layer_options={"FID": "feature_id"} if has_fid else None,
    )


def _to_multipolygons(texts: pa.Array) -> pa.Array:
    hulls = shapely.from_wkt(texts.to_numpy(zero_copy_only=False))
    parts, owners = shapely.get_parts(hulls, return_index=True)
    is_degenerate = shapely.get_dimensions(parts) < 2  # a point or a line
    widths = _RELATIVE_WIDTH * np.abs(shapely.bounds(parts[is_degenerate])).max(axis=1, initial=1)
    parts[is_degenerate] = shapely.buffer(parts[is_degenerate], widths, cap_style="square")
    polygons, part_indexes = shapely.get_parts(parts, return_index=True)
    hulls = shapely.multipolygons(shapely.orient_polygons(polygons), indices=owners[part_indexes])
    return pa.array(shapely.to_wkb(hulls), pa.binary())
