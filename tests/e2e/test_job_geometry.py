"""Geospatial and LiDAR formats, read back with other programs."""

import json
import sys
from pathlib import Path

import duckdb
import geopandas as gpd
import laspy
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely

from tests.job_runs import CLUSTERS, POINTS, command, get_clusters  # noqa: F401
from tests.reading import read  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.usefixtures("spark")
FEET = "EPSG:2263"
# POINTS at 100 feet to the unit, in New York. 30 m is 98 feet.
GEO_FLAGS = "--eps 30m --min-samples 3"
SITES = gpd.GeoDataFrame(
    {"id": POINTS.id, "seen": "2024-01-02T03:04:05+01:00"},
    geometry=gpd.points_from_xy(1e6 + 100 * POINTS.x, 2e5 + 100 * POINTS.y),
    crs=FEET,
)


def query_duckdb(sql):
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=config) as connection:
        return connection.execute(sql).fetchall()


def assert_geoparquet(directory, expected):
    actual = gpd.read_parquet(directory).sort_values("id", ignore_index=True)
    assert get_clusters(actual) == CLUSTERS
    assert actual.crs.equals(expected.crs, ignore_axis_order=True)
    assert shapely.equals_exact(actual.geometry, expected.geometry, 1e-9).all()
    return actual


def test_geoparquet_keeps_its_crs_and_gives_a_geoparquet_summary(command):
    SITES.to_parquet("in.parquet", write_covering_bbox=True)
    command(f"cluster in.parquet out.parquet {GEO_FLAGS} --summary summary.parquet")
    assert_geoparquet("out.parquet", SITES)
    rows = query_duckdb(
        "SELECT st_astext(geometry), st_crs(geometry) FROM 'out.parquet/*.parquet' WHERE id = 0"
    )
    assert rows[0][0] == "POINT (1000000 200000)" and pyproj.CRS(rows[0][1]).equals(FEET)
    summary = gpd.read_parquet("summary.parquet")
    assert summary.crs.equals(FEET) and summary.area.tolist() == [1250, 3500]
    hulls = query_duckdb("SELECT st_astext(hull) FROM 'summary.parquet/*.parquet'")
    assert [text.split()[0] for (text,) in hulls] == ["MULTIPOLYGON"] * 2
    record = json.loads(Path("out.parquet/_run.json").read_text())
    assert record["eps"] == pytest.approx(98.425)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["V1", "V2", "NONE"])
def test_geoparquet_from_duckdb(command, version):
    SITES.to_parquet("in.parquet")
    columns = "7::UINTEGER AS count, TIMESTAMP_NS '2024-01-02' AS day, uuid() AS key"
    select = f"SELECT *, {columns} FROM 'in.parquet'"
    query_duckdb(f"COPY ({select}) TO 'duck.parquet' (GEOPARQUET_VERSION '{version}')")
    command(f"cluster duck.parquet out.parquet {GEO_FLAGS}")
    actual = assert_geoparquet("out.parquet", SITES)
    assert (actual["count"][0], actual.day[0]) == (7, pd.Timestamp("2024-01-02"))
    assert len(actual.key[0]) == 16


@pytest.mark.slow
def test_geoarrow_with_partitions_and_a_geojson_summary_in_wgs84(command):
    SITES.assign(part="a").to_parquet("in.parquet", geometry_encoding="geoarrow")
    command(f"cluster in.parquet out {GEO_FLAGS} --partition-by part --summary summary.geojson")
    assert_geoparquet("out", SITES)
    hull = gpd.read_file("summary.geojson").geometry[0]
    assert hull.hausdorff_distance(SITES[:3].to_crs(4326).union_all().convex_hull) < 1e-9


@pytest.mark.slow
def test_geojson_to_geoparquet_and_a_geopackage_summary(command):
    sites = SITES.to_crs(4326)
    Path("in.geojson").write_text(sites.to_json(drop_id=True))
    command(f"cluster in.geojson out.parquet {GEO_FLAGS}")
    assert assert_geoparquet("out.parquet", sites).seen[0] == SITES.seen[0]
    assert (
        json.loads(Path("out.parquet/_run.json").read_text())["settings"]["metric"] == "haversine"
    )
    assert query_duckdb("SELECT typeof(geometry) FROM 'out.parquet/*.parquet'")[0][0].startswith(
        "GEOMETRY"
    )
    # These hulls are points and lines.
    command("cluster in.geojson out.csv --eps 14m --min-samples 1 --summary summary.gpkg")
    summary = gpd.read_file("summary.gpkg")
    assert set(summary.geom_type) == {"MultiPolygon"} and summary.is_valid.all()
    assert (
        summary.crs.equals(4326)
        and gpd.list_layers("summary.gpkg").geometry_type[0] == "MultiPolygon"
    )
    assert all(summary.intersects(point).any() for point in sites.geometry)


@pytest.mark.slow
def test_geopackage_layer(command):
    SITES.assign(day=pd.Timestamp("2024-01-02 03:04")).to_file("in.gpkg", layer="points")
    SITES.buffer(1).to_file("in.gpkg", layer="areas")
    assert "layer=NAME" in command(f"cluster in.gpkg out {GEO_FLAGS}", 2).error
    flags = f"{GEO_FLAGS} --input-option layer"
    assert "dbscan_graph" in command(f"cluster in.gpkg out {flags}=areas", 3).error
    command(f"cluster in.gpkg out {flags}=points")
    assert assert_geoparquet("out", SITES).fid.tolist() == list(range(1, 9))


@pytest.mark.slow
def test_crs_option_supplies_a_missing_crs_and_never_replaces_one(command):
    SITES.to_wkt().to_csv("in.csv")
    assert "--crs" in command(f"cluster in.csv out.csv --columns geometry {GEO_FLAGS}", 2).error
    command(f"cluster in.csv out.csv --columns geometry --crs 2263 {GEO_FLAGS}")
    assert get_clusters(pd.read_csv("out.csv")) == CLUSTERS
    # DuckDB writes no CRS for these, which means WGS 84.
    query_duckdb("COPY (SELECT id, geometry::GEOMETRY AS geometry FROM 'in.csv') TO 'duck.parquet'")
    command(f"cluster duck.parquet out --crs {FEET} {GEO_FLAGS}")
    assert_geoparquet("out", SITES)
    SITES.to_crs(4326).to_parquet("in.parquet")
    error = command(f"cluster in.parquet other --crs {FEET} {GEO_FLAGS}", 2).error
    assert "does not reproject" in error


def test_files_in_different_systems_are_rejected(command):
    Path("in").mkdir()
    SITES.to_parquet("in/a.parquet")
    SITES.to_crs(4326).to_parquet("in/b.parquet")
    assert "reproject the files" in command(f"cluster in out {GEO_FLAGS}", 3).error


@pytest.mark.parametrize(("name", "module"), [("in.gpkg", "pyogrio"), ("in.laz", "laspy")])
def test_missing_extra_gives_the_install_command(command, monkeypatch, name, module):
    Path(name).touch()
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {module}" in command(f"cluster {name} out --eps 1", 2).error


def write_las(path, points, point_format=6):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.full(3, 0.01), np.array([1e6, 2e5, 0])
    header.system_identifier = "survey 7"
    header.add_crs(pyproj.CRS(FEET))
    header.add_extra_dims(
        [laspy.ExtraBytesParams("id", "u4"), laspy.ExtraBytesParams("normal", "3f4")]
    )
    las = laspy.LasData(header)
    las.x, las.y, las.z = 1e6 + 100 * points.x.values, 2e5 + 100 * points.y.values, points.id.values
    las.id, las.intensity = points.id.values, 60_000 + points.id.values
    las.classification = np.where(points.id == 7, 2, 1)
    if header.version.minor == 4:
        las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("owner", 1, record_data=b"note")])
    las.write(path)
    return laspy.read(path)


def test_laz_keeps_its_header_order_and_attributes(command):
    source = write_las("in.laz", POINTS[::-1])
    command(f"cluster in.laz out.laz {GEO_FLAGS}")
    actual = laspy.read("out.laz")
    assert actual.cluster.tolist() == CLUSTERS[::-1] and actual.header.are_points_compressed
    for name in source.points.array.dtype.names:
        np.testing.assert_array_equal(actual.points.array[name], source.points.array[name])
    for name in ("scales", "offsets", "mins", "maxs", "system_identifier", "creation_date"):
        np.testing.assert_array_equal(getattr(actual.header, name), getattr(source.header, name))
    assert actual.header.parse_crs().equals(FEET) and actual.evlrs[0].record_data == b"note"
    assert "--cluster-col" in command(f"cluster out.laz again.laz {GEO_FLAGS}", 2).error


@pytest.mark.slow
def test_tiles_are_clustered_across_edges(command):
    Path("tiles/east").mkdir(parents=True)
    write_las("tiles/a.laz", POINTS[:4])
    write_las("tiles/east/b.las", POINTS[4:7], point_format=1)
    write_las("tiles/ground.las", POINTS[7:])
    Path("tiles/a.lax").write_text("an index")
    command(f"cluster tiles out.las {GEO_FLAGS} --where 'classification != 2'")
    tiles = [laspy.read(f"out.las/{name}.las") for name in ("a", "east/b", "ground")]
    assert [tile.cluster.tolist() for tile in tiles] == [CLUSTERS[:4], CLUSTERS[4:7], []]
    command(f"cluster tiles out.parquet {GEO_FLAGS}")
    table = pq.read_table("out.parquet").to_pandas().sort_values("id")
    assert get_clusters(table) == CLUSTERS and (table.intensity == 60_000 + table.id).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in.las", "in.laz"])
def test_truncated_point_cloud_is_bad_data(command, name):
    write_las(name, POINTS, point_format=1)
    Path(name).write_bytes(Path(name).read_bytes()[:-58])
    assert name in command(f"cluster {name} out --eps 1", 3).error


@pytest.mark.slow
def test_kitti_scans_are_grouped_by_path(command):
    Path("scans").mkdir()
    records = np.column_stack([POINTS.x, POINTS.y, np.zeros((8, 2))]).astype("<f4")
    for name in ("000000", "000001"):
        records.tofile(f"scans/{name}.bin")
    command("cluster scans out.npy --eps 1 --min-samples 3 --with scan=_path --by scan")
    labels = np.load("out.npy")
    assert pd.factorize(labels)[0].tolist() == [0, 0, 0, 1, 1, 1, 1, 2, 3, 3, 3, 4, 4, 4, 4, 2]
    Path("short.bin").write_bytes(records.tobytes()[:-4])
    assert "fields=" in command("cluster short.bin out --eps 1", 3).error


@pytest.mark.slow
def test_replaced_geometry_keeps_its_crs(command):
    SITES.to_parquet("in.parquet")
    command(f"cluster in.parquet out {GEO_FLAGS} --with 'geometry=if(id < 0, null, geometry)'")
    assert_geoparquet("out", SITES)


@pytest.mark.slow
def test_las_output_writes_or_rejects_derived_columns(command):
    source = write_las("in.las", POINTS)
    flags = "--with 'high=z>3' --with half=intensity*0.5 --with z=z*0.5 --with scan=_path --by scan"
    result = command(f"cluster in.las out.las {GEO_FLAGS} {flags}")
    assert "--with z is used for clustering only" in result.log
    actual = laspy.read("out.las")
    assert actual.high.tolist() == [0] * 4 + [1] * 4 and (actual.half == source.intensity / 2).all()
    assert (actual.Z == source.Z).all() and len(set(actual.cluster)) == 3
    for definition in ("classification=6", "scan=_path"):
        assert ".parquet" in command(f"cluster in.las a.las --eps 1 --with {definition}", 2).error


@pytest.mark.parametrize(
    ("member", "properties", "expected"),
    [
        ({"id": 107}, {}, {"id": [107]}),
        ({"id": 0}, {}, {"id": [0]}),
        ({"id": "a"}, {}, {"id": ["a"]}),
        ({"id": 107}, {"id": "a"}, {"feature_id": [107], "id": ["a"]}),
        ({}, {"id": 5}, {"id": [5]}),
        ({}, {}, {}),
    ],
)
@pytest.mark.slow
def test_geojson_feature_ids(read, member, properties, expected):
    point = {"type": "Point", "coordinates": [8, 50]}
    feature = {"type": "Feature", **member, "properties": properties, "geometry": point}
    content = json.dumps({"type": "FeatureCollection", "features": [feature]})

    def collect_properties(frame):
        return frame.toArrow().drop_columns("geometry").to_pydict().items()

    assert dict(read(content, "in.geojson", collect_properties, columns="geometry")) == expected


@pytest.mark.slow
def test_hull_has_the_easting_first(command):
    pd.DataFrame({"northing": SITES.geometry.y, "easting": SITES.geometry.x}).to_parquet("a.pq")
    command(f"cluster a.pq out --columns northing,easting --crs {FEET} {GEO_FLAGS} --summary s.pq")
    assert gpd.read_parquet("s.pq").total_bounds.tolist() == [1e6, 2e5, 1_001_140, 201_050]


@pytest.mark.slow
def test_tiles_may_have_different_types_of_a_dimension(command):
    Path("tiles").mkdir()
    for data_type, value in (("f4", 1.5), ("u2", 60_000)):
        las = write_las(path := f"tiles/{data_type}.las", POINTS[:1])
        las.add_extra_dim(laspy.ExtraBytesParams("amplitude", data_type))
        las.amplitude = [value]
        las.write(path)
    command(f"cluster tiles out {GEO_FLAGS}")
    assert sorted(pq.read_table("out")["amplitude"].to_pylist()) == [1.5, 60_000]


@pytest.mark.slow
def test_wkt_becomes_geoparquet(command):
    error = command("cluster in.csv out.geoparquet --columns x,y --eps 1", 2).error
    advice = error.partition("as in ")[2]
    command(f"cluster in.csv xy.geoparquet {advice} --metric euclidean --eps 1")
    assert sorted(gpd.read_parquet("xy.geoparquet").geometry.x) == sorted(POINTS.x)
    SITES.to_wkt().to_csv("in.csv", index=False)
    command(f"cluster in.csv out.geoparquet --columns geometry --crs {FEET} {GEO_FLAGS}")
    actual = gpd.read_parquet("out.geoparquet")
    assert actual.crs.equals(FEET) and actual.union_all().equals(SITES.union_all())
