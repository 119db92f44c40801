"""The searches of the hierarchy, with the block filter or the k-d tree. Both give equal levels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dbscan_spark.kernel import nearest_neighbors, spanning_tree, spanning_tree_boundary
from dbscan_spark.kernel.blocks import nearest_neighbors as block_neighbors
from dbscan_spark.kernel.blocks import spanning_tree as block_spanning_tree
from dbscan_spark.kernel.blocks.distinct_points import (
    DistinctPoints,
    index_distinct_points,
    supports_positions,
)
from dbscan_spark.kernel.blocks.vectors import compute_offsets, read_vectors
from dbscan_spark.kernel.boruvka import NO_POINT, Edges
from dbscan_spark.kernel.neighbor_heap import Neighbors, merge_row_weights
from dbscan_spark.kernel.search_tree import SearchTree, build_search_tree
from dbscan_spark.metrics import Space, embed


@dataclass(frozen=True)
class SearchIndex:
    """Identical rows of a group may share a point. `weights` are by row, and the rest by point."""

    positions: np.ndarray
    row_to_point: np.ndarray
    point_to_row: np.ndarray
    structure: SearchTree | DistinctPoints

    def compute_core_distances(
        self,
        weights: np.ndarray,
        threshold: float,
        query_points: np.ndarray | None = None,
        thread_count: int = 1,
    ) -> np.ndarray:
        """Return the least distance within which each query has `threshold` of weight, or inf."""
        if isinstance(self.structure, SearchTree):
            return nearest_neighbors.compute_core_distances(
                self.structure, weights, threshold, query_points, thread_count
            )
        point_weights = merge_row_weights(self.row_to_point, weights, threshold)
        return block_neighbors.compute_core_distances(
            self.structure, point_weights, threshold, query_points, thread_count
        )

    def mark_nearest_neighbors(
        self,
        weights: np.ndarray,
        threshold: float,
        query_points: np.ndarray,
        max_distances: np.ndarray,
    ) -> np.ndarray:
        """Return the mask of some points that include the queries' nearest neighbours."""
        if isinstance(self.structure, SearchTree):
            return nearest_neighbors.mark_nearest_neighbors(
                self.structure, weights, threshold, query_points, max_distances
            )
        # Where the block filter is chosen, long neighbour lists cover nearly all the points.
        return merge_row_weights(self.row_to_point, weights, threshold) > 0

    def build_spanning_forest(self, core_distances: np.ndarray, thread_count: int = 1) -> Edges:
        """Return a minimum spanning forest. A point whose core distance is inf has no edge."""
        if isinstance(self.structure, SearchTree):
            return spanning_tree.build_spanning_forest(self.structure, core_distances, thread_count)
        return block_spanning_tree.build_spanning_forest(
            self.structure, core_distances, thread_count
        )

    def find_border_cores(
        self, core_distances: np.ndarray, thread_count: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the smallest eps at which each point has a core neighbour, and that neighbour.

        A core point is its own neighbour.
        """
        arguments = core_distances, thread_count
        if isinstance(self.structure, SearchTree):
            levels, cores = spanning_tree.find_border_cores(self.structure, *arguments)
        else:
            levels, cores = block_spanning_tree.find_border_cores(self.structure, *arguments)
        return levels, np.where(cores == NO_POINT, np.arange(len(cores), dtype=np.int32), cores)

    def find_exposed_points(
        self, core_distances: np.ndarray, boxes: np.ndarray, is_on_sphere: bool
    ) -> np.ndarray:
        """Return the mask of the points whose edges to positions in `boxes` may be needed."""
        if isinstance(self.structure, SearchTree):
            return spanning_tree_boundary.find_exposed_points(
                self.structure, core_distances, boxes, is_on_sphere
            )
        return np.full(len(core_distances), len(boxes) > 0)


def embed_coordinates(metric: str, coordinates: np.ndarray, thread_count: int = 1) -> np.ndarray:
    """Return `metrics.embed` to the last bit, and several times faster for long cosine vectors."""
    if metric != "cosine" or not supports_positions(metric, coordinates):
        return embed(metric, coordinates)
    vectors = read_vectors(Space.from_metric(metric, 1), coordinates, None, thread_count)
    return compute_offsets(vectors, np.arange(len(coordinates)), np.zeros(vectors.dimensions))


def build_search_index(
    metric: str,
    positions: np.ndarray,
    neighbor_count: int,
    group: np.ndarray | None = None,
    time_radius: float | None = None,
    thread_count: int = 1,
) -> SearchIndex:
    """Index the arguments of `build_search_tree`, for about `neighbor_count` neighbours of each."""
    if time_radius is None and supports_positions(metric, positions):
        points = index_distinct_points(positions, group, neighbor_count, None, thread_count)
        if points:
            return SearchIndex(positions, points.row_to_point, points.point_to_row, points)
    tree = build_search_tree(metric, positions, group, time_radius)
    return SearchIndex(positions, tree.index.row_to_point, tree.index.point_to_row, tree)


def search_nearest_neighbors(
    metric: str,
    positions: np.ndarray,
    weights: np.ndarray,
    query_positions: np.ndarray,
    threshold: float,
    *,
    max_distances: np.ndarray,
    group: np.ndarray | None = None,
    query_group: np.ndarray | None = None,
    time_radius: float | None = None,
) -> Iterator[Neighbors]:
    """Yield the result of `nearest_neighbors.find_nearest_neighbors`, by the faster search."""
    query_count = len(query_positions)
    if time_radius is None and query_count and supports_positions(metric, positions):
        neighbor_count = int(min(threshold / max(weights.mean(), 1), len(positions)))
        if points := index_distinct_points(positions, group, neighbor_count, query_count):
            point_weights = merge_row_weights(points.row_to_point, weights, threshold)
            return block_neighbors.find_nearest_neighbors(
                points, point_weights, threshold, query_positions, query_group, max_distances
            )
    return nearest_neighbors.find_nearest_neighbors(
        metric,
        positions,
        weights,
        query_positions,
        threshold,
        max_distances=max_distances,
        group=group,
        query_group=query_group,
        time_radius=time_radius,
    )
