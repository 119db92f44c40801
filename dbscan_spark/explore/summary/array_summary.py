"""Summarize clusters in memory, where each cluster is one segment."""

import numpy as np
import pandas as pd
import pyarrow as pa

from dbscan_spark.explore.chunk import Chunk, make_chunk
from dbscan_spark.explore.labelled_arrays import LabelledArrays
from dbscan_spark.explore.summary.aggregator import Aggregator
from dbscan_spark.explore.summary.columns import list_measures, make_mixed_keys_error, rename_keys


def summarize_arrays(source: LabelledArrays, cluster_col: str) -> pd.DataFrame:
    aggregator = Aggregator(source.metric, source.dimensions, source.is_latitude_first)
    chunk = source.select_chunk(min_label=0)
    packed = pa.record_batch(aggregator.pack_chunk(chunk or _make_placeholder(source.dimensions)))
    summary = pa.record_batch(aggregator.describe_clusters(packed)).slice(0, None if chunk else 0)
    is_member = source.labels >= 0
    labels = source.labels[is_member]

    keys = pd.DataFrame(dict(enumerate(v[is_member] for v in source.keys.values())))
    keys = keys.assign(cluster=labels).drop_duplicates() if source.keys else keys
    if len(keys) > len(summary):
        raise make_mixed_keys_error(list(source.keys))
    key_columns = [summary["cluster"].to_pandas()]
    if source.keys:
        keys = keys.sort_values("cluster", ignore_index=True)
        key_columns += [keys[index] for index in range(len(source.keys))]

    times = {} if source.times is None else _aggregate_times(source.times[is_member], labels)
    measures = list_measures(
        source.names, source.dimensions, source.weights is not None, source.times is not None
    )
    columns = dict(
        zip(rename_keys([cluster_col, *source.keys], list(measures)), key_columns, strict=True)
    )
    for name, (field, axis) in measures.items():
        if axis is not None:
            columns[name] = summary[field].flatten().to_numpy()[axis :: source.dimensions]
        else:
            columns[name] = times[field] if field in times else summary[field].to_pandas()
    return pd.DataFrame(columns)


def _aggregate_times(times: pd.Series, labels: np.ndarray) -> dict[str, pd.Series]:
    by_cluster = times.groupby(labels)
    first, last = (bound.reset_index(drop=True) for bound in (by_cluster.min(), by_cluster.max()))
    duration = last - first
    if not pd.api.types.is_numeric_dtype(duration):
        duration = pd.to_timedelta(duration) / pd.Timedelta(seconds=1)
    return {"first_time": first, "last_time": last, "duration": duration.astype(float)}


def _make_placeholder(dimensions: int) -> Chunk:
    """Return one row, which gives an empty summary its column types."""
    flags = np.zeros(1, bool)
    return make_chunk(np.zeros(1, np.int64), np.ones((1, dimensions)), None, flags, flags)
