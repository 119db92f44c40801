"""Bounded samples of the input that do not depend on row order, and the input's interface."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from dbscan_spark.metrics import ON_SPHERE, Space
from dbscan_spark.tiling.batch import Points
from dbscan_spark.tiling.planner import build_tile_tree
from dbscan_spark.tiling.tile_tree import NO_RADIUS

type PointFilter = Callable[[Points], np.ndarray]

_PLANNING_RADIUS = 1e-120  # with a negligible radius the planner splits groups, then long axes
_PLANNING_SAMPLE_SIZE = 20_000
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Neighborhood(NamedTuple):
    """All that makes a point core, except eps."""

    metric: str
    min_samples: int
    time_radius: float | None

    @property
    def max_weight(self) -> int:
        """The largest total weight that is measured; a point's weight is capped at this."""
        return 2 * max(self.min_samples, 4)

    def make_space(self, coordinates: np.ndarray) -> Space:
        """Return a space in which squared distances between such `coordinates` stay in range."""
        values = np.abs(coordinates[:1000, : coordinates.shape[1] - (self.time_radius is not None)])
        is_scaled = values.any() and self.metric not in ON_SPHERE
        exponent = math.frexp(np.median(values[values > 0]))[1] if is_scaled else 0
        scale = 2.0 ** -max(exponent, -1000) if abs(exponent) > 100 else 1.0
        return Space(self.metric, _PLANNING_RADIUS, scale, self.time_radius)


@dataclass(frozen=True, kw_only=True)
class Sample(Points):
    """Distinct points. After `shuffle`, each prefix is a uniform sample."""

    weight: np.ndarray  # the total of the point's rows, up to `Neighborhood.max_weight`
    row_count: np.ndarray

    def shuffle(self) -> Sample:
        """Return the points in a pseudorandom order that depends only on their values."""
        return self.take(hash_points(self).argsort())


class Statistics(NamedTuple):
    """Of the valid rows."""

    row_count: int
    distinct_count: int  # approximate
    total_weight: float
    ranges: np.ndarray  # the sides of the bounding box: meters for haversine, else embedded


class PointSource(Protocol):
    """The valid rows, in memory or on Spark."""

    neighborhood: Neighborhood
    statistics: Statistics
    dimensions: int

    def sample_points(self, fraction: float) -> Sample:
        """Return about `fraction` of the distinct points, selected by a hash."""

    def filter_points(self, is_selected: PointFilter) -> Sample:
        """Return the distinct points that are in the mask that `is_selected` returns."""

    def compute_k_distances(self, queries: Points) -> np.ndarray:
        """Return each query's k-distance among all the rows, rounded up; inf if it has none."""


def hash_points(points: Points) -> np.ndarray:
    """Return a uint64 hash of each point's coordinates, time and group."""
    hashes = np.zeros(len(points), np.uint64)
    if points.group is not None:
        hashes += pd.util.hash_array(points.group)
    for column in points.coordinates.T:
        hashes ^= (column + 0.0).view(np.uint64)  # -0.0 becomes 0.0
        for _ in range(2):
            hashes ^= hashes >> 32
            hashes *= _HASH_MULTIPLIER
    return hashes


def make_tile_filter(neighborhood: Neighborhood, sample: Sample, fraction: float) -> PointFilter:
    """Select one tile with about `fraction` of the points, planned from a uniform `sample`."""
    if sample.group is not None:
        group_sizes = np.bincount(pd.factorize(sample.group)[0])
        if np.sum(group_sizes**2.0) / len(sample) <= fraction * len(sample) / 4:
            # Small groups are taken whole, since a split in space would cut through all of them.
            first_hash, width = pd.util.hash_array(sample.group[:1]), int(fraction * 2**64)
            return lambda points: pd.util.hash_array(points.group) - first_hash <= width
    tile_count = math.ceil(1 / fraction)
    sample = sample.take(slice(max(_PLANNING_SAMPLE_SIZE, 20 * tile_count)))
    space = neighborhood.make_space(sample.coordinates)

    def locate_points(points: Points) -> tuple[np.ndarray, np.ndarray | None]:
        hashes = None if points.group is None else pd.util.hash_array(points.group).astype(float)
        return space.compute_positions(points.coordinates), hashes

    tiles = build_tile_tree(space, *locate_points(sample), len(sample), tile_count)

    # No salt: tiles that differ only in it are one region, whatever the order of the rows.
    radius = np.full(len(tiles.search_radius), NO_RADIUS)

    def find_tiles(points: Points) -> np.ndarray:
        ((_, owners),) = tiles.find_in_range(*locate_points(points), radius)
        return owners

    (selected_tile,) = find_tiles(sample.take(slice(1)))
    return lambda points: find_tiles(points) == selected_tile
