"""Measure fitting, saving and scoring, file to file in a warm session. Needs the bench extra.

python scripts/bench_model.py --rows 10000000
python scripts/bench_model.py --rows 1000 --repeats 5
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from bench.case import Case
from bench.process import get_peak_bytes, reset_peak_memory
from bench.spark_implementations import get_session
from bench.workloads import WORKLOADS
from pyspark.sql import functions as F

from dbscan_spark import dbscan
from dbscan_spark.ml import DBSCAN, DBSCANModel

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
WARM_UP_ROWS = 200_000


def build_steps(case, directory):
    """New rows are the old ones, each moved by about a twentieth of eps, so that none is a core."""
    spark, columns, options = get_session(), case.column_names, case.options
    old = spark.read.parquet(case.get_parquet_path())
    moved = {x: F.col(x) + F.randn(seed) * options["eps"] / 20 for seed, x in enumerate(columns)}
    new_path, saved = Path(f"{case.get_parquet_path()}.moved"), directory / f"model-{case.size}"
    if not (new_path / "_SUCCESS").exists():
        old.withColumns(moved).write.parquet(str(new_path), "overwrite")
    new = spark.read.parquet(str(new_path))
    estimator = DBSCAN(eps=options["eps"], minSamples=options["min_samples"], featuresCols=columns)

    def write_output(df):
        df.write.parquet(str(directory / "output"), "overwrite")

    def fit_model():
        fitted[:] = [estimator.fit(old)]
        write_output(fitted[0].summary.predictions)

    def save_model():
        fitted[0].write().overwrite().save(saved)

    fitted = []
    return {
        "dbscan": lambda: write_output(dbscan(new, columns, **options)),
        "fit": fit_model,
        "save": save_model,
        "load": lambda: DBSCANModel.load(saved),
        "score": lambda: write_output(DBSCANModel.load(saved).transform(new)),
        "score again": lambda: write_output(fitted[0].transform(new)),
        "stable ids": lambda: write_output(
            estimator.copy().setPreviousModel(saved).fit(new).summary.predictions
        ),
    }


def measure_step(run):
    """Return the seconds, and the peak megabytes of the largest Python worker."""

    def list_workers():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "pyspark.daemon" in process.cmdline():
                    yield process

    get_session()._jvm.System.gc()  # lets Spark drop what earlier steps stored
    for worker in list_workers():
        reset_peak_memory(worker)
    started = time.perf_counter()
    run()
    return time.perf_counter() - started, max(map(get_peak_bytes, list_workers()), default=0) / 1e6


def main():
    workloads = [n for n in WORKLOADS if n.endswith("d") and n[-2].isdigit()] + [
        "copies",
        "hot-spots",
    ]
    names = ["dbscan", "fit", "save", "load", "score", "score again", "stable ids"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="towns-2d", choices=workloads)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument(
        "--steps",
        nargs="+",
        default=names,
        choices=names,
        help="load, score and stable ids need an earlier fit and save",
    )
    parser.add_argument(
        "--directory", type=Path, default=Path(tempfile.gettempdir(), "bench-model")
    )
    arguments = parser.parse_args()
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    directory = arguments.directory / arguments.workload
    case = Case(arguments.workload, arguments.rows, directory, PUBLIC_DATA)

    warm_up = build_steps(case.limit_size(WARM_UP_ROWS), directory)
    for name in ("fit", "save", "score"):
        warm_up[name]()
    steps, results = build_steps(case, directory), {name: [] for name in arguments.steps}
    for name in arguments.steps * arguments.repeats:
        results[name].append(measure_step(steps[name]))
    print("| step | seconds, each run | median | largest worker, MB |\n" + "| --- " * 4 + "|")
    for name, runs in results.items():
        seconds, megabytes = zip(*runs, strict=True)
        run_times = ", ".join(f"{value:.2f}" for value in seconds)
        print(f"| {name} | {run_times} | {np.median(seconds):.2f} | {max(megabytes):.0f} |")
    get_session().stop()


if __name__ == "__main__":
    main()
