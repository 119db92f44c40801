"""Step 1: size the tiles for the workers' memory and the CPUs, and plan them from a sample."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.kernel.blocks.index import supports_blocks
from dbscan_spark.kernel.blocks.quantizer import Quantizer
from dbscan_spark.kernel.grid import MAX_GRID_DIMENSIONS
from dbscan_spark.runlog import Estimate
from dbscan_spark.spark.features.features import Features
from dbscan_spark.spark.features.points import read_points, select_points
from dbscan_spark.spark.runtime.session import get_cpu_count
from dbscan_spark.spark.runtime.udf import map_batches
from dbscan_spark.tiling.batch import InputPoints
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.planner import build_tile_tree, get_sample_size
from dbscan_spark.tiling.search import (
    choose_search,
    describe_quadratic_cost,
    estimate_pair_count,
    estimate_point_bytes,
)
from dbscan_spark.tiling.tile_tree import TileTree

IDLE_WORKER_BYTES = 250 << 20
_QUANTIZER_ROWS = 2048
_MIN_BLOCK_TILE_SECONDS = 5
_TREE_SECONDS_PER_AXIS = 1e-10  # of CPU time for each pair, if the tree prunes little
# `sample` and `rand` draw the same numbers from the same seed, so this is one that no user picks.
_SAMPLE_SEED = 0x1F83_D9AB_5BE0_CD19


@dataclass(frozen=True)
class ExecutionPlan:
    """The tiles, and the Spark task of each."""

    tree: TileTree
    task_of_tile: np.ndarray  # ascending
    cpu_count: int  # that are worth using
    point_bytes: int  # of a worker's memory
    estimate: Estimate
    execution: ExecutionConfig
    quantizer: Quantizer | None = None  # set if the tiles are sized for the block filter

    @property
    def task_count(self) -> int:
        return int(self.task_of_tile[-1]) + 1

    @property
    def capacity(self) -> int:
        """The points that a task is planned to hold at most."""
        return max(1, self.execution.tile_bytes // self.point_bytes)

    @property
    def collect_limit(self) -> float:
        """The message bytes that the driver may collect. It would also hold their halo copies."""
        return self.execution.driver_bytes / (1 + self.tree.halo_overhead)

    def coalesce_tasks(self, factor: int) -> ExecutionPlan:
        return replace(self, task_of_tile=self.task_of_tile // max(factor, 1))


def plan_features(
    features: Features,
    config: ClusteringConfig,
    max_tile_points: int | None,
    execution: ExecutionConfig,
    *,
    allow_blocks: bool = False,
) -> tuple[Features, ExecutionPlan]:
    """Count the rows and plan for them. Returns `features` with their dimensions set."""
    features, row_count = features.infer_dimensions()
    points, dimensions = select_points(features), features.dimensions
    return features, plan_tasks(
        points, dimensions, row_count, config, max_tile_points, execution, allow_blocks=allow_blocks
    )


def plan_tasks(
    points: DataFrame,
    dimensions: int,
    row_count: int,
    config: ClusteringConfig,
    max_tile_points: int | None,
    execution: ExecutionConfig,
    *,
    allow_blocks: bool = False,
) -> ExecutionPlan:
    """Plan for `points`, a result of `select_points`. Samples them unless one tile is enough.

    With `allow_blocks` the plan may have a quantizer, and tiles that are sized for it.
    """
    space = config.space
    width = dimensions + space.has_time
    group_bytes = 100 * ("group" in points.columns)
    point_bytes = estimate_point_bytes(config, width) + group_bytes
    allow_blocks &= supports_blocks(space, dimensions)
    available_cpus = get_cpu_count(points.sparkSession)
    cpu_count = max(1, min(available_cpus, row_count * width // execution.min_task_values))

    def count_tiles(point_count: int, parallelism: int) -> int:
        tiles_per_cpu = math.ceil(point_count * point_bytes / execution.tile_bytes / parallelism)
        requested = math.ceil(point_count / (max_tile_points or math.inf))
        return max(1, tiles_per_cpu * parallelism, requested)

    sample, valid_count = InputPoints(coordinates=np.empty((0, width))), row_count
    if (tile_count := count_tiles(row_count, cpu_count)) > 1:
        size = get_sample_size(tile_count, width, execution.max_sample_values)
        size = max(size, min(_QUANTIZER_ROWS, execution.max_sample_values // width) * allow_blocks)
        table = _sample(points, size / row_count).toArrow()
        batch = pa.record_batch([c.combine_chunks() for c in table.columns], schema=table.schema)
        sample = _read_valid_points(batch, dimensions, config)
        valid_count = round(row_count * len(sample) / max(len(batch), 1))
        if sample.group is not None and len(sample):
            group_bytes += 2 * int(np.mean([len(key) for key in sample.group]))

    config = choose_search(config, sample, valid_count) if allow_blocks else config
    value_bytes = sample.narrow_coordinates().coordinates.itemsize
    point_bytes = estimate_point_bytes(config, width, value_bytes) + group_bytes
    pair_count, parallelism = estimate_pair_count(sample, valid_count), cpu_count
    if config.quantizer is not None:  # each further tile adds a shuffle of half the rows
        cpu_seconds = pair_count * config.quantizer.seconds_per_pair
        parallelism = max(1, min(cpu_count, int(cpu_seconds / _MIN_BLOCK_TILE_SECONDS)))
    resample = partial(_sample_columns, points, dimensions, row_count, config)
    tile_count = count_tiles(valid_count, parallelism)
    positions = config.compute_positions(sample)
    tree = build_tile_tree(space, positions, sample.group_hash, valid_count, tile_count, resample)

    largest_tile = round(tree.expected_rows.max())
    estimate = Estimate(
        rows=row_count,
        dimensions=dimensions,
        tiles=tree.tile_count,
        largest_tile=largest_tile,
        halo_overhead=tree.halo_overhead,
        worker_bytes=IDLE_WORKER_BYTES + largest_tile * point_bytes,
        warning=_describe_cost(config, tree, dimensions, available_cpus),
    )
    task_rows = min(execution.tile_bytes / point_bytes, valid_count / cpu_count)
    task_of_tile = _assign_tiles_to_tasks(tree.expected_rows, task_rows)
    return ExecutionPlan(
        tree, task_of_tile, cpu_count, point_bytes, estimate, execution, config.quantizer
    )


def _sample(points: DataFrame, fraction: float) -> DataFrame:
    return points.sample(fraction=min(1.0, fraction), seed=_SAMPLE_SEED)


def _read_valid_points(
    batch: pa.RecordBatch, dimensions: int, config: ClusteringConfig
) -> InputPoints:
    points = read_points(batch, dimensions)
    return points.take(config.find_valid(points))


def _sample_columns(
    points: DataFrame,
    dimensions: int,
    row_count: int,
    config: ClusteringConfig,
    columns: np.ndarray,
    size: int,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `columns` of the valid positions among about `size` rows, and their group hashes."""
    names = [f"axis{index}" for index in range(len(columns) + 1)]

    def project(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for sample in (_read_valid_points(batch, dimensions, config) for batch in batches):
            positions = config.space.compute_positions(sample.coordinates)
            hashes = np.zeros(len(sample)) if sample.group_hash is None else sample.group_hash
            yield pa.record_batch([*positions.T[columns], hashes], names=names)

    schema = ", ".join(f"{name} DOUBLE" for name in names)
    values = np.array(map_batches(_sample(points, size / row_count), project, schema).toArrow())
    return values[:, :-1], values[:, -1]


def _assign_tiles_to_tasks(tile_rows: np.ndarray, task_rows: float) -> np.ndarray:
    """Let consecutive small tiles share a task."""
    task_of_tile, task, assigned_rows = [], 0, 0.0
    for row_count in tile_rows:
        if assigned_rows and assigned_rows + row_count > task_rows * 1.1:
            task, assigned_rows = task + 1, 0.0
        assigned_rows += row_count
        task_of_tile.append(task)
    return np.array(task_of_tile)


def _describe_cost(
    config: ClusteringConfig, tree: TileTree, dimensions: int, cpu_count: int
) -> str | None:
    pair_count = float(np.sum(tree.expected_rows**2)) * (1 + tree.halo_overhead) / 2
    if config.quantizer is not None:
        seconds_per_pair = config.quantizer.seconds_per_pair
    elif dimensions > MAX_GRID_DIMENSIONS and tree.halo_overhead >= 1:
        seconds_per_pair = _TREE_SECONDS_PER_AXIS * dimensions
    else:
        return None
    cpu_count = min(cpu_count, tree.tile_count)
    return describe_quadratic_cost(pair_count, pair_count * seconds_per_pair, cpu_count)
