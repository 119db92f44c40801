"""The `PointSource` of points in memory."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from dbscan_spark.array_input import get_thread_count, make_invalid_points_error, read_points
from dbscan_spark.explore.eps.analytic import convert_bounds_to_ranges
from dbscan_spark.explore.eps.k_distance import bin_neighbors, merge_bins
from dbscan_spark.explore.eps.sample import (
    Neighborhood,
    PointFilter,
    Sample,
    Statistics,
    hash_points,
)
from dbscan_spark.explore.longitudes import append_hemisphere_columns, wrap_longitudes
from dbscan_spark.hierarchy.config import get_row_weights
from dbscan_spark.kernel.weights import get_fixed_point_scale, get_fixed_point_threshold
from dbscan_spark.metrics import Space, embed
from dbscan_spark.params import Params
from dbscan_spark.tiling.batch import Points
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.times import get_time_radius

_CHUNK_VALUES = 1 << 19
_COUNTED_HASHES = 20_000


class ArraySource:
    def __init__(self, params: Params, points: Any, **row_values: Any) -> None:
        """`row_values` are the `weight`, `by` and `time` of `read_points`."""
        metric = params.metric
        inputs, ticks_per_second = read_points(points, metric, **row_values)
        time_radius = get_time_radius(params.time_eps, ticks_per_second)
        space = Space.from_metric(metric, 1, time_radius)
        if not (is_valid := ClusteringConfig(space).find_valid(inputs)).all():
            if params.on_invalid == "error":
                raise make_invalid_points_error(inputs, is_valid, metric, space.has_time)
            inputs = inputs.take(is_valid)
        self.neighborhood = Neighborhood(metric, params.min_samples, time_radius)
        self.dimensions = inputs.coordinates.shape[1] - space.has_time
        self._points = inputs
        self._chunks = list(inputs.split(max(_CHUNK_VALUES // self.dimensions, 1)))
        self._hashes = np.concatenate([np.empty(0, np.uint64), *map(hash_points, self._chunks)])
        self.statistics = self._compute_statistics()

    def sample_points(self, fraction: float) -> Sample:
        return self._merge_duplicates(np.flatnonzero(self._select_hashes(fraction)))

    def filter_points(self, is_selected: PointFilter) -> Sample:
        mask = np.concatenate(list(map(is_selected, self._chunks)))
        return self._merge_duplicates(np.flatnonzero(mask))

    def compute_k_distances(self, queries: Points) -> np.ndarray:
        thread_count = min(get_thread_count(None), len(self._chunks))

        def search_chunks(first: int) -> pd.DataFrame:
            return bin_neighbors(self.neighborhood, queries, self._chunks[first::thread_count])

        with ThreadPoolExecutor(thread_count) as pool:
            tables = list(pool.map(search_chunks, range(thread_count)))
        threshold = get_fixed_point_threshold(self.neighborhood.min_samples)
        by_query = merge_bins(tables, threshold).groupby("query")
        distances = by_query["distance"].max()[by_query["weight"].sum() >= threshold]
        return distances.reindex(range(len(queries)), fill_value=np.inf).to_numpy()

    def _select_hashes(self, fraction: float) -> np.ndarray:
        return self._hashes <= min(int(fraction * 2**64), 2**64 - 1)

    def _merge_duplicates(self, rows: np.ndarray) -> Sample:
        points, limit = self._points.take(rows), self.neighborhood.max_weight
        _, first_rows, row_points, row_counts = np.unique_all(self._hashes[rows])
        weights = np.bincount(row_points, get_row_weights(points.weight, len(rows), limit))
        weights = np.minimum(weights / get_fixed_point_scale(limit), limit)
        return Sample.select(points, first_rows, weight=weights, row_count=row_counts)

    def _compute_statistics(self) -> Statistics:
        points, metric = self._points, self.neighborhood.metric
        if not len(points):
            return Statistics(0, 0, 0, np.empty(0))
        fraction = min(_COUNTED_HASHES / len(points), 1)
        while True:
            count = len(pd.unique(self._hashes[self._select_hashes(fraction)]))
            if fraction == 1 or count >= _COUNTED_HASHES / 10:
                break
            fraction = min(10 * fraction, 1)
        axes = points.coordinates[:, : self.dimensions]
        if metric == "haversine":
            axes = append_hemisphere_columns(axes, wrap_longitudes(axes[:, 1]))
        else:
            axes = embed(metric, axes)
        low, high = ([bound.reduce(axis) for axis in axes.T] for bound in (np.fmin, np.fmax))
        total_weight = len(points) if points.weight is None else points.weight.sum()
        ranges = convert_bounds_to_ranges(metric, low, high)
        return Statistics(len(points), round(count / fraction), total_weight, ranges)
