"""Read delimited text as string columns, with each row's parse error in ERROR.

Spark's CSV reader cannot skip titles, so those are filtered out afterwards.
"""

from functools import reduce
from operator import and_, or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dbscan_spark.io.formats import get_extension
from dbscan_spark.io.read.csv_dialect import COMMENT_PATTERN, WHITESPACE
from dbscan_spark.io.read.csv_header import has_numbers
from dbscan_spark.io.read.csv_layout import Layout
from dbscan_spark.io.read.csv_lines import LINE, CsvLines
from dbscan_spark.io.read.files import url_to_path
from dbscan_spark.io.read.options import TextOptions
from dbscan_spark.io.read.row_errors import ERROR, make_row_error
from dbscan_spark.io.read.text_values import COORDINATE_PATTERN
from dbscan_spark.spark.features.columns import find_column_indexes, quote_name
from dbscan_spark.spark.runtime.filesystem import SessionProvider

_MALFORMED = "_dbscan_malformed"  # the text of a record whose number of fields is not the layout's
_MAX_FIELD_CHARACTERS = 1 << 24  # stops an unclosed quote before it exhausts the memory


class CsvReader:
    def __init__(
        self, session: SessionProvider, lines: CsvLines, layout: Layout, options: TextOptions
    ) -> None:
        self._session, self._lines, self._layout, self._options = session, lines, layout, options
        self._field_names = [f"_dbscan_field{i}" for i in range(layout.field_count)]
        self._fields = [F.col(name) for name in self._field_names]
        self._delimiter, self._quote = layout.dialect.delimiter, layout.dialect.quote

    def read(self) -> DataFrame:
        """Columns out: the layout's names, any partition columns, and ERROR."""
        has_quotes, is_multi_line = self._lines.scan_lines()
        records = self._drop_non_data(self._read_records(has_quotes, is_multi_line))
        names = self._layout.names
        partition_columns = [
            F.col(quote_name(name))
            for name in records.columns
            if not name.startswith("_dbscan_") and not find_column_indexes(names, name)
        ]
        columns = [field.alias(name) for field, name in zip(self._fields, names, strict=False)]
        error = self._get_error(is_multi_line)
        return records.select(*columns, *partition_columns, error.alias(ERROR))

    def _read_records(self, has_quotes: bool, is_multi_line: bool) -> DataFrame:
        """Columns out: the fields (null if empty), _MALFORMED, and any partition columns."""
        schema = ", ".join(f"{name} string" for name in [*self._field_names, _MALFORMED])
        options = {
            "sep": self._delimiter,
            "quote": self._quote,
            "escape": self._layout.dialect.escape,
            "ignoreLeadingWhiteSpace": str(self._layout.is_padded),
            "columnNameOfCorruptRecord": _MALFORMED,
            "columnPruning": "false",  # or a query of few columns would not count the fields
        }
        if is_multi_line or (has_quotes and self._delimiter != WHITESPACE):
            if self._options.comment:
                options["comment"] = self._options.comment
            if is_multi_line or not self._lines.is_splittable:
                options["multiLine"] = "true"
            if is_multi_line and not self._options.multi_line:
                options["maxCharsPerColumn"] = str(_MAX_FIELD_CHARACTERS)
            reader = self._session.spark.read.schema(schema).options(
                **options, **self._lines.file_options
            )
            records = reader.csv(self._lines.paths)
            if "multiLine" not in options:
                return records
            # In this mode, Spark prepends a line of spaces to the next record.
            first = F.regexp_replace(self._fields[0], r"^[ \t]+\n\s*", "")
            return records.withColumn(self._field_names[0], first)

        line, lines = F.col(LINE), self._lines.read_lines(self._lines.paths)
        if self._options.comment:
            lines = lines.where(~line.startswith(self._options.comment))
        if self._delimiter == WHITESPACE:  # Spark's delimiter cannot be a run of characters
            line = F.btrim(line, F.lit(" \t"))
        parsed = F.col("_dbscan_parsed")
        if has_quotes:
            quoted = self._lines.quoted_field
            line = F.regexp_replace(line, rf"((?:{quoted}|\S)++)\s+", "$1 ")
            tokens = F.from_csv(line, F.lit(schema), options)
            columns = {name: parsed[name] for name in [*self._field_names, _MALFORMED]}
        else:  # without quotes, `split` gives the same fields in half the time
            tokens = F.split(line, self._lines.separator)
            fields = {name: F.get(parsed, i) for i, name in enumerate(self._field_names)}
            columns = {name: F.when(field != "", field) for name, field in fields.items()}
            columns[_MALFORMED] = F.when(F.size(parsed) != len(fields), line)
        # Spark does not copy a non-deterministic expression into the filters that follow.
        tokens = F.when(F.spark_partition_id() >= 0, tokens)
        return lines.withColumn("_dbscan_parsed", tokens).withColumns(columns)

    def _drop_non_data(self, records: DataFrame) -> DataFrame:
        """Drop the titles, headers, comments and empty rows."""
        layout, first_field = self._layout, F.coalesce(self._fields[0], F.lit(""))
        text, is_malformed = self._get_record_text(), F.col(_MALFORMED).isNotNull()
        texts, first_fields = {""}, {""}
        numeric_texts: dict[str, list[str]] = {}
        for path, preamble in layout.preambles.items():
            for record in preamble:
                first_fields.add(record.fields[0])
                indexes = layout.coordinate_indexes
                if record.is_comment or not (indexes and has_numbers(record.fields, indexes)):
                    texts.add(record.text)
                else:
                    numeric_texts.setdefault(path, []).append(record.text)
        if numeric_texts:
            records = self._drop_first_matches(records, numeric_texts)

        # The first field excludes nearly every row from the slow comparison.
        starts = {field[:1] for field in first_fields} | {*" \t\ufeff#", self._quote}
        is_candidate = F.substring(first_field, 1, 1).isin(*starts) | is_malformed
        is_non_data = self._lines.equals_any(text, list(texts))
        if layout.infers_comments:
            coordinates = [self._fields[index] for index in layout.coordinate_indexes]
            is_prose = is_malformed | (0 in layout.coordinate_indexes) | (first_field == "#")
            is_prose |= reduce(
                and_, [field.rlike(r"^\D{4,}$") for field in coordinates], F.lit(bool(coordinates))
            )
            is_non_data |= first_field.rlike(COMMENT_PATTERN) & F.coalesce(is_prose, F.lit(False))
        if layout.field_count > 1 and get_extension(next(iter(layout.preambles))) == "pts":
            is_non_data |= is_malformed & text.rlike(r"^\d+$")  # each scan's number of points
        return records.where(~(is_candidate & is_non_data))

    def _drop_first_matches(self, records: DataFrame, texts: dict[str, list[str]]) -> DataFrame:
        """Drop each file's `texts` by row index, since data rows may equal them. Costs a pass."""
        index = F.col("_dbscan_index")
        records = records.withColumns(
            {"_dbscan_index": F.monotonically_increasing_id(), "_dbscan_url": F.input_file_name()}
        )
        all_texts = [text for file_texts in texts.values() for text in file_texts]
        matches = records.where(self._lines.equals_any(self._get_record_text(), all_texts))
        indexes = F.slice(F.sort_array(F.collect_list(index)), 1, max(map(len, texts.values())))
        dropped = []
        for url, file_indexes in matches.groupBy("_dbscan_url").agg(indexes).collect():
            dropped += file_indexes[: len(texts.get(url_to_path(url), []))]
        return records.where(~index.isin(dropped))

    def _get_error(self, is_multi_line: bool) -> Column:
        layout, text, malformed = self._layout, self._get_record_text(), F.col(_MALFORMED)
        name_count = len(layout.names)
        field_count = F.size(F.split(self._lines.remove_quoted(malformed), self._lines.separator))
        is_long = malformed.isNotNull() & (field_count > layout.field_count)
        is_long = reduce(or_, [F.trim(field) != "" for field in self._fields[name_count:]], is_long)
        is_short = malformed.isNotNull() & (field_count < name_count)
        expected = f"a row needs {name_count} fields"
        checks = {
            f"{expected}. Put quotes around a value that contains {self._delimiter!r}, and remove "
            "rows that are not data (--skip-rows, --comment)": is_long,
            f"{expected}. Complete or remove the row, or pass --input-option shortRows=true if "
            "only its last fields are missing": is_short & (not layout.allows_short_rows),
        }
        if is_multi_line and not self._options.multi_line:
            message = (
                "a quoted field is not closed on its line, which merges rows. Pass --quote none if "
                f"{self._quote} is an ordinary character, or close the quote. If the line breaks "
                "belong to the field, pass --input-option multiLine=true"
            )
            is_merged = reduce(or_, checks.values()) | (self._count_row_lines() > 1)
            checks = {message: F.concat_ws("", *self._fields).contains("\n") & is_merged, **checks}
        errors = [
            F.when(condition, make_row_error(message, text, F.array(text), is_keepable=False))
            for message, condition in checks.items()
        ]
        return F.coalesce(*errors)

    def _count_row_lines(self) -> Column:
        """Count the lines of a record that would be data rows if its quotes were plain text."""
        layout = self._layout
        fields = [
            F.when(field.contains("\n"), F.concat(F.lit('"'), field, F.lit('"'))).otherwise(
                F.regexp_replace(F.coalesce(field, F.lit("")), self._lines.separator, "_")
            )
            for field in self._fields
        ]

        def is_row(line: Column) -> Column:
            values = F.split(F.trim(line), self._lines.separator)
            is_complete = (F.size(values) >= len(layout.names)) | layout.allows_short_rows
            pattern = f"^$|{COORDINATE_PATTERN}"
            is_numeric = [F.get(values, i).rlike(pattern) for i in layout.coordinate_indexes]
            return reduce(and_, is_numeric, is_complete)

        return F.size(F.filter(F.split(F.concat_ws(self._delimiter, *fields), "\n"), is_row))

    def _get_record_text(self) -> Column:
        fields = F.array_join(F.array(*self._fields), self._delimiter, null_replacement="")
        return F.coalesce(F.col(_MALFORMED), fields)
