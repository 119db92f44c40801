"""The baseline in Spark SQL: join neighbours, count them, and find connected components.

The join is an equi-join on a grid, and the components are the large-star, small-star rounds of
Kiveris and others (2014). Euclidean only; a border joins any one of its clusters.
"""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F


def self_join_dbscan(df: DataFrame, columns: list[str], eps: float, min_samples: int) -> DataFrame:
    """Return `df`, which has a unique id, plus cluster and point_type."""
    pairs = _find_neighbor_pairs(df, columns, eps).localCheckpoint()
    cores = pairs.groupBy("a").count().where(F.col("count") >= min_samples).select("a")
    cores = cores.localCheckpoint()
    pairs_to_core = pairs.join(cores.toDF("b"), "b", "left_semi")
    links = pairs_to_core.where("a > b").join(cores, "a", "left_semi").select("a", "b")
    core_labels = cores.join(_find_components(links), "a", "left").select(
        F.col("a").alias("b"), F.coalesce("b", "a").alias("cluster")
    )
    border_labels = pairs.join(cores, "a", "left_anti").join(core_labels, "b", "inner")
    border_labels = border_labels.groupBy("a").agg(F.min("cluster"), F.lit("border"))
    labels = core_labels.withColumn("point_type", F.lit("core")).union(border_labels)
    result = df.join(labels.toDF("id", "cluster", "point_type"), "id", "left")
    return result.fillna({"cluster": -1, "point_type": "noise"})


def _find_neighbor_pairs(df: DataFrame, columns: list[str], eps: float) -> DataFrame:
    """Return (a, b) for all ids within eps. A ball meets two cells of width 2 eps on each axis."""
    left = df.select(F.col("id").alias("a"), *(F.col(c).alias(f"a_{c}") for c in columns))
    right = df.select(F.col("id").alias("b"), *(F.col(c).alias(f"b_{c}") for c in columns))
    for c in columns:
        left = left.withColumn(c, F.floor(F.col(f"a_{c}") / (2 * eps)))
        cell_range = (F.floor((F.col(f"b_{c}") + side) / (2 * eps)) for side in (-eps, eps))
        right = right.withColumn(c, F.explode(F.sequence(*cell_range)))
    differences = [F.col(f"a_{c}") - F.col(f"b_{c}") for c in columns]
    joined = left.hint("shuffle_hash").join(right, columns, "inner")
    distance = F.sqrt(sum(difference * difference for difference in differences))
    return joined.where(distance <= eps).select("a", "b")


def _find_components(edges: DataFrame) -> DataFrame:
    """Map edges with a > b to (a, the smallest id of its component) for every other id."""
    min_neighbor = F.least(F.min("b").over(Window.partitionBy("a")), "a")
    previous_state = None
    while True:
        symmetric_edges = edges.union(edges.select("b", "a")).withColumn("least", min_neighbor)
        large_star = symmetric_edges.where("b > a").select("b", "least").toDF("a", "b").distinct()
        source = F.when(F.col("b") == F.col("least"), F.col("a")).otherwise(F.col("b"))
        small_star = (
            large_star.withColumn("least", min_neighbor).select(source, "least").toDF("a", "b")
        )
        edges = small_star.distinct().localCheckpoint()
        state = edges.agg(F.count("*"), F.sum("a"), F.sum("b")).first()
        if state == previous_state:
            return edges
        previous_state = state
