"""DBSCAN on one block index: one pass over the pairs, and a second if too many are deferred."""

from threading import Lock
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.blocks.index import BlockIndex
from dbscan_spark.kernel.blocks.nearest import search_nearest_cores, select_nearest_cores
from dbscan_spark.kernel.blocks.scan import (
    BlockTask,
    ScanState,
    list_block_tasks,
    scan_block_pairs,
)
from dbscan_spark.kernel.union_find import number_sets, union_edges

# The capacity for deferred pairs is the largest of these. A pair takes 8 bytes.
_MIN_PAIR_CAPACITY = 1 << 18
_PAIRS_PER_ROW = 16
_PAIRS_PER_VALUE = 1 / 16


class BlockClusters(NamedTuple):
    neighbor_weight: np.ndarray  # (n,) float64; exact below the threshold
    component: np.ndarray  # (n,) int32: each core's component from 0, or -1
    component_count: int
    nearest_row: np.ndarray  # (n,) int32: each border point's nearest core, or -1


def cluster_blocks(
    index: BlockIndex, weight: np.ndarray, threshold: float, thread_count: int = 1
) -> BlockClusters:
    """Cluster the rows of `index`, given (n,) fixed-point `weight` and the core `threshold`."""
    weight = weight.astype(np.int64)
    parent = np.arange(len(weight), dtype=np.int32)
    state = ScanState(weight, weight.copy(), parent, int(threshold))
    pairs_per_row = max(_PAIRS_PER_ROW, int(_PAIRS_PER_VALUE * index.vectors.dimensions))
    buffer = _PairBuffer(max(_MIN_PAIR_CAPACITY, pairs_per_row * len(weight)))
    scan_block_pairs(index, index, state, list_block_tasks(index, index), buffer.add, thread_count)

    is_core = state.total >= state.threshold
    query_rows, core_rows = buffer.link_cores(is_core, parent)
    if overflowed_tasks := sorted(buffer.overflowed_tasks):
        state = state._replace(cores_only=True)
        scan_block_pairs(index, index, state, overflowed_tasks, buffer.add, thread_count)
        nearest = search_nearest_cores(index, index, ~is_core, is_core, thread_count)
    else:
        nearest = select_nearest_cores(index.vectors, query_rows, core_rows)
    parent[~is_core] = -1
    return BlockClusters(state.total.astype(np.float64), parent, number_sets(parent), nearest.row)


class _PairBuffer:
    """Holds deferred pairs up to a capacity, and records the tasks whose pairs did not fit."""

    def __init__(self, capacity: int) -> None:
        self.overflowed_tasks: set[BlockTask] = set()
        self._chunks: list[np.ndarray] = []
        self._remaining_capacity = capacity
        self._lock = Lock()

    def add(self, task: BlockTask, pairs: np.ndarray) -> None:
        with self._lock:
            self._remaining_capacity -= len(pairs)
            if self._remaining_capacity < 0:
                self.overflowed_tasks.add(task)
            else:
                self._chunks.append(pairs)

    def link_cores(self, is_core: np.ndarray, parent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Merge pairs of cores in `parent`. Return the non-core and core rows of mixed pairs."""
        a, b = np.concatenate([np.empty((0, 2), np.int32), *self._chunks]).T
        self._chunks.clear()
        is_link, is_mixed = is_core[a] & is_core[b], is_core[a] != is_core[b]
        union_edges(parent, a[is_link], b[is_link])
        a, b = a[is_mixed], b[is_mixed]
        return np.where(is_core[a], b, a), np.where(is_core[a], a, b)
