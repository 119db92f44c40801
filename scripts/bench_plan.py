"""Plan a job of 10 billion rows, and time assigning a thousandth of its rows to the tiles.

python scripts/bench_plan.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from bench.case import Case

from dbscan_spark.metrics import Space
from dbscan_spark.tiling.planner import build_tile_tree, get_sample_size

PLANNED_ROWS = 10_000_000_000
ASSIGNED_ROWS = 10_000_000


def main(cache):
    case = Case("towns-2d", ASSIGNED_ROWS, cache, cache)
    points = case.load_arrays()["points"]
    # The same map with a thousand times the rows, and eps reduced to keep the neighbor counts.
    eps = case.options["eps"] * (ASSIGNED_ROWS / PLANNED_ROWS) ** 0.5
    space = Space.from_metric("euclidean", eps)
    print("| tiles | plan, s | halo | assigning 10 million rows, s | largest tile / mean |")
    print("| --- " * 5 + "|")
    for tile_count in (8, 10_240):
        start = time.perf_counter()
        sample = points[: get_sample_size(tile_count, 2)]
        tree = build_tile_tree(space, sample, None, PLANNED_ROWS, tile_count)
        planned = time.perf_counter()
        counts = np.bincount(tree.find_owners(points, None, np.random.default_rng(0)))
        print(
            f"| {tree.tile_count:,} | {planned - start:.2f} | {tree.halo_overhead:.2%} "
            f"| {time.perf_counter() - planned:.2f} | {counts.max() / counts.mean():.2f} |"
        )


if __name__ == "__main__":
    main(Path(tempfile.gettempdir(), "dbscan-spark-benchmark"))
