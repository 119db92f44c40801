"""`sweep_eps` on arrays, and the hierarchy cut at any eps, against `dbscan_array`."""

import numpy as np
import pandas as pd
import pytest

from dbscan_spark import ParameterError, dbscan_array, hdbscan_array, sweep_eps
from dbscan_spark.hierarchy.config import ForestParams
from dbscan_spark.hierarchy.local_forest import build_local_forest
from dbscan_spark.hierarchy.messages import TileEdges
from dbscan_spark.kernel.union_find import find_connected_components
from dbscan_spark.tiling.batch import InputPoints
from dbscan_spark.tiling.labels import get_index, get_tile
from tests.seeds import each_shape, generate_seeds
from tests.shapes import make_clumps, make_globe_points, make_random_options

EPS_VALUES = [0.02, 0.1, 0.25, 0.5, 1, 2**0.5, 2, 30]


def count_with_dbscan(points, eps_values, **options):
    rows = []
    for eps in eps_values:
        labels, is_core = dbscan_array(points, eps=eps, **options)
        sizes = np.bincount(labels[is_core])
        rows.append([eps, len(sizes), sizes.sum(), np.sum(labels == -1), sizes.max(initial=0)])
    return rows


@each_shape
@pytest.mark.parametrize(
    ("metric", "dimensions"),
    [("euclidean", 2), pytest.param("euclidean", 10, marks=pytest.mark.slow)],
)
def test_counts_equal_those_of_dbscan_for_any_tiling(shape, metric, dimensions):
    for rng, count in generate_seeds("sweep", shape.__name__, metric, dimensions):
        points = shape(rng, count * int(rng.choice([1, 8])), dimensions)
        names = [name for name in ("weight", "by") if rng.random() < 0.4]
        options = make_random_options(rng, len(points), names)
        options |= {"min_samples": int(rng.choice([1, 4, 15])), "metric": metric}
        expected = count_with_dbscan(points, EPS_VALUES, **options)
        for tile_points in (None, len(points) // int(rng.choice([2, 5, 12]))):
            table = sweep_eps(points, eps_values=EPS_VALUES, max_tile_points=tile_points, **options)
            assert table.to_numpy().tolist() == expected


@pytest.mark.slow
def test_haversine_counts_equal_those_of_dbscan():
    points = make_globe_points(np.random.default_rng(0), 5000, 100, (60, 180))
    options = {"metric": "haversine", "min_samples": 8}

    table = sweep_eps(points, eps_values=[5, "20m", "0.1km"], max_tile_points=700, **options)

    assert table.to_numpy().tolist() == count_with_dbscan(points, [5, 20, 100], **options)


@each_shape
def test_core_distance_is_the_eps_at_which_dbscan_finds_a_core(shape):
    for rng, count in generate_seeds("cores", shape.__name__):
        points = shape(rng, count, 2)
        core_distances = hdbscan_array(points, min_samples=6).core_distances
        for eps in filter(None, rng.choice(core_distances, 4)):
            _, is_core = dbscan_array(points, eps=eps, min_samples=6)
            np.testing.assert_array_equal(core_distances <= eps, is_core)


@each_shape
def test_forest_cut_at_any_eps_gives_the_clusters_of_dbscan_cores(shape):
    for rng, count in generate_seeds("cut", shape.__name__):
        points = shape(rng, 4 * count, 2)
        params = ForestParams(min_samples=5, max_tile_points=count)
        forest, runner, tile_rows = build_local_forest(params, InputPoints(coordinates=points))
        edges = [
            edge
            for tile, body in runner.get_messages(TileEdges)
            for edge in zip(*tile_rows[tile][[body.a, body.b]], body.level, strict=True)
        ]
        if cross := forest.cross_edges:
            ends = [[tile_rows[get_tile(v)][get_index(v)] for v in vs] for vs in (cross.a, cross.b)]
            edges += zip(*ends, cross.level, strict=True)
        a, b, levels = map(np.array, zip(*edges, strict=True))

        for eps in EPS_VALUES:
            labels, is_core = dbscan_array(points, eps=eps, min_samples=5)
            is_kept = levels <= eps
            components, _ = find_connected_components(len(points), a[is_kept], b[is_kept])
            actual, expected = (pd.factorize(x[is_core])[0] for x in (components, labels))
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("min_samples", [1, 10])
def test_default_eps_values_run_from_few_merges_to_one_cluster(min_samples):
    points = make_clumps(np.random.default_rng(0), 2000, 2) * 1e6

    table = sweep_eps(points, min_samples=min_samples)

    assert table.to_numpy().tolist() == count_with_dbscan(
        points, table.eps, min_samples=min_samples
    )
    assert table.core_count[0] - table.cluster_count[0] <= 20
    assert table.largest_cluster_core_count.tolist().index(2000) == len(table) - 1
    tiled = sweep_eps(points, min_samples=min_samples, max_tile_points=300)
    pd.testing.assert_frame_equal(tiled, table)


def test_table_is_sorted_and_reads_named_columns():
    frame = pd.DataFrame({"x": [0, 1, 5], "y": 0, "name": "a", "w": [1, 1, 2]})

    table = sweep_eps(frame, ["x", "y"], weight="w", min_samples=2, eps_values=[4, 0.5, 1, 4])

    assert table.to_dict("list") == {
        "eps": [0.5, 1, 4],
        "cluster_count": [1, 2, 1],
        "core_count": [1, 3, 3],
        "noise_count": [2, 0, 0],
        "largest_cluster_core_count": [1, 2, 3],
    }


def test_empty_input_has_zero_counts():
    assert sweep_eps(np.empty((0, 2))).to_numpy().tolist() == [[1, 0, 0, 0, 0]]


@pytest.mark.parametrize("eps_values", [[], 0.5, "1", [1, 0], [np.nan], ["5m"]], ids=repr)
def test_wrong_eps_values_are_named(eps_values):
    with pytest.raises(ParameterError, match="eps_values"):
        sweep_eps(np.eye(2), eps_values=eps_values)
