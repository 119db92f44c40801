"""The metadata of model format 1, and its validation against the tables. See docs/model.md."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from dbscan_spark.errors import DataError
from dbscan_spark.metrics import METRICS
from dbscan_spark.spark.predict.core_points import CorePoints

type Metadata = dict[str, Any]

FORMAT_VERSION = 1
DBSCAN_CLASS_PATH = "dbscan_spark.ml.DBSCANModel"
HDBSCAN_CLASS_PATH = "dbscan_spark.ml.HDBSCANModel"
DATA_DIRECTORY = re.compile(r"data-[0-9a-f]{32}")
# The stored key of each field of CorePoints. The keys never change.
CORE_FIELD_BY_KEY = {
    "numCores": "count",
    "numGroups": "group_count",
    "coordinateColumns": "columns",
    "dimensions": "dimensions",
    "metric": "metric",
    "eps": "eps",
    "timeEps": "time_eps",
    "timeIsClock": "time_is_timestamp",
}
HEADER_KEYS = ("formatVersion", "generation", "timestamp")
RETAINED_KEYS = ("numRetainedCores", "retainedEps")  # present only with a retained table


class ModelError(DataError):
    """A saved model is missing, corrupt, incomplete or of a newer format."""


class CorruptionError(Exception):
    """Describes a defect of a saved model. `ModelDirectory` converts it to a ModelError."""


@dataclass(frozen=True)
class FittedState:
    cores: CorePoints
    cluster_count: int
    next_id: int  # no run so far has used this id or a higher one
    retained: CorePoints | None = None  # of absent clusters, plus `radius` and `absent_runs`


def make_retained_cores(cores: CorePoints, points: DataFrame, count: int, eps: float) -> CorePoints:
    """Return retained `points` in the space of `cores`. They need no table of groups."""
    groups = None if cores.groups is None else points.select(*cores.groups.columns).limit(0)
    return replace(cores, points=points, count=count, eps=eps, groups=groups, group_count=0)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_distance(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


_PREDICATE_BY_KEY: dict[str, Callable[[Any], Any]] = {
    "formatVersion": lambda value: _is_count(value) and value > 0,
    "generation": lambda value: _is_count(value) and value > 0,
    "timestamp": _is_count,
    "sparkVersion": lambda value: isinstance(value, str),
    "uid": lambda value: isinstance(value, str) and value,
    "paramMap": lambda value: isinstance(value, dict),
    "data": lambda value: isinstance(value, str) and DATA_DIRECTORY.fullmatch(value),
    "numClusters": _is_count,
    "nextId": _is_count,
    "grouped": lambda value: isinstance(value, bool),
    "numCores": _is_count,
    "numGroups": _is_count,
    "coordinateColumns": lambda value: isinstance(value, list),
    "dimensions": lambda value: _is_count(value) and value > 0,
    "metric": lambda value: value in METRICS,
    "eps": lambda value: _is_distance(value) and value > 0,
    "timeEps": lambda value: value is None or _is_distance(value),
    "timeIsClock": lambda value: isinstance(value, bool),
    "numRetainedCores": _is_count,
    "retainedEps": lambda value: _is_distance(value) and value > 0,
}
_REQUIRED_KEYS = [key for key in _PREDICATE_BY_KEY if key not in RETAINED_KEYS]


def validate_values(metadata: Metadata, keys: Iterable[str] = _REQUIRED_KEYS) -> None:
    """Raise CorruptionError if one of `keys` is missing, or has the wrong type or range."""
    for key in keys:
        if key not in metadata:
            raise CorruptionError(f"its metadata lacks {key!r}")
        if not _PREDICATE_BY_KEY[key](metadata[key]):
            raise CorruptionError(f"its metadata has the invalid value {key}={metadata[key]!r}")


def compute_statistics(table: DataFrame, has_points: bool, count_clusters: bool) -> Row:
    """Aggregate a table of points or of groups in one query that reads every page.

    Without `count_clusters`, `cluster_count` is `id_limit`, which saves grouping the rows by id.
    """
    statistics = {
        "row_count": F.count("*"),
        "value_counts": F.array(*map(F.count, table.columns)),  # prevents column pruning
    }
    if has_points:
        names = [name for name in table.columns if not name.startswith("key")]
        is_array = dict(table.dtypes)["x0"] == "array<double>"
        dimensions = F.size("x0") if is_array else F.lit(sum(name[0] == "x" for name in names))
        id_limit = "coalesce(max(cluster) + 1, 0)"
        distinct_count = "count(DISTINCT IF(cluster >= 0, cluster, NULL))"
        statistics |= {
            "non_null_count": F.least(*map(F.count, names)),
            "cluster_count": F.expr(distinct_count if count_clusters else id_limit),
            "id_limit": F.expr(id_limit),
            "dimension_range": F.array(F.min(dimensions), F.max(dimensions)),
            # Spark's bucketed tables depend on this hash, so it is the same in every release.
            "checksum": F.sum(F.hash(*names)),
        }
    return table.agg(*(column.alias(name) for name, column in statistics.items())).collect()[0]


def compute_digest(metadata: Metadata, checksums: list[int]) -> str:
    """Return the SHA-256 of the other metadata values and the checksums of the tables of points."""
    content = json.dumps([metadata | {"digest": None}, *checksums], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def validate_consistency(
    metadata: Metadata, cores: CorePoints, statistics: Row, checksums: list[int]
) -> None:
    """Raise CorruptionError if a value contradicts another value or the tables."""

    def require(key: str, is_consistent: bool, source: str) -> None:
        if not is_consistent:
            raise CorruptionError(f"{key}={metadata[key]!r} in its metadata contradicts {source}")

    has_radii = metadata["class"] == HDBSCAN_CLASS_PATH  # if so, eps is not a Param
    for key in ("metric", "timeEps") if has_radii else ("eps", "metric", "timeEps"):
        value = metadata["paramMap"].get(key)
        require(key, metadata[key] == value, f"{key}={value!r} in paramMap")
    require("timeIsClock", cores.time_eps is not None or not cores.time_is_timestamp, "timeEps")
    require("dimensions", cores.metric != "haversine" or cores.dimensions == 2, "the metric")
    require("numGroups", cores.groups is not None or not cores.group_count, "grouped")

    names, table = cores.points.columns, "the cores table"
    key_types = [column for column in cores.points.dtypes if column[0].startswith("key")]
    require("grouped", key_types == ([] if cores.groups is None else cores.groups.dtypes), table)
    require("class", has_radii == ("radius" in names), table)
    require("coordinateColumns", cores.columns == [n for n in names if n[0] == "x"], table)
    require("timeEps", (cores.time_eps is not None) == ("time" in names), table)
    require("numCores", cores.count == statistics.non_null_count, f"the nulls in {table}")
    require("dimensions", set(statistics.dimension_range) <= {cores.dimensions, None}, table)
    require("nextId", metadata["nextId"] >= statistics.id_limit, table)
    # For unverified labels whose ids have gaps, `fromLabelled` counts up to the largest id.
    cluster_counts = (statistics.cluster_count, statistics.id_limit)
    require("numClusters", metadata["numClusters"] in cluster_counts, table)
    if "digest" in metadata:
        is_unchanged = metadata["digest"] == compute_digest(metadata, checksums)
        require("digest", is_unchanged, f"the other values or {table}")
