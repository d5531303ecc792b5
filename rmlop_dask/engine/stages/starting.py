"""The starting Q: settle on the disk radius at which the sample and the fills together have `n_points`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.holes.balls import HoleBall
from rmlop_dask.method.placing.sampling import packing, sample_yield
from rmlop_dask.method.surface.scales import Scales, ball_volume

from .costs import MAX_UPSAMPLING
from .finding import Auto, Evidence, Found, find
from .fitting import SurfaceStats
from .holes import FILL, HolePoints, fill_balls
from .sampling import DISKS, THINNED, DiskSample, Draw, sample_disks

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
_FLATTEST = 0.2  # and so would a flatter one that is foreseen, where nearly all rows are on no manifold
_SPACINGS = 1e-9, 1e3  # in sketch units: the range in which a spacing is sought


class Request(NamedTuple):
    """What the starting Q is to be."""

    n_points: int
    spacing: float | None  # if given, in place of `n_points`
    marks: list[HoleBall]
    auto: Auto | None  # if further holes are to be found
    seed: int


class Start(NamedTuple):
    """The starting Q, with the gaps that were found."""

    disks: DiskSample
    fills: list[HolePoints]
    found: Found
    even: bool = True

    @property
    def moving(self) -> int:
        """The points that take steps."""
        return int(self.disks.counts.sum()) + sum(sum(fill.counts.values()) for fill in self.fills)

    @property
    def count(self) -> int:  # type: ignore[override]
        """All points."""
        return self.moving + int(self.disks.scatter.sum())

    def moving_share(self, n_points: int) -> int:
        """How many of `n_points` take steps. Those are thinned first, since the steps close the gaps."""
        return max(
            n_points - int(self.disks.scatter.sum()),
            min(round(self.moving / _MOST), self.moving * n_points // self.count),
        )


class Extent(NamedTuple):
    """The sums of `SurfaceStats.counts` and `volumes` over all chunks."""

    counts: np.ndarray
    volumes: np.ndarray

    @classmethod
    def of(cls, surfaces: Sequence[SurfaceStats]) -> "Extent":
        """That of all chunks."""
        return cls(np.sum([s.counts for s in surfaces], axis=0), np.sum([s.volumes for s in surfaces], axis=0))

    def count_at(self, spacing: float) -> float:
        """About how many points a sample has. Rows on no manifold are thinned, and never added to."""
        dimension, scatter = len(self.counts) - 1, int(self.counts[0])
        placed = float(np.sum(self.volumes[1:] / spacing ** np.arange(1, dimension + 1)))
        crowding = spacing / np.exp(self.volumes[0] / max(scatter, 1)) if scatter else 0
        return placed * sample_yield(dimension, placed / self.counts.sum()) + scatter / (
            1 + crowding ** (dimension + 1)
        )

    def spacing_for(self, count: float) -> float:
        """The inverse of `count_at`, by bisection."""
        low, high = _SPACINGS
        while high > 1.0001 * low:
            middle = (low * high) ** 0.5
            low, high = (middle, high) if self.count_at(middle) > count else (low, middle)
        return float(low)


def start(
    runner: Runner, scratch: Scratch, surfaces: Sequence[SurfaceStats], scales: Scales, request: Request
) -> Start:
    """A disk sample and fills: at the spacing that is asked for, or else with `n_points` or slightly more."""
    n_points, spacing, balls, auto, seed = request
    dimension = scales.dimension
    extent = Extent.of(surfaces)
    rows, found = int(extent.counts.sum()), Found([], [], [])
    marked = sum(_EMPTY_SHARE * ball_volume(dimension) * ball.radius**dimension for ball in balls)
    filled = min(marked / (extent.volumes[-1] or 1), _MOST_MISSING)
    if spacing is None:
        radius = packing(dimension) * extent.spacing_for(_AIM * n_points / (1 + filled))
    else:
        radius = (
            packing(dimension) * spacing * sample_yield(dimension, extent.count_at(spacing) / rows) ** (1 / dimension)
        )
        if (count := extent.count_at(spacing)) > MAX_UPSAMPLING * rows:
            raise InputError(
                f"spacing (--spacing) would give about {count:.2g} points, and the limit is {MAX_UPSAMPLING} times "
                "the input's rows: is it in the input's units?"
            )
    first, tried = radius, list[tuple[float, int]]()
    for attempt in range(_ROUNDS if scales.manifold or spacing else 0):
        disks = sample_disks(runner, scratch, len(surfaces), Draw(str(attempt), scales, radius, seed))
        moving, slack = int(disks.counts.sum()), 1 + _SLACK * attempt**2 * (attempt > 1)
        backed = moving + int(disks.scatter.sum())
        if spacing or _LEAST_HOPE * n_points <= backed * (1 + filled) <= _MOST_HOPE * slack * _MOST * n_points + 2:
            if auto is not None:
                found = find(runner, scratch, disks, Evidence(scales, rows, auto), balls)
                balls, auto = balls + found.balls, None
            begun = Start(disks, fill_balls(runner, scratch, disks, balls, seed), found, scales.manifold)
            if spacing or n_points <= begun.count <= slack * _MOST * n_points + 2:
                return begun
            filled = begun.count / backed - 1
        for kind in (DISKS, THINNED, FILL):
            kind.drop(scratch)
        wanted = (1 + (_AIM - 1) * moving / max(backed, 1) + _RAISE * attempt) * n_points + 0.5
        tried.append((radius, backed))
        excess = float(np.clip(backed * (1 + filled) / wanted, 1 / _LARGEST_LEAP, _LARGEST_LEAP))
        radius *= excess ** (1 / _growth(tried, dimension, extent))
    # The data show no manifold, or none with room for an even sample of this size.
    copies = n_points / max(sum(surface.placed for surface in surfaces), 1)
    disks = sample_disks(runner, scratch, len(surfaces), Draw("rows", scales, first, seed, copies))
    return Start(disks, [HolePoints.unclosed(balls)], found, False)


def _growth(tried: list[tuple[float, int]], dimension: int, extent: Extent) -> float:
    """The power of 1 / radius that a sample's count grows by. It is under the foreseen one where much is border."""
    radii, counts = np.log(np.maximum(tried[-2:], 1e-300)).T
    spacing = tried[-1][0] / packing(dimension)
    foreseen = max(np.log2(extent.count_at(spacing / 2**0.5) / extent.count_at(spacing * 2**0.5)), _FLATTEST)
    if abs(change := radii[0] - radii[-1]) * dimension < _LEAST_CHANGE:
        return _growth(tried[:-1], dimension, extent) if len(tried) > 2 else min(foreseen, dimension)
    return float(np.clip((counts[-1] - counts[0]) / change, _LEAST_GROWTH * min(foreseen, dimension), dimension))
