"""Seeded sparse matrices, with the options under which each has clusters, borders and ties."""

import numpy as np
from scipy.sparse import csr_array


def generate_sparse_rows(rng, row_count, dimensions, levels=(-2, -1, 1, 1, 2)):
    """Return dense noisy copies of a few rows. Few distinct values make distances tie."""
    column_probabilities = 1 / np.arange(1, dimensions + 1)
    column_probabilities = rng.permutation(column_probabilities / column_probabilities.sum())

    def add_entries(rows, max_count):
        for row in rows:
            columns = rng.choice(dimensions, rng.integers(max_count + 1), p=column_probabilities)
            row[columns] = rng.choice(levels, len(columns))
        return rows

    centers = add_entries(np.zeros((row_count // 12 + 1, dimensions)), 7)
    return add_entries(centers[rng.integers(len(centers), size=row_count)], 2)


def generate_columns(rng, row_count):
    """Return random `weight`, `by` and `time` arguments."""
    return {
        "weight": rng.choice([0, 0.3, 0.7, 1, 3], row_count),
        "by": rng.choice([3, 20], row_count),
        "time": rng.integers(4, size=row_count) + 2**60,
    }


def spread_columns(rows, dimensions):
    """Return the rows as a sparse matrix with zero columns in between, which change no distance."""
    matrix = csr_array(rows)
    indices = matrix.indices.astype(np.int64) * (dimensions // rows.shape[1])
    return csr_array((matrix.data, indices, matrix.indptr), (len(rows), dimensions))
