"""Plot DBSCAN's counts against eps, and the k-distance curve."""

from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
lazy from matplotlib.ticker import LogLocator

from dbscan_spark.errors import ParameterError
from dbscan_spark.explore.plotting.style import StyledFigure, apply_style, create_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dbscan_spark.explore.eps.suggestion import Suggestion

_LINE_COLOR, _SUGGESTION_COLOR = "#2f6db5", "#d62728"
_ROW_SERIES = {
    "core_count": ("core", _LINE_COLOR),
    "noise_count": ("noise", "#70757c"),
    "largest_cluster_core_count": ("cores of the largest cluster", "#f07f13"),
}


@apply_style()
def plot_sweep(table: pd.DataFrame, path: str | PathLike[str] | None = None) -> StyledFigure:
    """Plot the number of clusters, and the core, noise and largest cluster's rows, against eps.

    Args:
        table: A result of `sweep_eps`.
        path: A .png, .svg, .pdf or .jpg file to save the figure to.

    Returns:
        A matplotlib figure.
    """
    names = ["eps", "cluster_count", *_ROW_SERIES]
    if not isinstance(table, pd.DataFrame) or not set(names) <= set(table.columns):
        raise ParameterError(f"table must be a result of sweep_eps, with the columns {names}")
    figure = create_figure(7, 5.5)
    cluster_axes, row_axes = figure.subplots(2)
    _draw_sweep(cluster_axes, row_axes, table, "eps")
    return figure.save(path)


@apply_style()
def draw_suggestion(suggestion: Suggestion) -> StyledFigure:
    """Draw the k-distance curve, then any sweep, with the suggested eps."""
    eps, is_finite = suggestion.eps, np.isfinite(suggestion.distances)
    distances = suggestion.distances[is_finite]
    eps_label = "eps (m)" if suggestion.metric == "haversine" else "eps"
    figure = create_figure(7, 4.2 if suggestion.sweep is None else 8.5)
    axes, *panels = figure.subplots(1 if suggestion.sweep is None else 3, squeeze=False)[:, 0]
    percentages = 100 * suggestion.core_shares[is_finite]
    axes.step([0, *percentages], [0, *distances], color=_LINE_COLOR, label="k-distance")
    axes.axhline(eps, color=_SUGGESTION_COLOR, lw=1, label=f"suggested eps: {eps:g}")
    top = min(max(distances[-1], eps) * 1.05, eps * 4)  # outliers would flatten the curve
    axes.set(xlim=(0, 100.5), ylim=(0, top), xlabel="core points (%)", ylabel=eps_label)
    axes.set_title(f"The eps that makes a point core, with min_samples {suggestion.min_samples}")
    axes.legend(loc="upper left")
    if suggestion.sweep is not None:
        _draw_sweep(panels[0], panels[1], suggestion.sweep, eps_label)
        for panel in panels:
            panel.axvline(eps, color=_SUGGESTION_COLOR, lw=1)
    return figure


def _draw_sweep(cluster_axes: Axes, row_axes: Axes, table: pd.DataFrame, eps_label: str) -> None:
    cluster_axes.plot(table["eps"], table["cluster_count"], ".-", color=_LINE_COLOR)
    cluster_axes.set_yscale("symlog", linthresh=1, linscale=0.3)
    top = 2 * max(table["cluster_count"].max(), 5)
    cluster_axes.set(ylim=(0, top), ylabel="clusters", title="Clusters at each eps")
    for name, (label, color) in _ROW_SERIES.items():
        row_axes.plot(table["eps"], table[name], ".-", color=color, label=label)
    row_axes.set(ylabel="rows", title="Rows at each eps")
    row_axes.legend()
    for axes in (cluster_axes, row_axes):
        axes.set(xscale="log", xlabel=eps_label)
        # The default labels of a logarithmic axis are math text, which the style disables.
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        if table["eps"].max() < 300 * table["eps"].min():
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:,.10g}")
