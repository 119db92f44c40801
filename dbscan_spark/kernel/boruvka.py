"""The rounds of Boruvka's algorithm for mutual reachability, with the search left to the caller.

The level of a pair is the largest of its distance and its two core distances. Which of several
edges of one level is chosen may vary between runs; the components at each level never do.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.compiler import as_argument, int64, kernel, pass_as_struct
from dbscan_spark.kernel.simd import MAX_LANES
from dbscan_spark.kernel.union_find import find_root, union_sets

NO_POINT = -1


class Edges(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    level: np.ndarray


@pass_as_struct
class ForestState(NamedTuple):
    """Arrays by point. A component's label is its smallest point, which also holds its values."""

    core_distances: np.ndarray
    labels: np.ndarray  # padded for SIMD loads
    min_levels: np.ndarray  # no edge from the point to another component is below this
    neighbors: np.ndarray  # the other end of an edge at exactly that level, or NO_POINT
    component_levels: np.ndarray  # the level of some edge that leaves the component, or inf


def make_forest_state(core_distances: np.ndarray) -> ForestState:
    """Return the state in which each point is a component."""
    count = len(core_distances)
    return ForestState(
        core_distances=as_argument(core_distances, np.float64),
        labels=np.arange(count + MAX_LANES, dtype=np.int32),
        min_levels=np.array(core_distances, np.float64),
        neighbors=np.full(count, NO_POINT, np.int32),
        component_levels=np.full(count, np.inf),
    )


def run_boruvka_rounds(forest: ForestState, search_edges: Callable[[], object]) -> Edges:
    """Merge along the edges in `forest`, and then along those of each `search_edges` call.

    `search_edges` must record, for each point, any edge that is below the best one known for its
    component. Threads may race on `component_levels`: a lost update leaves the level of another
    edge that was found, which only prunes less.
    """
    count = len(forest.core_distances)
    parents, best_points = np.arange(count, dtype=np.int32), np.empty(count, np.int32)
    edges = Edges(np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count))
    edge_count, previous_count = _merge_components(forest, parents, best_points, 0, *edges), -1
    while previous_count < edge_count < count - 1:
        _label_components(forest, parents)
        search_edges()
        previous_count = edge_count
        edge_count = _merge_components(forest, parents, best_points, edge_count, *edges)
    return Edges(*(column[:edge_count] for column in edges))


@kernel
def _label_components(forest: ForestState, parents: np.ndarray) -> None:
    """Start a round. Edges of the last round that still leave their component stay valid."""
    labels = forest.labels
    for point in range(len(parents)):
        labels[point] = parents[point] = parents[parents[point]]  # a parent precedes its child
        forest.component_levels[point] = math.inf
    for point in range(len(parents)):
        label, neighbor = labels[point], forest.neighbors[point]
        if neighbor != NO_POINT:
            is_valid = labels[neighbor] != label
            forest.neighbors[point] = neighbor if is_valid else NO_POINT
            level = forest.min_levels[point] if is_valid else math.inf
            forest.component_levels[label] = min(forest.component_levels[label], level)


@kernel
def _merge_components(
    forest: ForestState,
    parents: np.ndarray,
    best_points: np.ndarray,
    edge_count: int,
    a: np.ndarray,
    b: np.ndarray,
    levels: np.ndarray,
) -> int:
    """Add each component's lowest edge. Edges that form a cycle are tied, so any one is omitted."""
    for point in range(len(parents)):
        best_points[point] = NO_POINT
        label = forest.labels[point]
        if forest.neighbors[point] != NO_POINT:
            best = best_points[label]
            if best == NO_POINT or forest.min_levels[point] < forest.min_levels[best]:
                best_points[label] = point
    for label in range(len(parents)):
        point = int64(best_points[label])
        if point != NO_POINT:
            neighbor = int64(forest.neighbors[point])
            if find_root(parents, point) != find_root(parents, neighbor):
                union_sets(parents, point, neighbor)
                a[edge_count], b[edge_count] = point, neighbor
                levels[edge_count] = forest.min_levels[point]
                edge_count += 1
    return edge_count
