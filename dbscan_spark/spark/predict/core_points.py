"""The core points of a clustering, which new rows are scored against."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
lazy from pyspark import Broadcast

from dbscan_spark.errors import ParameterError
from dbscan_spark.metrics import Space
from dbscan_spark.spark.features.crs import parse_crs
from dbscan_spark.spark.features.features import Features, read_features
from dbscan_spark.spark.features.group_key import has_collation
from dbscan_spark.spark.features.points import read_points, select_points
from dbscan_spark.spark.runtime.session import get_spark_context
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import NOISE
from dbscan_spark.tiling.messages import ModelCores
from dbscan_spark.times import MICROSECONDS_PER_SECOND, get_time_radius

_GROUP_BYTES = 64


class InlineCores(NamedTuple):
    """Stands in for a broadcast variable on Spark Connect, and is pickled with each task."""

    value: list[ModelCores]


type SharedCores = Broadcast[list[ModelCores]] | InlineCores  # at most one batch


@dataclass
class CorePoints:
    """`points` has `cluster`, the `columns`, any `time`, and any group keys as key0, key1, ...

    The core points of clusters under `min_cluster_size` are included as cluster -1, because a row
    whose nearest core is one of them is noise. `groups` has the keys of every group in training.
    """

    points: DataFrame
    groups: DataFrame | None
    count: int
    group_count: int
    columns: list[str]  # of doubles, or one of arrays
    dimensions: int
    metric: str
    eps: float
    time_eps: float | None
    time_is_timestamp: bool
    crs: str | None = None  # its definition, if the training rows had one

    @property
    def config(self) -> ClusteringConfig:
        ticks_per_second = MICROSECONDS_PER_SECOND if self.time_is_timestamp else None
        time_radius = get_time_radius(self.time_eps, ticks_per_second)
        return ClusteringConfig(Space.from_metric(self.metric, self.eps, time_radius))

    @property
    def row_count(self) -> int:
        return self.count + self.group_count

    @property
    def memory_bytes(self) -> int:
        """About what they take in a worker."""
        value_count = self.dimensions + (self.time_eps is not None) + 1
        return self.row_count * (8 * value_count + _GROUP_BYTES * (self.groups is not None))

    @cached_property
    def time_range(self) -> tuple[float, float] | None:
        """The earliest and the latest time, if there are any. Takes one Spark job."""
        if self.time_eps is None or not self.count:
            return None
        earliest, latest = self.points.agg(F.min("time"), F.max("time")).collect()[0]
        return earliest, latest

    @cached_property
    def broadcast(self) -> SharedCores:
        """All of `select_cores`. Takes one Spark job, and a worker then loads them only once."""
        table = self.select_cores().drop("group_hash").toArrow().combine_chunks()
        cores = [read_cores(batch, self.dimensions) for batch in table.to_batches() if len(batch)]
        context = get_spark_context(self.points.sparkSession)
        return InlineCores(cores) if context is None else context.broadcast(cores)

    def select_cores(self) -> DataFrame:
        """Return the point columns and `cluster`, and a marker row for each group."""
        rows = self.points
        if self.groups is not None:
            rows = rows.unionByName(self.groups, allowMissingColumns=True)
        features = self.align_time(self.read(rows))
        return select_points(
            features, cluster=F.coalesce(features.get_column("cluster"), F.lit(NOISE))
        )

    def read(self, rows: DataFrame) -> Features:
        """Return the features of any rows that have the columns of `points`."""
        features = read_features(
            rows,
            self.columns,
            metric=self.metric,
            by=None if self.groups is None else self.groups.columns,
            time=None if self.time_eps is None else "time",
        )
        return replace(
            features, dimensions=self.dimensions, time_is_timestamp=self.time_is_timestamp
        )

    def align_time(self, features: Features) -> Features:
        """Give `features` the time origin of these core points."""
        earliest, latest = self.time_range or (0, 0)
        is_integer = isinstance(earliest, int) and isinstance(latest, int)
        return features.center_time(int(earliest), int(latest)) if is_integer else features

    def check_comparable(self, features: Features) -> None:
        """Reject features that cannot be measured against these core points. Starts no job."""

        def compare(subject: str, expected: object, actual: object) -> None:
            if expected != actual:
                raise ParameterError(f"{subject}: the model has {expected}, but got {actual}")

        def describe_time(has_time: bool, is_timestamp: bool) -> str:
            return "none" if not has_time else "a timestamp or date" if is_timestamp else "a number"

        compare("metric", self.metric, features.metric)
        # Under haversine every CRS has been read as degrees.
        crs = parse_crs(self.crs) if self.crs and self.metric != "haversine" else None
        if crs and features.crs and not crs.is_equivalent(features.crs):
            raise ParameterError(
                f"the model's CRS is {crs.name}, but the rows' is {features.crs.name}; "
                "reproject the rows"
            )
        compare("number of coordinates", self.dimensions, features.dimensions or self.dimensions)
        compare(
            "time column",
            describe_time(self.time_eps is not None, self.time_is_timestamp),
            describe_time(features.time is not None, features.time_is_timestamp),
        )
        saved_types = [] if self.groups is None else [f.dataType for f in self.groups.schema]
        compare("number of group columns", len(saved_types), len(features.keys))
        for name, *types in zip(features.keys, saved_types, get_key_types(features), strict=True):
            # Groups are compared as strings, which are equal for 7 and "7" but not for 7.0.
            are_compatible = all(isinstance(t, T.IntegralType | T.StringType) for t in types)
            if not are_compatible and not isinstance(types[1], T.NullType):
                compare(f"type of {name!r}", *(t.simpleString() for t in types))


def read_cores(batch: pa.RecordBatch, dimensions: int) -> ModelCores:
    """Read a batch of `CorePoints.select_cores`."""
    points = read_points(batch, dimensions)
    return ModelCores.select(points, slice(None), cluster=batch["cluster"].to_numpy())


def get_model_columns(features: Features) -> dict[str, Column]:
    """Return the coordinates and any time, under their names in `CorePoints.points`."""
    columns = {f"x{axis}": column for axis, column in enumerate(features.get_coordinate_columns())}
    return columns | ({} if features.raw_time is None else {"time": features.raw_time})


def get_key_types(features: Features) -> list[T.DataType]:
    if not features.keys:
        return []
    fields = features.rows.select(*features.keys.values()).schema
    for name, field in zip(features.keys, fields, strict=True):
        # Only within one DataFrame can `encode_group_key` tell which strings a collation equates.
        if has_collation(field.dataType):
            raise ParameterError(
                f"a model cannot keep the collation of group column {name!r}; group by a plain "
                "string, such as its lower case"
            )
    return [field.dataType for field in fields]
