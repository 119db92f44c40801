"""Implementations that run on a local Spark session, and complete commands."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from bench.array_implementations import Trial, fit_estimator
from bench.case import Case

_WARM_UP_ROWS = 200_000
_CONNECT_PORT = "spark.connect.grpc.binding.port"
_COPY_SCRIPT = """
import sys
from pyspark.sql import SparkSession
settings = {"spark.ui.enabled": "false", "spark.driver.memory": "4g"}
spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
spark.read.parquet(sys.argv[1]).write.parquet(sys.argv[2])
spark.stop()
"""


@cache
def start_context(*, serves_connect=False):
    from pyspark import SparkConf, SparkContext

    settings = {
        "spark.master": "local[*]",
        "spark.app.name": "benchmark",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    if serves_connect:
        with socket.create_server(("127.0.0.1", 0)) as server:
            settings[_CONNECT_PORT] = str(server.getsockname()[1])
        settings["spark.connect.grpc.binding.address"] = "127.0.0.1"
        settings["spark.plugins"] = "org.apache.spark.sql.connect.SparkConnectPlugin"
    context = SparkContext(conf=SparkConf().setAll(settings.items()))
    context.setLogLevel("ERROR")
    return context


@cache
def get_session():
    """Return this process's one session, which is remote under `prepare_through_connect`."""
    from pyspark.sql import SparkSession

    if "SPARK_CONNECT_MODE_ENABLED" not in os.environ:
        return SparkSession(start_context())
    from pyspark.sql.connect.session import SparkSession as RemoteSession

    port = start_context(serves_connect=True).getConf().get(_CONNECT_PORT)
    return RemoteSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()


def prepare_through_connect(prepare_trial: Callable, case: Case, output_path: Path) -> Trial:
    start_context(serves_connect=True)
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    return prepare_trial(case, output_path)


def _prepare_parquet_trial(
    transform: Callable, case: Case, output_path: Path, warm_up_size=_WARM_UP_ROWS
) -> Trial:
    """Time Parquet to Parquet through `transform(df, case)`."""
    from pyspark import SparkContext

    def run(case: Case) -> None:
        df = get_session().read.parquet(case.get_parquet_path())
        transform(df, case).write.mode("overwrite").parquet(str(output_path))

    run(case.limit_size(warm_up_size))
    case.get_parquet_path()
    SparkContext._jvm.System.gc()  # lets Spark drop what earlier cases stored
    return Trial(partial(run, case), lambda _: _read_labels(output_path, case.row_count))


def _read_labels(output_path: Path, row_count: int) -> tuple | None:
    import pyarrow.compute as pc
    import pyarrow.dataset as ds

    dataset = ds.dataset(output_path)
    if dataset.count_rows() != row_count:
        raise AssertionError(f"expected {row_count:,} output rows, got {dataset.count_rows():,}")
    if "cluster" not in dataset.schema.names:
        return None
    labels, is_core = np.full(row_count, -2), np.zeros(row_count, bool)
    for batch in dataset.to_batches(columns=["id", "cluster", "point_type"]):
        ids = batch["id"].to_numpy()
        labels[ids] = batch["cluster"].to_numpy()
        is_core[ids] = pc.equal(batch["point_type"], "core").to_numpy(zero_copy_only=False)
    return labels, is_core


def _run_dbscan(df, case: Case, details: dict, scratch: Path | None = None):
    from dbscan_spark import RunLog, dbscan

    log = RunLog()
    column_options = {name: name for name in ("weight", "by", "time") if name in df.columns}
    result = dbscan(
        df, case.column_names, **case.options, **column_options, scratch=scratch, log=log
    )
    details["tiles"] = f"{len(log.tile_rows):,}"
    details["largest tile"] = f"{max(log.tile_rows, default=0):,}"
    details["halo (estimated)"] = f"{log.estimate.halo_overhead:.1%}" if log.estimate else ""
    details["steps, s"] = ", ".join(f"{step} {time:.1f}" for step, time in log.seconds.items())
    return result


def prepare_dbscan(case: Case, output_path: Path) -> Trial:
    details, scratch = {}, output_path.with_name("scratch") if case.uses_scratch else None
    transform = partial(_run_dbscan, details=details, scratch=scratch)
    return replace(_prepare_parquet_trial(transform, case, output_path), details=details)


def _fit_estimator(df, case: Case):
    from dbscan_spark.ml import DBSCAN

    options = case.options
    estimator = DBSCAN(featuresCols=case.column_names, predictionCol="cluster", eps=options["eps"])
    estimator.setParams(minSamples=options["min_samples"], metric=options["metric"])
    return estimator.fit(df).summary.predictions


def prepare_estimator(case: Case, output_path: Path) -> Trial:
    return _prepare_parquet_trial(_fit_estimator, case, output_path)


def prepare_shuffle_baseline(case: Case, output_path: Path) -> Trial:
    """Partition by hash, because a round-robin repartition would also sort."""

    def shuffle_rows(df, case):
        return df.repartition(max(2 * os.cpu_count(), case.row_count // 2_500_000), "id")

    return _prepare_parquet_trial(shuffle_rows, case, output_path)


def _tune_for_baseline() -> None:
    """Spark's 200 partitions would slow a baseline down on one machine."""
    get_session().conf.set("spark.sql.shuffle.partitions", 2 * os.cpu_count())


def prepare_self_join(case: Case, output_path: Path) -> Trial:
    from bench.self_join import self_join_dbscan

    def cluster_rows(df, case):
        eps, min_samples = case.options["eps"], case.options["min_samples"]
        return self_join_dbscan(df, case.column_names, eps, min_samples)

    _tune_for_baseline()
    return _prepare_parquet_trial(cluster_rows, case, output_path, warm_up_size=10_000)


def prepare_apply_in_pandas(case: Case, output_path: Path) -> Trial:
    columns, options = case.column_names, case.options

    def cluster_group(rows):
        from sklearn.cluster import DBSCAN

        labels, is_core = fit_estimator(DBSCAN, options, rows[columns].to_numpy())
        global_labels = np.where(labels < 0, -1, labels + (int(rows["by"].iat[0]) + 1 << 32))
        point_types = np.where(is_core, "core", np.where(labels < 0, "noise", "border"))
        return rows.assign(cluster=global_labels, point_type=point_types)

    def cluster_rows(df, case):
        schema = df.selectExpr("*", "0L AS cluster", "'' AS point_type").schema
        return df.groupBy("by").applyInPandas(cluster_group, schema)

    _tune_for_baseline()
    return _prepare_parquet_trial(cluster_rows, case, output_path, warm_up_size=2000)


def _warm_up_collect(transform: Callable, case: Case) -> Callable[[], list]:
    df = get_session().read.parquet(case.get_parquet_path())
    for _ in range(3):
        transform(df).collect()
    return lambda: transform(df).collect()


def _extract_labels(rows: list) -> tuple:
    rows = sorted(rows)
    return np.array([r.cluster for r in rows]), np.array([r.point_type == "core" for r in rows])


def prepare_dbscan_collect(case: Case, output_path: Path) -> Trial:
    return Trial(
        _warm_up_collect(partial(_run_dbscan, case=case, details={}), case), _extract_labels
    )


def prepare_estimator_collect(case: Case, output_path: Path) -> Trial:
    return Trial(_warm_up_collect(partial(_fit_estimator, case=case), case), _extract_labels)


def prepare_trivial_udf(case: Case, output_path: Path) -> Trial:
    from pyspark.sql.functions import pandas_udf

    get_session()
    double_values = pandas_udf(lambda values: values * 2, "double")
    return Trial(
        _warm_up_collect(lambda df: df.withColumn("twice", double_values("x0")), case),
        lambda _: None,
    )


def _prepare_command_trial(
    program_arguments: list[str], trailing_arguments: list[str], case: Case, output_path: Path
) -> Trial:
    def run():
        shutil.rmtree(output_path, ignore_errors=True)
        subprocess.run(
            [*program_arguments, case.get_parquet_path(), str(output_path), *trailing_arguments],
            check=True,
        )

    run()  # fills the kernel cache, and the system's file cache
    return Trial(run, lambda _: _read_labels(output_path, case.row_count))


def prepare_cluster_command(case: Case, output_path: Path) -> Trial:
    flags = ["--columns", ",".join(case.column_names), "--eps", str(case.options["eps"])]
    flags += ["--min-samples", str(case.options["min_samples"]), "--metric", case.options["metric"]]
    flags += ["--scratch", str(output_path.with_name("scratch"))] if case.uses_scratch else []
    program = Path(sysconfig.get_path("scripts")) / "dbscan-spark"
    return _prepare_command_trial([str(program), "cluster"], flags, case, output_path)


def prepare_copy_script(case: Case, output_path: Path) -> Trial:
    return _prepare_command_trial([sys.executable, "-c", _COPY_SCRIPT], [], case, output_path)
