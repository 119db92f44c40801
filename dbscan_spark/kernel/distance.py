"""The neighbour predicate, and the bounds that let a search avoid it.

An `rdist` (reduced distance) is a distance between projected points, before any square root. One
above `index.reject_threshold` rejects a pair, one up to `index.accept_threshold` accepts it, and
`compute_distance` decides the rest.
"""

import math
from typing import Any

from dbscan_spark.kernel.compiler import float64, inline
from dbscan_spark.kernel.simd import compare_lane_rdists, find_first_lane


@inline
def count_spatial_axes(index: Any) -> int:
    return len(index.static_axes) or index.columns.shape[0] - len(index.static_has_time)


@inline
def accumulate_rdist(index: Any, rdist: float, difference: float) -> float:
    """Return `rdist` after adding the coordinate `difference` of one more axis."""
    if len(index.static_norm) == 2:
        return rdist + difference * difference
    if len(index.static_norm) == 1:
        return rdist + abs(difference)
    return max(rdist, abs(difference))


@inline
def compute_distance(index: Any, point: int, other_point: int) -> float:
    """Return the float64 distance that defines neighbours, between two point indices."""
    rdist = 0.0
    for axis in range(count_spatial_axes(index)):
        if len(index.static_axes):  # the same values, without a cache miss
            difference = index.columns[axis, point] - index.columns[axis, other_point]
        else:
            difference = (
                index.positions[index.point_to_row[point], axis]
                - index.positions[index.point_to_row[other_point], axis]
            )
        rdist = accumulate_rdist(index, rdist, difference)
    return math.sqrt(rdist) if len(index.static_norm) == 2 else rdist


@inline
def get_rdist_bound(index: Any, distance: float) -> float:
    """Return an upper bound on the rdist of any pair within `distance`."""
    projected = distance * index.projection_scale * (1 + 1e-15) + index.error_bound
    return min(index.reject_threshold, accumulate_rdist(index, 0.0, projected))


@inline
def find_neighbor_lanes(index: Any, point: int, offset: int, lane_mask: int) -> int:
    """Return the lanes of `lane_mask`, counted from `offset`, that are neighbours of `point`."""
    candidate_mask, accepted_mask = compare_lane_rdists(
        index, point, offset, index.reject_threshold
    )
    neighbor_mask = accepted_mask & lane_mask
    if not len(index.static_axes):  # with static axes the projection is the identity
        uncertain_mask = candidate_mask & ~accepted_mask & lane_mask
        while uncertain_mask:
            lane = find_first_lane(uncertain_mask)
            uncertain_mask &= uncertain_mask - 1
            if compute_distance(index, point, offset + lane) <= index.radius:
                neighbor_mask |= 1 << lane
    return neighbor_mask


@inline
def are_boxes_separated(index: Any, a: int, b: int) -> bool:
    """Return whether the bounding boxes prove that nodes `a` and `b` hold no neighbour pair."""
    lower, upper, axis_count = index.lower_bounds, index.upper_bounds, count_spatial_axes(index)
    rdist = 0.0
    for axis in range(axis_count):
        gap = max(lower[a, axis] - upper[b, axis], lower[b, axis] - upper[a, axis], 0.0)
        rdist = accumulate_rdist(index, rdist, gap)
        if not len(index.static_axes) and rdist > index.reject_threshold:
            return True
    if len(index.static_has_time):
        time_gap = max(
            lower[a, axis_count] - upper[b, axis_count], lower[b, axis_count] - upper[a, axis_count]
        )
        if time_gap > index.time_radius:
            return True
    return rdist > index.reject_threshold


@inline
def are_points_separated(index: Any, a: tuple[int, int, int], b: tuple[int, int, int]) -> bool:
    """Return whether one pass over two (node, begin, end) proves that they hold no neighbor pair.

    For points p and q in boxes with centers c and d, under the Euclidean norm

        rdist(p, q) = rdist(p, d) + rdist(q, c) - rdist(c, d) - 2 (p - c) . (q - d)

    Only the last term depends on both points, and the product of the boxes' sizes bounds it. The
    error of `are_boxes_separated` is their sum, which leaves many more pairs of nodes undecided
    along two curves just over eps apart. Under the Manhattan norm, the last term is 0 on an axis
    where the boxes do not overlap. Under the maximum norm the boxes suffice.
    """
    if not len(index.static_norm):
        return False
    correction = 0.0
    for axis in range(count_spatial_axes(index)):
        center, half_width = _get_box_interval(index, a[0], axis)
        other_center, other_half_width = _get_box_interval(index, b[0], axis)
        correction = accumulate_rdist(index, correction, center - other_center)
        if len(index.static_norm) == 2:
            correction += 2 * half_width * other_half_width
        elif abs(center - other_center) < (half_width + other_half_width) * (1 + 2.0**-50):
            correction += 2 * min(half_width, other_half_width)
    total = _find_min_center_rdist(index, a, b[0]) + _find_min_center_rdist(index, b, a[0])
    # This covers the rounding here and in the predicate. An overflow gives NaN, and so False.
    error_bound = (total + correction) * (count_spatial_axes(index) + 4) * 2.0**-51
    return total - correction - error_bound > index.reject_threshold


@inline
def _get_box_interval(index: Any, node: int, axis: int) -> tuple[float, float]:
    """Return the float64 center and half width of a node's box on `axis`."""
    low = float64(index.lower_bounds[node, axis])
    high = float64(index.upper_bounds[node, axis])
    center = low / 2 + high / 2
    return center, max(center - low, high - center)


@inline
def _find_min_center_rdist(index: Any, points: tuple[int, int, int], node: int) -> float:
    """Return the least rdist from `points`, as (node, begin, end), to the center of `node`."""
    min_rdist = math.inf
    for point in range(points[1], points[2]):
        rdist = 0.0
        for axis in range(count_spatial_axes(index)):
            center = _get_box_interval(index, node, axis)[0]
            rdist = accumulate_rdist(index, rdist, index.columns[axis, point] - center)
        min_rdist = min(min_rdist, rdist)
    return min_rdist


@inline
def compute_box_rdist_range(index: Any, point: int, node: int) -> tuple[float, float]:
    """Return the minimum and maximum rdist to a node's box; inf if beyond `time_radius`."""
    lower, upper, axis_count = index.lower_bounds, index.upper_bounds, count_spatial_axes(index)
    min_rdist = max_rdist = 0.0
    for axis in range(axis_count):
        below = lower[node, axis] - index.columns[axis, point]
        above = index.columns[axis, point] - upper[node, axis]
        min_rdist = accumulate_rdist(index, min_rdist, max(below, above, 0.0))
        max_rdist = accumulate_rdist(index, max_rdist, min(below, above))
    if len(index.static_has_time):
        below = lower[node, axis_count] - index.columns[axis_count, point]
        above = index.columns[axis_count, point] - upper[node, axis_count]
        if max(below, above) > index.time_radius:
            min_rdist = math.inf
        if -min(below, above) > index.time_radius:
            max_rdist = math.inf
    return min_rdist, max_rdist
