"""High-dimensional inputs against the oracle, and the options for long calls."""

import logging
import math

import numpy as np
import pytest

from dbscan_spark import ParameterError, RunLog, dbscan_array
from dbscan_spark.metrics import embed
from tests.oracle import check_labels

parametrize_tiling = pytest.mark.parametrize("max_tile_points", [None, 170])


def make_embeddings(rng, row_count, dimensions):
    """Return float32 points with a decaying spectrum, in groups of varied spread around centers."""
    spectrum = 1 / np.sqrt(1 + np.arange(dimensions))
    spectrum /= np.linalg.norm(spectrum)
    centers = rng.normal(size=(row_count // 12, dimensions))
    points = centers[rng.integers(len(centers), size=row_count)]
    points += rng.normal(size=points.shape) * rng.uniform(0.05, 0.5, (row_count, 1))
    rotation = np.linalg.qr(rng.normal(size=(dimensions, dimensions))).Q
    return (points * spectrum @ rotation).astype(np.float32)


def cluster_and_check(points, **options):
    """Compare with the oracle, and assert that the block filter ran. Return the result."""
    steps = set()
    labels, is_core = dbscan_array(points, progress=lambda step, _: steps.add(step), **options)
    check_labels(points, labels, is_core, **options)
    assert "compare" in steps
    return labels, is_core


@parametrize_tiling
@pytest.mark.parametrize(("row_count", "dimensions"), [(900, 24), (1100, 61), (500, 200)])
@pytest.mark.parametrize(("metric", "eps"), [("euclidean", 0.35), ("cosine", 0.07)])
def test_labels_match_the_oracle(row_count, dimensions, metric, eps, max_tile_points):
    points = make_embeddings(np.random.default_rng(dimensions), row_count, dimensions)
    labels, is_core = cluster_and_check(
        points, eps=eps, metric=metric, max_tile_points=max_tile_points
    )
    assert labels.max() > 5 and (labels == -1).any() and (~is_core & (labels >= 0)).any()


@parametrize_tiling
@pytest.mark.parametrize("seed", range(12))
def test_random_combinations_of_options(seed, max_tile_points):
    rng = np.random.default_rng(seed)
    points = make_embeddings(rng, 700, 26)
    points[rng.integers(700, size=150)] = points[rng.integers(20, size=150)]
    options = {"eps": rng.choice([0.3, 0.45, 0.9]), "min_samples": int(rng.choice([1, 4, 12]))}
    if rng.random() < 0.5:
        options["weight"] = rng.choice([0, 0.3, 0.7, 1, 5], 700)
    if rng.random() < 0.5:
        options["by"] = rng.choice(3, 700, p=[0.8, 0.19, 0.01])
    if rng.random() < 0.5:
        options |= {"time": rng.integers(30, size=700), "time_eps": int(rng.choice([0, 3, 12]))}
    if rng.random() < 0.5:
        options["min_cluster_size"] = 9
    cluster_and_check(points, max_tile_points=max_tile_points, **options)


@parametrize_tiling
@pytest.mark.parametrize("eps", [math.sqrt(3), math.nextafter(math.sqrt(3), 0)])
@pytest.mark.parametrize("offset", [0, 2.0**40])
def test_lattice_with_many_pairs_at_eps_and_tied_borders(eps, offset, max_tile_points):
    rng = np.random.default_rng(0)
    points = rng.integers(3, size=(12, 30))[rng.integers(12, size=800)] + offset
    points += rng.random(points.shape) < 0.12
    labels, is_core = cluster_and_check(points, eps=eps, max_tile_points=max_tile_points)
    assert (~is_core & (labels >= 0)).any()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_pair_is_linked_at_its_distance_and_not_one_bit_below(metric, dtype):
    rng = np.random.default_rng(1)
    points = make_embeddings(rng, 600, 24).astype(dtype) * dtype(1.1)
    positions = embed(metric, points.astype(np.float64))
    for row in range(8):
        distances = np.sqrt(np.square(positions - positions[row]).cumsum(axis=1)[:, -1])
        distance = np.sort(distances)[1]
        eps = distance
        if metric == "cosine":  # the smallest eps whose radius is at least the distance
            eps = distance**2 / 2 * (1 - 1e-15)
            while math.sqrt(2 * eps) < distance:
                eps = math.nextafter(eps, 1)
        for value, expected in ((eps, True), (math.nextafter(eps, 0), False)):
            assert dbscan_array(points, eps=value, min_samples=2, metric=metric)[1][row] == expected


@parametrize_tiling
@pytest.mark.parametrize("seed", range(3))
def test_outliers_and_mixed_scales(seed, max_tile_points):
    rng = np.random.default_rng(seed)
    points = make_embeddings(rng, 700, 25).astype(np.float64)
    points[:, 0] += 1e9
    points[:, 1] *= 1e-12
    points[:6] += 10.0 ** rng.integers(2, 12, 25)  # a cluster far outside the clipping ball
    points[6:12] = rng.choice([-1.7e308, 1e-320, 1e200], 25)
    labels, _ = cluster_and_check(points, eps=0.4, max_tile_points=max_tile_points)
    assert len(set(labels[6:12])) == 1 and labels[6] >= 0


def test_cosine_ignores_the_length_of_each_vector():
    rng = np.random.default_rng(0)
    points = make_embeddings(rng, 600, 24) * 10.0 ** rng.choice([-305, -20, 0, 305], (600, 1))
    cluster_and_check(points, eps=0.07, metric="cosine")


@pytest.mark.parametrize("max_tile_points", [None, 600])
@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.slow
def test_more_deferred_pairs_than_the_buffer_holds(n_jobs, max_tile_points):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 32)) + 5 * rng.integers(2, size=(2000, 1))
    options = {"eps": 8.2, "min_samples": 600, "max_tile_points": max_tile_points}
    steps = set()
    result = dbscan_array(points, n_jobs=n_jobs, progress=lambda s, _: steps.add(s), **options)
    check_labels(points, *result, **options)
    assert 0.2 < result[1].mean() < 0.8
    assert max_tile_points or "link" in steps


def test_every_pair_is_within_eps():
    points = np.random.default_rng(0).normal(size=(30_000, 32)).astype(np.float32)
    labels, is_core = dbscan_array(points, eps=100)
    assert is_core.all() and not labels.any()


@pytest.mark.slow
def test_more_dimensions_than_principal_axes_finds_planted_pairs():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(12_000, 40)) @ rng.normal(size=(40, 800)) / math.sqrt(800)
    steps = rng.normal(size=(200, 40)) @ np.linalg.svd(points[:100])[2][:40]
    lengths = np.tile([1 - 1e-9, 1 + 1e-9], 100)
    points[:200] = points[200:400] + steps * (lengths / np.linalg.norm(steps, axis=1))[:, None]
    _, is_core = dbscan_array(points, eps=1, min_samples=2)
    assert np.flatnonzero(is_core).tolist() == list(range(0, 400, 2))


def test_data_of_two_scales_uses_the_tree():
    points = make_embeddings(np.random.default_rng(0), 1500, 24)
    points[::2] += 1000
    steps = set()
    result = dbscan_array(points, eps=0.35, progress=lambda step, _: steps.add(step))
    check_labels(points, *result, eps=0.35)
    assert "count" in steps and "compare" not in steps


def test_result_is_independent_of_row_order_threads_and_layout():
    rng = np.random.default_rng(0)
    points = np.round(make_embeddings(rng, 6000, 32) * 50).astype(np.int8)
    expected = np.array(dbscan_array(points, eps=17, n_jobs=1))
    order = rng.permutation(len(points))
    shuffled = np.asfortranarray(points[order], np.float64)
    shuffled.flags.writeable = False
    np.testing.assert_array_equal(dbscan_array(shuffled, eps=17, n_jobs=4), expected[:, order])
    np.testing.assert_array_equal(dbscan_array(points, eps=17, max_tile_points=900), expected)


def test_an_interrupt_from_the_progress_callback_stops_the_call():
    points = make_embeddings(np.random.default_rng(0), 6000, 32)
    fractions = []

    def interrupt(step, fraction):
        if step == "compare":
            fractions.append(fraction)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dbscan_array(points, eps=0.35, n_jobs=2, progress=interrupt)
    assert len(fractions) == 1 and fractions[0] < 0.1


def test_log_and_progress_line(capsys):
    log = RunLog()
    dbscan_array(
        make_embeddings(np.random.default_rng(0), 600, 24), eps=0.3, log=log, progress=True
    )
    assert list(log.seconds) == ["plan", "cluster", "merge"] and log.tile_rows == [600]
    assert (log.estimate.rows, log.estimate.dimensions, log.estimate.warning) == (600, 24, None)
    assert "compare   100%" in capsys.readouterr().err


def test_a_long_call_warns_with_an_estimated_time(caplog):
    def stop_before_clustering(step):
        if step == "cluster":
            raise InterruptedError

    points = np.random.default_rng(0).integers(100, size=(1_200_000, 24), dtype=np.int8)
    with caplog.at_level(logging.WARNING), pytest.raises(InterruptedError):
        dbscan_array(points, eps=80, n_jobs=1, log=RunLog(on_step=stop_before_clustering))
    assert "7.2e+11 pairs" in caplog.text and "minutes on 1 CPU" in caplog.text


@pytest.mark.parametrize("option", [{"n_jobs": 0}, {"n_jobs": 1.5}, {"progress": "yes"}])
def test_invalid_option_is_named(option):
    with pytest.raises(ParameterError, match=next(iter(option))):
        dbscan_array([[0.0]], eps=1, **option)
