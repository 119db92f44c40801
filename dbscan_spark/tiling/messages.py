"""The messages that tiles exchange. Weights in them are fixed-point; see `kernel.weights`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from dbscan_spark.tiling.batch import ColumnBatch, Points, group_indexes
from dbscan_spark.tiling.labels import get_tile

MESSAGE_TYPES: dict[int, type[MessageBody]] = {}


class MessageBody(ColumnBatch):
    """A batch that can be sent. It may arrive as several batches, in any order.

    A tile receives its messages in ascending order of `type_id`.
    """

    type_id: ClassVar[int]
    is_summary: ClassVar[bool] = False  # small, and always collected by the driver

    def __init_subclass__(cls, type_id: int) -> None:
        cls.type_id = type_id
        MESSAGE_TYPES[type_id] = cls


class Message(NamedTuple):
    tile: int  # the recipient
    body: MessageBody


@dataclass(frozen=True, kw_only=True)
class BoundaryPoints(Points, MessageBody, type_id=0):
    """A tile's own points whose label may depend on another tile; kept from round to round."""

    vertex: np.ndarray  # a core point's local cluster; an unresolved point is its own vertex
    is_core: np.ndarray
    is_near_split: np.ndarray  # within eps of a split
    size: np.ndarray  # the weight that counts towards min_cluster_size
    # Until core flags are final: the weight that counts towards min_samples, and its sum so far.
    weight: np.ndarray | None = None
    neighbor_weight: np.ndarray | None = None
    point_id: np.ndarray | None = None  # for `pair_exchange`: the tile, and a rank by coordinates


@dataclass(frozen=True, kw_only=True)
class UnresolvedVertices(MessageBody, type_id=1):
    """A tile's unresolved points that did not become core, awaiting `NearestCores`."""

    vertex: np.ndarray
    size: np.ndarray


@dataclass(frozen=True, kw_only=True)
class CoreVertices(Points, MessageBody, type_id=2):
    """The vertices that hold core points, each with its smallest core point."""

    vertex: np.ndarray
    size: np.ndarray
    became_core: np.ndarray  # true for an unresolved point, false for a local cluster


@dataclass(frozen=True, kw_only=True)
class Edges(MessageBody, type_id=3):
    """Pairs of vertices in one cluster."""

    source: np.ndarray
    target: np.ndarray
    size: np.ndarray  # of the source if it is a border point, and else 0


@dataclass(frozen=True, kw_only=True)
class HaloPoints(Points, MessageBody, type_id=4):
    """Copies of another tile's boundary points."""

    vertex: np.ndarray
    is_core: np.ndarray


@dataclass(frozen=True, kw_only=True)
class NeighborWeights(MessageBody, type_id=5):
    """The reply to `HaloPoints`: the weight of each one's neighbors in the replying tile."""

    vertex: np.ndarray
    neighbor_weight: np.ndarray


@dataclass(frozen=True, kw_only=True)
class NearestCores(MessageBody, type_id=6):
    """The reply to non-core `HaloPoints`: each one's nearest core point in the replying tile."""

    vertex: np.ndarray
    distance: np.ndarray
    core_coordinates: np.ndarray
    core_vertex: np.ndarray


@dataclass(frozen=True, kw_only=True)
class BoundaryRegions(MessageBody, type_id=7):
    """Bounding boxes of a tile's points near a split; see `boundary_index`."""

    is_summary = True
    vertex: np.ndarray
    lower_bounds: np.ndarray  # (n, axes)
    upper_bounds: np.ndarray


@dataclass(frozen=True, kw_only=True)
class RegionSamples(Points, MessageBody, type_id=8):
    """A few core points of each dense region."""

    is_summary = True
    vertex: np.ndarray


@dataclass(frozen=True, kw_only=True)
class TileCounts(MessageBody, type_id=9):
    is_summary = True
    tile: np.ndarray
    row_count: np.ndarray
    vertex_count: np.ndarray


@dataclass(frozen=True, kw_only=True)
class TaskReport(MessageBody, type_id=10):
    """One row for each Spark task."""

    is_summary = True
    invalid_count: np.ndarray
    overflowed: np.ndarray  # it received too many points, and clustered none
    message_bytes: np.ndarray  # with those of `CoreVertices` halved
    exceeds_collect_limit: np.ndarray  # the driver has collected only its summaries


@dataclass(frozen=True, kw_only=True)
class ModelCores(Points, MessageBody, type_id=11):
    """Core points to predict with. A row with NaN coordinates only marks its group as seen."""

    cluster: np.ndarray
    group_hash: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class PairedPoints(BoundaryPoints, type_id=20):
    """A copy of another tile's boundary, for the host of that pair of tiles."""


@dataclass(frozen=True, kw_only=True)
class NeighborPairs(MessageBody, type_id=21):
    """Boundary points of the recipient, each with an unresolved neighbor in any tile."""

    point_id: np.ndarray
    vertex: np.ndarray
    distance: np.ndarray


@dataclass(frozen=True, kw_only=True)
class CoreNeighbors(MessageBody, type_id=22):
    """Unresolved points of the recipient, each with the vertex of a core neighbor."""

    vertex: np.ndarray
    core_vertex: np.ndarray


class MessageReader:
    """Reads one tile's incoming messages. Call it in ascending order of `type_id`."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self._bodies = (message.body for message in messages)
        self._next = next(self._bodies, None)

    def stream[Body: MessageBody](self, body_type: type[Body]) -> Iterator[Body]:
        """Yield the bodies of one type without holding them all."""
        while isinstance(body := self._next, body_type) and body.type_id == body_type.type_id:
            self._next = next(self._bodies, None)
            yield body

    def read[Body: MessageBody](self, body_type: type[Body]) -> Body:
        """Return the bodies of one type, of which there must be at least one, as one batch."""
        return body_type.concat(list(self.stream(body_type)))


def gather[Body: MessageBody](messages: Iterable[Message], body_type: type[Body]) -> Body | None:
    """Return all the bodies of one type as one batch, or None if there are none."""
    bodies = [message.body for message in messages if isinstance(message.body, body_type)]
    return body_type.concat(bodies) if bodies else None


def address_replies(replies: NeighborWeights | NearestCores | CoreNeighbors) -> Iterator[Message]:
    """Yield one message for each tile that owns some of the vertices."""
    for tile, rows in group_indexes(get_tile(replies.vertex)):
        yield Message(tile, replies.take(rows))
