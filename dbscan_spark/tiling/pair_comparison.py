"""What a host tile computes in the first round of `pair_exchange`."""

from collections.abc import Generator, Iterator
from itertools import batched

import numpy as np

from dbscan_spark.kernel.blocks.index import BlockIndex, build_block_index
from dbscan_spark.kernel.blocks.scan import ScanState, list_block_tasks, scan_block_pairs
from dbscan_spark.kernel.blocks.vectors import compute_pair_distances, read_vectors
from dbscan_spark.kernel.union_find import find_connected_components, union_edges
from dbscan_spark.tiling.batch import Points, factorize_keys, group_indexes
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import get_tile
from dbscan_spark.tiling.messages import (
    BoundaryPoints,
    Edges,
    Message,
    NeighborPairs,
    NeighborWeights,
    address_replies,
)

_TASKS_PER_THREAD = 4  # between two checks of the number of deferred pairs
_MAX_BUFFERED_PAIRS = 1 << 16


class HostComparison:
    """Compares batches of points with a tile's boundary, and accumulates its totals and sets."""

    def __init__(
        self, config: ClusteringConfig, tile: int, boundary: BoundaryPoints, thread_count: int
    ) -> None:
        self._config, self._tile, self._thread_count = config, tile, thread_count
        self._boundary = boundary
        self._index = self._build_index(boundary)
        self._weight, self._total = _get_weights(boundary)
        self._parent = _find_first_rows(boundary.vertex)

    def compare_with(self, points: BoundaryPoints) -> Iterator[Message]:
        """Yield the pairs, the edges and the weights of another tile's `points`."""
        weight, total = _get_weights(points)
        new_total = yield from self._scan(points, np.append(self._weight, weight), total)
        yield from _send_weights(points, new_total)

    def finish(self) -> Iterator[Message]:
        """Yield the pairs within the boundary, and the boundary's accumulated edges and weights."""
        boundary = self._boundary
        # Local clustering has counted these pairs and linked those of cores, but has kept none.
        has_neighbors = (_get_weights(boundary)[1] > self._weight) | (self._weight.min() == 0)
        if len(rows := np.flatnonzero(~boundary.is_core & has_neighbors)):
            no_weight = np.zeros(len(boundary) + len(rows), np.int64)
            yield from self._scan(boundary.take(rows), no_weight, self._total[rows])
        edges = make_spanning_edges(boundary.vertex, boundary.vertex[self._parent])
        yield Message(self._tile, edges)
        yield from _send_weights(boundary, self._total)

    def _scan(
        self, points: BoundaryPoints, weight: np.ndarray, total: np.ndarray
    ) -> Generator[Message, None, np.ndarray]:
        """Yield pairs and edges, and return the new `total` of `points`.

        `weight` covers the boundary and then `points`.
        """
        offset, index = len(self._boundary), self._build_index(points)
        parent = np.append(self._parent, _find_first_rows(points.vertex) + np.int32(offset))
        threshold = int(self._config.core_threshold)
        state = ScanState(weight, np.append(self._total, total), parent, threshold, offset)
        tasks = list_block_tasks(self._index, index)
        deferred: list[np.ndarray] = []

        def add_pairs(_: object, pairs: np.ndarray) -> None:
            deferred.append(pairs)

        for chunk in batched(tasks, _TASKS_PER_THREAD * self._thread_count, strict=False):
            scan_block_pairs(self._index, index, state, chunk, add_pairs, self._thread_count)
            is_last = chunk[-1] == tasks[-1]
            if deferred and (is_last or sum(map(len, deferred)) >= _MAX_BUFFERED_PAIRS):
                yield from self._send_pairs(state, points, index, np.concatenate(deferred))
                deferred.clear()

        # A parent precedes its child, so the parents of boundary points are boundary points.
        self._total, self._parent = state.total[:offset], parent[:offset]
        vertex = np.append(self._boundary.vertex, points.vertex)
        yield Message(self._tile, make_spanning_edges(points.vertex, vertex[parent[offset:]]))
        return state.total[offset:]

    def _send_pairs(
        self, state: ScanState, points: BoundaryPoints, index: BlockIndex, pairs: np.ndarray
    ) -> Iterator[Message]:
        """Link the (m, 2) `pairs` that are now of two cores, and send the others to their tiles."""
        is_core = state.total >= state.threshold
        is_link = is_core[pairs].all(axis=1)
        union_edges(state.parent, *pairs[is_link].T)
        vertex = np.append(self._boundary.vertex, points.vertex)
        point_id = np.concatenate([self._boundary.columns["point_id"], points.columns["point_id"]])
        left, right = pairs[~is_link & (vertex[pairs[:, 0]] != vertex[pairs[:, 1]])].T
        distance = compute_pair_distances(
            self._index.vectors, left, index.vectors, right - state.right_offset
        )
        source, target = np.append(left, right), np.append(right, left)
        directed = NeighborPairs(
            point_id=point_id[source], vertex=vertex[target], distance=np.tile(distance, 2)
        ).take(~is_core[target])
        for owner, rows in group_indexes(get_tile(directed.point_id)):
            yield Message(owner, directed.take(rows))

    def _build_index(self, points: Points) -> BlockIndex:
        group = None
        if points.group is not None and self._boundary.group is not None:
            # Codes follow first appearance, so the boundary's are the same in every call.
            keys = np.append(self._boundary.group, points.group)
            group = factorize_keys(keys)[len(self._boundary) :]
        assert self._config.quantizer is not None
        vectors = read_vectors(self._config.space, points.coordinates, group, self._thread_count)
        return build_block_index(self._config.quantizer, vectors, self._thread_count)


def make_spanning_edges(source: np.ndarray, target: np.ndarray) -> Edges:
    """Return at most one edge for each vertex, with the same components as the given edges."""
    vertices, ends = np.unique(np.stack([source, target]), return_inverse=True)
    component, _ = find_connected_components(len(vertices), ends[0], ends[1])
    roots = vertices[_find_first_rows(component)]
    edges = Edges(source=vertices, target=roots, size=np.zeros(len(vertices)))
    return edges.take(vertices != roots)


def _find_first_rows(keys: np.ndarray) -> np.ndarray:
    """Return for each row, as int32, the first row with the same key."""
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows[inverse].astype(np.int32)


def _get_weights(points: BoundaryPoints) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's own weight and its neighbor weight within its tile, as int64."""
    assert points.weight is not None and points.neighbor_weight is not None
    return points.weight.astype(np.int64), points.neighbor_weight.astype(np.int64)


def _send_weights(points: BoundaryPoints, total: np.ndarray) -> Iterator[Message]:
    """Tell the owners of `points` how much the comparisons added to reach `total`."""
    added = (total - _get_weights(points)[1]).astype(np.float64)
    return address_replies(
        NeighborWeights(vertex=points.vertex, neighbor_weight=added).take(added > 0)
    )
