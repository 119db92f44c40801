"""Plot extents, rasterization, and the search for a close-up."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dbscan_spark.explore.chunk import NOISE
from dbscan_spark.explore.segments import decode_segments

POINT_DTYPE = np.dtype([("x", float), ("y", float), ("is_core", bool)])
_MAX_PIXELS = 600  # along the longer side
_MAX_CLOSE_UP_AREA = 0.03  # as a fraction of the enclosing box


type PixelCounter = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]
# Applies a counter to all the rows, and returns its output, in which a pixel may repeat.
type PixelAggregator = Callable[[PixelCounter], pa.Table]


class Box(NamedTuple):
    left: float
    right: float
    bottom: float
    top: float

    @property
    def size(self) -> np.ndarray:
        return np.array([self.right - self.left, self.top - self.bottom])

    def pad(self, fraction: float) -> Box:
        """Add a margin, which is positive even if the width or the height is 0."""
        size = np.where(self.size > 0, self.size, self.size.max() or 1)
        x, y = np.maximum(size * fraction, 4 * np.spacing(np.abs(self)).reshape(2, 2).max(axis=1))
        return Box(self.left - x, self.right + x, self.bottom - y, self.top + y)

    def get_aspect(self, is_geographic: bool) -> float:
        """Return the drawn height over width: to scale, within limits that keep a plot legible."""
        x_scale = math.cos(math.radians((self.bottom + self.top) / 2)) if is_geographic else 1
        return float(np.clip(self.size[1] / self.size[0] / max(x_scale, 0.1), 0.3, 1.5))


class Raster(NamedTuple):
    box: Box
    counts: np.ndarray  # (height, width), from the bottom left
    clusters: np.ndarray  # the highest id in each pixel, so that a cluster covers noise

    def downsample(self, step: int) -> Raster:
        counts, clusters = self.counts, self.clusters
        for axis, length in enumerate(counts.shape):
            starts = np.arange(0, length, step)
            counts = np.add.reduceat(counts, starts, axis)
            clusters = np.maximum.reduceat(clusters, starts, axis)
        return Raster(self.box, counts, clusters)


def rasterize(
    aggregate_pixels: PixelAggregator, box: Box, row_count: int, is_geographic: bool
) -> Raster:
    """Count rows per pixel. The batches have `cluster` and binary `positions` of `POINT_DTYPE`."""
    aspect = box.get_aspect(is_geographic)
    side = min(_MAX_PIXELS, 200 + 1.5 * math.sqrt(row_count))  # fewer rows need larger pixels
    width, height = round(side / max(aspect, 1)), round(side * min(aspect, 1))

    def count_pixels(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        counts, clusters = np.zeros(height * width, int), np.full(height * width, NOISE)
        for batch in filter(len, batches):
            batch_segments, points = decode_segments(batch["positions"], POINT_DTYPE)
            x = points["x"] + 360 * (points["x"] < box.left) if is_geographic else points["x"]
            x, y = (x - box.left) / box.size[0], (points["y"] - box.bottom) / box.size[1]
            is_inside = (x >= 0) & (x < 1) & (y >= 0) & (y < 1)
            pixels = (y[is_inside] * height).astype(int) * width + (x[is_inside] * width).astype(
                int
            )
            labels = batch_segments.repeat(batch["cluster"].to_numpy())
            np.add.at(counts, pixels, 1)
            np.maximum.at(clusters, pixels, labels[is_inside])
        pixels = np.flatnonzero(counts)
        yield pa.record_batch(
            {"pixel": pixels, "size": counts[pixels], "cluster": clusters[pixels]}
        )

    table = aggregate_pixels(count_pixels)
    raster = Raster(box, np.zeros((height, width), int), np.full((height, width), NOISE))
    pixels, counts, clusters = (column.to_numpy() for column in table.columns)
    np.add.at(raster.counts.ravel(), pixels, counts)
    np.maximum.at(raster.clusters.ravel(), pixels, clusters)
    return raster


def rasterize_close_up(
    aggregate_pixels: PixelAggregator, raster: Raster, is_geographic: bool
) -> Raster | None:
    """Rasterize the region that holds most rows, if it is a small part of `raster`."""
    overview_box, close_up = raster.box, None
    for _ in range(4):  # each iteration magnifies by up to the raster's resolution
        rows, columns = np.nonzero(raster.counts)
        counts, pixel_size = raster.counts[rows, columns], raster.box.size / raster.counts.T.shape
        centers = (np.column_stack([columns, rows]) + 0.5) * pixel_size + raster.box[::2]
        box = find_dense_box(centers, counts, overview_box, pixel_size)
        if box is None:
            break
        raster = rasterize(aggregate_pixels, box, counts.sum(), is_geographic)
        if np.count_nonzero(raster.counts) > 1:
            close_up = raster
        if not raster.counts.any() or (box.size > 10 * pixel_size).all():
            break
    return close_up


def find_dense_box(
    points: np.ndarray, counts: np.ndarray, box: Box, resolution: np.ndarray
) -> Box | None:
    """Return the box around the majority of the rows, or None unless it is far smaller than `box`.

    `counts` rows lie at each of the (n, 2) `points`, to within `resolution` on each axis.
    """

    def get_quantile(values: np.ndarray, fraction: float, weights: np.ndarray) -> np.ndarray:
        return np.quantile(values, fraction, axis=0, weights=weights, method="inverted_cdf")

    # The median and the median deviation ignore any minority of the rows, however far it is.
    deviations = np.abs(points - get_quantile(points, 0.5, counts))
    limits = 5 * get_quantile(deviations, 0.5, counts) + 1.5 * resolution
    is_near = (deviations <= limits).all(axis=1)
    if not is_near.any():
        return None
    left, bottom = get_quantile(points[is_near], 0.01, counts[is_near]) - resolution / 2
    right, top = get_quantile(points[is_near], 0.99, counts[is_near]) + resolution / 2
    dense_box = Box(left, right, bottom, top).pad(0.1)
    return dense_box if np.prod(dense_box.size / box.size) < _MAX_CLOSE_UP_AREA else None
