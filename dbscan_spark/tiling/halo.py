"""Resolve the boundary points in rounds of messages between tiles.

A round takes one tile's incoming messages and yields those for the next round, its own state
included. A tile holds its boundary points and one batch of halo points at a time.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from dbscan_spark.kernel.core_points import sum_neighbor_weights
from dbscan_spark.kernel.links import link_cores
from dbscan_spark.kernel.nearest_core import find_nearest_cores, find_smallest_rows
from dbscan_spark.tiling.batch import Points, make_mask, rebatch
from dbscan_spark.tiling.boundary_index import BoundaryIndex
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import get_index
from dbscan_spark.tiling.messages import (
    BoundaryPoints,
    CoreVertices,
    Edges,
    HaloPoints,
    Message,
    MessageReader,
    NearestCores,
    NeighborWeights,
    UnresolvedVertices,
    address_replies,
)
from dbscan_spark.tiling.tile_tree import TileTree

type Round = Callable[[int, MessageReader], Iterator[Message]]


@dataclass(frozen=True)
class HaloExchange:
    """The rounds that turn `BoundaryPoints` into `CoreVertices` and `Edges`."""

    config: ClusteringConfig
    boundary_index: BoundaryIndex
    batch_rows: int

    @property
    def rounds(self) -> list[Round]:
        return [
            self.send_unresolved,
            self.sum_halo_weights,
            self.resolve_cores,
            self.link_halo,
            self.attach_borders,
        ]

    @property
    def tree(self) -> TileTree:
        return self.boundary_index.tree

    def send_unresolved(self, tile: int, incoming: MessageReader) -> Iterator[Message]:
        """Send each unresolved point to the tiles that may hold its neighbors."""
        boundary = incoming.read(BoundaryPoints)
        yield Message(tile, boundary)
        yield from self._send_halo(tile, boundary, include_cores=False)

    def sum_halo_weights(self, tile: int, incoming: MessageReader) -> Iterator[Message]:
        """Reply to each halo point with the weight of its neighbors in this tile."""
        boundary = incoming.read(BoundaryPoints)
        yield Message(tile, boundary)
        owned = boundary.take(boundary.is_near_split)
        for halo in rebatch(incoming.stream(HaloPoints), self.batch_rows):
            index = self.config.build_index(Points.concat([owned, halo]))
            point_count = len(index.point_to_row)
            owned_points, halo_points = np.split(index.row_to_point, [len(owned)])
            weight = np.bincount(owned_points, owned.weight, point_count)
            query_mask = make_mask(point_count, halo_points)
            sums = sum_neighbor_weights(index, weight, self.config.core_threshold, query_mask)
            replies = NeighborWeights(vertex=halo.vertex, neighbor_weight=sums[halo_points])
            yield from address_replies(replies.take(replies.neighbor_weight > 0))

    def resolve_cores(self, tile: int, incoming: MessageReader) -> Iterator[Message]:
        """Finalize the core flags, and send core and unresolved points to the nearby tiles."""
        boundary, new_cores = resolve_core_flags(
            self.config, incoming.read(BoundaryPoints), incoming
        )
        yield Message(tile, boundary)
        yield Message(tile, new_cores)
        yield from self._send_halo(tile, boundary, include_cores=True)

    def link_halo(self, tile: int, incoming: MessageReader) -> Iterator[Message]:
        """Link core points across tiles, and reply to non-core ones with their nearest core."""
        boundary, new_cores = incoming.read(BoundaryPoints), incoming.read(CoreVertices)
        yield Message(tile, UnresolvedVertices.select(boundary, ~boundary.is_core))
        yield Message(tile, new_cores)
        cores = HaloPoints.select(boundary, boundary.is_core)
        # The tile's own unresolved points are queried like halo points.
        unresolved = HaloPoints.select(boundary, ~boundary.is_core)
        del boundary
        edges = self.boundary_index.get_known_edges(tile)
        batches = rebatch(chain([unresolved], incoming.stream(HaloPoints)), self.batch_rows)
        # New core points must be linked to the tile's other ones even if there is nothing to query.
        first = next(batches, unresolved)
        if len(cores) and (len(first) or len(new_cores)):
            for halo in chain([first], batches):
                new_edges, replies = self._find_links(HaloPoints.concat([cores, halo]))
                edges = _drop_duplicate_edges(np.concatenate([edges, new_edges]))
                yield from address_replies(replies)
        yield Message(
            tile, Edges(source=edges[:, 0], target=edges[:, 1], size=np.zeros(len(edges)))
        )

    def attach_borders(self, tile: int, incoming: MessageReader) -> Iterator[Message]:
        """Give each non-core point one edge, to the nearest of the core points reported for it."""
        unresolved = incoming.read(UnresolvedVertices)
        yield Message(tile, incoming.read(CoreVertices))
        yield Message(tile, incoming.read(Edges))
        replies = rebatch(incoming.stream(NearestCores), self.batch_rows)
        yield from (Message(tile, edges) for edges in attach_to_nearest(unresolved, replies))

    def _send_halo(
        self, tile: int, boundary: BoundaryPoints, *, include_cores: bool
    ) -> Iterator[Message]:
        for other, rows in self.boundary_index.route(tile, boundary, include_cores=include_cores):
            yield Message(other, HaloPoints.select(boundary, rows))

    def _find_links(self, points: HaloPoints) -> tuple[np.ndarray, NearestCores]:
        """Return the (n, 2) edges between core vertices, and each other point's nearest core."""
        index = self.config.build_index(points)
        point_count, row_to_point = len(index.point_to_row), index.row_to_point
        core_points = np.where(points.is_core, row_to_point, -1)
        core_row = find_smallest_rows(points.coordinates, core_points, point_count)
        component, component_count = link_cores(index, core_row >= 0)
        component = component[row_to_point[points.is_core]]
        core_vertices = points.vertex[points.is_core]
        root = np.empty(component_count, np.int64)
        root[component] = core_vertices
        edges = np.column_stack([core_vertices, root[component]])

        queries = np.flatnonzero(~points.is_core)
        query_mask = make_mask(point_count, row_to_point[queries])
        nearest_row, distance = find_nearest_cores(index, points.coordinates, core_row, query_mask)
        queries = queries[nearest_row[row_to_point[queries]] >= 0]
        core_rows = nearest_row[row_to_point[queries]]
        return edges[edges[:, 0] != edges[:, 1]], NearestCores(
            vertex=points.vertex[queries],
            distance=distance[row_to_point[queries]],
            core_coordinates=points.coordinates[core_rows],
            core_vertex=points.vertex[core_rows],
        )


def resolve_core_flags(
    config: ClusteringConfig, boundary: BoundaryPoints, incoming: MessageReader
) -> tuple[BoundaryPoints, CoreVertices]:
    """Add the incoming `NeighborWeights`. Return the final flags, and the new cores."""
    vertex_index = get_index(boundary.vertex)
    remote_weight = np.zeros(vertex_index.max() + 1)
    for replies in incoming.stream(NeighborWeights):
        remote_weight[get_index(replies.vertex)] += replies.neighbor_weight
    total_weight = boundary.neighbor_weight + remote_weight[vertex_index]
    became_core = ~boundary.is_core & (total_weight >= config.core_threshold)
    boundary = replace(
        boundary, is_core=boundary.is_core | became_core, weight=None, neighbor_weight=None
    )
    return boundary, CoreVertices.select(
        boundary, became_core, became_core=became_core[became_core]
    )


def attach_to_nearest(
    unresolved: UnresolvedVertices, batches: Iterable[NearestCores]
) -> Iterator[Edges]:
    """Yield the edges from `unresolved` to their nearest cores. Other vertices are ignored."""
    unresolved = unresolved.take(unresolved.vertex.argsort())
    nearest = None
    for replies in batches:
        replies = replies.take(np.isin(replies.vertex, unresolved.vertex))
        candidates = replies if nearest is None else NearestCores.concat([nearest, replies])
        sort_keys = np.column_stack([candidates.distance, candidates.core_coordinates])
        owners = unresolved.vertex.searchsorted(candidates.vertex)
        rows = find_smallest_rows(sort_keys, owners, len(unresolved))
        nearest = candidates.take(rows[rows >= 0])
    if nearest is not None:
        size = unresolved.size[unresolved.vertex.searchsorted(nearest.vertex)]
        yield Edges(source=nearest.vertex, target=nearest.core_vertex, size=size)


def _drop_duplicate_edges(edges: np.ndarray) -> np.ndarray:
    """Most duplicates are adjacent, and are dropped before the sort."""

    def drop_adjacent(rows: np.ndarray) -> np.ndarray:
        differs = np.ones(len(rows), bool)
        differs[1:] = (rows[1:, 0] != rows[:-1, 0]) | (rows[1:, 1] != rows[:-1, 1])
        return rows[differs]

    edges = drop_adjacent(edges)
    return drop_adjacent(edges[np.lexsort(edges.T)])
