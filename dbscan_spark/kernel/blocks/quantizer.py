"""Map positions to int8 codes whose distances, up to a known error, are lower bounds.

Every step before the rounding is non-expansive: clipping to a box or a ball, and keeping some
orthonormal axes. The sample decides how many pairs are rejected, and never which are neighbours.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from dbscan_spark.kernel.blocks.simd import AXIS_MULTIPLE
from dbscan_spark.kernel.blocks.vectors import Vectors, compute_offsets
from dbscan_spark.kernel.tasks import limit_blas_threads, run_tasks

MAX_CODE = 90  # the largest for which two products (MAX_CODE - a) * b add up within int16

_MAX_SCALE = 256.0
_MAX_CODE_DISTANCE = 350.0  # from 362 the filter's 16-bit sums wrap around, and may pass again
_MAX_OFFSET = 1e15  # in radii; keeps squares finite
_MAX_AXES = 768
_TRAINING_ROWS = 4096
_VALIDATION_ROWS = 512
MAX_SAMPLE_ROWS = _TRAINING_ROWS + _VALIDATION_ROWS
_CHUNK_VALUES = 1 << 17
_PAIRS_PER_SQUARED_DIMENSION = 100  # with fewer, finding principal axes costs more than it saves

# CPU seconds on one AVX2 core. Only their ratio affects the choice of axes.
_FILTER_SECONDS_PER_AXIS = 8e-12
_PREDICATE_SECONDS_PER_AXIS = 6e-10


@dataclass(frozen=True)
class Quantizer:
    """Lengths are in radii, except for `center`."""

    center: np.ndarray  # (d,) float64
    max_norm: float  # offsets from the center are clipped to this length
    basis: np.ndarray | None = None  # (d, axis_count) float32; None keeps the original axes
    scale: float = 1.0  # code units in one radius
    stretch: float = 1.0  # bounds the spectral norm of `basis`
    false_positive_rate: float = 0.0  # the fraction of pairs that pass and are not neighbours

    @property
    def axis_count(self) -> int:
        """The code length, including the zeros that pad it."""
        axis_count = len(self.center) if self.basis is None else self.basis.shape[1]
        return math.ceil(axis_count / AXIS_MULTIPLE) * AXIS_MULTIPLE

    @property
    def seconds_per_pair(self) -> float:
        """The estimated CPU time to compare one pair."""
        predicate_seconds = _PREDICATE_SECONDS_PER_AXIS * len(self.center)
        filter_seconds = _FILTER_SECONDS_PER_AXIS * self.axis_count
        return filter_seconds + self.false_positive_rate * predicate_seconds


def fit_quantizer(vectors: Vectors, pair_count: float) -> Quantizer:
    """Return the quantizer that is fastest on a sample of `vectors`, for `pair_count` pairs."""
    row_count, dimensions = len(vectors.coordinates), vectors.dimensions
    use_principal_axes = pair_count > _PAIRS_PER_SQUARED_DIMENSION * dimensions**2
    training_count = min(_TRAINING_ROWS, 16 * dimensions) * use_principal_axes
    validation_count = max(2, min(_VALIDATION_ROWS, row_count // 4))
    sample_size = min(row_count, training_count + validation_count)
    rows = np.random.default_rng(0).choice(row_count, sample_size, replace=False)
    validation_rows, training_rows = rows[:validation_count], rows[validation_count:]

    quantizer = _fit_bounding_ball(vectors, validation_rows)
    sample = _clip_offsets(quantizer, vectors, validation_rows)
    with limit_blas_threads():
        if not len(training_rows) or not use_principal_axes:
            return _fit_scale(quantizer, sample, _count_pairs_within(sample, 1.0))
        basis = _find_principal_axes(quantizer, vectors, training_rows)
        projected, neighbor_count = sample @ basis, _count_pairs_within(sample, 1.0)
        best, axis_count = _fit_scale(quantizer, sample, neighbor_count), 2 * AXIS_MULTIPLE
        while axis_count * _FILTER_SECONDS_PER_AXIS < best.seconds_per_pair:
            candidate = replace(quantizer, basis=basis[:, :axis_count])
            candidate = _fit_scale(candidate, projected[:, :axis_count], neighbor_count)
            best = candidate if candidate.seconds_per_pair < best.seconds_per_pair else best
            if axis_count >= basis.shape[1]:
                break
            axis_count += AXIS_MULTIPLE * max(1, axis_count // 40)
        if best.basis is None:
            return best
        columns = best.basis.astype(np.float64)
        defect = np.linalg.norm(columns.T @ columns - np.eye(columns.shape[1]))
    return replace(best, basis=best.basis.copy(), stretch=math.sqrt(1 + defect))


def quantize_vectors(
    quantizer: Quantizer, vectors: Vectors, thread_count: int = 1
) -> tuple[np.ndarray, float]:
    """Return the (n, axis_count) int8 codes, and a bound on the error of any code as a length."""
    row_count, dimensions = len(vectors.coordinates), vectors.dimensions
    codes = np.zeros((row_count, quantizer.axis_count), np.int8)
    step = max(64, _CHUNK_VALUES // dimensions)

    def quantize_chunk(begin: int) -> float:
        rows = np.arange(begin, min(begin + step, row_count))
        values = _clip_offsets(quantizer, vectors, rows)
        projected = values if quantizer.basis is None else values @ quantizer.basis
        rounded, rounding_error = _round_to_codes(projected, quantizer.scale)
        codes[begin : begin + step, : rounded.shape[1]] = rounded
        return rounding_error

    with limit_blas_threads():
        errors = run_tasks("quantize", quantize_chunk, range(0, row_count, step), thread_count)
    # Twice the worst-case float32 error of the conversion, the matrix product and the scaling.
    operation_count = 1 if quantizer.basis is None else dimensions * math.sqrt(quantizer.axis_count)
    float32_error = (operation_count + 4) * 2.0**-23 * quantizer.max_norm * quantizer.scale
    return codes, max(errors, default=0.0) * (1 + 2.0**-10) + float32_error


def _fit_bounding_ball(vectors: Vectors, rows: np.ndarray) -> Quantizer:
    """Return a center and a `max_norm` that outliers among `rows` do not affect."""
    positions = compute_offsets(vectors, rows[:127], np.zeros(vectors.dimensions))
    median = np.sort(positions, axis=0)[len(positions) // 2].copy()
    offsets = _clip_offsets(Quantizer(median, _MAX_OFFSET), vectors, rows)
    norms = np.linalg.norm(offsets, axis=1)
    return Quantizer(median, max(1.0, 2 * float(np.quantile(norms, 0.9, method="lower"))))


def _clip_offsets(quantizer: Quantizer, vectors: Vectors, rows: np.ndarray) -> np.ndarray:
    """Return the (m, d) float32 offsets from the center, in radii, clipped to `max_norm`."""
    offsets = compute_offsets(vectors, rows, quantizer.center)
    max_length = quantizer.max_norm * vectors.radius
    offsets.clip(-max_length, max_length, out=offsets)
    factors = quantizer.max_norm / np.maximum(np.sqrt(np.vecdot(offsets, offsets)), max_length)
    offsets *= factors[:, None]
    return offsets.astype(np.float32)


def _find_principal_axes(quantizer: Quantizer, vectors: Vectors, rows: np.ndarray) -> np.ndarray:
    """Return (d, min(d, _MAX_AXES)) float32 orthonormal columns, by decreasing variance."""
    sample = np.concatenate(
        [_clip_offsets(quantizer, vectors, chunk) for chunk in np.array_split(rows, 16)]
    )
    sample -= sample.mean(axis=0)
    sample /= quantizer.max_norm
    if vectors.dimensions <= _MAX_AXES:
        return np.linalg.eigh(sample.T @ sample).eigenvectors[:, ::-1].copy()
    # One step of subspace iteration avoids an eigendecomposition that is cubic in d.
    subspace = np.linalg.qr(sample.T @ (sample @ sample[:_MAX_AXES].T)).Q
    sample = sample @ subspace
    return subspace @ np.linalg.eigh(sample.T @ sample).eigenvectors[:, ::-1].copy()


def _fit_scale(quantizer: Quantizer, projected: np.ndarray, neighbor_count: int) -> Quantizer:
    """Set `scale` and `false_positive_rate` from a `projected` sample with that many neighbours."""
    squares = np.vecdot(projected, projected)
    squared_distances = squares[:32, None] + squares - 2 * projected[:32] @ projected.T
    common, rare = np.sqrt(np.quantile(squared_distances, [0.8, 0.999]).clip(1e-9)).tolist()
    long_distance = min(rare, 2 * common)  # outliers must not coarsen the scale
    large_value = max(float(np.quantile(np.abs(projected).max(axis=1), 0.9)), 1e-9)
    scale = min(_MAX_SCALE, _MAX_CODE_DISTANCE / long_distance, MAX_CODE / large_value)
    codes, error = _round_to_codes(projected, scale)
    false_positive_count = max(0, _count_pairs_within(codes, scale + 2 * error) - neighbor_count)
    return replace(
        quantizer, scale=scale, false_positive_rate=false_positive_count / len(codes) ** 2
    )


def _round_to_codes(projected: np.ndarray, scale: float) -> tuple[np.ndarray, float]:
    """Return (m, k) float32 codes, and the largest Euclidean length of a row's rounding."""
    values = (projected * np.float32(scale)).clip(-MAX_CODE, MAX_CODE)
    codes = np.rint(values)
    values -= codes
    return codes, math.sqrt(np.vecdot(values, values).max())


def _count_pairs_within(values: np.ndarray, distance: float) -> int:
    """Estimate the number of ordered pairs of distinct rows within `distance`."""
    products = values @ values.T
    half_squares = products.diagonal() / 2
    products -= half_squares
    is_within = products >= (half_squares - distance**2 / 2)[:, None]
    return int(np.count_nonzero(is_within)) - len(values)
