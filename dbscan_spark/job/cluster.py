"""`dbscan-spark cluster`."""

from contextlib import ExitStack
from dataclasses import asdict, replace

import numpy as np
from pyspark.sql import DataFrame

from dbscan_spark.errors import ParameterError
from dbscan_spark.io.read.npy import Arrays
from dbscan_spark.io.read.rows import InputFrame
from dbscan_spark.job.clustering import ClusteringCommand, Options
from dbscan_spark.job.counts import CLUSTER_POINT_TYPES, Counts
from dbscan_spark.job.record import fill_default_metric
from dbscan_spark.job.settings import Settings
from dbscan_spark.job.suggest import compute_suggestion
from dbscan_spark.job.values import Amount
from dbscan_spark.runlog import Estimate

# The session imports these in the background while the JVM starts.
lazy from dbscan_spark.api import dbscan, plan_dbscan
lazy from dbscan_spark.array_api import dbscan_array
lazy from dbscan_spark.ml import DBSCANModel


def run(settings: Settings, cleanup: ExitStack) -> None:
    """Cluster the input and publish the outputs. `cleanup` unwinds when the command ends."""
    if settings.eps is None:
        raise ParameterError("--eps is needed: a distance, or auto; suggest-eps helps to choose")
    settings.params(eps=1 if settings.eps == "auto" else None)  # validates before Spark starts
    _DbscanCommand(settings, cleanup).run()


class _DbscanCommand(ClusteringCommand):
    POINT_TYPES = CLUSTER_POINT_TYPES

    def resolve_options(self, rows: InputFrame) -> tuple[Settings, Options]:
        settings = rows.settings
        if settings.eps == "auto":
            settings = replace(settings, eps=Amount(compute_suggestion(self.context, rows).eps))
            print(f"eps auto: {settings.params().eps:g}")
        names = {"cluster_col": settings.cluster_col, "point_type_col": settings.point_type_col}
        return settings, settings.point_columns() | asdict(settings.params()) | names

    def plan_rows(self, frame: DataFrame, options: Options) -> Estimate:
        return plan_dbscan(frame, **options)

    def cluster_rows(self, frame: DataFrame, options: Options) -> DataFrame:
        return dbscan(frame, **options)

    def cluster_arrays(self, arrays: Arrays) -> tuple[np.ndarray, Counts, Options]:
        options = asdict(fill_default_metric(self.context.settings).params())
        labels, is_core = dbscan_array(arrays.points, weight=arrays.weight, **options)
        return labels, Counts.from_arrays(labels, is_core), options

    def build_model(self, labeled: DataFrame, options: Options) -> DBSCANModel:
        return DBSCANModel.fromLabelled(labeled, **options)
