"""`DBSCANModel`: the core points of a `dbscan` result."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from pyspark.sql import DataFrame

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.ml.base_model import CorePointModel
from dbscan_spark.ml.metadata import DBSCAN_CLASS_PATH
from dbscan_spark.ml.params import DBSCANParams
from dbscan_spark.ml.training import DbscanRows
from dbscan_spark.params import Params
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.runtime.materialize import Scratch


class DBSCANModel(CorePointModel, DBSCANParams):
    """Created by `DBSCAN.fit`, `fromLabelled` or `load`. `DBSCAN` documents the Params."""

    _CLASS_PATH = DBSCAN_CLASS_PATH
    _FROZEN_PARAMS = ("eps", "metric", "timeEps", "minSamples", "minClusterSize", "weightCol")

    @classmethod
    def fromLabelled(
        cls,
        labelled: DataFrame,
        columns: str | Sequence[str],
        *,
        eps: float | str,
        min_samples: int = 5,
        metric: str | None = None,
        weight: str | None = None,
        by: str | Sequence[str] | None = None,
        time: str | None = None,
        time_eps: float | str | timedelta | None = None,
        min_cluster_size: int | None = None,
        on_invalid: str = "error",
        max_tile_points: int | None = None,
        scratch: Scratch = None,
        cluster_col: str = "cluster",
        point_type_col: str = "point_type",
        log: RunLog | None = None,
        execution: ExecutionConfig | None = None,
        previous: CorePointModel | None = None,
        retain_runs: int | None = None,
        verify: bool = True,
    ) -> Self:
        """Build the model of a `dbscan` result.

        Args:
            labelled: The result of `dbscan`.
            columns, eps, min_samples, metric, weight, by, time, time_eps, min_cluster_size,
                cluster_col, point_type_col: The arguments that `dbscan` was called with.
            on_invalid, max_tile_points, scratch, log, execution: As in `dbscan`.
            previous: A model whose cluster ids are inherited; see `summary`.
            retain_runs: A cluster that is absent for up to this many runs gets its id back.
            verify: Whether to cluster the rows again and compare the labels. Pass False only for
                the unmodified result of `dbscan` with these arguments.

        Raises:
            DataError: The labels differ from those of `dbscan` with these arguments.
        """
        params = Params(
            eps, min_samples, metric, time_eps, min_cluster_size, on_invalid, max_tile_points
        )
        params.check_time(time)
        options = vars(params) | {
            "weight": weight,
            "by": by,
            "time": time,
            "scratch": scratch,
            "cluster_col": cluster_col,
            "point_type_col": point_type_col,
        }
        training = DbscanRows(labelled, columns, options, execution)
        return cls._from_training(training, previous, retain_runs, verify, log)
