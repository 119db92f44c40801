"""Summarize each cluster without gathering its rows in one task."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.explore.labelled import CachedSegments, LabelledRows, SegmentEncoder
from dbscan_spark.explore.segments import concatenate_by_cluster
from dbscan_spark.explore.summary.aggregator import Aggregator
from dbscan_spark.explore.summary.columns import list_measures, make_mixed_keys_error, rename_keys
from dbscan_spark.spark.features.features import Features
from dbscan_spark.spark.runtime.materialize import Materializer, Scratch
from dbscan_spark.spark.runtime.udf import map_batches

_MAX_BROADCAST_BYTES = 32 * 2**20
_SUMMARY_SCHEMA = (
    "cluster long, size long, core_points long, weight double, centroid array<double>, "
    "min array<double>, max array<double>, radius double, nearest array<double>, hull string"
)


type _Step = Callable[[pa.RecordBatch], dict[str, Any]]


class _ClusterTotals(NamedTuple):
    cluster_count: int
    invalid_count: int
    # Like `_map_columns`, but the step also gets the `totals` of each row's cluster.
    map_columns: Callable[[DataFrame, _Step, str], DataFrame]


def summarize_rows(
    source: LabelledRows, time: str | None, scratch: Scratch, cluster_col: str
) -> DataFrame:
    with source.cache_segments(make_summary_encoder(source), members_only=True) as segments:
        return summarize_segments(source, segments, time, scratch, cluster_col)


def make_summary_encoder(source: LabelledRows) -> SegmentEncoder:
    aggregator = _make_aggregator(source)
    total_bytes = aggregator.totals_dtype.itemsize
    return SegmentEncoder(aggregator.pack_chunk, {"totals": "binary"}, total_bytes, "points")


def summarize_segments(
    source: LabelledRows,
    segments: CachedSegments,
    time: str | None,
    scratch: Scratch,
    cluster_col: str,
) -> DataFrame:
    """Summarize the output of `make_summary_encoder`. The result does not depend on its cache."""
    features, aggregator = source.features, _make_aggregator(source)
    members = segments.rows.where("cluster >= 0")
    with Materializer(features.rows.sparkSession, scratch) as materializer:
        if segments.totals is None:
            totals = _merge_totals_on_spark(aggregator, members, materializer)
        else:
            totals = _merge_totals_on_driver(aggregator, segments.totals)
        source.validate_invalid_count(totals.invalid_count)

        points, schema = members.selectExpr("cluster", "points"), "cluster long, points binary"
        candidates = totals.map_columns(points, aggregator.select_candidates, schema)
        candidates = _concatenate(candidates, "points")
        summary = totals.map_columns(candidates, aggregator.describe_clusters, _SUMMARY_SCHEMA)
        if features.keys or time is not None:
            summary = summary.join(_aggregate_keys_and_time(source, time), "cluster", "inner")
        # Sorting samples its input first, which would otherwise compute the summary twice.
        summary = materializer.retain(materializer.materialize(summary))
        if features.keys and summary.count() != totals.cluster_count:
            raise make_mixed_keys_error(list(features.keys))
        if segments.totals is not None:
            summary = summary.coalesce(1)  # one partition is sorted without a sample or a shuffle
        return _select_output(summary.orderBy("cluster"), features, cluster_col)


def _make_aggregator(source: LabelledRows) -> Aggregator:
    features = source.features
    return Aggregator(features.metric, features.dimensions, source.is_latitude_first)


def _merge_totals_on_driver(aggregator: Aggregator, segments: pa.Table) -> _ClusterTotals:
    members = segments.select(["cluster", "totals"]).filter(pc.field("cluster") >= 0)
    if not len(members):
        return _ClusterTotals(0, 0, _map_columns)
    merged = aggregator.merge_totals(concatenate_by_cluster(members, "totals"))
    clusters, totals = merged["cluster"].to_numpy(), merged["totals"]

    def map_columns(rows: DataFrame, step: _Step, schema: str) -> DataFrame:
        return _map_columns(rows, partial(_apply_with_totals, step, clusters, totals), schema)

    return _ClusterTotals(len(clusters), int(merged["invalid_count"].sum()), map_columns)


def _apply_with_totals(
    step: _Step, clusters: np.ndarray, totals: pa.Array, batch: pa.RecordBatch
) -> dict[str, Any]:
    indexes = clusters.searchsorted(batch["cluster"].to_numpy())
    return step(batch.append_column("totals", totals.take(indexes)))


def _merge_totals_on_spark(
    aggregator: Aggregator, members: DataFrame, materializer: Materializer
) -> _ClusterTotals:
    schema = "cluster long, totals binary, invalid_count long"
    totals = _map_columns(_concatenate(members, "totals"), aggregator.merge_totals, schema)
    totals = materializer.materialize(totals)
    cluster_count, invalid_count = totals.agg(F.count("*"), F.sum("invalid_count")).collect()[0]
    if cluster_count * aggregator.totals_dtype.itemsize <= _MAX_BROADCAST_BYTES:
        totals = F.broadcast(totals)

    def map_columns(rows: DataFrame, step: _Step, schema: str) -> DataFrame:
        return _map_columns(rows.join(totals, "cluster", "inner"), step, schema)

    return _ClusterTotals(cluster_count, invalid_count or 0, map_columns)


def _concatenate(segments: DataFrame, name: str) -> DataFrame:
    return segments.groupBy("cluster").agg(F.listagg(name).alias(name))


def _map_columns(rows: DataFrame, step: _Step, schema: str) -> DataFrame:
    return map_batches(
        rows, lambda batches: (pa.record_batch(step(b)) for b in batches if len(b)), schema
    )


def _aggregate_keys_and_time(source: LabelledRows, time: str | None) -> DataFrame:
    """Return cluster, key0, key1, ... and the time columns. The JVM keeps their types exact."""
    features = source.features
    keys = [key.alias(f"key{index}") for index, key in enumerate(features.keys.values())]
    members = features.rows.where(source.cluster >= 0)
    if time is None or features.raw_time is None:
        return members.select(source.cluster.alias("cluster"), *keys).distinct()
    column, numeric = features.get_column(time), features.raw_time
    if features.time_is_integer:
        numeric = numeric.cast("decimal(20, 0)")  # a double would round epoch nanoseconds
    duration = (F.max(numeric) - F.min(numeric)).cast("double")
    return members.groupBy(source.cluster.alias("cluster"), *keys).agg(
        F.min(column).alias("first_time"),
        F.max(column).alias("last_time"),
        (duration / 1e6 if features.time_is_timestamp else duration).alias("duration"),
    )


def _select_output(summary: DataFrame, features: Features, cluster_col: str) -> DataFrame:
    """Select the documented columns, with the user's names."""
    names = features.columns if features.scalars else []
    measures = list_measures(
        names, features.dimensions, features.weight is not None, features.time is not None
    )
    values = [F.col(f) if axis is None else F.col(f)[axis] for f, axis in measures.values()]
    keys = [f"key{index}" for index in range(len(features.keys))]
    key_names = rename_keys([cluster_col, *features.keys], list(measures))
    return summary.select("cluster", *keys, *values).toDF(*key_names, *measures)
