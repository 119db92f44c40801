"""Tuning for a session that the command starts on this machine, and that nothing else uses."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from pyspark.sql import SparkSession

from dbscan_spark.job.settings import Settings

PANDAS_WARNING = "PySpark does not yet fully support pandas"  # the tests cover what the job uses
_SMALL_INPUT_BYTES = 32 << 20


def build_local_conf(settings: Settings) -> dict[str, str]:
    """Return Spark properties sized for this machine and for the input."""
    java_options = ["-XX:+UseParallelGC"]  # a batch job needs throughput, not short pauses
    if _is_small_input(settings.input):  # the optimizing JIT would cost more time than it saves
        java_options += ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m"]
    if not settings.verbose:
        log_config = Path(__file__).with_name("quiet.properties")
        java_options.append(f"-Dlog4j2.configurationFile={log_config.as_uri()}")
    cpu_count = os.process_cpu_count() or 1
    conf = {
        "spark.master": "local[*]",
        "spark.driver.memory": f"{max(1024, int(_get_memory_bytes() * 0.4) >> 20)}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.defaultJavaOptions": " ".join(java_options),
        "spark.executorEnv.PYTHONWARNINGS": f"ignore:{PANDAS_WARNING}",
        "spark.sql.shuffle.partitions": str(2 * cpu_count),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    if sys.platform == "linux":  # elsewhere, system libraries may not be fork-safe
        conf["spark.python.daemon.module"] = "dbscan_spark.job.daemon"
    return conf


def start_python_worker(spark: SparkSession) -> threading.Thread:
    """Start a Python worker from a thread, on a core that is idle while Spark plans its queries."""

    def run_identity_udf() -> None:
        with suppress(Exception):  # the same failure is reported by the first real job
            rows = spark.range(1, numPartitions=1)
            rows.mapInArrow(lambda batches: batches, rows.schema).collect()

    thread = threading.Thread(target=run_identity_udf, daemon=True)
    thread.start()
    return thread


def _is_small_input(path: str) -> bool:
    """Return False for a large input, and for one that is not a local file or directory."""
    files = Path(path).rglob("*") if os.path.isdir(path) else [Path(path)]
    try:
        return sum(file.stat().st_size for file in files) < _SMALL_INPUT_BYTES
    except OSError:
        return False


def _get_memory_bytes() -> int:
    """Return the machine's memory, or the container's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        file = Path("/sys/fs/cgroup", name)
        if file.is_file() and (limit := file.read_text().strip()).isdigit():
            limits.append(int(limit))
    return min(limits)
