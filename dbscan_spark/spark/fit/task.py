"""What one Spark task does with its tiles, inside the pandas UDF of step 3."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from dbscan_spark.spark.features.points import read_points
from dbscan_spark.spark.fit.plan import ExecutionPlan
from dbscan_spark.spark.runtime.message_codec import serialize_messages
from dbscan_spark.spark.runtime.point_task import TaskInputs, TaskOutputs
from dbscan_spark.tiling.batch import InputPoints, group_indexes, rebatch
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import INVALID, encode_label, qualify_labels
from dbscan_spark.tiling.local_clustering import cluster_tile
from dbscan_spark.tiling.messages import CoreVertices, Message, MessageBody, TaskReport
from dbscan_spark.tiling.search import choose_search
from dbscan_spark.tiling.tile_tree import TileTree

# From a tile and its valid points to their int32 labels within the tile, and its messages.
type TileFunction = Callable[[TileTree, int, InputPoints], tuple[np.ndarray, list[Message]]]

_MAX_OVERFILL = 2  # a task with more than this times its capacity clusters nothing
_BATCH_VALUES = 1 << 17


@dataclass(frozen=True)
class ClusteringTask:
    config: ClusteringConfig
    plan: ExecutionPlan
    tile_function: TileFunction | None = None  # None runs DBSCAN

    def __call__(self, inputs: TaskInputs) -> TaskOutputs:
        """Yield the task's messages, and then each row's `local_label`."""
        valid_masks, batches = self._read_valid_points(inputs)
        row_count = sum(length for length, _ in valid_masks)
        if not row_count:
            return
        valid_count = sum(int(np.bitwise_count(bits).sum()) for _, bits in valid_masks)
        overflowed = sum(map(len, batches)) < valid_count
        labels, messages = self._cluster_tiles(batches)

        message_bytes = sum(_count_merge_bytes(message.body) for message in messages)
        exceeds_limit = message_bytes > self.plan.collect_limit / self.plan.task_count
        report = TaskReport(
            invalid_count=np.array([row_count - valid_count]),
            overflowed=np.array([overflowed]),
            message_bytes=np.array([message_bytes]),
            exceeds_collect_limit=np.array([exceeds_limit]),
        )
        messages.append(Message(0, report))
        max_bytes = self.plan.execution.message_bytes
        yield from serialize_messages(messages, max_bytes, for_driver=not exceeds_limit)
        del messages

        for length, bits in valid_masks:
            is_labeled = np.unpackbits(bits, count=length).view(bool) & (not overflowed)
            row_labels = np.full(length, encode_label(INVALID))
            row_labels[is_labeled], labels = np.split(labels, [np.count_nonzero(is_labeled)])
            yield pa.record_batch({"local_label": row_labels})

    def _read_valid_points(
        self, inputs: TaskInputs
    ) -> tuple[list[tuple[int, np.ndarray]], list[InputPoints]]:
        """Return each batch's length and bit-packed validity, and the valid points if they fit."""
        dimensions = self.plan.estimate.dimensions
        all_points: Iterator[InputPoints] = (read_points(batch, dimensions) for batch in inputs)
        valid_masks, batches, point_count = [], [], 0
        for points in rebatch(all_points, _BATCH_VALUES // dimensions):
            is_valid = self.config.find_valid(points)
            valid_masks.append((len(points), np.packbits(is_valid)))
            points = points if is_valid.all() else points.take(is_valid)
            batches.append(points if self.plan.quantizer is None else points.narrow_coordinates())
            if (point_count := point_count + len(batches[-1])) > _MAX_OVERFILL * self.plan.capacity:
                batches.clear()
        return valid_masks, batches

    def _cluster_tiles(self, batches: list[InputPoints]) -> tuple[np.ndarray, list[Message]]:
        """Return the points' local labels and the messages. Empties `batches` to free them."""
        if not batches:
            return np.empty(0, np.int64), []
        points = InputPoints.concat(batches)
        batches.clear()
        assert points.tile is not None
        cluster_rows = self.tile_function or partial(cluster_tile, self._choose_search(points))
        labels, messages = np.empty(len(points), np.int64), []
        is_one_tile = len(points) and points.tile.min() == points.tile.max()
        tiles = [(int(points.tile[0]), slice(None))] if is_one_tile else group_indexes(points.tile)
        for tile, rows in tiles:
            tile_labels, sent = cluster_rows(self.plan.tree, tile, points.take(rows))
            labels[rows] = qualify_labels(tile, tile_labels)
            messages += sent
        return labels, messages

    def _choose_search(self, points: InputPoints) -> ClusteringConfig:
        """Several tiles must all follow the plan. A single one may have been planned unsampled."""
        if self.plan.quantizer is None and self.plan.tree.tile_count == 1:
            return choose_search(self.config, points, len(points))
        return replace(self.config, quantizer=self.plan.quantizer)


def _count_merge_bytes(body: MessageBody) -> int:
    """Vertices count half, because they are only sorted. Points are also indexed and searched."""
    return body.count_bytes() // (2 if isinstance(body, CoreVertices) else 1)
