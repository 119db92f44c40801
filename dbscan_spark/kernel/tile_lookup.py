"""The walk down a binary tree of splits, from a point to the tiles in its range."""

import numpy as np

from dbscan_spark.kernel.compiler import kernel


@kernel
def walk_tile_tree(
    column: np.ndarray,
    split: np.ndarray,
    radius: np.ndarray,
    children: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    nodes: np.ndarray,
) -> int:
    """Move (row, node) pairs from the root to the leaves. Return their count, or -1 if too many.

    The first four arrays are by tree node, and a leaf is ~tile. The int32 `rows` and `nodes` start
    with one pair for each row of the float64 (n, columns) `values`, and have room for more. A row
    that is NaN or within `radius` of a split gains a pair for the other child.

    Pairs advance one level at a time, so that no branch depends on the side that a row takes.
    """
    pair_count, is_finished = len(values), not len(split)
    while not is_finished:
        is_finished = True
        for pair in range(pair_count):
            node = np.uint32(max(nodes[pair], 0))  # unsigned indexes need no wraparound check
            value = values[np.uint32(rows[pair]), np.uint32(column[node])]
            side = np.uint32(value >= split[node])
            if not abs(value - split[node]) > radius[node] and nodes[pair] >= 0:
                if pair_count == len(rows):
                    return -1
                rows[pair_count], nodes[pair_count] = rows[pair], children[node, 1 - side]
                pair_count, is_finished = pair_count + 1, False
            is_leaf = nodes[pair] >> 31
            nodes[pair] = (nodes[pair] & is_leaf) | (children[node, side] & ~is_leaf)
            is_finished &= nodes[pair] < 0
    return pair_count
