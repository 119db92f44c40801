"""List the pairs of two blocks that may be within a distance. Every block search is built on this.

A search calls `pack_left_block` once and then `find_candidates` for each right block. Each left
point has its own search radius, which `set_search_radius` may reduce between right blocks.
"""

import math
from typing import NamedTuple

import numpy as np

from dbscan_spark.kernel.blocks.index import BLOCK_SIZE, BlockIndex
from dbscan_spark.kernel.blocks.quantizer import MAX_CODE
from dbscan_spark.kernel.blocks.simd import LEFT_LANES, RIGHT_LANES, compare_panels
from dbscan_spark.kernel.compiler import inline, int64, pass_as_struct, subroutine

OMITTED = -1.0  # a search radius for which `pack_left_block` leaves the row out

_MAX_THRESHOLD = 2**16 - 1  # passes every pair
_TASK_BLOCK_AXES = 1 << 15  # under a second for a task, even if every pair passes the filter


@pass_as_struct
class Workspace(NamedTuple):
    """The buffers of one task. A left index counts the packed points of the left block."""

    points: np.ndarray  # (BLOCK_SIZE,) int64: the point of each left index
    panels: np.ndarray  # (BLOCK_SIZE / LEFT_LANES, axis_count / 2, LEFT_LANES, 4) uint8
    bias: np.ndarray  # (BLOCK_SIZE / LEFT_LANES, LEFT_LANES) uint16
    thresholds: np.ndarray  # like `bias`
    candidates: np.ndarray  # (capacity, 3) int64: left index, first right point, mask of lanes


def allocate_workspace(index: BlockIndex) -> Workspace:
    panel_count = BLOCK_SIZE // LEFT_LANES
    return Workspace(
        points=np.empty(BLOCK_SIZE, np.int64),
        panels=np.zeros((panel_count, index.panels.shape[1], LEFT_LANES, 4), np.uint8),
        bias=np.zeros((panel_count, LEFT_LANES), np.uint16),
        thresholds=np.zeros((panel_count, LEFT_LANES), np.uint16),
        candidates=np.empty((BLOCK_SIZE * BLOCK_SIZE // RIGHT_LANES, 3), np.int64),
    )


def count_blocks(index: BlockIndex) -> int:
    return len(index.code_ranges)


def split_block_range(index: BlockIndex, first_block: int = 0) -> list[tuple[int, int]]:
    """Split the right blocks from `first_block` into ranges short enough for one kernel call."""
    step, end = math.ceil(_TASK_BLOCK_AXES / index.vectors.dimensions), count_blocks(index)
    return [(begin, min(begin + step, end)) for begin in range(first_block, end, step)]


@inline
def get_block_range(index: BlockIndex, block: int) -> tuple[int, int]:
    return block * BLOCK_SIZE, min((block + 1) * BLOCK_SIZE, len(index.point_to_row))


@inline
def compute_threshold(left: BlockIndex, right: BlockIndex, radius: float) -> int:
    """Return the largest filter sum of any pair within `radius`."""
    code_distance = radius * left.code_scale + left.code_error + right.code_error
    return int(min(code_distance * code_distance / 2 * (1 + 1e-9) + 1, _MAX_THRESHOLD))


@inline
def set_search_radius(
    workspace: Workspace, left_index: int, left: BlockIndex, right: BlockIndex, radius: float
) -> None:
    threshold = compute_threshold(left, right, radius)
    workspace.thresholds[left_index // LEFT_LANES, left_index % LEFT_LANES] = threshold


@subroutine
def pack_left_block(
    workspace: Workspace, left: BlockIndex, block: int, right: BlockIndex, search_radii: np.ndarray
) -> int:
    """Copy the points of a left block to `workspace`, and return their count.

    `search_radii` is (n,) float64 by row. A row with a negative radius is left out.
    """
    begin, end = get_block_range(left, block)
    count = int64(0)
    for point in range(begin, end):
        radius = search_radii[left.point_to_row[point]]
        if radius < 0:
            continue
        source, source_lane = left.panels[point // RIGHT_LANES], point % RIGHT_LANES
        target, lane = workspace.panels[count // LEFT_LANES], count % LEFT_LANES
        for step in range(len(source)):
            for byte in range(4):
                target[step, lane, byte] = MAX_CODE - source[step, source_lane, byte % 2]
        bias = left.left_bias[point // RIGHT_LANES, source_lane]
        workspace.points[count], workspace.bias[count // LEFT_LANES, lane] = point, bias
        set_search_radius(workspace, count, left, right, radius)
        count += 1
    return count


@inline
def are_blocks_separated(
    left: BlockIndex, left_block: int, right: BlockIndex, right_block: int, radius: float
) -> bool:
    """Return whether their ranges of groups, times or codes rule out all pairs of two blocks."""
    left_groups, right_groups = left.group_ranges[left_block], right.group_ranges[right_block]
    if left_groups[0] > right_groups[1] or right_groups[0] > left_groups[1]:
        return True
    left_times, right_times = left.time_ranges[left_block], right.time_ranges[right_block]
    time_gap = max(left_times[0] - right_times[1], right_times[0] - left_times[1])
    if time_gap > left.vectors.time_radius:
        return True
    left_box, right_box, squares = left.code_ranges[left_block], right.code_ranges[right_block], 0
    for axis in range(left_box.shape[1]):
        gap = max(left_box[0, axis] - right_box[1, axis], right_box[0, axis] - left_box[1, axis], 0)
        squares += gap * gap
    threshold = compute_threshold(left, right, radius)
    return threshold < _MAX_THRESHOLD and squares > 2 * threshold


@inline
def find_candidates(workspace: Workspace, left_count: int, right: BlockIndex, block: int) -> int:
    """Fill `workspace.candidates` for one right block, and return the number of entries."""
    begin, end = get_block_range(right, block)
    return find_range_candidates(workspace, left_count, right, begin, end)


@subroutine
def find_range_candidates(
    workspace: Workspace, left_count: int, right: BlockIndex, begin: int, end: int
) -> int:
    """`find_candidates` for part of a block. `begin` is a multiple of RIGHT_LANES."""
    count = 0
    for first_point in range(begin, end, RIGHT_LANES):
        right_panel = first_point // RIGHT_LANES
        codes, bias = right.panels[right_panel], right.right_bias[right_panel]
        valid_lanes = (1 << min(RIGHT_LANES, end - first_point)) - 1
        for panel in range((left_count + LEFT_LANES - 1) // LEFT_LANES):
            left_codes, thresholds = workspace.panels[panel], workspace.thresholds[panel]
            masks = compare_panels(left_codes, workspace.bias[panel], codes, bias, thresholds)
            if not masks[0] | masks[1] | masks[2] | masks[3]:
                continue
            for lane in range(min(LEFT_LANES, left_count - panel * LEFT_LANES)):
                entry = workspace.candidates[count]
                entry[0], entry[1] = panel * LEFT_LANES + lane, first_point
                entry[2] = masks[lane] & valid_lanes
                count += entry[2] != 0
    return count
