"""The searches of Boruvka's algorithm on a k-d tree."""

import math

import numpy as np

from dbscan_spark.kernel.boruvka import (
    NO_POINT,
    Edges,
    ForestState,
    make_forest_state,
    run_boruvka_rounds,
)
from dbscan_spark.kernel.compiler import as_argument, inline, int64, kernel
from dbscan_spark.kernel.distance import accumulate_rdist, compute_distance, count_spatial_axes
from dbscan_spark.kernel.kd_tree import Index
from dbscan_spark.kernel.search_tree import (
    SearchTree,
    Traversal,
    find_next_leaf,
    get_search_bound,
    get_sibling,
    make_traversal,
    run_on_ranges,
)
from dbscan_spark.kernel.simd import (
    compare_lane_rdists,
    find_first_lane,
    find_other_label_lanes,
    get_lane_count,
    make_lane_mask,
)
from dbscan_spark.kernel.traversal import NO_NODE, get_point_range, is_leaf

_MIXED = -1  # the label of a node that holds several components
_NO_LABEL = -2
# In many dimensions a wider search costs little more, and saves searches in later rounds.
_HIGH_DIMENSIONAL_LIMIT_FACTOR = 1.15


def build_spanning_forest(
    tree: SearchTree, core_distances: np.ndarray, thread_count: int = 1
) -> Edges:
    """Return the edges between point indices. `core_distances` is by point; inf gives no edge."""
    forest = make_forest_state(core_distances)
    node_levels = compute_node_minimums(tree, forest.core_distances)
    node_labels = np.empty(len(tree.parents), np.int32)

    def search_range(first: int, last: int) -> None:
        traversal = make_traversal(tree, node_labels, node_levels)
        _search_leaves(tree.index, traversal, forest, first, last)

    def search_edges() -> None:
        _label_nodes(tree.index, forest.labels, node_labels)
        run_on_ranges(search_range, len(node_labels), thread_count)

    return run_boruvka_rounds(forest, search_edges)


def find_border_cores(
    tree: SearchTree, core_distances: np.ndarray, thread_count: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return, by point, the smallest eps at which it has a core neighbour, and that neighbour.

    The neighbour is NO_POINT if that eps is the point's own core distance.
    """
    forest = make_forest_state(core_distances)
    node_levels = compute_node_minimums(tree, forest.core_distances)
    node_labels = np.zeros(len(tree.parents), np.int32)

    def search_range(first: int, last: int) -> None:
        traversal = make_traversal(tree, node_labels, node_levels)
        _search_cores(tree.index, traversal, forest, first, last)

    run_on_ranges(search_range, len(core_distances), thread_count)
    return forest.min_levels, forest.neighbors


def compute_node_minimums(tree: SearchTree, values: np.ndarray) -> np.ndarray:
    """Return, by node, the minimum of the float64 `values` of its points."""
    minimums = np.empty(len(tree.parents))
    _fill_node_minimums(tree.index, as_argument(values, np.float64), minimums)
    return minimums


@kernel
def _fill_node_minimums(index: Index, values: np.ndarray, minimums: np.ndarray) -> None:
    for node in range(len(minimums) - 1, -1, -1):
        if is_leaf(index, node):
            first, last = get_point_range(index, node)
            minimums[node] = math.inf
            for point in range(first, last):
                minimums[node] = min(minimums[node], values[point])
        else:
            minimums[node] = min(minimums[node + 1], minimums[index.next_node[node + 1]])


@kernel
def _label_nodes(index: Index, labels: np.ndarray, node_labels: np.ndarray) -> None:
    for node in range(len(node_labels) - 1, -1, -1):
        if is_leaf(index, node):
            first, last = get_point_range(index, node)
            label, is_mixed = labels[first], False
            for point in range(first, last):
                is_mixed |= labels[point] != label
        else:
            label = node_labels[node + 1]
            is_mixed = label != node_labels[index.next_node[node + 1]]
        node_labels[node] = _MIXED if is_mixed else label


@kernel
def _search_leaves(
    index: Index, traversal: Traversal, forest: ForestState, first_node: int, last_node: int
) -> None:
    for leaf in range(first_node, last_node):
        if not is_leaf(index, leaf):
            continue
        first, last = get_point_range(index, leaf)
        needs_box_test = traversal.node_labels[leaf] != _MIXED
        for point in range(first, last):
            label = int64(forest.labels[point])
            limit, min_level = forest.component_levels[label], forest.min_levels[point]
            if min_level >= limit or forest.neighbors[point] != NO_POINT:
                continue
            if needs_box_test and not _has_other_component_nearby(index, traversal, leaf, limit):
                break
            needs_box_test = False
            if not len(index.static_axes):
                limit *= _HIGH_DIMENSIONAL_LIMIT_FACTOR
            level, neighbor = _search_point(
                index, traversal, forest, point, label, min_level, limit
            )
            forest.min_levels[point], forest.neighbors[point] = level, neighbor
            if level < forest.component_levels[label]:
                forest.component_levels[label] = level


@kernel
def _search_cores(
    index: Index, traversal: Traversal, forest: ForestState, first: int, last: int
) -> None:
    for point in range(first, last):
        limit = forest.core_distances[point]
        forest.min_levels[point], forest.neighbors[point] = _search_point(
            index, traversal, forest, point, int64(_NO_LABEL), 0.0, limit
        )


@inline
def _search_point(
    index: Index,
    traversal: Traversal,
    forest: ForestState,
    point: int,
    label: int,
    min_level: float,
    limit: float,
) -> tuple[float, int]:
    """Minimize max(min_level, distance, core distance) over the points without `label`.

    Returns the minimum and its point, or `limit` and NO_POINT if none is below `limit`.
    """
    neighbor, stack_size = int64(NO_POINT), int64(0)
    leaf = subtree = int64(traversal.point_leaves[point])
    while leaf != NO_NODE:
        first, last = get_point_range(index, leaf)
        for offset in range(first, last, get_lane_count(index)):
            lane_mask = compare_lane_rdists(index, point, offset, get_search_bound(index, limit))[0]
            lane_mask &= find_other_label_lanes(index, forest.labels, offset, label)
            lane_mask &= make_lane_mask(index, last - offset)
            while lane_mask:
                other_point = offset + find_first_lane(lane_mask)
                lane_mask &= lane_mask - 1
                level = max(min_level, forest.core_distances[other_point])
                if len(index.static_axes) or level < limit:
                    level = max(level, compute_distance(index, point, other_point))
                neighbor = other_point if level < limit else neighbor
                limit = min(level, limit)
        if limit <= min_level:
            break
        leaf, subtree, stack_size = find_next_leaf(
            index, traversal, point, label, limit, subtree, stack_size
        )
    return limit, neighbor


@inline
def _has_other_component_nearby(
    index: Index, traversal: Traversal, leaf: int, limit: float
) -> bool:
    """Return whether a leaf with one component may have an edge below `limit`."""
    lower, upper = index.lower_bounds, index.upper_bounds
    label, bound, subtree = traversal.node_labels[leaf], get_search_bound(index, limit), leaf
    while traversal.parents[subtree] != NO_NODE:
        parent = int64(traversal.parents[subtree])
        node = get_sibling(index, parent, subtree)
        end = index.next_node[node]
        while node < end:
            rdist = math.inf
            if traversal.node_labels[node] != label and traversal.node_levels[node] < limit:
                rdist = 0.0
                for axis in range(count_spatial_axes(index)):
                    gap = max(
                        lower[node, axis] - upper[leaf, axis], lower[leaf, axis] - upper[node, axis]
                    )
                    rdist = accumulate_rdist(index, rdist, max(gap, 0.0))
            if rdist <= bound and is_leaf(index, node):
                return True
            node = node + 1 if rdist <= bound else int64(index.next_node[node])
        subtree = parent
    return False
