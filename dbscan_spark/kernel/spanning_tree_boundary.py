"""Find the points whose edges to some outside boxes a minimum spanning tree may need.

A point r *dominates* a point p for an outside position q if r is strictly nearer to q, and both
the distance from p to r and the core distance of r are at most the distance from p to q. The path
p, r, q then has no higher level than the edge p, q. A point is *exposed* unless it is proved to be
dominated for every position in the boxes. The proof pairs tree nodes with parts of the boxes, so
its cost follows the number of points near the boxes.
"""

import math
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.compiler import inline, int64, kernel, pass_as_struct, subroutine
from dbscan_spark.kernel.distance import accumulate_rdist
from dbscan_spark.kernel.kd_tree import Index
from dbscan_spark.kernel.search_tree import SearchTree, get_sibling
from dbscan_spark.kernel.spanning_tree import compute_node_minimums
from dbscan_spark.kernel.traversal import NO_NODE, get_point_range, is_leaf

_STACK_SIZE = 4096
_MAX_PUSH_COUNT = 64
# A box is split only if it exceeds these multiples of its distance and of the item's size.
_DISTANCE_FACTOR, _ITEM_FACTOR = 1.5, 8.0
_RELATIVE_MARGIN = 2.0**-44  # far above the rounding of a distance in up to 4 dimensions
_ABSOLUTE_MARGIN = 1e-290  # far above its underflow
_SPHERE_MARGIN = 1e-12


@pass_as_struct
class _Search(NamedTuple):
    """An *item* is a node, or ~point. The stack holds pairs of an item and an outside box."""

    parents: np.ndarray
    point_leaves: np.ndarray
    core_distances: np.ndarray
    node_core_distances: np.ndarray
    is_on_sphere: bool
    is_exposed: np.ndarray
    items: np.ndarray
    boxes: np.ndarray  # (_STACK_SIZE, 2, d): lower and upper bounds


def find_exposed_points(
    tree: SearchTree, core_distances: np.ndarray, boxes: np.ndarray, is_on_sphere: bool
) -> np.ndarray:
    """Return the mask of exposed points, for finite (box_count, 2, d) lower and upper bounds.

    With `is_on_sphere`, only positions on the unit sphere count. High-dimensional points are all
    exposed: nearly none of them is dominated.
    """
    if not len(boxes) or not tree.index.static_axes:
        return np.full(len(core_distances), len(boxes) > 0)
    search = _Search(
        parents=tree.parents,
        point_leaves=tree.point_leaves,
        core_distances=core_distances,
        node_core_distances=compute_node_minimums(tree, core_distances),
        is_on_sphere=is_on_sphere,
        is_exposed=np.zeros(len(core_distances), bool),
        items=np.empty(_STACK_SIZE, np.int64),
        boxes=np.empty((_STACK_SIZE, *boxes.shape[1:])),
    )
    _search_groups(tree.index, search, np.array(boxes, np.float64, order="C"))
    return search.is_exposed


@kernel
def _search_groups(index: Index, search: _Search, boxes: np.ndarray) -> None:
    root = int64(0)
    while root < len(search.parents):
        for box in range(len(boxes)):
            search.items[0] = root
            for axis in range(len(index.static_axes)):
                search.boxes[0, 0, axis] = boxes[box, 0, axis]
                search.boxes[0, 1, axis] = boxes[box, 1, axis]
            _search_pairs(index, search)
        root = int64(index.next_node[root])


@subroutine
def _search_pairs(index: Index, search: _Search) -> None:
    """Split the pair on the stack until each part is dominated or exposed."""
    top, dominator = int64(0), int64(-1)
    while top >= 0:
        item = search.items[top]
        if (item < 0 and search.is_exposed[~item]) or _misses_sphere(index, search, top):
            top -= 1
            continue
        rdist = item_size = box_size = 0.0
        widest_axis = 0
        for axis in range(len(index.static_axes)):
            low, high = _get_bounds(index, item, axis)
            box_low, box_high = search.boxes[top, 0, axis], search.boxes[top, 1, axis]
            rdist = accumulate_rdist(index, rdist, max(box_low - high, low - box_high, 0.0))
            item_size = max(item_size, high - low)
            if box_high - box_low > box_size:
                box_size, widest_axis = box_high - box_low, axis
        if rdist > 0:
            if dominator >= 0 and _may_dominate(index, search, ~dominator, top, rdist):
                top -= 1
                continue
            dominator = _find_dominator(index, search, top, rdist)
            if dominator >= 0:
                top -= 1
                continue
        low, high = search.boxes[top, 0, widest_axis], search.boxes[top, 1, widest_axis]
        middle = low / 2 + high / 2
        min_size = max(_ITEM_FACTOR * item_size, _DISTANCE_FACTOR * _to_distance(index, rdist))
        has_capacity = top + _MAX_PUSH_COUNT < _STACK_SIZE
        if has_capacity and box_size > min_size > 0 and low < middle < high:
            _copy_box(index, search, top, top + 1, item)
            # The nearer half goes on top: once it exposes a point, the other half is skipped.
            is_item_below = int64(_get_bounds(index, item, widest_axis)[0] < middle)
            search.boxes[top + 1, is_item_below, widest_axis] = middle
            search.boxes[top, 1 - is_item_below, widest_axis] = middle
            top += 1
        elif item < 0:
            search.is_exposed[~item] = True
        elif has_capacity and not is_leaf(index, item):
            search.items[top] = item + 1
            _copy_box(index, search, top, top + 1, int64(index.next_node[item + 1]))
            top += 1
        else:
            first, last = get_point_range(index, item)
            box = top
            top -= 1
            for point in range(first, last):
                search.is_exposed[point] |= not has_capacity
                if not search.is_exposed[point]:
                    top += 1
                    _copy_box(index, search, box, top, ~point)


@inline
def _find_dominator(index: Index, search: _Search, pair: int, rdist: float) -> int:
    """Return a point that dominates the pair's whole item for its whole box, or -1."""
    item = search.items[pair]
    node = subtree = item if item >= 0 else int64(search.point_leaves[~item])
    while True:
        end = index.next_node[node]
        while node < end:
            if not _may_dominate(index, search, node, pair, rdist):
                node = int64(index.next_node[node])
                continue
            if is_leaf(index, node):
                first, last = get_point_range(index, node)
                for point in range(first, last):
                    if _may_dominate(index, search, ~point, pair, rdist):
                        return point
            node += 1
        parent = int64(search.parents[subtree])
        if parent == NO_NODE:
            return -1
        node, subtree = get_sibling(index, parent, subtree), parent


@inline
def _may_dominate(index: Index, search: _Search, candidate: int, pair: int, rdist: float) -> bool:
    """Decide domination if `candidate` is a point; for a node, rule out all its points or not.

    `rdist` is the minimum between the pair's item and box. On each axis, the candidate's excess
    distance over the item's is quasiconvex in the position, so it is largest at an end of the box.
    """
    distance = _to_distance(index, rdist)
    is_node = candidate >= 0
    cores = search.node_core_distances if is_node else search.core_distances
    if cores[candidate if is_node else ~candidate] > distance:
        return False
    item_rdist = total_excess = 0.0
    for axis in range(len(index.static_axes)):
        low, high = _get_bounds(index, candidate, axis)
        item_low, item_high = _get_bounds(index, search.items[pair], axis)
        item_rdist = accumulate_rdist(index, item_rdist, max(low - item_low, item_high - high, 0.0))
        excess, max_gap = -math.inf, 0.0
        for side in range(2):
            end = search.boxes[pair, side, axis]
            gap, item_gap = max(low - end, end - high, 0.0), max(item_low - end, end - item_high)
            term = accumulate_rdist(index, 0.0, gap) * (1 + _RELATIVE_MARGIN)
            item_term = accumulate_rdist(index, 0.0, max(item_gap, 0.0)) * (1 - _RELATIVE_MARGIN)
            excess, max_gap = max(excess, term - item_term), max(max_gap, gap)
        total_excess += excess
        if not len(index.static_norm) and excess >= -_ABSOLUTE_MARGIN and max_gap >= distance:
            return False  # under the maximum norm, each axis must be shorter by itself
    return item_rdist <= rdist and (not len(index.static_norm) or total_excess < -_ABSOLUTE_MARGIN)


@inline
def _misses_sphere(index: Index, search: _Search, pair: int) -> bool:
    if not search.is_on_sphere:
        return False
    min_squares = max_squares = 0.0
    for axis in range(len(index.static_axes)):
        low, high = search.boxes[pair, 0, axis], search.boxes[pair, 1, axis]
        min_squares += max(low, -high, 0.0) ** 2
        max_squares += max(-low, high) ** 2
    return min_squares > 1 + _SPHERE_MARGIN or max_squares < 1 - _SPHERE_MARGIN


@inline
def _get_bounds(index: Index, item: int, axis: int) -> tuple[float, float]:
    if item < 0:
        return index.columns[axis, ~item], index.columns[axis, ~item]
    return index.lower_bounds[item, axis], index.upper_bounds[item, axis]


@inline
def _to_distance(index: Index, rdist: float) -> float:
    return math.sqrt(rdist) if len(index.static_norm) == 2 else rdist


@inline
def _copy_box(index: Index, search: _Search, source: int, target: int, item: int) -> None:
    search.items[target] = item
    for axis in range(len(index.static_axes)):
        search.boxes[target, 0, axis] = search.boxes[source, 0, axis]
        search.boxes[target, 1, axis] = search.boxes[source, 1, axis]
