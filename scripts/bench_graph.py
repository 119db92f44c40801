"""Time `dbscan_graph`, Parquet to Parquet, and report its peak memory.

    python scripts/bench_graph.py --pairs 100000000

There is one row for every 10 pairs. A tenth of the pairs join a hub to half of the rows. The others
join random rows within groups of 25, whose ids are scattered over the whole range.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from bench.process import get_peak_bytes
from pyspark.sql import SparkSession

from dbscan_spark import RunLog, dbscan_graph

GROUP_ROWS = 25
PAIRS_PER_FILE = 1_000_000
WARM_UP_PAIRS = 200_000


def write_graph(directory, pair_count, id_kind):
    rng, row_count = np.random.default_rng(0), pair_count // 10
    ids = rng.permutation(row_count)
    if id_kind == "hashed":
        ids = ids * 0x1E3779B97F4A7C15  # odd, so the wrapped products are distinct
    (directory / "edges").mkdir(parents=True)
    rows = pa.table({"id": ids, "weight": rng.integers(1, 3, row_count)})
    pq.write_table(rows, directory / "rows", use_dictionary=False)
    for start in range(0, pair_count, PAIRS_PER_FILE):
        size = min(PAIRS_PER_FILE, pair_count - start)
        src = rng.integers(row_count, size=size)
        dst = np.minimum(
            src - src % GROUP_ROWS + rng.integers(GROUP_ROWS, size=size), row_count - 1
        )
        src[::10], dst[::10] = 0, dst[::10] // 2
        edges = pa.table({"src": ids[src], "dst": ids[dst], "distance": rng.random(size)})
        pq.write_table(edges, directory / "edges" / f"{start}.parquet", use_dictionary=False)


def run_benchmark(spark, directory, arguments):
    log, started = RunLog(), time.perf_counter()
    df, edges = (spark.read.parquet(str(directory / name)) for name in ("rows", "edges"))
    weight = "weight" if arguments.weighted else None
    result = dbscan_graph(df, edges, eps=1, min_samples=15, weight=weight, log=log)
    result.write.parquet(str(directory / "output"), mode="overwrite")
    steps = ", ".join(f"{step} {seconds:.1f} s" for step, seconds in log.seconds.items())
    return f"{time.perf_counter() - started:.1f} s ({steps})"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pairs", type=int, default=10_000_000)
    parser.add_argument("--ids", choices=["consecutive", "hashed"], default="consecutive")
    parser.add_argument("--weighted", action="store_true")
    parser.add_argument("--memory", default="2g", help="of the JVM")
    parser.add_argument("--data", type=Path, help="a directory in which to keep the input")
    parser.add_argument("--generate-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        parent = arguments.data or Path(temporary_directory)
        directories = {n: parent / f"{arguments.ids}-{n}" for n in (WARM_UP_PAIRS, arguments.pairs)}
        for pair_count, directory in directories.items():
            if not directory.exists():
                write_graph(directory, pair_count, arguments.ids)
        if arguments.generate_only:
            return
        os.environ["PYSPARK_PYTHON"] = sys.executable
        settings = {"spark.driver.memory": arguments.memory, "spark.ui.showConsoleProgress": False}
        spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
        for pair_count, directory in directories.items():
            print(f"{pair_count:,} pairs: {run_benchmark(spark, directory, arguments)}", flush=True)
        driver, peak_bytes = psutil.Process(), {}
        for process in driver.children(recursive=True):
            name = "JVM" if process.name() == "java" else "largest worker"
            peak_bytes[name] = max(peak_bytes.get(name, 0), get_peak_bytes(process))
        for name, size in (peak_bytes | {"driver": get_peak_bytes(driver)}).items():
            print(f"peak memory, {name}: {size >> 20} MB")
        output = spark.read.parquet(str(directories[arguments.pairs] / "output"))
        output.groupBy("point_type").agg({"*": "count", "cluster": "max"}).show()


if __name__ == "__main__":
    main()
