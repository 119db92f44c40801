"""Point columns: GEOMETRY, GEOGRAPHY, WKB, WKT and GeoArrow, as two coordinates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import shapely

from dbscan_spark.errors import DataError, Option, ParameterError
from dbscan_spark.params import DefaultMetric
from dbscan_spark.spark.features.crs import CRS_KEY, WGS84, Crs, parse_crs
lazy from dbscan_spark.spark.runtime.udf import call_arrow_udf

# The names under which undecoded points travel to Python, and the coordinates that each yields.
ENCODED_AXES = {"geometry_xy": slice(None), "geometry_yx": slice(None, None, -1)}
_XY_SCHEMA = T.StructType().add("x", T.DoubleType()).add("y", T.DoubleType())
_WKB_POINT = np.dtype([("byte_order", "u1"), ("type", "<u4"), ("xy", "<f8", 2)])
_NOT_POINTS = (
    "Only points can be clustered by their coordinates. For lines and polygons, pass the pairs "
    "within eps to dbscan_graph, or cluster their centroids"
)


@dataclass(frozen=True)
class PointColumn:
    name: str
    axis_names: list[str]
    scalars: list[Column]  # in the order of `axis_names`; null or NaN unless the row is a point
    serialized: Column | None  # WKB or WKT
    encoded: dict[str, Column]  # `serialized` under a key of ENCODED_AXES, if that gives `scalars`

    def raise_for_other_types(self, invalid_rows: DataFrame) -> None:
        """Raise DataError if `invalid_rows` start with a line, a polygon or bad syntax."""
        if self.serialized is None:
            return
        values = invalid_rows.select(self.serialized.alias("value")).dropna().limit(1000).toArrow()
        column = values["value"].combine_chunks()
        for value, geometry in zip(column, parse_geometries(column), strict=True):
            if geometry is None:
                raise DataError(
                    f"column {self.name!r} contains {value.as_py()!r:.100}, which is neither WKB "
                    "nor WKT; correct it, or cast a column of numbers to double"
                )
            if shapely.get_num_coordinates(geometry) > 1:
                raise DataError(
                    f"column {self.name!r} contains a {geometry.geom_type}. {_NOT_POINTS}"
                )


def get_crs(fields: Sequence[T.StructField]) -> Crs | None:
    """Return the CRS that all of `fields` have, in their metadata or their type."""
    definitions = set()
    for field in fields:
        srid = field.dataType.srid if isinstance(field.dataType, T.SpatialType) else 0  # type: ignore[attr-defined]
        of_type = WGS84 if srid == 4326 else f"EPSG:{srid}" if srid > 0 else None
        definitions.add(field.metadata.get(CRS_KEY) or of_type)
    definition = definitions.pop() if len(definitions) == 1 else None
    return parse_crs(str(definition)) if definition else None


def is_point_field(field: T.StructField) -> bool:
    """Return whether `field` has a geometry encoding. An array needs a CRS to count as one."""
    data_type = field.dataType
    if isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, T.NumericType):
        return CRS_KEY in field.metadata
    while isinstance(data_type, T.ArrayType):
        data_type = data_type.elementType
    if isinstance(data_type, T.StructType):
        return data_type.names[:2] == ["x", "y"] and set(data_type.names[2:]) <= {"z", "m"}
    return isinstance(field.dataType, T.SpatialType | T.BinaryType | T.StringType)


def choose_metric(metric: str, crs: Crs | None, is_point_column: bool) -> str:
    """Return the metric that `crs` implies, unless the user chose `metric`."""
    if crs is None:
        return metric
    if isinstance(metric, DefaultMetric):
        is_spherical = crs.is_degrees or (is_point_column and crs.meters_per_unit is None)
        return "haversine" if is_spherical else "euclidean"
    if metric == "haversine" and not (crs.is_degrees or is_point_column):
        raise ParameterError(
            t"{Option('metric', 'haversine')} takes degrees, but the coordinates are in "
            t"{crs.name}; omit {Option('metric')}"
        )
    return metric


def read_point_column(
    column: Column, field: T.StructField, crs: Crs | None, metric: str
) -> PointColumn:
    """Return (latitude, longitude) under haversine, and else (x, y). Z and M are ignored."""
    name, data_type = field.name, field.dataType
    if isinstance(data_type, T.ArrayType) and not isinstance(data_type.elementType, T.NumericType):
        raise ParameterError(f"column {name!r} has several points in each row. {_NOT_POINTS}")
    if isinstance(metric, DefaultMetric):  # degrees would be taken for lengths
        cast = "not a number; cast it first. If it contains points, they have"
        raise ParameterError(
            t"{Option('columns')}: column {name!r} is {data_type.simpleString()}, "
            t"{cast if isinstance(data_type, T.StringType) else 'and has'} no CRS: set "
            t"{Option('crs', 'EPSG:4326')} or another code (in Python, as the column's metadata), "
            t"or choose the {Option('metric')}"
        )
    is_spherical = metric == "haversine"
    source_crs = crs if is_spherical and crs and not crs.is_degrees else None
    serialized, encoded = None, {}
    if isinstance(data_type, T.StructType):
        scalars = [column[axis].cast("double") for axis in "xy"]
    elif isinstance(data_type, T.ArrayType):
        scalars = [F.get(column, axis).cast("double") for axis in (0, 1)]
    else:
        serialized = F.st_asbinary(column) if isinstance(data_type, T.SpatialType) else column
        if source_crs is None:
            encoded = {"geometry_yx" if is_spherical else "geometry_xy": serialized}
    if serialized is not None:
        scalars = _compute_in_python({"geometry": serialized}, source_crs)
    elif source_crs:
        scalars = _compute_in_python(dict(zip("xy", scalars, strict=True)), source_crs)
    if is_spherical:
        return PointColumn(name, ["lat", "lon"], scalars[::-1], serialized, encoded)
    axis_names = ["lon", "lat"] if crs and crs.is_degrees else ["x", "y"]
    return PointColumn(name, axis_names, scalars, serialized, encoded)


def decode_points(values: pa.Array) -> np.ndarray:
    """Return the (n, 2) coordinates of WKB or WKT, with NaN for anything but a single point."""
    if pa.types.is_binary(values.type) and len(values):
        # Little-endian 2-D points have one size, so the array's buffer is an array of records.
        is_plain = pc.equal(pc.binary_length(values), _WKB_POINT.itemsize).fill_null(False)
        plain = values if is_plain.false_count == 0 else values.filter(is_plain)
        if len(plain):
            start = int(np.frombuffer(plain.buffers()[1], np.int32)[plain.offset])
            records = np.frombuffer(plain.buffers()[2], _WKB_POINT, len(plain), start)
            if np.all((records["byte_order"] == 1) & (records["type"] == 1)):
                if len(plain) == len(values):
                    return records["xy"]
                points, mask = np.empty((len(values), 2)), np.asarray(is_plain)
                points[mask], points[~mask] = records["xy"], decode_points(values.filter(~mask))
                return points
    geometries = parse_geometries(values)
    is_point = shapely.get_num_coordinates(geometries) == 1  # a MultiPoint may have one part
    points = np.full((len(values), 2), np.nan)
    points[is_point] = shapely.get_coordinates(geometries[is_point])
    return points


def parse_geometries(values: pa.Array) -> np.ndarray:
    """Parse WKB, hexadecimal WKB or WKT, each also with an SRID. Anything else becomes None."""
    if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
        return shapely.from_wkb(values.to_numpy(zero_copy_only=False), on_invalid="ignore")
    values = pc.replace_substring_regex(values, r"(?i)^\s*(SRID=\d+;)?", "", max_replacements=1)
    is_hex = np.asarray(pc.starts_with(values, "0").fill_null(False))
    texts, geometries = values.to_numpy(zero_copy_only=False), np.empty(len(values), object)
    geometries[is_hex] = shapely.from_wkb(texts[is_hex], on_invalid="ignore")
    geometries[~is_hex] = shapely.from_wkt(texts[~is_hex], on_invalid="ignore")
    return geometries


def _compute_in_python(arguments: dict[str, Column], source_crs: Crs | None) -> list[Column]:
    """Return x and y of a geometry or of two numbers, in WGS 84 if there is a `source_crs`."""

    def compute_points(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            is_serialized = batch.num_columns == 1
            points = decode_points(batch[0]) if is_serialized else np.array(batch.to_tensor(True))
            x, y = (source_crs.transform_to_wgs84(points) if source_crs else points).T
            yield pa.record_batch({"x": x.copy(), "y": y.copy()})

    result = call_arrow_udf(compute_points, arguments, _XY_SCHEMA)
    return [result["x"], result["y"]]
