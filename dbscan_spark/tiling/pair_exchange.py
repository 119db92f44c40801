"""Resolve high-dimensional boundary points by comparing each pair of tiles once.

Where no split separates neighbors, halo rounds would send every point to every tile twice. Here one
tile of each pair, the *recipient*, receives the other's boundary once. It finds every pair of
neighbors that matters, and the later rounds carry only those pairs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dbscan_spark.tiling.batch import rebatch
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.halo import attach_to_nearest, resolve_core_flags
from dbscan_spark.tiling.messages import (
    BoundaryPoints,
    CoreNeighbors,
    CoreVertices,
    Edges,
    Message,
    MessageReader,
    NearestCores,
    NeighborPairs,
    PairedPoints,
    UnresolvedVertices,
    address_replies,
)
from dbscan_spark.tiling.pair_comparison import HostComparison, make_spanning_edges
from dbscan_spark.tiling.tile_tree import GROUP_AXIS, SALT_AXIS, TileTree


@dataclass(frozen=True)
class PairExchange:
    """Three rounds that turn `BoundaryPoints` into `CoreVertices` and `Edges`.

    `compare_tiles` and `resolve_cores` each receive the tile's `BoundaryPoints` as well.
    """

    config: ClusteringConfig
    tree: TileTree
    batch_rows: int
    thread_count: int = 1

    def list_recipients(self, tile: int) -> list[int]:
        """Return the tiles that receive the boundary of `tile` as `PairedPoints`."""
        lower, upper = self.tree.lower_bounds, self.tree.upper_bounds
        with np.errstate(over="ignore"):
            gaps = np.maximum(lower - upper[tile], lower[tile] - upper)
        is_in_range = (gaps[:, :SALT_AXIS] <= self.tree.search_radius[:SALT_AXIS]).all(axis=1)
        is_in_range &= gaps[:, GROUP_AXIS] < 0
        others = np.arange(self.tree.tile_count)
        # Parity picks one recipient for each pair, and gives each tile half of its pairs.
        is_host = (tile < others) == ((tile + others) % 2 == 1)
        return np.flatnonzero(is_in_range & is_host & (others != tile)).tolist()

    def send_to_hosts(self, boundaries: Iterable[Message]) -> list[Message]:
        return [
            Message(recipient, PairedPoints(**boundary.columns))
            for tile, boundary in boundaries
            for recipient in self.list_recipients(tile)
        ]

    def compare_tiles(self, tile: int, incoming: MessageReader) -> Iterator[Message]:
        """Compare the boundary with itself and with each batch of `PairedPoints`."""
        if not (parts := list(incoming.stream(BoundaryPoints))):
            return
        boundary = BoundaryPoints.concat(parts)
        parts.clear()
        comparison = HostComparison(self.config, tile, boundary, self.thread_count)
        for paired in rebatch(incoming.stream(PairedPoints), self.batch_rows):
            yield from comparison.compare_with(paired)
        yield from comparison.finish()

    def resolve_cores(self, tile: int, incoming: MessageReader) -> Iterator[Message]:
        """Finalize the core flags, and tell each unresolved neighbor of a core about it."""
        boundary = incoming.read(BoundaryPoints)
        yield from (Message(tile, edges) for edges in incoming.stream(Edges))
        boundary, new_cores = resolve_core_flags(self.config, boundary, incoming)
        yield Message(tile, new_cores)
        yield Message(tile, UnresolvedVertices.select(boundary, ~boundary.is_core))
        assert boundary.point_id is not None
        order = boundary.point_id.argsort()
        for pairs in rebatch(incoming.stream(NeighborPairs), self.batch_rows):
            rows = order[boundary.point_id.searchsorted(pairs.point_id, sorter=order)]
            pairs, rows = pairs.take(boundary.is_core[rows]), rows[boundary.is_core[rows]]
            links = np.unique(np.column_stack([pairs.vertex, boundary.vertex[rows]]), axis=0)
            yield from address_replies(CoreNeighbors(vertex=links[:, 0], core_vertex=links[:, 1]))
            # Point ids ascend with the coordinates, so they break ties as those would.
            ranked = np.lexsort([pairs.point_id, pairs.distance, pairs.vertex])
            nearest = ranked[np.unique(pairs.vertex[ranked], return_index=True)[1]]
            yield from address_replies(
                NearestCores.select(
                    pairs,
                    nearest,
                    core_coordinates=boundary.coordinates[rows[nearest]],
                    core_vertex=boundary.vertex[rows[nearest]],
                )
            )

    def link_neighbors(self, tile: int, incoming: MessageReader) -> Iterator[Message]:
        """Link each new core to all its core neighbors, and each other point to the nearest."""
        unresolved = incoming.read(UnresolvedVertices)
        yield Message(tile, incoming.read(CoreVertices))
        yield from (Message(tile, edges) for edges in incoming.stream(Edges))
        replies = rebatch(incoming.stream(NearestCores), self.batch_rows)
        yield from (Message(tile, edges) for edges in attach_to_nearest(unresolved, replies))
        source = target = np.empty(0, np.int64)
        for links in rebatch(incoming.stream(CoreNeighbors), self.batch_rows):
            links = links.take(~np.isin(links.vertex, unresolved.vertex))
            edges = make_spanning_edges(
                np.append(source, links.vertex), np.append(target, links.core_vertex)
            )
            source, target = edges.source, edges.target
        yield Message(tile, Edges(source=source, target=target, size=np.zeros(len(source))))
