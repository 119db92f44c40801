"""The steps that `cluster` and `hdbscan` share."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any, ClassVar

import numpy as np
from pyspark.sql import DataFrame

from dbscan_spark.io.read.npy import Arrays
from dbscan_spark.io.read.rows import InputFrame
from dbscan_spark.job.context import CommandContext
from dbscan_spark.job.counts import Counts
from dbscan_spark.job.extras import ReportOutputs
from dbscan_spark.job.input import read_input_arrays
from dbscan_spark.job.models import ModelOutputs
from dbscan_spark.job.record import fill_default_metric, print_dry_run
from dbscan_spark.job.settings import Settings
from dbscan_spark.runlog import Estimate
lazy from dbscan_spark.ml.base_model import CorePointModel

type Options = dict[str, Any]  # the keyword arguments of `dbscan` or `hdbscan`

_SETTINGS_THAT_NEED_SPARK = (
    *("columns", "by", "time", "where", "with_columns", "crs", "dry_run"),
    *("summary", "report", "plot", "save_model", "previous"),
)


class ClusteringCommand(ABC):
    """Reserves every output on construction. A subclass supplies the algorithm."""

    POINT_TYPES: ClassVar[tuple[str, ...]]

    def __init__(self, settings: Settings, cleanup: ExitStack) -> None:
        self.context = context = CommandContext(settings, cleanup)
        context.reserve_output()
        self._reports, self._models = ReportOutputs(context), ModelOutputs(context)

    def run(self) -> None:
        """Cluster the input and publish the outputs."""
        if self._can_skip_spark():
            self._run_in_memory()
        else:
            self._run_on_spark()

    @abstractmethod
    def resolve_options(self, rows: InputFrame) -> tuple[Settings, Options]:
        """Return the settings for the reports, and the options besides `metric` and `scratch`."""

    @abstractmethod
    def plan_rows(self, frame: DataFrame, options: Options) -> Estimate: ...

    @abstractmethod
    def cluster_rows(self, frame: DataFrame, options: Options) -> DataFrame: ...

    @abstractmethod
    def cluster_arrays(self, arrays: Arrays) -> tuple[np.ndarray, Counts, Options]:
        """Return the labels, their counts and the options that were used."""

    @abstractmethod
    def build_model(self, labeled: DataFrame, options: Options) -> CorePointModel:
        """Call the model's `fromLabelled` with `options`."""

    def _run_on_spark(self) -> None:
        context, models = self.context, self._models
        rows = context.read()
        settings, options = self.resolve_options(rows)
        # A metric of None lets the library reject degrees with a distance in metres.
        options |= {"metric": settings.metric, "scratch": context.scratch}
        models.validate_previous(rows.frame, options)
        if settings.dry_run:
            with context.run_step("plan"):
                context.log.estimate = self.plan_rows(rows.frame, options)
            print_dry_run(context.settings, context.log)
            return

        options["log"] = context.log
        labeled = self.cluster_rows(rows.frame, options)
        counts = context.start_count(labeled, self.POINT_TYPES)
        if models.needs_model:
            labeled = models.write_model(self.build_model(labeled, options | models.options))
        self._reports.write_reports(labeled, fill_default_metric(settings))
        context.write_output(rows, labeled)  # last, because a sink with no path cannot be staged
        self._publish(options, counts.result())

    def _can_skip_spark(self) -> bool:
        """From .npy to .npy on one machine, the array function gives the same labels."""
        context, settings = self.context, self.context.settings
        return (
            context.source.format == context.sink.format == "npy"
            and context.session.is_private
            and settings.eps != "auto"
            and (settings.weight is None or settings.weight_file is not None)
            and not any(getattr(settings, name) for name in _SETTINGS_THAT_NEED_SPARK)
        )

    def _run_in_memory(self) -> None:
        context = self.context
        arrays = read_input_arrays(context.source, context.settings, context.session)
        with context.log.step("cluster"):
            labels, counts, options = self.cluster_arrays(arrays)
        counts.validate(context.settings)
        context.write_labels(labels.reshape(arrays.shape))
        self._publish(options, counts)

    def _publish(self, options: Options, counts: Counts) -> None:
        eps: Any = options.get("eps")  # null in the record of `hdbscan`
        self.context.publish(eps, counts)
