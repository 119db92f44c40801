"""The messages of the hierarchy's steps. Levels are distances between embedded positions.

A `row` is an index among one tile's valid rows. A `vertex` is a tile and a row; see `make_vertex`.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dbscan_spark.tiling.batch import Points, group_indexes
from dbscan_spark.tiling.labels import get_tile
from dbscan_spark.tiling.messages import Message, MessageBody, MessageReader


@dataclass(frozen=True, kw_only=True)
class TilePoints(Points, MessageBody, type_id=32):
    row: np.ndarray
    weight: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class CoreQueries(Points, MessageBody, type_id=33):
    """Points whose nearest neighbours may be in several tiles."""

    vertex: np.ndarray
    max_distance: np.ndarray


@dataclass(frozen=True, kw_only=True)
class NeighborLists(MessageBody, type_id=34):
    """The reply to `CoreQueries`: one entry for each neighbour in the replying tile."""

    vertex: np.ndarray
    distance: np.ndarray
    weight: np.ndarray  # fixed-point


@dataclass(frozen=True, kw_only=True)
class CoreDistances(MessageBody, type_id=35):
    row: np.ndarray
    core_distance: np.ndarray
    weight: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class TileEdges(MessageBody, type_id=36):
    """The minimum spanning forest of one tile's rows."""

    a: np.ndarray
    b: np.ndarray
    level: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ExposedPoints(Points, MessageBody, type_id=37):
    """A tile's points that may need an edge to another tile."""

    vertex: np.ndarray
    core_distance: np.ndarray


@dataclass(frozen=True, kw_only=True)
class BlockPoints(ExposedPoints, type_id=38):
    """`ExposedPoints`, addressed to a pair of blocks instead of a tile."""


@dataclass(frozen=True, kw_only=True)
class Terminals(MessageBody, type_id=39):
    """The ends of `CrossEdges`."""

    vertex: np.ndarray


@dataclass(frozen=True, kw_only=True)
class BorderLevels(MessageBody, type_id=40):
    """Levels at which exposed points have a core neighbour."""

    vertex: np.ndarray
    level: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Attachments(MessageBody, type_id=41):
    """Each row is in the component of the row `anchor` from `level` upwards."""

    row: np.ndarray
    anchor: np.ndarray
    level: np.ndarray


@dataclass(frozen=True, kw_only=True)
class RowNodes(MessageBody, type_id=42):
    """The dendrogram node that holds each row at the level of its attachment."""

    row: np.ndarray
    node: np.ndarray


@dataclass(frozen=True, kw_only=True)
class RowResults(MessageBody, type_id=43):
    RESULT_NAMES = ("cluster", "probability", "outlier_score", "core_distance")
    vertex: np.ndarray
    cluster: np.ndarray
    probability: np.ndarray
    outlier_score: np.ndarray
    core_distance: np.ndarray  # in the metric's unit


@dataclass(frozen=True, kw_only=True)
class TileExtents(MessageBody, type_id=44):
    """The bounding box of each tile that has valid rows."""

    is_summary = True
    tile: np.ndarray
    row_count: np.ndarray
    lower_bounds: np.ndarray
    upper_bounds: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ExposedCounts(MessageBody, type_id=45):
    is_summary = True
    tile: np.ndarray
    point_count: np.ndarray


@dataclass(frozen=True, kw_only=True)
class CrossEdges(MessageBody, type_id=46):
    """Edges between vertices of different tiles; they include all that the hierarchy needs."""

    is_summary = True
    a: np.ndarray
    b: np.ndarray
    level: np.ndarray


@dataclass(frozen=True, kw_only=True)
class SkeletonEdges(CrossEdges, type_id=47):
    """Edges between the anchors of one tile."""


@dataclass(frozen=True, kw_only=True)
class Anchors(MessageBody, type_id=48):
    is_summary = True
    vertex: np.ndarray
    level: np.ndarray


@dataclass(frozen=True, kw_only=True)
class NodeWeights(MessageBody, type_id=49):
    """Totals over one tile's rows in each dendrogram node."""

    is_summary = True
    node: np.ndarray
    weight: np.ndarray  # fixed-point
    initial_weight: np.ndarray  # the part that is attached at the node's own level
    max_row_weight: np.ndarray  # the user's weight
    min_positive_level: np.ndarray


@dataclass(frozen=True, kw_only=True)
class LowestRows(MessageBody, type_id=50):
    """A tile's lowest rows in a node, up to a weight of `min_cluster_size`."""

    is_summary = True
    node: np.ndarray
    level: np.ndarray
    weight: np.ndarray  # fixed-point


@dataclass(frozen=True, kw_only=True)
class ClusterSums(Points, MessageBody, type_id=51):
    """Exact sums over one tile's rows that leave each cluster, and the smallest of those rows."""

    is_summary = True
    cluster: np.ndarray
    weight: np.ndarray  # (n, 2) int64 digits
    stability: np.ndarray  # (n, 2) int64 digits


@dataclass(frozen=True, kw_only=True)
class EpsCounts(MessageBody, type_id=52):
    """What one tile adds between the previous eps and the one at `eps_index`."""

    is_summary = True
    eps_index: np.ndarray
    core_count: np.ndarray
    clustered_count: np.ndarray  # core and border rows
    merge_count: np.ndarray  # edges that are not `SkeletonEdges`
    max_component_size: np.ndarray  # among components with no anchor


@dataclass(frozen=True, kw_only=True)
class AnchorCounts(MessageBody, type_id=53):
    """The number of core rows that are attached to each anchor since the previous eps."""

    is_summary = True
    vertex: np.ndarray
    eps_index: np.ndarray
    row_count: np.ndarray


@dataclass(frozen=True, kw_only=True)
class HaloQueries(CoreQueries, type_id=54):
    """`CoreQueries` whose neighbour lists would be larger than the union of their points."""


@dataclass(frozen=True, kw_only=True)
class HaloNeighbors(Points, MessageBody, type_id=55):
    """The reply to `HaloQueries`: each distinct point that any of them needs, once."""

    weight: np.ndarray  # fixed-point


@dataclass(frozen=True, kw_only=True)
class TileBorderLevels(MessageBody, type_id=56):
    """The level at which each row has a core neighbour in its own tile."""

    row: np.ndarray
    level: np.ndarray
    point_row: np.ndarray  # the identical row that stands for this one in `ExposedPoints`


def read_rows[Body: MessageBody](reader: MessageReader, body_type: type[Body]) -> Body:
    """Return a body that has one entry for each row of the tile, in the order of the rows."""
    parts = sorted(reader.stream(body_type), key=lambda part: part.columns["row"][0])
    return body_type.concat(parts)


def read_optional[Body: MessageBody](reader: MessageReader, body_type: type[Body]) -> Body | None:
    parts = list(reader.stream(body_type))
    return body_type.concat(parts) if parts else None


def address_to_owners(body: NeighborLists | Terminals | BorderLevels) -> Iterator[Message]:
    for tile, entries in group_indexes(get_tile(body.vertex)):
        yield Message(tile, body.take(entries))
