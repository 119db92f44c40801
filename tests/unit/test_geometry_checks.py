"""Arguments that would give a plausible but wrong clustering are rejected, or read exactly."""

from datetime import timedelta

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dbscan_spark import DataError, ParameterError, dbscan_array, suggest_eps, summarize

# Two points 33 m apart, and a third 1 km away.
PINGS = pd.DataFrame({"lat": [52.5, 52.5003, 52.51], "lon": [13.4] * 3})
EPOCH_NANOSECONDS = 1_700_000_000_000_000_000


def compute_labels(points, **options):
    return dbscan_array(points, min_samples=2, **options)[0].tolist()


@pytest.mark.parametrize("names", [["lon", "lat"], ["X", "Y"], ["pos_x", "pos_y"]], ids=str)
@pytest.mark.parametrize("make_table", [pd.DataFrame, pa.table])
def test_longitude_first_is_rejected(names, make_table):
    table = make_table(PINGS[["lon", "lat"]].set_axis(names, axis=1))
    with pytest.raises(ParameterError, match=rf"swapped; pass \['{names[1]}', '{names[0]}'\]"):
        compute_labels(table, eps=50, metric="haversine")


def test_latitude_out_of_range_suggests_the_swap():
    with pytest.raises(DataError, match="swap the columns"):
        compute_labels([[139.7, 35.7]], eps=50, metric="haversine")


def test_eps_in_radians_is_rejected_with_its_value_in_meters():
    with pytest.raises(ParameterError, match=r'radians.*eps="50m"'):
        compute_labels(PINGS, eps=0.00000785, metric="haversine")
    assert compute_labels(PINGS, eps="50m", metric="haversine") == [0, 0, -1]
    assert compute_labels(PINGS, eps="5cm", metric="haversine") == [-1] * 3


def test_eps_in_meters_needs_a_metric():
    with pytest.raises(ParameterError, match=r'degrees.*metric="haversine"'):
        compute_labels(PINGS, eps=50)
    with pytest.raises(ParameterError, match="has a unit"):
        compute_labels(PINGS, eps="50m")
    assert compute_labels(PINGS, eps=50, metric="euclidean") == [0, 0, 0]
    assert compute_labels(PINGS, eps=0.001) == [0, 0, -1]


def test_cosine_eps_is_at_most_two():
    assert compute_labels([[1, 0], [-1, 0]], eps=2, metric="cosine") == [0, 0]
    with pytest.raises(ParameterError, match="at most 2"):
        compute_labels([[1, 0], [-1, 0]], eps=2.5, metric="cosine")


@pytest.mark.parametrize(
    ("convert", "time_eps"),
    [
        (list, 10),
        (np.uint64, 10),
        (pd.array, 10),
        (pa.array, 10),
        (lambda ticks: np.array(ticks, "datetime64[ns]"), 10e-9),
    ],
    ids=["list", "uint64", "nullable", "arrow", "datetime64"],
)
def test_epoch_nanoseconds_are_exact(convert, time_eps):
    time = convert([EPOCH_NANOSECONDS + offset for offset in (0, 10, 21)])
    assert compute_labels(np.zeros(3), eps=1, time=time, time_eps=time_eps) == [0, 0, -1]


def test_integer_times_that_would_be_rounded_are_rejected():
    with pytest.raises(DataError, match="would be rounded"):
        compute_labels(np.zeros(2), eps=1, time=[1, EPOCH_NANOSECONDS + 1], time_eps=10)


@pytest.mark.parametrize("time_eps", ["15min", timedelta(minutes=15)], ids=str)
def test_time_eps_with_a_unit_needs_timestamps(time_eps):
    time = pd.to_datetime([0, 900, 1801], unit="s", utc=True)
    assert compute_labels(np.zeros(3), eps=1, time=time, time_eps=time_eps) == [0, 0, -1]
    with pytest.raises(ParameterError, match="plain numbers"):
        compute_labels(np.zeros(3), eps=1, time=[0, 900, 1801], time_eps=time_eps)


@pytest.mark.parametrize("encode", [lambda g: g, gpd.GeoDataFrame.to_wkb, gpd.GeoDataFrame.to_wkt])
def test_geometries_in_memory_raise_an_error_that_names_the_conversion(encode):
    geometries = gpd.points_from_xy(PINGS.lon, PINGS.lat)
    table = encode(gpd.GeoDataFrame({"cluster": [0, 0, -1]}, geometry=geometries, crs=4326))
    for call in (
        lambda: compute_labels(table["geometry"], eps=50),
        lambda: suggest_eps(table, "geometry", min_samples=2),
        lambda: summarize(table, "geometry"),
    ):
        with pytest.raises(ParameterError, match=r"column_stack\(\[g.y, g.x\]\)"):
            call()
