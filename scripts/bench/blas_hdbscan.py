"""The BLAS baseline for HDBSCAN on embeddings: the spanning tree from float32 matrix products.

One blocked product gives each row a list of nearest neighbours. Boruvka's algorithm takes its edges
from those lists, and multiplies again only the rows whose list may lack the best edge. Threads
share the blocks, so that selection runs in parallel too. Levels have float32 rounding error.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits

_BLOCK_ROWS = 512
_EXTRA_NEIGHBORS = 10
_GROUP_SIZE = 16


def compute_merge_levels(points, min_samples):
    """Return the cosine levels at which components merge. A cycle of tied edges repeats one."""
    points = points.astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    rows = labels = np.arange(len(points))
    neighbors, distances = _map_blocks(_find_neighbors, rows, points, min_samples)
    cores, min_unlisted_levels = distances[:, min_samples - 1], distances[:, -1].copy()
    list_levels = np.maximum(distances, np.maximum(cores[:, None], cores[neighbors]))
    merge_levels, count = [], len(points)
    while count > 1:
        levels = np.where(labels[neighbors] == labels[:, None], np.inf, list_levels)
        targets, levels = neighbors[rows, levels.argmin(axis=1)], levels.min(axis=1)
        best_levels = np.full(count, np.inf, np.float32)
        np.minimum.at(best_levels, labels, levels)
        if len(queries := np.flatnonzero(min_unlisted_levels < best_levels[labels])):
            edges = _map_blocks(_find_lowest_edges, queries, points, cores, labels)
            targets[queries], levels[queries] = edges
            min_unlisted_levels[queries] = levels[queries]
        order = np.lexsort((levels, labels))
        best = order[labels[order].searchsorted(np.arange(count))]
        ends = np.sort([labels[best], labels[targets[best]]], axis=0)
        merge_levels.append(levels[best[np.unique(ends, axis=1, return_index=True)[1]]])
        graph = coo_array((np.ones(count), tuple(ends)), (count, count))
        count, components = connected_components(graph, directed=False)
        labels = components[labels]
    return np.concatenate(merge_levels)


def _map_blocks(function, rows, *arguments):
    blocks = np.split(rows, range(_BLOCK_ROWS, len(rows), _BLOCK_ROWS))
    with threadpool_limits(1), ThreadPoolExecutor(os.process_cpu_count()) as pool:
        results = list(pool.map(lambda block: function(block, *arguments), blocks))
    return tuple(map(np.concatenate, zip(*results, strict=True)))


def _find_neighbors(rows, points, min_samples):
    """The nearest columns are in the groups with the largest maxima, so only those are sorted."""
    count, products = min_samples + _EXTRA_NEIGHBORS, points[rows] @ points.T
    group_count = len(points) // _GROUP_SIZE
    columns = np.broadcast_to(np.arange(len(points)), products.shape)
    if group_count > 2 * count:
        end = group_count * _GROUP_SIZE
        maxima = products[:, :end].reshape(len(rows), _GROUP_SIZE, group_count).max(axis=1)
        groups = maxima.argpartition(-count, axis=1)[:, -count:]
        members = (groups + offset for offset in range(0, end, group_count))
        columns = np.hstack([*members, columns[:, end:]])
        products = np.take_along_axis(products, columns, 1)
    nearest = products.argsort(axis=1)[:, : -count - 1 : -1]
    return np.take_along_axis(columns, nearest, 1), 1 - np.take_along_axis(products, nearest, 1)


def _find_lowest_edges(rows, points, cores, labels):
    levels = points[rows] @ points.T
    np.maximum(np.subtract(1, levels, out=levels), cores, out=levels)
    np.putmask(levels, labels[rows, None] == labels, np.inf)
    return levels.argmin(axis=1), np.maximum(levels.min(axis=1), cores[rows])
