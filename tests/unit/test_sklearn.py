"""The scikit-learn estimators, against scikit-learn's own."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster, datasets
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.utils.estimator_checks import check_estimator

from dbscan_spark import ParameterError
from dbscan_spark.sklearn import DBSCAN, HDBSCAN

POINTS = datasets.make_blobs(
    300, centers=[(0.3, 0.1), (0.6, 1), (-0.5, 2)], cluster_std=[0.05, 0.1, 0.15], random_state=0
)[0]
QUERIES = np.random.default_rng(0).uniform((-1, -0.5), (1, 2.5), (1000, 2))


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [DBSCAN(), HDBSCAN()], ids=repr)
def test_estimator_checks_pass(estimator):
    check_estimator(estimator)


def test_parameters_and_defaults_match():
    assert DBSCAN().get_params() == cluster.DBSCAN().get_params()
    assert HDBSCAN().get_params() == cluster.HDBSCAN().get_params()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cityblock"},
        {"metric": "minkowski", "p": 1},
        {"metric": "haversine"},
        {"metric": "cosine", "eps": 1e-4},
    ],
    ids=str,
)
def test_dbscan_matches_sklearn(options):
    options, weights = {"eps": 0.05} | options, np.arange(len(POINTS)) % 3
    actual, expected = (
        estimator(**options).fit(POINTS, sample_weight=weights)
        for estimator in (DBSCAN, cluster.DBSCAN)
    )
    cores = expected.core_sample_indices_
    np.testing.assert_array_equal(actual.core_sample_indices_, cores)
    np.testing.assert_array_equal(actual.components_, expected.components_)
    np.testing.assert_array_equal(actual.labels_ < 0, expected.labels_ < 0)
    assert adjusted_rand_score(actual.labels_[cores], expected.labels_[cores]) == 1
    np.testing.assert_array_equal(actual.predict(POINTS), actual.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "haversine"])
def test_dbscan_predicts_the_nearest_core_after_pickling(metric):
    model = pickle.loads(pickle.dumps(DBSCAN(0.06, metric=metric).fit(POINTS)))
    distances = pairwise_distances(QUERIES, model.components_, metric=metric)
    nearest = model.labels_[model.core_sample_indices_][distances.argmin(axis=1)]
    expected = np.where(distances.min(axis=1) <= 0.06, nearest, -1)
    np.testing.assert_array_equal(model.predict(QUERIES), expected)
    assert (DBSCAN(1e-9).fit(POINTS).predict(QUERIES) == -1).all()


@pytest.mark.parametrize("metric", ["euclidean", "haversine"])
def test_hdbscan_matches_sklearn_where_no_levels_tie(metric):
    options = {"min_cluster_size": 20, "min_samples": 1, "metric": metric, "store_centers": "both"}
    actual, expected = (e(**options).fit(POINTS) for e in (HDBSCAN, cluster.HDBSCAN))
    assert adjusted_rand_score(actual.labels_, expected.labels_) == 1
    np.testing.assert_allclose(actual.probabilities_, expected.probabilities_)
    for name in ("centroids_", "medoids_"):
        np.testing.assert_allclose(*(np.sort(getattr(m, name), axis=0) for m in (actual, expected)))
    assert adjusted_rand_score(*(m.dbscan_clustering(0.04) for m in (actual, expected))) == 1


@pytest.mark.parametrize(
    ("metric", "min_samples", "epsilon"),
    [("euclidean", 5, 0), ("haversine", 1, 0), ("haversine", 5, 0.2)],
)
def test_hdbscan_predicts_the_nearest_row_within_its_cluster_radius(metric, min_samples, epsilon):
    model = HDBSCAN(20, min_samples, epsilon, metric=metric).fit(POINTS)
    model = pickle.loads(pickle.dumps(model))
    core_distances = np.sort(pairwise_distances(POINTS, metric=metric))[:, max(min_samples - 1, 1)]
    distances = pairwise_distances(QUERIES, POINTS, metric=metric)
    nearest = model.labels_[distances.argmin(axis=1)]
    radii = [core_distances[model.labels_ == label].max(initial=epsilon) for label in nearest]
    expected = np.where(distances.min(axis=1) <= radii, nearest, -1)
    np.testing.assert_array_equal(model.predict(QUERIES), expected)
    np.testing.assert_array_equal(model.predict(POINTS), model.labels_)


def test_hdbscan_radius_of_duplicates_is_the_distance_to_the_nearest_other_position():
    points = np.array([0, 1, 3, 50, 54, 58, 200, 200, 200.0]).repeat(10)[:, None]
    model = HDBSCAN(25, 5).fit(points)
    queries = np.array([-2, -2.5, 62, 62.5, 200, 200.5])[:, None]
    assert model.predict(queries).tolist() == [0, -1, 1, -1, 2, -1]


def test_dbscan_takes_a_wide_sparse_matrix():
    matrix = sparse.hstack([sparse.csr_array(POINTS), sparse.csr_array((len(POINTS), 10_000))])
    model = DBSCAN(0.06).fit(matrix)
    assert adjusted_rand_score(model.labels_, DBSCAN(0.06).fit_predict(POINTS)) == 1
    np.testing.assert_array_equal(model.predict(matrix), model.labels_)
    with pytest.raises(ParameterError, match="4,096 dimensions"):
        HDBSCAN().fit(matrix)


def test_hdbscan_labels_non_finite_samples_as_sklearn_does():
    points = np.vstack([[np.inf, 0], [np.nan, np.inf], POINTS])
    model = HDBSCAN().fit(points)
    assert model.labels_[:2].tolist() == model.predict(points[:2]).tolist() == [-2, -3]
    np.testing.assert_array_equal(model.probabilities_[:2], [0, np.nan])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (DBSCAN(metric="precomputed"), "dbscan_graph"),
        (DBSCAN(metric="minkowski", p=3), "p must be 1, 2 or inf"),
        (DBSCAN(metric="jaccard"), "metric must be one of"),
        (DBSCAN(metric_params={"w": [1, 2]}), "metric_params"),
        (DBSCAN(eps=0), "eps must be"),
        (DBSCAN(metric="haversine"), "np.radians"),
        (HDBSCAN(metric="haversine"), "np.radians"),
        (HDBSCAN(alpha=2), "alpha supports only"),
        (HDBSCAN(n_jobs=0), "n_jobs"),
    ],
)
def test_unsupported_arguments_raise(estimator, message):
    with pytest.raises(ParameterError, match=message):
        estimator.fit(np.degrees(POINTS) + 10)


def test_missing_sklearn_gives_the_install_command():
    code = "import sys; sys.modules['sklearn'] = None; import dbscan_spark.sklearn"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install scikit-learn" in result.stderr
