"""The parts of `explore` that need no Spark: the closed form and hulls."""

import math

import numpy as np
import pytest
import shapely

from dbscan_spark.explore.eps.analytic import compute_analytic_eps
from dbscan_spark.explore.segments import Segments
from dbscan_spark.explore.summary.hull import compute_hulls, format_wkt, split_at_antimeridian


def test_analytic_eps_ignores_constant_axes():
    expected = math.sqrt(6 * 5 / (100 * math.pi))
    assert compute_analytic_eps(np.array([2.0, 3.0]), 100, 5) == pytest.approx(expected)
    assert compute_analytic_eps(np.array([2.0, 0, 3.0]), 100, 5) == pytest.approx(expected)
    assert compute_analytic_eps(np.zeros(2), 100, 5) is None


def test_analytic_eps_does_not_overflow():
    unit = compute_analytic_eps(np.ones(1000), 100, 5)
    assert compute_analytic_eps(np.full(1000, 1e200), 100, 5) == pytest.approx(1e200 * unit)


def compute_hull(points):
    points = np.array(points, float)
    hulls, vertices = compute_hulls(Segments(np.array([0, len(points)])), points)
    return shapely.set_coordinates(hulls, points[vertices])[0]


def test_wkt_restores_each_float64():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2000, 2)) * 10.0 ** rng.integers(-30, 30, (2000, 2))
    restored = shapely.from_wkt(format_wkt(shapely.points(points)))
    assert shapely.get_coordinates(restored).tolist() == points.tolist()


@pytest.mark.parametrize("count", [1, 2, 3, 4, 50])
def test_planar_hulls_of_lattice_points_match_shapely(count):
    rng = np.random.default_rng(count)
    for _ in range(50):
        points = rng.integers(4, size=(count, 2))
        hull = shapely.from_wkt(format_wkt(compute_hull(points)))
        expected = shapely.MultiPoint(points).convex_hull
        assert hull.normalize() == expected.normalize()
        assert hull.geom_type != "Polygon" or hull.exterior.is_ccw


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([(181, 5)], "POINT (-179 5)"),
        ([(179, 0), (181, 2)], "MULTILINESTRING ((179 0, 180 1), (-180 1, -179 2))"),
        ([(180, 0), (181, 0), (180, 1)], "POLYGON ((-180 0, -179 0, -180 1, -180 0))"),
        ([(179, 0), (180, 0), (180, 1)], "POLYGON ((179 0, 180 0, 180 1, 179 0))"),
        (
            [(179, 0), (181, 0), (181, 2)],
            "MULTIPOLYGON (((179 0, 180 0, 180 1, 179 0)),"
            " ((-180 0, -179 0, -179 2, -180 1, -180 0)))",
        ),
    ],
)
def test_hulls_are_cut_at_180_degrees(points, expected):
    hull = shapely.from_wkt(format_wkt(split_at_antimeridian(compute_hull(points))))
    assert hull.normalize() == shapely.from_wkt(expected).normalize()
