"""Convex hulls of segments of points, in the plane and on the sphere."""

import math
from itertools import pairwise

import numpy as np
import shapely
from shapely.affinity import translate

from dbscan_spark.explore.segments import Segments

_ARC_STEP_DEGREES = 0.5
_WORLD = shapely.box(-180, -90, 180, 90)


def compute_hulls(segments: Segments, projected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the hull of each segment of (n, 2) points, and the point index of each vertex."""
    indexes = np.flatnonzero(~_find_interior(segments, projected))
    segments = segments.select(indexes)
    # A line string is the cheapest Shapely container, and needs two points. Z carries the index.
    indexes = np.insert(indexes, segments.offsets[:-1], indexes[segments.offsets[:-1]])
    lines = shapely.from_ragged_array(
        shapely.GeometryType.LINESTRING,
        np.column_stack([projected.take(indexes, axis=0), indexes]),
        (segments.offsets + np.arange(len(segments.offsets)),),
    )
    hulls = shapely.convex_hull(lines)
    return hulls, shapely.get_coordinates(hulls, include_z=True)[:, 2].astype(int)


def _find_interior(segments: Segments, projected: np.ndarray) -> np.ndarray:
    """Return a mask of points inside their segment's hull, found far faster than the hull.

    A point is inside if it has another in each open quadrant. Any four points make that test
    exact, and the extremes along the diagonals make it pass most often.
    """
    x, y = np.ascontiguousarray(projected.T)
    starts = segments.offsets[:-1]

    def find_extreme(ufunc: np.ufunc, keys: np.ndarray) -> np.ndarray:
        is_extreme = keys == segments.repeat(segments.reduce(ufunc, keys))
        is_extreme[starts] |= ~segments.reduce(np.logical_or, is_extreme)  # if a key is NaN
        indexes = np.flatnonzero(is_extreme)
        return indexes[indexes.searchsorted(starts)]

    with np.errstate(over="ignore", invalid="ignore"):
        sums, differences = x + y, x - y
    north_east, south_west = find_extreme(np.maximum, sums), find_extreme(np.minimum, sums)
    south_east, north_west = (find_extreme(f, differences) for f in (np.maximum, np.minimum))
    is_interior = x > segments.repeat(np.maximum(x[north_west], x[south_west]))
    is_interior &= x < segments.repeat(np.minimum(x[north_east], x[south_east]))
    is_interior &= y > segments.repeat(np.maximum(y[south_west], y[south_east]))
    is_interior &= y < segments.repeat(np.minimum(y[north_west], y[north_east]))
    return is_interior


def project_gnomonic(points: np.ndarray) -> np.ndarray:
    """Project (longitude, latitude) around the nearer pole, so that great circles are straight."""
    longitude, latitude = np.radians(points).T
    return np.column_stack([np.cos(longitude), np.sin(longitude)]) / np.tan(latitude)[:, None]


def convert_polar_hull(hull: shapely.Geometry) -> shapely.Geometry:
    """Return the map geometry of a hull in one hemisphere whose edges are great-circle arcs."""
    vertices = shapely.get_coordinates(hull)
    if len(vertices) == 1:
        return hull
    path = _interpolate_arcs(vertices)
    if hull.geom_type == "LineString":
        return split_at_antimeridian(shapely.LineString(path))
    winding = 360 * round((path[-1, 0] - path[0, 0]) / 360)
    if not winding:
        return split_at_antimeridian(_make_polygon(path))
    # The hull encloses the pole. Three copies of its boundary span the map from any start.
    path = np.vstack([path[:-1] + np.array([shift, 0]) for shift in (-winding, 0, winding)])
    pole = math.copysign(90, path[0, 1])
    return _make_polygon(np.vstack([path, (path[-1, 0], pole), (path[0, 0], pole)])) & _WORLD


def split_at_antimeridian(geometry: shapely.Geometry) -> shapely.Geometry:
    """Move the parts beyond 180 degrees of longitude into [-180, 180], as RFC 7946 requires."""
    if _WORLD.covers(geometry):
        return geometry
    parts = shapely.get_parts([translate(geometry, shift) & _WORLD for shift in (0, -360, 360)])
    parts = parts[~shapely.is_empty(parts)]
    # A geometry that only touches the antimeridian leaves a part of lower dimension beyond it.
    dimensions = shapely.get_dimensions(parts)
    return shapely.union_all(parts[dimensions == dimensions.max()])


def format_wkt(hulls: np.ndarray) -> np.ndarray:
    """Return WKT with counterclockwise rings, and enough decimals to restore each float64."""
    return shapely.to_wkt(shapely.orient_polygons(hulls), rounding_precision=24)


def _make_polygon(ring: np.ndarray) -> shapely.Geometry:
    """Interpolation can make the two sides of a very thin hull cross, which this repairs."""
    return shapely.make_valid(shapely.Polygon(ring), method="structure")


def _interpolate_arcs(vertices: np.ndarray) -> np.ndarray:
    """Subdivide great-circle arcs, since GIS tools draw edges straight on the map."""
    vertices = np.column_stack([np.unwrap(vertices[:, 0], period=360), vertices[:, 1]])
    path = [vertices[:1]]
    for start, end in pairwise(vertices):
        step_count = math.ceil(abs(end[0] - start[0]) / _ARC_STEP_DEGREES)
        longitudes = np.linspace(start[0], end[0], step_count + 1)[1:-1]
        to_end, from_start = (np.sin(np.radians(abs(longitudes - p[0]))) for p in (end, start))
        rise = np.tan(np.radians(start[1])) * to_end + np.tan(np.radians(end[1])) * from_start
        latitudes = np.degrees(np.arctan2(rise, np.sin(np.radians(abs(end[0] - start[0])))))
        path += [np.column_stack([longitudes, latitudes]), end[None]]
    return np.vstack(path)
