"""Finding the holes in a disk sample, and filling them, whichever chunks they span."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.records import RecordKind, join, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.graphs import components
from rmlop_dask.method.geometry.neighbors import closest, neighbors
from rmlop_dask.method.holes.balls import HoleBall
from rmlop_dask.method.holes.detect import LARGEST_SHARE, Gap, find_gaps, is_real, is_small, survey_radii
from rmlop_dask.method.holes.fill import MOST_FILL, fill_hole, ring_width
from rmlop_dask.method.holes.rims import Rim, find_rim
from rmlop_dask.method.placing.sampling import packing
from rmlop_dask.method.surface.scales import Scales

from .fitting import CARRIED
from .halos import adjacent, collect, within
from .sampling import DISKS, THINNED, DiskSample, nearby

_RIM_REACH = 3.5  # how far a chunk sees its neighbours' points, in disk radii: less takes seams for rims
_JUDGED_REACH = 2.5  # in a gap's radii: wider steadies the density that judges it, and makes that less local
_TOUCHING = 3  # balls nearer than so many spacings share their ring, and are filled as one: more makes larger systems
_MOST_TOUCHING = 32  # the balls that each is compared with: a crowd of more is still joined through its members


class FillPoints(NamedTuple):
    """The new points of some overlapping holes, and the chunk that takes each."""

    points: np.ndarray
    chunk: np.ndarray


FILL = RecordKind("fill", FillPoints)
_RIMS = RecordKind("rims", Rim)


class HolePoints(NamedTuple):
    """What the coordinator knows of the record `name` in `FILL`."""

    name: str
    balls: list[HoleBall]
    statuses: list[str]
    counts: dict[int, int]  # by the chunk that takes them


class Evidence(NamedTuple):
    """What gaps are judged by: the cloud's scales, its rows, and the largest radius to fill, if one is given."""

    scales: Scales
    rows: int
    largest: float | None


def detect(runner: Runner, scratch: Scratch, disks: DiskSample, evidence: Evidence) -> tuple[list[Gap], list[Gap]]:
    """The real gaps in a sample: those to fill, and those too large beside their part, or above `largest`."""
    largest, beside = evidence.largest, adjacent(disks.boxes, _RIM_REACH * disks.radius)
    runner.map("holes", partial(_rim, scratch, disks.name, disks.radius), list(enumerate(beside)))
    gaps = runner.call("holes", _gaps, scratch, disks.name, len(beside), disks.radius, disks.dimension)
    _RIMS.drop(scratch, disks.name)
    most = min(LARGEST_SHARE / (1 - LARGEST_SHARE) * disks.counts.sum(), MOST_FILL) if largest is None else MOST_FILL
    asked = [i for i, gap in enumerate(gaps) if gap.missing <= most]
    items = [
        (g, within(disks.boxes, g.center[None], survey_radii(g, disks.dimension)[-1])) for g in (gaps[i] for i in asked)
    ]
    judge = partial(_judge, scratch, disks.name, disks.radius, evidence)
    verdicts = dict(zip(asked, runner.map("holes", judge, items), strict=True))
    found: list[Gap] = []
    left: list[Gap] = []
    for number, gap in enumerate(gaps):
        small, rest = verdicts.get(number, (largest is not None and gap.radius <= largest, gap.rest))
        if small is not None:
            (found if small else left).append(gap._replace(rest=rest))
    return found, left


def fill_balls(
    runner: Runner, scratch: Scratch, disks: DiskSample, balls: list[HoleBall], seed: int
) -> list[HolePoints]:
    """Write `FILL` for each group of balls that touch."""
    groups = touching(balls, disks.spacing)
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


def touching(balls: list[HoleBall], spacing: float) -> list[list[HoleBall]]:
    """The balls in groups that touch, and so are filled as one."""
    if not balls:
        return []
    centers, radii = np.array([ball.center for ball in balls]), np.array([ball.radius for ball in balls])
    index, distances = neighbors(centers, centers, min(len(balls), _MOST_TOUCHING))
    first, column = np.nonzero(distances < radii[:, None] + radii[index] + _TOUCHING * spacing)
    groups: dict[int, list[HoleBall]] = {}
    for label, ball in zip(components(first, index[first, column], len(balls)), balls, strict=True):
        groups.setdefault(label, []).append(ball)
    return list(groups.values())


def _rim(scratch: Scratch, name: str, radius: float, chunk: int, others: list[int]) -> None:
    disks = partial(DISKS.get, scratch, name)
    own = disks(chunk)
    scatter = (THINNED.get(scratch, name, other) for other in (chunk, *others))  # where it lies, nothing is missing
    points = np.concatenate([own.points, nearby(own.points, chain(map(disks, others), scatter), _RIM_REACH * radius)])
    _RIMS.put(scratch, find_rim(points, own.frames, own.highest, radius), name, chunk)


def _gaps(scratch: Scratch, name: str, chunks: int, radius: float, dimension: int) -> list[Gap]:
    return find_gaps(join([_RIMS.get(scratch, name, chunk) for chunk in range(chunks)]), radius, dimension)


def _judge(
    scratch: Scratch, name: str, radius: float, evidence: Evidence, gap: Gap, chunks: list[int]
) -> tuple[bool | None, np.ndarray]:
    """Whether a gap is small enough to fill, or None if it is no real gap; and its centre beyond the sketch."""
    (scales, rows, largest), disks = evidence, partial(DISKS.get, scratch, name)
    spacings = collect(disks, chunks, [(gap.center, _JUDGED_REACH * gap.radius)])[0].spacing
    if not is_real(gap, radius / packing(scales.dimension), spacings, scales, rows):
        return None, gap.rest
    shore, homes = collect(disks, chunks, [(gap.center, gap.radius)])
    held = {chunk: shore.source[homes.chunk == chunk] for chunk in np.unique(homes.chunk)}
    rest = np.hstack([CARRIED.get(scratch, chunk).rest[:, some] for chunk, some in held.items()]).mean(1)
    if largest is not None:
        return gap.radius <= largest, rest
    parts = (nearby(gap.center[None], map(disks, chunks), far) for far in survey_radii(gap, scales.dimension))
    return any(is_small(gap, around, radius, scales.dimension) for around in parts), rest


class _Filling(NamedTuple):
    disks: str
    radius: float
    spacing: float
    seed: int


def _fill_group(scratch: Scratch, how: _Filling, name: str, balls: list[HoleBall], chunks: list[int]) -> HolePoints:
    unclosed = HolePoints(name, balls, ["cannot be closed"] * len(balls), {})
    if not chunks:
        return unclosed
    known, homes = collect(partial(DISKS.get, scratch, how.disks), chunks, surroundings(balls, how.spacing))
    known, homes = take(known, known.highest), take(homes, known.highest)
    if not len(known.points):
        return unclosed
    points, statuses = fill_hole(known.points, known.frames, balls, how.radius, how.seed)
    # A new point joins the chunk that holds the data nearest to it.
    owners = homes.chunk[closest(known.points, points)[0]]
    FILL.put(scratch, FillPoints(points, owners), name)
    return HolePoints(name, balls, statuses, dict(sorted(Counter(owners.tolist()).items())))
