"""Fitting for any estimator whose model is a `CorePointModel`."""

import os
from collections.abc import Callable
from inspect import signature
from typing import ClassVar, Self

from pyspark.ml import Estimator
from pyspark.ml.param import Param, TypeConverters
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame

from dbscan_spark.ml.base_model import CorePointModel
from dbscan_spark.ml.params import PARAM_BY_OPTION, UNBOUND, ClusteringParams
from dbscan_spark.ml.stable_ids import validate_retain_runs
from dbscan_spark.ml.storage import ModelPath
from dbscan_spark.spark.features.features import read_features
from dbscan_spark.spark.sparse.vectors import validate_model_dimensions


class ClusteringEstimator[ModelType: CorePointModel](
    Estimator[ModelType], ClusteringParams, DefaultParamsReadable, DefaultParamsWritable
):
    """Passes its Params to a clustering function, and the result to a model's `fromLabelled`."""

    _cluster_rows: ClassVar[Callable[..., DataFrame]]
    _build_model: Callable[..., ModelType]

    previousModel = Param(UNBOUND, "previousModel", "a model to inherit ids from", os.fspath)
    retainRuns = Param(
        UNBOUND, "retainRuns", "runs for which an absent id is retained", TypeConverters.toInt
    )

    def setMinSamples(self, value: int | None) -> Self:
        return self.setParams(minSamples=value)

    def setMetric(self, value: str) -> Self:
        return self.setParams(metric=value)

    def setWeightCol(self, value: str | None) -> Self:
        return self.setParams(weightCol=value)

    def setMinClusterSize(self, value: int | None) -> Self:
        return self.setParams(minClusterSize=value)

    def getPreviousModel(self) -> str | None:
        return self.getOrDefault(self.previousModel)

    def setPreviousModel(self, value: ModelPath | None) -> Self:
        return self.setParams(previousModel=value)

    def getRetainRuns(self) -> int | None:
        return self.getOrDefault(self.retainRuns)

    def setRetainRuns(self, value: int | None) -> Self:
        return self.setParams(retainRuns=value)

    def fitAfter(self, previous: CorePointModel | None, dataset: DataFrame) -> ModelType:
        """Fit a model whose clusters inherit the ids of the clusters that they overlap most.

        Args:
            previous: The model to inherit ids from. None numbers the clusters from 0.
            dataset: The rows to cluster.
        """
        cluster_rows, columns = type(self)._cluster_rows, self._get_coordinate_columns()
        names = PARAM_BY_OPTION.keys() & signature(cluster_rows).parameters
        options = {name: self.getOrDefault(PARAM_BY_OPTION[name]) for name in names}
        if not self.isSet(self.metric):  # lets dbscan reject latitudes with an eps in metres
            options["metric"] = None
        retain_runs = validate_retain_runs(self.getRetainRuns())
        if previous is not None:
            previous.checkSuccessor(dataset, columns, **options)
        self._validate_params()  # the next check may run a Spark job
        validate_model_dimensions(read_features(dataset, columns, metric=options["metric"]))
        labelled = cluster_rows(dataset, columns, **options)
        model = self._build_model(
            labelled, columns, previous=previous, retain_runs=retain_runs, verify=False, **options
        )
        model.clear(model.featuresCols)
        # The frozen values are resolved: they have no unit, and no default depends on another.
        return self._copyValues(model._resetUid(self.uid)).setParams(**model._frozen_values)

    def _fit(self, dataset: DataFrame) -> ModelType:
        if (path := self.getPreviousModel()) is None:
            return self.fitAfter(None, dataset)
        self._validate_params()  # loading runs Spark jobs
        return self.fitAfter(
            CorePointModel.read().session(dataset.sparkSession).load(path), dataset
        )
