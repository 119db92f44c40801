"""`DBSCANModel.fromLabelled` accepts only the labels that `dbscan` gives."""

import numpy as np
import pytest
from pyspark.sql import functions as F

from dbscan_spark import DataError, dbscan
from dbscan_spark.ml import DBSCAN, DBSCANModel

OPTIONS = {"eps": 1, "min_samples": 3}


@pytest.fixture(scope="module")
def labelled(spark):
    """Two clusters, each a core point between two border points, and one noise point."""
    df = spark.sql("SELECT explode(array(0, 1, 2, 10, 11, 12, 14)) AS x")
    return dbscan(df.withColumn("g", F.col("x") % 2), "x", **OPTIONS)


@pytest.mark.slow
def test_the_result_of_transform_is_rejected(labelled):
    df = labelled.select("x")
    model = DBSCAN(eps=1, minSamples=3, featuresCol="x", predictionCol="cluster").fit(df)
    with pytest.raises(DataError, match=r"6 of its rows differ.*member.*DBSCAN\(...\).fit"):
        DBSCANModel.fromLabelled(model.transform(df), "x", **OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"eps": 2}, {"min_samples": 2}, {"by": "g"}], ids=str)
def test_labels_from_other_options_are_rejected(labelled, options):
    with pytest.raises(DataError, match="not the result of dbscan"):
        DBSCANModel.fromLabelled(labelled, "x", **OPTIONS | options)


@pytest.mark.slow
def test_modified_labels_are_rejected(labelled):
    for modified in (labelled.where("x > 5"), labelled.withColumn("cluster", F.lit(None))):
        with pytest.raises(DataError, match="not the result of dbscan"):
            DBSCANModel.fromLabelled(modified, "x", **OPTIONS)


@pytest.mark.slow
def test_a_stored_result_with_every_option_gives_its_model(spark, make_frame, tmp_path):
    rng, count = np.random.default_rng(0), 300
    points = rng.integers(12, size=(count, 2)).astype(float)
    points[0] = np.nan
    times = rng.integers(3, size=count).astype("datetime64[s]").astype("datetime64[us]")
    df = make_frame(points, g=rng.integers(9, 12, count), t=times, w=rng.integers(1, 3, count))
    options = {"eps": 1, "min_samples": 4, "min_cluster_size": 6, "on_invalid": "keep"}
    options |= {"by": "g", "weight": "w", "time": "t", "time_eps": 1}
    dbscan(df, ["x0", "x1"], **options).write.parquet(str(tmp_path / "labelled"))
    stored = spark.read.parquet(str(tmp_path / "labelled"))

    DBSCANModel.fromLabelled(stored, ["x0", "x1"], **options).save(tmp_path / "model")
    model = DBSCANModel.load(tmp_path / "model")
    expected = [row.cluster for row in stored.orderBy("id").collect()]
    assert [row.cluster for row in model.transform(df).orderBy("id").collect()] == expected
    assert model.numClusters == max(expected[1:]) + 1 > 3
