"""Step 2: encode the rows, and shuffle each to the task of its owner tile."""

import json
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.spark.features.features import MAX_SCALAR_DIMENSIONS, Features
from dbscan_spark.spark.features.points import add_group_column, get_point_columns, read_points
from dbscan_spark.spark.fit.plan import ExecutionPlan
from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.row_codec import IdentityCodec, PackedCodec, RowCodec, can_pack
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.tile_tree import TileTree

_MAX_PACKED_STRING_BYTES = 200  # of a row
_VALUES_PER_COLLECTION = 100  # assumed, since an array or a map may be of any length


def choose_row_codec(features: Features, row_count: int, execution: ExecutionConfig) -> RowCodec:
    """Pack many narrow rows. Packing costs by the value, and an extra call to Python."""
    schema = features.rows.schema
    value_count = sum(_count_values(field.dataType) for field in schema)
    if not features.scalars:  # the array of coordinates has a known length
        value_count += features.dimensions - _VALUES_PER_COLLECTION
    is_packed = (
        row_count * features.dimensions >= execution.min_packed_values
        and features.dimensions <= MAX_SCALAR_DIMENSIONS
        and value_count <= execution.max_packed_columns
        and can_pack(schema)
        and _estimate_string_bytes(features.rows) <= _MAX_PACKED_STRING_BYTES
    )
    codec = PackedCodec if is_packed else IdentityCodec
    points = get_point_columns(features, with_hash=True)
    return codec(add_group_column(features), schema, points, execution)


def encode_rows(
    codec: RowCodec, config: ClusteringConfig, plan: ExecutionPlan, materializer: Materializer
) -> DataFrame:
    """Out: the encoded rows, with `tile`: int."""
    if plan.tree.tile_count == 1:
        return codec.encode(None)
    encoded = codec.encode(partial(_assign_tiles, config, plan.tree, plan.estimate.dimensions))
    # The salt depends on row order, so a retried map task could send a row to a second tile.
    return materializer.materialize(encoded) if plan.tree.uses_salt else encoded


def shuffle_to_tasks(df: DataFrame, plan: ExecutionPlan) -> DataFrame:
    """In: rows with `tile`. Out: the same rows, with one partition for each task."""
    # One literal; for `array(...)`, Spark would analyze every element.
    task_of_tile = F.from_json(F.lit(json.dumps(plan.task_of_tile.tolist())), "ARRAY<INT>")
    # A recipient beyond the last tile is its own task, modulo the task count.
    return df.repartitionById(plan.task_count, F.coalesce(F.get(task_of_tile, "tile"), "tile"))


def shuffle_messages(messages: DataFrame, plan: ExecutionPlan) -> DataFrame:
    """Deliver messages in the order that `MessageReader` needs, and the same on every retry."""
    return shuffle_to_tasks(messages, plan).sortWithinPartitions("tile", "type_id", "payload")


def _assign_tiles(
    config: ClusteringConfig,
    tree: TileTree,
    dimensions: int,
    batch: pa.RecordBatch,
    rng: np.random.Generator,
) -> np.ndarray:
    """Invalid rows go to tile 0, which does not count them."""
    points = read_points(batch.select([n for n in batch.schema.names if n != "group"]), dimensions)
    is_valid = config.find_valid(points)
    points = points if is_valid.all() else points.take(is_valid)
    positions = config.space.compute_positions(points.coordinates)
    tiles = np.zeros(len(batch), np.int32)
    tiles[is_valid] = tree.find_owners(positions, points.group_hash, rng)
    return tiles


def _estimate_string_bytes(rows: DataFrame) -> float:
    """Return the mean bytes of strings and binary values in the first rows."""
    names = [f.name for f in rows.schema if isinstance(f.dataType, T.StringType | T.BinaryType)]
    if not names:
        return 0.0
    first_rows = rows.select(*map(F.octet_length, names)).head(100)
    return sum(length or 0 for row in first_rows for length in row) / max(len(first_rows), 1)


def _count_values(data_type: T.DataType) -> int:
    if isinstance(data_type, T.StructType):
        return sum(_count_values(field.dataType) for field in data_type)
    is_collection = isinstance(data_type, T.ArrayType | T.MapType | T.UserDefinedType)
    return _VALUES_PER_COLLECTION if is_collection else 1
