"""Columns as CSV cells, with a guard against text that a spreadsheet would evaluate."""

import re
from collections.abc import Callable, Collection

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.spark.features.columns import quote_name

# A signed number, as in -1.5 or +49 30, is not a formula.
_FORMULA = r"^\s*(?:[=@]|[-+](?![\d\s.,]*(?:[eE][-+]?\d+\s*)?$))"
_FORMULA_FIRST_CHARACTERS = [*map(ord, "=+-@ \t\r\n")]  # cheaper to test than the pattern


def encode_cells(
    frame: DataFrame, guarded_columns: Collection[str]
) -> tuple[DataFrame, Callable[[], int]]:
    """Convert `frame` to types that CSV can hold, and prefix formulas with an apostrophe.

    Args:
        frame: The rows to write.
        guarded_columns: The columns whose name and string values are guarded.

    Returns:
        The converted rows, and a function that returns the number of prefixed cells. It blocks
        until the rows have been written.
    """
    cells, formula_flags, header_count = [], {}, 0
    for index, field in enumerate(frame.schema):
        name, value = field.name, _encode_value(field)
        if name in guarded_columns and isinstance(field.dataType, T.StringType):
            flag = f"_dbscan_formula{index}"
            may_be_formula = F.ascii(value).isin(_FORMULA_FIRST_CHARACTERS)
            formula_flags[flag] = may_be_formula & value.rlike(_FORMULA)
            value = F.when(F.col(flag), F.concat(F.lit("'"), value)).otherwise(value)
        if name in guarded_columns and re.match(_FORMULA, name):
            name, header_count = f"'{name}", header_count + 1
        cells.append(value.alias(name))
    if not formula_flags:
        return frame.select(*cells), lambda: header_count
    observation = Observation()
    flag_counts = (F.count_if(flag).alias(flag) for flag in formula_flags)
    frame = frame.withColumns(formula_flags).observe(observation, *flag_counts)
    return frame.select(*cells), lambda: header_count + sum(observation.get.values())


def _encode_value(field: T.StructField) -> Column:
    value = F.col(quote_name(field.name))
    match field.dataType:
        case T.ArrayType() | T.MapType() | T.StructType():
            return F.to_json(value)
        case T.BinaryType():
            return F.hex(value)
        case T.UserDefinedType() | T.NullType():
            return value.cast("string")
    return value
