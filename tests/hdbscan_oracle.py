"""HDBSCAN by brute force, straight from the definition. Imports nothing from the product.

It takes a distance matrix, descends through every distinct level, and adds in exact fractions.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from scipy.sparse.csgraph import connected_components


@dataclass
class Cluster:
    members: np.ndarray  # at birth
    birth_level: float
    children: list = field(default_factory=list)
    exit_levels: dict = field(default_factory=dict)  # of every member, by row
    end_level: float = 0.0


def compute_distances(points, metric):
    """Return the (n, n) distances, adding the axes from left to right."""
    if metric == "haversine":
        lat, lon = np.radians(points).T
        squares = np.sin((lat[:, None] - lat) / 2) ** 2
        squares += np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
        return 2 * 6_371_008.8 * np.arcsin(np.sqrt(squares.clip(0, 1)))
    if metric == "cosine":
        points = points / np.linalg.norm(points, axis=1, keepdims=True)
    differences = np.abs(points[:, None] - points)
    if metric in ("manhattan", "chebyshev"):
        return differences.cumsum(axis=2)[..., -1] if metric == "manhattan" else differences.max(2)
    squares = (differences**2).cumsum(axis=2)[..., -1]
    return squares / 2 if metric == "cosine" else np.sqrt(squares)


def compute_expected_result(
    points,
    *,
    min_cluster_size,
    min_samples,
    metric="euclidean",
    weight=None,
    by=None,
    cluster_selection_method="eom",
    cluster_selection_epsilon=0.0,
):
    """Return the labels, probabilities, outlier scores and core distances.

    Weights must have exact float sums, as multiples of 0.25 do. Group keys sort as strings.
    """
    count = len(points)
    weight = np.ones(count) if weight is None else weight
    by = np.zeros(count, int) if by is None else by
    distances = np.where(by[:, None] == by, compute_distances(points, metric), np.inf)
    core_distances = np.array([_find_core_distance(row, weight, min_samples) for row in distances])
    levels = np.maximum(distances, np.maximum.outer(core_distances, core_distances))

    selected, outlier_scores = [], np.ones(count)
    for key in np.unique(by):
        rows = np.flatnonzero((by == key) & (core_distances < np.inf))
        if weight[rows].sum() >= min_cluster_size:
            root = _descend(Cluster(rows, math.inf), levels, weight, min_cluster_size)
            _fill_outlier_scores(root, outlier_scores)
            for child in root.children:
                clusters = _select(child, weight, cluster_selection_method)[0]
                selected += _merge_below(child, clusters, cluster_selection_epsilon)

    selected.sort(key=lambda c: min((*points[row], str(by[row])) for row in c.members))
    labels, probabilities = np.full(count, -1), np.zeros(count)
    for label, cluster in enumerate(selected):
        labels[cluster.members] = label
        for row, level in cluster.exit_levels.items():
            probabilities[row] = cluster.end_level / level
    return labels, probabilities, outlier_scores, core_distances


def _find_core_distance(distances, weight, min_samples):
    order = distances.argsort()
    return np.append(distances[order], np.inf)[weight[order].cumsum().searchsorted(min_samples)]


def _descend(cluster, levels, weight, min_cluster_size):
    """Remove the pairs of one level after another, until the cluster splits or ends."""
    rows = cluster.members
    while True:
        pair_levels = levels[np.ix_(rows, rows)]
        level = _find_connecting_level(pair_levels)
        _, components = connected_components(pair_levels < level, directed=False)
        is_core = pair_levels.diagonal() < level
        parts = [rows[(components == part) & is_core] for part in np.unique(components)]
        parts = [part for part in parts if weight[part].sum() >= min_cluster_size]
        if level == 0:
            previous_level = min([cluster.birth_level, *cluster.exit_levels.values()])
            level = previous_level / 2 if previous_level < math.inf else 1.0
        if len(parts) == 1:
            cluster.exit_levels |= dict.fromkeys(np.setdiff1d(rows, parts[0]), level)
            rows = parts[0]
            continue
        cluster.exit_levels |= dict.fromkeys(rows, level)
        cluster.end_level = level
        for part in parts:
            child = _descend(Cluster(part, level), levels, weight, min_cluster_size)
            cluster.children.append(child)
        return cluster


def _find_connecting_level(pair_levels):
    """Return the lowest level at which all the points are core and connected."""
    candidates = np.unique(pair_levels[pair_levels >= pair_levels.diagonal().max()])
    low, high = -1, len(candidates) - 1
    step = 1
    while high - low > 1:
        middle = min(low + step, (low + high) // 2)
        if connected_components(pair_levels <= candidates[middle], directed=False)[0] == 1:
            high = middle
        else:
            low, step = middle, 4 * step
    return candidates[high]


def _select(cluster, weight, method):
    """Return the best selection within the cluster's subtree, and its stability."""
    stability = sum(
        Fraction(weight[row]) * (1 / Fraction(level) - 1 / Fraction(cluster.birth_level))
        for row, level in cluster.exit_levels.items()
    )
    selections = [_select(child, weight, method) for child in cluster.children]
    descendant_stability = sum(child_stability for _, child_stability in selections)
    if selections and (method == "leaf" or descendant_stability > stability * (1 + 1e-12)):
        return [each for clusters, _ in selections for each in clusters], descendant_stability
    return [cluster], stability


def _merge_below(cluster, selected, epsilon):
    if any(cluster is each for each in selected) or cluster.end_level <= epsilon:
        return [cluster]
    return [each for child in cluster.children for each in _merge_below(child, selected, epsilon)]


def _fill_outlier_scores(cluster, scores):
    """Score each row by the last cluster that holds it. Return the subtree's lowest level."""
    child_levels = [_fill_outlier_scores(child, scores) for child in cluster.children]
    min_level = min([cluster.end_level, *child_levels])
    child_rows = {row for child in cluster.children for row in child.members}
    for row, level in cluster.exit_levels.items():
        if row not in child_rows:
            scores[row] = 1 - min_level / level
    return min_level
