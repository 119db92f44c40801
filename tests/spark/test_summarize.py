import json

import numpy as np
import pandas as pd
import pytest
import shapely
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from dbscan_spark import DataError, ParameterError, dbscan_array, summarize
from dbscan_spark.explore.geojson import write_geojson
from dbscan_spark.metrics import EARTH_RADIUS_M
from tests.shapes import make_clumps, make_globe_points

XY = ["x0", "x1"]


def make_labels(cluster, core=True):
    point_types = np.where(np.less(cluster, 0), "noise", np.where(core, "core", "border"))
    return {"cluster": cluster, "point_type": point_types}


def collect_table(df):
    return pd.DataFrame(df.collect(), columns=df.columns)


@pytest.mark.slow
def test_summary_in_memory_equals_that_on_spark(make_frame):
    points = make_globe_points(np.random.default_rng(0), 500, 100, (60, 180))
    cluster, core = dbscan_array(points, eps=20, metric="haversine")
    df = make_frame(points, w=np.arange(500) % 3, size=cluster % 2, **make_labels(cluster, core))
    options = {"metric": "haversine", "weight": "w", "by": "size", "time": "id"}
    expected = collect_table(summarize(df, XY, **options))
    actual = summarize(collect_table(df), XY, **options)
    assert len(expected) > 1
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_every_column_matches_pandas(make_frame):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 7, 4000)
    ring = 100 + np.column_stack([np.cos(angles), np.sin(angles)])  # every row is a hull vertex
    line, duplicates = np.arange(200.0, 202, 0.125).repeat(2).reshape(-1, 2), np.full((9, 2), 300.1)
    points = np.vstack([make_clumps(rng, 600, 2), ring, line, duplicates])
    weight, shop = rng.uniform(0.5, 2, len(points)), np.where(points[:, 0] > 0, "a'b", None)
    cluster, core = dbscan_array(points, eps=0.5, weight=weight, by=points[:, 0] > 0)
    day = np.datetime64("2024-01-01") + rng.integers(999, size=len(points))
    rows = {"w": weight, "size": shop, "day": day, **make_labels(cluster, core)}
    df = make_frame(points, **rows).repartition(3)

    actual = collect_table(summarize(df, XY, weight="w", by="size", time="day"))

    assert list(actual.columns) == [
        *("cluster", "group_size", "size", "core_points", "weight", "centroid_x0", "centroid_x1"),
        *("min_x0", "min_x1", "max_x0", "max_x1", "radius", "nearest_x0", "nearest_x1"),
        *("first_time", "last_time", "duration", "hull"),
    ]
    assert actual["cluster"].tolist() == list(range(cluster.max() + 1))
    members = pd.DataFrame(points, columns=XY).assign(**rows).query("cluster >= 0")
    for row, (_, part) in zip(actual.itertuples(), members.groupby("cluster"), strict=True):
        center = np.average(part[XY], axis=0, weights=part["w"])
        distance = cdist([center], part[XY])[0]
        assert ("" if pd.isna(row.group_size) else row.group_size) == part["size"].fillna("").iloc[
            0
        ]
        assert (row.size, row.core_points) == (len(part), (part["point_type"] == "core").sum())
        assert (row.weight, row.radius) == pytest.approx((part["w"].sum(), distance.max()))
        assert (row.centroid_x0, row.centroid_x1) == pytest.approx(tuple(center))
        assert [row.min_x0, row.min_x1, row.max_x0, row.max_x1] == [
            *part[XY].min(),
            *part[XY].max(),
        ]
        assert [row.nearest_x0, row.nearest_x1] == part[XY].iloc[distance.argmin()].tolist()
        assert (row.first_time, row.last_time) == (
            part["day"].min().date(),
            part["day"].max().date(),
        )
        assert row.duration == (part["day"].max() - part["day"].min()).total_seconds()
        assert shapely.from_wkt(row.hull).equals(
            shapely.MultiPoint(part[XY].to_numpy()).convex_hull
        )


@pytest.mark.parametrize(("metric", "dimensions"), [("manhattan", 3), ("cosine", 12)])
@pytest.mark.slow
def test_array_column_gives_arrays(make_frame, tmp_path, metric, dimensions):
    points = np.random.default_rng(1).normal(1, 1, (60, dimensions))
    cluster = np.arange(60) % 4 - 1
    df = make_frame(points[:, :1], v=list(points), **make_labels(cluster))
    result = summarize(df, "v", metric=metric, scratch=tmp_path / "scratch")
    rows = result.collect()
    assert [row.cluster for row in rows] == [0, 1, 2]
    for row in rows:
        part = points[cluster == row.cluster]
        center = part.mean(axis=0)
        if metric == "cosine":
            center = (part / np.linalg.norm(part, axis=1, keepdims=True)).mean(axis=0)
            center /= np.linalg.norm(center)
        distance = cdist([center], part, metric.replace("manhattan", "cityblock"))[0]
        assert row.centroid == pytest.approx(center.tolist())
        assert (row["min"], row["max"]) == (part.min(axis=0).tolist(), part.max(axis=0).tolist())
        assert row.radius == pytest.approx(distance.max())
        assert row.nearest == part[distance.argmin()].tolist()
    with pytest.raises(ParameterError, match="hull"):
        write_geojson(result, tmp_path / "summary.geojson")


@pytest.mark.slow
def test_geographic_clusters_across_180_degrees_and_at_the_poles(make_frame, tmp_path):
    centers = [(48, 11), (-17, 180), (90, 0), (-90, 0), (89.88, 180), (-89.88, 40)]
    rng = np.random.default_rng(2)
    parts = [make_globe_points(rng, 150, 1000, center) for center in centers]
    parts += [np.array([[10.0, -180.0]]), np.array([[90.0, 0], [89.9, 0], [89.9, 90]])]
    cluster = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    df = make_frame(np.vstack(parts), **make_labels(cluster))
    path = tmp_path / "summary.geojson"
    write_geojson(summarize(df, XY, metric="haversine"), path)

    features = json.loads(path.read_text(encoding="utf-8"))["features"]
    for feature, part in zip(features, parts, strict=True):
        row, hull = feature["properties"], shapely.geometry.shape(feature["geometry"])
        lat, lon = np.radians(part).T
        x, y, z = np.mean([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], 1)
        centers = [(np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x))]
        centers.append(np.radians([row["centroid_x0"], row["centroid_x1"]]))
        assert EARTH_RADIUS_M * haversine_distances(centers)[0, 1] < 0.001
        distance = EARTH_RADIUS_M * haversine_distances(centers[:1], np.radians(part))[0]
        assert row["radius"] == pytest.approx(distance.max(), abs=0.001)
        assert [row["nearest_x0"], row["nearest_x1"]] == part[distance.argmin()].tolist()

        assert hull.is_valid and shapely.box(-180, -90, 180, 90).covers(hull)
        assert shapely.distance(hull, shapely.points(part[:, ::-1])).max() < 1e-4
        assert hull.bounds[3] - hull.bounds[1] < 0.5
        for polygon in shapely.get_parts(hull) if hull.area else []:
            assert polygon.exterior.is_ccw

    fiji, hull = features[1]["properties"], shapely.geometry.shape(features[1]["geometry"])
    assert 179 < fiji["min_x1"] < 180 and -180 < fiji["max_x1"] < -179
    assert hull.geom_type == "MultiPolygon" and hull.area < 0.1


def test_cluster_ids_may_take_all_64_bits(make_frame):
    cluster = np.array([2**63 - 1, 5, 2**61, 5, 2**63 - 1, -1])
    rows = summarize(make_frame(np.arange(6.0)[:, None], **make_labels(cluster)), "x0").collect()
    assert [(row.cluster, row.max_x0) for row in rows] == [(5, 3), (2**61, 2), (2**63 - 1, 4)]


def test_all_noise_gives_empty_summary(make_frame):
    result = summarize(make_frame(np.eye(2), **make_labels([-1, -1])), XY)
    assert result.collect() == [] and "hull" in result.columns


def test_options_of_another_run_are_rejected(make_frame):
    df = make_frame(np.array([[0.0], [1]]), other=[1, np.nan], **make_labels([0, 0]))
    with pytest.raises(ParameterError, match="spans several values of id"):
        summarize(df, "x0", by="id")
    with pytest.raises(DataError, match="1 labelled row has"):
        summarize(df, "other")
    with pytest.raises(ParameterError, match="cluster_col"):
        summarize(df.drop("cluster"), "x0")


@pytest.mark.slow
def test_partitioning_does_not_change_the_summary(make_frame):
    square = np.array([(x, y) for x in range(4) for y in range(4)]) * 0.1  # four tie for nearest
    points = np.vstack([square, square * 1e200, square * 1e-200])
    df = make_frame(points, **make_labels(np.repeat([0, 1, 2], 16)))
    first, second = (
        collect_table(summarize(rows, XY))
        for rows in (df, df.repartition(3).sortWithinPartitions("x1"))
    )
    pd.testing.assert_frame_equal(first, second, rtol=1e-12, atol=0)
    assert first["nearest_x0"].tolist() == first["nearest_x1"].tolist() == points[5::16, 0].tolist()
    assert first["radius"].tolist() == pytest.approx(
        np.hypot(*points[15::16].T) / 2, abs=0, rel=1e-9
    )
    assert shapely.get_num_coordinates(shapely.from_wkt(first["hull"])).tolist() == [5, 5, 5]


def test_duration_of_large_integer_times_is_exact(make_frame):
    times = np.array([1, 4]) + 1_700_000_000_000_000_000
    df = make_frame(np.zeros((2, 1)), t=times, **make_labels([0, 0]))
    (row,) = summarize(df, "x0", metric=None, time="t").collect()
    assert (row.first_time, row.last_time, row.duration) == (*times.tolist(), 3)


@pytest.mark.slow
def test_clusters_too_many_to_broadcast(make_frame):
    cluster = np.arange(240_000) // 2
    points = np.column_stack([cluster + np.arange(240_000) % 2 / 2] * 9)
    df = make_frame(points[:, :1], v=list(points), **make_labels(cluster))
    summary = summarize(df, "v", metric="chebyshev")
    assert summary.where("size = 2 AND radius = 0.25 AND nearest[8] = cluster").count() == 120_000


@pytest.mark.parametrize("columns", [["lat", "lon"], ["lon", "lat"]])
def test_planar_hull_has_the_longitude_first(make_frame, tmp_path, columns):
    df = make_frame(np.array([[48.0, 11], [49, 11], [48, 12]]), **make_labels([0, 0, 0]))
    summary = summarize(df.withColumnsRenamed({"x0": "lat", "x1": "lon"}), columns)
    write_geojson(summary, tmp_path / "summary.geojson")
    (feature,) = json.loads((tmp_path / "summary.geojson").read_text())["features"]
    hull = shapely.geometry.shape(feature["geometry"])
    assert hull.equals(shapely.Polygon([(11, 48), (12, 48), (11, 49)])) and hull.exterior.is_ccw
    assert (feature["properties"]["min_lat"], feature["properties"]["max_lon"]) == (48, 12)
