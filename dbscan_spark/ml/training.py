"""Verify the result of a clustering, and extract the points that its model holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.api import dbscan
from dbscan_spark.errors import DataError
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.hdbscan_api import hdbscan
from dbscan_spark.hierarchy.rounding import get_rounding_error
from dbscan_spark.ml.metadata import FittedState
from dbscan_spark.ml.radii import get_search_eps
from dbscan_spark.spark.features.features import read_features
from dbscan_spark.spark.predict.core_points import CorePoints, get_key_types, get_model_columns
from dbscan_spark.spark.runtime.materialize import Materializer


class TrainingRows(ABC):
    """The result of a clustering function. `options` holds its validated keyword arguments."""

    _cluster_rows: ClassVar[Callable[..., DataFrame]]
    _LABEL: ClassVar[tuple[str, str]]  # the name and type of the result column besides `cluster`
    MEMBER_CONDITION: ClassVar[str]  # selects the rows of clusters that the model holds

    def __init__(
        self,
        labelled: DataFrame,
        columns: str | Sequence[str],
        options: dict[str, Any],
        execution: ExecutionConfig | None,
    ) -> None:
        self.labelled, self.columns, self.execution = labelled, columns, execution
        names = {name: options.get(name) for name in ("metric", "weight", "by", "time")}
        self.features = read_features(labelled, columns, **names)
        self.options: dict[str, Any] = options | {"metric": str(self.features.metric)}
        for name in options.keys() & {"eps", "cluster_selection_epsilon"}:  # to the CRS's unit
            self.options[name] = self.features.convert_length(options[name], name)
        self._key_names = [f"key{index}" for index in range(len(self.features.keys))]

    def infer_dimensions(self, previous: CorePoints | None) -> None:
        """Call before `rows`. An array column of nulls takes the dimensions of `previous`."""
        features = self.features
        if features.scalars:
            return
        if previous is not None and features.rows.where(features.vector.isNotNull()).isEmpty():
            self.features = replace(features, dimensions=previous.dimensions)
        else:
            self.features = features.infer_dimensions()[0]

    @cached_property
    def rows(self) -> DataFrame:
        """The columns of `CorePoints.points`, `weight`, and the `_LABEL` column."""
        features, (label_name, label_type) = self.features, self._LABEL
        columns = {"cluster": features.get_column(self.options["cluster_col"]).try_cast("bigint")}
        columns |= get_model_columns(features)
        keys = zip(self._key_names, features.keys.values(), get_key_types(features), strict=True)
        for name, key, data_type in keys:
            columns[name] = key.cast("string") if isinstance(data_type, T.NullType) else key
        columns["weight"] = F.lit(1.0) if features.weight is None else features.weight
        columns[label_name] = features.get_column(self.options[f"{label_name}_col"]).cast(
            label_type
        )
        return features.rows.select(*(column.alias(name) for name, column in columns.items()))

    def verify_labels(self) -> None:
        """Raise DataError unless the clustering function gives every row the labels that it has."""
        label, function = self._LABEL[0], type(self)._cluster_rows.__name__
        is_equal = f"cluster <=> expected_cluster AND {label} <=> expected_label"
        example = F.first(F.struct("cluster", label, "expected_cluster", "expected_label"))
        differences = self._recluster(self.rows).where(f"NOT ({is_equal})")
        count, labels = differences.agg(F.count("*"), example).head(1)[0]
        if count:
            size_name = "eps" if "eps" in self.options else "min_cluster_size"
            raise DataError(
                f"labelled is not the result of {function} with {size_name}="
                f"{self.options[size_name]}, min_samples={self.options['min_samples']} and the "
                f"other arguments given: the labels of {count:,} of its rows differ, for example "
                f"{labels[:2]} where {function} gives {labels[2:]}. Pass the unmodified result of "
                f"{function} with the arguments of that call, or use {function.upper()}(...)"
                ".fit(df). The result of transform has no core points"
            )

    def extract_state(self, materializer: Materializer) -> FittedState:
        """Select the model's points and the distinct groups, and count them and the clusters."""
        valid_rows = self.rows.where("cluster IS NOT NULL")
        points, eps = self._select_points(valid_rows, materializer)
        point_count, max_id = points.agg(F.count("*"), F.max("cluster")).collect()[0]
        time_eps = self.options.get("time_eps")
        cores = CorePoints(
            points=points.drop("weight", self._LABEL[0]),
            groups=None,
            count=point_count,
            group_count=0,
            columns=self._get_coordinate_names(),
            dimensions=self.features.dimensions,
            metric=self.options["metric"],
            eps=float(eps),
            time_eps=None if time_eps is None else float(time_eps),
            time_is_timestamp=self.features.time_is_timestamp,
            crs=self.features.crs.definition if self.features.crs else None,
        )
        if self._key_names:
            grouped = replace(cores, groups=valid_rows.select(*self._key_names)).read(valid_rows)
            assert grouped.group is not None
            keys = [column.alias(name) for name, column in grouped.keys.items()]
            groups = grouped.rows.select(*keys, grouped.group.alias("group"))
            groups = groups.dropDuplicates(["group"]).drop("group")
            cores.groups = materializer.retain(materializer.materialize(groups))
            cores.group_count = cores.groups.count()
        cluster_count = 0 if max_id is None else max_id + 1
        return FittedState(cores, cluster_count, next_id=cluster_count)

    @abstractmethod
    def _select_points(
        self, valid_rows: DataFrame, materializer: Materializer
    ) -> tuple[DataFrame, float]:
        """Return the rows that the model holds, and the eps within which they are searched."""

    def _get_coordinate_names(self) -> list[str]:
        return [name for name in self.rows.columns if name.startswith("x")]

    def _recluster(self, rows: DataFrame, **overrides: Any) -> DataFrame:
        """In: a subset of `rows`. Out: those rows plus `expected_cluster` and `expected_label`."""
        options = self.options | {name: name for name in self.options if name.endswith("_col")}
        options |= {name: name for name in ("weight", "time") if options.get(name) is not None}
        options |= {"cluster_col": "expected_cluster", f"{self._LABEL[0]}_col": "expected_label"}
        options |= {"by": self._key_names, "on_invalid": "keep", "execution": self.execution}
        if self.features.time is not None:  # the `time` of `rows` is a number
            options["time_eps"] = self.features.get_time_radius(self.options["time_eps"])
        return type(self)._cluster_rows(rows, self._get_coordinate_names(), **options | overrides)


class DbscanRows(TrainingRows):
    """The model holds the core points."""

    _cluster_rows = dbscan
    _LABEL = ("point_type", "string")
    MEMBER_CONDITION = "point_type = 'core'"

    def _select_points(
        self, valid_rows: DataFrame, materializer: Materializer
    ) -> tuple[DataFrame, float]:
        points = valid_rows.where(self.MEMBER_CONDITION)
        if self.options["min_cluster_size"]:
            # The core points of a cluster under min_cluster_size are labelled noise. None has a
            # retained core point as a neighbour, so they are exactly the cores of the other rows.
            others = valid_rows.where("point_type != 'core'")
            others = self._recluster(others, min_cluster_size=None)
            dropped = others.where("expected_label = 'core'").withColumn("cluster", F.lit(-1))
            points = points.union(dropped.select(*points.columns))
        return points, self.options["eps"]


class HdbscanRows(TrainingRows):
    """The model holds every valid row, with the `radius` of its cluster, or 0 for noise."""

    _cluster_rows = hdbscan
    _LABEL = ("core_distance", "double")
    MEMBER_CONDITION = "cluster >= 0"

    def _select_points(
        self, valid_rows: DataFrame, materializer: Materializer
    ) -> tuple[DataFrame, float]:
        members = valid_rows.where(self.MEMBER_CONDITION)
        distances = members.select("cluster", "core_distance")
        # A core distance of 0 would match no new position. Such a member counts with the distance
        # to the nearest other position in its cluster.
        if not (zero_rows := members.where("core_distance = 0")).isEmpty():
            rows = members.join(zero_rows.select("cluster").distinct(), "cluster", "semi")
            rows = rows.groupBy("cluster", *self._get_coordinate_names()).agg(
                F.min("core_distance").alias("core_distance")
            )
            rows = self._recluster(rows, min_samples=2, weight=None, by="cluster")
            rows = rows.where("core_distance = 0 AND expected_label < double('inf')")
            distances = distances.union(rows.select("cluster", "expected_label"))
        epsilon, metric = self.options["cluster_selection_epsilon"], self.options["metric"]
        min_radius = F.lit(max(float(epsilon), get_rounding_error(metric)))
        radius = F.greatest(F.max("core_distance"), min_radius).alias("radius")
        radii = distances.groupBy("cluster").agg(radius)
        radii = materializer.retain(materializer.materialize(radii))
        points = valid_rows.join(F.broadcast(radii), "cluster", "left")
        return points.withColumn("radius", F.coalesce("radius", F.lit(0.0))), get_search_eps(radii)
