"""--save-model, --previous and --changes: a run's model, and the cluster ids that it inherits."""

from typing import Any

from pyspark.sql import DataFrame

from dbscan_spark.errors import ParameterError
from dbscan_spark.io.read.files import InputFiles
from dbscan_spark.job.context import CommandContext
from dbscan_spark.spark.runtime.filesystem import resolve_path
lazy from dbscan_spark.ml.base_model import CorePointModel
lazy from dbscan_spark.ml.stable_ids import validate_retain_runs

_CHANGES = "changes.csv"


def load_model(context: CommandContext, path: str) -> CorePointModel:
    file_system, qualified_path = resolve_path(path, context.session)
    if not file_system.exists(qualified_path):
        raise ParameterError(
            f"there is no model at {path}; --save-model writes one"
            + "; for the first run, pass --previous none" * (path == context.settings.previous)
        )
    with context.run_step("load model"):
        reader = CorePointModel.read().session(context.session.spark)
        return reader.load(file_system.to_url(qualified_path))


class ModelOutputs:
    """Reserves its outputs on construction, so that a wrong path fails before any work."""

    def __init__(self, context: CommandContext) -> None:
        settings, outputs, self._context = context.settings, context.outputs, context
        if settings.changes and not settings.previous:
            raise ParameterError("--changes needs --previous, the model to compare with")
        if settings.retain_runs is not None:
            validate_retain_runs(settings.retain_runs)
        self._output = outputs.reserve_path(settings.save_model) if settings.save_model else None
        is_first_run = settings.previous == "none"  # overrides a configuration file
        changes_path = None if is_first_run else settings.changes
        self._changes = outputs.reserve_sink(changes_path) if changes_path else None
        if self._changes and self._changes.format in ("npy", "geojson"):
            raise ParameterError("--changes is a table; use .csv, .parquet, .jsonl or table:NAME")
        self._previous, self._has_sidecar = None, False
        if settings.previous and not is_first_run:
            self._has_sidecar = not settings.changes and context.reserve_sidecar(_CHANGES)
            self._previous = load_model(context, settings.previous)
            files = InputFiles.from_path(settings.previous, context.session)
            outputs.protect_files(files, replaced_by=self._output)

    @property
    def needs_model(self) -> bool:
        return bool(self._previous or self._output)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of `fromLabelled` that the clustering function does not have."""
        retain_runs = self._context.settings.retain_runs
        return {"previous": self._previous, "retain_runs": retain_runs, "verify": False}

    def validate_previous(self, frame: DataFrame, options: dict[str, Any]) -> None:
        """Raise if a clustering of `frame` with `options` could not inherit ids from --previous."""
        if self._previous:
            self._previous.checkSuccessor(frame, **options)

    def write_model(self, model: CorePointModel) -> DataFrame:
        """Stage `model` and its table of changes. Return its training rows with stable ids."""
        context = self._context
        if self._output:
            with context.run_step("save model"):
                model.write().save(self._output.file_system.to_url(self._output.staged))
        if (changes := model.summary.changes) is not None:
            with context.run_step("changes"):
                self._write_changes(changes)
        return model.summary.predictions

    def _write_changes(self, changes: DataFrame) -> None:
        context = self._context
        context.record_fields["changes"] = dict(sorted(changes.groupBy("change").count().collect()))
        if self._changes:
            context.write_frame(changes, self._changes)
        elif self._has_sidecar:  # its values are integers and fixed words, which need no quoting
            rows = [changes.columns, *changes.toLocalIterator()]
            lines = (",".join("" if cell is None else str(cell) for cell in row) for row in rows)
            context.sidecars[_CHANGES] = "".join(f"{line}\n" for line in lines).encode()
