"""The columns of a summary, with the user's names."""

from collections.abc import Sequence

from dbscan_spark.errors import ParameterError

_POINT_FIELDS = ("centroid", "min", "max", "nearest")


def list_measures(
    coordinate_names: Sequence[str], dimensions: int, has_weight: bool, has_time: bool
) -> dict[str, tuple[str, int | None]]:
    """Return each column's field and any axis in it. Without names, a point stays one column."""
    fields = ["size", "core_points", *["weight"] * has_weight]
    fields += ["centroid", "min", "max", "radius", "nearest"]
    fields += ["first_time", "last_time", "duration"] * has_time + ["hull"] * (dimensions == 2)
    measures: dict[str, tuple[str, int | None]] = {}
    for field in fields:
        if coordinate_names and field in _POINT_FIELDS:
            measures |= {f"{field}_{n}": (field, axis) for axis, n in enumerate(coordinate_names)}
        else:
            measures[field] = (field, None)
    return measures


def rename_keys(names: Sequence[str], measure_names: Sequence[str]) -> list[str]:
    """Put `group_` before each name that another column has."""
    key_names: list[str] = []
    for name in names:
        while name.lower() in {other.lower() for other in (*key_names, *measure_names)}:
            name = f"group_{name}"
        key_names.append(name)
    return key_names


def make_mixed_keys_error(key_names: Sequence[str]) -> ParameterError:
    return ParameterError(
        f"by: a cluster spans several values of {', '.join(key_names)}; "
        "pass the by columns that were passed to dbscan"
    )
