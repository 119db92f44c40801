"""Reject column orders and values of eps that would give a plausible but wrong clustering."""

import re
from collections.abc import Sequence

from dbscan_spark.errors import Option, ParameterError
from dbscan_spark.metrics import EARTH_RADIUS_M
from dbscan_spark.params import DefaultMetric, Params, Quantity

_AXIS_OF_WORD = {
    **dict.fromkeys(["lat", "latitude", "breite", "breitengrad"], "latitude"),
    **dict.fromkeys(["lon", "lng", "long", "longitude", "laenge", "längengrad"], "longitude"),
}
_GIS_AXIS_OF_WORD = _AXIS_OF_WORD | {"x": "longitude", "y": "latitude"}
_NORTHING_WORDS = {"y", "n", "north", "northing", "hochwert", "lat", "latitude"}
_EASTING_WORDS = {"x", "e", "east", "easting", "rechtswert", "lon", "lng", "long", "longitude"}
_LONGITUDE_FIRST_ARRAY = re.compile(r"(^|\.)(coordinates|xy)$|(lon|lng)[a-z]*_?lat", re.IGNORECASE)
_MIN_UNITLESS_METERS = 0.1  # as radians, 637 km
_MAX_IMPLICIT_DEGREES = 1.0  # 111 km


def get_axis_name(name: str) -> str | None:
    """Return "latitude" or "longitude" if a column's name says so, and else None."""
    axes = {_AXIS_OF_WORD[word] for word in _split_words(name) & _AXIS_OF_WORD.keys()}
    return axes.pop() if len(axes) == 1 else None


def is_northing_first(names: Sequence[str]) -> bool:
    """Return whether `names` are two columns that name the northing and then the easting."""
    if len(names) != 2:
        return False
    first, second = map(_split_words, names)
    return bool((first - second) & _NORTHING_WORDS and (second - first) & _EASTING_WORDS)


def check_axis_order(metric: str, names: Sequence[str]) -> None:
    """Reject two columns, or one array column, whose names put the longitude first."""
    if metric != "haversine":
        return
    if len(names) == 1 and _LONGITUDE_FIRST_ARRAY.search(names[0]):
        raise ParameterError(
            f"haversine takes [lat, lon], and the name {names[0]!r} suggests the longitude first, "
            f"as in GeoJSON; pass its elements: {[f'{names[0]}[{i}]' for i in (1, 0)]}"
        )
    if len(names) == 2:
        first, second = map(_split_words, names)
        # A word that both names hold, as in lat_long_1 and lat_long_2, tells nothing.
        if "longitude" in map(_GIS_AXIS_OF_WORD.get, first - second) or "latitude" in map(
            _GIS_AXIS_OF_WORD.get, second - first
        ):
            raise ParameterError(
                f"haversine takes [lat, lon], and {list(names)} look swapped; "
                f"pass {list(reversed(names))}"
            )


def check_eps(params: Params, names: Sequence[str], parameter: str = "eps") -> None:
    """Reject an eps that is in another unit than the metric's. `names` are the coordinates'."""
    eps, metric, option = params.eps, params.metric, Option(parameter)
    haversine = Option("metric", "haversine")
    if isinstance(eps, Quantity):
        if metric != "haversine":
            raise ParameterError(
                t"{option} has a unit, but only {haversine} measures in meters, or a "
                t"{Option('crs')} that is projected; otherwise give a plain number in the "
                t"coordinates' own unit"
            )
    elif metric == "haversine" and eps < _MIN_UNITLESS_METERS:
        raise ParameterError(
            t"{option} is in meters under haversine, and {eps:g} looks like radians, as in "
            t"scikit-learn. Pass {Option(parameter, f'{eps * EARTH_RADIUS_M:.3g}m')}, or "
            t"{Option(parameter, f'{eps:g}m')} if it is in meters"
        )
    elif metric == "cosine" and eps > 2:
        raise ParameterError(
            t"{option} is 1 - cosine similarity under cosine, which is at most 2; got {eps:g}"
        )
    elif (
        isinstance(metric, DefaultMetric)
        and eps >= _MAX_IMPLICIT_DEGREES
        and {"latitude", "longitude"} <= set(map(get_axis_name, names))
    ):
        raise ParameterError(
            t"{list(names)} are degrees, so {option} {eps:g} would be {eps * 111:,.0f} km. Set "
            t"{haversine} for meters, or {Option('metric', 'euclidean')} to measure in degrees"
        )


def _split_words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
