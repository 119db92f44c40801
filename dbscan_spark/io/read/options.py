"""The options of the readers, and column lookup by name or position."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dbscan_spark.spark.features.columns import find_column_indexes

ROW = "_dbscan_row"  # sorts the rows into the input's order
RANGE = re.compile(r"([1-9][0-9]{0,4})-([1-9][0-9]{0,4})")


@dataclass(frozen=True)
class TextOptions:
    """The syntax of delimited text. None means that the value is inferred from the file."""

    encoding: str
    delimiter: str | None
    header: bool | None
    quote: str  # empty if fields are never quoted
    comment: str | None
    skip_rows: int
    escape: str | None
    row_names: bool | None  # each row starts with a field that the header does not name
    short_rows: bool | None  # a row may omit its last fields
    multi_line: bool  # accept quoted line breaks even where the lines look like rows


@dataclass(frozen=True)
class ColumnOptions:
    """The columns that the command uses, each as a name or a position from 1."""

    columns: tuple[str, ...]
    weight: str | None
    time: str | None
    by: tuple[str, ...]
    partition_by: tuple[str, ...]


@dataclass(frozen=True)
class ValueOptions:
    """How values are parsed, filtered and validated."""

    decimal: str | None  # "point" or "comma"
    time_format: str | None
    time_eps_seconds: float | None  # set only if the user gave time_eps with a unit
    where: str | None
    keep_invalid: bool
    keep_text: bool  # retain the original text of each parsed column


@dataclass(frozen=True)
class ReadOptions:
    text: TextOptions
    names: ColumnOptions
    values: ValueOptions
    spark_options: Mapping[str, str]  # passed to Spark's reader
    weight_file: str | None  # for .npy input
    derived: Mapping[str, str]  # the SQL expression of each new column
    crs: str | None
    keep_order: bool
    keep_columns: bool  # false if the output needs none of the input's columns
    allow_cache: bool


def is_position(name: str) -> bool:
    return name.isascii() and name.isdigit()


def expand_ranges(columns: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Replace each range such as `2-4` with its positions, unless it is one of `names`."""
    expanded: list[str] = []
    for column in columns:
        bounds = [*map(int, match.groups())] if (match := RANGE.fullmatch(column)) else None
        if bounds and bounds[0] <= bounds[1] and column not in names:
            expanded += map(str, range(bounds[0], bounds[1] + 1))
        else:
            expanded.append(column)
    return tuple(expanded)


def find_columns(names: Sequence[str], name: str) -> list[int]:
    """Return the indexes that match `name`, or else the index of the position that it gives."""
    indexes = find_column_indexes(names, name)
    if not indexes and is_position(name) and 1 <= int(name) <= len(names):
        return [int(name) - 1]
    return indexes
