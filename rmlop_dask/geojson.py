"""Polygons seen from above, read from GeoJSON. Their coordinates are the cloud's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .errors import InputError

_KINDS = ("Polygon", "MultiPolygon")


def is_geojson(entry: Any) -> bool:
    """Whether an entry of a holes file is a GeoJSON object, or anything that can give one, as shapely's shapes can."""
    return hasattr(entry, "__geo_interface__") or (isinstance(entry, Mapping) and "type" in entry)


def polygons_in(entry: Any, name: str) -> list[tuple[dict[str, Any], Mapping[str, Any]]]:
    """Each polygon of a geometry, a feature, a collection or a list of those, with its feature's properties."""
    entry = getattr(entry, "__geo_interface__", entry)
    if isinstance(entry, list | tuple):
        return [pair for part in entry for pair in polygons_in(part, name)]
    kind = entry.get("type") if isinstance(entry, Mapping) else None
    if kind in ("FeatureCollection", "GeometryCollection"):
        return polygons_in(entry.get("features") or entry.get("geometries") or [], name)
    if kind == "Feature":
        properties = entry["properties"] if isinstance(entry.get("properties"), Mapping) else {}
        return [(polygon, properties) for polygon, _ in polygons_in(entry.get("geometry") or [], name)]
    if kind not in _KINDS:
        raise InputError(f"{name} must be GeoJSON polygons, not {kind or type(entry).__name__!r}")
    try:
        parts = entry["coordinates"] if kind == "MultiPolygon" else [entry["coordinates"]]
        rings = [[np.array([corner[:2] for corner in ring], float) for ring in part] for part in parts]
        if not all(
            part and all(len(r) > 2 and r.shape[1] == 2 and np.isfinite(r).all() for r in part) for part in rings
        ):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise InputError(f"each ring of a polygon in {name} must be three or more pairs of finite numbers") from None
    return [({"type": "Polygon", "coordinates": [ring.tolist() for ring in part]}, {}) for part in rings]


def circle_round(polygon: Mapping[str, Any]) -> tuple[np.ndarray, float]:
    """The centre and the radius of a circle that holds a polygon."""
    corners = np.array(polygon["coordinates"][0])
    center = (corners.min(0) + corners.max(0)) / 2
    return center, float(np.linalg.norm(corners - center, axis=1).max())
