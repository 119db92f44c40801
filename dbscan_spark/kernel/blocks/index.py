"""Sort quantized points into blocks, in the memory layout that `compare_panels` reads."""

import math
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.blocks.quantizer import (
    MAX_CODE,
    Quantizer,
    fit_quantizer,
    quantize_vectors,
)
from dbscan_spark.kernel.blocks.simd import RIGHT_LANES
from dbscan_spark.kernel.blocks.vectors import Vectors
from dbscan_spark.kernel.compiler import pass_as_struct
from dbscan_spark.metrics import Space

BLOCK_SIZE = 256
MIN_BLOCK_DIMENSIONS = 24

_BOX_AXES = 16
_SPLIT_SAMPLE_SIZE = 64
# Below this many code units in a radius, rounding causes most false positives; the tree has none.
_MIN_PRECISE_SCALE = 24
_MAX_FALSE_POSITIVES_PER_ROW = 100  # about the cost of adding a row to the k-d tree


@pass_as_struct
class BlockIndex(NamedTuple):
    """Block b holds the points from b * BLOCK_SIZE. Panel p holds those from p * RIGHT_LANES."""

    vectors: Vectors
    point_to_row: np.ndarray  # (n,) int32
    panels: np.ndarray  # (panel_count, axis_count / 2, RIGHT_LANES, 2) int8 codes
    left_bias: np.ndarray  # (panel_count, RIGHT_LANES) uint16: half the squared norm, rounded up
    right_bias: np.ndarray  # the same, minus MAX_CODE times the sum of the code
    code_ranges: np.ndarray  # (block_count, 2, box axis count) int32: minimum and maximum
    group_ranges: np.ndarray  # (block_count, 2) int64
    time_ranges: np.ndarray  # (block_count, 2) float64
    code_scale: float  # bounds the code units in one unit of distance
    code_error: float


def supports_blocks(space: Space, dimensions: int) -> bool:
    """Return whether the block filter applies to this metric, eps and number of dimensions."""
    return space.norm == 2 and space.scale == 1 and dimensions >= MIN_BLOCK_DIMENSIONS


def choose_quantizer(vectors: Vectors, row_count: int, pair_count: float) -> Quantizer | None:
    """Return the quantizer for `pair_count` pairs of `row_count` rows, or None to use the tree.

    `vectors` holds those rows or a sample of them. The tree is faster where many points lie within
    a few code units of each other: data of low intrinsic dimension, or of several scales.
    """
    quantizer = fit_quantizer(vectors, pair_count)
    false_positive_count = quantizer.false_positive_rate * pair_count
    is_imprecise = false_positive_count > _MAX_FALSE_POSITIVES_PER_ROW * row_count
    return None if is_imprecise and quantizer.scale < _MIN_PRECISE_SCALE else quantizer


def build_block_index(quantizer: Quantizer, vectors: Vectors, thread_count: int = 1) -> BlockIndex:
    """Index one or more `vectors`. Two indexes can be compared if they share `quantizer`."""
    codes, code_error = quantize_vectors(quantizer, vectors, thread_count)
    time_scale = quantizer.scale / max(vectors.time_radius, 1e-300)
    order = _sort_into_blocks(codes[:, :_BOX_AXES], vectors, time_scale)
    code_scale = quantizer.scale * quantizer.stretch / vectors.radius
    return _pack_blocks(vectors, order, codes, code_scale, code_error)


def reorder_block_index(index: BlockIndex, order: np.ndarray) -> BlockIndex:
    """Return an index of the same codes whose `point_to_row` is the permutation `order`."""
    point_codes = index.panels.view(np.int16)[..., 0].transpose(0, 2, 1)
    codes = np.empty((len(order), point_codes.shape[2]), np.int16)
    codes[index.point_to_row] = point_codes.reshape(-1, codes.shape[1])[: len(order)]
    order = order.astype(np.int32)
    return _pack_blocks(
        index.vectors, order, codes.view(np.int8), index.code_scale, index.code_error
    )


def _pack_blocks(
    vectors: Vectors, order: np.ndarray, codes: np.ndarray, code_scale: float, code_error: float
) -> BlockIndex:
    padded_count = math.ceil(len(order) / RIGHT_LANES) * RIGHT_LANES
    codes = codes[np.pad(order, (0, padded_count - len(order)), "edge")]
    half_squares = (np.einsum("ij,ij->i", codes, codes, dtype=np.int32) + 1) // 2
    right_bias = half_squares - MAX_CODE * codes.sum(axis=1, dtype=np.int32)
    axis_pairs = codes.view(np.int16).reshape(-1, RIGHT_LANES, codes.shape[1] // 2)
    return BlockIndex(
        vectors=vectors,
        point_to_row=order,
        panels=axis_pairs.transpose(0, 2, 1).copy()[..., None].view(np.int8),
        left_bias=half_squares.astype(np.uint16).reshape(-1, RIGHT_LANES),
        right_bias=right_bias.astype(np.uint16).reshape(-1, RIGHT_LANES),
        code_ranges=_compute_block_ranges(codes[:, :_BOX_AXES]).astype(np.int32),
        group_ranges=_compute_block_ranges(vectors.group[order]),
        time_ranges=_compute_block_ranges(vectors.time[order]),
        code_scale=code_scale,
        code_error=code_error,
    )


def _sort_into_blocks(codes: np.ndarray, vectors: Vectors, time_scale: float) -> np.ndarray:
    """Return the (n,) int32 rows by group, and within a group in the order of a k-d tree."""
    order = np.argsort(vectors.group, kind="stable").astype(np.int32)
    pending = [order]
    while pending:
        rows = pending.pop()
        if len(rows) <= BLOCK_SIZE:
            continue
        middle = math.ceil(len(rows) / BLOCK_SIZE) // 2 * BLOCK_SIZE
        if vectors.group[rows[0]] == vectors.group[rows[-1]]:
            sample = rows[:: len(rows) // _SPLIT_SAMPLE_SIZE]
            deviations = codes[sample].std(axis=0)
            time_range = float(vectors.time[sample].max()) - float(vectors.time[sample].min())
            split_time = time_range / 4 * time_scale > deviations.max()
            keys = vectors.time[rows] if split_time else codes[rows, deviations.argmax()]
            rows[:] = rows[keys.argsort(kind="stable")]
        pending += [rows[:middle], rows[middle:]]
    return order


def _compute_block_ranges(values: np.ndarray) -> np.ndarray:
    starts = np.arange(0, len(values), BLOCK_SIZE)
    extremes = [function.reduceat(values, starts) for function in (np.minimum, np.maximum)]
    return np.stack(extremes, axis=1)
