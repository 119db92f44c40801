"""Step 5: look up the global label of each row's vertex, and decode it; see `tiling.labels`."""

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from dbscan_spark.spark.runtime.session import create_frame
from dbscan_spark.tiling.labels import (
    FLAG_BITS,
    INVALID,
    NOISE,
    encode_label,
    make_vertex,
)

LABEL_CHUNKS_SCHEMA = "chunk BIGINT, global_labels ARRAY<BIGINT>"
_CHUNK_BITS = 6  # vertices are joined in chunks, so that there are few rows to hash or broadcast


def label_rows(rows: DataFrame, labels: DataFrame) -> DataFrame:
    """Replace `local_label` by `cluster`: bigint and `point_type`. Lazy.

    `labels` has `vertex` and `global_label`, or the cheaper LABEL_CHUNKS_SCHEMA.
    """
    names = [name for name in rows.columns if name != "local_label"]
    rows = rows.withColumn("vertex", F.expr(f"shiftright(local_label, {FLAG_BITS})"))
    if "vertex" in labels.columns:
        rows = rows.join(labels, "vertex", "left")
    else:
        rows = rows.join(labels, F.expr(f"shiftright(vertex, {_CHUNK_BITS}) = chunk"), "left")
        index = f"CAST(vertex & {(1 << _CHUNK_BITS) - 1} AS INT)"
        rows = rows.withColumn("global_label", F.expr(f"get(global_labels, {index})"))
    return rows.selectExpr(
        *names,
        f"IF(vertex = {INVALID}, NULL, coalesce(shiftright(global_label, {FLAG_BITS}), {NOISE}))"
        " AS cluster",
        f"CASE WHEN vertex = {INVALID} THEN 'invalid' WHEN coalesce(global_label, {NOISE}) < 0 "
        "THEN 'noise' WHEN ((local_label | global_label) & 1) = 1 THEN 'core' ELSE 'border' END"
        " AS point_type",
    )


def broadcast_labels(spark: SparkSession, labels_by_tile: list[np.ndarray]) -> DataFrame:
    """Return global labels, by tile and vertex index, as LABEL_CHUNKS_SCHEMA."""
    vertices = [make_vertex(tile, np.arange(len(each))) for tile, each in enumerate(labels_by_tile)]
    chunks = make_label_chunks(np.concatenate(vertices), np.concatenate(labels_by_tile))
    # Spark estimates a join's size as its inputs' product, unless a key is known to be unique.
    grouped = create_frame(spark, pa.table(chunks)).coalesce(1).groupBy("chunk")
    return F.broadcast(grouped.agg(F.first("global_labels").alias("global_labels")))


def make_label_chunks(vertices: np.ndarray, global_labels: np.ndarray) -> pa.RecordBatch:
    """Return rows of LABEL_CHUNKS_SCHEMA. Any other vertex is noise."""
    chunks, row = np.unique(vertices >> _CHUNK_BITS, return_inverse=True)
    table = np.full((len(chunks), 1 << _CHUNK_BITS), encode_label(NOISE), np.int64)
    table[row, vertices % table.shape[1]] = global_labels
    offsets = np.arange(0, table.size + 1, table.shape[1], dtype=np.int32)
    labels = pa.ListArray.from_arrays(offsets, table.ravel())
    return pa.record_batch({"chunk": chunks, "global_labels": labels})
