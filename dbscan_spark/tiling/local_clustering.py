"""Cluster one tile alone, and extract the boundary points that depend on other tiles."""

from dataclasses import replace

import numpy as np

from dbscan_spark.kernel.core_points import sum_neighbor_weights
from dbscan_spark.kernel.indexing import gather_values
from dbscan_spark.kernel.kd_tree import Index
from dbscan_spark.kernel.nearest_core import find_smallest_rows
from dbscan_spark.tiling.batch import InputPoints, Points
from dbscan_spark.tiling.boundary_index import summarize_boundary
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import NOISE_INDEX, encode_label, make_vertex
from dbscan_spark.tiling.messages import (
    BoundaryPoints,
    CoreVertices,
    Message,
    MessageBody,
    TileCounts,
)
from dbscan_spark.tiling.order import rank_points
from dbscan_spark.tiling.search import SearchResult, search_tile, sum_point_weights
from dbscan_spark.tiling.tile_tree import TileTree

_MAX_UNPRUNED_FRACTION = 0.1  # a boundary with more of a tile's points is worth pruning
_POSITION_VALUES = 1 << 20


def cluster_tile(
    config: ClusteringConfig, tree: TileTree, tile: int, points: InputPoints, thread_count: int = 1
) -> tuple[np.ndarray, list[Message]]:
    """Return the int32 label of each valid row, with a vertex index as its value, and messages.

    Vertices are numbered by their coordinates and not by row order, because Spark may run a task
    twice and mix the results. Arrays are by point of the index unless their name says rows.
    """
    if not len(points):
        return np.empty(0, np.int32), []
    result = search_tile(config, points, thread_count)
    row_to_point, rows, weight = result.row_to_point, result.rows, result.weight
    component, cluster_count = result.component, result.component_count
    is_core, nearest_row = component >= 0, result.nearest_row

    row_components = gather_values(component, row_to_point)
    smallest_cores = Points.select(
        points, find_smallest_rows(points.coordinates, row_components, cluster_count)
    )
    cluster_vertices = rank_points(smallest_cores) + 1
    vertex = gather_values(np.append(np.int32(NOISE_INDEX), cluster_vertices), component + 1)
    border = np.flatnonzero(nearest_row >= 0)
    vertex[border] = gather_values(vertex, gather_values(row_to_point, nearest_row[border]))

    is_boundary, is_near_split = _find_boundary(config, tree, tile, points, result, thread_count)
    unresolved = np.flatnonzero(is_boundary & ~is_core)
    nearest_rows = nearest_row[unresolved]
    is_boundary[row_to_point[nearest_rows[nearest_rows >= 0]]] = True
    rank, first_of_rank = _deduplicate(result.index, points, rows[unresolved])
    vertex[unresolved] = rank + cluster_count + 1

    size, cluster_sizes = np.broadcast_to(0.0, len(is_core)), np.zeros(cluster_count)
    if config.min_cluster_size:
        size = sum_point_weights(points, row_to_point, len(rows), config.min_cluster_size)
        cluster_sizes = np.bincount(vertex, size)[cluster_vertices]
    bodies: list[MessageBody] = [
        CoreVertices(
            **smallest_cores.columns,
            vertex=make_vertex(tile, cluster_vertices),
            size=cluster_sizes,
            became_core=np.zeros(cluster_count, bool),
        ),
        TileCounts(
            tile=np.array([tile]),
            row_count=np.array([len(points)]),
            vertex_count=np.array([1 + cluster_count + len(first_of_rank)]),
        ),
    ]
    cores = np.flatnonzero(is_boundary & is_core)
    if len(selected := np.append(cores, unresolved[first_of_rank])):

        def sum_duplicates(values: np.ndarray) -> np.ndarray:
            return np.append(values[cores], np.bincount(rank, values[unresolved]))

        boundary = BoundaryPoints.select(
            points,
            rows[selected],
            vertex=make_vertex(tile, vertex[selected]),
            is_core=is_core[selected],
            is_near_split=is_near_split[selected],
            size=sum_duplicates(size),
            weight=sum_duplicates(weight),
            # Clipped, because equal values compress.
            neighbor_weight=np.minimum(result.neighbor_weight[selected], config.core_threshold),
        )
        if result.index is None:
            bodies.append(replace(boundary, point_id=make_vertex(tile, rank_points(boundary))))
        else:
            positions = result.index.positions.take(rows[selected], axis=0)
            bodies += [boundary, *summarize_boundary(tree, tile, boundary, positions, len(rows))]
    row_labels = gather_values(encode_label(vertex, is_core), row_to_point)
    return row_labels, [Message(tile, body) for body in bodies]


def _find_boundary(
    config: ClusteringConfig,
    tree: TileTree,
    tile: int,
    points: Points,
    result: SearchResult,
    thread_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the points within 2 eps of a split, pruned if many, and within eps.

    A core point further than eps from every split can gain a link only through a neighbor that
    may still become core, so it is left out if it has no such neighbor.
    """
    index, is_core = result.index, result.component >= 0
    if tree.tile_count == 1:
        return np.zeros_like(is_core), np.zeros_like(is_core)
    if index is None:
        chunks = points.split(_POSITION_VALUES // points.coordinates.shape[1])
        positions = np.vstack([config.compute_positions(c)[:, tree.columns] for c in chunks])
        tree = replace(tree, columns=np.arange(len(tree.columns)))
        return tree.find_near_splits(tile, positions, 2), tree.find_near_splits(tile, positions, 1)

    if index.static_axes:  # the same values, in order of point
        positions = index.columns[:, : len(is_core)].T
    else:
        positions = index.positions[:, tree.columns].take(index.point_to_row, axis=0)
        tree = replace(tree, columns=np.arange(len(tree.columns)))
    is_boundary, is_near_split = (tree.find_near_splits(tile, positions, radii) for radii in (2, 1))
    if np.count_nonzero(is_boundary) <= _MAX_UNPRUNED_FRACTION * len(is_core):
        return is_boundary, is_near_split
    may_become_core, is_interior = is_near_split & ~is_core, is_boundary & is_core & ~is_near_split
    if not may_become_core.any():
        return is_boundary & ~is_interior, is_near_split
    weight = may_become_core.astype(np.float64)
    is_boundary &= sum_neighbor_weights(index, weight, 1, is_interior, thread_count) >= 1
    return is_boundary, is_near_split


def _deduplicate(
    index: Index | None, points: Points, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rank `rows` by position and group. Also return each rank's smallest entry of `rows`.

    The block filter keeps no positions, and ranks by coordinates.
    """
    keys = points.coordinates if index is None else index.positions
    rank = rank_points(Points.select(points, rows, coordinates=keys.take(rows, axis=0)))
    coordinates = points.coordinates.take(rows, axis=0)
    return rank, find_smallest_rows(coordinates, rank, rank.max(initial=-1) + 1)
