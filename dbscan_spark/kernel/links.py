"""Connect neighbouring cores into components, testing only pairs in different sets."""

from typing import Any

import numpy as np

from dbscan_spark.kernel.compiler import inline, int64, kernel
from dbscan_spark.kernel.distance import (
    are_boxes_separated,
    are_points_separated,
    find_neighbor_lanes,
)
from dbscan_spark.kernel.kd_tree import DENSE_BLOCK, SPARSE_BLOCK, Index
from dbscan_spark.kernel.marks import find_first_marked, find_marked_lanes, mark_points
from dbscan_spark.kernel.simd import (
    find_first_lane,
    find_other_label_lanes,
    get_lane_count,
    make_lane_mask,
)
from dbscan_spark.kernel.traversal import (
    NO_NODE,
    PRECEDING_ROW,
    find_cell,
    find_lanes_near_node,
    find_next_range,
    find_row_nodes,
    get_point_range,
    is_leaf,
    run_on_all_nodes,
)
from dbscan_spark.kernel.union_find import find_root, number_sets, union_sets

_MAX_COUNT_RATIO = 8  # of two nodes whose points are read to separate them


def link_cores(index: Index, is_core: np.ndarray, threads: int = 1) -> tuple[np.ndarray, int]:
    """Return each point's component, as (point_count,) int32 from 0, and the component count.

    `is_core` is (point_count,) bool. The component of any other point is -1.
    """
    parent = mark_points(is_core)
    first_core = find_first_marked(index, parent)
    _link_within_blocks(index, parent, first_core)

    def link_blocks(*arguments: Any) -> None:
        # One entry for each level of two subtrees. Only the pages that are written take memory.
        _link_blocks(*arguments, np.empty((len(first_core) + 2, 2), np.int32))

    run_on_all_nodes(link_blocks, index, threads, parent, first_core, step_name="link")
    parent = parent[: len(is_core)]
    return parent, number_sets(parent)


@kernel
def _link_within_blocks(index: Index, parent: np.ndarray, first_core: np.ndarray) -> None:
    """Set the parent of each marked point to the first point of its component in its block."""
    for block in range(len(first_core)):
        if (index.node_type[block] < SPARSE_BLOCK) | (first_core[block] < 0):
            continue
        begin, end = int64(first_core[block]), get_point_range(index, block)[1]
        if index.node_type[block] == DENSE_BLOCK:
            for point in range(begin, end):
                parent[point] |= begin  # a mark is 0 or -1
            continue
        # A breadth-first search on bitmasks: a sparse block has at most 64 points.
        unvisited = frontier = shift = int64(0)
        while begin + shift < end:
            unvisited |= find_marked_lanes(index, parent, begin + shift, end) << shift
            shift += get_lane_count(index)
        root = begin
        while unvisited | frontier:
            lane = find_first_lane(frontier or unvisited)
            root = root if frontier else begin + lane
            parent[begin + lane] = root
            frontier, unvisited, shift = frontier & ~(1 << lane), unvisited & ~(1 << lane), int64(0)
            while unvisited and begin + shift < end:
                neighbors = find_neighbor_lanes(
                    index, begin + lane, begin + shift, unvisited >> shift
                )
                frontier |= neighbors << shift
                unvisited &= ~frontier
                shift += get_lane_count(index)


@kernel
def _link_blocks(
    index: Index,
    first_node: int,
    last_node: int,
    cursors: np.ndarray,
    parent: np.ndarray,
    first_core: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Link each block with the points after it, so that a pair is visited once."""
    cell = int64(0)
    for block in range(first_node, last_node):
        if (index.node_type[block] < SPARSE_BLOCK) | (first_core[block] < 0):
            continue
        block_core, end = int64(first_core[block]), get_point_range(index, block)[1]
        is_dense = index.node_type[block] == DENSE_BLOCK
        is_connected = is_dense or not _has_other_set(index, block_core, end, parent, block_core)
        cell = find_cell(index, block, cell)
        for row in range(len(cursors)):
            if row == PRECEDING_ROW or index.row_offsets[row] < 0:
                continue
            node, end_node = find_row_nodes(index, block, cell, row, cursors, np.bool_(True))
            while node < end_node:
                node, other_node, first, last = find_next_range(index, block, node, end_node)
                if other_node != NO_NODE and (
                    is_dense or index.node_type[other_node] == DENSE_BLOCK
                ):
                    if first_core[other_node] >= 0:
                        _link_trees(index, block, other_node, parent, first_core, stack)
                elif not is_connected or _has_other_set(index, first, last, parent, block_core):
                    other_range = other_node, first, last
                    _link_ranges(index, block_core, end, other_range, parent, np.bool_(False))
                    if not len(index.static_axes):  # here a block is near many ranges
                        is_connected = not _has_other_set(
                            index, block_core, end, parent, block_core
                        )


@inline
def _find_equal_lanes(index: Index, parent: np.ndarray, offset: int, lane: int) -> int:
    """Return a mask of `lane` and of the lanes with its parent or none. Its cores are one set."""
    other_mask = find_other_label_lanes(index, parent, offset, parent[offset + lane])
    return ~other_mask | 1 << lane  # another thread may change the parent between the two reads


@inline
def _has_other_set(index: Index, offset: int, last: int, parent: np.ndarray, member: int) -> bool:
    """Return whether points `offset` to `last` hold a core outside the set of `member`."""
    root = find_root(parent, member)
    while offset < last:
        uncertain_mask = make_lane_mask(index, last - offset)
        uncertain_mask &= find_other_label_lanes(index, parent, offset, root)
        while uncertain_mask:
            lane = find_first_lane(uncertain_mask)
            uncertain_mask &= ~_find_equal_lanes(index, parent, offset, lane)
            if find_root(parent, offset + lane) != root:
                return True
        offset += get_lane_count(index)
    return False


@inline
def _are_connected(
    index: Index, a: int, b: int, parent: np.ndarray, first_core: np.ndarray
) -> bool:
    """Return whether the cores of two blocks, at least one of them dense, are in one set."""
    if index.node_type[a] != DENSE_BLOCK:
        a, b = b, a
    first = int64(first_core[b])
    last = first + 1 if index.node_type[b] == DENSE_BLOCK else get_point_range(index, b)[1]
    return not _has_other_set(index, first, last, parent, int64(first_core[a]))


@inline
def _link_ranges(
    index: Index,
    begin: int,
    end: int,
    other_range: tuple[int, int, int],
    parent: np.ndarray,
    stop_at_first: bool,
) -> None:
    """Link the cores of points `begin` to `end` with those of `other_range` (node, begin, end)."""
    other_node, first, last = other_range
    while begin < end:
        candidate_mask = find_lanes_near_node(index, begin, end, other_node)
        candidate_mask &= find_other_label_lanes(index, parent, begin, -1)
        while candidate_mask:
            lane = find_first_lane(candidate_mask)
            set_mask = candidate_mask & _find_equal_lanes(index, parent, begin, lane)
            candidate_mask &= ~set_mask
            root, offset = find_root(parent, begin + lane), first
            while offset < last:
                unlinked_mask = make_lane_mask(index, last - offset)
                unlinked_mask &= find_other_label_lanes(index, parent, offset, root)
                member_mask = set_mask
                while unlinked_mask and member_mask:
                    point = begin + find_first_lane(member_mask)
                    member_mask &= member_mask - 1
                    neighbor_mask = find_neighbor_lanes(index, point, offset, unlinked_mask)
                    while neighbor_mask:
                        lane = find_first_lane(neighbor_mask)
                        unlinked_mask &= ~_find_equal_lanes(index, parent, offset, lane)
                        neighbor_mask &= unlinked_mask
                        root = union_sets(parent, root, offset + lane)
                        if stop_at_first:
                            return
                offset += get_lane_count(index)
        begin += get_lane_count(index)


@inline
def _link_trees(
    index: Index, a: int, b: int, parent: np.ndarray, first_core: np.ndarray, stack: np.ndarray
) -> None:
    """Link two blocks, at least one of them dense, by a depth-first search over pairs of nodes.

    The node with more points is split, so that `are_points_separated` reads few points for the
    pairs that it excludes. Most blocks are linked by the first two leaves, and never call it.
    """
    both_dense = index.node_type[a] == index.node_type[b]
    stack[0, 0], stack[0, 1] = a, b
    stack_size, has_compared_leaves = 1, False
    while stack_size and not _are_connected(index, a, b, parent, first_core):
        stack_size -= 1
        node, other_node = int64(stack[stack_size, 0]), int64(stack[stack_size, 1])
        if first_core[node] < 0 or are_boxes_separated(index, node, other_node):
            continue
        begin, end = get_point_range(index, node)
        first, last = get_point_range(index, other_node)
        point_count, other_count = end - begin, last - first
        if (
            has_compared_leaves
            and max(point_count, other_count) <= _MAX_COUNT_RATIO * min(point_count, other_count)
            and are_points_separated(index, (node, begin, end), (other_node, first, last))
        ):
            continue
        if is_leaf(index, node) or (other_count > point_count and not is_leaf(index, other_node)):
            node, other_node = other_node, node
        if is_leaf(index, node):
            _link_ranges(index, begin, end, (node, first, last), parent, both_dense)
            has_compared_leaves = True
        else:
            stack[stack_size, 0], stack[stack_size + 1, 0] = index.next_node[node + 1], node + 1
            stack[stack_size, 1] = stack[stack_size + 1, 1] = other_node
            stack_size += 2
