"""The settings of a run and the holes that it is given, checked before any work."""

import json
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .errors import InputError
from .geojson import circle_round, is_geojson, polygons_in

FillShape = Literal["auto", "curved", "flat"]
FILLS = ("auto", "curved", "flat")
SEARCHES = ("auto", "exact", "approximate")
MAX_DIMENSION = 30


@dataclass(frozen=True)
class Settings:
    """Everything but the input and the holes that decides a result. `None` means: take it from the data.

    Lengths are in the input's units.

    Attributes:
        n_points: Rows of the result; by default as many as the input has distinct valid rows.
        seed: Decides the sketch, the samples and the starting points.
        chunk_size: Output points in a chunk, on average.
        neighbors: "exact" (a k-d tree), "approximate" (pynndescent), or "auto".
        dimension: The intrinsic dimension d.
        noise: The noise's standard deviation in one direction.
        attraction_radius: h1, Eq. 4: one support size for all of P, in place of one chosen place by place.
        repulsion_radius: h2, Eq. 5: how far output points push each other.
        sketch_size: m, Remark 2.1: the dimension in which distances are taken.
        rank: How many principal directions the output keeps; the number of columns keeps all.
        fill: "auto", "curved" or "flat", for the holes that do not say.
        max_hole_radius: With `holes="auto"`, fill gaps up to this radius, whatever their share of the cloud.
        max_steps: The most Barzilai-Borwein steps.
        tolerance: Stop when the RMS force is below this many spacings.
        spacing: The distance between neighbouring output points, in place of `n_points`.
        keep_outliers: Take no row for an outlier.
        keep_open: GeoJSON polygons, or the path of a file of them, under which nothing is filled.
    """

    n_points: int | None = None
    seed: int = 0
    chunk_size: int | None = None
    neighbors: str = "auto"
    dimension: int | None = None
    noise: float | None = None
    attraction_radius: float | None = None
    repulsion_radius: float | None = None
    sketch_size: int | None = None
    rank: int | None = None
    fill: FillShape = "auto"
    max_hole_radius: float | None = None
    max_steps: int = 80
    tolerance: float = 0.018
    spacing: float | None = None
    keep_outliers: bool = False
    keep_open: Any = None

    def __post_init__(self) -> None:
        least = {"n_points": 1, "seed": 0, "chunk_size": 1, "dimension": 1, "sketch_size": 2, "rank": 2, "max_steps": 0}
        for name, smallest in least.items():
            value = getattr(self, name)
            if value is not None or name in ("seed", "max_steps"):
                if not (_is_number(value) and value == int(value) and smallest <= value < 2**63):
                    raise InputError(f"{name} must be a whole number of {smallest} or more, not {value!r}")
                object.__setattr__(self, name, int(value))
        for name in ("noise", "attraction_radius", "repulsion_radius", "max_hole_radius", "tolerance", "spacing"):
            value = getattr(self, name)
            if value is not None or name == "tolerance":
                object.__setattr__(self, name, _positive(name, value, zero=name in ("noise", "tolerance")))
        if self.spacing is not None and self.n_points is not None:
            raise InputError("n_points (--n-points) and spacing (--spacing) both set the output's size: give one")
        if not isinstance(self.keep_outliers, bool | np.bool_):
            raise InputError(f"keep_outliers must be True or False, not {self.keep_outliers!r}")
        object.__setattr__(self, "keep_outliers", bool(self.keep_outliers))
        if self.keep_open is not None:
            given = read_holes(self.keep_open) if isinstance(self.keep_open, str | os.PathLike) else self.keep_open
            object.__setattr__(self, "keep_open", [polygon for polygon, _ in polygons_in(given, "keep_open")])
        _choice("neighbors", self.neighbors, SEARCHES)
        _choice("fill", self.fill, FILLS)
        if (self.dimension or 0) > MAX_DIMENSION:
            raise InputError(f"dimension must be at most {MAX_DIMENSION}, not {self.dimension}")


@dataclass(frozen=True, eq=False)
class Hole:
    """A ball round a hole, and what became of it.

    Attributes:
        center: Its centre, which need not lie on the manifold.
        radius: Its radius.
        fill: "curved" follows the curvature round the hole; "flat" spans it with a membrane; "auto" is as stiff as
            the data round the hole support.
        row: The input row that it was centred on, if it was given so.
        confidence: For a hole that was found, how squarely its rim faces its centre, from 0 to 1.
        status: "filled", "partly filled", "nothing missing", "cannot be closed", "too large", "found" or
            "left open".
        n_points: How many output points fill it.
        area: The area that was missing: on a curve the length, and in more dimensions the volume.
        share: How much of it was closed, from 0 to 1.
        reason: Why it was left open.
        polygon: The GeoJSON polygon that marked it, if one did.
    """

    center: np.ndarray = field(repr=False)
    radius: float
    fill: FillShape = "auto"
    row: int | None = None
    confidence: float | None = None
    status: str = "marked"
    n_points: int = 0
    area: float | None = None
    share: float | None = None
    reason: str | None = None
    polygon: dict[str, Any] | None = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        """The hole as an entry of a holes file."""
        entry = vars(self) | {"center": self.center.tolist()}
        return {name: value for name, value in entry.items() if value is not None}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "Hole":
        """The inverse of `to_json`."""
        return cls(**{**entry, "center": np.array(entry["center"], float)})


def seed_of(rng: Any) -> int:
    """The seed that stands for `rng`: a whole number itself, or else a draw from what NumPy makes of it."""
    if isinstance(rng, numbers.Number | str):
        return rng  # type: ignore[return-value]  # `Settings` checks it
    return int(np.random.default_rng(rng).integers(2**63))


def parse_marks(holes: Any, columns: int, fill: str) -> tuple[list[Hole], bool]:
    """Checked holes from pairs, mappings, `Hole`s, GeoJSON or a JSON file; and whether "auto" was among them."""
    if isinstance(holes, str | os.PathLike):
        holes = [holes] if _is_auto(holes) else read_holes(holes)
    if isinstance(holes, Mapping | Hole) or is_geojson(holes):
        holes = [holes]
    if not isinstance(holes, Iterable):
        raise InputError(f'holes must be "auto" or a list of (center, radius), not {holes!r}')
    entries, finding = list[Any](), False
    for entry in holes:
        if _is_auto(entry):
            finding = True
        elif is_geojson(entry):
            for polygon, about in polygons_in(entry, "holes"):
                entries.append({"polygon": polygon, "fill": about["fill"] if about.get("fill") in FILLS else "auto"})
        else:
            entries.append(entry)
    return [_parse_hole(f"hole {number}", hole, columns, fill) for number, hole in enumerate(entries)], finding


def parse_holes(holes: Any, columns: int, fill: str) -> list[Hole] | None:
    """The marks alone; None for "auto" with none."""
    marks, finding = parse_marks(holes, columns, fill)
    return None if finding and not marks else marks


def _is_auto(entry: Any) -> bool:
    return isinstance(entry, str) and entry.lower() == "auto"


def read_holes(path: str | os.PathLike[str]) -> list[Any]:
    """The entries of a holes file."""
    try:
        entries = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"the holes file {os.fspath(path)!r} cannot be read as JSON: {error}") from None
    return entries if isinstance(entries, list) else [entries]


def _parse_hole(name: str, hole: Any, columns: int, fill: str) -> Hole:
    if isinstance(hole, Hole):
        hole = {"center": hole.center, "radius": hole.radius, "fill": hole.fill, "polygon": hole.polygon}
    elif not isinstance(hole, Mapping):
        try:
            center, radius = hole
        except (TypeError, ValueError):
            raise InputError(f"{name} must be a pair (center, radius); holes is a list of such pairs") from None
        hole = {"center": center, "radius": radius}
    hole = {str(key).lower().replace("centre", "center"): value for key, value in hole.items()}
    if unknown := hole.keys() - Hole.__dataclass_fields__.keys():
        raise InputError(f"{name} has the unknown key {min(unknown)!r}: use center or row, radius and fill")
    how = _choice(f"the fill of {name}", hole.get("fill", "auto"), FILLS).replace("auto", fill)
    if hole.get("polygon") is not None:
        if columns != 3 or len(polygons := polygons_in(hole["polygon"], name)) != 1:
            raise InputError(f"{name} must be one polygon, over points with the three coordinates x, y and z")
        middle, size = circle_round(polygons[0][0])
        return Hole(np.append(middle, 0), _positive(f"the size of {name}", size), how, polygon=polygons[0][0])
    radius = _positive(f"the radius of {name}", hole.get("radius"))
    if "center" not in hole:
        row: Any = hole.get("row")
        if not (_is_number(row) and row == int(row) and row >= 0):
            raise InputError(f"{name} needs a center, or a row that is a whole number from 0, not {row!r}")
        return Hole(np.full(columns, np.nan), radius, how, int(row))
    try:
        center = np.array(hole["center"], float)
    except (TypeError, ValueError):
        raise InputError(f"the center of {name} must be {columns} numbers") from None
    if center.shape != (columns,):
        raise InputError(f"the center of {name} has {center.size} coordinates, and the points have {columns}")
    if not np.isfinite(center).all():
        raise InputError(f"the center of {name} must be finite")
    return Hole(center, radius, how)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def _positive(name: str, value: Any, zero: bool = False) -> float:
    if not (_is_number(value) and (value > 0 or (zero and value == 0))):
        raise InputError(f"{name} must be a positive number{' or zero' if zero else ''}, not {value!r}")
    return float(value)


def _choice(name: str, value: Any, choices: tuple[str, ...]) -> Any:
    if not (isinstance(value, str) and value in choices):
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value
