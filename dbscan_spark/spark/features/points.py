"""The *point columns*, in which features travel to Python and are read as `InputPoints`."""

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dbscan_spark.spark.features.features import MAX_SCALAR_DIMENSIONS, Features
from dbscan_spark.spark.features.geometry import ENCODED_AXES, decode_points
from dbscan_spark.tiling.batch import InputPoints


def add_group_column(features: Features) -> DataFrame:
    """Return the rows, plus `group`: binary if there are groups.

    The key is computed once, before any shuffle, because a collated one needs its own.
    """
    rows = features.rows
    return rows if features.group is None else rows.withColumn("group", features.group)


def get_point_columns(features: Features, *, with_hash: bool = False) -> dict[str, Column]:
    """Return expressions over `add_group_column(features)`, under the names of `read_points`."""
    columns = {f"x{axis}": column for axis, column in enumerate(features.get_coordinate_columns())}
    columns = features.encoded or columns
    optional = {"time": features.time, "weight": features.weight}
    if features.group is not None:
        optional["group"] = F.col("group")
        if with_hash:  # 53 bits, which a double holds exactly
            optional["group_hash"] = F.shiftrightunsigned(F.xxhash64("group"), 11).cast("double")
    return columns | {name: column for name, column in optional.items() if column is not None}


def select_points(features: Features, **other_columns: Column) -> DataFrame:
    """Return the point columns, with any group hash, and `other_columns`."""
    columns = get_point_columns(features, with_hash=True) | other_columns
    return add_group_column(features).select(*(c.alias(name) for name, c in columns.items()))


def read_points(batch: pa.RecordBatch, dimensions: int) -> InputPoints:
    """Read the point columns that `batch` has, and any `tile`. Nulls become NaN."""
    names = batch.schema.names
    coordinates = np.empty((len(batch), dimensions + ("time" in names)))
    if "time" in names:
        coordinates[:, -1] = _to_floats(batch["time"])
    if encoded := next(filter(ENCODED_AXES.get, names), None):
        coordinates[:, :2] = decode_points(batch[encoded])[:, ENCODED_AXES[encoded]]
    elif dimensions <= MAX_SCALAR_DIMENSIONS:
        for axis in range(dimensions):
            coordinates[:, axis] = _to_floats(batch[f"x{axis}"])
    else:
        vectors = batch["x0"].cast(pa.list_(pa.float64()))
        is_complete = _to_floats(vectors.value_lengths()) == dimensions
        values = _to_floats(vectors.filter(is_complete).flatten())
        coordinates[~is_complete, :dimensions] = np.nan
        coordinates[is_complete, :dimensions] = values.reshape(-1, dimensions)
    # Copies, because a view would keep the whole Arrow batch in memory.
    optional = {"weight", "group", "group_hash", "tile"}.intersection(names)
    columns = {name: batch[name].to_numpy(zero_copy_only=False, writable=True) for name in optional}
    return InputPoints(coordinates=coordinates, **columns)


def _to_floats(column: pa.Array) -> np.ndarray:
    return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)
