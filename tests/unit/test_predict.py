"""Prediction through many tiles against brute force."""

from dataclasses import replace

import numpy as np
import pytest

from dbscan_spark.metrics import Space
from dbscan_spark.tiling.batch import InputPoints, Points, rebatch
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import INVALID
from dbscan_spark.tiling.messages import ModelCores
from dbscan_spark.tiling.planner import build_tile_tree
from dbscan_spark.tiling.predict import (
    choose_batch_sizes,
    find_resolved,
    predict_clusters,
    route_cores,
)
from tests.predictions import predict_by_definition
from tests.seeds import each_shape, generate_seeds
from tests.shapes import make_clumps, make_globe_points, make_lattice, make_random_options


def predict_in_tiles(config, points, cores, tile_count, per_task=1, core_rows=10**6, halo=True):
    """As the Spark job does it. Also returns which points are resolved, and the cores sent."""
    combined = Points.concat([cores.take(config.find_valid(cores)), points])
    positions, count = config.space.compute_positions(combined.coordinates), len(points)
    tree = build_tile_tree(config.space, positions, combined.group, len(combined), tile_count)
    owners = tree.find_owners(positions[-count:], points.group, np.random.default_rng(0))
    task_of_tile = np.arange(tree.tile_count) // per_task
    cores = replace(cores, group_hash=cores.group)
    messages = list(route_cores(config, tree, task_of_tile, cores, with_halo=halo))

    cluster, distance, is_resolved = np.empty(count, int), np.empty(count), np.empty(count, bool)
    for tile in range(tree.tile_count):
        received = (m.body for m in messages if task_of_tile[m.tile] == task_of_tile[tile])
        rows = np.flatnonzero(owners == tile)
        owned = InputPoints.select(points, rows, tile=owners[rows])
        result = predict_clusters(config, owned, rebatch(received, core_rows))
        cluster[rows], distance[rows] = result.cluster, result.distance
        is_resolved[rows] = find_resolved(config, tree, owned, result.distance)
    return cluster, distance, is_resolved, sum(len(message.body) for message in messages)


def check_predictions(rng, locations, eps=1.0, metric="euclidean", **options):
    """Predict half of the points. Each core is its own cluster, so no other core will do."""
    count = len(locations) // 2
    is_core = rng.random(len(locations) - count) < rng.choice([0.1, 0.9])
    coordinates = np.column_stack([locations, *([options["time"]] if "time" in options else [])])
    labels = np.unique(coordinates[count:] + 0.0, axis=0, return_inverse=True)[1].ravel()
    expected, lengths = predict_by_definition(
        locations[:count], locations[count:], labels, is_core, eps=eps, metric=metric, **options
    )

    all_points = Points(coordinates=coordinates, group=options.get("by"))
    points = all_points.take(slice(count))
    cores = ModelCores.select(all_points, slice(count, None), cluster=labels)
    markers = replace(cores, coordinates=np.full_like(cores.coordinates, np.nan))
    cores = ModelCores.concat([cores.take(is_core), *[markers] * ("by" in options)])
    cores = cores.take(rng.permutation(len(cores)))
    config = ClusteringConfig(Space.from_metric(metric, eps, options.get("time_eps")))
    for tiles in (1, int(rng.choice([3, 12, 60]))):
        layout = {"per_task": rng.choice([1, 3]), "core_rows": rng.choice([7, 1000])}
        cluster, distance, _, _ = predict_in_tiles(config, points, cores, tiles, **layout)
        np.testing.assert_array_equal(cluster, expected)
        actual = config.space.to_metric_unit(distance[cluster >= 0]) / eps
        np.testing.assert_allclose(actual, lengths[cluster >= 0], atol=1e-6)
        cluster, _, is_resolved, _ = predict_in_tiles(
            config, points, cores, tiles, **layout, halo=False
        )
        np.testing.assert_array_equal(cluster[is_resolved], expected[is_resolved])


@each_shape
@pytest.mark.parametrize(
    ("metric", "dimensions"),
    [*(("euclidean", d) for d in (1, 2, 3, 6, 40)), ("manhattan", 2), ("chebyshev", 3)],
)
def test_norms(shape, metric, dimensions):
    for rng, count in generate_seeds(shape.__name__, metric, dimensions):
        check_predictions(rng, shape(rng, count, dimensions), metric=metric)


@each_shape
@pytest.mark.parametrize("names", [["by"], ["time"], ["by", "time"]], ids="+".join)
@pytest.mark.parametrize("dimensions", [2, 6])
def test_groups_and_time(shape, names, dimensions):
    for rng, count in generate_seeds(shape.__name__, names, dimensions):
        check_predictions(
            rng, shape(rng, count, dimensions), **make_random_options(rng, count, names)
        )


@pytest.mark.parametrize("centre", [(0, 0), (60, 180), (90, 0)], ids=str)
def test_haversine(centre):
    for rng, count in generate_seeds(centre):
        options = make_random_options(rng, count, ["by"])
        check_predictions(
            rng, make_globe_points(rng, count, 100, centre), eps=100, metric="haversine", **options
        )


@pytest.mark.parametrize("dimensions", [3, 40])
def test_cosine(dimensions):
    for rng, count in generate_seeds(dimensions):
        directions = rng.normal(size=dimensions) / dimensions**0.5
        directions = directions + make_clumps(rng, count, dimensions) * 0.14
        check_predictions(
            rng, directions * rng.uniform(0.1, 10, (count, 1)), eps=0.01, metric="cosine"
        )


@pytest.mark.parametrize("eps", [1e-300, 1e300])
def test_extreme_magnitudes(eps):
    for rng, count in generate_seeds(eps):
        check_predictions(
            rng,
            make_lattice(rng, count, 2) * eps,
            eps=eps,
            **make_random_options(rng, count, ["by"]),
        )


def test_invalid_points_are_marked_and_disturb_no_other():
    points = Points(coordinates=np.array([[np.nan, 0], [0.5, 0], [0, np.inf], [3, 0]]))
    cores = ModelCores(coordinates=np.zeros((1, 2)), cluster=np.array([7]))
    result = predict_clusters(ClusteringConfig(Space.from_metric("euclidean", 1)), points, [cores])
    assert result.cluster.tolist() == [INVALID, 7, INVALID, -1]


def test_a_hot_spot_is_mostly_resolved_without_copying_its_cores():
    rng = np.random.default_rng(0)
    points = Points(coordinates=rng.uniform(0, 0.7, (20_000, 2)))
    cores = ModelCores(coordinates=rng.uniform(0, 0.7, (20_000, 2)), cluster=np.zeros(20_000))
    config = ClusteringConfig(Space.from_metric("euclidean", 1))
    _, _, is_resolved, copies = predict_in_tiles(config, points, cores, 16, halo=False)
    assert copies == 20_000
    assert 0.9 < is_resolved.mean() < 1


def test_copies_of_one_core_are_sent_once():
    points = Points(coordinates=np.zeros((1000, 2)))
    cores = ModelCores(coordinates=points.coordinates, cluster=np.full(1000, 4))
    cluster, _, _, copies = predict_in_tiles(
        ClusteringConfig(Space.from_metric("euclidean", 1)), points, cores, 8
    )
    assert (cluster == 4).all()
    assert copies == 8


@pytest.mark.parametrize("points", [1, 400, 999, 10**7])
@pytest.mark.parametrize("cores", [1, 500, 501, 10**8])
def test_batches_fit_whatever_a_task_is_sent(points, cores):
    query_count, batch = choose_batch_sizes(points, cores, 1000)
    query_count = min(query_count, points)
    retained_count = query_count if batch < cores else 0
    assert query_count + min(batch, cores) + retained_count <= 1000
