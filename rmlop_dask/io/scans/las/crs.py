"""What a LAS file's coordinate reference system says about its units."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from rmlop_dask.io.common.files import require

# GeoTIFF's keys, and its codes for units with their lengths in metres.
_MODEL_TYPE, _GEOGRAPHIC = 1024, 2
_PLANE_SYSTEM, _PLANE_UNIT, _HEIGHT_SYSTEM, _HEIGHT_UNIT = 3072, 3076, 4096, 4099
_UNITS = {9001: ("metre", 1.0), 9002: ("foot", 0.3048), 9003: ("US survey foot", 1200 / 3937)}
_SAME_UNIT = 1e-3  # The two feet differ by 2 parts in a million, which no fit notices.

Unit = tuple[str, float]


def records(header: Any) -> list[Any]:
    return [record for record in [*header.vlrs, *(header.evlrs or ())] if record.user_id == "LASF_Projection"]


def in_degrees(header: Any) -> bool:
    wkt = _wkt(header).upper()
    geographic = _keys(header).get(_MODEL_TYPE) == _GEOGRAPHIC or ("GEOGC" in wkt and "PROJC" not in wkt)
    return geographic and bool(np.all(np.abs([header.mins[:2], header.maxs[:2]]) <= 360))


def mixed_units(header: Any) -> str | None:
    """The units of the plane and of the heights, in words, if the file states both and they differ."""
    wkt, keys = _wkt(header), _keys(header)
    plane = height = None
    if "VERT" in wkt.upper():
        plane, height = _units(wkt)
    elif not wkt and (_HEIGHT_UNIT in keys or _HEIGHT_SYSTEM in keys):
        plane = _UNITS.get(keys.get(_PLANE_UNIT, 0)) or _units(keys.get(_PLANE_SYSTEM, 0))[0]
        height = _UNITS.get(keys.get(_HEIGHT_UNIT, 0)) or _units(keys.get(_HEIGHT_SYSTEM, 0))[1]
    if plane is None or height is None or math.isclose(plane[1], height[1], rel_tol=_SAME_UNIT):
        return None
    return f"the unit of x and y is the {plane[0]} and that of z is the {height[0]}"


def same(header: Any, other: Any) -> bool:
    """Whether two headers name one system, however each spells it."""
    pyproj = require("pyproj", "Comparing coordinate reference systems")
    with suppress(pyproj.exceptions.CRSError):
        one, two = header.parse_crs(), other.parse_crs()
        heights = [
            {_keys(each).get(key) for each in (header, other)} - {None} for key in (_HEIGHT_SYSTEM, _HEIGHT_UNIT)
        ]
        alike = one is not None and two is not None and one.equals(two, ignore_axis_order=True)
        return alike and not one.is_geographic and all(len(codes) < 2 for codes in heights)
    return False


def _wkt(header: Any) -> str:
    return next(filter(None, (getattr(record, "string", "") for record in records(header))), "")


def _keys(header: Any) -> dict[int, int]:
    return {key.id: key.value_offset for record in records(header) for key in getattr(record, "geo_keys", ())}


def _units(system: str | int) -> tuple[Unit | None, Unit | None]:
    """The units of the plane and of the heights in a WKT or an EPSG code, as far as it gives them."""
    pyproj = require("pyproj", "A LAS file with a vertical reference system")
    try:
        parsed = pyproj.CRS(system)
    except pyproj.exceptions.CRSError:
        return None, None
    units = {
        axis.direction in ("up", "down"): (axis.unit_name, axis.unit_conversion_factor) for axis in parsed.axis_info
    }
    return None if parsed.is_geographic else units.get(False), units.get(True)
