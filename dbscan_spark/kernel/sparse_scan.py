"""Find the pairs of sparse neighbors that determine DBSCAN's result.

A pair is left out if the pairs found so far make both its rows core and connect them. That changes
no core flag, component or nearest core, whatever other scanners find. With weights of 1, a scanner
therefore yields at most `min_samples` pairs for each row.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.compiler import inline, int64, kernel, pass_as_struct, subroutine
from dbscan_spark.kernel.sparse_index import SparseIndex
from dbscan_spark.kernel.union_find import find_root, union_sets

_MIN_BATCH_PAIRS = 1 << 16


@pass_as_struct
class _ScanState(NamedTuple):
    weight: np.ndarray  # by row, in fixed point
    total: np.ndarray  # of the row and its neighbors so far
    threshold: float
    parent: np.ndarray  # only cores are ever merged
    last_query: np.ndarray  # by row: the latest query that was compared with it
    overlap: np.ndarray  # by row: its scanned terms with that query; -1 once it is decided
    run_ends: np.ndarray  # by posting: the rows from it up to this posting are in one set
    query_values: np.ndarray  # by feature; zero between queries
    source: np.ndarray  # the output buffers
    target: np.ndarray
    distance: np.ndarray


class SparseScanner:
    """The state of one thread. Each pair is found from its smaller row."""

    def __init__(self, index: SparseIndex, weight: np.ndarray, threshold: float) -> None:
        """`weight` is (n,) float64 and `threshold` is `min_samples`, both in fixed point."""
        row_count, capacity = len(weight), len(weight) + _MIN_BATCH_PAIRS
        self._index = index
        self._state = _ScanState(
            weight=weight,
            total=weight.copy(),
            threshold=threshold,
            parent=np.arange(row_count, dtype=np.int32),
            last_query=np.full(row_count, -1, np.int32),
            overlap=np.zeros(row_count),
            run_ends=np.arange(1, len(index.posting_rows) + 1),
            query_values=np.zeros(len(index.posting_starts)),
            source=np.empty(capacity, np.int32),
            target=np.empty(capacity, np.int32),
            distance=np.empty(capacity),
        )

    def find_pairs(self, start: int, stop: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield batches of int32 source and target rows and their distances, for a query range."""
        state = self._state
        while start < stop:
            start, pair_count = _scan_rows(self._index, state, start, stop)
            yield tuple(a[:pair_count].copy() for a in (state.source, state.target, state.distance))


@kernel
def _scan_rows(index: SparseIndex, state: _ScanState, start: int, stop: int) -> tuple[int, int]:
    """Return the first row that was not scanned, and the number of pairs in the buffers."""
    pair_count = int64(0)
    for row in range(start, stop):
        if pair_count >= _MIN_BATCH_PAIRS:
            return row, pair_count
        first_entry, end_entry = index.row_starts[row], index.row_starts[row + 1]
        for entry in range(first_entry, end_entry):
            state.query_values[index.features[entry]] = index.values[entry]
        for entry in range(first_entry, end_entry):
            if index.prefix_limits[entry] < 0:
                break
            pair_count = _scan_postings(index, state, row, entry, pair_count)
        for entry in range(first_entry, end_entry):
            state.query_values[index.features[entry]] = 0.0
    return stop, pair_count


@inline
def _scan_postings(
    index: SparseIndex, state: _ScanState, row: int, entry: int, pair_count: int
) -> int:
    """Scan the feature of `entry`, and decide each row whose overlap with `row` now suffices."""
    feature, limit = index.features[entry], index.prefix_limits[entry]
    value, suffix_norm, squares = index.values[entry], index.suffix_norms[entry], index.squares[row]
    is_last_entry = entry == index.row_starts[row + 1] - 1
    posting, stop = index.posting_starts[feature], index.posting_starts[feature + 1]
    while posting < stop and index.posting_prefixes[posting] <= limit:
        term = value * index.posting_values[posting]
        max_dot = term + suffix_norm * index.posting_suffix_norms[posting]
        if squares + index.posting_squares[posting] - 2 * max_dot > index.scan_threshold:
            posting += 1
            continue
        other = int64(index.posting_rows[posting])
        if state.total[row] >= state.threshold and (
            find_root(state.parent, other) == find_root(state.parent, row)
        ):
            posting = _skip_run(index, state, posting, stop)
            continue
        posting += 1
        if other <= row:
            continue
        overlap = state.overlap[other] if state.last_query[other] == row else 0.0
        if overlap < 0:
            continue
        overlap += abs(term)
        state.last_query[other], state.overlap[other] = row, overlap
        if overlap < index.min_overlap and not is_last_entry:
            continue
        state.overlap[other] = -1.0
        if abs(index.time[row] - index.time[other]) > index.time_radius:
            continue
        if _is_rejected(index, state, row, other):
            continue
        distance = _compute_distance(index, row, other)
        if distance <= index.radius:
            state.source[pair_count], state.target[pair_count] = row, other
            state.distance[pair_count] = distance
            pair_count += 1
            state.total[row] += state.weight[other]
            state.total[other] += state.weight[row]
            if min(state.total[row], state.total[other]) >= state.threshold:
                union_sets(state.parent, row, other)
    return pair_count


@inline
def _skip_run(index: SparseIndex, state: _ScanState, posting: int, stop: int) -> int:
    """Return the next posting in another set. This makes a dense cluster cost linear time."""
    root, end = find_root(state.parent, int64(index.posting_rows[posting])), state.run_ends[posting]
    while end < stop and find_root(state.parent, int64(index.posting_rows[end])) == root:
        end = state.run_ends[end]
    while posting < end:
        next_posting = state.run_ends[posting]
        state.run_ends[posting] = end
        posting = next_posting
    return end


@inline
def _is_rejected(index: SparseIndex, state: _ScanState, row: int, other: int) -> bool:
    """Return whether the dot product is too small."""
    min_dot = (index.squares[row] + index.squares[other] - index.reject_threshold) / 2
    first = index.row_starts[row]
    query_norm, dot = math.hypot(index.values[first], index.suffix_norms[first]), 0.0
    for entry in range(index.row_starts[other], index.row_starts[other + 1]):
        dot += index.values[entry] * state.query_values[index.features[entry]]
        if dot + query_norm * index.suffix_norms[entry] < min_dot:
            return True
    return False


@subroutine
def _compute_distance(index: SparseIndex, row: int, other: int) -> float:
    """Return `distance.compute_distance` to the last bit: the terms that this skips are zero."""
    left, right = index.row_starts[row], index.row_starts[other]
    squares = 0.0
    while left < index.row_starts[row + 1]:  # both rows end with the same column
        left_column, right_column = index.columns[left], index.columns[right]
        difference = index.positions[left] if left_column <= right_column else 0.0
        difference -= index.positions[right] if right_column <= left_column else 0.0
        squares += difference * difference
        left += left_column <= right_column
        right += right_column <= left_column
    return math.sqrt(squares)
