"""What a call does to the session that it runs in."""

import numpy as np
import pytest

from dbscan_spark import DbscanError, ParameterError, RunLog, dbscan, plan_dbscan
from tests.frames import collect_labels
from tests.shapes import make_arcs

COLUMNS = ["x0", "x1"]
OPTIONS = {"eps": 1, "min_samples": 3, "max_tile_points": 100}
LABELS = [2, 1, 0] * 100


@pytest.fixture
def df(make_frame):
    return make_frame(make_arcs(np.random.default_rng(0), 300))


@pytest.mark.parametrize("function", [dbscan, plan_dbscan], ids=lambda function: function.__name__)
def test_bad_parameters_are_rejected_before_any_job(df, no_spark_job, function):
    assert df.columns  # Connect reads the schema, with a job, on first use
    bad = [
        *(("eps", value) for value in (float("nan"), 0, -1, float("inf"))),
        *(("min_samples", value) for value in (0, 2.5)),
        *((name, "absent") for name in ("columns", "metric", "weight", "by", "on_invalid")),
        ("time", "id"),
        ("time_eps", 1),
        ("min_cluster_size", 0),
        ("max_tile_points", 0),
    ]
    if function is dbscan:
        bad += [
            ("cluster_col", "ID"),
            ("point_type_col", "cluster"),
            ("scratch", 5),
            ("scratch", ""),
        ]
    for name, value in bad:
        with no_spark_job(), pytest.raises(ParameterError, match=name):
            function(df, **{"columns": COLUMNS, "eps": 1} | {name: value})


def test_the_watch_for_jobs_sees_one(df, no_spark_job):
    with pytest.raises(AssertionError, match="job ran"), no_spark_job():
        df.count()


def test_steps_are_reported_and_no_setting_changes(spark, df):
    def state():
        return spark.sql("SET").collect()

    before, seen = state(), []
    log = RunLog(on_step=lambda step: seen.append((step, state() == before)))
    assert collect_labels(dbscan(df, COLUMNS, **OPTIONS, log=log))[0].tolist() == LABELS
    assert seen == [("plan", True), ("cluster", True), ("merge", True)]
    assert state() == before
    assert sum(log.tile_rows) == 300


def test_a_plan_estimates_the_job(df):
    estimate = plan_dbscan(df, COLUMNS, **OPTIONS)
    assert (estimate.rows, estimate.dimensions, estimate.warning) == (300, 2, None)
    assert estimate.tiles >= 3
    assert 300 / estimate.tiles <= estimate.largest_tile <= 120
    assert 0 < estimate.halo_overhead < 1


def test_an_executor_without_numba_reports_what_to_install(
    classic_context, df, tmp_path, monkeypatch
):
    (tmp_path / "numba.py").write_text("raise ModuleNotFoundError('No module named numba')")
    monkeypatch.setitem(classic_context.environment, "PYTHONPATH", str(tmp_path))
    with pytest.raises(DbscanError, match=r"^Numba cannot be imported.*pip install numba"):
        dbscan(df, COLUMNS, **OPTIONS)
