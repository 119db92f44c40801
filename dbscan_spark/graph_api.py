"""`dbscan_graph`: DBSCAN on a Spark DataFrame whose pairs of neighbors are already known."""

from pyspark.sql import DataFrame

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.params import check_count, check_distance
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.features.columns import validate_output_names
from dbscan_spark.spark.graph.clusters import cluster_graph
from dbscan_spark.spark.graph.inputs import (
    raise_for_invalid_edges,
    rank_ids,
    read_graph,
    select_neighbors,
    translate_edges,
)
from dbscan_spark.spark.graph.pairs import pack_graph
from dbscan_spark.spark.runtime.materialize import Materializer, Scratch
from dbscan_spark.spark.runtime.steps import run_step
from dbscan_spark.spark.runtime.udf import lift_batch_byte_limit, limit_batch_bytes


def dbscan_graph(
    df: DataFrame,
    edges: DataFrame,
    *,
    id_col: str = "id",
    eps: float | None = None,
    min_samples: int = 5,
    weight: str | None = None,
    min_cluster_size: int | None = None,
    scratch: Scratch = None,
    cluster_col: str = "cluster",
    point_type_col: str = "point_type",
    log: RunLog | None = None,
    execution: ExecutionConfig | None = None,
) -> DataFrame:
    """Cluster rows by precomputed pairs. The clustering runs before this returns.

    A border row joins its nearest core, and a tie goes to the core with the smallest id. Clusters
    are numbered from 0 in the order of their smallest core id.

    Args:
        df: The rows to cluster.
        edges: The pairs: `src` and `dst`, which are ids, and optionally a numeric `distance`. A
            repeated or reversed pair counts once, with its smallest distance. Every row is its own
            neighbor, whether or not it is paired with itself.
        id_col: The column of `df` that holds distinct, non-null ids of any orderable type.
        eps: The largest `distance` between neighbors. With None, every pair is one of neighbors.
        min_samples: The total weight of neighbors, the row itself included, that makes a core.
        weight: A column of `df` with weights of 0 or more.
        min_cluster_size: Clusters with less total weight become noise.
        scratch: A directory that the driver and the executors share. With it, intermediate rows
            are written there, and the run survives a lost executor.
        cluster_col: The name of the new column of cluster ids, in which -1 is noise.
        point_type_col: The name of the new column of "core", "border" or "noise".
        log: Receives the execution path and the duration of each step.
        execution: Size limits that select the execution path. They never change the result.

    Returns:
        Every row of `df` once, in no particular order, with the two new columns.

    Raises:
        ParameterError: An argument is wrong. Raised before any Spark job.
        DataError: An id is null or repeated, a weight is invalid, or a pair has an unknown id or
            a distance that is negative, null or NaN.
    """
    eps = None if eps is None else check_distance("eps", eps, {}, allow_zero=True)
    min_samples = check_count("min_samples", min_samples)
    min_size = 0 if min_cluster_size is None else check_count("min_cluster_size", min_cluster_size)
    graph = read_graph(df, edges, id_col, weight, eps)
    validate_output_names(
        df.columns, {"cluster_col": cluster_col, "point_type_col": point_type_col}
    )
    spark, log, execution = df.sparkSession, log or RunLog(), execution or ExecutionConfig()

    with Materializer(spark, scratch) as materializer, limit_batch_bytes(df):
        with run_step(spark, log, "rank"):
            vertices = rank_ids(graph, id_col, materializer)
        with run_step(spark, log, "pairs"), lift_batch_byte_limit(edges):
            translated = translate_edges(graph, vertices, execution.driver_bytes)
            neighbors = select_neighbors(translated, eps)
            packed = pack_graph(
                neighbors, vertices.rows, vertices.count, graph.weight, execution, materializer
            )
            if packed.invalid_count:
                raise_for_invalid_edges(translated, id_col, packed.invalid_count)
        labeled = cluster_graph(packed, min_samples, min_size, materializer, log)
        return labeled.toDF(*df.columns, cluster_col, point_type_col)
