"""Where each row leaves the condensed tree, and sums over rows that no order or tiling changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dbscan_spark.hierarchy.messages import (
    Attachments,
    ClusterSums,
    RowNodes,
    TilePoints,
    read_rows,
)
from dbscan_spark.hierarchy.runner import StepRunner
from dbscan_spark.kernel.dendrogram import NONE, minimize_subtrees
from dbscan_spark.kernel.nearest_core import find_smallest_rows
from dbscan_spark.metrics import from_embedded
from dbscan_spark.tiling.messages import Message, MessageReader, gather
from dbscan_spark.tiling.order import rank_points

# A fraction is rounded to two integer digits in this base, whose int64 sums are exact.
_DIGIT_BASE = 2.0**26


@dataclass(frozen=True)
class RowExits:
    """Tables for the last cluster of each row, and the level at which the row leaves it."""

    metric: str
    node_clusters: np.ndarray  # by dendrogram node, and then one entry for NONE
    node_levels: np.ndarray  # likewise: no row of the node is in a cluster below this level
    end_levels: np.ndarray  # by cluster, in the metric's unit

    def read(self, reader: MessageReader) -> tuple[np.ndarray, np.ndarray]:
        """Read Attachments and RowNodes. Return each row's cluster or NONE, and its level."""
        levels, nodes = read_rows(reader, Attachments).level, read_rows(reader, RowNodes).node
        clusters = self.node_clusters.take(nodes)
        levels = from_embedded(self.metric, np.maximum(levels, self.node_levels.take(nodes)))
        return clusters, np.maximum(levels, np.append(self.end_levels, np.inf).take(clusters))


def sum_stabilities(
    runner: StepRunner,
    exits: RowExits,
    parents: np.ndarray,
    birth_levels: np.ndarray,
    max_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, by cluster, its own rows' weight and stability, and its smallest member's rank.

    Its own rows are those whose last cluster it is. `max_weights` is their largest weight.
    """
    count = len(parents)
    if not count:
        return np.empty(0), np.empty(0), np.empty(0)
    step = partial(_sum_tile, exits, birth_levels, max_weights)
    sums = gather(runner.run_step(step, [TilePoints, Attachments, RowNodes], []), ClusterSums)
    assert sums is not None
    first_members = np.full(count, np.inf)
    np.minimum.at(first_members, sums.cluster, rank_points(sums))
    first_members = minimize_subtrees(parents, first_members)

    own_weights = _sum_digits(count, sums.cluster, sums.weight) * max_weights
    own_stabilities = _sum_digits(count, sums.cluster, sums.stability) * max_weights
    return own_weights, own_stabilities / exits.end_levels, first_members


def _sum_tile(
    exits: RowExits,
    birth_levels: np.ndarray,
    max_weights: np.ndarray,
    tile: int,
    reader: MessageReader,
) -> Iterator[Message]:
    points = read_rows(reader, TilePoints)
    clusters, levels = exits.read(reader)
    count = len(birth_levels)
    end_levels = np.append(exits.end_levels, 0.0)
    # A row's term of the stability, as a fraction of the largest weight over the end level.
    fractions = end_levels.take(clusters) / levels
    fractions -= (end_levels / np.append(birth_levels, np.inf)).take(clusters)
    weights = np.ones(len(points))
    if points.weight is not None:
        scales = np.append(np.where(max_weights > 0, max_weights, np.inf), np.inf)
        weights = points.weight / scales.take(clusters)
    smallest_rows = find_smallest_rows(points.coordinates, clusters, count)
    present = np.flatnonzero(smallest_rows != NONE)
    sums = ClusterSums.select(
        points,
        smallest_rows[present],
        cluster=present,
        weight=_sum_fractions(count, clusters, weights)[present],
        stability=_sum_fractions(count, clusters, weights * fractions)[present],
    )
    yield Message(tile, sums)


def _sum_fractions(count: int, clusters: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return the (count + 1, 2) digit sums of `fractions` from 0 to 1. The last are for NONE."""
    sums = np.zeros((2, count + 1), np.int64)
    for digit_sums in sums:
        fractions = fractions * _DIGIT_BASE
        digits = fractions.astype(np.int64)
        np.add.at(digit_sums, clusters, digits)
        fractions -= digits
    return sums.T


def _sum_digits(count: int, clusters: np.ndarray, digits: np.ndarray) -> np.ndarray:
    sums = np.zeros((count, 2), np.int64)
    np.add.at(sums, clusters, digits)
    return (sums[:, 0] + sums[:, 1] / _DIGIT_BASE) / _DIGIT_BASE
