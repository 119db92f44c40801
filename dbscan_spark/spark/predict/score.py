"""The two tasks that score rows. Each yields RESULT_SCHEMA; see `tiling.predict`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from dbscan_spark.spark.features.points import read_points
from dbscan_spark.spark.fit.plan import ExecutionPlan
from dbscan_spark.spark.predict.core_points import SharedCores, read_cores
from dbscan_spark.spark.runtime.point_task import TaskInputs, TaskOutputs
from dbscan_spark.spark.runtime.spill import SpillBuffer
from dbscan_spark.tiling.batch import InputPoints, rebatch
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import INVALID, UNRESOLVED
from dbscan_spark.tiling.messages import Message, ModelCores
from dbscan_spark.tiling.predict import (
    Predictions,
    choose_batch_sizes,
    find_resolved,
    predict_clusters,
    route_cores,
)

RESULT_SCHEMA = T.StructType().add("cluster", T.LongType()).add("distance", T.DoubleType())

_BATCH_VALUES = 1 << 20
_MAX_OVERFILL = 1.25  # a tile slightly over its capacity is still scored in one call


def score_with_all_cores(
    config: ClusteringConfig, dimensions: int, broadcast: SharedCores, inputs: TaskInputs
) -> TaskOutputs:
    cores = broadcast.value
    # The core points are indexed again with each batch, so a batch should not be much smaller.
    batch_rows = max(_BATCH_VALUES // (dimensions + 1), sum(map(len, cores)) // 2)
    for points in rebatch((read_points(batch, dimensions) for batch in inputs), batch_rows):
        yield _to_result_batch(config, predict_clusters(config, points, cores))


def score_with_routed_cores(
    config: ClusteringConfig, plan: ExecutionPlan, with_halo: bool, inputs: TaskInputs
) -> TaskOutputs:
    """Without a halo, a row whose nearest core may be in another tile gets UNRESOLVED."""
    # Points and cores arrive mixed, and the plan only estimates how many there are.
    with SpillBuffer[InputPoints]() as all_points, SpillBuffer[ModelCores]() as cores:
        for batch in inputs:
            if isinstance(batch, ModelCores):
                cores.add(batch)
            else:
                all_points.add(read_points(batch, plan.estimate.dimensions))
        capacity = int(plan.capacity * _MAX_OVERFILL)
        point_rows, core_rows = choose_batch_sizes(all_points.row_count, cores.row_count, capacity)
        for points in rebatch(all_points, point_rows):
            predictions = predict_clusters(config, points, rebatch(cores, core_rows))
            if not with_halo:
                rows = np.flatnonzero(predictions.cluster != INVALID)
                distance = predictions.distance[rows]
                is_resolved = find_resolved(config, plan.tree, points.take(rows), distance)
                predictions.cluster[rows[~is_resolved]] = UNRESOLVED
            yield _to_result_batch(config, predictions)


def send_cores(
    config: ClusteringConfig,
    plan: ExecutionPlan,
    with_halo: bool,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[Message]:
    """Address batches of `CorePoints.select_cores` to the tasks that need them."""
    dimensions = plan.estimate.dimensions
    all_cores = (read_cores(batch, dimensions) for batch in batches)
    for cores in rebatch(all_cores, _BATCH_VALUES // (dimensions + 2)):
        yield from route_cores(config, plan.tree, plan.task_of_tile, cores, with_halo=with_halo)


def _to_result_batch(config: ClusteringConfig, predictions: Predictions) -> pa.RecordBatch:
    distance = config.space.to_metric_unit(predictions.distance)
    return pa.record_batch({"cluster": predictions.cluster, "distance": distance})
