"""Point clouds: LAS, LAZ, and KITTI's float32 records."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from pyspark.sql import types as T
lazy import laspy
lazy import pyarrow as pa

from dbscan_spark.errors import DataError, ParameterError
from dbscan_spark.extras import require_modules
from dbscan_spark.io.read.file_parts import (
    FileParts,
    list_local_paths,
    merge_schemas,
    to_spark_type,
)
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.io.read.geo_metadata import get_common_crs
from dbscan_spark.spark.features.crs import CRS_KEY

_AXES = ("x", "y", "z")
_BATCH_ROWS = 1 << 16


def read_las_header(path: str) -> laspy.LasHeader:
    try:
        with laspy.open(path) as reader:
            return reader.header
    except (laspy.LaspyException, ValueError, RuntimeError) as error:
        raise DataError(f"cannot read {path} as LAS or LAZ: {error}") from error


def open_las(files: InputFiles, format_name: str, is_needed: Callable[[str], bool]) -> FileParts:
    """Return scaled x, y and z, and each other dimension that any file has and that `is_needed`."""
    require_modules("LAS and LAZ input", "lidar", "laspy", "lazrs", "pyproj")
    paths = list_local_paths(files, format_name)
    row_counts, definitions, schemas = [], {}, []
    for path in paths:
        header = read_las_header(path)
        row_counts.append(header.point_count)
        with suppress(RuntimeError):  # a malformed CRS is a missing one, which --crs can supply
            definitions[path] = (stated := header.parse_crs()) and stated.to_json()
        sample = _to_batch(laspy.ScaleAwarePointRecord.zeros(1, header=header), None)
        schemas.append(pa.schema(f for f in sample.schema if f.name in _AXES or is_needed(f.name)))
    metadata = {CRS_KEY: crs} if (crs := get_common_crs(definitions)) else {}
    fields = [
        T.StructField(f.name, to_spark_type(f.type), metadata=metadata if f.name in _AXES else {})
        for f in merge_schemas(schemas, files)
    ]
    schema = T.StructType(fields)
    return FileParts(paths, row_counts, schema, partial(_read_las_part, schema.names), _AXES)


def open_kitti(files: InputFiles, field_names: str | None) -> FileParts:
    """`field_names` are those of one record, separated by commas."""
    paths = list_local_paths(files, "kitti")
    default = "x,y,z,intensity" + ",ring" * paths[0].endswith(".pcd.bin")  # as nuScenes names them
    names = (field_names or default).split(",")
    if not all(names) or len(set(names)) < len(names):
        raise ParameterError(f"--input-option fields takes distinct names, such as {default}")
    record_type = np.dtype([(name, "<f4") for name in names])
    row_counts = []
    for path in paths:
        row_count, remainder = divmod(size := os.path.getsize(path), record_type.itemsize)
        if remainder:
            raise DataError(
                f"{path} has {size:,} bytes, which are not records of {len(names)} float32 values; "
                "replace the file, or name its values: --input-option fields=x,y,z,intensity,ring"
            )
        row_counts.append(row_count)
    schema = T.StructType([T.StructField(name, T.FloatType()) for name in names])
    return FileParts(paths, row_counts, schema, partial(_read_kitti_part, record_type), _AXES)


def _read_las_part(
    names: list[str], path: str, start: int, count: int | None
) -> Iterator[pa.RecordBatch]:
    if not count:
        return
    try:
        with laspy.open(path, laz_backend=laspy.LazBackend.Lazrs) as reader:  # on one thread
            reader.seek(start)
            for offset in range(0, count, _BATCH_ROWS):
                yield _to_batch(reader.read_points(min(_BATCH_ROWS, count - offset)), names)
    except laspy.LaspyException as error:
        raise ValueError(error) from error


def _to_batch(points: laspy.ScaleAwarePointRecord, names: list[str] | None) -> pa.RecordBatch:
    columns = {}
    for name in (*_AXES, *list(points.point_format.dimension_names)[len(_AXES) :]):
        if names is None or name in names:
            values = np.asarray(points[name])
            columns[name] = pa.array(values.ravel())
            if values.ndim > 1:
                elements = columns[name].cast(pa.float64())
                columns[name] = pa.FixedSizeListArray.from_arrays(elements, values.shape[1])
    return pa.record_batch(columns)


def _read_kitti_part(
    record_type: np.dtype, path: str, start: int, count: int | None
) -> Iterator[pa.RecordBatch]:
    records = np.fromfile(path, record_type, count or 0, offset=start * record_type.itemsize)
    for offset in range(0, len(records), _BATCH_ROWS):
        batch = records[offset : offset + _BATCH_ROWS]
        yield pa.record_batch({name: batch[name].copy() for name in record_type.names or ()})
