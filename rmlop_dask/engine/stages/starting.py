"""The starting Q: sample each surface, find and fill the holes, and settle on the radius that gives `n_points`."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.scratch import Record, Scratch
from rmlop_dask.method.geometry.neighbors import closest, neighbors
from rmlop_dask.method.geometry.partition import bounds
from rmlop_dask.method.holes.balls import HoleBall
from rmlop_dask.method.holes.detect import LARGEST_SHARE, Gap, find_gaps, is_real, is_small, survey_radii
from rmlop_dask.method.holes.fill import MOST_FILL, fill_hole, ring_width
from rmlop_dask.method.holes.rims import Rim, components, find_rim
from rmlop_dask.method.placing.sampling import follow, packing, sample, sample_yield, stitch
from rmlop_dask.method.surface.scales import Scales, ball_volume

from .fitting import SurfaceStats, load_surface
from .halos import adjacent, in_balls, near_box, within
from .shuffle import join, take

_AIM, _MOST = 1.045, 1.11  # a disk sample has a few points too many, which are dropped evenly
_ROUNDS = 14
_SEAM = 2.5  # in disk radii


class DiskSample(NamedTuple):
    """A Poisson-disk sample, in the records `name/c`."""

    name: str
    radius: float
    dimension: int
    counts: np.ndarray
    boxes: np.ndarray

    @property
    def spacing(self) -> float:
        """The side of the cell that each point has to itself."""
        return self.radius / packing(self.dimension)


class HolePoints(NamedTuple):
    """The new points of some overlapping holes, in the record `name`."""

    name: str
    balls: list[HoleBall]
    statuses: list[str]
    counts: dict[int, int]  # by the chunk that takes them


class Auto(NamedTuple):
    """How to find holes: the largest radius to fill, if one is given, and whether fills are flat."""

    largest: float | None
    flat: bool


class Start(NamedTuple):
    """The starting Q, with the gaps that were found: first those that became holes, then those left open."""

    disks: DiskSample
    fills: list[HolePoints]
    found: list[Gap]
    left: list[Gap]
    even: bool = True


def start(
    runner: Runner,
    scratch: Scratch,
    surfaces: Sequence[SurfaceStats],
    scales: Scales,
    n_points: int,
    holes: list[HoleBall] | Auto,
    seed: int,
) -> Start:
    """A disk sample and fills that together have `n_points` or slightly more."""
    dimension, volumes, rows = scales.dimension, [s.volume for s in surfaces], sum(s.rows for s in surfaces)
    balls = [] if isinstance(holes, Auto) else holes
    found: list[Gap] = []
    left: list[Gap] = []
    missing = min(sum(0.7 * ball_volume(dimension) * ball.radius**dimension for ball in balls), 0.1 * sum(volumes))
    aim = _AIM * n_points / sample_yield(dimension, n_points / rows)
    radius = first = packing(dimension) * ((sum(volumes) + missing) / aim) ** (1 / dimension)
    filled = missing / sum(volumes)
    tried: list[tuple[float, int]] = []
    for attempt in range(_ROUNDS if scales.manifold else 0):
        disks = sample_disks(runner, scratch, f"disks/{attempt}", len(volumes), scales, radius, seed)
        backed, slack = int(disks.counts.sum()), 1 + 0.02 * attempt**2 * (attempt > 1)
        if 0.96 * n_points <= backed * (1 + filled) <= 1.03 * slack * _MOST * n_points + 2:
            if isinstance(holes, Auto):
                found, left = detect(runner, scratch, disks, scales, rows, holes.largest)
                holes = balls = [
                    HoleBall(i, gap.center, gap.radius, holes.flat, gap.shore) for i, gap in enumerate(found)
                ]
            fills = _fill(runner, scratch, disks, balls, seed)
            total = backed + sum(sum(fill.counts.values()) for fill in fills)
            if n_points <= total <= slack * _MOST * n_points + 2:
                return Start(disks, fills, found, left)
            filled = total / backed - 1
        scratch.drop(disks.name)
        scratch.drop("fill")
        wanted = (_AIM + 0.01 * attempt) * n_points + 0.5
        tried.append((radius, backed))
        radius *= float(np.clip(backed * (1 + filled) / wanted, 0.01, 100)) ** (1 / _growth(tried, dimension))
    # The data show no manifold, or none with room for an even sample of this size.
    disks = sample_disks(runner, scratch, "disks/rows", len(surfaces), scales, first, seed, n_points / rows)
    return Start(disks, [HolePoints("", balls, ["cannot be closed"] * len(balls), {})], found, left, False)


def sample_disks(
    runner: Runner,
    scratch: Scratch,
    name: str,
    chunks: int,
    scales: Scales,
    radius: float,
    seed: int,
    copies: float = 0,
) -> DiskSample:
    """Sample every chunk's surface evenly, or else with so many `copies` of each row."""
    joined = chunks > 1 and scales.dimension in (2, 3) and not copies
    first = f"{name}/apart" if joined else name
    task = partial(_sample, scratch, first, radius, scales.border_noise, seed, copies)
    counts, boxes = zip(*runner.map("sample", task, [(chunk,) for chunk in range(chunks)]), strict=True)
    if joined:
        items = list(enumerate(adjacent(np.array(boxes), _SEAM * radius)))
        counts, boxes = zip(*runner.map("sample", partial(_stitch, scratch, name, radius), items), strict=True)
        scratch.drop(first)
    return DiskSample(name, radius, scales.dimension, np.array(counts), np.array(boxes))


def detect(
    runner: Runner, scratch: Scratch, disks: DiskSample, scales: Scales, rows: int, largest: float | None
) -> tuple[list[Gap], list[Gap]]:
    """The real gaps in a sample of `rows`: those to fill, and those too large beside their part, or above `largest`."""
    reach, chunks = 3.5 * disks.radius, len(disks.counts)
    task = partial(_rim, scratch, disks.name, disks.radius, reach)
    runner.map("holes", task, list(enumerate(adjacent(disks.boxes, reach))))
    gaps = runner.call("holes", _gaps, scratch, disks.name, chunks, disks.radius, disks.dimension)
    most = min(LARGEST_SHARE / (1 - LARGEST_SHARE) * disks.counts.sum(), MOST_FILL) if largest is None else MOST_FILL
    asked = [i for i, gap in enumerate(gaps) if gap.missing <= most]
    items = [
        (g, within(disks.boxes, g.center[None], survey_radii(g, disks.dimension)[-1])) for g in (gaps[i] for i in asked)
    ]
    judge = partial(_judge, scratch, disks.name, disks.radius, scales, rows, largest)
    verdicts = dict(zip(asked, runner.map("holes", judge, items), strict=True))
    found: list[Gap] = []
    left: list[Gap] = []
    for number, gap in enumerate(gaps):
        small, rest = verdicts.get(number, (largest is not None and gap.radius <= largest, gap.rest))
        if small is not None:
            (found if small else left).append(gap._replace(rest=rest))
    return found, left


def surroundings(balls: Sequence[HoleBall], spacing: float) -> list[tuple[np.ndarray, float]]:
    """The balls, widened by the ring that their fill rests on."""
    return [(ball.center, ball.radius + ring_width(ball, spacing)) for ball in balls]


def chunks_round(boxes: np.ndarray, balls: Sequence[HoleBall], spacing: float) -> list[int]:
    """The chunks that may have points in the balls or their ring."""
    return sorted({c for center, radius in surroundings(balls, spacing) for c in within(boxes, center[None], radius)})


def collect(
    scratch: Scratch,
    folder: str,
    chunks: Sequence[int],
    balls: Sequence[tuple[np.ndarray, float]],
    names: Sequence[str] = (),
) -> Record:
    """The rows of some chunks whose `points` lie in any of the balls: the named arrays or all, `chunk` and `row`."""
    parts = []
    for chunk in chunks:
        record = scratch.get(f"{folder}/{chunk}")
        rows = in_balls(record["points"], balls)
        wanted = {name: record[name] for name in names or record}
        parts.append(take(wanted, rows) | {"chunk": np.full(len(rows), chunk), "row": rows})
    return join(parts)


def _growth(tried: list[tuple[float, int]], dimension: int) -> float:
    """The power of 1 / radius that a disk sample's count grows by. It is under the dimension where much is border."""
    radii, counts = np.log(np.maximum(tried[-2:], 1e-300)).T
    if abs(change := radii[0] - radii[-1]) * dimension < 0.2:  # chance would decide the slope
        return _growth(tried[:-1], dimension) if len(tried) > 2 else dimension
    return float(np.clip((counts[-1] - counts[0]) / change, 0.5 * dimension, dimension))


def _fill(runner: Runner, scratch: Scratch, disks: DiskSample, balls: list[HoleBall], seed: int) -> list[HolePoints]:
    groups = _overlapping(balls, disks.spacing)
    items = [
        (f"fill/{disks.name}/{i}", group, chunks_round(disks.boxes, group, disks.spacing))
        for i, group in enumerate(groups)
    ]
    return runner.map("fill", partial(_fill_group, scratch, disks.name, disks.radius, disks.spacing, seed), items)


def _overlapping(balls: list[HoleBall], spacing: float) -> list[list[HoleBall]]:
    """The balls in groups that touch, and so are filled as one."""
    if not balls:
        return []
    centers, radii = np.array([ball.center for ball in balls]), np.array([ball.radius for ball in balls])
    index, distances = neighbors(centers, centers, min(len(balls), 32))
    first, column = np.nonzero(distances < radii[:, None] + radii[index] + 3 * spacing)
    groups: dict[int, list[HoleBall]] = {}
    for label, ball in zip(components(first, index[first, column], len(balls)), balls, strict=True):
        groups.setdefault(label, []).append(ball)
    return list(groups.values())


def _sample(
    scratch: Scratch, name: str, radius: float, noise: float, seed: int, copies: float, chunk: int
) -> tuple[int, np.ndarray]:
    surface = load_surface(scratch, chunk)
    points, nearest = follow(surface, copies, seed) if copies else sample(surface, radius, noise, seed)
    own = np.flatnonzero(scratch.get(f"surface/{chunk}")["own"][nearest])
    own = own[np.argsort(nearest[own], kind="stable")]
    record = take({"points": points, "source": nearest}, own)
    record |= take({"frames": surface.frames, "spacing": surface.spacing}, nearest[own])
    scratch.put(f"{name}/{chunk}", record)
    return len(own), bounds(record["points"])


def _nearby(scratch: Scratch, folder: str, own: np.ndarray, others: Sequence[int], reach: float) -> np.ndarray:
    """The points of other chunks that are within `reach` of the box of `own`."""
    box, theirs = bounds(own), (scratch.get(f"{folder}/{other}")["points"] for other in others)
    return np.concatenate([own[:0], *(points[near_box(points, box, reach)] for points in theirs)])


def _stitch(scratch: Scratch, name: str, radius: float, chunk: int, others: list[int]) -> tuple[int, np.ndarray]:
    own = scratch.get(f"{name}/apart/{chunk}")
    sides = [other for other in others if other < chunk], [other for other in others if other > chunk]
    senior, junior = (_nearby(scratch, f"{name}/apart", own["points"], side, _SEAM * radius) for side in sides)
    points, source = stitch(own["points"], own["frames"], senior, junior, radius)
    scratch.put(f"{name}/{chunk}", take(own, source) | {"points": points})
    return len(points), bounds(points)


def _rim(scratch: Scratch, name: str, radius: float, reach: float, chunk: int, others: list[int]) -> None:
    own = scratch.get(f"{name}/{chunk}")
    points = np.concatenate([own["points"], _nearby(scratch, name, own["points"], others, reach)])
    rim = find_rim(points, own["frames"], np.arange(len(own["points"])), radius)
    scratch.put(f"{name}/rim/{chunk}", rim._asdict())


def _gaps(scratch: Scratch, name: str, chunks: int, radius: float, dimension: int) -> list[Gap]:
    return find_gaps(Rim(**join([scratch.get(f"{name}/rim/{chunk}") for chunk in range(chunks)])), radius, dimension)


def _judge(
    scratch: Scratch,
    name: str,
    radius: float,
    scales: Scales,
    rows: int,
    largest: float | None,
    gap: Gap,
    chunks: list[int],
) -> tuple[bool | None, np.ndarray]:
    """Whether a gap is small enough to fill, or None if it is no real gap; and its centre beyond the sketch."""
    spacings = collect(scratch, name, chunks, [(gap.center, 2.5 * gap.radius)], ["spacing"])["spacing"]
    if not is_real(gap, radius / packing(scales.dimension), spacings, scales, rows):
        return None, gap.rest
    shore = collect(scratch, name, chunks, [(gap.center, gap.radius)], ["source"])
    held = {chunk: shore["source"][shore["chunk"] == chunk] for chunk in np.unique(shore["chunk"])}
    rest = np.hstack([scratch.get(f"carried/{chunk}")["rest"][:, some] for chunk, some in held.items()]).mean(1)
    if largest is not None:
        return gap.radius <= largest, rest
    parts = (_nearby(scratch, name, gap.center[None], chunks, far) for far in survey_radii(gap, scales.dimension))
    return any(is_small(gap, around, radius, scales.dimension) for around in parts), rest


def _fill_group(
    scratch: Scratch,
    disks: str,
    radius: float,
    spacing: float,
    seed: int,
    name: str,
    balls: list[HoleBall],
    chunks: list[int],
) -> HolePoints:
    known = collect(scratch, disks, chunks, surroundings(balls, spacing)) if chunks else None
    if known is None or not len(known["points"]):
        return HolePoints(name, balls, ["cannot be closed"] * len(balls), {})
    points, statuses = fill_hole(known["points"], known["frames"], balls, radius, seed)
    # A new point joins the chunk that holds the data nearest to it.
    owners = known["chunk"][closest(known["points"], points)[0]]
    scratch.put(name, {"points": points, "chunk": owners})
    return HolePoints(name, balls, statuses, dict(sorted(Counter(owners.tolist()).items())))
