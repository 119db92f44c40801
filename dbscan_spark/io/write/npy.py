"""Labels in NumPy's .npy format, as `dbscan_array` returns them: -1 is noise and -2 invalid."""

from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.array_input import INVALID_LABEL
from dbscan_spark.errors import ParameterError
from dbscan_spark.io.read.npy import MAX_VALUES
from dbscan_spark.io.read.options import ROW
from dbscan_spark.spark.features.columns import quote_name


def collect_labels(labeled: DataFrame, cluster_col: str) -> np.ndarray:
    """Return the column `cluster_col` of `labeled` as int64, in the input's order."""
    if (row_count := labeled.count()) > MAX_VALUES:
        raise ParameterError(
            f"there are {row_count:,} rows, and the limit for .npy is {MAX_VALUES:,}; write Parquet"
        )
    label = F.coalesce(F.col(quote_name(cluster_col)), F.lit(INVALID_LABEL))
    return np.asarray(labeled.orderBy(ROW).select(label).toArrow().column(0), np.int64)


def save_labels(labels: np.ndarray, path: Path) -> None:
    """Write `labels` to exactly `path`; `np.save` would append an extension to a file name."""
    with path.open("wb") as file:
        np.save(file, labels, allow_pickle=False)
