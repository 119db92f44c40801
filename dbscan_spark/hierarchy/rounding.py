"""Levels that are only the rounding error of embedding on the unit sphere count as 0."""

import numpy as np

from dbscan_spark.metrics import MAX_DIMENSIONS, ON_SPHERE, from_embedded

# Bounds the distance between two normalized multiples of one vector.
_MAX_SPHERE_ERROR = MAX_DIMENSIONS * 2.0**-52
_MAX_FLOAT32_ERROR = 2.0**-22  # the same, if each multiple was rounded to float32 twice


def flush_to_zero(metric: str, levels: np.ndarray) -> np.ndarray:
    """Set such embedded levels to 0. The map is monotonic, so a spanning tree stays minimal."""
    return np.where(levels <= _MAX_SPHERE_ERROR, 0.0, levels) if metric in ON_SPHERE else levels


def get_max_zero_level(metric: str) -> float:
    """Return the largest level that counts as 0, in the metric's unit."""
    return float(from_embedded(metric, np.array(_MAX_SPHERE_ERROR))) if metric in ON_SPHERE else 0.0


def get_rounding_error(metric: str) -> float:
    """Return the distance within which a new row repeats a position, in the metric's unit."""
    if metric == "cosine":
        return float(from_embedded(metric, np.array(_MAX_FLOAT32_ERROR)))
    return get_max_zero_level(metric)
