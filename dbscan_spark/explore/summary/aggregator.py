"""The NumPy steps of `summarize`. Each maps a batch with one row per segment to another."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from dbscan_spark.explore.chunk import Chunk
from dbscan_spark.explore.longitudes import append_hemisphere_columns, get_longitude_range
from dbscan_spark.explore.segments import Segments, decode_segments
from dbscan_spark.explore.summary import hull
from dbscan_spark.metrics import NORMS, ON_SPHERE, embed, from_embedded

_BOUND_UFUNCS = {"low": np.fmin, "high": np.fmax}  # every other field of the totals is a sum
# A cluster in one hemisphere that spans more longitude than this gets great-circle edges.
_POLAR_DEGREES = 45


@dataclass(frozen=True)
class Aggregator:
    """The binary columns are `points`, of float64 coordinates, and `totals`, of `totals_dtype`."""

    metric: str
    dimensions: int
    is_latitude_first: bool

    @property
    def is_geographic(self) -> bool:
        return self.metric == "haversine"

    @property
    def totals_dtype(self) -> np.dtype:
        sum_shape = (3 if self.is_geographic else self.dimensions,)
        bound_shape = (4 if self.is_geographic else self.dimensions,)
        return np.dtype(
            [(name, np.int64) for name in ("size", "core_points", "invalid_count")]
            + [("weight", float), ("sum", float, sum_shape), ("weighted_sum", float, sum_shape)]
            + [(name, float, bound_shape) for name in _BOUND_UFUNCS]
        )

    def pack_chunk(self, chunk: Chunk) -> dict[str, Any]:
        """Step 1. Return cluster, totals and points for each cluster in the chunk."""
        points = bounded = chunk.points
        if self.is_geographic:
            bounded = append_hemisphere_columns(points, points[:, 1])
        embedded = embed(self.metric, points)
        fields = {
            "size": np.ones(len(points), np.int64),
            "core_points": chunk.is_core,
            "invalid_count": chunk.is_invalid,
            "weight": chunk.weights,
            "sum": embedded,
            "weighted_sum": embedded * chunk.weights[:, None],
            "low": bounded,
            "high": bounded,
        }
        totals = _encode_records(self._reduce_totals(chunk.segments, fields))
        return {
            "cluster": chunk.clusters,
            "totals": totals,
            "points": chunk.segments.encode(points),
        }

    def merge_totals(self, batch: pa.RecordBatch) -> dict[str, Any]:
        """Step 2. Reduce the concatenated totals of each cluster to one record."""
        totals = self._reduce_totals(*decode_segments(batch["totals"], self.totals_dtype))
        return {
            "cluster": batch["cluster"],
            "totals": _encode_records(totals),
            "invalid_count": totals["invalid_count"],
        }

    def select_candidates(self, batch: pa.RecordBatch) -> dict[str, Any]:
        """Step 3. Keep each segment's hull vertices and its nearest and furthest point."""
        segments, points, totals = self._decode(batch)
        indexes = list(self._find_extremes(segments, points, totals)[:2])
        if self.dimensions == 2:
            indexes.append(hull.compute_hulls(segments, self._project(segments, points, totals))[1])
        selected = np.unique(np.concatenate(indexes))
        candidates = segments.select(selected).encode(points[selected])
        return {"cluster": batch["cluster"], "points": candidates}

    def describe_clusters(self, batch: pa.RecordBatch) -> dict[str, Any]:
        """Step 4. Compute the summary from all the candidates of each cluster."""
        segments, points, totals = self._decode(batch)
        nearest, _, radius = self._find_extremes(segments, points, totals)
        centroids, low, high = self._compute_centroids(totals), totals["low"], totals["high"]
        if self.is_geographic:
            z, y, x = centroids.T
            centroids = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).T
            west, east, _ = get_longitude_range(low, high)
            low, high = np.column_stack([low[:, 0], west]), np.column_stack([high[:, 0], east])
        hulls = self._format_hulls(segments, points, totals) if self.dimensions == 2 else None
        return {
            "cluster": batch["cluster"],
            **{name: totals[name] for name in ("size", "core_points", "weight")},
            "centroid": _to_list_array(centroids),
            "min": _to_list_array(low),
            "max": _to_list_array(high),
            "radius": from_embedded(self.metric, radius),
            "nearest": _to_list_array(points[nearest]),
            "hull": pa.array([None] * len(totals) if hulls is None else hulls, pa.string()),
        }

    def _decode(self, batch: pa.RecordBatch) -> tuple[Segments, np.ndarray, np.ndarray]:
        segments, points = decode_segments(batch["points"], np.dtype((float, (self.dimensions,))))
        return segments, points, decode_segments(batch["totals"], self.totals_dtype)[1]

    def _reduce_totals(self, segments: Segments, fields: Any) -> np.ndarray:
        totals = np.empty(len(segments.sizes), self.totals_dtype)
        for name in self.totals_dtype.names or ():
            totals[name] = segments.reduce(_BOUND_UFUNCS.get(name, np.add), fields[name])
        return totals

    def _compute_centroids(self, totals: np.ndarray) -> np.ndarray:
        """Return embedded centroids. A cluster whose weights are all 0 gets the unweighted mean."""
        means, weights = totals["sum"] / totals["size"][:, None], totals["weight"][:, None]
        np.divide(totals["weighted_sum"], weights, out=means, where=weights > 0)
        if self.metric not in ON_SPHERE:  # rounding must not move the mean of equal values
            return np.clip(means, totals["low"], totals["high"])
        has_direction = means.any(axis=1)
        means[has_direction] = embed("cosine", means[has_direction])
        return means

    def _find_extremes(
        self, segments: Segments, points: np.ndarray, totals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return per segment the nearest point's index, the furthest one's, and its distance."""
        scales = np.full(len(totals), 2.0**-8) if self.metric in ON_SPHERE else _get_scales(totals)
        differences = embed(self.metric, points) - segments.repeat(self._compute_centroids(totals))
        differences /= segments.repeat(scales)[:, None]
        distances = np.linalg.norm(np.asfortranarray(differences), NORMS[self.metric], axis=1)
        # The centroid's last bits depend on the partitioning, and must not decide a tie.
        nearest = _find_minimum_indexes(segments, np.rint(distances * 2.0**32), points)
        furthest = _find_minimum_indexes(segments, -distances, points)
        return nearest, furthest, distances[furthest] * scales

    def _to_map(self, segments: Segments, points: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Return (x, y). The longitudes of a cluster that crosses 180 degrees continue past it."""
        points = points[:, ::-1] if self.is_latitude_first else points
        if not self.is_geographic:
            return points
        west = segments.repeat(get_longitude_range(totals["low"], totals["high"])[0])
        return np.column_stack([points[:, 0] + 360 * (points[:, 0] < west), points[:, 1]])

    def _project(self, segments: Segments, points: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Return the points in the plane in which their cluster's hull is convex."""
        points = self._to_map(segments, points, totals)
        if not self.is_geographic:
            return points / segments.repeat(_get_scales(totals))[:, None]
        is_polar = segments.repeat(_is_polar(totals))
        points[is_polar] = hull.project_gnomonic(points[is_polar])
        return points

    def _format_hulls(
        self, segments: Segments, points: np.ndarray, totals: np.ndarray
    ) -> np.ndarray:
        hulls, vertices = hull.compute_hulls(segments, self._project(segments, points, totals))
        hulls = shapely.set_coordinates(hulls, self._to_map(segments, points, totals)[vertices])
        if self.is_geographic:
            is_polar = _is_polar(totals)
            crosses = ~is_polar & (shapely.bounds(hulls)[:, 2] > 180)
            hulls[is_polar] = list(map(hull.convert_polar_hull, hulls[is_polar]))
            hulls[crosses] = list(map(hull.split_at_antimeridian, hulls[crosses]))
        return hull.format_wkt(hulls)


def _is_polar(totals: np.ndarray) -> np.ndarray:
    low, high = totals["low"], totals["high"]
    is_in_one_hemisphere = (low[:, 0] > 0) | (high[:, 0] < 0)
    return is_in_one_hemisphere & (get_longitude_range(low, high)[2] > _POLAR_DEGREES)


def _get_scales(totals: np.ndarray) -> np.ndarray:
    """Return a power of two near each extent. Dividing by it is exact and keeps squares finite."""
    return np.ldexp(0.5, np.frexp((totals["high"] - totals["low"]).max(axis=1))[1])


def _find_minimum_indexes(segments: Segments, keys: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the index of each segment's smallest key; a tie goes to the smallest coordinates."""
    indexes = np.flatnonzero(keys == segments.repeat(segments.reduce(np.minimum, keys)))
    for column in points.T:
        ties, values = segments.select(indexes), column[indexes]
        indexes = indexes[values == ties.repeat(ties.reduce(np.minimum, values))]
        if len(indexes) == len(ties.sizes):
            break
    return indexes[segments.select(indexes).offsets[:-1]]


def _encode_records(records: np.ndarray) -> pa.Array:
    return Segments(np.arange(len(records) + 1)).encode(records)


def _to_list_array(matrix: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(0, matrix.size + 1, matrix.shape[1]), matrix.ravel())
