"""Disjoint sets in an int32 array, safe to share between threads.

A parent is never greater than its child, so a set's root is its least member. -1 is in no set.
"""

from typing import Any

import numpy as np

from dbscan_spark.kernel.compiler import as_argument, inline, int64, intrinsic, kernel, types


def find_connected_components(count: int, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each vertex's component as (count,) int32 from 0, and the component count.

    `a` and `b` are (edge_count,) integer arrays that hold the two vertices of each edge.
    """
    parent = np.arange(count, dtype=np.int32)
    union_edges(parent, a, b)
    return parent, number_sets(parent)


def union_edges(parent: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """Merge the sets of `a[i]` and `b[i]` for each i."""
    _union_edges(parent, as_argument(a, np.int64), as_argument(b, np.int64))


@kernel
def number_sets(parent: np.ndarray) -> int:
    """Replace each parent by its set's number, and return the number of sets."""
    count = 0
    for member in range(len(parent)):
        if parent[member] == member:
            parent[member] = count
            count += 1
        elif parent[member] >= 0:
            parent[member] = parent[parent[member]]
    return count


@inline
def find_root(parent: np.ndarray, member: int) -> int:
    """Return the root of the set of `member`, shortening the path to it."""
    ancestor = int64(parent[member])
    while parent[ancestor] != ancestor:
        ancestor = int64(parent[ancestor])
        parent[member] = ancestor
        member, ancestor = ancestor, int64(parent[ancestor])
    return ancestor


@inline
def union_sets(parent: np.ndarray, a: int, b: int) -> int:
    """Merge the sets of `a` and `b`, and return the new root."""
    while True:
        a, b = find_root(parent, a), find_root(parent, b)
        if a == b or _compare_and_swap_root(parent, max(a, b), min(a, b)):
            return min(a, b)


@kernel
def _union_edges(parent: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    for edge in range(len(a)):
        union_sets(parent, a[edge], b[edge])


@intrinsic
def _compare_and_swap_root(_: Any, parent: Any, root: Any, new_parent: Any) -> Any:
    """Atomically give `root` a parent, unless another thread already has."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(parent)(context, builder, arguments[0]).data
        result = builder.cmpxchg(
            builder.gep(data, [arguments[1]]), *arguments[1:], "acq_rel", "acquire"
        )
        return builder.extract_value(result, 1)

    return types.boolean(parent, types.int32, types.int32), generate
