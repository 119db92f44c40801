"""Measure suggest_eps, summarize and the report. Needs the bench and plot extras.

python scripts/bench_explore.py quality   # how well the suggested eps finds known groups
python scripts/bench_explore.py cost      # seconds, beside those of a clustering run
"""

import argparse
import os
import tempfile
from itertools import product
from pathlib import Path

import pandas as pd
from bench.case import Case
from bench.labelled_sets import (
    HELD_OUT_GENERATORS,
    TUNING_GENERATORS,
    generate_sets,
    read_public_sets,
)
from bench.spark_implementations import get_session
from sklearn.metrics import adjusted_rand_score

from dbscan_spark import RunLog, dbscan, dbscan_array, suggest_eps, summarize
from dbscan_spark.explore.labelled import read_labelled
from dbscan_spark.explore.overview import summarize_with_plot_data
from dbscan_spark.job.report import write_report, write_report_page

PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
MIN_SAMPLES = (5, 10, 20)
WARM_UP_ROWS = 200_000
STEPS = ("suggest_eps", "summarize", "report", "both")


def measure_quality(arguments):
    """Print the adjusted Rand index at the suggested eps, with noise scored as a class."""
    seeds = range(arguments.seed, arguments.seed + 4)
    suites = {
        "public": read_public_sets(PUBLIC_DATA),
        "generated, tuning": generate_sets(TUNING_GENERATORS, seeds),
        "generated, held out": generate_sets(HELD_OUT_GENERATORS, seeds),
    }
    results = []
    for suite, sets in suites.items():
        for (name, points, true_labels), k in product(sets, MIN_SAMPLES):
            eps = suggest_eps(points, min_samples=k).eps
            labels, _ = dbscan_array(points, eps=eps, min_samples=k)
            results.append((suite, name, k, adjusted_rand_score(true_labels, labels)))
    table = pd.DataFrame(results, columns=["suite", "set", "min_samples", "score"])
    for index in (["suite", "set"], "suite"):
        print(table.pivot_table("score", index, "min_samples", sort=False).round(3).to_string())


def measure_cost(arguments):
    get_session().conf.set(
        "spark.sql.shuffle.partitions", 2 * os.cpu_count()
    )  # as the command does
    case = Case(
        arguments.workload, arguments.rows, arguments.directory, PUBLIC_DATA, arguments.seed
    )
    time_steps(case.limit_size(WARM_UP_ROWS), arguments)
    print("| run | dbscan |", *(f"{name} |" for name in arguments.steps))
    print("| --- " * (len(arguments.steps) + 2) + "|")
    for run in range(arguments.repeats):
        dbscan_seconds, *step_seconds = time_steps(case, arguments).values()
        cells = " | ".join(
            f"{seconds:.1f} s ({seconds / dbscan_seconds:.0%})" for seconds in step_seconds
        )
        print(f"| {run + 1} | {dbscan_seconds:.1f} s | {cells} |", flush=True)


def time_steps(case, arguments):
    """Return the seconds of each step, from Parquet or the run's result to a file."""
    df, columns = get_session().read.parquet(case.get_parquet_path()), case.column_names
    options, metric = case.options, case.options["metric"]
    steps, log, directory = RunLog(), RunLog(), arguments.directory
    with steps.step("dbscan"):
        labelled = dbscan(df, columns, **options, log=log)
        labelled.write.parquet(str(directory / "labelled"), "overwrite")
    page = directory / f"{case.workload}.html"

    def write_summary(summary):
        summary.write.parquet(str(directory / "summary"), "overwrite")

    def write_both():
        """As the command does for --summary with --report."""
        names = {"cluster_col": "cluster", "point_type_col": "point_type"}
        source = read_labelled(labelled, columns, metric=metric, **names)
        summary, plot_data = summarize_with_plot_data(source, None, None, "cluster")
        write_summary(summary)
        write_report_page(plot_data, page, log=log, settings=options)

    functions = {
        "suggest_eps": lambda: suggest_eps(
            df, columns, metric=metric, min_samples=options["min_samples"]
        ),
        "summarize": lambda: write_summary(summarize(labelled, columns, metric=metric)),
        "report": lambda: write_report(
            labelled, columns, page, metric=metric, log=log, settings=options
        ),
        "both": write_both,
    }
    for name in arguments.steps:
        with steps.step(name):
            functions[name]()
    return steps.seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["quality", "cost"])
    parser.add_argument("--workload", default="towns-2d")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--steps", nargs="+", default=STEPS, choices=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--directory", type=Path, help="keeps the inputs and the report here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        arguments.directory = arguments.directory or Path(temporary)
        {"quality": measure_quality, "cost": measure_cost}[arguments.measure](arguments)
