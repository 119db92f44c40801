"""Cluster ids that are stable from one run to the next. docs/model.md states the rule."""

from dataclasses import dataclass, replace
from numbers import Integral

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from dbscan_spark.errors import Option, ParameterError
from dbscan_spark.ml.metadata import FittedState, make_retained_cores
from dbscan_spark.ml.radii import apply_radii, get_search_eps
from dbscan_spark.ml.training import TrainingRows
from dbscan_spark.spark.predict.core_points import CorePoints
from dbscan_spark.spark.predict.predict import predict_rows
from dbscan_spark.spark.runtime.materialize import Materializer

_MAX_BROADCAST_CLUSTERS = 1_000_000
# A decimal sum does not depend on row order, so rounding never decides which cluster inherits.
_EXACT_WEIGHT = "CAST(least(weight, 1e15D) AS DECIMAL(28, 12))"


@dataclass(frozen=True)
class IdMapping:
    ids: DataFrame  # `current`, as the clustering numbered the cluster, and `stable`
    changes: DataFrame
    next_id: int

    def relabel_rows(self, rows: DataFrame, column: str) -> DataFrame:
        """Replace the ids in `column` by stable ids. No column name may need quoting."""
        joined = rows.join(self.ids, F.col(column) == F.col("current"), "left")
        stable = F.coalesce("stable", column).alias(column)
        return joined.select(*(stable if name == column else name for name in rows.columns))


def validate_retain_runs(value: int | None) -> int:
    """Return `value` as an integer; None is 0."""
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= value < 2**31:
        raise ParameterError(
            t"{Option('retain_runs')} must be an integer from 0 to {2**31 - 1:,}, got {value!r}"
        )
    return int(value)


def inherit_ids(
    training: TrainingRows,
    state: FittedState,
    previous: FittedState,
    retain_runs: int,
    materializer: Materializer,
) -> tuple[FittedState, IdMapping]:
    """Return `state` with stable ids and the retained clusters, and the mapping to those ids."""
    materialize, retain = materializer.materialize, materializer.retain
    overlaps = _compute_overlaps(training, state.cores, previous.cores, materializer)
    overlaps = materialize(_mark_best_overlaps(overlaps))
    matches = materialize(_match_clusters(overlaps))
    retained = previous.retained if retain_runs else None
    if retained is not None:
        retained = replace(retained, points=retained.points.where(f"absent_runs <= {retain_runs}"))
        retained_overlaps = _compute_overlaps(training, state.cores, retained, materializer)
        retained_overlaps = retained_overlaps.join(matches, "current", "left_anti")
        returned = _match_clusters(_mark_best_overlaps(retained_overlaps), is_returned=True)
        matches = materialize(matches.union(returned))

    clusters = overlaps.sparkSession.range(state.cluster_count).toDF("current")
    unmatched = clusters.join(matches, "current", "left_anti").orderBy("current")
    new_ids = unmatched.zipWithIndex("index").selectExpr("current", f"index + {previous.next_id}")
    ids = retain(materialize(matches.select("current", "stable").union(new_ids)))
    mapping = IdMapping(
        ids=F.broadcast(ids) if state.cluster_count <= _MAX_BROADCAST_CLUSTERS else ids,
        changes=retain(materialize(_list_changes(overlaps, matches, ids, previous))),
        next_id=previous.next_id + state.cluster_count - matches.count(),
    )
    state = replace(
        state,
        cores=replace(state.cores, points=mapping.relabel_rows(state.cores.points, "cluster")),
        next_id=mapping.next_id,
        retained=_retain_absent_clusters(previous, mapping, retain_runs, materializer),
    )
    return state, mapping


def _compute_overlaps(
    training: TrainingRows, cores: CorePoints, previous: CorePoints, materializer: Materializer
) -> DataFrame:
    """Score the members with `previous`. Out: `current`, `previous` (or -1), `overlap`."""
    features = cores.read(training.rows.where(training.MEMBER_CONDITION))
    scored = predict_rows(
        features,
        previous,
        materializer,
        on_invalid="keep",
        max_tile_points=training.options["max_tile_points"],
        allow_disjoint_times=True,
        execution=training.execution,
    )
    pairs = apply_radii(scored, previous).select(
        features.get_column("cluster").alias("current"),
        F.col("cluster").alias("previous"),
        features.get_column("weight").alias("weight"),
    )
    return pairs.groupBy("current", "previous").agg(F.expr(f"sum({_EXACT_WEIGHT}) AS overlap"))


def _mark_best_overlaps(overlaps: DataFrame) -> DataFrame:
    """Add `is_best`, which is true in one row of each current cluster."""
    by_current = Window.partitionBy("current").orderBy(
        (F.col("previous") >= 0).desc(), F.desc("overlap"), "previous"
    )
    return overlaps.withColumn("is_best", F.row_number().over(by_current) == 1)


def _match_clusters(overlaps: DataFrame, *, is_returned: bool = False) -> DataFrame:
    """Give each id to its best candidate. Out: `current`, `stable`, `overlap`, `is_returned`."""
    by_previous = Window.partitionBy("previous").orderBy(F.desc("overlap"), "current")
    candidates = overlaps.where("previous >= 0 AND is_best")
    matches = candidates.withColumn("rank", F.row_number().over(by_previous)).where("rank = 1")
    return matches.selectExpr(
        "current", "previous AS stable", "overlap", f"{is_returned} AS is_returned"
    )


def _list_changes(
    overlaps: DataFrame, matches: DataFrame, ids: DataFrame, previous: FittedState
) -> DataFrame:
    """Out: `change`, `cluster`, `previous`, `overlap`."""
    inherited = matches.selectExpr("stable AS previous", "true AS is_inherited")
    pairs = overlaps.join(ids, "current", "inner")
    pairs = pairs.where(f"previous >= 0 OR is_best AND stable >= {previous.next_id}")
    changes = pairs.join(inherited, "previous", "left").selectExpr(
        "CASE WHEN previous < 0 THEN 'appeared' WHEN previous = stable THEN 'continued' "
        "WHEN is_inherited THEN 'split' ELSE 'merged' END AS change",
        "stable AS cluster",
        "IF(previous < 0, NULL, previous) AS previous",
        "IF(previous < 0, 0D, CAST(overlap AS DOUBLE)) AS overlap",
    )
    returned = matches.where("is_returned")
    returned = returned.selectExpr("'returned'", "stable", "stable", "CAST(overlap AS DOUBLE)")
    previous_ids = previous.cores.points.where("cluster >= 0").selectExpr("cluster AS previous")
    vanished = previous_ids.distinct().join(overlaps, "previous", "left_anti")
    return changes.union(returned).union(
        vanished.selectExpr("'vanished'", "NULL", "previous", "0D")
    )


def _retain_absent_clusters(
    previous: FittedState, mapping: IdMapping, retain_runs: int, materializer: Materializer
) -> CorePoints | None:
    """Return the last points of each id that has had no cluster for 1 to `retain_runs` runs."""
    if not retain_runs:
        return None
    points = previous.cores.points.where("cluster >= 0")
    if "radius" not in points.columns:  # eps may change before the cluster returns
        points = points.withColumn("radius", F.lit(float(previous.cores.eps)))
    points = points.withColumn("absent_runs", F.lit(0))
    if previous.retained is not None:
        older = previous.retained.points.where(f"absent_runs < {retain_runs}")
        # Group keys are compared as strings, so their types may differ between runs.
        names = {name for name, _ in set(points.dtypes) - set(older.dtypes)}
        casts = {name: F.col(name).cast("string") for name in names if name.startswith("key")}
        points = points.withColumns(casts).unionByName(older.withColumns(casts))
    points = points.join(mapping.ids, F.col("cluster") == F.col("stable"), "left_anti")
    points = materializer.materialize(points.withColumn("absent_runs", F.col("absent_runs") + 1))
    if not (point_count := points.count()):
        return None
    materializer.retain(points)
    return make_retained_cores(previous.cores, points, point_count, get_search_eps(points))
