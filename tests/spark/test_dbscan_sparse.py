"""`dbscan` on sparse ML Vectors gives the labels of the same rows as a dense array."""

import numpy as np
import pytest
from pyspark.ml.feature import HashingTF
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import types as T

from dbscan_spark import (
    DataError,
    ExecutionConfig,
    ParameterError,
    RunLog,
    dbscan,
    dbscan_array,
    plan_dbscan,
)
from dbscan_spark.ml import DBSCAN
from tests.frames import collect_labels
from tests.sparse_inputs import generate_columns, generate_sparse_rows, spread_columns

slow = pytest.mark.slow


def make_vector_frame(spark, vectors, **columns):
    schema = T.StructType().add("id", "long").add("features", VectorUDT())
    for name, values in columns.items():
        schema.add(name, "double" if values.dtype.kind == "f" else "long")
    values = [array.tolist() for array in columns.values()]
    return spark.createDataFrame(zip(range(len(vectors)), vectors, *values, strict=True), schema)


@pytest.mark.parametrize(
    ("dimensions", "names", "options"),
    [
        (2**18, [], {"metric": "cosine", "eps": 0.2, "max_tile_points": 200}),
        pytest.param(2**31 - 1, ["by"], {"eps": 2, "max_tile_points": 170}, marks=slow),
        pytest.param(
            600,
            ["weight", "by", "time"],
            {"eps": 2, "time_eps": 1, "min_cluster_size": 7},
            marks=slow,
        ),
    ],
)
def test_labels_match_dense(spark, dimensions, names, options):
    rng = np.random.default_rng(dimensions)
    rows, columns = generate_sparse_rows(rng, 400, 30), generate_columns(rng, 400)
    rows[1, 3] = rows[2, 0] = np.nan
    vectors = [
        Vectors.sparse(dimensions, r.indices, r.data) for r in spread_columns(rows, dimensions)
    ]
    vectors[2] = None
    rows[3], vectors[3] = 0, Vectors.sparse(dimensions, {5: -0.0})
    if dimensions < 1000:
        vectors[4::5] = [Vectors.dense(vector.toArray()) for vector in vectors[4::5]]
    df, log = make_vector_frame(spark, vectors, **columns), RunLog()
    options = options | {"min_samples": 4, "on_invalid": "keep"}
    arguments = options | {name: name for name in names}
    labeled = dbscan(df, "features", log=log, **arguments)

    expected = dbscan_array(rows, **options, **{name: columns[name] for name in names})
    np.testing.assert_array_equal(collect_labels(labeled), expected)
    assert ((expected[0] > 0) & ~expected[1]).any()
    assert labeled.columns == [*df.columns, "cluster", "point_type"]
    assert "cores" in log.seconds, "the vectors were clustered as arrays"
    assert log.estimate == plan_dbscan(df, "features", **arguments)
    assert (log.estimate.tiles > 1) == ("max_tile_points" in options)


@slow
def test_default_hashing_tf_output(spark, tmp_path):
    texts = ["a b c d", "x y z", "a b c d e", "z y x", "q", ""]
    words = spark.createDataFrame(enumerate(map(str.split, texts)), "id int, words array<string>")
    df = HashingTF(inputCol="words", outputCol="features").transform(words)
    options = {"eps": 0.2, "min_samples": 2, "metric": "cosine"}
    with pytest.raises(DataError, match=r"1 row has .* a zero vector"):
        dbscan(df, "features", **options)
    execution = ExecutionConfig(tile_bytes=99)  # one row in each tile, and numbering by queries
    df = df.where("id != 1 AND id != 4")
    labeled = dbscan(
        df, "features", on_invalid="keep", scratch=tmp_path, execution=execution, **options
    )
    assert collect_labels(labeled)[0].tolist() == [0, 0, -1, -2]
    assert labeled.drop("cluster", "point_type").sort("id").collect() == df.sort("id").collect()


@slow
def test_a_model_of_short_sparse_vectors_predicts(spark):
    training = [Vectors.sparse(1000, {index // 2: 1, 9 + index: 0.1}) for index in range(4)]
    model = DBSCAN(eps=0.5, minSamples=2).fit(make_vector_frame(spark, training))
    new = make_vector_frame(spark, [Vectors.sparse(1000, {index: 1}) for index in range(3)])
    assert [row.prediction for row in model.transform(new).sort("id").collect()] == [1, 0, -1]


@slow
def test_errors(spark):
    df = make_vector_frame(spark, [Vectors.sparse(size, {0: 1}) for size in (5000, 5001)])
    with pytest.raises(DataError, match="from 5000 to 5001 dimensions"):
        dbscan(df, "features", eps=1)
    with pytest.raises(ParameterError, match="euclidean or cosine for sparse vectors"):
        dbscan(df, "features", eps=1, metric="manhattan")
    with pytest.raises(ParameterError, match=r"5,000.*dbscan"):
        DBSCAN(eps=1).fit(df.where("id = 0"))
