"""Find the header and the columns of delimited text from its first records, without Spark.

The requested columns constrain the search: a delimiter or a header is possible only if they are
found with it.
"""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from dbscan_spark.errors import DataError, ParameterError, suggest_name
from dbscan_spark.io.read.csv_dialect import (
    DELIMITERS,
    WHITESPACE,
    Dialect,
    Record,
    detect_dialect,
    parse_records,
    read_first_head,
    read_head_lines,
)
from dbscan_spark.io.read.csv_header import (
    MAX_PREAMBLE_RECORDS,
    detect_row_names,
    find_table,
    get_usual_field_count,
    has_numbers,
)
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.io.read.options import TextOptions, find_columns
from dbscan_spark.spark.features.columns import normalize_name


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str]
    field_count: int  # of a row; the fields beyond `names` must be empty
    coordinate_indexes: list[int]
    is_padded: bool  # a space follows each delimiter
    allows_short_rows: bool
    infers_comments: bool  # rows that start with # may be comments
    preambles: dict[str, list[Record]]  # the titles and the header of each non-empty file
    sample: list[list[str]]


def read_layout(files: InputFiles, columns: Sequence[str], options: TextOptions) -> Layout:
    """Return the layout that all files share."""
    remaining_paths = iter(files.paths)
    first_path, lines = read_first_head(files, remaining_paths, options)
    dialect = _find_dialect(first_path, lines[options.skip_rows :], columns, options)
    first = _build_layout(first_path, lines, dialect, columns, options)
    assert first

    def read_other_layout(path: str) -> Layout | None:
        lines = read_head_lines(files, path, options)
        if not (text := "".join(lines[options.skip_rows :]).strip()):
            return None
        other = _build_layout(path, lines, dialect, columns, options)
        if not other or [*map(normalize_name, other.names)] != [*map(normalize_name, first.names)]:
            actual = other.names if other else text.partition("\n")[0][:200]
            raise DataError(
                f"the files have different headers: {first_path} has {first.names} and {path} has "
                f"{actual!r}. Give them the same columns in the same order, or narrow the input"
            )
        return replace(other, sample=other.sample[:20])

    with ThreadPoolExecutor(8) as pool:
        layouts = [first, *filter(None, pool.map(read_other_layout, remaining_paths))]
    return replace(
        first,
        allows_short_rows=any(layout.allows_short_rows for layout in layouts),
        infers_comments=all(layout.infers_comments for layout in layouts),
        preambles={path: rows for layout in layouts for path, rows in layout.preambles.items()},
        sample=[row for layout in layouts for row in layout.sample],
    )


def _find_dialect(
    path: str, lines: list[str], columns: Sequence[str], options: TextOptions
) -> Dialect:
    def parse_top(dialect: Dialect) -> list[Record]:
        return parse_records(lines[:MAX_PREAMBLE_RECORDS], dialect, options.comment)

    all_delimiters = [options.delimiter] if options.delimiter else list(DELIMITERS)
    delimiters = []
    for delimiter in all_delimiters:
        dialect = Dialect(delimiter, options.quote, options.escape or options.quote)
        if find_table(parse_top(dialect), delimiter, columns, options.header):
            delimiters.append(delimiter)
    if "\t" in delimiters and WHITESPACE in delimiters:
        delimiters.remove(WHITESPACE)  # it would merge the tabs around an empty field
    dialect = detect_dialect(lines, delimiters or all_delimiters, options)
    records = parse_top(dialect)
    if find_table(records, dialect.delimiter, columns, options.header):
        return dialect
    widest = max((record.fields for record in records), key=len, default=[])
    missing = next((name for name in columns if not find_columns(widest, name)), None)
    if missing is None:
        raise DataError(
            f"{path}: no row near the top has numbers in columns {','.join(columns)}; "
            f"one row is {widest[:20]}. Check --columns and --delimiter"
        )
    hint = suggest_name(missing, widest) or f"its first full row is {widest[:50]}"
    raise ParameterError(
        f"{path} has no column {missing!r}; {hint} (Positions from 1 work too: --columns 2,3)"
    )


def _build_layout(
    path: str, lines: list[str], dialect: Dialect, columns: Sequence[str], options: TextOptions
) -> Layout | None:
    """Return the layout of one file, or None if it lacks `columns`."""
    delimiter = dialect.delimiter
    records = parse_records(lines[options.skip_rows :], dialect, options.comment)
    if not (table := find_table(records, delimiter, columns, options.header)):
        return None
    start, header = table
    rows = [record for record in records[start:] if not record.is_comment]
    sample = [record.fields for record in rows]
    field_count = get_usual_field_count(records[start:]) or len(header)
    if not header and options.header is None and _is_pandas_header(sample):
        raise DataError(
            f"{path}: {sample[0][:20]} could be names or data; pass --header or --no-header"
        )

    names = list(header) or [""] * field_count
    if header and field_count == len(header) + 1 and header[-1]:
        has_row_names = options.row_names
        if has_row_names is None:
            has_row_names = detect_row_names(path, header, rows, columns, dialect)
        names = [""] * has_row_names + names
    while header and not names[-1] and _is_mostly_empty(sample, len(names) - 1):
        names.pop()  # a trailing delimiter
    indexes = [index for name in columns for index in find_columns(names, name)[:1]]
    if sample:  # an input of --with need not be a number
        indexes = [index for index in indexes if any(has_numbers(row, [index]) for row in sample)]
    field_count = max(field_count, len(names))

    # A single short row is more likely truncated. Whitespace cannot show which field is missing.
    short_count = sum(len(row) < len(names) and has_numbers(row, indexes) for row in sample)
    is_often_short = delimiter != WHITESPACE and short_count >= max(2, len(sample) / 10)
    has_hash_data = any(
        record.is_comment and len(record.fields) == field_count
        for record in records[start:]
        if has_numbers(record.fields, indexes) and record.fields[0] != "#"
    )
    skipped = [
        record
        for line in lines[: options.skip_rows]
        for record in parse_records([line], dialect, options.comment)
    ]
    first_text = (rows[0] if rows else records[start - 1]).text
    return Layout(
        dialect=dialect,
        names=_make_unique([name or f"c{i + 1}" for i, name in enumerate(names)]),
        field_count=field_count,
        coordinate_indexes=indexes,
        is_padded=0 < first_text.count(delimiter) == first_text.count(delimiter + " "),
        allows_short_rows=is_often_short if options.short_rows is None else options.short_rows,
        infers_comments=not options.comment and not has_hash_data,
        preambles={path: skipped + records[:start]},
        sample=sample or [record.fields for record in records[start:]],
    )


def _is_mostly_empty(sample: list[list[str]], index: int) -> bool:
    return 2 * sum(any(row[index : index + 1]) for row in sample) <= len(sample)


def _is_pandas_header(sample: list[list[str]]) -> bool:
    """Return whether fractions follow a row of 0,1,2, which pandas writes for unnamed columns."""
    fields = sample[0][sample[0][0] == "" :] if sample else []
    is_range = len(fields) > 1 and fields == [str(i) for i in range(len(fields))]
    return is_range and any("." in field for row in sample for field in row)


def _make_unique(names: list[str]) -> list[str]:
    """Append its position to each repeated name, since Spark cannot write duplicate names."""
    counts = Counter(map(normalize_name, names))
    return [
        f"{name}_{i + 1}" if counts[normalize_name(name)] > 1 else name
        for i, name in enumerate(names)
    ]
