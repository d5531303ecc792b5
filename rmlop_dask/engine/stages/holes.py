"""Filling the holes of a disk sample, whichever chunks they span."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.records import RecordKind, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.graphs import components
from rmlop_dask.method.geometry.neighbors import closest, neighbors
from rmlop_dask.method.holes.balls import HoleBall
from rmlop_dask.method.holes.fill import fill_hole, ring_width

from .halos import collect, within
from .sampling import DISKS, DiskSample

_CURVE_RING = 2.5  # in a ball's radii: a curve is seen so far beyond it, to hide runs as long as the gap
_TOUCHING = 3  # balls nearer than so many spacings share their ring, and are filled as one: more makes larger systems
_MOST_TOUCHING = 32  # the balls that each is compared with: a crowd of more is still joined through its members


class FillPoints(NamedTuple):
    """The new points of some overlapping holes, the chunk that takes each, and its hole."""

    points: np.ndarray
    chunk: np.ndarray
    hole: np.ndarray


FILL = RecordKind("fill", FillPoints)


class HolePoints(NamedTuple):
    """What the coordinator knows of the record `name` in `FILL`."""

    name: str
    balls: list[HoleBall]
    statuses: list[str]
    closed: list[float]  # the share of each hole
    counts: dict[int, int]  # by the chunk that takes them
    spacing: float = 0.0
    dimension: int = 0

    @classmethod
    def unclosed(cls, balls: list[HoleBall]) -> "HolePoints":
        """Holes with no data round them to rest on."""
        return cls("", balls, ["cannot be closed"] * len(balls), [0.0] * len(balls), {})


def fill_balls(
    runner: Runner, scratch: Scratch, disks: DiskSample, balls: list[HoleBall], seed: int
) -> list[HolePoints]:
    """Write `FILL` for each group of balls that touch."""
    groups = touching(balls, disks.spacing, disks.dimension)
    items = [
        (f"{disks.name}/{i}", group, chunks_round(disks.boxes, group, disks.spacing)) for i, group in enumerate(groups)
    ]
    filling = _Filling(disks.name, disks.radius, disks.spacing, seed)
    return runner.map("fill", partial(_fill_group, scratch, filling), items)


def surroundings(balls: Sequence[HoleBall], spacing: float) -> list[tuple[np.ndarray, float]]:
    """The balls, widened by the ring that their fill rests on."""
    return [(ball.center, ball.radius + ring_width(ball, spacing)) for ball in balls]


def chunks_round(boxes: np.ndarray, balls: Sequence[HoleBall], spacing: float) -> list[int]:
    """The chunks that may have points in the balls or their ring."""
    return sorted({c for center, radius in surroundings(balls, spacing) for c in within(boxes, center[None], radius)})


def touching(balls: list[HoleBall], spacing: float, dimension: int) -> list[list[HoleBall]]:
    """The balls in groups that touch, and so are filled as one. A hole whose own outline is known is filled alone."""
    balls = [ball._replace(ring=_CURVE_RING) if dimension == 1 else ball for ball in balls]
    alone = [[ball] for ball in balls if ball.shore is not None or ball.outline is not None]
    if not (balls := [ball for ball in balls if ball.shore is None and ball.outline is None]):
        return alone
    centers, radii = np.array([ball.center for ball in balls]), np.array([ball.radius for ball in balls])
    index, distances = neighbors(centers, centers, min(len(balls), _MOST_TOUCHING))
    first, column = np.nonzero(distances < radii[:, None] + radii[index] + _TOUCHING * spacing)
    groups: dict[int, list[HoleBall]] = {}
    for label, ball in zip(components(first, index[first, column], len(balls)), balls, strict=True):
        groups.setdefault(label, []).append(ball)
    return [*groups.values(), *alone]


class _Filling(NamedTuple):
    disks: str
    radius: float
    spacing: float
    seed: int


def _fill_group(scratch: Scratch, how: _Filling, name: str, balls: list[HoleBall], chunks: list[int]) -> HolePoints:
    unclosed = HolePoints.unclosed(balls)
    if not chunks:
        return unclosed
    known, homes = collect(partial(DISKS.get, scratch, how.disks), chunks, surroundings(balls, how.spacing))
    known, homes = take(known, known.highest), take(homes, known.highest)
    if not len(known.points):
        return unclosed
    points, which, balls, statuses, closed = fill_hole(known.points, known.frames, balls, how.radius, how.seed)
    # A new point joins the chunk that holds the data nearest to it.
    owners = homes.chunk[closest(known.points, points)[0]]
    FILL.put(scratch, FillPoints(points, owners, np.array([ball.number for ball in balls], np.int32)[which]), name)
    counts = dict(sorted(Counter(owners.tolist()).items()))
    return HolePoints(name, balls, statuses, closed, counts, how.spacing, known.frames.shape[1])
