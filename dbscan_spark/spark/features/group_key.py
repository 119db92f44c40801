"""Group keys of any type as bytes that are equal exactly when Spark's GROUP BY calls them equal."""

from collections.abc import Sequence

from pyspark.sql import Column, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T


def encode_group_key(keys: Sequence[tuple[Column, T.DataType]]) -> Column:
    """Return a binary column that is never null."""
    encoded = (
        _encode_nullable(*keys[0])
        if len(keys) == 1
        else F.concat(*(_encode_with_length(*key) for key in keys))
    )
    if any(has_collation(data_type) for _, data_type in keys):
        # Only Spark knows which spellings a collation equates, so it selects one for each group.
        return F.min(encoded).over(Window.partitionBy(*(column for column, _ in keys)))
    return encoded


def has_collation(data_type: T.DataType) -> bool:
    """Return whether a string at any depth has a collation."""
    return '"__COLLATIONS"' in T.StructField("key", data_type).json()


def _encode_nullable(value: Column, data_type: T.DataType) -> Column:
    """Encode null as no bytes, and any other value after a tag."""
    return F.coalesce(F.concat(F.lit(b"="), _encode_value(value, data_type)), F.lit(b""))


def _encode_with_length(value: Column, data_type: T.DataType) -> Column:
    """Prefix the encoding with its length, so that concatenations cannot collide."""
    tagged = _encode_nullable(value, data_type)
    return F.concat(F.length(tagged).cast("string").cast("binary"), F.lit(b":"), tagged)


def _encode_value(value: Column, data_type: T.DataType) -> Column:
    if isinstance(data_type, T.UserDefinedType):
        return _encode_value(F.unwrap_udt(value), data_type.sqlType())
    if isinstance(data_type, T.StructType):
        fields = [_encode_with_length(value[field.name], field.dataType) for field in data_type]
        return F.when(value.isNotNull(), F.concat(F.lit(b""), *fields))
    if isinstance(data_type, T.ArrayType):
        return _concat_elements(
            F.transform(value, lambda item: _encode_with_length(item, data_type.elementType))
        )
    if isinstance(data_type, T.MapType):
        entry = T.StructType().add("key", data_type.keyType).add("value", data_type.valueType)
        entries = F.transform(F.map_entries(value), lambda item: _encode_with_length(item, entry))
        return _concat_elements(F.array_sort(entries))
    if isinstance(data_type, T.BinaryType):
        return value
    if isinstance(data_type, T.TimestampType):  # its string repeats when daylight saving ends
        value = F.unix_micros(value)
    elif isinstance(data_type, T.FloatType | T.DoubleType):
        value = value + 0.0  # -0.0 becomes 0.0
    return value.cast("string").cast("binary")


def _concat_elements(items: Column) -> Column:
    return F.aggregate(items, F.lit(b""), lambda joined, item: F.concat(joined, item))
