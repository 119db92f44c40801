"""Parsers for one setting's value, which is a string from a flag or any TOML value.

Each raises ValueError with what it expected; the caller adds the setting's name.
"""

import codecs
import datetime
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dbscan_spark.params import METERS, SECONDS, parse_quantity

_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}


@dataclass(frozen=True)
class Amount:
    """A number; a `Quantity` of metres or seconds if it was written with a unit."""

    value: float
    has_unit: bool = False


def parse_string(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("a non-empty string")
    return value


def parse_boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def parse_integer(value: Any) -> int:
    if not re.fullmatch(r"[0-9]+(_[0-9]+)*", str(value)):
        raise ValueError("a non-negative integer")
    return int(value)


def parse_fraction(value: Any) -> float:
    expected = "a fraction from 0 to 1, such as 0.4 or 40%"
    number = _parse_amount(value, {"%": "0.01"}, expected).value
    if not 0 <= number <= 1:
        raise ValueError(expected)
    return number


def parse_distance(value: Any) -> Amount | str:
    if value == "auto":
        return "auto"
    return _parse_amount(value, METERS, f"a number, auto, or a length in {', '.join(METERS)}")


def parse_length(value: Any) -> Amount:
    return _parse_amount(value, METERS, f"a number, or a length in {', '.join(METERS)}")


def parse_duration(value: Any) -> Amount:
    return _parse_amount(value, SECONDS, f"a number, or a duration in {', '.join(SECONDS)}")


def make_choice_parser(*choices: str) -> Callable[[Any], str]:
    def parse_choice(value: Any) -> str:
        if value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return str(value)

    return parse_choice


def parse_column_names(value: Any) -> tuple[str, ...]:
    """Parse `x,y` or a TOML list. Backticks escape a comma inside a name."""
    items = value
    if not isinstance(value, list):
        parts = re.split(r",(?=(?:[^`]*`[^`]*`)*[^`]*$)", str(value))
        items = [re.sub(r"^`([^`]*)`$", r"\1", part.strip()) for part in parts]
    if not items or any(type(item) not in (str, int) or item == "" for item in items):
        raise ValueError("column names or positions, such as x,y")
    return tuple(str(item) for item in items)


def parse_column_name(value: Any) -> str:
    return str(value) if type(value) is int else parse_string(value)


def parse_pairs(value: Any) -> dict[str, str]:
    """Parse repeated KEY=VALUE flags, or a TOML table, in which dotted keys are nested tables."""
    if isinstance(value, list) and all(isinstance(v, str) and "=" in v for v in value):
        return dict(item.split("=", 1) for item in value)
    if not isinstance(value, Mapping):
        raise ValueError("KEY=VALUE")
    pairs: dict[str, str] = {}
    for key, item in value.items():
        if isinstance(item, Mapping):
            pairs |= {f"{key}.{inner}": v for inner, v in parse_pairs(item).items()}
        else:
            pairs[key] = str(item).lower() if isinstance(item, bool) else str(item)
    return pairs


def parse_definitions(value: Any) -> dict[str, str]:
    """Parse NAME=SQL pairs, or one such string."""
    pairs = parse_pairs([value] if isinstance(value, str) else value)
    if not all(name.strip() and sql.strip() for name, sql in pairs.items()):
        raise ValueError("NAME=SQL")
    return {name.strip(): sql.strip() for name, sql in pairs.items()}


def parse_crs_code(value: Any) -> str:
    """A bare number is an EPSG code."""
    return f"EPSG:{value}" if str(value).isdecimal() else parse_string(value)


def parse_date(value: Any) -> datetime.date:
    try:
        return datetime.date.fromisoformat(str(value))
    except ValueError:
        raise ValueError("a date such as 2025-01-31") from None


def parse_encoding(value: Any) -> str:
    try:
        "a".encode(parse_string(value))  # rejects codecs that are not text encodings
        return codecs.lookup(value).name.removesuffix("-sig")
    except LookupError:
        raise ValueError("an encoding such as utf-8, latin-1, cp1252 or utf-16") from None


def parse_character(value: Any) -> str:
    character = _DELIMITERS.get(parse_string(value), str(value))
    if len(character) != 1 or character in '"\r\n':
        raise ValueError("one character, tab or whitespace")
    return character


def parse_quote(value: Any) -> str:
    """Return the quote character, or the empty string for `none`."""
    if value != "none" and len(parse_string(value)) != 1:
        raise ValueError("one character, or none")
    return "" if value == "none" else str(value)


def _parse_amount(value: Any, units: dict[str, str], expected: str) -> Amount:
    text = str(value).strip()
    if (quantity := parse_quantity(text, units)) is not None:
        return Amount(quantity, has_unit=True)
    try:
        return Amount(float(text))
    except ValueError:
        raise ValueError(expected) from None
