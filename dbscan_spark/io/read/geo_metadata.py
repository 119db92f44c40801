"""The CRS and the GeoParquet description of a column, which travel in its Spark metadata."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.errors import DataError, ParameterError
from dbscan_spark.spark.features.columns import quote_name
from dbscan_spark.spark.features.crs import CRS_KEY, WGS84, parse_crs
from dbscan_spark.spark.features.features import read_features
from dbscan_spark.spark.features.geometry import get_crs

GEO_KEY = "geo"  # as JSON, the column's entry in GeoParquet metadata, except its CRS and extent


def make_geometry_metadata(crs: str | None, **entry: Any) -> dict[str, str]:
    entry = {"encoding": "WKB", "geometry_types": [], **entry}
    return {GEO_KEY: json.dumps(entry)} | ({CRS_KEY: crs} if crs else {})


def get_common_crs(definitions: Mapping[str, str | None]) -> str | None:
    """Return the CRS of the files that state one, given each path's. They must be equivalent."""
    paths = {definition: path for path, definition in definitions.items() if definition}
    first, *others = paths or [None]
    for other in filter(None, others):
        assert first
        if not (crs := parse_crs(first)).is_equivalent(other_crs := parse_crs(other)):
            raise DataError(
                f"{paths[first]} is in {crs.name} and {paths[other]} in {other_crs.name}; "
                "reproject the files to one CRS, or narrow the input"
            )
    return first


def set_metadata(frame: DataFrame, metadata: Mapping[str, Mapping[str, str]]) -> DataFrame:
    """Add `metadata` to that of the columns that it names."""
    columns = []
    for field in frame.schema:  # on Spark Connect, `withColumn` discards an alias's metadata
        column = F.col(quote_name(field.name))
        if field.name in metadata:
            column = column.alias(field.name, metadata={**field.metadata, **metadata[field.name]})
        columns.append(column)
    return frame.select(*columns)


def assign_crs(frame: DataFrame, columns: Sequence[str], definition: str) -> DataFrame:
    """Give `columns` the CRS of --crs, unless that contradicts the one that they have."""
    crs = parse_crs(definition)
    if nested := [name for name in columns if name not in frame.columns]:
        raise ParameterError(
            f"--crs applies to whole columns, and the input has none named {nested[0]!r}; "
            "derive it with --with NAME=SQL"
        )
    stated = get_crs([frame.schema[name] for name in columns])
    if stated and stated.is_equivalent(crs):
        return frame
    # GeoParquet and GeoJSON mean WGS 84 if they state nothing, so it may be an omission.
    if stated and not (stated.is_equivalent(parse_crs(WGS84)) and _exceeds_degrees(frame, columns)):
        raise ParameterError(
            f"--crs is {crs.name}, but the input is in {stated.name}. --crs supplies a missing "
            "CRS and does not reproject; omit it"
        )
    return set_metadata(frame, {name: {CRS_KEY: definition} for name in columns})


def _exceeds_degrees(frame: DataFrame, columns: Sequence[str]) -> bool:
    features = read_features(frame.limit(1000), columns, metric="euclidean")
    x, y = (F.abs(F.nanvl(features.get_coordinate(axis), F.lit(0.0))) for axis in (0, 1))
    return not features.rows.where((x > 360) | (y > 360)).isEmpty()
