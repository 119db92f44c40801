"""`hdbscan_array`: the same steps as the Spark job, on threads."""

from typing import Any, NamedTuple

import numpy as np

from dbscan_spark.array_input import get_column_names, read_points
from dbscan_spark.hierarchy.config import HdbscanParams, check_dense
from dbscan_spark.hierarchy.local_forest import build_local_forest
from dbscan_spark.hierarchy.messages import RowResults
from dbscan_spark.hierarchy.selection import label_forest
from dbscan_spark.tiling.labels import INVALID


class HdbscanResult(NamedTuple):
    """One entry for each point. An invalid point has the label -2, and NaN otherwise.

    Attributes:
        labels: The int64 cluster, where -1 is noise.
        probabilities: The strength of membership, from 0 for noise to 1.
        outlier_scores: The GLOSH score, from 0 to 1. Higher is more anomalous.
        core_distances: The smallest eps at which the point is core; inf if there is none.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    outlier_scores: np.ndarray
    core_distances: np.ndarray


def hdbscan_array(
    points: Any,
    *,
    min_cluster_size: int = 5,
    min_samples: int | None = None,
    metric: str | None = None,
    weight: Any = None,
    by: Any = None,
    cluster_selection_method: str = "eom",
    cluster_selection_epsilon: float | str = 0.0,
    on_invalid: str = "error",
    max_tile_points: int | None = None,
    n_jobs: int | None = None,
) -> HdbscanResult:
    """Find clusters of any density in memory, with the same result as `hdbscan`.

    Args:
        points: An (n, d) array or table of numbers, or a column of n lists.
        min_cluster_size: The least total weight of a cluster; 2 or more.
        min_samples: The total weight of neighbors, the point itself included, that sets its core
            distance. Defaults to `min_cluster_size`.
        metric: "euclidean" (the default), "manhattan", "chebyshev", "cosine", or "haversine" on
            [lat, lon] in degrees.
        weight: n weights of 0 or more. Weight k is the same as k copies of the point.
        by: n group keys. Each group is clustered on its own.
        cluster_selection_method: "eom" selects the most stable clusters, and "leaf" the smallest.
        cluster_selection_epsilon: Clusters that are connected at this distance are not split.
            Under haversine it is meters, or a string such as "50m".
        on_invalid: "error" raises for a point with a missing or impossible value. "keep" gives it
            the label -2.
        max_tile_points: The target for the largest tile. It never changes the result.
        n_jobs: The number of threads. None and -1 use every CPU, -2 all but one, and so on.

    Returns:
        The labels, probabilities, outlier scores and core distances.
    """
    params = HdbscanParams(
        min_cluster_size,
        min_samples,
        metric,
        cluster_selection_method,
        cluster_selection_epsilon,
        on_invalid,
        max_tile_points,
    )
    check_dense(points, "hdbscan_array")
    params.check_units(get_column_names(points))
    inputs, _ = read_points(points, params.forest.metric, weight=weight, by=by)
    forest, runner, tile_rows = build_local_forest(params.forest, inputs, n_jobs)
    label_forest(forest, params)

    row_count = len(inputs)
    result = HdbscanResult(
        np.full(row_count, INVALID), *(np.full(row_count, np.nan) for _ in range(3))
    )
    for tile, body in runner.get_messages(RowResults):
        for column, name in zip(result, RowResults.RESULT_NAMES, strict=True):
            column[tile_rows[tile]] = body.columns[name]
    return result
