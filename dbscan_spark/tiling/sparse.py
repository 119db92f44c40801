"""DBSCAN on the rows of a sparse matrix in memory.

The other columns of these rows are `InputPoints` with one coordinate, the row's largest magnitude.
That is valid exactly when the row is.
"""

from collections.abc import Callable
from threading import Lock, local
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from scipy.sparse import csr_array

from dbscan_spark.errors import Option, ParameterError
from dbscan_spark.kernel.pair_links import PairLinker
from dbscan_spark.kernel.sparse_index import SparseIndex, build_sparse_index
from dbscan_spark.kernel.sparse_scan import SparseScanner
from dbscan_spark.kernel.tasks import run_tasks
from dbscan_spark.kernel.weights import to_fixed_point
from dbscan_spark.runlog import Estimate, RunLog
from dbscan_spark.tiling.batch import InputPoints
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.order import make_sort_keys

SPARSE_METRICS = ("euclidean", "cosine")
BYTES_PER_ENTRY = 200  # at the peak; each row has one entry more than it stores
MAX_SPARSE_DIMENSIONS = 2**53  # a column index must be exact as a float64

_TASK_COMPARISONS = 20_000_000  # at most, so that Ctrl-C is handled soon
_MIN_BUFFERED_PAIRS = 1 << 20
_BUFFERED_PAIRS_PER_ROW = 16


def check_sparse_metric(metric: str) -> None:
    if metric not in SPARSE_METRICS:
        raise ParameterError(
            t"{Option('metric')} must be euclidean or cosine for sparse vectors, got {metric!r}. "
            t"For another distance, pass the pairs of neighbors to dbscan_graph"
        )


def read_sparse_matrix(points: Any, metric: str) -> tuple[csr_array, np.ndarray]:
    """Return a canonical float64 copy of a SciPy matrix, and each row's largest magnitude."""
    check_sparse_metric(metric)
    if points.ndim != 2 or not 1 <= points.shape[1] <= MAX_SPARSE_DIMENSIONS:
        raise ParameterError(
            f"points must have shape (n, d) with d from 1 to 2**53, got {points.shape}"
        )
    if points.dtype.kind not in "biuf":
        raise ParameterError(f"points must hold real numbers, got {points.dtype}")
    matrix = csr_array(points, copy=True)
    matrix.sum_duplicates()
    matrix = matrix.astype(np.float64, copy=False)
    matrix.eliminate_zeros()
    largest, has_entries = np.zeros(matrix.shape[0]), np.diff(matrix.indptr) > 0
    largest[has_entries] = np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1][has_entries])
    return matrix, largest


def index_sparse_points(
    config: ClusteringConfig, matrix: csr_array, points: InputPoints, first_indexed_row: int = 0
) -> tuple[SparseIndex, np.ndarray]:
    """Return the index of valid rows, and their fixed-point weights."""
    time = points.coordinates[:, -1] if config.space.has_time else None
    group = points.factorize_groups()
    index = build_sparse_index(config.space, matrix, group, time, first_indexed_row)
    return index, _get_weights(points, config.min_samples)


def cluster_sparse_points(
    config: ClusteringConfig, matrix: csr_array, points: InputPoints, thread_count: int, log: RunLog
) -> tuple[np.ndarray, np.ndarray]:
    """Return the int64 cluster and the core flag of each valid row."""
    row_count, dimensions = matrix.shape
    with log.step("plan"):
        worker_bytes = (matrix.nnz + row_count) * BYTES_PER_ENTRY
        log.record_estimate(Estimate(row_count, dimensions, 1, row_count, 0.0, worker_bytes))
        log.tile_rows = [row_count] if row_count else []
        order = _argsort_rows(matrix, points, config.space.has_time)
        points = points.take(order)
        index, weight = index_sparse_points(config, matrix[order], points)

    total, buffered = weight.copy(), []
    remaining_capacity = max(_MIN_BUFFERED_PAIRS, _BUFFERED_PAIRS_PER_ROW * row_count)

    def count_pairs(source: np.ndarray, target: np.ndarray, distance: np.ndarray) -> None:
        nonlocal remaining_capacity
        np.add.at(total, source, weight[target])
        np.add.at(total, target, weight[source])
        remaining_capacity -= len(source)
        if remaining_capacity >= 0:
            buffered.append((source, target, distance))

    with log.step("cluster"):
        _scan_pairs("cluster", index, weight, config.core_threshold, count_pairs, thread_count)
    with log.step("merge"):
        is_core = total >= config.core_threshold
        linker = PairLinker(is_core)
        if remaining_capacity >= 0:
            for pairs in buffered:
                linker.add_pairs(*pairs)
        elif is_core.any():  # the pairs did not fit, so they are found again
            _scan_pairs(
                "merge", index, weight, config.core_threshold, linker.add_pairs, thread_count
            )
        size = _get_weights(points, config.min_cluster_size) if config.min_cluster_size else None
        cluster = linker.number_clusters(size, config.size_threshold)
    labels, row_is_core = np.empty(row_count, np.int64), np.empty(row_count, bool)
    labels[order], row_is_core[order] = cluster, is_core & (cluster >= 0)
    return labels, row_is_core


def _scan_pairs(
    step_name: str,
    index: SparseIndex,
    weight: np.ndarray,
    threshold: float,
    add_pairs: Callable[..., None],
    thread_count: int,
) -> None:
    """Call `add_pairs(source, target, distance)` for each batch, on one thread at a time."""
    row_count, lock, thread_state = len(weight), Lock(), local()
    step = max(1, _TASK_COMPARISONS // max(row_count, 1))

    def scan_rows(start: int) -> None:
        if not hasattr(thread_state, "scanner"):
            thread_state.scanner = SparseScanner(index, weight, threshold)
        for pairs in thread_state.scanner.find_pairs(start, min(start + step, row_count)):
            with lock:
                add_pairs(*pairs)

    run_tasks(step_name, scan_rows, range(0, row_count, step), thread_count)


def _get_weights(points: InputPoints, threshold: int) -> np.ndarray:
    return to_fixed_point(
        np.ones(len(points)) if points.weight is None else points.weight, threshold
    )


def _argsort_rows(matrix: csr_array, points: InputPoints, has_time: bool) -> np.ndarray:
    """Return the order of `order.argsort_points` for the dense rows.

    A row's key is (code, value) for each entry, and then (0, time). The first entry that only one
    of two rows has decides by its sign, so its code has that sign and is larger in magnitude for an
    earlier column. `spark.sparse.vectors` builds the same key in SQL.
    """
    row_count, dimensions = matrix.shape
    codes = np.copysign(dimensions - matrix.indices.astype(np.int64), matrix.data)
    time = points.coordinates[:, -1] if has_time else 0.0
    ends = matrix.indptr[1:]
    entries = np.column_stack([np.insert(codes, ends, 0), np.insert(matrix.data, ends, time)])
    keys = make_sort_keys(entries)
    offsets = (matrix.indptr + np.arange(row_count + 1)) * keys.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(keys)]
    columns = {"key": pa.Array.from_buffers(pa.large_binary(), row_count, buffers)}
    if points.group is not None:
        columns["group"] = pa.array(points.group)
    order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in columns])
    return order.to_numpy().astype(np.int64)
