"""The benchmark's suites. Each is one table, whose first implementation is from dbscan_spark."""

from dataclasses import dataclass, replace
from functools import partial

from bench import array_implementations as arrays
from bench import spark_implementations as spark
from bench.process import Implementation

MILLION = 1_000_000
BASELINE_SUFFIX = " (baseline)"  # of an implementation that --baseline-checkout adds

_define_peer = partial(Implementation, is_peer=True)
_define_spark = partial(Implementation, reuses_process=True, time_budget_seconds=40)
_define_latency = partial(_define_spark, max_run_count=15, time_budget_seconds=10)
_define_command = partial(Implementation, max_run_count=2, time_budget_seconds=30)

ARRAY = Implementation("dbscan_array", arrays.prepare_dbscan_array)
PYPI = _define_peer("PyPI dbscan", arrays.prepare_pypi_dbscan)
# Above `max_row_count`, a peer takes minutes and is far from the fastest.
SKLEARN = _define_peer("scikit-learn", arrays.prepare_scikit_learn, max_row_count=MILLION)
SKLEARN_TREE = _define_peer(
    "scikit-learn tree", partial(arrays.prepare_scikit_learn, algorithm="kd_tree")
)
SKLEARN_BRUTE = _define_peer(
    "scikit-learn brute", partial(arrays.prepare_scikit_learn, algorithm="brute")
)
INTELEX = _define_peer("intelex", arrays.prepare_intelex)
COLD = Implementation(
    "empty cache", partial(arrays.prepare_first_call, is_cached=False), max_run_count=1
)
CACHED = Implementation(
    "warm cache", partial(arrays.prepare_first_call, is_cached=True), max_run_count=1
)
DBSCAN = _define_spark("dbscan", spark.prepare_dbscan)
FIT = _define_spark("DBSCAN.fit", spark.prepare_estimator)
SHUFFLE = _define_spark("plain shuffle", spark.prepare_shuffle_baseline, is_peer=True)
REMOTE_DBSCAN, REMOTE_SHUFFLE = (
    replace(
        each,
        name=f"{each.name}, Connect",
        prepare_trial=partial(spark.prepare_through_connect, each.prepare_trial),
    )
    for each in (DBSCAN, SHUFFLE)
)
SELF_JOIN = _define_spark(
    "SQL self-join", spark.prepare_self_join, is_peer=True, max_row_count=2 * MILLION
)
PER_GROUP = _define_spark("applyInPandas", spark.prepare_apply_in_pandas, is_peer=True)
COLLECTED = _define_latency("dbscan, collected", spark.prepare_dbscan_collect)
FIT_COLLECTED = _define_latency("DBSCAN.fit, collected", spark.prepare_estimator_collect)
TRIVIAL = _define_latency("trivial pandas UDF", spark.prepare_trivial_udf, is_peer=True)
COMMAND = _define_command("dbscan-spark cluster", spark.prepare_cluster_command)
COPY = _define_command("copy script", spark.prepare_copy_script, is_peer=True)


@dataclass(frozen=True)
class Suite:
    title: str
    implementations: tuple[Implementation, ...]
    inputs: list[tuple[str, int]]  # workload and size; 0 for a public file
    # With t the first implementation's time: "speed-up" is the fastest peer's time over t, "cost"
    # is its inverse, and "first row" is t over t in the table's first row.
    ratio: str | None = None
    timeout: float = 60  # seconds for one run of a peer
    min_rows_for_mean: int | None = None  # the geometric mean covers inputs of at least this size
    variations: tuple[dict, ...] = ({},)  # each input runs with each of these changes to its Case


_SWEEP = (
    {},
    *({"eps_factor": factor} for factor in (0.1, 10, 100)),
    *({"min_samples": count} for count in (2, 1000)),
    {"eps_factor": 10, "min_samples": 1000},
    {"is_sorted": True},
)
_MANY_COLUMNS = {"extra_column_count": 50}
_SCRATCH = {"uses_scratch": True}


def _list_inputs(names: str, *sizes: int) -> list[tuple[str, int]]:
    return [(name, size) for name in names.split() for size in sizes or (0,)]


SUITES = {
    "array": Suite(
        "Arrays in 2 and 3 dimensions",
        (ARRAY, PYPI, SKLEARN),
        _list_inputs("uniform-2d towns-2d roads-2d", 10_000, MILLION, 10 * MILLION)
        + _list_inputs("uniform-3d towns-3d roads-3d", 100_000, MILLION, 10 * MILLION)
        + _list_inputs("chameleon-t4 chameleon-t7 autzen isprs"),
        "speed-up",
        min_rows_for_mean=MILLION,
    ),
    "wide": Suite(
        "Arrays in 5 to 128 dimensions",
        (ARRAY, SKLEARN_TREE, SKLEARN_BRUTE, INTELEX),
        _list_inputs("household shuttle letter pendigits")
        + _list_inputs("vectors-5d vectors-32d vectors-128d", 50_000),
        "speed-up",
        timeout=30,
        min_rows_for_mean=0,
    ),
    "rings": Suite(
        "Dense rings and spheres, just over eps from other dense points",
        (ARRAY,),
        _list_inputs(
            "ring-and-clump-2d ring-and-clump-3d two-rings-2d two-rings-3d", 400_000, 4 * MILLION
        ),
    ),
    "gps": Suite("Haversine", (ARRAY, SKLEARN), _list_inputs("earthquakes uber"), "speed-up", 180),
    "spark": Suite(
        "Parquet to Parquet, warm",
        (DBSCAN, SHUFFLE),
        _list_inputs("uniform-2d towns-2d roads-2d towns-3d", 10 * MILLION) + _list_inputs("isprs"),
        "cost",
        variations=({}, {"has_string_column": True}, _SCRATCH),
    ),
    "connect": Suite(
        "Parquet to Parquet, through Spark Connect",
        (REMOTE_DBSCAN, REMOTE_SHUFFLE),
        _list_inputs("towns-2d", 10 * MILLION),
        "cost",
    ),
    "options": Suite(
        "The cost of each option",
        (DBSCAN,),
        _list_inputs("towns-2d towns-gps towns-weighted towns-grouped towns-timed", 10 * MILLION),
        "first row",
    ),
    "hot": Suite(
        "Hot spots, and two million groups beside a large one",
        (DBSCAN,),
        _list_inputs("copies", 10 * MILLION)
        + _list_inputs("hot-spots", 11 * MILLION, 22 * MILLION)
        + _list_inputs("mixed-groups", 15 * MILLION),
    ),
    "scale": Suite(
        "Scale",
        (DBSCAN, SHUFFLE),
        _list_inputs("towns-2d", MILLION, 10 * MILLION, 100 * MILLION),
        "cost",
        timeout=600,
    ),
    "scratch": Suite(
        "Scale, with a scratch directory",
        (DBSCAN, SHUFFLE),
        _list_inputs("towns-2d", 10 * MILLION, 100 * MILLION),
        "cost",
        timeout=600,
        variations=(_SCRATCH,),
    ),
    "array-sweep": Suite(
        "Arrays, with other parameters",
        (ARRAY, PYPI),
        _list_inputs("towns-2d roads-3d", 2 * MILLION),
        "speed-up",
        min_rows_for_mean=0,
        variations=_SWEEP,
    ),
    "spark-sweep": Suite(
        "Parquet to Parquet, with other parameters",
        (
            replace(DBSCAN, max_run_count=2),
            replace(FIT, max_run_count=1),
            replace(SHUFFLE, max_run_count=2),
        ),
        _list_inputs("towns-2d", 3 * MILLION),
        "cost",
        variations=(*_SWEEP, {"eps_factor": 0.1, "min_samples": 1}, _MANY_COLUMNS),
    ),
    "self-join": Suite(
        "Against a neighbour-pair self-join, on the shape with the fewest pairs",
        (DBSCAN, SELF_JOIN),
        _list_inputs("uniform-2d", MILLION),
        "speed-up",
        timeout=400,
    ),
    "groups": Suite(
        "Many small groups, against scikit-learn for each",
        (DBSCAN, PER_GROUP),
        _list_inputs("small-groups", 250_000),
        "speed-up",
        timeout=300,
    ),
    "latency": Suite(
        "A small input", (COLLECTED, FIT_COLLECTED, TRIVIAL), _list_inputs("towns-2d", 1000), "cost"
    ),
    "command": Suite(
        "The complete command",
        (COMMAND, COPY),
        _list_inputs("towns-2d", MILLION),
        "cost",
        variations=({}, {"eps_factor": 100, "is_sorted": True}, _MANY_COLUMNS),
    ),
    "compile": Suite(
        "The first call in a new process",
        (COLD, CACHED),
        _list_inputs("towns-2d towns-3d vectors-32d", 10_000),
    ),
}
