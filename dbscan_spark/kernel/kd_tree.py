"""The search structure: sorted grid cells, each the root of a k-d tree.

Points are indexed in tree order, and the rows of a leaf of duplicates share one point index. Nodes
are stored in preorder, so a subtree, or a row of cells, is one range of nodes and one of points.
High-dimensional points have a single cell for each group.
"""

from typing import Any, NamedTuple

import numpy as np

from dbscan_spark.kernel.compiler import as_argument, inline, int64, kernel, pass_as_struct
from dbscan_spark.kernel.distance import accumulate_rdist, count_spatial_axes
from dbscan_spark.kernel.grid import MAX_GRID_DIMENSIONS, sort_into_cells
from dbscan_spark.kernel.projection import Projection, project_positions
from dbscan_spark.kernel.simd import MAX_LANES, compute_axis_range
from dbscan_spark.metrics import Space

# Node types. Each point is in exactly one block: a SPARSE_BLOCK or a DENSE_BLOCK node.
ABOVE_BLOCKS = 0
INSIDE_BLOCK = 1  # a descendant of a dense block
SPARSE_BLOCK = 2  # a leaf whose points may not all be neighbours
DENSE_BLOCK = 3  # a highest node whose points are all neighbours of each other

_SPARSE_LEAF_SIZE = 16
_DENSE_LEAF_SIZE = 256
_HIGH_DIMENSIONAL_LEAF_SIZE = 64  # at most 64: `links` holds a sparse leaf in one bitmask
_NO_CELL = 2**62


@pass_as_struct
class Index(NamedTuple):
    positions: np.ndarray  # (n, d) float64, by row
    row_to_point: np.ndarray  # (n,) int32: each row's point index
    point_to_row: np.ndarray  # (point_count,) int32: one row of each point
    columns: np.ndarray  # (d, padded point_count): the projection, with any time last
    cell_keys: np.ndarray  # (cell_count + 3,) int64, ending in _NO_CELL
    cell_roots: np.ndarray  # (cell_count + 1,) int32: each cell's root
    row_offsets: np.ndarray
    node_start: np.ndarray  # (node_count + 1,) int32: each node's first point index
    next_node: np.ndarray  # (node_count,) int32: the next node outside this one's subtree
    node_type: np.ndarray  # (node_count,) uint8
    lower_bounds: np.ndarray  # (node_count, d): bounding boxes of the projection
    upper_bounds: np.ndarray
    radius: float
    time_radius: float
    accept_threshold: float
    reject_threshold: float
    projection_scale: float
    error_bound: float
    # A tuple's length is part of its type, so Numba compiles these three as constants.
    static_axes: tuple[int, ...]  # the number of spatial axes; 0 if high-dimensional
    static_norm: tuple[int, ...]  # 1, 2, or 0 for the maximum norm
    static_has_time: tuple[int, ...]


def build_index(space: Space, positions: np.ndarray, group: np.ndarray | None = None) -> Index:
    """Index (n, d) `positions` from `Space`, with n >= 1. `group` is (n,) integer codes from 0.

    An infinite `space.radius` gives one tree for each group, with no dense blocks.
    """
    positions = as_argument(positions, np.float64)
    row_count, column_count = positions.shape
    is_high_dimensional = column_count - space.has_time > MAX_GRID_DIMENSIONS
    projection = (
        project_positions(space, positions) if is_high_dimensional else Projection(positions)
    )
    grid = sort_into_cells(space, positions, group)
    accept_threshold, reject_threshold = _get_rdist_thresholds(space, projection.error_bound)
    max_node_count = 2 * row_count  # only the pages that are written take memory
    index = Index(
        positions=positions,
        row_to_point=np.empty(row_count, np.int32),
        point_to_row=grid.order,
        # An odd number of cache lines keeps the axes of a point out of one cache set.
        columns=np.zeros(
            (column_count, (row_count + MAX_LANES) // 32 * 32 + 48), projection.values.dtype
        ),
        cell_keys=np.empty(row_count + 3, np.int64),
        cell_roots=np.empty(row_count + 1, np.int32),
        row_offsets=grid.row_offsets,
        node_start=np.empty(max_node_count + 1, np.int32),
        next_node=np.empty(max_node_count, np.int32),
        node_type=np.empty(max_node_count, np.uint8),
        lower_bounds=np.empty((max_node_count, column_count), projection.values.dtype),
        upper_bounds=np.empty((max_node_count, column_count), projection.values.dtype),
        radius=space.radius,
        time_radius=space.time_radius or 0.0,
        accept_threshold=accept_threshold,
        reject_threshold=reject_threshold,
        projection_scale=projection.scale,
        error_bound=projection.error_bound,
        static_axes=(0,) * (0 if is_high_dimensional else column_count - space.has_time),
        static_norm=(0,) * (int(space.norm) if space.norm <= 2 else 0),
        static_has_time=(0,) * space.has_time,
    )
    stack, swap_buffer = np.empty((row_count + 1, 2), np.int32), np.empty(row_count + 1, np.int32)
    point_count, cell_count, node_count = _build_trees(
        index, projection.values, grid.keys, stack, swap_buffer
    )
    index.cell_keys[cell_count : cell_count + 3] = _NO_CELL
    return index._replace(
        point_to_row=index.point_to_row[:point_count], next_node=index.next_node[:node_count]
    )


def _get_rdist_thresholds(space: Space, error_bound: float) -> tuple[float, float]:
    """Return `Index.accept_threshold` and `Index.reject_threshold`."""
    if space.radius == np.inf:
        return -1.0, float(np.finfo(np.float64).max)
    if not error_bound:
        return space.rdist_threshold, space.rdist_threshold
    power = 2 if space.norm == 2 else 1
    return (1 - error_bound) ** power, (1 + error_bound) ** power


@kernel
def _build_trees(
    index: Index, values: np.ndarray, keys: np.ndarray, stack: np.ndarray, swap_buffer: np.ndarray
) -> tuple[int, int, int]:
    """Fill `index`, and return the point, cell and node counts.

    `stack` holds each unfinished ancestor and the end of its points.
    """
    columns, point_to_row, row_count = index.columns, index.point_to_row, len(keys)
    column_count = count_spatial_axes(index) + len(index.static_has_time)
    for point in range(row_count):
        for axis in range(column_count):
            columns[axis, point] = values[point_to_row[point], axis]

    point_count = cell_count = node_count = depth = begin = end = int64(0)
    while begin < row_count:
        if depth == 0:
            index.cell_keys[cell_count], index.cell_roots[cell_count] = keys[begin], node_count
            cell_count += 1
            end = begin + 1
            while end < row_count and keys[end] == keys[begin]:
                end += 1
        node = node_count
        node_count += 1
        index.node_start[node] = point_count
        is_dense, widest_axis = _fit_box(index, node, begin, end)
        is_inside_block = depth > 0 and index.node_type[stack[depth - 1, 0]] != ABOVE_BLOCKS
        leaf_size = _DENSE_LEAF_SIZE if is_dense else _SPARSE_LEAF_SIZE
        if not len(index.static_axes):
            leaf_size = _HIGH_DIMENSIONAL_LEAF_SIZE
        is_leaf = end - begin <= leaf_size or widest_axis < 0
        node_type = DENSE_BLOCK if is_dense else SPARSE_BLOCK if is_leaf else ABOVE_BLOCKS
        index.node_type[node] = INSIDE_BLOCK if is_inside_block else node_type
        if not is_leaf:
            stack[depth, 0], stack[depth, 1] = node, end
            depth += 1
            end = _split_node(index, node, widest_axis, begin, end, swap_buffer)
            continue

        is_duplicate = widest_axis < 0 and _are_positions_equal(index, begin, end)
        for point in range(begin, end):
            index.row_to_point[point_to_row[point]] = (
                point_count if is_duplicate else point_count + point - begin
            )
        leaf_point_count = 1 if is_duplicate else end - begin
        if point_count < begin:
            for offset in range(leaf_point_count):
                point_to_row[point_count + offset] = point_to_row[begin + offset]
                for axis in range(column_count):
                    columns[axis, point_count + offset] = columns[axis, begin + offset]
        point_count += leaf_point_count
        index.next_node[node] = node_count
        begin = end
        while depth and stack[depth - 1, 1] == begin:
            depth -= 1
            index.next_node[stack[depth, 0]] = node_count
        if depth:
            end = int64(stack[depth - 1, 1])
    index.cell_roots[cell_count], index.node_start[node_count] = node_count, point_count
    return point_count, cell_count, node_count


@inline
def _fit_box(index: Index, node: int, begin: int, end: int) -> tuple[bool, int]:
    """Set a node's box. Return whether it is dense, and its widest axis (-1 if degenerate)."""
    diagonal = max_length = 0.0
    widest_axis, is_within_time = -1, True
    for axis in range(count_spatial_axes(index) + len(index.static_has_time)):
        low, high = compute_axis_range(index, axis, begin, end)
        index.lower_bounds[node, axis], index.upper_bounds[node, axis] = low, high
        length: Any = np.float64(high) - np.float64(low)
        if axis < count_spatial_axes(index):
            diagonal = accumulate_rdist(index, diagonal, length)
        else:  # split time last if it is within time_radius, else in proportion to that
            is_within_time = length <= index.time_radius
            length = (
                min(length, 5e-324) if is_within_time else length / index.time_radius * index.radius
            )
        if length > max_length:
            max_length, widest_axis = length, axis
    return is_within_time and diagonal <= index.accept_threshold, widest_axis


@inline
def _split_node(
    index: Index, node: int, axis: int, begin: int, end: int, swap_buffer: np.ndarray
) -> int:
    """Partition points `begin` to `end` at the box's midpoint; return the right half's start."""
    columns, point_to_row = index.columns, index.point_to_row
    low, high = index.lower_bounds[node, axis], index.upper_bounds[node, axis]
    split_value = low / 2 + high / 2
    split_value = split_value if low < split_value <= high else high
    values, left_count = columns[axis, begin:end], 0
    for point in range(len(values)):
        left_count += values[point] < split_value
    swap_count = 0
    for point in range(len(values)):
        swap_buffer[swap_count] = begin + point
        swap_count += (values[point] < split_value) != (point < left_count)
    pair_count = swap_count // 2  # both sides hold equally many points of the other
    for pair in range(pair_count):
        a, b = swap_buffer[pair], swap_buffer[pair_count + pair]
        point_to_row[a], point_to_row[b] = point_to_row[b], point_to_row[a]
    for row in range(count_spatial_axes(index) + len(index.static_has_time)):
        for pair in range(pair_count):
            a, b = swap_buffer[pair], swap_buffer[pair_count + pair]
            columns[row, a], columns[row, b] = columns[row, b], columns[row, a]
    return begin + left_count


@inline
def _are_positions_equal(index: Index, begin: int, end: int) -> bool:
    """Return whether points with equal projections have equal positions too."""
    if index.error_bound:
        first = index.point_to_row[begin]
        for point in range(begin + 1, end):
            for axis in range(index.positions.shape[1]):
                if index.positions[index.point_to_row[point], axis] != index.positions[first, axis]:
                    return False
    return True
