"""Coordinates from Spark columns to NumPy chunks."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dbscan_spark.spark.features.features import MAX_SCALAR_DIMENSIONS, Features
from dbscan_spark.spark.features.points import read_points
from dbscan_spark.spark.runtime.udf import lift_batch_byte_limit

_CHUNK_BYTES = 16 * 2**20


def select_coordinates(features: Features) -> dict[str, Column]:
    """Return `features.get_coordinate_columns()` as x0, x1, ..., with longitudes in [-180, 180]."""
    columns = features.get_coordinate_columns()
    if features.metric == "haversine":
        wrapped = F.pmod(columns[1] + 180, 360) - 180
        columns[1] = F.when(F.abs(columns[1]) <= 180, columns[1]).otherwise(wrapped)
    return {f"x{index}": column for index, column in enumerate(columns)}


def read_coordinates(batch: pa.RecordBatch, dimensions: int) -> np.ndarray:
    """Return the columns of `select_coordinates` as (n, dimensions), with NaN for null."""
    names = [name for name in batch.schema.names if name.startswith("x")]
    return read_points(batch.select(names), dimensions).coordinates


def tune_batches(rows: DataFrame, dimensions: int) -> AbstractContextManager:
    """Speed up the transfer of `rows` to Python, unless their coordinates are one large array."""
    return nullcontext() if dimensions > MAX_SCALAR_DIMENSIONS else lift_batch_byte_limit(rows)


def combine_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Concatenate batches into non-empty chunks of about `_CHUNK_BYTES`."""
    buffered_batches, byte_count = [], 0
    for batch in filter(len, batches):
        buffered_batches.append(batch)
        byte_count += batch.nbytes
        if byte_count >= _CHUNK_BYTES:
            yield pa.concat_batches(buffered_batches)
            buffered_batches, byte_count = [], 0
    if buffered_batches:
        yield pa.concat_batches(buffered_batches)
