"""`dbscan-spark hdbscan`."""

from contextlib import ExitStack
from dataclasses import replace
from inspect import signature

import numpy as np
from pyspark.sql import DataFrame

from dbscan_spark.errors import ParameterError
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.hierarchy.config import HdbscanParams
from dbscan_spark.io.read.npy import Arrays
from dbscan_spark.io.read.rows import InputFrame
from dbscan_spark.job.clustering import ClusteringCommand, Options
from dbscan_spark.job.counts import HDBSCAN_POINT_TYPES, Counts
from dbscan_spark.job.settings import Settings
from dbscan_spark.params import Quantity
from dbscan_spark.runlog import Estimate
from dbscan_spark.spark.features.columns import find_column_indexes
lazy from dbscan_spark.hdbscan_api import hdbscan
lazy from dbscan_spark.hdbscan_array_api import hdbscan_array
lazy from dbscan_spark.ml import HDBSCANModel
lazy from dbscan_spark.spark.features.features import read_features
lazy from dbscan_spark.spark.fit.plan import plan_features

_OUTPUT_OPTIONS = ("cluster_col", "probability_col", "outlier_score_col", "core_distance_col")
_PARAM_NAMES = list(signature(HdbscanParams).parameters)


def run(settings: Settings, cleanup: ExitStack) -> None:
    """Cluster the input and publish the outputs. `cleanup` unwinds when the command ends."""
    params = HdbscanParams(**_get_param_options(settings))  # validates before Spark starts
    if not isinstance(params.cluster_selection_epsilon, Quantity):  # valid if the input has a CRS
        params.check_units(())  # `hdbscan` repeats it with the resolved column names
    sizes: Options = {  # so that the run record has their defaults
        "min_cluster_size": params.min_cluster_size,
        "min_samples": params.forest.min_samples,
    }
    _HdbscanCommand(replace(settings, **sizes), cleanup).run()


def _get_param_options(settings: Settings) -> Options:
    """Return the arguments of `HdbscanParams` that have a value."""
    options = {name: getattr(settings, name) for name in _PARAM_NAMES}
    if epsilon := settings.cluster_selection_epsilon:
        options["cluster_selection_epsilon"] = epsilon.value
    return {name: value for name, value in options.items() if value is not None}


class _HdbscanCommand(ClusteringCommand):
    POINT_TYPES = HDBSCAN_POINT_TYPES

    def resolve_options(self, rows: InputFrame) -> tuple[Settings, Options]:
        settings = rows.settings
        for name in settings.partition_by:
            if not find_column_indexes([*rows.frame.columns, settings.cluster_col], name):
                raise ParameterError(f"--partition-by: there is no column {name!r}")
        options = settings.point_columns() | _get_param_options(settings)
        del options["time"]
        options |= {name: getattr(settings, name) for name in _OUTPUT_OPTIONS}
        # An input column named point_type does not describe this result.
        report_settings: Options = {"point_type_col": None}
        return replace(settings, **report_settings), options

    def plan_rows(self, frame: DataFrame, options: Options) -> Estimate:
        params = HdbscanParams(**{name: options[name] for name in _PARAM_NAMES if name in options})
        names = {name: options[name] for name in ("columns", "metric", "weight", "by")}
        features, forest = read_features(frame, **names), params.forest
        params.check_units(features.columns)
        _, plan = plan_features(
            features, forest.tiling_config, forest.max_tile_points, ExecutionConfig()
        )
        return plan.estimate

    def cluster_rows(self, frame: DataFrame, options: Options) -> DataFrame:
        return hdbscan(frame, **options)

    def cluster_arrays(self, arrays: Arrays) -> tuple[np.ndarray, Counts, Options]:
        options = _get_param_options(self.context.settings)
        labels = hdbscan_array(arrays.points, weight=arrays.weight, **options).labels
        return labels, Counts.from_arrays(labels), options

    def build_model(self, labeled: DataFrame, options: Options) -> HDBSCANModel:
        return HDBSCANModel.fromLabelled(labeled, **options)
