"""A summary and the data of a plot, from one pass over the labelled rows."""

from pyspark.sql import DataFrame

from dbscan_spark.explore.labelled import LabelledRows
from dbscan_spark.explore.plotting.plot_data import PlotData, open_plot_data
from dbscan_spark.explore.plotting.spark_rows import SparkRows
from dbscan_spark.explore.summary.spark_summary import make_summary_encoder, summarize_segments
from dbscan_spark.spark.runtime.materialize import Scratch


def summarize_with_plot_data(
    source: LabelledRows, time: str | None, scratch: Scratch, cluster_col: str
) -> tuple[DataFrame, PlotData]:
    """Return the results of `summarize_rows` and `collect_plot_data`."""
    rows = SparkRows(source, make_summary_encoder(source))
    with open_plot_data(rows, source.is_latitude_first) as plot_data:
        return summarize_segments(source, rows.segments, time, scratch, cluster_col), plot_data
