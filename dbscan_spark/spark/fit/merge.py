"""Step 4: resolve the boundary points, join local clusters, and give each vertex a global label.

The exchange and the numbering each run on the driver if their input is small, and else on Spark.
"""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.runlog import ExecutionPath
from dbscan_spark.spark.fit.cluster import ClusteredTiles
from dbscan_spark.spark.fit.label import broadcast_labels
from dbscan_spark.spark.fit.numbering import number_clusters
from dbscan_spark.spark.fit.partition import shuffle_messages
from dbscan_spark.spark.fit.plan import ExecutionPlan
from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.message_codec import (
    collect_messages,
    map_to_messages,
    read_messages,
)
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.halo import Round
from dbscan_spark.tiling.merge import make_exchange, merge_tiles
from dbscan_spark.tiling.messages import (
    BoundaryPoints,
    CoreVertices,
    Message,
    MessageReader,
    PairedPoints,
    TileCounts,
    gather,
)
from dbscan_spark.tiling.pair_exchange import PairExchange

_MIN_TASK_BYTES = 8 << 20  # of messages; fewer are not worth a task
_DRIVER_THREADS = 4


def merge_clusters(
    clustered: ClusteredTiles,
    config: ClusteringConfig,
    plan: ExecutionPlan,
    materializer: Materializer,
    path: ExecutionPath,
) -> DataFrame:
    """Return the global labels as LABEL_CHUNKS_SCHEMA, and record in `path` where each part ran."""
    messages, message_bytes = clustered.collected, clustered.sum_reports("message_bytes")
    config = replace(config, quantizer=plan.quantizer)
    exchange = make_exchange(config, plan.tree, messages, plan.capacity // 2 + 1)
    path.halo_exchange = path.numbering = "driver"
    if message_bytes > plan.collect_limit:
        path.halo_exchange = "spark"
        exchanged_bytes = message_bytes * (1 + plan.tree.halo_overhead)
        task_count = max(plan.cpu_count, exchanged_bytes / _MIN_TASK_BYTES)
        plan = plan.coalesce_tasks(int(plan.task_count / task_count))
        boundaries = clustered.messages.where(F.col("type_id") == BoundaryPoints.type_id)
        if isinstance(exchange, PairExchange):
            exchanged = _exchange_pairs(exchange, boundaries, plan, materializer)
        else:
            exchanged = boundaries
            for halo_round in exchange.rounds:
                exchanged = run_round_on_spark(halo_round, exchanged, plan)
        graph = clustered.messages.where(F.col("type_id") == CoreVertices.type_id).union(exchanged)
        counts = gather(messages, TileCounts)
        vertex_count = 0 if counts is None else int(counts.vertex_count.sum())
        if vertex_count * plan.point_bytes / 3 > plan.execution.driver_bytes:
            path.numbering = "spark"
            return number_clusters(graph, vertex_count, config, plan, materializer)
        messages = [m for m in messages if m.body.is_summary] + collect_messages(graph)
    elif clustered.sum_reports("exceeds_collect_limit"):
        messages = messages + collect_messages(clustered.messages.where("NOT for_driver"))
    with ThreadPoolExecutor(_DRIVER_THREADS) as pool:
        return broadcast_labels(
            clustered.rows.sparkSession, merge_tiles(exchange, messages, pool.map)
        )


def _exchange_pairs(
    exchange: PairExchange, boundaries: DataFrame, plan: ExecutionPlan, materializer: Materializer
) -> DataFrame:
    """Run the rounds of `exchange`. The JVM copies each boundary's payloads to its recipients."""
    recipients = [exchange.list_recipients(tile) for tile in range(plan.tree.tile_count)]
    recipients_of_tile = F.from_json(F.lit(json.dumps(recipients)), "ARRAY<ARRAY<INT>>")
    paired = boundaries.select(
        F.explode(recipients_of_tile[F.col("tile")]).alias("tile"),
        F.lit(PairedPoints.type_id).alias("type_id"),
        "for_driver",
        "payload",
    )
    # The pairs that a tile defers depend on its BLAS, so attempts of a task must not be mixed.
    compared = materializer.materialize(
        run_round_on_spark(exchange.compare_tiles, boundaries.union(paired), plan)
    )
    resolved = run_round_on_spark(exchange.resolve_cores, boundaries.union(compared), plan)
    return run_round_on_spark(exchange.link_neighbors, resolved, plan)


def run_round_on_spark(halo_round: Round, messages: DataFrame, plan: ExecutionPlan) -> DataFrame:
    """Deliver `messages`, and return those that their recipients send. Lazy."""

    def run_tiles(batches: Iterator[pa.RecordBatch]) -> Iterator[Message]:
        for tile, incoming in groupby(read_messages(batches), lambda message: message.tile):
            yield from halo_round(tile, MessageReader(incoming))

    max_bytes = plan.execution.message_bytes
    return map_to_messages(shuffle_messages(messages, plan), run_tiles, max_bytes)
