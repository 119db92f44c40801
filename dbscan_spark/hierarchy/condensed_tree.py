"""The condensed tree: the components of `min_cluster_size` or more, and their stabilities.

The driver holds the tree. The rows stay in their tiles, which send totals by node and by cluster.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dbscan_spark.hierarchy.config import get_row_weights
from dbscan_spark.hierarchy.forest import Forest
from dbscan_spark.hierarchy.messages import (
    Attachments,
    CoreDistances,
    LowestRows,
    NodeWeights,
    RowNodes,
    Terminals,
    TileEdges,
    read_rows,
)
from dbscan_spark.hierarchy.rounding import flush_to_zero
from dbscan_spark.hierarchy.skeleton import Skeleton, build_skeleton, contract_tile, send_skeleton
from dbscan_spark.hierarchy.stability import RowExits, sum_stabilities
from dbscan_spark.hierarchy.weighted_lists import WeightedLists
from dbscan_spark.kernel.dendrogram import (
    NONE,
    Dendrogram,
    find_marked_ancestors,
    sum_descendants,
)
from dbscan_spark.kernel.weights import get_fixed_point_threshold
from dbscan_spark.metrics import from_embedded
from dbscan_spark.tiling.messages import Message, MessageReader, gather


@dataclass(frozen=True)
class CondensedTree:
    """Arrays by cluster, in an order that depends only on the data. Children precede parents.

    Each group has its own root. Levels are in the metric's unit.
    """

    parents: np.ndarray  # -1 for a root
    birth_levels: np.ndarray  # inf for a root
    end_levels: np.ndarray  # at which it splits or ends; above 0
    weights: np.ndarray  # of its members at birth
    stabilities: np.ndarray
    first_members: np.ndarray  # orders the clusters by their smallest member
    exits: RowExits  # valid until the forest is condensed again


def condense_forest(forest: Forest, min_cluster_size: int) -> CondensedTree:
    run_step, metric = forest.runner.run_step, forest.params.metric
    inputs = [CoreDistances, TileEdges, Terminals]
    summaries = run_step(partial(_attach_rows, metric, min_cluster_size), inputs, [Attachments])
    if edges := forest.cross_edges:
        edges = replace(edges, level=flush_to_zero(metric, edges.level))
        forest = replace(forest, cross_edges=edges)
    skeleton = build_skeleton(forest, summaries)
    summaries = run_step(
        partial(_sum_node_weights, min_cluster_size, skeleton),
        [CoreDistances, Attachments],
        [RowNodes],
    )
    parents, levels, _ = skeleton.dendrogram
    totals = _merge_node_weights(len(parents), gather(summaries, NodeWeights))
    threshold = get_fixed_point_threshold(min_cluster_size)
    descendant_weights = sum_descendants(parents, totals.weight)
    is_large = descendant_weights + totals.weight >= threshold

    # A cluster is a chain of large nodes. It starts at a root or below a node with several large
    # children, and ends at a node with several or none. The last entry of a lookup is for NONE.
    child_counts = np.bincount(parents[is_large & (parents != NONE)], minlength=len(parents))
    is_first = is_large & (np.append(child_counts, 2)[parents] >= 2)
    first_nodes = np.flatnonzero(is_first)
    node_clusters = np.append(is_first.cumsum() - 1, NONE)[find_marked_ancestors(parents, is_first)]
    node_clusters = np.append(node_clusters, NONE)
    last_nodes = np.flatnonzero(is_large & (child_counts != 1))
    last_nodes = last_nodes[node_clusters[last_nodes].argsort()]

    initial_weights = descendant_weights + totals.initial_weight
    large_levels = _find_large_levels(
        forest, min_cluster_size, skeleton.dendrogram, initial_weights, last_nodes
    )
    parent_levels = np.append(levels, np.inf)[parents]
    end_levels = from_embedded(metric, large_levels[last_nodes])
    next_levels = np.minimum(totals.min_positive_level, parent_levels)[last_nodes]
    max_weights = np.zeros(len(first_nodes) + 1)
    np.maximum.at(max_weights, node_clusters[:-1], totals.max_row_weight)
    exits = RowExits(
        metric=metric,
        node_clusters=node_clusters,
        node_levels=np.append(large_levels, np.inf)[
            np.append(find_marked_ancestors(parents, is_large), NONE)
        ],
        end_levels=np.where(end_levels > 0, end_levels, _replace_zero_levels(metric, next_levels)),
    )
    cluster_parents = node_clusters[parents[first_nodes]]
    birth_levels = np.append(exits.end_levels, np.inf)[cluster_parents]
    own_weights, own_stabilities, first_members = sum_stabilities(
        forest.runner, exits, cluster_parents, birth_levels, max_weights[:-1]
    )

    order = np.lexsort([first_members, large_levels[last_nodes]])
    new_indexes = np.append(order.argsort(), NONE)
    exits = replace(
        exits, node_clusters=new_indexes[node_clusters], end_levels=exits.end_levels[order]
    )
    parents, birth_levels = new_indexes[cluster_parents[order]], birth_levels[order]
    child_weights = sum_descendants(parents, own_weights[order])
    lifetimes = 1 / exits.end_levels - 1 / birth_levels
    return CondensedTree(
        parents=parents,
        birth_levels=birth_levels,
        end_levels=exits.end_levels,
        weights=own_weights[order] + child_weights,
        stabilities=own_stabilities[order] + child_weights * lifetimes,
        first_members=first_members[order],
        exits=exits,
    )


def _replace_zero_levels(metric: str, next_levels: np.ndarray) -> np.ndarray:
    """Identical points end at half the level at which the nearest other point leaves them."""
    return np.where(next_levels < np.inf, from_embedded(metric, next_levels) / 2, 1.0)


def _attach_rows(
    metric: str, min_cluster_size: int, tile: int, reader: MessageReader
) -> Iterator[Message]:
    cores = read_rows(reader, CoreDistances)
    weights = get_row_weights(cores.weight, len(cores), min_cluster_size)
    _, contraction = contract_tile(
        reader, cores, weights, get_fixed_point_threshold(min_cluster_size)
    )
    anchors, levels = contraction.anchors, flush_to_zero(metric, contraction.levels)
    edges = contraction.skeleton._replace(level=flush_to_zero(metric, contraction.skeleton.level))
    yield Message(tile, Attachments(row=cores.row, anchor=anchors, level=levels))
    yield from send_skeleton(tile, contraction._replace(levels=levels, skeleton=edges))


def _sum_node_weights(
    min_cluster_size: int, skeleton: Skeleton, tile: int, reader: MessageReader
) -> Iterator[Message]:
    cores, attachments = read_rows(reader, CoreDistances), read_rows(reader, Attachments)
    levels, node_levels = attachments.level, np.append(skeleton.dendrogram.levels, np.inf)
    nodes = skeleton.find_row_nodes(tile, attachments.anchor, levels)
    yield Message(tile, RowNodes(row=cores.row, node=nodes))
    weights = get_row_weights(cores.weight, len(cores), min_cluster_size)
    rows = NodeWeights(
        node=nodes,
        weight=weights,
        initial_weight=weights * (levels == node_levels.take(nodes)),
        max_row_weight=np.ones(len(cores)) if cores.weight is None else cores.weight,
        min_positive_level=np.where(levels > 0, levels, np.inf),
    )
    totals = _merge_node_weights(len(skeleton.dendrogram.levels), rows)
    yield Message(tile, totals.take(totals.max_row_weight >= 0))


def _merge_node_weights(node_count: int, parts: NodeWeights | None) -> NodeWeights:
    """Return one entry for each node; `max_row_weight` is -1 if it has no rows. Omits NONE."""
    columns = {}
    for name, function, initial_value in (
        ("weight", np.add, 0.0),
        ("initial_weight", np.add, 0.0),
        ("max_row_weight", np.maximum, -1.0),
        ("min_positive_level", np.minimum, np.inf),
    ):
        values = np.full(node_count + 1, initial_value)
        if parts:
            function.at(values, parts.node, parts.columns[name])
        columns[name] = values[:-1]
    return NodeWeights(node=np.arange(node_count, dtype=np.int32), **columns)


def _find_large_levels(
    forest: Forest,
    min_cluster_size: int,
    dendrogram: Dendrogram,
    initial_weights: np.ndarray,
    last_nodes: np.ndarray,
) -> np.ndarray:
    """Return the level from which each large node has `min_cluster_size`.

    That is above the node's own level only if the node is the last of a cluster, and reaches the
    size through the rows that are attached to it.
    """
    levels, threshold = dendrogram.levels.copy(), get_fixed_point_threshold(min_cluster_size)
    nodes = last_nodes[initial_weights[last_nodes] < threshold]
    if len(nodes):
        step = partial(_send_lowest_rows, min_cluster_size, nodes, levels[nodes])
        summaries = forest.runner.run_step(step, [CoreDistances, Attachments, RowNodes], [])
        rows = LowestRows.concat([message.body for message in summaries])
        lists = WeightedLists(nodes, levels[nodes], initial_weights[nodes])
        lists = lists.extend(WeightedLists(rows.node, rows.level, rows.weight))
        nodes, threshold_levels = lists.find_threshold_levels(threshold)
        levels[nodes] = threshold_levels
    return levels


def _send_lowest_rows(
    min_cluster_size: int,
    nodes: np.ndarray,
    node_levels: np.ndarray,
    tile: int,
    reader: MessageReader,
) -> Iterator[Message]:
    cores, levels = read_rows(reader, CoreDistances), read_rows(reader, Attachments).level
    row_nodes = read_rows(reader, RowNodes).node
    min_levels = np.full(max(nodes.max(), row_nodes.max()) + 2, np.inf)
    min_levels[nodes] = node_levels
    rows = np.flatnonzero(levels > min_levels[row_nodes])
    weights = get_row_weights(cores.weight, len(cores), min_cluster_size)
    lists = WeightedLists(row_nodes[rows], levels[rows], weights[rows])
    lists = lists.truncate(get_fixed_point_threshold(min_cluster_size))
    yield Message(tile, LowestRows(node=lists.key, level=lists.level, weight=lists.weight))
