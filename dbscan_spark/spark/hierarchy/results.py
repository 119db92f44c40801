"""Shuffle the stored rows together with their tiles' results, and add those as columns."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.hierarchy.messages import RowResults
from dbscan_spark.spark.fit.partition import shuffle_to_tasks
from dbscan_spark.spark.hierarchy.forest import SparkForest
from dbscan_spark.spark.runtime.point_task import TaskInputs, TaskOutputs
from dbscan_spark.spark.runtime.udf import call_arrow_udf
from dbscan_spark.tiling.labels import FLAG_BITS, INVALID, get_tile

_RESULT_SCHEMA = T.StructType(
    [
        T.StructField(name, T.LongType() if name == "cluster" else T.DoubleType())
        for name in RowResults.RESULT_NAMES
    ]
)


def attach_results(spark_forest: SparkForest) -> DataFrame:
    """Out: c0, c1, ... and the columns of RowResults, which are null for an invalid row."""
    _, runner, tiles = spark_forest
    vertex = F.shiftright("local_label", FLAG_BITS)
    codec = replace(tiles.codec, rows=tiles.rows, point_columns={"vertex": vertex})
    encoded = codec.encode(_find_tiles if runner.plan.tree.tile_count > 1 else None)
    if (results := runner.select_messages([RowResults])) is not None:
        encoded = encoded.unionByName(results.drop("for_driver"), allowMissingColumns=True)
    call_udf = partial(call_arrow_udf, reads_whole_partition=True)
    shuffled = shuffle_to_tasks(encoded, runner.plan)
    applied = codec.run_task(shuffled, _look_up_results, _RESULT_SCHEMA, call_udf)
    materialized = runner.materializer.materialize(applied, codec.tune_encoding())
    rows = codec.decode(runner.materializer.retain(materialized), _RESULT_SCHEMA)
    is_valid = F.col("cluster") != INVALID
    return rows.withColumns({name: F.when(is_valid, F.col(name)) for name in _RESULT_SCHEMA.names})


def _find_tiles(batch: pa.RecordBatch, _: np.random.Generator) -> np.ndarray:
    return get_tile(batch["vertex"].to_numpy()).clip(min=0).astype(np.int32)


def _look_up_results(inputs: TaskInputs) -> TaskOutputs:
    invalid_result = RowResults(
        vertex=np.array([INVALID]),
        cluster=np.array([INVALID]),
        probability=np.zeros(1),
        outlier_score=np.zeros(1),
        core_distance=np.zeros(1),
    )
    parts, vertex_batches = [invalid_result], []
    for item in inputs:
        if isinstance(item, RowResults):
            parts.append(item)
        elif isinstance(item, pa.RecordBatch):
            vertex_batches.append(np.array(item["vertex"], np.int64))
    results = RowResults.concat(sorted(parts, key=lambda part: part.vertex[0]))
    del parts
    for vertices in vertex_batches:
        entries = results.vertex.searchsorted(vertices)
        yield pa.record_batch({n: results.columns[n].take(entries) for n in _RESULT_SCHEMA.names})
