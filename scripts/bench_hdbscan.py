"""Time HDBSCAN beside its peers on arrays, or beside `dbscan` on Spark.

    python scripts/bench_hdbscan.py array towns-2d towns-3d --peer-python PEERS/bin/python
    python scripts/bench_hdbscan.py spark towns-2d --rows 10000000
    python scripts/bench_hdbscan.py array VECTORS.npy --rows 50000 --peer-python PEERS/bin/python

The peers' interpreter needs quitefastmst, fast_hdbscan or scikit-learn; by default no peer runs.
A .npy file holds embeddings: the metric is cosine, peers get unit vectors, and rows beyond the
file's are generated as in bench_embeddings.py.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from bench.workloads import WORKLOADS, Workload
from bench_embeddings import load_points

import dbscan_spark

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
WARM_UP_ROWS = 20_000
WARM_UP_VALUES = 400_000
EMBEDDINGS = Workload(eps=0.2, metric="cosine")
ROWS_PER_FILE = 2_500_000
# Each peer's module and call. The first two do not count the point itself in min_samples.
# quitefastmst and blas build only the spanning tree.
PEER_CALLS = {
    "quitefastmst": ("quitefastmst", "mst_euclid(points, M={min_samples} - 1)"),
    "fast_hdbscan": (
        "fast_hdbscan",
        "fast_hdbscan(points, min_samples={min_samples} - 1, min_cluster_size={min_cluster_size})",
    ),
    "scikit-learn": (
        "sklearn.cluster",
        "HDBSCAN({min_cluster_size}, {min_samples}, algorithm='{algorithm}', copy=False, n_jobs=-1)"
        ".fit(points)",
    ),
    "blas": ("bench.blas_hdbscan", "compute_merge_levels(points, {min_samples})"),
}
PEER_SCRIPT = """
import sys, time, numpy, {module}
all_points = numpy.load(sys.argv[1])
for points in all_points[:{warm_up_rows}].copy(), all_points:
    started = time.perf_counter()
    {module}.{call}
print(time.perf_counter() - started)
"""


def benchmark_arrays(arguments, workload, arrays, directory):
    points = arrays.pop("points")
    options = {"min_samples": arguments.min_samples, "metric": workload.metric}
    size, warm_up_rows = arguments.min_cluster_size, count_warm_up_rows(points)
    calls = {
        "hdbscan_array": lambda **data: dbscan_spark.hdbscan_array(
            data.pop("points"), min_cluster_size=size, **options, **data
        ),
        "sweep_eps": lambda **data: dbscan_spark.sweep_eps(
            data.pop("points"), eps_values=get_eps_values(workload), **options, **data
        ),
    }
    for name, call in calls.items():
        if name.removesuffix("_array") not in arguments.functions:
            continue
        for rows in (slice(warm_up_rows), slice(None)):
            started = time.perf_counter()
            call(points=points[rows], **{key: values[rows] for key, values in arrays.items()})
        print(f"  {name}: {time.perf_counter() - started:.2f} s", flush=True)
    is_embeddings = workload is EMBEDDINGS
    if not arguments.peer_python or arrays or not (is_embeddings or workload.metric == "euclidean"):
        return
    if is_embeddings:
        points = points / np.linalg.norm(points, axis=1, keepdims=True)
    np.save(directory / "points.npy", points)
    for peer in arguments.peers:
        if peer == "blas" and not is_embeddings:
            continue
        module, call = PEER_CALLS[peer]
        call = call.format(algorithm="brute" if is_embeddings else "auto", **vars(arguments))
        script = PEER_SCRIPT.format(module=module, call=call, warm_up_rows=warm_up_rows)
        command = [os.path.abspath(arguments.peer_python), "-c", script, directory / "points.npy"]
        seconds = float(subprocess.check_output(command, cwd=Path(__file__).parent))
        print(f"  {peer}: {seconds:.2f} s", flush=True)


def count_warm_up_rows(points):
    return min(WARM_UP_ROWS, WARM_UP_VALUES // points.shape[1])


def benchmark_spark(arguments, workload, arrays, directory):
    from pyspark.sql import SparkSession

    points = arrays.pop("points")
    if workload is EMBEDDINGS:
        columns = "embedding"
        axes = {columns: pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1])}
    else:
        axes = {f"x{axis}": values for axis, values in enumerate(points.T)}
        columns = list(axes)
    table, warm_up_rows = pa.table(axes | arrays), 10 * count_warm_up_rows(points)
    options = {"min_samples": arguments.min_samples, "metric": workload.metric}
    options |= {name: name for name in arrays}
    for name, rows in {"warm_up": table[:warm_up_rows], "input": table}.items():
        (directory / name).mkdir()
        for start in range(0, len(rows), ROWS_PER_FILE):
            part = rows[start : start + ROWS_PER_FILE]
            pq.write_table(part, directory / name / f"{start}.parquet", use_dictionary=False)
    del points, axes, table, rows, part
    arrays.clear()
    pa.default_memory_pool().release_unused()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {"spark.driver.memory": arguments.memory, "spark.ui.showConsoleProgress": "false"}
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    function_options = {
        "dbscan": {"eps": workload.eps},
        "hdbscan": {"min_cluster_size": arguments.min_cluster_size},
        "sweep_eps": {"eps_values": get_eps_values(workload)},
    }
    for name in arguments.functions:
        for source in ("warm_up", "input"):
            log, started = dbscan_spark.RunLog(), time.perf_counter()
            with measure_peak_memory() as peaks:
                df = spark.read.parquet(str(directory / source))
                function = getattr(dbscan_spark, name)
                result = function(df, columns, log=log, **options, **function_options[name])
                if name != "sweep_eps":
                    result.write.parquet(str(directory / "output"), mode="overwrite")
        details = [f"{step} {seconds:.1f} s" for step, seconds in log.seconds.items()]
        details += [f"{process} {size >> 20} MB" for process, size in peaks.items()]
        print(f"  {name}: {time.perf_counter() - started:.1f} s ({', '.join(details)})", flush=True)


def get_eps_values(workload):
    return np.geomspace(workload.eps / 10, workload.eps * 5, 50)


@contextmanager
def measure_peak_memory():
    """Sample the resident bytes of the Python driver and of the largest Python worker."""
    peaks, finished, driver = {"driver": 0, "worker": 0}, threading.Event(), psutil.Process()

    def sample_memory():
        while not finished.wait(0.2):
            peaks["driver"] = max(peaks["driver"], driver.memory_info().rss)
            for child in driver.children(recursive=True):
                with suppress(psutil.Error):
                    if child.name().startswith("python"):
                        peaks["worker"] = max(peaks["worker"], child.memory_info().rss)

    thread = threading.Thread(target=sample_memory)
    thread.start()
    try:
        yield peaks
    finally:
        finished.set()
        thread.join()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [name for name, workload in WORKLOADS.items() if workload.time_eps is None]
    functions = ["dbscan", "hdbscan", "sweep_eps"]
    parser.add_argument("mode", choices=["array", "spark"])
    parser.add_argument("workloads", nargs="+", help=f"a .npy file, or one of {', '.join(names)}")
    parser.add_argument("--rows", type=int, help="default: 1,000,000, or those of a .npy file")
    parser.add_argument("--min-samples", type=int, default=10)
    parser.add_argument("--min-cluster-size", type=int, default=50)
    parser.add_argument("--peer-python")
    parser.add_argument(
        "--peers", nargs="+", choices=PEER_CALLS, default=["quitefastmst", "fast_hdbscan", "blas"]
    )
    parser.add_argument("--functions", nargs="+", choices=functions, default=functions)
    parser.add_argument("--memory", default="4g", help="of the JVM")
    arguments = parser.parse_args()
    for name in arguments.workloads:
        if name.endswith(".npy"):
            workload, arrays = EMBEDDINGS, {"points": load_points(Path(name), arguments.rows)}
        elif name in names:
            workload = WORKLOADS[name]
            arrays = workload.load_arrays(arguments.rows or 1_000_000, 0, PUBLIC_DATA)
        else:
            parser.error(f"workload {name!r} is neither a .npy file nor one of {', '.join(names)}")
        print(f"{name}, {len(arrays['points']):,} rows", flush=True)
        benchmark = benchmark_arrays if arguments.mode == "array" else benchmark_spark
        with tempfile.TemporaryDirectory() as directory:
            benchmark(arguments, workload, arrays, Path(directory))


if __name__ == "__main__":
    main()
