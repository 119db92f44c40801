"""Find the header of delimited text among its first records."""

import re
from collections import Counter
from collections.abc import Sequence

from dbscan_spark.errors import DataError
from dbscan_spark.io.read.csv_dialect import (
    WHITESPACE,
    Dialect,
    Record,
)
from dbscan_spark.io.read.options import find_columns, is_position
from dbscan_spark.io.read.text_values import COORDINATE_PATTERN

MAX_PREAMBLE_RECORDS = 1000
_IDENTIFIER_NAME = re.compile(r"(.*[\W_])?(f?id|index|key|name|no|nr|number)", re.IGNORECASE)


def has_numbers(fields: Sequence[str], indexes: Sequence[int]) -> bool:
    """Return whether each of those fields is a number or a geometry."""
    return all(0 <= i < len(fields) and re.match(COORDINATE_PATTERN, fields[i]) for i in indexes)


def find_table(
    records: list[Record], delimiter: str, columns: Sequence[str], has_header: bool | None
) -> tuple[int, list[str]] | None:
    """Return the index of the first data record and the header, which is empty if absent."""
    top = records[:MAX_PREAMBLE_RECORDS]
    headers = [_get_header_names(record, delimiter, columns) for record in top]
    field_count = get_usual_field_count(records)
    if has_header or not all(map(is_position, columns)):
        matches = [
            (top[index].is_comment, abs(len(header) - field_count) > 1, index)
            for index, header in enumerate(headers if has_header is not False else [])
            if all(find_columns(header, name) for name in columns)
        ]
        return (min(matches)[2] + 1, headers[min(matches)[2]]) if matches else None

    indexes = [int(position) - 1 for position in columns]
    first = next((i for i, fields in enumerate(headers) if has_numbers(fields, indexes)), None)
    if first is None:
        return None

    def is_table_row(record: Record) -> bool:
        """A title is narrower than the data. So is a line with the number of points."""
        fields = record.fields
        if record.is_comment and not has_numbers(fields, indexes):
            return False
        if len(fields) == 1:
            return field_count == 1
        is_full = len(fields) == len(top[first].fields) and sum(map(bool, fields)) > 1
        return is_full or any(has_numbers(fields, [index]) for index in indexes)

    start = next((i for i, record in enumerate(top) if is_table_row(record)), first)
    for index in (start, start - 1) if has_header is None else ():
        header = headers[index] if index == start or (start and top[index].is_comment) else []
        names = {header[i] for i in indexes if i < len(header) and not has_numbers(header, [i])}
        is_aligned = index == start or len(header) == field_count
        if is_aligned and len(names - {""}) == len(indexes):
            return index + 1, header
    return start, []


def _get_header_names(record: Record, delimiter: str, columns: Sequence[str]) -> list[str]:
    """Return the fields, without the marker of a commented header such as NumPy's `# x y z`."""
    first, *others = record.fields
    if not record.is_comment or first in columns:
        return record.fields
    if len(first) == 1:
        return others if delimiter == WHITESPACE else record.fields
    is_marker = first[1] == " " or any(find_columns([first[1:]], name) for name in columns)
    return [first[1:].strip(), *others] if is_marker else record.fields


def detect_row_names(
    path: str, header: list[str], rows: list[Record], columns: Sequence[str], dialect: Dialect
) -> bool:
    """Return whether the field that the header lacks is the first, as R writes, or the last."""
    sample = [row.fields for row in rows if len(row.fields) == len(header) + 1]
    labels = [row[0] for row in sample]
    indexes = [index for name in columns for index in find_columns(header, name)[:1]]

    def is_numeric(offset: int) -> bool:
        shifted = [index + offset for index in indexes]
        return 2 * sum(has_numbers(row, shifted) for row in sample) > len(sample)

    is_fractional = any(re.fullmatch(r"-?\d*[.,]\d+", label) for label in labels)
    if len(set(labels)) < len(labels) or is_fractional or not is_numeric(1):
        return False
    is_quoted = bool(dialect.quote) and all(row.text.startswith(dialect.quote) for row in rows)
    is_last_empty = not any(row[-1] for row in sample)
    is_counter = len(header) > 1 and labels == [str(i + 1) for i in range(len(labels))]
    if not is_numeric(0) or (is_quoted and is_counter and not is_last_empty):
        return True
    if is_last_empty and not is_quoted and _IDENTIFIER_NAME.fullmatch(header[0]):
        return False
    raise DataError(
        f"{path}: the header {header[:20]} has one field fewer than rows such as "
        f"{rows[0].text[:200]!r}. Pass --input-option rowNames=true if each row starts with a row "
        "name, as R writes, or rowNames=false if each row ends with a delimiter"
    )


def get_usual_field_count(records: list[Record]) -> int:
    """Return the most frequent number of fields, and the largest of those that tie."""
    rows = [record for record in records if not record.is_comment] or records
    counts = Counter(len(record.fields) for record in rows)
    return max(counts, key=lambda count: (counts[count], count), default=0)
