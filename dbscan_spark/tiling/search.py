"""Find the core points, components and nearest cores of one tile, with the tree or the blocks."""

from dataclasses import dataclass, replace

import numpy as np

from dbscan_spark.kernel.blocks.cluster import cluster_blocks
from dbscan_spark.kernel.blocks.index import build_block_index, choose_quantizer, supports_blocks
from dbscan_spark.kernel.blocks.quantizer import MAX_SAMPLE_ROWS
from dbscan_spark.kernel.blocks.vectors import read_vectors
from dbscan_spark.kernel.core_points import sum_neighbor_weights
from dbscan_spark.kernel.kd_tree import Index
from dbscan_spark.kernel.links import link_cores
from dbscan_spark.kernel.nearest_core import find_nearest_cores
from dbscan_spark.kernel.weights import get_fixed_point_scale, to_fixed_point
from dbscan_spark.tiling.batch import InputPoints, Points
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.order import find_representative_rows

_MIN_WARNING_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class SearchResult:
    """Arrays are by point unless their name says otherwise. The tree merges duplicate rows."""

    index: Index | None  # None after a block search, in which each row is a point
    row_to_point: np.ndarray
    rows: np.ndarray  # each point's row with the smallest coordinates
    weight: np.ndarray
    neighbor_weight: np.ndarray
    component: np.ndarray  # -1 unless the point is core
    component_count: int
    nearest_row: np.ndarray  # the nearest core of a border point, and else -1


def choose_search(
    config: ClusteringConfig, sample: Points, row_count: int, pair_count: float | None = None
) -> ClusteringConfig:
    """Return `config`, with a quantizer if the block filter suits the data better than the tree.

    `sample` holds some or all of the `row_count` valid rows. `pair_count` is the number of pairs
    to compare, by default those within a group.
    """
    dimensions = sample.coordinates.shape[1] - config.space.has_time
    if not len(sample) or not supports_blocks(config.space, dimensions):
        return config
    if pair_count is None:
        pair_count = estimate_pair_count(sample, row_count)
    size = min(len(sample), MAX_SAMPLE_ROWS)
    rows = np.random.default_rng(0).choice(len(sample), size, replace=False)
    vectors = read_vectors(config.space, sample.coordinates[rows])
    return replace(config, quantizer=choose_quantizer(vectors, row_count, pair_count))


def estimate_pair_count(sample: Points, row_count: int) -> float:
    """Estimate how many pairs of `row_count` rows share a group."""
    if (group := sample.factorize_groups()) is None or len(sample) < 2:
        return row_count**2 / 2
    sizes = np.bincount(group).astype(np.float64)
    return row_count**2 / 2 * float(sizes @ (sizes - 1)) / (len(sample) * (len(sample) - 1))


def estimate_point_bytes(config: ClusteringConfig, width: int, value_bytes: int = 8) -> int:
    """Estimate the peak memory for each point of a tile, whose coordinates have `value_bytes`."""
    if config.quantizer is None:
        return 120 + 44 * width
    return 120 + 3 * value_bytes * width + config.quantizer.axis_count


def describe_quadratic_cost(pair_count: float, cpu_seconds: float, cpu_count: int) -> str | None:
    """Return the warning for a run that compares `pair_count` pairs, if it takes long."""
    if (seconds := cpu_seconds / cpu_count) < _MIN_WARNING_SECONDS:
        return None
    duration = f"{seconds / 3600:,.1f} hours" if seconds > 7200 else f"{seconds / 60:.1f} minutes"
    return (
        f"eps is large beside the spread of each dimension, so up to {pair_count:.1e} pairs are "
        f"compared. That takes up to about {duration} on {cpu_count} CPU{'s' * (cpu_count > 1)}, "
        "and grows with the square of the rows"
    )


def search_tile(config: ClusteringConfig, points: InputPoints, thread_count: int) -> SearchResult:
    """Search one or more valid points."""
    if config.quantizer is None:
        return _search_tree(config, points, thread_count)
    vectors = read_vectors(
        config.space, points.coordinates, points.factorize_groups(), thread_count
    )
    index = build_block_index(config.quantizer, vectors, thread_count)
    rows = np.arange(len(points), dtype=np.int32)
    weight = sum_point_weights(points, rows, len(rows), config.min_samples)
    clusters = cluster_blocks(index, weight.copy(), config.core_threshold, thread_count)
    return SearchResult(
        index=None, row_to_point=rows, rows=rows, weight=weight, **clusters._asdict()
    )


def sum_point_weights(
    points: InputPoints, row_to_point: np.ndarray, point_count: int, threshold: int
) -> np.ndarray:
    """Return the fixed-point weight of each point, summed over its identical rows.

    The result may be a read-only view of one value.
    """
    if points.weight is not None:
        return np.bincount(row_to_point, to_fixed_point(points.weight, threshold))
    if point_count == len(points):
        return np.broadcast_to(get_fixed_point_scale(threshold), point_count)
    return np.bincount(row_to_point) * get_fixed_point_scale(threshold)


def _search_tree(config: ClusteringConfig, points: InputPoints, thread_count: int) -> SearchResult:
    index = config.build_index(points)
    rows = find_representative_rows(index, points)
    weight = sum_point_weights(points, index.row_to_point, len(rows), config.min_samples)
    neighbor_weight = sum_neighbor_weights(index, weight, config.core_threshold, None, thread_count)
    is_core = neighbor_weight >= config.core_threshold
    component, component_count = link_cores(index, is_core, thread_count)

    nearest_row = np.full(len(is_core), -1, np.int32)
    # A point that gathered only its own weight has no neighbor, unless a weight can be zero.
    has_zero_weight = points.weight is not None and weight.min() == 0
    may_be_border = ~is_core & ((neighbor_weight > weight) | has_zero_weight)
    if component_count and may_be_border.any():
        core_row = rows | (component >> 31)  # -1 unless the point is core
        nearest_row, _ = find_nearest_cores(
            index, points.coordinates, core_row, may_be_border, thread_count
        )
    return SearchResult(
        index=index,
        row_to_point=index.row_to_point,
        rows=rows,
        weight=weight,
        neighbor_weight=neighbor_weight,
        component=component,
        component_count=component_count,
        nearest_row=nearest_row,
    )
