"""The skeleton: the forest contracted to its anchors, small enough for the driver.

An *anchor* is an end of an edge between tiles, or stands for a component of a tile that has
reached `min_cluster_size`. Each other row is attached to an anchor at some level. Below that level
its component is entirely within the tile, and too small to be a cluster.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dbscan_spark.hierarchy.forest import Forest
from dbscan_spark.hierarchy.messages import (
    Anchors,
    CoreDistances,
    CrossEdges,
    SkeletonEdges,
    Terminals,
    TileEdges,
    read_optional,
)
from dbscan_spark.kernel.boruvka import Edges
from dbscan_spark.kernel.dendrogram import (
    NONE,
    Contraction,
    Dendrogram,
    build_dendrogram,
    contract_forest,
    sort_edges,
)
from dbscan_spark.tiling.labels import get_index, make_vertex
from dbscan_spark.tiling.messages import Message, MessageReader, gather


@dataclass(frozen=True)
class Skeleton:
    vertices: np.ndarray  # the anchors in ascending order; they are the dendrogram's first nodes
    dendrogram: Dendrogram

    def find_row_nodes(self, tile: int, anchors: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the node of each row of a tile, from its anchor row and level, or NONE."""
        first, last = self.vertices.searchsorted([make_vertex(tile, 0), make_vertex(tile + 1, 0)])
        row_vertices = np.full(len(anchors) + 1, NONE, np.int32)  # the last entry is for NONE
        row_vertices[get_index(self.vertices[first:last])] = np.arange(first, last)
        return self.dendrogram.find_nodes(row_vertices.take(anchors), levels)


def contract_tile(
    reader: MessageReader, cores: CoreDistances, weights: np.ndarray, threshold: float
) -> tuple[Edges, Contraction]:
    """Read TileEdges and Terminals. Return the edges in ascending order, and their contraction."""
    edges = _join_edges([read_optional(reader, TileEdges)])
    is_anchor = weights >= threshold
    for terminals in reader.stream(Terminals):
        is_anchor[get_index(terminals.vertex)] = True
    anchor_levels = np.where(is_anchor, cores.core_distance, np.inf)
    return edges, contract_forest(edges, weights, threshold, anchor_levels)


def send_skeleton(tile: int, contraction: Contraction) -> Iterator[Message]:
    rows = np.flatnonzero(contraction.anchors == np.arange(len(contraction.anchors)))
    yield Message(tile, Anchors(vertex=make_vertex(tile, rows), level=contraction.levels[rows]))
    a, b, levels = contraction.skeleton
    yield Message(tile, SkeletonEdges(a=make_vertex(tile, a), b=make_vertex(tile, b), level=levels))


def build_skeleton(forest: Forest, summaries: list[Message]) -> Skeleton:
    """Join the messages of `send_skeleton` with the edges between tiles."""
    anchors = gather(summaries, Anchors) or Anchors(vertex=np.empty(0, np.int64), level=np.empty(0))
    anchors = anchors.take(anchors.vertex.argsort())
    a, b, levels = _join_edges([gather(summaries, SkeletonEdges), forest.cross_edges])
    edges = Edges(anchors.vertex.searchsorted(a), anchors.vertex.searchsorted(b), levels)
    return Skeleton(anchors.vertex, build_dendrogram(anchors.level, edges))


def _join_edges(parts: list[TileEdges | CrossEdges | None]) -> Edges:
    """Return the edges of all the parts in ascending order of level."""
    if not (present_parts := [part for part in parts if part]):
        return Edges(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
    edges = TileEdges.concat(present_parts)
    return sort_edges(Edges(edges.a, edges.b, edges.level))
