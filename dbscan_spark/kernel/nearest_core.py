"""Find each point's nearest core within eps. A tie goes to the smallest coordinates."""

from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.compiler import (
    as_argument,
    as_coordinates,
    inline,
    int64,
    kernel,
    pass_as_struct,
    subroutine,
)
from dbscan_spark.kernel.distance import compute_box_rdist_range, compute_distance, get_rdist_bound
from dbscan_spark.kernel.kd_tree import SPARSE_BLOCK, Index
from dbscan_spark.kernel.marks import find_first_marked, find_marked_lanes, mark_points
from dbscan_spark.kernel.simd import (
    MAX_LANES,
    compare_lane_rdists,
    find_first_lane,
    find_other_label_lanes,
    get_lane_count,
)
from dbscan_spark.kernel.traversal import (
    NO_NODE,
    find_cell,
    find_lanes_near_node,
    find_next_range,
    find_row_nodes,
    get_point_range,
    is_leaf,
    run_on_all_nodes,
)


@pass_as_struct
class _SearchState(NamedTuple):
    coordinates: np.ndarray  # (n, d) float64, by row
    core_row: np.ndarray  # (point_count + MAX_LANES,) int32
    first_core: np.ndarray  # (node_count,) int32
    nearest: np.ndarray  # (point_count,) int32: the row of the nearest core so far
    distance: np.ndarray  # (point_count,) float64: the distance to it


def find_nearest_cores(
    index: Index,
    coordinates: np.ndarray,
    core_row: np.ndarray,
    query_mask: np.ndarray,
    threads: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's nearest core row (int32, -1 if none) and the float64 distance to it.

    Args:
        index: The points.
        coordinates: (n, d) user coordinates by row, which break ties.
        core_row: (point_count,) each point's core row with the smallest coordinates, or -1; see
            `find_smallest_rows`.
        query_mask: (point_count,) bool: the points to search for.
        threads: The number of threads.
    """
    count = len(query_mask)
    padded_core_row = np.concatenate([core_row, np.full(MAX_LANES, -1, np.int32)], dtype=np.int32)
    queries = mark_points(query_mask)
    search = _SearchState(
        as_argument(coordinates, np.float64),
        padded_core_row,
        find_first_marked(index, padded_core_row),
        np.full(count, -1, np.int32),
        np.full(count, index.radius),
    )
    run_on_all_nodes(_search_blocks, index, threads, queries, search, step_name="border")
    return search.nearest, search.distance


def find_smallest_rows(coordinates: np.ndarray, label: np.ndarray, count: int) -> np.ndarray:
    """Return, as (count,) int32, each label's row with the smallest coordinates, or -1.

    `coordinates` is (n, d) and `label` is (n,) integers below `count`. Negative labels are skipped.
    """
    smallest = np.full(count, -1, np.int32)
    _keep_smallest(as_coordinates(coordinates), as_argument(label, np.int32), smallest)
    return smallest


@kernel
def _keep_smallest(coordinates: np.ndarray, label: np.ndarray, smallest: np.ndarray) -> None:
    for row in range(len(label)):
        if label[row] >= 0 and is_row_before(coordinates, row, int64(smallest[label[row]])):
            smallest[label[row]] = row


@inline
def is_row_before(coordinates: np.ndarray, row: int, other_row: int) -> bool:
    """Return whether `row` is lexicographically before `other_row`, or the latter is -1."""
    if other_row < 0:
        return True
    for axis in range(coordinates.shape[1]):
        if coordinates[row, axis] != coordinates[other_row, axis]:
            return coordinates[row, axis] < coordinates[other_row, axis]
    return False


@kernel
def _search_blocks(
    index: Index,
    first_node: int,
    last_node: int,
    cursors: np.ndarray,
    queries: np.ndarray,
    search: _SearchState,
) -> None:
    cell = int64(0)
    for block in range(first_node, last_node):
        if index.node_type[block] < SPARSE_BLOCK:
            continue
        begin, end = get_point_range(index, block)
        while begin < end and not find_marked_lanes(index, queries, begin, end):
            begin += get_lane_count(index)
        if begin >= end:
            continue
        cell = find_cell(index, block, cell)
        for row in range(len(cursors)):
            node, end_node = find_row_nodes(index, block, cell, row, cursors, np.bool_(False))
            while node < end_node:
                node, other_node, first, last = find_next_range(index, block, node, end_node)
                if other_node != NO_NODE and search.first_core[other_node] < 0:
                    continue
                use_subtree = other_node != NO_NODE and not is_leaf(index, other_node)
                for offset in range(begin, end, get_lane_count(index)):
                    candidate_mask = find_lanes_near_node(index, offset, end, other_node)
                    candidate_mask &= find_other_label_lanes(index, queries, offset, -1)
                    while candidate_mask:
                        point = offset + find_first_lane(candidate_mask)
                        candidate_mask &= candidate_mask - 1
                        if not use_subtree:
                            _search_range(index, point, first, last, search)
                        elif _may_improve(index, point, other_node, search):
                            _search_tree(index, point, other_node, search)


@inline
def _search_range(index: Index, point: int, offset: int, last: int, search: _SearchState) -> None:
    while offset < last:
        lane_mask = find_marked_lanes(index, search.core_row, offset, last)
        if lane_mask:
            bound = get_rdist_bound(index, search.distance[point])
            lane_mask &= compare_lane_rdists(index, point, offset, bound)[0]
        while lane_mask:
            other_point = offset + find_first_lane(lane_mask)
            lane_mask &= lane_mask - 1
            distance = compute_distance(index, point, other_point)
            row = int64(search.core_row[other_point])
            if distance < search.distance[point] or (
                distance == search.distance[point]
                and is_row_before(search.coordinates, row, int64(search.nearest[point]))
            ):
                search.distance[point], search.nearest[point] = distance, row
        offset += get_lane_count(index)


@inline
def _compute_min_rdist(index: Index, point: int, node: int, search: _SearchState) -> float:
    if search.first_core[node] < 0:
        return np.inf
    return compute_box_rdist_range(index, point, node)[0]


@inline
def _may_improve(index: Index, point: int, node: int, search: _SearchState) -> bool:
    bound = get_rdist_bound(index, search.distance[point])
    return _compute_min_rdist(index, point, node, search) <= bound


@subroutine
def _search_tree(index: Index, point: int, root: int, search: _SearchState) -> None:
    """Search the closest leaf first, so that its nearest core prunes the rest of the subtree."""
    node = root
    while not is_leaf(index, node):
        left, right = node + 1, int64(index.next_node[node + 1])
        left_rdist = _compute_min_rdist(index, point, left, search)
        node = left if left_rdist <= _compute_min_rdist(index, point, right, search) else right
    closest_leaf, resume_node = node, root
    while node < index.next_node[root]:
        if is_leaf(index, node):
            first, last = get_point_range(index, node)
            _search_range(index, point, first, last, search)
        node = resume_node
        while node < index.next_node[root] and (
            node == closest_leaf or not _may_improve(index, point, node, search)
        ):
            node = int64(index.next_node[node])
        resume_node = node + 1
