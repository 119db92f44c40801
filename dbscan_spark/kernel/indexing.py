"""Array indexing with int32 indexes, which NumPy would first copy to int64 and check."""

import numpy as np

from dbscan_spark.kernel.compiler import as_argument, kernel


def gather_values(values: np.ndarray, indexes: np.ndarray) -> np.ndarray:
    """Return `values[indexes]` for int32 `values`, and `indexes` from 0 to `len(values)` - 1."""
    result = np.empty(len(indexes), np.int32)
    _gather_values(as_argument(values, np.int32), as_argument(indexes, np.int32), result)
    return result


@kernel
def _gather_values(values: np.ndarray, indexes: np.ndarray, result: np.ndarray) -> None:
    for position in range(len(indexes)):
        result[position] = values[indexes[position]]


@kernel
def scatter_labels(
    rows: np.ndarray,
    codes: np.ndarray,
    code_labels: np.ndarray,
    code_flags: np.ndarray,
    labels: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Set `labels[rows] = code_labels[codes]` and `flags[rows] = code_flags[codes]`."""
    for position in range(len(rows)):
        row, code = rows[position], codes[position]
        labels[row], flags[row] = code_labels[code], code_flags[code]


@kernel
def sort_by_bucket(buckets: np.ndarray, first_row: int, ends: np.ndarray, rows: np.ndarray) -> None:
    """Fill `rows` with the rows from `first_row` on, in a stable sort by their `buckets`.

    `ends` is zeroed, with an entry for each bucket, and receives the end of its rows.
    """
    for bucket in buckets:
        ends[bucket] += 1
    start = 0
    for bucket in range(len(ends)):
        ends[bucket], start = start, start + ends[bucket]
    for row, bucket in enumerate(buckets):
        rows[ends[bucket]] = first_row + row
        ends[bucket] += 1
