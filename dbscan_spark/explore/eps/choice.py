"""Choose the eps whose DBSCAN labels agree best with the stable clusters of the hierarchy."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from dbscan_spark.explore.eps.hierarchy import MIN_NEIGHBOR_POINTS, Hierarchy
from dbscan_spark.explore.eps.k_distance import round_up
from dbscan_spark.kernel.dendrogram import (
    NONE,
    find_marked_ancestors,
    find_stable_nodes,
    sum_descendants,
)
from dbscan_spark.tiling.batch import make_mask

_MIN_CLUSTER_POINTS = 15
_CUT_FRACTION = 0.08  # of the way from the density at birth to the median density
_MIN_POINTS_TO_MERGE = 10
_CANDIDATE_STEP = 0.03  # in log(eps)
_MAX_CANDIDATES = 250
_MERGED_FRACTION = 0.99
# A cluster's persistence is the mean number of times that the weight of its points' neighborhoods
# doubles before it merges, in units of that weight's sampling error.
# Uniform points stay below the first limit.
_MIN_PERSISTENCE = 0.85
_MIN_SUBCLUSTER_PERSISTENCE = 2.5


class Choice(NamedTuple):
    eps: float
    agreement: float | None  # with the stable clusters; None if there are no distinct clusters
    cluster_count: int = 0  # of stable clusters
    median_cluster_size: float = 0  # in points, of the stable cluster of a typical point
    largest_fraction: float = 0  # of the rows, core or border, in the largest cluster at `eps`
    subcluster_count: int = 0  # the distinct clusters that it holds at smaller eps


class _Clusters(NamedTuple):
    """Arrays by node. A cluster is a chain of nodes, and its values are at the highest of them."""

    is_cluster: np.ndarray  # false for a root
    stabilities: np.ndarray
    persistences: np.ndarray


def choose_eps(hierarchy: Hierarchy, min_samples: int) -> Choice:
    """Return an eps above 0 with three significant digits, and how well it fits."""
    merge_levels = hierarchy.dendrogram.levels[len(hierarchy.row_counts) :]
    if not len(positive_levels := np.sort(merge_levels[merge_levels > 0])):
        return Choice(1.0, None)  # every eps gives the same labels
    min_level = positive_levels[0] / 2  # stands for 0, the level of identical positions
    reference = hierarchy.smoothed or hierarchy  # defines the stable clusters
    parents, levels, _ = reference.dendrogram
    neighbor_count = MIN_NEIGHBOR_POINTS if hierarchy.smoothed else min_samples
    clusters = _condense(reference, min_level, neighbor_count)
    is_stable = find_stable_nodes(parents, clusters.stabilities, 1.0) & clusters.is_cluster
    stable_nodes = _find_highest(parents, is_stable)
    sizes = reference.point_counts[stable_nodes]
    if (
        not len(sizes)
        or np.average(clusters.persistences[stable_nodes], weights=sizes) < _MIN_PERSISTENCE
    ):
        is_few = len(positive_levels) < _MIN_POINTS_TO_MERGE
        if is_few and np.median(hierarchy.core_distances) == 0:
            return Choice(float(round_up(min_level)), 1.0)  # each is a cluster of duplicates
        return Choice(float(round_up(np.quantile(positive_levels, _MERGED_FRACTION))), None)

    expected, is_compared = _label_stable_clusters(reference, stable_nodes, min_level)
    candidates = _list_candidates(min_level, positive_levels, levels[parents[stable_nodes]])
    scores = np.array(
        [
            _compute_agreement(expected[is_compared], hierarchy.label_probes(eps)[is_compared])
            for eps in candidates
        ]
    )
    best_candidates = candidates[scores == scores.max()]
    eps = float(best_candidates[(len(best_candidates) - 1) // 2])
    median_size = np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")
    largest = _describe_largest(reference, clusters, eps)
    return Choice(eps, scores.max(), len(sizes), median_size, *largest)


def _condense(hierarchy: Hierarchy, min_level: float, min_samples: int) -> _Clusters:
    """Condense as HDBSCAN does, but in distinct points, so that duplicates alone are no cluster.

    The density is 1 / level^2. HDBSCAN's 1 / level more often merges clusters that nearly touch.
    """
    parents, levels, _ = hierarchy.dendrogram
    sizes, is_root = hierarchy.point_counts, parents == NONE
    is_large = sizes >= np.clip(len(hierarchy.row_counts) // 10, 2, _MIN_CLUSTER_POINTS)
    child_counts = np.bincount(parents[is_large & ~is_root], minlength=len(parents))
    is_cluster = is_large & ~is_root & (child_counts[parents] >= 2)
    owners = find_marked_ancestors(parents, is_cluster)
    nodes = np.flatnonzero(is_large & (owners != NONE))
    lower, upper = (np.log(np.maximum(levels[n], min_level)) for n in (nodes, parents[nodes]))

    def sum_by_cluster(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners[nodes], sizes[nodes] * values, len(parents))

    offset = math.log(min_level)
    stabilities = sum_by_cluster(np.exp(2 * (offset - lower)) - np.exp(2 * (offset - upper)))
    # The step is 0 if every neighborhood consists of duplicates.
    error = max(hierarchy.doubling_step, 1e-3) / math.sqrt(min_samples)
    persistences = sum_by_cluster(upper - lower) / np.maximum(sizes, 1) / error
    return _Clusters(is_cluster, stabilities, persistences)


def _find_highest(parents: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
    """Return the marked nodes that have no marked ancestor."""
    ancestors = np.append(find_marked_ancestors(parents, is_marked), NONE)[parents]
    return np.flatnonzero(is_marked & (ancestors == NONE))


def _label_stable_clusters(
    hierarchy: Hierarchy, stable_nodes: np.ndarray, min_level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each probe's stable cluster or NONE, and whether its tree has any such cluster.

    A cluster is cut a little above the density of its birth, where it has absorbed nearby noise.
    """
    (parents, levels, _), probes = hierarchy.dendrogram, hierarchy.probes
    is_stable = make_mask(len(parents), stable_nodes)
    owners = find_marked_ancestors(parents, is_stable)[: len(hierarchy.row_counts)]
    medians = pd.Series(hierarchy.core_distances).groupby(owners).median()[stable_nodes]
    birth_levels = levels[parents[stable_nodes]]
    contrasts = (birth_levels / np.maximum(medians.to_numpy(), min_level)) ** 2
    cut_levels = np.full(len(parents) + 1, -np.inf)  # the last entry is for NONE
    cut_levels[stable_nodes] = birth_levels / np.sqrt(1 + _CUT_FRACTION * (contrasts - 1))

    own, neighbor = owners[probes], owners[hierarchy.border_cores[probes]]
    labels = np.where(hierarchy.border_levels[probes] <= cut_levels[neighbor], neighbor, NONE)
    labels = np.where(hierarchy.core_distances[probes] <= cut_levels[own], own, labels)
    roots = find_marked_ancestors(parents, parents == NONE)
    return labels, np.isin(roots[probes], roots[stable_nodes])


def _list_candidates(
    min_level: float, positive_levels: np.ndarray, birth_levels: np.ndarray
) -> np.ndarray:
    low = positive_levels[len(positive_levels) // 1000]
    high = max(birth_levels.max(), low)
    count = min(math.ceil((math.log(high) - math.log(low)) / _CANDIDATE_STEP), _MAX_CANDIDATES)
    return np.unique(round_up(np.append(min_level, np.geomspace(low, high, count + 1))))


def _compute_agreement(expected: np.ndarray, actual: np.ndarray) -> float:
    """Return the mean over the points of the overlap of their two clusters, from 0 to 1.

    The overlap is the Dice coefficient, and for noise 1 if it is noise in both. An index that
    counts pairs, as the Rand index does, would let the largest cluster decide alone.
    """

    def get_cluster_sizes(labels: np.ndarray) -> np.ndarray:
        _, indexes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return counts[indexes]

    shared_sizes = get_cluster_sizes(expected.astype(np.int64) << 32 | actual.astype(np.uint32))
    overlaps = 2 * shared_sizes / (get_cluster_sizes(expected) + get_cluster_sizes(actual))
    scores = np.where((expected == NONE) | (actual == NONE), expected == actual, overlaps)
    return float(scores.sum() / max(len(scores), 1))


def _describe_largest(hierarchy: Hierarchy, clusters: _Clusters, eps: float) -> tuple[float, int]:
    parents, nodes = hierarchy.dendrogram.parents, hierarchy.label_points(slice(None), eps)
    is_clustered = nodes != NONE
    row_counts = np.bincount(nodes[is_clustered], hierarchy.row_counts[is_clustered], len(parents))
    is_largest = np.arange(len(parents)) == row_counts.argmax()
    is_inside = np.append(find_marked_ancestors(parents, is_largest), NONE)[parents] != NONE
    is_distinct = clusters.persistences >= _MIN_SUBCLUSTER_PERSISTENCE
    is_distinct &= clusters.is_cluster & is_inside
    is_innermost = is_distinct & (sum_descendants(parents, is_distinct) == 0)
    return row_counts.max() / hierarchy.row_counts.sum(), int(is_innermost.sum())
