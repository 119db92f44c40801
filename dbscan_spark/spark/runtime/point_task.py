"""The worker's side of `RowCodec.run_task`: hide the row codec from the function of a task."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from dbscan_spark.spark.runtime.message_codec import (
    MessageRow,
    deserialize_body,
    read_payload,
    to_struct_array,
)
from dbscan_spark.tiling.messages import MessageBody

# A task reads batches of point columns with `tile`, mixed with the bodies of its messages. It
# yields one result row for each point, in order and in batches of any size. A task that sends
# messages reads all its input, then yields them, and then its results.
type TaskInputs = Iterator[pa.RecordBatch | MessageBody]
type TaskOutputs = Iterator[pa.RecordBatch | MessageRow]
type PointTask = Callable[[TaskInputs], TaskOutputs]


def run_point_task(
    task: PointTask, result_schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yield one row for each encoded row: its results, and a share of the task's `messages`.

    A scalar UDF cannot add rows, so outgoing messages are attached to the first encoded rows.
    """
    point_counts: deque[np.ndarray] = deque()  # of each encoded row, by batch, until it is yielded
    is_packed = False

    def read_inputs() -> TaskInputs:
        nonlocal is_packed
        for batch in batches:
            is_packed, is_row = "points" in batch.schema.names, np.ones(len(batch), bool)
            if "payload" in batch.schema.names:
                is_row = np.asarray(batch["payload"].is_null())
                messages, batch = batch.filter(~is_row), batch.filter(is_row)
                yield from map(
                    deserialize_body,
                    messages["type_id"].to_pylist(),
                    messages["payload"],
                    strict=True,
                )
            counts = is_row.astype(np.int32 if is_packed else np.int8)
            if is_packed and len(batch):
                batch, counts[is_row] = _unpack_points(batch)
            point_counts.append(counts)
            if len(batch):
                yield batch

    pending = pa.RecordBatch.from_pylist([], result_schema)
    outgoing: deque[MessageRow] = deque()
    for output in chain(task(read_inputs()), [pending]):
        if isinstance(output, MessageRow):
            outgoing.append(output)
            continue
        pending = pa.concat_batches([pending, output.cast(result_schema)])
        messages_per_row = outgoing and math.ceil(len(outgoing) / sum(map(len, point_counts)))
        while point_counts and (point_count := int(point_counts[0].sum())) <= len(pending):
            counts = point_counts.popleft()
            results, pending = pending[:point_count], pending[point_count:]
            columns = [_encode_results(column, counts, is_packed) for column in results.columns]
            columns.append(_attach_messages(outgoing, messages_per_row or 0, len(counts)))
            yield pa.record_batch(columns, names=[*result_schema.names, "messages"])


def _unpack_points(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, list[int]]:
    """Return the points of all the packed rows with `tile`, and each packed row's point count."""
    parts = list(map(read_payload, batch["points"]))
    point_counts = list(map(len, parts))
    tiles = batch["tile"].to_numpy().repeat(point_counts)
    return pa.concat_batches(parts).append_column("tile", pa.array(tiles)), point_counts


def _encode_results(values: pa.Array, point_counts: np.ndarray, is_packed: bool) -> pa.Array:
    offsets = np.append(np.int32(0), point_counts.cumsum(dtype=np.int32))
    if is_packed:
        return pa.ListArray.from_arrays(offsets, pa.concat_arrays([values]))
    return values.take(pa.array(offsets[:-1], mask=point_counts == 0))


def _attach_messages(outgoing: deque[MessageRow], per_row: int, row_count: int) -> pa.Array:
    """Take messages for `row_count` rows. The rows that get none are null."""
    offsets = np.minimum(np.arange(row_count + 1) * per_row, len(outgoing)).astype(np.int32)
    messages = to_struct_array(outgoing.popleft() for _ in range(offsets[-1]))
    return pa.ListArray.from_arrays(offsets, messages, mask=pa.array(np.diff(offsets) == 0))
