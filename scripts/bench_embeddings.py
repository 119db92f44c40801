"""Time cosine DBSCAN on embeddings beside a blocked float32 matrix product; print Markdown.

    python scripts/bench_embeddings.py VECTORS.npy --rows 50000 --spark

If --rows exceeds the file's rows, further copies are reflected along random principal axes. That
keeps the spectrum and the neighbors within each copy. "MB" is the peak resident memory above the
loaded float32 input. The exit code is 1 if the implementations disagree on the core points or on
the number of clusters.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits
lazy from pyspark.sql import SparkSession

from dbscan_spark import dbscan_array
lazy from dbscan_spark import dbscan
lazy from dbscan_spark.ml import DBSCAN

MIN_SAMPLES = 5
BLOCK_ROWS = 1024
MODEL_ROWS = 10_000

type Clusterer = Callable[[np.ndarray, float], tuple[np.ndarray, np.ndarray]]


class Measurement(NamedTuple):
    seconds: float
    core_count: int
    cluster_count: int
    megabytes: float = math.nan


def cluster_with_library(points: np.ndarray, eps: float) -> tuple[np.ndarray, np.ndarray]:
    return dbscan_array(points, eps=eps, min_samples=MIN_SAMPLES, metric="cosine")


def cluster_with_matrix_product(points: np.ndarray, eps: float) -> tuple[np.ndarray, np.ndarray]:
    """The baseline: the upper triangle in blocks on all CPUs, a float64 recheck, components."""
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)

    def find_pairs(begin: int) -> np.ndarray:
        pairs = []
        for other in range(begin, len(unit), BLOCK_ROWS):
            products = unit[begin : begin + BLOCK_ROWS] @ unit[other : other + BLOCK_ROWS].T
            indexes = np.flatnonzero(products >= 1 - eps - 1e-4)
            rows, columns = np.divmod(indexes, products.shape[1])
            rows, columns = rows + begin, columns + other
            is_neighbor = products.ravel()[indexes] >= 1 - eps + 1e-4
            a, b = (points[side[~is_neighbor]].astype(np.float64) for side in (rows, columns))
            cosines = np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))
            is_neighbor[~is_neighbor] = 1 - cosines <= eps
            pairs.append(np.stack([rows, columns])[:, is_neighbor & (rows < columns)])
        return np.hstack(pairs)

    with threadpool_limits(1), ThreadPoolExecutor(os.process_cpu_count()) as pool:
        pairs = np.hstack(list(pool.map(find_pairs, range(0, len(unit), BLOCK_ROWS))))
    is_core = np.bincount(pairs.ravel(), minlength=len(unit)) + 1 >= MIN_SAMPLES
    links = pairs[:, is_core[pairs].all(axis=0)]
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(len(unit),) * 2)
    labels = np.where(is_core, connected_components(graph, directed=False)[1], -1)
    for border, core in (pairs, pairs[::-1]):
        is_attached = is_core[core] & ~is_core[border]
        labels[border[is_attached]] = labels[core[is_attached]]
    return labels, is_core


def load_points(path: Path, row_count: int | None) -> np.ndarray:
    points = np.load(path).astype(np.float32)
    if row_count is None or row_count <= len(points):
        return points[:row_count]
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    mean, rng = points.mean(axis=0), np.random.default_rng(0)
    axes = np.linalg.eigh(np.cov(points.T)).eigenvectors.astype(np.float32)
    copies = [points]
    while len(copies) * len(points) < row_count:
        signs = rng.choice(np.float32([-1, 1]), len(axes))
        copies.append((points - mean) @ (axes * signs @ axes.T) + mean)
    return np.concatenate(copies)[:row_count]


def time_fastest(function: Callable[[], object], run_count: int) -> float:
    durations = []
    for _ in range(run_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def measure_array(cluster: Clusterer, path: Path, eps: float, run_count: int) -> Measurement:
    """Run this in a new process, whose allocator holds no free memory from an earlier case."""
    points, process = np.load(path), psutil.Process()
    cluster(points[:1000], eps)
    initial_bytes = peak_bytes = process.memory_info().rss
    results = []
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(time_fastest, lambda: results.append(cluster(points, eps)), run_count)
        while not future.done():
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.005)
    labels, is_core = results[0]
    megabytes = (peak_bytes - initial_bytes) / 1e6
    return Measurement(future.result(), is_core.sum(), len(np.unique(labels[is_core])), megabytes)


def measure_spark(
    points: np.ndarray, directory: Path, eps_values: list[float], run_count: int
) -> Iterator[Measurement]:
    """Yield the time from Parquet to Parquet for each eps, after one run to warm up."""
    source, output = str(directory / "input"), str(directory / "output")
    vectors = pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1])
    table = pa.table({"id": np.arange(len(points)), "embedding": vectors})
    pq.write_to_dataset(table, source, max_rows_per_file=12_500, row_group_size=12_500)
    builder = SparkSession.builder.master("local[*]").config("spark.driver.memory", "4g")
    spark = builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()

    def run_dbscan(eps: float) -> None:
        df = spark.read.parquet(source)
        result = dbscan(df, "embedding", eps=eps, min_samples=MIN_SAMPLES, metric="cosine")
        result.write.parquet(output, mode="overwrite")

    run_dbscan(eps_values[0])
    for eps in eps_values:
        seconds = time_fastest(partial(run_dbscan, eps), run_count)
        cores = spark.read.parquet(output).where("point_type = 'core'").select("cluster")
        yield Measurement(seconds, cores.count(), cores.distinct().count())

    df = spark.read.parquet(source)
    seconds = time_fastest(lambda: df.repartition(2).write.parquet(output, mode="overwrite"), 1)
    print(f"Spark reads, shuffles and writes these rows in {seconds:.2f} s.")
    estimator = DBSCAN(featuresCol="embedding", eps=eps_values[0], minSamples=1, metric="cosine")
    model, row = estimator.fit(df.limit(MODEL_ROWS)), df.limit(1).localCheckpoint()
    seconds = time_fastest(lambda: model.transform(row).collect(), 3)
    latency = time_fastest(lambda: row.mapInArrow(lambda batches: batches, row.schema).collect(), 3)
    print(f"One row against {MODEL_ROWS:,} cores: {seconds:.2f} s; mapInArrow: {latency:.2f} s.\n")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("vectors", type=Path, help="a .npy file of shape (n, d)")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--eps", type=float, nargs="+", default=[0.05, 0.15, 0.3])
    parser.add_argument("--runs", type=int, default=3, help="the fastest is reported")
    parser.add_argument("--spark", action="store_true", help="also time dbscan and transform")
    parser.add_argument("--skip-baseline", action="store_true")
    arguments = parser.parse_args()

    points = load_points(arguments.vectors, arguments.rows)
    clusterers: dict[str, Clusterer] = {"dbscan_array": cluster_with_library}
    if not arguments.skip_baseline:
        clusterers["matrix product"] = cluster_with_matrix_product
    results: dict[str, list[Measurement]] = {}
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
    ):
        np.save(path := Path(name, "points.npy"), points)
        for label, cluster in clusterers.items():
            measure = partial(measure_array, cluster, path, run_count=arguments.runs)
            results[label] = list(pool.map(measure, arguments.eps))
        if arguments.spark:
            measurements = measure_spark(points, Path(name), arguments.eps, arguments.runs)
            results["dbscan on Spark"] = list(measurements)

    print(f"{len(points):,} x {points.shape[1]}, {points.nbytes / 1e6:.0f} MB\n")
    print("| seconds |", *(f"eps {eps} |" for eps in arguments.eps), "MB |")
    print("| --- " * (len(arguments.eps) + 2) + "|")
    for label, row in results.items():
        megabytes = max(measurement.megabytes for measurement in row)
        memory = "" if math.isnan(megabytes) else f"{megabytes:.0f}"
        print(f"| {label} |", *(f"{measurement.seconds:.2f} |" for measurement in row), memory, "|")
    counts = {tuple((m.core_count, m.cluster_count) for m in row) for row in results.values()}
    if len(counts) > 1:
        print(f"The (core, cluster) counts differ: {counts}", file=sys.stderr)
    return int(len(counts) > 1)


if __name__ == "__main__":
    sys.exit(main())
