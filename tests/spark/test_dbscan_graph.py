"""`dbscan_graph` against the brute-force oracle, and its errors."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from dbscan_spark import (
    DataError,
    ExecutionConfig,
    ParameterError,
    RunLog,
    dbscan_array,
    dbscan_graph,
)
from tests.frames import collect_labels
from tests.graph_oracle import compute_expected_graph_labels, generate_graph

slow = pytest.mark.slow
ID_TYPES = {
    "consecutive": ("int", lambda vertex: vertex - 7),
    "hashed": ("bigint", lambda vertex: vertex * 0x9E3779B97F4A7C15 % 2**64 - 2**63),
    "string": ("string", lambda vertex: f"é{vertex}"),
    "date": ("date", lambda vertex: datetime.date(1969, 1, 1) + datetime.timedelta(vertex)),
    "decimal": ("decimal(30,2)", lambda vertex: decimal.Decimal(10**20) + vertex),
    "struct": ("struct<a:string,b:int>", lambda vertex: (str(vertex % 11), -vertex)),
}
PARALLEL_CONTRACTION = ExecutionConfig(tile_bytes=50_000, min_task_values=1, message_bytes=999)
JOINS = ExecutionConfig(tile_bytes=11_000, driver_bytes=20_000)


def collect_by_id(labeled):
    rows = labeled.collect()
    assert len({row.id for row in rows}) == len(rows)
    return {row.id: (row.cluster, row.point_type) for row in rows}


def make_frames(spark, ids, edges, id_type="bigint"):
    return (
        spark.createDataFrame([(row_id,) for row_id in ids], f"id {id_type}"),
        spark.createDataFrame(edges, f"src {id_type}, dst {id_type}, distance double"),
    )


@pytest.mark.parametrize(
    ("id_kind", "options", "is_weighted", "execution"),
    [
        ("consecutive", {"eps": 0.5, "min_samples": 4}, False, None),
        pytest.param("string", {"eps": 0.5, "min_cluster_size": 9}, True, None, marks=slow),
        pytest.param("hashed", {"min_samples": 3}, False, PARALLEL_CONTRACTION, marks=slow),
        pytest.param("struct", {"eps": 0, "min_samples": 1}, False, None, marks=slow),
        pytest.param("date", {"min_samples": 1, "min_cluster_size": 3}, True, None, marks=slow),
        pytest.param("decimal", {"eps": 0.5, "min_cluster_size": 8}, False, JOINS, marks=slow),
    ],
)
def test_graph_shapes_match_oracle(spark, id_kind, options, is_weighted, execution):
    rng = np.random.default_rng(list(id_kind.encode()))
    id_type, make_id = ID_TYPES[id_kind]
    vertex_count, edges = generate_graph(rng)
    ids = [make_id(vertex) for vertex in rng.permutation(vertex_count).tolist()]
    edges = [(make_id(src), make_id(dst), distance) for src, dst, distance in edges] * 2
    weights = dict(zip(ids, rng.choice([0, 0.3, 0.7, 1, 2, 1e300], len(ids)).tolist(), strict=True))
    df = spark.createDataFrame(list(weights.items()), f"id {id_type}, w double")
    edge_frame = make_frames(spark, [], edges, id_type)[1].repartition(3)
    log, weight = RunLog(), "w" if is_weighted else None
    labeled = dbscan_graph(df, edge_frame, weight=weight, log=log, execution=execution, **options)

    expected = compute_expected_graph_labels(
        ids, edges, weights=weights if is_weighted else None, **options
    )
    assert collect_by_id(labeled) == expected
    assert len({cluster for cluster, _ in expected.values()}) > 5
    assert (log.path.numbering == "spark") == (execution is JOINS)
    assert list(log.seconds) == ["rank", "pairs", "cores", "merge"]


@slow
def test_all_pairs_of_sorted_points_give_the_labels_of_dbscan_array(spark, tmp_path):
    points = np.unique(np.random.default_rng(0).integers(30, size=(300, 2)), axis=0)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    src, dst = np.nonzero(distances <= 3)
    table = pa.table({"SRC": src.astype(np.int32), "dst": dst, "distance": distances[src, dst]})
    df, log = spark.range(len(points)).withColumn("a.b", F.lit("x")), RunLog()
    options = {"eps": 2, "min_samples": 6}
    labeled = dbscan_graph(df, spark.createDataFrame(table), scratch=tmp_path, log=log, **options)
    assert labeled.columns == ["id", "a.b", "cluster", "point_type"]
    assert log.path.materialization == "parquet"
    np.testing.assert_array_equal(collect_labels(labeled), dbscan_array(points, **options))


@slow
def test_pairs_repeated_across_many_batches_count_once(spark):
    # Vertex 0 is a hub. Each other vertex is in 12 copies of one pair, and has no third neighbor.
    leaf_count = 100_000
    edges = spark.range(12 * leaf_count).selectExpr("0 AS src", f"id % {leaf_count} + 1 AS dst")
    labeled = dbscan_graph(spark.range(leaf_count + 2), edges, min_samples=3)
    assert sorted(map(tuple, labeled.groupBy("cluster", "point_type").count().collect())) == [
        (-1, "noise", 1),
        (0, "border", leaf_count),
        (0, "core", 1),
    ]


@slow
@pytest.mark.parametrize(
    ("ids", "min_samples", "expected"),
    [([], 1, {}), ([5, 3], 1, {3: (0, "core"), 5: (1, "core")}), ([1], 2, {1: (-1, "noise")})],
)
def test_graph_without_edges(spark, ids, min_samples, expected):
    labeled = dbscan_graph(*make_frames(spark, ids, []), min_samples=min_samples)
    assert labeled.dtypes == [("id", "bigint"), ("cluster", "bigint"), ("point_type", "string")]
    assert collect_by_id(labeled) == expected


@pytest.mark.parametrize(
    ("ids", "edge", "message"),
    [
        ([1, 2], (1, 3, 9.0), r"1 pair has an unknown id.*\(1, 3\), no row has id = 3"),
        pytest.param([1, 4], (2, 4, 0.0), "no row has id = 2", marks=slow),
        pytest.param([1, 2], (None, 1, 0.0), "no row has id = None", marks=slow),
        pytest.param([1, 2], (1, 2, -0.5), "its distance is -0.5", marks=slow),
        pytest.param([1, 2], (1, 2, float("nan")), "its distance is nan", marks=slow),
        pytest.param([1, 2], (1, 2, None), "its distance is None", marks=slow),
        ([1, 1, 3], (1, 3, 0.0), "'id' is 1 in 2 rows"),
        ([1, None], (1, 1, 0.0), "'id' is null in 1 of 2 rows"),
    ],
)
def test_invalid_data_raises(spark, ids, edge, message):
    with pytest.raises(DataError, match=message):
        dbscan_graph(*make_frames(spark, ids, [edge]), eps=1)


def test_invalid_weight_raises(spark):
    df, edges = make_frames(spark, [0, 1], [])
    with pytest.raises(DataError, match=r"in 1 of 2 rows, for example -1\.0 for id 0"):
        dbscan_graph(df.withColumn("w", F.col("id") - 1), edges, weight="w")


def test_invalid_arguments_raise_before_any_job(spark, no_spark_job):
    df, edges = make_frames(spark, [1], [])
    cases = {
        "eps must be": {"eps": -1},
        "min_samples must be": {"min_samples": 0},
        "min_cluster_size must be": {"min_cluster_size": 1.5},
        "id_col: there is no column 'key'": {"id_col": "key"},
        "which has no order": {"df": df.select(F.create_map("id", "id").alias("id"))},
        "edges must be a Spark DataFrame": {"edges": [(1, 1)]},
        "edges: there is no column 'dst'": {"edges": edges.drop("dst")},
        "'src' is string, but 'id' is bigint": {"edges": edges.withColumn("src", F.lit("1"))},
        "edges has no column 'distance'": {"eps": 1, "edges": edges.drop("distance")},
        "not a number": {"edges": edges.withColumn("distance", F.lit("1"))},
        "already a column 'id'": {"cluster_col": "id"},
    }
    for message, arguments in cases.items():
        with no_spark_job(), pytest.raises(ParameterError, match=message):
            dbscan_graph(**{"df": df, "edges": edges} | arguments)


@slow
def test_only_the_result_stays_cached(spark, classic_context):
    def list_cached_ids():
        return set(classic_context._jsc.getPersistentRDDs().keys())

    cached_ids = list_cached_ids()
    labeled = dbscan_graph(*make_frames(spark, [1, 2], [(1, 2, 0.0)]), min_samples=2)
    assert len(list_cached_ids() - cached_ids) == 2  # the rows and the labels
    assert collect_by_id(labeled) == {1: (0, "core"), 2: (0, "core")}
