"""What a picture shows: a bounded sample of the clouds, on two or three axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np

from rmlop_dask.engine.queries.probing import Keep, sample
from rmlop_dask.engine.queries.rows import block_edges, fetch_rows
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import Schema, Source
from rmlop_dask.io.inputs.sources import open_like, open_source
from rmlop_dask.params import Hole

from .axes import Axes, choose_axes

MAX_POINTS = 30_000
DATA, FILL, INPUT, OUTLIER = "#2f6f9f", "#e8590c", "#5c6670", "#c2255c"
AROUND = 1.8  # how far the picture of one hole reaches, in its radii

_VALUES = 1 << 23  # the most coordinates in a sample
_NO_PLACE = 1e30  # a coordinate beyond this is a mark for no data
_DROPPED_NOISE = 4  # a row was dropped if it lies a spacing and so many times the noise further off than most rows


class Shown(Protocol):
    """What a picture needs of a result."""

    @property
    def points(self) -> Any: ...
    @property
    def is_sample(self) -> bool: ...
    @property
    def model(self) -> Mapping[str, Any]: ...
    @property
    def summary(self) -> Mapping[str, Any]: ...
    @property
    def schema(self) -> Schema: ...
    @property
    def holes(self) -> Sequence[Hole]: ...
    def __len__(self) -> int: ...
    def per_row(self, name: str) -> Any: ...
    def project(self, points: Any, *, return_distance: bool, progress: bool) -> Any: ...


class Moves(NamedTuple):
    """What became of each input row in a scene.

    A new sample has no row to match. Then a row's `distance` is from the repaired manifold, and it is `lost` if that
    is far. Otherwise the distance is from its own row of the result, and it is `lost` if that is an outlier.
    """

    distance: np.ndarray
    lost: np.ndarray
    lost_name: str

    @property
    def kept(self) -> np.ndarray:
        """The distances of the rows that are not lost."""
        return self.distance[~self.lost]

    @property
    def most(self) -> float:
        """Where a scale of the distances ends: the 99th percentile of those that moved."""
        moved = self.kept[self.kept > 0]
        return float(np.quantile(moved, 0.99)) if len(moved) else 1.0


@dataclass(frozen=True)
class Scene:
    """Points on some `axes`. `before` and `after` may be empty.

    `values` has the `uncertainty`, `dimension`, `hole` and `outlier` of the points in `after`, and in a new sample
    their `tau` and `chunk`. `full` has their n coordinates. Each of `marks` is a hole's number, centre and radius.
    """

    axes: Axes
    before: np.ndarray
    after: np.ndarray
    full: np.ndarray
    values: dict[str, np.ndarray]
    marks: list[tuple[int, np.ndarray, float]]
    moves: Moves | None

    @property
    def labels(self) -> list[str]:
        """The names of the axes."""
        return self.axes.labels


@dataclass(frozen=True)
class Marking:
    """The points of a result that stand out, and the names and colours of the others and of them."""

    marked: np.ndarray
    names: tuple[str, str]
    colours: tuple[str, str]

    @classmethod
    def of(cls, scene: Scene, like: Scene | None = None) -> "Marking":
        """The fill, or else the outliers. The scene `like` decides which."""
        values = (like or scene).values
        if "tau" in values or (values["hole"] >= 0).any():
            return cls(scene.values["hole"] >= 0, ("from data", "fill"), (DATA, FILL))
        return cls(scene.values["outlier"], ("rows", "outliers"), (DATA, OUTLIER))


@dataclass(frozen=True)
class Extras:
    """What only some pictures ask for: the `moves`, only the rows that `keep` marks, and how to read the input."""

    moves: bool = False
    keep: Keep | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)


def make_scene(
    result: Shown | None,
    points: Any = None,
    holes: Sequence[Hole] | None = None,
    extras: Extras = Extras(),
    *,
    axes: Any = None,
    hole: int | None = None,
    max_points: int = MAX_POINTS,
) -> Scene:
    """Sample a result, the input `points`, or both. The options are described in `rmlop_dask.plot`."""
    if not isinstance(max_points, Integral) or max_points < 1:
        raise InputError(f"max_points must be a whole number of 1 or more, not {max_points!r}")
    source = None
    if result is None:
        names = (source := open_source(points)).schema.columns
    else:
        names, holes = result.schema.columns, result.holes if holes is None else holes
        source = None if points is None else open_like(points, names, dict(extras.reading))
        if source is not None and len(source.schema.columns) != len(names):
            raise InputError(f"the points have {len(source.schema.columns)} coordinates, and the result {len(names)}")
    numbered = list(enumerate(holes or []))
    if hole is not None and not (isinstance(hole, Integral) and 0 <= hole < len(numbered)):
        raise InputError(f"hole must be the number of one of the {len(numbered)} holes, from 0, not {hole!r}")
    numbered = numbered if hole is None else [numbered[hole]]
    keep = extras.keep if hole is None else partial(near, [numbered[0][1]])
    count, nothing = min(max_points, _VALUES // len(names)), np.empty((0, len(names)))
    after, values = (nothing, {}) if result is None else _sample_result(result, count, keep)
    before, moves = nothing, None
    if result is not None and source is not None and extras.moves and not result.is_sample:
        before, moves = _own_rows(result, source, after, values)
    elif source is not None:
        before = sample(Runner(), source, count, keep)
        before = before[(np.abs(before) < _NO_PLACE).all(1)]
        moves = _from_manifold(result, before) if result is not None and extras.moves else None
    if not len(before) + len(after) and extras.keep is None:
        raise InputError("there are no points to show" + ("" if hole is None else f" near hole {hole}"))
    axes = choose_axes(after if len(after) else before, names, axes, hole is not None)
    marks = [(number, axes.place(ball.center), ball.radius) for number, ball in numbered]
    return Scene(axes, axes.place(before), axes.place(after), after, values, marks, moves)


def near(holes: Sequence[Hole], points: np.ndarray) -> np.ndarray:
    """Which points belong in the picture of any of some holes."""
    order, found = np.argsort(points[:, 0]), np.zeros(len(points), bool)
    firsts = points[order, 0].astype(float)
    for hole in holes:
        reach = AROUND * hole.radius
        rows = order[slice(*np.searchsorted(firsts, [hole.center[0] - reach, hole.center[0] + reach]))]
        found[rows] |= ((points[rows] - hole.center) ** 2).sum(1) < reach**2
    return found


def _sample_result(result: Shown, count: int, keep: Keep | None) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    import dask

    rows: Any = len(result)
    if keep is not None:
        lazy = hasattr(result.points, "map_blocks")
        kept = result.points.map_blocks(keep, drop_axis=1, meta=np.empty(0, bool)) if lazy else keep(result.points)
        rows = np.asarray(np.nonzero(kept)[0])
    total = len(result) if keep is None else len(rows)
    rows = np.sort(np.random.default_rng(0).choice(rows, min(count, total), replace=False))
    names = ("uncertainty", "dimension", "hole", "outlier", *(("tau",) if result.is_sample else ()))
    points, *arrays = dask.compute(result.points[rows], *(result.per_row(name)[rows] for name in names))
    values = dict(zip(names, arrays, strict=True)) | {"row": rows}
    if result.is_sample:
        values["chunk"] = np.searchsorted(np.cumsum(np.asarray(result.model["chunk_counts"])), rows, side="right")
    placed = (np.abs(points) < _NO_PLACE).all(1)
    return np.asarray(points[placed], float), {name: array[placed] for name, array in values.items()}


def _own_rows(
    result: Shown, source: Source, after: np.ndarray, values: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, Moves]:
    """The input's rows that became the sampled ones. New points come after those."""
    edges, given = block_edges(runner := Runner(), source), result.summary["counts"]["input"]
    if edges[-1] != given:
        raise InputError(f"the points must be the result's own input, which had {given:,} rows, not {edges[-1]:,}")
    before = fetch_rows(runner, source, edges, values["row"][values["row"] < given])
    distance, outlier = np.linalg.norm(after[: len(before)] - before, axis=1), values["outlier"][: len(before)]
    placed = (np.abs(before) < _NO_PLACE).all(1)
    return before[placed], Moves(distance[placed], outlier[placed], "outliers")


def _from_manifold(result: Shown, before: np.ndarray) -> Moves:
    if not len(before):
        return Moves(np.empty(0), np.empty(0, bool), "dropped")
    distance, estimates = result.project(before, return_distance=True, progress=False)[1], result.summary["estimates"]
    limit = np.median(distance) + estimates["spacing"] + _DROPPED_NOISE * estimates["noise"]
    return Moves(distance, distance > limit, "dropped")
