"""Run the exchange of boundary points and number the clusters, within one process."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from dbscan_spark.kernel.union_find import find_connected_components
from dbscan_spark.tiling.boundary_index import BoundaryIndex
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.halo import HaloExchange, Round
from dbscan_spark.tiling.labels import NOISE, encode_label, get_index, get_tile
from dbscan_spark.tiling.messages import (
    BoundaryPoints,
    CoreVertices,
    Edges,
    Message,
    MessageReader,
    TileCounts,
    gather,
)
from dbscan_spark.tiling.order import argsort_points
from dbscan_spark.tiling.pair_exchange import PairExchange
from dbscan_spark.tiling.tile_tree import TileTree

type MapFunction = Callable[..., Iterable]  # `map`, or that of a thread pool


def make_exchange(
    config: ClusteringConfig,
    tree: TileTree,
    messages: list[Message],
    batch_rows: int,
    thread_count: int = 1,
) -> HaloExchange | PairExchange:
    """Return the exchange that matches the tiles' search, given at least their summaries."""
    if config.quantizer is not None:
        return PairExchange(config, tree, batch_rows, thread_count)
    return HaloExchange(config, BoundaryIndex.from_messages(config, tree, messages), batch_rows)


def merge_tiles(
    exchange: HaloExchange | PairExchange, messages: list[Message], map_tiles: MapFunction = map
) -> list[np.ndarray]:
    """Return the int64 global labels by tile and vertex index, given all the tiles' messages."""
    exchanged = [message for message in messages if isinstance(message.body, BoundaryPoints)]
    if isinstance(exchange, PairExchange):
        boundaries = exchanged
        paired = exchange.send_to_hosts(boundaries)
        compared = run_round(exchange.compare_tiles, boundaries + paired, map_tiles)
        resolved = run_round(exchange.resolve_cores, boundaries + compared, map_tiles)
        exchanged = run_round(exchange.link_neighbors, resolved, map_tiles)
    else:
        for halo_round in exchange.rounds:
            exchanged = run_round(halo_round, exchanged, map_tiles)
    vertex_counts = np.zeros(exchange.tree.tile_count, np.int64)
    if (counts := gather(messages, TileCounts)) is not None:
        vertex_counts[counts.tile] = counts.vertex_count
    return _number_clusters(vertex_counts, messages + exchanged, exchange.config.size_threshold)


def run_round(halo_round: Round, messages: list[Message], map_tiles: MapFunction) -> list[Message]:
    """Deliver `messages`, and return those that their recipients send."""
    incoming = defaultdict(list)
    for message in sorted(messages, key=lambda message: message.body.type_id):
        incoming[message.tile].append(message)
    outgoing = map_tiles(
        lambda tile: list(halo_round(tile, MessageReader(incoming[tile]))), list(incoming)
    )
    return [message for tile_messages in outgoing for message in tile_messages]


def _number_clusters(
    vertex_counts: np.ndarray, messages: list[Message], size_threshold: float
) -> list[np.ndarray]:
    """Number the components of the graph that are large enough, by their smallest core point."""
    offsets = np.append(0, vertex_counts.cumsum())
    vertex_count = component_count = int(offsets[-1])

    def to_dense(vertex: np.ndarray) -> np.ndarray:
        return offsets[get_tile(vertex)] + get_index(vertex)

    labels = np.full(vertex_count, encode_label(NOISE))
    if (cores := gather(messages, CoreVertices)) is not None:
        core_vertices, component = to_dense(cores.vertex), np.arange(vertex_count)
        size = np.bincount(core_vertices, cores.size, vertex_count)
        if (edges := gather(messages, Edges)) is not None:
            source, target = to_dense(edges.source), to_dense(edges.target)
            component, component_count = find_connected_components(vertex_count, source, target)
            size = np.bincount(component, size + np.bincount(source, edges.size, vertex_count))
        ranked = component[core_vertices[argsort_points(cores)]]
        rank, first_rank = np.arange(len(ranked)), np.full(component_count, len(ranked))
        np.minimum.at(first_rank, ranked, rank)
        retained = ranked[(first_rank[ranked] == rank) & (size[ranked] >= size_threshold)]
        cluster = np.full(component_count, NOISE)
        cluster[retained] = np.arange(len(retained))
        cluster = cluster[component]
        became_core = np.zeros(vertex_count, bool)
        became_core[core_vertices] = cores.became_core
        labels = encode_label(cluster, became_core & (cluster != NOISE))
    return np.split(labels, offsets[1:-1])
