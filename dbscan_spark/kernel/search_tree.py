"""A k-d tree with no radius, and the nearest-first traversal of its leaves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.compiler import inline, int64, kernel, pass_as_struct
from dbscan_spark.kernel.distance import compute_box_rdist_range, get_rdist_bound
from dbscan_spark.kernel.kd_tree import Index, build_index
from dbscan_spark.kernel.tasks import run_tasks
from dbscan_spark.kernel.traversal import NO_NODE, get_point_range, is_leaf
from dbscan_spark.metrics import Space

_TASKS_PER_THREAD = 16
_MIN_TASK_SIZE = 64


@dataclass(frozen=True)
class SearchTree:
    index: Index
    parents: np.ndarray  # (node_count,) int32; NO_NODE for the root of a group
    point_leaves: np.ndarray  # (point_count,) int32


@pass_as_struct
class Traversal(NamedTuple):
    """The state of one thread's search. It skips nodes by their label and their minimum level."""

    parents: np.ndarray
    point_leaves: np.ndarray
    node_labels: np.ndarray  # (node_count,) int32
    node_levels: np.ndarray  # (node_count,) float64: no result in the node is below this
    stack_nodes: np.ndarray
    stack_rdists: np.ndarray


def build_search_tree(
    metric: str,
    positions: np.ndarray,
    group: np.ndarray | None = None,
    time_radius: float | None = None,
) -> SearchTree:
    """Index (n, d) embedded `positions`, with n >= 1 and the time last if `time_radius` is set.

    `group` is (n,) integer codes from 0. Distances whose squares overflow count as infinite.
    """
    index = build_index(Space(metric, math.inf, 1.0, time_radius), positions, group)
    parents = np.full(len(index.next_node), NO_NODE, np.int32)
    point_leaves = np.empty(len(index.point_to_row), np.int32)
    _link_nodes(index, parents, point_leaves)
    return SearchTree(index, parents, point_leaves)


def make_traversal(tree: SearchTree, node_labels: np.ndarray, node_levels: np.ndarray) -> Traversal:
    stack_size = len(tree.parents) + 1  # only the pages that are written take memory
    stack = np.empty(stack_size, np.int32), np.empty(stack_size)
    return Traversal(tree.parents, tree.point_leaves, node_labels, node_levels, *stack)


def run_on_ranges(function: Callable[[int, int], object], count: int, thread_count: int) -> None:
    """Call `function(start, stop)` on ranges that cover 0 to `count`."""
    task_count = min(thread_count * _TASKS_PER_THREAD, 1 + count // _MIN_TASK_SIZE)
    ranges = list(pairwise(np.linspace(0, count, task_count + 1).astype(int).tolist()))
    run_tasks("search", lambda bounds: function(*bounds), ranges, thread_count)


@kernel
def _link_nodes(index: Index, parents: np.ndarray, point_leaves: np.ndarray) -> None:
    for node in range(len(parents)):
        if is_leaf(index, node):
            first, last = get_point_range(index, node)
            for point in range(first, last):
                point_leaves[point] = node
        else:
            parents[node + 1] = parents[index.next_node[node + 1]] = node


@inline
def get_search_bound(index: Index, distance: float) -> float:
    """`get_rdist_bound` for distances of any size, where the float32 error is also relative."""
    return get_rdist_bound(index, distance * (1 + index.error_bound))


@inline
def get_sibling(index: Index, parent: int, node: int) -> int:
    return int64(index.next_node[node]) if node == parent + 1 else parent + 1


@inline
def find_next_leaf(
    index: Index,
    traversal: Traversal,
    point: int,
    skipped_label: int,
    distance: float,
    subtree: int,
    stack_size: int,
) -> tuple[int, int, int]:
    """Return the next leaf that may hold a point nearer than `distance`, or NO_NODE.

    The search starts with `subtree` as the leaf of `point` and an empty stack, and ascends from
    there. The new `subtree` and `stack_size` are returned too, for the next call.
    """
    bound = get_search_bound(index, distance)
    while True:
        if stack_size:
            stack_size -= 1
            node = int64(traversal.stack_nodes[stack_size])
            rdist = traversal.stack_rdists[stack_size]
        else:
            parent = int64(traversal.parents[subtree])
            if parent == NO_NODE or _contains_ball(index, subtree, point, distance):
                return int64(NO_NODE), subtree, stack_size
            node, subtree = get_sibling(index, parent, subtree), parent
            rdist = _compute_min_rdist(index, traversal, point, skipped_label, distance, node)
        while rdist <= bound:
            if is_leaf(index, node):
                return node, subtree, stack_size
            near, far = node + 1, int64(index.next_node[node + 1])
            rdist = _compute_min_rdist(index, traversal, point, skipped_label, distance, near)
            far_rdist = _compute_min_rdist(index, traversal, point, skipped_label, distance, far)
            node = far if far_rdist < rdist else near
            traversal.stack_nodes[stack_size] = near + far - node
            traversal.stack_rdists[stack_size] = max(rdist, far_rdist)
            stack_size += max(rdist, far_rdist) <= bound
            rdist = min(rdist, far_rdist)


@inline
def _compute_min_rdist(
    index: Index, traversal: Traversal, point: int, skipped_label: int, distance: float, node: int
) -> float:
    if traversal.node_labels[node] == skipped_label or traversal.node_levels[node] >= distance:
        return math.inf
    return compute_box_rdist_range(index, point, node)[0]


@inline
def _contains_ball(index: Index, node: int, point: int, distance: float) -> bool:
    """Return whether every point outside `node` is at least `distance` from `point`."""
    if len(index.static_has_time) or not len(index.static_axes):
        return False
    margin = math.inf
    for axis in range(len(index.static_axes)):
        value = index.columns[axis, point]
        below = value - index.lower_bounds[node, axis]
        margin = min(margin, below, index.upper_bounds[node, axis] - value)
    return margin >= distance
