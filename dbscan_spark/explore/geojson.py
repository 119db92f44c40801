"""Write a cluster summary as GeoJSON."""

from itertools import batched
from os import PathLike

import numpy as np
import shapely
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.errors import Option, ParameterError
from dbscan_spark.spark.features.crs import WGS84, parse_crs

# Spark's defaults drop microseconds, and omit nulls from JSON.
MICROSECONDS = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
JSON_OPTIONS = {"ignoreNullFields": "false", **MICROSECONDS}


def write_geojson(summary: DataFrame, path: str | PathLike[str], *, crs: str | None = None) -> None:
    """Write a FeatureCollection with one feature per cluster, one partition at a time.

    Args:
        summary: A result of `summarize`. `hull` is the geometry; other columns are properties.
        path: The output file, on the driver.
        crs: The CRS of `hull`, such as "EPSG:2263", from which it is transformed to WGS 84. With
            None, it must be in degrees already, as it is under haversine.

    Raises:
        ParameterError: There is no `hull`, or it is not in degrees and `crs` is None.
    """
    names = summary.columns
    if "hull" not in names:
        raise ParameterError(
            "GeoJSON needs the summary's hull column, which only 2-D and haversine data have; "
            "write this summary in another format"
        )
    fields = [F.col(f"c{index}").alias(name) for index, name in enumerate(names) if name != "hull"]
    rows = summary.toDF(*(f"c{index}" for index in range(len(names))))
    rows = rows.select(f"c{names.index('hull')}", F.to_json(F.struct(*fields), JSON_OPTIONS))
    with open(path, "w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator = "\n"
        for batch in batched(rows.toLocalIterator(), 1000, strict=False):
            geometries = shapely.to_geojson(_read_hulls([hull for hull, _ in batch], crs))
            for geometry, (_, properties) in zip(geometries, batch, strict=True):
                members = f'"type": "Feature", "geometry": {geometry}, "properties": {properties}'
                file.write(f"{separator}{{{members}}}")
                separator = ",\n"
        file.write("\n]}\n")


def _read_hulls(texts: list[str], crs: str | None) -> np.ndarray:
    hulls = shapely.transform(shapely.from_wkt(texts), parse_crs(crs or WGS84).transform_to_wgs84)
    extent = np.abs(shapely.get_coordinates(hulls)).max(axis=0, initial=0)
    if extent[0] > 360 or extent[1] > 90:
        raise ParameterError(
            t"GeoJSON is in WGS 84, but a hull reaches x = {extent[0]:g} and y = {extent[1]:g}; "
            t"set {Option('crs')} to the coordinates' system, or write another format"
        )
    return shapely.orient_polygons(hulls)
