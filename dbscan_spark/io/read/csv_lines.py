"""Delimited text as lines, and the patterns of its dialect.

Spark's CSV reader replaces invalid bytes and must be told whether records span lines, so one scan
precedes it.
"""

import codecs
import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dbscan_spark.errors import DataError
from dbscan_spark.io.formats import get_compression
from dbscan_spark.io.read.csv_dialect import WHITESPACE
from dbscan_spark.io.read.csv_layout import Layout
from dbscan_spark.io.read.files import InputFiles, url_to_path
from dbscan_spark.io.read.options import TextOptions
from dbscan_spark.spark.runtime.filesystem import SessionProvider
from dbscan_spark.spark.runtime.session import has_local_master

LINE = "_dbscan_line"
_BLOCK_BYTES = 1 << 18
# Java's names for the encodings that it names differently from Python.
_JAVA_CHARSETS = {
    **{f"cp{page}": f"ms{page}" for page in (874, 932, 949, 950)},
    **{f"utf-{bits}-{order}": f"utf-{bits}{order}" for bits in (16, 32) for order in ("le", "be")},
    "mac-roman": "MacRoman",
}


class CsvLines:
    def __init__(
        self,
        session: SessionProvider,
        files: InputFiles,
        layout: Layout,
        options: TextOptions,
        is_partitioned: bool,
    ) -> None:
        self._session, self._files, self._layout, self._options = session, files, layout, options
        self.paths = files.to_spark_paths(list(layout.preambles))
        self.file_options = {"encoding": _JAVA_CHARSETS.get(options.encoding, options.encoding)}
        if is_partitioned and len(files.roots) == 1:
            self.file_options["basePath"] = files.file_system.to_url(files.roots[0])
        # Hadoop finds line terminators in the bytes, which these encodings do not allow.
        self.is_splittable = not options.encoding.startswith(("utf-16", "utf-32"))
        self._delimiter, self._quote = layout.dialect.delimiter, layout.dialect.quote

        delimiter, quote, escape = map(
            _escape, (self._delimiter, self._quote, layout.dialect.escape)
        )
        is_whitespace = self._delimiter == WHITESPACE
        self.separator = r"\s+" if is_whitespace else delimiter + " *" * layout.is_padded
        self._field_start = r"(?<!\S)" if is_whitespace else f"(?:^|{self.separator})"
        self._open_field = f"{quote}(?:{escape}[{quote}{escape}]|[^{quote}])*+"
        if escape == quote:
            self._open_field = f"{quote}(?:{quote}{quote}|[^{quote}]++)*+"
        self.quoted_field = f"{self._field_start}{self._open_field}{quote}"
        # What two parsers may disagree on. The patterns are valid in both Python and Java.
        self._ignored = rf"{delimiter}[\s{delimiter}{quote}]*$|[\s\\\ufeff{quote}]"

    def locate_row(self, path: str, fields: list[str]) -> str:
        """Return `path` with the line numbers of the first record that has `fields`."""
        if not self.is_splittable:  # `read_lines` omits the empty lines of such a file
            return path
        text = self._delimiter.join(fields[: len(self._layout.names)])
        first_line, *other_lines = text.rstrip("\n").split("\n")
        lines = self.read_lines(self._files.to_spark_paths([path])).select(LINE).zipWithIndex()
        for _, index in lines.where(self.equals_any(F.col(LINE), [first_line])).head(1):
            last = index + 1 + len(other_lines)
            return f"{path}, lines {index + 1} to {last}" if other_lines else f"{path}, line {last}"
        return path

    def read_lines(self, paths: list[str]) -> DataFrame:
        """Columns out: LINE and any partition columns. UTF-8 is returned unvalidated."""
        reader = self._session.spark.read.schema(f"{LINE} string").options(**self.file_options)
        if not self.is_splittable:
            return reader.csv(paths, sep="\x1f\x1e", quote="", multiLine=True)
        lines = reader.text(paths)
        if self._options.encoding == "utf-8":
            return lines
        charset = self.file_options["encoding"]
        return lines.withColumn(LINE, F.decode(F.col(LINE).cast("binary"), charset))

    def scan_lines(self) -> tuple[bool, bool]:
        """Validate the encoding. Return whether any line has a quote, and any leaves one open."""
        if self._is_plain_utf8():
            return False, False
        line, encoding = F.col(LINE), self._options.encoding
        is_invalid = ~F.is_valid_utf8(line) if encoding == "utf-8" else line.contains("\ufffd")
        has_quote = is_open = F.lit(False)
        if self._quote:
            preambles = self._layout.preambles.values()
            titles = {record.text for records in preambles for record in records}
            has_quote = line.contains(self._quote) & ~line.isin(*titles)
            if self._options.comment:
                has_quote &= ~line.startswith(self._options.comment)
            is_open = self.remove_quoted(line).rlike(f"{self._field_start}{self._open_field}$")
            if self._layout.dialect.escape == self._quote:  # much faster than the patterns
                unquoted = F.replace(line, F.lit(self._quote))
                is_open = ((F.length(line) - F.length(unquoted)) % 2 == 1) & is_open
        lines = self.read_lines(self.paths)
        totals = lines.where(is_invalid | has_quote).agg(
            F.count("*"), F.max(is_invalid), F.max(is_open)
        )
        count, any_invalid, any_open = totals.collect()[0]
        if any_invalid:
            examples = lines.where(is_invalid).select(F.input_file_name(), line.cast("binary"))
            url, data = examples.head(1)[0]
            text = bytes(data[:200]).decode(errors="backslashreplace")
            raise DataError(
                f"{url_to_path(url)}: found '{text}', but that is not {encoding} text; "
                "name the file's encoding, such as --encoding cp1252 or latin-1"
            )
        return count > 0, bool(any_open)

    def _is_plain_utf8(self) -> bool:
        """Return True if the files are valid UTF-8 with no quote below their preambles.

        If Spark runs on this machine anyway, testing blocks of bytes is ten times as fast as
        testing lines. Otherwise this returns False.
        """
        preambles, quote = self._layout.preambles, self._quote
        is_readable = self._files.file_system.is_local and not any(map(get_compression, preambles))
        is_local = is_readable and has_local_master(self._session.spark)
        if not (is_local and self._options.encoding == "utf-8" and quote.isascii()):
            return False
        for path, preamble in preambles.items():
            remaining_quotes = sum(record.text.count(quote) for record in preamble) if quote else 0
            if any("\n" in record.text for record in preamble):
                return False
            decoder = codecs.getincrementaldecoder("utf-8")()
            try:
                with open(path, "rb") as file:
                    while block := file.read(_BLOCK_BYTES):
                        text = decoder.decode(block)
                        if quote and quote in text:
                            remaining_quotes -= text.count(quote)
                        if remaining_quotes < 0:
                            return False
                decoder.decode(b"", final=True)
            except UnicodeDecodeError:
                return False
        return True

    def remove_quoted(self, text: Column) -> Column:
        """Replace each closed quoted field with a placeholder."""
        if not self._quote:
            return text
        pattern = f"({self._field_start}){self._open_field}{_escape(self._quote)}"
        return F.regexp_replace(text, pattern, "$1_")

    def equals_any(self, text: Column, candidates: list[str]) -> Column:
        """Compare records, ignoring whitespace, quotes, escapes and trailing delimiters."""
        keys = {re.sub(self._ignored, "", each, flags=re.ASCII) for each in candidates}
        return F.regexp_replace(text, self._ignored, "").isin(*keys)


def _escape(character: str) -> str:
    """Escape a character for Java and Python patterns, inside or outside a character class."""
    return character if character.isalnum() or not character else "\\" + character
