"""Ranges of longitudes, which may cross 180 degrees."""

import numpy as np
from numpy.typing import ArrayLike


def wrap_longitudes(longitudes: np.ndarray) -> np.ndarray:
    """Return the same longitudes in [-180, 180]."""
    return np.where(np.abs(longitudes) <= 180, longitudes, (longitudes + 180) % 360 - 180)


def append_hemisphere_columns(points: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """Append the eastern and the western longitudes to (n, d) points, NaN in the other hemisphere.

    The bounds of those two columns are the input of `get_longitude_range`.
    """
    eastern = np.where(longitudes >= 0, longitudes, np.nan)
    western = np.where(longitudes < 0, longitudes, np.nan)
    return np.column_stack([points, eastern, western])


def get_longitude_range(low: ArrayLike, high: ArrayLike) -> tuple[np.ndarray, ...]:
    """Return (west, east, width) of the narrower range; west > east if it crosses 180 degrees.

    The last two entries of `low` and `high` bound the columns of `append_hemisphere_columns`.
    """
    low, high = np.asarray(low, float), np.asarray(high, float)
    west, east = np.fmin(low[..., -2], low[..., -1]), np.fmax(high[..., -2], high[..., -1])
    crosses = high[..., -1] + 360 - low[..., -2] < east - west - 1e-9
    west, east = np.where(crosses, low[..., -2], west), np.where(crosses, high[..., -1], east)
    return west, east, east - west + 360 * crosses
