"""Read a labelled DataFrame back as the arrays that the oracle checks."""

import numpy as np

from tests.oracle import INVALID, NOISE


def collect_labels(labelled):
    """(labels, is_core) in the order of the column id."""
    return extract_labels(labelled.select("id", "cluster", "point_type").collect())


def extract_labels(rows):
    rows = sorted(rows, key=lambda row: row.id)
    assert len({row.id for row in rows}) == len(rows), "a row came back twice"
    for row in rows:
        kinds = {None: {"invalid"}, NOISE: {"noise"}}.get(row.cluster, {"core", "border"})
        assert row.point_type in kinds
    labels = np.array([INVALID if row.cluster is None else row.cluster for row in rows], np.int64)
    return labels, np.array([row.point_type == "core" for row in rows], bool)
