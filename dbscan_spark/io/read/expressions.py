"""Rewrite the SQL of --with and --where so that numeric strings are operands of a numeric type.

Spark compares two strings lexicographically, rejects arithmetic on them, and casts a string to
bigint if the other operand is an integer. Each column reference is rewritten independently.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dbscan_spark.io.read import text_values
from dbscan_spark.spark.features.columns import find_column_indexes, quote_name

type Sampler = Callable[[str], list[str]]  # a column's first non-empty values, as strings

_STRING = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(`(?:[^`]|``)*`)""")
_IDENTIFIER = re.compile(r"`((?:[^`]|``)*)`|\b([^\W\d]\w*+)(?!\s*\()")
_OPERATOR = r"(?:[-+*/%]|(?<![<=>])[<>]=?(?![=>])|\b(?:not\s+)?between\b)"  # not equality
_STRING_OPERATOR = r"(?:\|\||\b(?:not\s+)?(?:[ir]?like|regexp)\b|(?:\bas|::)\s*string\b)"
_COMPARISON = r"(?:[<>=!]+|(?:not\s+)?in\s*\()"
_FRACTION = r"\d+(?:\.\d|e[-+]?\d)\d*"
_ORDERING_FUNCTIONS = re.compile(r"greatest|least|(max|min)(_by)?")
_TYPE_PRESERVING_FUNCTIONS = re.compile(
    r"|and|or|not|when|then|else|coalesce|nvl|if(null)?|lead|lag|(first|last|nth)(_value)?"
)
_STRING_FUNCTIONS = re.compile(
    r"(concat|split|substr|regexp_)\w*|[blr]?trim|[lr]pad|len(gth)?|left|right|string|replace"
    r"|translate|(starts|ends)with|contains|instr|locate|lower|upper|md5|sha[12]?"
)


def list_identifiers(expressions: Iterable[str]) -> list[str]:
    """Return the identifiers that may name columns."""
    names = (name for each in expressions for name, _ in _find_identifiers(_mask_strings(each)))
    return list(dict.fromkeys(names))


def cast_operands(
    frame: DataFrame,
    expression: str,
    get_sample: Sampler,
    parse_number: Callable[[str, list[str]], Column],
) -> tuple[str, dict[str, Column]]:
    """Return the rewritten `expression`, and the temporary columns that it references.

    `parse_number` takes the name and a sample of a column, and returns its values as doubles.
    """
    strings = [name for name, data_type in frame.dtypes if data_type == "string"]
    code, get_sample = _mask_strings(expression), cache(get_sample)
    list_fractions = cache(lambda name: _list_fractions(frame, name))
    temporary: dict[str, Column] = {}
    for identifier, (start, end) in reversed([*_find_identifiers(code)]):
        before, after = code[:start].lower().rstrip(), code[end:].lower().lstrip()
        indexes = find_column_indexes(strings, identifier)
        # A struct field, the unit of an interval and the type of a literal are not columns.
        if len(indexes) != 1 or re.search(r"([.']|\b\d+)$", before) or after.startswith("'"):
            continue
        sample = get_sample(name := strings[indexes[0]])
        if not text_values.is_mostly_numeric(sample) or _is_string_operand(before, after):
            continue
        if not any(re.search(r"[.,]\d", value) for value in sample):  # integers may be codes
            if not _needs_integer_cast(before, after):
                continue
            sample = list_fractions(name)
        if sample:
            replacement = f"_dbscan_number{indexes[0]}"
            temporary[replacement] = parse_number(name, sample)
        else:
            replacement = f"CAST({quote_name(name)} AS BIGINT)"
        expression = f"{expression[:start]} {replacement} {expression[end:]}"
    return expression, temporary


def _mask_strings(expression: str) -> str:
    """Fill each string literal with 0 if it is a number, and else with ?. Offsets are unchanged."""

    def mask_literal(match: re.Match[str]) -> str:
        content = match[0][1:-1]
        filler = "0" if text_values.is_number(content) and "," not in content else "?"
        return match[1] or f"'{filler * len(content)}'"

    return _STRING.sub(mask_literal, expression)


def _find_identifiers(code: str) -> Iterator[tuple[str, tuple[int, int]]]:
    for match in _IDENTIFIER.finditer(code):
        yield match[2] or match[1].replace("``", "`"), match.span()


def _is_adjacent(before: str, after: str, operator: str, operand: str = "") -> bool:
    """Return whether the pattern `operator`, with `operand` on its other side, is adjacent."""
    return bool(
        re.search(rf"{operand}\s*{operator}$", before)
        or re.match(rf"{operator}\s*{operand}", after)
    )


def _find_enclosing_call(before: str, after: str) -> tuple[str, str, str] | None:
    """If the operand is a whole argument, return the function and the code around its call."""
    if not (before.endswith(("(", ",")) and after.startswith((")", ","))):
        return None
    count, group = 1, r"\([^()]*\)"
    while count:  # remove balanced parentheses, from the innermost
        (before, left_count), (after, right_count) = (
            re.subn(group, " ", code) for code in (before, after)
        )
        count = left_count + right_count
    if not (call := re.search(r"(\w*)\s*\([^(]*$", before)):
        return None
    remainder = re.sub(r"^\s*over\b", "", after.partition(")")[2])
    return call[1], before[: call.start()].rstrip(), remainder.lstrip()


def _is_string_operand(before: str, after: str) -> bool:
    call = _find_enclosing_call(before, after)
    return (
        not (before or after)
        or bool(call and _STRING_FUNCTIONS.fullmatch(call[0]))
        or _is_adjacent(before, after, _STRING_OPERATOR)
        or _is_adjacent(before, after, _COMPARISON, r"'\?*'")
        or bool(re.match(r",\s*'\?*'", after))  # a pattern, or a default value
    )


def _needs_integer_cast(before: str, after: str) -> bool:
    """Return whether the operand is ordered or used in arithmetic. Spark casts it elsewhere."""
    if _is_adjacent(before, after, _OPERATOR):
        return not _is_adjacent(before, after, _OPERATOR, f"(?:'|{_FRACTION})")
    if re.search(r"\border\s+by([^()]*,)?$", before):
        return True
    if not (call := _find_enclosing_call(before, after)):
        return False
    if _ORDERING_FUNCTIONS.fullmatch(call[0]):
        return not _is_adjacent(before, after, ",", "'")
    return bool(_TYPE_PRESERVING_FUNCTIONS.fullmatch(call[0])) and _needs_integer_cast(*call[1:])


def _list_fractions(frame: DataFrame, name: str) -> list[str]:
    """Return some numbers in column `name` that are not bigint values. Costs a pass."""
    text = F.trim(F.col(quote_name(name)))
    is_fraction = text.try_cast("long").isNull() & text.rlike(text_values.NUMBER_PATTERN)
    return [value for (value,) in frame.where(is_fraction).select(text).head(100)]
