"""Step 3, which clusters each tile alone in a pandas UDF, and the loop over steps 1 to 3."""

from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.errors import DbscanError, Option
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.features.features import Features
from dbscan_spark.spark.fit.partition import choose_row_codec, encode_rows, shuffle_to_tasks
from dbscan_spark.spark.fit.plan import ExecutionPlan, plan_features
from dbscan_spark.spark.fit.task import ClusteringTask, TileFunction
from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.message_codec import collect_messages
from dbscan_spark.spark.runtime.row_codec import RowCodec
from dbscan_spark.spark.runtime.steps import run_step
from dbscan_spark.spark.runtime.udf import call_pandas_udf
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.messages import Message, TaskReport, TileCounts, gather

_PLANNING_ATTEMPTS = 3
_RESULT_SCHEMA = T.StructType([T.StructField("local_label", T.LongType())])
# The merge may read the messages again, and the rows of more tasks than this may be on disk.
_MAX_RESCANNED_TASKS = 16


@dataclass(frozen=True)
class ClusteredTiles:
    rows: DataFrame  # c0, c1, ... and `local_label`; see `tiling.labels`
    materialized: DataFrame  # what `rows` reads
    messages: DataFrame  # all that the tasks sent
    collected: list[Message]  # their summaries, and every message of the tasks that sent little
    plan: ExecutionPlan
    codec: RowCodec

    @property
    def tile_rows(self) -> list[int]:
        counts = gather(self.collected, TileCounts)
        return [] if counts is None else counts.row_count[counts.tile.argsort()].tolist()

    def sum_reports(self, field: str) -> int:
        """Add up one field of `TaskReport` over the tasks."""
        reports = gather(self.collected, TaskReport)
        return 0 if reports is None else int(reports.columns[field].sum())

    def rebind(self, features: Features) -> Features:
        """Return `features` over the materialized rows, which unlike the input cannot change."""
        return replace(features, rows=self.rows.drop("local_label"))


def plan_and_cluster(
    features: Features,
    config: ClusteringConfig,
    tile_function: TileFunction | None = None,
    *,
    on_invalid: str,
    max_tile_points: int | None,
    execution: ExecutionConfig,
    materializer: Materializer,
    log: RunLog,
) -> ClusteredTiles:
    """Run steps 1 to 3, and again if a task receives too many points.

    Without `tile_function`, each tile runs DBSCAN, and the plan may select the block filter.
    """
    spark = features.rows.sparkSession
    for _ in range(_PLANNING_ATTEMPTS):
        with run_step(spark, log, "plan"):
            features, plan = plan_features(
                features, config, max_tile_points, execution, allow_blocks=tile_function is None
            )
            log.record_estimate(plan.estimate)
        with run_step(spark, log, "cluster"):
            codec = choose_row_codec(features, plan.estimate.rows, execution)
            partitioned = shuffle_to_tasks(encode_rows(codec, config, plan, materializer), plan)
            task = ClusteringTask(config, plan, tile_function)
            clustered = _cluster_tiles(partitioned, codec, task, materializer)
            if on_invalid == "error" and clustered.sum_reports("invalid_count"):
                clustered.rebind(features).raise_for_invalid_rows()
        if not clustered.sum_reports("overflowed"):
            break
        features = clustered.rebind(features)  # the input differed from its sample
    else:
        raise DbscanError(
            t"A task received more than twice its capacity of {plan.capacity:,} points in "
            t"{_PLANNING_ATTEMPTS} planning attempts. Set {Option('max_tile_points')} below "
            t"{plan.estimate.largest_tile:,}"
        )
    log.path.row_codec, log.path.materialization = codec.name, materializer.storage
    return clustered


def _cluster_tiles(
    partitioned: DataFrame, codec: RowCodec, task: ClusteringTask, materializer: Materializer
) -> ClusteredTiles:
    """In: the encoded rows, with one partition for each task."""
    applied = codec.run_task(partitioned, task, _RESULT_SCHEMA, call_pandas_udf)
    materialized = materializer.materialize(applied, codec.tune_encoding())
    messages = materialized.select(F.inline("messages"))
    if task.plan.task_count > _MAX_RESCANNED_TASKS:
        messages = materializer.materialize(messages)
    collected = collect_messages(messages.where("for_driver"))
    rows = codec.decode(materialized, _RESULT_SCHEMA)
    return ClusteredTiles(rows, materialized, messages, collected, task.plan, codec)
