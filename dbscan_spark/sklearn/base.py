"""What both estimators share: scikit-learn's metric names and units, and the prediction."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from dbscan_spark.errors import ParameterError
from dbscan_spark.metrics import EARTH_RADIUS_M, MAX_DIMENSIONS, METRICS, Space
from dbscan_spark.params import Quantity, check_choice, check_count, check_distance
from dbscan_spark.tiling.batch import Points
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.messages import ModelCores
from dbscan_spark.tiling.predict import predict_clusters

_METRIC_OF_POWER = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
_ALIASES = {"l1": "manhattan", "cityblock": "manhattan", "l2": "euclidean", "infinity": "chebyshev"}


@dataclass(frozen=True)
class Metric:
    """A metric of this package, with conversions from scikit-learn's radians for haversine."""

    name: str

    @property
    def distance_scale(self) -> float:
        return EARTH_RADIUS_M if self.name == "haversine" else 1.0

    def convert_points(self, points: np.ndarray) -> np.ndarray:
        if self.name != "haversine":
            return points
        degrees = np.degrees(points, dtype=np.float64)
        latitudes = np.abs(degrees[:, 0])
        if (is_invalid := (latitudes > 90.00001) & np.isfinite(latitudes)).any():
            raise ParameterError(
                'metric="haversine" takes [latitude, longitude] in radians, but X has the latitude '
                f"{points[is_invalid.argmax(), 0]:g}; pass np.radians(X)"
            )
        is_pole = (latitudes > 90) & np.isfinite(latitudes)  # float32 rounds pi / 2 up
        degrees[is_pole, 0] = np.copysign(90, degrees[is_pole, 0])
        return degrees

    def convert_distance(self, parameter: str, value: Any, *, allow_zero: bool = False) -> float:
        distance = check_distance(parameter, value, {}, allow_zero=allow_zero)
        if self.name == "haversine":
            return Quantity(distance * self.distance_scale)
        return min(distance, 2.0) if self.name == "cosine" else distance

    def find_nearest(
        self, queries: np.ndarray, points: np.ndarray, labels: np.ndarray, max_distance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the label of each query's nearest point or -1, and the converted distance."""
        space = Space.from_metric(self.name, max_distance)
        queries, points = (
            np.ascontiguousarray(self.convert_points(array), np.float64)
            for array in (queries, points)
        )
        batches = [ModelCores(coordinates=points, cluster=labels)] if len(points) else []
        result = predict_clusters(ClusteringConfig(space), Points(coordinates=queries), batches)
        return result.cluster, space.to_metric_unit(result.distance)


class DensityClusterer(ClusterMixin, BaseEstimator):
    metric: str
    metric_params: dict[str, Any] | None
    algorithm: str
    leaf_size: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read_points(self, X: Any, *, reset: bool) -> Any:
        """Return an array, or a CSR matrix if X is sparse and has over MAX_DIMENSIONS columns."""
        points = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite=not self.__sklearn_tags__().input_tags.allow_nan,
        )
        can_densify = issparse(points) and points.shape[1] <= MAX_DIMENSIONS
        return points.toarray() if can_densify else points

    def _resolve_metric(self, power: float | None = None) -> Metric:
        """Validate the search parameters. `power` is the `p` of the Minkowski metric."""
        check_choice("algorithm", self.algorithm, ("auto", "ball_tree", "kd_tree", "brute"))
        check_count("leaf_size", self.leaf_size)
        name, options = self.metric, dict(self.metric_params or {})
        if name == "minkowski":
            power = options.pop("p", 2 if power is None else power)
            if power not in _METRIC_OF_POWER:
                raise ParameterError(f'p must be 1, 2 or inf for metric="minkowski", got {power!r}')
            name = _METRIC_OF_POWER[power]
        elif name == "precomputed":
            raise ParameterError(
                'metric="precomputed" is not supported; pass the coordinates, or pass the pairs '
                "and their distances to dbscan_spark.dbscan_graph"
            )
        check_choice("metric", name, (*METRICS, *_ALIASES, "minkowski"))
        if options:
            raise ParameterError(
                f'metric_params supports only "p" with metric="minkowski", got {options!r}'
            )
        return Metric(_ALIASES.get(name, name))
