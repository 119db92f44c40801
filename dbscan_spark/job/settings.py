"""Every setting, declared once for the configuration file, the flags and the help."""

# ruff: noqa: RUF009  (`_declare` returns a dataclass field)

import datetime
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from dbscan_spark.geometry_checks import check_eps
from dbscan_spark.job import values as v
from dbscan_spark.metrics import METRICS
from dbscan_spark.params import ON_INVALID, Params, Quantity

# A command takes whole groups of options. The groups are also the headings of its help.
PATHS, COLUMNS, NEIGHBORHOOD, CLUSTERING = "paths", "columns", "neighbourhood", "clustering"
INPUT, OUTPUT, PLOT, REPORTS = "input", "output", "plot", "reports"
EPS, HIERARCHY, MODELS, PREDICTION = "radius", "hierarchy", "model", "prediction"
CHECKS, RUN, SPARK = "quality checks", "run", "Spark"

DEFAULT_MIN_SAMPLES = 5


@dataclass(frozen=True)
class Option:
    group: str
    parse: Callable[[Any], Any]
    metavar: str  # empty for a boolean flag
    help: str
    expands_date: bool  # {date} in the value stands for the run date
    is_mapping: bool  # repeated KEY=VALUE flags, or a TOML table


def _declare(
    group: str,
    parse: Callable[[Any], Any],
    metavar: str,
    help: str,
    default: Any = None,
    *,
    expands_date: bool = False,
) -> Any:
    if type(default) in (str, int):
        help += f" (default: {default})"
    is_mapping = parse in (v.parse_pairs, v.parse_definitions)
    option = Option(group, parse, metavar, help, expands_date or metavar == "PATH", is_mapping)
    if parse is v.parse_pairs:
        return field(default_factory=dict, metadata={"option": option})
    return field(default=default, metadata={"option": option})


@dataclass(frozen=True)
class Settings:
    """The field `min_samples` is the key `min_samples` in a file, and the flag --min-samples."""

    # fmt: off
    model: str = _declare(PATHS, v.parse_string, "PATH", "a directory that --save-model wrote")
    input: str = _declare(
        PATHS, v.parse_string, "PATH",
        "a file, directory, glob, table:NAME, or - for a source with no path")
    output: str = _declare(
        PATHS, v.parse_string, "PATH",
        "a file, directory, table:NAME, or - for a sink with no path")

    columns: tuple[str, ...] = _declare(
        COLUMNS, v.parse_column_names, "X,Y",
        "coordinates or a point column, by name, position from 1 or range 1-64", ())
    by: tuple[str, ...] = _declare(
        COLUMNS, v.parse_column_names, "A,B", "cluster each group separately", ())
    time: str | None = _declare(
        COLUMNS, v.parse_column_name, "COLUMN", "a time column; needs --time-eps")
    crs: str | None = _declare(
        COLUMNS, v.parse_crs_code, "CODE", "the coordinates' CRS if they lack one: EPSG:32633")
    on_invalid: str = _declare(
        COLUMNS, v.make_choice_parser(*ON_INVALID), "error|keep",
        "keep marks rows that cannot be clustered", "error")

    min_samples: int | None = _declare(
        NEIGHBORHOOD, v.parse_integer, "N",
        f"neighbours that make a point core, itself included (DBSCAN: {DEFAULT_MIN_SAMPLES})")
    metric: str | None = _declare(  # None is euclidean, but lets `dbscan` reject lat/lon columns
        NEIGHBORHOOD, v.make_choice_parser(*METRICS), "NAME",
        f"{', '.join(METRICS)} (default: euclidean)")
    weight: str | None = _declare(
        NEIGHBORHOOD, v.parse_column_name, "COLUMN",
        "non-negative weights; for .npy, a second .npy", expands_date=True)
    time_eps: v.Amount | None = _declare(
        NEIGHBORHOOD, v.parse_duration, "DURATION",
        "how close in time: 90s, 15min, 2h, or a number")

    eps: v.Amount | str | None = _declare(
        EPS, v.parse_distance, "DISTANCE", "the radius: 0.3, auto, or a length such as 50m")
    min_cluster_size: int | None = _declare(
        CLUSTERING, v.parse_integer, "N", "smaller clusters become noise")
    max_tile_points: int | None = _declare(
        CLUSTERING, v.parse_integer, "N", "points per tile; never changes the labels")
    cluster_selection_method: str = _declare(
        HIERARCHY, v.make_choice_parser("eom", "leaf"), "eom|leaf",
        "select the most stable clusters, or the leaves", "eom")
    cluster_selection_epsilon: v.Amount | None = _declare(
        HIERARCHY, v.parse_length, "DISTANCE", "do not split clusters below this distance")
    probability_col: str = _declare(
        HIERARCHY, v.parse_string, "NAME", "the new column of membership strength", "probability")
    outlier_score_col: str = _declare(
        HIERARCHY, v.parse_string, "NAME", "the new column of GLOSH scores", "outlier_score")
    core_distance_col: str = _declare(
        HIERARCHY, v.parse_string, "NAME", "the new column of core distances", "core_distance")

    input_format: str | None = _declare(
        INPUT, v.parse_string, "NAME", "an extension such as csv or laz, or any Spark source")
    input_option: dict[str, str] = _declare(
        INPUT, v.parse_pairs, "KEY=VALUE", "an option for Spark's reader")
    with_columns: tuple[str, ...] = _declare(
        INPUT, v.parse_definitions, "NAME=SQL",
        "derive a column; _path is the path of the row's file", ())
    where: str | None = _declare(
        INPUT, v.parse_string, "SQL",
        "keep only the rows that meet this condition", expands_date=True)
    encoding: str = _declare(INPUT, v.parse_encoding, "NAME", "the encoding of text input", "utf-8")
    delimiter: str | None = _declare(
        INPUT, v.parse_character, "CHAR", "a character, tab or whitespace")
    header: bool | None = _declare(
        INPUT, v.parse_boolean, "", "whether text input has column names")
    quote: str = _declare(
        INPUT, v.parse_quote, "CHAR|none", "the quote character of text input", '"')
    comment: str | None = _declare(
        INPUT, v.parse_character, "CHAR", "skip lines that start with it")
    skip_rows: int = _declare(
        INPUT, v.parse_integer, "N", "lines to skip at the top of each text file", 0)
    decimal: str | None = _declare(
        INPUT, v.make_choice_parser("point", "comma"), "point|comma",
        "the decimal mark; allows 1,234.5 too")
    time_format: str | None = _declare(
        INPUT, v.parse_string, "PATTERN",
        "a Spark pattern for times in text, such as 'd/M/yyyy H:mm'")
    time_zone: str | None = _declare(
        INPUT, v.parse_string, "ZONE", "the zone of times with no offset (default: UTC)")

    output_format: str | None = _declare(
        OUTPUT, v.parse_string, "NAME", "csv, json, parquet, orc, npy or any Spark sink")
    output_option: dict[str, str] = _declare(
        OUTPUT, v.parse_pairs, "KEY=VALUE", "an option for Spark's writer")
    partition_by: tuple[str, ...] = _declare(
        OUTPUT, v.parse_column_names, "A,B",
        "write one directory for each value of these columns", ())
    cluster_col: str = _declare(OUTPUT, v.parse_string, "NAME", "the new column of ids", "cluster")
    point_type_col: str = _declare(
        OUTPUT, v.parse_string, "NAME", "the new column of core, border or noise", "point_type")
    keep_formulas: bool = _declare(
        OUTPUT, v.parse_boolean, "", "in CSV, put no ' before text such as =A1", False)
    record: str | None = _declare(
        OUTPUT, v.parse_string, "PATH", "the JSON run record (default: in or beside the output)")
    dry_run: bool = _declare(
        OUTPUT, v.parse_boolean, "", "print the settings and the plan; write nothing", False)

    summary: str | None = _declare(
        REPORTS, v.parse_string, "PATH", "one row per cluster; also as .geojson or .gpkg")
    report: str | None = _declare(
        REPORTS, v.parse_string, "PATH", "one offline .html page about the run")
    plot: str | None = _declare(PLOT, v.parse_string, "PATH", "a .png, .svg or .pdf plot")

    save_model: str | None = _declare(
        MODELS, v.parse_string, "PATH", "a directory for predict and --previous")
    previous: str | None = _declare(
        MODELS, v.parse_string, "PATH", "a model whose cluster ids to inherit")
    retain_runs: int | None = _declare(
        MODELS, v.parse_integer, "N", "runs for which the id of an absent cluster stays available")
    changes: str | None = _declare(
        MODELS, v.parse_string, "PATH",
        "the table of cluster changes (default: in or beside the output)")
    distance_col: str | None = _declare(
        PREDICTION, v.parse_string, "NAME",
        "add a column of the distance to the nearest core point")

    min_rows: int | None = _declare(
        CHECKS, v.parse_integer, "N", "the minimum number of valid rows")
    max_noise_share: float | None = _declare(
        CHECKS, v.parse_fraction, "FRACTION", "the maximum fraction of noise")
    max_cluster_share: float | None = _declare(
        CHECKS, v.parse_fraction, "FRACTION", "the maximum fraction of rows in one cluster")

    run_date: datetime.date | None = _declare(
        RUN, v.parse_date, "YYYY-MM-DD", "what {date} stands for (default: today in UTC)")
    overwrite: bool = _declare(RUN, v.parse_boolean, "", "replace results of an earlier run", False)
    verbose: bool = _declare(RUN, v.parse_boolean, "", "show Spark's log and stack traces", False)

    master: str | None = _declare(
        SPARK, v.parse_string, "URL", "a Spark master (default: all local cores)")
    remote: str | None = _declare(SPARK, v.parse_string, "URL", "a Spark Connect server, sc://HOST")
    conf: dict[str, str] = _declare(SPARK, v.parse_pairs, "KEY=VALUE", "a Spark property")
    scratch: str | None = _declare(
        SPARK, v.parse_string, "PATH",
        "a durable directory for intermediate data, removed afterwards")
    # fmt: on

    @property
    def weight_file(self) -> str | None:
        return self.weight if (self.weight or "").lower().endswith(".npy") else None

    def point_columns(self) -> dict[str, Any]:
        """Return the library's arguments that name columns."""
        columns, by = list(self.columns), list(self.by)
        return {"columns": columns, "weight": self.weight, "by": by, "time": self.time}

    def params(self, eps: float | None = None) -> Params:
        """Return the validated parameters. `eps` is required unless the setting is a number."""
        if isinstance(self.eps, v.Amount) and eps is None:
            eps = self.eps.value
        arguments = {param.name: getattr(self, param.name) for param in fields(Params)}
        arguments |= {"eps": eps, "time_eps": self.time_eps and self.time_eps.value}
        if self.min_samples is None:
            arguments["min_samples"] = DEFAULT_MIN_SAMPLES
        params = Params(**arguments)
        params.check_time(self.time)
        if not isinstance(params.eps, Quantity):  # a unit is valid if the input has a CRS
            check_eps(params, names=())  # `dbscan` repeats it with the resolved column names
        return params


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Settings)}
ALIASES = {"with": "with_columns"}  # a keyword cannot name a field


def format_flag(name: str) -> str:
    """Return a setting's name on the command line: INPUT for `input`, --time-eps for `time_eps`."""
    key = next((alias for alias, target in ALIASES.items() if target == name), name)
    return key.upper() if OPTIONS[name].group == PATHS else "--" + key.replace("_", "-")
