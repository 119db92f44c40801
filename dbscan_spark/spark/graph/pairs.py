"""The graph as packed messages, so that Spark handles each pair as a row only once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.message_codec import (
    collect_messages,
    map_to_messages,
    read_messages,
)
from dbscan_spark.tiling.batch import rebatch
from dbscan_spark.tiling.messages import Message, MessageBody, gather

MAX_VERTEX_COUNT = 2**31 - 1
BATCH_PAIRS = 1 << 19


@dataclass(frozen=True, kw_only=True)
class VertexWeights(MessageBody, type_id=60):
    vertex: np.ndarray
    weight: np.ndarray  # fixed-point


@dataclass(frozen=True, kw_only=True)
class Pairs(MessageBody, type_id=61):
    """Neighbors, which may be repeated or reversed."""

    source: np.ndarray  # int32
    target: np.ndarray
    distance: np.ndarray


@dataclass(frozen=True, kw_only=True)
class PairCounts(MessageBody, type_id=62):
    is_summary = True

    pair_count: np.ndarray
    invalid_count: np.ndarray


@dataclass(frozen=True)
class PackedGraph:
    pairs: DataFrame  # `Pairs` messages
    pair_count: int
    invalid_count: int  # of the pairs that were left out
    rows: DataFrame  # materialized: c0, c1, ... and `vertex`: bigint
    vertex_count: int  # a row with this `vertex` or a larger one is invalid
    weight: Column | None  # a double over `rows`
    execution: ExecutionConfig

    @property
    def has_weights(self) -> bool:
        return self.weight is not None

    @property
    def vertices(self) -> DataFrame:
        """`vertex` and `weight`."""
        weight = F.lit(1.0) if self.weight is None else self.weight
        rows = self.rows.where(F.col("vertex") < self.vertex_count)
        return rows.select("vertex", weight.alias("weight"))


def pack_graph(
    neighbors: DataFrame,
    rows: DataFrame,
    vertex_count: int,
    weight: Column | None,
    execution: ExecutionConfig,
    materializer: Materializer,
) -> PackedGraph:
    """Evaluate `neighbors` once. In: `source`, `target`: int, `distance`; invalid if source < 0."""
    messages = map_to_messages(neighbors, _pack_pairs, execution.message_bytes)
    messages = materializer.materialize(messages)
    counts = gather(collect_messages(messages.where("for_driver")), PairCounts)
    return PackedGraph(
        pairs=messages.where(F.col("type_id") == Pairs.type_id),
        pair_count=0 if counts is None else int(counts.pair_count.sum()),
        invalid_count=0 if counts is None else int(counts.invalid_count.sum()),
        rows=rows,
        weight=weight,
        vertex_count=vertex_count,
        execution=execution,
    )


def read_pairs(batches: Iterable[pa.RecordBatch]) -> Iterator[Pairs]:
    """Deserialize `Pairs` messages into batches of at most BATCH_PAIRS."""
    bodies = (body for _, body in read_messages(batches) if isinstance(body, Pairs))
    return rebatch(bodies, BATCH_PAIRS)


def _pack_pairs(batches: Iterator[pa.RecordBatch]) -> Iterator[Message]:
    to_numpy = partial(pa.Array.to_numpy, zero_copy_only=False)
    parts = (Pairs(**{name: to_numpy(b[name]) for name in b.schema.names}) for b in batches)
    pair_count = invalid_count = 0
    for pairs in rebatch(parts, BATCH_PAIRS):
        invalid_count += int(np.count_nonzero(pairs.source < 0))
        is_needed = (pairs.source >= 0) & (pairs.source != pairs.target)
        pair_count += int(np.count_nonzero(is_needed))
        yield Message(0, pairs if is_needed.all() else pairs.take(is_needed))
    counts = PairCounts(pair_count=np.array([pair_count]), invalid_count=np.array([invalid_count]))
    yield Message(0, counts)
