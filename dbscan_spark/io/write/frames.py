"""Write a DataFrame to its sink's staged output, so that it reads back unchanged."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from pyspark.sql import DataFrame

from dbscan_spark.errors import DbscanError
from dbscan_spark.io.formats import get_compression
from dbscan_spark.io.write.csv_cells import encode_cells
from dbscan_spark.io.write.geoparquet import add_geo_metadata, build_geo_metadata, convert_to_wkb
from dbscan_spark.io.write.outputs import Sink
from dbscan_spark.io.write.path import StagedPath
from dbscan_spark.io.write.table import StagedTable
from dbscan_spark.spark.runtime.filesystem import escape_glob, open_local
from dbscan_spark.spark.runtime.session import has_local_master

# Spark's defaults drop microseconds, trim text, escape with a backslash and omit JSON nulls.
_TIMESTAMP_OPTIONS = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
_FORMAT_OPTIONS: dict[str | None, dict[str, str]] = {
    "csv": {
        "header": "true",
        "escape": '"',
        "ignoreLeadingWhiteSpace": "false",
        "ignoreTrailingWhiteSpace": "false",
        **_TIMESTAMP_OPTIONS,
    },
    "json": {"ignoreNullFields": "false", **_TIMESTAMP_OPTIONS},
}


def write_frame(
    frame: DataFrame, sink: Sink, *, partition_by: Sequence[str] = (), keep_formulas: bool = False
) -> int:
    """Write `frame`, and return the number of CSV cells that the formula guard changed.

    Args:
        frame: Rows that are the same each time they are computed.
        sink: The destination, in a format that Spark writes.
        partition_by: The columns that name subdirectories or table partitions.
        keep_formulas: Whether to disable the formula guard.

    Raises:
        DbscanError: The staged output lacks rows.
    """
    output, options = sink.output, {**_FORMAT_OPTIONS.get(sink.format, {}), **sink.options}
    frame = convert_to_wkb(frame) if isinstance(output, StagedPath) else frame
    geo = build_geo_metadata(frame.schema) if sink.format == "parquet" else None
    cells, count_guarded_cells = frame, None
    if sink.format == "csv":
        guarded_columns = set() if keep_formulas else set(frame.columns) - set(partition_by)
        cells, count_guarded_cells = encode_cells(frame, guarded_columns)
    if isinstance(output, StagedPath) and (codec := get_compression(output.target)):
        options.setdefault("compression", codec)
    writer = cells.write.options(**options)
    writer = writer.format(sink.format) if sink.format else writer
    writer = writer.partitionBy(*partition_by) if partition_by else writer

    if output is None:
        writer.save()
    elif isinstance(output, StagedTable):
        writer.saveAsTable(output.staged)
        _validate_row_count(frame, frame.sparkSession.table(output.staged).count(), output.name)
    else:
        directory = f"{output.staging_directory}/parts" if sink.is_one_file else output.staged
        writer = writer.option("compression", "none") if sink.is_one_file else writer
        writer.save(output.file_system.to_url(directory))
        if output.file_system.is_local and not has_local_master(frame.sparkSession):
            row_count = _count_local_rows(frame, directory, str(sink.format), options)
            _validate_row_count(frame, row_count, output.target)
        if geo:
            add_geo_metadata(output.file_system, directory, geo)
        if sink.is_one_file:
            has_header = sink.format == "csv" and options["header"].lower() == "true"
            header_line_count = has_header * ("".join(frame.columns).count("\n") + 1)
            _concatenate_parts(Path(directory), output.staged, header_line_count)
    return count_guarded_cells() if count_guarded_cells else 0


def _count_local_rows(
    frame: DataFrame, directory: str, file_format: str, options: Mapping[str, str]
) -> int | None:
    """Count the rows in the part files that the driver sees; None if it sees no directory."""
    if not any(Path(directory).rglob("part-*")):
        return 0 if Path(directory).is_dir() else None
    reader = frame.sparkSession.read.options(**{**options, "multiLine": str(file_format == "csv")})
    return reader.format(file_format).load(escape_glob(f"file://{directory}")).count()


def _validate_row_count(frame: DataFrame, written_count: int | None, name: str) -> None:
    """Spark reports success when executors write a local path to disks of their own."""
    if written_count != (expected_count := frame.count()):
        raise DbscanError(
            f"{name} received {written_count or 0:,} of {expected_count:,} rows, so nothing was "
            "published; write to storage that Spark's executors share with this machine"
        )


def _concatenate_parts(directory: Path, path: str, header_line_count: int) -> None:
    def get_sort_key(part: Path) -> tuple[int, int, str]:
        return int(part.name.split("-")[1]), len(part.name), part.name  # task, then file counter

    with open_local(path, "wb") as destination:
        for index, part in enumerate(sorted(directory.glob("part-*"), key=get_sort_key)):
            with part.open("rb") as source:
                for _ in range(header_line_count if index else 0):
                    source.readline()
                shutil.copyfileobj(source, destination, 1 << 20)
            part.unlink()
