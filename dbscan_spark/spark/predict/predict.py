"""Validate rows against a model's core points, and choose how the two are brought together."""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.errors import DataError, ParameterError
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.kernel.blocks.index import supports_blocks
from dbscan_spark.kernel.grid import MAX_GRID_DIMENSIONS
from dbscan_spark.metrics import describe_invalid_causes
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.features.features import MAX_SCALAR_DIMENSIONS, Features
from dbscan_spark.spark.features.points import select_points
from dbscan_spark.spark.fit.partition import choose_row_codec, encode_rows, shuffle_to_tasks
from dbscan_spark.spark.fit.plan import ExecutionPlan, plan_tasks
from dbscan_spark.spark.predict.core_points import CorePoints
from dbscan_spark.spark.predict.score import (
    RESULT_SCHEMA,
    score_with_all_cores,
    score_with_routed_cores,
    send_cores,
)
from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.message_codec import map_to_messages
from dbscan_spark.spark.runtime.private_api import may_call_python, run_shuffles
from dbscan_spark.spark.runtime.row_codec import RowCodec
from dbscan_spark.spark.runtime.session import get_spark_context
from dbscan_spark.spark.runtime.udf import call_arrow_udf
from dbscan_spark.tiling.labels import INVALID, NOISE, UNRESOLVED, UNSEEN

_MAX_ONE_PASS_HALO = 2  # copies of each core point, beyond which two passes are cheaper
_HIGH_DIMENSIONAL_BROADCAST_FACTOR = 4  # tiles would copy every core point to every task anyway


def predict_rows(
    features: Features,
    cores: CorePoints,
    materializer: Materializer,
    *,
    on_invalid: str,
    max_tile_points: int | None = None,
    allow_disjoint_times: bool = False,
    with_distance: bool = True,
    eager: bool = False,
    defer_shuffle: bool = False,
    log: RunLog | None = None,
    execution: ExecutionConfig | None = None,
) -> DataFrame:
    """Out: c0, c1, ..., `cluster`: bigint, `point_type`, and `distance` if `with_distance`.

    The rows are scored lazily unless `eager`. They may be shuffled now unless `defer_shuffle`.
    """
    log, execution = log or RunLog(), execution or ExecutionConfig()
    cores.check_comparable(features)
    features = cores.align_time(replace(features, dimensions=cores.dimensions))
    broadcast_limit = execution.broadcast_model_bytes
    if supports_blocks(cores.config.space, cores.dimensions):
        broadcast_limit *= _HIGH_DIMENSIONAL_BROADCAST_FACTOR
    can_broadcast = cores.memory_bytes <= broadcast_limit
    if not features.rows.isStreaming:
        row_count = _count_and_validate(features, cores, on_invalid, allow_disjoint_times)
        can_broadcast &= cores.row_count <= (max_tile_points or math.inf)
    elif can_broadcast:
        row_count = 0
        if not features.scalars:
            is_complete = F.array_size(features.vector) == cores.dimensions
            features = replace(features, vector=F.when(is_complete, features.vector))
    else:
        raise ParameterError(
            f"a stream takes a model of up to {broadcast_limit / 2**20:.0f} MB, and "
            f"this one has {cores.count:,} core points in {cores.memory_bytes / 2**20:,.0f} MB; "
            "call transform inside foreachBatch"
        )

    result_schema = RESULT_SCHEMA if with_distance else T.StructType([RESULT_SCHEMA["cluster"]])

    def finish(codec: RowCodec, applied: DataFrame, *, materialize: bool) -> DataFrame:
        if materialize:
            applied = materializer.retain(materializer.materialize(applied))
        return codec.decode(applied, result_schema)

    # Rows that are neither shuffled nor materialized gain nothing from packing.
    codec = choose_row_codec(features, row_count if eager or not can_broadcast else 0, execution)
    log.path.row_codec = codec.name
    if can_broadcast:
        log.path.scoring = "broadcast"
        task = partial(score_with_all_cores, cores.config, cores.dimensions, cores.broadcast)
        # Under a join, Spark derives a constraint from a deterministic UDF for each subset of its
        # input columns, which exhausts the driver's memory if there are dozens.
        has_many_columns = len(features.scalars or ()) > MAX_SCALAR_DIMENSIONS
        call_udf = partial(call_arrow_udf, reads_whole_partition=has_many_columns)
        applied = codec.run_task(codec.encode(None), task, RESULT_SCHEMA, call_udf)
        return _decode_predictions(finish(codec, applied, materialize=eager), features, on_invalid)

    # A tile must hold both the rows and the core points.
    points = select_points(features).unionByName(cores.select_cores().drop("cluster"))
    point_count = row_count + cores.row_count
    plan = plan_tasks(
        points, cores.dimensions, point_count, cores.config, max_tile_points, execution
    )
    log.record_estimate(plan.estimate)
    score_tiles = partial(_score_tiles, cores, materializer, defer_shuffle)
    # High-dimensional points are seldom nearer to a core point than to every split.
    if plan.tree.halo_overhead <= _MAX_ONE_PASS_HALO or cores.dimensions > MAX_GRID_DIMENSIONS:
        log.path.scoring = "tiled"
        applied = score_tiles(codec, plan, with_halo=True)
        return _decode_predictions(finish(codec, applied, materialize=eager), features, on_invalid)

    log.path.scoring = "two_pass"
    applied = score_tiles(codec, plan, with_halo=False)
    first_pass, is_unresolved = (
        finish(codec, applied, materialize=True),
        F.col("cluster") == UNRESOLVED,
    )
    unresolved = first_pass.where(is_unresolved).drop(*RESULT_SCHEMA.names)
    codec = choose_row_codec(replace(features, rows=unresolved), row_count, execution)
    # Tiles that share a task share a copy of each core point, which keeps the copies linear.
    plan = plan.coalesce_tasks(math.ceil(plan.tree.halo_overhead))
    applied = score_tiles(codec, plan, with_halo=True)
    scored = first_pass.where(~is_unresolved).union(finish(codec, applied, materialize=eager))
    return _decode_predictions(scored, features, on_invalid)


def _score_tiles(
    cores: CorePoints,
    materializer: Materializer,
    defer_shuffle: bool,
    codec: RowCodec,
    plan: ExecutionPlan,
    *,
    with_halo: bool,
) -> DataFrame:
    """Shuffle the encoded rows together with messages of core points, and score them."""
    encoded = materializer.retain(encode_rows(codec, cores.config, plan, materializer))
    send = partial(send_cores, cores.config, plan, with_halo)
    messages = map_to_messages(cores.select_cores(), send, plan.execution.message_bytes)
    combined = encoded.unionByName(messages.drop("for_driver"), allowMissingColumns=True)
    shuffled = shuffle_to_tasks(combined, plan)
    # The context is local to this thread, so it could not apply within the user's action.
    if not defer_shuffle and _has_short_rows(cores) and (context := codec.tune_encoding()):
        with context:
            shuffled = run_shuffles(shuffled)
    task = partial(score_with_routed_cores, cores.config, plan, with_halo)
    call_udf = partial(call_arrow_udf, reads_whole_partition=True)
    return codec.run_task(shuffled, task, RESULT_SCHEMA, call_udf)


def _has_short_rows(cores: CorePoints) -> bool:
    """Return whether `cores`, of few dimensions, are known to need no byte limit on a batch."""
    if get_spark_context(cores.points.sparkSession) is None:
        return False
    keys = [] if cores.groups is None else cores.groups.schema.fields
    has_short_keys = all(isinstance(key.dataType, T.NumericType) for key in keys)
    return has_short_keys and not may_call_python(cores.points)


def _count_and_validate(
    features: Features, cores: CorePoints, on_invalid: str, allow_disjoint_times: bool
) -> int:
    """Return the row count. One Spark job, which reads only the columns that could be rejected."""
    statistics = {"row_count": F.count("*")}
    if on_invalid == "error":
        statistics["has_invalid"] = F.max(~features.is_valid())
    if not features.scalars:
        size = F.array_size(features.vector)
        statistics["wrong_size"] = F.max(F.when(size != features.dimensions, size))
    if features.raw_time is not None:
        time = F.when(~F.isnan(features.raw_time), features.raw_time)
        statistics |= {"earliest": F.min(time), "latest": F.max(time)}
    values = dict(
        zip(statistics, features.rows.agg(*statistics.values()).collect()[0], strict=True)
    )
    if (wrong_size := values.get("wrong_size")) is not None:
        raise DataError(
            f"the model has {features.dimensions} coordinates, but column "
            f"{features.columns[0]!r} has a row of {wrong_size}"
        )
    if values.get("has_invalid"):
        features.raise_for_invalid_rows()
    if not allow_disjoint_times and cores.time_range and values["earliest"] is not None:
        _check_times_overlap(cores, values["earliest"], values["latest"])
    return int(values["row_count"])


def _check_times_overlap(cores: CorePoints, earliest: float, latest: float) -> None:
    def format_range(*times: float) -> str:
        if cores.time_is_timestamp:
            epoch = datetime.fromtimestamp(0, UTC)
            return " to ".join(str(epoch + timedelta(microseconds=time)) for time in times)
        return " to ".join(map(str, times))

    assert cores.time_range
    gap = max(earliest - cores.time_range[1], cores.time_range[0] - latest)
    rounding = 2 * math.ulp(max(map(abs, cores.time_range)))
    if gap > (cores.config.space.time_radius or 0) + rounding:
        raise DataError(
            f"the model's core points have times from {format_range(*cores.time_range)}, and the "
            f"rows from {format_range(earliest, latest)}, so every row would be noise. To match "
            "rows by location alone, fit a model without a time column"
        )


def _decode_predictions(scored: DataFrame, features: Features, on_invalid: str) -> DataFrame:
    invalid_cluster, invalid_type = "NULL", "'invalid'"
    if on_invalid == "error":  # for a stream, or an input that has changed since it was validated
        causes = describe_invalid_causes(features.metric, False, features.time is not None)
        causes += " or the wrong number of coordinates" * (not features.scalars)
        advice = 'Filter such rows, or set handleInvalid="keep" to mark them invalid'
        invalid_cluster = invalid_type = f"raise_error('a row has {causes}. {advice}')"
    return scored.selectExpr(
        *features.rows.columns,
        f"IF(cluster = {INVALID}, {invalid_cluster}, greatest(cluster, {NOISE})) AS cluster",
        f"CASE cluster WHEN {INVALID} THEN {invalid_type} WHEN {UNSEEN} THEN 'unseen' "
        f"WHEN {NOISE} THEN 'noise' ELSE 'member' END AS point_type",
        *["IF(cluster >= 0, distance, NULL) AS distance"] * ("distance" in scored.columns),
    )
