"""Core distances from a tile's own points and its halo, with bounded memory.

Above MAX_GRID_DIMENSIONS a halo can be all the rows. A large one is therefore stored in batches,
which are searched for one chunk of the queries at a time.
"""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from dbscan_spark.hierarchy.config import ForestParams, get_row_weights
from dbscan_spark.hierarchy.messages import HaloNeighbors, TilePoints
from dbscan_spark.hierarchy.runner import TaskResources
from dbscan_spark.hierarchy.weighted_lists import WeightedLists
from dbscan_spark.kernel.grid import MAX_GRID_DIMENSIONS
from dbscan_spark.kernel.neighbor_heap import Neighbors
from dbscan_spark.kernel.search_index import (
    SearchIndex,
    embed_coordinates,
    search_nearest_neighbors,
)
from dbscan_spark.kernel.weights import get_fixed_point_threshold
from dbscan_spark.tiling.batch import Points, factorize_keys, rebatch

_MAX_HALO_VALUES = 1 << 23
_MAX_HALO_TILES = 2  # times `max_tile_points`
_MAX_LIST_ENTRIES = 1 << 20


def search_neighbors(
    params: ForestParams,
    points: Points,
    weights: np.ndarray,
    queries: Points,
    max_distances: np.ndarray,
) -> Iterator[Neighbors]:
    """Yield each query's nearest `points`, until their fixed-point `weights` reach min_samples."""
    group = query_group = None
    if points.group is not None and queries.group is not None:
        codes = factorize_keys(np.concatenate([points.group, queries.group]))
        group, query_group = np.split(codes, [len(points)])
    return search_nearest_neighbors(
        params.metric,
        embed_coordinates(params.metric, points.coordinates),
        weights,
        embed_coordinates(params.metric, queries.coordinates),
        get_fixed_point_threshold(params.min_samples),
        max_distances=max_distances,
        group=group,
        query_group=query_group,
    )


def search_tile_and_halo(
    params: ForestParams,
    index: SearchIndex,
    points: TilePoints,
    halo_parts: Iterable[HaloNeighbors],
    query_points: np.ndarray,
    resources: TaskResources,
) -> np.ndarray:
    """Return the core distances of some points of the tile's `index`."""
    threshold = get_fixed_point_threshold(params.min_samples)
    weights = get_row_weights(points.weight, len(points), params.min_samples)
    batches = rebatch(halo_parts, _get_max_halo_rows(params, points.coordinates.shape[1]))
    if halo := next(batches, None):
        rows = index.point_to_row[query_points]
        if second_batch := next(batches, None):
            own_batch = HaloNeighbors.select(points, slice(None), weight=weights)
            with resources.store_batches(chain([own_batch, halo, second_batch], batches)) as stored:
                del halo, second_batch
                return _search_batches(params, stored, Points.select(points, rows))
        index = params.build_index(Points.concat([points, halo]), resources.thread_count)
        weights, query_points = np.append(weights, halo.weight), index.row_to_point[rows]
    return index.compute_core_distances(weights, threshold, query_points, resources.thread_count)


def _get_max_halo_rows(params: ForestParams, dimensions: int) -> int:
    if dimensions <= MAX_GRID_DIMENSIONS:
        return sys.maxsize
    max_tile_points = params.max_tile_points or sys.maxsize
    return min(_MAX_HALO_VALUES // dimensions, _MAX_HALO_TILES * max_tile_points)


def _search_batches(
    params: ForestParams, batches: Iterable[HaloNeighbors], queries: Points
) -> np.ndarray:
    threshold = get_fixed_point_threshold(params.min_samples)
    weight_sums = [(batch.weight.sum(), np.count_nonzero(batch.weight)) for batch in batches]
    total_weight, point_count = np.sum(weight_sums, axis=0)
    list_length = point_count * threshold / max(total_weight, threshold)
    chunk_size = 1 + int(_MAX_LIST_ENTRIES / max(list_length, 1))
    core_distances = np.full(len(queries), np.inf)
    for begin in range(0, len(queries), chunk_size):
        chunk = slice(begin, begin + chunk_size)
        lists, max_distances = WeightedLists.make_empty(), core_distances[chunk]
        for batch in batches:
            parts = search_neighbors(
                params, batch, batch.weight, queries.take(chunk), max_distances
            )
            lists = lists.extend(*(WeightedLists(*part) for part in parts)).truncate(threshold)
            keys, levels = lists.find_threshold_levels(threshold)
            max_distances[keys] = levels
    return core_distances
