"""The two forms in which the user's rows cross a shuffle, a UDF and a materialization.

Spark's cost for each of these is mostly by the row. `PackedCodec` therefore turns thousands of rows
of one tile into one row of arrays. `IdentityCodec` leaves the rows as they are.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_schema

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.spark.runtime.message_codec import MESSAGE_SCHEMA
from dbscan_spark.spark.runtime.packing import TileAssigner, make_task_rng, pack_batches
from dbscan_spark.spark.runtime.point_task import PointTask, run_point_task
from dbscan_spark.spark.runtime.schema_adapters import can_restore_nullability, restore_field
from dbscan_spark.spark.runtime.udf import (
    BatchFunction,
    call_arrow_udf,
    lift_batch_byte_limit,
    map_batches,
)

type UdfCaller = Callable[[BatchFunction, dict[str, Column], T.StructType], Column]

_PRIMITIVE_TYPES = (T.IntegralType, T.FloatType, T.DoubleType)
_FIXED_SIZE_TYPES = (T.NumericType, T.BooleanType, T.DateType, T.TimestampType, T.TimestampNTZType)


@dataclass(frozen=True)
class RowCodec(ABC):
    """Call `encode`, shuffle by `tile`, `run_task`, and `decode`."""

    name: ClassVar[Literal["identity", "packed"]]
    rows: DataFrame  # with column names that need no quoting
    schema: T.StructType  # the columns of `rows` that are carried
    point_columns: dict[str, Column]  # expressions over `rows`: all that a task is given
    execution: ExecutionConfig

    @abstractmethod
    def encode(self, assign_tiles: TileAssigner | None) -> DataFrame:
        """Return the encoded rows with `tile`: int, which is 0 if there is no `assign_tiles`."""

    def run_task(
        self,
        encoded: DataFrame,
        task: PointTask,
        result_schema: T.StructType,
        call_udf: UdfCaller = call_arrow_udf,
    ) -> DataFrame:
        """Run `task` on each partition. Adds its encoded results and its `messages`.

        `encoded` may be a union with messages to the task, which have `type_id` and `payload`.
        """
        is_packed = self.name == "packed"
        passed = {"tile", "points", "type_id", "payload"}.intersection(encoded.columns)
        arguments = {name: F.col(name) for name in sorted(passed)}
        if not is_packed:
            arguments |= {n: c for n, c in self.point_columns.items() if n != "group_hash"}
        fields = _wrap_in_arrays(result_schema) if is_packed else result_schema.fields
        schema = T.StructType([*fields, T.StructField("messages", T.ArrayType(MESSAGE_SCHEMA))])
        function = partial(run_point_task, task, to_arrow_schema(result_schema))
        applied = encoded.withColumn("result", call_udf(function, arguments, schema))
        return applied.select(*self.schema.names, "result.*")

    def decode(self, applied: DataFrame, result_schema: T.StructType) -> DataFrame:
        """Return the columns of `schema` and the results, from the output of `run_task`."""
        rows = self._unpack(applied, self.schema.names + result_schema.names)
        restored = (restore_field(rows[field.name], field) for field in self.schema)
        return rows.select(*restored, *result_schema.names)

    def tune_encoding(self) -> AbstractContextManager | None:
        """Return a context in which the stage of `encode` runs faster, if there is one."""
        return None

    @abstractmethod
    def _unpack(self, applied: DataFrame, names: list[str]) -> DataFrame: ...


class IdentityCodec(RowCodec):
    name = "identity"

    def encode(self, assign_tiles: TileAssigner | None) -> DataFrame:
        if assign_tiles is None:
            return self.rows.withColumn("tile", F.lit(0))

        def find_tiles(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            rng = make_task_rng()
            return (pa.record_batch({"tile": assign_tiles(batch, rng)}) for batch in batches)

        arguments = {n: c for n, c in self.point_columns.items() if n not in ("group", "weight")}
        tile = call_arrow_udf(find_tiles, arguments, T.StructType().add("tile", T.IntegerType()))
        return self.rows.withColumn("tile", tile["tile"])

    def _unpack(self, applied: DataFrame, names: list[str]) -> DataFrame:
        return applied.where(F.col(names[-1]).isNotNull())  # a message's row has null results


class PackedCodec(RowCodec):
    """A packed row has an array for each column, and `points`: a payload of its point columns."""

    name = "packed"

    def encode(self, assign_tiles: TileAssigner | None) -> DataFrame:
        # Spark names a cast after its column. Such a column is sent once, and Python casts it.
        numeric_names = {f.name for f in self.schema if isinstance(f.dataType, _PRIMITIVE_TYPES)}
        default_names = self.rows.select(*self.point_columns.values()).columns
        sources = {
            name: default_name
            if default_name in numeric_names and name != "weight"
            else f"point_{name}"
            for name, default_name in zip(self.point_columns, default_names, strict=True)
        }
        derived = [
            self.point_columns[n].alias(s) for n, s in sources.items() if s not in numeric_names
        ]
        schema = T.StructType(_wrap_in_arrays(self.schema))
        schema = schema.add("tile", T.IntegerType()).add("points", T.BinaryType())
        max_bytes = self.execution.packed_row_bytes
        pack = partial(pack_batches, self.schema.names, sources, assign_tiles, max_bytes)
        return map_batches(self.rows.select(*self.schema.names, *derived), pack, schema)

    def tune_encoding(self) -> AbstractContextManager | None:
        variable = [
            field for field in self.schema if not isinstance(field.dataType, _FIXED_SIZE_TYPES)
        ]
        if not all(isinstance(field.dataType, T.StringType | T.BinaryType) for field in variable):
            return None
        return lift_batch_byte_limit(self.rows, [field.name for field in variable])

    def _unpack(self, applied: DataFrame, names: list[str]) -> DataFrame:
        # Indexing the arrays would copy them for each element wherever Spark generates no code.
        return applied.select(F.inline(F.arrays_zip(*names)))


def can_pack(schema: T.StructType) -> bool:
    """Return whether rows of `schema` come back unchanged from `PackedCodec`."""
    try:
        to_arrow_schema(schema, timezone="UTC", error_on_duplicated_field_names_in_struct=True)
    except PySparkException, ValueError:
        return False
    return all(map(can_restore_nullability, schema))


def _wrap_in_arrays(schema: T.StructType) -> list[T.StructField]:
    return [T.StructField(field.name, T.ArrayType(field.dataType)) for field in schema]
