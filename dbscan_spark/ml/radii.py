"""Core points with a `radius` column, which replaces eps as the limit for each cluster."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.spark.predict.core_points import CorePoints
from dbscan_spark.spark.runtime.session import create_frame
from dbscan_spark.tiling.predict import widen_radius


def get_search_eps(points: DataFrame) -> float:
    """Return a positive eps that covers every `radius` of `points`. Takes one Spark job."""
    return widen_radius(points.agg(F.max("radius")).collect()[0][0])


def apply_radii(scored: DataFrame, cores: CorePoints) -> DataFrame:
    """In and out: a result of `predict_rows`. A row beyond its cluster's radius becomes noise."""
    if "radius" not in cores.points.columns:
        return scored
    radii = cores.points.where("cluster >= 0").select("cluster", "radius").distinct()
    # A local table, so that neither an action nor a stream's batch reads the model again.
    radii = create_frame(scored.sparkSession, radii.toArrow())
    is_outside = F.col("distance") > F.col("radius")
    noise = {"cluster": -1, "point_type": "noise", "distance": None}
    columns = {name: F.when(is_outside, v).otherwise(F.col(name)) for name, v in noise.items()}
    joined = scored.join(F.broadcast(radii), "cluster", "left")
    return joined.withColumns(columns).select(*scored.columns)
