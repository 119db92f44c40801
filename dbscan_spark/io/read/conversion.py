"""Convert the string columns that the command needs as numbers or times, and filter the rows."""

import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.errors import DataError, ParameterError, summarize_error
from dbscan_spark.io.read import text_values
from dbscan_spark.io.read.expressions import Sampler, cast_operands
from dbscan_spark.io.read.options import (
    ROW,
    ColumnOptions,
    ValueOptions,
    expand_ranges,
    find_columns,
)
from dbscan_spark.io.read.row_errors import ERROR, make_row_error
from dbscan_spark.spark.features.columns import quote_name

_UNITS_PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_PAIR = re.compile(r"[\[(]?\s*-?\d+\.\d+[,; ]+-?\d+(\.\d+)?\s*[\])]?")
_EPOCH_SECONDS = (3e8, 4e9)  # the years 1979 to 2096


def resolve_names(names: ColumnOptions, columns: list[str]) -> ColumnOptions:
    """Replace positions and inexact names. The clustering resolves the rest, such as `a.b`."""

    def resolve(name: str) -> str:
        indexes = find_columns(columns, name)
        return columns[indexes[0]] if len(indexes) == 1 else name

    return replace(
        names,
        columns=tuple(map(resolve, expand_ranges(names.columns, columns))),
        weight=names.weight and resolve(names.weight),
        time=names.time and resolve(names.time),
        by=tuple(map(resolve, names.by)),
        partition_by=tuple(map(resolve, names.partition_by)),
    )


def add_date_time_column(frame: DataFrame, time: str | None) -> DataFrame:
    """If `time` is `DATE,TIME`, add a column of that name that joins the two columns."""
    names = frame.columns
    matches = [find_columns(names, part.strip()) for part in (time or "").split(",")]
    if not time or find_columns(names, time) or [*map(len, matches)] != [1, 1]:
        return frame
    date, time_of_day = (F.col(quote_name(names[index])).cast("string") for (index,) in matches)
    return frame.withColumn(time, F.concat(F.trim(date), F.lit(" "), F.trim(time_of_day)))


def convert_columns(
    frame: DataFrame,
    names: ColumnOptions,
    options: ValueOptions,
    get_sample: Sampler,
    input_name: str,
    is_text_file: bool,
) -> tuple[DataFrame, dict[str, str]]:
    """Return the converted rows, and the column that retains each converted column's text.

    ERROR is set where a required value is empty or cannot be parsed. In typed formats only the
    converted columns are checked, which usually saves a pass.
    """
    columns = [name for name in frame.columns if name not in (ERROR, ROW)]
    strings = [field.name for field in frame.schema if isinstance(field.dataType, T.StringType)]
    required = [name for name in columns if name in (*names.columns, names.weight, names.time)]
    converted = [name for name in required if name in strings]
    only = names.columns[0] if len(names.columns) == 1 else ""
    if only in converted and _is_geometry_text(only, get_sample(only)):
        converted.remove(only)
    samples = {name: get_sample(name) for name in converted}
    time = names.time if names.time in converted else None  # the column to parse as timestamps
    if time and not options.time_format and text_values.is_mostly_numeric(samples[time]):
        time = None
    if options.time_eps_seconds is not None and names.time and not time:
        _validate_time_unit(frame, names.time, get_sample, options.time_eps_seconds)

    numbers = [value for name, sample in samples.items() if name != time for value in sample]
    mark = options.decimal or text_values.infer_decimal_mark(numbers, input_name)
    text_columns = {name: f"_dbscan_text{i}" for i, name in enumerate(samples)}
    values = {}
    for name, sample in samples.items():
        text = F.col(text_columns[name])
        if name == time:
            label, spark = f"{input_name}: column {name!r}", frame.sparkSession
            values[name] = text_values.parse_time(spark, text, sample, options.time_format, label)
        elif name == names.time and any(v.isdecimal() and int(v) > 2**53 for v in sample):
            values[name] = text.try_cast("long")  # a double would round epoch nanoseconds
        else:
            values[name] = text_values.parse_number(text, sample, mark, bool(options.decimal))
    if values:
        copies = {copy: F.col(quote_name(name)) for name, copy in text_columns.items()}
        frame = frame.withColumns(copies).withColumns(values)
    if options.where:
        parse_number = partial(parse_operand, options.decimal, numbers)
        frame = _filter_rows(frame, options.where, get_sample, parse_number)

    errors = [F.col(ERROR)] if ERROR in frame.columns else []
    checked = [] if options.keep_invalid else required if is_text_file else converted
    if checked:
        texts = {n: F.col(quote_name(text_columns.get(n, n))).cast("string") for n in columns}
        errors.append(_get_value_error(checked, texts, time, is_text_file))
    retained = {name: text_columns[name] for name in converted if options.keep_text}
    frame = frame.withColumn(ERROR, F.coalesce(*errors)) if errors else frame
    return frame.drop(*(set(text_columns.values()) - set(retained.values()))), retained


def parse_operand(
    decimal: str | None, other_numbers: list[str], name: str, sample: list[str]
) -> Column:
    """Parse column `name` as doubles. `other_numbers` helps to infer the decimal mark."""
    mark = decimal or text_values.infer_decimal_mark(other_numbers + sample, f"column {name!r}")
    return text_values.parse_number(F.col(quote_name(name)), sample, mark, bool(decimal))


def _is_geometry_text(name: str, sample: list[str]) -> bool:
    """Return whether the only coordinate column has WKT or WKB. Raises for pairs of numbers."""
    if sample and all(map(_PAIR.fullmatch, sample)):
        flags = (
            shlex.quote(f'{part}=regexp_extract_all({quote_name(name)}, "([-+.0-9eE]+)")[{index}]')
            for index, part in enumerate(["first", "second"])
        )
        raise DataError(
            f"column {name!r} has two numbers in each value, such as {sample[0]!r}. Separate them "
            f"with --with {' --with '.join(flags)}, and name both in --columns (latitude first)"
        )
    return any(re.match(text_values.GEOMETRY_PATTERN, value) for value in sample)


def _filter_rows(
    frame: DataFrame,
    condition: str,
    get_sample: Sampler,
    parse_number: Callable[[str, list[str]], Column],
) -> DataFrame:
    rewritten, temporary = cast_operands(frame, condition, get_sample, parse_number)
    frame = frame.withColumns(temporary) if temporary else frame
    try:
        is_selected = F.expr(rewritten)
        # Spark Connect analyzes a plan only when asked for a schema that it has not cached.
        _ = frame.where(is_selected).select(F.lit(1)).schema
    except Exception as error:
        raise ParameterError(f"--where {condition!r}: {summarize_error(error)}") from error
    if ERROR in frame.columns:  # the fields of a malformed row may be in the wrong columns
        is_selected = F.when(F.col(ERROR).isNotNull(), True).otherwise(is_selected)
    return frame.where(is_selected).drop(*temporary)


def _get_value_error(
    names: list[str], texts: dict[str, Column], time: str | None, is_text_file: bool
) -> Column:
    """Return the ERROR of the first null among `names`. `texts` has every column's text."""
    failures = [
        F.when(F.col(quote_name(name)).isNull(), F.array(F.lit(repr(name)), texts[name]))
        for name in names
    ]
    failure = F.coalesce(*failures)
    quoted_name, text = failure[0], F.trim(F.coalesce(failure[1], F.lit("")))
    has_separators = text.rlike(r"^[+-]?\d{1,3}([., \u00a0\u202f]\d{3})+([.,]\d*)?$")
    problem = (
        F.when(text == "", "is empty. Fill it in")
        .when(quoted_name == repr(time), "needs a time. Correct it or pass --time-format")
        .when(has_separators, "needs a number. For thousands separators pass --decimal point|comma")
        .otherwise("needs a number. Correct the value")
    )
    fields = F.array(*texts.values()) if is_text_file else F.array(text)
    value = F.when(text == "", F.array_join(fields, ",", null_replacement="")).otherwise(text)
    message = F.concat_ws(" ", F.lit("column"), quoted_name, problem)
    return F.when(failure.isNotNull(), make_row_error(message, value, fields, is_keepable=True))


def _validate_time_unit(frame: DataFrame, name: str, get_sample: Sampler, seconds: float) -> None:
    """Reject a duration for a numeric column, advising the epoch unit that its values suggest."""
    types = {field.name: field.dataType for field in frame.schema}
    if not isinstance(types.get(name), T.NumericType | T.StringType):
        return
    sample = [value.replace(",", ".") for value in get_sample(name) if text_values.is_number(value)]
    typical = median(map(float, sample)) if sample else 0
    lower, upper = _EPOCH_SECONDS
    units = {unit: n for unit, n in _UNITS_PER_SECOND.items() if lower <= typical / n <= upper}
    units = units or {"seconds": 1, "milliseconds": 1e3, "days": 1 / 86_400}
    choices = ", ".join(f"--time-eps {seconds * n:.15g} for {unit}" for unit, n in units.items())
    raise ParameterError(
        f"--time-eps has a unit, but column {name!r} contains numbers such as {typical:.15g}; give "
        f"a number in their unit ({choices}), or --time-format if their digits are a calendar date"
    )
