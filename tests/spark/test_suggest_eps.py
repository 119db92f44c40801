import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from dbscan_spark import DataError, ParameterError, dbscan_array, suggest_eps
from tests.k_distances import (
    assert_curve,
    assert_curve_subset,
    compute_k_distances,
    make_blob_lattice,
)
from tests.shapes import make_clumps, make_globe_points

XY = ["x0", "x1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "dimensions"), [("manhattan", 1), ("chebyshev", 3), ("cosine", 12), ("haversine", 2)]
)
def test_curve_matches_brute_force(make_frame, metric, dimensions):
    rng = np.random.default_rng(0)
    geographic = metric == "haversine"
    points = (
        make_globe_points(rng, 200, 100, (60, 180))
        if geographic
        else make_clumps(rng, 200, dimensions)
    )
    df = make_frame(points).repartition(2)
    suggestion = suggest_eps(df, df.columns[1:], min_samples=4, metric=metric)
    assert_curve(suggestion, compute_k_distances(points, 4, metric))
    is_core = dbscan_array(points, eps=suggestion.eps, min_samples=4, metric=metric)[1]
    assert suggestion.core_share(suggestion.eps) == pytest.approx(is_core.mean())
    if geographic:  # the box is the short way across 180 degrees
        assert 10 < suggestion.analytic < 300


@pytest.mark.slow
@pytest.mark.parametrize("timed", [False, True])
def test_curve_with_weights_groups_and_time(make_frame, timed):
    rng = np.random.default_rng(1)
    points, weight = make_clumps(rng, 300, 2), rng.choice([0, 0.25, 1, 3], 300)
    group, time = np.append(rng.integers(3, size=299), 7), rng.integers(6, size=300)
    df = make_frame(points, w=weight, g=group, t=time).repartition(2)
    options = {"time": "t", "time_eps": 1} if timed else {}
    allowed = (group[:, None] == group) & (np.abs(time[:, None] - time) <= (1 if timed else 9))
    suggestion = suggest_eps(df, XY, weight="w", by="g", **options)
    expected = compute_k_distances(points, 5, weight=weight, allowed=allowed)
    assert_curve(suggestion, expected)
    in_memory = suggest_eps(df.toPandas(), XY, weight="w", by="g", **options)
    assert str(in_memory) == str(suggestion)
    assert_curve_subset(suggest_eps(df, XY, weight="w", by="g", max_points=99, **options), expected)


def test_sample_is_measured_against_all_rows_in_any_order(make_frame, tmp_path):
    points = np.random.default_rng(2).uniform(0, 100, (20_000, 2))
    first = suggest_eps(make_frame(points), XY, sample_size=200)
    second = suggest_eps(make_frame(points[::-1]).repartition(3), XY, sample_size=200)
    assert 150 < len(first.distances) < 250
    assert first.distances.tolist() == second.distances.tolist()
    assert first.analytic == pytest.approx(np.sqrt(100 * 100 * 5 / (20_000 * np.pi)), rel=0.01)
    # The sample against itself would give ten times as much.
    assert 0.7 < np.median(first.distances) / first.analytic < 1
    assert f"Suggested eps: {first.eps:g}" in str(first)
    first.plot(tmp_path / "curve.png")
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_curve_of_a_partition_larger_than_one_chunk(make_frame):
    points = make_clumps(np.random.default_rng(3), 2500, 2)
    df = make_frame(points, v=list(np.pad(points, ((0, 0), (0, 1022))))).coalesce(1)
    assert_curve(suggest_eps(df, "v", sample_size=5000), compute_k_distances(points, 5))
    assert_curve_subset(suggest_eps(df, "v", max_points=50), compute_k_distances(points, 5))


@pytest.mark.slow
@pytest.mark.parametrize(("cluster_count", "cluster_size"), [(4, 5000), (900, 25)])
def test_eps_above_max_points_recovers_clusters(make_frame, cluster_count, cluster_size):
    points, expected = make_blob_lattice(np.random.default_rng(0), cluster_count, cluster_size)
    frames = make_frame(points), make_frame(points[::-1]).repartition(3)
    first, second = (suggest_eps(df, XY, min_samples=10, max_points=2000) for df in frames)
    assert str(first) == str(second)
    labels, _ = dbscan_array(points, eps=first.eps, min_samples=10)
    assert adjusted_rand_score(expected[expected >= 0], labels[expected >= 0]) > 0.95
    assert np.mean(labels[expected < 0] < 0) > 0.6


def test_curve_counts_duplicates(make_frame):
    rng = np.random.default_rng(4)
    points = np.vstack([np.zeros((600, 2)), rng.normal(size=(100, 2)).repeat(3, axis=0)])
    suggestion = suggest_eps(make_frame(points), XY)
    assert_curve(suggestion, compute_k_distances(points, 5)[600::3])
    assert suggestion.core_share(0) == pytest.approx(600 / 900)


@pytest.mark.parametrize(
    ("times", "time_eps"), [(np.arange(50) / 10, 0.1), (np.arange(50) + 17 * 10**17, 1)]
)
def test_time_differences_of_exactly_time_eps_match_clustering(make_frame, times, time_eps):
    points = np.random.default_rng(5).normal(size=(50, 2))
    df = make_frame(points, t=times)
    suggestion = suggest_eps(df, XY, min_samples=2, time="t", time_eps=time_eps)
    allowed = np.abs(times[:, None] - times) <= time_eps
    assert_curve(suggestion, compute_k_distances(points, 2, allowed=allowed))


def test_points_repeated_in_time_stay_separate(make_frame):
    df = make_frame(np.repeat([[0, 0], [0.01, 0]], 40, axis=0), t=np.tile(np.arange(40), 2))
    assert suggest_eps(df, XY, time="t", time_eps=20).eps == 0.005


@pytest.mark.slow
def test_duplicates_do_not_give_zero(make_frame):
    lattice = np.array([(x + 20 * side, y) for side in (0, 1) for x in range(6) for y in range(6)])
    points = np.repeat(lattice, 8, axis=0).astype(float)
    suggestion = suggest_eps(make_frame(points), XY)
    assert dbscan_array(points, eps=suggestion.eps)[0].max() == 1
    assert suggestion.core_share(0) == 1


@pytest.mark.slow
def test_identical_points_have_no_analytic_eps(make_frame):
    suggestion = suggest_eps(make_frame(np.zeros((9, 2))), XY)
    assert (suggestion.eps, suggestion.analytic) == (1, None)
    assert "all points coincide" in str(suggestion)


def test_unusable_data_raises_data_error(make_frame):
    df = make_frame(np.array([[0, 0], [1, 1], [np.nan, 2]]))
    with pytest.raises(DataError, match="NaN"):
        suggest_eps(df, XY)
    with pytest.raises(DataError, match="lower min_samples"):
        suggest_eps(df, XY, min_samples=3, on_invalid="keep")
    with pytest.raises(DataError, match="no valid rows"):
        suggest_eps(df.where("id < 0"), XY)


@pytest.mark.parametrize(
    "invalid_options", [{"min_samples": 0}, {"sample_size": 0}, {"time_eps": 1}]
)
def test_invalid_parameters_start_no_job(make_frame, no_spark_job, invalid_options):
    df = make_frame(np.zeros((1, 2)))
    with no_spark_job(), pytest.raises(ParameterError, match=next(iter(invalid_options))):
        suggest_eps(df, XY, **invalid_options)
