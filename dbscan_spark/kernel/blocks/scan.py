"""Visit each pair of blocks once, to sum neighbour weights and to link cores in the same pass.

A pair of neighbours is linked at once if both are already known to be core, and is otherwise
deferred to the caller. A point defers pairs only until its total reaches the threshold. Pairs that
are already in one set are skipped, so dense regions cost few distance computations.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.blocks.filter import (
    Workspace,
    allocate_workspace,
    are_blocks_separated,
    count_blocks,
    find_candidates,
    get_block_range,
    pack_left_block,
    split_block_range,
)
from dbscan_spark.kernel.blocks.index import BLOCK_SIZE, BlockIndex
from dbscan_spark.kernel.blocks.simd import add_atomically
from dbscan_spark.kernel.blocks.vectors import are_neighbors
from dbscan_spark.kernel.compiler import inline, int64, kernel, pass_as_struct
from dbscan_spark.kernel.simd import find_first_lane
from dbscan_spark.kernel.tasks import run_tasks
from dbscan_spark.kernel.union_find import find_root, union_sets

_MAX_BLOCK_PAIRS = BLOCK_SIZE * BLOCK_SIZE

type BlockTask = tuple[int, int, int]  # a left block, and the begin and end of the right blocks


@pass_as_struct
class ScanState(NamedTuple):
    """Left row r is vertex r, and right row r is vertex `right_offset` + r. Threads share this."""

    weight: np.ndarray  # (vertex_count,) int64, fixed point
    total: np.ndarray  # (vertex_count,) int64: the neighbour weight so far; exact below `threshold`
    parent: np.ndarray  # (vertex_count,) int32 union-find; only cores are ever merged
    threshold: int
    right_offset: int = 0  # 0 if the left and right index are the same
    cores_only: bool = False  # skip the pairs that would be deferred


def list_block_tasks(left: BlockIndex, right: BlockIndex) -> list[BlockTask]:
    """Return tasks that cover each pair of blocks once. `right` may be `left`."""
    return [
        (block, *block_range)
        for block in range(count_blocks(left))
        for block_range in split_block_range(right, block if right is left else 0)
    ]


def scan_block_pairs(
    left: BlockIndex,
    right: BlockIndex,
    state: ScanState,
    tasks: Sequence[BlockTask],
    on_deferred: Callable[[BlockTask, np.ndarray], None],
    thread_count: int = 1,
) -> None:
    """Update `state`, and pass each task's deferred pairs, (m, 2) int32 vertices, to `on_deferred`.

    `on_deferred` may run on several threads at once, and several times for one task.
    """
    search_radii = np.full(len(left.point_to_row), left.vectors.radius)
    if state.cores_only:
        search_radii[state.total[: len(search_radii)] < state.threshold] = -1

    def run_task(task: BlockTask) -> None:
        workspace, pairs = allocate_workspace(left), np.empty((2 * _MAX_BLOCK_PAIRS, 2), np.int32)
        block, begin, end = task
        while begin < end:
            begin, pair_count = _scan_blocks(
                left, right, state, search_radii, block, begin, end, workspace, pairs
            )
            if pair_count:
                on_deferred(task, pairs[:pair_count].copy())

    run_tasks("link" if state.cores_only else "compare", run_task, tasks, thread_count)


@kernel
def _scan_blocks(
    left: BlockIndex,
    right: BlockIndex,
    state: ScanState,
    search_radii: np.ndarray,
    block: int,
    begin: int,
    end: int,
    workspace: Workspace,
    pairs: np.ndarray,
) -> tuple[int, int]:
    """Scan until `pairs` may overflow. Return the next right block and the deferred pair count."""
    left_count, pair_count = pack_left_block(workspace, left, block, right, search_radii), 0
    for right_block in range(begin, end):
        if pair_count + _MAX_BLOCK_PAIRS > len(pairs):
            return right_block, pair_count
        if are_blocks_separated(left, block, right, right_block, left.vectors.radius):
            continue
        root = find_root(state.parent, int64(left.point_to_row[block * BLOCK_SIZE]))
        if _is_block_in_set(left, block, int64(0), state.parent, root) and _is_block_in_set(
            right, right_block, state.right_offset, state.parent, root
        ):
            continue
        for entry in range(find_candidates(workspace, left_count, right, right_block)):
            point = workspace.points[workspace.candidates[entry, 0]]
            first_point, mask = workspace.candidates[entry, 1], workspace.candidates[entry, 2]
            row = int64(left.point_to_row[point])
            while mask:
                right_point = first_point + find_first_lane(mask)
                mask &= mask - 1
                if not state.right_offset and right_point <= point:
                    continue
                right_row = int64(right.point_to_row[right_point])
                if _visit_pair(left, row, right, right_row, state):
                    pairs[pair_count, 0], pairs[pair_count, 1] = row, state.right_offset + right_row
                    pair_count += 1
    return end, pair_count


@inline
def _is_block_in_set(
    index: BlockIndex, block: int, offset: int, parent: np.ndarray, root: int
) -> bool:
    begin, end = get_block_range(index, block)
    while begin < end and find_root(parent, offset + index.point_to_row[begin]) == root:
        begin += 1
    return begin == end


@inline
def _visit_pair(
    left: BlockIndex, row: int, right: BlockIndex, right_row: int, state: ScanState
) -> bool:
    """Apply one candidate pair to `state`, and return whether it must be deferred."""
    a, b, total = row, state.right_offset + right_row, state.total
    if min(total[a], total[b]) >= state.threshold:
        if find_root(state.parent, a) == find_root(state.parent, b):
            return False
    elif state.cores_only:
        return False
    if not are_neighbors(left.vectors, row, right.vectors, right_row):
        return False
    if total[a] < state.threshold:
        add_atomically(total, a, state.weight[b])
    if total[b] < state.threshold:
        add_atomically(total, b, state.weight[a])
    if min(total[a], total[b]) < state.threshold:
        return True
    union_sets(state.parent, a, b)
    return False
