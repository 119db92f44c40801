"""Link the cores, attach the border vertices and number the clusters.

If a worker can hold the state of every vertex, each task contracts its pairs to at most one for
each vertex, and one task merges those. Otherwise each step is a Spark query.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.kernel.pair_links import PairLinker
from dbscan_spark.kernel.weights import get_fixed_point_threshold
from dbscan_spark.runlog import ExecutionPath, RunLog
from dbscan_spark.spark.fit.components import find_components
from dbscan_spark.spark.fit.label import (
    LABEL_CHUNKS_SCHEMA,
    label_rows,
    make_label_chunks,
)
from dbscan_spark.spark.graph.cores import find_cores, get_core_flags, read_weights
from dbscan_spark.spark.graph.pairs import (
    BATCH_PAIRS,
    PackedGraph,
    Pairs,
    VertexWeights,
    read_pairs,
)
from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.message_codec import map_to_messages, read_messages
from dbscan_spark.spark.runtime.session import get_cpu_count
from dbscan_spark.spark.runtime.steps import run_step
from dbscan_spark.spark.runtime.udf import map_batches
from dbscan_spark.tiling.labels import FLAG_BITS, INVALID, encode_label
from dbscan_spark.tiling.messages import Message

_WORKER_BYTES_PER_VERTEX = 20
_BROADCAST_BYTES_PER_VERTEX = 10


def cluster_graph(
    graph: PackedGraph,
    min_samples: int,
    min_cluster_size: int,
    materializer: Materializer,
    log: RunLog,
) -> DataFrame:
    """Out: c0, c1, ..., `cluster`: bigint, `point_type`. A `min_cluster_size` of 0 keeps all."""
    spark = graph.rows.sparkSession
    cpu_count = get_cpu_count(spark)
    with run_step(spark, log, "cores"):
        core_bits = find_cores(graph, min_samples, cpu_count)
    with run_step(spark, log, "merge"):
        label_chunks = _find_clusters(
            graph, core_bits, min_cluster_size, cpu_count, materializer, log.path
        )
    log.path.materialization = materializer.storage
    vertex = F.expr(f"IF(vertex < {graph.vertex_count}, vertex, {INVALID})")
    local_label = F.shiftleft(vertex, FLAG_BITS)
    rows = materializer.retain(graph.rows).withColumn("local_label", local_label).drop("vertex")
    return label_rows(rows, label_chunks)


def _find_clusters(
    graph: PackedGraph,
    core_bits: np.ndarray,
    min_cluster_size: int,
    cpu_count: int,
    materializer: Materializer,
    path: ExecutionPath,
) -> DataFrame:
    """Return the labels for `label_rows`. `path` records a numbering by queries."""
    if graph.vertex_count * _WORKER_BYTES_PER_VERTEX > graph.execution.tile_bytes:
        path.numbering = "spark"
        return _label_with_joins(graph, core_bits, min_cluster_size, materializer)
    chunks = _label_in_one_task(graph, core_bits, min_cluster_size, cpu_count)
    chunks = materializer.retain(materializer.materialize(chunks))
    is_small = graph.vertex_count * _BROADCAST_BYTES_PER_VERTEX <= graph.execution.driver_bytes
    return chunks.hint("broadcast" if is_small else "shuffle_hash")


def _label_in_one_task(
    graph: PackedGraph, core_bits: np.ndarray, min_cluster_size: int, cpu_count: int
) -> DataFrame:
    """Out: LABEL_CHUNKS_SCHEMA. Lazy."""
    vertex_count, max_bytes = graph.vertex_count, graph.execution.message_bytes
    starts = range(0, vertex_count, BATCH_PAIRS)

    def contract_pairs(batches: Iterator[pa.RecordBatch]) -> Iterator[Message]:
        linker = PairLinker(np.unpackbits(core_bits, count=vertex_count).view(bool))
        for pairs in read_pairs(batches):
            linker.add_pairs(**pairs.columns)
        for start in starts:
            source, target, distance = linker.extract_pairs(start, start + BATCH_PAIRS)
            yield Message(0, Pairs(source=source, target=target, distance=distance))

    def send_sizes(batches: Iterator[pa.RecordBatch]) -> Iterator[Message]:
        return (Message(0, sizes) for sizes in read_weights(batches, min_cluster_size))

    def write_labels(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        is_core = np.unpackbits(core_bits, count=vertex_count).view(bool)
        linker, size = PairLinker(is_core), np.zeros(vertex_count) if min_cluster_size else None
        for _, body in read_messages(batches):
            if isinstance(body, Pairs):
                linker.add_pairs(**body.columns)
            elif isinstance(body, VertexWeights) and size is not None:
                size[body.vertex] = body.weight
        cluster = linker.number_clusters(size, get_fixed_point_threshold(min_cluster_size))
        for start in starts:
            vertices = np.arange(start, min(start + BATCH_PAIRS, vertex_count))
            labels = encode_label(cluster[vertices].astype(np.int64), is_core[vertices])
            yield make_label_chunks(vertices, labels)

    messages = graph.pairs
    # A task may send a pair for each vertex, so it is worth running only if it reads more.
    task_pairs = max(2 * vertex_count, graph.execution.min_task_values)
    if (task_count := min(cpu_count, graph.pair_count // task_pairs)) > 1:
        messages = map_to_messages(messages.coalesce(task_count), contract_pairs, max_bytes)
    # Without any message the last task would not start, although isolated vertices may be core.
    sizes = graph.vertices if min_cluster_size else graph.vertices.where("vertex = 0")
    messages = messages.union(map_to_messages(sizes, send_sizes, max_bytes))
    return map_batches(messages.repartition(1), write_labels, LABEL_CHUNKS_SCHEMA)


def _label_with_joins(
    graph: PackedGraph, core_bits: np.ndarray, min_cluster_size: int, materializer: Materializer
) -> DataFrame:
    """Out, materialized and retained: `vertex` and `global_label` of the vertices in clusters."""
    links = map_batches(graph.pairs, partial(_select_links, core_bits), "source LONG, target LONG")
    roots = find_components(links, materializer, graph.execution.driver_bytes)
    candidates = map_batches(
        graph.pairs, partial(_select_borders, core_bits), "vertex LONG, core LONG, distance DOUBLE"
    )
    nearest = candidates.groupBy("vertex").agg(F.expr("min(struct(distance, core)).core AS core"))
    vertices = map_batches(
        graph.vertices,
        partial(_describe_vertices, core_bits, min_cluster_size),
        "vertex LONG, is_core BOOLEAN, size DOUBLE",
    )
    members = (
        vertices.join(nearest, "vertex", "left")
        .withColumn("core", F.expr("IF(is_core, vertex, core)"))
        .where("core IS NOT NULL")
        .join(roots.toDF("core", "root"), "core", "left")
        .selectExpr("vertex", "is_core", "size", "coalesce(root, core) AS root")
    )
    members = materializer.materialize(members)
    clusters = members.groupBy("root").agg(
        F.expr("min(IF(is_core, vertex, NULL)) AS first_core"), F.sum("size").alias("size")
    )
    clusters = clusters.where(F.col("size") >= get_fixed_point_threshold(min_cluster_size))
    ids = clusters.orderBy("first_core").select("root").zipWithIndex("cluster")
    labels = members.join(materializer.materialize(ids), "root", "inner").selectExpr(
        "vertex", f"shiftleft(cluster, {FLAG_BITS}) | CAST(is_core AS INT) AS global_label"
    )
    return materializer.retain(materializer.materialize(labels))


def _select_links(
    core_bits: np.ndarray, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for pairs in read_pairs(batches):
        ends = np.stack([pairs.source, pairs.target], dtype=np.int64)
        source, target = ends[:, get_core_flags(core_bits, ends).all(axis=0)]
        yield pa.record_batch({"source": source, "target": target})


def _select_borders(
    core_bits: np.ndarray, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for pairs in read_pairs(batches):
        ends = np.stack([pairs.source, pairs.target], dtype=np.int64)
        is_core = get_core_flags(core_bits, ends)
        is_mixed = is_core[0] != is_core[1]
        vertex, core = np.where(is_core[0], ends[::-1], ends)[:, is_mixed]
        yield pa.record_batch(
            {"vertex": vertex, "core": core, "distance": pairs.distance[is_mixed]}
        )


def _describe_vertices(
    core_bits: np.ndarray, min_cluster_size: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for sizes in read_weights(batches, min_cluster_size):
        is_core = get_core_flags(core_bits, sizes.vertex)
        yield pa.record_batch({"vertex": sizes.vertex, "is_core": is_core, "size": sizes.weight})
