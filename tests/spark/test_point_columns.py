"""Point columns, coordinate reference systems and Column objects in the DataFrame functions."""

import struct

import numpy as np
import pyarrow as pa
import pyproj
import pytest
import shapely
from pyspark.sql import Window
from pyspark.sql import functions as F

from dbscan_spark import dbscan, dbscan_array, hdbscan, suggest_eps, summarize, sweep_eps
from dbscan_spark.errors import DataError, ParameterError
from dbscan_spark.execution import ExecutionConfig
from dbscan_spark.ml import DBSCAN, DBSCANModel
from dbscan_spark.spark.features.features import read_features
from dbscan_spark.spark.features.geometry import decode_points

# Steps of 28 m. With the axes swapped, or on a Mercator map, they would be 56 m.
LON_LAT = np.array([[8.0, 60.0], [8.0005, 60.0], [8.001, 60.0], [9.0, 55.0]])
EXPECTED = [0, 0, 0, -1]


@pytest.fixture
def make_points(spark):
    """Return a function from geometries to a DataFrame of `id` and the WKB `geom`."""

    def build_frame(geometries, crs=None):
        wkb = pa.array(shapely.to_wkb(geometries), pa.binary())
        df = spark.createDataFrame(pa.table({"id": np.arange(len(wkb)), "geom": wkb}))
        return df.withMetadata("geom", {"crs": crs}) if crs else df

    return build_frame


def project_points(crs):
    transformer = pyproj.Transformer.from_crs("OGC:CRS84", crs, always_xy=True)
    return shapely.points(*transformer.transform(*LON_LAT.T))


def collect_clusters(result):
    return [row.cluster for row in sorted(result.select("id", "cluster").collect())]


def test_every_serialization_of_a_point_is_decoded():
    point, missing = shapely.Point(1.5, -2), [np.nan, np.nan]
    with_srid = shapely.to_wkb(shapely.set_srid(point, 4326), include_srid=True)
    cases = {
        point.wkb: [1.5, -2],
        with_srid: [1.5, -2],
        shapely.to_wkb(shapely.Point(3, 4, 5), flavor="iso"): [3, 4],
        shapely.MultiPoint([(6, 7)]).wkb: [6, 7],
        shapely.Point().wkb: missing,
        shapely.LineString([(0, 0), (1, 1)]).wkb: missing,
        point.wkb[:-1]: missing,
        None: missing,
    }
    for extra in ({}, {struct.pack(">BIdd", 0, 1, 8, 9): [8, 9]}):
        values, expected = pa.array(list(cases | extra)), list((cases | extra).values())
        np.testing.assert_array_equal(decode_points(values), expected)
    sliced = pa.array([with_srid, point.wkb])[1:]
    np.testing.assert_array_equal(decode_points(sliced), [[1.5, -2]])
    texts = [
        " point(1.5 -2)",
        "SRID=4326;POINT Z (1.5 -2 3)",
        with_srid.hex(),
        "POINT EMPTY",
        "0",
        None,
    ]
    np.testing.assert_array_equal(decode_points(pa.array(texts)), [[1.5, -2]] * 3 + [missing] * 3)


def test_each_encoding_gives_latitude_and_longitude(make_points):
    df = make_points(shapely.points(LON_LAT[:1]))
    with_crs = {
        "geom": F.col("geom"),
        "wkt": F.lit("POINT (8 60)"),
        "separated": F.expr("named_struct('x', 8.0D, 'y', 60.0D)"),
        "interleaved": F.expr("array(8.0D, 60.0D)"),
    }
    columns = [F.st_geogfromwkb("geom"), F.st_geomfromwkb("geom", 4326)]
    columns += [c.alias(name, metadata={"crs": "EPSG:4326"}) for name, c in with_crs.items()]
    for column in columns:
        features = read_features(df, column)
        assert features.metric == "haversine"
        assert features.rows.select(features.vector).first()[0] == [60, 8]


@pytest.mark.parametrize(
    "crs",
    [
        "EPSG:4326",
        "+proj=utm +zone=32 +datum=WGS84 +units=us-ft",
        pytest.param("EPSG:25832", marks=pytest.mark.slow),
        pytest.param("EPSG:3857", marks=pytest.mark.slow),
    ],
)
def test_eps_with_a_unit_is_a_length_on_the_ground(make_points, crs):
    df = make_points(project_points(crs), crs)
    result = dbscan(df, "geom", eps="30m", min_samples=3)
    assert collect_clusters(result) == EXPECTED
    assert result.schema["geom"].metadata == {"crs": crs}


@pytest.mark.slow
def test_other_functions_take_a_geography_column(make_points):
    df = make_points(shapely.points(LON_LAT)).withColumn("geom", F.st_geogfromwkb("geom"))
    result = dbscan(df, "geom", eps="30m", min_samples=3)
    summary = summarize(result, "geom").first()
    assert (summary.centroid_lat, summary.centroid_lon) == pytest.approx((60, 8.0005))
    assert sweep_eps(df, "geom", eps_values=["20m", "30m"], min_samples=3).core_count.tolist() == [
        0,
        1,
    ]
    distances = hdbscan(df, "geom", min_cluster_size=2).select("core_distance").collect()
    assert min(distances)[0] == pytest.approx(27.8, abs=0.1)
    assert suggest_eps(df, "geom", min_samples=2).metric == "haversine"


@pytest.mark.slow
@pytest.mark.parametrize("min_packed_values", [0, 10**9])
def test_wkb_in_many_tiles_gives_the_labels_of_its_coordinates(make_points, min_packed_values):
    points = np.random.default_rng(0).uniform(0, 30, (2000, 2))
    geometries = shapely.points(points)
    geometries[:2], points[:2] = [None, shapely.Point()], np.nan
    options = {"eps": 0.7, "metric": "euclidean", "on_invalid": "keep"}
    execution = ExecutionConfig(min_packed_values=min_packed_values)
    df = make_points(geometries)
    result = dbscan(df, "geom", **options, max_tile_points=300, execution=execution)
    expected = dbscan_array(points, **options)[0].tolist()
    assert collect_clusters(result) == [None, None, *expected[2:]]


@pytest.mark.slow
@pytest.mark.parametrize("max_tile_points", [None, 1])
def test_model_scores_a_point_column(make_points, max_tile_points):
    df = make_points(shapely.points(LON_LAT), "EPSG:4326")
    estimator = DBSCAN(featuresCol="geom", eps=30.0, minSamples=2, metric="haversine")
    model = estimator.setParams(predictionCol="cluster").fit(df)
    assert (
        collect_clusters(model.setParams(maxTilePoints=max_tile_points).transform(df)) == EXPECTED
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("geometry", "message"),
    [(shapely.box(0, 0, 1, 1), "a Polygon.*dbscan_graph"), (shapely.Point(), "1 row")],
)
def test_row_that_is_not_a_point_is_an_error(make_points, geometry, message):
    with pytest.raises(DataError, match=message):
        dbscan(make_points([shapely.Point(0, 0), geometry], "EPSG:4326"), "geom", eps=50)


@pytest.mark.slow
def test_model_converts_eps_to_the_unit_of_the_crs(make_points):
    df = make_points(shapely.points([[0, 0], [90, 0], [180, 0], [900, 0]]), "EPSG:2263")
    model = DBSCAN(featuresCol="geom", eps="30m", minSamples=3, predictionCol="cluster").fit(df)
    assert model.getEps() == pytest.approx(98.425)
    assert collect_clusters(model.transform(df)) == EXPECTED


def test_ambiguous_units_are_rejected_before_any_job(make_points, no_spark_job):
    df = make_points(shapely.points(LON_LAT))

    def make_axes(crs, names="xy"):
        return [F.lit(1.0).alias(name, metadata={"crs": crs}) for name in names]

    cases = [
        ("geom", {}, "has no CRS"),
        ("geom", {"metric": "euclidean"}, "has a unit"),
        (make_axes("EPSG:3857"), {}, "no uniform scale"),
        (make_axes("EPSG:2263+5703", "xyz"), {}, "no uniform scale"),
        (make_axes("EPSG:2263"), {"metric": "haversine"}, "takes degrees"),
        (make_axes("EPSG:4326"), {}, "look swapped"),
        (make_axes("EPSG:0"), {}, "crs must be a code"),
        (F.expr("array(named_struct('x', 1.0D, 'y', 1.0D))"), {}, "dbscan_graph"),
    ]
    for columns, options, message in cases:
        with no_spark_job(), pytest.raises(ParameterError, match=message):
            dbscan(df, columns, eps="50m", **options)


@pytest.mark.slow
def test_column_objects_are_evaluated_and_not_returned(spark):
    rows = [(0, 0, "a", 0), (1, 900, "A", 5), (2, 1800, "a", 10), (3, 0, "b", 0), (4, 0, "a", 99)]
    df = spark.createDataFrame(rows, "id long, x long, name string, seconds long")
    options = {
        "columns": [df.x / 1000, F.col("x") * 0],
        "weight": F.count("*").over(Window.partitionBy("id")) * 2,
        "by": F.lower("name"),
        "time": F.timestamp_seconds("seconds"),
    }
    result = dbscan(df, **options, eps=1, min_samples=4, time_eps="10s")
    assert result.columns == [*df.columns, "cluster", "point_type"]
    assert collect_clusters(result) == [0, 0, 0, -1, -1]
    options["columns"][0] = (F.col("x") / 1000).alias("km")
    summary = summarize(result, **options).first()
    assert (summary["lower(name)"], summary.weight, summary.duration) == ("a", 6, 10)
    assert summary.centroid_km == pytest.approx(0.9)


@pytest.mark.slow
def test_saved_model_rejects_rows_in_another_crs(make_points, tmp_path):
    feet, meters = (make_points(project_points(crs), crs) for crs in ("EPSG:2263", "EPSG:32618"))
    fitted = DBSCAN(eps="50m", minSamples=3, featuresCol="geom").fit(feet)
    fitted.save(str(tmp_path / "model"))
    model = DBSCANModel.load(str(tmp_path / "model"))
    assert model.transform(feet).where("prediction = 0").count() == 3
    with pytest.raises(ParameterError, match=r"model's CRS is .*Long Island.*UTM zone 18N"):
        model.transform(meters)
