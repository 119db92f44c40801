"""Arrays grouped by cluster, stored in Spark as one binary value per group.

The JVM's cost is per row, so a pass over such values is far cheaper than one over the points.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Segments:
    """A partition of an array into non-empty slices; slice i is `offsets[i]:offsets[i + 1]`."""

    offsets: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def reduce(self, ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce one value per element to one value per segment."""
        return ufunc.reduceat(values, self.offsets[:-1])

    def repeat(self, values: np.ndarray) -> np.ndarray:
        """Expand one value per segment to one value per element."""
        return np.repeat(values, self.sizes, axis=0)

    def select(self, indexes: np.ndarray) -> Segments:
        """Return the segments of `array[indexes]`, for ascending `indexes`."""
        return Segments(np.searchsorted(indexes, self.offsets))

    def encode(self, values: np.ndarray) -> pa.Array:
        """Return the bytes of each segment of `values`."""
        data = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), -1)
        is_large = data.nbytes >= 2**31  # only in memory; a chunk of a partition is far smaller
        offsets = (self.offsets * data.shape[1]).astype(np.int64 if is_large else np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        return pa.Array.from_buffers(
            pa.large_binary() if is_large else pa.binary(), len(offsets) - 1, buffers
        )


def concatenate_by_cluster(table: pa.Table, name: str) -> pa.RecordBatch:
    """Return one row for each `cluster`, in order, with its binary `name` values concatenated."""
    table = table.sort_by("cluster")
    clusters, starts = np.unique(table["cluster"].to_numpy(), return_index=True)
    rows, values = decode_segments(table[name].combine_chunks(), np.dtype(np.uint8))
    segments = Segments(rows.offsets[np.append(starts, len(table))])
    return pa.record_batch({"cluster": clusters, name: segments.encode(values)})


def decode_segments(column: pa.Array, dtype: np.dtype) -> tuple[Segments, np.ndarray]:
    """Invert `Segments.encode`. A concatenation of binary values decodes as one segment."""
    _, offset_buffer, data = column.cast(pa.large_binary()).buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[column.offset :][: len(column) + 1]
    values = np.frombuffer(data[offsets[0] : offsets[-1]], dtype)
    return Segments((offsets - offsets[0]) // dtype.itemsize), values
