"""The parameters of a hierarchy, checked before any work starts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dbscan_spark.errors import Option, ParameterError
from dbscan_spark.geometry_checks import check_eps
from dbscan_spark.kernel.search_index import SearchIndex, build_search_index, embed_coordinates
from dbscan_spark.kernel.weights import get_fixed_point_scale, to_fixed_point
from dbscan_spark.metrics import Space
from dbscan_spark.params import (
    METERS,
    ON_INVALID,
    Params,
    check_choice,
    check_count,
    check_distance,
    check_metric,
)
from dbscan_spark.tiling.batch import Points
from dbscan_spark.tiling.config import ClusteringConfig

SELECTION_METHODS = ("eom", "leaf")

# The planner needs a radius. With a negligible one it splits the longest axis, or the groups.
_PLANNING_RADIUS = 1e-120


@dataclass(frozen=True, init=False)
class ForestParams:
    """The options that decide the spanning forest, and how it is computed."""

    min_samples: int
    metric: str
    on_invalid: str
    max_tile_points: int | None
    has_border_levels: bool  # which `sweep_forest` needs

    def __init__(
        self,
        min_samples: int = 5,
        metric: str | None = None,
        on_invalid: str = "error",
        max_tile_points: int | None = None,
        has_border_levels: bool = False,
    ) -> None:
        check_choice("on_invalid", on_invalid, ON_INVALID)
        if max_tile_points is not None:
            max_tile_points = check_count("max_tile_points", max_tile_points)
        vars(self).update(
            min_samples=check_count("min_samples", min_samples),
            metric=check_metric(metric),
            on_invalid=on_invalid,
            max_tile_points=max_tile_points,
            has_border_levels=has_border_levels,
        )

    @property
    def tiling_config(self) -> ClusteringConfig:
        return ClusteringConfig(Space(self.metric, _PLANNING_RADIUS, 1.0, None), self.min_samples)

    def build_index(self, points: Points, thread_count: int = 1) -> SearchIndex:
        positions = embed_coordinates(self.metric, points.coordinates, thread_count)
        group = points.factorize_groups()
        return build_search_index(
            self.metric, positions, self.min_samples, group, thread_count=thread_count
        )


@dataclass(frozen=True, init=False)
class HdbscanParams:
    """The options of `hdbscan` that are not column names or paths, as plain Python values."""

    forest: ForestParams
    min_cluster_size: int
    cluster_selection_method: str
    cluster_selection_epsilon: float

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        metric: str | None = None,
        cluster_selection_method: str = "eom",
        cluster_selection_epsilon: float | str = 0.0,
        on_invalid: str = "error",
        max_tile_points: int | None = None,
    ) -> None:
        if (size := check_count("min_cluster_size", min_cluster_size)) < 2:
            raise ParameterError(t"{Option('min_cluster_size')} must be 2 or more, got {size}")
        check_choice("cluster_selection_method", cluster_selection_method, SELECTION_METHODS)
        min_samples = size if min_samples is None else min_samples
        vars(self).update(
            forest=ForestParams(min_samples, metric, on_invalid, max_tile_points),
            min_cluster_size=size,
            cluster_selection_method=cluster_selection_method,
            cluster_selection_epsilon=check_distance(
                "cluster_selection_epsilon", cluster_selection_epsilon, METERS, allow_zero=True
            ),
        )

    def check_units(self, column_names: Sequence[str]) -> None:
        if epsilon := self.cluster_selection_epsilon:
            params = Params(epsilon, metric=self.forest.metric)
            check_eps(params, column_names, "cluster_selection_epsilon")


def check_eps_values(
    eps_values: Iterable[float | str] | None, metric: str, column_names: Sequence[str]
) -> np.ndarray | None:
    """Return the distinct values in ascending order."""
    if eps_values is None:
        return None
    is_list = isinstance(eps_values, Iterable) and not isinstance(eps_values, str)
    values = [check_distance("eps_values", eps, METERS) for eps in eps_values] if is_list else []
    if not values:
        raise ParameterError(
            t"{Option('eps_values')} must be a list of one or more distances, got {eps_values!r}"
        )
    for eps in values:
        check_eps(Params(eps, metric=metric), column_names, "eps_values")
    return np.unique(values)


def check_dense(points: object, function_name: str) -> None:
    if hasattr(points, "tocsr"):  # SciPy's sparse types, without importing SciPy
        raise ParameterError(
            f"{function_name} needs dense input, got a sparse {type(points).__name__}. Call its "
            "toarray(), or reduce its dimensions first, for example with TruncatedSVD"
        )


def get_row_weights(weight: np.ndarray | None, row_count: int, threshold: int) -> np.ndarray:
    """Return the fixed-point weights, for sums that are compared with `threshold`."""
    if weight is None:
        return np.full(row_count, get_fixed_point_scale(threshold))
    return to_fixed_point(weight, threshold)
