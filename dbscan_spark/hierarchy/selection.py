"""Select flat clusters from the condensed tree, and give each row its label and scores."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dbscan_spark.hierarchy.condensed_tree import CondensedTree, condense_forest
from dbscan_spark.hierarchy.config import HdbscanParams
from dbscan_spark.hierarchy.forest import Forest
from dbscan_spark.hierarchy.messages import (
    Attachments,
    CoreDistances,
    RowNodes,
    RowResults,
    read_rows,
)
from dbscan_spark.hierarchy.rounding import flush_to_zero
from dbscan_spark.hierarchy.stability import RowExits
from dbscan_spark.kernel.dendrogram import (
    NONE,
    find_marked_ancestors,
    find_stable_nodes,
    minimize_subtrees,
)
from dbscan_spark.metrics import from_embedded
from dbscan_spark.tiling.labels import make_vertex
from dbscan_spark.tiling.messages import Message, MessageReader

# Stabilities that are equal in exact arithmetic must not be told apart by rounding.
_TIE_MARGIN = 1 + 1e-12


def label_forest(forest: Forest, params: HdbscanParams) -> None:
    """Condense the forest, select its clusters, and leave RowResults with `forest.runner`."""
    tree = condense_forest(forest, params.min_cluster_size)
    method, epsilon = params.cluster_selection_method, params.cluster_selection_epsilon
    label_points(forest, tree, select_clusters(tree, method, epsilon))


def select_clusters(tree: CondensedTree, method: str, epsilon: float) -> np.ndarray:
    """Return the selected clusters, in ascending order of their smallest member."""
    parents, is_root = tree.parents, tree.parents == NONE
    if method == "leaf":
        is_candidate = ~np.isin(np.arange(len(parents)), parents)
    else:
        is_candidate = find_stable_nodes(parents, tree.stabilities, _TIE_MARGIN)
    # A cluster that is born at `epsilon` or below is replaced by the first ancestor that is not.
    is_separate = (tree.birth_levels > epsilon) | is_root[parents]
    candidates = np.flatnonzero(is_candidate & ~is_root)
    is_selected = np.zeros(len(parents), bool)
    is_selected[find_marked_ancestors(parents, is_separate)[candidates]] = True
    selected_ancestors = np.append(find_marked_ancestors(parents, is_selected), NONE)[parents]
    selected = np.flatnonzero(is_selected & (selected_ancestors == NONE))
    return selected[tree.first_members[selected].argsort()]


def label_points(forest: Forest, tree: CondensedTree, selected: np.ndarray) -> None:
    """Leave RowResults with `forest.runner`. The cluster `selected[i]` gets the label i."""
    selected_labels = np.full(len(tree.parents) + 1, NONE)  # the last entry is for NONE
    selected_labels[selected] = np.arange(len(selected))
    ancestors = np.append(find_marked_ancestors(tree.parents, selected_labels[:-1] != NONE), NONE)
    step = partial(
        _label_tile,
        tree.exits,
        selected_labels[ancestors],
        np.append(tree.end_levels, 0.0)[ancestors],
        np.append(minimize_subtrees(tree.parents, tree.end_levels), 0.0),
    )
    forest.runner.run_step(step, [CoreDistances, Attachments, RowNodes], [RowResults])


def _label_tile(
    exits: RowExits,
    labels: np.ndarray,
    selected_end_levels: np.ndarray,
    min_subtree_levels: np.ndarray,
    tile: int,
    reader: MessageReader,
) -> Iterator[Message]:
    """The three arrays are by cluster, with one more entry for the rows that are in none."""
    cores = read_rows(reader, CoreDistances)
    clusters, levels = exits.read(reader)
    core_distances = from_embedded(exits.metric, flush_to_zero(exits.metric, cores.core_distance))
    results = RowResults(
        vertex=make_vertex(tile, cores.row),
        cluster=labels.take(clusters),
        probability=np.minimum(selected_end_levels.take(clusters) / levels, 1),
        outlier_score=1 - min_subtree_levels.take(clusters) / levels,
        core_distance=np.where(cores.core_distance < np.inf, core_distances, np.inf),
    )
    yield Message(tile, results)
