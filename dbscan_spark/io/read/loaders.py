"""One interface to the readers of all input formats."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field

from pyspark.sql import Column, DataFrame

from dbscan_spark.errors import ParameterError
from dbscan_spark.io.formats import LAS_FORMATS, OGR_FORMATS
from dbscan_spark.io.read import geolife
from dbscan_spark.io.read.csv_columns import list_header_columns
from dbscan_spark.io.read.csv_layout import Layout, read_layout
from dbscan_spark.io.read.csv_lines import CsvLines
from dbscan_spark.io.read.csv_rows import CsvReader
from dbscan_spark.io.read.file_parts import FileParts
from dbscan_spark.io.read.files import InputFiles, get_path_column
from dbscan_spark.io.read.geo_metadata import set_metadata
from dbscan_spark.io.read.geoparquet import read_geoparquet
from dbscan_spark.io.read.lidar import open_kitti, open_las
from dbscan_spark.io.read.npy import read_arrays
from dbscan_spark.io.read.ogr import open_ogr
from dbscan_spark.io.read.options import ROW, ReadOptions
from dbscan_spark.io.read.source import ConfigurableSession, InputSource
from dbscan_spark.spark.features.crs import WGS84

_MISSING_COLUMNS = "name the coordinates, such as --columns x,y or --columns 2,3"


@dataclass(frozen=True)
class Loader:
    load: Callable[[], DataFrame]  # columns out: the input's, and optionally ROW and ERROR
    default_columns: tuple[str, ...] = ()
    default_crs: str | None = None
    get_path: Callable[[], Column] = get_path_column
    layout: Layout | None = None  # of delimited text
    locate_row: Callable[[str, list[str]], str] | None = None
    shape: tuple[int, ...] | None = None  # of the labels, for .npy input
    warnings: list[str] = field(default_factory=list)  # complete after `load`


def open_loader(source: InputSource, options: ReadOptions, session: ConfigurableSession) -> Loader:
    """Read the headers. Spark has not started yet, so only `load` may build Columns."""
    files, format_name = source.files, source.format
    is_partitioned = source.is_partitioned(options.spark_options)
    if files and format_name == "npy":
        arrays = read_arrays(files, options.weight_file, session)
        return Loader(
            lambda: arrays.to_frame(session.spark, ROW), arrays.column_names, shape=arrays.shape
        )
    if files and format_name == "plt":
        crs = None if options.names.columns else WGS84
        return Loader(
            lambda: geolife.read_trajectories(session.spark, files), geolife.COORDINATES, crs
        )
    if files and format_name in (*LAS_FORMATS, *OGR_FORMATS, "kitti"):
        parts = _open_parts(files, format_name, options)
        return Loader(
            lambda: parts.to_frame(session.spark), parts.default_columns, get_path=parts.get_path
        )

    geo = read_geoparquet(files) if files and format_name == "parquet" else None
    if not (options.names.columns or geo):
        raise ParameterError(_MISSING_COLUMNS)
    if files and format_name == "csv":
        columns, text_options = list_header_columns(files, options)
        layout = read_layout(files, columns, text_options)
        lines = CsvLines(session, files, layout, text_options, is_partitioned)
        return Loader(
            lambda: CsvReader(session, lines, layout, text_options).read(),
            layout=layout,
            locate_row=lines.locate_row,
        )

    def load_with_spark() -> DataFrame:
        frame, load_warnings = source.load(
            session, options, is_partitioned, geo.schema if geo else None
        )
        warnings.extend(load_warnings)
        return set_metadata(frame, geo.metadata) if geo else frame

    warnings: list[str] = []
    return Loader(load_with_spark, tuple(geo.metadata)[:1] if geo else (), warnings=warnings)


def _open_parts(files: InputFiles, format_name: str, options: ReadOptions) -> FileParts:
    known_option = {"gpkg": "layer", "kitti": "fields"}.get(format_name)
    if unknown := options.spark_options.keys() - {known_option}:
        raise ParameterError(f"{format_name} input has no option {min(unknown)!r}")
    value = options.spark_options.get(known_option or "")
    if format_name == "kitti":
        return open_kitti(files, value)
    if format_name in OGR_FORMATS:
        return open_ogr(files, format_name, value)
    # A dimension that is not written is read only if a setting mentions it.
    names = [
        name
        for each in astuple(options.names)
        for name in ((each,) if isinstance(each, str) else each or ())
    ]
    settings = " ".join([*names, *options.derived.values(), options.values.where or ""]).lower()
    has_positions = any(name[0].isdigit() for name in names)
    keeps_all = options.keep_columns or has_positions
    return open_las(files, format_name, lambda name: keeps_all or name.lower() in settings)
