"""The parameters of a run, validated before any work starts."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

from dbscan_spark.errors import Option, ParameterError
from dbscan_spark.metrics import MAX_DIMENSIONS, METRICS

ON_INVALID = ("error", "keep")
METERS = {"mm": "0.001", "cm": "0.01", "m": "1", "km": "1000", "ft": "0.3048", "mi": "1609.344"}
SECONDS = {"ms": "0.001", "s": "1", "min": "60", "h": "3600", "d": "86400"}
_MAX_COUNT = 2**48


class Quantity(float):
    """Meters or seconds that were given with a unit, and so cannot be meant as anything else."""


class DefaultMetric(str):
    """The metric when the user chose none."""


def parse_quantity(text: str, units: Mapping[str, str]) -> Quantity | None:
    """Parse a number followed by a key of `units`, whose value is its factor, or return None."""
    match = re.fullmatch(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,4})?)\s*(\D+)", text)
    if not match or match[2] not in units:
        return None
    return Quantity(Decimal(match[1]) * Decimal(units[match[2]]))  # 1.1km is exactly 1100 m


def check_distance(
    name: str, value: Any, units: Mapping[str, str], *, allow_zero: bool = False
) -> float:
    """Return `value`, a number or a string with one of `units`, as a float."""
    number = parse_quantity(value, units) if isinstance(value, str) else value
    if (
        not isinstance(number, Real | Decimal | float)
        or isinstance(number, bool)
        or not math.isfinite(number)
        or number < 0
        or not (number or allow_zero)
    ):
        bound = "of 0 or more" if allow_zero else "above 0"
        raise ParameterError(t"{Option(name)} must be a finite number {bound}, got {value!r}")
    return number if isinstance(number, Quantity) else float(number)


def check_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ParameterError(t"{Option(name)} must be an integer of 1 or more, got {value!r}")
    if int(value) > _MAX_COUNT:
        raise ParameterError(t"{Option(name)} must be at most {_MAX_COUNT:,}, got {value!r}")
    return int(value)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ParameterError(t"{Option(name)} must be one of {', '.join(choices)}; got {value!r}")


def check_metric(metric: str | None) -> str:
    if metric is None:
        return DefaultMetric("euclidean")
    check_choice("metric", metric, METRICS)
    return metric


def check_dimensions(metric: str, dimensions: int) -> None:
    if metric == "haversine" and dimensions != 2:
        raise ParameterError(f"haversine needs the 2 coordinates [lat, lon], got {dimensions}")
    if not 1 <= dimensions <= MAX_DIMENSIONS:
        raise ParameterError(
            f"points must have 1 to {MAX_DIMENSIONS:,} dimensions, got {dimensions:,}"
        )


@dataclass(frozen=True, init=False)
class Params:
    """The options of `dbscan` that are not column names or paths, as plain Python values."""

    eps: float
    min_samples: int
    metric: str
    time_eps: float | None
    min_cluster_size: int | None
    on_invalid: str
    max_tile_points: int | None

    def __init__(
        self,
        eps: float | str,
        min_samples: int = 5,
        metric: str | None = None,
        time_eps: float | str | timedelta | None = None,
        min_cluster_size: int | None = None,
        on_invalid: str = "error",
        max_tile_points: int | None = None,
    ) -> None:
        check_choice("on_invalid", on_invalid, ON_INVALID)
        if isinstance(time_eps, timedelta):
            time_eps = Quantity(time_eps / timedelta(seconds=1))
        if time_eps is not None:
            time_eps = check_distance("time_eps", time_eps, SECONDS, allow_zero=True)
        limits = {"min_cluster_size": min_cluster_size, "max_tile_points": max_tile_points}
        vars(self).update(
            {name: None if n is None else check_count(name, n) for name, n in limits.items()},
            eps=check_distance("eps", eps, METERS),
            min_samples=check_count("min_samples", min_samples),
            metric=check_metric(metric),
            time_eps=time_eps,
            on_invalid=on_invalid,
        )

    def check_time(self, time: object) -> None:
        if (time is None) != (self.time_eps is None):
            raise ParameterError(
                t"{Option('time')} and {Option('time_eps')} go together: pass both or neither"
            )
