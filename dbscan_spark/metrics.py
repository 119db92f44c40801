"""Each metric as a norm on embedded coordinates.

Haversine and cosine are Euclidean on the unit sphere, so the poles and 180 degrees are no
special cases.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dbscan_spark.errors import DataError, Option

EARTH_RADIUS_M = 6_371_008.8
MAX_DIMENSIONS = 4096
NORMS = {"euclidean": 2, "manhattan": 1, "chebyshev": math.inf, "cosine": 2, "haversine": 2}
METRICS = tuple(NORMS)
ON_SPHERE = ("cosine", "haversine")

# Beyond 2 ** +-this, squares of distances near eps could overflow or underflow.
_SAFE_EXPONENT = 330


def lat_lon_to_sphere(lat: Any, lon: Any, functions: Any = np) -> list[Any]:
    """Degrees to the unit sphere's (z, y, x). `functions` is numpy or pyspark.sql.functions."""
    lat, lon = functions.radians(lat), functions.radians(lon)
    ring = functions.cos(lat)
    return [functions.sin(lat), ring * functions.sin(lon), ring * functions.cos(lon)]


def find_valid_coordinates(metric: str, coordinates: np.ndarray) -> np.ndarray:
    """Return the mask of the rows of (n, d) that have a position under the metric."""
    finite = np.isfinite(coordinates)
    valid = np.ones(len(coordinates), bool) if finite.all() else np.asarray(finite.all(axis=1))
    if metric == "haversine":
        valid &= np.abs(coordinates[:, 0]) <= 90
    elif metric == "cosine":
        valid &= coordinates.any(axis=1)
    return valid


def describe_invalid_causes(metric: str, has_weight: bool, has_time: bool) -> str:
    """List what makes a row invalid, for an error message."""
    causes = ["a null, NaN or infinite coordinate"]
    causes += ["a latitude outside -90 to 90"] * (metric == "haversine")
    causes += ["a zero vector"] * (metric == "cosine")
    causes += ["a missing, infinite or negative weight"] * has_weight
    causes += ["a missing or infinite time"] * has_time
    return " or ".join(causes)


def make_invalid_rows_error(row_count: int, causes: str, example: str, hint: str) -> DataError:
    rows = f"{row_count:,} {'row has' if row_count == 1 else 'rows have'}"
    return DataError(
        t"{rows} {causes}, for example {example}. {hint}Fix or filter them, or set "
        t"{Option('on_invalid', 'keep')} to mark them invalid"
    )


def suggest_swap(metric: str, coordinates: Sequence[float | None] | None) -> str:
    """Return a hint if an invalid row's `coordinates` would be valid in the other order."""
    if metric != "haversine" or coordinates is None:
        return ""
    first, second = np.abs(np.array(coordinates[:2], np.float64))
    is_swapped = 90 < first <= 360 and second <= 90
    return "If the longitude is first, swap the columns: haversine takes [lat, lon]. " * bool(
        is_swapped
    )


def embed(metric: str, coordinates: np.ndarray) -> np.ndarray:
    """Map valid (n, d) float64 coordinates to the space in which the metric is `NORMS[metric]`."""
    if metric == "haversine":
        return np.column_stack(lat_lon_to_sphere(coordinates[:, 0], coordinates[:, 1]))
    if metric == "cosine":
        # Dividing by the largest entry keeps the squares in range.
        scaled = coordinates / np.abs(coordinates).max(axis=1, keepdims=True)
        squares = np.zeros(len(scaled))
        for column in scaled.T:  # left to right, so that no memory layout changes the sum
            squares += column * column
        return scaled / np.sqrt(squares)[:, None]
    return coordinates


def from_embedded(metric: str, distance: np.ndarray) -> np.ndarray:
    """Convert distances between embedded points to the metric's own unit."""
    if metric == "haversine":
        return 2 * EARTH_RADIUS_M * np.arcsin(np.minimum(distance / 2, 1))
    return distance * distance / 2 if metric == "cosine" else distance


@dataclass(frozen=True)
class Space:
    """The kernel's coordinate space: *positions* are neighbors within `radius` under `norm`."""

    metric: str
    radius: float
    scale: float  # a power of two, so that applying it rounds nothing
    time_radius: float | None

    @classmethod
    def from_metric(cls, metric: str, eps: float, time_radius: float | None = None) -> Space:
        radius = eps
        if metric == "haversine":
            angle = eps / EARTH_RADIUS_M
            radius = 2 * math.sin(angle / 2) if angle < math.pi else 4.0
        elif metric == "cosine":
            radius = math.sqrt(2 * eps) if eps < 2 else 4.0
        exponent = math.frexp(radius)[1]
        scale = 2.0 ** (max(-_SAFE_EXPONENT, min(exponent, _SAFE_EXPONENT)) - exponent)
        return cls(metric, radius * scale, scale, time_radius)

    @property
    def norm(self) -> float:
        return NORMS[self.metric]

    @property
    def has_time(self) -> bool:
        return self.time_radius is not None

    @property
    def rdist_threshold(self) -> float:
        """The largest sum of squares whose root is within the radius, or else the radius."""
        if self.norm != 2:
            return self.radius
        limit = self.radius * self.radius
        while math.sqrt(limit) > self.radius:
            limit = math.nextafter(limit, 0)
        while math.sqrt(math.nextafter(limit, math.inf)) <= self.radius:
            limit = math.nextafter(limit, math.inf)
        return limit

    def compute_positions(self, coordinates: np.ndarray) -> np.ndarray:
        """Embed and scale valid (n, d) coordinates. Any time is the last column."""
        if self.metric not in ON_SPHERE and self.scale == 1:
            return coordinates
        dimensions = coordinates.shape[1] - self.has_time
        embedded = embed(self.metric, coordinates[:, :dimensions])
        if self.scale != 1:
            with np.errstate(over="ignore", under="ignore"):
                embedded = embedded * self.scale
            if not np.isfinite(embedded).all():
                raise DataError("a coordinate is over 1e400 times eps; use a larger eps")
        return np.column_stack([embedded, coordinates[:, -1]]) if self.has_time else embedded

    def to_metric_unit(self, distances: np.ndarray) -> np.ndarray:
        """Convert distances between positions to the unit of eps."""
        return from_embedded(self.metric, distances / self.scale)
