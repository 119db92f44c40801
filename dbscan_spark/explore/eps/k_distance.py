"""The k-distance of query points among all rows: the smallest eps at which each is core.

Each partition sums, for each query, the weight of its nearest rows in distance bins. Binning bounds
that table however small the weights are. Weights are fixed-point, so no sum depends on row order.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dbscan_spark.explore.eps.sample import Neighborhood
from dbscan_spark.hierarchy.config import get_row_weights
from dbscan_spark.kernel.search_index import search_nearest_neighbors
from dbscan_spark.kernel.weights import get_fixed_point_threshold
from dbscan_spark.tiling.batch import InputPoints, Points


def round_up(distances: ArrayLike) -> np.ndarray:
    """Round up to three significant digits."""
    edges = _get_bin_edges()
    return edges[edges.searchsorted(np.asarray(distances))]


def bin_neighbors(
    neighborhood: Neighborhood, queries: Points, chunks: Iterable[InputPoints]
) -> pd.DataFrame:
    """Return the `weight` at each `query` and `distance`, until the query is core."""
    space, query_count = neighborhood.make_space(queries.coordinates), len(queries)
    threshold = get_fixed_point_threshold(neighborhood.min_samples)
    max_distances = np.full(query_count, np.inf)
    table = pd.DataFrame({"query": np.empty(0, np.int64), "distance": [], "weight": []})
    query_codes, groups = (None, None) if queries.group is None else pd.factorize(queries.group)
    for chunk in chunks:
        codes = None
        if groups is not None:
            codes = pd.Index(groups).get_indexer(chunk.group)
            chunk, codes = chunk.take(codes >= 0), codes[codes >= 0]
        for query, distance, weight in search_nearest_neighbors(
            space.metric,
            space.compute_positions(chunk.coordinates),
            get_row_weights(chunk.weight, len(chunk), neighborhood.min_samples),
            space.compute_positions(queries.coordinates),
            threshold,
            max_distances=max_distances,
            group=codes,
            query_group=query_codes,
            time_radius=space.time_radius,
        ):
            # A query that is core within this chunk needs no further row from later chunks.
            is_core = np.bincount(query, weight, query_count) >= threshold
            max_distances[is_core] = 0
            np.maximum.at(max_distances, query, distance)
            bins = round_up(space.to_metric_unit(distance))
            entries = pd.DataFrame({"query": query, "distance": bins, "weight": weight})
            table = merge_bins([table, entries], threshold)
    return table


def merge_bins(tables: list[pd.DataFrame], threshold: float) -> pd.DataFrame:
    """Add up tables of `bin_neighbors`, and drop each query's bins beyond its k-distance."""
    table = pd.concat(tables).groupby(["query", "distance"], as_index=False).sum()
    return table[table.groupby("query")["weight"].cumsum() - table["weight"] < threshold]


@cache
def _get_bin_edges() -> np.ndarray:
    """Return 0, every number of three significant digits in ascending order, and infinity."""
    digits = np.arange(100.0, 1000.0)
    decades = [digits * 10.0**e if e >= 0 else digits / 10.0**-e for e in range(-308, 306)]
    return np.concatenate([[0], *decades, [np.inf]])
