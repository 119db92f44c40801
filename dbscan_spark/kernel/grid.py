"""Sort points into cells at least eps wide, on up to three axes. Empty cells cost nothing."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.compiler import kernel
from dbscan_spark.metrics import ON_SPHERE, Space

MAX_GRID_DIMENSIONS = 4

_SAMPLE_SIZE = 1024
_MAX_CELLS = 2**30  # per axis; rounding then moves a point by far less than the margin
_DIGIT_BITS = 13
_MARGIN = 1 + 2.0**-18


class Grid(NamedTuple):
    order: np.ndarray  # (n,) int32: the rows, sorted by cell
    keys: np.ndarray  # (n,) int64: their cell keys; adjacent cells of a row differ by 1
    row_offsets: np.ndarray  # int64 key differences to the adjacent rows of cells


class _Axis(NamedTuple):
    column: int
    origin: float
    extent: float
    cell_count: int


def sort_into_cells(space: Space, positions: np.ndarray, group: np.ndarray | None) -> Grid:
    """Sort (n, d) float64 `positions` by cell. `group` is (n,) codes; groups share no cell."""
    row_count = len(positions)
    group_count = 1 if group is None else int(group.max()) + 1
    axes = _choose_axes(space, positions)
    while group_count * math.prod(axis.cell_count + 2 for axis in axes) >= 2**60:
        finest = max(axes, key=lambda axis: axis.cell_count)
        axes[axes.index(finest)] = finest._replace(cell_count=finest.cell_count // 2)

    # An empty cell at each end of an axis keeps a step of 1 from wrapping into another row.
    sizes = [axis.cell_count + 2 for axis in axes] or [2]
    strides = [math.prod(sizes[position + 1 :]) for position in range(len(sizes))]
    keys = np.zeros(row_count, np.int64) if group is None else group * np.int64(math.prod(sizes))
    for axis, stride in zip(axes, strides, strict=False):
        cells_per_unit = axis.cell_count / axis.extent
        _add_cells(
            positions, axis.column, axis.origin, cells_per_unit, axis.cell_count, stride, keys
        )

    order = np.arange(row_count, dtype=np.int32)
    key_bits = (group_count * math.prod(sizes) - 1).bit_length() if axes or group_count > 1 else 0
    pass_count = math.ceil(key_bits / _DIGIT_BITS)
    buffers = np.empty_like(keys), np.empty_like(order)
    for pass_index in range(pass_count):
        digit_bits = math.ceil(key_bits / pass_count)
        _sort_by_digit(
            keys, order, pass_index * digit_bits, np.zeros(2**digit_bits, np.int32), *buffers
        )
        (keys, order), buffers = buffers, (keys, order)

    steps = sorted(itertools.product((0, 1, -1), repeat=len(sizes) - 1), key=np.count_nonzero)
    offsets = [sum(a * b for a, b in zip(step, strides, strict=False)) for step in steps]
    return Grid(order, keys, np.array([0, *offsets], np.int64))


def _choose_axes(space: Space, positions: np.ndarray) -> list[_Axis]:
    """Return the axes with the most cells. Outliers are clamped into the end cells."""
    dimensions = positions.shape[1] - space.has_time
    if dimensions > MAX_GRID_DIMENSIONS or space.radius == math.inf:
        return []
    sample = np.sort(positions[:: max(1, len(positions) // _SAMPLE_SIZE)], axis=0).clip(
        -1e300, 1e300
    )
    trim_count = len(sample) // 200
    axes = []
    for column, values in enumerate(sample.T):
        low, high = float(values[trim_count]), float(values[-1 - trim_count])
        length = high - low
        low = max(low - length / 2, float(values[0]) - length / 8)
        high = min(high + length / 2, float(values[-1]) + length / 8)
        radius = space.radius if column < dimensions else space.time_radius or 0.0
        cell_count = int(min((high - low) / max(radius * _MARGIN, 1e-290), _MAX_CELLS))
        if cell_count > 6:
            axes.append(_Axis(column, low, high - low, cell_count))
    axes.sort(key=lambda axis: -axis.cell_count)
    spatial = [axis for axis in axes if axis.column < dimensions]
    if space.metric in ON_SPHERE and len(spatial) == dimensions > 1:
        axes.remove(spatial[-1])  # a surface has one dimension fewer
    return axes[:3]


@kernel
def _add_cells(
    positions: np.ndarray,
    column: int,
    origin: float,
    cells_per_unit: float,
    cell_count: int,
    stride: int,
    keys: np.ndarray,
) -> None:
    """Add `stride` times each row's cell number on one axis to the (n,) int64 `keys`."""
    for row in range(len(keys)):
        cell = min(max((positions[row, column] - origin) * cells_per_unit, 0.0), cell_count - 1.0)
        keys[row] += (int(cell) + 1) * stride


@kernel
def _sort_by_digit(
    keys: np.ndarray,
    order: np.ndarray,
    shift: int,
    offsets: np.ndarray,
    sorted_keys: np.ndarray,
    sorted_order: np.ndarray,
) -> None:
    """Run one stable radix sort pass. `offsets` is zeroed, with one entry for each digit."""
    mask = len(offsets) - 1
    for key in keys:
        offsets[key >> shift & mask] += 1
    start = 0
    for digit in range(len(offsets)):
        offsets[digit], start = start, start + offsets[digit]
    for source in range(len(keys)):
        digit = keys[source] >> shift & mask
        target = offsets[digit]
        offsets[digit] = target + 1
        sorted_keys[target], sorted_order[target] = keys[source], order[source]
