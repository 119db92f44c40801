"""Compute a DataFrame once, to a local checkpoint or to Parquet files in a scratch directory.

`cache` is never used: it silently recomputes a lost block, from an input that may by then give
other rows. Reading a lost checkpoint block fails, and files are counted when they are read back.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Literal, Self

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from dbscan_spark.errors import DbscanError, Option, ParameterError
from dbscan_spark.spark.runtime.filesystem import (
    delete_on_exit,
    delete_path,
    escape_glob,
    get_unique_directory,
)
from dbscan_spark.spark.runtime.private_api import (
    list_error_causes,
    release_checkpoint,
    run_shuffles,
)
from dbscan_spark.spark.runtime.schema_adapters import from_parquet_value, to_parquet_value
from dbscan_spark.spark.runtime.session import get_spark_context

type Scratch = str | os.PathLike[str] | None

_WRITE_ATTEMPTS = 3
_PARQUET_OPTIONS = {
    "parquet.enable.dictionary": "false",  # coordinates seldom repeat
    # A reader's batch is thousands of rows or one row group, so large rows need small row groups.
    "parquet.block.size": str(8 << 20),
    "parquet.page.size.row.check.min": "1",
}


class Materializer:
    """A context that on exit releases what it materialized, except what was retained."""

    def __init__(self, spark: SparkSession, scratch: Scratch) -> None:
        if scratch is not None and not (isinstance(scratch, str | os.PathLike) and str(scratch)):
            raise ParameterError(t"{Option('scratch')} must be a directory's path, got {scratch!r}")
        self._spark, self._context = spark, get_spark_context(spark)
        parent = os.fspath(scratch) if scratch else self._get_default_scratch()
        self._directory = parent and get_unique_directory(parent)
        self._releases: list[tuple[DataFrame | None, Callable[[], object]]] = []
        self._retained: list[DataFrame] = []

    @property
    def storage(self) -> Literal["checkpoint", "parquet"]:
        return "parquet" if self._directory else "checkpoint"

    def materialize(
        self, df: DataFrame, shuffle_context: AbstractContextManager | None = None
    ) -> DataFrame:
        """Compute `df` now, and return its stored rows. Its column names must need no quoting.

        `shuffle_context` is entered for the stages before the last one, if they run separately.
        """
        if self._directory:
            return self._write_parquet(df, shuffle_context if self._context else None)
        if self._context is None:  # Connect releases a checkpoint along with its Python object
            checkpoint = df.localCheckpoint()
            self._releases.append((checkpoint, lambda: None))
            return checkpoint
        with shuffle_context or nullcontext():  # adaptive execution runs the shuffles here
            checkpoint = df.localCheckpoint(eager=shuffle_context is None)
        self._releases.append((checkpoint, partial(release_checkpoint, checkpoint)))
        if shuffle_context is not None:
            checkpoint.where(F.spark_partition_id() < 0).collect()
        return checkpoint

    def retain(self, materialized: DataFrame) -> DataFrame:
        """Keep a checkpoint until it is unreachable, or files until the application ends."""
        self._retained.append(materialized)
        return materialized

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *error: object) -> None:
        retained = [] if error_type else self._retained
        releases = [release for df, release in self._releases if all(df is not r for r in retained)]
        if self._context and self._directory and not retained:
            releases.append(partial(delete_path, self._spark, self._directory))
        self._releases, self._retained = [], []
        for release in releases:
            with suppress(Exception):  # a failed cleanup must not hide the result or the error
                release()

    def _write_parquet(
        self, df: DataFrame, shuffle_context: AbstractContextManager | None, attempt: int = 1
    ) -> DataFrame:
        assert self._directory
        path = f"{self._directory}/{len(self._releases)}"
        release = partial(delete_path, self._spark, path)
        self._releases.append((None, release))  # a failed write is deleted too
        delete_on_exit(self._spark, self._directory)
        stored = df.select(
            *(to_parquet_value(df[f.name], f.dataType).alias(f.name) for f in df.schema)
        )
        written = Observation()
        try:
            if shuffle_context is not None:
                with shuffle_context:
                    stored = run_shuffles(stored)
            writer = stored.observe(written, F.count("*").alias("row_count")).write
            writer.options(**_PARQUET_OPTIONS).parquet(path)
        except Exception as error:
            if attempt < _WRITE_ATTEMPTS and _is_scheduler_abort(error):
                return self._write_parquet(df, None, attempt + 1)
            raise
        loaded = self._spark.read.schema(stored.schema).parquet(escape_glob(path))
        if (actual := loaded.count()) != (expected := written.get["row_count"]):
            raise DbscanError(
                t"{expected:,} rows were written to {path}, and {actual:,} were read back. Set "
                t"{Option('scratch')} to a directory that the driver and every executor share"
            )
        restored = loaded.select(
            [
                from_parquet_value(loaded[f.name], f.dataType, f.nullable).alias(
                    f.name, metadata=f.metadata
                )
                for f in df.schema
            ]
        )
        self._releases[-1] = restored, release
        return restored

    def _get_default_scratch(self) -> str | None:
        """Dynamic allocation keeps executors that hold blocks, unless it is given a timeout."""
        if self._context is None:
            return None
        conf, timeout = self._context.getConf(), "spark.dynamicAllocation.cachedExecutorIdleTimeout"
        if conf.get("spark.dynamicAllocation.enabled", "").lower() != "true" or not conf.get(
            timeout
        ):
            return None
        if directory := self._context.getCheckpointDir():
            return str(directory)
        raise ParameterError(
            t"{timeout} lets Spark remove executors that hold clustered rows. Unset it, or set "
            t"{Option('scratch')} to a directory on shared storage"
        )


def _is_scheduler_abort(error: Exception) -> bool:
    """Return whether Spark gave up on a job although no task raised an error.

    It does so if a map task that was lost with its executor gives other output when it is rerun, as
    packed rows do if their input has no fixed order. A new attempt uses none of the old output.
    """
    innermost = list_error_causes(error)[-1]
    return innermost.class_name.endswith("SparkException") and innermost.condition is None
