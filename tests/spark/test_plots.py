"""`plot_clusters` and the report."""

import re
import shutil
import subprocess
import sys
from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import dbscan_spark
from dbscan_spark import ParameterError, RunLog, plot_clusters, summarize
from dbscan_spark.explore.labelled import read_labelled
from dbscan_spark.explore.overview import summarize_with_plot_data
from dbscan_spark.explore.plotting.plot_data import collect_plot_data
from dbscan_spark.explore.source import read_source
from dbscan_spark.job.report import write_report

XY = ["x0", "x1"]


@pytest.fixture
def make_labelled(make_frame):
    def build_frame(points, cluster, core=True, **columns):
        point_types = np.where(np.less(cluster, 0), "noise", np.where(core, "core", "border"))
        return make_frame(
            np.array(points, float), cluster=cluster, point_type=point_types, **columns
        )

    return build_frame


def collect_data(df, columns, metric="euclidean"):
    names = {"cluster_col": "cluster", "point_type_col": "point_type"}
    return collect_plot_data(read_labelled(df, columns, metric=metric, **names))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.texts = path.read_text(encoding="utf-8"), set(), []
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


def test_core_border_and_noise_have_different_markers(make_labelled, tmp_path):
    df = make_labelled([(0, 0), (0, 1), (5, 5), (9, 1)], [0, 0, 1, -1], [True, False, True, False])
    figure = plot_clusters(df, XY, tmp_path / "clusters.png")
    noise, core, border = figure.axes[0].collections[:3]
    assert noise.get_offsets().tolist() == [[9, 1]]
    assert core.get_offsets().tolist() == [[0, 0], [5, 5]]
    assert border.get_offsets().tolist() == [[0, 1]]
    first, second = core.get_facecolors().tolist()
    assert border.get_edgecolors().tolist() == [first] != [second]
    assert (tmp_path / "clusters.png").read_bytes().startswith(b"\x89PNG")


def test_raster_counts_every_row_and_outlier_adds_close_up(make_labelled):
    points = np.random.default_rng(0).uniform(0, 1, (6000, 2))
    points[0] = 500
    cluster = np.where(points[:, 0] > 1, -1, points[:, 0] > 0.75)
    data = collect_data(make_labelled(points, cluster), XY)
    overview, close_up = data.rasters
    assert data.markers is None
    assert overview.counts.sum() == 6000
    assert overview.counts[-20:, -20:].sum() == 1
    assert close_up.box.size[0] < 10
    assert data.size_counts == dict.fromkeys(np.bincount(cluster[1:]).tolist(), 1)
    columns = [np.nonzero(close_up.clusters == label)[1] for label in (0, 1)]
    assert columns[0].max() <= columns[1].min()


@pytest.mark.parametrize("cluster_count", [30, pytest.param(300_000, marks=pytest.mark.slow)])
def test_one_pass_gives_the_summary_and_the_plot_of_the_same_rows_in_memory(
    make_labelled, cluster_count
):
    rng, row_count = np.random.default_rng(3), cluster_count + 6000
    cluster = rng.permutation(np.append(np.arange(cluster_count), rng.integers(-1, 20, 6000)))
    points = rng.uniform(size=(row_count, 2))
    df = make_labelled(points, cluster, rng.random(row_count) < 0.7).repartition(3)
    options = {"metric": None, "cluster_col": "cluster", "point_type_col": "point_type"}

    source = read_labelled(df, XY, **options)
    summary, actual = summarize_with_plot_data(source, None, None, "cluster")

    table = df.toArrow()
    measures, expected_summary = summary.toArrow().to_pandas(), summarize(table, XY)
    pd.testing.assert_frame_equal(measures, expected_summary, check_dtype=False)
    expected = collect_plot_data(read_source(table, XY, None, **options))
    for name in ("row_count", "core_count", "noise_count", "size_counts", "boxes"):
        assert getattr(actual, name) == getattr(expected, name)
    for row, expected_row in zip(actual.largest_clusters, expected.largest_clusters, strict=True):
        for name in ("cluster", "size", "core_count", "x", "y"):
            assert row[name] == pytest.approx(expected_row[name])
    np.testing.assert_array_equal(actual.rasters[0].counts, expected.rasters[0].counts)
    np.testing.assert_array_equal(actual.rasters[0].clusters, expected.rasters[0].clusters)


def test_map_is_contiguous_across_180_degrees(make_labelled):
    data = collect_data(make_labelled([(0, 179), (1, -178)], [0, 0]), XY, "haversine")
    assert data.markers["x"].tolist() == [179, 182]
    assert [row["x"] for row in data.largest_clusters] == [-179.5]


@pytest.mark.parametrize("dimensions", [3, 12])
def test_projection_keeps_the_separating_axis(make_labelled, dimensions):
    points = np.random.default_rng(1).normal(size=(40, dimensions))
    points[20:, -1] += 100
    df = make_labelled(points, [0] * 20 + [1] * 20)
    markers = collect_data(df, df.columns[1:-2]).markers
    assert markers.groupby("cluster")["x"].mean().diff().iloc[1] == pytest.approx(100, abs=2)


def test_report_escapes_user_strings(make_labelled, tmp_path):
    text = "<b>{0}</b> $\\nope$ `'\"&\x01"
    df = make_labelled([(0, 0), (0, 1), (0, 2)], [0, 0, 0], key=[text] * 3)
    df = df.toDF("id", text, "y", "cluster", "point_type", f"{text}!")
    log = RunLog(seconds={"merge": 1.25}, tile_rows=[1, 3])
    path = tmp_path / "run.html"
    write_report(df, [text, "y"], path, by=f"{text}!", log=log, settings={"in": text}, title=text)

    page = Page(path)
    assert "b" not in page.tags
    assert page.texts.count(text) == 4  # title, heading, key and setting
    assert {f"{text}!", f"mean {text}", "merge"} <= set(page.texts)
    assert "One cluster holds 100.0% of the rows" in page.source
    assert "1.50 times the mean" in page.source
    images = re.findall(r'src="([^"]*)"', page.source)
    assert all(source.startswith("data:") for source in images)
    svg = ElementTree.fromstring(b64decode(images[0].split(",")[1]))
    assert text[:-1] in "".join(svg.itertext())


def test_report_explains_empty_result(make_labelled, tmp_path):
    df, path = make_labelled([[0], [5]], [-1, -1]), tmp_path / "run.html"
    write_report(df, "x0", path, log=RunLog(tile_rows=[2]))
    assert "One tile of 2 rows." in Page(path).texts
    assert "100.0% of the rows are noise. Try a larger eps" in Page(path).source
    write_report(df.selectExpr("x0", "bigint(NULL) AS cluster", "point_type"), "x0", path)
    assert {"There are no valid rows to cluster.", "invalid"} <= set(Page(path).texts)


def test_unknown_format_starts_no_job(make_labelled, no_spark_job):
    df = make_labelled([(0, 0)], [0])
    with no_spark_job(), pytest.raises(ParameterError, match=r"\.png"):
        plot_clusters(df, XY, "clusters.txt")


@pytest.mark.parametrize("row_count", [1000, 8000])
def test_close_up_shows_the_dominant_city(make_labelled, row_count):
    rng = np.random.default_rng(2)
    points = rng.normal((39.9, 116.4), 0.05, (row_count, 2))
    points[::4] = rng.uniform((-50, -170), (60, 170), (row_count // 4, 2))
    df = make_labelled(points, np.where(np.arange(row_count) % 4, 0, -1))
    overview, close_up = plot_clusters(df, XY, metric="haversine").axes
    assert np.ptp(overview.get_xlim()) > 300
    assert close_up.get_xlim() == pytest.approx((116.2, 116.6), abs=0.1)
    assert close_up.get_ylim() == pytest.approx((39.7, 40.1), abs=0.1)


def test_extent_sets_the_axis_limits(make_labelled):
    points = np.repeat([(0, 179.5), (0, -179.5), (0, 0)], 2000, axis=0)
    df = make_labelled(points, np.repeat([0, 1, 2], 2000))
    (axes,) = plot_clusters(df, XY, metric="haversine", extent=(179, -179, -1, 1)).axes
    assert (*axes.get_xlim(), *axes.get_ylim()) == (179, 181, -1, 1)
    pixels = axes.images[0].get_array()
    columns = np.nonzero((pixels < 1).any(axis=2))[1]
    assert columns / pixels.shape[1] == pytest.approx([0.25, 0.75], abs=0.01)


@pytest.mark.parametrize("extent", [(0, 1, 0), (1, 0, 0, 1), (0, np.inf, 0, 1), "auto", 3])
def test_invalid_extent_starts_no_job(make_labelled, no_spark_job, extent):
    df = make_labelled([(0, 0)], [0])
    with no_spark_job(), pytest.raises(ParameterError, match="extent"):
        plot_clusters(df, XY, extent=extent)


@pytest.mark.slow
def test_report_template_loads_from_a_zip(tmp_path):
    root = Path(dbscan_spark.__file__).parents[1]
    archive = shutil.make_archive(tmp_path / "package", "zip", root, "dbscan_spark")
    script = f"""
import sys
sys.path.insert(0, {archive!r})
from dbscan_spark.explore.plotting.plot_data import Box, PlotData
from dbscan_spark.job import report
assert report.__file__.startswith(sys.path[0])
data = PlotData(("x", "y"), [], False, 0, 0, 0, 0, {{}}, [], [Box(0, 1, 0, 1)])
report.write_report_page(data, "run.html", log=None, settings=None)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert "There are no valid rows to cluster." in Page(tmp_path / "run.html").texts
