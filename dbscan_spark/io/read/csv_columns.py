"""The columns by which the header of delimited text is found, given ranges and --with."""

import re
from dataclasses import replace

from dbscan_spark.io.read.csv_dialect import DELIMITERS, Dialect, parse_records, read_first_head
from dbscan_spark.io.read.csv_header import has_numbers
from dbscan_spark.io.read.expressions import list_identifiers
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.io.read.options import RANGE, ReadOptions, TextOptions, expand_ranges
from dbscan_spark.spark.features.columns import find_column_indexes

_SEARCHED_LINE_COUNT = 200


def list_header_columns(files: InputFiles, options: ReadOptions) -> tuple[list[str], TextOptions]:
    """Return the coordinates that the file itself has, and the inputs of derived coordinates."""
    text, derived = options.text, options.derived
    columns = [n for n in options.names.columns if not find_column_indexes(list(derived), n)]
    has_derived = len(columns) < len(options.names.columns)
    if not (has_derived or any(map(RANGE.fullmatch, columns))):
        return columns, text
    lines = read_first_head(files, iter(files.paths), text)[1][text.skip_rows :]
    rows = [
        record.fields
        for delimiter in text.delimiter or DELIMITERS
        for record in parse_records(
            lines[:_SEARCHED_LINE_COUNT], Dialect(delimiter, text.quote, text.quote), text.comment
        )
    ]
    columns = list(expand_ranges(columns, [field for row in rows for field in row]))
    if not has_derived:
        return columns, text
    # SQL keywords and earlier derived columns are identifiers too, but are not in the header.
    identifiers = list_identifiers(derived.values())
    matches = ([name for name in identifiers if find_column_indexes(row, name)] for row in rows)
    if inputs := max(matches, key=len, default=[]):
        return list(dict.fromkeys(columns + inputs)), text
    positions = [name[1:] for name in identifiers if re.fullmatch(r"c[1-9]\d*", name)]
    if positions and text.header is None:  # only columns with no header have such names
        text = replace(text, header=False)
    numeric = ([p for p in positions if has_numbers(row, [int(p) - 1])] for row in rows)
    return list(dict.fromkeys(columns + max(numeric, key=len, default=[]))), text
