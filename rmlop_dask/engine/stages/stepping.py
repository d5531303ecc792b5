"""The synchronised steps: each chunk computes its gradient, and the coordinator one step length for all."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.scratch import Record, Scratch
from rmlop_dask.method.geometry.least_squares import SparseRows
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
from .starting import HolePoints, Start, chunks_round

# Fields are renewed after this much movement, in spacings, or so many steps. Above three dimensions a field is read
# from far more points, and so both costs more and lasts longer.
_STALE_MOVE, _STALE_STEPS = 0.5, 12
_DRIFT = 2.0  # how far beyond its first box a chunk's points are looked for, in spacings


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
    """Q after the steps: the records `step/last/c`, with the fields `field/renewal/c`."""

    dimension: int
    counts: np.ndarray
    boxes: np.ndarray
    neighborhoods: list[Neighborhood]
    history: list[Step]

    @property
    def renewal(self) -> int:
        """The last step that renewed the fields."""
        return max(step.number for step in self.history if step.renewed)


def write_start_points(runner: Runner, scratch: Scratch, begun: Start, n_points: int) -> Points:
    """Write `step/start/c`: each chunk's disk sample and share of the fills, thinned to exactly `n_points` in all."""
    disks, fills = begun.disks, [fill for fill in begun.fills if fill.counts]
    available = disks.counts.copy()
    for chunk, count in (pair for fill in fills for pair in fill.counts.items()):
        available[chunk] += count
    total = int(available.sum())
    counts = np.diff([int(so_far) * n_points // total for so_far in np.cumsum(available)], prepend=0)
    touching: list[list[HolePoints]] = [[] for _ in counts]
    for fill in fills:
        for chunk in chunks_round(disks.boxes, fill.balls, disks.spacing):
            touching[chunk].append(fill)
    names = [[fill.name for fill in near] for near in touching]
    items = [(chunk, int(count), names[chunk]) for chunk, count in enumerate(counts)]
    boxes = np.array(runner.map("sample", partial(_write_start, scratch, disks.name), items))
    scratch.drop("disks")
    beside = adjacent(boxes, (HALO + _DRIFT) * disks.spacing)
    balls = [
        [b for fill in near for b, s in zip(fill.balls, fill.statuses, strict=True) if s == "filled"]
        for near in touching
    ]
    return Points(
        disks.dimension, counts, boxes, [Neighborhood(c, beside[c], names[c], balls[c]) for c in range(len(counts))], []
    )


def descend(
    runner: Runner,
    scratch: Scratch,
    points: Points,
    lengths: OutputLengths,
    search: Search,
    settings: Settings,
    callback: Callable[[Step], object] | None,
) -> tuple[Points, str]:
    """Step until the force is small (Eq. 17), and say why the steps ended."""
    unit = lengths.spacing * math.sqrt(points.counts.sum())
    items = [(near,) for near in points.neighborhoods if points.counts[near.chunk]]
    history: list[Step] = []
    length, moved, renewal = 0.0, math.inf, 0
    for number in range(settings.max_steps + 1):
        due = moved > _STALE_MOVE or number - renewal >= _STALE_STEPS * max(points.dimension / 3, 1)
        stale, renewal = renewal, number if due else renewal
        pressed = lengths._replace(reach=lengths.reach * pressure(number, points.dimension))
        parts = runner.map("steps", partial(_step, scratch, pressed, search, number, renewal, length), items)
        total = Sums(*map(math.fsum, zip(*parts, strict=True)))
        scratch.drop(f"step/{number - 1}" if number else "step/start")
        if stale != renewal:
            scratch.drop(f"field/{stale}")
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
    return np.concatenate([np.zeros((0, sketch)), *(scratch.get(name)["points"] for name in near.fills)])


def _write_start(scratch: Scratch, disks: str, chunk: int, count: int, fills: Sequence[str]) -> np.ndarray:
    parts = [record["points"][record["chunk"] == chunk] for record in map(scratch.get, fills)]
    points = np.concatenate([scratch.get(f"{disks}/{chunk}")["points"], *parts])
    points = points.take(evenly(len(points), count), axis=0)
    scratch.put(f"step/start/{chunk}", {"points": points, "gradient": np.zeros_like(points)})
    return bounds(points)


def _step(
    scratch: Scratch,
    lengths: OutputLengths,
    search: Search,
    number: int,
    renewal: int,
    length: float,
    near: Neighborhood,
) -> Sums:
    """Move a chunk and its halo by the last gradient, and take the gradient there.

    A neighbour moves its own points by the same arithmetic, so one round of tasks serves a whole step.
    """
    last = f"step/{number - 1 if number else 'start'}"

    def moved(chunk: int, rows: np.ndarray | None = None) -> np.ndarray:
        before = scratch.get(f"{last}/{chunk}")
        points, forces = (
            before[name] if rows is None else before[name].take(rows, axis=0) for name in ("points", "gradient")
        )
        return advance(points, forces, length, LONGEST_MOVE * lengths.spacing)

    own = moved(near.chunk)
    if renewal == number:
        _renew(scratch, lengths, search, number, near, own, moved)
    record = scratch.get(f"field/{renewal}/{near.chunk}")
    halo = [moved(other, record[f"halo_{other}"]) for other in near.others if f"halo_{other}" in record]
    points = np.concatenate([own, *halo])
    forces = gradient(points, _field(record), lengths.reach)
    scratch.put(f"step/{number}/{near.chunk}", {"points": own, "gradient": forces})
    before = scratch.get(f"{last}/{near.chunk}")
    return sums(own, forces, before["points"], before["gradient"])


def _renew(
    scratch: Scratch,
    lengths: OutputLengths,
    search: Search,
    number: int,
    near: Neighborhood,
    own: np.ndarray,
    moved: Callable[[int], np.ndarray],
) -> None:
    """Write the chunk's field, and as its halo of Q the foreign points that the field reads."""
    box, reach = bounds(own), max(HALO * lengths.spacing, 1.5 * lengths.reach)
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
    record: Record = dict(zip(Field._fields[:6], field[:6], strict=True)) | field.laplacian._asdict()
    record |= {"exposed": exposed, "neighbors": place[field.neighbors], "columns": place[field.laplacian.columns]}
    start = len(own)
    for other, rows in offered.items():
        if (wanted := used[start : start + len(rows)]).any():
            record[f"halo_{other}"] = rows[wanted]
        start += len(rows)
    scratch.put(f"field/{number}/{near.chunk}", record)


def _field(record: Record) -> Field:
    laplacian = SparseRows(*(record[name] for name in SparseRows._fields))
    return Field._make([*(record[name] for name in Field._fields[:7]), laplacian])
