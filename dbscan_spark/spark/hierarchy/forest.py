"""Build the spanning forest of a DataFrame's rows. The tiles' parts stay on the executors."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.hierarchy.config import ForestParams
from dbscan_spark.hierarchy.core_distances import load_tile
from dbscan_spark.hierarchy.forest import Forest, build_forest
from dbscan_spark.hierarchy.messages import CoreQueries, HaloQueries, TileExtents, TilePoints
from dbscan_spark.hierarchy.runner import MessageTypes, Step, TaskResources
from dbscan_spark.runlog import RunLog
from dbscan_spark.spark.features.features import Features
from dbscan_spark.spark.fit.cluster import ClusteredTiles, plan_and_cluster
from dbscan_spark.spark.fit.merge import run_round_on_spark
from dbscan_spark.spark.fit.plan import ExecutionPlan
from dbscan_spark.spark.runtime.materialize import Materializer
from dbscan_spark.spark.runtime.message_codec import collect_messages
from dbscan_spark.spark.runtime.spill import SpillBuffer
from dbscan_spark.spark.runtime.steps import run_step
from dbscan_spark.tiling.batch import InputPoints
from dbscan_spark.tiling.labels import encode_label
from dbscan_spark.tiling.messages import Message, MessageReader, gather
from dbscan_spark.tiling.tile_tree import TileTree


@dataclass
class SparkRunner:
    """A `StepRunner` that runs each step as one shuffle of materialized messages."""

    plan: ExecutionPlan
    materializer: Materializer
    frames: dict[int, DataFrame] = field(default_factory=dict)  # by type id

    @property
    def resources(self) -> TaskResources:
        return TaskResources(1, _spill_batches)

    def run_step(self, step: Step, inputs: MessageTypes, outputs: MessageTypes) -> list[Message]:
        if (incoming := self.select_messages(inputs)) is None:
            return []
        messages = run_round_on_spark(partial(_drop_empty_messages, step), incoming, self.plan)
        if outputs:
            messages = self.materializer.materialize(messages)
            self.store_messages(messages, outputs)
        return collect_messages(messages.where("for_driver"))

    def store_messages(self, materialized: DataFrame, body_types: MessageTypes) -> None:
        self.frames |= {body_type.type_id: materialized for body_type in body_types}

    def select_messages(self, body_types: MessageTypes) -> DataFrame | None:
        """Return the stored messages of these types, or None if no step has produced any."""
        type_ids = [each.type_id for each in body_types if each.type_id in self.frames]
        frames = {id(self.frames[type_id]): self.frames[type_id] for type_id in type_ids}
        parts = [  # each frame is scanned once
            frame.where(F.col("type_id").isin([i for i in type_ids if self.frames[i] is frame]))
            for frame in frames.values()
        ]
        return reduce(lambda a, b: a.union(b), parts) if parts else None


class SparkForest(NamedTuple):
    forest: Forest  # valid until the materializer exits
    runner: SparkRunner
    tiles: ClusteredTiles  # each row's `local_label` holds its vertex


def build_spark_forest(
    features: Features,
    params: ForestParams,
    materializer: Materializer,
    log: RunLog,
    execution: ExecutionConfig,
) -> SparkForest:
    """Run the steps "plan", "cluster" and "link"."""
    tiles = plan_and_cluster(
        features,
        params.tiling_config,
        partial(_load_tile, params),
        on_invalid=params.on_invalid,
        max_tile_points=params.max_tile_points,
        execution=replace(execution, driver_bytes=0),  # collect nothing but the summaries
        materializer=materializer,
        log=log,
    )
    plan, extents = tiles.plan, gather(tiles.collected, TileExtents)
    log.tile_rows = [] if extents is None else extents.row_count[extents.tile.argsort()].tolist()
    runner = SparkRunner(plan, materializer)
    runner.store_messages(tiles.messages, [TilePoints, CoreQueries, HaloQueries])
    max_block_points = min(plan.capacity // 2 + 1, params.max_tile_points or plan.capacity)
    with run_step(features.rows.sparkSession, log, "link"):
        forest = build_forest(params, plan.tree, runner, extents, max_block_points)
    return SparkForest(forest, runner, tiles)


def drop_other_columns(features: Features) -> Features:
    """Return the same features over rows that hold nothing else, for results that have no rows."""
    scalars = features.scalars or []
    columns = {f"c{axis}": column for axis, column in enumerate(scalars)} or {"c0": features.vector}
    optional = {"c_weight": features.weight, "c_group": features.group}
    columns |= {name: column for name, column in optional.items() if column is not None}
    scalars = [F.col(f"c{axis}") for axis in range(len(scalars))]
    return replace(
        features,
        rows=features.rows.select(*(column.alias(name) for name, column in columns.items())),
        scalars=scalars or None,
        vector=F.array(*scalars) if scalars else F.col("c0"),
        weight=None if features.weight is None else F.col("c_weight"),
        group=None if features.group is None else F.col("c_group"),
    )


@contextmanager
def _spill_batches[Batch: Sized](batches: Iterable[Batch]) -> Iterator[SpillBuffer[Batch]]:
    with SpillBuffer[Batch]() as buffer:
        for batch in batches:
            buffer.add(batch)
        yield buffer


def _drop_empty_messages(step: Step, tile: int, reader: MessageReader) -> Iterator[Message]:
    """As in `LocalRunner`: an empty message would start the next step on a tile with no input."""
    return (message for message in step(tile, reader) if len(message.body))


def _load_tile(
    params: ForestParams, tree: TileTree, tile: int, points: InputPoints
) -> tuple[np.ndarray, list[Message]]:
    row_labels = encode_label(np.arange(len(points), dtype=np.int32))
    return row_labels, list(load_tile(params, tree, tile, points))
