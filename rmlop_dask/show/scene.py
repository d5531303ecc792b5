"""What a picture shows: a bounded sample of the clouds, on two or three axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from rmlop_dask.engine.queries.probing import sample
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.columns import look_up
from rmlop_dask.io.common.table import Schema
from rmlop_dask.io.inputs.sources import open_like, open_source
from rmlop_dask.params import Hole

MAX_POINTS = 30_000
DATA, FILL, INPUT, OUTLIER = "#2f6f9f", "#e8590c", "#5c6670", "#c2255c"

_VALUES = 1 << 23  # the most coordinates in a sample
_NO_PLACE = 1e30  # a coordinate beyond this is a mark for no data
_AROUND = 1.8  # how far the picture of one hole reaches, in its radii


class Shown(Protocol):
    """What a picture needs of a result."""

    @property
    def points(self) -> Any: ...
    @property
    def is_sample(self) -> bool: ...
    @property
    def model(self) -> Mapping[str, Any]: ...
    @property
    def schema(self) -> Schema: ...
    @property
    def holes(self) -> Sequence[Hole]: ...
    def __len__(self) -> int: ...
    def per_row(self, name: str) -> Any: ...


@dataclass(frozen=True)
class Scene:
    """Points on the axes called `labels`. `before` and `after` may be empty.

    `values` has the `uncertainty` and `dimension` of the points in `after`; and their `hole`, `tau` and `chunk` in a
    new sample, or else `outlier`.
    `full` has their n coordinates. Each of `marks` is a hole's number, centre and radius.
    """

    labels: list[str]
    angles: tuple[float, float]
    before: np.ndarray
    after: np.ndarray
    full: np.ndarray
    values: dict[str, np.ndarray]
    marks: list[tuple[int, np.ndarray, float]]


@dataclass(frozen=True)
class Marking:
    """The points of a result that stand out, and the names and colours of the others and of them."""

    marked: np.ndarray
    names: tuple[str, str]
    colours: tuple[str, str]

    @classmethod
    def of(cls, scene: Scene) -> "Marking":
        """The fill of a new sample, or else the outliers."""
        if "hole" in scene.values:
            return cls(scene.values["hole"] >= 0, ("from data", "fill"), (DATA, FILL))
        return cls(scene.values["outlier"], ("rows", "outliers"), (DATA, OUTLIER))


def make_scene(
    result: Shown | None,
    points: Any = None,
    holes: Sequence[Hole] | None = None,
    axes: Any = None,
    hole: int | None = None,
    max_points: int = MAX_POINTS,
) -> Scene:
    """Sample a result, the input `points`, or both. The options are described in `rmlop_dask.plot`."""
    if not isinstance(max_points, Integral) or max_points < 1:
        raise InputError(f"max_points must be a whole number of 1 or more, not {max_points!r}")
    if result is None:
        source = open_source(points)
        names = source.schema.columns
    else:
        names, holes = result.schema.columns, result.holes if holes is None else holes
        if points is not None and len((source := open_like(points, names, {})).schema.columns) != len(names):
            raise InputError(f"the points have {len(source.schema.columns)} coordinates, and the result {len(names)}")
    numbered = list(enumerate(holes or []))
    if hole is not None and not (isinstance(hole, Integral) and 0 <= hole < len(numbered)):
        raise InputError(f"hole must be the number of one of the {len(numbered)} holes, from 0, not {hole!r}")
    numbered = numbered if hole is None else [numbered[hole]]
    keep = None if hole is None else partial(_near, numbered[0][1])
    count, nothing = min(max_points, _VALUES // len(names)), np.empty((0, len(names)))
    before = nothing if points is None else sample(Runner(), source, count, keep)
    after, values = (nothing, {}) if result is None else _sample_result(result, count, keep)
    if not len(before) + len(after):
        raise InputError("there are no points to show" + ("" if hole is None else f" near hole {hole}"))
    origin, basis, labels, angles = _choose_axes(after if len(after) else before, names, axes, hole is not None)
    marks = [(number, (ball.center - origin) @ basis.T, ball.radius) for number, ball in numbered]
    return Scene(labels, angles, (before - origin) @ basis.T, (after - origin) @ basis.T, after, values, marks)


def _near(hole: Hole, points: Any) -> Any:
    return ((points - hole.center) ** 2).sum(1) < (_AROUND * hole.radius) ** 2


def _sample_result(result: Shown, count: int, keep: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    import dask

    rows: Any = len(result) if keep is None else np.asarray(np.nonzero(keep(result.points))[0])
    total = len(result) if keep is None else len(rows)
    rows = np.sort(np.random.default_rng(0).choice(rows, min(count, total), replace=False))
    names = ("uncertainty", "dimension", *(("hole", "tau") if result.is_sample else ("outlier",)))
    points, *arrays = dask.compute(result.points[rows], *(result.per_row(name)[rows] for name in names))
    values = dict(zip(names, arrays, strict=True))
    if result.is_sample:
        values["chunk"] = np.searchsorted(np.cumsum(np.asarray(result.model["chunk_counts"])), rows, side="right")
    placed = (np.abs(points) < _NO_PLACE).all(1)
    return np.asarray(points[placed], float), {name: array[placed] for name, array in values.items()}


def _choose_axes(
    points: np.ndarray, names: tuple[str, ...], axes: Any, local: bool
) -> tuple[np.ndarray, np.ndarray, list[str], tuple[float, float]]:
    """The origin, the axes as rows, their names, and the elevation and azimuth that show them well."""
    columns = len(names)
    if axes is None:
        axes = "principal" if local or columns > 3 else range(columns)
    if isinstance(axes, str):
        if axes != "principal":
            raise InputError(f'axes must be "principal", or two or three columns or vectors, not {axes!r}')
        some = np.random.default_rng(0).permutation(points)[:1000]
        basis = np.linalg.svd(some - some.mean(0), full_matrices=False)[2][:3]
        basis = np.vstack([basis, np.zeros((min(columns, 3) - len(basis), columns))])
        basis *= np.sign(np.take_along_axis(basis, np.abs(basis).argmax(1)[:, None], 1))
        name, angles = ("local", (72, -45)) if local else ("PC", (55, -45))
        return some.mean(0), basis, [f"{name} {k + 1}" for k in range(len(basis))], angles
    if not isinstance(axes, Sequence | np.ndarray) or len(axes) not in (2, 3):
        raise InputError(f"axes must be two or three columns or vectors, not {axes!r}")
    if all(isinstance(axis, str | Integral) for axis in axes):
        labels = [look_up(axis, names, "columns") for axis in axes]
        return np.zeros(columns), 1.0 * (np.array(labels)[:, None] == np.array(names)), labels, (35, -30)
    if any(np.shape(axis) != (columns,) for axis in axes):
        raise InputError(f"each vector in axes must have {columns} coordinates")
    return np.zeros(columns), np.array(axes, float), [f"axis {k + 1}" for k in range(len(axes))], (35, -30)
