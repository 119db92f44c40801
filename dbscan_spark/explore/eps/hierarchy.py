"""The hierarchy of a bounded set of points, with one leaf for each distinct point."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dbscan_spark.array_input import get_thread_count
from dbscan_spark.explore.eps.sample import Neighborhood, Sample
from dbscan_spark.hierarchy.rounding import flush_to_zero
from dbscan_spark.kernel.dendrogram import (
    NONE,
    Dendrogram,
    build_dendrogram,
    sort_edges,
    sum_descendants,
)
from dbscan_spark.kernel.search_index import build_search_index
from dbscan_spark.kernel.weights import get_fixed_point_threshold, to_fixed_point
from dbscan_spark.metrics import Space

MIN_NEIGHBOR_POINTS = 5  # a density from fewer distinct points is mostly sampling error
_MIN_SMOOTHED_FRACTION = 0.25
_MIN_SMOOTHED_POINTS = 50  # with fewer, a stable cluster can be smaller than MIN_NEIGHBOR_POINTS
_PROBE_COUNT = 10_000
_DOUBLING_PROBE_COUNT = 1000
_MIN_THREADED_VALUES = 20_000


@dataclass(frozen=True)
class Hierarchy:
    """Arrays are by point, and the points are the dendrogram's first nodes. Levels are eps."""

    metric: str
    dendrogram: Dendrogram
    row_counts: np.ndarray
    border_levels: np.ndarray  # from this level the point is not noise
    border_cores: np.ndarray  # the core point through which it then is in a cluster
    probes: np.ndarray  # a uniform sample of the points, on which labels are compared
    doubling_step: float  # the typical increase of log(eps) that doubles a neighborhood's weight
    # If many neighborhoods have under MIN_NEIGHBOR_POINTS distinct points: the hierarchy of the
    # same points, with core distances that are raised to include that many.
    smoothed: Hierarchy | None = None

    @property
    def core_distances(self) -> np.ndarray:
        return self.dendrogram.levels[: len(self.row_counts)]

    @cached_property
    def point_counts(self) -> np.ndarray:
        """The number of points in each node."""
        return self.sum_subtrees(np.ones(len(self.row_counts)))

    def sum_subtrees(self, point_values: np.ndarray) -> np.ndarray:
        parents = self.dendrogram.parents
        values = np.pad(point_values, (0, len(parents) - len(point_values)))
        return values + sum_descendants(parents, values)

    def label_points(self, points: np.ndarray | slice, eps: float) -> np.ndarray:
        """Return the node that is each point's DBSCAN cluster, or NONE for noise."""
        cores = np.where(self.border_levels[points] <= eps, self.border_cores[points], NONE)
        return self.dendrogram.find_nodes(cores, np.full(len(cores), eps))

    def label_probes(self, eps: float) -> np.ndarray:
        nodes = self.label_points(self.probes, eps)
        if self.smoothed:  # in which a smaller cluster is noise
            nodes[self.point_counts[nodes] < MIN_NEIGHBOR_POINTS] = NONE
        return nodes

    def sweep(self, eps_values: list[float]) -> pd.DataFrame:
        """Return the table of `sweep_eps`."""
        parents, levels, _ = self.dendrogram
        sizes = self.sum_subtrees(self.row_counts).astype(np.int64)
        parent_levels = np.append(levels, np.inf)[parents]
        rows = []
        for eps in eps_values:
            space = Space.from_metric(self.metric, eps)
            limit = space.to_metric_unit(np.array(space.radius))  # rounded as the levels are
            core_counts = sizes[(levels <= limit) & (limit < parent_levels)]
            rows.append(
                {
                    "eps": eps,
                    "cluster_count": len(core_counts),
                    "core_count": core_counts.sum(),
                    "noise_count": self.row_counts[self.border_levels > limit].sum(),
                    "largest_cluster_core_count": core_counts.max(initial=0),
                }
            )
        return pd.DataFrame(rows)


def build_hierarchy(neighborhood: Neighborhood, sample: Sample) -> Hierarchy:
    """Build the exact hierarchy of the non-empty `sample`, as if there were no other rows."""
    is_large = sample.coordinates.size >= _MIN_THREADED_VALUES
    thread_count = get_thread_count(None) if is_large else 1
    space = neighborhood.make_space(sample.coordinates)
    positions = space.compute_positions(sample.coordinates)
    index = build_search_index(
        space.metric,
        positions,
        neighborhood.min_samples,
        sample.factorize_groups(),
        space.time_radius,
        thread_count,
    )
    row_points = index.row_to_point

    def find_core_distances(
        weight: np.ndarray, min_samples: int, points: np.ndarray | None = None
    ) -> np.ndarray:
        weights = to_fixed_point(weight, min_samples)
        threshold = get_fixed_point_threshold(min_samples)
        distances = index.compute_core_distances(weights, threshold, points, thread_count)
        return flush_to_zero(space.metric, distances)

    def to_eps(distances: np.ndarray) -> np.ndarray:
        return np.where(distances < np.inf, space.to_metric_unit(distances), np.inf)

    def build_from(core_distances: np.ndarray, weight: np.ndarray, max_weight: int) -> Hierarchy:
        edges = sort_edges(index.build_spanning_forest(core_distances, thread_count))
        edges = edges._replace(level=flush_to_zero(space.metric, edges.level))
        border_levels, border_cores = index.find_border_cores(core_distances, thread_count)
        dendrogram = build_dendrogram(core_distances, edges)

        probes = row_points[:_PROBE_COUNT]
        near, far = (
            to_eps(find_core_distances(weight, k, probes[:_DOUBLING_PROBE_COUNT]))
            for k in (max_weight // 2, max_weight)
        )
        is_measured = (near > 0) & (far < np.inf)
        steps = np.log(far[is_measured]) - np.log(near[is_measured])
        return Hierarchy(
            space.metric,
            dendrogram._replace(levels=to_eps(dendrogram.levels)),
            np.bincount(row_points, sample.row_count).astype(np.int64),
            to_eps(border_levels),
            border_cores,
            probes,
            doubling_step=float(steps.mean()) if len(steps) else 0.0,
        )

    core_distances = find_core_distances(sample.weight, neighborhood.min_samples)
    hierarchy = build_from(core_distances, sample.weight, neighborhood.max_weight)
    has_enough_neighbors = (
        sample.weight.max() * (MIN_NEIGHBOR_POINTS - 1) < neighborhood.min_samples
    )
    if has_enough_neighbors or len(sample) < _MIN_SMOOTHED_POINTS:
        return hierarchy
    unit_weights = np.ones(len(sample))
    min_distances = find_core_distances(unit_weights, MIN_NEIGHBOR_POINTS)
    is_raised = (core_distances < min_distances) & (min_distances < np.inf)
    if is_raised.mean() < _MIN_SMOOTHED_FRACTION:
        return hierarchy
    core_distances = np.where(is_raised, min_distances, core_distances)
    smoothed = build_from(core_distances, unit_weights, 2 * MIN_NEIGHBOR_POINTS)
    return replace(hierarchy, smoothed=smoothed)
