"""Find each query's nearest core within eps. A tie goes to the smallest coordinates."""

from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.blocks.filter import (
    Workspace,
    allocate_workspace,
    are_blocks_separated,
    count_blocks,
    find_candidates,
    pack_left_block,
    set_search_radius,
    split_block_range,
)
from dbscan_spark.kernel.blocks.index import BlockIndex
from dbscan_spark.kernel.blocks.vectors import (
    Vectors,
    are_comparable,
    compute_exact_distance,
    estimate_distance,
    get_estimate_error,
)
from dbscan_spark.kernel.compiler import as_argument, inline, int64, kernel, pass_as_struct
from dbscan_spark.kernel.nearest_core import is_row_before
from dbscan_spark.kernel.simd import find_first_lane
from dbscan_spark.kernel.tasks import run_tasks

_PAIRS_PER_CALL = 1 << 15


@pass_as_struct
class NearestCores(NamedTuple):
    row: np.ndarray  # (query_count,) int32: the nearest core so far, or -1
    distance: np.ndarray  # (query_count,) float64: the distance to it, or the search radius


def search_nearest_cores(
    queries: BlockIndex,
    cores: BlockIndex,
    query_mask: np.ndarray | None = None,
    core_mask: np.ndarray | None = None,
    thread_count: int = 1,
) -> NearestCores:
    """Search the rows of `cores` for each row of `queries`, restricted by (n,) bool masks."""
    nearest = _initialize_nearest(queries.vectors)
    if query_mask is not None:
        nearest.distance[~query_mask] = -1
    if core_mask is None:
        core_mask = np.ones(len(cores.point_to_row), bool)
    block_ranges, block_count = split_block_range(cores), count_blocks(queries)

    # One pass for each range of core blocks: tasks stay short, and no two share a query.
    for begin, end in block_ranges:

        def run_task(block: int, begin: int = begin, end: int = end) -> None:
            workspace = allocate_workspace(queries)
            _search_blocks(queries, cores, core_mask, block, begin, end, workspace, nearest)

        run_tasks("border", run_task, range(block_count), thread_count)
    return nearest


def select_nearest_cores(
    vectors: Vectors, query_rows: np.ndarray, core_rows: np.ndarray
) -> NearestCores:
    """Return each row's nearest core among the given (pair_count,) query and core rows."""
    nearest = _initialize_nearest(vectors)
    query_rows, core_rows = as_argument(query_rows, np.int32), as_argument(core_rows, np.int32)
    for begin in range(0, len(query_rows), _PAIRS_PER_CALL):
        chunk = slice(begin, begin + _PAIRS_PER_CALL)
        _select_from_pairs(vectors, query_rows[chunk], core_rows[chunk], nearest)
    return nearest


def _initialize_nearest(queries: Vectors) -> NearestCores:
    row_count = len(queries.coordinates)
    return NearestCores(np.full(row_count, -1, np.int32), np.full(row_count, queries.radius))


@kernel
def _select_from_pairs(
    vectors: Vectors, query_rows: np.ndarray, core_rows: np.ndarray, nearest: NearestCores
) -> None:
    for pair in range(len(query_rows)):
        _update_nearest(vectors, int64(query_rows[pair]), vectors, int64(core_rows[pair]), nearest)


@kernel
def _search_blocks(
    queries: BlockIndex,
    cores: BlockIndex,
    core_mask: np.ndarray,
    block: int,
    begin: int,
    end: int,
    workspace: Workspace,
    nearest: NearestCores,
) -> None:
    query_count = pack_left_block(workspace, queries, block, cores, nearest.distance)
    for core_block in range(begin, end):
        if are_blocks_separated(queries, block, cores, core_block, queries.vectors.radius):
            continue
        for entry in range(find_candidates(workspace, query_count, cores, core_block)):
            left_index = workspace.candidates[entry, 0]
            first_point, mask = workspace.candidates[entry, 1], workspace.candidates[entry, 2]
            row = int64(queries.point_to_row[workspace.points[left_index]])
            while mask:
                core_row = int64(cores.point_to_row[first_point + find_first_lane(mask)])
                mask &= mask - 1
                if core_mask[core_row]:
                    _update_nearest(queries.vectors, row, cores.vectors, core_row, nearest)
            set_search_radius(workspace, left_index, queries, cores, nearest.distance[row])


@inline
def _update_nearest(
    queries: Vectors, row: int, cores: Vectors, core_row: int, nearest: NearestCores
) -> None:
    if not are_comparable(queries, row, cores, core_row):
        return
    best_distance = nearest.distance[row]
    if estimate_distance(queries, row, cores, core_row) > best_distance + get_estimate_error(cores):
        return
    distance = compute_exact_distance(queries, row, cores, core_row)
    if distance < best_distance or (
        distance == best_distance
        and is_row_before(cores.coordinates, core_row, int64(nearest.row[row]))
    ):
        nearest.row[row], nearest.distance[row] = core_row, distance
