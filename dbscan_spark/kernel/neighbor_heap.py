"""A max-heap by distance of the fewest nearest points whose weights reach a threshold."""

from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.compiler import as_argument, inline, pass_as_struct


class Heap(NamedTuple):
    threshold: float
    distances: np.ndarray  # with room for two entries more than the heap can keep
    weights: np.ndarray


class Neighbors(NamedTuple):
    """One entry for each neighbour, in no order. Identical rows may share an entry."""

    query: np.ndarray  # int64 index into the queries
    distance: np.ndarray
    weight: np.ndarray  # above 0, and at most the threshold


@pass_as_struct
class Heaps(NamedTuple):
    """For each query, a max-heap of the fewest nearest points whose weights reach `threshold`."""

    threshold: float
    point_weights: np.ndarray
    points: np.ndarray  # (query_count,) int32
    limits: np.ndarray  # only nearer points are inserted; the root's distance once the heap is full
    sizes: np.ndarray
    total_weights: np.ndarray
    distances: np.ndarray  # (query_count, capacity)
    weights: np.ndarray


def merge_row_weights(
    row_to_point: np.ndarray, weights: np.ndarray, threshold: float
) -> np.ndarray:
    """Return `Heaps.point_weights`, given the fixed-point `weights` by row."""
    return np.minimum(np.bincount(row_to_point, weights), threshold)


def count_heap_capacity(point_weights: np.ndarray, threshold: float) -> int:
    """Return the length of `Heap.distances` that suffices for these points."""
    # Without its root, a heap weighs less than `threshold`: it is longest with the lightest points.
    totals = np.sort(point_weights[point_weights > 0]).cumsum()
    return int(totals.searchsorted(threshold)) + 3


def make_heaps(
    threshold: float,
    point_weights: np.ndarray,
    points: np.ndarray,
    limits: np.ndarray,
    buffers: np.ndarray,
) -> Heaps:
    """Return empty heaps that write to `limits` and to (2, >= query_count, capacity) `buffers`."""
    totals = np.zeros(len(points), np.int64), np.zeros(len(points))
    return Heaps(threshold, point_weights, as_argument(points, np.int32), limits, *totals, *buffers)


def list_neighbors(heaps: Heaps, queries: np.ndarray) -> Neighbors:
    """Return the entries of `heaps`, given the (query_count,) query index of each heap."""
    heap_indexes = np.arange(len(heaps.sizes)).repeat(heaps.sizes)
    offsets = (heaps.sizes.cumsum() - heaps.sizes)[heap_indexes]
    entries = heap_indexes, np.arange(len(heap_indexes)) - offsets
    return Neighbors(queries[heap_indexes], heaps.distances[entries], heaps.weights[entries])


@inline
def insert_entry(
    heap: Heap, size: int, total_weight: float, distance: float, weight: float
) -> tuple[int, float]:
    """Add an entry and remove the farthest ones that are not needed. Return the size and weight."""
    total_weight += weight
    if size and total_weight - heap.weights[0] >= heap.threshold and distance < heap.distances[0]:
        total_weight -= heap.weights[0]
        _replace_root(heap, size, distance, weight)
    else:
        entry = size
        while entry and heap.distances[(entry - 1) >> 1] < distance:
            parent = (entry - 1) >> 1
            heap.distances[entry] = heap.distances[parent]
            heap.weights[entry] = heap.weights[parent]
            entry = parent
        heap.distances[entry], heap.weights[entry] = distance, weight
        size += 1
    while total_weight - heap.weights[0] >= heap.threshold:
        total_weight -= heap.weights[0]
        size -= 1
        _replace_root(heap, size, heap.distances[size], heap.weights[size])
    return size, total_weight


@inline
def _replace_root(heap: Heap, size: int, distance: float, weight: float) -> None:
    entry, child = 0, 1
    while child < size:
        child += (child + 1 < size) & (heap.distances[child + 1] > heap.distances[child])
        if heap.distances[child] <= distance:
            break
        heap.distances[entry], heap.weights[entry] = heap.distances[child], heap.weights[child]
        entry, child = child, 2 * child + 1
    heap.distances[entry], heap.weights[entry] = distance, weight
