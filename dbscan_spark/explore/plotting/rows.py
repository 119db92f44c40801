"""The rows of a plot, packed by cluster, and the aggregations of them in memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from dbscan_spark.explore.chunk import NOISE, UNLABELLED, Chunk
from dbscan_spark.explore.labelled_arrays import LabelledArrays
from dbscan_spark.explore.longitudes import append_hemisphere_columns
from dbscan_spark.explore.plotting.raster import POINT_DTYPE, PixelCounter
from dbscan_spark.metrics import embed

type ChunkPacker = Callable[[Chunk], dict[str, Any]]

_AXES = ("x", "y", "eastern", "western")  # see `append_hemisphere_columns`
LOW, HIGH = [f"min_{axis}" for axis in _AXES], [f"max_{axis}" for axis in _AXES]
COUNTS, SUMS = ["size", "core_count", "invalid_count"], ["sum_x", "sum_y", "sum_wrapped_x"]


class PlotRows(Protocol):
    """The last three methods are valid within `pack_rows`."""

    metric: str
    axis_names: list[str]
    key_names: list[str]

    def sample_points(self, count: int) -> np.ndarray:
        """Return the coordinates of up to `count` valid rows."""

    def pack_rows(self, pack: ChunkPacker) -> AbstractContextManager[pd.DataFrame]:
        """Yield `cluster_count`, `core_count`, LOW and HIGH by `size` and `label`.

        The label is 0 for every cluster, NOISE or UNLABELLED.
        """

    def collect_largest_clusters(self, count: int) -> list[dict[str, Any]]:
        """Return the totals of `pack_chunk`, and the `keys` as strings, largest cluster first."""

    def collect_points(self) -> pa.Table:
        """Return `cluster` and the binary `positions` of all labelled rows."""

    def aggregate_pixels(self, count_pixels: PixelCounter) -> pa.Table:
        """See `PixelAggregator`."""


def pack_chunk(chunk: Chunk, metric: str, projection: np.ndarray) -> dict[str, Any]:
    segments = chunk.segments
    if projection.ndim == 2:  # unlike matmul, einsum starts no BLAS threads
        x, y = np.einsum("ij,kj->ki", embed(metric, chunk.points), projection.T.copy())
    elif len(projection) == 2:
        x, y = (chunk.points[:, axis] for axis in projection)
    else:
        x, y = chunk.points[:, 0], segments.repeat(chunk.clusters).astype(float)
    axes = np.column_stack([x, y])
    axes = append_hemisphere_columns(axes, x) if metric == "haversine" else axes
    low, high = np.full((2, len(_AXES), len(chunk.clusters)), np.nan)
    for axis, values in enumerate(axes.T):
        low[axis], high[axis] = segments.reduce(np.fmin, values), segments.reduce(np.fmax, values)
    summands = {"core_count": chunk.is_core, "invalid_count": chunk.is_invalid}
    summands |= {"sum_x": x, "sum_y": y, "sum_wrapped_x": x + 360 * (x < 0)}
    return {
        "cluster": chunk.clusters,
        "size": segments.sizes,
        **{name: segments.reduce(np.add, values) for name, values in summands.items()},
        **dict(zip(LOW, low, strict=True)),
        **dict(zip(HIGH, high, strict=True)),
        "positions": segments.encode(np.rec.fromarrays([x, y, chunk.is_core], POINT_DTYPE)),
    }


def list_sizes(totals: pd.DataFrame) -> pd.DataFrame:
    """Return the table of `PlotRows.pack_rows`, from one row of `totals` for each cluster."""
    return totals.assign(label=np.minimum(totals["cluster"], 0), cluster_count=1)


def select_largest_clusters(totals: pd.DataFrame, count: int) -> list[dict[str, Any]]:
    """`totals` is in order of `cluster`, which breaks a tie in `size`. The `keys` are empty."""
    largest = totals[totals["cluster"] >= 0].nlargest(count, "size")
    return [row | {"keys": []} for row in largest.to_dict("records")]


class ArrayRows:
    """The `PlotRows` of points in memory, which form one chunk."""

    def __init__(self, source: LabelledArrays) -> None:
        self._source, self.metric = source, source.metric
        self.axis_names = source.names or [f"points[{axis}]" for axis in range(source.dimensions)]
        self.key_names: list[str] = []

    def sample_points(self, count: int) -> np.ndarray:
        rows = np.flatnonzero(self._source.labels >= NOISE)
        return self._source.points[rows[:: max(len(rows) // count, 1)][:count]]

    @contextmanager
    def pack_rows(self, pack: ChunkPacker) -> Iterator[pd.DataFrame]:
        self._totals = pd.DataFrame(columns=["cluster", *COUNTS, *LOW, *HIGH], dtype=int)
        if chunk := self._source.select_chunk(min_label=NOISE):
            self._packed = pa.record_batch(pack(chunk))
            self._totals = self._packed.drop_columns("positions").to_pandas()
        unlabelled = {"cluster": [UNLABELLED], "size": np.sum(self._source.labels == UNLABELLED)}
        yield list_sizes(pd.concat([self._totals, pd.DataFrame(unlabelled)], ignore_index=True))

    def collect_largest_clusters(self, count: int) -> list[dict[str, Any]]:
        return select_largest_clusters(self._totals, count)

    def collect_points(self) -> pa.Table:
        return pa.table(self._packed)

    def aggregate_pixels(self, count_pixels: PixelCounter) -> pa.Table:
        return pa.Table.from_batches(count_pixels([self._packed]))
