"""Settings from a TOML file and flags, with the run date and environment variables expanded."""

import datetime
import os
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dbscan_spark.errors import ParameterError, suggest_name
from dbscan_spark.job.settings import ALIASES, DEFAULT_MIN_SAMPLES, OPTIONS, Settings, format_flag

# Spark's readers and writers have options with the names of these settings.
_SPARK_OPTION_NAMES = {"encoding", "delimiter", "header", "quote", "comment"}


def resolve(config_path: str | None, flags: dict[str, Any], names: Collection[str]) -> Settings:
    """Merge a configuration file and flags into settings.

    Args:
        config_path: A TOML file, or None.
        flags: Unparsed values by setting name. They override the file.
        names: The settings that the command takes. The file's other keys are only validated.
    """
    file_values = _read_config_file(config_path) if config_path else {}
    values = {name: value for name, value in file_values.items() if name in names}
    for key, raw_value in flags.items():
        name = ALIASES.get(key, key)
        value = _parse_value(name, raw_value, format_flag(name))
        values[name] = values.get(name, {}) | value if OPTIONS[name].is_mapping else value
    run_date = values.setdefault("run_date", datetime.datetime.now(datetime.UTC).date())
    for name, value in values.items():
        if name == "with_columns":  # not a dict, whose values would be redacted as credentials
            values[name] = tuple(f"{k}={_expand_date(v, run_date)}" for k, v in value.items())
        elif OPTIONS[name].is_mapping:
            values[name] = {k: _expand_env(_expand_date(v, run_date)) for k, v in value.items()}
        elif OPTIONS[name].expands_date:
            values[name] = _expand_date(value, run_date)
    if "cluster_selection_method" not in names:
        # The run record lists every setting that has a value: DBSCAN's default, and not HDBSCAN's.
        values = {"min_samples": DEFAULT_MIN_SAMPLES, "cluster_selection_method": None} | values
    return Settings(**values)


def _read_config_file(path: str) -> dict[str, Any]:
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ParameterError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise ParameterError(f"{path} is not valid TOML in UTF-8: {error}") from error
    values = {}
    for key, value in document.items():
        name = ALIASES.get(key, key.replace("-", "_"))
        if name not in OPTIONS:
            hint = suggest_name(name, OPTIONS) or "see --help"
            raise ParameterError(f"{path}: unknown key {key!r}; {hint}")
        if name in values:
            raise ParameterError(f"{path}: {name!r} is set twice")
        values[name] = _parse_value(name, value, f"{path}: {key!r}")
        # A setting appended to the file becomes a key of its last table, and would be ignored.
        for inner in value if isinstance(value, dict) else ():
            if inner.replace("-", "_") in OPTIONS.keys() - _SPARK_OPTION_NAMES:
                raise ParameterError(
                    f"{path}: {inner!r} is inside [{key}]; move it above that line"
                )
    return values


def _parse_value(name: str, value: Any, source: str) -> Any:
    try:
        return OPTIONS[name].parse(value)
    except ValueError as error:
        # KEY=VALUE pairs, TOML tables and TOML lists may hold a password.
        is_printable = not (OPTIONS[name].is_mapping or isinstance(value, dict | list))
        actual = f", got {value!r}" if is_printable else ""
        raise ParameterError(f"{source} takes {error}{actual}") from None


def _expand_date(text: str, run_date: datetime.date) -> str:
    """Expand `{date}`, `{date-1}` and `{date:%Y/%m/%d}`. Other braces belong to globs."""

    def format_date(match: re.Match[str]) -> str:
        day = run_date + datetime.timedelta(days=int(match[1] or 0))
        return day.strftime(match[2] or "%Y-%m-%d")

    return re.sub(r"\{date([+-]\d{1,4})?(?::([^{}]+))?\}", format_date, text)


def _expand_env(text: str) -> str:
    """Expand `${NAME}` to the value of that environment variable."""
    try:
        return re.sub(r"\$\{(\w+)\}", lambda match: os.environ[match[1]], text)
    except KeyError as error:
        raise ParameterError(f"the environment variable {error.args[0]} is not set") from None
