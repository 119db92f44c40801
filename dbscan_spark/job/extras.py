"""The outputs that describe a clustering: --summary, --report and --plot."""

from functools import partial

from pyspark.sql import DataFrame

from dbscan_spark.errors import ParameterError
from dbscan_spark.extras import require_modules
from dbscan_spark.io.formats import LAS_FORMATS, OGR_FORMATS, get_extension
from dbscan_spark.io.write.outputs import Sink
from dbscan_spark.io.write.path import StagedPath
from dbscan_spark.job.context import CommandContext
from dbscan_spark.job.redact import redact_settings
from dbscan_spark.job.settings import Settings
from dbscan_spark.spark.features.crs import WGS84
from dbscan_spark.spark.features.features import Features
lazy from dbscan_spark.explore.geojson import write_geojson
lazy from dbscan_spark.explore.labelled import read_labelled
lazy from dbscan_spark.explore.overview import summarize_with_plot_data
lazy from dbscan_spark.explore.plotting.plot import draw_plot
lazy from dbscan_spark.explore.plotting.plot_data import collect_plot_data
lazy from dbscan_spark.explore.plotting.style import get_figure_format
lazy from dbscan_spark.explore.summary.spark_summary import summarize_rows
lazy from dbscan_spark.io.write.hulls import encode_hulls, write_geopackage
lazy from dbscan_spark.job.report import write_report_page


def reserve_plot(context: CommandContext) -> StagedPath | None:
    """Reserve the path of --plot, if given."""
    if not (path := context.settings.plot):
        return None
    get_figure_format(path)  # validates the extension, and that matplotlib is installed
    return context.outputs.reserve_path(path)


def _reserve_summary(context: CommandContext) -> Sink | None:
    if not (path := context.settings.summary):
        return None
    sink = context.outputs.reserve_sink(path, extra_formats=["gpkg"])
    if sink.format == "npy":
        raise ParameterError("--summary is a table; use .csv, .parquet, .jsonl, .geojson or .gpkg")
    if get_extension(path) in (*OGR_FORMATS, "geoparquet"):
        is_lidar = context.source.format in (*LAS_FORMATS, "kitti")
        if (len(context.settings.columns) or 2 + is_lidar) > 2:
            raise ParameterError(
                f"a .{get_extension(path)} summary needs two coordinates; use .csv or .parquet"
            )
    if sink.format == "gpkg":
        require_modules("a GeoPackage summary", "geo", "pyogrio")
    return sink


def _write_summary(
    context: CommandContext, summary: DataFrame, sink: Sink, features: Features
) -> None:
    """Write `summary` with its hulls as geometries, if the format and the input allow it."""
    crs = features.crs.definition if features.crs else None
    if features.metric == "haversine" and not (features.crs and features.crs.is_degrees):
        crs = WGS84
    is_spatial = bool(features.crs or features.point_column) and "hull" in summary.columns
    is_geoparquet = get_extension(context.settings.summary or "") == "geoparquet"
    if not isinstance(sink.output, StagedPath):
        context.write_frame(summary, sink)
    elif sink.format == "geojson":
        sink.output.write_file(partial(write_geojson, summary, crs=crs))
    elif sink.format == "gpkg":
        sink.output.write_file(partial(write_geopackage, summary, crs))
    elif is_geoparquet or (is_spatial and sink.format == "parquet"):
        context.write_frame(encode_hulls(summary, crs), sink)
    else:
        context.write_frame(summary, sink)


class ReportOutputs:
    """Reserves its outputs on construction, so that a wrong path fails before any work."""

    def __init__(self, context: CommandContext) -> None:
        settings, outputs, self._context = context.settings, context.outputs, context
        self._summary = _reserve_summary(context)
        self._plot = reserve_plot(context)
        self._report = outputs.reserve_path(settings.report) if settings.report else None
        if self._report:
            get_figure_format("report.png")  # validates that matplotlib is installed

    def write_reports(self, labeled: DataFrame, settings: Settings) -> None:
        """Stage the outputs. `settings` holds the resolved column names, metric and eps."""
        context, needs_plot = self._context, bool(self._plot or self._report)
        if not (self._summary or needs_plot):
            return
        options = {
            key: getattr(settings, key) for key in ("metric", "cluster_col", "point_type_col")
        }
        read_source = partial(read_labelled, labeled, **settings.point_columns(), **options)
        plot_data = None
        if sink := self._summary:
            with context.run_step("summary"):
                source = read_source()
                arguments = source, settings.time, context.scratch, settings.cluster_col
                if needs_plot:
                    summary, plot_data = summarize_with_plot_data(*arguments)
                else:
                    summary = summarize_rows(*arguments)
                _write_summary(context, summary, sink, source.features)
        if not needs_plot:
            return
        with context.run_step("report" if self._report else "plot"):
            plot_data = plot_data or collect_plot_data(read_source(weight=None, time=None))
            if self._plot:
                self._plot.write_file(draw_plot(plot_data).save)
            if self._report:
                values = redact_settings(settings)
                self._report.write_file(
                    partial(write_report_page, plot_data, log=context.log, settings=values)
                )
