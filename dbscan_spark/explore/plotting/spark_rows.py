"""The `PlotRows` of a Spark DataFrame."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.explore.chunk import UNLABELLED
from dbscan_spark.explore.labelled import LabelledRows, SegmentEncoder
from dbscan_spark.explore.plotting.raster import PixelCounter
from dbscan_spark.explore.plotting.rows import (
    COUNTS,
    HIGH,
    LOW,
    SUMS,
    ChunkPacker,
    list_sizes,
    select_largest_clusters,
)
from dbscan_spark.spark.runtime.session import get_cpu_count
from dbscan_spark.spark.runtime.udf import map_batches

_TOTAL_TYPES = dict.fromkeys(COUNTS, "long") | dict.fromkeys([*SUMS, *LOW, *HIGH], "double")
_AGGREGATES = dict.fromkeys([*COUNTS, *SUMS], "sum") | dict.fromkeys(LOW, "min")
_AGGREGATES |= dict.fromkeys(HIGH, "max")
_MAX_RASTER_TASK_ROWS = 50_000_000
_MAX_DRIVER_RASTERS = 8


class SparkRows:
    """Within `pack_rows`, `segments` also has the output of `other_encoders`."""

    def __init__(self, source: LabelledRows, *other_encoders: SegmentEncoder) -> None:
        features, self._other_encoders = source.features, other_encoders
        self._source, self.metric, self.key_names = source, features.metric, list(features.keys)
        self.axis_names = features.columns
        if features.scalars is None:
            self.axis_names = [f"{features.columns[0]}[{i}]" for i in range(features.dimensions)]

    def sample_points(self, count: int) -> np.ndarray:
        features = self._source.features
        vectors = features.rows.where(features.is_valid()).select(features.vector.alias("vector"))
        rows = vectors.orderBy(F.xxhash64("vector")).limit(count).collect()
        return np.array([row[0] for row in rows])

    @contextmanager
    def pack_rows(self, pack: ChunkPacker) -> Iterator[pd.DataFrame]:
        encoder = SegmentEncoder(pack, _TOTAL_TYPES, 8 * len(_TOTAL_TYPES), "positions")
        with self._source.cache_segments(encoder, *self._other_encoders) as self.segments:
            if (totals := self.segments.totals) is None:
                sizes = self._aggregate_on_spark()
            else:
                by_cluster = (
                    totals.select(["cluster", *_TOTAL_TYPES]).to_pandas().groupby("cluster")
                )
                self._totals = by_cluster.agg(_AGGREGATES).reset_index()
                sizes = list_sizes(self._totals)
            invalid_counts = sizes["invalid_count"][sizes["label"] != UNLABELLED]
            self._source.validate_invalid_count(int(invalid_counts.sum()))
            self._row_count = int(sizes["size"] @ sizes["cluster_count"])
            yield sizes

    def _aggregate_on_spark(self) -> pd.DataFrame:
        columns = {
            name: F.expr(f"{function}({name}) AS {name}") for name, function in _AGGREGATES.items()
        }
        by_cluster = self.segments.rows.replace(np.nan, None, LOW + HIGH).groupBy("cluster")
        self._clusters = by_cluster.agg(*columns.values())
        # n rows form at most sqrt(2n) distinct cluster sizes, so this table is small.
        by_size = self._clusters.groupBy(F.least("cluster", F.lit(0)).alias("label"), "size")
        totals = (column for name, column in columns.items() if name != "size")
        return by_size.agg(F.count("*").alias("cluster_count"), *totals).toArrow().to_pandas()

    def collect_largest_clusters(self, count: int) -> list[dict[str, Any]]:
        source, features = self._source, self._source.features
        if self.segments.totals is None:
            ordered = self._clusters.where("cluster >= 0").orderBy(F.desc("size"), "cluster")
            rows: list[dict[str, Any]] = [
                dict(row.asDict(), keys=[]) for row in ordered.limit(count).collect()
            ]
        else:
            rows = select_largest_clusters(self._totals, count)
        largest = {row["cluster"]: row for row in rows}
        if features.keys and largest:
            members = features.rows.where(source.cluster.isin(list(largest)))
            keys = (F.min(key.cast("string")) for key in features.keys.values())
            for cluster, *values in members.groupBy(source.cluster).agg(*keys).collect():
                largest[cluster]["keys"] = values
        return list(largest.values())

    def collect_points(self) -> pa.Table:
        return self._select_positions().toArrow()

    def aggregate_pixels(self, count_pixels: PixelCounter) -> pa.Table:
        # Each task returns up to a whole raster, one row for each pixel, so fewer tasks cost less.
        rows = self._select_positions()
        task_count = get_cpu_count(rows.sparkSession) + self._row_count // _MAX_RASTER_TASK_ROWS
        schema = "pixel long, size long, cluster long"
        counts = map_batches(rows.coalesce(task_count), count_pixels, schema)
        if task_count > _MAX_DRIVER_RASTERS:
            counts = counts.groupBy("pixel").agg(F.sum("size"), F.max("cluster"))
        return counts.toArrow()

    def _select_positions(self) -> DataFrame:
        labelled = self.segments.rows.where(f"cluster != {UNLABELLED}")
        return labelled.selectExpr("cluster", "positions")
