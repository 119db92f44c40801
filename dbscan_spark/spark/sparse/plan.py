"""Split sparse rows into tiles, and give each pair of tiles that can hold neighbors a task.

Groups are hashed into *buckets*. A bucket's rows are assigned to its tiles round-robin.
"""

import json
import math
from dataclasses import dataclass

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dbscan_spark.errors import DataError
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.runlog import Estimate
from dbscan_spark.spark.fit.plan import IDLE_WORKER_BYTES
from dbscan_spark.spark.runtime.session import get_cpu_count
from dbscan_spark.spark.sparse.vectors import SparseVectors
from dbscan_spark.tiling.sparse import BYTES_PER_ENTRY


@dataclass(frozen=True)
class SparsePlan:
    tile_counts: np.ndarray  # by bucket
    valid_count: int
    estimate: Estimate

    @property
    def task_offsets(self) -> np.ndarray:
        """The first task of each bucket, and then the task count."""
        return np.append(0, np.cumsum(self.tile_counts * (self.tile_counts + 1) // 2))

    def copy_to_tasks(self, rows: DataFrame) -> DataFrame:
        """In: `vertex` and any `group`. Out: a copy of each row for each task of its tile.

        Each copy has `task`, `is_query` and `is_indexed`. Task i (i + 1) / 2 + j of a bucket
        queries the index of tile j with the rows of tile i >= j.
        """
        bucket = _get_bucket(rows, len(self.tile_counts))

        def look_up(values: np.ndarray) -> Column:
            return F.get(F.from_json(F.lit(json.dumps(values.tolist())), "ARRAY<INT>"), bucket)

        tile_count = look_up(self.tile_counts)
        copies = rows.select(
            "*",
            (F.col("vertex") % tile_count).alias("tile"),
            look_up(self.task_offsets).alias("first_task"),
            F.explode(F.sequence(F.lit(0), tile_count - 1)).alias("other"),
        )
        task = "greatest(tile, other) * (greatest(tile, other) + 1) DIV 2 + least(tile, other)"
        copies = copies.selectExpr(
            *rows.columns,
            f"CAST(first_task + {task} AS INT) AS task",
            "tile >= other AS is_query",
            "tile <= other AS is_indexed",
        )
        return copies.repartitionById(int(self.task_offsets[-1]), "task")


def plan_sparse_tiles(
    vectors: SparseVectors, rows: DataFrame, max_tile_points: int | None, execution: ExecutionConfig
) -> SparsePlan:
    """Count `rows`, which have the columns of `add_group_column`, and check their sizes."""
    is_valid, entry_count = vectors.features.is_valid(), F.array_size(vectors.values) + 1
    totals = [F.count_if(is_valid), F.coalesce(F.sum(F.when(is_valid, entry_count)), F.lit(0))]
    statistics = rows.agg(F.count("*"), F.min(vectors.size), F.max(vectors.size), *totals)
    row_count, min_size, max_size, valid_count, total_entries = statistics.collect()[0]
    if min_size != max_size:
        raise DataError(
            f"column {vectors.features.columns[0]!r} has vectors of inconsistent size, from "
            f"{min_size} "
            f"to {max_size} dimensions; give every row the same number"
        )

    tile_entries = execution.tile_bytes / BYTES_PER_ENTRY / 2  # a task holds two tiles
    cpu_count = min(get_cpu_count(rows.sparkSession), total_entries // execution.min_task_values)
    # k tiles give about k * k / 2 tasks of equal size.
    tile_entries = min(tile_entries, total_entries / max(1, math.ceil((2 * cpu_count) ** 0.5)) + 1)

    def count_tiles(bucket_rows: int, bucket_entries: int) -> int:
        by_rows = bucket_rows / (max_tile_points or math.inf)
        return max(1, min(bucket_rows, math.ceil(max(bucket_entries / tile_entries, by_rows))))

    tile_counts = np.array([count_tiles(valid_count, total_entries)])
    bucket_sizes = np.array([[valid_count, total_entries]])
    if "group" in rows.columns and tile_counts[0] > 1:
        bucket_count = 2 * int(tile_counts[0])  # so that most buckets need only one tile
        bucket_sizes = np.zeros((bucket_count, 2), np.int64)
        for bucket, *sizes in rows.groupBy(_get_bucket(rows, bucket_count)).agg(*totals).collect():
            bucket_sizes[bucket] = sizes
        tile_counts = np.array([count_tiles(*sizes) for sizes in bucket_sizes.tolist()])

    largest_rows, largest_entries = np.ceil(bucket_sizes / tile_counts[:, None]).max(axis=0)
    estimate = Estimate(
        rows=row_count,
        dimensions=max_size or 0,
        tiles=int(tile_counts.sum()),
        largest_tile=int(largest_rows),
        halo_overhead=float(bucket_sizes[:, 0] @ (tile_counts - 1) / max(valid_count, 1)),
        worker_bytes=IDLE_WORKER_BYTES + 2 * int(largest_entries) * BYTES_PER_ENTRY,
    )
    return SparsePlan(tile_counts, valid_count, estimate)


def _get_bucket(rows: DataFrame, bucket_count: int) -> Column:
    if "group" not in rows.columns:
        return F.lit(0)
    return F.pmod(F.xxhash64("group"), bucket_count).cast("int")
