"""Aggregate a clustering into the bounded data that a plot or a report needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dbscan_spark.explore.chunk import NOISE, UNLABELLED
from dbscan_spark.explore.labelled_arrays import LabelledArrays
from dbscan_spark.explore.longitudes import get_longitude_range
from dbscan_spark.explore.plotting.raster import (
    POINT_DTYPE,
    Box,
    Raster,
    find_dense_box,
    rasterize,
    rasterize_close_up,
)
from dbscan_spark.explore.plotting.rows import HIGH, LOW, ArrayRows, PlotRows, pack_chunk
from dbscan_spark.explore.segments import decode_segments
from dbscan_spark.metrics import embed
lazy from dbscan_spark.explore.labelled import LabelledRows
lazy from dbscan_spark.explore.plotting.spark_rows import SparkRows

_MAX_MARKERS = 5000
_MIN_CLOSE_UP_ROWS = 100
_LARGEST_CLUSTER_COUNT = 10
_PROJECTION_SAMPLE_SIZE = 2000


@dataclass
class PlotData:
    """Statistics, and the content of each panel: all rows, then possibly a close-up."""

    axis_labels: tuple[str, str]
    key_names: list[str]
    is_geographic: bool
    row_count: int  # without the invalid rows
    core_count: int
    noise_count: int
    invalid_count: int
    size_counts: dict[int, int]  # the number of clusters of each size
    largest_clusters: list[dict[str, Any]]  # cluster, size, core_count, mean x and y, keys
    boxes: list[Box] = field(default_factory=list)
    markers: pd.DataFrame | None = None  # x, y, is_core, cluster; up to _MAX_MARKERS rows
    rasters: list[Raster] = field(default_factory=list)  # one per box, for more rows


def collect_plot_data(source: LabelledRows | LabelledArrays, extent: Box | None = None) -> PlotData:
    """Read the rows once. `extent` replaces the bounding box and the close-up."""
    rows: PlotRows = ArrayRows(source) if isinstance(source, LabelledArrays) else SparkRows(source)
    with open_plot_data(rows, source.is_latitude_first, extent) as data:
        return data


@contextmanager
def open_plot_data(
    rows: PlotRows, is_latitude_first: bool, extent: Box | None = None
) -> Iterator[PlotData]:
    """Like `collect_plot_data`, but `rows` stay packed within the context."""
    is_geographic = rows.metric == "haversine"
    projection, axis_labels = _choose_projection(rows, is_latitude_first)
    with rows.pack_rows(partial(pack_chunk, metric=rows.metric, projection=projection)) as sizes:
        labelled, clustered = sizes[sizes["label"] != UNLABELLED], sizes[sizes["label"] == 0]
        row_counts = (sizes["size"] * sizes["cluster_count"]).groupby(sizes["label"]).sum()
        data = PlotData(
            axis_labels,
            rows.key_names,
            is_geographic,
            row_count=int(row_counts.get(0, 0) + row_counts.get(NOISE, 0)),
            core_count=int(clustered["core_count"].sum()),
            noise_count=int(row_counts.get(NOISE, 0)),
            invalid_count=int(row_counts.get(UNLABELLED, 0)),
            size_counts=clustered.groupby("size")["cluster_count"].sum().to_dict(),
            largest_clusters=_add_centers(
                rows.collect_largest_clusters(_LARGEST_CLUSTER_COUNT), is_geographic
            ),
        )
        if data.row_count:
            data.boxes = [extent or _get_bounding_box(labelled, is_geographic)]
            add_content = _add_markers if data.row_count <= _MAX_MARKERS else _add_rasters
            add_content(data, rows, extent is None and data.row_count >= _MIN_CLOSE_UP_ROWS)
        else:
            data.boxes = [extent or Box(0, 1, 0, 1)]
        yield data


def _choose_projection(
    rows: PlotRows, is_latitude_first: bool
) -> tuple[np.ndarray, tuple[str, str]]:
    """Return the axis labels with 1 or 2 coordinate indexes, or with a (dimensions, 2) matrix."""
    names = rows.axis_names
    if len(names) == 1:
        return np.array([0]), (names[0], "cluster")
    if len(names) == 2:
        x, y = (1, 0) if is_latitude_first else (0, 1)
        return np.array([x, y]), (names[x], names[y])
    sample = rows.sample_points(_PROJECTION_SAMPLE_SIZE)
    sample = embed(rows.metric, sample if len(sample) else np.ones((1, len(names))))
    sample = np.vstack([sample - sample.mean(axis=0), np.zeros(len(names))])  # at least two rows
    directions = np.linalg.svd(sample, full_matrices=False)[2][:2]
    signs = np.sign(directions[[0, 1], np.abs(directions).argmax(axis=1)])
    return directions.T * signs, ("first principal axis", "second principal axis")


def _add_centers(clusters: list[dict[str, Any]], is_geographic: bool) -> list[dict[str, Any]]:
    for row in clusters:
        row |= {"x": row["sum_x"] / row["size"], "y": row["sum_y"] / row["size"]}
        west, east, _ = get_longitude_range([row[n] for n in LOW], [row[n] for n in HIGH])
        if is_geographic and west > east:
            row["x"] = (row["sum_wrapped_x"] / row["size"] + 180) % 360 - 180
    return clusters


def _get_bounding_box(bounds: pd.DataFrame, is_geographic: bool) -> Box:
    low, high = bounds[LOW].min().to_numpy(), bounds[HIGH].max().to_numpy()
    west, east, width = map(float, get_longitude_range(low, high))
    if is_geographic and west > east and width < 300:  # center the map on the Pacific
        return Box(west, east + 360, low[1], high[1]).pad(0.03)
    return Box(low[0], high[0], low[1], high[1]).pad(0.03)


def _add_markers(data: PlotData, rows: PlotRows, allow_close_up: bool) -> None:
    table, box = rows.collect_points(), data.boxes[0]
    table_segments, points = decode_segments(table["positions"].combine_chunks(), POINT_DTYPE)
    markers = pd.DataFrame(points).assign(
        cluster=table_segments.repeat(table["cluster"].to_numpy())
    )
    if data.is_geographic:
        markers["x"] += 360 * (markers["x"] < box.left)
    data.markers = markers.sort_values(list(markers), ignore_index=True)
    positions = markers[["x", "y"]].drop_duplicates().to_numpy()
    if allow_close_up and len(positions) >= _MIN_CLOSE_UP_ROWS:
        dense_box = find_dense_box(positions, np.ones(len(positions)), box, np.zeros(2))
        data.boxes += [dense_box] if dense_box else []


def _add_rasters(data: PlotData, rows: PlotRows, allow_close_up: bool) -> None:
    raster = rasterize(rows.aggregate_pixels, data.boxes[0], data.row_count, data.is_geographic)
    data.rasters = [raster]
    if allow_close_up and (
        close_up := rasterize_close_up(rows.aggregate_pixels, raster, data.is_geographic)
    ):
        # Above a close-up the overview is drawn small, where single pixels would be invisible.
        data.rasters = [raster.downsample(4), close_up]
        data.boxes.append(close_up.box)
