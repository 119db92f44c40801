"""`hdbscan` and `sweep_eps`: exact HDBSCAN on a Spark DataFrame, and DBSCAN at every eps."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

# Lazy, so that `sweep_eps` on arrays never imports PySpark.
lazy import pandas as pd
lazy from pyspark.sql import DataFrame

from dbscan_spark.array_input import get_column_names, is_spark_frame, read_points, select_inputs
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.hierarchy.config import ForestParams, HdbscanParams, check_dense, check_eps_values
from dbscan_spark.hierarchy.local_forest import build_local_forest
from dbscan_spark.hierarchy.selection import label_forest
from dbscan_spark.hierarchy.sweep import sweep_forest
from dbscan_spark.runlog import RunLog
lazy from dbscan_spark.spark.features.columns import (
    ColumnOrName,
    ColumnsOrNames,
    validate_output_names,
)
lazy from dbscan_spark.spark.features.features import read_features
lazy from dbscan_spark.spark.hierarchy.forest import build_spark_forest, drop_other_columns
lazy from dbscan_spark.spark.hierarchy.results import attach_results
lazy from dbscan_spark.spark.runtime.materialize import Materializer, Scratch
lazy from dbscan_spark.spark.runtime.steps import run_step
lazy from dbscan_spark.spark.runtime.udf import limit_batch_bytes


def hdbscan(
    df: DataFrame,
    columns: ColumnsOrNames,
    *,
    min_cluster_size: int = 5,
    min_samples: int | None = None,
    metric: str | None = None,
    weight: ColumnOrName | None = None,
    by: ColumnsOrNames | None = None,
    cluster_selection_method: str = "eom",
    cluster_selection_epsilon: float | str = 0.0,
    on_invalid: str = "error",
    max_tile_points: int | None = None,
    scratch: Scratch = None,
    cluster_col: str = "cluster",
    probability_col: str = "probability",
    outlier_score_col: str = "outlier_score",
    core_distance_col: str = "core_distance",
    log: RunLog | None = None,
    execution: ExecutionConfig | None = None,
) -> DataFrame:
    """Find clusters of any density in a DataFrame. The clustering runs before this returns.

    Args:
        df: The rows to cluster.
        columns: Numeric columns, one array or ML Vector column, or one column of points (GEOMETRY,
            GEOGRAPHY, WKB, WKT or GeoArrow). Each column argument is a name or a Column.
        min_cluster_size: The least total weight of a cluster; 2 or more.
        min_samples: The total weight of neighbors, the row itself included, that sets its core
            distance. Defaults to `min_cluster_size`.
        metric: "euclidean", "manhattan", "chebyshev", "cosine", or "haversine" on [lat, lon] in
            degrees. The default is "haversine" for a geographic CRS, and else "euclidean".
        weight: A column of weights of 0 or more. Weight k is the same as k copies of the row.
        by: One or more columns. Each group is clustered on its own, and null is a group.
        cluster_selection_method: "eom" selects the most stable clusters, and "leaf" the smallest.
        cluster_selection_epsilon: Clusters that are connected at this distance are not split.
            Under haversine it is meters, or a string such as "50m".
        on_invalid: "error" raises for a row with a missing or impossible value. "keep" gives it
            nulls in the new columns.
        max_tile_points: The target for the largest tile. It never changes the result.
        scratch: A directory that the driver and the executors share. With it, intermediate rows
            are written there, and the run survives a lost executor.
        cluster_col: The name of the new column of cluster ids, in which -1 is noise.
        probability_col: The name of the new column of membership strengths, from 0 to 1.
        outlier_score_col: The name of the new column of GLOSH scores, from 0 to 1.
        core_distance_col: The name of the new column of the smallest eps at which a row is core.
        log: Receives the plan's estimate, the execution path and the duration of each step.
        execution: Size limits that select the execution path. They never change the result.

    Returns:
        Every row of `df` once, in no particular order, with the four new columns.

    Raises:
        ParameterError: An argument is wrong. Raised before any Spark job.
        DataError: Rows are invalid, or arrays differ in length.
    """
    features = read_features(df, columns, metric=metric, weight=weight, by=by)
    params = HdbscanParams(
        min_cluster_size,
        min_samples,
        features.metric,
        cluster_selection_method,
        features.convert_length(cluster_selection_epsilon, "cluster_selection_epsilon"),
        on_invalid,
        max_tile_points,
    )
    params.check_units(features.columns)
    output_names = {
        "cluster_col": cluster_col,
        "probability_col": probability_col,
        "outlier_score_col": outlier_score_col,
        "core_distance_col": core_distance_col,
    }
    validate_output_names(df.columns, output_names)
    spark, log, execution = df.sparkSession, log or RunLog(), execution or ExecutionConfig()

    with Materializer(spark, scratch) as materializer, limit_batch_bytes(df):
        spark_forest = build_spark_forest(features, params.forest, materializer, log, execution)
        with run_step(spark, log, "select"):
            label_forest(spark_forest.forest, params)
        with run_step(spark, log, "label"):
            return features.table.restore_names(
                attach_results(spark_forest), *output_names.values()
            )


def sweep_eps(
    df: Any,
    columns: str | Sequence[str] | None = None,
    *,
    eps_values: Iterable[float | str] | None = None,
    min_samples: int = 5,
    metric: str | None = None,
    weight: Any = None,
    by: Any = None,
    on_invalid: str = "error",
    max_tile_points: int | None = None,
    scratch: Scratch = None,
    log: RunLog | None = None,
    execution: ExecutionConfig | None = None,
) -> pd.DataFrame:
    """Count exactly what `dbscan` would find at each of any number of eps values, in one run.

    Args:
        df: A Spark DataFrame, or points in memory as `dbscan_array` takes them.
        columns: The coordinate columns. Optional for a table in memory, and None for an array.
        eps_values: The values to count at. By default, ten for each power of ten, over the range
            in which clusters form and merge.
        min_samples: The total weight of neighbors, the row itself included, that makes a core.
        metric: As for `dbscan`.
        weight: A column of weights of 0 or more; in memory, also an array.
        by: The group columns; in memory, one column or an array. Counts are totals over groups.
        on_invalid: "error" raises for a row with a missing or impossible value. "keep" leaves it
            out of every count.
        max_tile_points: The target for the largest tile. It never changes the result.
        scratch: On Spark, a shared directory with which the run survives a lost executor.
        log: On Spark, receives the plan's estimate and the duration of each step.
        execution: On Spark, size limits that select the execution path.

    Returns:
        One row for each distinct eps, in ascending order: `eps`, `cluster_count`, `core_count`,
        `noise_count` and `largest_cluster_core_count`. The counts are of rows, not of weights.

    Raises:
        ParameterError: An argument is wrong. Raised before any Spark job.
        DataError: Rows are invalid, or arrays differ in length.
    """
    params = ForestParams(min_samples, metric, on_invalid, max_tile_points, has_border_levels=True)
    if not is_spark_frame(df, columns):
        check_dense(df, "sweep_eps")
        points, row_values = select_inputs(df, columns, weight=weight, by=by)
        values = check_eps_values(eps_values, params.metric, get_column_names(points))
        inputs, _ = read_points(points, params.metric, **row_values)
        return sweep_forest(build_local_forest(params, inputs).forest, values)

    assert columns is not None
    features = read_features(df, columns, metric=params.metric, weight=weight, by=by)
    params = replace(params, metric=features.metric)
    if isinstance(eps_values, Iterable) and not isinstance(eps_values, str):
        eps_values = [features.convert_length(eps, "eps_values") for eps in eps_values]
    values = check_eps_values(eps_values, params.metric, features.columns)
    spark, log, execution = df.sparkSession, log or RunLog(), execution or ExecutionConfig()
    with Materializer(spark, scratch) as materializer, limit_batch_bytes(df):
        features = drop_other_columns(features)
        forest = build_spark_forest(features, params, materializer, log, execution).forest
        with run_step(spark, log, "sweep"):
            return sweep_forest(forest, values)
