"""The start of a text file as records, and the dialect in which it is written."""

import codecs
import csv
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from py4j.protocol import Py4JJavaError
lazy import clevercsv

from dbscan_spark.errors import DataError, summarize_error
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.io.read.options import TextOptions

WHITESPACE = " "  # as a delimiter, any run of spaces and tabs
DELIMITERS = (",", ";", "\t", "|", WHITESPACE)
# The first field of a comment. Spreadsheet errors such as #N/A and #DIV/0! are values.
COMMENT_PATTERN = r"^\s*#(?!N/A$|[A-Z/0]+[!?]$|###+$)"
_HEAD_BYTES = 1 << 18
_SNIFFED_LINE_COUNT = 100


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str  # empty if fields are never quoted
    escape: str  # precedes a quote inside a quoted field


@dataclass(frozen=True)
class Record:
    text: str
    fields: list[str]  # without surrounding whitespace
    is_comment: bool


def read_head_lines(files: InputFiles, path: str, options: TextOptions) -> list[str]:
    """Return the complete lines at the start of the file, each with its line terminator."""
    size = _HEAD_BYTES + 1024 * options.skip_rows
    try:
        data = files.file_system.read_head(path, size)
        is_complete = len(data) < size
        text = codecs.getincrementaldecoder(options.encoding)().decode(data, is_complete)
    except UnicodeDecodeError as error:
        context = error.object[max(0, error.start - 20) : error.end + 20]
        raise DataError(
            f"{path} is not {options.encoding} text, near {context!r}; name its encoding, "
            "such as --encoding cp1252, latin-1 or utf-16"
        ) from error
    except (OSError, EOFError, UnicodeError, zlib.error, Py4JJavaError) as error:
        raise DataError(f"cannot read {path}: {summarize_error(error)}") from error
    lines = io.StringIO(text.removeprefix("\ufeff").replace("\0", ""), newline=None).readlines()
    return lines if is_complete else lines[:-1] or lines


def read_first_head(
    files: InputFiles, paths: Iterator[str], options: TextOptions
) -> tuple[str, list[str]]:
    """Consume `paths` up to the first file that is not empty. Return its path and first lines."""
    for path in paths:
        lines = read_head_lines(files, path, options)
        if "".join(lines[options.skip_rows :]).strip():
            return path, lines
    raise DataError(f"{files.path} is empty" + " after --skip-rows" * bool(options.skip_rows))


def parse_records(lines: list[str], dialect: Dialect, comment: str | None) -> list[Record]:
    """Return the records that have a non-empty field."""
    is_comment = [bool(comment and line.startswith(comment)) for line in lines]
    normalized = [
        line.replace(dialect.quote, "") if is_comment[i] else line for i, line in enumerate(lines)
    ]
    if dialect.delimiter == WHITESPACE:
        normalized = [" ".join(line.split()) + "\n" for line in normalized]
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, normalized))))
    reader = csv.reader(
        normalized,
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        escapechar=None if dialect.escape == dialect.quote else dialect.escape,
        skipinitialspace=True,
    )
    records, start = [], 0
    for row in reader:
        if any(fields := [field.strip() for field in row]):
            text = "".join(lines[start : reader.line_num]).removesuffix("\n")
            is_inferred = not comment and bool(re.match(COMMENT_PATTERN, fields[0]))
            records.append(Record(text, fields, is_comment[start] or is_inferred))
        start = reader.line_num
    return records


def detect_dialect(lines: list[str], delimiters: list[str], options: TextOptions) -> Dialect:
    """Choose among `delimiters`, and find the escape character, with at most one sniffer call."""
    delimiter, escape = delimiters[0], options.escape
    escaped_lines = [line for line in lines if options.quote and "\\" + options.quote in line]
    if len(delimiters) > 1 or (escaped_lines and not escape):
        sample = (escaped_lines or lines)[-_SNIFFED_LINE_COUNT:]  # titles are at the other end
        if sniffed := clevercsv.Sniffer().sniff("".join(sample)[:20_000], delimiters=delimiters):
            delimiter = sniffed.delimiter or delimiter
            escape = escape or ("\\" if escaped_lines and sniffed.escapechar == "\\" else None)
    return Dialect(delimiter, options.quote, escape or options.quote)
