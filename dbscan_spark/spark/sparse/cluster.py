"""The steps of `dbscan` for sparse vectors.

A row's vertex is its rank by coordinates, so the graph's rules for ids and ties are `dbscan`'s.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
lazy from scipy.sparse import csr_array

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.kernel.sparse_scan import SparseScanner
from dbscan_spark.params import Params
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.features.points import get_point_columns, read_points
from dbscan_spark.spark.graph.clusters import cluster_graph
from dbscan_spark.spark.graph.pairs import pack_graph
from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.steps import run_step
from dbscan_spark.spark.runtime.udf import map_batches
from dbscan_spark.spark.sparse.plan import plan_sparse_tiles
from dbscan_spark.spark.sparse.vectors import SparseVectors
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.sparse import index_sparse_points

_PAIRS_SCHEMA = "source INT, target INT, distance DOUBLE"


def cluster_sparse_vectors(
    vectors: SparseVectors,
    config: ClusteringConfig,
    params: Params,
    execution: ExecutionConfig,
    materializer: Materializer,
    log: RunLog,
) -> DataFrame:
    """Out: c0, c1, ..., `cluster`: bigint, `point_type`."""
    features, spark = vectors.features, vectors.features.rows.sparkSession
    with run_step(spark, log, "plan"):
        rows = materializer.materialize(vectors.rank_rows())
        features = replace(features, rows=rows)
        plan = plan_sparse_tiles(vectors, rows, params.max_tile_points, execution)
        log.record_estimate(plan.estimate)
        if params.on_invalid == "error" and plan.valid_count < plan.estimate.rows:
            features.raise_for_invalid_rows()
        if features.time_is_integer:
            features, _ = features.infer_dimensions()  # which also centers the time
    with run_step(spark, log, "cluster"):
        columns = get_point_columns(features) | {
            "indices": vectors.indices,
            "values": vectors.values,
            "vertex": F.col("vertex").cast("int"),
        }
        valid_rows = rows.where(F.col("vertex") < plan.valid_count)
        points = valid_rows.select(*(column.alias(name) for name, column in columns.items()))
        find_pairs = partial(_find_pairs, config, plan.estimate.dimensions)
        pairs = map_batches(plan.copy_to_tasks(points), find_pairs, _PAIRS_SCHEMA)
        graph = pack_graph(pairs, rows, plan.valid_count, features.weight, execution, materializer)
    min_cluster_size = config.min_cluster_size or 0
    labeled = cluster_graph(graph, config.min_samples, min_cluster_size, materializer, log)
    return labeled.drop("group")


def _find_pairs(
    config: ClusteringConfig, dimensions: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Compare the query rows of one task with its indexed rows."""
    if not (parts := list(batches)):
        return
    # Sorted, so that each attempt of a task finds the same pairs.
    order = [("is_query", "descending"), ("vertex", "ascending")]
    batch = pa.concat_batches(parts).sort_by(order)
    parts.clear()
    indices, values = batch["indices"], batch["values"]
    arrays = values.flatten(), indices.flatten(), indices.offsets
    matrix = csr_array(tuple(array.to_numpy() for array in arrays), (len(batch), dimensions))
    query_count, vertex = batch["is_query"].true_count, batch["vertex"].to_numpy()
    points = read_points(batch, 1)
    index, weight = index_sparse_points(config, matrix, points, batch["is_indexed"].false_count)
    scanner = SparseScanner(index, weight, config.core_threshold)
    for source, target, distance in scanner.find_pairs(0, query_count):
        yield pa.record_batch(
            {"source": vertex[source], "target": vertex[target], "distance": distance}
        )
