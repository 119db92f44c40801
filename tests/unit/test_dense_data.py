"""Inputs with too many neighbour pairs to list."""

import numpy as np
import pytest

from dbscan_spark import dbscan_array
from dbscan_spark.metrics import NORMS
from scripts.bench.workloads import generate_ring
from tests.oracle import check_labels

parametrize_tiling = pytest.mark.parametrize("max_tile_points", [None, 5000])


@parametrize_tiling
def test_duplicates_of_one_point(max_tile_points):
    points = np.zeros((300_003, 2))
    points[:3] = [(1, 0), (2, 0), (0, 1.001)]
    labels, is_core = dbscan_array(points, eps=1, min_samples=1000, max_tile_points=max_tile_points)
    assert labels[:3].tolist() == [0, 0, -1]
    assert is_core[:3].tolist() == [True, False, False]
    assert (labels[3:] == 0).all() and is_core[3:].all()


@parametrize_tiling
@pytest.mark.parametrize("dimensions", [1, 2, 3, 6])
@pytest.mark.parametrize(("gap", "cluster_count"), [(1, 1), (1 + 2**-40, 2)], ids=["touch", "miss"])
def test_two_dense_regions_with_one_possible_link(dimensions, gap, cluster_count, max_tile_points):
    """Keeping only some points of a dense cell would lose the link."""
    rng = np.random.default_rng(dimensions)
    points = rng.uniform(1e-6, 0.3, (100_000, dimensions))
    points[54_320:54_322] = 0
    points[::2, 0] *= -1
    points[1::2, 0] += gap
    labels, is_core = dbscan_array(points, eps=1, min_samples=50, max_tile_points=max_tile_points)
    assert is_core.all()
    assert (labels[::2] == 0).all() and (labels[1::2] == cluster_count - 1).all()


@pytest.mark.parametrize("inner_radius", [1e-3, 0.2, 5], ids=["clump", "small", "large"])
@pytest.mark.parametrize(
    ("dimensions", "metric"),
    [(2, "euclidean"), (3, "euclidean"), (6, "euclidean"), (2, "manhattan")],
)
def test_concentric_arcs_are_joined_by_exactly_the_closest_pair(dimensions, metric, inner_radius):
    """The boxes of most pairs of leaves are within eps, but only one pair of points is."""
    rng = np.random.default_rng(dimensions)
    norm, arc_size = NORMS[metric], 3000
    for _ in range(2):
        directions = rng.uniform(-0.1, 0.1, (2, arc_size, dimensions))
        directions[:, :, 3:] = 0
        directions += rng.permutation(np.linspace(0, 1, dimensions)) + np.eye(dimensions)[0] / 20
        directions /= np.linalg.norm(directions, norm, axis=2, keepdims=True)
        inner, outer = directions[0] * inner_radius, directions[1] * (inner_radius + 1)
        inner *= 1 - rng.uniform(0, 1e-6, (arc_size, 1))
        differences = (inner[:, None, axis] - outer[:, axis] for axis in range(dimensions))
        rdist = sum(np.abs(difference) ** norm for difference in differences).min()
        gap = np.sqrt(rdist) if norm == 2 else rdist
        for eps, outer_label in ((gap, 0), (np.nextafter(gap, 0), 1)):
            labels, _ = dbscan_array(np.vstack([inner, outer]), eps=eps, metric=metric)
            assert (labels[:arc_size] == labels[0]).all()
            assert (labels[arc_size:] == labels[0] ^ outer_label).all() and labels.min() == 0


@parametrize_tiling
@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("is_linked", [False, True])
def test_ring_just_over_eps_around_a_clump(dimensions, is_linked, max_tile_points):
    points = generate_ring(np.random.default_rng(0), 60_000, dimensions, 0.001, True)["points"]
    if is_linked:
        points[12_345] = points[54_320] * (0.001 + 2e-9) / 1.001
    labels, is_core = dbscan_array(points, eps=1, max_tile_points=max_tile_points)
    assert is_core.all()
    assert (labels[::2] == 0).all() and (labels[1::2] == (0 if is_linked else 1)).all()


@parametrize_tiling
def test_a_point_that_needs_every_row_of_a_dense_region(max_tile_points):
    """The first point is core only if every neighbour in the dense region is counted."""
    rng = np.random.default_rng(0)
    points = np.vstack([(-0.8, 0), rng.uniform(0, 0.4, (60_000, 2))])
    neighbor_count = np.count_nonzero(np.sqrt(((points - points[0]) ** 2).sum(axis=1)) <= 1)
    for min_samples in (neighbor_count, neighbor_count + 1):
        labels, is_core = dbscan_array(
            points, eps=1, min_samples=min_samples, max_tile_points=max_tile_points
        )
        assert is_core[0] == (min_samples == neighbor_count)
        assert is_core[1:].all() and (labels == 0).all()


@pytest.mark.parametrize("max_tile_points", [None, 100])
def test_density_that_falls_steeply_from_one_origin(max_tile_points):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 3)) * 10 ** rng.uniform(-3, 1, (2000, 1))
    result = dbscan_array(points, eps=0.5, min_samples=100, max_tile_points=max_tile_points)
    check_labels(points, *result, eps=0.5, min_samples=100)


def test_a_large_steep_scan_is_independent_of_tiling():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(300_000, 3)) * 10 ** rng.uniform(-3, 1.5, (300_000, 1))
    untiled = dbscan_array(points, eps=0.5, min_samples=100)
    tiled = dbscan_array(points, eps=0.5, min_samples=100, max_tile_points=20_000)
    np.testing.assert_array_equal(tiled, untiled)
    assert 0.5 < untiled[1].mean() < 0.9


@parametrize_tiling
def test_one_location_clusters_by_day(max_tile_points):
    day, second = np.divmod(np.arange(365 * 300), 300)
    points = np.random.default_rng(0).uniform(0, 0.1, (len(day), 2))
    labels, _ = dbscan_array(
        points, eps=1, time=day * 86_400 + second, time_eps=60, max_tile_points=max_tile_points
    )
    by_day = labels.reshape(365, 300)
    assert (by_day == by_day[:, :1]).all()
    assert sorted(by_day[:, 0]) == list(range(365))


@parametrize_tiling
def test_many_small_groups_beside_a_large_one(max_tile_points):
    x = np.concatenate([np.tile([0, 1, 3], 30_000), np.arange(40_000)])
    by = np.concatenate([np.repeat(np.arange(30_000), 3), np.full(40_000, -1)])
    labels, _ = dbscan_array(
        x[:, None], eps=1, min_samples=2, by=by, max_tile_points=max_tile_points
    )
    small, large = labels[:90_000].reshape(-1, 3), labels[90_000:]
    assert (small[:, 0] == small[:, 1]).all() and (small[:, 2] == -1).all()
    assert sorted([*small[:, 0], *set(large)]) == list(range(30_001))
