"""Split space into tiles with about equal row counts, from a sample."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.metrics import ON_SPHERE, Space
from dbscan_spark.tiling.tile_tree import NO_RADIUS, TileTree

# From position columns and a sample size to (positions in those columns, any group hashes).
type Resampler = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray | None]]

_MAX_COLUMNS = 8
_SAMPLE_ROWS_PER_TILE = 128
_MIN_SAMPLE_ROWS = 8192
_MAX_OVERFILL = 1.1  # a tile up to this factor over its target size is not split again
_PROHIBITIVE_COST = 1e9


def get_sample_size(
    tile_count: int, width: int, max_values: int = ExecutionConfig.max_sample_values
) -> int:
    """Return how many positions of `width` columns to sample."""
    row_count = max(_MIN_SAMPLE_ROWS * 4 // max(width, 4), _SAMPLE_ROWS_PER_TILE * tile_count)
    return min(row_count, max_values // width)


def build_tile_tree(
    space: Space,
    positions: np.ndarray,
    group_hash: np.ndarray | None,
    row_count: int,
    tile_count: int,
    resample: Resampler | None = None,
) -> TileTree:
    """Plan about `tile_count` tiles for `row_count` valid rows, given a uniform sample of them.

    If the sample is small because the positions have many columns, `resample` draws a larger one
    of only the columns that will be split.
    """
    width = positions.shape[1]
    radius = np.full(width, space.radius * (1 + 1e-9) + 1e-12 * (space.metric in ON_SPHERE))
    if space.has_time:
        radius[-1] = (space.time_radius or 0.0) * (1 + 1e-9)
    columns = np.arange(min(width, _MAX_COLUMNS))
    with np.errstate(all="ignore"):
        if width > _MAX_COLUMNS and len(positions):
            columns = np.sort(np.argsort(-positions.std(axis=0) / radius)[:_MAX_COLUMNS])
        values = positions[:, columns]
        is_too_small = len(values) < 0.8 * min(row_count, _SAMPLE_ROWS_PER_TILE * tile_count)
        if resample and width > _MAX_COLUMNS and tile_count > 1 and is_too_small:
            values, group_hash = resample(columns, get_sample_size(tile_count, len(columns)))
        sample_size = len(values)
        salt = np.random.default_rng(0).permutation(np.arange(sample_size) + 0.5) / sample_size
        hashes = np.zeros(sample_size) if group_hash is None else group_hash
        builder = _TreeBuilder(np.append(radius[columns], [math.inf, NO_RADIUS]))
        builder.split_sample(np.vstack([values.T, salt, hashes]), max(sample_size / tile_count, 1))
    lower_bounds, upper_bounds, sizes = map(np.array, zip(*builder.leaves, strict=True))
    tree = TileTree(
        columns=columns,
        spatial_axis_count=int(np.sum(columns < width - space.has_time)),
        search_radius=builder.search_radius,
        split_axis=np.array(builder.split_axis, np.int64),
        split_value=np.array(builder.split_value, np.float64),
        children=np.array(builder.children, np.int64).reshape(-1, 2),
        lower_bounds=lower_bounds,
        upper_bounds=upper_bounds,
        expected_rows=sizes * (row_count / sample_size) if sample_size else np.array([row_count]),
    )
    return replace(tree, halo_overhead=_estimate_halo_overhead(tree, values, hashes))


def _estimate_halo_overhead(tree: TileTree, values: np.ndarray, hashes: np.ndarray) -> float:
    """Return the mean number of other tiles in range of a point. `values` has `tree.columns`."""
    if tree.tile_count == 1:
        return 0.0
    rows = slice(None, None, max(1, len(values) // _MIN_SAMPLE_ROWS))
    tree = replace(tree, columns=np.arange(values.shape[1]))
    chunks = tree.find_in_range(values[rows], hashes[rows], tree.search_radius)
    return sum(len(tiles) for _, tiles in chunks) / len(values[rows]) - 1


@dataclass
class _TreeBuilder:
    """Samples here are (axes, points). Tiles are numbered in ascending order along each split."""

    search_radius: np.ndarray
    split_axis: list[int] = field(default_factory=list)
    split_value: list[float] = field(default_factory=list)
    children: list[list[int]] = field(default_factory=list)
    leaves: list[tuple[np.ndarray, np.ndarray, int]] = field(default_factory=list)

    def split_sample(self, sample: np.ndarray, points_per_tile: float) -> None:
        unbounded = np.full(len(sample), math.inf)
        pending = [(sample, -unbounded, unbounded, [0], 0)]
        while pending:
            sample, lower, upper, siblings, side = pending.pop()
            point_count = sample.shape[1]
            if point_count <= points_per_tile * _MAX_OVERFILL:
                siblings[side] = ~len(self.leaves)
                self.leaves.append((lower, upper, point_count))
                continue
            tile_count = max(2, round(point_count / points_per_tile))
            target_rank = max(1, point_count * (tile_count // 2) // tile_count)
            candidates = [
                _find_best_split(values, radius, target_rank)
                for values, radius in zip(sample, self.search_radius, strict=True)
            ]
            axis = min(range(len(candidates)), key=lambda axis: candidates[axis][:2])
            value = candidates[axis].value
            siblings[side] = len(self.split_axis)
            self.split_axis.append(axis)
            self.split_value.append(value)
            self.children.append([0, 0])
            is_above = sample[axis] >= value
            raised_lower, lowered_upper = lower.copy(), upper.copy()
            raised_lower[axis] = lowered_upper[axis] = value
            pending.append((sample[:, is_above], raised_lower, upper, self.children[-1], 1))
            pending.append((sample[:, ~is_above], lower, lowered_upper, self.children[-1], 0))


class _Split(NamedTuple):
    cost: float  # the fraction of points near the split, plus the imbalance
    tie_break: float  # lower for an axis that is longer in units of its search radius
    value: float


def _find_best_split(values: np.ndarray, radius: float, target_rank: int) -> _Split:
    """Return the split between distinct values that is nearest to `target_rank`."""
    values = np.sort(values)
    count, target = len(values), values[target_rank]
    ranks = [int(values.searchsorted(target, "left")), int(values.searchsorted(target, "right"))]
    ranks = [rank for rank in ranks if 0 < rank < count]
    if not ranks:
        return _Split(_PROHIBITIVE_COST, 0.0, 0.0)
    rank = min(ranks, key=lambda rank: abs(rank - target_rank))
    below, above = values[rank - 1], values[rank]
    value = max(below / 2 + above / 2, math.nextafter(below, math.inf))
    if radius == math.inf:  # the salt is used only if no other axis can be split
        return _Split(_PROHIBITIVE_COST - 1, 0.0, value)
    near_count = values.searchsorted(value + 2 * radius) - values.searchsorted(value - 2 * radius)
    length = (values[count * 9 // 10] - values[count // 10]) / radius if radius > 0 else math.inf
    cost = (max(0, near_count) + 2 * abs(rank - target_rank)) / count
    return _Split(round(cost, 2), -length, value)
