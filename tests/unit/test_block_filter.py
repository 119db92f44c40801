"""The block filter and prediction with it, against brute force."""

import os
import subprocess
import sys

import numpy as np
import pytest

from dbscan_spark.kernel.blocks.index import build_block_index
from dbscan_spark.kernel.blocks.nearest import search_nearest_cores
from dbscan_spark.kernel.blocks.quantizer import fit_quantizer, quantize_vectors
from dbscan_spark.kernel.blocks.vectors import read_vectors
from dbscan_spark.metrics import Space
from dbscan_spark.tiling.batch import Points
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.messages import ModelCores
from dbscan_spark.tiling.order import argsort_points, rank_points
from dbscan_spark.tiling.predict import predict_clusters
from tests.oracle import distances
from tests.unit.test_embeddings import make_embeddings


@pytest.mark.parametrize("pair_count", [1, 1e12], ids=["original axes", "principal axes"])
@pytest.mark.parametrize("eps", [1e-9, 0.3, 50])
@pytest.mark.parametrize("seed", range(3))
def test_code_distances_are_lower_bounds_for_unseen_points(seed, eps, pair_count):
    rng = np.random.default_rng(seed)
    space, training = Space.from_metric("euclidean", eps), make_embeddings(rng, 800, 70)
    quantizer = fit_quantizer(read_vectors(space, training), pair_count)
    points = training[:300] * 10 ** rng.uniform(-1, 3, (300, 1))
    points[::2] = points[1::2] + rng.normal(size=(150, 70)) * 10 ** rng.uniform(-9, 0, (150, 1))
    codes, error = quantize_vectors(quantizer, read_vectors(space, points))
    code_distances = distances(codes.astype(np.float64), "euclidean", 0.5)[0]
    true_distances = distances(points, "euclidean", 0.5)[0]
    bounds = true_distances / eps * quantizer.scale * quantizer.stretch + 2 * error
    assert (code_distances <= bounds).all()


@pytest.mark.parametrize("eps", [0.05, 0.4, 3])
def test_nearest_core_matches_brute_force(eps):
    points = make_embeddings(np.random.default_rng(0), 1500, 40)
    space = Space.from_metric("euclidean", eps)
    queries, cores = read_vectors(space, points[:301]), read_vectors(space, points[301:])
    quantizer = fit_quantizer(cores, 1e12)
    nearest = search_nearest_cores(*(build_block_index(quantizer, v) for v in (queries, cores)))
    expected = distances(points.astype(np.float64), "euclidean", 0.5)[0][:301, 301:]
    is_found = expected.min(axis=1) <= eps
    np.testing.assert_array_equal(nearest.row, np.where(is_found, expected.argmin(axis=1), -1))
    np.testing.assert_array_equal(nearest.distance, np.minimum(expected.min(axis=1), eps))


@pytest.mark.parametrize("batch_rows", [150, 1000])
def test_prediction_with_ties_groups_and_times(batch_rows):
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.random((900, 30)) < 0.15, rng.integers(5, size=900)]) * 1.0
    group = rng.integers(2, size=900)
    cores = ModelCores(coordinates=points[300:], group=group[300:], cluster=np.arange(600))
    cores = cores.take(np.unique(np.column_stack([points, group])[300:], True, axis=0)[1])
    config = ClusteringConfig(Space.from_metric("euclidean", 2, 1))
    queries = Points(coordinates=points[:300], group=group[:300])
    batches = cores.take(rng.permutation(len(cores))).split(batch_rows)
    predictions = predict_clusters(config, queries, batches)

    differences = queries.coordinates[:, None] - cores.coordinates
    expected = np.linalg.norm(differences[..., :-1], axis=2)
    expected[(abs(differences[..., -1]) > 1) | (queries.group[:, None] != cores.group)] = np.inf
    clusters = np.where(expected.min(axis=1) <= 2, cores.cluster[expected.argmin(axis=1)], -1)
    np.testing.assert_array_equal(predictions.cluster, clusters)
    assert 0.2 < (clusters >= 0).mean() < 1


def test_points_sort_by_every_axis_and_then_by_group():
    rng = np.random.default_rng(0)
    coordinates = rng.choice([0, -0.0, -2, 1], (2000, 12), p=[0.45, 0.45, 0.05, 0.05])
    points = Points(coordinates=coordinates.astype(np.float32), group=rng.integers(2, size=2000))
    expected = np.unique(np.column_stack([coordinates, points.group]), False, True, axis=0)[1]
    np.testing.assert_array_equal(rank_points(points), expected)
    np.testing.assert_array_equal(expected[argsort_points(points)], np.sort(expected))


@pytest.mark.slow
def test_portable_instructions_give_the_same_result():
    """Without AVX2, as on ARM, the filter is compiled from generic vector operations."""
    test = f"{__file__}::test_nearest_core_matches_brute_force"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-m", "pytest", "-q", test], env=environment, check=True)
