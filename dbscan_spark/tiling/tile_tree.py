"""The binary tree of splits whose leaves are the tiles.

Its axes are some position columns, and then two more. Along SALT_AXIS, a random number, all points
are in range of each other: it divides points that no other axis can. Along GROUP_AXIS, a hash of
the group key, different values are never in range.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dbscan_spark.kernel.compiler import as_argument
from dbscan_spark.kernel.tile_lookup import walk_tile_tree

SALT_AXIS, GROUP_AXIS = -2, -1
NO_RADIUS = -1.0  # a search radius with which a point is on exactly one side of a split


@dataclass(frozen=True)
class TileTree:
    columns: np.ndarray  # the position column of each axis but the last two
    spatial_axis_count: int  # how many of those are not the time
    search_radius: np.ndarray  # (axes,) how far apart neighbors can be, allowing for rounding
    split_axis: np.ndarray  # (splits,)
    split_value: np.ndarray  # (splits,) a point at or above it descends to the second child
    children: np.ndarray  # (splits, 2) the next split, or ~tile
    lower_bounds: np.ndarray  # (tiles, axes)
    upper_bounds: np.ndarray
    expected_rows: np.ndarray  # (tiles,)
    halo_overhead: float = 0.0  # expected halo copies for each row, before any are pruned

    @property
    def tile_count(self) -> int:
        return len(self.expected_rows)

    @property
    def uses_salt(self) -> bool:
        return len(self.search_radius) + SALT_AXIS in self.split_axis

    def find_owners(
        self, positions: np.ndarray, group_hash: np.ndarray | None, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the int32 owner tile of each of the (n, d) positions. `rng` draws the salt."""
        salt = rng.random(len(positions)) if self.uses_salt else None
        radius = np.full(len(self.search_radius), NO_RADIUS)
        ((_, tiles),) = self.find_in_range(positions, group_hash, radius, salt=salt)
        return tiles

    def find_in_range(
        self,
        positions: np.ndarray,
        group_hash: np.ndarray | None,
        radius: np.ndarray,
        *,
        salt: np.ndarray | None = None,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield chunks of (rows, tiles): each row with each tile within `radius`, by axis.

        NaN is in range of every tile. A chunk holds all the pairs of its rows.
        """
        row_count, width = positions.shape
        column = np.append(self.columns, [width, width + 1])[self.split_axis]
        if column.max(initial=0) >= width:
            extra_axes = (np.zeros(row_count) if v is None else v for v in (salt, group_hash))
            positions = np.column_stack([positions, *extra_axes])
        tree = column, self.split_value, radius[self.split_axis], self.children
        values, root = as_argument(positions, np.float64), 0 if self.tile_count > 1 else ~0
        capacity = row_count * (2 if radius.max() >= 0 else 1) + self.tile_count
        start, chunk_rows = 0, row_count
        while True:
            rows, nodes = np.arange(capacity, dtype=np.int32), np.full(capacity, root, np.int32)
            pair_count = walk_tile_tree(*tree, values[start : start + chunk_rows], rows, nodes)
            if pair_count < 0:
                chunk_rows = (chunk_rows + 1) // 2
                continue
            yield rows[:pair_count] + start, ~nodes[:pair_count]
            if (start := start + chunk_rows) >= row_count:
                return

    def find_near_splits(self, tile: int, positions: np.ndarray, radii: int) -> np.ndarray:
        """Return the mask of the positions within `radii` search radii of a split around `tile`."""
        lower, upper = self.lower_bounds[tile], self.upper_bounds[tile]
        is_near = np.full(len(positions), np.isfinite([lower[SALT_AXIS], upper[SALT_AXIS]]).any())
        for axis, column in enumerate(self.columns):
            # Rounding is monotonic, so no position within the margin falls outside these bounds.
            margin = radii * float(self.search_radius[axis])
            if lower[axis] > -math.inf:
                is_near |= positions[:, column] <= float(lower[axis]) + margin
            if upper[axis] < math.inf:
                is_near |= positions[:, column] >= float(upper[axis]) - margin
        return is_near
