"""The integer encoding of vertices and labels.

A *vertex* of the merge graph is a local cluster or an unresolved point. Its id holds its tile and
its index in that tile. Index 0 is reserved for the tile's noise.

A *label* is a value and a core flag:

    local label of a row        its vertex, or INVALID; set if the row is core within its tile
    global label of a vertex    its cluster, or NOISE; set if it became core in the halo exchange

A row of a cluster is core if either flag is set. `spark.fit.label` decodes labels in SQL.
"""

from typing import Any

import numpy as np

# Values in place of a cluster id. The last two occur only in prediction.
NOISE, INVALID, UNSEEN, UNRESOLVED = -1, -2, -3, -4

NOISE_INDEX = 0
INDEX_BITS = 32
INDEX_MASK = (1 << INDEX_BITS) - 1
FLAG_BITS = 1


def make_vertex(tile: Any, index: Any) -> np.ndarray:
    return (np.int64(tile) << INDEX_BITS) + index


def get_tile(vertex: np.ndarray) -> np.ndarray:
    return vertex >> INDEX_BITS


def get_index(vertex: np.ndarray) -> np.ndarray:
    return vertex & INDEX_MASK


def encode_label(value: Any, is_core: Any = False) -> Any:
    return value << FLAG_BITS | is_core


def qualify_labels(tile: int, tile_labels: np.ndarray) -> np.ndarray:
    """Turn the int32 labels of `cluster_tile`, which hold vertex indexes, into local labels."""
    return encode_label(make_vertex(tile, 0)) + tile_labels


def decode_labels(
    tile_labels: np.ndarray, global_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cluster and core flag, given the global label of each vertex index."""
    by_tile_label = np.column_stack([global_labels, global_labels | (global_labels >= 0)]).ravel()
    labels = by_tile_label.take(tile_labels)
    return labels >> FLAG_BITS, (labels & 1).astype(bool)
