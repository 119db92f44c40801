"""Read a clustering from a Spark DataFrame or from memory. Only the former imports PySpark."""

from typing import Any

from dbscan_spark.array_input import is_spark_frame
from dbscan_spark.errors import ParameterError
from dbscan_spark.explore.labelled_arrays import LabelledArrays, read_labelled_arrays
lazy from dbscan_spark.explore.labelled import LabelledRows, read_labelled


def read_source(
    labelled: Any, columns: Any, labels: Any, **options: Any
) -> LabelledArrays | LabelledRows:
    """`options` are the keyword arguments of `read_labelled`."""
    if not is_spark_frame(labelled, columns):
        return read_labelled_arrays(labelled, columns, labels, **options)
    if labels is not None:
        raise ParameterError("labels is for points in memory; for a DataFrame, set cluster_col")
    return read_labelled(labelled, columns, **options)
