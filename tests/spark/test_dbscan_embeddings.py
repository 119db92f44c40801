"""High-dimensional vectors on Spark: one tile, pairs of tiles, and prediction."""

import numpy as np
import pyarrow as pa
import pytest

from dbscan_spark import RunLog, dbscan, plan_dbscan
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.ml import DBSCAN
from tests.frames import collect_labels
from tests.oracle import check_labels, distances
from tests.unit.test_embeddings import make_embeddings


@pytest.fixture
def make_vector_frame(make_frame):
    def build(points, **columns):
        vectors = pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1])
        return make_frame(points[:, :1], embedding=vectors, **columns)

    return build


@pytest.mark.parametrize(
    ("max_tile_points", "driver_bytes", "expected_path"),
    [
        (None, 64 << 20, ("driver", "driver")),
        (200, 64 << 20, ("driver", "driver")),
        pytest.param(200, 1000, ("spark", "spark"), marks=pytest.mark.slow),
    ],
)
def test_each_merge_path(make_vector_frame, max_tile_points, driver_bytes, expected_path):
    points = make_embeddings(np.random.default_rng(0), 900, 40)
    options = {"eps": 0.07, "metric": "cosine", "max_tile_points": max_tile_points}
    log, execution = RunLog(), ExecutionConfig(driver_bytes=driver_bytes)
    result = dbscan(make_vector_frame(points), "embedding", log=log, execution=execution, **options)
    check_labels(points, *collect_labels(result), **options)
    assert (log.path.halo_exchange, log.path.numbering) == expected_path


@pytest.mark.slow
def test_pair_exchange_on_spark_with_every_option(make_vector_frame):
    rng = np.random.default_rng(1)
    points = make_embeddings(rng, 1000, 26).astype(np.float64)
    points[500:] *= 1 + 1e-9  # float32 holds only the other half exactly
    points[rng.integers(1000, size=100)] = points[rng.integers(20, size=100)]
    points[7, 3] = np.nan
    arrays = {
        "weight": rng.choice([0, 0.5, 1, 3], 1000),
        "by": rng.choice(["a", "b"], 1000, p=[0.9, 0.1]),
        "time": rng.integers(10, size=1000),
    }
    options = {"eps": 0.45, "time_eps": 5, "min_cluster_size": 8, "on_invalid": "keep"}
    log, execution = RunLog(), ExecutionConfig(driver_bytes=500_000, packed_row_bytes=8000)
    df, names = make_vector_frame(points, **arrays), {name: name for name in arrays}
    result = dbscan(
        df, "embedding", max_tile_points=180, log=log, execution=execution, **options, **names
    )
    check_labels(points, *collect_labels(result), **options, **arrays)
    assert log.path.halo_exchange == "spark"


@pytest.mark.slow
def test_plan_estimates_the_time_of_a_long_run(spark):
    df = spark.range(1_500_000).selectExpr(*(f"rand({axis}) AS x{axis}" for axis in range(24)))
    assert "minutes on" in plan_dbscan(df, df.columns, eps=0.9).warning


@pytest.mark.parametrize("max_tile_points", [None, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_transform_finds_the_nearest_core(make_vector_frame, max_tile_points):
    points = make_embeddings(np.random.default_rng(2), 700, 40)
    estimator = DBSCAN(featuresCol="embedding", eps=0.3, minSamples=1)
    model = estimator.fit(make_vector_frame(points[100:]))
    clusters = np.array(model.summary.predictions.orderBy("id").toArrow()["prediction"])
    if max_tile_points:
        model.setMaxTilePoints(max_tile_points)
    scored = model.transform(make_vector_frame(points[:100])).orderBy("id").toArrow()
    expected = distances(points.astype(np.float64), "euclidean", 0.5)[0][:100, 100:]
    is_member = expected.min(axis=1) <= 0.3
    assert 0.2 < is_member.mean() < 1
    np.testing.assert_array_equal(
        scored["prediction"], np.where(is_member, clusters[expected.argmin(axis=1)], -1)
    )
