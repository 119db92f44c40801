"""Find the columns that the user names, check their types, and cast them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
lazy from pyspark.ml.functions import vector_to_array

from dbscan_spark.errors import Option, ParameterError, suggest_name

type ColumnOrName = Column | str
type ColumnsOrNames = ColumnOrName | Sequence[ColumnOrName]


def resolve_column(
    rows: DataFrame, names: list[str], name: str, parameter: str
) -> tuple[Column, T.DataType]:
    """Like `resolve_field`, but return only the field's type."""
    column, field = resolve_field(rows, names, name, parameter)
    return column, field.dataType


def resolve_field(
    rows: DataFrame, names: list[str], name: str, parameter: str
) -> tuple[Column, T.StructField]:
    """Find a column by its literal name, or else by a path: backticks, `a.b` and `a[0]`.

    `names` are the user's names for the columns of `rows`, and `parameter` is for error messages.
    """
    option = Option(parameter)
    if not isinstance(name, str):
        raise ParameterError(t"{option} takes column names, got {name!r}")
    path = [name]
    if not find_column_indexes(names, name):
        if element := re.fullmatch(r"(.+)\[(\d{1,4})\]", name):
            array, array_type = resolve_column(rows, names, element[1], parameter)
            if isinstance(array_type, T.ArrayType):
                return F.get(array, int(element[2])), T.StructField(name, array_type.elementType)
        parts = re.findall(r"`((?:[^`]|``)*)`|([^.]+)", name)
        path = [plain or quoted.replace("``", "`") for quoted, plain in parts] or path
    column: Column | None = None
    data_type: T.DataType = rows.schema
    for part in path:
        fields = data_type.fields if isinstance(data_type, T.StructType) else []
        matches = find_column_indexes(names if column is None else [f.name for f in fields], part)
        if len(matches) > 1:
            raise ParameterError(t"{option}: {len(matches)} columns are named {name!r}")
        if not matches:
            hint = suggest_name(name, names) or f"the columns are {names[:50]}"
            raise ParameterError(t"{option}: there is no column {name!r}; {hint}")
        field = fields[matches[0]]
        column = F.col(field.name) if column is None else column[field.name]
        data_type = field.dataType
    assert column is not None
    return column, field


def validate_output_names(names: Sequence[str], outputs: dict[str, str]) -> None:
    """Reject new columns whose names are taken. `outputs` maps each parameter to its value."""
    taken = {name.lower() for name in names}
    for parameter, name in outputs.items():
        if not isinstance(name, str) or not name:
            raise ParameterError(t"{Option(parameter)} must be a column name, got {name!r}")
        if name.lower() in taken:
            raise ParameterError(
                t"there is already a column {name!r}; drop it, or set "
                t"{Option(parameter)} to another name"
            )
        taken.add(name.lower())


def find_column_indexes(names: Sequence[str], name: str) -> list[int]:
    """Return the indexes of the exact matches, or else of the matches after `normalize_name`."""
    exact = [i for i, other in enumerate(names) if other == name]
    return exact or [
        i for i, other in enumerate(names) if normalize_name(other) == normalize_name(name)
    ]


def normalize_name(name: str) -> str:
    """Remove differences in letter case, Unicode normal form and whitespace."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def quote_name(name: str) -> str:
    """Quote a column name so that Spark takes it literally."""
    return "`" + name.replace("`", "``") + "`"


def list_leaf_types(data_type: T.DataType) -> Iterator[T.DataType]:
    """Yield the types within any structs, arrays and maps, at any depth."""
    if isinstance(data_type, T.StructType):
        for field in data_type:
            yield from list_leaf_types(field.dataType)
    elif isinstance(data_type, T.ArrayType):
        yield from list_leaf_types(data_type.elementType)
    elif isinstance(data_type, T.MapType):
        yield from list_leaf_types(data_type.keyType)
        yield from list_leaf_types(data_type.valueType)
    else:
        yield data_type


def to_column_list(parameter: str, value: ColumnsOrNames) -> list[ColumnOrName]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | Column)
    items: list[Any] = list(value) if is_list else [value]  # type: ignore[arg-type]
    names = [item for item in items if not isinstance(item, Column)]
    for name in names:
        if not isinstance(name, str):
            raise ParameterError(
                t"{Option(parameter)} takes column names or Column objects, got {name!r}"
            )
        if names.count(name) > 1:
            raise ParameterError(t"{Option(parameter)} names {name!r} twice")
    return [item if isinstance(item, Column) else str(item) for item in items]


def cast_to_double(parameter: str, name: str, column: Column, data_type: T.DataType) -> Column:
    if not isinstance(data_type, T.NumericType):
        raise ParameterError(
            t"{Option(parameter)}: column {name!r} is {data_type.simpleString()}, "
            t"not a number; cast it first"
        )
    return column.cast("double")


def cast_to_array(column: Column, data_type: T.DataType) -> Column | None:
    if isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, T.NumericType):
        return column.cast("array<double>")
    if type(data_type).__name__ == "VectorUDT":
        return F.when(column.isNotNull(), vector_to_array(column))
    return None


def is_long_integer(data_type: T.DataType | None) -> bool:
    """Return whether a double may round its integers. Spark reads uint64 as a decimal."""
    return isinstance(data_type, T.LongType) or (
        isinstance(data_type, T.DecimalType) and not data_type.scale
    )


def cast_to_time(column: Column, field: T.StructField) -> tuple[Column, bool]:
    """Return a bigint or double column, and whether it holds microseconds since 1970.

    Dates and timestamps without a zone are read independently of the session's time zone.
    """
    data_type = field.dataType
    if is_long_integer(data_type):  # one that overflows becomes null, and so invalid
        return column.try_cast("long"), False
    if isinstance(data_type, T.TimestampType):
        return F.unix_micros(column).cast("double"), True
    if isinstance(data_type, T.DateType):
        return F.unix_date(column) * 86_400e6, True
    if isinstance(data_type, T.TimestampNTZType):
        seconds = F.unix_date(column.cast("date")).cast("long") * 86_400
        seconds += F.hour(column) * 3600 + F.minute(column) * 60
        micros = F.date_part(F.lit("SECOND"), column) * 1_000_000
        return (seconds * 1_000_000 + micros.cast("long")).cast("double"), True
    return cast_to_double("time", field.name, column, data_type), False
