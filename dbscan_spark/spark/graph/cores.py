"""Find the core vertices: send each pair to the tasks that own its ends, and sum weights there.

Tasks own runs of 8 vertices in turn, so each fills whole bytes of the mask of cores. A task streams
its input and holds only the distinct neighbors of vertices that are not yet core, so the degree of
a hub does not affect its memory.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from dbscan_spark.kernel.weights import (
    get_fixed_point_scale,
    get_fixed_point_threshold,
    to_fixed_point,
)
from dbscan_spark.spark.graph.pairs import BATCH_PAIRS, PackedGraph, VertexWeights, read_pairs
from dbscan_spark.spark.runtime.message_codec import map_to_messages, read_messages
from dbscan_spark.spark.runtime.udf import map_batches
from dbscan_spark.tiling.batch import group_indexes, rebatch
from dbscan_spark.tiling.messages import Message, MessageBody, MessageReader

_BYTES_PER_HELD_PAIR = 64


@dataclass(frozen=True, kw_only=True)
class Neighbors(MessageBody, type_id=63):
    """Vertices of the recipient, each with a neighbor."""

    vertex: np.ndarray
    neighbor: np.ndarray
    weight: np.ndarray | None = None  # of the neighbor, in fixed point


def find_cores(graph: PackedGraph, min_samples: int, cpu_count: int) -> np.ndarray:
    """Return the mask of the core vertices, as `np.packbits` gives it."""
    byte_count = math.ceil(graph.vertex_count / 8)
    if min_samples == 1 and not graph.has_weights:
        return np.full(byte_count, 255, np.uint8)
    held_count = 2 * graph.pair_count
    if not graph.has_weights:
        held_count = min(held_count, graph.vertex_count * min_samples)
    held_bytes = (held_count + graph.vertex_count) * _BYTES_PER_HELD_PAIR
    task_count = max(
        math.ceil(held_bytes / graph.execution.tile_bytes),
        min(cpu_count, graph.pair_count // BATCH_PAIRS + 1),
    )
    counter = _CoreCounter(min_samples, byte_count, task_count)
    max_bytes = graph.execution.message_bytes

    def shuffle(messages: DataFrame) -> DataFrame:
        shuffled = messages.repartitionById(task_count, "tile")
        return shuffled.sortWithinPartitions("type_id") if graph.has_weights else shuffled

    messages = map_to_messages(graph.pairs, counter.send_pairs, max_bytes)
    if graph.has_weights:
        weights = map_to_messages(graph.vertices, counter.send_weights, max_bytes)
        weighted = map_to_messages(shuffle(weights.union(messages)), counter.add_weights, max_bytes)
        messages = weights.union(weighted)
    masks = map_batches(shuffle(messages), counter.mark_cores, "task INT, mask BINARY").toArrow()
    core_bits = np.zeros(byte_count, np.uint8)
    for task, mask in zip(masks["task"].to_pylist(), masks["mask"], strict=True):
        owned_bytes = core_bits[task::task_count]
        owned_bytes[:] = np.frombuffer(mask.as_buffer(), np.uint8, len(owned_bytes))
    return core_bits


def get_core_flags(core_bits: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Return whether each of `vertices` is set in a result of `find_cores`."""
    return (core_bits[vertices >> 3] & (128 >> (vertices & 7))) != 0


@dataclass(frozen=True)
class _CoreCounter:
    """The functions of the tasks. Each maps the batches of one partition."""

    min_samples: int
    byte_count: int
    task_count: int

    def send_pairs(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Message]:
        for pairs in read_pairs(batches):
            ends = np.append(pairs.source, pairs.target), np.append(pairs.target, pairs.source)
            yield from self._send_to_owners(Neighbors(vertex=ends[0], neighbor=ends[1]))

    def send_weights(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Message]:
        for weights in read_weights(batches, self.min_samples):
            yield from self._send_to_owners(weights)

    def add_weights(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Message]:
        """Reverse the pairs, each with the weight of the end that this task owns."""
        for _, weight, incoming in self._receive(batches):
            for pairs in incoming:
                end_weight = weight[self._get_local_indexes(pairs.vertex)]
                reversed_pairs = Neighbors(
                    vertex=pairs.neighbor, neighbor=pairs.vertex, weight=end_weight
                )
                yield from self._send_to_owners(reversed_pairs.take(end_weight > 0))

    def mark_cores(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        threshold = get_fixed_point_threshold(self.min_samples)
        for task, own_weight, incoming in self._receive(batches):
            is_core = own_weight >= threshold
            buffered: list[Neighbors] = []
            for pairs in incoming:
                pairs = replace(pairs, vertex=self._get_local_indexes(pairs.vertex))
                buffered.append(pairs.take(~is_core[pairs.vertex]))
                # Waiting until the first batch is outnumbered keeps the sorting amortized.
                if sum(map(len, buffered)) >= max(2 * len(buffered[0]), BATCH_PAIRS):
                    buffered = [self._update_cores(is_core, own_weight, buffered)]
            if buffered:
                self._update_cores(is_core, own_weight, buffered)
            mask = pa.array([np.packbits(is_core).tobytes()])
            yield pa.record_batch({"task": pa.array([task], pa.int32()), "mask": mask})

    def _update_cores(
        self, is_core: np.ndarray, own_weight: np.ndarray, buffered: list[Neighbors]
    ) -> Neighbors:
        """Mark the new cores in `is_core`, and return the distinct pairs of the other vertices."""
        pairs = _drop_duplicates(Neighbors.concat(buffered))
        scale = get_fixed_point_scale(self.min_samples) if pairs.weight is None else 1
        total = own_weight + scale * np.bincount(pairs.vertex, pairs.weight, len(is_core))
        is_core |= total >= get_fixed_point_threshold(self.min_samples)
        return pairs.take(~is_core[pairs.vertex])

    def _receive(
        self, batches: Iterator[pa.RecordBatch]
    ) -> Iterator[tuple[int, np.ndarray, Iterator[Neighbors]]]:
        """Yield the task, its weights by local index, and its pairs, unless it has no input."""
        for task, messages in groupby(read_messages(batches), lambda message: message.tile):
            incoming = MessageReader(messages)
            owned_count = 8 * math.ceil(self.byte_count / self.task_count)
            weight = np.full(owned_count, get_fixed_point_scale(self.min_samples))
            for weights in incoming.stream(VertexWeights):
                weight[self._get_local_indexes(weights.vertex)] = weights.weight
            yield task, weight, rebatch(incoming.stream(Neighbors), BATCH_PAIRS)

    def _send_to_owners(self, body: Neighbors | VertexWeights) -> Iterator[Message]:
        for task, rows in group_indexes((body.vertex >> 3) % self.task_count):
            yield Message(task, body.take(rows))

    def _get_local_indexes(self, vertices: np.ndarray) -> np.ndarray:
        return ((vertices >> 3) // self.task_count << 3) | (vertices & 7)


def read_weights(batches: Iterator[pa.RecordBatch], threshold: int) -> Iterator[VertexWeights]:
    """Read `vertex` and `weight`, the latter in the fixed point of `threshold`."""

    def read_batch(batch: pa.RecordBatch) -> VertexWeights:
        vertex, weight = batch["vertex"].to_numpy(), batch["weight"].to_numpy()
        return VertexWeights(vertex=vertex, weight=to_fixed_point(weight, threshold))

    return rebatch(map(read_batch, batches), BATCH_PAIRS)


def _drop_duplicates(pairs: Neighbors) -> Neighbors:
    keys = pairs.vertex.astype(np.int64) << 32 | pairs.neighbor
    if pairs.weight is not None:
        order = keys.argsort()
        return pairs.take(order[np.diff(keys[order], prepend=-1) != 0])
    keys.sort()  # several times faster than `argsort`
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return Neighbors(vertex=(keys >> 32).astype(np.int32), neighbor=keys.astype(np.int32))
