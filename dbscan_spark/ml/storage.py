"""A model's directory, on any file system that Spark reaches. docs/model.md describes the format.

Spark Connect and object stores cannot rename, so a save modifies no existing file. It writes a new
data directory, commits by adding one file to metadata/, and then deletes the replaced files.
"""

import json
import os
import re
import time
import uuid
from contextlib import suppress
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from dbscan_spark.errors import ParameterError, summarize_error
from dbscan_spark.ml.metadata import (
    CORE_FIELD_BY_KEY,
    DATA_DIRECTORY,
    DBSCAN_CLASS_PATH,
    FORMAT_VERSION,
    HDBSCAN_CLASS_PATH,
    HEADER_KEYS,
    RETAINED_KEYS,
    CorruptionError,
    FittedState,
    Metadata,
    ModelError,
    compute_digest,
    compute_statistics,
    make_retained_cores,
    validate_consistency,
    validate_values,
)
from dbscan_spark.spark.predict.core_points import CorePoints
from dbscan_spark.spark.runtime.filesystem import HadoopFileSystem, delete_path, escape_glob
from dbscan_spark.spark.runtime.private_api import list_error_causes
from dbscan_spark.spark.runtime.session import get_spark_context

type ModelPath = str | os.PathLike[str]

_TABLE_FILE = re.compile(rf"/({DATA_DIRECTORY.pattern})/(?:cores|groups|retained)/[^/]+$")
_MODEL_GLOB = "/{metadata,data-" + "[0-9a-f]" * 32 + "}"
# Options of one read or write reach Parquet through Hadoop's configuration, on Connect too.
_IO_OPTIONS = {
    "parquet.page.write-checksum.enabled": "true",
    "parquet.page.verify-checksum.enabled": "true",
    "ignoreCorruptFiles": "false",
    "ignoreMissingFiles": "false",
}


class _ClassError(ModelError):
    """The metadata names another class."""


class ModelDirectory:
    """Saves and loads one model. `class_path` is the stored name of its class; None loads any."""

    def __init__(self, spark: SparkSession, path: ModelPath, class_path: str | None) -> None:
        path = os.fspath(path)
        if not path:
            raise ParameterError("a model's path must not be empty")
        self._spark, self._path, self._class_path = spark, path.rstrip("/") or path, class_path
        self._file_system = HadoopFileSystem(spark, path) if get_spark_context(spark) else None

    def load(self) -> tuple[FittedState, Metadata]:
        """Read and validate the latest generation."""
        if not self._list_metadata_files():
            if any(map(DATA_DIRECTORY.fullmatch, self._list_entries())):
                raise ModelError(f"the model at {self._path} is incomplete: it has no metadata")
            raise ModelError(f"there is no model at {self._path}")
        try:
            metadata = self._read_metadata()
            if self._class_path not in (None, metadata["class"]):
                raise self._make_class_error(metadata["class"])
            return self._open_tables(metadata)[0], metadata
        except CorruptionError as error:
            raise self.make_corruption_error(str(error)) from error

    def save(self, state: FittedState, uid: str, params: dict[str, Any], overwrite: bool) -> None:
        """Write a new generation, validate it, commit it and delete the older ones."""
        entries, old_metadata = self._list_entries(), self._list_metadata_files()
        old_data = set(filter(DATA_DIRECTORY.fullmatch, entries))
        has_other_files = bool(entries - old_data - {"metadata"})
        # Data directories alone are the remains of an interrupted first save.
        if (old_metadata or has_other_files) and not overwrite:
            raise ParameterError(
                f"{self._path} already exists; overwrite it or choose another path"
            )
        generation = 0
        if old_metadata and not has_other_files:
            with suppress(CorruptionError, _ClassError):  # replace such metadata, do not append
                generation = self._read_metadata()["generation"]
        if has_other_files or (old_metadata and not generation and not old_data):
            raise ParameterError(f"{self._path} holds files that are no model; choose another path")

        cores = state.cores
        metadata = {
            "class": self._class_path,
            "formatVersion": FORMAT_VERSION,
            "generation": generation + 1,
            "timestamp": round(time.time() * 1000),
            "sparkVersion": self._spark.version,
            "uid": uid,
            "paramMap": params,
            "data": f"data-{uuid.uuid4().hex}",
            "numClusters": state.cluster_count,
            "nextId": state.next_id,
            "grouped": cores.groups is not None,
        } | {key: getattr(cores, field) for key, field in CORE_FIELD_BY_KEY.items()}
        if cores.crs:
            metadata["crs"] = cores.crs
        tables = {"cores": cores.points, "groups": cores.groups}
        if retained := state.retained:
            tables["retained"] = retained.points
            metadata |= {"numRetainedCores": retained.count, "retainedEps": retained.eps}
        for name, table in tables.items():
            if table is not None:
                writer = table.write.options(**_IO_OPTIONS)
                writer.parquet(f"{self._path}/{metadata['data']}/{name}")
        try:
            saved, checksums = self._open_tables(metadata)
        except CorruptionError as error:
            raise ModelError(f"the model was not saved to {self._path}: {error}") from error
        metadata["digest"] = compute_digest(metadata, checksums)
        line = self._spark.range(1, numPartitions=1).select(F.lit(json.dumps(metadata)))
        line.write.mode("append" if generation else "overwrite").text(f"{self._path}/metadata")

        input_files = " ".join(cores.points.inputFiles())
        if any(name in input_files for name in old_data):  # loaded from the files deleted below
            cores.points, cores.groups = saved.cores.points, saved.cores.groups
            if retained and saved.retained:
                retained.points, retained.groups = saved.retained.points, saved.retained.groups
        # Connect deletes by overwriting with an empty table, which would corrupt metadata/.
        replaced = [f"metadata/{name}" for name in old_metadata] if self._file_system else []
        for name in [*replaced, *old_data]:
            with suppress(Exception):  # the save has succeeded, and the next one retries
                delete_path(self._spark, f"{self._path}/{name}")

    def make_corruption_error(self, defect: str) -> ModelError:
        return ModelError(
            f"the model at {self._path} is corrupt or incomplete: {defect}. "
            "Restore it from a copy, or fit it again"
        )

    def _make_class_error(self, class_path: object) -> _ClassError:
        expected = self._class_path or "model of dbscan_spark.ml"
        return _ClassError(f"{self._path} holds a {class_path}, not a {expected}")

    def _read_metadata(self) -> Metadata:
        """Return the latest generation. Raise ModelError for a model that may be intact."""
        try:
            lines = self._read_files("text", "metadata").collect()
            generations = [dict(json.loads(line[0])) for line in lines]
        except Exception as error:
            defect = f"its metadata cannot be read ({summarize_error(error)})"
            if _is_corruption(error):
                raise CorruptionError(defect) from error
            raise ModelError(f"cannot open the model at {self._path}: {defect}") from error
        if not generations:
            raise CorruptionError("its metadata is empty")
        for metadata in generations:
            if metadata.get("class") not in (DBSCAN_CLASS_PATH, HDBSCAN_CLASS_PATH):
                raise self._make_class_error(metadata.get("class"))
            version = metadata.get("formatVersion")
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise ModelError(
                    f"the model at {self._path} has format version {version}, and this release "
                    f"reads up to {FORMAT_VERSION}; upgrade dbscan-spark"
                )
            validate_values(metadata, HEADER_KEYS)
        return max(generations, key=lambda entry: (entry["generation"], entry["timestamp"]))

    def _open_tables(self, metadata: Metadata) -> tuple[FittedState, list[int]]:
        """Validate `metadata` and every page of its tables. Also return their checksums."""
        validate_values(metadata)
        has_id_gaps = metadata["numClusters"] != metadata["nextId"]
        points, statistics = self._read_table(
            metadata["data"], "cores", metadata["numCores"], count_clusters=has_id_gaps
        )
        groups = None
        if metadata["grouped"]:
            groups, _ = self._read_table(metadata["data"], "groups", metadata["numGroups"])
        fields = {field: metadata[key] for key, field in CORE_FIELD_BY_KEY.items()}
        cores = CorePoints(points, groups, **fields, crs=metadata.get("crs"))
        retained, checksums = None, [statistics.checksum]
        if any(key in metadata for key in RETAINED_KEYS):
            validate_values(metadata, RETAINED_KEYS)
            point_count, eps = (metadata[key] for key in RETAINED_KEYS)
            points, retained_statistics = self._read_table(
                metadata["data"], "retained", point_count
            )
            retained = make_retained_cores(cores, points, point_count, eps)
            checksums.append(retained_statistics.checksum)
        validate_consistency(metadata, cores, statistics, checksums)
        return FittedState(cores, metadata["numClusters"], metadata["nextId"], retained), checksums

    def _read_table(
        self, directory: str, name: str, row_count: int, *, count_clusters: bool = False
    ) -> tuple[DataFrame, Row]:
        location = f"{directory}/{name}"
        try:
            table = self._read_files("parquet", location)
            statistics = compute_statistics(table, name != "groups", count_clusters)
        except Exception as error:
            raise CorruptionError(
                f"{location} cannot be read ({summarize_error(error)})"
            ) from error
        if statistics.row_count != row_count:
            raise CorruptionError(
                f"{location} has {statistics.row_count:,} rows and should have {row_count:,}"
            )
        return table, statistics

    def _read_files(self, file_format: str, location: str) -> DataFrame:
        reader = self._spark.read.format(file_format).options(**_IO_OPTIONS)
        if self._file_system:  # an escaped path would log a stack trace
            return reader.option("__globPaths__", "false").load(f"{self._path}/{location}")
        return reader.load(f"{escape_glob(self._path)}/{location}")  # Connect ignores that option

    def _list_entries(self) -> set[str]:
        """Return the entry names. On Connect: data directory names, and URLs of non-model files."""
        if self._file_system:
            return _list_visible_names(self._file_system, self._path)
        files, model_files = self._list_files(""), self._list_files(_MODEL_GLOB)
        names = {match[1] for file in model_files if (match := _TABLE_FILE.search(file))}
        return names | (files - model_files)

    def _list_metadata_files(self) -> set[str]:
        if self._file_system:
            return _list_visible_names(self._file_system, f"{self._path}/metadata")
        return self._list_files("/metadata")

    def _list_files(self, suffix: str) -> set[str]:
        """List files recursively through a reader, since Connect exposes no file system."""
        reader = self._spark.read.format("binaryFile").option("recursiveFileLookup", "true")
        try:
            # Given a single path that does not exist, Spark logs a stack trace.
            return set(reader.load([escape_glob(self._path) + suffix] * 2).inputFiles())
        except AnalysisException as error:
            if error.getCondition() == "PATH_NOT_FOUND":
                return set()
            raise


def _list_visible_names(file_system: HadoopFileSystem, path: str) -> set[str]:
    """Spark's readers skip names that start with a dot or an underscore."""
    names = file_system.list_directory(path) if file_system.exists(path) else {}
    return {name for name in names if not name.startswith((".", "_"))}


def _is_corruption(error: Exception) -> bool:
    """Distinguish bad content from a failure to read, which may be transient."""
    if isinstance(error, ValueError | TypeError):
        return True
    cause = list_error_causes(error)[-1]  # Connect reports the condition but not its cause
    is_checksum_error = cause.class_name == "org.apache.hadoop.fs.ChecksumException"
    return is_checksum_error or cause.condition == "FAILED_READ_FILE.NO_HINT"
