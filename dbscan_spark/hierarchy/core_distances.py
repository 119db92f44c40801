"""Exact core distances: points whose neighbourhood crosses a split query the tiles in range."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from dbscan_spark.hierarchy.config import ForestParams, get_row_weights
from dbscan_spark.hierarchy.halo_search import search_neighbors, search_tile_and_halo
from dbscan_spark.hierarchy.messages import (
    CoreQueries,
    HaloNeighbors,
    HaloQueries,
    NeighborLists,
    TileExtents,
    TilePoints,
    address_to_owners,
    read_optional,
)
from dbscan_spark.hierarchy.runner import TaskResources
from dbscan_spark.hierarchy.weighted_lists import WeightedLists
from dbscan_spark.kernel.grid import MAX_GRID_DIMENSIONS
from dbscan_spark.kernel.neighbor_heap import merge_row_weights
from dbscan_spark.kernel.search_index import (
    SearchIndex,
    embed_coordinates,
)
from dbscan_spark.kernel.search_tree import SearchTree
from dbscan_spark.kernel.weights import get_fixed_point_threshold
from dbscan_spark.tiling.batch import InputPoints, Points, group_indexes, rebatch
from dbscan_spark.tiling.labels import get_index, get_tile, make_vertex
from dbscan_spark.tiling.messages import Message, MessageReader
from dbscan_spark.tiling.tile_tree import GROUP_AXIS, SALT_AXIS, TileTree

_MIN_BATCH_VALUES = 1 << 20
_COARSE_THRESHOLD = 1 << 20
_MAX_LIST_LENGTH = 32


def load_tile(
    params: ForestParams, tiles: TileTree, tile: int, points: InputPoints
) -> Iterator[Message]:
    """The first step, on a tile's valid rows. Yields TilePoints, TileExtents and the queries."""
    if not len(points):
        return
    rows = np.arange(len(points), dtype=np.int32)
    yield Message(tile, TilePoints.select(points, slice(None), row=rows))
    positions = embed_coordinates(params.metric, points.coordinates)
    # NumPy reduces over the rows of an array slowly if they are short.
    is_high_dimensional = positions.shape[1] > MAX_GRID_DIMENSIONS
    parts = [positions] if is_high_dimensional else np.hsplit(positions, positions.shape[1])
    extents = TileExtents(
        tile=np.array([tile]),
        row_count=np.array([len(points)]),
        lower_bounds=np.hstack([part.min(axis=0, keepdims=True) for part in parts]),
        upper_bounds=np.hstack([part.max(axis=0, keepdims=True) for part in parts]),
    )
    yield Message(tile, extents)
    if len(other_tiles := find_comparable_tiles(tiles, tile)):
        rows, max_distances = _find_unresolved_rows(params, tiles, tile, points)
        vertices, values = make_vertex(tile, rows), positions[np.ix_(rows, tiles.columns)]
        query_type = _choose_query_type(params, points)
        queries = query_type.select(points, rows, vertex=vertices, max_distance=max_distances)
        if query_type is CoreQueries:
            yield Message(tile, queries)
        for other_tile in other_tiles.tolist():
            lower, upper = get_region(tiles, other_tile, 1)
            gaps = np.maximum(lower - values, values - upper).max(axis=1)
            yield Message(other_tile, queries.take(gaps <= max_distances))


def answer_queries(params: ForestParams, tile: int, reader: MessageReader) -> Iterator[Message]:
    """Answer CoreQueries with NeighborLists, and HaloQueries with HaloNeighbors."""
    points = read_optional(reader, TilePoints)
    if points is None:
        return
    weights = get_row_weights(points.weight, len(points), params.min_samples)
    batch_size = max(len(points), _MIN_BATCH_VALUES // points.coordinates.shape[1])
    for queries in rebatch(reader.stream(CoreQueries), batch_size):
        for neighbors in search_neighbors(params, points, weights, queries, queries.max_distance):
            vertices = queries.vertex[neighbors.query]
            yield from address_to_owners(
                NeighborLists(vertex=vertices, distance=neighbors.distance, weight=neighbors.weight)
            )
    yield from _send_halos(params, points, weights, rebatch(reader.stream(HaloQueries), batch_size))


def resolve_core_distances(
    params: ForestParams,
    index: SearchIndex,
    points: TilePoints,
    reader: MessageReader,
    resources: TaskResources,
) -> np.ndarray:
    """Read the replies. Return the final core distance of each point of a tile's `index`."""
    threshold = get_fixed_point_threshold(params.min_samples)
    core_distances = np.full(len(index.point_to_row), np.inf)
    lists = WeightedLists.make_empty()
    for batch in rebatch(reader.stream(NeighborLists), _MIN_BATCH_VALUES):
        batch_lists = WeightedLists(get_index(batch.vertex), batch.distance, batch.weight)
        lists = lists.extend(batch_lists).truncate(threshold)
    if len(lists.key):
        rows, distances = lists.find_threshold_levels(threshold)
        core_distances[index.row_to_point[rows]] = distances
    remaining = np.flatnonzero(core_distances == np.inf)
    core_distances[remaining] = search_tile_and_halo(
        params, index, points, reader.stream(HaloNeighbors), remaining, resources
    )
    return core_distances


def find_comparable_tiles(tiles: TileTree, tile: int) -> np.ndarray:
    """Return the other tiles that may hold points of the same group."""
    lower, upper = tiles.lower_bounds[:, GROUP_AXIS], tiles.upper_bounds[:, GROUP_AXIS]
    overlaps = (lower < upper[tile]) & (upper > lower[tile])
    overlaps[tile] = False
    return np.flatnonzero(overlaps)


def get_region(tiles: TileTree, tile: int, margin_sign: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a tile's bounds on `tiles.columns`, widened (1) or narrowed (-1) for rounding."""
    margin = margin_sign * tiles.search_radius[:SALT_AXIS]
    lower, upper = tiles.lower_bounds[tile, :SALT_AXIS], tiles.upper_bounds[tile, :SALT_AXIS]
    return lower - margin, upper + margin


def is_salted(tiles: TileTree, tile: int) -> bool:
    """Return whether other tiles share the region of this one."""
    bounds = tiles.lower_bounds[tile, SALT_AXIS], tiles.upper_bounds[tile, SALT_AXIS]
    return bool(np.isfinite(bounds).any())


def _choose_query_type(params: ForestParams, points: InputPoints) -> type[CoreQueries]:
    """Select lists if they are short, or no larger than the coordinates: an entry has 3 values."""
    max_length = max(_MAX_LIST_LENGTH, points.coordinates.shape[1] // 3)
    mean_weight = 1 if points.weight is None else points.weight.clip(max=1).mean()
    return HaloQueries if params.min_samples > max_length * mean_weight else CoreQueries


def _send_halos(
    params: ForestParams, points: TilePoints, weights: np.ndarray, batches: Iterable[HaloQueries]
) -> Iterator[Message]:
    """Send each querying tile the union of its queries' nearest neighbours among `points`."""
    threshold = get_fixed_point_threshold(params.min_samples)
    halo_rows: dict[int, np.ndarray] = defaultdict(lambda: np.empty(0, np.int64))
    for queries in batches:
        index = params.build_index(Points.concat([points, queries]))
        row_points, query_points = np.split(index.row_to_point, [len(points)])
        padded_weights = np.pad(weights, (0, len(queries)))
        for owner, indexes in group_indexes(get_tile(queries.vertex)):
            is_marked = index.mark_nearest_neighbors(
                padded_weights, threshold, query_points[indexes], queries.max_distance[indexes]
            )
            halo_rows[owner] = np.union1d(halo_rows[owner], np.flatnonzero(is_marked[row_points]))
    for owner, rows in halo_rows.items():
        if len(rows):
            index = params.build_index(points.take(rows))  # merges identical rows
            totals = merge_row_weights(index.row_to_point, weights[rows], threshold)
            yield Message(
                owner, HaloNeighbors.select(points, rows[index.point_to_row], weight=totals)
            )


def _find_unresolved_rows(
    params: ForestParams, tiles: TileTree, tile: int, points: InputPoints
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose core distance in the tile exceeds their depth, and that distance."""
    index, threshold = params.build_index(points), get_fixed_point_threshold(params.min_samples)
    weights = get_row_weights(points.weight, len(points), params.min_samples)
    candidates = np.flatnonzero(~_find_interior_points(tiles, tile, index, weights / threshold))
    distances = index.compute_core_distances(weights, threshold, candidates)
    positions = index.positions[np.ix_(index.point_to_row[candidates], tiles.columns)]
    is_unresolved = distances > _compute_depths(tiles, tile, positions, positions)
    max_distances = np.zeros(len(index.point_to_row))
    max_distances[candidates[is_unresolved]] = distances[is_unresolved]
    max_distances = max_distances[index.row_to_point]
    rows = np.flatnonzero(max_distances)
    return rows, max_distances[rows]


def _find_interior_points(
    tiles: TileTree, tile: int, search_index: SearchIndex, weight_fractions: np.ndarray
) -> np.ndarray:
    """Mark, without a search, the points of nodes that are heavy enough and deeper than wide."""
    tree, point_count = search_index.structure, len(search_index.point_to_row)
    if not isinstance(tree, SearchTree) or not tree.index.static_axes:  # no boxes of positions
        return np.zeros(point_count, bool)
    index, node_count = tree.index, len(tree.parents)
    coarse_weights = np.bincount(index.row_to_point, np.floor(weight_fractions * _COARSE_THRESHOLD))
    totals = np.cumulative_sum(coarse_weights, include_initial=True)
    first, last = index.node_start[:node_count], index.node_start[index.next_node]
    lower, upper = index.lower_bounds[:node_count], index.upper_bounds[:node_count]
    depths = _compute_depths(tiles, tile, lower[:, tiles.columns], upper[:, tiles.columns])
    is_interior = (upper - lower).sum(axis=1) * (1 + 1e-9) <= depths
    is_interior &= totals[last] - totals[first] > _COARSE_THRESHOLD
    starts = np.bincount(first[is_interior], minlength=point_count + 1)
    ends = np.bincount(last[is_interior], minlength=point_count + 1)
    return (starts - ends).cumsum()[:-1] > 0


def _compute_depths(tiles: TileTree, tile: int, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return a lower bound on the distance from each box to the points of other tiles."""
    if is_salted(tiles, tile):
        return np.zeros(len(lower))
    region_lower, region_upper = get_region(tiles, tile, -1)
    return np.minimum(lower - region_lower, region_upper - upper).min(axis=1).clip(min=0)
