"""`hdbscan_array` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import pairwise_distances_chunked
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dbscan_spark.array_api import dbscan_array
from dbscan_spark.errors import ParameterError
from dbscan_spark.hdbscan_array_api import hdbscan_array
from dbscan_spark.hierarchy.rounding import get_rounding_error
from dbscan_spark.params import check_choice, check_count, check_dimensions
from dbscan_spark.sklearn.base import DensityClusterer
from dbscan_spark.tiling.batch import group_indexes
from dbscan_spark.tiling.labels import INVALID, NOISE
from dbscan_spark.tiling.predict import widen_radius

_MISSING = -3  # scikit-learn's label for a sample with NaN; one with an infinite value is INVALID
_FIXED_PARAMETERS = {"alpha": 1.0, "max_cluster_size": None, "allow_single_cluster": False}


class HDBSCAN(DensityClusterer):
    """Exact HDBSCAN, with the parameters and attributes of `sklearn.cluster.HDBSCAN`.

    Args:
        min_cluster_size: The fewest samples in a cluster; 2 or more.
        min_samples: The number of neighbors, the sample itself included, that sets its core
            distance. Defaults to `min_cluster_size`.
        cluster_selection_epsilon: Clusters that are connected at this distance are not split.
        max_cluster_size: Must be None.
        metric: As for `DBSCAN`; haversine is in radians.
        metric_params: None, or {"p": ...} for "minkowski".
        alpha: Must be 1.
        algorithm: Has no effect; the search is chosen from the data.
        leaf_size: Has no effect.
        n_jobs: The number of threads. None and -1 use every CPU, -2 all but one, and so on.
        cluster_selection_method: "eom" selects the most stable clusters, and "leaf" the smallest.
        allow_single_cluster: Must be False.
        store_centers: None, "centroid", "medoid" or "both".
        copy: Has no effect; X is never modified.

    Attributes:
        labels_: The cluster of each training sample. -1 is noise, -2 a sample with an infinite
            value, and -3 a sample with NaN.
        probabilities_: The strength of each sample's membership, from 0 to 1; NaN for label -3.
        outlier_scores_: The GLOSH score of each sample, from 0 to 1.
        core_distances_: The smallest eps at which each sample is core.
        centroids_: With `store_centers`, each cluster's mean, weighted by probability.
        medoids_: With `store_centers`, each cluster's member with the least weighted distance
            to the others.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if X had string column names.
    """

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the samples.

        Args:
            X: An (n_samples, n_features) array or table. A sparse matrix is made dense.
            y: Ignored.

        Returns:
            This estimator.
        """
        for name, default in _FIXED_PARAMETERS.items():
            if (value := getattr(self, name)) != default:
                raise ParameterError(f"{name} supports only its default {default}, got {value!r}")
        if self.store_centers is not None:
            check_choice("store_centers", self.store_centers, ("centroid", "medoid", "both"))
        metric, points = self._resolve_metric(), self._read_points(X, reset=True)
        if issparse(points):
            check_dimensions(metric.name, points.shape[1])
        epsilon = metric.convert_distance(
            "cluster_selection_epsilon", self.cluster_selection_epsilon, allow_zero=True
        )
        min_samples = self.min_cluster_size if self.min_samples is None else self.min_samples
        coordinates = metric.convert_points(points)
        options: dict[str, Any] = {
            "min_cluster_size": self.min_cluster_size,
            "metric": metric.name,
            "cluster_selection_method": self.cluster_selection_method,
            "cluster_selection_epsilon": epsilon,
            "on_invalid": "keep",
            "n_jobs": self.n_jobs,
        }
        labels, probabilities, self.outlier_scores_, distances = hdbscan_array(
            coordinates, min_samples=self.min_samples, **options
        )
        self.labels_ = _mark_missing(labels, points)
        self.probabilities_ = np.where(self.labels_ == INVALID, 0, probabilities)
        self.core_distances_ = distances / metric.distance_scale
        min_radius = max(float(epsilon), get_rounding_error(metric.name))
        self._radii = np.full(max(labels.max(), NOISE) + 1, min_radius)
        np.maximum.at(self._radii, labels[labels >= 0], distances[labels >= 0])
        rows = np.flatnonzero(np.isin(labels, labels[(labels >= 0) & (distances == 0)]))
        if len(rows):  # a core distance of 0 would match no new position
            rows = rows[np.unique(coordinates[rows], axis=0, return_index=True)[1]]
            nearest = hdbscan_array(coordinates[rows], min_samples=2, by=labels[rows], **options)
            is_used = (distances[rows] == 0) & (nearest.core_distances < np.inf)
            np.maximum.at(self._radii, labels[rows[is_used]], nearest.core_distances[is_used])
        self._points, self._fitted_metric = points.copy(), metric
        self._fitted_min_samples = min_samples
        if self.store_centers is not None:
            self._store_centers()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the label of each sample's nearest training sample, by the rule of `ml.HDBSCAN`.

        It is -1 beyond that cluster's radius: the largest core distance of its members, or
        `cluster_selection_epsilon` if that is larger. A core distance of 0 is replaced by the
        distance to the nearest other position in the cluster.

        Args:
            X: Samples with the features of the training samples.
        """
        check_is_fitted(self)
        queries, is_valid = self._read_points(X, reset=False), self.labels_ >= NOISE
        max_distance = widen_radius(self._radii.max(initial=0))
        labels, distances = self._fitted_metric.find_nearest(
            queries, self._points[is_valid], self.labels_[is_valid], max_distance
        )
        rows = np.flatnonzero(labels >= 0)
        labels[rows[distances[rows] > self._radii[labels[rows]]]] = NOISE
        return _mark_missing(labels, queries)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> np.ndarray:
        """Return the labels of the training samples under DBSCAN, with border samples as noise.

        Args:
            cut_distance: The eps of DBSCAN.
            min_cluster_size: Clusters with fewer core samples become noise.
        """
        check_is_fitted(self)
        metric = self._fitted_metric
        labels, is_core = dbscan_array(
            metric.convert_points(self._points),
            eps=metric.convert_distance("cut_distance", cut_distance),
            min_samples=self._fitted_min_samples,
            metric=metric.name,
            on_invalid="keep",
            n_jobs=self.n_jobs,
        )
        is_large = np.bincount(labels[is_core]) >= check_count("min_cluster_size", min_cluster_size)
        result = np.minimum(self.labels_, NOISE)
        result[is_core] = np.where(is_large, is_large.cumsum() - 1, NOISE)[labels[is_core]]
        return result

    def _store_centers(self) -> None:
        members = np.flatnonzero(self.labels_ >= 0)
        centroids, medoids = np.empty((2, len(self._radii), self.n_features_in_))
        for label, indexes in group_indexes(self.labels_[members]):
            points, weights = self._points[members[indexes]], self.probabilities_[members[indexes]]
            centroids[label] = np.average(points, axis=0, weights=weights)
            if self.store_centers != "centroid":
                chunks = pairwise_distances_chunked(points, metric=self._fitted_metric.name)
                medoids[label] = points[np.concatenate([c @ weights for c in chunks]).argmin()]
        if self.store_centers != "medoid":
            self.centroids_ = centroids
        if self.store_centers != "centroid":
            self.medoids_ = medoids


def _mark_missing(labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(labels == INVALID)
    labels[rows[np.isnan(points[rows]).any(axis=1)]] = _MISSING
    return labels
