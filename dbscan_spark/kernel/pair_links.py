"""Link cores and attach border points, given pairs of neighbors in any order."""

import numpy as np

from dbscan_spark.kernel.compiler import as_argument, inline, int64, kernel
from dbscan_spark.kernel.union_find import number_sets, union_sets


class PairLinker:
    """The state of 16 bytes for each vertex, whatever the number of pairs.

    A smaller vertex wins a tie between nearest cores, and gives its cluster a smaller id.
    """

    def __init__(self, is_core: np.ndarray) -> None:
        self._parent = np.arange(len(is_core), dtype=np.int32)
        self._parent[~is_core] = -1
        self._nearest_core = np.full(len(is_core), -1, np.int32)
        self._distance = np.zeros(len(is_core))

    def add_pairs(self, source: np.ndarray, target: np.ndarray, distance: np.ndarray) -> None:
        """Add (m,) pairs of neighbors. Repeated and reversed pairs are harmless."""
        ends = as_argument(source, np.int32), as_argument(target, np.int32)
        state = self._parent, self._nearest_core, self._distance
        _link_pairs(*state, *ends, as_argument(distance, np.float64))

    def extract_pairs(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return at most one pair for each vertex of a range. Adding all restores the state."""
        target = np.maximum(self._parent[start:stop], self._nearest_core[start:stop])
        source = np.arange(start, start + len(target), dtype=np.int32)
        is_linked = (target >= 0) & (target != source)
        return source[is_linked], target[is_linked], self._distance[start:stop][is_linked]

    def number_clusters(self, size: np.ndarray | None, size_threshold: float) -> np.ndarray:
        """Return each vertex's int32 cluster, or -1. This consumes the state.

        A cluster is dropped if the sum of `size` over its vertices is below `size_threshold`.
        """
        cluster = self._parent
        cluster_count = number_sets(cluster)
        is_border = self._nearest_core >= 0
        cluster[is_border] = cluster[self._nearest_core[is_border]]
        del self._parent, self._nearest_core, self._distance
        if size is None:
            return cluster
        is_retained = np.bincount(cluster + 1, size, cluster_count + 1)[1:] >= size_threshold
        new_ids = np.where(is_retained, is_retained.cumsum() - 1, -1)
        return np.append(new_ids, -1).astype(np.int32)[cluster]


@inline
def _update_nearest_core(
    nearest_core: np.ndarray, nearest_distance: np.ndarray, vertex: int, core: int, distance: float
) -> None:
    """Make `core` the nearest core of `vertex`, if it is nearer or wins the tie."""
    if (
        nearest_core[vertex] < 0
        or distance < nearest_distance[vertex]
        or (distance == nearest_distance[vertex] and core < nearest_core[vertex])
    ):
        nearest_core[vertex], nearest_distance[vertex] = core, distance


@kernel
def _link_pairs(
    parent: np.ndarray,
    nearest_core: np.ndarray,
    nearest_distance: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    distance: np.ndarray,
) -> None:
    for pair in range(len(source)):
        a, b = int64(source[pair]), int64(target[pair])
        if parent[a] >= 0 and parent[b] >= 0:
            if parent[a] != parent[b]:
                union_sets(parent, a, b)
        elif parent[a] >= 0:
            _update_nearest_core(nearest_core, nearest_distance, b, a, distance[pair])
        elif parent[b] >= 0:
            _update_nearest_core(nearest_core, nearest_distance, a, b, distance[pair])
