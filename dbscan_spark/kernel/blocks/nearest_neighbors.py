"""The searches of `kernel.nearest_neighbors` with the block filter, for Euclidean `Vectors`.

Each query's search radius is the limit of a heap of upper bounds, so it falls as nearer rows are
found. Most rows that enter that heap leave it again, so exact distances are deferred to the end.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.blocks.distinct_points import DistinctPoints
from dbscan_spark.kernel.blocks.filter import (
    OMITTED,
    Workspace,
    allocate_workspace,
    are_blocks_separated,
    count_blocks,
    find_range_candidates,
    get_block_range,
    pack_left_block,
    set_search_radius,
)
from dbscan_spark.kernel.blocks.index import BLOCK_SIZE, BlockIndex
from dbscan_spark.kernel.blocks.simd import RIGHT_LANES
from dbscan_spark.kernel.blocks.vectors import (
    Vectors,
    are_comparable,
    compute_exact_distance,
    estimate_distance_range,
)
from dbscan_spark.kernel.compiler import inline, int64, kernel, pass_as_struct, subroutine
from dbscan_spark.kernel.neighbor_heap import (
    Heap,
    Heaps,
    Neighbors,
    count_heap_capacity,
    insert_entry,
    list_neighbors,
    make_heaps,
)
from dbscan_spark.kernel.simd import find_first_lane
from dbscan_spark.kernel.tasks import run_tasks

_DEFERRED_PER_NEIGHBOR = 8  # a heap of k entries receives about k * log(n / k)
_MAX_DEFERRED_COUNT = 4096


@pass_as_struct
class _Search(NamedTuple):
    """The state of one block of queries, by left index."""

    bound_heaps: Heaps
    exact_heaps: Heaps
    deferred_counts: np.ndarray
    deferred_rows: np.ndarray  # (query_count, capacity)
    deferred_distances: np.ndarray  # lower bounds


def compute_core_distances(
    points: DistinctPoints,
    weights: np.ndarray,
    threshold: float,
    query_points: np.ndarray | None = None,
    thread_count: int = 1,
) -> np.ndarray:
    """Return the smallest distance within which each query has `threshold` of weight, or inf."""
    queries = slice(None) if query_points is None else query_points
    capacity = count_heap_capacity(weights, threshold)
    core_distances, limits = np.full(len(weights), np.inf), np.full(len(weights), OMITTED)

    def search_index(index: BlockIndex) -> None:
        def search_block(block: int) -> None:
            heaps = _fill_heaps(index, block, limits, index, weights, threshold, capacity)
            is_full = heaps.total_weights >= threshold
            core_distances[heaps.points[is_full]] = heaps.limits[is_full]
            limits[heaps.points] = np.where(is_full, OMITTED, np.inf)

        run_tasks("search", search_block, range(count_blocks(index)), thread_count)

    limits[queries] = points.max_near_distance
    search_index(points.near_coding.index)
    search_index(points.select_far_coding(int(np.sum(limits != OMITTED))).index)
    return core_distances[queries]


def find_nearest_neighbors(
    points: DistinctPoints,
    weights: np.ndarray,
    threshold: float,
    query_positions: np.ndarray,
    query_group: np.ndarray | None,
    max_distances: np.ndarray,
) -> Iterator[Neighbors]:
    """Yield, for a block of queries at a time, their nearest points within `max_distances`."""
    all_limits = np.nextafter(max_distances, np.inf, dtype=np.float64)
    capacity = count_heap_capacity(weights, threshold)
    is_far = all_limits > points.max_near_distance
    far_coding = points.select_far_coding(int(is_far.sum()))
    for coding, is_selected in (points.near_coding, ~is_far), (far_coding, is_far):
        if not len(rows := np.flatnonzero(is_selected)):
            continue
        group, limits = None if query_group is None else query_group[rows], all_limits[rows]
        queries = coding.index_queries(query_positions[rows], group)
        for block in range(count_blocks(queries)):
            heaps = _fill_heaps(queries, block, limits, coding.index, weights, threshold, capacity)
            yield list_neighbors(heaps, rows[heaps.points])


def _fill_heaps(
    queries: BlockIndex,
    block: int,
    limits: np.ndarray,
    index: BlockIndex,
    weights: np.ndarray,
    threshold: float,
    capacity: int,
) -> Heaps:
    """Search for the rows of one block whose `limits` are not OMITTED."""
    rows = queries.point_to_row[block * BLOCK_SIZE : (block + 1) * BLOCK_SIZE]
    rows = rows[limits[rows] != OMITTED]
    bound_heaps, exact_heaps = (
        make_heaps(threshold, weights, rows, limits[rows], np.empty((2, len(rows), capacity)))
        for _ in range(2)
    )
    if len(rows):
        shape = len(rows), min(_DEFERRED_PER_NEIGHBOR * capacity, _MAX_DEFERRED_COUNT)
        deferred = np.zeros(len(rows), np.int64), np.empty(shape, np.int32), np.empty(shape)
        search = _Search(bound_heaps, exact_heaps, *deferred)
        first_block = block * count_blocks(index) // count_blocks(queries)
        _search_blocks(
            queries, block, limits, index, first_block, allocate_workspace(index), search
        )
    return exact_heaps


@kernel
def _search_blocks(
    queries: BlockIndex,
    block: int,
    limits: np.ndarray,
    index: BlockIndex,
    first_block: int,
    workspace: Workspace,
    search: _Search,
) -> None:
    """Visit the blocks outwards from `first_block`, so that the limits fall early."""
    query_count = pack_left_block(workspace, queries, block, index, limits)
    block_count, max_limit = len(index.code_ranges), np.inf
    for step in range(block_count):
        offset = (step + 1) >> 1 if step & 1 else block_count - (step >> 1)
        right_block = (first_block + offset) % block_count
        if are_blocks_separated(queries, block, index, right_block, max_limit):
            continue
        begin, end = get_block_range(index, right_block)
        for first_point in range(begin, end, RIGHT_LANES):
            last_point = min(first_point + RIGHT_LANES, end)
            count = find_range_candidates(workspace, query_count, index, first_point, last_point)
            for entry in range(count):
                query, mask = workspace.candidates[entry, 0], workspace.candidates[entry, 2]
                while mask:
                    row = int64(index.point_to_row[first_point + find_first_lane(mask)])
                    mask &= mask - 1
                    _visit_pair(queries.vectors, query, index.vectors, row, search)
                set_search_radius(
                    workspace, query, queries, index, search.bound_heaps.limits[query]
                )
        max_limit = 0.0
        for query in range(query_count):
            max_limit = max(max_limit, search.bound_heaps.limits[query])
        if not max_limit:
            break
    for query in range(query_count):
        _resolve_deferred_rows(queries.vectors, query, index.vectors, search)


@inline
def _visit_pair(queries: Vectors, query: int, vectors: Vectors, row: int, search: _Search) -> None:
    heaps = search.bound_heaps
    query_row, limit = int64(heaps.points[query]), heaps.limits[query]
    if not (
        limit and heaps.point_weights[row] and are_comparable(queries, query_row, vectors, row)
    ):
        return
    min_distance, max_distance = estimate_distance_range(queries, query_row, vectors, row)
    if min_distance >= limit:
        return
    _insert_neighbor(heaps, query, row, max_distance)
    entry = search.deferred_counts[query]
    search.deferred_rows[query, entry], search.deferred_distances[query, entry] = row, min_distance
    search.deferred_counts[query] += 1
    if entry + 1 == search.deferred_rows.shape[1]:
        _resolve_deferred_rows(queries, query, vectors, search)


@subroutine
def _resolve_deferred_rows(queries: Vectors, query: int, vectors: Vectors, search: _Search) -> None:
    query_row = int64(search.exact_heaps.points[query])
    for entry in range(search.deferred_counts[query]):
        if search.deferred_distances[query, entry] <= search.bound_heaps.limits[query]:
            row = int64(search.deferred_rows[query, entry])
            distance = compute_exact_distance(queries, query_row, vectors, row)
            _insert_neighbor(search.exact_heaps, query, row, distance)
    search.deferred_counts[query] = 0


@subroutine
def _insert_neighbor(heaps: Heaps, query: int, row: int, distance: float) -> None:
    if distance < heaps.limits[query]:
        heap = Heap(heaps.threshold, heaps.distances[query], heaps.weights[query])
        heaps.sizes[query], heaps.total_weights[query] = insert_entry(
            heap, heaps.sizes[query], heaps.total_weights[query], distance, heaps.point_weights[row]
        )
        if heaps.total_weights[query] >= heap.threshold:
            heaps.limits[query] = heap.distances[0]
