"""Polygons seen from above, as GeoJSON geometries in the first two columns of the sketch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def outline_of(geometries: Sequence[Mapping[str, Any]], origin: np.ndarray, unit: float) -> Any:
    """The union of some geometries, moved into the sketch."""
    import shapely
    from shapely.geometry import shape

    parts = shapely.make_valid([shape(geometry) for geometry in geometries])
    return shapely.union_all(shapely.transform(parts, lambda corners: (corners - origin[:2]) / unit))


def covers(outline: Any, points: np.ndarray) -> np.ndarray:
    """Which points lie under or over an outline."""
    import shapely

    return shapely.contains_xy(outline, points[:, 0], points[:, 1])
