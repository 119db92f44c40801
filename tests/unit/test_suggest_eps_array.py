"""`suggest_eps` on points in memory."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

from dbscan_spark import DataError, ParameterError, dbscan_array, plot_sweep, suggest_eps, sweep_eps
from tests.k_distances import assert_curve_subset, compute_k_distances, make_blob_lattice
from tests.shapes import make_clumps, make_globe_points

KNOWN_GROUPS = {
    "moons": datasets.make_moons(2000, noise=0.06, random_state=1),
    "rings": datasets.make_circles(2000, noise=0.05, factor=0.5, random_state=1),
    "blobs": datasets.make_blobs(2000, centers=[(0, 0), (10, 0), (0, 10)], random_state=1),
}


@pytest.mark.parametrize("min_samples", [5, 10, 20])
@pytest.mark.parametrize("background", [0, 100])
@pytest.mark.parametrize("name", KNOWN_GROUPS)
def test_eps_recovers_known_groups(name, background, min_samples):
    points, true_labels = KNOWN_GROUPS[name]
    box = 1.5 * points.min(axis=0), 1.5 * points.max(axis=0)
    points = np.vstack([points, np.random.default_rng(0).uniform(*box, (background, 2))])
    suggestion = suggest_eps(points, min_samples=min_samples)
    labels, _ = dbscan_array(points, eps=suggestion.eps, min_samples=min_samples)
    assert adjusted_rand_score(true_labels, labels[: len(true_labels)]) >= 0.9
    assert suggestion.warning is None


@pytest.mark.slow
@pytest.mark.parametrize("max_points", [None, 2000])
@pytest.mark.parametrize(("cluster_count", "cluster_size"), [(4, 5000), (900, 25)])
def test_eps_does_not_depend_on_row_order(cluster_count, cluster_size, max_points):
    rng = np.random.default_rng(0)
    points, expected = make_blob_lattice(rng, cluster_count, cluster_size)
    first, second = (
        suggest_eps(rows, min_samples=10, max_points=max_points)
        for rows in (points, rng.permutation(points))
    )
    assert str(first) == str(second)
    labels, _ = dbscan_array(points, eps=first.eps, min_samples=10)
    assert adjusted_rand_score(expected[expected >= 0], labels[expected >= 0]) > 0.95
    assert np.mean(labels[expected < 0] < 0) > 0.6


def test_eps_of_many_small_groups_above_max_points():
    groups, sides = np.arange(500).repeat(40), np.arange(20_000) % 2
    points = np.random.default_rng(1).normal(20 * sides[:, None], 1, (20_000, 2))
    labels, _ = dbscan_array(
        points, eps=suggest_eps(points, by=groups, max_points=1000).eps, by=groups
    )
    assert adjusted_rand_score(2 * groups + sides, labels) > 0.95


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "cosine", "haversine"])
def test_sweep_equals_dbscan_with_weights_groups_and_time(metric):
    rng = np.random.default_rng(2)
    is_geographic = metric == "haversine"
    points = (
        make_globe_points(rng, 300, 100, (60, 180)) if is_geographic else make_clumps(rng, 300, 3)
    )
    options = {
        "metric": metric,
        "weight": rng.choice([0, 0.25, 1, 3], 600),
        "by": rng.choice(["a", "b"], 600),
        "time": rng.integers(3, size=600),
        "time_eps": 1,
    }
    points = points.repeat(2, axis=0)
    for eps, *counts in suggest_eps(points, **options).sweep.itertuples(index=False):
        labels, is_core = dbscan_array(points, eps=eps, **options)
        largest = np.bincount(labels[is_core]).max(initial=0)
        assert counts == [labels.max() + 1, is_core.sum(), np.sum(labels < 0), largest]


def test_sampled_curve_is_measured_against_all_rows():
    rng = np.random.default_rng(3)
    points, weight, time = rng.normal(size=(600, 2)), rng.choice([0.5, 2], 600), np.arange(600) % 5
    suggestion = suggest_eps(points, weight=weight, time=time, time_eps=1, max_points=100)
    allowed = np.abs(time[:, None] - time) <= 1
    assert_curve_subset(suggestion, compute_k_distances(points, 5, weight=weight, allowed=allowed))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_eps_scales_with_the_coordinates(scale):
    points = KNOWN_GROUPS["moons"][0]
    assert suggest_eps(points * scale).eps / scale == pytest.approx(suggest_eps(points).eps)


def test_clusters_of_different_density_advise_hdbscan():
    centers = [(0, 0), (0.8, 0), (30, 0), (60, 0)]
    points, _ = datasets.make_blobs(
        2000, centers=centers, cluster_std=[0.1, 0.1, 4, 4], random_state=0
    )
    suggestion = suggest_eps(points, min_samples=10)
    assert "no single eps fits" in suggestion.warning and "hdbscan" in str(suggestion)


def test_cluster_that_outweighs_many_advises_hdbscan():
    rng = np.random.default_rng(5)
    towns, _ = make_blob_lattice(rng, 36, 50)
    points = np.vstack([towns, rng.normal(-30, 1, (3000, 2))])
    suggestion = suggest_eps(points, min_samples=10)
    assert dbscan_array(points, eps=suggestion.eps, min_samples=10)[0].max() == 36
    assert "one eps may not fit: one cluster has" in suggestion.warning


def test_uniform_points_are_one_cluster_with_a_warning():
    points = np.random.default_rng(4).uniform(size=(3000, 2))
    suggestion = suggest_eps(points, min_samples=10)
    assert (dbscan_array(points, eps=suggestion.eps, min_samples=10)[0] == 0).all()
    assert "no eps separates" in suggestion.warning


@pytest.mark.parametrize("case", ["weights", "duplicates", "min_samples"])
def test_core_distances_of_zero_give_the_known_groups_without_a_warning(case):
    rng = np.random.default_rng(0)
    true_labels = np.arange(6000).repeat(6 if case == "duplicates" else 1) % 4
    points = rng.normal(20 * (np.arange(6000) % 4)[:, None], 1, (6000, 2))
    points = points.repeat(len(true_labels) // 6000, axis=0)
    options = {"min_samples": 1 if case == "min_samples" else 5}
    options["weight"] = rng.integers(1, 20, 6000) if case == "weights" else None
    suggestion = suggest_eps(points, **options)
    labels, _ = dbscan_array(points, eps=suggestion.eps, **options)
    assert adjusted_rand_score(true_labels, labels) > 0.95
    assert suggestion.warning is None


def test_few_repeated_points_are_separate_clusters_without_a_warning():
    suggestion = suggest_eps(np.eye(3).repeat(40, axis=0))
    assert suggestion.eps < np.sqrt(2) and suggestion.warning is None


def test_evenly_spaced_points_give_the_spacing():
    assert suggest_eps(2.0 * np.arange(50), min_samples=2).eps == 2
    assert suggest_eps([[0], [3]], min_samples=2).eps == 3


def test_unusable_input_raises():
    table = pd.DataFrame({"x": [0, 1, np.nan]})
    with pytest.raises(DataError, match="NaN"):
        suggest_eps(table)
    with pytest.raises(DataError, match="lower min_samples"):
        suggest_eps(table, on_invalid="keep")
    with pytest.raises(DataError, match="no valid rows"):
        suggest_eps(table[:0])
    with pytest.raises(ParameterError, match="weight: there is no column 'w'"):
        suggest_eps(table, "x", weight="w")
    with pytest.raises(ParameterError, match="max_points"):
        suggest_eps(table, max_points=0)


def test_sweep_plot_shows_the_table(tmp_path):
    table = sweep_eps(KNOWN_GROUPS["moons"][0])
    figure = plot_sweep(table, tmp_path / "sweep.svg")
    assert figure.axes[0].lines[0].get_ydata().tolist() == table["cluster_count"].tolist()
    assert "mathdefault" not in (tmp_path / "sweep.svg").read_text(encoding="utf-8")
    with pytest.raises(ParameterError, match="result of sweep_eps"):
        plot_sweep(table[["eps"]])
