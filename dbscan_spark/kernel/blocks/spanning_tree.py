"""The searches of Boruvka's algorithm with the block filter, for Euclidean `Vectors`.

The rows of each group are sorted by core distance. No edge is below the core distance of either
end, so a search for an edge below some limit stops at the first block that starts at that limit.
A row of the index is a point of the `ForestState`.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from dbscan_spark.kernel.blocks.distinct_points import DistinctPoints
from dbscan_spark.kernel.blocks.filter import (
    OMITTED,
    Workspace,
    allocate_workspace,
    are_blocks_separated,
    find_candidates,
    pack_left_block,
    set_search_radius,
)
from dbscan_spark.kernel.blocks.index import BLOCK_SIZE, BlockIndex, reorder_block_index
from dbscan_spark.kernel.blocks.vectors import (
    Vectors,
    are_comparable,
    compute_exact_distance,
    estimate_distance_range,
)
from dbscan_spark.kernel.boruvka import (
    NO_POINT,
    Edges,
    ForestState,
    make_forest_state,
    run_boruvka_rounds,
)
from dbscan_spark.kernel.compiler import inline, int64, kernel
from dbscan_spark.kernel.simd import find_first_lane
from dbscan_spark.kernel.tasks import run_tasks

_LIMIT_FACTOR = 1.05  # a search beyond the component's best edge saves searches in later rounds
_REPACK_FRACTION = 0.75


def build_spanning_forest(
    points: DistinctPoints, core_distances: np.ndarray, thread_count: int = 1
) -> Edges:
    """Return the edges between points. `core_distances` is by point; inf gives no edge."""
    forest = make_forest_state(core_distances)
    search = _EdgeSearch(points, forest, thread_count)
    # Most points have an edge at their own core distance, the lowest possible, and find it early.
    np.nextafter(core_distances, np.inf, out=forest.component_levels)
    search.find_edges(1.0)
    return run_boruvka_rounds(forest, lambda: search.find_edges(_LIMIT_FACTOR))


def find_border_cores(
    points: DistinctPoints, core_distances: np.ndarray, thread_count: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the result of `kernel.spanning_tree.find_border_cores`."""
    forest = make_forest_state(core_distances)
    forest.min_levels[:], forest.component_levels[:] = 0, core_distances
    _EdgeSearch(points, forest, thread_count).find_edges(1.0)
    return forest.min_levels, forest.neighbors


@dataclass(frozen=True)
class _EdgeSearch:
    points: DistinctPoints
    forest: ForestState
    thread_count: int
    sorted_indexes: dict[float, BlockIndex] = field(default_factory=dict)  # by radius

    def find_edges(self, limit_factor: float) -> None:
        """Find each point's lowest edge, if below `limit_factor` times its component's level."""
        max_level = self.points.max_near_distance
        is_query = self._find_queries() & (self.forest.min_levels < max_level)
        self._search_index(self.points.near_coding.index, is_query, max_level, limit_factor)
        is_query = self._find_queries()
        index = self.points.select_far_coding(int(is_query.sum())).index
        self._search_index(index, is_query, math.inf, limit_factor)

    def _find_queries(self) -> np.ndarray:
        forest = self.forest
        component_levels = forest.component_levels[forest.labels[: len(forest.min_levels)]]
        return (forest.min_levels < component_levels) & (forest.neighbors == NO_POINT)

    def _search_index(
        self, index: BlockIndex, is_query: np.ndarray, max_level: float, limit_factor: float
    ) -> None:
        forest, radius = self.forest, index.vectors.radius
        if radius not in self.sorted_indexes:
            order = np.lexsort((forest.core_distances, index.vectors.group))
            self.sorted_indexes[radius] = reorder_block_index(index, order)
        index, limits = self.sorted_indexes[radius], np.where(is_query, max_level, OMITTED)

        def search_block(block: int) -> None:
            _search_block(index, block, forest, limit_factor, limits, allocate_workspace(index))

        blocks = np.unique(np.flatnonzero(is_query[index.point_to_row]) // BLOCK_SIZE)
        run_tasks("search", search_block, blocks.tolist(), self.thread_count)
        np.maximum(forest.min_levels, limits, out=forest.min_levels)


@kernel
def _search_block(
    index: BlockIndex,
    block: int,
    forest: ForestState,
    limit_factor: float,
    limits: np.ndarray,
    workspace: Workspace,
) -> None:
    """Reduce the `limits` of one block's rows to their lowest edges."""
    left_count, max_limit = pack_left_block(workspace, index, block, index, limits), math.inf
    for right_block in range(len(index.code_ranges)):
        if are_blocks_separated(index, block, index, right_block, max_limit):
            continue
        first_row = int64(index.point_to_row[right_block * BLOCK_SIZE])
        active_count, max_limit = 0, 0.0
        for left_index in range(left_count):
            row = int64(index.point_to_row[workspace.points[left_index]])
            _reduce_limit(index.vectors, row, first_row, forest, limit_factor, limits)
            set_search_radius(workspace, left_index, index, index, max(limits[row], 0.0))
            active_count += limits[row] != OMITTED
            max_limit = max(max_limit, limits[row])
        if not active_count:
            return
        if active_count < _REPACK_FRACTION * left_count:
            left_count = pack_left_block(workspace, index, block, index, limits)
        for entry in range(find_candidates(workspace, left_count, index, right_block)):
            row = int64(index.point_to_row[workspace.points[workspace.candidates[entry, 0]]])
            first_point, mask = workspace.candidates[entry, 1], workspace.candidates[entry, 2]
            while mask and limits[row] > forest.min_levels[row]:
                other_row = int64(index.point_to_row[first_point + find_first_lane(mask)])
                mask &= mask - 1
                _visit_pair(index.vectors, row, other_row, forest, limits)


@inline
def _reduce_limit(
    vectors: Vectors,
    row: int,
    first_row: int,
    forest: ForestState,
    limit_factor: float,
    limits: np.ndarray,
) -> None:
    """Apply the component's level, and finish `row` if no row from `first_row` on can matter."""
    if limits[row] == OMITTED:
        return
    max_level = forest.component_levels[forest.labels[row]] * limit_factor
    if max_level < limits[row]:
        limits[row], forest.neighbors[row] = max_level, NO_POINT
    min_level = forest.min_levels[row]
    if vectors.group[first_row] == vectors.group[row]:
        min_level = max(min_level, forest.core_distances[first_row])
    if limits[row] <= min_level:
        forest.min_levels[row], limits[row] = max(forest.min_levels[row], limits[row]), OMITTED


@inline
def _visit_pair(
    vectors: Vectors, row: int, other_row: int, forest: ForestState, limits: np.ndarray
) -> None:
    label, level = forest.labels[row], max(forest.min_levels[row], forest.core_distances[other_row])
    if forest.labels[other_row] == label or level >= limits[row]:
        return
    if not are_comparable(vectors, row, vectors, other_row):
        return
    min_distance, max_distance = estimate_distance_range(vectors, row, vectors, other_row)
    if min_distance >= limits[row]:
        return
    if max_distance > level:
        level = max(level, compute_exact_distance(vectors, row, vectors, other_row))
    if level < limits[row]:
        limits[row], forest.neighbors[row] = level, other_row
        forest.component_levels[label] = min(forest.component_levels[label], level)
