"""A subset of the points, in a form that SIMD lanes and a traversal can test.

*Marks* are (point_count + MAX_LANES,) int32 values, negative for the points outside the subset.
"""

import numpy as np

from dbscan_spark.kernel.compiler import inline, kernel
from dbscan_spark.kernel.kd_tree import Index
from dbscan_spark.kernel.simd import (
    MAX_LANES,
    find_first_lane,
    find_other_label_lanes,
    get_lane_count,
    make_lane_mask,
)
from dbscan_spark.kernel.traversal import get_point_range


def mark_points(mask: np.ndarray) -> np.ndarray:
    """Return marks that are 0 where the (point_count,) bool `mask` is set, and else -1."""
    marks = np.empty(len(mask) + MAX_LANES, np.int32)
    np.subtract(mask.view(np.int8), 1, out=marks[: len(mask)])
    marks[len(mask) :] = -1
    return marks


def find_first_marked(index: Index, marks: np.ndarray) -> np.ndarray:
    """Return each node's first marked point or -1, as (node_count,) int32."""
    first_marked = np.empty(len(index.next_node), np.int32)
    _find_first_marked(index, marks, first_marked)
    return first_marked


@inline
def find_marked_lanes(index: Index, marks: np.ndarray, offset: int, end: int) -> int:
    """Return the lanes of points `offset` to `end` that are marked."""
    return make_lane_mask(index, end - offset) & find_other_label_lanes(index, marks, offset, -1)


@kernel
def _find_first_marked(index: Index, marks: np.ndarray, first_marked: np.ndarray) -> None:
    for node in range(len(first_marked)):
        offset, end = get_point_range(index, node)
        lane_mask = find_marked_lanes(index, marks, offset, end)
        while (lane_mask == 0) & (offset + get_lane_count(index) < end):
            offset += get_lane_count(index)
            lane_mask = find_marked_lanes(index, marks, offset, end)
        first_marked[node] = offset + find_first_lane(lane_mask) if lane_mask else -1
