"""Nearest neighbours and core distances against a full distance matrix."""

import numpy as np
import pytest

from dbscan_spark.kernel.nearest_neighbors import compute_core_distances, find_nearest_neighbors
from dbscan_spark.kernel.search_tree import build_search_tree
from dbscan_spark.kernel.weights import get_fixed_point_threshold, to_fixed_point

CASES = [
    ("euclidean", 2, None),
    pytest.param("euclidean", 12, None, marks=pytest.mark.slow),
    pytest.param("euclidean", 30, None, marks=pytest.mark.slow),
    pytest.param("manhattan", 3, 2.0, marks=pytest.mark.slow),
    pytest.param("chebyshev", 6, 0.0, marks=pytest.mark.slow),
]


def make_rows(rng, row_count, dimensions, has_time):
    """Return positions with ties, duplicates or a wide range of scales, and group codes."""
    positions = rng.normal(size=(row_count, dimensions))
    positions = [positions, positions.round(), positions**5][rng.integers(3)]
    if has_time:
        positions = np.column_stack([positions, rng.integers(8, size=row_count)])
    return positions, rng.integers(3, size=row_count)


def compute_distance_matrix(metric, queries, query_group, positions, group, time_radius):
    differences = np.abs(queries[:, None] - positions)
    is_excluded = query_group[:, None] != group
    if time_radius is not None:
        is_excluded |= differences[..., -1] > time_radius
        differences = differences[..., :-1]
    if metric == "euclidean":
        distances = np.sqrt((differences**2).cumsum(axis=2)[..., -1])
    else:
        distances = differences.cumsum(2)[..., -1] if metric == "manhattan" else differences.max(2)
    return np.where(is_excluded, np.inf, distances)


def find_threshold_distance(distances, weights, threshold):
    order = distances.argsort()
    return np.append(distances[order], np.inf)[weights[order].cumsum().searchsorted(threshold)]


@pytest.mark.parametrize(("metric", "dimensions", "time_radius"), CASES)
def test_core_distances_equal_brute_force(metric, dimensions, time_radius):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        positions, group = make_rows(rng, rng.integers(1, 500), dimensions, time_radius is not None)
        min_samples = int(rng.choice([1, 4, 30]))
        weights = to_fixed_point(rng.choice([0, 0.1, 1, 7], len(group)), min_samples)
        threshold = get_fixed_point_threshold(min_samples)
        matrix = compute_distance_matrix(metric, positions, group, positions, group, time_radius)

        tree = build_search_tree(metric, positions, group, time_radius)
        actual = compute_core_distances(tree, weights, threshold, thread_count=1 + seed % 2)

        expected = [find_threshold_distance(row, weights, threshold) for row in matrix]
        np.testing.assert_array_equal(actual[tree.index.row_to_point], expected)


@pytest.mark.parametrize(("metric", "dimensions", "time_radius"), CASES)
def test_neighbor_lists_of_chunks_merge_to_the_core_distance(metric, dimensions, time_radius):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        positions, group = make_rows(rng, 600, dimensions, time_radius is not None)
        queries, query_group = positions[:40], group[:40]
        weights = to_fixed_point(rng.choice([0, 0.1, 1, 7], len(group)), 12)
        threshold = get_fixed_point_threshold(12)
        matrix = compute_distance_matrix(
            metric, queries, query_group, positions, group, time_radius
        )
        expected = np.array([find_threshold_distance(row, weights, threshold) for row in matrix])

        batches = [
            batch
            for rows in np.array_split(rng.permutation(600), 3)
            for batch in find_nearest_neighbors(
                metric,
                positions[rows],
                weights[rows],
                queries,
                threshold,
                max_distances=expected if seed % 2 else None,
                group=group[rows],
                query_group=query_group,
                time_radius=time_radius,
            )
        ]

        query, distance, weight = map(np.concatenate, zip(*batches, strict=True))
        actual = [
            find_threshold_distance(distance[query == index], weight[query == index], threshold)
            for index in range(len(queries))
        ]
        np.testing.assert_array_equal(actual, expected)
        assert seed % 2 == 0 or (distance <= expected[query]).all()


def test_long_neighbor_lists_arrive_in_several_batches():
    positions = np.random.default_rng(0).random((1500, 2))
    weights, threshold = to_fixed_point(np.ones(1500), 1000), get_fixed_point_threshold(1000)

    batches = list(find_nearest_neighbors("euclidean", positions, weights, positions, threshold))

    assert len(batches) > 1
    assert (np.bincount(np.concatenate([batch.query for batch in batches])) == 1000).all()
