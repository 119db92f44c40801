"""The errors that a caller can act on."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from string.templatelib import Template, convert

# A line that states an exception, in a Java or a Python trace.
_STATEMENT = re.compile(r"^(?:: |Caused by: )?[\w.$]+(?:Exception|Error)\w*: (.+)", re.MULTILINE)


@dataclass(frozen=True)
class Option:
    """A parameter, and optionally a value for it, as it is named in an error message."""

    name: str
    value: str | None = None


def format_keyword(name: str, value: str | None = None) -> str:
    return name if value is None else f'{name}="{value}"'


class DbscanError(Exception):
    """Base class of the package's errors. Raised itself when a run fails.

    The message may be a t-string. Each `Option` in it is spelled as a Python keyword by `str`, and
    as the caller chooses by `format_message`.
    """

    def __str__(self) -> str:
        return self.format_message(format_keyword)

    def format_message(self, format_option: Callable[[str, str | None], str]) -> str:
        """Return the message, with each `Option` spelled by `format_option(name, value)`."""

        def render(part: object, format_spec: str = "") -> str:
            if isinstance(part, Option):
                return format_option(part.name, part.value)
            if not isinstance(part, Template):
                return format(part, format_spec)
            return "".join(
                item
                if isinstance(item, str)
                else render(convert(item.value, item.conversion), item.format_spec)
                for item in part
            )

        return " ".join(map(render, self.args))


class ParameterError(DbscanError, ValueError):
    """An argument or a setting is wrong."""


class DataError(DbscanError, ValueError):
    """The rows cannot be clustered as they are."""


def suggest_name(name: str, known_names: Iterable[str]) -> str | None:
    """Return a hint with the known name that is closest to a misspelled one, if any is close."""
    matches = get_close_matches(name, list(known_names), 1, cutoff=0.5)
    return f"did you mean {matches[0]!r}?" if matches else None


def summarize_error(error: BaseException) -> str:
    """Return the innermost cause's message, without stack frames or query plans."""
    trace = get_error_text(error)
    statements = _STATEMENT.findall(trace)
    lines = statements[-1:] or trace.strip().splitlines() or [type(error).__name__]
    return re.sub(r"\s*SQLSTATE: .*", "", lines[0]).strip()[:600]


def get_error_text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # a Java exception asks the JVM for its text, and the JVM may have exited
        return f"{type(error).__name__}: the JVM has ended"
