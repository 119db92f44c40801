"""Block indexes for searches with no eps, over the distinct positions.

Any codes are valid at any radius, but short codes reject few pairs beyond the radius that they
were fitted for. So the *near* coding suits a typical core distance, and the *far* coding, which is
built on demand for outliers and for edges between clusters, suits the distance of a typical pair.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dbscan_spark.kernel.blocks.index import (
    BlockIndex,
    build_block_index,
    choose_quantizer,
    supports_blocks,
)
from dbscan_spark.kernel.blocks.quantizer import Quantizer, fit_quantizer
from dbscan_spark.kernel.blocks.vectors import Vectors, read_vectors
from dbscan_spark.kernel.compiler import as_argument, as_coordinates, kernel
from dbscan_spark.kernel.tasks import limit_blas_threads
from dbscan_spark.metrics import Space

_PROBE_COUNT = 16
_MAX_NEAR_FACTOR = 1.25  # times the median core distance
_MIN_FAR_QUERIES = 64  # fewer compute all their distances in the time that a coding takes
_CHUNK_VALUES = 1 << 17
_MIN_RADIUS, _MAX_RADIUS = 1e-99, 1e99  # the range in which `Space` needs no scale


@dataclass(frozen=True)
class Coding:
    quantizer: Quantizer
    index: BlockIndex  # its rows are the points

    def index_queries(self, positions: np.ndarray, group: np.ndarray | None) -> BlockIndex:
        vectors = _read_positions(positions, group, self.index.vectors.radius)
        return build_block_index(self.quantizer, vectors)


@dataclass(frozen=True)
class DistinctPoints:
    """Identical rows are one point, because the filter passes every pair of them."""

    row_to_point: np.ndarray
    point_to_row: np.ndarray
    near_coding: Coding
    far_radius: float
    pair_count: float
    thread_count: int

    @property
    def max_near_distance(self) -> float:
        return _MAX_NEAR_FACTOR * self.near_coding.index.vectors.radius

    def select_far_coding(self, query_count: int) -> Coding:
        """Return the coding for `query_count` searches beyond `max_near_distance`."""
        is_useful = query_count >= _MIN_FAR_QUERIES and self.far_radius > self.max_near_distance
        return self._far_coding if is_useful else self.near_coding

    @cached_property
    def _far_coding(self) -> Coding:
        vectors = self.near_coding.index.vectors._replace(radius=self.far_radius)
        quantizer = fit_quantizer(vectors, self.pair_count)
        return Coding(quantizer, build_block_index(quantizer, vectors, self.thread_count))


def supports_positions(metric: str, positions: np.ndarray) -> bool:
    space = Space.from_metric(metric, 1)
    return len(positions) > 0 and supports_blocks(space, positions.shape[1])


def index_distinct_points(
    positions: np.ndarray,
    group: np.ndarray | None,
    neighbor_count: int,
    query_count: int | None = None,
    thread_count: int = 1,
) -> DistinctPoints | None:
    """Index (n, d) embedded `positions`, or return None if a sample favors the k-d tree.

    The searches are for about `neighbor_count` neighbours of each of `query_count` queries, by
    default the points themselves.
    """
    positions = as_coordinates(positions.astype(np.float64, copy=False))
    group = np.zeros(len(positions), np.int64) if group is None else as_argument(group, np.int64)
    row_to_point, point_to_row = _merge_identical_rows(positions, group)
    if len(point_to_row) < len(positions):
        positions, group = positions[point_to_row], group[point_to_row]
    radius, far_radius = _estimate_radii(positions, group, neighbor_count)
    if not (radius > _MIN_RADIUS and far_radius < _MAX_RADIUS):
        return None
    vectors = _read_positions(positions, group, radius)
    query_count = query_count or len(positions)
    pair_count = query_count * float(np.bincount(group)[group].mean())
    if (quantizer := choose_quantizer(vectors, query_count, pair_count)) is None:
        return None
    coding = Coding(quantizer, build_block_index(quantizer, vectors, thread_count))
    return DistinctPoints(row_to_point, point_to_row, coding, far_radius, pair_count, thread_count)


def _read_positions(positions: np.ndarray, group: np.ndarray | None, radius: float) -> Vectors:
    return read_vectors(Space.from_metric("euclidean", radius), positions, group)


def _merge_identical_rows(
    positions: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `row_to_point` and `point_to_row`. Points are in the order of their first rows."""
    order = positions.view(f"V{positions[0].nbytes}")[:, 0].argsort(kind="stable")
    order = order[group[order].argsort(kind="stable")]
    first_rows = np.arange(len(order))
    _fill_first_rows(positions, group, order, first_rows)
    point_to_row, row_to_point = np.unique_inverse(first_rows)
    return row_to_point.astype(np.int32), point_to_row.astype(np.int32)


@kernel
def _fill_first_rows(
    positions: np.ndarray, group: np.ndarray, order: np.ndarray, first_rows: np.ndarray
) -> None:
    for rank in range(1, len(order)):
        row, previous_row, axis = order[rank], order[rank - 1], 0
        while axis < positions.shape[1] and positions[row, axis] == positions[previous_row, axis]:
            axis += 1
        if axis == positions.shape[1] and group[row] == group[previous_row]:
            first_rows[row] = first_rows[previous_row]


def _estimate_radii(
    positions: np.ndarray, group: np.ndarray, neighbor_count: int
) -> tuple[float, float]:
    """Return the typical distances to a point's last neighbour, and to any point of its group."""
    probes = np.random.default_rng(0).integers(len(positions), size=_PROBE_COUNT)
    squares = np.empty((_PROBE_COUNT, len(positions)))
    step = max(1, _CHUNK_VALUES // positions.shape[1])
    with np.errstate(all="ignore"), limit_blas_threads():
        center = np.median(positions[probes], axis=0)
        queries = positions[probes] - center
        for begin in range(0, len(positions), step):
            chunk = positions[begin : begin + step] - center
            squares[:, begin : begin + step] = np.vecdot(chunk, chunk) - 2 * queries @ chunk.T
        squares += np.vecdot(queries, queries)[:, None]
    lists = [values[group == group[probe]] for probe, values in zip(probes, squares, strict=True)]
    rank = max(neighbor_count, 2)
    lists = [np.sort(np.abs(values)) for values in lists if len(values) > 1]
    pairs = [(values[:rank][-1], values[len(values) // 2]) for values in lists] or [(1.0, 1.0)]
    radius, far_radius = np.sqrt(np.median(pairs, axis=0)).tolist()
    return radius, max(radius, far_radius)
