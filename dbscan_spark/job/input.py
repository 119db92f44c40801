"""Translate the command's settings into the options of the readers."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from pyspark.sql import DataFrame

from dbscan_spark.errors import ParameterError
from dbscan_spark.geometry_checks import check_eps
from dbscan_spark.io.read.npy import Arrays, read_arrays
from dbscan_spark.io.read.options import ColumnOptions, ReadOptions, TextOptions, ValueOptions
from dbscan_spark.io.read.rows import InputFrame, read_rows
from dbscan_spark.io.read.source import InputSource
from dbscan_spark.job.session import Session
from dbscan_spark.job.settings import Settings
from dbscan_spark.job.values import Amount
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.features.crs import parse_crs
from dbscan_spark.spark.features.features import read_features

_CSV_SWITCHES = ("multiLine", "recursiveFileLookup", "rowNames", "shortRows")


def open_input(settings: Settings, session: Session) -> InputSource:
    """Find the input and its format, and validate the settings that depend on the format."""
    source = InputSource.from_path(settings.input, settings.input_format, session)
    if settings.crs:
        parse_crs(settings.crs)
    elif source.format == "csv" and len(settings.columns) > 1 and isinstance(settings.eps, Amount):
        check_eps(settings.params(), names=())  # no CRS can make a unit valid
    if source.format == "csv":
        _validate_csv_options(settings)
    return source


def read_input(
    source: InputSource,
    settings: Settings,
    session: Session,
    cleanup: ExitStack,
    log: RunLog,
    *,
    keep_order: bool = False,
    keep_text: bool = False,
    keep_columns: bool = True,
) -> InputFrame[Settings]:
    """Read the rows. The flags say what `InputFrame.restore` must be able to recover."""
    time_eps = settings.time_eps
    options = ReadOptions(
        text=_get_text_options(settings),
        names=ColumnOptions(
            columns=settings.columns,
            weight=settings.weight,
            time=settings.time,
            by=settings.by,
            partition_by=settings.partition_by,
        ),
        values=ValueOptions(
            decimal=settings.decimal,
            time_format=settings.time_format,
            time_eps_seconds=time_eps.value if time_eps and time_eps.has_unit else None,
            where=settings.where,
            keep_invalid=settings.on_invalid == "keep",
            keep_text=keep_text,
        ),
        spark_options=settings.input_option,
        weight_file=settings.weight_file,
        derived=dict(definition.split("=", 1) for definition in settings.with_columns),
        crs=settings.crs,
        keep_order=keep_order,
        keep_columns=keep_columns,
        allow_cache=not settings.scratch,  # platforms that need scratch may prohibit caching
    )
    rows = read_rows(source, options, session, cleanup, log)
    resolved = _apply_crs(replace(settings, **asdict(rows.settings)), rows.frame)
    return InputFrame(rows.frame, resolved, rows.text_columns, rows.shape, rows.warnings)


def read_input_arrays(source: InputSource, settings: Settings, session: Session) -> Arrays:
    """Read a .npy input without Spark."""
    assert source.files
    return read_arrays(source.files, settings.weight_file, session)


def _apply_crs(settings: Settings, frame: DataFrame) -> Settings:
    """Return `settings` with the metric that the CRS implies, and with lengths in its unit."""
    if not any(field.metadata for field in frame.schema) and len(settings.columns) > 1:
        return settings
    features = read_features(frame, settings.columns, metric=settings.metric)
    if features.crs is None:
        return settings
    lengths: dict[str, Any] = {
        name: Amount(features.convert_length(length.value, name), length.has_unit)
        for name in ("eps", "cluster_selection_epsilon")
        if isinstance(length := getattr(settings, name), Amount)
    }
    return replace(settings, metric=features.metric, **lengths)


def _get_text_options(settings: Settings) -> TextOptions:
    switches = {key: value.lower() == "true" for key, value in settings.input_option.items()}
    return TextOptions(
        encoding=settings.encoding,
        delimiter=settings.delimiter,
        header=settings.header,
        quote=settings.quote,
        comment=settings.comment,
        skip_rows=settings.skip_rows,
        escape=settings.input_option.get("escape"),
        row_names=switches.get("rowNames"),
        short_rows=switches.get("shortRows"),
        multi_line=switches.get("multiLine", False),
    )


def _validate_csv_options(settings: Settings) -> None:
    for key, value in settings.input_option.items():
        if key in _CSV_SWITCHES:
            if value.lower() not in ("true", "false"):
                raise ParameterError(f"--input-option {key} must be true or false")
        elif key != "escape":
            raise ParameterError(
                f"CSV input has no option {key!r}; use --delimiter, --header, --quote, --comment, "
                "--skip-rows, --encoding, --decimal, --time-format, or --input-option with one of "
                f"escape, {', '.join(_CSV_SWITCHES)}"
            )
        elif len(value) != 1:
            raise ParameterError("--input-option escape must be one character")
    if settings.quote and settings.quote == settings.delimiter:
        raise ParameterError(f"--quote and --delimiter are both {settings.quote!r}")
