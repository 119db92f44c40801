"""The spanning forest of points in memory."""

import math
from typing import NamedTuple

import numpy as np

from dbscan_spark.array_input import get_thread_count, make_invalid_points_error
from dbscan_spark.hierarchy.config import ForestParams
from dbscan_spark.hierarchy.core_distances import load_tile
from dbscan_spark.hierarchy.forest import Forest, build_forest
from dbscan_spark.hierarchy.messages import TileExtents
from dbscan_spark.hierarchy.runner import LocalRunner
from dbscan_spark.tiling.batch import InputPoints, group_indexes
from dbscan_spark.tiling.messages import gather
from dbscan_spark.tiling.planner import build_tile_tree, get_sample_size

_MIN_THREADED_VALUES = 20_000


class LocalForest(NamedTuple):
    forest: Forest
    runner: LocalRunner
    tile_rows: dict[int, np.ndarray | slice]  # each tile's rows among the input points


def build_local_forest(
    params: ForestParams, points: InputPoints, n_jobs: int | None = None
) -> LocalForest:
    """Build the forest of the valid `points`: as one tile, unless `max_tile_points` is set."""
    config, rng = params.tiling_config, np.random.default_rng(0)
    thread_count = get_thread_count(n_jobs)
    is_valid = config.find_valid(points)
    if params.on_invalid == "error" and not is_valid.all():
        raise make_invalid_points_error(points, is_valid, params.metric, False)
    valid_rows = np.flatnonzero(is_valid)
    row_count, width = len(valid_rows), points.coordinates.shape[1]
    tile_count = max(1, math.ceil(row_count / (params.max_tile_points or math.inf)))
    sample_size = min(row_count, get_sample_size(tile_count, width)) if tile_count > 1 else 0
    sample = points.take(rng.choice(valid_rows, sample_size, replace=False))
    sample_positions = config.space.compute_positions(sample.coordinates)
    tiles = build_tile_tree(config.space, sample_positions, sample.group, row_count, tile_count)

    tile_rows: dict[int, np.ndarray | slice] = {0: slice(None) if is_valid.all() else valid_rows}
    if tiles.tile_count > 1:
        valid_points = points.take(tile_rows[0])
        positions = config.space.compute_positions(valid_points.coordinates)
        owners = tiles.find_owners(positions, valid_points.group, rng)
        tile_rows = {tile: valid_rows[rows] for tile, rows in group_indexes(owners)}

    is_large = row_count * width >= _MIN_THREADED_VALUES
    runner = LocalRunner(tiles.tile_count, thread_count if is_large else 1)
    summaries = runner.run_tiles(
        lambda tile: load_tile(params, tiles, tile, points.take(tile_rows[tile])), tile_rows
    )
    extents, max_block_points = gather(summaries, TileExtents), params.max_tile_points or row_count
    forest = build_forest(params, tiles, runner, extents, max_block_points)
    return LocalForest(forest, runner, tile_rows)
