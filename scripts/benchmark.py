"""Time dbscan_spark beside its peers and print Markdown tables. Needs `pip install ".[bench]"`.

    python scripts/benchmark.py                    all suites
    python scripts/benchmark.py array spark        two suites
    python scripts/benchmark.py array --workload towns-3d --size 2e6 --seed 7 --eps-factor 10
    python scripts/benchmark.py spark --baseline-checkout ../previous --max-runs 1

Each implementation has its own process and all cores; its time is the fastest of a few warm runs.
"MB" is peak resident memory, with the part above the loaded input in brackets. "labels" compares
each implementation with dbscan_array. The exit code is 1 if dbscan_spark fails or is wrong.

scikit-learn-intelex needs an environment of its own, and is omitted without --intelex-python:

    python3.14 -m venv intelex && intelex/bin/pip install scikit-learn-intelex psutil
    python scripts/benchmark.py wide --intelex-python intelex/bin/python
"""

import argparse
import os
import platform
import sys
import tempfile
from dataclasses import fields, replace
from importlib.metadata import distributions
from pathlib import Path

import psutil
from bench.case import Case
from bench.comparison import WRONG
from bench.process import Implementation
from bench.runner import Runner
from bench.suites import ARRAY, BASELINE_SUFFIX, INTELEX, SUITES, Suite
from bench.table import Row, format_suite_table
from bench.workloads import WORKLOADS

_PACKAGES = ("pyspark", "numba", "dbscan", "scikit-learn")
_DEFAULT_CACHE = Path(tempfile.gettempdir()) / "dbscan-spark-benchmark"
_DEFAULT_PUBLIC_DATA = Path(__file__).resolve().parents[2] / "shared/data"


def parse_path(text: str) -> Path:
    return Path(text).resolve()  # child processes have another working directory


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", choices=SUITES, metavar="SUITE", help=", ".join(SUITES))
    add("--workload", nargs="+", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS))
    add("--size", nargs="+", type=lambda text: int(float(text)), help="rows to generate")
    add("--variation", nargs="+", type=int, metavar="INDEX", help="only these variations, from 0")
    add("--max-runs", type=int, default=sys.maxsize, help="limits the timed runs of each case")
    add("--skip", nargs="+", default=[], metavar="PREFIX", help="omit implementations by name")
    add("--baseline-checkout", type=parse_path, help="also time dbscan_spark from this directory")
    add("--intelex-python", type=os.path.abspath, help="a Python with scikit-learn-intelex")
    add("--seed", type=int, default=0)
    add("--eps-factor", type=float, default=1.0, help="multiplies each workload's eps")
    add("--min-samples", type=int)
    add("--sort", dest="is_sorted", action="store_true", help="sort by the first coordinate")
    add("--extra-columns", dest="extra_column_count", type=int, default=0, help="of type double")
    add("--string-column", dest="has_string_column", action="store_true", help="add short strings")
    add("--scratch", dest="uses_scratch", action="store_true", help="pass scratch to dbscan")
    add("--memory-gb", type=float, default=psutil.virtual_memory().total * 0.6e-9)
    add("--cache", type=parse_path, default=_DEFAULT_CACHE)
    add("--public-data", type=parse_path, default=_DEFAULT_PUBLIC_DATA)
    arguments = parser.parse_args()
    if arguments.max_runs < 1:
        parser.error(f"--max-runs must be at least 1, got {arguments.max_runs}")
    if (checkout := arguments.baseline_checkout) and not (checkout / "dbscan_spark").is_dir():
        parser.error(f"--baseline-checkout: {checkout} has no directory dbscan_spark")
    return arguments


def limit_runs(implementation: Implementation, max_run_count: int) -> Implementation:
    return replace(implementation, max_run_count=min(implementation.max_run_count, max_run_count))


def configure_suite(suite: Suite, arguments: argparse.Namespace) -> Suite:
    """Apply the arguments that select implementations, variations and run counts."""
    implementations = []
    for index, implementation in enumerate(suite.implementations):
        if index > 0 and implementation.name.startswith(tuple(arguments.skip)):
            continue
        if implementation == INTELEX:
            if not arguments.intelex_python:
                continue
            implementation = replace(implementation, python=arguments.intelex_python)
        implementations.append(limit_runs(implementation, arguments.max_runs))
        if (checkout := arguments.baseline_checkout) and not implementation.is_peer:
            name = implementation.name + BASELINE_SUFFIX
            implementations.append(replace(implementations[-1], name=name, checkout=checkout))
    indexes = arguments.variation or range(len(suite.variations))
    variations = tuple(item for index, item in enumerate(suite.variations) if index in indexes)
    return replace(suite, implementations=tuple(implementations), variations=variations)


def select_cases(suite: Suite, arguments: argparse.Namespace) -> list[Case]:
    shared_names = {field.name for field in fields(Case)} - {"workload", "size"}
    settings = {name: getattr(arguments, name) for name in shared_names}
    default_sizes = sorted({size for _, size in suite.inputs if size}) or [100_000]
    cases = []
    for name in arguments.workload or dict(suite.inputs):
        sizes = arguments.size or [size for n, size in suite.inputs if n == name and size]
        if WORKLOADS[name].generate_arrays:
            cases += [Case(name, size, **settings) for size in sizes or default_sizes]
        elif arguments.public_data.is_dir():
            cases.append(Case(name, 0, **settings))
        else:
            print(f"{name} is skipped: {arguments.public_data} is absent", file=sys.stderr)
    return [replace(case, **changes) for case in cases for changes in suite.variations]


def describe_machine() -> str:
    versions = sorted({f"{d.name} {d.version}" for d in distributions() if d.name in _PACKAGES})
    memory_gib = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), {memory_gib:.0f} GiB, "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def has_failure(row: Row) -> bool:
    failures = (result.failure for key, result in row.results.items() if not key.is_peer)
    return any(failures) or any(WRONG in comparison for comparison in row.comparisons.values())


def main() -> int:
    arguments = parse_arguments()
    names = arguments.suites or list(SUITES)
    suites = [configure_suite(SUITES[name], arguments) for name in names]
    arguments.cache.mkdir(parents=True, exist_ok=True)
    print(describe_machine())
    has_failed = False
    with tempfile.TemporaryDirectory(dir=arguments.cache) as directory:
        reference = limit_runs(ARRAY, arguments.max_runs)
        runner = Runner(Path(directory), arguments.memory_gb * 1e9, reference)
        try:
            for index, suite in enumerate(suites):
                remaining = {item for later in suites[index:] for item in later.implementations}
                runner.close_processes(keep=remaining)
                rows = [runner.measure_row(suite, case) for case in select_cases(suite, arguments)]
                if rows:
                    print(format_suite_table(suite, rows), end="", flush=True)
                has_failed |= any(map(has_failure, rows))
        finally:
            runner.close_processes(keep=set())
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
