"""`dbscan`: exact DBSCAN on a Spark DataFrame."""

from dataclasses import replace
from datetime import timedelta

from pyspark.sql import DataFrame

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.geometry_checks import check_eps
from dbscan_spark.metrics import Space
from dbscan_spark.params import Params
from dbscan_spark.runlog import Estimate, RunLog
from dbscan_spark.spark.features.columns import ColumnOrName, ColumnsOrNames, validate_output_names
from dbscan_spark.spark.features.features import Features, read_features
from dbscan_spark.spark.features.points import add_group_column
from dbscan_spark.spark.fit.cluster import plan_and_cluster
from dbscan_spark.spark.fit.label import label_rows
from dbscan_spark.spark.fit.merge import merge_clusters
from dbscan_spark.spark.fit.plan import plan_features
from dbscan_spark.spark.runtime.materialize import Materializer, Scratch
from dbscan_spark.spark.runtime.steps import run_step
from dbscan_spark.spark.runtime.udf import limit_batch_bytes
from dbscan_spark.spark.sparse.cluster import cluster_sparse_vectors
from dbscan_spark.spark.sparse.plan import plan_sparse_tiles
from dbscan_spark.spark.sparse.vectors import read_sparse_vectors
from dbscan_spark.tiling.config import ClusteringConfig


def dbscan(
    df: DataFrame,
    columns: ColumnsOrNames,
    *,
    eps: float | str,
    min_samples: int = 5,
    metric: str | None = None,
    weight: ColumnOrName | None = None,
    by: ColumnsOrNames | None = None,
    time: ColumnOrName | None = None,
    time_eps: float | str | timedelta | None = None,
    min_cluster_size: int | None = None,
    on_invalid: str = "error",
    max_tile_points: int | None = None,
    scratch: Scratch = None,
    cluster_col: str = "cluster",
    point_type_col: str = "point_type",
    log: RunLog | None = None,
    execution: ExecutionConfig | None = None,
) -> DataFrame:
    """Cluster the rows of a DataFrame. The clustering runs before this returns.

    Args:
        df: The rows to cluster.
        columns: Numeric columns, one array or ML Vector column, or one column of points (GEOMETRY,
            GEOGRAPHY, WKB, WKT or GeoArrow). Each column argument is a name or a Column. Sparse
            Vectors may have any number of dimensions under euclidean and cosine.
        eps: The largest distance between neighbors. Under haversine it is meters. There, and
            with a projected CRS, it may be a string such as "50m".
        min_samples: The total weight of neighbors, the row itself included, that makes a core.
        metric: "euclidean", "manhattan", "chebyshev", "cosine", or "haversine" on [lat, lon] in
            degrees. The default is "haversine" for a geographic CRS, and else "euclidean".
        weight: A column of weights of 0 or more. Weight k is the same as k copies of the row.
        by: One or more columns. Each group is clustered on its own, and null is a group.
        time: A date, timestamp or numeric column.
        time_eps: The largest time difference between neighbors: seconds, a timedelta or a string
            such as "15min" for dates and timestamps, and else a number in the unit of `time`.
        min_cluster_size: Clusters with less total weight become noise.
        on_invalid: "error" raises for a row with a missing or impossible value. "keep" gives it a
            null cluster and the type "invalid".
        max_tile_points: The target for the largest tile. It never changes the result.
        scratch: A directory that the driver and the executors share. With it, intermediate rows
            are written there, and the run survives a lost executor.
        cluster_col: The name of the new column of cluster ids, in which -1 is noise.
        point_type_col: The name of the new column of "core", "border" or "noise".
        log: Receives the plan's estimate, the execution path and the duration of each step.
        execution: Size limits that select the execution path. They never change the result.

    Returns:
        Every row of `df` once, in no particular order, with the two new columns.

    Raises:
        ParameterError: An argument is wrong. Raised before any Spark job.
        DataError: Rows are invalid, or arrays differ in length.
    """
    params = Params(
        eps, min_samples, metric, time_eps, min_cluster_size, on_invalid, max_tile_points
    )
    features, config = _prepare(df, columns, params, weight, by, time)
    validate_output_names(
        df.columns, {"cluster_col": cluster_col, "point_type_col": point_type_col}
    )
    spark, log, execution = df.sparkSession, log or RunLog(), execution or ExecutionConfig()

    with Materializer(spark, scratch) as materializer, limit_batch_bytes(df):
        if vectors := read_sparse_vectors(features):
            labeled = cluster_sparse_vectors(vectors, config, params, execution, materializer, log)
            return features.table.restore_names(labeled, cluster_col, point_type_col)
        clustered = plan_and_cluster(
            features,
            config,
            on_invalid=on_invalid,
            max_tile_points=params.max_tile_points,
            execution=execution,
            materializer=materializer,
            log=log,
        )
        log.tile_rows = clustered.tile_rows
        with run_step(spark, log, "merge"):
            label_chunks = merge_clusters(clustered, config, clustered.plan, materializer, log.path)
        materializer.retain(clustered.materialized)
        rows, plan = clustered.rows, clustered.plan
        if plan.quantizer is not None and plan.task_count < plan.cpu_count:
            rows = rows.repartition(plan.cpu_count)  # few large tiles must not serialize later work
        return features.table.restore_names(
            label_rows(rows, label_chunks), cluster_col, point_type_col
        )


def plan_dbscan(
    df: DataFrame,
    columns: ColumnsOrNames,
    *,
    eps: float | str,
    min_samples: int = 5,
    metric: str | None = None,
    weight: ColumnOrName | None = None,
    by: ColumnsOrNames | None = None,
    time: ColumnOrName | None = None,
    time_eps: float | str | timedelta | None = None,
    min_cluster_size: int | None = None,
    on_invalid: str = "error",
    max_tile_points: int | None = None,
    scratch: Scratch = None,
    cluster_col: str = "cluster",
    point_type_col: str = "point_type",
    log: RunLog | None = None,
    execution: ExecutionConfig | None = None,
) -> Estimate:
    """Estimate the size of a `dbscan` run from a count and a sample.

    Each parameter is that of `dbscan`, so one set of arguments serves both. `scratch`,
    `cluster_col`, `point_type_col` and `log` do not affect the plan.
    """
    params = Params(
        eps, min_samples, metric, time_eps, min_cluster_size, on_invalid, max_tile_points
    )
    features, config = _prepare(df, columns, params, weight, by, time)
    execution = execution or ExecutionConfig()
    if vectors := read_sparse_vectors(features):
        rows = add_group_column(features)
        return plan_sparse_tiles(vectors, rows, params.max_tile_points, execution).estimate
    _, plan = plan_features(features, config, params.max_tile_points, execution, allow_blocks=True)
    return plan.estimate


def _prepare(
    df: DataFrame,
    columns: ColumnsOrNames,
    params: Params,
    weight: ColumnOrName | None,
    by: ColumnsOrNames | None,
    time: ColumnOrName | None,
) -> tuple[Features, ClusteringConfig]:
    params.check_time(time)
    features = read_features(df, columns, metric=params.metric, weight=weight, by=by, time=time)
    params = replace(params, metric=features.metric, eps=features.convert_length(params.eps))
    check_eps(params, features.columns)
    space = Space.from_metric(params.metric, params.eps, features.get_time_radius(params.time_eps))
    return features, ClusteringConfig(space, params.min_samples, params.min_cluster_size)
