"""The columns that --with derives by Spark SQL expressions."""

from collections.abc import Callable, Mapping
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.errors import ParameterError, summarize_error
from dbscan_spark.io.read.conversion import parse_operand
from dbscan_spark.io.read.expressions import Sampler, cast_operands, list_identifiers
from dbscan_spark.io.read.geo_metadata import GEO_KEY, set_metadata
from dbscan_spark.spark.features.columns import find_column_indexes

PATH = "_path"  # the path of the row's file, within an expression


def derive_columns(
    frame: DataFrame,
    definitions: Mapping[str, str],
    path: Column,
    get_sample: Callable[[DataFrame], Sampler],
    decimal: str | None,
) -> DataFrame:
    """Add or replace a column for each of `definitions`. An expression sees the earlier ones."""
    uses_path = find_column_indexes(list_identifiers(definitions.values()), PATH)
    adds_path = uses_path and PATH not in frame.columns
    if adds_path:  # the path is unavailable after the shuffle of a window function
        frame = frame.withColumn(PATH, path)
    parse_number = partial(parse_operand, decimal, [])
    for name, expression in definitions.items():
        replaced = [frame.schema[index] for index in find_column_indexes(frame.columns, name)]
        rewritten, temporary = cast_operands(frame, expression, get_sample(frame), parse_number)
        try:
            frame = frame.withColumns(temporary) if temporary else frame
            frame = frame.withColumn(name, F.expr(rewritten)).drop(*temporary)
            field = frame.schema[name]  # Spark Connect analyzes the plan only here
        except Exception as error:
            raise ParameterError(f"--with {name}={expression}: {summarize_error(error)}") from error
        if replaced and (metadata := _inherit_metadata(field, replaced[0])):
            frame = set_metadata(frame, {name: metadata})
    return frame.drop(PATH) if adds_path and PATH not in definitions else frame


def _inherit_metadata(field: T.StructField, replaced: T.StructField) -> dict[str, str]:
    """Return the metadata of `replaced`, such as its CRS, unless `field` has its own."""
    if field.metadata or getattr(field.dataType, "srid", 0) > 0:
        return {}
    has_same_type = field.dataType.simpleString() == replaced.dataType.simpleString()
    return {k: value for k, value in replaced.metadata.items() if has_same_type or k != GEO_KEY}
