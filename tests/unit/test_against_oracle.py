"""Tiles, kernel and merge together, on seeded random inputs.

Numba compiles once for each (dimensions up to 4 or more, norm, time), so the tests of this
directory keep to a dozen of those combinations.
"""

from itertools import combinations

import numpy as np
import pytest

from dbscan_spark import dbscan_array
from tests.oracle import check_labels
from tests.seeds import each_shape, generate_seeds
from tests.shapes import (
    SHAPES,
    make_arcs,
    make_clumps,
    make_globe_points,
    make_lattice,
    make_random_options,
)

OPTIONS = ("weight", "by", "time", "min_cluster_size")


def check_tilings(rng, points, **options):
    """Check the labels in one tile, and the same ids in many tiles with permuted rows."""
    options.setdefault("min_samples", int(rng.choice([1, 2, 3, 4, 5, 8, 20])))
    oracle_options = dict(options)
    if options.get("metric") == "haversine":
        options["eps"] = f"{options['eps']}m"  # a small number without a unit is taken for radians
    labels, is_core = dbscan_array(points, **options)
    check_labels(points, labels, is_core, **oracle_options)

    order = rng.permutation(len(points))
    permuted = {k: v[order] if isinstance(v, np.ndarray) else v for k, v in options.items()}
    max_tile_points = len(points) // int(rng.choice([2, 5, 12])) + 1
    tiled = dbscan_array(points[order], **permuted, max_tile_points=max_tile_points)
    np.testing.assert_array_equal(tiled, (labels[order], is_core[order]))


@each_shape
@pytest.mark.parametrize("dimensions", [*range(1, 9), 17, 64])
def test_euclidean(shape, dimensions):
    for rng, count in generate_seeds(shape.__name__, dimensions):
        check_tilings(rng, shape(rng, count, dimensions), eps=1)


def test_1024_dimensions():
    rng = np.random.default_rng(0)
    check_tilings(rng, make_clumps(rng, 150, 1024), eps=1, min_samples=4)


@each_shape
@pytest.mark.parametrize(
    ("metric", "dimensions"),
    [("manhattan", 2), ("manhattan", 7), ("chebyshev", 3), ("chebyshev", 9)],
)
@pytest.mark.slow
def test_other_norms(shape, metric, dimensions):
    for rng, count in generate_seeds(shape.__name__, metric, dimensions):
        extra = make_random_options(rng, count, rng.choice(["weight", "by", "none"], 2))
        check_tilings(
            rng, shape(rng, count, dimensions), eps=rng.choice([1, 2]), metric=metric, **extra
        )


@pytest.mark.parametrize("eps", [1e-5, 0.01, 0.2, 1.5, 2])
@pytest.mark.parametrize("dimensions", [2, 3, 40])
def test_cosine(dimensions, eps):
    for rng, count in generate_seeds(dimensions, eps):
        directions = rng.normal(size=dimensions) / dimensions**0.5
        directions = directions + make_clumps(rng, count, dimensions) * (2 * eps) ** 0.5
        check_tilings(
            rng, directions * 10.0 ** rng.integers(-200, 200, (count, 1)), eps=eps, metric="cosine"
        )


@pytest.mark.parametrize("eps", [0.05, 100, 5e5, 1.5e7, 2.1e7])
@pytest.mark.parametrize("centre", [(0, 0), (60, 180), (90, 0), (-90, 33)], ids=str)
def test_haversine(centre, eps):
    for rng, count in generate_seeds(centre, eps):
        extra = make_random_options(rng, count, rng.choice([*OPTIONS, "none", "none"], 2))
        check_tilings(
            rng, make_globe_points(rng, count, eps, centre), eps=eps, metric="haversine", **extra
        )


@pytest.mark.parametrize("dimensions", [2, 6])
@pytest.mark.parametrize(
    "names", [names for size in range(1, 5) for names in combinations(OPTIONS, size)], ids="+".join
)
def test_options_combine(names, dimensions):
    for rng, count in generate_seeds(names, dimensions):
        for shape in rng.choice(SHAPES, 2, replace=False):
            check_tilings(
                rng, shape(rng, count, dimensions), eps=1, **make_random_options(rng, count, names)
            )


@pytest.mark.parametrize("eps", [2.0**-1060, 1e-300, 1e-160, 1e-40, 1e40, 1e160, 1e300])
@pytest.mark.parametrize(
    ("metric", "dimensions"), [("euclidean", 2), ("euclidean", 6), ("manhattan", 2)]
)
def test_extreme_magnitudes(metric, dimensions, eps):
    for rng, count in generate_seeds(metric, dimensions, eps):
        shape = rng.choice([make_clumps, make_lattice])
        check_tilings(rng, shape(rng, count, dimensions) * eps, eps=eps, metric=metric)


@pytest.mark.parametrize("dimensions", [1, 2, 3, 6])
def test_coordinates_whose_differences_overflow(dimensions):
    for rng, count in generate_seeds(dimensions):
        points = make_clumps(rng, count, dimensions)
        points[::4] = rng.choice([-1.7e308, 0, 1e200, 1.7e308], points[::4].shape)
        check_tilings(rng, points, eps=1)


@pytest.mark.parametrize("squared", [2, 3, 5, 6])
@pytest.mark.parametrize("dimensions", [3, 4, 6])
def test_eps_is_a_root_that_lattice_points_reach_exactly(dimensions, squared):
    for rng, count in generate_seeds(dimensions, squared):
        side = round((count * squared ** (dimensions / 2)) ** (1 / dimensions))
        check_tilings(rng, rng.integers(side, size=(count, dimensions)) * 1.0, eps=squared**0.5)


def test_invalid_rows_change_no_other_label():
    for rng, count in generate_seeds():
        points, options = make_clumps(rng, count, 2), make_random_options(rng, count, OPTIONS)
        for values in (points[:, 0], points[:, 1], options["weight"], options["time"]):
            values[rng.integers(count, size=3)] = [np.nan, np.inf, -np.inf]
        options["weight"][0] = -1
        check_tilings(rng, points, eps=1, on_invalid="keep", **options)


@pytest.mark.slow
def test_thin_arcs_have_one_result_at_every_tile_size():
    points = make_arcs(np.random.default_rng(0), 300)
    for max_tile_points in (1, 2, 4, 9, 30, 100, 299, 300, 10_000):
        labels, _ = dbscan_array(points, eps=1, min_samples=3, max_tile_points=max_tile_points)
        assert labels.tolist() == [2, 1, 0] * 100


def test_a_weight_of_k_is_k_copies():
    for rng, count in generate_seeds():
        points, weight = make_lattice(rng, count, 2), rng.integers(1, 4, count)
        options = {"eps": 1, "min_samples": 9, "min_cluster_size": 14, "max_tile_points": 60}
        weighted = dbscan_array(points, weight=weight, **options)
        copied = dbscan_array(np.repeat(points, weight, axis=0), **options)
        np.testing.assert_array_equal(np.repeat(weighted, weight, axis=1), copied)
