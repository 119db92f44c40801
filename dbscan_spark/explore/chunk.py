"""Labelled rows in NumPy, grouped by cluster: the input of summaries and plots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dbscan_spark.errors import DataError
from dbscan_spark.explore.segments import Segments
from dbscan_spark.geometry_checks import get_axis_name
from dbscan_spark.metrics import describe_invalid_causes

NOISE, UNLABELLED = -1, -2


@dataclass(frozen=True)
class Chunk:
    """Rows sorted by cluster. `clusters` has one id per segment."""

    clusters: np.ndarray
    segments: Segments
    points: np.ndarray  # (n, dimensions)
    weights: np.ndarray
    is_core: np.ndarray
    is_invalid: np.ndarray


def make_chunk(
    labels: np.ndarray,
    points: np.ndarray,
    weights: np.ndarray | None,
    is_core: np.ndarray,
    is_invalid: np.ndarray,
) -> Chunk:
    """Sort one or more rows by their label."""
    labels, order = _sort_labels(labels)
    offsets = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1], [True]]))
    return Chunk(
        clusters=labels[offsets[:-1]],
        segments=Segments(offsets),
        points=points.take(order, axis=0),
        weights=np.ones(len(order)) if weights is None else weights.take(order),
        is_core=is_core.take(order),
        is_invalid=is_invalid.take(order),
    )


def _sort_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted int64 `labels`, which are at least UNLABELLED, and the row of each."""
    row_bits = len(labels).bit_length()
    if labels.max() >> (62 - row_bits) > 0:
        order = labels.argsort()
        return labels.take(order), order
    keys = labels << row_bits | np.arange(len(labels))  # `sort` is far faster than `argsort`
    keys.sort()
    return keys >> row_bits, keys & ((1 << row_bits) - 1)


def is_latitude_first(metric: str, names: Sequence[str]) -> bool:
    """Return whether two coordinates must be swapped to get the (x, y) order of a map."""
    return metric == "haversine" or list(map(get_axis_name, names)) == ["latitude", "longitude"]


def make_invalid_labels_error(
    row_count: int, metric: str, has_weight: bool, has_time: bool
) -> DataError:
    """Invalid rows have a label, which means that other columns were clustered."""
    causes = describe_invalid_causes(metric, has_weight, has_time)
    return DataError(
        f"{row_count:,} labelled {'row has' if row_count == 1 else 'rows have'} {causes}; pass the "
        "columns and metric that were passed to dbscan"
    )
