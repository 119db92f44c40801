"""Messages as Spark rows. A payload is one batch in the Arrow IPC stream format."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbscan_spark.spark.runtime.udf import map_batches
from dbscan_spark.tiling.messages import MESSAGE_TYPES, Message, MessageBody

MESSAGE_SCHEMA = T.StructType(
    [
        T.StructField("tile", T.IntegerType()),
        T.StructField("type_id", T.IntegerType()),
        T.StructField("for_driver", T.BooleanType()),
        T.StructField("payload", T.BinaryType()),
    ]
)
_ARROW_TYPES = (pa.int32(), pa.int32(), pa.bool_(), pa.binary())
_ARROW_STRUCT = pa.struct(zip(MESSAGE_SCHEMA.names, _ARROW_TYPES, strict=True))
_ROWS_PER_BATCH = 32


class MessageRow(NamedTuple):
    """A row of MESSAGE_SCHEMA."""

    tile: int
    type_id: int
    for_driver: bool
    payload: bytes


def write_payload(batch: pa.RecordBatch, compression: str | None = None) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def read_payload(payload: pa.BinaryScalar) -> pa.RecordBatch:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    return pa.ipc.open_stream(payload.as_buffer(), options=options).read_next_batch()


def serialize_messages(
    messages: Iterable[Message], max_bytes: int, *, for_driver: bool = False
) -> Iterator[MessageRow]:
    """Split each message into rows of about `max_bytes`. Summaries are always for the driver."""
    for tile, body in messages:
        max_rows = max(1, len(body) * max_bytes // max(body.count_bytes(), 1))
        for part in body.split(max_rows) if len(body) else [body]:
            batch = pa.record_batch({name: _to_arrow(v) for name, v in part.columns.items()})
            # Most columns of a large message are constant, and its bytes are copied many times.
            payload = write_payload(batch, "lz4")
            yield MessageRow(tile, body.type_id, for_driver or body.is_summary, payload)


def deserialize_body(type_id: int, payload: pa.BinaryScalar) -> MessageBody:
    batch = read_payload(payload)
    return MESSAGE_TYPES[type_id](**{name: _to_numpy(batch[name]) for name in batch.schema.names})


def to_struct_array(rows: Iterable[MessageRow]) -> pa.StructArray:
    return pa.array(list(rows), _ARROW_STRUCT)


def read_messages(batches: Iterable[pa.RecordBatch]) -> Iterator[Message]:
    """Deserialize batches of MESSAGE_SCHEMA."""
    for batch in batches:
        for index, tile in enumerate(batch["tile"].to_pylist()):
            type_id = batch["type_id"][index].as_py()
            yield Message(tile, deserialize_body(type_id, batch["payload"][index]))


def collect_messages(messages: DataFrame) -> list[Message]:
    return list(read_messages(messages.toArrow().to_batches()))


def map_to_messages(
    rows: DataFrame,
    function: Callable[[Iterator[pa.RecordBatch]], Iterable[Message]],
    max_bytes: int,
) -> DataFrame:
    """Return, as MESSAGE_SCHEMA, the messages that `function` yields for each partition."""

    def write_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        serialized = serialize_messages(function(batches), max_bytes)
        for batch in batched(serialized, _ROWS_PER_BATCH, strict=False):
            yield pa.RecordBatch.from_struct_array(to_struct_array(batch))

    return map_batches(rows, write_batches, MESSAGE_SCHEMA)


def _to_arrow(values: np.ndarray) -> pa.Array:
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return pa.array(values, pa.binary() if values.dtype == object else None)


def _to_numpy(column: pa.Array) -> np.ndarray:
    if isinstance(column, pa.FixedSizeListArray):
        return column.flatten().to_numpy().reshape(-1, column.type.list_size)
    return column.to_numpy(zero_copy_only=False)
