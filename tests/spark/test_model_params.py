"""The Params of `DBSCAN` and `HDBSCAN`."""

import inspect

import pytest
from pyspark.ml.param.shared import HasFeaturesCol, HasHandleInvalid, HasPredictionCol, HasWeightCol

from dbscan_spark import ParameterError, dbscan, hdbscan
from dbscan_spark.ml import DBSCAN, HDBSCAN, DBSCANModel, HDBSCANModel


def test_params_are_validated(spark, no_spark_job):
    with pytest.raises(ParameterError, match="no Param 'min_samples'; did you mean 'minSamples'"):
        DBSCAN(min_samples=3)
    with no_spark_job(), pytest.raises(ParameterError, match="eps must be a finite number"):
        DBSCAN(featuresCol="id").fit(spark.range(1))


@pytest.mark.parametrize(
    ("estimator_class", "name"),
    [(each, param.name) for each in (DBSCAN, HDBSCAN) for param in each().params],
)
def test_each_param_is_a_documented_keyword_with_a_getter_and_a_setter(estimator_class, name):
    estimator, suffix = estimator_class(), name[0].upper() + name[1:]
    get_value, set_value = getattr(estimator, f"get{suffix}"), getattr(estimator, f"set{suffix}")
    default = inspect.signature(estimator_class).parameters[name].default
    expected_default = [] if name.endswith("Cols") else default
    assert f"{name}: " in estimator_class.__doc__
    assert get_value() == expected_default

    is_number = name.endswith(("eps", "Eps", "Epsilon", "Samples", "Size", "Points", "Runs"))
    value = 7 if is_number else ["a"] if name.endswith("Cols") else "a"
    assert set_value(value) is estimator
    assert get_value() == value == estimator_class(**{name: value}).getOrDefault(name)
    set_value(None)
    assert not estimator.isSet(name)
    assert get_value() == expected_default


def test_the_estimator_has_the_shared_params_of_spark():
    for mixin in (HasFeaturesCol, HasHandleInvalid, HasPredictionCol, HasWeightCol):
        assert isinstance(DBSCAN(), mixin)
    assert "skip" not in DBSCAN().explainParam("handleInvalid")


@pytest.mark.parametrize(
    ("model_class", "function"), [(DBSCANModel, dbscan), (HDBSCANModel, hdbscan)]
)
def test_from_labelled_accepts_every_argument_of_its_function(model_class, function):
    parameters = inspect.signature(model_class.fromLabelled).parameters
    for name, expected in list(inspect.signature(function).parameters.items())[1:]:
        assert parameters[name].default == expected.default


def test_latitudes_with_an_eps_in_metres_require_an_explicit_metric(spark):
    df = spark.sql("SELECT 48.0D AS lat, 2.0D AS lon")
    estimator = DBSCAN(eps=50, minSamples=1, featuresCols=["lat", "lon"])
    with pytest.raises(ParameterError, match="haversine"):
        estimator.fit(df)
    assert estimator.setMetric("euclidean").fit(df).transform(df).first().prediction == 0


@pytest.mark.slow
def test_a_model_holds_an_eps_with_a_unit_as_a_number(spark, tmp_path):
    df = spark.sql("SELECT 48.0D AS lat, 2.0D AS lon")
    estimator = DBSCAN(eps="0.05km", minSamples=1, metric="haversine", featuresCols=["lat", "lon"])
    estimator.fit(df).save(tmp_path / "model")
    assert DBSCANModel.load(tmp_path / "model").getEps() == 50
