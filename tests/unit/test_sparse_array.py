"""`dbscan_array` on SciPy sparse matrices gives the labels of the same rows as a dense array."""

import numpy as np
import pytest
from scipy import sparse

from dbscan_spark import DataError, ParameterError, RunLog, dbscan_array
from dbscan_spark.metrics import embed
from tests.oracle import check_labels
from tests.seeds import generate_seeds
from tests.sparse_inputs import generate_columns, generate_sparse_rows, spread_columns


def check_equal_to_dense(rows, **options):
    actual = dbscan_array(spread_columns(rows, 2**40), on_invalid="keep", **options)
    np.testing.assert_array_equal(actual, dbscan_array(rows, on_invalid="keep", **options))
    return actual


@pytest.mark.parametrize("eps", [0.5, 1, 3**0.5, 2, 3, 50])
def test_euclidean_matches_oracle(eps):
    for rng, row_count in generate_seeds("sparse", eps):
        rows = generate_sparse_rows(rng, row_count, 40)
        options = {"eps": eps, "min_samples": int(rng.integers(1, 12))}
        check_labels(rows, *dbscan_array(sparse.csr_array(rows), **options), **options)


@pytest.mark.parametrize(
    ("metric", "eps"),
    [("euclidean", 2), *(("cosine", eps) for eps in (1e-300, 0.05, 0.2, 0.5, 1, 1.2, 2))],
)
def test_weights_groups_and_times_match_dense(metric, eps):
    for rng, row_count in generate_seeds("sparse options", metric, eps):
        rows, columns = generate_sparse_rows(rng, row_count, 30), generate_columns(rng, row_count)
        rows[0, 3], rows[1, 0] = np.nan, -np.inf
        options = {"metric": metric, "eps": eps, "min_samples": 4}
        check_equal_to_dense(rows, **options)
        check_equal_to_dense(rows, by=columns["by"], min_cluster_size=7, **options)
        check_equal_to_dense(rows, time_eps=1, min_cluster_size=6, **columns, **options)


@pytest.mark.parametrize(
    ("metric", "is_unit_length"), [("euclidean", False), ("euclidean", True), ("cosine", False)]
)
def test_pairs_at_eps_to_the_last_bit_match_dense(metric, is_unit_length):
    for rng, _ in generate_seeds("sparse last bit", metric):
        rows = generate_sparse_rows(rng, 40, 30, rng.normal(size=99))
        rows = rows[rows.any(axis=1)]
        rows = embed("cosine", rows) if is_unit_length else rows
        positions = embed(metric, rows)
        distances = np.linalg.norm(positions[:, None] - positions, axis=2)
        nearest = np.where(distances > 0, distances, np.inf).min(axis=1)
        for eps in rng.choice(nearest**2 / 2 if metric == "cosine" else nearest, 4):
            for step in range(-3, 4):
                options = {"eps": eps + step * np.spacing(eps), "metric": metric}
                check_equal_to_dense(rows, min_samples=2, **options)


@pytest.mark.parametrize(
    ("scale", "offset"), [(2.0**-600, 0), (2.0**600, 0), (1, 1e9), (1, 1e160), (1, 1e-170)]
)
def test_extreme_scales_and_offsets_match_dense(scale, offset):
    for rng, row_count in generate_seeds("sparse scales"):
        rows = generate_sparse_rows(rng, row_count, 30) * scale
        rows[::2, 5] += offset
        labels, _ = check_equal_to_dense(rows, eps=2 * scale, min_samples=3)
        assert labels.max() >= 0
        check_equal_to_dense(rows, eps=0.2, min_samples=3, metric="cosine")


def test_dense_cluster_of_many_rows():
    # 5 billion pairs are neighbors.
    row_count = 100_000
    own_columns = sparse.eye_array(row_count) * 0.1
    matrix = sparse.hstack([np.ones((row_count, 1)), own_columns])
    labels, is_core = dbscan_array(matrix, eps=0.1, metric="cosine", n_jobs=2)
    assert is_core.all() and not labels.any()


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_more_pairs_than_the_buffer_holds_match_dense(n_jobs):
    rng = np.random.default_rng(0)
    rows = np.round(rng.normal(size=(5000, 2)), 1)
    labels, is_core = check_equal_to_dense(rows, eps=0.7, min_samples=800, n_jobs=n_jobs)
    assert is_core.any() and (labels[~is_core] == 0).any() and (labels == -1).any()


@pytest.mark.parametrize("convert", [sparse.coo_array, sparse.csc_matrix, sparse.dok_array])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_formats_and_types(convert, dtype):
    rows = generate_sparse_rows(np.random.default_rng(0), 100, 30).astype(dtype)
    actual = dbscan_array(convert(rows), eps=1)
    np.testing.assert_array_equal(actual, dbscan_array(rows, eps=1))


def test_unsorted_repeated_and_zero_entries_are_read_without_changing_the_input():
    matrix = sparse.csr_array(([1.0, 2, 1, 0, 2, 2], [2, 0, 2, 1, 0, 2], [0, 4, 6]), (2, 3))
    log = RunLog()
    labels, _ = dbscan_array(matrix, eps=0.1, min_samples=2, log=log)
    assert labels.tolist() == [0, 0]
    assert matrix.indices.tolist() == [2, 0, 2, 1, 0, 2]
    assert (log.estimate.rows, log.estimate.dimensions) == (2, 3)


def test_no_rows_and_no_entries():
    assert dbscan_array(sparse.csr_array((0, 9)), eps=1)[0].tolist() == []
    assert dbscan_array(sparse.csr_array((5, 9)), eps=1)[0].tolist() == [0] * 5
    options = {"eps": 1, "metric": "cosine", "on_invalid": "keep"}
    assert dbscan_array(sparse.csr_array((2, 9)), **options)[0].tolist() == [-2, -2]


def test_errors():
    matrix = sparse.csr_array([[1.0, 0], [0, 0]])
    with pytest.raises(DataError, match=r"1 row has .* a zero vector, for example row 1"):
        dbscan_array(matrix, eps=1, metric="cosine")
    with pytest.raises(ParameterError, match="euclidean or cosine for sparse vectors"):
        dbscan_array(matrix, eps=1, metric="manhattan")
    with pytest.raises(ParameterError, match="real numbers"):
        dbscan_array(matrix * 1j, eps=1)
    with pytest.raises(ParameterError, match=r"shape \(n, d\)"):
        dbscan_array(sparse.coo_array([1.0, 0]), eps=1)
