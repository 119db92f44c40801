"""The parameters of a run, in the form that tiles use."""

from dataclasses import dataclass

import numpy as np

from dbscan_spark.kernel.blocks.quantizer import Quantizer
from dbscan_spark.kernel.kd_tree import Index, build_index
from dbscan_spark.kernel.weights import get_fixed_point_threshold
from dbscan_spark.metrics import Space, find_valid_coordinates
from dbscan_spark.tiling.batch import InputPoints, Points


@dataclass(frozen=True)
class ClusteringConfig:
    space: Space
    min_samples: int = 1
    min_cluster_size: int | None = None
    quantizer: Quantizer | None = None  # selects the block filter in place of the tree

    @property
    def core_threshold(self) -> float:
        """`min_samples` as a fixed-point weight."""
        return get_fixed_point_threshold(self.min_samples)

    @property
    def size_threshold(self) -> float:
        """`min_cluster_size` as a fixed-point weight."""
        return get_fixed_point_threshold(self.min_cluster_size or 0)

    def find_valid(self, points: Points) -> np.ndarray:
        """Return the mask of the points that can be clustered."""
        dimensions = points.coordinates.shape[1] - self.space.has_time
        is_valid = find_valid_coordinates(self.space.metric, points.coordinates[:, :dimensions])
        if self.space.has_time:
            is_valid &= np.isfinite(points.coordinates[:, -1])
        if isinstance(points, InputPoints) and points.weight is not None:
            is_valid &= np.isfinite(points.weight) & (points.weight >= 0)
        return is_valid

    def compute_positions(self, points: Points) -> np.ndarray:
        """Return the (n, d) float64 positions of valid points."""
        return self.space.compute_positions(points.coordinates.astype(np.float64, copy=False))

    def build_index(self, points: Points) -> Index:
        return build_index(self.space, self.compute_positions(points), points.factorize_groups())
