"""Run one job on a standalone cluster of one and of two single-core workers. Linux only.

    python scripts/bench_scaling.py --rows 10000000

Each executor is pinned to one core, along with its Python workers. The estimate for 10 billion rows
adds the time to send every shuffled byte over the network, as if nothing overlapped it.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
from bench.case import Case
from bench.table import format_markdown
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from dbscan_spark import dbscan

WARM_UP_ROWS = 1_000_000
ESTIMATED_ROWS = 10_000_000_000
CORES_PER_NODE = 16


def start_cluster(worker_count):
    """`local-cluster` starts a standalone master and workers, with a JVM for each executor."""
    settings = {
        "spark.executor.memory": "3g",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "5min",
        "spark.cores.max": str(worker_count),
        "spark.master.rest.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    builder = SparkSession.builder.master(f"local-cluster[{worker_count},1,3072]")
    spark = builder.config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    children = psutil.Process().children(recursive=True)
    executors = [p for p in children if any("ExecutorBackend" in word for word in p.cmdline())]
    assert len(executors) == worker_count
    for executor, core in zip(executors, sorted(os.sched_getaffinity(0)), strict=False):
        for thread in executor.threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, {core})
    return spark


def count_shuffled_bytes(spark):
    context = spark.sparkContext
    url = f"{context.uiWebUrl}/api/v1/applications/{context.applicationId}/stages"
    with build_opener(ProxyHandler({})).open(url) as response:
        return sum(stage["shuffleWriteBytes"] for stage in json.load(response))


def measure_job(spark, case, output_path):
    """Return the seconds and the shuffled bytes of one run, Parquet to Parquet."""
    input_path, previous_bytes = case.get_parquet_path(), count_shuffled_bytes(spark)
    start = time.perf_counter()
    result = dbscan(spark.read.parquet(input_path), case.column_names, **case.options)
    result.write.parquet(output_path, mode="overwrite")
    seconds = time.perf_counter() - start
    assert spark.read.parquet(output_path).count() == case.row_count
    return seconds, count_shuffled_bytes(spark) - previous_bytes


def format_estimate(core_seconds_per_row, bytes_per_row, gigabits):
    rows = []
    for core_count in (32, 128, 512):
        compute_seconds = ESTIMATED_ROWS * core_seconds_per_row / core_count
        bytes_per_second = core_count / CORES_PER_NODE * gigabits * 1e9 / 8
        network_seconds = ESTIMATED_ROWS * bytes_per_row / bytes_per_second
        rows.append(
            {
                "cores": str(core_count),
                "compute, min": f"{compute_seconds / 60:.1f}",
                "network, min": f"{network_seconds / 60:.1f}",
                "total, min": f"{(compute_seconds + network_seconds) / 60:.1f}",
            }
        )
    nodes = f"nodes of {CORES_PER_NODE} cores and {gigabits:g} Gbit/s"
    return format_markdown(f"10 billion rows on {nodes} (calculated, not run)", rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=2, help="the fastest is reported")
    parser.add_argument("--gigabits", type=float, default=10, help="of each node's network")
    arguments = parser.parse_args()
    os.environ["SPARK_LOCAL_IP"], os.environ["PYSPARK_PYTHON"] = "127.0.0.1", sys.executable
    cache = Path(tempfile.gettempdir(), "dbscan-spark-benchmark")
    case, rows = Case("towns-2d", arguments.rows, cache, cache), []
    with tempfile.TemporaryDirectory() as directory:
        # Workers write their logs under SPARK_HOME, which must not be the installed package.
        for name in ("bin", "jars", "python"):
            Path(directory, name).symlink_to(Path(_find_spark_home(), name))
        os.environ |= {"SPARK_HOME": directory, "SPARK_SCALA_VERSION": "2.13"}
        output_path = f"{directory}/output"
        for worker_count in (1, 2):
            with start_cluster(worker_count) as spark:
                measure_job(spark, case.limit_size(WARM_UP_ROWS), output_path)
                runs = [measure_job(spark, case, output_path) for _ in range(arguments.runs)]
            seconds, bytes_per_row = min(runs)[0], min(runs)[1] / case.row_count
            rows.append(
                {
                    "workers": str(worker_count),
                    "dbscan, s": f"{seconds:.1f}",
                    "shuffled bytes per row": f"{bytes_per_row:.1f}",
                }
            )
    print(format_markdown(f"{case.row_count:,} rows of towns-2d", rows), end="")
    core_seconds_per_row = seconds * worker_count / case.row_count
    print(format_estimate(core_seconds_per_row, bytes_per_row, arguments.gigabits), end="")


if __name__ == "__main__":
    main()
