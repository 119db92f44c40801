"""The minimum spanning forest of mutual reachability: each tile's own, and the edges between them.

The exposed points of consecutive tiles form *blocks* that fit a task. The edges between tiles come
from the spanning forest of each block, and of each pair of blocks.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dbscan_spark.errors import DataError
from dbscan_spark.hierarchy.config import ForestParams
from dbscan_spark.hierarchy.core_distances import (
    answer_queries,
    find_comparable_tiles,
    get_region,
    is_salted,
    resolve_core_distances,
)
from dbscan_spark.hierarchy.messages import (
    BlockPoints,
    CoreDistances,
    CoreQueries,
    CrossEdges,
    ExposedCounts,
    ExposedPoints,
    HaloNeighbors,
    HaloQueries,
    NeighborLists,
    Terminals,
    TileBorderLevels,
    TileEdges,
    TileExtents,
    TilePoints,
    address_to_owners,
    read_rows,
)
from dbscan_spark.hierarchy.runner import StepRunner, TaskResources
from dbscan_spark.kernel.grid import MAX_GRID_DIMENSIONS
from dbscan_spark.metrics import ON_SPHERE
from dbscan_spark.tiling.labels import get_tile, make_vertex
from dbscan_spark.tiling.messages import Message, MessageReader, gather
from dbscan_spark.tiling.tile_tree import TileTree

# Outside this range, the squares of typical distances would overflow or underflow.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-100, 1e150


@dataclass(frozen=True)
class Forest:
    """The spanning forest of all valid rows. The tiles' parts stay with `runner`."""

    params: ForestParams
    runner: StepRunner
    row_count: int
    cross_edges: CrossEdges | None


def build_forest(
    params: ForestParams,
    tiles: TileTree,
    runner: StepRunner,
    extents: TileExtents | None,
    max_block_points: int,
) -> Forest:
    """Run the steps that follow `load_tile`, whose messages `runner` holds."""
    if extents is None:
        return Forest(params, runner, 0, None)
    _check_magnitude(extents)
    if tiles.tile_count > 1:
        runner.run_step(
            partial(answer_queries, params),
            [TilePoints, CoreQueries, HaloQueries],
            [NeighborLists, HaloNeighbors],
        )
    summaries = runner.run_step(
        partial(_build_tile_forest, params, tiles, extents, runner.resources),
        [TilePoints, NeighborLists, HaloNeighbors],
        [CoreDistances, TileEdges, ExposedPoints, TileBorderLevels],
    )
    cross_edges = None
    if exposed_counts := gather(summaries, ExposedCounts):
        blocks = _assign_blocks(tiles.tile_count, exposed_counts, max_block_points)
        route_points = partial(_route_exposed_points, params, tiles, extents, blocks)
        runner.run_step(route_points, [ExposedPoints], [BlockPoints])
        summaries = runner.run_step(
            partial(_link_blocks, params, blocks), [BlockPoints], [Terminals]
        )
        cross_edges = gather(summaries, CrossEdges)
    return Forest(params, runner, int(extents.row_count.sum()), cross_edges)


def _check_magnitude(extents: TileExtents) -> None:
    magnitude = max(-extents.lower_bounds.min(), extents.upper_bounds.max())
    if magnitude and not _MIN_MAGNITUDE <= magnitude <= _MAX_MAGNITUDE:
        raise DataError(
            f"the largest absolute coordinate is {magnitude:.3g}, but must be between "
            f"{_MIN_MAGNITUDE:g} and {_MAX_MAGNITUDE:g}. Rescale the coordinates or filter the rows"
        )


def _build_tile_forest(
    params: ForestParams,
    tiles: TileTree,
    extents: TileExtents,
    resources: TaskResources,
    tile: int,
    reader: MessageReader,
) -> Iterator[Message]:
    points = read_rows(reader, TilePoints)
    index = params.build_index(points, resources.thread_count)
    core_distances = resolve_core_distances(params, index, points, reader, resources)
    point_rows, row_points = index.point_to_row, index.row_to_point
    row_distances = core_distances.take(row_points)
    yield Message(tile, CoreDistances.select(points, slice(None), core_distance=row_distances))

    a, b, levels = index.build_spanning_forest(core_distances, resources.thread_count)
    yield Message(tile, TileEdges(a=point_rows.take(a), b=point_rows.take(b), level=levels))
    if len(point_rows) < len(points):  # rows that share a point are joined at its core distance
        first_rows = point_rows.take(row_points)
        rows = np.flatnonzero((first_rows != points.row) & (row_distances < np.inf))
        edges = TileEdges(a=first_rows[rows], b=points.row[rows], level=row_distances[rows])
        yield Message(tile, edges)
    if params.has_border_levels:
        levels = index.find_border_cores(core_distances, resources.thread_count)[0].take(row_points)
        first_rows = point_rows.take(row_points)
        yield Message(tile, TileBorderLevels(row=points.row, level=levels, point_row=first_rows))

    boxes = _get_outside_boxes(tiles, extents, tile)
    is_exposed = index.find_exposed_points(core_distances, boxes, params.metric in ON_SPHERE)
    rows = point_rows[is_exposed & (core_distances < np.inf)]
    if len(rows):
        vertices, distances = make_vertex(tile, rows), row_distances[rows]
        yield Message(
            tile, ExposedPoints.select(points, rows, vertex=vertices, core_distance=distances)
        )
        yield Message(tile, ExposedCounts(tile=np.array([tile]), point_count=np.array([len(rows)])))


def _get_tile_boxes(extents: TileExtents, selected_tiles: np.ndarray) -> np.ndarray:
    boxes = np.stack([extents.lower_bounds, extents.upper_bounds], axis=1)
    return boxes[np.isin(extents.tile, selected_tiles)]


def _get_outside_boxes(tiles: TileTree, extents: TileExtents, tile: int) -> np.ndarray:
    """Return a few boxes that hold all the points that a tile's points can have an edge to."""
    boxes = _get_tile_boxes(extents, find_comparable_tiles(tiles, tile))
    if is_salted(tiles, tile) or boxes.shape[2] > MAX_GRID_DIMENSIONS:
        return boxes
    outside_boxes = []
    for column, *limits in zip(tiles.columns, *get_region(tiles, tile, -1), strict=True):
        for side, limit in enumerate(limits):
            parts, clamp = boxes.copy(), (np.minimum, np.maximum)[side]
            parts[:, 1 - side, column] = clamp(parts[:, 1 - side, column], limit)
            parts = parts[parts[:, 0, column] <= parts[:, 1, column]]
            if len(parts):
                outside_boxes.append([parts[:, 0].min(axis=0), parts[:, 1].max(axis=0)])
            # The remaining boxes need not cover this part again.
            boxes[:, side, column] = (np.maximum, np.minimum)[side](boxes[:, side, column], limit)
            boxes = boxes[boxes[:, 0, column] <= boxes[:, 1, column]]
    return np.array(outside_boxes)


def _assign_blocks(tile_count: int, counts: ExposedCounts, max_block_points: int) -> np.ndarray:
    """Return each tile's block, or -1 if it has no exposed points."""
    blocks, block, block_size = np.full(tile_count, -1), 0, 0
    for tile, point_count in sorted(zip(counts.tile, counts.point_count, strict=True)):
        if block_size and block_size + point_count > max_block_points:
            block, block_size = block + 1, 0
        blocks[tile] = block
        block_size += point_count
    return blocks


def _route_exposed_points(
    params: ForestParams,
    tiles: TileTree,
    extents: TileExtents,
    blocks: np.ndarray,
    tile: int,
    reader: MessageReader,
) -> Iterator[Message]:
    """Send each point to the pair with each block that has another tile that it is exposed to."""
    points = reader.read(ExposedPoints)
    own_block, block_count = int(blocks[tile]), int(blocks.max()) + 1
    other_tiles = find_comparable_tiles(tiles, tile)
    # Above MAX_GRID_DIMENSIONS no point is dominated, so an index would not be used.
    index = (
        None if points.coordinates.shape[1] > MAX_GRID_DIMENSIONS else params.build_index(points)
    )
    for block in range(block_count):
        rows: np.ndarray | slice = slice(None)
        boxes = _get_tile_boxes(extents, other_tiles[blocks[other_tiles] == block])
        if not len(boxes):
            continue
        if index and block != own_block:
            distances = points.core_distance[index.point_to_row]
            is_exposed = index.find_exposed_points(distances, boxes, params.metric in ON_SPHERE)
            rows = is_exposed[index.row_to_point]
        pair = min(block, own_block) * block_count + max(block, own_block)
        yield Message(pair, BlockPoints.select(points, rows))


def _link_blocks(
    params: ForestParams, blocks: np.ndarray, pair: int, reader: MessageReader
) -> Iterator[Message]:
    points = reader.read(BlockPoints)
    index = params.build_index(points)
    point_rows = index.point_to_row
    edges = index.build_spanning_forest(points.core_distance[point_rows])
    # Identical points of different tiles share a point of the index, and need an edge too.
    a = np.concatenate([point_rows[edges.a], point_rows[index.row_to_point]])
    b = np.concatenate([point_rows[edges.b], np.arange(len(points))])
    levels = np.concatenate([edges.level, points.core_distance])
    first_block, second_block = divmod(pair, int(blocks.max()) + 1)
    owners = get_tile(points.vertex)
    owners = owners if first_block == second_block else blocks[owners]
    is_cross = owners[a] != owners[b]
    a, b = points.vertex[a[is_cross]], points.vertex[b[is_cross]]
    yield Message(pair, CrossEdges(a=a, b=b, level=levels[is_cross]))
    yield from address_to_owners(Terminals(vertex=np.union1d(a, b)))
