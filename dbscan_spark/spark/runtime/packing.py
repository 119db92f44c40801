"""The worker's side of `PackedCodec.encode`: sort rows by tile and pack them."""

from collections.abc import Callable, Iterator
from itertools import batched, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext

from dbscan_spark.spark.runtime.message_codec import write_payload
from dbscan_spark.tiling.batch import group_indexes

# From a batch of point columns, and a generator for the salt, to each row's int32 tile.
type TileAssigner = Callable[[pa.RecordBatch, np.random.Generator], np.ndarray]

_PACKED_ROWS_PER_SORT = 512
_PACKED_ROWS_PER_BATCH = 64
_MIN_BATCH_BYTES = 4096  # an Arrow batch takes this much memory even if it holds one row


def make_task_rng() -> np.random.Generator:
    context = TaskContext.get()
    return np.random.default_rng(context.partitionId() if context else 0)


def pack_batches(
    column_names: list[str],
    point_sources: dict[str, str],
    assign_tiles: TileAssigner | None,
    packed_row_bytes: int,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Pack `column_names` in bounded memory. `point_sources` locates each point column."""
    rng = make_task_rng()
    sent = {name: source for name, source in point_sources.items() if name != "group_hash"}
    for batch in _join_batches(batches, _PACKED_ROWS_PER_SORT * packed_row_bytes):
        tiles = np.zeros(len(batch), np.int32)
        if assign_tiles:
            tiles = assign_tiles(_select_columns(batch, point_sources), rng)
        widest_bytes = max(batch.select(column_names).nbytes, _select_columns(batch, sent).nbytes)
        size = max(1, packed_row_bytes * len(batch) // widest_bytes)
        packs = (
            indexes[start : start + size]
            for _, indexes in group_indexes(tiles)
            for start in range(0, len(indexes), size)
        )
        for output in batched(packs, _PACKED_ROWS_PER_BATCH, strict=False):
            order, offsets = np.concatenate(output), np.cumsum([0, *map(len, output)], dtype="i4")
            ordered = pc.take(batch, order, boundscheck=False)
            arrays = [pa.ListArray.from_arrays(offsets, ordered[name]) for name in column_names]
            points = _select_columns(ordered, sent)
            payloads = [write_payload(points[a:b]) for a, b in pairwise(offsets.tolist())]
            columns = [*arrays, tiles[order[offsets[:-1]]], pa.array(payloads, pa.binary())]
            yield pa.record_batch(columns, names=[*column_names, "tile", "points"])


def _select_columns(batch: pa.RecordBatch, sources: dict[str, str]) -> pa.RecordBatch:
    return pa.record_batch({name: batch[source] for name, source in sources.items()})


def _join_batches(batches: Iterator[pa.RecordBatch], min_bytes: int) -> Iterator[pa.RecordBatch]:
    buffered, byte_count = [], 0
    for batch in filter(len, batches):
        buffered.append(batch)
        if (byte_count := byte_count + max(batch.nbytes, _MIN_BATCH_BYTES)) >= min_bytes:
            joined, buffered, byte_count = pa.concat_batches(buffered), [], 0
            yield joined
    if buffered:
        yield pa.concat_batches(buffered)
