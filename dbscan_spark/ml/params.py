"""The pyspark.ml Params that estimators and models share. A setter given None clears its Param."""

import os
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Self

from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import (
    HasFeaturesCol,
    HasHandleInvalid,
    HasPredictionCol,
    HasProbabilityCol,
    HasWeightCol,
)

from dbscan_spark.errors import ParameterError, suggest_name
from dbscan_spark.hierarchy.config import HdbscanParams
from dbscan_spark.params import Params as DbscanParams
from dbscan_spark.spark.runtime.materialize import Scratch

PARAM_BY_OPTION = {
    "eps": "eps",
    "min_samples": "minSamples",
    "metric": "metric",
    "weight": "weightCol",
    "by": "groupCols",
    "time": "timeCol",
    "time_eps": "timeEps",
    "min_cluster_size": "minClusterSize",
    "on_invalid": "handleInvalid",
    "max_tile_points": "maxTilePoints",
    "scratch": "scratch",
    "cluster_col": "predictionCol",
    "point_type_col": "pointTypeCol",
    "cluster_selection_method": "clusterSelectionMethod",
    "cluster_selection_epsilon": "clusterSelectionEpsilon",
    "probability_col": "probabilityCol",
    "outlier_score_col": "outlierScoreCol",
    "core_distance_col": "coreDistanceCol",
    "retain_runs": "retainRuns",
}

UNBOUND = Params._dummy()  # pyspark.ml's parent for a Param that a class declares
_to_str, _to_int = TypeConverters.toString, TypeConverters.toInt


def _to_names(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else TypeConverters.toListString(value)


def _to_quantity(value: Any) -> float | str:
    """A string has a unit, as in "50m", and the clustering function parses it."""
    return value if isinstance(value, str) else TypeConverters.toFloat(value)


def set_params_from_keywords[Init: Callable[..., None]](init: Init) -> Init:
    """Decorate `__init__` to pass its keywords to `setParams`. Omitted keywords stay unset."""

    @wraps(init)
    def initialize(self: ClusteringParams, **values: Any) -> None:
        init(self)
        self.setParams(**values)

    return initialize  # type: ignore[return-value]


class ClusteringParams(HasFeaturesCol, HasWeightCol, HasHandleInvalid, HasPredictionCol):
    """The Params of any density-based clustering. An optional Param defaults to None."""

    featuresCols = Param(UNBOUND, "featuresCols", "columns in place of featuresCol", _to_names)
    groupCols = Param(UNBOUND, "groupCols", "columns to cluster separately by", _to_names)
    handleInvalid = Param(UNBOUND, "handleInvalid", "error, or keep to mark invalid rows", _to_str)
    maxTilePoints = Param(UNBOUND, "maxTilePoints", "the most points in one tile", _to_int)
    scratch = Param(UNBOUND, "scratch", "a shared directory for intermediate data", os.fspath)
    pointTypeCol = Param(UNBOUND, "pointTypeCol", "the output column of point types", _to_str)
    distanceCol = Param(UNBOUND, "distanceCol", "the output column of distances, if set", _to_str)
    metric = Param(UNBOUND, "metric", "euclidean, manhattan, chebyshev, cosine, haversine", _to_str)
    minSamples = Param(UNBOUND, "minSamples", "the fewest neighbours of a core point", _to_int)
    minClusterSize = Param(UNBOUND, "minClusterSize", "smaller clusters are noise", _to_int)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(
            **{param.name: None for param in self.params if not self.hasDefault(param)}
        )
        self._setDefault(featuresCols=[], groupCols=[], metric="euclidean", minSamples=5)
        self._setDefault(handleInvalid="error", pointTypeCol="point_type")

    def setParams(self, **values: Any) -> Self:
        """Set Params by name. Setting featuresCol clears featuresCols.

        Args:
            **values: The new value of each Param. None restores the default.
        """
        names = [param.name for param in self.params]
        if values.get("featuresCol") is not None:
            if values.get("featuresCols"):
                raise ParameterError("set featuresCol or featuresCols, not both")
            values["featuresCols"] = None
        for name, value in values.items():
            if name not in names:
                hint = suggest_name(PARAM_BY_OPTION.get(name, name), names)
                hint = hint or f"the Params are {', '.join(names)}"
                raise ParameterError(f"{type(self).__name__} has no Param {name!r}; {hint}")
            if value is None:
                self.clear(self.getParam(name))
            else:
                self._set(**{name: value})
        return self

    def setFeaturesCol(self, value: str) -> Self:
        return self.setParams(featuresCol=value)

    def getFeaturesCols(self) -> list[str]:
        return self.getOrDefault(self.featuresCols)

    def setFeaturesCols(self, value: Sequence[str] | None) -> Self:
        return self.setParams(featuresCols=value)

    def getGroupCols(self) -> list[str]:
        return self.getOrDefault(self.groupCols)

    def setGroupCols(self, value: Sequence[str] | None) -> Self:
        return self.setParams(groupCols=value)

    def setHandleInvalid(self, value: str) -> Self:
        return self.setParams(handleInvalid=value)

    def getMaxTilePoints(self) -> int | None:
        return self.getOrDefault(self.maxTilePoints)

    def setMaxTilePoints(self, value: int | None) -> Self:
        return self.setParams(maxTilePoints=value)

    def getScratch(self) -> str | None:
        return self.getOrDefault(self.scratch)

    def setScratch(self, value: Scratch) -> Self:
        return self.setParams(scratch=value)

    def setPredictionCol(self, value: str) -> Self:
        return self.setParams(predictionCol=value)

    def getPointTypeCol(self) -> str:
        return self.getOrDefault(self.pointTypeCol)

    def setPointTypeCol(self, value: str) -> Self:
        return self.setParams(pointTypeCol=value)

    def getDistanceCol(self) -> str | None:
        return self.getOrDefault(self.distanceCol)

    def setDistanceCol(self, value: str | None) -> Self:
        return self.setParams(distanceCol=value)

    def getMetric(self) -> str:
        return self.getOrDefault(self.metric)

    def getMinSamples(self) -> int:
        return self.getOrDefault(self.minSamples)

    def getMinClusterSize(self) -> int | None:
        return self.getOrDefault(self.minClusterSize)

    def _get_coordinate_columns(self) -> list[str]:
        return self.getFeaturesCols() or [self.getFeaturesCol()]

    def _validate_params(self) -> None:
        """Raise ParameterError for a value that is wrong for any input."""
        raise NotImplementedError


class DBSCANParams(ClusteringParams):
    """The Params of `DBSCAN` and `DBSCANModel`."""

    eps = Param(UNBOUND, "eps", "the largest distance between neighbours", _to_quantity)
    timeCol = Param(UNBOUND, "timeCol", "a timestamp, date or numeric column", _to_str)
    timeEps = Param(UNBOUND, "timeEps", "the largest time between neighbours", _to_quantity)

    def getEps(self) -> Any:
        return self.getOrDefault(self.eps)

    def getTimeEps(self) -> Any:
        return self.getOrDefault(self.timeEps)

    def getTimeCol(self) -> str | None:
        return self.getOrDefault(self.timeCol)

    def setTimeCol(self, value: str | None) -> Self:
        return self.setParams(timeCol=value)

    def _validate_params(self) -> None:
        # Omits the metric, so that a limit on eps for one metric never rejects a saved model.
        DbscanParams(
            self.getEps(),
            self.getMinSamples(),
            time_eps=self.getTimeEps(),
            min_cluster_size=self.getMinClusterSize(),
            on_invalid=self.getHandleInvalid(),
            max_tile_points=self.getMaxTilePoints(),
        )


class HDBSCANParams(ClusteringParams, HasProbabilityCol):
    """The Params of `HDBSCAN` and `HDBSCANModel`."""

    clusterSelectionMethod = Param(UNBOUND, "clusterSelectionMethod", "eom or leaf", _to_str)
    clusterSelectionEpsilon = Param(
        UNBOUND, "clusterSelectionEpsilon", "no cluster is split below this distance", _to_quantity
    )
    probabilityCol = Param(UNBOUND, "probabilityCol", "the column of membership strengths", _to_str)
    outlierScoreCol = Param(UNBOUND, "outlierScoreCol", "the column of GLOSH scores", _to_str)
    coreDistanceCol = Param(UNBOUND, "coreDistanceCol", "the column of core distances", _to_str)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(minClusterSize=5, minSamples=None)
        self._setDefault(clusterSelectionMethod="eom", clusterSelectionEpsilon=0.0)
        self._setDefault(outlierScoreCol="outlier_score", coreDistanceCol="core_distance")

    def getClusterSelectionMethod(self) -> str:
        return self.getOrDefault(self.clusterSelectionMethod)

    def getClusterSelectionEpsilon(self) -> Any:
        return self.getOrDefault(self.clusterSelectionEpsilon)

    def getOutlierScoreCol(self) -> str:
        return self.getOrDefault(self.outlierScoreCol)

    def getCoreDistanceCol(self) -> str:
        return self.getOrDefault(self.coreDistanceCol)

    def _validate_params(self) -> None:
        HdbscanParams(
            self.getOrDefault("minClusterSize"),
            self.getMinSamples(),
            self.getMetric(),
            self.getClusterSelectionMethod(),
            self.getClusterSelectionEpsilon(),
            self.getHandleInvalid(),
            self.getMaxTilePoints(),
        )
