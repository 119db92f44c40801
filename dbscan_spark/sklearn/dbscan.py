"""`dbscan_array` as a scikit-learn estimator."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.utils.validation import check_is_fitted

from dbscan_spark.array_api import dbscan_array
from dbscan_spark.errors import ParameterError
from dbscan_spark.sklearn.base import DensityClusterer
from dbscan_spark.tiling.labels import NOISE


class DBSCAN(DensityClusterer):
    """Exact DBSCAN, with the parameters and attributes of `sklearn.cluster.DBSCAN`.

    Args:
        eps: The largest distance between neighbors; radians under haversine.
        min_samples: The total weight of neighbors, the sample itself included, that makes a core.
        metric: "euclidean", "manhattan", "chebyshev", "cosine", "minkowski", or "haversine" on
            [latitude, longitude] in radians.
        metric_params: None, or {"p": ...} for "minkowski".
        algorithm: Has no effect; the search is chosen from the data.
        leaf_size: Has no effect.
        p: The power of "minkowski": 1, 2 or inf. None means 2.
        n_jobs: The number of threads. None and -1 use every CPU, -2 all but one, and so on.

    Attributes:
        labels_: The cluster of each training sample, where -1 is noise.
        core_sample_indices_: The indices of the core samples, ascending.
        components_: A copy of the core samples.
        n_features_in_: The number of features.
        feature_names_in_: Their names, if X had string column names.
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the samples.

        Args:
            X: An (n_samples, n_features) array or table. It may be a sparse matrix.
            y: Ignored.
            sample_weight: Weights of 0 or more. Weight k is the same as k copies of the sample.

        Returns:
            This estimator.
        """
        metric = self._resolve_metric(self.p)
        eps, points = metric.convert_distance("eps", self.eps), self._read_points(X, reset=True)
        if isinstance(sample_weight, Real):
            sample_weight = np.full(points.shape[0], sample_weight)
        if sample_weight is not None and not np.asarray(sample_weight).any():
            raise ParameterError("sample_weight is all zero; at least one weight must be above 0")
        self.labels_, is_core = dbscan_array(
            metric.convert_points(points),
            eps=eps,
            min_samples=self.min_samples,
            metric=metric.name,
            weight=sample_weight,
            n_jobs=self.n_jobs,
        )
        self.core_sample_indices_ = np.flatnonzero(is_core)
        self.components_ = points[self.core_sample_indices_]
        self._fitted_metric, self._fitted_eps = metric, eps
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Call `fit` with the same arguments, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> np.ndarray:
        """Return the cluster of each sample's nearest core sample within eps, or -1.

        Args:
            X: Samples with the features of the training samples.
        """
        check_is_fitted(self)
        queries, labels = self._read_points(X, reset=False), self.labels_[self.core_sample_indices_]
        metric = self._fitted_metric
        if issparse(queries) or issparse(self.components_):
            if not len(labels):
                return np.full(queries.shape[0], NOISE)
            nearest, distances = pairwise_distances_argmin_min(
                queries, self.components_, metric=metric.name
            )
            return np.where(distances <= self._fitted_eps, labels[nearest], NOISE)
        return metric.find_nearest(queries, self.components_, labels, self._fitted_eps)[0]
