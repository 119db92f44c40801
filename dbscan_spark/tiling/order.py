"""An order of points that does not depend on row order: by coordinates, then by group."""

import numpy as np

from dbscan_spark.kernel.kd_tree import Index
from dbscan_spark.kernel.nearest_core import find_smallest_rows
from dbscan_spark.tiling.batch import Points

_LEXSORT_AXES = 8


def argsort_points(points: Points) -> np.ndarray:
    """Return the rows in ascending order. Later axes are read only for the rows that tie."""
    coordinates = points.coordinates
    order = coordinates[:, 0].argsort()
    tied = _find_ties(coordinates[order, :1])
    if not len(tied):
        return order
    prefixes = coordinates[order[tied], :_LEXSORT_AXES]
    groups = [] if points.group is None else [points.group[order[tied]]]
    codes = [np.unique(group, return_inverse=True)[1] for group in groups]
    ranked = np.lexsort([*codes, *prefixes.T[::-1]])
    order[tied] = order[tied][ranked]
    if coordinates.shape[1] > _LEXSORT_AXES:
        tied = tied[_find_ties(prefixes[ranked])]
        order[tied] = order[tied][make_sort_keys(coordinates[order[tied]]).argsort(kind="stable")]
    return order


def rank_points(points: Points) -> np.ndarray:
    """Return int32 ranks from 0, without gaps, that are equal for equal points."""
    order = argsort_points(points)
    prefixes = points.coordinates[order, :_LEXSORT_AXES]
    differs = (prefixes[1:] != prefixes[:-1]).any(axis=1)
    tied = np.flatnonzero(~differs)
    earlier, later = (Points.select(points, order[rows]) for rows in (tied, tied + 1))
    differs[tied] = (earlier.coordinates != later.coordinates).any(axis=1)
    if points.group is not None:
        differs[tied] |= earlier.group != later.group
    ranks = np.zeros(len(order), np.int32)
    ranks[order[1:]] = differs.cumsum()
    return ranks


def make_sort_keys(coordinates: np.ndarray) -> np.ndarray:
    """Return (n,) strings of 8 d bytes that sort as the (n, d) `coordinates` do."""
    bits = np.add(coordinates, 0.0, dtype=np.float64, order="C").view(np.int64)  # -0.0 becomes 0.0
    bits ^= (bits >> 63) | np.int64(-(2**63))
    return bits.astype(">i8").view(f"S{8 * bits.shape[1]}")[:, 0]


def _find_ties(sorted_keys: np.ndarray) -> np.ndarray:
    """Return the indexes of the rows of (n, k) `sorted_keys` that equal an adjacent row."""
    equals_next = (sorted_keys[1:] == sorted_keys[:-1]).all(axis=1)
    return np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))


def find_representative_rows(index: Index, points: Points) -> np.ndarray:
    """Return, for each point of `index`, its row with the smallest coordinates.

    Rows with different coordinates can share a position, as parallel vectors do under cosine.
    """
    point_count = len(index.point_to_row)
    if index.positions is points.coordinates or point_count == len(points):
        return index.point_to_row
    return find_smallest_rows(points.coordinates, index.row_to_point, point_count)
