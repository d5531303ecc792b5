"""The stages of `fill_holes` alone: a task for each hole, and the input's rows as they were."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.common.table import Schema
from rmlop_dask.io.scratch.records import RecordKind, join, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.geometry.tree import build
from rmlop_dask.method.holes.balls import HoleBall, depths
from rmlop_dask.method.holes.hole_rows import shore_weights
from rmlop_dask.method.placing.attributes import blend
from rmlop_dask.method.placing.sampling import thin
from rmlop_dask.method.steps.patching import patch_holes
from rmlop_dask.method.surface.scales import Scales
from rmlop_dask.method.surface.surface import Surface

from .fitting import CARRIED, SURFACE
from .halos import in_balls
from .holes import HolePoints, chunks_round, surroundings, touching
from .restoring import RESTORED, OutputRows, Restored
from .shuffle import ROWS, Rows
from .survey import INPUT, Attributes, Block, Survey, reread_block

_SPARSEST = 3  # a hole's ring is gathered for rows so many times sparser than is typical; for more, a second time
_ROUND = 1.3  # rows within so many of a ball's radii give its spacing: more is steadier, and less local
_SHORE_APART = 1.5  # in spacings, between the rows that give attributes: a lumpy shore would bend their trends


MEASURED = RecordKind("measured", Rows)  # each chunk's `ROWS`, kept past the fit


class Patching(NamedTuple):
    """How holes are patched. `boxes` are the chunks', and `spacing` is the new points', if one is given."""

    scales: Scales
    boxes: np.ndarray
    spacing: float | None
    seed: int
    sketch: Sketch
    schema: Schema


class HolePatch(NamedTuple):
    """What the coordinator knows of the new points of some overlapping holes."""

    holes: HolePoints
    counts: dict[int, int]  # by the hole's number
    record: Restored | None = None


class _Rows(NamedTuple):
    """Points of the surface, with all that they carry."""

    rows: np.ndarray
    frames: np.ndarray
    spacing: np.ndarray
    variance: np.ndarray
    dimension: np.ndarray
    noise: np.ndarray
    attributes: Attributes


def keep_measured(runner: Runner, scratch: Scratch, chunks: int) -> None:
    """Write `MEASURED`, before the fit drops the rows."""
    runner.map("gather", partial(_keep_measured, scratch), [(chunk,) for chunk in range(chunks)])


def patch_balls(runner: Runner, scratch: Scratch, how: Patching, balls: list[HoleBall], first: int) -> list[HolePatch]:
    """Write the new rows of each group of balls that touch to `RESTORED`, under the numbers from `first` on."""
    groups = touching(balls, how.scales.row_spacing, how.scales.dimension)
    patches = runner.map("fill", partial(_patch, scratch, how), list(enumerate(groups, first)))
    SURFACE.drop(scratch)
    CARRIED.drop(scratch)
    MEASURED.drop(scratch)
    return patches


def keep_input(runner: Runner, scratch: Scratch, surveyed: Survey) -> list[Restored]:
    """Write `RESTORED` for each block of the input: all of its rows, as they are."""
    items = [(number, block, surveyed.censuses[number].digest) for number, block in enumerate(surveyed.blocks)]
    kept = runner.map("restore", partial(_keep, scratch), items)
    INPUT.drop(scratch)
    return kept


def _keep_measured(scratch: Scratch, chunk: int) -> None:
    MEASURED.put(scratch, Rows(ROWS.get(scratch, chunk).rows, {}), chunk)


def _keep(scratch: Scratch, number: int, block: Block | None, surveyed: int) -> Restored:
    given = reread_block(scratch, number, block, surveyed)
    count = len(given.points)
    hole, uncertainty = np.full(count, -1, np.int32), np.full(count, np.nan, np.float32)
    return _put(scratch, number, {"points": given.points, "hole": hole, "uncertainty": uncertainty} | given.attributes)


def _put(scratch: Scratch, number: int, arrays: dict[str, np.ndarray]) -> Restored:
    RESTORED.put(scratch, record := OutputRows(arrays), number)
    return Restored(number, len(arrays["points"]), 0, 0, take(record, np.arange(0)))


def _gather(scratch: Scratch, how: Patching, balls: Sequence[HoleBall], spacing: float) -> _Rows | None:
    """The surface in the balls, and in a ring round them that is wide enough for points `spacing` apart."""
    parts = []
    for chunk in chunks_round(how.boxes, balls, spacing):
        stored, carried = SURFACE.get(scratch, chunk), CARRIED.get(scratch, chunk)
        rows = in_balls(stored.axes[:, : len(stored.own)].T, surroundings(balls, spacing))
        rows = rows[stored.own[rows] & (stored.dimension[rows] == how.scales.dimension)]
        whole = np.hstack([stored.axes[:, rows].T, carried.rest[:, rows].T])
        others = (stored.frames, stored.spacing, stored.variance, stored.dimension, stored.noise)
        attributes = {name: values[rows] for name, values in carried.attributes.items()}
        parts.append(_Rows._make([whole, *(values[rows] for values in others), attributes]))
    return join(parts) if any(len(part.rows) for part in parts) else None


def _typical(spacings: np.ndarray, dimension: int) -> float:
    """The spacing of an even sample with as many rows on the same area, but for a few far sparser ones."""
    cells = np.minimum(spacings, _SPARSEST * np.median(spacings)).astype(float) ** dimension
    return float(cells.mean() ** (1 / dimension))


def _patch(scratch: Scratch, how: Patching, number: int, balls: list[HoleBall]) -> HolePatch:
    sketch, dimension, widest = how.sketch, how.scales.dimension, _SPARSEST * how.scales.row_spacing
    if (near := _gather(scratch, how, balls, widest)) is None:
        return HolePatch(HolePoints.unclosed(balls), {})
    depth = depths(near.rows[:, : sketch.size], balls)[0]
    around = _typical(near.spacing[depth <= _ROUND * max(depth.min(), 1)], dimension)
    spacing = how.spacing or around
    near = _gather(scratch, how, balls, max(spacing, around)) or near
    tree, order = build(near.rows, sketch.size)
    near = take(near, order)
    reach = max(spacing, around)
    ring, chunks = surroundings(balls, reach), chunks_round(how.boxes, balls, reach)
    parts = (MEASURED.get(scratch, chunk).rows for chunk in chunks)
    measured = np.concatenate([rows[in_balls(rows[:, : sketch.size], ring)] for rows in parts])
    surface = Surface(tree, near.frames, near.spacing, near.variance, near.dimension, near.noise)
    points, rows, variance, (_, which, balls, statuses, closed) = patch_holes(
        surface, measured, balls, spacing, how.seed
    )

    holes = HolePoints("", balls, statuses, closed, {}, spacing, dimension)
    counts = {ball.number: int(np.count_nonzero(which == place)) for place, ball in enumerate(balls)}
    if not len(points):
        return HolePatch(holes, counts)
    arrays = {
        "points": sketch.decode(rows).astype(how.schema.dtype, copy=False),
        "hole": np.array([ball.number for ball in balls], np.int32)[which],
        "uncertainty": (np.sqrt(variance + sketch.variance) * sketch.unit).astype(np.float32),
    }
    if near.attributes:
        apart = _SHORE_APART * max(spacing, around)
        even = thin(near.rows[:, : sketch.size], apart)
        both, known = np.concatenate([near.rows[even, : sketch.size], points]), len(even)
        new = known + np.arange(len(points))
        shore, index, weights = shore_weights(both, np.arange(known), new, dimension, _SHORE_APART * apart)
        for (name, values), kind in zip(near.attributes.items(), how.schema.kinds.values(), strict=True):
            arrays[name] = blend(values[even[shore]], kind, index, weights)
    order = np.argsort(which, kind="stable")
    record = _put(scratch, number, {name: values[order] for name, values in arrays.items()})
    return HolePatch(holes, counts, record)
