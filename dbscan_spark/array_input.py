"""The arguments of the array functions, validated and read as NumPy arrays."""

import os
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from dbscan_spark.errors import DataError, Option, ParameterError
from dbscan_spark.geometry_checks import check_axis_order
from dbscan_spark.kernel.blocks.index import MIN_BLOCK_DIMENSIONS
from dbscan_spark.metrics import describe_invalid_causes, make_invalid_rows_error, suggest_swap
from dbscan_spark.params import check_dimensions
from dbscan_spark.tiling.batch import InputPoints
from dbscan_spark.times import MICROSECONDS_PER_SECOND, choose_time_origin, make_inexact_time_error

MAX_ROWS = 2**30
INVALID_LABEL = -2  # in the result, where -1 is noise


def read_points(
    points: Any,
    metric: str,
    *,
    weight: Any = None,
    by: Any = None,
    time: Any = None,
    keep_float32: bool = False,
) -> tuple[InputPoints, int | None]:
    """Return the points, and the ticks per second of their time if it is a date or a duration.

    Coordinates are float64, or with `keep_float32` are float32 if many and if that is lossless.
    """
    coordinates = read_coordinates(points, metric)
    row_count, ticks_per_second = len(coordinates), None
    if time is not None:
        times, ticks_per_second = _read_time(time)
        coordinates = np.column_stack([coordinates, check_length("time", times, row_count)])
    if weight is not None:
        weight = check_length("weight", read_numbers("weight", weight), row_count)
    keep_float32 &= coordinates.shape[1] >= MIN_BLOCK_DIMENSIONS
    is_float32 = keep_float32 and np.can_cast(coordinates.dtype, np.float32)
    return InputPoints(
        coordinates=np.require(coordinates, np.float32 if is_float32 else np.float64, "C"),
        weight=None if weight is None else weight.astype(np.float64, copy=False),
        group=None if by is None else _read_groups(by, row_count),
    ), ticks_per_second


def get_column_names(points: Any) -> list[str]:
    """Return the column names of a pandas, polars or Arrow table, and none for an array."""
    return list(map(str, getattr(points, "column_names", getattr(points, "columns", ()))))


def get_thread_count(n_jobs: int | None) -> int:
    """Validate `n_jobs`, and resolve it as scikit-learn does except that None is every CPU."""
    n_jobs = -1 if n_jobs is None else n_jobs
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ParameterError(
            f"n_jobs must be a number of threads, or None or -1 for every CPU, got {n_jobs!r}"
        )
    return int(n_jobs) if n_jobs > 0 else max(1, (os.process_cpu_count() or 1) + 1 + int(n_jobs))


def is_spark_frame(df: Any, columns: object) -> bool:
    """Return whether `df` is a Spark DataFrame, which needs `columns`. Imports no PySpark."""
    is_spark = hasattr(type(df), "sparkSession")
    if is_spark and columns is None:
        raise ParameterError(t"{Option('columns')} must name the coordinates of a Spark DataFrame")
    return is_spark


def select_inputs(
    table: Any, columns: str | Sequence[str] | None, **row_values: Any
) -> tuple[Any, dict[str, Any]]:
    """Return the points and `row_values` for `read_points`, with names resolved in `table`."""
    points = table if columns is None else select_columns(table, columns, "columns")
    return points, {
        parameter: select_columns(table, value, parameter) if isinstance(value, str) else value
        for parameter, value in row_values.items()
    }


def select_columns(table: Any, names: str | Sequence[str], parameter: str) -> Any:
    """Return one column, or a table of several, of a pandas, polars or Arrow table."""
    known_names = get_column_names(table)
    for name in [names] if isinstance(names, str) else names:
        if name not in known_names:
            raise ParameterError(
                t"{Option(parameter)}: there is no column {name!r} among {known_names}"
            )
    if isinstance(names, str):
        return table[names]
    return table.select(list(names)) if hasattr(table, "select") else table[list(names)]


def read_coordinates(points: Any, metric: str) -> np.ndarray:
    """Return (n, d) in their own numeric type. A flat array is n points in one dimension."""
    check_axis_order(metric, get_column_names(points))
    try:
        coordinates = read_numbers("points", points)
    except DataError, ParameterError:
        _reject_geometries(points)
        raise
    if coordinates.ndim == 1:
        coordinates = coordinates.reshape(-1, 2 if metric == "haversine" and not len(points) else 1)
    if coordinates.ndim != 2:
        raise ParameterError(f"points must have shape (n, d), got {coordinates.shape}")
    check_dimensions(metric, coordinates.shape[1])
    if len(coordinates) > MAX_ROWS:
        raise ParameterError(
            f"points has over {MAX_ROWS:,} rows; cluster them as a Spark DataFrame"
        )
    return coordinates


def _reject_geometries(points: Any) -> None:
    """Raise ParameterError if `points` starts with Shapely geometries, WKB or WKT."""
    try:
        values = np.asarray(points, object).flat[:1000]
    except ValueError:  # nested arrays of inconsistent shape
        return
    for value in values:
        is_wkt = isinstance(value, str) and "POINT" in value.upper()
        if is_wkt or isinstance(value, bytes) or hasattr(value, "geom_type"):
            raise ParameterError(
                "points contains geometries, which are decoded only in a Spark DataFrame. Pass "
                "the coordinates of a GeoSeries g: np.column_stack([g.x, g.y]) in the unit of a "
                'projected CRS, or np.column_stack([g.y, g.x]) with metric="haversine" for '
                "degrees. GeoSeries.from_wkb and GeoSeries.from_wkt decode WKB and WKT"
            ) from None


def make_invalid_points_error(
    points: InputPoints, is_valid: np.ndarray, metric: str, has_time: bool
) -> DataError:
    row = int(is_valid.argmin())
    coordinates = points.coordinates[row].tolist()
    example = f"row {row}: {coordinates!s:.200}"
    if points.weight is not None:
        example += f", weight {points.weight[row]}"
    causes = describe_invalid_causes(metric, points.weight is not None, has_time)
    hint = suggest_swap(metric, coordinates)
    return make_invalid_rows_error(int(np.sum(~is_valid)), causes, example, hint)


def _read_time(time: Any) -> tuple[np.ndarray, int | None]:
    """Return float64 times with NaN for missing ones, and their ticks per second."""
    if isinstance(time, np.ndarray) and time.dtype.kind in "Mm":  # Arrow lacks minutes and coarser
        time = time.astype(np.promote_types(time.dtype, f"{time.dtype.kind}8[s]"))
    try:
        column = _to_arrow(time)
    except pa.ArrowException, TypeError, OverflowError:
        column = pa.nulls(0)  # `read_numbers` reads it, or names the cause
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"))
    is_temporal = pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type)
    if not (is_temporal or pa.types.is_integer(column.type)):
        return read_numbers("time", time).astype(np.float64, copy=False), None

    is_present = column.is_valid().to_numpy(zero_copy_only=False)
    ticks = (column.cast(pa.int64()) if is_temporal else column).drop_null().to_numpy()
    units = {"s": 1, "ms": 1000, "us": MICROSECONDS_PER_SECOND, "ns": 10**9}
    ticks_per_second = units[column.type.unit] if is_temporal else None
    if ticks_per_second == units["ns"] and not (ticks % 1000).any():
        ticks, ticks_per_second = ticks // 1000, MICROSECONDS_PER_SECOND
    origin = choose_time_origin(int(ticks.min()), int(ticks.max())) if len(ticks) else 0
    offsets = (ticks.astype(np.uint64) - np.uint64(origin % 2**64)).view(np.int64)
    times = np.full(len(column), np.nan)
    times[is_present] = offsets
    # A timestamp is rounded by less than the microsecond to which Spark holds it.
    if not is_temporal and (is_rounded := times[is_present].astype(np.int64) != offsets).any():
        raise make_inexact_time_error(int(ticks[is_rounded.argmax()]))
    return times, ticks_per_second


def _read_groups(by: Any, row_count: int) -> np.ndarray:
    """Return codes from 0. Missing keys are a group, and codes sort as Spark's keys: as strings."""
    if hasattr(by, "to_pandas"):  # Arrow or polars; NumPy would round integers beside nulls
        by = pd.arrays.ArrowExtensionArray(_to_arrow(by))
    keys = check_length("by", by if hasattr(by, "dtype") else np.array(by, object), row_count)
    if keys.dtype.kind in "OU":  # pandas compares strings up to a NUL, unless other types occur
        keys = np.append(np.asarray(keys, object), [None])
    codes, distinct = pd.factorize(keys)
    ranks = np.zeros(len(distinct) + 1, np.int64)  # the last is for missing keys, whose code is -1
    ranks[np.argsort(np.asarray(distinct).astype(str))] = np.arange(1, len(distinct) + 1)
    return ranks[codes[:row_count]]


def to_series(values: Any) -> pd.Series:
    """Return one value for each row as a pandas Series, with the default index."""
    if hasattr(values, "to_pandas"):  # Arrow or polars; NumPy would round integers beside nulls
        values = pd.arrays.ArrowExtensionArray(_to_arrow(values))
    return pd.Series(values).reset_index(drop=True)


def _to_arrow(values: Any) -> pa.Array:
    column = values.to_arrow() if hasattr(values, "to_arrow") else values
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        column = pa.array(column, from_pandas=True)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def read_numbers(name: str, values: Any) -> np.ndarray:
    """Return a real array, with NaN for missing values. A column of lists becomes (n, d)."""
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O" and array.shape[1:] == (1,):  # a table of one column of lists
            array = array[:, 0]
        if array.dtype.kind == "O":
            is_missing = pd.isna(array)
            first: Any = next(iter(array[~is_missing]), 0.0)
            if array.ndim == 1 and np.ndim(first):
                missing_row = np.full(len(first), np.nan, np.float32)
                rows = [missing_row if m else row for row, m in zip(array, is_missing, strict=True)]
                return read_numbers(name, rows)
            return np.where(is_missing, np.nan, array).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} has rows of inconsistent length, or values that are not numbers ({error})"
        ) from error
    if array.dtype.kind not in "biuf":
        raise ParameterError(f"{name} must hold real numbers, got {array.dtype}")
    return array


def check_length(name: str, values: Any, row_count: int) -> Any:
    if values.shape != (row_count,):
        raise ParameterError(f"{name} must have shape ({row_count},), got {values.shape}")
    return values
