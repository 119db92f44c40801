"""Exact DBSCAN for Spark DataFrames and NumPy arrays."""

from dbscan_spark.errors import DataError, DbscanError, ParameterError
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.runlog import Estimate, RunLog

# Lazy, so that the array functions never import PySpark.
lazy from dbscan_spark.api import dbscan, plan_dbscan
lazy from dbscan_spark.array_api import dbscan_array
lazy from dbscan_spark.explore.eps.suggest import suggest_eps
lazy from dbscan_spark.explore.eps.suggestion import Suggestion
lazy from dbscan_spark.explore.plotting.eps_plot import plot_sweep
lazy from dbscan_spark.explore.plotting.plot import plot_clusters
lazy from dbscan_spark.explore.summary.summarize import summarize
lazy from dbscan_spark.graph_api import dbscan_graph
lazy from dbscan_spark.hdbscan_api import hdbscan, sweep_eps
lazy from dbscan_spark.hdbscan_array_api import HdbscanResult, hdbscan_array

__all__ = [
    "DataError",
    "DbscanError",
    "Estimate",
    "ExecutionConfig",
    "HdbscanResult",
    "ParameterError",
    "RunLog",
    "Suggestion",
    "dbscan",
    "dbscan_array",
    "dbscan_graph",
    "hdbscan",
    "hdbscan_array",
    "plan_dbscan",
    "plot_clusters",
    "plot_sweep",
    "suggest_eps",
    "summarize",
    "sweep_eps",
]
