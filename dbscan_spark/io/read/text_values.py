"""Parse numbers and times from strings, in the format that a sample of the column shows."""

import re
from collections.abc import Sequence

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from dbscan_spark.errors import DataError, ParameterError, summarize_error

# Any supported number format. The pattern is valid in both Python and Java.
NUMBER_PATTERN = (
    r"(?i)^\s*[NSEW]?\s?[+\-\u2212]?([.,]?\d[\d.,]*(e[+-]?\d+)?|nan|inf)[°\s]*[NSEW]?\s*$"
)
# The start of WKT, or of WKB in hexadecimal digits.
GEOMETRY_PATTERN = (
    r"(?i)^\s*((SRID=\d+;)?((MULTI)?(POINT|LINESTRING|POLYGON)|GEOMETRYCOLLECTION)[ ZM]*(\(|EMPTY)"
    r"|0[01][0-9A-F]{40})"
)
COORDINATE_PATTERN = f"{NUMBER_PATTERN}|{GEOMETRY_PATTERN.removeprefix('(?i)')}"
_POINT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_COMMA = re.compile(r"[+\-\u2212]?\d*,\d+([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+\-\u2212]?[1-9]\d{0,2},\d{3}")
_HEMISPHERE = re.compile(r"^(?:[NSEW] ?([\d.,]+)°?|([\d.,]+)°? ?[NSEW])$")
_ISO = re.compile(r"\d{4}-\d\d?-\d\d?([T ]\d\d?:\d\d(?!.*[AP]M$).*)?")
_ZONE_AFTER_MINUTES = r"([T ]\d\d?:\d\d)(?= ?[-+Z])"  # Java writes this, and Spark rejects it
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:[\d.]+)?")
_DATE_PATTERNS = (
    *("yyyy-M-d", "yyyy/M/d", "yyyy.M.d", "d.M.yyyy", "d.M.yy"),
    *("d/M/yyyy", "M/d/yyyy", "d/M/yy", "M/d/yy", "d-M-yyyy", "M-d-yyyy"),
    *("d MMM yyyy", "d MMMM yyyy", "d-MMM-yyyy", "d-MMM-yy", "MMM d, yyyy", "MMMM d, yyyy"),
)
_TIME_PATTERNS = ("[ H:mm[:ss[.SSSSSS]]][XXX]", " h:mm[:ss] a", "'T'H:mm[:ss[.SSSSSS]][XXX]")


def is_number(value: str) -> bool:
    return bool(_POINT.fullmatch(value) or _COMMA.fullmatch(value))


def is_mostly_numeric(sample: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, sample)) > len(sample)


def infer_decimal_mark(sample: Sequence[str], input_name: str) -> str:
    """Return `point` or `comma`, for all the columns that `sample` was drawn from."""
    sample = [_HEMISPHERE.sub(r"\1\2", value) for value in sample]
    commas = [value for value in sample if _COMMA.fullmatch(value)]
    points = [value for value in sample if "." in value and _POINT.fullmatch(value)]
    if len(commas) <= len(points):
        return "point"  # a value with a comma is then reported as not a number
    if all(_MAYBE_THOUSANDS.fullmatch(value) for value in commas):
        raise DataError(
            f"{input_name}: the comma in {commas[0]!r} could mark decimals or thousands; "
            "pass --decimal comma or --decimal point"
        )
    return "comma"


def parse_number(text: Column, sample: Sequence[str], mark: str, allow_groups: bool) -> Column:
    """Return a double, or null where `text` is not a number.

    `allow_groups` permits thousands separators. Hemisphere letters are accepted if most of
    `sample` has them.
    """
    if sample and _matches_most(_HEMISPHERE, sample):
        digits = F.regexp_replace(F.trim(text), _HEMISPHERE.pattern, "$1$2")
        sign = F.when(text.rlike("[SW]"), -1).otherwise(1)
        return sign * parse_number(digits, [], mark, allow_groups)
    normalized = F.replace(F.trim(text), F.lit("\u2212"), F.lit("-"))
    if allow_groups:
        separator, point = (
            ("[. \u00a0\u202f]", ",") if mark == "comma" else ("[, \u00a0\u202f]", r"\.")
        )
        is_grouped = normalized.rlike(rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+({point}\d*)?$")
        ungrouped = F.regexp_replace(normalized, separator, "")
        normalized = F.when(is_grouped, ungrouped).otherwise(normalized)
    if mark == "comma":
        normalized = F.translate(normalized, ".,", "?.")
    number = normalized.try_cast("double")
    if mark == "point" and not allow_groups:  # nearly every value needs no normalization
        number = F.coalesce(text.try_cast("double"), number)
    # Java accepts the suffixes of 5d and 12F. The last byte is the cheapest test for a letter.
    return F.when(F.substring(F.rtrim(text).cast("binary"), -1, 1) <= F.lit(b"9"), number)


def parse_time(
    spark: SparkSession, text: Column, sample: Sequence[str], pattern: str | None, label: str
) -> Column:
    """Return a timestamp, or null where `text` is not one. `label` names the column in errors."""
    text = F.trim(text)
    if pattern:
        try:
            spark.range(1).select(F.date_format(F.current_timestamp(), pattern)).collect()
        except Exception as error:
            raise ParameterError(f"--time-format {pattern!r}: {summarize_error(error)}") from error
    elif _matches_most(_ISO, sample):  # Spark would give today's date to a time of day
        dated = F.when(~F.substring(text, 1, 3).contains(":"), text)
        with_seconds = F.regexp_replace(dated, _ZONE_AFTER_MINUTES, "$1:00")
        return F.coalesce(F.try_to_timestamp(dated), F.try_to_timestamp(with_seconds))
    elif _matches_most(_TIME_OF_DAY, sample):
        return F.try_to_timestamp(F.concat(F.lit("1970-01-01 "), text))
    else:
        pattern = _infer_time_pattern(spark, sample, label)
    return F.try_to_timestamp(text, F.lit(pattern))


def _matches_most(pattern: re.Pattern[str], sample: Sequence[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(value)) for value in sample) >= len(sample)


def _infer_time_pattern(spark: SparkSession, sample: Sequence[str], label: str) -> str:
    """Return the pattern that parses most of `sample`, unless another parses it differently."""
    distinct = sorted(set(sample))
    distinct = distinct[:: len(distinct) // 200 + 1]
    patterns = [date + time for date in _DATE_PATTERNS for time in _TIME_PATTERNS]
    times = F.array(*(F.unix_micros(F.try_to_timestamp("text", F.lit(p))) for p in patterns))
    texts = spark.range(1).select(F.explode(F.lit(distinct)).alias("text"))
    results = list(zip(*(row[0] for row in texts.select(times).collect()), strict=True))
    min_failure_count = min(result.count(None) for result in results)
    # Day and month may be equal in the whole sample, as in 1/1/2024, and differ in later rows.
    best = {
        (result, pattern.startswith("M")): pattern
        for pattern, result in zip(patterns, results, strict=True)
        if result.count(None) == min_failure_count
    }
    if min_failure_count == len(distinct):
        raise DataError(
            f"{label} contains {sample[0]!r}, which is in no known time format; "
            "pass its Spark pattern, such as --time-format 'yyyyMMdd HH.mm'"
        )
    if len(best) > 1:
        choices = " or ".join(f'--time-format "{pattern}"' for pattern in best.values())
        raise DataError(
            f"{label} contains {sample[0]!r}, which could have the day or the month first; "
            f"pass {choices}"
        )
    return next(iter(best.values()))
