"""`dbscan-spark suggest-eps`."""

import logging
from contextlib import ExitStack
from dataclasses import replace

lazy import pandas as pd

from dbscan_spark.io.read.rows import InputFrame
from dbscan_spark.job.context import CommandContext
from dbscan_spark.job.extras import reserve_plot
from dbscan_spark.job.settings import Settings
lazy from dbscan_spark.explore.eps.suggest import suggest_eps
lazy from dbscan_spark.explore.eps.suggestion import Suggestion, list_sweep_values
lazy from dbscan_spark.hdbscan_api import sweep_eps
lazy from dbscan_spark.kernel.grid import MAX_GRID_DIMENSIONS


def run(settings: Settings, cleanup: ExitStack) -> None:
    """Print a suggested eps and publish any --plot. `cleanup` unwinds when the command ends."""
    settings.params(eps=1)  # validates before Spark starts
    context = CommandContext(settings, cleanup)
    plot = reserve_plot(context)
    rows = context.read()
    suggestion = _suggest_eps(context, rows)
    # `sweep_eps` has no `time`, and in many dimensions its cost is quadratic.
    can_sweep = settings.time is None and suggestion.dimensions <= MAX_GRID_DIMENSIONS
    if suggestion.sweep is None and can_sweep:
        suggestion = replace(suggestion, sweep=_sweep_rows(context, rows, suggestion))
    if plot:
        plot.write_file(suggestion.plot)
        context.outputs.publish()
    print(suggestion)


def compute_suggestion(context: CommandContext, rows: InputFrame) -> Suggestion:
    """Return the suggestion for `--eps auto`, and print its warning."""
    suggestion = _suggest_eps(context, rows)
    if suggestion.warning:
        logging.getLogger("dbscan_spark").warning("--eps auto: %s", suggestion.warning)
    return suggestion


def _sweep_rows(context: CommandContext, rows: InputFrame, suggestion: Suggestion) -> pd.DataFrame:
    columns = rows.settings.point_columns()
    columns.pop("time", None)
    return sweep_eps(
        rows.frame,
        **columns,
        eps_values=list_sweep_values(suggestion.eps, suggestion.metric),
        min_samples=suggestion.min_samples,
        metric=suggestion.metric,
        on_invalid=rows.settings.on_invalid,
        log=context.log,
    )


def _suggest_eps(context: CommandContext, rows: InputFrame) -> Suggestion:
    settings = rows.settings
    with context.run_step("suggest eps"):
        return suggest_eps(
            rows.frame,
            **settings.point_columns(),
            min_samples=settings.params(eps=1).min_samples,
            metric=settings.metric,
            time_eps=settings.params(eps=1).time_eps,
            on_invalid=settings.on_invalid,
        )
