"""Run a function of Arrow batches in a Python worker: as a scalar UDF, or to map a partition."""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain

import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.spark.runtime.private_api import may_call_python
from dbscan_spark.spark.runtime.session import get_arrow_batch_rows, set_local_property
from dbscan_spark.spark.runtime.spill import SpillBuffer

type BatchFunction = Callable[[Iterator[pa.RecordBatch]], Iterable[pa.RecordBatch]]

_BATCH_BYTES_SETTING = "spark.sql.execution.arrow.maxBytesPerBatch"
_BATCH_BYTES = 4 << 20
_MAX_BATCH_ROWS = 65_536
_MAX_STRING_BYTES = 400  # of a row
_MAX_TASK_OBJECTS = 30_000  # more objects than this at the start of a task belong to libraries


def map_batches(rows: DataFrame, function: BatchFunction, schema: str | T.StructType) -> DataFrame:
    def dbscan(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield from run_in_worker(function, batches)

    return rows.mapInArrow(dbscan, schema)


def call_arrow_udf(
    function: BatchFunction,
    arguments: dict[str, Column],
    schema: T.StructType,
    *,
    reads_whole_partition: bool = False,
) -> Column:
    """Return a struct column of `schema`. `function` yields one row for each row of `arguments`.

    Only `arguments` enter Python. The other columns wait in the JVM, which can spill them.
    If the function `reads_whole_partition`, Spark may not repeat the call or filter below it.
    """
    names = list(arguments)

    def dbscan(inputs: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        batches = (pa.record_batch(_to_list(columns), names=names) for columns in inputs)
        return (batch.to_struct_array() for batch in run_in_worker(function, batches))

    udf = F.arrow_udf(dbscan, schema)  # type: ignore[call-overload]
    return (udf.asNondeterministic() if reads_whole_partition else udf)(*arguments.values())


def call_pandas_udf(
    function: BatchFunction, arguments: dict[str, Column], schema: T.StructType
) -> Column:
    """Like `call_arrow_udf`, as a pandas UDF that reads the whole partition."""
    names = list(arguments)

    def dbscan(inputs: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        columns = ([pa.array(c, from_pandas=False) for c in _to_list(each)] for each in inputs)
        for batch in run_in_worker(function, (pa.record_batch(c, names=names) for c in columns)):
            yield pd.DataFrame({name: _to_pandas(batch[name]) for name in batch.schema.names})

    udf = F.pandas_udf(dbscan, schema)  # type: ignore[call-overload]
    return udf.asNondeterministic()(*arguments.values())


def run_in_worker[Input, Result: Sized](
    function: Callable[[Iterator[Input]], Iterable[Result]], inputs: Iterable[Input]
) -> Iterator[Result]:
    """Yield the results of `function`, but only after the last input has been read.

    The JVM writes ahead until the worker's socket is full. Linux may then drop further packets,
    the JVM's window update included, and a worker that is writing would block forever.
    """
    _freeze_library_objects()
    is_reading = True

    def read_inputs() -> Iterator[Input]:
        nonlocal is_reading
        yield from inputs
        is_reading = False

    results = iter(function(unread := read_inputs()))
    with SpillBuffer[Result]() as early_results:
        for result in results:
            if not is_reading:
                results = chain([result], results)
                break
            early_results.add(result)
        deque(unread, maxlen=0)
        yield from early_results
    yield from results


def limit_batch_bytes(df: DataFrame) -> AbstractContextManager:
    """Keep Arrow batches small. Spark's default lets a few tasks exhaust a small JVM."""
    return set_local_property(df.sparkSession, _BATCH_BYTES_SETTING, str(_BATCH_BYTES))


@contextmanager
def lift_batch_byte_limit(source: DataFrame, string_columns: Sequence[str] = ()) -> Iterator[None]:
    """Speed up `map_batches` on a few fixed-size columns of `source`, and short `string_columns`.

    Under a byte limit Spark measures the batch after each row, which takes twice as long as adding
    the row. The limit stays if the row limit is no substitute, or if the user's query may need it.
    """
    spark = source.sparkSession
    row_limit = get_arrow_batch_rows(spark)
    is_safe = row_limit and row_limit <= _MAX_BATCH_ROWS and not may_call_python(source)
    if is_safe and string_columns:
        longest = source.agg(*(F.max(F.octet_length(name)) for name in string_columns)).collect()[0]
        is_safe = sum(filter(None, longest)) <= _MAX_STRING_BYTES
    with (
        set_local_property(spark, _BATCH_BYTES_SETTING, str(2**31 - 1))
        if is_safe
        else nullcontext()
    ):
        yield


def _freeze_library_objects() -> None:
    """PySpark collects garbage after each task, and takes 0.15 s to visit Numba's and pandas's."""
    if TaskContext.get() and len(gc.get_objects()) > _MAX_TASK_OBJECTS:
        gc.freeze()


def _to_list[Value](columns: tuple[Value, ...] | Value) -> list[Value]:
    """PySpark passes a single argument without a tuple."""
    return list(columns) if isinstance(columns, tuple) else [columns]


def _to_pandas(column: pa.Array) -> pd.Series:
    """PySpark converts each element of a list, which is fastest for built-in Python values."""
    if not pa.types.is_list(column.type):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    lists = column.to_numpy(zero_copy_only=False)
    return pd.Series(
        [None if values is None else values.tolist() for values in lists], dtype=object
    )
