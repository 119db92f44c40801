"""Clusters inherit the ids of the previous run."""

import numpy as np
import pytest

from dbscan_spark import ParameterError, dbscan
from dbscan_spark.ml import DBSCAN, DBSCANModel


def collect_changes(model):
    return {tuple(row) for row in model.summary.changes.collect()}


@pytest.mark.slow
def test_changes_lists_every_change_type(make_frame):
    def make_segments(*intervals):
        return np.concatenate([np.arange(a, b + 1.0) for a, b in intervals])[:, None] * [1, 0]

    # id:             0       1         2         3         4         5         6
    before = make_segments((0, 3), (10, 19), (30, 32), (35, 40), (50, 52), (60, 66), (70, 72))
    #                 new       stays   1 splits            2 and 3   5 splits evenly     6 gains
    after = make_segments(
        (-9, -8), (0, 3), (10, 12), (15, 19), (30, 40), (60, 62), (64, 66), (69, 72)
    )
    options = {"eps": 1, "min_samples": 2, "weight": "w", "cluster_col": "the.id"}
    first = dbscan(make_frame(before, w=np.ones(len(before))), ["x0", "x1"], **options)
    previous = DBSCANModel.fromLabelled(first, ["x0", "x1"], verify=False, **options)
    assert previous.summary.changes is None

    weight = np.where(after[:, 0] == 71, 2.5, 1)
    labelled = dbscan(make_frame(after, w=weight), ["x0", "x1"], **options)
    model = DBSCANModel.fromLabelled(labelled, ["x0", "x1"], previous=previous, **options)
    assert collect_changes(model) == {
        ("appeared", 7, None, 0),
        ("continued", 0, 0, 4),
        ("split", 8, 1, 3),
        ("continued", 1, 1, 5),
        ("merged", 3, 2, 4),
        ("continued", 3, 3, 7),
        ("vanished", None, 4, 0),
        ("continued", 5, 5, 3),
        ("split", 9, 5, 3),
        ("continued", 6, 6, 5.5),
    }
    predictions = model.summary.predictions
    assert predictions.dtypes == labelled.dtypes
    ids = [row["the.id"] for row in predictions.orderBy("id").collect()]
    assert ids == np.repeat([7, 0, 8, 1, 3, 5, 9, 6], [2, 4, 3, 5, 11, 3, 3, 4]).tolist()


def test_a_previous_model_must_be_comparable(make_frame, no_spark_job):
    df = make_frame(np.zeros((1, 2)))
    estimator = DBSCAN(eps=1, featuresCols=["x0", "x1"])
    previous = estimator.fit(df)
    with no_spark_job(), pytest.raises(ParameterError, match="has euclidean, but got haversine"):
        estimator.setMetric("haversine").fitAfter(previous, df)


@pytest.mark.slow
def test_fit_after_empty_input_preserves_next_id(spark):
    df = spark.range(2).selectExpr("array(id, id, id) AS features")
    estimator = DBSCAN(eps=2, minSamples=2)
    empty = estimator.fitAfter(estimator.fit(df), df.where("false"))
    assert collect_changes(empty) == {("vanished", None, 0, 0)}
    assert collect_changes(estimator.fitAfter(empty, df)) == {("appeared", 1, None, 0)}


@pytest.mark.slow
def test_ids_are_stable_over_seven_runs(make_frame, tmp_path):
    """No row occurs in two runs. Sites 0 to 2 are the southernmost, so they shift dbscan's ids."""
    rng = np.random.default_rng(0)
    active_days = {0: range(2, 7), 1: [0, 1, 5, 6], 2: [4], **dict.fromkeys(range(3, 9), range(7))}
    estimator = DBSCAN(eps=50, minSamples=8, metric="haversine", featuresCols=["x0", "x1"])
    path, ids_by_day, previous = tmp_path / "model", [], None
    for day in range(7):
        site = np.repeat([site for site, days in active_days.items() if day in days], 60)
        pings = np.column_stack([48 + site / 100, np.full(len(site), 2.0)])
        df = make_frame(pings + rng.normal(0, 1.5e-4, pings.shape), site=site)
        if day == 5:  # through storage, in the run where the highest id vanishes
            model = estimator.copy().setPreviousModel(path).fit(df)
        else:
            model = estimator.fitAfter(previous, df)
        if day == 4:
            model.save(path)
        pairs = {(row.site, row.prediction) for row in model.summary.predictions.collect()}
        ids_by_day.append({site: cluster for site, cluster in pairs if cluster >= 0})
        previous = model

    constant_ids = {site: site - 2 for site in range(3, 9)}
    varying_ids = [{1: 0}, {1: 0}, {0: 7}, {0: 7}, {0: 7, 2: 8}, {0: 7, 1: 9}, {0: 7, 1: 9}]
    assert ids_by_day == [constant_ids | ids for ids in varying_ids]


@pytest.mark.slow
def test_integer_times_are_saved_exactly_and_need_not_reach_the_previous_run(spark, tmp_path):
    def make_rows(start):
        return spark.range(start, start + 4).selectExpr("0 AS x", "id AS t")

    start = 1_700_000_000_000_000_001  # doubles are 256 apart here
    options = {"eps": 1, "min_samples": 2, "time": "t", "time_eps": 1}
    labelled = dbscan(make_rows(start), "x", **options)
    DBSCANModel.fromLabelled(labelled, "x", **options).save(tmp_path / "model")
    previous = DBSCANModel.load(tmp_path / "model")
    assert sorted(row.time - start for row in previous.corePoints.collect()) == [0, 1, 2, 3]
    scored = previous.transform(make_rows(start + 3)).orderBy("t")
    assert [row.cluster for row in scored.collect()] == [0, 0, -1, -1]

    estimator = DBSCAN(eps=1, minSamples=2, featuresCol="x", timeCol="t", timeEps=1)
    model = estimator.fitAfter(previous, make_rows(start + 10))
    assert collect_changes(model) == {("appeared", 1, None, 0), ("vanished", None, 0, 0)}


@pytest.mark.slow
def test_an_id_is_retained_for_retain_runs_and_no_longer(make_frame, tmp_path):
    """Site 1 is absent for one run, and site 2 for two."""
    sites_by_run = [[0, 1, 2], [0], [0, 1], [0, 1, 2]]
    estimator = DBSCAN(eps=1, minSamples=2, featuresCol="x0", groupCols=["g"], retainRuns=1)
    path, ids_by_run, changes_by_run, model = tmp_path / "model", [], [], None
    for run, sites in enumerate(sites_by_run):
        site = np.repeat(sites, 2)
        group = (site % 2).astype(str if run else int)  # the key's type may change
        model = estimator.fitAfter(model, make_frame(10.0 * site[:, None], site=site, g=group))
        ids_by_run.append({row.site: row.prediction for row in model.summary.predictions.collect()})
        changes_by_run.append(run and collect_changes(model))
        if run == 1:
            model.save(path)
            model = DBSCANModel.load(path)
            model.write().overwrite().save(path)  # replaces the files that `model` reads
            assert model.transform(make_frame([[20.0]], g=["0"])).first().point_type == "noise"

    assert ids_by_run == [{0: 0, 1: 1, 2: 2}, {0: 0}, {0: 0, 1: 1}, {0: 0, 1: 1, 2: 3}]
    assert changes_by_run[2] == {("continued", 0, 0, 2), ("returned", 1, 1, 2)}
    assert ("appeared", 3, None, 0) in changes_by_run[3]


@pytest.mark.slow
def test_a_retained_id_returns_after_a_merge_and_never_replaces_a_present_id(make_frame):
    estimator, model, ids_by_run = DBSCAN(eps=1, minSamples=1, featuresCol="x0"), None, []
    for values in ([0, 1, 2, 4, 5], [0, 1, 2, 3], [3, 4, 5], [1, 2, 6]):
        df = make_frame(np.array(values, float)[:, None])
        model = estimator.setRetainRuns(5).fitAfter(model, df)
        ids_by_run.append(
            [row.prediction for row in model.summary.predictions.orderBy("id").collect()]
        )
    assert ids_by_run == [[0, 0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 0], [0, 0, 1]]
