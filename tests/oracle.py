"""DBSCAN by brute force, straight from the definition. Imports nothing from the product.

Haversine and cosine use their textbook formulas, so an result that depends on a tie to the last bit
can differ from the product's under those two metrics. Under the others, ties are exact.
"""

import math

import numpy as np

NOISE = -1
INVALID = -2
EARTH_RADIUS_M = 6_371_008.8
# These never change the result. They are accepted so that a test can pass one dict to both sides.
_WITHOUT_EFFECT = {"max_tile_points", "on_invalid"}


def compute_expected_labels(points, **options):
    """The (labels, is_core) that `dbscan_array(points, **options)` must return. O(n^2) memory."""
    labels, is_core, _ = _solve(points, options)
    return labels, is_core


def check_labels(points, labels, is_core, **options):
    """Raise an AssertionError unless this is the result, ids included.

    Clusters of different groups that share their smallest core point may come in any order.
    """
    expected, expected_core, first_cores = _solve(points, options)
    labels, is_core = np.asarray(labels), np.asarray(is_core)
    assert labels.shape == is_core.shape == expected.shape, "not one result for each row"
    _assert_no_mismatch(is_core != expected_core, "core flag", is_core, expected_core)
    _assert_no_mismatch(
        np.minimum(labels, 0) != np.minimum(expected, 0), "noise or invalid", labels, expected
    )

    members = [np.flatnonzero(expected == cluster) for cluster in range(len(first_cores))]
    actual_ids = [int(labels[rows[expected_core[rows]][0]]) for rows in members]
    renamed = expected.copy()
    for rows, label in zip(members, actual_ids, strict=True):
        renamed[rows] = label
    _assert_no_mismatch(is_core & (labels != renamed), "cluster is split", labels, expected)
    assert len(set(actual_ids)) == len(actual_ids), "clusters are joined"
    _assert_no_mismatch(labels != renamed, "border in the wrong cluster", labels, expected)
    assert sorted(actual_ids) == list(range(len(actual_ids))), (
        f"ids are not 0..k-1: {sorted(actual_ids)}"
    )
    assert [first_cores[label] for label in actual_ids] == first_cores, (
        f"ids are not in order of smallest core point: {actual_ids}"
    )


def distances(points, metric, eps):
    """All (n, n) distances and eps, in one unit."""
    if metric == "haversine":
        lat, lon = np.radians(points).T
        half_sine = np.sin((lat[:, None] - lat) / 2) ** 2
        half_sine += np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
        return 2 * EARTH_RADIUS_M * np.arcsin(np.sqrt(np.clip(half_sine, 0, 1))), eps
    if metric == "cosine":
        points = np.ldexp(points, -np.frexp(np.abs(points).max(axis=1, keepdims=True))[1])
        dots = sum(np.outer(axis, axis) for axis in points.T)
        squares = np.diag(dots)
        return np.clip(1 - dots / np.sqrt(np.outer(squares, squares)), 0, 2), eps

    # A power of two rounds nothing, and keeps the squares of distances near eps in range.
    eps, exponent = math.frexp(eps)
    total = np.zeros((len(points), len(points)))
    with np.errstate(over="ignore", under="ignore"):
        for axis in points.T:
            gap = np.ldexp(np.abs(axis[:, None] - axis), -exponent)
            if metric == "chebyshev":
                total = np.maximum(total, gap)
            else:
                total += {"euclidean": gap * gap, "manhattan": gap}[metric]
    return (np.sqrt(total) if metric == "euclidean" else total), eps


def _solve(points, options):
    options = {name: value for name, value in options.items() if name not in _WITHOUT_EFFECT}
    return _cluster(np.asarray(points, np.float64), **options)


def _cluster(
    points,
    *,
    eps,
    min_samples=5,
    metric="euclidean",
    weight=None,
    by=None,
    time=None,
    time_eps=None,
    min_cluster_size=None,
):
    """Labels, core flags, and each cluster's smallest core point."""
    count = len(points)
    weight = np.ones(count) if weight is None else np.asarray(weight, np.float64)
    time = np.zeros(count) if time is None else np.asarray(time, np.float64)
    group = np.zeros(count) if by is None else _group_numbers(by)

    # From here on, rows are the valid ones in lexicographic order: the first found is the smallest.
    location = [
        (*point, moment) for point, moment in zip(points.tolist(), time.tolist(), strict=True)
    ]
    rows = sorted(np.flatnonzero(_valid(points, metric, weight, time)), key=location.__getitem__)
    rows = np.array(rows, np.int64)
    weight, time, group = weight[rows], time[rows], group[rows]

    distance, eps = distances(points[rows], metric, eps)
    with np.errstate(over="ignore"):
        in_time = np.abs(time[:, None] - time) <= (time_eps or 0)
    near = (distance <= eps) & in_time & (group[:, None] == group)
    core = np.array([_reaches(weight[neighbours], min_samples) for neighbours in near], bool)

    root = np.full(len(rows), NOISE)
    for start in np.flatnonzero(core):
        frontier = [start] if root[start] == NOISE else []
        while len(frontier):
            root[frontier] = start
            frontier = np.flatnonzero(near[frontier].any(axis=0) & core & (root == NOISE))
    for row in np.flatnonzero(~core):
        reach = np.flatnonzero(near[row] & core)
        if len(reach):
            root[row] = root[reach[np.argmin(distance[row, reach])]]

    labels, is_core = np.full(count, INVALID), np.zeros(count, bool)
    labels[rows] = NOISE
    first_cores = []
    for start in np.unique(root[core]):
        members = root == start
        if _reaches(weight[members], min_cluster_size or 0):
            labels[rows[members]], is_core[rows[members]] = len(first_cores), core[members]
            first_cores.append(location[rows[start]])
    return labels, is_core, first_cores


def _reaches(weights, target):
    """Each weight lies within a rounding of the value that was meant, and so does their sum."""
    return math.fsum(np.minimum(weights, target).tolist()) >= target * (1 - 2.0**-51)


def _valid(points, metric, weight, time):
    valid = np.isfinite(points).all(axis=1) & np.isfinite(time) & np.isfinite(weight)
    if metric == "haversine":
        valid &= np.abs(points[:, 0]) <= 90
    if metric == "cosine":
        valid &= (points != 0).any(axis=1)
    return valid & (weight >= 0)


def _group_numbers(keys):
    numbers = {}
    keys = [key if key == key else math.nan for key in keys]  # one NaN object, hence one group
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _assert_no_mismatch(wrong, fault, actual, expected):
    rows = np.flatnonzero(wrong)
    shown = rows[:10]
    assert not len(rows), (
        f"{fault}: {len(rows)} rows, such as {shown.tolist()}, "
        f"got {actual[shown].tolist()}, expected {expected[shown].tolist()}"
    )
