"""`dbscan_array` on published results, hard layouts and real files."""

import numpy as np
import pandas as pd
import pytest

from dbscan_spark import dbscan_array
from tests.edge_cases import EDGE_CASES
from tests.published import CASE_COUNT, load_published, read_csv


@pytest.mark.parametrize("max_tile_points", [None, pytest.param(2, marks=pytest.mark.slow), 20])
@pytest.mark.parametrize("number", range(CASE_COUNT))
def test_published(shared_data, number, max_tile_points):
    case = load_published(shared_data, number)
    case.check(*dbscan_array(case.points, **case.options, max_tile_points=max_tile_points))


@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_case_at_every_tile_size(name):
    edge_case = EDGE_CASES[name]
    for max_tile_points in (None, 1, 2, 3, 5):
        edge_case.check(
            *dbscan_array(edge_case.points, **edge_case.options, max_tile_points=max_tile_points)
        )


@pytest.mark.parametrize(
    ("file", "dimensions", "metric", "eps", "min_samples", "clusters_cores_noise"),
    [
        ("uber_nyc_2014_04.parquet", 2, "haversine", 50, 50, (200, 461_744, 79_210)),
        ("earthquakes_1965_2016.csv", 2, "haversine", 100_000, 10, (161, 19_465, 2_622)),
        ("isprs_city_site2.parquet", 3, "euclidean", 1.5, 8, (5_457, 273_570, 158_524)),
        ("shuttle_9d.parquet", 9, "euclidean", 4.5, 10, (64, 50_986, 3_503)),
        ("letter_16d.csv", 16, "euclidean", 2.9, 10, (82, 9_931, 6_426)),
    ],
)
def test_real_files_give_scikit_learns_counts(
    shared_data, file, dimensions, metric, eps, min_samples, clusters_cores_noise
):
    read = read_csv if file.endswith(".csv") else pd.read_parquet
    points = read(shared_data / "real" / file).iloc[:, :dimensions].to_numpy()
    options = {"eps": eps, "min_samples": min_samples, "metric": metric}
    labels, is_core = dbscan_array(points, **options)
    assert (labels.max() + 1, is_core.sum(), (labels == -1).sum()) == clusters_cores_noise

    tiled = dbscan_array(points, **options, max_tile_points=len(points) // 10)
    np.testing.assert_array_equal(tiled, (labels, is_core))
