"""The commands, and the parser of their command lines.

An argument that the parser cannot assign may be a credential, so errors do not quote it.
"""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from dbscan_spark.errors import ParameterError, suggest_name
from dbscan_spark.job import settings as s
from dbscan_spark.job.config import resolve
from dbscan_spark.job.record import get_package_version
from dbscan_spark.job.settings import OPTIONS, Settings, format_flag

_EXIT_CODES = (
    "exit codes: 0 done, 1 failed while running, 2 bad arguments or configuration, 3 bad data, "
    "4 a quality check failed"
)


@dataclass(frozen=True)
class Command:
    module: str  # has `run(settings, cleanup)`; imported on use, so that --help is fast
    help: str
    paths: tuple[str, ...]
    groups: tuple[str, ...]
    excluded_names: tuple[str, ...] = ()  # options of those groups that the command does not take

    @property
    def option_names(self) -> list[str]:
        groups = (*self.groups, s.COLUMNS, s.INPUT, s.RUN, s.SPARK)
        names = (name for name, option in OPTIONS.items() if option.group in groups)
        return [*self.paths, *(name for name in names if name not in self.excluded_names)]


_CLUSTERING_GROUPS = (s.NEIGHBORHOOD, s.CLUSTERING, s.OUTPUT, s.REPORTS, s.PLOT, s.MODELS, s.CHECKS)
COMMANDS = {
    "cluster": Command(
        "cluster",
        "label each row with its cluster",
        ("input", "output"),
        (s.EPS, *_CLUSTERING_GROUPS),
    ),
    "hdbscan": Command(
        "hdbscan",
        "label each row with its cluster and outlier score, with no eps",
        ("input", "output"),
        (s.HIERARCHY, *_CLUSTERING_GROUPS),
        excluded_names=("time", "time_eps", "point_type_col"),
    ),
    "suggest-eps": Command(
        "suggest", "estimate eps from the data", ("input",), (s.NEIGHBORHOOD, s.PLOT)
    ),
    "predict": Command(
        "predict",
        "label new rows with the clusters of a saved model",
        ("model", "input", "output"),
        (s.PREDICTION, s.OUTPUT, s.CHECKS),
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ParameterError(f"{message}; see {self.prog} --help")


def parse_arguments(argv: Sequence[str]) -> tuple[Command, Settings]:
    """Return the command that `argv` names, and its settings from flags and --config."""
    name = _parse_command_name(argv[:1])
    command = COMMANDS[name]
    _validate_pair_flags(argv)
    namespace, extra_arguments = _build_parser(name).parse_known_intermixed_args(argv[1:])
    for argument in extra_arguments:
        if flag := re.match(r"--[\w-]+", argument):
            hint = suggest_name(flag[0], map(format_flag, command.option_names)) or "see --help"
            raise ParameterError(f"{name} has no option {flag[0]}; {hint}")
    if extra_arguments:
        raise ParameterError(
            f"too many arguments: {name} takes {len(command.paths)} without a flag, got "
            f"{len(extra_arguments)} more; put quotes around a glob or a value with spaces, "
            "and commas between column names"
        )
    flags = {key: value for key, value in vars(namespace).items() if value is not None}
    settings = resolve(flags.pop("config", None), flags, command.option_names)
    for path in command.paths:
        if not getattr(settings, path):
            raise ParameterError(f"{name} needs {format_flag(path)}, as an argument or in --config")
    return command, settings


def _parse_command_name(argv: Sequence[str]) -> str:
    parser = _Parser(
        prog="dbscan-spark", description="Exact DBSCAN and HDBSCAN on Spark.", epilog=_EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=get_package_version("dbscan-spark"))
    summaries = "; ".join(f"{name}: {command.help}" for name, command in COMMANDS.items())
    parser.add_argument("command", metavar=f"{{{','.join(COMMANDS)}}}", help=summaries)
    if (name := parser.parse_args(argv).command) not in COMMANDS:
        parser.error(f"the first argument must be one of {', '.join(COMMANDS)}")
    return str(name)


def _validate_pair_flags(argv: Sequence[str]) -> None:
    """Reject a second KEY=VALUE after one flag, which would be taken as a path and then printed."""
    pair_flags = {format_flag(name) for name, option in OPTIONS.items() if option.is_mapping}
    for index, argument in enumerate(argv):
        flag, has_inline_value, _ = argument.partition("=")
        following = "".join(argv[index + (1 if has_inline_value else 2) :][:1])
        is_pair = re.match(r"\w[\w.-]*=", following) and not os.path.exists(following)
        if flag in pair_flags and is_pair:
            raise ParameterError(
                f"{flag} takes one KEY=VALUE, got two; repeat {flag} for each pair, "
                "or start a path that contains = with ./"
            )


def _build_parser(command_name: str) -> argparse.ArgumentParser:
    command = COMMANDS[command_name]
    parser = _Parser(
        prog=f"dbscan-spark {command_name}",
        usage=f"%(prog)s {' '.join(map(format_flag, command.paths))} [options]",
        description=f"{command.help.capitalize()}.",
        epilog=_EXIT_CODES,
        allow_abbrev=False,  # a new option must not change what a scheduled command means
    )
    parser.add_argument("--config", metavar="FILE", help="TOML settings, which flags override")
    headings = dict.fromkeys(OPTIONS[name].group for name in command.option_names)
    groups = {heading: parser.add_argument_group(heading) for heading in headings}
    for name in command.option_names:
        option, flag = OPTIONS[name], format_flag(name)
        keywords: dict[str, Any] = {"metavar": option.metavar}
        if name in command.paths:
            flag, keywords = name, {"metavar": flag, "nargs": "?"}
        elif option.is_mapping:
            keywords["action"] = "append"
        elif not option.metavar:
            keywords = {"action": argparse.BooleanOptionalAction}
        groups[option.group].add_argument(flag, help=option.help, **keywords)
    return parser
