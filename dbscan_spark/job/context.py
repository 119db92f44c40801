"""What the commands share: read the input, write the labeled rows, and publish with a record."""

import datetime
import logging
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from dbscan_spark.errors import ParameterError
from dbscan_spark.io.formats import LAS_FORMATS, get_extension
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.io.read.rows import InputFrame
from dbscan_spark.io.read.source import InputSource
from dbscan_spark.io.write.frames import write_frame
from dbscan_spark.io.write.geoparquet import build_geo_metadata, convert_to_wkb, encode_point_column
from dbscan_spark.io.write.las import LasOutput
from dbscan_spark.io.write.npy import collect_labels, save_labels
from dbscan_spark.io.write.outputs import OutputSet, PublishOptions, Sink
from dbscan_spark.io.write.path import StagedPath
from dbscan_spark.io.write.staging import log_failure
from dbscan_spark.job.counts import Counts, has_quality_checks
from dbscan_spark.job.input import open_input, read_input
from dbscan_spark.job.record import encode_run_record
from dbscan_spark.job.redact import redact_url
from dbscan_spark.job.session import Session
from dbscan_spark.job.settings import Settings
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.features.columns import find_column_indexes
from dbscan_spark.spark.runtime.filesystem import delete_path, get_unique_directory, resolve_path
from dbscan_spark.spark.runtime.session import get_spark_context
from dbscan_spark.spark.runtime.steps import run_step

_RECORD = "run.json"
_logger = logging.getLogger("dbscan_spark")


class CommandContext:
    """One command's run. When `cleanup` unwinds, it discards whatever was not published."""

    sink: Sink  # of the labeled rows; set by `reserve_output`

    def __init__(self, settings: Settings, cleanup: ExitStack) -> None:
        self.settings, self._cleanup = settings, cleanup
        self._start_time = datetime.datetime.now(datetime.UTC)
        self._owns_session = SparkSession.getActiveSession() is None
        self.log = RunLog(on_step=_logger.info)
        self.session = Session(settings, cleanup, self.log)
        self.record_fields: dict[str, Any] = {"guarded_cells": 0}
        self.sidecars: dict[str, bytes] = {}  # small files that are published with the output
        self._sidecar_paths: dict[str, StagedPath] = {}
        self._las_output: LasOutput | None = None

    @cached_property
    def source(self) -> InputSource:
        return open_input(self.settings, self.session)

    @cached_property
    def outputs(self) -> OutputSet:
        settings, source = self.settings, self.source
        options = PublishOptions(settings.overwrite, settings.dry_run, self._owns_session)
        outputs = OutputSet(self.session, options, self._cleanup)
        if source.files:
            outputs.protect_files(source.files)
        if source.table:
            outputs.protect_table(source.table)
        if source.format == "npy" and settings.weight_file:
            outputs.protect_files(InputFiles.from_path(settings.weight_file, self.session))
        return outputs

    @cached_property
    def scratch(self) -> str | None:
        """This run's own directory inside --scratch, which is removed however the run ends."""
        if not self.settings.scratch:
            return None
        directory, spark = get_unique_directory(self.settings.scratch), self.session.spark
        if not get_spark_context(spark) and "://" in directory:
            remove = partial(delete_path, spark, directory)
        else:
            file_system, path = resolve_path(directory, self.session)
            remove, directory = partial(file_system.remove, path), file_system.to_url(path)
        self._cleanup.callback(log_failure(f"cannot remove {directory}")(remove))
        return directory

    @property
    def _is_geoparquet(self) -> bool:
        return "geoparquet" in (self.settings.output_format, get_extension(self.settings.output))

    def run_step(self, name: str) -> AbstractContextManager[None]:
        """Name the enclosed work in the progress log, the run record and the Spark UI."""
        return run_step(self.session.spark, self.log, name)

    def reserve_output(self) -> None:
        """Reserve OUTPUT and the run record."""
        settings = self.settings
        self.sink = self.outputs.reserve_sink(
            settings.output,
            settings.output_format,
            settings.output_option,
            is_partitioned=bool(settings.partition_by),
            extra_formats=LAS_FORMATS if self.source.format in LAS_FORMATS else (),
        )
        if self.sink.format in LAS_FORMATS and self.source.files:
            self._las_output = LasOutput(self.source.files, self.sink, settings.cluster_col)
            self.sink = replace(self.sink, is_one_file=self._las_output.is_one_file)
        if self.sink.format == "geojson":
            raise ParameterError("GeoJSON is for --summary; write rows as .parquet, .csv or .jsonl")
        if settings.record:
            self._sidecar_paths[_RECORD] = self.outputs.reserve_path(settings.record)
        else:
            self.reserve_sidecar(_RECORD)

    def reserve_sidecar(self, name: str) -> bool:
        """Reserve `_name` in a directory or `_FILE.name` beside a file; otherwise return False."""
        if not isinstance(output := self.sink.output, StagedPath):
            return False
        if self.sink.is_one_file:
            directory, _, file_name = output.file_system.to_url(output.target).rpartition("/")
            path = f"{directory}/_{file_name}.{name}"
            self._sidecar_paths[name] = self.outputs.reserve_path(path, overwrite=True)
        return True

    def read(self) -> InputFrame:
        """Read the input, keeping its order and its original text if the output needs them."""
        sink, settings = getattr(self, "sink", None), self.settings
        # CSV has no types of its own to keep, but a typed column would lose unparsable text.
        is_retyped = self.source.format in ("csv", "plt") and settings.on_invalid == "error"
        rows = read_input(
            self.source,
            settings,
            self.session,
            self._cleanup,
            self.log,
            keep_order=bool(sink and (sink.is_one_file or self._las_output)),
            keep_text=bool(sink and (sink.format == "csv" or not is_retyped)),
            keep_columns=bool(sink and sink.format not in ("npy", *LAS_FORMATS)),
        )
        self.settings = replace(settings, metric=rows.settings.metric)  # a CRS may imply it
        if sink and self._is_geoparquet:
            encoded = encode_point_column(convert_to_wkb(rows.frame), rows.settings.columns)
            if not build_geo_metadata(encoded.schema):
                raise ParameterError(
                    "GeoParquet needs a geometry column, and the input has none. Derive WKT, as in "
                    """--with "geometry=concat('POINT (', x, ' ', y, ')')" --columns geometry"""
                )
        warnings = list(rows.warnings)
        if self._las_output:
            names = rows.settings
            derived = [definition.partition("=")[0] for definition in settings.with_columns]
            inputs = [*names.columns, *names.by, *filter(None, (names.weight, names.time))]
            warnings += self._las_output.select_derived(rows.frame, derived, inputs)
        for message in warnings:
            _logger.warning(message)
        output_columns = [*rows.frame.columns, settings.cluster_col, settings.point_type_col]
        for name in rows.settings.partition_by:
            if not find_column_indexes(output_columns, name):
                raise ParameterError(f"--partition-by: there is no column {name!r}")
        return rows

    def start_count(self, labeled: DataFrame, point_types: tuple[str, ...]) -> Future[Counts]:
        """Count in the background. If the counts can reject the result, wait and validate them."""

        def count_rows() -> Counts:
            with self.run_step("count"):
                return Counts.from_frame(labeled, self.settings, point_types)

        counts = self._cleanup.enter_context(ThreadPoolExecutor(1)).submit(count_rows)
        if has_quality_checks(self.settings) or self.settings.on_invalid == "keep":
            counts.result().validate(self.settings)
        return counts

    def write_output(self, rows: InputFrame, labeled: DataFrame) -> None:
        """Stage OUTPUT from `labeled`, which is `rows.frame` plus the new columns."""
        with self.run_step("write"):
            if self.sink.format == "npy":
                labels = collect_labels(labeled, self.settings.cluster_col)
                self.write_labels(labels.reshape(rows.shape or -1))
            elif self._las_output:
                self._las_output.write(labeled, labeled.columns[len(rows.frame.columns) :])
            else:
                if self._is_geoparquet:
                    labeled = encode_point_column(labeled, rows.settings.columns)
                self.write_frame(rows.restore(labeled), self.sink, rows.settings.partition_by)

    def write_labels(self, labels: np.ndarray) -> None:
        assert isinstance(self.sink.output, StagedPath)
        self.sink.output.write_file(partial(save_labels, labels))

    def write_frame(self, frame: DataFrame, sink: Sink, partition_by: Sequence[str] = ()) -> None:
        self.record_fields["guarded_cells"] += write_frame(
            frame, sink, partition_by=partition_by, keep_formulas=self.settings.keep_formulas
        )

    def publish(self, eps: float | None, counts: Counts) -> None:
        """Stage the sidecars and the run record, publish every output, and print `counts`."""
        output = self.sink.output
        fields = {"eps": eps, "counts": counts.to_record(), **self.record_fields}
        record = encode_run_record(
            self.settings, self.log, self._start_time, self.session.version, fields
        )
        for name, data in (self.sidecars | {_RECORD: record}).items():
            if sidecar := self._sidecar_paths.get(name):
                sidecar.file_system.write_bytes(sidecar.staged, data)
            elif isinstance(output, StagedPath):
                output.file_system.write_bytes(f"{output.staged}/_{name}", data)
        self.outputs.publish(output, self._sidecar_paths.get(_RECORD))
        _logger.info("published %s", redact_url(self.settings.output))
        if cell_count := fields["guarded_cells"]:
            _logger.warning(
                f"the formula guard put ' before {cell_count:,} CSV cell{'s' * (cell_count > 1)}; "
                "--keep-formulas leaves such text unchanged"
            )
        if changes := self.record_fields.get("changes"):
            print("changes:", ", ".join(f"{count:,} {name}" for name, count in changes.items()))
        print(counts)
