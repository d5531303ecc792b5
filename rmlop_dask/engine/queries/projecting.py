"""Using a finished result chunk by chunk: each task reads one chunk and a halo, never the whole."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import dask
import numpy as np

from rmlop_dask.engine.stages.halos import near_box, within
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import Source, Table
from rmlop_dask.method.geometry.neighbors import closest, neighbors
from rmlop_dask.method.geometry.partition import bounds, box_distances
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.placing.projection import REACH, LocalManifold, complete

from .probing import table_of

_LANDMARKS, _FEWEST_LANDMARKS = 2048, 16  # in all, and of a chunk: more ask fewer chunks, and cost each row more
_BATCH_VALUES = 1 << 23  # coordinates that pass through the coordinator at a time
_TASK_VALUES, _FEWEST_TASK_ROWS = 1 << 19, 2048  # a larger task rebuilds its chunk less often, and shares out worse
_FRAME_VALUES = 8 * _TASK_VALUES  # coordinates whose frames are fitted at once: it bounds the memory
_ROUNDS = 3  # the chunks that an incomplete row may wander through: each is a round of tasks
_ROUNDING = 1e-6  # in spacings: widens a bound, so that rounding does not rule out the nearest chunk
_LARGEST = 1e100  # squares of larger values overflow
_BOX_SLACK = 3.0  # how far a point may lie outside its chunk's stored box, in spacings


@dataclass(frozen=True)
class _Rows:
    """Rows that are read inside the task that needs them, so that Dask neither sees nor keeps them."""

    points: Any

    def read(self) -> np.ndarray:
        return np.asarray(dask.compute(self.points, scheduler="sync", traverse=False)[0], float)


@dataclass(frozen=True)
class _Chunk:
    """A chunk of the result, and the chunks beside it."""

    own: _Rows
    others: list[_Rows]
    sketch: Sketch
    dimension: int
    spacing: float

    def piece(self) -> tuple[LocalManifold, int]:
        """The manifold over the chunk and its halo, whose first points are the chunk's own; and their count."""
        parts, reach = [self.own.read()], REACH * self.spacing
        own = self.sketch.project(parts[0])
        for points in (other.read() for other in self.others):
            places = self.sketch.project(points)
            near = near_box(places, bounds(own), reach)
            parts.append(
                points[near[neighbors(own, places[near], 1, reach)[0][:, 0] >= 0]] if len(near) else points[:0]
            )
        return LocalManifold(np.concatenate(parts), self.sketch, self.dimension, self.spacing), len(own)


class _Index(NamedTuple):
    """Each chunk's exact box in the sketch, and a few full rows from all over the result."""

    boxes: np.ndarray
    landmarks: np.ndarray


class Manifold:
    """A result's points, as chunks that know their neighbours."""

    def __init__(self, points: Any, model: Mapping[str, Any], estimates: Mapping[str, Any]) -> None:
        center, basis, counts, boxes = (
            np.asarray(model[n]) for n in ("center", "basis", "chunk_counts", "chunk_boxes")
        )
        self._sketch = Sketch(center, float(np.asarray(model["unit"])[0]), basis, len(basis) or len(center), True)
        self._points, self._counts, self._boxes = points, counts[counts > 0], boxes[counts > 0]
        self._dimension, self._spacing = estimates["dimension"], estimates["spacing"] / self._sketch.unit
        self._index: _Index | None = None

    @cached_property
    def _chunks(self) -> list[_Chunk]:
        ends, reach = np.cumsum(self._counts).tolist(), (REACH + 2 * _BOX_SLACK) * self._spacing
        rows = [_Rows(self._points[end - count : end]) for end, count in zip(ends, self._counts.tolist(), strict=True)]
        beside = ([rows[o] for o in within(self._boxes, box, reach) if o != c] for c, box in enumerate(self._boxes))
        return [_Chunk(*pair, self._sketch, self._dimension, self._spacing) for pair in zip(rows, beside, strict=True)]

    def frames(self, runner: Runner) -> Any:
        """Each point's tangent frame, (rows, d, n); lazy if the points are."""
        if not dask.is_dask_collection(self._points):
            return np.concatenate(runner.map("tangents", _frames, [(chunk,) for chunk in self._chunks]))
        import dask.array as da

        shape = self._dimension, len(self._sketch.center)
        return da.concatenate(
            [
                da.from_delayed(dask.delayed(partial(_frames, chunk))(), (count, *shape), np.float32)
                for chunk, count in zip(self._chunks, self._counts.tolist(), strict=True)
            ]
        )

    def project(self, runner: Runner, source: Source) -> Iterator[tuple[Table, np.ndarray]]:
        """The source's blocks in order, each with its points moved onto the manifold, and how far they moved."""
        columns = len(self._sketch.center)
        if len(source.schema.columns) != columns:
            raise InputError(f"the points have {len(source.schema.columns)} coordinates, and the result has {columns}")
        step = max(_BATCH_VALUES * len(source.blocks) // (columns * max(source.rows, 1)), 1)
        for first in range(0, len(source.blocks), step):
            tables = runner.map("read", table_of, [(block,) for block in source.blocks[first : first + step]])
            rows = np.concatenate([table.points for table in tables], dtype=float)
            if (np.abs(rows) > _LARGEST).any():
                raise InputError("the points hold an infinite or enormous value: mark a missing entry with NaN")
            feet = self._feet(runner, rows)
            distances = np.where(np.isnan(feet[:, 0]), np.nan, np.sqrt(np.nansum((feet - rows) ** 2, axis=1)))
            edges = np.cumsum([len(table.points) for table in tables])[:-1]
            for table, points, moved in zip(tables, np.split(feet, edges), np.split(distances, edges), strict=True):
                yield Table(points.astype(source.schema.dtype, copy=False), table.attributes), moved

    def _feet(self, runner: Runner, rows: np.ndarray) -> np.ndarray:
        """Rows with missing entries start from a guess, and go round again if they end beyond their chunk."""
        feet, missing = np.full(rows.shape, np.nan), np.isnan(rows)
        lacking, todo = missing.any(1), np.flatnonzero(~missing.all(1))
        for _ in range(_ROUNDS):
            if not len(todo):
                break
            owners, starts = self._locate(runner, np.where(missing[todo], feet[todo], rows[todo]))
            group = 2 * owners + lacking[todo]
            order = np.argsort(group * self._counts.max() + starts)  # near rows side by side search fastest
            groups = np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
            parts = [part for group in groups for part in self._cut(group)]
            items = [(self._chunks[owners[part[0]]], rows[todo[part]], starts[part]) for part in parts]
            strayed = np.zeros(len(todo), bool)
            for part, (found, left) in zip(parts, runner.map("project", _feet, items), strict=True):
                feet[todo[part]], strayed[part] = found, left
            todo = todo[strayed & lacking[todo]]
        return feet

    def _locate(self, runner: Runner, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chunk that has each row's nearest point, and that point's row in it."""
        boxes, landmarks = self._indexed(runner)
        task = partial(_bound, self._sketch, landmarks)
        routed = runner.map("route", task, [(part,) for part in self._cut(rows)])
        places, marks, limits = map(np.concatenate, zip(*routed, strict=True))
        limits += _ROUNDING * self._spacing
        # A chunk can hold a row's nearest point only if it comes within twice the limit of the row's landmark.
        widest, centers = np.zeros(len(landmarks)), self._sketch.project(landmarks)[:, None]
        np.maximum.at(widest, marks, limits)
        asked = []
        for number, box in enumerate(boxes):
            near = np.flatnonzero((box_distances(centers, box) <= 2 * widest)[marks])
            near = near[box_distances(places[near, None], box) <= limits[near]]
            asked += [(number, part) for part in self._cut(near)]
        items = [(self._chunks[number].own, places[part]) for number, part in asked]
        owners, starts, least = np.zeros(len(rows), int), np.zeros(len(rows), int), np.full(len(rows), np.inf)
        answers = runner.map("locate", partial(_nearest, self._sketch), items)
        for (number, part), (nearest, distances) in zip(asked, answers, strict=True):
            better = distances < least[part]
            owners[part[better]], starts[part[better]], least[part[better]] = number, nearest[better], distances[better]
        return owners, starts

    def _indexed(self, runner: Runner) -> _Index:
        if self._index is None:
            task = partial(_survey, self._sketch, max(_LANDMARKS // len(self._counts), _FEWEST_LANDMARKS))
            boxes, landmarks = zip(*runner.map("index", task, [(chunk.own,) for chunk in self._chunks]), strict=True)
            self._index = _Index(np.array(boxes), np.concatenate(landmarks))
        return self._index

    def _cut(self, rows: np.ndarray) -> list[np.ndarray]:
        size = max(_TASK_VALUES // len(self._sketch.center), _FEWEST_TASK_ROWS)
        return [rows[start : start + size] for start in range(0, len(rows), size)]


def _survey(sketch: Sketch, count: int, rows: _Rows) -> tuple[np.ndarray, np.ndarray]:
    points = rows.read()
    return bounds(sketch.project(points)), np.random.default_rng(0).permutation(points)[:count].copy()


def _bound(sketch: Sketch, landmarks: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    places = sketch.project(complete(rows, landmarks))
    return places, *closest(sketch.project(landmarks), places)


def _nearest(sketch: Sketch, rows: _Rows, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return closest(sketch.project(rows.read()), places)


def _feet(chunk: _Chunk, targets: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    piece, own = chunk.piece()
    feet, beside = piece.feet(targets, starts)
    return feet, beside >= own


def _frames(chunk: _Chunk) -> np.ndarray:
    piece, own = chunk.piece()
    parts = np.array_split(np.arange(own), 1 + own * len(chunk.sketch.center) // _FRAME_VALUES)
    return np.concatenate([piece.frames(rows).astype(np.float32) for rows in parts])
