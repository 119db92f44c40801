"""Connected components on Spark, against SciPy."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph

from dbscan_spark.spark.fit.components import find_components
from dbscan_spark.spark.runtime.materialize import Materializer

VERTEX_COUNT = 256
_vertices = np.arange(VERTEX_COUNT)
GRAPHS = {
    # In order, the worst case for passing the least id along.
    "chain": (_vertices[:-1], _vertices[1:]),
    "stars": (_vertices // 64 * 64 + 17, _vertices),
    "random": tuple(
        np.random.default_rng(0).integers(VERTEX_COUNT, size=(2, VERTEX_COUNT * 3 // 5))
    ),
    "only loops": (_vertices, _vertices),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("graph", "driver_edges"),
    [("chain", 8), ("stars", 0), ("random", 30), ("random", 1000), ("only loops", 0)],
)
def test_components_match_scipy(spark, graph, driver_edges):
    a, b = GRAPHS[graph]
    ids = (_vertices + 2**62).tolist()  # too large to survive a trip through floats
    edges = [(ids[i], ids[j]) for i, j in zip(a, b, strict=True)]
    with Materializer(spark, None) as materializer:
        materializer.materialize = Mock(wraps=materializer.materialize)
        df = spark.createDataFrame(edges, "source BIGINT, target BIGINT")
        rows = find_components(df, materializer, 256 * driver_edges).collect()

    linked = {name for edge in edges if edge[0] != edge[1] for name in edge}
    assert sorted(row.vertex for row in rows) == sorted(linked)
    count, expected = csgraph.connected_components(
        coo_array((a >= 0, (a, b)), (VERTEX_COUNT, VERTEX_COUNT))
    )
    roots = dict(rows)
    actual = [roots.get(name, name) for name in ids]
    assert len(set(actual)) == len(set(zip(actual, expected, strict=True))) == count
    assert materializer.materialize.call_count <= 2 * np.log2(VERTEX_COUNT) + 1, (
        "more than logarithmic rounds"
    )
