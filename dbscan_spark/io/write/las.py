"""Copy LAS and LAZ files, with the new numeric columns as extra dimensions."""

import copy
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_schema
lazy import laspy
lazy import pyarrow as pa

from dbscan_spark.array_input import INVALID_LABEL
from dbscan_spark.errors import DbscanError, ParameterError
from dbscan_spark.extras import require_modules
from dbscan_spark.io.read.file_parts import ROW_BITS, list_local_paths
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.io.read.lidar import read_las_header
from dbscan_spark.io.read.options import ROW
from dbscan_spark.io.write.outputs import Sink
from dbscan_spark.io.write.path import StagedPath
from dbscan_spark.spark.features.columns import find_column_indexes, quote_name
lazy from dbscan_spark.spark.runtime.udf import lift_batch_byte_limit, map_batches

_CHUNK_POINTS = 1 << 20
_MAX_NAME_BYTES = 32


class LasOutput:
    """One file for one input file, and else a directory with a file for each input file."""

    def __init__(self, files: InputFiles, sink: Sink, cluster_col: str) -> None:
        require_modules("LAS and LAZ output", "lidar", "laspy", "lazrs")
        output, self._compress = sink.output, sink.format == "laz"
        if not (isinstance(output, StagedPath) and output.file_system.is_local):
            raise ParameterError("LAS and LAZ output must be on a mounted disk; write Parquet")
        sources = list_local_paths(files, "las")
        self._derived_columns: list[str] = []
        self.is_one_file = sources == [files.path]
        ancestor = os.path.commonpath(map(os.path.dirname, sources))
        names = [Path(s).relative_to(ancestor).with_suffix(f".{sink.format}") for s in sources]
        if len(set(names)) < len(names):
            raise ParameterError(f"{ancestor} has a tile as both .las and .laz; narrow the input")
        self._paths = [
            (source, Path(output.staged) if self.is_one_file else output.staged / name)
            for source, name in zip(sources, names, strict=True)
        ]
        for source in sources:
            _validate_names(source, [cluster_col])

    def select_derived(self, frame: DataFrame, names: list[str], inputs: list[str]) -> list[str]:
        """Choose the --with columns among `names` to write, and return warnings for the others.

        Raises:
            ParameterError: A column can be no extra dimension, and is not in `inputs`, the
                columns that the clustering uses.
        """
        headers = [read_las_header(source) for source, _ in self._paths] if names else []
        dimensions = list({n for header in headers for n in header.point_format.dimension_names})
        warnings = []
        for field in (field for field in frame.schema if field.name in names):
            if find_column_indexes(dimensions, field.name):
                reason = "LAS output keeps the input's value of that dimension"
            elif not isinstance(field.dataType, T.NumericType | T.BooleanType):
                reason = f"LAS has no {field.dataType.simpleString()} dimensions"
            else:
                _validate_names(self._paths[0][0], [field.name])
                self._derived_columns.append(field.name)
                continue
            if field.name not in inputs:
                raise ParameterError(
                    f"--with {field.name}: {reason}; derive a numeric column with a new name, "
                    "or write .parquet"
                )
            warnings.append(f"--with {field.name} is used for clustering only: {reason}")
        return warnings

    def write(self, labeled: DataFrame, new_columns: list[str]) -> None:
        """Write one file in each task: the points of `labeled`, by ROW, in their original order."""
        new_columns = [*self._derived_columns, *new_columns]
        for name, data_type in labeled.dtypes:
            if name in self._derived_columns and data_type == "boolean":
                labeled = labeled.withColumn(name, F.col(quote_name(name)).cast("int"))
        values = [
            F.coalesce(F.col(quote_name(field.name)), F.lit(missing)).alias(field.name)
            for field in labeled.schema
            if field.name in new_columns and isinstance(field.dataType, T.NumericType)
            for missing in [INVALID_LABEL if isinstance(field.dataType, T.IntegralType) else np.nan]
        ]
        rows, paths, compress = labeled.select(ROW, *values), self._paths, self._compress
        _validate_names(paths[0][0], rows.columns[1:])

        def write_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            if buffered := [batch for batch in batches if len(batch)]:
                index = buffered[0][ROW][0].as_py() >> ROW_BITS
                source, destination = paths[index]
                _copy_points(source, destination, pa.Table.from_batches(buffered), compress)
                yield pa.record_batch({"index": [index]})

        by_file = rows.repartitionById(len(paths), F.shiftright(ROW, ROW_BITS).cast("int"))
        with lift_batch_byte_limit(rows):
            written = {i for (i,) in map_batches(by_file, write_partition, "index long").collect()}
        no_points = to_arrow_schema(rows.schema).empty_table()
        for index, (source, destination) in enumerate(paths):
            if index not in written:
                _copy_points(source, destination, no_points, compress)
            elif not destination.exists():
                raise DbscanError(
                    f"the copy of {source} is missing, so nothing was published; write to storage "
                    "that Spark's executors share with this machine"
                )


def _validate_names(source: str, names: list[str]) -> None:
    dimension_names = list(read_las_header(source).point_format.dimension_names)
    for name in names:
        if find_column_indexes(dimension_names, name) or len(name.encode()) > _MAX_NAME_BYTES:
            raise ParameterError(
                f"{source} already has a dimension {name!r}, or that name is over "
                f"{_MAX_NAME_BYTES} bytes; rename the new column, as with --cluster-col"
            )


def _copy_points(source: str, destination: Path, table: pa.Table, compress: bool) -> None:
    """Write the points of `source` that `table` has, with its other columns."""
    point_indexes = table[ROW].to_numpy() & ((1 << ROW_BITS) - 1)
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary = destination.with_name(f".{uuid.uuid4().hex}")  # a task may run twice at once
    with laspy.open(source) as reader:
        is_selected, columns = np.zeros(reader.header.point_count, bool), {}
        is_selected[point_indexes] = True
        for name in table.column_names[1:]:
            values = table[name].to_numpy()
            columns[name] = np.empty(len(is_selected), values.dtype)
            columns[name][point_indexes] = values
        header = copy.deepcopy(reader.header)
        # COPC's index holds byte offsets, which change.
        for records in filter(None, (header.vlrs, header.evlrs)):
            records[:] = [record for record in records if record.user_id != "copc"]
        header.add_extra_dims([laspy.ExtraBytesParams(n, c.dtype) for n, c in columns.items()])
        with laspy.open(temporary, "w", header=header, do_compress=compress) as writer:
            for start in range(0, len(is_selected), _CHUNK_POINTS):
                chunk, span = reader.read_points(_CHUNK_POINTS), slice(start, start + _CHUNK_POINTS)
                points = laspy.ScaleAwarePointRecord.zeros(len(chunk), header=header)
                for name in chunk.array.dtype.names:  # raw fields, which scaling would round
                    points.array[name] = chunk.array[name]
                for name, column in columns.items():
                    points.array[name] = column[span]
                writer.write_points(
                    points if is_selected[span].all() else points[is_selected[span]]
                )
            if header.evlrs:
                writer.write_evlrs(header.evlrs)
    temporary.replace(destination)
