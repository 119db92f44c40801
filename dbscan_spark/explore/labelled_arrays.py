"""Read points in memory, and their labels, for summaries and plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dbscan_spark.array_input import (
    check_length,
    get_column_names,
    read_numbers,
    read_points,
    select_columns,
    select_inputs,
    to_series,
)
from dbscan_spark.errors import ParameterError
from dbscan_spark.explore.chunk import (
    NOISE,
    UNLABELLED,
    Chunk,
    is_latitude_first,
    make_chunk,
    make_invalid_labels_error,
)
from dbscan_spark.explore.longitudes import wrap_longitudes
from dbscan_spark.metrics import Space
from dbscan_spark.params import check_metric
from dbscan_spark.tiling.config import ClusteringConfig


@dataclass(frozen=True)
class LabelledArrays:
    """One entry for each row. Labelled rows are valid."""

    metric: str
    names: list[str]  # of the coordinates; empty for an array or a column of lists
    points: np.ndarray
    labels: np.ndarray  # an id, NOISE or UNLABELLED
    is_core: np.ndarray
    weights: np.ndarray | None
    keys: dict[str, pd.Series]
    times: pd.Series | None

    @property
    def dimensions(self) -> int:
        return self.points.shape[1]

    @property
    def is_latitude_first(self) -> bool:
        return is_latitude_first(self.metric, self.names)

    def select_chunk(self, min_label: int) -> Chunk | None:
        """Return the rows with a label of `min_label` or more, or None if there are none."""
        if not len(rows := np.flatnonzero(self.labels >= min_label)):
            return None
        weights = None if self.weights is None else self.weights.take(rows)
        points, is_core = self.points.take(rows, axis=0), self.is_core.take(rows)
        return make_chunk(self.labels[rows], points, weights, is_core, np.zeros(len(rows), bool))


def read_labelled_arrays(
    table: Any,
    columns: str | Sequence[str] | None,
    labels: Any,
    *,
    metric: str | None,
    weight: Any = None,
    by: Any = None,
    time: Any = None,
    cluster_col: str,
    point_type_col: str | None,
) -> LabelledArrays:
    """Resolve and validate the arguments, which `summarize` documents."""
    metric, is_core, table_names = check_metric(metric), None, get_column_names(table)
    if labels is None:
        if columns is None or not table_names:
            raise ParameterError(
                "pass labels, the result of dbscan_array or hdbscan_array; or a table with a "
                f"{cluster_col!r} column, and its coordinate columns"
            )
        labels = select_columns(table, cluster_col, "cluster_col")
        is_absent = point_type_col == "point_type" and point_type_col not in table_names
        if point_type_col is not None and not is_absent:
            point_types = to_series(select_columns(table, point_type_col, "point_type_col"))
            is_core = point_types.isin(["core"]).to_numpy()
    elif isinstance(labels, tuple) and len(labels) and np.ndim(labels[0]):
        labels, is_core = labels[0], None if hasattr(labels, "labels") else labels[1]

    selected, row_values = select_inputs(table, columns, weight=weight, time=time)
    inputs, _ = read_points(selected, metric, **row_values)
    labels = check_length("labels", read_numbers("labels", labels), len(inputs))
    if labels.dtype.kind not in "iu":  # a missing label makes them floats
        labels = np.nan_to_num(labels, nan=UNLABELLED)
        if (is_fractional := labels % 1 != 0).any():
            raise ParameterError(f"labels must be integers, got {labels[is_fractional][0]}")
    labels = np.maximum(labels.astype(np.int64), UNLABELLED)
    is_core = labels >= 0 if is_core is None else np.asarray(is_core, bool)

    space = Space.from_metric(metric, 1, None if time is None else 0)
    is_valid = ClusteringConfig(space).find_valid(inputs)
    if invalid_count := int(np.sum(~is_valid & (labels >= NOISE))):
        raise make_invalid_labels_error(invalid_count, metric, weight is not None, space.has_time)
    points = inputs.coordinates[:, : inputs.coordinates.shape[1] - space.has_time]
    if metric == "haversine":
        points = np.column_stack([points[:, 0], wrap_longitudes(points[:, 1])])
    names = get_column_names(selected)
    return LabelledArrays(
        metric=metric,
        names=names if len(names) == points.shape[1] else [],
        points=points,
        labels=labels,
        is_core=check_length("the core mask in labels", is_core, len(inputs)),
        weights=inputs.weight,
        keys={
            name: check_length("by", to_series(values), len(inputs))
            for name, values in _select_keys(table, by, len(inputs)).items()
        },
        times=None if time is None else to_series(row_values["time"]),
    )


def _select_keys(table: Any, by: Any, row_count: int) -> dict[str, Any]:
    """`by` is None, one or more column names, or one key for each row."""
    if isinstance(by, list | tuple) and len(by) != row_count and get_column_names(table):
        return {name: select_columns(table, name, "by") for name in by}
    if isinstance(by, str):
        return {by: select_columns(table, by, "by")}
    return {} if by is None else {str(getattr(by, "name", None) or "group"): by}
