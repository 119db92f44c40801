"""Connected components of a DataFrame of edges, by randomized contraction.

First each partition replaces its edges by a spanning forest, with the kernel's union-find. Then in
each round a vertex takes the id of whichever of itself and its neighbors has the smallest hash.
That leaves a constant fraction of the vertices on average, so the rounds are logarithmic in number.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.session import create_frame
from dbscan_spark.spark.runtime.udf import map_batches
from dbscan_spark.tiling.batch import rebatch
from dbscan_spark.tiling.messages import Edges
from dbscan_spark.tiling.pair_comparison import make_spanning_edges

_DRIVER_BYTES_PER_EDGE = 128
_BATCH_EDGES = 1 << 20


def find_components(edges: DataFrame, materializer: Materializer, driver_bytes: int) -> DataFrame:
    """In: `source`, `target`: bigint. Out: `vertex` and its component's `root`, if it has an edge.

    The driver finishes once the remaining edges fit in `driver_bytes`.
    """
    edges = edges.select("source", "target").where("source != target")
    edges = materializer.materialize(map_batches(edges, _span_edges, "source LONG, target LONG"))
    contractions: list[DataFrame] = []
    while edges.count() * _DRIVER_BYTES_PER_EDGE > driver_bytes:
        seed = len(contractions)
        symmetric = edges.union(edges.select("target", "source"))
        # Windows, not joins: Spark's size estimate for a chain of joins grows without bound.
        new_ids = _find_new_id("source", "target", seed), _find_new_id("target", "source", seed)
        contracted = materializer.materialize(symmetric.select("source", *new_ids))
        contractions.append(contracted.selectExpr("source vertex", "new_source root").distinct())
        edges = contracted.selectExpr("new_source AS source", "new_target AS target")
        edges = materializer.materialize(edges.where("source < target").distinct())

    roots = _find_roots_on_driver(edges)
    for contraction in reversed(contractions):
        joined = contraction.join(roots.toDF("root", "final_root"), "root", "left")
        roots = joined.selectExpr("vertex", "coalesce(final_root, root) AS root")
    return roots


def _find_new_id(own: str, other: str, seed: int) -> Column:
    def add_hash(name: str) -> Column:
        return F.struct(F.xxhash64(F.lit(seed), name).alias("hash"), F.col(name).alias("vertex"))

    smallest = F.least(add_hash(own), F.min(add_hash(other)).over(Window.partitionBy(own)))
    return smallest["vertex"].alias(f"new_{own}")


def _span_edges(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for edges in rebatch(map(_read_edges, batches), _BATCH_EDGES):
        forest = make_spanning_edges(edges.source, edges.target)
        yield pa.record_batch({"source": forest.source, "target": forest.target})


def _find_roots_on_driver(edges: DataFrame) -> DataFrame:
    collected = _read_edges(edges.toArrow())
    forest = make_spanning_edges(collected.source, collected.target)
    roots = np.unique(forest.target)
    table = {"vertex": np.append(forest.source, roots), "root": np.append(forest.target, roots)}
    return create_frame(edges.sparkSession, pa.table(table))


def _read_edges(table: pa.RecordBatch | pa.Table) -> Edges:
    source, target = (column.to_numpy() for column in table.columns)
    return Edges(source=source, target=target, size=np.zeros(len(source)))
