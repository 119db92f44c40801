"""Times as float64 coordinates that round no difference between two of them."""

from decimal import Decimal

from dbscan_spark.errors import DataError, Option, ParameterError
from dbscan_spark.params import Quantity

MICROSECONDS_PER_SECOND = 1_000_000
MAX_EXACT_INTEGER = 2**53


def get_time_radius(time_eps: float | None, ticks_per_second: int | None) -> float | None:
    """Return `time_eps` in ticks. `ticks_per_second` is None for times that are plain numbers."""
    if ticks_per_second is None and isinstance(time_eps, Quantity):
        raise ParameterError(
            t"{Option('time_eps')} has a unit, but {Option('time')} holds plain numbers; "
            t"give a number in the column's own unit"
        )
    if time_eps is None or ticks_per_second is None:
        return time_eps
    return min(float(Decimal(repr(time_eps)) * ticks_per_second), 1e300)  # 4.35 s stays exact


def choose_time_origin(earliest: int, latest: int) -> int:
    """Return what to subtract from integer times before they are converted to float64.

    The origin is a multiple of 1024, so a float64 holds it exactly, and subtracting it keeps the
    trailing zero bits of times that are coarser than their unit.
    """
    if max(-earliest, latest) <= MAX_EXACT_INTEGER:
        return 0
    return (earliest + latest) // 2048 * 1024


def make_inexact_time_error(example: int) -> DataError:
    return DataError(
        t"{Option('time')} holds integers such as {example} that span more than 2^54 units, so "
        t"their differences would be rounded. Divide them by 1000, or convert them to timestamps"
    )
