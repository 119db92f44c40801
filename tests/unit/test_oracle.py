"""The oracle on inputs small enough to solve by eye, and its checker on wrong results."""

import math

import numpy as np
import pytest
from sklearn.cluster import DBSCAN

from tests.edge_cases import EDGE_CASES
from tests.oracle import check_labels, compute_expected_labels

# Two clumps of cores; 1.25 is a border of both and nearer the right one; 9 is noise.
LINE = np.array([[-0.5, -0.25, 0, 0.25, 1.25, 2.125, 2.5, 2.75, 3, 9]]).T
OPTIONS = {"eps": 1, "min_samples": 4}
LABELS = [0, 0, 0, 0, 1, 1, 1, 1, 1, -1]
CORE = [True] * 4 + [False] + [True] * 4 + [False]


def labels_of(points, **options):
    return compute_expected_labels(points, **options)[0].tolist()


def test_the_right_result_is_found_and_accepted():
    labels, is_core = compute_expected_labels(LINE, **OPTIONS)
    assert (labels.tolist(), is_core.tolist()) == (LABELS, CORE)
    check_labels(LINE, LABELS, CORE, **OPTIONS)


@pytest.mark.parametrize(
    ("labels", "is_core", "fault"),
    [
        (LABELS[:-1], CORE[:-1], "each row"),
        (LABELS, [True] * 9 + [False], "core flag"),
        (LABELS, [False, *CORE[1:]], "core flag"),
        ([0, 0, 0, 0, 1, 1, 1, 1, 1, 1], CORE, "noise"),
        ([0, 0, 0, 0, -1, 1, 1, 1, 1, -1], CORE, "noise"),
        ([0, 0, 0, 0, 1, 1, 1, 1, 1, -2], CORE, "invalid"),
        ([0, 0, 2, 2, 1, 1, 1, 1, 1, -1], CORE, "split"),
        ([0, 0, 0, 0, 0, 0, 0, 0, 0, -1], CORE, "joined"),
        ([0, 0, 0, 0, 0, 1, 1, 1, 1, -1], CORE, "border"),
        ([0, 0, 0, 0, 2, 2, 2, 2, 2, -1], CORE, "0..k-1"),
        ([1, 1, 1, 1, 0, 0, 0, 0, 0, -1], CORE, "in order"),
    ],
)
def test_wrong_results_are_rejected(labels, is_core, fault):
    with pytest.raises(AssertionError, match=fault):
        check_labels(LINE, labels, is_core, **OPTIONS)


def test_a_tied_border_joins_the_smaller_core():
    points = np.array([[2, 2.25, 2.5, 2.75, 1, -0.75, -0.5, -0.25, 0]]).T
    assert labels_of(points, **OPTIONS) == [1, 1, 1, 1, 0, 0, 0, 0, 0]


def test_only_groups_with_the_same_smallest_core_may_swap_ids():
    points, options = [[0], [0], [5]], {"eps": 1, "min_samples": 1, "by": ["a", None, "a"]}
    check_labels(points, [0, 1, 2], [True] * 3, **options)
    check_labels(points, [1, 0, 2], [True] * 3, **options)
    with pytest.raises(AssertionError, match="in order"):
        check_labels(points, [0, 2, 1], [True] * 3, **options)


def test_euclidean_compares_the_root():
    assert math.sqrt(3) ** 2 < 3
    assert labels_of([[0, 0, 0], [1, 1, 1]], eps=math.sqrt(3), min_samples=2) == [0, 0]


@pytest.mark.parametrize("eps", [1e-300, 1e300])
def test_extreme_eps_keeps_the_geometry(eps):
    points = np.array([[0, 0], [0.7, 0.7], [1.5, 1.5]]) * eps
    assert labels_of(points, eps=eps, min_samples=2) == [0, 0, -1]


def test_a_degree_of_longitude_across_180_is_111_km():
    points, options = [[0, 179.5], [0, -179.5]], {"metric": "haversine", "min_samples": 2}
    assert labels_of(points, eps=111_196, **options) == [0, 0]
    assert labels_of(points, eps=111_195, **options) == [-1, -1]


@pytest.mark.parametrize(
    ("weight", "label"), [([0.1] * 10, 0), ([1 / 3] * 3, 0), ([0.01, 0.29, 0.7], 0), ([0.999], -1)]
)
def test_weights_count_as_they_were_meant(weight, label):
    assert labels_of(np.zeros((len(weight), 1)), eps=1, min_samples=1, weight=weight)[0] == label


def test_time_must_be_close_too_and_orders_ids():
    actual = labels_of(np.zeros((4, 1)), eps=1, min_samples=2, time=[9, 7, 2, 0], time_eps=2)
    assert actual == [1, 1, 0, 0]


def test_small_clusters_become_noise_and_borders_count():
    labels, is_core = compute_expected_labels(LINE, **OPTIONS, min_cluster_size=5)
    assert labels.tolist() == [-1] * 4 + [0] * 5 + [-1]
    assert not is_core[:4].any()


def test_invalid_rows_are_marked_and_are_nobodys_neighbour():
    actual = labels_of([[0], [np.nan], [0], [0]], eps=1, min_samples=2, weight=[1, 1, np.inf, -1])
    assert actual == [-1, -2, -2, -2]


@pytest.mark.parametrize(
    ("metric", "eps"),
    [("euclidean", 0.3), ("manhattan", 0.5), ("chebyshev", 0.3), ("cosine", 0.01)],
)
def test_scikit_learn_agrees_on_cores_noise_and_cluster_count(metric, eps):
    rng = np.random.default_rng(0)
    points, weight = rng.normal(size=(400, 3)), rng.integers(0, 4, 400)
    labels, is_core = compute_expected_labels(
        points, eps=eps, min_samples=6, metric=metric, weight=weight
    )
    peer = DBSCAN(eps, min_samples=6, metric=metric).fit(points, sample_weight=weight)
    assert np.flatnonzero(is_core).tolist() == peer.core_sample_indices_.tolist()
    assert ((labels < 0) == (peer.labels_ < 0)).all()
    assert labels.max() == peer.labels_.max() > 1


@pytest.mark.parametrize("name", EDGE_CASES)
def test_the_oracle_solves_each_edge_case(name):
    edge_case = EDGE_CASES[name]
    edge_case.check(*compute_expected_labels(edge_case.points, **edge_case.options))
