"""Where intermediate rows are materialized, and that they are released."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial

import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from dbscan_spark import DataError, DbscanError, ExecutionConfig, ParameterError, RunLog, dbscan
from tests.frames import collect_labels

OPTIONS = {"columns": ["x", "y"], "eps": 1, "min_samples": 2}
LABELS = [0] * 10 + [1] * 10
MERGE_ON_SPARK = ExecutionConfig(driver_bytes=0)


@pytest.fixture
def df(spark):
    return spark.range(0, 20, 1, 1).selectExpr("id", "IF(id < 10, 0, id) AS x", "0 AS y")


@pytest.fixture
def list_new_rdds(spark_context):
    """A function that gives the ids of the RDDs stored since the test began."""
    context = spark_context._jsc.sc()
    first = context.newRddId()

    def list_ids():  # not from getPersistentRDDs, whose result would keep them alive
        context.listenerBus().waitUntilEmpty()
        return [info.id() for info in context.getRDDStorageInfo() if info.id() > first]

    return list_ids


@pytest.fixture
def no_checkpoint(df, monkeypatch):
    for method in ("cache", "persist", "checkpoint", "localCheckpoint"):
        monkeypatch.setattr(type(df), method, lambda *_, m=method, **__: pytest.fail(f"used {m}"))


@pytest.mark.slow
def test_fifty_calls_leave_nothing_stored(spark, spark_context, df, list_new_rdds, request):
    setting = "spark.connect.session.planCache.enabled"  # it holds on to the last few results
    spark.conf.set(setting, "false")
    request.addfinalizer(lambda: spark.conf.unset(setting))
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: dbscan(df, **OPTIONS), range(50)))
    assert len(list_new_rdds()) == 50
    assert collect_labels(results[0])[0].tolist() == LABELS

    del results
    for _ in range(100):  # Spark's cleaner works in the background, after a collection
        gc.collect()
        spark_context._jvm.System.gc()
        if not list_new_rdds():
            break
        time.sleep(0.2)
    assert not list_new_rdds()


def test_only_the_result_outlives_a_call(classic_context, df, list_new_rdds):
    """Ten copies in tiles of four are materialized once more, because they are salted."""
    with pytest.raises(DataError):
        dbscan(df.replace(19, None, "x"), **OPTIONS, max_tile_points=4)
    assert not list_new_rdds()
    labelled = dbscan(df, **OPTIONS, max_tile_points=4)
    assert len(list_new_rdds()) == 1
    assert collect_labels(labelled)[0].tolist() == LABELS


@pytest.mark.parametrize("extra", [0, 30], ids=["narrow", "many columns"])
def test_the_result_can_overwrite_its_input(spark, df, tmp_path, extra):
    path = str(tmp_path / "points")
    df.selectExpr("*", *(f"id + {n} AS extra{n}" for n in range(extra))).write.parquet(path)
    dbscan(spark.read.parquet(path), **OPTIONS).write.parquet(path, "overwrite")
    assert collect_labels(spark.read.parquet(path))[0].tolist() == LABELS


@pytest.mark.parametrize("adaptive", ["true", "false"])
def test_the_input_is_read_with_the_settings_of_the_session(spark, tmp_path, request, adaptive):
    """Tasks read this setting for themselves, and by default refuse these dates."""
    settings = {
        "spark.sql.legacy.timeParserPolicy": "LEGACY",
        "spark.sql.adaptive.enabled": adaptive,
    }
    for key, value in settings.items():
        request.addfinalizer(partial(spark.conf.unset, key))
        spark.conf.set(key, value)
    (tmp_path / "days.csv").write_text("0,2020-01-05 and more\n0,2020-01-05 and more\n")
    df = spark.read.csv(str(tmp_path), "x INT, day DATE", dateFormat="yyyy-MM-dd", mode="FAILFAST")
    assert dbscan(df, "x", eps=1).select("day").collect() == [(date(2020, 1, 5),)] * 2


def test_rows_are_checkpointed_before_messages_are_read(spark_context, df, list_new_rdds):
    """Otherwise a lost block would be recomputed, and could disagree with its messages."""

    def lose_blocks(step):
        for rdd in list_new_rdds() * (step == "merge"):
            spark_context._jsc.sc().unpersistRDD(rdd, True)

    execution = ExecutionConfig(min_packed_values=0)
    labeled = dbscan(df, **OPTIONS, log=RunLog(on_step=lose_blocks), execution=execution)
    with pytest.raises(Exception, match="Checkpoint block"):
        labeled.collect()


@pytest.mark.parametrize("min_packed_values", [0, 10**6], ids=["packed", "identity"])
@pytest.mark.parametrize("use_scratch", [False, True], ids=["checkpoint", "scratch"])
def test_small_result_is_broadcast_in_a_join(
    spark, set_conf, tmp_path, capsys, use_scratch, min_packed_values
):
    set_conf("spark.sql.adaptive.enabled", "false")
    df = spark.range(5000).selectExpr("id", "id * 2 AS x", "0 AS y")
    execution = ExecutionConfig(min_packed_values=min_packed_values)
    scratch = tmp_path if use_scratch else None
    labeled = dbscan(df, ["x", "y"], eps=1, min_samples=1, scratch=scratch, execution=execution)
    spark.range(10**9).join(labeled, "id").explain()
    assert "BroadcastHashJoin [id" in capsys.readouterr().out
    set_conf("spark.sql.autoBroadcastJoinThreshold", 5000)  # one byte for each row
    spark.range(10**9).join(labeled, "id").explain()
    assert "BroadcastHashJoin [id" not in capsys.readouterr().out


def test_geometry_passes_through(spark, df):
    point = bytes.fromhex("0101000000" + "00" * 16)
    labelled = dbscan(df.withColumn("location", F.array(F.st_geomfromwkb(F.lit(point)))), **OPTIONS)
    assert labelled.select(F.st_asbinary(F.col("location")[0])).collect() == [(point,)] * 20


def test_scratch_may_have_brackets_in_its_name(df, tmp_path):
    assert collect_labels(dbscan(df, **OPTIONS, scratch=tmp_path / "run [1]"))[0].tolist() == LABELS


@pytest.mark.slow
def test_scratch_needs_neither_cache_nor_checkpoint(df, tmp_path, no_checkpoint):
    """The second call takes the merge's longest path, and must leave the first's files alone."""
    first = dbscan(df, **OPTIONS | {"eps": 10}, scratch=tmp_path)
    second = dbscan(df, **OPTIONS, max_tile_points=6, scratch=tmp_path, execution=MERGE_ON_SPARK)
    assert collect_labels(first)[0].tolist() == [0] * 20
    assert collect_labels(second)[0].tolist() == LABELS


def test_a_failed_call_leaves_no_rows_in_scratch(spark, df, tmp_path):
    with pytest.raises(DataError):
        dbscan(df.replace(19, None, "x"), **OPTIONS, scratch=tmp_path)
    # Connect cannot delete files, so it empties them.
    assert not any(pq.read_metadata(file).num_rows for file in tmp_path.rglob("*.parquet"))
    assert "connect" in type(spark).__module__ or not list(tmp_path.iterdir())


@pytest.mark.slow
def test_lost_rows_of_many_tasks_are_not_recomputed(spark, spark_context, list_new_rdds):
    """Their messages are materialized separately, which must not leave the rows a mere cache."""
    df, log = spark.range(40).selectExpr("id AS x", "0 AS y"), RunLog()
    labelled = dbscan(df, **OPTIONS, log=log, execution=ExecutionConfig(tile_bytes=420))
    assert len(log.tile_rows) == 20
    for rdd in list_new_rdds():
        spark_context._jsc.sc().unpersistRDD(rdd, True)
    with pytest.raises(Exception, match="Checkpoint block"):
        labelled.collect()


def test_lost_rows_fail_with_advice(spark_context, df, list_new_rdds):
    def lose_blocks(step):
        for rdd in list_new_rdds() * (step == "merge"):
            spark_context._jsc.sc().unpersistRDD(rdd, True)

    with pytest.raises(DbscanError, match=r"executor was lost.*scratch"):
        dbscan(df, **OPTIONS, log=RunLog(on_step=lose_blocks), execution=MERGE_ON_SPARK)


@pytest.fixture
def executor_timeout(classic_context):
    """Settings under which a cluster would remove executors that hold blocks."""
    prefix, conf = "spark.dynamicAllocation.", classic_context._jsc.sc().conf()
    settings = {f"{prefix}enabled": "true", f"{prefix}cachedExecutorIdleTimeout": "60s"}
    for key, value in settings.items():
        conf.set(key, value)
    yield
    for key in settings:
        conf.remove(key)


def test_dynamic_allocation_with_a_timeout_needs_scratch(df, executor_timeout, no_spark_job):
    with no_spark_job(), pytest.raises(ParameterError, match=r"cachedExecutorIdle.*scratch"):
        dbscan(df, **OPTIONS)


def test_dynamic_allocation_falls_back_on_the_checkpoint_directory(
    classic_context, df, executor_timeout, no_checkpoint, tmp_path, monkeypatch
):
    monkeypatch.setattr(classic_context, "getCheckpointDir", lambda: str(tmp_path))
    assert collect_labels(dbscan(df, **OPTIONS))[0].tolist() == LABELS
    assert list(tmp_path.rglob("*.parquet"))
