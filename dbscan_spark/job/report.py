"""A self-contained HTML report of a run, with no scripts and no external resources."""

import warnings
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from os import PathLike
from pathlib import Path

import jinja2
import numpy as np
from pyspark.sql import DataFrame

from dbscan_spark.explore.labelled import read_labelled
from dbscan_spark.explore.plotting.plot import LARGEST_CLUSTER_COLORS, draw_plot
from dbscan_spark.explore.plotting.plot_data import PlotData, collect_plot_data
from dbscan_spark.runlog import RunLog

_MAX_TILE_BARS = 60


def write_report(
    labelled: DataFrame,
    columns: str | Sequence[str],
    path: str | PathLike[str],
    *,
    metric: str | None = None,
    by: str | Sequence[str] | None = None,
    cluster_col: str = "cluster",
    point_type_col: str = "point_type",
    log: RunLog | None = None,
    settings: Mapping[str, object] | None = None,
    title: str | None = None,
) -> None:
    """Write an HTML page with the totals, the plot and the cluster sizes of a clustering.

    Args:
        labelled: A result of `dbscan` or `hdbscan`.
        columns: The coordinate columns, or one array or Vector column.
        path: The output file, on the driver.
        metric: The distance metric; None means "euclidean".
        by: The group columns, which are listed for the largest clusters.
        cluster_col: The column of cluster ids.
        point_type_col: The column of point types, which a result of `hdbscan` does not need.
        log: The log of the run. Adds tile balance and step times.
        settings: Names and values to list. They are not redacted, so omit secrets.
        title: The title of the page; None means "DBSCAN report" or "HDBSCAN report".
    """
    source = read_labelled(
        labelled,
        columns,
        metric=metric,
        by=by,
        cluster_col=cluster_col,
        point_type_col=point_type_col,
    )
    is_hdbscan = "core_distance" in labelled.columns and point_type_col not in labelled.columns
    data = collect_plot_data(source)
    write_report_page(data, path, log=log, settings=settings, title=title, is_hdbscan=is_hdbscan)


def write_report_page(
    data: PlotData,
    path: str | PathLike[str],
    *,
    log: RunLog | None,
    settings: Mapping[str, object] | None,
    title: str | None = None,
    is_hdbscan: bool = False,
) -> None:
    """Render `data` to `path`. `write_report` documents the other parameters."""
    log = log or RunLog()
    is_hdbscan |= "cluster_selection_method" in (settings or {})  # only that command sets it
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["percent"] = lambda count: _format_percent(count / data.row_count)
    template = files("dbscan_spark.job").joinpath("report.html.jinja").read_text(encoding="utf-8")
    tile_sizes = sorted(log.tile_rows, reverse=True)
    # Enough decimals to resolve a thousandth of the most detailed panel.
    decimals = 3 - int(np.floor(np.log10(data.boxes[-1].size.min())))
    page = environment.from_string(template).render(
        title=f"{'HDBSCAN' if is_hdbscan else 'DBSCAN'} report" if title is None else title,
        is_hdbscan=is_hdbscan,
        data=data,
        plot=_encode_plot(data) if data.row_count else None,
        colors=LARGEST_CLUSTER_COLORS,
        coordinate_format=f"%.{max(decimals, 0)}f" if -6 < decimals < 10 else "%.10g",
        size_histogram=_bin_sizes(data.size_counts),
        median_size=_get_median_size(data.size_counts),
        tile_sizes=tile_sizes,
        tile_bars=tile_sizes[:: len(tile_sizes) // _MAX_TILE_BARS + 1],
        step_seconds=log.seconds,
        settings={name: value for name, value in (settings or {}).items() if value is not None},
    )
    Path(path).write_text(page, encoding="utf-8", errors="replace")


def _encode_plot(data: PlotData) -> str:
    with warnings.catch_warnings():
        # The browser renders the text of an SVG with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return b64encode(draw_plot(data).encode("svg")).decode()


def _bin_sizes(size_counts: dict[int, int]) -> dict[int, int]:
    """Return the number of clusters with a size in [start, 2 * start), by power of two `start`."""
    counts: Counter[int] = Counter()
    for size, cluster_count in size_counts.items():
        counts[size.bit_length() - 1] += cluster_count
    return {2**e: counts[e] for e in range(min(counts, default=0), max(counts, default=-1) + 1)}


def _get_median_size(size_counts: dict[int, int]) -> int | None:
    if not size_counts:
        return None
    sizes, counts = list(size_counts), list(size_counts.values())
    return int(np.quantile(sizes, 0.5, weights=counts, method="inverted_cdf"))


def _format_percent(fraction: float) -> str:
    """Format with one decimal, without rounding to 0% or 100%."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < fraction < 1 else f"{fraction:.1%}"
