"""Carry any column through Parquet, and restore the nullability that Parquet and arrays lose."""

from collections.abc import Callable

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

_ZERO_LITERALS: dict[type, str] = {
    T.BooleanType: "false",
    T.NumericType: "0Y",
    T.StringType: "''",
    T.BinaryType: "X''",
    T.DateType: "DATE '1970-01-01'",
    T.TimestampType: "TIMESTAMP_LTZ '1970-01-01'",
    T.TimestampNTZType: "TIMESTAMP_NTZ '1970-01-01'",
    T.DayTimeIntervalType: "INTERVAL '0' DAY",
    T.YearMonthIntervalType: "INTERVAL '0' YEAR",
    T.CalendarIntervalType: "make_interval()",
    T.ArrayType: "array()",
    T.MapType: "map()",
}


def can_restore_nullability(field: T.StructField) -> bool:
    return field.nullable or _make_zero(field.dataType) is not None


def restore_field(value: Column, field: T.StructField) -> Column:
    """Give `value` the name, metadata and top-level nullability of `field`."""
    restored = _declare_not_null(value, field.dataType, field.nullable)
    return restored.alias(field.name, metadata=field.metadata)


def to_parquet_value(value: Column, data_type: T.DataType) -> Column:
    """Convert `value` to a type that Parquet holds exactly under any session settings."""

    def convert(value: Column, data_type: T.DataType, _: bool = True) -> Column:
        if isinstance(data_type, T.TimestampType):  # a session may write only milliseconds
            return F.unix_micros(value)
        if _is_stored_as_string(data_type):
            return value.cast("string")
        if _contains(
            data_type, lambda t: isinstance(t, T.TimestampType) or _is_stored_as_string(t)
        ):
            return _rebuild(value, data_type, convert, nullable=True)
        return value

    # Parquet rejects field names that repeat, and map keys with a collation.
    plain_type = _make_plain_type(data_type)
    return convert(value if plain_type == data_type else value.cast(plain_type), plain_type)


def from_parquet_value(value: Column, data_type: T.DataType, nullable: bool = True) -> Column:
    """Invert `to_parquet_value`, nested nullability included."""
    if isinstance(data_type, T.TimestampType):
        value = F.timestamp_micros(value)
    elif isinstance(data_type, T.StructType) or (
        isinstance(data_type, T.ArrayType | T.MapType) and _contains(data_type, _changes_in_parquet)
    ):
        value = _rebuild(value, data_type, from_parquet_value, nullable=nullable)
    elif _changes_in_parquet(data_type):
        value = value.cast(data_type)
    return _declare_not_null(value, data_type, nullable)


def _rebuild(
    value: Column,
    data_type: T.DataType,
    convert: Callable[[Column, T.DataType, bool], Column],
    *,
    nullable: bool,
) -> Column:
    """Apply `convert` to each child of an array, a map, or a struct with plain field names."""
    if isinstance(data_type, T.ArrayType):
        return F.transform(
            value, lambda v: convert(v, data_type.elementType, data_type.containsNull)
        )
    if isinstance(data_type, T.MapType):
        value = F.transform_keys(value, lambda key, _: convert(key, data_type.keyType, True))
        return F.transform_values(
            value, lambda _, v: convert(v, data_type.valueType, data_type.valueContainsNull)
        )
    assert isinstance(data_type, T.StructType)
    fields = (
        convert(value[f"_{index}"], f.dataType, f.nullable).alias(f.name, metadata=f.metadata)
        for index, f in enumerate(data_type)
    )
    return F.when(value.isNotNull(), F.struct(*fields)) if nullable else F.struct(*fields)


def _make_plain_type(data_type: T.DataType) -> T.DataType:
    if isinstance(data_type, T.ArrayType):
        return T.ArrayType(_make_plain_type(data_type.elementType))
    if isinstance(data_type, T.MapType):
        return T.MapType(_make_plain_type(data_type.keyType), _make_plain_type(data_type.valueType))
    if isinstance(data_type, T.StructType):
        types = (_make_plain_type(field.dataType) for field in data_type)
        return T.StructType([T.StructField(f"_{index}", t) for index, t in enumerate(types)])
    return T.StringType() if isinstance(data_type, T.StringType) else data_type


def _is_stored_as_string(data_type: T.DataType) -> bool:
    return isinstance(data_type, T.CalendarIntervalType | T.TimeType) or data_type == T.StructType()


def _changes_in_parquet(data_type: T.DataType) -> bool:
    return (
        isinstance(data_type, T.TimestampType | T.StructType)
        or _is_stored_as_string(data_type)
        or _make_plain_type(data_type) != data_type
    )


def _contains(data_type: T.DataType, predicate: Callable[[T.DataType], bool]) -> bool:
    children: list[T.DataType] = []
    if isinstance(data_type, T.StructType):
        children = [field.dataType for field in data_type]
    elif isinstance(data_type, T.ArrayType):
        children = [data_type.elementType]
    elif isinstance(data_type, T.MapType):
        children = [data_type.keyType, data_type.valueType]
    return predicate(data_type) or any(_contains(child, predicate) for child in children)


def _declare_not_null(value: Column, data_type: T.DataType, nullable: bool) -> Column:
    """Spark has no public assertion of this, but infers it for `coalesce` with a literal."""
    zero = None if nullable else _make_zero(data_type)
    return value if zero is None else F.coalesce(value, zero)


def _make_zero(data_type: T.DataType) -> Column | None:
    """Return a non-nullable literal. There is none for a UDT, a variant or a geometry."""
    if isinstance(data_type, T.DecimalType):
        return F.expr(f"0.{'0' * data_type.scale}BD").cast(data_type)
    if isinstance(data_type, T.StructType):
        zeros = [F.lit(None) if f.nullable else _make_zero(f.dataType) for f in data_type]
        is_complete = all(zero is not None for zero in zeros)
        return F.struct(*zeros).cast(data_type) if is_complete else None  # type: ignore[arg-type]
    sql = next((sql for t, sql in _ZERO_LITERALS.items() if isinstance(data_type, t)), None)
    return None if sql is None else F.expr(sql).cast(data_type)
