"""Weights whose sums do not depend on the order of addition."""

import numpy as np

_UNIT_BITS = 50


def to_fixed_point(weight: np.ndarray, threshold: int) -> np.ndarray:
    """Convert non-negative weights to fixed point: integers stored as float64, of the same shape.

    Their sum is exact until it exceeds `threshold`. Rounding up, by under 2e-15 of the threshold,
    lets weights such as 0.7 and 0.3, which float64 rounds down, add up to 1.
    """
    return np.ceil(np.minimum(weight, threshold) * get_fixed_point_scale(threshold))


def get_fixed_point_threshold(threshold: int) -> float:
    """Return `threshold` in the units of `to_fixed_point`."""
    return threshold * get_fixed_point_scale(threshold)


def get_fixed_point_scale(threshold: int) -> float:
    """Return the fixed-point value of a weight of 1."""
    return 2.0 ** (_UNIT_BITS - int(threshold).bit_length())
