"""Project high-dimensional points to float32 on their principal axes, for early rejection."""

from typing import NamedTuple

import numpy as np

from dbscan_spark.metrics import Space

_SAMPLE_SIZE = 2048
_CHUNK_VALUES = 1 << 18
_MAX_ERROR_BOUND = 0.02


class Projection(NamedTuple):
    """Distances between rows of `values` are within `error_bound` of `scale` times the exact."""

    values: np.ndarray
    scale: float = 1.0
    error_bound: float = 0.0


def project_positions(space: Space, positions: np.ndarray) -> Projection:
    """Project (n, d) float64 `positions`, or return them unchanged if float32 is too coarse."""
    row_count, dimensions = positions.shape
    if space.has_time:
        return Projection(positions)
    values = np.empty(positions.shape, np.float32)
    sample = positions[:: max(1, row_count // _SAMPLE_SIZE)]
    with np.errstate(all="ignore"):
        center = np.median(sample[:: max(1, len(sample) // 64)], axis=0)
        unit = space.radius
        if unit == np.inf:  # with no radius, the typical distance from the center is the unit
            unit = float(np.median(np.linalg.norm(sample - center, space.norm, axis=1))) or 1.0
        centered_sample = np.clip((sample - center) / unit, -1e9, 1e9)
        rotation = None
        # Rotation preserves only Euclidean distances, and needs more points than axes.
        if space.norm == 2 and row_count > 2 * dimensions and np.isfinite(centered_sample).all():
            centered_sample -= centered_sample.mean(axis=0)
            rotation = np.linalg.eigh(centered_sample.T @ centered_sample)[1][:, ::-1].copy()
        chunk_size = max(1, _CHUNK_VALUES // dimensions)
        max_norms = []
        for start in range(0, row_count, chunk_size):
            chunk = positions[start : start + chunk_size] - center
            chunk /= unit
            max_norms.append(np.linalg.norm(chunk, space.norm, axis=1).max())
            values[start : start + chunk_size] = chunk if rotation is None else chunk @ rotation
    # Twice the rounding of two points to float32, plus twice that of a float32 sum over the axes.
    error_bound = float(np.max(max_norms)) * 2.0**-22 + (dimensions + 4) * 2.0**-23
    return (
        Projection(values, 1 / unit, error_bound)
        if error_bound <= _MAX_ERROR_BOUND
        else Projection(positions)
    )
