"""`hdbscan_array` against the oracle, scikit-learn, and results that can be checked by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dbscan_spark import DataError, ParameterError, hdbscan_array, suggest_eps, sweep_eps
from dbscan_spark.array_input import read_points
from dbscan_spark.hierarchy.config import ForestParams
from dbscan_spark.hierarchy.local_forest import build_local_forest
from dbscan_spark.hierarchy.messages import HaloNeighbors, NeighborLists
from tests.hdbscan_oracle import compute_expected_result
from tests.seeds import each_shape, generate_seeds
from tests.shapes import make_clumps, make_duplicates, make_globe_points, make_lattice

slow = pytest.mark.slow


def make_options(rng, count):
    options = {
        "min_cluster_size": int(rng.choice([2, 4, 9, 20])),
        "min_samples": int(rng.choice([1, 2, 5, 12])),
        "cluster_selection_method": str(rng.choice(["eom", "eom", "leaf"])),
    }
    if rng.random() < 0.4:
        options["weight"] = rng.choice([0, 0.25, 1, 1.5, 6], count)
    if rng.random() < 0.3:
        options["by"] = rng.geometric(0.6, count)
    return options


def assert_equal_results(actual, expected):
    for actual_column, expected_column in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_column, expected_column)


def check_against_oracle(rng, points, tolerance=1e-12, **options):
    """Compare with the oracle, and then shuffled rows in small tiles with that result."""
    actual = hdbscan_array(points, **options)
    expected = compute_expected_result(points, **options)
    np.testing.assert_array_equal(actual.labels, expected[0])
    np.testing.assert_allclose(actual[1:], expected[1:], rtol=tolerance, atol=tolerance)

    order = rng.permutation(len(points))
    options |= {name: options[name][order] for name in ("weight", "by") if name in options}
    tile_points = len(points) // int(rng.choice([2, 5, 14])) + 1
    tiled = hdbscan_array(points[order], max_tile_points=tile_points, **options)
    assert_equal_results(tiled, [column[order] for column in actual])


@each_shape
@pytest.mark.parametrize(
    ("metric", "dimensions"),
    [
        ("euclidean", 2),
        pytest.param("euclidean", 3, marks=slow),
        pytest.param("euclidean", 10, marks=slow),
        pytest.param("manhattan", 2, marks=slow),
        pytest.param("chebyshev", 3, marks=slow),
    ],
)
def test_result_equals_the_oracle_for_any_tiling(shape, metric, dimensions):
    for rng, count in generate_seeds("hdbscan", shape.__name__, metric, dimensions):
        points = shape(rng, count // 2, dimensions)
        epsilon = float(rng.choice([0, 0, 0.5, 1]))
        options = make_options(rng, len(points)) | {"cluster_selection_epsilon": epsilon}
        check_against_oracle(rng, points, metric=metric, **options)


@slow
@pytest.mark.parametrize("center", [(48, 11), (0, 180), (90, 0)])
def test_haversine_equals_the_oracle(center):
    for rng, count in generate_seeds("hdbscan", center):
        points = make_globe_points(rng, count // 2, rng.choice([50, 5e5]), center)
        options = make_options(rng, len(points))
        check_against_oracle(rng, points, 1e-6, metric="haversine", **options)


@slow
@pytest.mark.parametrize("dimensions", [3, 20])
def test_cosine_equals_the_oracle(dimensions):
    for rng, count in generate_seeds("hdbscan", dimensions):
        points = make_clumps(rng, count // 2, dimensions)
        check_against_oracle(rng, points, 1e-7, metric="cosine", **make_options(rng, len(points)))


@each_shape
@pytest.mark.parametrize(
    ("metric", "dimensions"),
    [
        ("euclidean", 2),
        pytest.param("euclidean", 3, marks=slow),
        pytest.param("manhattan", 2, marks=slow),
        pytest.param("chebyshev", 3, marks=slow),
    ],
)
def test_tiles_with_interior_points_give_the_same_result(shape, metric, dimensions):
    for rng, count in generate_seeds("interior", shape.__name__, metric, dimensions):
        points = shape(rng, 15 * count, dimensions)
        options = make_options(rng, len(points)) | {"metric": metric}
        tiled = hdbscan_array(points, max_tile_points=len(points) // rng.integers(2, 9), **options)
        assert_equal_results(tiled, hdbscan_array(points, **options))


@each_shape
@pytest.mark.parametrize(
    ("metric", "dimensions"),
    [
        ("euclidean", 2),
        pytest.param("chebyshev", 3, marks=slow),
        pytest.param("cosine", 6, marks=slow),
    ],
)
def test_large_min_samples_gives_the_same_result_in_tiles(shape, metric, dimensions):
    for rng, count in generate_seeds("halo", shape.__name__, metric, dimensions):
        points = shape(rng, 3 * count, dimensions) + 0.125
        options = make_options(rng, len(points)) | {"metric": metric, "min_samples": 40}
        tiled = hdbscan_array(points, max_tile_points=len(points) // rng.integers(2, 15), **options)
        assert_equal_results(tiled, hdbscan_array(points, **options))


@pytest.mark.parametrize(("min_samples", "weight"), [(100, 1), (5, 0.05)])
def test_reply_entries_are_bounded_with_outliers_and_a_hot_spot(min_samples, weight):
    points = np.random.default_rng(0).normal(size=(8000, 2))
    points[:3000], points[-2:] = 0, [[50, 50], [3e38, 0]]
    options = {"min_samples": min_samples, "weight": np.full(len(points), weight)}
    inputs, _ = read_points(points, "euclidean", weight=options["weight"])

    runner = build_local_forest(ForestParams(min_samples, max_tile_points=1000), inputs).runner

    replies = runner.get_messages(HaloNeighbors) + runner.get_messages(NeighborLists)
    entry_counts = np.bincount([tile for tile, _ in replies], [len(body) for _, body in replies])
    assert entry_counts.max() < 2500
    tiled = hdbscan_array(points, max_tile_points=1000, **options)
    assert_equal_results(tiled, hdbscan_array(points, **options))


def test_threads_give_the_same_result_as_single_threaded_tiles():
    points = make_lattice(np.random.default_rng(1), 30_000, 2)
    options = {"min_cluster_size": 15, "min_samples": 6}
    tiled = hdbscan_array(points, max_tile_points=15_000, **options)
    assert_equal_results(hdbscan_array(points, **options), tiled)


@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_result_equals_scikit_learn_where_no_levels_tie(method):
    from sklearn.cluster import HDBSCAN

    for rng, count in generate_seeds("scikit-learn", method):
        points = make_clumps(rng, 3 * count, 2)
        options = {"min_cluster_size": 8, "min_samples": 1, "cluster_selection_method": method}
        expected = HDBSCAN(copy=True, **options).fit(points)

        actual = hdbscan_array(points, **options)

        np.testing.assert_array_equal(actual.labels < 0, expected.labels_ < 0)
        np.testing.assert_array_equal(*(pd.factorize(x)[0] for x in (actual[0], expected.labels_)))
        np.testing.assert_allclose(actual.probabilities, expected.probabilities_, rtol=1e-9)


def test_two_runs_of_points_and_an_outlier():
    x = np.array([10, 11, 13, 0, 1, 3, 33.0])

    result = hdbscan_array(np.column_stack([x, 0 * x]), min_cluster_size=2, min_samples=2)

    assert result.labels.tolist() == [1, 1, 1, 0, 0, 0, -1]
    assert result.core_distances.tolist() == [1, 1, 2, 1, 1, 2, 20]
    assert result.probabilities.tolist() == [1, 1, 0.5, 1, 1, 0.5, 0]
    assert result.outlier_scores.tolist() == [0, 0, 0.5, 0, 0, 0.5, 0.95]


def test_identical_points_end_at_half_the_distance_to_the_next_point():
    points = [[0, 0]] * 3 + [[1, 0]] + [[10, 0]] * 3

    result = hdbscan_array(points, min_cluster_size=3, min_samples=1)

    assert result.labels.tolist() == [0, 0, 0, 0, 1, 1, 1]
    assert result.probabilities.tolist() == [1, 1, 1, 0.5, 1, 1, 1]


def test_integer_weights_equal_copies():
    for rng, count in generate_seeds("copies"):
        points, weight = make_duplicates(rng, count, 2), rng.integers(1, 9, count)
        weighted = hdbscan_array(points, weight=weight, min_cluster_size=7)
        copied = hdbscan_array(points.repeat(weight, axis=0), min_cluster_size=7)
        assert_equal_results([column.repeat(weight) for column in weighted], copied)


@pytest.mark.parametrize("max_tile_points", [None, 40])
@pytest.mark.parametrize(
    ("points", "outlier_score", "core_distance"),
    [(np.empty((0, 2)), 1, 0), (np.eye(2), 1, np.inf), (np.ones((200, 2)), 0, 0)],
    ids=["empty", "fewer than min_samples", "identical"],
)
def test_input_that_never_splits_is_noise(points, outlier_score, core_distance, max_tile_points):
    result = hdbscan_array(points, max_tile_points=max_tile_points)
    expected = [np.full(len(points), value) for value in (-1, 0, outlier_score, core_distance)]
    assert_equal_results(result, expected)


@pytest.mark.parametrize("max_tile_points", [None, 40])
def test_invalid_points_raise_or_leave_the_others_unchanged(max_tile_points):
    points = make_clumps(np.random.default_rng(0), 150, 2)
    with_invalid = np.vstack([[[np.nan, 0]], points])
    with pytest.raises(DataError, match="1 row has"):
        hdbscan_array(with_invalid)

    result = hdbscan_array(with_invalid, on_invalid="keep", max_tile_points=max_tile_points)

    assert_equal_results([column[0] for column in result], [-2, np.nan, np.nan, np.nan])
    assert_equal_results([column[1:] for column in result], hdbscan_array(points))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_coordinates_whose_squares_leave_the_float_range_raise(scale):
    with pytest.raises(DataError, match="Rescale the coordinates"):
        hdbscan_array(np.eye(2) * scale)


@pytest.mark.parametrize(
    "options",
    [
        {"min_cluster_size": 1},
        {"min_cluster_size": 2.5},
        {"min_samples": 0},
        {"metric": "minkowski"},
        {"cluster_selection_method": "best"},
        {"cluster_selection_epsilon": -1},
        {"cluster_selection_epsilon": "50m"},
        {"on_invalid": "drop"},
        {"max_tile_points": 0},
    ],
    ids=str,
)
def test_wrong_parameter_is_named(options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        hdbscan_array(np.eye(2), **options)


@pytest.mark.parametrize("function", [hdbscan_array, sweep_eps, suggest_eps])
def test_sparse_matrix_is_rejected(function):
    with pytest.raises(ParameterError, match=f"{function.__name__} needs dense input"):
        function(sparse.csr_array(np.eye(6)))


@pytest.mark.parametrize("max_tile_points", [None, 15])
def test_cosine_treats_multiples_of_a_vector_as_identical(max_tile_points):
    rng = np.random.default_rng(0)
    copies = rng.normal(size=(3, 8)).repeat(40, axis=0)
    multiples = copies * rng.uniform(1, 5, (120, 1))

    result = hdbscan_array(multiples, metric="cosine", max_tile_points=max_tile_points)

    assert len(set(zip(result.labels, np.arange(120) // 40, strict=True))) == 3
    assert set(result.labels) == {0, 1, 2}
    assert_equal_results(result[1:], hdbscan_array(copies, metric="cosine")[1:])
    assert sweep_eps(multiples, metric="cosine")["cluster_count"].max() == 3
    suggestion = suggest_eps(multiples, metric="cosine")
    assert suggestion.eps > 0.01 and suggestion.warning is None
