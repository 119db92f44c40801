"""HDBSCAN in 24 or more dimensions, where the block filter replaces the k-d tree."""

import numpy as np
import pytest

from dbscan_spark import DataError, dbscan_array, hdbscan_array, suggest_eps, sweep_eps
from dbscan_spark.kernel.search_index import build_search_index, embed_coordinates
from dbscan_spark.kernel.search_tree import SearchTree
from dbscan_spark.metrics import embed
from tests.seeds import each_shape, generate_seeds
from tests.shapes import make_clumps, make_random_options
from tests.unit.test_hdbscan_array import assert_equal_results, check_against_oracle, make_options
from tests.unit.test_sweep_eps import count_with_dbscan

slow = pytest.mark.slow


def make_topics(rng, count, dimensions):
    """Separate clusters with a decaying spectrum, a tenth of outliers, and some duplicates."""
    centers = rng.normal(0, 3, (12, dimensions))
    points = centers[rng.integers(12, size=count)] + rng.normal(size=(count, dimensions))
    points[::10] = rng.normal(0, 4, points[::10].shape)
    points[1::20] = points[rng.integers(5, size=len(points[1::20]))]
    return points * 0.95 ** np.arange(dimensions)


def make_bits(rng, count, dimensions):
    """Few distinct distances, so that nearly every level is tied."""
    centers = rng.random((5, dimensions)) < 0.5
    return 1.0 * (centers[rng.integers(5, size=count)] ^ (rng.random((count, dimensions)) < 0.08))


@each_shape
def test_result_equals_the_oracle_for_any_tiling(shape):
    for rng, count in generate_seeds("blocks", shape.__name__):
        points = shape(rng, count // 2, 24)
        check_against_oracle(rng, points, **make_options(rng, len(points)))


@pytest.mark.parametrize(
    ("shape", "metric"),
    [(make_bits, "euclidean"), pytest.param(make_topics, "cosine", marks=slow)],
)
def test_several_blocks_equal_the_oracle(shape, metric):
    for rng, count in generate_seeds("several blocks", shape.__name__, metric):
        points = shape(rng, 300 + count // 2, 27)
        check_against_oracle(rng, points, 1e-7, metric=metric, **make_options(rng, len(points)))


@pytest.mark.parametrize("dimensions", [2, 24])
def test_a_clump_of_the_lightest_points_equals_the_oracle(dimensions):
    """No other arrangement of these weights needs as many neighbours to reach `min_samples`."""
    rng = np.random.default_rng(dimensions)
    points, weight = rng.normal(size=(200, dimensions)), np.arange(1, 201) / 256
    points[:100] /= 64
    check_against_oracle(rng, points, min_samples=5, min_cluster_size=5, weight=weight)


@pytest.mark.parametrize("shape", [make_bits, make_topics])
@pytest.mark.parametrize(
    "min_samples", [6, pytest.param(1, marks=slow), pytest.param(90, marks=slow)]
)
def test_result_equals_that_of_the_tree(shape, min_samples):
    """Columns of zeros change no distance, and select the block filter."""
    for rng, count in generate_seeds("tree", shape.__name__, min_samples):
        points = shape(rng, 1000 + 3 * count, 23)
        options = make_options(rng, len(points)) | {"min_samples": min_samples}
        expected = hdbscan_array(points, **options)
        for tile_points in (None, len(points) // 3):
            padded = np.pad(points, [(0, 0), (0, 9)])
            actual = hdbscan_array(padded, max_tile_points=tile_points, n_jobs=3, **options)
            assert_equal_results(actual, expected)


@slow
@pytest.mark.parametrize("dimensions", [6, 24])
def test_halo_of_all_rows_gives_the_same_result_in_batches(dimensions):
    points = make_topics(np.random.default_rng(0), 3200, dimensions)
    options = {"min_cluster_size": 20, "min_samples": 1500}
    tiled = hdbscan_array(points, max_tile_points=800, **options)
    assert_equal_results(tiled, hdbscan_array(points, **options))


def test_equidistant_points_have_that_core_distance():
    result = hdbscan_array(np.eye(300), min_samples=3)
    np.testing.assert_array_equal(result.core_distances, np.sqrt(2))


@pytest.mark.parametrize("shape", [make_topics, pytest.param(make_bits, marks=slow)])
def test_sweep_counts_equal_those_of_dbscan(shape):
    eps_values = [0.5, 1, 2**0.5, 2, 3, 4, 6, 9, 12]
    for rng, count in generate_seeds("block sweep", shape.__name__):
        points = shape(rng, 500 + count, 32)
        names = [name for name in ("weight", "by") if rng.random() < 0.4]
        options = make_random_options(rng, len(points), names) | {"min_samples": 7}
        expected = count_with_dbscan(points, eps_values, **options)
        for tile_points in (None, len(points) // 4):
            table = sweep_eps(points, eps_values=eps_values, max_tile_points=tile_points, **options)
            assert table.to_numpy().tolist() == expected


@pytest.mark.parametrize("max_points", [None, 900])
def test_k_distances_of_a_suggestion_are_core_distances(max_points):
    points = make_topics(np.random.default_rng(0), 1500, 32)

    suggestion = suggest_eps(points, min_samples=8, max_points=max_points)

    expected = np.sort(hdbscan_array(points, min_samples=8).core_distances)
    rounded_down = expected[expected.searchsorted(suggestion.distances, "right") - 1]
    assert len(suggestion.distances) > 500
    assert (suggestion.distances <= rounded_down * 1.01).all()


@slow
def test_warning_counts_the_border_rows_of_the_largest_cluster(shared_data):
    points, options = (
        np.load(shared_data / "real" / "minilm_384d_int8.npy"),
        {"min_samples": 10, "metric": "cosine"},
    )

    suggestion = suggest_eps(points, **options)

    labels, _ = dbscan_array(points, eps=suggestion.eps, **options)
    fraction = np.bincount(labels[labels >= 0]).max() / len(points)
    assert f"one cluster has {fraction:.0%} of the rows" in suggestion.warning


def test_only_low_intrinsic_dimension_selects_the_tree():
    rng = np.random.default_rng(0)
    curve = np.sin(rng.uniform(0, 1, (100_000, 1)) * np.arange(1, 25))
    assert isinstance(build_search_index("euclidean", curve, 10).structure, SearchTree)
    topics = make_topics(rng, 100_000, 24)
    assert not isinstance(build_search_index("euclidean", topics, 10).structure, SearchTree)


def test_cosine_positions_do_not_depend_on_the_search():
    points = make_clumps(np.random.default_rng(0), 100, 50) * np.logspace(-305, 305, 100)[:, None]
    np.testing.assert_array_equal(embed_coordinates("cosine", points), embed("cosine", points))


@pytest.mark.parametrize("max_tile_points", [None, 20])
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_coordinates_whose_squares_leave_the_float_range_raise(scale, max_tile_points):
    with pytest.raises(DataError, match="Rescale the coordinates"):
        hdbscan_array(np.eye(40) * scale, max_tile_points=max_tile_points)


@pytest.mark.parametrize("max_tile_points", [None, 40])
def test_identical_points_are_noise(max_tile_points):
    result = hdbscan_array(np.ones((200, 30)), max_tile_points=max_tile_points)
    assert_equal_results(result, [np.full(200, value) for value in (-1, 0, 0, 0)])
