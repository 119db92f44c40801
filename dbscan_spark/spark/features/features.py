"""The user's columns as the numbers that clustering needs."""

from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_, or_
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dbscan_spark.errors import DataError, Option, ParameterError
from dbscan_spark.geometry_checks import check_axis_order
from dbscan_spark.metrics import describe_invalid_causes, make_invalid_rows_error, suggest_swap
from dbscan_spark.params import METERS, Quantity, check_dimensions, check_metric, parse_quantity
from dbscan_spark.spark.features.columns import (
    ColumnOrName,
    ColumnsOrNames,
    cast_to_array,
    cast_to_double,
    cast_to_time,
    is_long_integer,
    to_column_list,
)
from dbscan_spark.spark.features.crs import Crs
from dbscan_spark.spark.features.geometry import (
    PointColumn,
    choose_metric,
    get_crs,
    is_point_field,
    read_point_column,
)
from dbscan_spark.spark.features.group_key import encode_group_key
from dbscan_spark.spark.features.input_table import InputTable
from dbscan_spark.times import (
    MAX_EXACT_INTEGER,
    MICROSECONDS_PER_SECOND,
    choose_time_origin,
    get_time_radius,
    make_inexact_time_error,
)

# Up to this many coordinates reach Python as separate columns, and more as one array.
MAX_SCALAR_DIMENSIONS = 8


@dataclass(frozen=True)
class Features:
    """Expressions over `rows`: the input and any Column arguments, renamed to c0, c1, ...

    The renaming keeps dots, backticks, duplicates and internal names out of every later step.
    """

    rows: DataFrame
    table: InputTable
    metric: str
    crs: Crs | None
    columns: list[str]  # the coordinate columns as the user named them, or a point column's axes
    point_column: PointColumn | None
    scalars: list[Column] | None  # doubles; None if the coordinates are an array or a Vector
    vector: Column  # array<double>
    dimensions: int  # 0 for an array column until `infer_dimensions` has run
    weight: Column | None  # double
    raw_time: Column | None  # bigint if `time_is_integer`, and else double
    time_is_integer: bool
    time_is_timestamp: bool  # if so, it is in microseconds
    keys: dict[str, Column]  # the `by` columns under their own names
    group: Column | None  # binary; equal exactly when the keys are
    raw_vector: Column | None = None  # the array or Vector column before its cast
    time_origin: int = 0
    encoded: dict[str, Column] = field(default_factory=dict)  # sent to Python instead of `scalars`

    @property
    def names(self) -> list[str]:
        """The input's column names."""
        return self.table.names

    @property
    def time(self) -> Column | None:
        """The time as a double, relative to `time_origin`."""
        if self.raw_time is None or not self.time_origin:
            return None if self.raw_time is None else self.raw_time.cast("double")
        return self._get_time_offset().cast("double")

    def get_column(self, name: ColumnOrName) -> Column:
        return self.table.resolve(name, "columns")[0]

    def convert_length(self, value: Any, parameter: str = "eps") -> Any:
        """Convert a length such as "50m" to the unit of a projected CRS; return others as is."""
        length = parse_quantity(value, METERS) if isinstance(value, str) else value
        crs, is_linear = self.crs, self.metric not in ("haversine", "cosine")
        if not (isinstance(length, Quantity) and is_linear and crs and not crs.is_degrees):
            return value
        if crs.meters_per_unit is None or (self.dimensions != 2 and not crs.has_uniform_unit):
            raise ParameterError(
                t"{Option(parameter)} has a unit, but the coordinates of {crs.name} have no "
                t"uniform scale; reproject them, or give a plain number in their own unit"
            )
        return length / crs.meters_per_unit

    def get_coordinate(self, axis: int) -> Column:
        return self.scalars[axis] if self.scalars else F.get(self.vector, axis)

    def get_time_radius(self, time_eps: float | None) -> float | None:
        """Convert `time_eps` to the unit of `time`."""
        return get_time_radius(
            time_eps, MICROSECONDS_PER_SECOND if self.time_is_timestamp else None
        )

    def infer_dimensions(self) -> tuple[Features, int]:
        """Return these features with `dimensions` and `time_origin` set, and the row count."""
        points = self.point_column
        if points and points.scalars is self.scalars and points.encoded and not self.encoded:
            # The steps of a fit call Python anyway, so decoding there saves a UDF in each.
            return replace(self, encoded=points.encoded).infer_dimensions()
        if self.scalars and not self.time_is_integer:
            return self, self.rows.count()
        size = F.lit(self.dimensions) if self.scalars else F.array_size(self.vector)
        time = self.raw_time if self.time_is_integer and self.raw_time is not None else F.lit(0)
        statistics = self.rows.agg(F.count("*"), F.min(size), F.max(size), F.min(time), F.max(time))
        row_count, shortest, longest, earliest, latest = statistics.collect()[0]
        if shortest != longest:
            raise DataError(
                f"column {self.columns[0]!r} has arrays of inconsistent length, from "
                f"{shortest} to {longest} values; give every row the same number"
            )
        dimensions = (self.dimensions or 2) if longest is None else longest
        check_dimensions(self.metric, dimensions)
        features = replace(self, dimensions=dimensions)
        return features.center_time(earliest or 0, latest or 0), row_count

    def center_time(self, earliest: int, latest: int) -> Features:
        """Choose a `time_origin` with which integer times near this range convert exactly."""
        features = replace(self, time_origin=choose_time_origin(earliest, latest))
        if (
            self.time_is_integer
            and self.raw_time is not None
            and latest - earliest > MAX_EXACT_INTEGER
        ):
            offset = features._get_time_offset()
            # A double casts to a decimal through its shortest digits, and to a bigint exactly.
            is_rounded = ~offset.cast("double").try_cast("long").eqNullSafe(offset)
            for (example,) in self.rows.where(is_rounded).select(self.raw_time).head(1):
                raise make_inexact_time_error(example)
        return features

    def get_coordinate_columns(self) -> list[Column]:
        """Return the coordinates in the form that is cheapest to send to Python."""
        if self.dimensions <= MAX_SCALAR_DIMENSIONS:
            return [self.get_coordinate(axis) for axis in range(self.dimensions)]
        return [self.vector]

    def is_valid(self) -> Column:
        """Return whether a row can be clustered; never null."""
        if self.scalars and self.dimensions <= MAX_SCALAR_DIMENSIONS:
            checks = [_is_finite(value) for value in self.scalars]
            is_nonzero = reduce(or_, (value != 0 for value in self.scalars))
        else:
            checks = [F.forall(self.vector, _is_finite)]
            is_nonzero = F.exists(self.vector, lambda value: value != 0)
        if self.metric == "haversine":
            checks.append(F.abs(self.get_coordinate(0)) <= 90)
        if self.metric == "cosine":
            checks.append(is_nonzero)
        if self.weight is not None:
            checks.append(_is_finite(self.weight) & (self.weight >= 0))
        if self.raw_time is not None:
            checks.append(_is_finite(self.raw_time.cast("double")))
        return F.coalesce(reduce(and_, checks), F.lit(False))

    def raise_for_invalid_rows(self) -> None:
        """Raise a DataError with their count and an example, if any rows are invalid."""
        optional = {"weight": self.weight, "time": self.raw_time}
        shown = {", ".join(self.columns[:MAX_SCALAR_DIMENSIONS]): self.vector}
        shown |= {name: column for name, column in optional.items() if column is not None}
        example = F.first(F.struct(*(v.alias(f"v{i}") for i, v in enumerate(shown.values()))))
        invalid_rows = self.rows.where(~self.is_valid())
        row_count, values = invalid_rows.agg(F.count("*"), example).head(1)[0]
        if row_count:
            if self.point_column and self.point_column.scalars is self.scalars:
                self.point_column.raise_for_other_types(invalid_rows)
            raise make_invalid_rows_error(
                row_count,
                describe_invalid_causes(
                    self.metric, self.weight is not None, self.time is not None
                ),
                "; ".join(f"{k} = {v!s:.200}" for k, v in zip(shown, values, strict=True)),
                "" if self.point_column else suggest_swap(self.metric, values[0]),
            )

    def _get_time_offset(self) -> Column:
        assert self.raw_time is not None
        exact_type = "decimal(20, 0)" if self.time_is_integer else "double"  # bigint could overflow
        return self.raw_time.cast(exact_type) - self.time_origin


def read_features(
    df: DataFrame,
    columns: ColumnsOrNames,
    *,
    metric: str | None = None,
    weight: ColumnOrName | None = None,
    by: ColumnsOrNames | None = None,
    time: ColumnOrName | None = None,
) -> Features:
    """Validate the columns against the schema, and resolve the metric. Starts no Spark job."""
    if not hasattr(df, "sparkSession"):
        raise ParameterError(
            f"df must be a Spark DataFrame, got {type(df).__name__}; dbscan_array takes arrays"
        )
    metric, columns = check_metric(metric), to_column_list("columns", columns)
    by = to_column_list("by", [] if by is None else by)
    table = InputTable.from_frame(df, [*columns, weight, time, *by])
    resolved = [table.resolve(column, "columns") for column in columns]
    fields = [field for _, field in resolved]
    axis_names, crs = _make_unique([field.name for field in fields]), get_crs(fields)

    is_point_column = len(fields) == 1 and is_point_field(fields[0])
    metric = choose_metric(metric, crs, is_point_column)
    scalars = point_column = vector = None
    if is_point_column:
        point_column = read_point_column(*resolved[0], crs, metric)
        axis_names, scalars = point_column.axis_names, point_column.scalars
    elif len(fields) != 1 or (vector := cast_to_array(resolved[0][0], fields[0].dataType)) is None:
        check_dimensions(metric, len(fields))
        scalars = [cast_to_double("columns", f.name, c, f.dataType) for c, f in resolved]
    check_axis_order(metric, axis_names)

    weights, times, time_is_timestamp, time_is_integer = None, None, False, False
    if weight is not None:
        weights, weight_field = table.resolve(weight, "weight")
        weights = cast_to_double("weight", weight_field.name, weights, weight_field.dataType)
    if time is not None:
        times, time_field = table.resolve(time, "time")
        times, time_is_timestamp = cast_to_time(times, time_field)
        time_is_integer = is_long_integer(time_field.dataType)
    keys = [table.resolve(column, "by") for column in by]
    key_names = _make_unique([field.name for _, field in keys])
    return Features(
        rows=table.rows,
        table=table,
        metric=metric,
        crs=crs,
        columns=axis_names,
        point_column=point_column,
        scalars=scalars,
        vector=F.array(*scalars or []) if vector is None else vector,
        raw_vector=None if scalars else resolved[0][0],
        dimensions=len(scalars or []),
        weight=weights,
        raw_time=times,
        time_is_integer=time_is_integer,
        time_is_timestamp=time_is_timestamp,
        keys={name: column for name, (column, _) in zip(key_names, keys, strict=True)},
        group=encode_group_key([(c, field.dataType) for c, field in keys]) if keys else None,
    )


def _make_unique(names: list[str]) -> list[str]:
    """Append its position to each repeated name. Only Column objects can repeat one."""
    return [f"{name}_{i + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _is_finite(value: Column) -> Column:
    return F.abs(value) < float("inf")  # false for NaN, which Spark sorts above infinity
