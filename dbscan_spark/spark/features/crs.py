"""What a coordinate reference system (CRS) implies for distances."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import numpy as np
lazy import pyproj

from dbscan_spark.errors import Option, ParameterError
from dbscan_spark.extras import require_modules

CRS_KEY = "crs"  # in a column's metadata: a code, WKT or PROJJSON
WGS84 = "OGC:CRS84"
_MAX_SCALE_ERROR = 0.1  # UTM zones and national grids have under 1%, and Web Mercator over 1000%


@dataclass(frozen=True)
class Crs:
    """Coordinates are always in the order (x, y), or (longitude, latitude)."""

    definition: str = field(repr=False)
    name: str
    is_degrees: bool
    meters_per_unit: float | None  # None for angles, and for a projection that distorts lengths
    has_uniform_unit: bool = True  # false if heights have another unit than x and y

    def is_equivalent(self, other: Crs) -> bool:
        if self.definition == other.definition:
            return True
        if _is_wgs84(self.definition) and _is_wgs84(other.definition):
            return True
        require_modules("comparing two CRSs", "geo", "pyproj")
        return pyproj.CRS(self.definition).equals(other.definition, ignore_axis_order=True)

    def to_projjson(self) -> dict:
        if self.definition.startswith("{"):
            return dict(json.loads(self.definition))
        require_modules(f"the CRS {self.name}", "geo", "pyproj")
        return pyproj.CRS(self.definition).to_json_dict()

    def transform_to_wgs84(self, points: np.ndarray) -> np.ndarray:
        """Return (n, 2) longitudes and latitudes, which are infinite outside the CRS's domain."""
        if _is_wgs84(self.definition):
            return points
        return np.column_stack(_get_transformer(self.definition).transform(*points.T))


@cache
def parse_crs(definition: str) -> Crs:
    """Parse a code such as EPSG:2263, WKT or PROJJSON. WGS 84 needs no pyproj."""
    if _is_wgs84(definition):
        return Crs(definition, "WGS 84", is_degrees=True, meters_per_unit=None)
    require_modules("a CRS other than WGS 84", "geo", "pyproj")
    try:
        crs = pyproj.CRS(definition)
    except pyproj.exceptions.CRSError:
        raise ParameterError(
            t"{Option('crs')} must be a code such as EPSG:32633, WKT or PROJJSON; "
            t"got {definition[:100]!r}"
        ) from None
    factors = [axis.unit_conversion_factor for axis in crs.axis_info]
    if crs.is_geographic:
        return Crs(definition, crs.name, math.isclose(factors[0], math.radians(1)), None)
    meters_per_unit = None if _is_distorted(crs) else factors[0]
    return Crs(definition, crs.name, False, meters_per_unit, len(set(factors)) == 1)


@cache
def _is_wgs84(definition: str) -> bool:
    code = definition
    with suppress(ValueError, KeyError, TypeError):
        code = "{authority}:{code}".format_map(json.loads(definition)["id"])
    return code.upper() in (WGS84, "EPSG:4326")


def _is_distorted(crs: pyproj.CRS) -> bool:
    """Return whether map lengths differ much from ground lengths in the CRS's area of use."""
    if not crs.is_projected:
        return False
    crs = crs.source_crs if crs.is_bound and crs.source_crs else crs.to_2d()
    if not crs.area_of_use and (authority := crs.to_authority()):  # WKT 1 omits the area
        crs = pyproj.CRS.from_authority(*authority)
    if not (area := crs.area_of_use):
        return False
    width = (area.east - area.west) % 360 or 360
    steps = np.linspace(0.1, 0.9, 5)  # the corners of the area are seldom inside it
    grid = np.meshgrid(area.west + steps * width, area.south + steps * (area.north - area.south))
    try:
        factors = pyproj.Proj(crs).get_factors(grid[0].ravel(), grid[1].ravel())
    except pyproj.exceptions.ProjError:  # PROJ does not implement every projection
        return False
    scales = np.concatenate([factors.tissot_semimajor, factors.tissot_semiminor])
    return bool(np.any(np.abs(scales[np.isfinite(scales)] - 1) > _MAX_SCALE_ERROR))


@cache
def _get_transformer(definition: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(definition, WGS84, always_xy=True)
