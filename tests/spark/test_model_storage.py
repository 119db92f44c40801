"""Saving and loading, alone and in a Pipeline."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import StandardScaler, VectorAssembler

from dbscan_spark import ParameterError
from dbscan_spark.ml import DBSCAN, DBSCANModel, ModelError

# Never regenerate this: every release must load the first release's format.
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "model-v1"


@pytest.fixture
def saved(spark, tmp_path):
    """A copy of the fixture, at a path that would not match itself as a glob."""
    return shutil.copytree(VERSION_1, tmp_path / "model [1]")


def get_cluster_ids(model):
    return sorted({row.cluster for row in model.corePoints.collect()})


def edit_metadata(directory, edit):
    (file,) = (directory / "metadata").glob("part-*")
    file.write_text(edit(file.read_text()))


def update_metadata(directory, values):
    edit_metadata(directory, lambda text: json.dumps(json.loads(text) | values))


def test_a_version_1_model_loads_and_scores(spark):
    model = DBSCANModel.load(VERSION_1)
    assert (model.numClusters, model.getEps(), model.getMetric()) == (2, 100, "haversine")
    df = spark.sql("""
        SELECT lat, 2.35D AS lon, fleet, CAST(seen AS TIMESTAMP) AS seen FROM VALUES
            (48.8505D, 'vans', '2024-05-01 12:00:00Z'), (48.9D, 'vans', '2024-05-01 13:00:00Z'),
            (48.9D, 'vans', '2024-05-01 13:00:01Z'), (48.9D, 'bikes', '2024-05-01 12:00:00Z'),
            (48.9D, 'boats', '2024-05-01 12:00:00Z') AS pings(lat, fleet, seen)""")
    rows = model.setDistanceCol("metres").transform(df).collect()
    assert [(row.cluster, row.point_type) for row in rows] == [
        *((2, "member"), (1, "member")),
        *((-1, "noise"), (-1, "noise"), (-1, "unseen")),
    ]
    assert rows[0].metres == pytest.approx(55.6, abs=0.1)


@pytest.mark.slow
def test_an_interrupted_save_leaves_the_previous_model(spark, saved, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    other = DBSCAN(eps=1, minSamples=1, featuresCol="id").fit(spark.range(3))
    first = saved.parent / "first"
    with monkeypatch.context() as patch:  # the metadata is the only text that a save writes
        patch.setattr(type(spark.range(1).write), "text", raise_interrupt)
        for path in (saved, first):
            with pytest.raises(KeyboardInterrupt):
                other.write().overwrite().save(path)
    assert get_cluster_ids(DBSCANModel.load(saved)) == [1, 2]
    with pytest.raises(ModelError, match="first is incomplete"):
        DBSCANModel.load(first)
    other.save(first)  # the files of the interrupted save do not require overwrite()

    # The state after the commit and before the deletion: both generations exist.
    other.write().overwrite().save(saved)
    shutil.copytree(VERSION_1, saved, dirs_exist_ok=True)
    loaded = DBSCANModel.load(saved)
    assert (get_cluster_ids(loaded), loaded.uid) == ([0], other.uid)

    loaded.write().overwrite().save(saved)  # replaces the files that `loaded` reads
    assert get_cluster_ids(loaded) == [0]
    assert len(list(saved.glob("data-*/cores"))) == 1


def get_table_file(directory, table):
    return max(directory.glob(f"data-*/{table}/part-*"), key=lambda file: file.stat().st_size)


def truncate_cores(directory):
    file = get_table_file(directory, "cores")
    file.write_bytes(file.read_bytes()[:-20])


def flip_last_bit(file, column_name):
    """Change one stored value, and leave the page headers and the footer intact."""
    metadata = pq.read_metadata(file)
    chunk = metadata.row_group(0).column(metadata.schema.names.index(column_name))
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    content = bytearray(file.read_bytes())
    content[start + chunk.total_compressed_size - 1] ^= 1
    file.write_bytes(content)


def assert_load_fails(path, message):
    with pytest.raises(ModelError, match=message) as caught:
        DBSCANModel.load(path)
    assert str(path) in str(caught.value)


CORRUPTIONS = {
    "cores cannot be read": truncate_cores,
    "cores has 3 rows and should have 6": lambda path: get_table_file(path, "cores").unlink(),
    "groups cannot be read": lambda path: shutil.rmtree(next(path.glob("data-*/groups"))),
    "metadata cannot be read": lambda path: edit_metadata(path, lambda text: text[:99]),
    "metadata is empty": lambda path: edit_metadata(path, lambda text: ""),
    "metadata lacks 'nextId'": lambda path: edit_metadata(
        path, lambda text: text.replace("nextId", "other")
    ),
    "format version 2, and this release reads up to 1": lambda path: edit_metadata(
        path, lambda text: json.dumps({"class": json.loads(text)["class"], "formatVersion": 2})
    ),
    "holds a other.Model, not a": lambda path: update_metadata(path, {"class": "other.Model"}),
    "there is no model": shutil.rmtree,
}


@pytest.mark.parametrize("message", CORRUPTIONS)
def test_load_names_the_path_and_the_defect(saved, message):
    CORRUPTIONS[message](saved)
    assert_load_fails(saved, message)


@pytest.mark.parametrize(
    ("table", "column_name"), [("cores", "x0"), ("cores", "key0"), ("groups", "key0")]
)
def test_load_verifies_page_checksums(spark, saved, table, column_name):
    settings = spark.conf.getAll
    flip_last_bit(get_table_file(saved, table), column_name)
    assert_load_fails(saved, f"{table} cannot be read")
    assert spark.conf.getAll == settings


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("eps", value) for value in ("100", -1, float("nan"), True, None)],
        ("metric", "cityblock"),
        ("timeEps", -1),
        ("timeIsClock", "yes"),
        ("dimensions", 0),
        ("numCores", 6.5),
        ("generation", -1),
        ("data", "../other"),
        ("paramMap", []),
        ("uid", None),
    ],
)
def test_load_rejects_an_invalid_metadata_value(saved, key, value):
    update_metadata(saved, {key: value})
    assert_load_fails(saved, f"invalid value {key}=")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("eps", 900.0),
        ("metric", "euclidean"),
        ("timeEps", 60.0),
        ("dimensions", 3),
        ("coordinateColumns", ["x1", "x0"]),
        ("numClusters", 1),
        ("nextId", 2),
    ],
)
def test_load_rejects_an_inconsistent_metadata_value(saved, key, value):
    update_metadata(saved, {key: value})
    assert_load_fails(saved, f"{key}=.* contradicts")


@pytest.mark.slow
def test_load_compares_groups_and_params_with_the_tables(saved):
    edit_metadata(saved, lambda text: text.replace('"minSamples": 3', '"minSamples": 0'))
    assert_load_fails(saved, "paramMap is invalid")
    update_metadata(saved, {"grouped": False, "numGroups": 0})
    assert_load_fails(saved, "grouped=False .* contradicts the cores table")


@pytest.mark.slow
def test_a_copy_without_crc_files_is_verified(make_frame, tmp_path):
    df = make_frame(np.random.default_rng(0).uniform(size=(1000, 2)))
    DBSCAN(eps=0.1, featuresCols=["x0", "x1"]).fit(df).save(tmp_path / "model")

    def copy_model(name):
        ignore = shutil.ignore_patterns("*.crc")
        return shutil.copytree(tmp_path / "model", tmp_path / name, ignore=ignore)

    assert DBSCANModel.load(copy_model("intact")).numCores == 1000

    file = get_table_file(path := copy_model("zeroed"), "cores")
    content = file.read_bytes()
    file.write_bytes(content[:1000] + bytes(512) + content[1512:])
    assert_load_fails(path, "cores cannot be read")

    # Only the digest detects these: every value is valid and consistent with the others.
    edit_metadata(path := copy_model("eps"), lambda text: text.replace(": 0.1,", ": 0.2,"))
    assert_load_fails(path, "digest")
    file = get_table_file(path := copy_model("rewritten"), "cores")
    table = pq.read_table(file)
    pq.write_table(table.set_column(1, "x0", table["x1"]), file)
    assert_load_fails(path, "digest")


@pytest.mark.slow
def test_a_save_replaces_only_a_model_and_only_with_overwrite(spark, saved):
    model = DBSCANModel.load(VERSION_1)
    with pytest.raises(ParameterError, match="already exists"):
        model.save(saved)
    with pytest.raises(ParameterError, match="files that are no model"):
        model.write().overwrite().save(saved.parent)
    for _ in range(2):  # the second time, the metadata has a .crc file that no longer matches
        CORRUPTIONS["metadata cannot be read"](saved)
        model.write().overwrite().save(saved)
        assert get_cluster_ids(DBSCANModel.load(saved)) == [1, 2]
    shutil.copytree(VERSION_1, newer := saved.parent / "newer")
    update_metadata(newer, {"formatVersion": 2})
    with pytest.raises(ModelError, match="format version 2"):
        model.write().overwrite().save(newer)


_LOAD_AND_SAVE_SCRIPT = """
import sys
from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config(map={
    "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
}).getOrCreate()
rows = spark.sql("SELECT * FROM VALUES (101, 0.1), (50, 0.5), (0, 0.9) AS rows(x, y)")
pipeline = PipelineModel.load(sys.argv[1])
for _ in range(2):
    pipeline.stages[-1].write().overwrite().save(sys.argv[1] + " [copy]")
print([row.cluster for row in pipeline.transform(rows).collect()])
spark.stop()
"""


@pytest.mark.slow
def test_a_new_process_loads_a_pipeline_and_saves_without_stack_traces(spark, tmp_path):
    is_connect = "connect" in type(spark).__module__
    df = spark.sql("SELECT * FROM VALUES (0, 0.9), (9, 0.9), (100, 0.1), (109, 0.1) AS rows(x, y)")
    stages = [
        VectorAssembler(inputCols=["x", "y"], outputCol="raw"),
        StandardScaler(inputCol="raw", outputCol="features"),
        DBSCAN(eps=0.3, minSamples=2, predictionCol="cluster"),
    ]
    stages[-1].save(str(tmp_path / "estimator"))
    stages[-1] = DBSCAN.load(str(tmp_path / "estimator"))
    path = str(tmp_path / "pipeline")
    Pipeline(stages=stages).fit(df).save(path)
    if is_connect:
        scored = PipelineModel.load(path).transform(df)
        assert [row.cluster for row in scored.orderBy("x").collect()] == [0, 0, 1, 1]
    else:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYSPARK_GATEWAY")}
        command = [sys.executable, "-c", _LOAD_AND_SAVE_SCRIPT, path]
        process = subprocess.run(
            command, text=True, env=environment, capture_output=True, check=True
        )
        assert process.stdout.splitlines()[-1] == "[1, -1, 0]"
        assert "\tat " not in process.stderr
