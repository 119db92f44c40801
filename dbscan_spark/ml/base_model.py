"""Fitting, scoring and persistence for any model that consists of labelled core points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pyspark.ml import Model
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from dbscan_spark.errors import DbscanError, ParameterError
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.ml.metadata import FittedState
from dbscan_spark.ml.params import PARAM_BY_OPTION, ClusteringParams
from dbscan_spark.ml.radii import apply_radii
from dbscan_spark.ml.stable_ids import inherit_ids, validate_retain_runs
from dbscan_spark.ml.storage import ModelDirectory, ModelPath
from dbscan_spark.ml.training import TrainingRows
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.features.columns import validate_output_names
from dbscan_spark.spark.features.features import read_features
from dbscan_spark.spark.predict.predict import predict_rows
from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.steps import run_step


@dataclass(frozen=True)
class DBSCANSummary:
    """The result of fitting `DBSCAN` or `HDBSCAN`.

    Attributes:
        predictions: The training rows as `dbscan` or `hdbscan` returns them, with inherited ids.
        changes: `change`, `cluster`, `previous` and `overlap`; None without a previous model.
    """

    predictions: DataFrame
    changes: DataFrame | None


class CorePointModel(Model, ClusteringParams, MLReadable, MLWritable):
    """Assigns each row the cluster of its nearest core point if that is in range, or else -1."""

    _CLASS_PATH: ClassVar[str | None] = None  # stored in the metadata; None loads any subclass
    _FROZEN_PARAMS: ClassVar[tuple[str, ...]]  # cannot change after fitting
    _summary: DBSCANSummary | None = None

    def __init__(self, state: FittedState, params: dict[str, Any]) -> None:
        super().__init__()
        for name, value in params.items():
            if value is not None and self.hasParam(name):  # a later release may save more Params
                self._set(**{name: value})
        self._state = state
        self._frozen_values = {name: self.getOrDefault(name) for name in self._FROZEN_PARAMS}

    @classmethod
    def _from_training(
        cls,
        training: TrainingRows,
        previous: CorePointModel | None,
        retain_runs: int | None,
        verify: bool,
        log: RunLog | None,
    ) -> Self:
        """Build the model and its summary. `DBSCANModel.fromLabelled` documents the parameters."""
        retain_runs = validate_retain_runs(retain_runs)
        features, options = training.features, training.options
        if previous is not None:
            previous._state.cores.check_comparable(features)
        spark, log = features.rows.sparkSession, log or RunLog()
        summary = DBSCANSummary(training.labelled, None)
        with Materializer(spark, options["scratch"]) as materializer:
            with run_step(spark, log, "model"):
                training.infer_dimensions(None if previous is None else previous._state.cores)
                if verify:
                    training.verify_labels()
                state = training.extract_state(materializer)
            if previous is not None:
                with run_step(spark, log, "inherit"):
                    state, mapping = inherit_ids(
                        training, state, previous._state, retain_runs, materializer
                    )
                (id_column,) = features.rows.select(
                    features.get_column(options["cluster_col"])
                ).columns
                predictions = mapping.relabel_rows(features.rows, id_column).toDF(*features.names)
                summary = DBSCANSummary(predictions, mapping.changes)
        values = {  # Params reject a subclass of float, such as a distance that had a unit
            PARAM_BY_OPTION[name]: float(value) if isinstance(value, float) else value
            for name, value in options.items()
        }
        model = cls(state, values | {"featuresCols": training.columns})
        model._summary = summary
        return model

    @property
    def numClusters(self) -> int:
        """The number of clusters."""
        return self._state.cluster_count

    @property
    def numCores(self) -> int:
        """The number of rows in `corePoints`."""
        return self._state.cores.count

    @property
    def corePoints(self) -> DataFrame:
        """The core points, with the columns of the saved table."""
        return self._state.cores.points

    def checkSuccessor(
        self,
        df: DataFrame,
        columns: str | Sequence[str],
        *,
        metric: str | None = None,
        by: str | Sequence[str] | None = None,
        time: str | None = None,
        **ignored: Any,
    ) -> None:
        """Raise ParameterError if a clustering cannot inherit this model's ids. Runs no job.

        Args:
            df, columns, metric, by, time: The arguments of `dbscan` or `hdbscan`.
            **ignored: The other arguments, which may differ between runs.
        """
        features = read_features(df, columns, metric=metric, by=by, time=time)
        self._state.cores.check_comparable(features)

    @property
    def hasSummary(self) -> bool:
        """Whether `summary` is available. A loaded model has none."""
        return self._summary is not None

    @property
    def summary(self) -> DBSCANSummary:
        """The labelled training rows, and the changes since the previous model."""
        if self._summary is None:
            raise DbscanError("a loaded model has no summary: the training rows are not saved")
        return self._summary

    def score(
        self,
        df: DataFrame,
        log: RunLog | None = None,
        *,
        eager: bool = False,
        defer_shuffle: bool = False,
        execution: ExecutionConfig | None = None,
    ) -> DataFrame:
        """Return `transform(df)`, with control over its execution.

        Args:
            df: The rows to score.
            log: Receives the steps and the plan's estimate.
            eager: Whether to compute the result once, now, instead of in each action.
            defer_shuffle: Whether to leave the shuffle for a large model to each action, which is
                slower than running it now.
            execution: Size limits that select the execution path.
        """
        self._validate_params()
        features = read_features(
            df,
            self._get_coordinate_columns(),
            metric=self.getMetric(),
            by=self.getGroupCols(),
            time=self.getOrDefault("timeCol") if self.hasParam("timeCol") else None,
        )
        outputs = {"predictionCol": self.getPredictionCol(), "pointTypeCol": self.getPointTypeCol()}
        if (distance_col := self.getDistanceCol()) is not None:
            outputs["distanceCol"] = distance_col
        validate_output_names(features.names, outputs)
        spark, log = df.sparkSession, log or RunLog()
        with Materializer(spark, self.getScratch()) as materializer, run_step(spark, log, "plan"):
            scored = predict_rows(
                features,
                self._state.cores,
                materializer,
                on_invalid=self.getHandleInvalid(),
                max_tile_points=self.getMaxTilePoints(),
                with_distance=distance_col is not None or "radius" in self.corePoints.columns,
                eager=eager,
                defer_shuffle=defer_shuffle,
                log=log,
                execution=execution,
            )
            scored = apply_radii(scored, self._state.cores)
        scored = scored.drop("distance") if distance_col is None else scored
        return scored.toDF(*features.names, *outputs.values())

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self.score(dataset)

    def _validate_params(self) -> None:
        for name, fitted_value in self._frozen_values.items():
            if self.getOrDefault(name) != fitted_value:
                raise ParameterError(
                    f"the model was fitted with {name} {fitted_value!r}; fit again to change it"
                )
        super()._validate_params()

    def write(self) -> MLWriter:
        """Return a writer that deletes nothing until the new model is complete."""
        return _ModelWriter(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        """Return a reader that raises ModelError for a missing or corrupt model."""
        return _ModelReader(cls)

    def __repr__(self) -> str:
        counts = f"numClusters={self.numClusters}, numCores={self.numCores}"
        return f"{type(self).__name__}: uid={self.uid}, {counts}"


class _ModelWriter(MLWriter):
    def __init__(self, model: CorePointModel) -> None:
        super().__init__()
        self._model = model

    def save(self, path: ModelPath) -> None:
        model = self._model
        model._validate_params()
        # Defaults are saved too, in case a later release changes them. Scratch belongs to one run.
        params = {
            param.name: value
            for param, value in model.extractParamMap().items()
            if value is not None and param.name != "scratch"
        }
        directory = ModelDirectory(model.corePoints.sparkSession, path, model._CLASS_PATH)
        directory.save(model._state, model.uid, params, self.shouldOverwrite)


class _ModelReader[ModelType: CorePointModel](MLReader[ModelType]):
    def __init__(self, model_class: type[ModelType]) -> None:
        super().__init__()
        self._model_class = model_class

    def load(self, path: ModelPath) -> ModelType:
        directory = ModelDirectory(self.sparkSession, path, self._model_class._CLASS_PATH)
        state, metadata = directory.load()
        classes = [self._model_class, *self._model_class.__subclasses__()]
        model_class = next(each for each in classes if metadata["class"] == each._CLASS_PATH)
        try:
            model = model_class(state, metadata["paramMap"])
            model._validate_params()
        except (TypeError, ParameterError) as error:
            raise directory.make_corruption_error(f"its paramMap is invalid ({error})") from error
        return model._resetUid(metadata["uid"])
