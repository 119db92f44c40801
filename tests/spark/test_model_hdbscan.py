"""`ml.HDBSCAN`: fitting, the prediction rule, and storage."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler

from dbscan_spark import DataError, ParameterError, RunLog, hdbscan, hdbscan_array
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.ml import DBSCAN, HDBSCAN, DBSCANModel, HDBSCANModel, ModelError
from tests.hdbscan_oracle import compute_distances, compute_expected_result

# Never regenerate this: every later release must load it. It has a retained table.
SAVED_MODEL = Path(__file__).parents[1] / "fixtures" / "hdbscan-model-v1"
LINE = np.array([0, 1, 2, 3, 20, 24, 28, 32, 60.0])[:, None]


def predict_by_definition(points, group, trained, trained_group, weight=None, **options):
    """Return the training labels, and the cluster and distance of each of `points`."""
    options |= {"by": trained_group, "weight": weight}
    labels, _, _, core_distances = compute_expected_result(trained, **options)
    distances = compute_distances(np.vstack([points, trained]), options["metric"])
    is_other = (labels[:, None] == labels) & (trained[:, None] != trained).any(axis=2)
    spacings = distances[len(points) :, len(points) :].min(axis=1, where=is_other, initial=np.inf)
    core_distances = np.where((core_distances == 0) & (spacings < np.inf), spacings, core_distances)
    distances = np.where(
        group[:, None] == trained_group, distances[: len(points), len(points) :], np.inf
    )
    order = np.lexsort(trained.T[::-1])
    nearest = order[distances[:, order].argmin(axis=1)]
    min_radius = options.get("cluster_selection_epsilon", 0)
    radii = np.array([core_distances[labels == label].max(initial=min_radius) for label in labels])
    is_member = (labels[nearest] >= 0) & (distances.min(axis=1) <= radii[nearest])
    clusters = np.where(is_member, labels[nearest], -1)
    return labels, clusters, np.where(is_member, distances.min(axis=1), np.nan)


def generate_points(rng, count, dimensions, is_lattice):
    """Return three blobs of different densities, and scattered points."""
    blob = rng.integers(0, 4, count)
    centers = np.random.default_rng(1).uniform(-40, 40, (4, dimensions))
    points = rng.normal(centers[blob], np.array([1, 2, 4, 20])[blob, None]).clip(-80, 80)
    return points.round() if is_lattice else points


@pytest.mark.parametrize(
    ("dimensions", "scoring", "options"),
    [
        (2, "broadcast", {"metric": "manhattan"}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (2, "tiled", {"metric": "euclidean", "cluster_selection_method": "leaf"}),
                (2, "broadcast", {"metric": "haversine", "min_samples": 1}),
                (3, "broadcast", {"metric": "chebyshev", "cluster_selection_epsilon": 6}),
                (40, "broadcast", {"metric": "cosine", "min_samples": 2}),
            ]
        ),
    ],
)
def test_predictions_equal_brute_force(make_frame, dimensions, scoring, options):
    rng, options = np.random.default_rng(0), {"min_cluster_size": 8, "min_samples": 4} | options
    is_lattice = options["metric"] not in ("haversine", "cosine")  # ties and duplicates
    trained = generate_points(rng, 200, dimensions, is_lattice)
    trained_group, weight = rng.integers(0, 2, 200), rng.choice([0, 0.5, 1, 2], 200)
    weight = weight if options["min_samples"] > 1 else np.ones(200)
    points = np.vstack([trained, generate_points(rng, 400, dimensions, is_lattice)])
    group = np.append(trained_group, rng.integers(0, 3, 400))
    labels, expected, distances = predict_by_definition(
        points, group, trained, trained_group, weight, **options
    )
    assert labels.max() >= 3 and 50 < (expected[200:] >= 0).sum() < (group[200:] < 2).sum()

    columns, options = [f"x{i}" for i in range(dimensions)], options | {"by": "g", "weight": "w"}
    labelled = hdbscan(make_frame(trained, g=trained_group, w=weight), columns, **options)
    model = HDBSCANModel.fromLabelled(labelled, columns, verify=False, **options)
    log, execution = RunLog(), ExecutionConfig()
    if scoring == "tiled":
        execution = ExecutionConfig(broadcast_model_bytes=0)
        model.setMaxTilePoints(100)
    scored = model.setDistanceCol("gap").score(
        make_frame(points, g=group), log, execution=execution
    )
    actual = scored.toArrow().sort_by("id").to_pandas()

    assert (log.path.scoring == "broadcast") == (scoring == "broadcast")
    np.testing.assert_array_equal(actual.cluster[:200], labels)
    np.testing.assert_array_equal(actual.cluster, expected)
    np.testing.assert_allclose(actual.gap, distances, rtol=1e-6, atol=1e-12)
    point_types = np.select([expected >= 0, group == 2], ["member", "unseen"], "noise")
    assert actual.point_type.tolist() == point_types.tolist()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"minClusterSize": 1}, "min_cluster_size must be 2 or more"),
        ({"clusterSelectionMethod": "best"}, "one of eom, leaf"),
        ({"clusterSelectionEpsilon": "5m"}, "has a unit"),
        ({"retainRuns": -1}, "retain_runs must be an integer from 0"),
        ({"probabilityCol": "id"}, "already a column 'id'"),
        ({"minSamples": 0, "previousModel": SAVED_MODEL}, "min_samples must be"),
    ],
)
def test_parameter_errors_precede_spark_jobs(spark, no_spark_job, params, message):
    with no_spark_job(), pytest.raises(ParameterError, match=message):
        HDBSCAN(featuresCol="id", **params).fit(spark.range(9))


@pytest.mark.slow
def test_radius_of_heavy_rows_is_the_distance_to_the_nearest_other_position(make_frame):
    points = np.array([0, 1, 3, 50, 54, 58, 200, 200, 200.0]).repeat(2)[:, None]
    estimator = HDBSCAN(featuresCols=["x0"], weightCol="w", minClusterSize=25, minSamples=5)
    model = estimator.fit(make_frame(points, w=np.full(18, 5.0)))
    scored = model.transform(make_frame(np.array([-2, -2.5, 62, 62.5, 200, 200.5])[:, None]))
    assert [row.prediction for row in scored.orderBy("id").collect()] == [0, -1, 1, -1, 2, -1]


def test_a_version_1_model_applies_the_radius_of_each_cluster(make_frame):
    """It was fitted on LINE with minSamples=2, so the radii are 1 and 4."""
    model = HDBSCANModel.load(SAVED_MODEL).setHandleInvalid("keep")
    df = make_frame(np.array([-1, -1.5, 16, 15.5, 60, np.nan])[:, None])
    assert [row[2:] for row in model.transform(df).orderBy("id").collect()] == [
        *((0, "member"), (-1, "noise"), (1, "member"), (-1, "noise"), (-1, "noise")),
        (None, "invalid"),
    ]
    with pytest.raises(ParameterError, match="fitted with minClusterSize 4"):
        model.setParams(minClusterSize=3).transform(df)
    with pytest.raises(ModelError, match=r"holds a \S*HDBSCANModel, not a \S*\.DBSCANModel"):
        DBSCANModel.load(SAVED_MODEL)


@pytest.mark.slow
def test_a_version_1_model_returns_a_retained_id(make_frame, tmp_path):
    """The cluster from 100 to 103 had id 2 in the run before it."""
    estimator = DBSCAN(eps=1, minSamples=2, featuresCol="x0", retainRuns=1)
    model = estimator.setPreviousModel(SAVED_MODEL).fit(make_frame(np.array([[103.0], [104]])))
    assert model.summary.predictions.first().prediction == 2

    path = shutil.copytree(SAVED_MODEL, tmp_path / "model")
    shutil.rmtree(next(path.glob("data-*/retained")))
    with pytest.raises(ModelError, match="retained cannot be read"):
        HDBSCANModel.load(path)


@pytest.mark.slow
def test_a_pipeline_is_saved_loaded_and_applied_to_a_stream(spark, make_frame, tmp_path):
    df, path = make_frame(LINE), str(tmp_path / "pipeline")
    HDBSCAN(minClusterSize=4, minSamples=2).save(str(tmp_path / "estimator"))
    stages = [VectorAssembler(inputCols=["x0"], outputCol="features")]
    pipeline = Pipeline(stages=[*stages, HDBSCAN.load(str(tmp_path / "estimator"))]).fit(df)
    expected = hdbscan_array(LINE, min_cluster_size=4, min_samples=2)
    predictions = pipeline.stages[-1].summary.predictions.drop("x0", "features").orderBy("id")
    assert predictions.columns[1:] == [
        "prediction",
        "probability",
        "outlier_score",
        "core_distance",
    ]
    np.testing.assert_array_equal(np.array(predictions.collect())[:, 1:].T, expected)

    pipeline.save(path)
    df.write.parquet(str(tmp_path / "rows"))
    stream = spark.readStream.schema(df.schema).parquet(str(tmp_path / "rows"))
    writer = PipelineModel.load(path).transform(stream).select("id", "prediction").writeStream
    writer = writer.option("checkpointLocation", str(tmp_path / "checkpoint"))
    writer.trigger(availableNow=True).start(str(tmp_path / "scored"), "parquet").awaitTermination()
    rows = sorted(spark.read.parquet(str(tmp_path / "scored")).collect())
    assert [row.prediction for row in rows] == expected.labels.tolist()


@pytest.mark.slow
def test_from_labelled_verifies_labels_and_accepts_only_noise(make_frame, tmp_path):
    labelled = hdbscan(make_frame(LINE), "x0", min_cluster_size=5)
    with pytest.raises(DataError, match="not the result of hdbscan with min_cluster_size=4"):
        HDBSCANModel.fromLabelled(labelled, "x0", min_cluster_size=4)
    HDBSCANModel.fromLabelled(labelled, "x0", min_cluster_size=5).save(tmp_path / "model")
    model = HDBSCANModel.load(tmp_path / "model")
    assert (model.numClusters, model.getMinSamples()) == (0, 5)
    assert {row.cluster for row in model.transform(make_frame(LINE)).collect()} == {-1}


@pytest.mark.slow
@pytest.mark.parametrize("dimensions", [3, 40])
def test_cosine_predicts_the_cluster_of_multiples_of_a_member(make_frame, dimensions):
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(3, dimensions)).repeat(20, axis=0)
    trained, multiples = directions * rng.uniform(1, 1000, (2, 60, 1))
    columns = [f"x{axis}" for axis in range(dimensions)]
    model = HDBSCAN(featuresCols=columns, metric="cosine").fit(make_frame(trained))
    queries = [trained, multiples, multiples.astype(np.float32), directions + 1e-4]

    scored = model.transform(make_frame(np.vstack(queries))).orderBy("id").toPandas()

    labels, *multiple_labels, shifted_labels = scored["prediction"].to_numpy().reshape(4, -1)
    assert sorted(labels[::20]) == [0, 1, 2]
    np.testing.assert_array_equal(multiple_labels, [labels, labels])
    assert set(shifted_labels) == {-1}
