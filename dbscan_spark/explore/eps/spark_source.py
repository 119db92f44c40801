"""The `PointSource` of a Spark DataFrame."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from dbscan_spark.explore.coordinates import (
    combine_batches,
    read_coordinates,
    select_coordinates,
    tune_batches,
)
from dbscan_spark.explore.eps.analytic import convert_bounds_to_ranges
from dbscan_spark.explore.eps.k_distance import bin_neighbors
from dbscan_spark.explore.eps.sample import Neighborhood, PointFilter, Sample, Statistics
from dbscan_spark.kernel.weights import get_fixed_point_scale, get_fixed_point_threshold
from dbscan_spark.metrics import embed
from dbscan_spark.params import Params
from dbscan_spark.spark.features.features import MAX_SCALAR_DIMENSIONS, Features
from dbscan_spark.spark.features.points import read_points
from dbscan_spark.spark.runtime.udf import map_batches
from dbscan_spark.tiling.batch import Points


class SparkSource:
    def __init__(self, params: Params, features: Features) -> None:
        time_radius = features.get_time_radius(params.time_eps)
        if not features.dimensions or features.time_is_integer:
            features, _ = features.infer_dimensions()
        self.neighborhood = Neighborhood(features.metric, params.min_samples, time_radius)
        self.dimensions = features.dimensions
        optional = {"group": features.group, "time": features.time, "weight": features.weight}
        named = select_coordinates(features) | {n: c for n, c in optional.items() if c is not None}
        rows = features.rows.select(
            features.is_valid().alias("is_valid"), *(c.alias(name) for name, c in named.items())
        )
        self._key_names = [name for name in named if name != "weight"]  # of a distinct point
        self._points = rows.where("is_valid").drop("is_valid")
        self.statistics, invalid_count = self._collect_statistics(rows)
        if invalid_count and params.on_invalid == "error":
            features.raise_for_invalid_rows()

    def sample_points(self, fraction: float) -> Sample:
        is_sampled = F.xxhash64(*self._key_names) / 2.0**64 + 0.5 <= fraction
        return self._collect_distinct(self._points.where(is_sampled))

    def filter_points(self, is_selected: PointFilter) -> Sample:
        dimensions = self.dimensions

        def filter_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in combine_batches(batches):
                yield batch.filter(is_selected(read_points(batch, dimensions)))

        with tune_batches(self._points, dimensions):
            selected = map_batches(self._points, filter_batches, self._points.schema)
            return self._collect_distinct(selected)

    def compute_k_distances(self, queries: Points) -> np.ndarray:
        neighborhood, dimensions = self.neighborhood, self.dimensions

        def search_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            chunks = (read_points(batch, dimensions) for batch in combine_batches(batches))
            table = bin_neighbors(neighborhood, queries, chunks)
            yield pa.record_batch({name: table[name].to_numpy() for name in table})

        schema = "query long, distance double, weight double"
        bins = map_batches(self._points, search_partition, schema)
        total_weight = F.sum("weight").over(Window.partitionBy("query").orderBy("distance"))
        is_core = total_weight >= get_fixed_point_threshold(neighborhood.min_samples)
        core_bins = bins.withColumn("is_core", is_core).where("is_core")
        distances = np.full(len(queries), np.inf)
        with tune_batches(self._points, dimensions):
            for query, distance in core_bins.groupBy("query").min("distance").collect():
                distances[query] = distance
        return distances

    def _collect_distinct(self, points: DataFrame) -> Sample:
        limit = self.neighborhood.max_weight
        scale, weight = get_fixed_point_scale(limit), F.count("*").cast("double")
        if "weight" in points.columns:  # as `to_fixed_point`, so that the sum is exact
            weight = F.sum(F.ceil(F.least("weight", F.lit(limit)) * scale).cast("double")) / scale
        table = points.groupBy(*self._key_names).agg(
            F.least(weight, F.lit(limit)).alias("weight"), F.count("*").alias("row_count")
        )
        collected = table.toArrow()
        batch = pa.record_batch(
            {name: collected[name].combine_chunks() for name in collected.column_names}
        )
        return Sample.select(
            read_points(batch, self.dimensions),
            slice(None),
            row_count=batch["row_count"].to_numpy(),
        )

    def _collect_statistics(self, rows: DataFrame) -> tuple[Statistics, int]:
        """Return the statistics and the number of invalid rows."""
        is_valid, metric = F.col("is_valid"), self.neighborhood.metric
        needs_numpy = metric == "cosine" or self.dimensions > MAX_SCALAR_DIMENSIONS
        axes = [] if needs_numpy else [F.col(f"x{axis}") for axis in range(self.dimensions)]
        if metric == "haversine":
            axes += [F.when(axes[1] >= 0, axes[1]), F.when(axes[1] < 0, axes[1])]
        invalid_count, *counts, low, high = rows.agg(
            F.count_if(~is_valid),
            F.count_if(is_valid),
            F.approx_count_distinct(F.when(is_valid, F.xxhash64(*self._key_names))),
            F.sum(F.when(is_valid, F.col("weight") if "weight" in rows.columns else 1)),
            *(F.array(*(bound(F.when(is_valid, a)) for a in axes)) for bound in (F.min, F.max)),
        ).collect()[0]
        if needs_numpy:
            return Statistics._make([*counts, self._collect_embedded_ranges()]), invalid_count
        ranges = convert_bounds_to_ranges(metric, low, high)
        return Statistics._make([*counts, ranges]), invalid_count

    def _collect_embedded_ranges(self) -> np.ndarray:
        metric, dimensions = self.neighborhood.metric, self.dimensions

        def find_bounds(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                positions = embed(metric, read_coordinates(batch, dimensions))
                low, high = positions.min(axis=0), positions.max(axis=0)
                yield pa.record_batch({"axis": np.arange(dimensions), "low": low, "high": high})

        bounds = map_batches(self._points, find_bounds, "axis long, low double, high double")
        ranges = bounds.groupBy("axis").agg(F.max("high") - F.min("low")).collect()
        return np.array([value for _, value in sorted(ranges)])
