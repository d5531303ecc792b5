"""The synchronised steps: each chunk computes its gradient, and the coordinator one step length for all."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.records import RecordKind, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.neighbors import Search
from rmlop_dask.method.geometry.partition import bounds
from rmlop_dask.method.holes.balls import HoleBall
from rmlop_dask.method.placing.sampling import evenly
from rmlop_dask.method.steps.forces import Field, gradient
from rmlop_dask.method.steps.renewal import HALO, OutputLengths, renew
from rmlop_dask.method.steps.step import (
    ANNEALING_STEPS,
    FIRST_LENGTH,
    LONGEST_MOVE,
    Sums,
    advance,
    pressure,
    step_length,
    sums,
)
from rmlop_dask.params import Settings

from .fitting import load_surface
from .halos import adjacent, near_box
from .holes import FILL, HolePoints, chunks_round
from .sampling import DISKS, THINNED, ScatterPoints
from .starting import Start

# Fields are renewed after this much movement, in spacings, or so many steps. Above three dimensions a field is read
# from far more points, and so both costs more and lasts longer. On a surface, one made after the annealing does not
# age: on rough ground each renewal gives the points other planes, and they would never rest. A solid is mostly border,
# and needs its walls fresh.
_STALE_MOVE, _STALE_STEPS = 0.5, 12
_DRIFT = 2.0  # how far beyond its first box a chunk's points are looked for, in spacings
_HALO_REACHES = 1.5  # a halo's least width, in reaches of the repulsion: wider lasts through more movement, at a cost
_START = "start"  # stands for the number of the step before step 0


class StepState(NamedTuple):
    """A chunk's points after a step, and the gradient there."""

    points: np.ndarray
    gradient: np.ndarray


class StoredField(NamedTuple):
    """What a renewal leaves for a chunk's steps."""

    field: Field
    exposed: np.ndarray  # which of its points are near a border
    halo: dict[int, np.ndarray]  # the rows of other chunks that the field reads


STEP = RecordKind("step", StepState)  # by the step's number, and the chunk
AT_REST = RecordKind("at_rest", ScatterPoints)  # by the chunk
FIELD = RecordKind("field", StoredField)  # by the number of the step that renewed it, and the chunk


class Descent(NamedTuple):
    """How the steps are taken."""

    lengths: OutputLengths
    search: Search
    settings: Settings
    callback: Callable[["Step"], object] | None


class _Round(NamedTuple):
    lengths: OutputLengths
    search: Search
    number: int
    renewal: int  # the step whose fields it uses
    length: float


class Step(NamedTuple):
    """One step. Lengths are root mean squares over all points, in spacings.

    Attributes:
        number: Counted from 0; step 0 only measures the starting points.
        movement: How far this step moved the points.
        force: The gradient at their new places.
        length: The Barzilai-Borwein length that this gives the next step.
        renewed: Whether halos, frames and τ were worked out afresh.
    """

    number: int
    movement: float
    force: float
    length: float
    renewed: bool


class Neighborhood(NamedTuple):
    """What the coordinator tells a chunk: the chunks beside it, and the fills and holes that it may touch."""

    chunk: int
    others: list[int]
    fills: list[str]
    balls: list[HoleBall]


class Points(NamedTuple):
    """Q after the steps: the last step's `STEP` records, with the last renewal's `FIELD`."""

    dimension: int
    counts: np.ndarray  # of the points that take steps,
    scatter: np.ndarray  # and of those in `AT_REST`
    boxes: np.ndarray
    neighborhoods: list[Neighborhood]
    history: list[Step]

    @property
    def totals(self) -> np.ndarray:
        """Each chunk's output points."""
        return self.counts + self.scatter

    @property
    def renewal(self) -> int:
        """The last step that renewed the fields."""
        return max(step.number for step in self.history if step.renewed)


def write_start_points(runner: Runner, scratch: Scratch, begun: Start, n_points: int) -> Points:
    """Write the first `STEP`: each chunk's disk sample and share of the fills, thinned to exactly `n_points` in all."""
    disks, fills = begun.disks, [fill for fill in begun.fills if fill.counts]
    available = disks.counts.copy()
    for chunk, count in (pair for fill in fills for pair in fill.counts.items()):
        available[chunk] += count
    moving = begun.moving_share(n_points)
    counts, scatter = _shares(available, moving), _shares(disks.scatter, n_points - moving)
    touching: list[list[HolePoints]] = [[] for _ in counts]
    for fill in fills:
        for chunk in chunks_round(disks.boxes, fill.balls, disks.spacing):
            touching[chunk].append(fill)
    names = [[fill.name for fill in near] for near in touching]
    items = [(chunk, (int(count), int(scatter[chunk])), names[chunk]) for chunk, count in enumerate(counts)]
    boxes = np.array(runner.map("sample", partial(_write_start, scratch, disks.name), items))
    DISKS.drop(scratch)
    THINNED.drop(scratch)
    beside = adjacent(boxes, (HALO + _DRIFT) * disks.spacing)
    balls = [
        [b for fill in near for b, s in zip(fill.balls, fill.statuses, strict=True) if s == "filled"]
        for near in touching
    ]
    return Points(
        disks.dimension,
        counts,
        scatter,
        boxes,
        [Neighborhood(c, beside[c], names[c], balls[c]) for c in range(len(counts))],
        [],
    )


def descend(runner: Runner, scratch: Scratch, points: Points, descent: Descent) -> tuple[Points, str]:
    """Step until the force is small (Eq. 17), and say why the steps ended."""
    lengths, search, settings, callback = descent
    unit = lengths.spacing * math.sqrt(points.counts.sum())
    items = [(near,) for near in points.neighborhoods if points.counts[near.chunk]]
    if not items:
        return points._replace(history=[Step(0, 0.0, 0.0, FIRST_LENGTH, True)]), "converged"
    history: list[Step] = []
    length, moved, renewal = 0.0, math.inf, 0
    for number in range(settings.max_steps + 1):
        ages = renewal <= ANNEALING_STEPS or points.dimension > 2
        aged = ages and number - renewal >= _STALE_STEPS * max(points.dimension / 3, 1)
        due = moved > _STALE_MOVE or aged
        stale, renewal = renewal, number if due else renewal
        pressed = lengths._replace(reach=lengths.reach * pressure(number, points.dimension))
        parts = runner.map("steps", partial(_step, scratch, _Round(pressed, search, number, renewal, length)), items)
        total = Sums(*map(math.fsum, zip(*parts, strict=True)))
        STEP.drop(scratch, number - 1 if number else _START)
        if stale != renewal:
            FIELD.drop(scratch, stale)
        length = step_length(total) if number else FIRST_LENGTH
        step = Step(number, math.sqrt(total.move2) / unit, math.sqrt(total.force2) / unit, length, renewal == number)
        history.append(step)
        moved = 0.0 if step.renewed else moved + step.movement
        if callback is not None and callback(step):
            return points._replace(history=history), "stopped"
        if number > ANNEALING_STEPS and step.force < settings.tolerance:
            return points._replace(history=history), "converged"
    return points._replace(history=history), "step limit"


def load_seeds(scratch: Scratch, near: Neighborhood, sketch: int) -> np.ndarray:
    """The starting points of the fills that a chunk may touch."""
    return np.concatenate([np.zeros((0, sketch)), *(FILL.get(scratch, name).points for name in near.fills)])


def _shares(available: np.ndarray, wanted: int) -> np.ndarray:
    """`wanted` in all, in proportion to what each chunk has."""
    total = max(int(available.sum()), 1)
    return np.diff([int(so_far) * wanted // total for so_far in np.cumsum(available)], prepend=0)


def _write_start(scratch: Scratch, disks: str, chunk: int, counts: tuple[int, int], fills: Sequence[str]) -> np.ndarray:
    parts = [fill.points[fill.chunk == chunk] for fill in (FILL.get(scratch, name) for name in fills)]
    points = np.concatenate([DISKS.get(scratch, disks, chunk).points, *parts])
    points = points.take(evenly(len(points), counts[0]), axis=0)
    STEP.put(scratch, StepState(points, np.zeros_like(points)), _START, chunk)
    thinned = THINNED.get(scratch, disks, chunk)
    resting = take(thinned, evenly(len(thinned.points), counts[1]))
    AT_REST.put(scratch, resting, chunk)
    return bounds(np.concatenate([points, resting.points]))


def _step(scratch: Scratch, now: _Round, near: Neighborhood) -> Sums:
    """Move a chunk and its halo by the last gradient, and take the gradient there.

    A neighbour moves its own points by the same arithmetic, so one round of tasks serves a whole step.
    """
    last = now.number - 1 if now.number else _START

    def moved(chunk: int, rows: np.ndarray | None = None) -> np.ndarray:
        before = STEP.get(scratch, last, chunk)
        points, forces = before if rows is None else take(before, rows)
        return advance(points, forces, now.length, LONGEST_MOVE * now.lengths.spacing)

    own = moved(near.chunk)
    if now.renewal == now.number:
        _renew(scratch, now, near, own, moved)
    stored = FIELD.get(scratch, now.renewal, near.chunk)
    points = np.concatenate([own, *(moved(other, rows) for other, rows in stored.halo.items())])
    forces = gradient(points, stored.field, now.lengths.reach)
    STEP.put(scratch, StepState(own, forces), now.number, near.chunk)
    before = STEP.get(scratch, last, near.chunk)
    return sums(own, forces, before.points, before.gradient)


def _renew(
    scratch: Scratch, now: _Round, near: Neighborhood, own: np.ndarray, moved: Callable[[int], np.ndarray]
) -> None:
    """Write the chunk's field, and as its halo of Q the foreign points that the field reads."""
    lengths, search = now.lengths, now.search
    box, reach = bounds(own), max(HALO * lengths.spacing, _HALO_REACHES * lengths.reach)
    offered, parts = {}, [own]
    for other in near.others:
        theirs = moved(other)
        offered[other] = near_box(theirs, box, reach)
        parts.append(theirs[offered[other]])
    points = np.concatenate(parts)
    del parts
    seeds = load_seeds(scratch, near, own.shape[1])
    field, exposed = renew(points, len(own), load_surface(scratch, near.chunk), seeds, near.balls, lengths, search)

    used = np.arange(len(points) + 1) < len(own)
    used[field.neighbors], used[field.laplacian.columns] = True, True
    place = np.append(np.cumsum(used[:-1], dtype=np.int32) - 1, np.int32(-1))
    laplacian = field.laplacian._replace(columns=place[field.laplacian.columns])
    field = field._replace(neighbors=place[field.neighbors], laplacian=laplacian)
    halo, start = {}, len(own)
    for other, rows in offered.items():
        if (wanted := used[start : start + len(rows)]).any():
            halo[other] = rows[wanted]
        start += len(rows)
    FIELD.put(scratch, StoredField(field, exposed, halo), now.number, near.chunk)
