"""`suggest_eps`: choose an eps from the density hierarchy."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from dbscan_spark.array_input import is_spark_frame, select_inputs
from dbscan_spark.errors import DataError, Option
from dbscan_spark.explore.eps.analytic import compute_analytic_eps
from dbscan_spark.explore.eps.array_source import ArraySource
from dbscan_spark.explore.eps.choice import Choice, choose_eps
from dbscan_spark.explore.eps.hierarchy import Hierarchy, build_hierarchy
from dbscan_spark.explore.eps.k_distance import round_up
from dbscan_spark.explore.eps.sample import PointSource, Sample, make_tile_filter
from dbscan_spark.explore.eps.suggestion import Suggestion, list_sweep_values
from dbscan_spark.hierarchy.config import check_dense
from dbscan_spark.metrics import from_embedded
from dbscan_spark.params import Params, check_count
lazy from dbscan_spark.explore.eps.spark_source import SparkSource
lazy from dbscan_spark.spark.features.features import read_features

_MIN_AGREEMENT = 0.85
# A cluster with this fraction of the rows is suspect if it merges several, or outweighs many.
_LARGE_FRACTION, _MIN_SUBCLUSTERS, _MIN_OTHER_CLUSTERS = 1 / 3, 4, 20
_MIN_SAMPLED_CLUSTER_SIZE = 100
_CALIBRATION_QUANTILE = 0.9  # of the core points; the very last ones border on a jump in the curve


def suggest_eps(
    df: Any,
    columns: str | Sequence[str] | None = None,
    *,
    min_samples: int = 5,
    metric: str | None = None,
    weight: Any = None,
    by: Any = None,
    time: Any = None,
    time_eps: float | str | timedelta | None = None,
    on_invalid: str = "error",
    sample_size: int = 2000,
    max_points: int | None = None,
) -> Suggestion:
    """Suggest an eps for a `dbscan` or `dbscan_array` call with the same arguments.

    Args:
        df: A Spark DataFrame, or points in memory as `dbscan_array` takes them.
        columns: The coordinate columns. Optional for a table in memory, and None for an array.
        min_samples: The total weight of a core point's neighbors, itself included.
        metric: The distance metric; None means "euclidean".
        weight: A column of weights of 0 or more; in memory, also an array.
        by: The group columns; in memory, one column or an array. One eps serves all groups.
        time: A time column; in memory, also an array. Requires `time_eps`.
        time_eps: The largest time difference between neighbors, as for `dbscan`.
        on_invalid: "error" raises DataError for invalid rows, and "keep" ignores them.
        sample_size: The approximate number of distinct points on the k-distance curve.
        max_points: The approximate number of distinct points up to which the hierarchy of all of
            them is built, in this process. Defaults to 300,000, or to at most 30,000 above 3
            dimensions.

    Returns:
        The suggested eps, with the k-distance curve and a warning if no single eps fits.

    Raises:
        ParameterError: An argument is wrong. Raised before any Spark job.
        DataError: Rows are invalid, or no point is core at any eps.
    """
    sample_size = check_count("sample_size", sample_size)
    max_points = None if max_points is None else check_count("max_points", max_points)
    params = Params(1, min_samples, metric, time_eps=time_eps, on_invalid=on_invalid)
    params.check_time(time)
    source: PointSource
    if is_spark_frame(df, columns):
        assert columns is not None
        features = read_features(df, columns, metric=metric, weight=weight, by=by, time=time)
        source = SparkSource(params, features)
    else:
        check_dense(df, "suggest_eps")
        points, row_values = select_inputs(df, columns, weight=weight, by=by, time=time)
        source = ArraySource(params, points, **row_values)
    statistics, (metric, min_samples, _) = source.statistics, source.neighborhood
    if not statistics.row_count:
        raise DataError("there are no valid rows to suggest an eps from")

    max_points = max_points or _get_default_max_points(source.dimensions)
    fraction = min(1.0, max_points / max(statistics.distinct_count, 1))
    while not len(sample := source.sample_points(fraction).shuffle()):
        fraction = min(1.0, 2 * fraction)
    hierarchy = build_hierarchy(source.neighborhood, sample)
    choice = choose_eps(hierarchy, min_samples)
    if fraction == 1:
        distances, row_counts = round_up(hierarchy.core_distances), hierarchy.row_counts
    else:
        queries = sample.take(slice(sample_size))
        distances = source.compute_k_distances(queries)
        row_counts = queries.row_count * (len(sample) / len(queries) / fraction)
    if np.isinf(distances).all():
        scope = " in its group" * (sample.group is not None)
        scope += " within time_eps" * (time is not None)
        raise DataError(
            t"no sampled point has {Option('min_samples')} = {min_samples} neighbors{scope} at "
            t"any distance; lower {Option('min_samples')}"
        )
    if fraction < 1:
        choice = _calibrate_choice(choice, hierarchy, distances) or _choose_in_tile(
            source, sample, fraction
        )

    analytic = compute_analytic_eps(statistics.ranges, statistics.total_weight, min_samples)
    if analytic is not None and metric == "cosine":
        analytic = float(from_embedded(metric, np.array(analytic)))
    curve = _build_curve(distances, row_counts, statistics.row_count, fraction == 1)
    entries = np.linspace(0, len(curve[0]) - 1, min(len(curve[0]), sample_size + 1)).round()
    return Suggestion(
        eps=choice.eps,
        analytic=analytic,
        distances=curve[0][entries.astype(int)],
        core_shares=curve[1][entries.astype(int)],
        min_samples=min_samples,
        metric=metric,
        rows=statistics.row_count,
        dimensions=source.dimensions,
        warning=_make_warning(choice),
        sweep=hierarchy.sweep(list_sweep_values(choice.eps, metric)) if fraction == 1 else None,
    )


def _get_default_max_points(dimensions: int) -> int:
    return 300_000 if dimensions <= 3 else min(30_000, 2**24 // dimensions)


def _calibrate_choice(choice: Choice, hierarchy: Hierarchy, distances: np.ndarray) -> Choice | None:
    """Scale a sample's eps to the true density, given true k-distances of its first probes.

    Returns None if the sample is too sparse to show the clusters.
    """
    if choice.median_cluster_size < _MIN_SAMPLED_CLUSTER_SIZE:
        return None
    sampled_distances = hierarchy.core_distances[hierarchy.probes[: len(distances)]]
    quantile = _CALIBRATION_QUANTILE * np.mean(sampled_distances <= choice.eps)
    sampled, actual = (
        np.quantile(values, quantile, method="lower") for values in (sampled_distances, distances)
    )
    if not 0 < actual <= sampled < np.inf:
        return None
    return choice._replace(eps=float(round_up(choice.eps * (actual / sampled))))


def _choose_in_tile(source: PointSource, sample: Sample, fraction: float) -> Choice:
    """Choose from all the points of one region, which have the true density."""
    tile = source.filter_points(make_tile_filter(source.neighborhood, sample, fraction)).shuffle()
    choice = choose_eps(build_hierarchy(source.neighborhood, tile), source.neighborhood.min_samples)
    return choice._replace(largest_fraction=choice.largest_fraction * fraction)


def _make_warning(choice: Choice) -> str | None:
    advice = "Use hdbscan, which selects a level for each cluster."
    if choice.largest_fraction >= _LARGE_FRACTION:
        prefix = f"one cluster has {choice.largest_fraction:.0%} of the rows"
        if choice.subcluster_count >= _MIN_SUBCLUSTERS:
            count = choice.subcluster_count
            return (
                f"no single eps fits: {prefix}, and merges {count:,} that are distinct at a "
                f"smaller eps. {advice}"
            )
        if choice.cluster_count > _MIN_OTHER_CLUSTERS:
            return (
                f"one eps may not fit: {prefix}, beside {choice.cluster_count - 1:,} others. If it "
                f"is denser than those, no eps can split it and keep them. {advice}"
            )
    if choice.agreement is None:
        return (
            "no eps separates distinct clusters; this one connects nearly all points. Try "
            "another min_samples, or hdbscan for small clusters."
        )
    if choice.agreement < _MIN_AGREEMENT:
        return (
            "no single eps fits, because the clusters differ in density: the best one agrees with "
            f"the stable clusters to {choice.agreement:.0%}. {advice}"
        )
    return None


def _build_curve(
    distances: np.ndarray, row_counts: np.ndarray, total_row_count: int, is_exact: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distances, and the fraction of rows whose k-distance is at most each."""
    order = np.lexsort((row_counts, distances))
    distances, row_counts = distances[order], row_counts[order]
    is_positive = distances > 0
    # A sample of distinct points can miss one that holds most rows. Its k-distance is 0, so the
    # rows at 0 are estimated as the remainder, unless that is within the sampling error.
    zero_count = total_row_count - row_counts[is_positive].sum()
    standard_error = 0 if is_exact else np.sqrt(np.sum(row_counts[is_positive] ** 2))
    if zero_count < 3 * standard_error:
        zero_count = min(max(zero_count, 0), row_counts[~is_positive].sum())
    counts = np.cumsum([zero_count, *row_counts[is_positive]])
    return np.concatenate([[0], distances[is_positive]]), counts / counts[-1]
