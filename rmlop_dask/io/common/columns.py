"""Which columns are coordinates."""

import re
from collections.abc import Sequence

import numpy as np

from rmlop_dask.errors import InputError

from . import names
from .reader import Columns, Reader

AMBIGUOUS_WIDTHS = range(4, 13)
"""So many unnamed columns may be one cloud, or three coordinates with colours, normals and the like."""

DEGREES = "are longitude and latitude in degrees, beside a height: project them first, to UTM for example"

_TALLNESS = 500  # Height over width beyond which the width is in degrees: less would refuse masts and boreholes.
_FEWEST_TO_JUDGE = 10  # rows whose extent says anything about their units

_LONGITUDE = re.compile(r"(decimal)?(lon|long|lng|longitude)(deg|degrees|dd)?")
_LATITUDE = re.compile(r"(decimal)?(lat|latitude)(deg|degrees|dd)?")


def listed(items: Sequence[object], most: int = 16) -> str:
    """Names for a message."""
    return ", ".join(map(repr, items[:most])) + (", ..." if len(items) > most else "")


def as_list(option: object) -> list[str | int]:
    """An option that may be one value, several, or several in a string with commas."""
    if isinstance(option, str):
        return [word.strip() for word in option.split(",")]
    items = option if hasattr(option, "__iter__") else [option]
    return [int(item) if isinstance(item, int | np.integer) else str(item) for item in items]  # type: ignore[attr-defined]


def look_up(wanted: str | int, known: Sequence[str], option: str) -> str:
    """A column by its name, by its name in another letter case, or by its position from 0."""
    if wanted in known:
        return str(wanted)
    similar = [name for name in known if name.lower() == str(wanted).lower()]
    if len(similar) == 1:
        return similar[0]
    if option == "columns" and str(wanted).isdecimal() and int(wanted) < len(known):
        return known[int(wanted)]
    raise InputError(f"{option} names {wanted!r}, which is not among the {len(known)} here: {listed(known)}")


def choose_coordinates(reader: Reader, columns: object) -> tuple[str, ...]:
    """The columns of `reader` that are coordinates: those asked for, the format's own, or those that names suggest."""
    head = reader.head
    chosen = (reader.coordinates or _suggested(reader)) if columns is None else _requested(head, as_list(columns))
    for name in chosen:
        if head[name].dtype.kind not in "fiub":
            raise InputError(f"coordinates must be real numbers, and column {name!r} holds {head[name].dtype}")
    width = sum(1 if head[name].ndim == 1 else head[name].shape[1] for name in chosen)
    if width < 2:
        raise InputError(
            f"points need two or more numeric columns of coordinates, and there is {listed(chosen) or 'none'} "
            f"among {listed(list(head))}: choose them with --columns"
        )
    if reader.doubt and columns is None:
        raise InputError(f"{reader.doubt} (to take them as they are, give --columns {','.join(chosen)})")
    if len(chosen) > 2:
        _refuse_degrees(head, chosen, by_value=columns is None and not reader.projected)
    return chosen


def _numeric(head: Columns) -> list[str]:
    return [name for name, values in head.items() if values.dtype.kind in "fiuc"]


def _requested(head: Columns, wanted: list[str | int]) -> tuple[str, ...]:
    if wanted == ["all"] and "all" not in head:
        return tuple(_numeric(head))
    chosen = tuple(look_up(name, list(head), "columns") for name in wanted)
    if len(set(chosen)) < len(chosen):
        raise InputError(f"columns names one column twice: {listed(chosen)}")
    return chosen


def _suggested(reader: Reader) -> tuple[str, ...]:
    head = reader.head
    numeric = _numeric(head)
    if reader.named:
        numbered = tuple(name for name in head if re.fullmatch(r"coord_\d+", name))
        if found := names.find(head, "xyz") or names.find(head, "xy") or numbered:
            return found
        attributes = names.attribute_names(head)
        numeric = [name for name in numeric if name not in attributes]
    elif len(numeric) in AMBIGUOUS_WIDTHS:
        positions = [str(list(head).index(name)) for name in numeric]
        first = positions[1:4] if numeric[0] in reader.index else positions[:3]
        raise InputError(
            f"{len(numeric)} unnamed columns are ambiguous: give --columns {','.join(first)} if the others are "
            f"attributes, or --columns {','.join(positions)} if all are coordinates"
        )
    return tuple(name for name in numeric if name not in reader.index)


def _refuse_degrees(head: Columns, chosen: tuple[str, ...], by_value: bool) -> None:
    """Degrees and metres have no common distance. Names give them away, or a tiny footprint under a tall height."""
    found = [
        next((name for name in chosen if pattern.fullmatch(names.plain(name))), None)
        for pattern in (_LONGITUDE, _LATITUDE)
    ]
    if found[0] and found[1]:
        if not (np.any(np.abs(head[found[0]]) > 360) or np.any(np.abs(head[found[1]]) > 90)):
            raise InputError(f"columns {found[0]!r} and {found[1]!r} {DEGREES}")
    elif by_value and len(chosen) == 3 and all(head[name].shape == head[chosen[0]].shape[:1] for name in chosen):
        points = np.column_stack([head[name] for name in chosen]).astype(np.float64)
        points = points[np.isfinite(points).all(axis=1)]
        if len(points) >= _FEWEST_TO_JUDGE and look_like_degrees(points):
            raise InputError(
                f"by their values, columns {chosen[0]!r} and {chosen[1]!r} {DEGREES} "
                f"(if they are not, give --columns {','.join(chosen)})"
            )


def look_like_degrees(points: np.ndarray) -> bool:
    """Whether finite rows of x, y and z have a tiny footprint on the globe, under a tall height."""
    extent, reach = np.ptp(points, axis=0), np.sort(np.abs(points[:, :2]).max(axis=0))
    on_the_globe = reach[0] <= 90 and 1 < reach[1] <= 180
    return bool(on_the_globe and extent[:2].min() > 0 and extent[:2].max() < min(1, extent[2] / _TALLNESS))
