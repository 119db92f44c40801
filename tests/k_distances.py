"""The k-distance curve by brute force."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from dbscan_spark.metrics import EARTH_RADIUS_M


def compute_k_distances(points, k, metric="euclidean", weight=None, allowed=True):
    """Return the k-distances by brute force, in ascending order."""
    if metric == "haversine":
        distances = EARTH_RADIUS_M * haversine_distances(np.radians(points))
    else:
        distances = cdist(points, points, metric.replace("manhattan", "cityblock"))
    distances = np.where(allowed, distances, np.inf)
    order = distances.argsort(axis=1)
    weight = np.ones(len(points)) if weight is None else weight
    is_core = weight[order].cumsum(axis=1) >= k
    return np.sort(np.where(is_core, np.sort(distances, axis=1), np.inf).min(axis=1))


def assert_curve(suggestion, expected):
    """Distances are rounded up to three digits."""
    actual = suggestion.distances[1:]
    assert len(actual) == len(expected)
    assert np.all(actual >= expected * (1 - 1e-9)) and np.all(actual <= expected * 1.01)


def assert_curve_subset(suggestion, expected):
    """Each distance of a sampled curve is the true k-distance of some point."""
    actual = suggestion.distances[1:, None]
    assert suggestion.sweep is None and len(actual) > 20
    assert ((actual >= expected * (1 - 1e-9)) & (actual <= expected * 1.01)).any(axis=1).all()


def make_blob_lattice(rng, cluster_count, cluster_size):
    """Return separated Gaussians on a square lattice, with 10% noise, and their labels."""
    side, size = int(cluster_count**0.5), cluster_count * cluster_size
    labels = np.arange(cluster_count).repeat(cluster_size)
    points = rng.normal(20 * np.column_stack(np.divmod(labels, side)))
    noise = rng.uniform(-10, 20 * side - 10, (size // 10, 2))
    return np.vstack([points, noise]), np.append(labels, np.full(len(noise), -1))
