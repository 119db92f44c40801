"""Sum the weights of each point's neighbours, stopping at the core threshold."""

from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.compiler import inline, int64, kernel, pass_as_struct
from dbscan_spark.kernel.distance import compute_box_rdist_range, find_neighbor_lanes
from dbscan_spark.kernel.kd_tree import DENSE_BLOCK, SPARSE_BLOCK, Index
from dbscan_spark.kernel.simd import (
    MAX_LANES,
    count_lanes,
    find_first_lane,
    get_lane_count,
    make_lane_mask,
    sum_lanes,
)
from dbscan_spark.kernel.traversal import (
    NO_NODE,
    find_cell,
    find_lanes_near_node,
    find_next_range,
    find_row_nodes,
    get_point_range,
    is_leaf,
    run_on_all_nodes,
)

_MIN_SUBTREE_POINTS = 48  # scanning fewer points is faster than traversing their subtree


@pass_as_struct
class _Weights(NamedTuple):
    by_point: np.ndarray  # (point_count + MAX_LANES,) float64, or empty if the weight is uniform
    by_node: np.ndarray  # (node_count,) float64: the total of each subtree
    uniform_weight: float  # 0 unless all weights are equal, in which case sums become counts


def sum_neighbor_weights(
    index: Index,
    weight: np.ndarray,
    threshold: float,
    query_mask: np.ndarray | None = None,
    threads: int = 1,
) -> np.ndarray:
    """Return the total neighbour weight of each point, as (point_count,) float64.

    A total is exact if it is below `threshold`, and otherwise only known to be at least that.

    Args:
        index: The points.
        weight: (point_count,) float64 fixed-point weights.
        threshold: The fixed-point weight at which a point is core.
        query_mask: (point_count,) bool. Points that it excludes get `threshold`.
        threads: The number of threads.
    """
    total = np.zeros(len(weight)) if query_mask is None else np.where(query_mask, 0.0, threshold)
    is_uniform = weight[0] and (not weight.strides[0] or weight.min() == weight.max())
    padded_weight = np.empty(0) if is_uniform else np.concatenate([weight, np.zeros(MAX_LANES)])
    uniform_weight = float(weight[0]) if is_uniform else 0.0
    weights = _Weights(padded_weight, np.empty(len(index.next_node)), uniform_weight)
    _sum_node_weights(index.node_start, index.next_node, weights)
    run_on_all_nodes(
        _sum_block_neighbors, index, threads, weights, float(threshold), total, step_name="count"
    )
    return total


@kernel
def _sum_node_weights(node_start: np.ndarray, next_node: np.ndarray, weights: _Weights) -> None:
    for node in range(len(next_node) - 1, -1, -1):
        begin, end = node_start[node], node_start[next_node[node]]
        total = 0.0
        if weights.uniform_weight:
            total = (end - begin) * weights.uniform_weight
        elif next_node[node] == node + 1:
            for point in range(begin, end):
                total += weights.by_point[point]
        else:
            total = weights.by_node[node + 1] + weights.by_node[next_node[node + 1]]
        weights.by_node[node] = total


@kernel
def _sum_block_neighbors(
    index: Index,
    first_node: int,
    last_node: int,
    cursors: np.ndarray,
    weights: _Weights,
    threshold: float,
    total: np.ndarray,
) -> None:
    cell = int64(0)
    for block in range(first_node, last_node):
        if index.node_type[block] < SPARSE_BLOCK:
            continue
        begin, end = get_point_range(index, block)
        all_core = (index.node_type[block] == DENSE_BLOCK) & (weights.by_node[block] >= threshold)
        unresolved_count = 0
        for point in range(begin, end):
            total[point] = threshold if all_core else total[point]
            unresolved_count += total[point] < threshold
        cell = find_cell(index, block, cell)
        for row in range(len(cursors)):
            if not unresolved_count:
                break
            node, end_node = find_row_nodes(index, block, cell, row, cursors, np.bool_(False))
            while unresolved_count and node < end_node:
                node, other_node, first, last = find_next_range(index, block, node, end_node)
                if other_node != NO_NODE and not weights.by_node[other_node]:
                    continue
                use_subtree = (
                    last - first > _MIN_SUBTREE_POINTS
                    and other_node != NO_NODE
                    and index.node_type[other_node] == DENSE_BLOCK
                )
                for offset in range(begin, end, get_lane_count(index)):
                    candidate_mask = find_lanes_near_node(index, offset, end, other_node)
                    while candidate_mask:
                        point = offset + find_first_lane(candidate_mask)
                        candidate_mask &= candidate_mask - 1
                        if total[point] >= threshold:
                            continue
                        if use_subtree:
                            remaining_weight = threshold - total[point]
                            total[point] += _sum_subtree_neighbors(
                                index, point, other_node, weights, remaining_weight
                            )
                        else:
                            total[point] += _sum_range_neighbors(index, point, first, last, weights)
                        unresolved_count -= total[point] >= threshold


@inline
def _sum_range_neighbors(
    index: Index, point: int, offset: int, last: int, weights: _Weights
) -> float:
    """Return the weight of the neighbours of `point` among points `offset` to `last`."""
    total, count = 0.0, 0
    while offset < last:
        neighbor_mask = find_neighbor_lanes(
            index, point, offset, make_lane_mask(index, last - offset)
        )
        if weights.uniform_weight:
            count += count_lanes(neighbor_mask)
        elif len(index.static_axes) or neighbor_mask:
            total += sum_lanes(index, weights.by_point, offset, neighbor_mask)
        offset += get_lane_count(index)
    return total + count * weights.uniform_weight


@inline
def _sum_subtree_neighbors(
    index: Index, point: int, node: int, weights: _Weights, remaining_weight: float
) -> float:
    """Return the weight of the neighbours under `node`, stopping at `remaining_weight`."""
    total, end_node = 0.0, index.next_node[node]
    while node < end_node and total < remaining_weight:
        min_rdist, max_rdist = compute_box_rdist_range(index, point, node)
        if max_rdist <= index.accept_threshold:
            total += weights.by_node[node]
        elif min_rdist <= index.reject_threshold and weights.by_node[node]:
            if not is_leaf(index, node):
                node += 1
                continue
            first, last = get_point_range(index, node)
            total += _sum_range_neighbors(index, point, first, last, weights)
        node = int64(index.next_node[node])
    return total
