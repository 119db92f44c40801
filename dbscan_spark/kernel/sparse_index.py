"""An inverted index of sparse rows, with a prefix filter. See docs/sparse.md for the bounds.

A *feature* is a column within one group. Features are numbered from rare to frequent, and each row
ends with a feature of value 0 that its whole group shares. An entry's *prefix* is the row's entries
before it, and its *suffix* those after it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from dbscan_spark.kernel.compiler import as_argument, kernel, pass_as_struct
from dbscan_spark.metrics import Space

_MAX_SQUARES = 1e300  # a larger squared norm could overflow in a bound
# Of the smallest dot product of unit neighbors. More scans more postings, and compares fewer rows.
_OVERLAP_FRACTION = 0.2


@pass_as_struct
class SparseIndex(NamedTuple):
    """A query reaches the postings of a neighbor's first common features, up to `min_overlap`."""

    # By row. Its entries are `row_starts[row]` up to `row_starts[row + 1]`, in both orders.
    row_starts: np.ndarray
    squares: np.ndarray  # a lower bound on the squared norm; NaN if too large for any bound
    time: np.ndarray
    # By entry, in the order of the columns.
    columns: np.ndarray
    positions: np.ndarray
    # By entry, in the order of the features.
    features: np.ndarray
    values: np.ndarray
    suffix_norms: np.ndarray
    prefix_limits: np.ndarray  # on a neighbor's `posting_prefixes`; negative if there is none
    # By posting. A feature's postings ascend by their prefix's squared norm.
    posting_starts: np.ndarray
    posting_rows: np.ndarray
    posting_prefixes: np.ndarray
    posting_values: np.ndarray
    posting_suffix_norms: np.ndarray
    posting_squares: np.ndarray

    radius: float
    reject_threshold: float  # for a lower bound on a squared distance
    scan_threshold: float  # the same for postings; larger by twice `min_overlap`
    min_overlap: float  # the part of a neighbor's dot product that lies in scanned postings
    time_radius: float


def build_sparse_index(
    space: Space,
    matrix: csr_array,
    group: np.ndarray | None,
    time: np.ndarray | None,
    first_indexed_row: int = 0,
) -> SparseIndex:
    """Index valid float64 rows with ascending columns. Earlier rows serve only as queries.

    `group` is (n,) integer codes from 0, and `time` is (n,) float64.
    """
    row_count, width = matrix.shape
    row_starts = matrix.indptr.astype(np.int64) + np.arange(row_count + 1)
    rows = np.repeat(np.arange(row_count, dtype=np.int32), np.diff(row_starts))
    columns = np.insert(matrix.indices.astype(np.int64), matrix.indptr[1:], width)
    positions = np.insert(matrix.data, matrix.indptr[1:], 0.0)
    if space.metric == "cosine":
        _normalize_rows(row_starts, positions)
    scaling = replace(space, metric="euclidean", time_radius=None)
    positions = scaling.compute_positions(positions[:, None]).ravel()

    features = _rank_features(columns, None if group is None else group[rows])
    feature_count = int(features.max(initial=-1)) + 1
    by_feature = csr_array((positions.copy(), features, row_starts), (row_count, feature_count))
    by_feature.sort_indices()
    features, values = as_argument(by_feature.indices, np.int64), by_feature.data
    prefixes, suffix_norms = np.empty(len(values)), np.empty(len(values))
    _accumulate_squares(row_starts, values, prefixes, suffix_norms)
    squares = prefixes[row_starts[1:] - 1]

    # Each sum has at most one rounding for each entry of two rows.
    error = (int(np.diff(row_starts).max(initial=0)) + 16) * 2.0**-50
    reject_threshold = space.radius**2 * (1 + error)
    norm_error = float(np.abs(squares - 1).max(initial=0)) + error
    is_unit_length = norm_error < 0.01
    min_overlap = _OVERLAP_FRACTION * max(0, 1 - reject_threshold / 2) if is_unit_length else 0.0
    scan_threshold = reject_threshold + 2 * min_overlap
    prefix_limits = _compute_prefix_limits(prefixes, scan_threshold, norm_error)
    squares = np.where(squares < _MAX_SQUARES, squares * (1 - error), np.nan)

    postings = np.flatnonzero((prefix_limits >= 0) & (rows >= first_indexed_row))
    postings = postings[np.lexsort([prefixes[postings], features[postings]])]
    posting_counts = np.bincount(features[postings], minlength=feature_count)
    return SparseIndex(
        row_starts=row_starts,
        squares=squares,
        time=np.zeros(row_count) if time is None else as_argument(time, np.float64),
        columns=columns,
        positions=positions,
        features=features,
        values=values,
        suffix_norms=suffix_norms,
        prefix_limits=prefix_limits,
        posting_starts=np.append(0, posting_counts.cumsum()),
        posting_rows=rows[postings],
        posting_prefixes=prefixes[postings],
        posting_values=values[postings],
        posting_suffix_norms=suffix_norms[postings],
        posting_squares=squares[rows[postings]],
        radius=float(space.radius),
        reject_threshold=reject_threshold,
        scan_threshold=scan_threshold,
        min_overlap=min_overlap - error,
        time_radius=float(space.time_radius or 0),
    )


def _rank_features(columns: np.ndarray, group: np.ndarray | None) -> np.ndarray:
    """Return each entry's feature. The last column wins ties, and so is last in its group."""
    distinct, codes, counts = np.unique(columns, return_inverse=True, return_counts=True)
    if group is not None:
        keys = group.astype(np.int64) * len(distinct) + codes
        _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    ranks = np.empty(len(counts), np.int64)
    ranks[counts.argsort(kind="stable")] = np.arange(len(counts))
    return ranks[codes]


def _compute_prefix_limits(prefixes: np.ndarray, threshold: float, norm_error: float) -> np.ndarray:
    """Return the largest squared prefix norm of a posting that each entry must scan."""
    limits = threshold - prefixes
    if (min_dot := 1 - norm_error - threshold / 2) > 0:  # the rows are near unit length
        unit_limits = 1 + norm_error - min_dot**2 / (1 + norm_error - prefixes)
        limits = np.minimum(limits, unit_limits)
    return limits


@kernel
def _normalize_rows(row_starts: np.ndarray, values: np.ndarray) -> None:
    """Apply the operations of `metrics.embed` in the same order. Zeros do not change its sum."""
    for row in range(len(row_starts) - 1):
        largest = squares = 0.0
        for entry in range(row_starts[row], row_starts[row + 1]):
            largest = max(largest, abs(values[entry]))
        for entry in range(row_starts[row], row_starts[row + 1]):
            values[entry] /= largest
            squares += values[entry] * values[entry]
        for entry in range(row_starts[row], row_starts[row + 1]):
            values[entry] /= math.sqrt(squares)


@kernel
def _accumulate_squares(
    row_starts: np.ndarray, values: np.ndarray, prefixes: np.ndarray, suffix_norms: np.ndarray
) -> None:
    for row in range(len(row_starts) - 1):
        start, stop = row_starts[row], row_starts[row + 1]
        prefix = suffix = 0.0
        for entry in range(start, stop):
            mirrored = start + stop - 1 - entry
            prefixes[entry], suffix_norms[mirrored] = prefix, math.sqrt(suffix)
            prefix += values[entry] * values[entry]
            suffix += values[mirrored] * values[mirrored]
