"""`DBSCAN`: `dbscan` as a pyspark.ml Estimator."""

from collections.abc import Sequence
from typing import Self

from dbscan_spark.api import dbscan
from dbscan_spark.ml.base_estimator import ClusteringEstimator
from dbscan_spark.ml.model import DBSCANModel
from dbscan_spark.ml.params import DBSCANParams, set_params_from_keywords
from dbscan_spark.ml.storage import ModelPath
from dbscan_spark.spark.runtime.materialize import Scratch


class DBSCAN(ClusteringEstimator[DBSCANModel], DBSCANParams):
    """Exact DBSCAN. Each argument is a Param with a getter and a setter.

    Args:
        eps: The largest distance between neighbours. Must be set before `fit`.
        minSamples: The fewest neighbours, or their weight, of a core point, itself included.
        metric: "euclidean", "manhattan", "chebyshev", "cosine" or "haversine" (eps in metres).
        featuresCol: One Vector, array or numeric column of coordinates.
        featuresCols: Numeric coordinate columns, in place of `featuresCol`.
        weightCol: A column of row weights, read only by `fit`.
        groupCols: Columns whose groups are clustered separately.
        timeCol: A timestamp, date or numeric column. Requires `timeEps`.
        timeEps: The largest time between neighbours: seconds, or the numeric column's unit.
        minClusterSize: Smaller clusters become noise.
        handleInvalid: "error", or "keep" to mark invalid rows.
        maxTilePoints: The most points in one tile. Does not change the labels.
        scratch: A shared directory for intermediate data. Not saved with a model.
        predictionCol: The output column of cluster ids; -1 is noise.
        pointTypeCol: The output column of point types.
        distanceCol: If set, `transform` adds this column of distances to the nearest core point.
        previousModel: The path of a saved model whose cluster ids are inherited.
        retainRuns: A cluster that is absent for up to this many runs gets its id back.
    """

    _cluster_rows = dbscan
    _build_model = DBSCANModel.fromLabelled

    @set_params_from_keywords
    def __init__(
        self,
        *,
        eps: float | str | None = None,
        minSamples: int = 5,
        metric: str = "euclidean",
        featuresCol: str = "features",
        featuresCols: Sequence[str] | None = None,
        weightCol: str | None = None,
        groupCols: Sequence[str] | None = None,
        timeCol: str | None = None,
        timeEps: float | str | None = None,
        minClusterSize: int | None = None,
        handleInvalid: str = "error",
        maxTilePoints: int | None = None,
        scratch: Scratch = None,
        predictionCol: str = "prediction",
        pointTypeCol: str = "point_type",
        distanceCol: str | None = None,
        previousModel: ModelPath | None = None,
        retainRuns: int | None = None,
    ) -> None:
        super().__init__()

    def setEps(self, value: float | str) -> Self:
        return self.setParams(eps=value)

    def setTimeEps(self, value: float | str | None) -> Self:
        return self.setParams(timeEps=value)
