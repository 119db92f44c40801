"""`dbscan-spark predict`."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from dbscan_spark.errors import ParameterError
from dbscan_spark.io.formats import get_format
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.job.context import CommandContext
from dbscan_spark.job.counts import PREDICT_POINT_TYPES
from dbscan_spark.job.models import load_model
from dbscan_spark.job.record import print_dry_run
from dbscan_spark.job.settings import Settings


def run(settings: Settings, cleanup: ExitStack) -> None:
    """Score the input and publish the output. `cleanup` unwinds when the command ends."""
    context = CommandContext(settings, cleanup)
    model = load_model(context, settings.model)
    params: dict[str, Any] = {param.name: value for param, value in model.extractParamMap().items()}
    if settings.time and "timeCol" not in params:
        raise ParameterError(f"--time is {settings.time!r}, but an HDBSCAN model has no time")
    is_array = get_format(settings.input, settings.input_format) == "npy"
    model_columns = () if is_array else model.getFeaturesCols() or [model.getFeaturesCol()]
    context.settings = replace(
        settings,
        columns=settings.columns or tuple(model_columns),
        by=settings.by or tuple(model.getGroupCols()),
        time=settings.time or params.get("timeCol"),
        metric=model.getMetric(),
    )
    context.outputs.protect_files(InputFiles.from_path(settings.model, context.session))
    context.reserve_output()
    rows = context.read()
    settings = rows.settings
    model.setParams(
        featuresCols=list(settings.columns),
        groupCols=list(settings.by),
        predictionCol=settings.cluster_col,
        pointTypeCol=settings.point_type_col,
        distanceCol=settings.distance_col,
        handleInvalid=settings.on_invalid,
        scratch=context.scratch,
    )
    if settings.time:
        model.setParams(timeCol=settings.time)
    is_dry_run = bool(settings.dry_run)
    scored = model.score(rows.frame, context.log, eager=not is_dry_run, defer_shuffle=is_dry_run)
    if settings.dry_run:
        print_dry_run(context.settings, context.log)
        return

    counts = context.start_count(scored, PREDICT_POINT_TYPES)
    context.write_output(rows, scored)
    eps: Any = params.get("eps")  # null for an HDBSCAN model
    context.publish(eps, counts.result())
