"""The neighbour predicate on the caller's own array, with no float64 copy of it.

A position is computed when it is needed, with the operations of `metrics.embed` in the same order.
Distances therefore equal those of `kernel.distance` to the last bit.
"""

import math
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.blocks.simd import add_unordered
from dbscan_spark.kernel.compiler import (
    as_argument,
    as_coordinates,
    inline,
    kernel,
    pass_as_struct,
    subroutine,
)
from dbscan_spark.kernel.tasks import run_tasks
from dbscan_spark.metrics import Space

# Bounds the error of `estimate_distance`: relative, and on the unit sphere also absolute.
# Reordering a sum of 4096 squares changes its root by less than 5e-13.
_ESTIMATE_ERROR = 1e-11
_TASK_VALUES = 1 << 20


@pass_as_struct
class Vectors(NamedTuple):
    coordinates: np.ndarray  # (n, d) float32 or float64, read-only, with any time last
    divisors: np.ndarray  # (n, 3) float64 for cosine: two divisors, and their product's inverse
    group: np.ndarray  # (n,) int64
    time: np.ndarray  # (n,) float64
    dimensions: int
    is_cosine: bool
    radius: float
    time_radius: float


def read_vectors(
    space: Space, coordinates: np.ndarray, group: np.ndarray | None = None, thread_count: int = 1
) -> Vectors:
    """Wrap valid (n, d) `coordinates` and (n,) `group` codes, for Euclidean or cosine `space`."""
    coordinates = as_coordinates(coordinates)
    row_count, is_cosine = len(coordinates), space.metric == "cosine"
    vectors = Vectors(
        coordinates=coordinates,
        divisors=np.ones((row_count, 3)),
        group=np.zeros(row_count, np.int64) if group is None else as_argument(group, np.int64),
        time=coordinates[:, -1].astype(np.float64) if space.has_time else np.zeros(row_count),
        dimensions=coordinates.shape[1] - space.has_time,
        is_cosine=is_cosine,
        radius=float(space.radius),
        time_radius=float(space.time_radius or 0),
    )
    if is_cosine:
        step = max(1, _TASK_VALUES // vectors.dimensions)

        def compute_chunk(begin: int) -> None:
            _compute_divisors(vectors, begin, min(begin + step, row_count))

        run_tasks("normalize", compute_chunk, range(0, row_count, step), thread_count)
    return vectors


def compute_offsets(vectors: Vectors, rows: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Return the positions of (m,) `rows` minus (d,) `center`, as (m, d) float64."""
    offsets = np.empty((len(rows), vectors.dimensions))
    _fill_offsets(vectors, as_argument(rows, np.int64), center, offsets)
    return offsets


def compute_pair_distances(
    left: Vectors, left_rows: np.ndarray, right: Vectors, right_rows: np.ndarray
) -> np.ndarray:
    """Return the (m,) float64 distances between (m,) `left_rows` and `right_rows`."""
    distances = np.empty(len(left_rows))
    left_rows, right_rows = as_argument(left_rows, np.int64), as_argument(right_rows, np.int64)
    _fill_distances(left, left_rows, right, right_rows, distances)
    return distances


@kernel
def _fill_distances(
    left: Vectors, left_rows: np.ndarray, right: Vectors, right_rows: np.ndarray, output: np.ndarray
) -> None:
    for pair in range(len(output)):
        output[pair] = compute_exact_distance(left, left_rows[pair], right, right_rows[pair])


@kernel
def _compute_divisors(vectors: Vectors, begin: int, end: int) -> None:
    for row in range(begin, end):
        values = vectors.coordinates[row]
        largest = squares = 0.0
        for axis in range(vectors.dimensions):
            largest = max(largest, abs(np.float64(values[axis])))
        for axis in range(vectors.dimensions):
            scaled = values[axis] / largest
            squares += scaled * scaled
        norm = math.sqrt(squares)
        vectors.divisors[row, 0], vectors.divisors[row, 1] = largest, norm
        # Outside this range the inverse is inaccurate. NaN forces `compute_exact_distance`.
        vectors.divisors[row, 2] = 1 / (largest * norm) if 1e-300 < largest < 1e300 else np.nan


@kernel
def _fill_offsets(
    vectors: Vectors, rows: np.ndarray, center: np.ndarray, offsets: np.ndarray
) -> None:
    for index in range(len(rows)):
        values, output = vectors.coordinates[rows[index]], offsets[index]
        largest, norm = vectors.divisors[rows[index], 0], vectors.divisors[rows[index], 1]
        for axis in range(vectors.dimensions):
            output[axis] = _get_position(vectors, values[axis], largest, norm) - center[axis]


@inline
def _get_position(vectors: Vectors, coordinate: float, largest: float, norm: float) -> float:
    return coordinate / largest / norm if vectors.is_cosine else np.float64(coordinate)


@subroutine
def compute_exact_distance(left: Vectors, left_row: int, right: Vectors, right_row: int) -> float:
    """Return the float64 distance that defines neighbours."""
    left_values, right_values = left.coordinates[left_row], right.coordinates[right_row]
    left_divisors, right_divisors = left.divisors[left_row], right.divisors[right_row]
    squares = 0.0
    for axis in range(left.dimensions):
        difference = _get_position(left, left_values[axis], left_divisors[0], left_divisors[1])
        difference -= _get_position(right, right_values[axis], right_divisors[0], right_divisors[1])
        squares += difference * difference
    return math.sqrt(squares)


@inline
def estimate_distance(left: Vectors, left_row: int, right: Vectors, right_row: int) -> float:
    """Return the distance to within `get_estimate_error`, with SIMD; or NaN if that cannot be."""
    left_values, right_values = left.coordinates[left_row], right.coordinates[right_row]
    left_factor, right_factor = left.divisors[left_row, 2], right.divisors[right_row, 2]
    squares = 0.0
    for axis in range(left.dimensions):
        difference = left_values[axis] * left_factor - right_values[axis] * right_factor
        squares = add_unordered(squares, difference * difference)
    return math.sqrt(squares)


@inline
def get_estimate_error(vectors: Vectors) -> float:
    """Return a bound on the error of `estimate_distance` for distances up to twice the radius."""
    return _ESTIMATE_ERROR * (vectors.radius + vectors.is_cosine)


@inline
def estimate_distance_range(
    left: Vectors, left_row: int, right: Vectors, right_row: int
) -> tuple[float, float]:
    """Return a lower and an upper bound on a distance of any size, for Euclidean `Vectors`."""
    estimate = estimate_distance(left, left_row, right, right_row)
    return estimate * (1 - _ESTIMATE_ERROR), estimate * (1 + _ESTIMATE_ERROR)


@inline
def are_comparable(left: Vectors, left_row: int, right: Vectors, right_row: int) -> bool:
    """Return whether two rows are in one group and within `time_radius`."""
    time_gap = abs(left.time[left_row] - right.time[right_row])
    return left.group[left_row] == right.group[right_row] and time_gap <= left.time_radius


@inline
def are_neighbors(left: Vectors, left_row: int, right: Vectors, right_row: int) -> bool:
    if not are_comparable(left, left_row, right, right_row):
        return False
    estimate = estimate_distance(left, left_row, right, right_row)
    if abs(estimate - left.radius) > get_estimate_error(left):
        return estimate < left.radius
    return compute_exact_distance(left, left_row, right, right_row) <= left.radius
