"""Iterate over the point ranges that may hold a block's neighbours."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from dbscan_spark.kernel.compiler import inline, int64
from dbscan_spark.kernel.distance import are_boxes_separated
from dbscan_spark.kernel.kd_tree import SPARSE_BLOCK, Index
from dbscan_spark.kernel.simd import find_lanes_near_box, make_lane_mask
from dbscan_spark.kernel.tasks import run_tasks

PRECEDING_ROW = 1  # row index of the nodes that precede a block in its own row of cells
NO_NODE = -1

_MAX_SCAN_POINTS = 32  # scanning this many points is faster than testing their boxes
_TASKS_PER_THREAD = 8
_VALUES_PER_TASK = 1 << 16
_MAX_TASKS = 2048


def run_on_all_nodes(
    function: Callable[..., None], index: Index, thread_count: int, *arrays: Any, step_name: str
) -> None:
    """Call `function(index, first node, last node, cursors, *arrays)` to cover every node."""

    def run_range(node_range: tuple[int, int]) -> None:
        function(index, *node_range, np.zeros(len(index.row_offsets), np.int64), *arrays)

    node_count = len(index.next_node)
    task_count = 1 if thread_count == 1 else thread_count * _TASKS_PER_THREAD
    if not index.static_axes:  # quadratic work, which must be interruptible
        task_count = max(task_count, min(index.columns.size // _VALUES_PER_TASK, _MAX_TASKS))
    bounds = np.linspace(0, node_count, task_count + 1).astype(int).tolist()
    run_tasks(step_name, run_range, list(pairwise(bounds)), thread_count)


@inline
def get_point_range(index: Index, node: int) -> tuple[int, int]:
    """Return the first point index of a node's subtree, and the index after its last."""
    return int64(index.node_start[node]), int64(index.node_start[index.next_node[node]])


@inline
def is_leaf(index: Index, node: int) -> bool:
    return index.next_node[node] == node + 1


@inline
def find_cell(index: Index, node: int, cell: int) -> int:
    """Return the cell of `node`, searching forward from `cell`."""
    while index.cell_roots[cell + 1] <= node:
        cell += 1
    return cell


@inline
def find_row_nodes(
    index: Index, block: int, cell: int, row: int, cursors: np.ndarray, forward_only: bool
) -> tuple[int, int]:
    """Return the node range of the three cells of one row around `block`.

    Row 0 starts at the block, where neighbours are likeliest, and PRECEDING_ROW has the nodes
    before it. With `forward_only`, row 0 starts after the block. Blocks must be visited in order,
    because `cursors` only advance.
    """
    keys = index.cell_keys
    key = keys[cell] + index.row_offsets[row]
    first = cursors[row]
    first += keys[first] < key - 1
    first += keys[first] < key - 1
    while keys[first] < key - 1:
        first += 1
    cursors[row] = first
    last = first + (keys[first] <= key + 1) + (keys[first + 1] <= key + 1)
    last += keys[first + 2] <= key + 1
    begin, end = int64(index.cell_roots[first]), int64(index.cell_roots[last])
    if row > PRECEDING_ROW:
        return begin, end
    scan_entire_row = (
        not forward_only and index.node_start[end] - index.node_start[begin] <= _MAX_SCAN_POINTS
    )
    middle = begin if scan_entire_row else block
    middle = int64(index.next_node[block]) if forward_only else middle
    return (begin, middle) if row == PRECEDING_ROW else (middle, end)


@inline
def find_next_range(index: Index, block: int, node: int, end: int) -> tuple[int, int, int, int]:
    """Find the next block near `block` in nodes `node` to `end`, or take a short remainder whole.

    Returns the node to resume from, the block or NO_NODE, and the begin and end point indices.
    """
    while node < end:
        if index.node_start[end] - index.node_start[node] <= _MAX_SCAN_POINTS and is_leaf(
            index, block
        ):
            break
        if are_boxes_separated(index, block, node):
            node = int64(index.next_node[node])
        elif index.node_type[node] < SPARSE_BLOCK:
            node += 1
        else:
            first, last = get_point_range(index, node)
            return int64(index.next_node[node]), node, first, last
    return end, NO_NODE, int64(index.node_start[node]), int64(index.node_start[end])


@inline
def find_lanes_near_node(index: Index, offset: int, end: int, other_node: int) -> int:
    """Return the lanes of points `offset` to `end` that may have a neighbour in `other_node`."""
    candidate_mask = make_lane_mask(index, end - offset)
    return (
        candidate_mask
        if other_node == NO_NODE
        else candidate_mask & find_lanes_near_box(index, offset, other_node)
    )
