"""Each query's nearest neighbours, up to a total weight, and hence its core distance.

Weights and thresholds are in the fixed point of `weights.py`. Distances are between embedded
positions, and equal those of the neighbour predicate. A point is its own nearest neighbour.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from dbscan_spark.kernel.compiler import inline, int64, kernel
from dbscan_spark.kernel.distance import compute_distance
from dbscan_spark.kernel.kd_tree import Index
from dbscan_spark.kernel.neighbor_heap import (
    Heap,
    Heaps,
    Neighbors,
    count_heap_capacity,
    insert_entry,
    list_neighbors,
    make_heaps,
    merge_row_weights,
)
from dbscan_spark.kernel.search_tree import (
    SearchTree,
    Traversal,
    build_search_tree,
    find_next_leaf,
    get_search_bound,
    make_traversal,
    run_on_ranges,
)
from dbscan_spark.kernel.simd import (
    MAX_LANES,
    compare_lane_rdists,
    find_first_lane,
    get_lane_count,
    make_lane_mask,
)
from dbscan_spark.kernel.traversal import NO_NODE, get_point_range

_BATCH_ENTRIES = 1 << 17
_MIN_BATCH_QUERIES = 64
_MIN_SCAN_DIMENSIONS = 24  # from here bounding boxes cost more than they prune
_GUESS_MARGIN = 0.6  # divided by the dimensions: about the same extra volume in any of them
_WEIGHTLESS = 1  # the label of a node whose points all have weight 0


def compute_core_distances(
    tree: SearchTree,
    weights: np.ndarray,
    threshold: float,
    query_points: np.ndarray | None = None,
    thread_count: int = 1,
) -> np.ndarray:
    """Return the smallest distance within which each query has `threshold` of weight, or inf.

    `weights` is (n,) by row. `query_points` holds point indices, and defaults to all of them.
    """
    points = np.arange(len(tree.point_leaves)) if query_points is None else query_points
    search = _prepare_search(tree, weights, threshold)
    core_distances = np.full(len(points), np.inf)

    def search_range(start: int, stop: int) -> None:
        deque(search(points[start:stop], core_distances[start:stop]), maxlen=0)

    run_on_ranges(search_range, len(points), thread_count)
    return core_distances


def find_nearest_neighbors(
    metric: str,
    positions: np.ndarray,
    weights: np.ndarray,
    query_positions: np.ndarray,
    threshold: float,
    *,
    max_distances: np.ndarray | None = None,
    group: np.ndarray | None = None,
    query_group: np.ndarray | None = None,
    time_radius: float | None = None,
) -> Iterator[Neighbors]:
    """Yield each query's nearest rows, until their weights reach `threshold` or none are left.

    A batch holds all the neighbours of each of its queries. The lists of several chunks of rows
    can be concatenated: they contain the list for all the rows.

    Args:
        metric: The metric whose norm applies.
        positions: (n, d) embedded positions, with the time last if `time_radius` is set.
        weights: (n,) fixed-point weights.
        query_positions: (m, d), like `positions`. The queries add no weight.
        threshold: The fixed-point weight to reach.
        max_distances: (m,) Rows farther than this from a query are omitted.
        group: (n,) integer codes from 0. A query has neighbours only in its own group.
        query_group: (m,) the queries' codes. Required with `group`.
        time_radius: The largest time difference between a query and a neighbour.
    """
    query_count = len(query_positions)
    if not len(positions) or not query_count:
        return
    if group is not None and query_group is not None:
        group = np.concatenate([query_group, group])
    tree = build_search_tree(metric, np.vstack([query_positions, positions]), group, time_radius)
    search = _prepare_search(tree, np.concatenate([np.zeros(query_count), weights]), threshold)
    queries = np.argsort(tree.index.row_to_point[:query_count])  # tree order, for the CPU cache
    limits = np.full(query_count, np.inf) if max_distances is None else max_distances
    limits = np.nextafter(limits[queries], np.inf, dtype=np.float64)
    for start, _, heaps in search(tree.index.row_to_point[queries], limits):
        yield list_neighbors(heaps, queries[start:])


def mark_nearest_neighbors(
    tree: SearchTree,
    weights: np.ndarray,
    threshold: float,
    query_points: np.ndarray,
    max_distances: np.ndarray,
) -> np.ndarray:
    """Return a mask by point of the union of the queries' nearest neighbours.

    They are those of `find_nearest_neighbors`, and up to `threshold` more weight of tied points.
    """
    is_marked = np.zeros(len(tree.point_leaves), bool)
    order = query_points.argsort()  # tree order, for the CPU cache
    limits = np.nextafter(max_distances[order], np.inf)
    for _, traversal, heaps in _prepare_search(tree, weights, threshold)(
        query_points[order], limits
    ):
        _mark_within_limits(tree.index, traversal, heaps, is_marked)
    return is_marked


def _prepare_search(
    tree: SearchTree, weights: np.ndarray, threshold: float
) -> Callable[[np.ndarray, np.ndarray], Iterator[tuple[int, Traversal, Heaps]]]:
    """Return a function of points and limits that yields each batch's first query and state."""
    index, node_count = tree.index, len(tree.parents)
    point_weights = merge_row_weights(index.row_to_point, weights, threshold)
    has_weight = point_weights > 0
    capacity = count_heap_capacity(point_weights, threshold)
    node_labels, node_levels = np.zeros(node_count, np.int32), np.zeros(node_count)
    if not has_weight.all():
        counts = np.cumulative_sum(has_weight, include_initial=True)
        starts = index.node_start
        node_labels[counts[starts[index.next_node]] == counts[starts[:node_count]]] = _WEIGHTLESS
    is_scanned = index.positions.shape[1] >= _MIN_SCAN_DIMENSIONS and not index.static_has_time
    batch_size = max(_MIN_BATCH_QUERIES, 0 if is_scanned else _BATCH_ENTRIES // capacity)

    def search(points: np.ndarray, limits: np.ndarray) -> Iterator[tuple[int, Traversal, Heaps]]:
        traversal = make_traversal(tree, node_labels, node_levels)
        buffers = np.empty((2, batch_size, capacity))
        for start in range(0, len(points), batch_size):
            batch = slice(start, start + batch_size)
            heaps = make_heaps(threshold, point_weights, points[batch], limits[batch], buffers)
            (_scan_groups if is_scanned else _search_trees)(index, traversal, heaps)
            yield start, traversal, heaps

    return search


@kernel
def _search_trees(index: Index, traversal: Traversal, heaps: Heaps) -> None:
    """Each query first tries a limit from the previous one, which saves most replaced entries."""
    for query in range(len(heaps.points)):
        limit = heaps.limits[query]
        if query and len(index.static_axes):
            factor = 1 + _GUESS_MARGIN / max(len(index.static_axes), 1)
            heaps.limits[query] = min(limit, heaps.limits[query - 1] * factor)
        while True:
            is_last_attempt = heaps.limits[query] == limit
            _search_tree(index, traversal, heaps, query)
            if is_last_attempt or heaps.total_weights[query] >= heaps.threshold:
                break
            heaps.limits[query], heaps.sizes[query], heaps.total_weights[query] = limit, 0, 0.0


@inline
def _search_tree(index: Index, traversal: Traversal, heaps: Heaps, query: int) -> None:
    point, stack_size = int64(heaps.points[query]), int64(0)
    leaf = subtree = int64(traversal.point_leaves[point])
    while leaf != NO_NODE:
        first, last = get_point_range(index, leaf)
        _insert_range(index, heaps, query, first, last)
        leaf, subtree, stack_size = find_next_leaf(
            index, traversal, point, int64(_WEIGHTLESS), heaps.limits[query], subtree, stack_size
        )


@kernel
def _mark_within_limits(
    index: Index, traversal: Traversal, heaps: Heaps, is_marked: np.ndarray
) -> None:
    """Ties at the limit are capped: after rounding, all points can tie for a distant query."""
    for query in range(len(heaps.points)):
        point, limit = int64(heaps.points[query]), heaps.limits[query]
        radius, tied_weight, stack_size = np.nextafter(limit, math.inf), 0.0, int64(0)
        leaf = subtree = int64(traversal.point_leaves[point])
        while leaf != NO_NODE:
            first, last = get_point_range(index, leaf)
            for other_point in range(first, last):
                weight = heaps.point_weights[other_point]
                distance = compute_distance(index, point, other_point) if weight else math.nan
                if distance < limit or (distance == limit and tied_weight < heaps.threshold):
                    is_marked[other_point] = True
                    tied_weight += weight * (distance == limit)
            leaf, subtree, stack_size = find_next_leaf(
                index, traversal, point, int64(_WEIGHTLESS), radius, subtree, stack_size
            )


@kernel
def _scan_groups(index: Index, traversal: Traversal, heaps: Heaps) -> None:
    """Compare the queries of each group with all its points, a cached block of those at a time."""
    first_query = 0
    while first_query < len(heaps.points):
        root = int64(traversal.point_leaves[heaps.points[first_query]])
        while traversal.parents[root] != NO_NODE:
            root = int64(traversal.parents[root])
        first, last = get_point_range(index, root)
        last_query = first_query + 1
        while last_query < len(heaps.points) and first <= heaps.points[last_query] < last:
            last_query += 1
        block_count = (last - first + MAX_LANES - 1) // MAX_LANES
        nearest_block = (heaps.points[first_query] - first) // MAX_LANES
        for step in range(block_count):  # outwards in tree order, so that the limits fall early
            block = nearest_block + ((step + 1) >> 1 if step & 1 else block_count - (step >> 1))
            start = first + block % block_count * MAX_LANES
            for query in range(first_query, last_query):
                _insert_range(index, heaps, query, start, min(start + MAX_LANES, last))
        first_query = last_query


@inline
def _insert_range(index: Index, heaps: Heaps, query: int, first: int, last: int) -> None:
    point, limit = int64(heaps.points[query]), heaps.limits[query]
    size, total_weight = heaps.sizes[query], heaps.total_weights[query]
    heap = Heap(heaps.threshold, heaps.distances[query], heaps.weights[query])
    for offset in range(first, last, get_lane_count(index)):
        lane_mask = compare_lane_rdists(index, point, offset, get_search_bound(index, limit))[0]
        lane_mask &= make_lane_mask(index, last - offset)
        while lane_mask:
            other_point = offset + find_first_lane(lane_mask)
            lane_mask &= lane_mask - 1
            weight = heaps.point_weights[other_point]
            distance = compute_distance(index, point, other_point) if weight else math.inf
            if distance < limit:
                size, total_weight = insert_entry(heap, size, total_weight, distance, weight)
                if total_weight >= heap.threshold:
                    limit = heap.distances[0]
    heaps.limits[query], heaps.sizes[query], heaps.total_weights[query] = limit, size, total_weight
