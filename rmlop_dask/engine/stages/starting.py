"""The starting Q: settle on the disk radius at which the sample and the fills together have `n_points`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.holes.balls import HoleBall
from rmlop_dask.method.holes.detect import Gap
from rmlop_dask.method.placing.sampling import packing, sample_yield
from rmlop_dask.method.surface.scales import Scales, ball_volume

from .fitting import SurfaceStats
from .holes import FILL, Evidence, HolePoints, detect, fill_balls
from .sampling import DISKS, DiskSample, Draw, sample_disks

# A sample has a few points too many, which are dropped evenly. More save rounds, and leave the steps more to even out.
_AIM, _MOST = 1.045, 1.11
_LEAST_HOPE, _MOST_HOPE = 0.96, 1.03  # how far a sample may seem to miss that range and still be worth its fills
_ROUNDS = 14  # radii that are tried before the sample is given up as uneven
_SLACK = 0.02  # times the round squared: what later rounds accept beyond `_MOST`, for counts that jump
_RAISE = 0.01  # what each round adds to the aim, since too few points never serve
_LARGEST_LEAP = 100  # the most that a round changes the count by
_EMPTY_SHARE, _MOST_MISSING = 0.7, 0.1  # a first guess: how much of a marked ball is hole, and of the whole at most
_LEAST_CHANGE = 0.2  # in the log of a cell's volume: between nearer radii, chance would decide the count's slope
_LEAST_GROWTH = 0.5  # of the dimension: a flatter slope would send the next radius too far


class Auto(NamedTuple):
    """How to find holes: the largest radius to fill, if one is given, and whether fills are flat."""

    largest: float | None
    flat: bool


class Request(NamedTuple):
    """What the starting Q is to be."""

    n_points: int
    holes: list[HoleBall] | Auto
    seed: int


class Start(NamedTuple):
    """The starting Q, with the gaps that were found: first those that became holes, then those left open."""

    disks: DiskSample
    fills: list[HolePoints]
    found: list[Gap]
    left: list[Gap]
    even: bool = True

    @property
    def statuses(self) -> dict[int, str]:
        """What became of each hole, by its number."""
        return {ball.number: s for fill in self.fills for ball, s in zip(fill.balls, fill.statuses, strict=True)}


def start(
    runner: Runner, scratch: Scratch, surfaces: Sequence[SurfaceStats], scales: Scales, request: Request
) -> Start:
    """A disk sample and fills that together have `n_points` or slightly more."""
    n_points, holes, seed = request
    dimension, volume, rows = scales.dimension, sum(s.volume for s in surfaces), sum(s.rows for s in surfaces)
    balls = [] if isinstance(holes, Auto) else holes
    found: list[Gap] = []
    left: list[Gap] = []
    marked = sum(_EMPTY_SHARE * ball_volume(dimension) * ball.radius**dimension for ball in balls)
    missing = min(marked, _MOST_MISSING * volume)
    aim = _AIM * n_points / sample_yield(dimension, n_points / rows)
    radius = first = packing(dimension) * ((volume + missing) / aim) ** (1 / dimension)
    filled = missing / volume
    tried: list[tuple[float, int]] = []
    for attempt in range(_ROUNDS if scales.manifold else 0):
        disks = sample_disks(runner, scratch, len(surfaces), Draw(str(attempt), scales, radius, seed))
        backed, slack = int(disks.counts.sum()), 1 + _SLACK * attempt**2 * (attempt > 1)
        if _LEAST_HOPE * n_points <= backed * (1 + filled) <= _MOST_HOPE * slack * _MOST * n_points + 2:
            if isinstance(holes, Auto):
                found, left = detect(runner, scratch, disks, Evidence(scales, rows, holes.largest))
                holes = balls = [
                    HoleBall(i, gap.center, gap.radius, holes.flat, gap.shore) for i, gap in enumerate(found)
                ]
            fills = fill_balls(runner, scratch, disks, balls, seed)
            total = backed + sum(sum(fill.counts.values()) for fill in fills)
            if n_points <= total <= slack * _MOST * n_points + 2:
                return Start(disks, fills, found, left)
            filled = total / backed - 1
        DISKS.drop(scratch, disks.name)
        FILL.drop(scratch)
        wanted = (_AIM + _RAISE * attempt) * n_points + 0.5
        tried.append((radius, backed))
        excess = float(np.clip(backed * (1 + filled) / wanted, 1 / _LARGEST_LEAP, _LARGEST_LEAP))
        radius *= excess ** (1 / _growth(tried, dimension))
    # The data show no manifold, or none with room for an even sample of this size.
    disks = sample_disks(runner, scratch, len(surfaces), Draw("rows", scales, first, seed, n_points / rows))
    return Start(disks, [HolePoints("", balls, ["cannot be closed"] * len(balls), {})], found, left, False)


def _growth(tried: list[tuple[float, int]], dimension: int) -> float:
    """The power of 1 / radius that a disk sample's count grows by. It is under the dimension where much is border."""
    radii, counts = np.log(np.maximum(tried[-2:], 1e-300)).T
    if abs(change := radii[0] - radii[-1]) * dimension < _LEAST_CHANGE:
        return _growth(tried[:-1], dimension) if len(tried) > 2 else dimension
    return float(np.clip((counts[-1] - counts[0]) / change, _LEAST_GROWTH * dimension, dimension))
