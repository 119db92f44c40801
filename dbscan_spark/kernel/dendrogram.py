"""Passes over spanning-tree edges in ascending order of level, and over the resulting trees."""

from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.boruvka import Edges
from dbscan_spark.kernel.compiler import as_argument, int64, kernel
from dbscan_spark.kernel.union_find import find_root, union_sets

NONE = -1


class Contraction(NamedTuple):
    anchors: np.ndarray  # by row: a row of the first anchored component that holds it, or NONE
    levels: np.ndarray  # by row: the level from which that component holds it
    skeleton: Edges  # the edges that join two anchored components, between their anchors
    merged_weights: np.ndarray  # by edge: the weight if it joins two unanchored components, or 0


class Dendrogram(NamedTuple):
    """The components of a graph at every level. A node precedes its parent, and vertices are first.

    A node is one component from its own level until just below its parent's. Edges of one level
    give a single parent with several children; the nodes that this leaves over are childless.
    """

    parents: np.ndarray
    levels: np.ndarray
    jumps: np.ndarray  # an ancestor of each node, for searches in logarithmic time

    def find_nodes(self, vertices: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the component of each vertex at the matching level; NONE gives NONE."""
        nodes = vertices.astype(np.int32)
        _ascend_to_levels(*self, as_argument(levels, np.float64), nodes)
        return nodes


def sort_edges(edges: Edges) -> Edges:
    order = edges.level.argsort()
    return Edges(*(column.take(order) for column in edges))


def contract_forest(
    edges: Edges, weights: np.ndarray, threshold: float, anchor_levels: np.ndarray
) -> Contraction:
    """Contract a forest with sorted `edges` to its anchors.

    A row with a finite `anchor_levels` entry is an anchor from that level. A component with no
    anchor gets one when its `weights` reach `threshold`.
    """
    rows = np.arange(len(weights), dtype=np.int32)
    anchors = np.where(anchor_levels < np.inf, rows, np.int32(NONE))
    levels, merged_weights = anchor_levels.copy(), np.zeros(len(edges.level))
    a, b = edges.a.astype(np.int32), edges.b.astype(np.int32)
    edge_levels, state = as_argument(edges.level, np.float64), (rows, rows.copy(), anchors, levels)
    _contract_edges(a, b, edge_levels, weights.astype(float), threshold, *state, merged_weights)
    kept = np.flatnonzero(a != NONE)
    return Contraction(anchors, levels, Edges(a[kept], b[kept], edge_levels[kept]), merged_weights)


def build_dendrogram(vertex_levels: np.ndarray, edges: Edges) -> Dendrogram:
    """`edges` are sorted, may form cycles, and have no level below those of their vertices."""
    vertex_count = len(vertex_levels)
    parents = np.full(2 * vertex_count, NONE, np.int32)
    levels = np.concatenate([vertex_levels, np.empty(vertex_count)])
    sets = np.arange(vertex_count, dtype=np.int32)
    a, b = edges.a.astype(np.int32), edges.b.astype(np.int32)
    edge_levels = as_argument(edges.level, np.float64)
    node_count = _merge_nodes(a, b, edge_levels, sets, sets.copy(), parents, levels)
    dendrogram = Dendrogram(
        parents[:node_count], levels[:node_count], np.empty(node_count, np.int32)
    )
    _link_ancestors(*dendrogram, np.zeros(node_count, np.int32))
    return dendrogram


def sum_descendants(parents: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each node's sum of `values` over its proper descendants. Children precede parents."""
    sums = np.zeros(len(parents))
    _add_to_parents(as_argument(parents, np.int32), as_argument(values, np.float64), sums)
    return sums


def minimize_subtrees(parents: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each node's minimum of `values` over its subtree. Children precede parents."""
    minimums = values.astype(np.float64)
    _lower_parents(as_argument(parents, np.int32), minimums)
    return minimums


def find_marked_ancestors(parents: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
    """Return each node's nearest marked ancestor, itself included, or NONE."""
    ancestors = np.where(is_marked, np.arange(len(parents)), NONE).astype(np.int32)
    _inherit_from_parents(as_argument(parents, np.int32), ancestors)
    return ancestors


def find_stable_nodes(parents: np.ndarray, stabilities: np.ndarray, margin: float) -> np.ndarray:
    """Return the mask of the nodes whose descendants do not exceed `margin` times their stability.

    The descendants' stability is the largest sum over nodes of which none is above another.
    """
    is_stable = np.empty(len(parents), bool)
    arguments = as_argument(parents, np.int32), as_argument(stabilities, np.float64), margin
    _compare_stabilities(*arguments, np.zeros(len(parents)), is_stable)
    return is_stable


@kernel
def _contract_edges(
    a: np.ndarray,
    b: np.ndarray,
    edge_levels: np.ndarray,
    weights: np.ndarray,
    threshold: float,
    row_sets: np.ndarray,
    anchor_sets: np.ndarray,
    anchors: np.ndarray,
    levels: np.ndarray,
    merged_weights: np.ndarray,
) -> None:
    """A set of rows stops growing once it has an anchor. `a` and `b` become anchors, or NONE."""
    for edge in range(len(a)):
        first, second = find_root(row_sets, int64(a[edge])), find_root(row_sets, int64(b[edge]))
        a[edge] = NONE
        if anchors[first] == NONE:
            first, second = second, first
        if anchors[first] == NONE:
            root = union_sets(row_sets, first, second)
            weights[root] = merged_weights[edge] = weights[first] + weights[second]
            if weights[root] >= threshold:
                anchors[root], levels[root] = root, edge_levels[edge]
        elif anchors[second] == NONE:
            anchors[second] = find_root(anchor_sets, int64(anchors[first]))
            levels[second] = edge_levels[edge]
        else:
            a[edge], b[edge] = anchors[first], anchors[second]
            union_sets(anchor_sets, int64(anchors[first]), int64(anchors[second]))
    for row in range(len(anchors)):  # a row's parent precedes it
        anchors[row], levels[row] = anchors[row_sets[row]], levels[row_sets[row]]


@kernel
def _merge_nodes(
    a: np.ndarray,
    b: np.ndarray,
    edge_levels: np.ndarray,
    sets: np.ndarray,
    set_nodes: np.ndarray,
    parents: np.ndarray,
    levels: np.ndarray,
) -> int:
    node_count = len(sets)
    for edge in range(len(a)):
        first, second = find_root(sets, int64(a[edge])), find_root(sets, int64(b[edge]))
        if first != second:
            parents[set_nodes[first]] = parents[set_nodes[second]] = node_count
            levels[node_count] = edge_levels[edge]
            set_nodes[union_sets(sets, first, second)] = node_count
            node_count += 1
    return node_count


@kernel
def _link_ancestors(
    parents: np.ndarray, levels: np.ndarray, jumps: np.ndarray, depths: np.ndarray
) -> None:
    """Bypass each parent that ties with its own parent, and set skew-binary jump pointers."""
    for node in range(len(parents) - 1, -1, -1):
        parent = parents[node]
        if parent == NONE:
            jumps[node] = node
            continue
        if parents[parent] != NONE and levels[parents[parent]] == levels[parent]:
            parent = parents[node] = parents[parent]
        depths[node], jump = depths[parent] + 1, jumps[parent]
        is_balanced = depths[parent] - depths[jump] == depths[jump] - depths[jumps[jump]]
        jumps[node] = jumps[jump] if is_balanced else parent


@kernel
def _ascend_to_levels(
    parents: np.ndarray,
    node_levels: np.ndarray,
    jumps: np.ndarray,
    levels: np.ndarray,
    nodes: np.ndarray,
) -> None:
    for row in range(len(nodes)):
        node, level = nodes[row], levels[row]
        while node != NONE and parents[node] != NONE and node_levels[parents[node]] <= level:
            node = jumps[node] if node_levels[jumps[node]] <= level else parents[node]
        nodes[row] = node


@kernel
def _add_to_parents(parents: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for node in range(len(parents)):
        if parents[node] != NONE:
            sums[parents[node]] += sums[node] + values[node]


@kernel
def _lower_parents(parents: np.ndarray, values: np.ndarray) -> None:
    for node in range(len(parents)):
        if parents[node] != NONE:
            values[parents[node]] = min(values[parents[node]], values[node])


@kernel
def _inherit_from_parents(parents: np.ndarray, values: np.ndarray) -> None:
    for node in range(len(parents) - 1, -1, -1):
        if values[node] == NONE and parents[node] != NONE:
            values[node] = values[parents[node]]


@kernel
def _compare_stabilities(
    parents: np.ndarray,
    stabilities: np.ndarray,
    margin: float,
    descendant_stabilities: np.ndarray,
    is_stable: np.ndarray,
) -> None:
    for node in range(len(parents)):
        is_stable[node] = descendant_stabilities[node] <= margin * stabilities[node]
        if parents[node] != NONE:
            best = stabilities[node] if is_stable[node] else descendant_stabilities[node]
            descendant_stabilities[parents[node]] += best
