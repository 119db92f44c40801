"""`DBSCANModel.transform`, with broadcast and with tiled core points."""

import datetime
import shutil
import uuid
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pyspark import TaskContext
from pyspark.sql import functions as F

from dbscan_spark import DataError, ExecutionConfig, ParameterError, RunLog, dbscan_array
from dbscan_spark.ml import DBSCAN
from tests.edge_cases import EDGE_CASES
from tests.predictions import UNSEEN, predict_by_definition
from tests.shapes import make_clumps, make_globe_points, make_lattice

XY = ["x0", "x1"]


def make_tiled_config(tile_bytes, **limits):
    return ExecutionConfig(broadcast_model_bytes=0, tile_bytes=tile_bytes, **limits)


def collect_predictions(scored):
    rows = sorted(scored.collect(), key=lambda row: row.id)
    assert [row.id for row in rows] == list(range(len(rows)))
    for row in rows:
        assert (row.point_type == "member") == (row.prediction >= 0) == (row.distance is not None)
    clusters = [UNSEEN if row.point_type == "unseen" else row.prediction for row in rows]
    return clusters, np.array([row.distance for row in rows], float)


@pytest.fixture(scope="module")
def two_clusters(spark):
    """Clusters 0 and 1, around x = 0 and x = 10."""
    df = spark.createDataFrame([(x, 0.0) for x in (0.0, 0.5, 10.0, 10.5)], "x0 double, x1 double")
    return DBSCAN(eps=1, minSamples=2, featuresCols=XY).fit(df)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["gps", "groups and time", "12-D", "hot spot", "copies"])
def test_equals_brute_force_on_each_path(case, make_frame):
    rng, count, options = np.random.default_rng(1), 300, {"eps": 1.0}
    points = {
        "gps": make_globe_points(rng, 2 * count, 100, (60, 180)),
        "groups and time": make_lattice(rng, 2 * count, 2),
        "12-D": make_clumps(rng, 2 * count, 12),
        "hot spot": rng.uniform(0, 0.7, (2 * count, 2)) * rng.choice([1] * 9 + [6], (2 * count, 1)),
        "copies": np.zeros((2 * count, 2)),
    }[case]
    columns, params = {}, {}
    if case == "gps":
        options = {"eps": 100.0, "metric": "haversine"}
    if case == "groups and time":
        columns = {"by": rng.geometric(0.6, 2 * count), "time": rng.integers(4, size=2 * count)}
        columns["by"][[0, 1, -1]] = [98, 99, 99]  # unseen; and seen, but with no core
        params = {"groupCols": "by", "timeCol": "time", "timeEps": 1}
    new, old = ({k: v[part] for k, v in columns.items()} for part in np.s_[:count, count:])
    timed = {"time_eps": 1} if columns else {}
    labels, is_core = dbscan_array(points[count:], min_samples=3, **options | old | timed)
    expected, lengths = predict_by_definition(
        points[:count], points[count:], labels, is_core, **options | columns | timed
    )

    names = [f"x{axis}" for axis in range(points.shape[1])]
    estimator = DBSCAN(minSamples=3, featuresCols=names, distanceCol="distance", **options | params)
    model = estimator.fit(make_frame(points[count:], **old))
    df, log = make_frame(points[:count], **new), RunLog()
    broadcast = collect_predictions(model.transform(df))
    execution = make_tiled_config(120 * (120 + 44 * len(names)))
    tiled = collect_predictions(model.score(df, log, execution=execution))
    execution = replace(execution, min_packed_values=0, packed_row_bytes=500)
    packed = collect_predictions(model.score(df, log, execution=execution, eager=True))
    assert log.path.row_codec == ("identity" if case == "12-D" else "packed")
    assert case != "hot spot" or log.path.scoring == "two_pass"
    assert log.estimate.tiles >= 4
    assert case != "hot spot" or log.estimate.halo_overhead > 2
    for clusters, distance in (broadcast, tiled, packed):
        assert clusters == expected.tolist()
        np.testing.assert_allclose(distance, lengths * options["eps"], atol=1e-6)


@pytest.mark.slow
def test_training_rows_keep_labels_beside_a_cluster_that_was_too_small(make_frame):
    """The middle point is nearest to a dropped cluster, and in reach of a kept one."""
    points = np.array([-1.75, -1.5, -1.25, -0.875, 0, 1, 1.25, 1.5, 1.75, 2, 2.25])[:, None] * [
        1,
        0,
    ]
    df = make_frame(points)
    model = DBSCAN(eps=1, minSamples=4, minClusterSize=6, featuresCols=XY).fit(df)
    for labelled in (model.summary.predictions, model.transform(df)):
        assert [row.prediction for row in labelled.orderBy("id").collect()] == [-1] * 5 + [0] * 6


@pytest.mark.slow
def test_a_tie_goes_to_the_smallest_core_whichever_tile_holds_it(make_frame):
    edge_case = EDGE_CASES["tied border"]
    df = make_frame(edge_case.points)
    model = DBSCAN(eps=1, minSamples=4, featuresCols=XY).fit(df).setMaxTilePoints(2)
    assert [
        row.prediction for row in model.transform(df).orderBy("id").collect()
    ] == edge_case.labels


def test_a_large_model_shuffles_rows_once_unless_deferred(
    spark, classic_context, two_clusters, tmp_path
):
    path = str(tmp_path / "rows")
    spark.range(12).selectExpr("double(id) AS x0", "0D AS x1").write.parquet(path)
    df, execution = spark.read.parquet(path), make_tiled_config(1000, min_packed_values=0)
    scored = two_clusters.score(df, execution=execution)
    deferred = two_clusters.score(df, execution=execution, defer_shuffle=True)
    shutil.rmtree(path)
    for _ in range(2):
        assert [row.prediction for row in sorted(scored.collect())] == [0, 0, *[-1] * 7, 1, 1, 1]
    with pytest.raises(Exception, match="FILE_NOT_EXIST"):
        deferred.collect()


def test_the_early_shuffle_reads_rows_with_the_settings_of_the_session(
    spark, classic_context, set_conf, two_clusters
):
    def read_setting(batches):
        value = TaskContext.get().getLocalProperty("spark.sql.legacy.timeParserPolicy")
        return (
            batch.append_column("setting", pa.array([value] * len(batch), pa.string()))
            for batch in batches
        )

    set_conf("spark.sql.legacy.timeParserPolicy", "LEGACY")
    df = spark.range(4).selectExpr("id AS x0", "id AS x1")
    df = df.mapInArrow(read_setting, "x0 long, x1 long, setting string")
    scored = two_clusters.score(df, execution=make_tiled_config(1000, min_packed_values=0))
    assert [row.setting for row in scored.collect()] == ["LEGACY"] * 4


def test_columns_are_unchanged_and_later_filters_change_no_label(spark, two_clusters):
    df = spark.range(12).select(
        (F.col("id") * 1.0).alias("X0"),
        F.lit(0).alias("x1"),
        (F.col("id") + 2**62).alias("a.b"),
        F.struct(F.array("id").alias("ids")).alias("tile", metadata={"unit": "m"}),
        F.lit(None).alias("block"),
    )
    scored = two_clusters.score(df, execution=make_tiled_config(1000))
    assert scored.schema["tile"].metadata == {"unit": "m"}
    assert scored.dtypes == [*df.dtypes, ("prediction", "bigint"), ("point_type", "string")]
    assert sorted(row[:5] for row in scored.collect()) == [tuple(row) for row in df.collect()]
    assert [row.prediction for row in scored.where("X0 = 9").limit(1).collect()] == [1]
    assert scored.count() == 12
    assert two_clusters.score(df.limit(0), execution=make_tiled_config(1000)).collect() == []


@pytest.mark.slow
def test_rows_outside_the_time_range_of_the_model_are_an_error(spark):
    df = spark.range(2).selectExpr("0 AS x", "timestamp_seconds(id) AS t")
    model = DBSCAN(eps=1, minSamples=2, featuresCol="x", timeCol="t", timeEps=60).fit(df)
    later = df.selectExpr("x", "t + INTERVAL 61 SECONDS AS t")
    assert [row.prediction for row in model.transform(later).orderBy("t").collect()] == [0, -1]
    with pytest.raises(
        DataError, match=r"times from 1970-01-01 00:00:00.*every row would be noise"
    ):
        model.transform(later.selectExpr("x", "t + INTERVAL 1 SECOND AS t"))


def test_invalid_rows_are_rejected_or_marked(spark, two_clusters):
    df = spark.createDataFrame(
        [(0, [0.0, 0.0]), (1, [None, 0.0]), (2, None)], "id int, v array<double>"
    )
    model = two_clusters.copy().setFeaturesCol("v")
    with pytest.raises(DataError, match="2 rows have a null"):
        model.transform(df)
    rows = model.setHandleInvalid("keep").transform(df).orderBy("id").collect()
    assert [row[2:] for row in rows] == [(0, "member"), (None, "invalid"), (None, "invalid")]
    with pytest.raises(DataError, match="has 2 coordinates, but column 'v' has a row of 3"):
        model.transform(spark.range(1).select(F.array("id", "id", "id").alias("v")))


def test_a_model_without_cores_calls_points_noise(make_frame):
    df = make_frame(np.eye(2) * 5)
    model = DBSCAN(eps=1, featuresCols=XY).fit(df)
    assert (model.numClusters, model.numCores) == (0, 0)
    assert [row.point_type for row in model.transform(df).collect()] == ["noise"] * 2


def test_rows_must_be_comparable_with_the_model(spark, no_spark_job):
    noon = datetime.datetime(2024, 1, 1, 12)
    df = spark.createDataFrame([(0.0, 7, noon), (0.0, None, noon)], "x double, g int, t timestamp")
    model = DBSCAN(eps=1, minSamples=1, featuresCol="x", groupCols="g", timeCol="t", timeEps=60)
    model = model.fit(df)
    later = df.withColumn("g", F.col("g").cast("bigint")).selectExpr(
        "x", "g", "explode(array(t + INTERVAL 60 SECONDS, t + INTERVAL 61 SECONDS)) AS t"
    )
    rows = model.transform(later).orderBy("g", "t").collect()
    assert [row.prediction for row in rows] == [0, -1, 1, -1]

    errors = {
        "type of 'g': the model has int, but got double": ({}, df.withColumn("g", F.lit(7.0))),
        "has a timestamp or date, but got a number": ({}, df.withColumn("t", F.lit(1))),
        "number of group columns": ({model.groupCols: []}, df),
        "number of coordinates": ({model.featuresCols: ["x", "g"]}, df),
        "fitted with eps 1.0": ({model.eps: 2}, df),
        "fitted with minSamples 1": ({model.minSamples: 2}, df),
        "fitted with minClusterSize None": ({model.minClusterSize: 2}, df),
        "already a column 'prediction'": ({}, df.withColumn("prediction", F.lit(1))),
    }
    for message, (params, rows) in errors.items():
        with no_spark_job(), pytest.raises(ParameterError, match=message):
            model.transform(rows, params)


def test_a_column_of_untyped_nulls_is_the_null_group(spark):
    df = spark.range(2).withColumn("g", F.lit(None))
    model = DBSCAN(eps=1, minSamples=2, featuresCol="id", groupCols="g").fit(df)
    assert [row.prediction for row in model.transform(df).collect()] == [0, 0]


@pytest.mark.slow
def test_a_small_model_scores_a_stream(spark, two_clusters, tmp_path):
    rows = spark.createDataFrame([(1.0, 0.0), (5.0, 0.0), (9.0, 0.0)], "x0 double, x1 double")
    rows.coalesce(1).write.parquet(str(tmp_path / "in"))
    stream = spark.readStream.schema(rows.schema).parquet(str(tmp_path / "in"))

    def run():
        name = f"scored_{uuid.uuid4().hex}"
        writer = two_clusters.transform(stream).writeStream.format("memory").queryName(name)
        writer.trigger(availableNow=True).start().awaitTermination()
        return [row.prediction for row in spark.table(name).orderBy("x0").collect()]

    assert run() == [0, -1, 1]
    rows.limit(1).withColumn("x1", F.lit(np.nan)).write.mode("append").parquet(str(tmp_path / "in"))
    with pytest.raises(Exception, match="a row has a null, NaN or infinite coordinate"):
        run()
    with pytest.raises(ParameterError, match="foreachBatch"):
        two_clusters.score(stream, execution=make_tiled_config(1000))
