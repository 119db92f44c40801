"""DBSCAN's exact counts at many values of eps, from one spanning forest."""

from collections.abc import Iterator
from functools import partial

import numpy as np
lazy import pandas as pd

from dbscan_spark.hierarchy.config import ForestParams
from dbscan_spark.hierarchy.forest import Forest
from dbscan_spark.hierarchy.messages import (
    AnchorCounts,
    BlockPoints,
    BorderLevels,
    CoreDistances,
    EpsCounts,
    Terminals,
    TileBorderLevels,
    TileEdges,
    address_to_owners,
    read_rows,
)
from dbscan_spark.hierarchy.rounding import get_max_zero_level
from dbscan_spark.hierarchy.skeleton import Skeleton, build_skeleton, contract_tile, send_skeleton
from dbscan_spark.kernel.dendrogram import NONE, sum_descendants
from dbscan_spark.metrics import Space
from dbscan_spark.tiling.labels import get_index, make_vertex
from dbscan_spark.tiling.messages import Message, MessageReader, gather

_DEFAULT_MANTISSAS = (1, 1.25, 1.6, 2, 2.5, 3.2, 4, 5, 6.3, 8)
_DEFAULT_EXPONENTS = range(-120, 156)
_OMITTED_MERGE_FRACTION = 0.01


def sweep_forest(forest: Forest, eps_values: np.ndarray | None) -> pd.DataFrame:
    """Return the table of `sweep_eps`. `eps_values` is ascending; None gives the default range."""
    if eps_values is None:
        values = [float(f"{m}e{e}") for e in _DEFAULT_EXPONENTS for m in _DEFAULT_MANTISSAS]
        values = [eps for eps in values if eps > get_max_zero_level(forest.params.metric)]
        return _trim_table(sweep_forest(forest, np.array(values)))
    params, run_step = forest.params, forest.runner.run_step
    spaces = (Space.from_metric(params.metric, eps) for eps in eps_values.tolist())
    radii = np.array([space.radius / space.scale for space in spaces])
    if forest.cross_edges:
        run_step(partial(_send_border_levels, params), [BlockPoints], [BorderLevels])
    summaries = run_step(
        partial(_count_tile, radii),
        [CoreDistances, TileEdges, Terminals, BorderLevels, TileBorderLevels],
        [],
    )
    skeleton = build_skeleton(forest, summaries)
    merge_levels = skeleton.dendrogram.levels[len(skeleton.vertices) :]
    merge_counts = _count_by_eps(radii, merge_levels)
    core_counts, clustered_counts = np.zeros((2, len(radii)), np.int64)
    max_sizes = _find_max_anchored_sizes(radii, skeleton, gather(summaries, AnchorCounts))
    if counts := gather(summaries, EpsCounts):
        np.add.at(core_counts, counts.eps_index, counts.core_count)
        np.add.at(clustered_counts, counts.eps_index, counts.clustered_count)
        np.add.at(merge_counts, counts.eps_index, counts.merge_count)
        np.maximum.at(max_sizes, counts.eps_index, counts.max_component_size)
    columns = {
        "eps": eps_values,
        "cluster_count": (core_counts - merge_counts).cumsum(),
        "core_count": core_counts.cumsum(),
        "noise_count": forest.row_count - clustered_counts.cumsum(),
        "largest_cluster_core_count": np.maximum.accumulate(max_sizes),
    }
    return pd.DataFrame(columns)


def _trim_table(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the values of eps from about the first merges of distinct points to the last merge."""
    merge_counts = (table["core_count"] - table["cluster_count"]).to_numpy()
    merge_counts = merge_counts - merge_counts[0]
    if not merge_counts[-1]:
        return table[table["eps"] == 1].reset_index(drop=True)
    first = merge_counts.searchsorted(_OMITTED_MERGE_FRACTION * merge_counts[-1], "right") - 1
    return table[first : merge_counts.searchsorted(merge_counts[-1]) + 1].reset_index(drop=True)


def _send_border_levels(params: ForestParams, _: int, reader: MessageReader) -> Iterator[Message]:
    points = reader.read(BlockPoints)
    index = params.build_index(points)
    levels = index.find_border_cores(points.core_distance[index.point_to_row])[0]
    levels = levels[index.row_to_point]
    yield from address_to_owners(BorderLevels(vertex=points.vertex, level=levels))


def _count_tile(radii: np.ndarray, tile: int, reader: MessageReader) -> Iterator[Message]:
    cores = read_rows(reader, CoreDistances)
    edges, contraction = contract_tile(reader, cores, np.ones(len(cores)), np.inf)
    yield from send_skeleton(tile, contraction)

    border_levels = np.full(len(cores), np.inf)
    for batch in reader.stream(BorderLevels):
        np.minimum.at(border_levels, get_index(batch.vertex), batch.level)
    own_borders = read_rows(reader, TileBorderLevels)
    border_levels = np.minimum(own_borders.level, border_levels.take(own_borders.point_row))

    core_counts = _count_by_eps(radii, cores.core_distance)
    max_sizes = np.maximum.accumulate(np.append(0, contraction.merged_weights)).astype(np.int64)
    max_sizes = np.maximum(max_sizes[edges.level.searchsorted(radii, "right")], core_counts > 0)
    counts = EpsCounts(
        eps_index=np.arange(len(radii)),
        core_count=core_counts,
        clustered_count=_count_by_eps(radii, border_levels),
        merge_count=_count_by_eps(radii, edges.level)
        - _count_by_eps(radii, contraction.skeleton.level),
        max_component_size=max_sizes,
    )
    yield Message(tile, counts.take(core_counts + counts.clustered_count + counts.merge_count > 0))

    rows = np.flatnonzero((contraction.anchors != NONE) & (contraction.levels <= radii[-1]))
    keys = contraction.anchors[rows] * np.int64(len(radii))
    keys, row_counts = np.unique_counts(keys + radii.searchsorted(contraction.levels[rows]))
    vertices, eps_indexes = make_vertex(tile, keys // len(radii)), keys % len(radii)
    yield Message(tile, AnchorCounts(vertex=vertices, eps_index=eps_indexes, row_count=row_counts))


def _count_by_eps(radii: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Count the levels that are within each radius but not within the previous one."""
    return np.diff(np.sort(levels).searchsorted(radii, "right"), prepend=0)


def _find_max_anchored_sizes(
    radii: np.ndarray, skeleton: Skeleton, counts: AnchorCounts | None
) -> np.ndarray:
    """Return, by eps, the largest size among the skeleton's components that grew at that eps."""
    max_sizes = np.zeros(len(radii) + 1, np.int64)  # the last entry is for levels above all radii
    if counts:
        counts = counts.take(counts.eps_index.argsort())
        parents, levels, _ = dendrogram = skeleton.dendrogram
        vertices = skeleton.vertices.searchsorted(counts.vertex)
        nodes = dendrogram.find_nodes(vertices, radii[counts.eps_index])
        own_sizes = np.bincount(nodes, counts.row_count, len(parents))
        initial_sizes = sum_descendants(parents, own_sizes).astype(np.int64)
        np.maximum.at(max_sizes, radii.searchsorted(levels), initial_sizes)
        added_sizes = pd.Series(counts.row_count).groupby(nodes).cumsum().to_numpy()
        np.maximum.at(max_sizes, counts.eps_index, initial_sizes[nodes] + added_sizes)
    return max_sizes[:-1]
