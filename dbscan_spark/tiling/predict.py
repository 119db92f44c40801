"""Give new points the cluster of their nearest core point, one tile at a time.

A tile that receives every core point in range of its region is exact in one pass. If that would
copy a hot spot to many tiles, a first pass uses only each tile's own core points. It resolves the
points that are nearer to one of those than to any split, and the others take the pass with halos.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dbscan_spark.kernel.blocks.index import build_block_index
from dbscan_spark.kernel.blocks.nearest import search_nearest_cores
from dbscan_spark.kernel.blocks.vectors import read_vectors
from dbscan_spark.kernel.nearest_core import find_nearest_cores, find_smallest_rows
from dbscan_spark.tiling.batch import ColumnBatch, InputPoints, Points, group_indexes, make_mask
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import INVALID, NOISE, UNSEEN
from dbscan_spark.tiling.messages import Message, ModelCores
from dbscan_spark.tiling.order import find_representative_rows
from dbscan_spark.tiling.search import choose_search
from dbscan_spark.tiling.tile_tree import NO_RADIUS, TileTree

_ROUNDING_MARGIN = 1 + 1e-9  # for the conversion from the metric's unit to embedded distances


@dataclass(frozen=True, kw_only=True)
class Predictions(ColumnBatch):
    cluster: np.ndarray  # or NOISE, UNSEEN or INVALID
    distance: np.ndarray  # between positions; the radius if no core point is in range


def predict_clusters(
    config: ClusteringConfig, points: Points, core_batches: Iterable[ModelCores]
) -> Predictions:
    """Find each point's nearest core point, holding one batch of them at a time."""
    cluster, distance = np.full(len(points), INVALID), np.full(len(points), config.space.radius)
    rows = np.flatnonzero(config.find_valid(points))
    queries = Points.select(points, rows)
    is_seen = np.full(len(rows), points.group is None)
    nearest = np.full(len(rows), -1)
    cores: ModelCores | None = None
    for batch in core_batches if len(rows) else ():
        # The nearest so far compete again, which leaves the tie-break to the kernel.
        previous = [] if cores is None else [cores.take(np.unique(nearest[nearest >= 0]))]
        cores = ModelCores.concat([*previous, batch])
        combined = Points.concat([cores, queries])
        if (group := combined.factorize_groups()) is not None:
            combined = replace(combined, group=group)
            is_seen |= np.isin(group[len(cores) :], group[: len(cores)])
        nearest, distance[rows] = _find_nearest(config, combined, len(cores))
    cluster[rows] = np.where(is_seen, NOISE, UNSEEN)
    if cores is not None:
        cluster[rows[nearest >= 0]] = cores.cluster[nearest[nearest >= 0]]
    return Predictions(cluster=cluster, distance=distance)


def widen_radius(radius: float | None) -> float:
    """Return a positive eps with which `predict_clusters` finds every point within `radius`."""
    return (radius or 1.0) * _ROUNDING_MARGIN


def _find_nearest(
    config: ClusteringConfig, points: Points, core_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row from `core_count` on, return the nearest earlier row or -1, and the distance."""
    located = np.flatnonzero(~np.isnan(points.coordinates[:, 0]))
    if marker_count := len(points) - len(located):
        points, core_count = points.take(located), core_count - marker_count
    if not core_count:
        return np.full(len(points), -1), np.full(len(points), config.space.radius)
    config = choose_search(config, points, len(points), core_count * (len(points) - core_count))
    search = _search_tree if config.quantizer is None else _search_blocks
    nearest, distance = search(config, points, core_count)
    return np.where(nearest >= 0, located[nearest], -1), distance


def _search_blocks(
    config: ClusteringConfig, points: Points, core_count: int
) -> tuple[np.ndarray, np.ndarray]:
    assert config.quantizer is not None
    cores, queries = (
        build_block_index(
            config.quantizer, read_vectors(config.space, part.coordinates, part.group)
        )
        for part in (points.take(slice(core_count)), points.take(slice(core_count, None)))
    )
    return search_nearest_cores(queries, cores)


def _search_tree(
    config: ClusteringConfig, points: Points, core_count: int
) -> tuple[np.ndarray, np.ndarray]:
    index = config.build_index(points)
    point_count = len(index.point_to_row)
    cores, queries = np.split(index.row_to_point, [core_count])
    core_row = find_smallest_rows(points.coordinates[:core_count], cores, point_count)
    query_mask = make_mask(point_count, queries)
    nearest, distance = find_nearest_cores(index, points.coordinates, core_row, query_mask)
    return nearest.take(queries), distance.take(queries)


def choose_batch_sizes(point_count: int, core_count: int, capacity: int) -> tuple[int, int]:
    """Return the points and cores per call for `predict_clusters` to hold `capacity` at most."""
    if point_count + core_count <= capacity or core_count <= capacity // 2:
        return max(capacity - core_count, 1), max(core_count, 1)
    query_count = max(min(point_count, capacity // 3), 1)  # each may retain one earlier core point
    return query_count, max(capacity - 2 * query_count, 1)


def find_resolved(
    config: ClusteringConfig, tree: TileTree, points: InputPoints, distance: np.ndarray
) -> np.ndarray:
    """Return the mask of the valid points that are further than `distance` from every split."""
    positions = config.space.compute_positions(points.coordinates)
    margin = distance * (1 + 1e-9) + config.space.radius * 1e-12
    is_interior = np.ones(len(positions), bool)
    with np.errstate(over="ignore"):
        for axis, column in enumerate(tree.columns[: tree.spatial_axis_count]):
            is_interior &= positions[:, column] - tree.lower_bounds[points.tile, axis] > margin
            is_interior &= tree.upper_bounds[points.tile, axis] - positions[:, column] > margin
    return is_interior


def route_cores(
    config: ClusteringConfig,
    tree: TileTree,
    task_of_tile: np.ndarray,
    cores: ModelCores,
    *,
    with_halo: bool,
) -> Iterator[Message]:
    """Address to each task's first tile the core points that any of its tiles needs."""
    is_marker = np.isnan(cores.coordinates[:, 0])
    markers = cores.take(is_marker)
    cores = cores.take(~is_marker) if len(markers) else cores
    if tree.uses_salt and len(cores):  # every duplicate would be copied to every salted tile
        cores = cores.take(find_representative_rows(config.build_index(cores), cores))
    positions = config.space.compute_positions(cores.coordinates)
    if len(markers):
        positions = np.vstack([positions, np.full((len(markers), positions.shape[1]), np.nan)])
        cores = ModelCores.concat([cores, markers])
    radius = tree.search_radius.copy()
    if not with_halo:
        radius[: tree.spatial_axis_count] = NO_RADIUS
    first_tile = task_of_tile.searchsorted(task_of_tile)
    for rows, tiles in tree.find_in_range(positions, cores.group_hash, radius):
        for tile, pairs in group_indexes(first_tile[tiles]):
            has_duplicates = np.count_nonzero(first_tile == tile) > 1
            selected = np.unique(rows[pairs]) if has_duplicates else rows[pairs]
            yield Message(tile, replace(cores, group_hash=None).take(selected))
