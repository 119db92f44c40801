"""`HDBSCAN` and `HDBSCANModel`: `hdbscan` as a pyspark.ml Estimator and Model."""

from collections.abc import Sequence
from typing import Self

from pyspark.sql import DataFrame

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.hdbscan_api import hdbscan
from dbscan_spark.hierarchy.config import HdbscanParams
from dbscan_spark.ml.base_estimator import ClusteringEstimator
from dbscan_spark.ml.base_model import CorePointModel
from dbscan_spark.ml.metadata import HDBSCAN_CLASS_PATH
from dbscan_spark.ml.params import HDBSCANParams, set_params_from_keywords
from dbscan_spark.ml.storage import ModelPath
from dbscan_spark.ml.training import HdbscanRows
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.runtime.materialize import Scratch


class HDBSCANModel(CorePointModel, HDBSCANParams):
    """Assigns each row the cluster of its nearest training row, within that cluster's radius.

    Created by `HDBSCAN.fit`, `fromLabelled` or `load`. `HDBSCAN` documents the Params.
    """

    _CLASS_PATH = HDBSCAN_CLASS_PATH
    _FROZEN_PARAMS = (
        *("metric", "minSamples", "minClusterSize", "weightCol"),
        *("clusterSelectionMethod", "clusterSelectionEpsilon"),
    )

    @classmethod
    def fromLabelled(
        cls,
        labelled: DataFrame,
        columns: str | Sequence[str],
        *,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        metric: str | None = None,
        weight: str | None = None,
        by: str | Sequence[str] | None = None,
        cluster_selection_method: str = "eom",
        cluster_selection_epsilon: float | str = 0.0,
        on_invalid: str = "error",
        max_tile_points: int | None = None,
        scratch: Scratch = None,
        cluster_col: str = "cluster",
        probability_col: str = "probability",
        outlier_score_col: str = "outlier_score",
        core_distance_col: str = "core_distance",
        log: RunLog | None = None,
        execution: ExecutionConfig | None = None,
        previous: CorePointModel | None = None,
        retain_runs: int | None = None,
        verify: bool = True,
    ) -> Self:
        """Build the model of an `hdbscan` result.

        Args:
            labelled: The result of `hdbscan`.
            columns, min_cluster_size, min_samples, metric, weight, by, cluster_selection_method,
                cluster_selection_epsilon, cluster_col, probability_col, outlier_score_col,
                core_distance_col: The arguments that `hdbscan` was called with.
            on_invalid, max_tile_points, scratch, log, execution: As in `hdbscan`.
            previous: A model whose cluster ids are inherited; see `summary`.
            retain_runs: A cluster that is absent for up to this many runs gets its id back.
            verify: Whether to cluster the rows again and compare the labels. Pass False only for
                the unmodified result of `hdbscan` with these arguments.

        Raises:
            DataError: The labels differ from those of `hdbscan` with these arguments.
        """
        params = HdbscanParams(
            min_cluster_size,
            min_samples,
            metric,
            cluster_selection_method,
            cluster_selection_epsilon,
            on_invalid,
            max_tile_points,
        )
        options = {
            "min_cluster_size": params.min_cluster_size,
            "min_samples": params.forest.min_samples,
            "metric": metric,
            "weight": weight,
            "by": by,
            "cluster_selection_method": cluster_selection_method,
            "cluster_selection_epsilon": params.cluster_selection_epsilon,
            "on_invalid": on_invalid,
            "max_tile_points": params.forest.max_tile_points,
            "scratch": scratch,
            "cluster_col": cluster_col,
            "probability_col": probability_col,
            "outlier_score_col": outlier_score_col,
            "core_distance_col": core_distance_col,
        }
        training = HdbscanRows(labelled, columns, options, execution)
        return cls._from_training(training, previous, retain_runs, verify, log)


class HDBSCAN(ClusteringEstimator[HDBSCANModel], HDBSCANParams):
    """Exact HDBSCAN. Each argument is a Param with a getter and a setter.

    Args:
        minClusterSize: The least total weight of a cluster; 2 or more.
        minSamples: The weight of neighbours that sets a row's core distance, itself included.
            Defaults to `minClusterSize`.
        metric: "euclidean", "manhattan", "chebyshev", "cosine" or "haversine" (in metres).
        clusterSelectionMethod: "eom" selects the most stable clusters, and "leaf" the smallest.
        clusterSelectionEpsilon: Clusters that are connected at this distance are not split.
        featuresCol: One Vector, array or numeric column of coordinates.
        featuresCols: Numeric coordinate columns, in place of `featuresCol`.
        weightCol: A column of row weights, read only by `fit`.
        groupCols: Columns whose groups are clustered separately.
        handleInvalid: "error", or "keep" to mark invalid rows.
        maxTilePoints: The most points in one tile. Does not change the labels.
        scratch: A shared directory for intermediate data. Not saved with a model.
        predictionCol: The output column of cluster ids; -1 is noise.
        pointTypeCol: The column of point types that `transform` adds.
        distanceCol: If set, `transform` adds this column of distances to the nearest training row.
        probabilityCol: The column of membership strengths in `summary.predictions`.
        outlierScoreCol: The column of GLOSH scores in `summary.predictions`.
        coreDistanceCol: The column of core distances in `summary.predictions`.
        previousModel: The path of a saved model whose cluster ids are inherited.
        retainRuns: A cluster that is absent for up to this many runs gets its id back.
    """

    _cluster_rows = hdbscan
    _build_model = HDBSCANModel.fromLabelled

    @set_params_from_keywords
    def __init__(
        self,
        *,
        minClusterSize: int = 5,
        minSamples: int | None = None,
        metric: str = "euclidean",
        clusterSelectionMethod: str = "eom",
        clusterSelectionEpsilon: float | str = 0.0,
        featuresCol: str = "features",
        featuresCols: Sequence[str] | None = None,
        weightCol: str | None = None,
        groupCols: Sequence[str] | None = None,
        handleInvalid: str = "error",
        maxTilePoints: int | None = None,
        scratch: Scratch = None,
        predictionCol: str = "prediction",
        pointTypeCol: str = "point_type",
        distanceCol: str | None = None,
        probabilityCol: str = "probability",
        outlierScoreCol: str = "outlier_score",
        coreDistanceCol: str = "core_distance",
        previousModel: ModelPath | None = None,
        retainRuns: int | None = None,
    ) -> None:
        super().__init__()

    def setClusterSelectionMethod(self, value: str) -> Self:
        return self.setParams(clusterSelectionMethod=value)

    def setClusterSelectionEpsilon(self, value: float | str) -> Self:
        return self.setParams(clusterSelectionEpsilon=value)

    def setProbabilityCol(self, value: str) -> Self:
        return self.setParams(probabilityCol=value)

    def setOutlierScoreCol(self, value: str) -> Self:
        return self.setParams(outlierScoreCol=value)

    def setCoreDistanceCol(self, value: str) -> Self:
        return self.setParams(coreDistanceCol=value)
