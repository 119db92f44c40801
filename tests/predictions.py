"""Prediction by brute force, from the definition. Imports nothing from the product."""

import numpy as np

from tests.oracle import NOISE, distances

UNSEEN = -3


def predict_by_definition(points, trained, labels, is_core, *, eps, metric="euclidean", **options):
    """The cluster (or NOISE, or UNSEEN) of each of `points`, and its distance in units of eps.

    `by` and `time` hold the values of `points` followed by those of `trained`.
    """
    count, everything = len(points), np.vstack([points, trained])
    time = options.get("time", np.zeros(len(everything)))
    group = options.get("by", np.zeros(len(everything)))
    distance, eps = distances(everything, metric, eps)
    cores = count + np.flatnonzero(is_core)
    cores = sorted(cores, key=lambda row: (*everything[row].tolist(), time[row]))

    clusters, lengths = np.full(count, NOISE), np.full(count, np.nan)
    for row in range(count):
        near = [
            core
            for core in cores
            if distance[row, core] <= eps
            and group[row] == group[core]
            and abs(time[row] - time[core]) <= options.get("time_eps", 0)
        ]
        if near:
            nearest = min(near, key=distance[row].__getitem__)  # the first of equals
            clusters[row], lengths[row] = labels[nearest - count], distance[row, nearest] / eps
        elif group[row] not in list(group[count:]):
            clusters[row] = UNSEEN
    return clusters, lengths
