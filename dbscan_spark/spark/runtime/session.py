"""What a session can do, which differs between classic Spark and Spark Connect."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark.sql import DataFrame, SparkSession
lazy import pyarrow as pa
lazy from pyspark import SparkContext
lazy from pyspark.sql.pandas.types import from_arrow_schema

_CONNECT_CPU_COUNT = 16  # Spark Connect does not report it


def get_spark_context(spark: SparkSession) -> SparkContext | None:
    """Return the SparkContext, or None on Spark Connect."""
    return None if ".connect." in type(spark).__module__ else spark.sparkContext


def get_cpu_count(spark: SparkSession) -> int:
    context = get_spark_context(spark)
    return context.defaultParallelism if context else _CONNECT_CPU_COUNT


def has_local_master(spark: SparkSession) -> bool:
    """Return whether the executors are known to run on the driver's machine."""
    context = get_spark_context(spark)
    return context is not None and str(context.master).startswith("local")


@contextmanager
def set_local_property(spark: SparkSession, key: str, value: str) -> Iterator[None]:
    """Set a property for the jobs that this thread starts. Does nothing on Spark Connect.

    It overrides the default of an SQL setting, but not a value that the session sets.
    """
    if (context := get_spark_context(spark)) is None:
        yield
        return
    previous = context.getLocalProperty(key)
    context.setLocalProperty(key, value)
    try:
        yield
    finally:
        with suppress(AttributeError):  # raised by a context that has stopped
            context.setLocalProperty(key, previous)  # type: ignore[arg-type]


def get_arrow_batch_rows(spark: SparkSession) -> float | None:
    """Return the limit on a batch's rows; None on Spark Connect, whose servers may hide it."""
    if get_spark_context(spark) is None:
        return None
    row_count = int(str(spark.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch")))
    return row_count if row_count > 0 else math.inf


def create_frame(spark: SparkSession, table: pa.Table) -> DataFrame:
    """Return `table`, which is small enough for the driver, as a DataFrame."""
    # PySpark cannot split an Arrow table that is empty, or into batches without a limit.
    if not len(table) or get_arrow_batch_rows(spark) == math.inf:
        schema = from_arrow_schema(table.schema)
        return spark.createDataFrame(list(zip(*table.to_pydict().values(), strict=True)), schema)
    return spark.createDataFrame(table)
