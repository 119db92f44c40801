"""Plot a clustering."""

import math
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dbscan_spark.errors import ParameterError
from dbscan_spark.explore.plotting.plot_data import PlotData, collect_plot_data
from dbscan_spark.explore.plotting.raster import Box, Raster
from dbscan_spark.explore.plotting.style import (
    TEXT_COLOR,
    StyledFigure,
    apply_style,
    create_figure,
    get_figure_format,
)
from dbscan_spark.explore.source import read_source

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NOISE_COLOR = "#70757c"
LARGEST_CLUSTER_COLORS = [
    *("#1f6fc4", "#f07f13", "#2a9d3a", "#d62728", "#8a55c4"),
    *("#8c564b", "#e35fb4", "#a8a800", "#0fb0c4", "#1d2f7a"),
]
_SHARED_COLORS = [
    *("#5fa2e8", "#f5a952", "#6cc46a", "#f2706d", "#b48ce0", "#c08a6a"),
    *("#f08fcb", "#c9c23a", "#3fc9b0", "#7a80e8", "#e8c000"),
]


def plot_clusters(
    labelled: Any,
    columns: str | Sequence[str] | None = None,
    path: str | PathLike[str] | None = None,
    *,
    labels: Any = None,
    metric: str | None = None,
    extent: Sequence[float] | None = None,
    cluster_col: str = "cluster",
    point_type_col: str | None = "point_type",
) -> StyledFigure:
    """Plot a clustering: up to 5,000 rows as markers, and more as a raster of all of them.

    Args:
        labelled: A result of `dbscan` or `hdbscan`; a pandas, polars or Arrow table with the same
            columns; or, with `labels`, points in memory.
        columns: The coordinate columns, or one array or Vector column. Optional with `labels`.
        path: A .png, .svg, .pdf or .jpg file on the driver to save the figure to.
        labels: In memory, the result of `dbscan_array` or `hdbscan_array`, or one label a row.
        metric: The distance metric; None means "euclidean". "haversine" draws a map.
        extent: The axis limits (left, right, bottom, top). On a map these are (west, east, south,
            north), and west > east crosses 180 degrees. None shows all rows, with a close-up if
            most of them lie in a small region.
        cluster_col: The column of cluster ids.
        point_type_col: The column of point types. With None, or for a result of `hdbscan`, every
            row of a cluster is core.

    Returns:
        A matplotlib figure.
    """
    if path is not None:
        get_figure_format(path)
    box = None if extent is None else _parse_extent(extent, metric == "haversine")
    source = read_source(
        labelled,
        columns,
        labels,
        metric=metric,
        cluster_col=cluster_col,
        point_type_col=point_type_col,
    )
    return draw_plot(collect_plot_data(source, box)).save(path)


@apply_style()
def draw_plot(data: PlotData) -> StyledFigure:
    """Draw one panel for each of `data.boxes`."""
    aspects = [box.get_aspect(data.is_geographic) for box in data.boxes]
    heights = [min(8.2 * aspect, 6.2) for aspect in aspects]
    if len(heights) > 1:
        heights[0] = min(heights[0], 3)  # the close-up gets most of the figure
    figure = create_figure(9, sum(heights) + 0.8 * len(heights) + 0.3)
    panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    cluster_count = sum(data.size_counts.values())
    titles = [
        f"{_format_count(cluster_count, 'cluster')} in {_format_count(data.row_count, 'row')}",
        "Close-up of where most rows lie",
    ]
    x_label, y_label = map(_sanitize_label, data.axis_labels)
    for index, (axes, box) in enumerate(zip(panels, data.boxes, strict=True)):
        axes.set(xlim=box[:2], ylim=box[2:], xlabel=x_label, ylabel=y_label)
        axes.set(title=titles[index], box_aspect=aspects[index])
        if data.is_geographic and box.right > 180:
            axes.xaxis.set_major_formatter(_format_longitude)
        if data.markers is not None:
            _draw_markers(axes, data.markers, data)
        elif data.rasters:
            _draw_raster(axes, data.rasters[index], data)
    for left, right, bottom, top in data.boxes[1:]:
        x, y = [left, right, right, left, left], [bottom, bottom, top, top, bottom]
        panels[0].plot(x, y, color=TEXT_COLOR, lw=0.8)
    if data.row_count:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _parse_extent(extent: Sequence[float], is_geographic: bool) -> Box:
    message = (
        "extent must be 4 finite numbers (left, right, bottom, top) with left < right and "
        f"bottom < top, got {extent!r}"
    )
    try:
        box = Box(*map(float, extent))
    except TypeError, ValueError:
        raise ParameterError(message) from None
    if is_geographic and box.left > box.right:
        box = box._replace(right=box.right + 360)
    if not (np.isfinite(box).all() and (box.size > 0).all()):
        raise ParameterError(message)
    return box


def _get_colors(clusters: np.ndarray, data: PlotData) -> np.ndarray:
    """Return an RGB color in [0, 1] for each cluster id."""
    colors = (*LARGEST_CLUSTER_COLORS, *_SHARED_COLORS, _NOISE_COLOR)
    indexes = len(LARGEST_CLUSTER_COLORS) + clusters % len(_SHARED_COLORS)
    indexes[clusters < 0] = -1
    for rank, row in enumerate(data.largest_clusters):
        indexes[clusters == row["cluster"]] = rank
    return np.array([list(bytes.fromhex(color[1:])) for color in colors])[indexes] / 255


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_longitude(degrees: float, _: object) -> str:
    return f"{math.remainder(degrees, 360):.10g}".replace("-", "\N{MINUS SIGN}")


def _sanitize_label(name: str) -> str:
    """Replace control characters, which are invalid in SVG, and truncate to 60 characters."""
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= 60 else f"{name[:59]}…"


def _draw_markers(axes: Axes, markers: pd.DataFrame, data: PlotData) -> None:
    size = float(np.clip(9000 / len(markers), 7, 70))
    width = 0.5 + size / 80
    noise, core = markers[markers["cluster"] < 0], markers[markers["is_core"]]
    border = markers[~markers["is_core"] & (markers["cluster"] >= 0)]
    fills, edges = (_get_colors(rows["cluster"].to_numpy(), data) for rows in (core, border))
    axes.scatter(noise["x"], noise["y"], size, _NOISE_COLOR, marker="x", linewidths=width)
    axes.scatter(core["x"], core["y"], size, fills, linewidths=0)
    axes.scatter(border["x"], border["y"], size, "white", edgecolors=list(edges), linewidths=width)
    axes.scatter([], [], 36, TEXT_COLOR, linewidths=0, label=f"core ({len(core):,})")
    axes.scatter([], [], 30, "white", edgecolors=TEXT_COLOR, label=f"border ({len(border):,})")
    axes.scatter([], [], 30, _NOISE_COLOR, marker="x", label=f"noise ({len(noise):,})")


def _draw_raster(axes: Axes, raster: Raster, data: PlotData) -> None:
    is_filled = raster.counts > 0
    density = np.log(np.maximum(raster.counts, 1))
    saturation = np.quantile(density[is_filled], 0.99) if is_filled.any() else 0
    density = np.minimum(density / max(saturation, 1), 1)
    # Sparse noise must be visible, and dense noise must not hide the clusters.
    noise_opacity = 0.55 - 0.4 * is_filled.mean() + 0.3 * density
    opacity = np.where(raster.clusters < 0, noise_opacity, 0.8 + 0.2 * density) * is_filled
    image = 1 - (1 - _get_colors(raster.clusters, data)) * opacity[..., None]
    axes.imshow(image, origin="lower", extent=raster.box, aspect="auto")
    axes.scatter(
        [], [], 36, LARGEST_CLUSTER_COLORS[0], marker="s", label="a colour for each cluster"
    )
    axes.scatter([], [], 36, _NOISE_COLOR, marker="s", alpha=0.5, label="noise")
    axes.scatter([], [], 36, TEXT_COLOR, marker="s", label="darker: more rows")
