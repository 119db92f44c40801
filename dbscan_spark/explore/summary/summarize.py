"""`summarize`: one row for each cluster."""

from collections.abc import Sequence
from typing import Any

from dbscan_spark.explore.labelled_arrays import LabelledArrays
from dbscan_spark.explore.source import read_source
from dbscan_spark.explore.summary.array_summary import summarize_arrays
lazy from dbscan_spark.explore.summary.spark_summary import summarize_rows
lazy from dbscan_spark.spark.runtime.materialize import Scratch


def summarize(
    labelled: Any,
    columns: str | Sequence[str] | None = None,
    *,
    labels: Any = None,
    metric: str | None = None,
    weight: Any = None,
    by: Any = None,
    time: Any = None,
    scratch: Scratch = None,
    cluster_col: str = "cluster",
    point_type_col: str | None = "point_type",
) -> Any:
    """Describe each cluster of a clustering. Pass the arguments of that run.

    Args:
        labelled: A result of `dbscan` or `hdbscan`; a pandas, polars or Arrow table with the same
            columns; or, with `labels`, points in memory. Noise and invalid rows are ignored.
        columns: The coordinate columns, or one array or Vector column. Optional with `labels`.
        labels: In memory, the result of `dbscan_array` or `hdbscan_array`, or one label a row.
        metric: The distance metric; None means "euclidean".
        weight: A column of weights; in memory, also an array. Adds `weight`, their total, and
            weights the centroid.
        by: The group columns, which are copied to the summary; in memory, also an array.
        time: A time column; in memory, also an array. Adds `first_time`, `last_time` and
            `duration`.
        scratch: A directory on shared storage for the summary; None keeps it on the executors.
        cluster_col: The column of cluster ids.
        point_type_col: The column of point types. With None, or for a result of `hdbscan`, every
            row of a cluster is core.

    Returns:
        One row per cluster, ordered by id, with `size`, `core_points`, `centroid_*`, `min_*`,
        `max_*`, `radius`, `nearest_*` and, for two coordinates, the convex `hull` as WKT. It is a
        Spark DataFrame if `labelled` is one, and else a pandas DataFrame.
    """
    source = read_source(
        labelled,
        columns,
        labels,
        metric=metric,
        weight=weight,
        by=by,
        time=time,
        cluster_col=cluster_col,
        point_type_col=point_type_col,
    )
    if isinstance(source, LabelledArrays):
        return summarize_arrays(source, cluster_col)
    return summarize_rows(source, time, scratch, cluster_col)
