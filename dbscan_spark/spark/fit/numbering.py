"""Number the clusters on Spark, when there are too many vertices for the driver."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.spark.fit.components import find_components
from dbscan_spark.spark.fit.label import (
    LABEL_CHUNKS_SCHEMA,
    make_label_chunks,
)
from dbscan_spark.spark.fit.partition import shuffle_to_tasks
from dbscan_spark.spark.fit.plan import ExecutionPlan
from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.message_codec import read_messages
from dbscan_spark.spark.runtime.udf import map_batches
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import INDEX_BITS, encode_label
from dbscan_spark.tiling.messages import CoreVertices, Edges
from dbscan_spark.tiling.order import make_sort_keys

_GRAPH_SCHEMA = "source BIGINT, target BIGINT, sort_key BINARY, size DOUBLE, became_core BOOLEAN"
_BROADCAST_BYTES_PER_VERTEX = 10  # a broadcast spares the rows a second shuffle


def number_clusters(
    messages: DataFrame,
    vertex_count: int,
    config: ClusteringConfig,
    plan: ExecutionPlan,
    materializer: Materializer,
) -> DataFrame:
    """In: `CoreVertices` and `Edges` messages. The labels equal those of `tiling.merge`."""
    materialize, driver_bytes = materializer.materialize, plan.execution.driver_bytes
    graph = materialize(map_batches(shuffle_to_tasks(messages, plan), _read_graph, _GRAPH_SCHEMA))
    roots = find_components(graph.select("source", "target"), materializer, driver_bytes)
    vertices = graph.selectExpr("source AS vertex", "sort_key", "size", "became_core")
    vertices = vertices.join(roots, "vertex", "left")

    # Most clusters are one vertex without edges. They skip the aggregation and the join below.
    linked = materialize(vertices.where("root IS NOT NULL"))
    isolated = vertices.where("root IS NULL AND sort_key IS NOT NULL").drop("root")
    components = linked.groupBy("root").agg(F.min("sort_key"), F.sum("size"), F.lit(None))
    clusters = isolated.union(components).where(F.col("size") >= config.size_threshold)
    ordered = clusters.orderBy("sort_key").selectExpr("vertex AS root", "became_core")
    ranked = materialize(ordered.zipWithIndex("cluster"))

    flags = linked.groupBy("root", "vertex").agg(F.max("became_core").alias("became_core"))
    ids = ranked.where("became_core IS NULL").drop("became_core")
    labeled = flags.join(ids, "root", "inner").select("vertex", "became_core", "cluster")
    labeled = labeled.union(ranked.where("became_core IS NOT NULL"))
    by_tile = labeled.withColumn("tile", F.shiftright("vertex", INDEX_BITS).cast("int"))
    chunks = map_batches(shuffle_to_tasks(by_tile, plan), _write_chunks, LABEL_CHUNKS_SCHEMA)
    is_small = vertex_count * _BROADCAST_BYTES_PER_VERTEX <= driver_bytes
    chunks = materializer.retain(materialize(chunks))
    return chunks.hint("broadcast" if is_small else "shuffle_hash")


def _read_graph(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield rows of _GRAPH_SCHEMA. A core vertex is an edge to itself, with a sort key."""
    names = ["source", "target", "sort_key", "size", "became_core"]
    for _, body in read_messages(batches):
        if isinstance(body, CoreVertices):
            columns = [body.vertex, body.vertex, _make_sort_keys(body), body.size, body.became_core]
        else:
            assert isinstance(body, Edges)
            no_keys, no_flags = pa.nulls(len(body), pa.binary()), np.zeros(len(body), bool)
            columns = [body.source, body.target, no_keys, body.size, no_flags]
        yield pa.record_batch(columns, names=names)


def _make_sort_keys(vertices: CoreVertices) -> pa.Array:
    """Return bytes that sort as the coordinates do, and then as the groups."""
    ordered = make_sort_keys(vertices.coordinates)
    key_type, buffers = pa.binary(ordered.itemsize), [None, pa.py_buffer(ordered)]
    keys = pa.Array.from_buffers(key_type, len(ordered), buffers).cast("binary")
    if vertices.group is None:
        return keys
    return pc.binary_join_element_wise(keys, pa.array(vertices.group, pa.binary()), b"")


def _write_chunks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    if parts := list(batches):
        table = pa.Table.from_batches(parts)
        labels = encode_label(table["cluster"].to_numpy(), table["became_core"].to_numpy())
        yield make_label_chunks(table["vertex"].to_numpy(), labels)
