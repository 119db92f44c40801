"""Which boundary points must be sent to which tiles.

A tile's points near a split are summarized as the bounding boxes of *regions*. Each large local
cluster is a *dense* region, and the other points form one *sparse* region. A hot spot is dense in
every tile that shares it. Sparse points are sent to dense regions, and dense regions that sample
points prove connected exchange nothing, so the points of a hot spot are rarely copied.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dbscan_spark.kernel.links import link_cores
from dbscan_spark.kernel.union_find import find_connected_components
from dbscan_spark.metrics import Space
from dbscan_spark.tiling.config import ClusteringConfig
from dbscan_spark.tiling.labels import NOISE_INDEX, get_index, get_tile, make_vertex
from dbscan_spark.tiling.messages import (
    BoundaryPoints,
    BoundaryRegions,
    Message,
    MessageBody,
    RegionSamples,
    gather,
)
from dbscan_spark.tiling.tile_tree import GROUP_AXIS, TileTree

_MIN_DENSE_FRACTION = 1 / 16  # of a tile's distinct points
_SAMPLES_PER_REGION = 32
_SPARSE_INDEX = NOISE_INDEX  # a region is identified by a vertex, and no boundary point has this


def summarize_boundary(
    tree: TileTree, tile: int, boundary: BoundaryPoints, positions: np.ndarray, point_count: int
) -> Iterator[MessageBody]:
    """Yield the regions of a tile with `point_count` distinct points, and their sample points."""
    near_split = np.flatnonzero(boundary.is_near_split)
    if not len(near_split):
        return
    region = np.where(boundary.is_core, get_index(boundary.vertex), _SPARSE_INDEX)[near_split]
    region[np.bincount(region)[region] < _MIN_DENSE_FRACTION * point_count] = _SPARSE_INDEX
    regions = np.flatnonzero(np.bincount(region))
    members = [near_split[region == index] for index in regions]
    values = [[positions[rows, column] for column in tree.columns] for rows in members]
    yield BoundaryRegions(
        vertex=make_vertex(tile, regions),
        lower_bounds=np.array([[axis.min() for axis in axes] for axes in values]),
        upper_bounds=np.array([[axis.max() for axis in axes] for axes in values]),
    )
    for index, rows in zip(regions, members, strict=True):
        if index != _SPARSE_INDEX:
            yield RegionSamples.select(boundary, rows[:: len(rows) // _SAMPLES_PER_REGION + 1])


@dataclass(frozen=True)
class BoundaryIndex:
    """The regions of all tiles, sorted by vertex."""

    space: Space
    tree: TileTree
    regions: BoundaryRegions
    root: np.ndarray  # by region: a vertex that is equal for regions known to be connected

    @classmethod
    def from_messages(
        cls, config: ClusteringConfig, tree: TileTree, messages: list[Message]
    ) -> BoundaryIndex:
        regions = gather(messages, BoundaryRegions)
        if regions is None:
            bounds = np.empty((0, len(tree.columns)))
            vertex = np.empty(0, np.int64)
            regions = BoundaryRegions(vertex=vertex, lower_bounds=bounds, upper_bounds=bounds)
        regions = regions.take(regions.vertex.argsort())
        root = regions.vertex
        if (samples := gather(messages, RegionSamples)) is not None:
            index = config.build_index(samples)
            linked, linked_count = link_cores(index, np.ones(len(index.point_to_row), bool))
            component = find_connected_components(
                len(regions) + linked_count,
                regions.vertex.searchsorted(samples.vertex),
                len(regions) + linked[index.row_to_point],
            )[0][: len(regions)]
            root = regions.vertex[np.unique(component, return_index=True)[1]][component]
        return cls(config.space, tree, regions, root)

    def get_known_edges(self, tile: int) -> np.ndarray:
        """Return the (n, 2) edges that sample points prove for the dense regions of `tile`."""
        vertex = self.regions.vertex
        return np.column_stack([vertex, self.root])[
            (get_tile(vertex) == tile) & (vertex != self.root)
        ]

    def route(
        self, tile: int, boundary: BoundaryPoints, *, include_cores: bool
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each other tile with the rows of `boundary` that it needs as halo points."""
        rows = np.flatnonzero(boundary.is_near_split & (include_cores | ~boundary.is_core))
        if not len(rows):
            return
        regions, tree = self.regions, self.tree
        owner, is_dense = get_tile(regions.vertex), get_index(regions.vertex) != _SPARSE_INDEX
        positions = self.space.compute_positions(boundary.coordinates.take(rows, axis=0))
        values = positions.T[tree.columns]
        is_unresolved = ~boundary.is_core[rows]
        own_dense = np.flatnonzero((owner == tile) & is_dense)
        dense_masks = [boundary.vertex[rows] == regions.vertex[region] for region in own_dense]
        is_sparse = ~np.any(dense_masks, axis=0) if dense_masks else np.ones(len(rows), bool)

        lower, upper = tree.lower_bounds[:, GROUP_AXIS], tree.upper_bounds[:, GROUP_AXIS]
        is_nearby = (owner != tile) & (lower[owner] < upper[tile]) & (lower[tile] < upper[owner])
        is_nearby &= self._find_in_range(
            regions.lower_bounds.T, regions.upper_bounds.T, values.min(axis=1), values.max(axis=1)
        )
        for other in np.unique(owner[is_nearby]).tolist():
            # Of two regions of equal density, one sends. Parity balances that between the tiles.
            is_sender = (tile < other) == bool((tile + other) % 2)
            is_sent = np.zeros(len(rows), bool)
            for region in np.flatnonzero(is_nearby & (owner == other)):
                is_candidate = is_sparse.copy() if is_sender or is_dense[region] else is_unresolved
                for own_region, is_member in zip(own_dense, dense_masks, strict=True):
                    if (
                        is_sender
                        and is_dense[region]
                        and self.root[own_region] != self.root[region]
                    ):
                        is_candidate |= is_member
                candidates = np.flatnonzero(is_candidate)
                boxes = values if len(candidates) == len(rows) else values.take(candidates, axis=1)
                bounds = regions.lower_bounds[region], regions.upper_bounds[region]
                is_sent[candidates[self._find_in_range(boxes, boxes, *bounds)]] = True
            if is_sent.any():
                yield other, rows[is_sent]

    def _find_in_range(
        self, lowers: np.ndarray, uppers: np.ndarray, lower: np.ndarray, upper: np.ndarray
    ) -> np.ndarray:
        """Return the mask of the (axes, n) boxes that may hold a neighbor of the one box."""
        is_in_range = np.ones(lowers.shape[1], bool)
        squared_gap = np.zeros(lowers.shape[1])
        with np.errstate(over="ignore"):
            for axis in range(len(lower)):
                gap = np.maximum(lowers[axis] - upper[axis], lower[axis] - uppers[axis])
                is_in_range &= gap <= self.tree.search_radius[axis]
                if axis < self.tree.spatial_axis_count and self.space.norm <= 2:
                    squared_gap += np.square(np.maximum(gap, 0, out=gap), out=gap)
        return is_in_range & (squared_gap <= (self.space.radius * (1 + 1e-9)) ** 2)
