"""The closed-form eps of points that fill their bounding box evenly."""

import math

import numpy as np
from numpy.typing import ArrayLike

from dbscan_spark.explore.longitudes import get_longitude_range
from dbscan_spark.metrics import EARTH_RADIUS_M


def convert_bounds_to_ranges(metric: str, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """Return the sides of a box. Under haversine the bounds end with the hemisphere columns."""
    low, high = np.array([low, high], float)
    if metric != "haversine":
        return high - low
    width = get_longitude_range(low, high)[2] * np.cos(np.radians(low[0] + high[0]) / 2)
    return np.radians([high[0] - low[0], width]) * EARTH_RADIUS_M


def compute_analytic_eps(ranges: np.ndarray, total_weight: float, min_samples: int) -> float | None:
    """Return the radius of a ball that holds `min_samples` if the weight is uniform in the box.

    Ranges of 0 are ignored, and the result is None if all are 0. Logarithms prevent overflow.
    """
    ranges = ranges[ranges > 0]
    dimensions = len(ranges)
    if not dimensions:
        return None
    log_unit_ball = dimensions / 2 * math.log(math.pi) - math.lgamma(dimensions / 2 + 1)
    log_fraction = math.log(min_samples) - math.log(total_weight)
    return float(np.exp((np.log(ranges).sum() + log_fraction - log_unit_ball) / dimensions))
