"""Read a result of `dbscan` as NumPy chunks that are grouped by cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.errors import ParameterError
from dbscan_spark.explore.chunk import (
    NOISE,
    UNLABELLED,
    Chunk,
    is_latitude_first,
    make_chunk,
    make_invalid_labels_error,
)
from dbscan_spark.explore.coordinates import (
    combine_batches,
    read_coordinates,
    select_coordinates,
    tune_batches,
)
from dbscan_spark.geometry_checks import is_northing_first
from dbscan_spark.spark.features.columns import ColumnOrName, ColumnsOrNames, resolve_column
from dbscan_spark.spark.features.features import Features, read_features
from dbscan_spark.spark.runtime.udf import map_batches

_MAX_DRIVER_SEGMENTS = 200_000
_MAX_DRIVER_BYTES = 32 * 2**20


class SegmentEncoder(NamedTuple):
    """Maps a chunk to one row for each cluster in it: `cluster`, its totals, and its points."""

    encode: Callable[[Chunk], dict[str, Any]]
    total_types: dict[str, str]  # the SQL type of each column of totals
    total_bytes: int  # of those columns in one row
    points_name: str  # the binary column


class CachedSegments(NamedTuple):
    """The output of one or more `SegmentEncoder`s."""

    rows: DataFrame
    totals: pa.Table | None  # `cluster` and the totals of every row, if they fit on the driver


@dataclass(frozen=True)
class LabelledRows:
    """Expressions over `features.rows` for a result of `dbscan`."""

    features: Features
    cluster: Column  # long: an id, NOISE or UNLABELLED
    is_core: Column

    @property
    def is_latitude_first(self) -> bool:
        """Whether the two coordinates must be swapped to get the (x, y) order of a map."""
        features = self.features
        if features.crs and is_northing_first(features.columns):
            return True
        return is_latitude_first(features.metric, features.columns)

    @contextmanager
    def cache_segments(
        self, *encoders: SegmentEncoder, members_only: bool = False
    ) -> Iterator[CachedSegments]:
        """Apply all `encoders` in one pass over the rows, and cache their output.

        A lost block can be recomputed safely, because the labels are already materialized.
        """
        features, dimensions = self.features, self.features.dimensions
        # One column holds both flags, since each Arrow column has a cost per row. Null is invalid.
        columns = {"cluster": self.cluster, "is_core": F.when(features.is_valid(), self.is_core)}
        columns |= select_coordinates(features)
        if features.weight is not None:
            columns["weight"] = features.weight
        rows = features.rows.select(*(column.alias(name) for name, column in columns.items()))
        rows = rows.where("cluster >= 0") if members_only else rows
        total_types = {"cluster": "long"} | {
            n: t for e in encoders for n, t in e.total_types.items()
        }
        types = total_types | {encoder.points_name: "binary" for encoder in encoders}

        def map_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in combine_batches(batches):
                chunk = _read_chunk(batch, dimensions)
                with np.errstate(invalid="ignore"):  # the driver reports invalid rows
                    encoded = {n: v for each in encoders for n, v in each.encode(chunk).items()}
                yield pa.record_batch({name: encoded[name] for name in types})

        schema = ", ".join(f"{name} {sql_type}" for name, sql_type in types.items())
        total_bytes = sum(encoder.total_bytes for encoder in encoders)
        max_rows = min(_MAX_DRIVER_SEGMENTS, _MAX_DRIVER_BYTES // total_bytes)
        cached = map_batches(rows, map_partition, schema).persist()
        try:
            # Later jobs send large binary values to Python, so they keep the byte limit.
            with tune_batches(rows, dimensions):
                totals = cached.selectExpr(*total_types).limit(max_rows + 1).toArrow()
            yield CachedSegments(cached, totals if len(totals) <= max_rows else None)
        finally:
            cached.unpersist()

    def validate_invalid_count(self, invalid_count: int | None) -> None:
        """Raise if invalid rows have a label, which means that other columns were clustered."""
        if invalid_count:
            features = self.features
            has_weight, has_time = features.weight is not None, features.time is not None
            raise make_invalid_labels_error(invalid_count, features.metric, has_weight, has_time)


def read_labelled(
    labelled: DataFrame,
    columns: ColumnsOrNames,
    *,
    metric: str | None,
    weight: ColumnOrName | None = None,
    by: ColumnsOrNames | None = None,
    time: ColumnOrName | None = None,
    cluster_col: str,
    point_type_col: str | None,
) -> LabelledRows:
    """Resolve and validate the columns. `summarize` documents the parameters."""
    features = read_features(labelled, columns, metric=metric, weight=weight, by=by, time=time)
    cluster, data_type = resolve_column(features.rows, features.names, cluster_col, "cluster_col")
    if not isinstance(data_type, T.IntegralType):
        raise ParameterError(
            f"cluster_col: column {cluster_col!r} is {data_type.simpleString()}, not an integer; "
            "pass the column that holds the cluster ids"
        )
    is_core = cluster >= 0  # a result of `hdbscan` has no point types, and no border points
    is_hdbscan = "core_distance" in features.names and "point_type" not in features.names
    if point_type_col is not None and not (is_hdbscan and point_type_col == "point_type"):
        column, _ = resolve_column(features.rows, features.names, point_type_col, "point_type_col")
        is_core = column.cast("string") == "core"
    return LabelledRows(
        features if features.dimensions else features.infer_dimensions()[0],
        F.when(cluster >= 0, cluster.cast("long")).when(cluster < 0, NOISE).otherwise(UNLABELLED),
        is_core.eqNullSafe(True),
    )


def _read_chunk(batch: pa.RecordBatch, dimensions: int) -> Chunk:
    has_weight = "weight" in batch.schema.names
    return make_chunk(
        batch["cluster"].to_numpy(),
        read_coordinates(batch, dimensions),
        batch["weight"].to_numpy(zero_copy_only=False) if has_weight else None,
        is_core=batch["is_core"].fill_null(False).to_numpy(zero_copy_only=False),
        is_invalid=batch["is_core"].is_null().to_numpy(zero_copy_only=False),
    )
