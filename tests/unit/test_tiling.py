"""What Spark needs of the tiling beyond the right labels."""

import numpy as np
import pytest

from dbscan_spark import dbscan_array
from dbscan_spark.metrics import Space
from dbscan_spark.tiling.batch import InputPoints
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.local_clustering import cluster_tile
from dbscan_spark.tiling.planner import build_tile_tree


@pytest.mark.parametrize("seed", range(5))
def test_a_task_that_runs_twice_gives_each_row_the_same_local_label(seed):
    rng = np.random.default_rng(seed)
    coordinates = rng.integers(0, 120, (6000, 2)) / 2
    config = ClusteringConfig(Space.from_metric("euclidean", 1.0), 4)
    tree = build_tile_tree(config.space, coordinates, None, len(coordinates), 4)
    points = InputPoints(coordinates=coordinates, group=rng.integers(0, 2, len(coordinates)))
    points = points.take(tree.find_owners(coordinates, None, rng) == 0)
    order = rng.permutation(len(points))
    first, _ = cluster_tile(config, tree, 0, points)
    second, _ = cluster_tile(config, tree, 0, points.take(order))
    assert len(np.unique(first)) > 100
    np.testing.assert_array_equal(first[order], second)


def test_a_point_that_becomes_core_across_a_split_joins_interior_cores():
    """A and B are cores, over eps from each other and the split. With p, o is core and joins them.

    aaa  A       |
              o  |  p
    bbb  B       |
    """
    left = [(-0.3, 0), (-1.05, 0.6), (-1.05, -0.62), *[(-1.8, 1), (-1.8, -1)] * 3]
    points = np.array(left + [(0.3 + 5 * step, 0) for step in range(9)])
    tree = build_tile_tree(Space.from_metric("euclidean", 1.0), points, None, len(points), 2)
    assert (tree.split_axis.tolist(), tree.split_value.tolist()) == ([0], [0])
    labels, _ = dbscan_array(points, eps=1, min_samples=4, max_tile_points=9)
    assert labels.tolist() == [0] * 10 + [-1] * 8


def test_group_keys_are_compared_past_a_nul():
    labels, _ = dbscan_array([[0, 0], [0, 0]], eps=1, min_samples=1, by=["a\0b", "a\0c"])
    assert labels.tolist() == [0, 1]
