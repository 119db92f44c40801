"""Read the rows to cluster: load, derive, convert, filter and validate them."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.io.read.conversion import add_date_time_column, convert_columns, resolve_names
from dbscan_spark.io.read.derived import derive_columns
from dbscan_spark.io.read.geo_metadata import assign_crs
from dbscan_spark.io.read.loaders import Loader, open_loader
from dbscan_spark.io.read.options import ROW, ColumnOptions, ReadOptions
from dbscan_spark.io.read.row_errors import ERROR, raise_first_error
from dbscan_spark.io.read.source import ConfigurableSession, InputSource, translate_read_errors
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.features.columns import find_column_indexes, quote_name
from dbscan_spark.spark.runtime.steps import run_step

_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class InputFrame[SettingsT]:
    """`frame` also has ROW and the columns of `text_columns`, if they were requested."""

    frame: DataFrame
    settings: SettingsT  # with each column under its name in `frame`
    text_columns: dict[str, str] = field(default_factory=dict)  # the text of converted columns
    shape: tuple[int, ...] | None = None  # of the labels, for .npy input
    warnings: Sequence[str] = ()  # to print for the user

    def restore(self, labelled: DataFrame) -> DataFrame:
        """Return the input's columns and the new ones, in the input's row order if it has ROW."""
        if ROW in labelled.columns:
            labelled = labelled.orderBy(ROW)
        sources = {name: self.text_columns.get(name, name) for name in labelled.columns}
        internal = {ROW, *self.text_columns.values()}
        return labelled.select(
            *(F.col(quote_name(sources[n])).alias(n) for n in labelled.columns if n not in internal)
        )


def read_rows(
    source: InputSource,
    options: ReadOptions,
    session: ConfigurableSession,
    cleanup: ExitStack,
    log: RunLog,
) -> InputFrame[ColumnOptions]:
    """Read `source`. `cleanup` releases the cache of parsed rows."""
    loader = open_loader(source, options, session)
    names = replace(options.names, columns=options.names.columns or loader.default_columns)
    if source.format == "npy" and options.weight_file:
        names = replace(names, weight="weight")

    with run_step(session.spark, log, "read"), translate_read_errors():
        frame = loader.load()
        if options.keep_order and options.derived:  # a window function reorders the rows
            frame = _add_row_order(frame, source)
        get_sampler = partial(partial, _sample_column, loader, list(options.derived))
        frame = derive_columns(
            frame, options.derived, loader.get_path(), get_sampler, options.values.decimal
        )
        frame = add_date_time_column(frame, names.time)
        names = resolve_names(names, [name for name in frame.columns if name not in (ERROR, ROW)])
        is_text_file = source.format in ("csv", "json", "plt")
        frame, text_columns = convert_columns(
            frame, names, options.values, get_sampler(frame), source.name, is_text_file
        )
        if crs := options.crs or loader.default_crs:
            frame = assign_crs(frame, names.columns, crs)
        if options.keep_order:  # as late as possible, since it prevents filter pushdown
            frame = _add_row_order(frame, source)
        elif source.format != "npy":
            frame = frame.drop(ROW)
        if (is_text_file or ERROR in frame.columns) and options.allow_cache:  # parses only once
            cleanup.callback(frame.persist().unpersist)
        if ERROR in frame.columns:
            raise_first_error(frame, source.name, loader.locate_row)
        shape = None if options.values.where else loader.shape
        return InputFrame(frame.drop(ERROR), names, text_columns, shape, loader.warnings)


def _add_row_order(frame: DataFrame, source: InputSource) -> DataFrame:
    if ROW in frame.columns:
        return frame
    order = F.monotonically_increasing_id()
    if source.files and len(frame.inputFiles()) > 1:  # Spark reads the largest file first
        order = F.struct(F.input_file_name().alias("file"), order.alias("row"))
    return frame.withColumn(ROW, order)


def _sample_column(loader: Loader, derived: list[str], frame: DataFrame, name: str) -> list[str]:
    layout = loader.layout
    if layout and name in layout.names and not find_column_indexes(derived, name):
        index = layout.names.index(name)
        return [row[index] for row in layout.sample if index < len(row) and row[index]]
    texts = frame.select(F.trim(F.col(quote_name(name)).cast("string")).alias("text"))
    return [row.text for row in texts.where("text != ''").head(_SAMPLE_SIZE)]
