"""A Poisson-disk sample of each chunk's surface, joined at the seams."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.records import RecordKind, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.partition import bounds
from rmlop_dask.method.geometry.tree import points_at
from rmlop_dask.method.placing.sampling import follow, packing, sample, stitch, thin_scatter
from rmlop_dask.method.surface.scales import Scales

from .fitting import SCATTER, SURFACE, load_scatter, load_surface
from .halos import adjacent, near_box

_SEAM = 2.5  # how far a chunk sees its neighbours' samples, in disk radii: less leaves crowds and gaps at the seams


class DiskPoints(NamedTuple):
    """A chunk's part of a disk sample."""

    points: np.ndarray
    source: np.ndarray  # the nearest point of the chunk's surface,
    frames: np.ndarray  # and its frame
    spacing: np.ndarray  # and spacing

    @property
    def highest(self) -> np.ndarray:
        """The points that have the cloud's highest dimension: only they border holes."""
        return np.flatnonzero(self.frames[:, -1].any(1))


class ScatterPoints(NamedTuple):
    """A chunk's part of what is kept of the rows on no manifold. They take no steps."""

    points: np.ndarray
    source: np.ndarray  # the place of each in the chunk's `SCATTER`


THINNED = RecordKind("thinned", ScatterPoints)  # by the sample's name, and the chunk
DISKS = RecordKind("disks", DiskPoints)  # by the sample's name, and the chunk
_APART = RecordKind("apart", DiskPoints)  # the same, before the seams are joined


class Draw(NamedTuple):
    """How to draw a sample: evenly, with a disk `radius`, or else with so many `copies` of each row."""

    name: str
    scales: Scales
    radius: float
    seed: int
    copies: float = 0


class DiskSample(NamedTuple):
    """What the coordinator knows of a sample in `DISKS`."""

    name: str
    radius: float
    dimension: int
    counts: np.ndarray
    boxes: np.ndarray
    scatter: np.ndarray  # each chunk's points in `THINNED`

    @property
    def spacing(self) -> float:
        """The side of the cell that each point has to itself."""
        return self.radius / packing(self.dimension)


def sample_disks(runner: Runner, scratch: Scratch, chunks: int, draw: Draw) -> DiskSample:
    """Sample every chunk's surface."""
    joined = chunks > 1 and draw.scales.dimension in (2, 3) and not draw.copies
    task = partial(_sample, scratch, _APART if joined else DISKS, draw)
    counts, boxes, scatter = zip(*runner.map("sample", task, [(chunk,) for chunk in range(chunks)]), strict=True)
    if joined:
        items = list(enumerate(adjacent(np.array(boxes), _SEAM * draw.radius)))
        counts, boxes = zip(*runner.map("sample", partial(_stitch, scratch, draw), items), strict=True)
        _APART.drop(scratch, draw.name)
    return DiskSample(
        draw.name, draw.radius, draw.scales.dimension, np.array(counts), np.array(boxes), np.array(scatter)
    )


def nearby(own: np.ndarray, others: Iterable[DiskPoints | ScatterPoints], reach: float) -> np.ndarray:
    """The points of other chunks that are within `reach` of the box of `own`."""
    box = bounds(own)
    return np.concatenate([own[:0], *(other.points[near_box(other.points, box, reach)] for other in others)])


def _sample(scratch: Scratch, kind: RecordKind[DiskPoints], draw: Draw, chunk: int) -> tuple[int, np.ndarray, int]:
    surface, scatter = load_surface(scratch, chunk), load_scatter(scratch, chunk)
    if draw.copies:
        (points, nearest), (apart, rows) = (follow(tree, draw.copies, draw.seed) for tree in (surface.tree, scatter))
    else:
        points, nearest = sample(surface, draw.radius, draw.seed)
        apart = points_at(scatter, rows := thin_scatter(scatter, points, draw.radius))
    own = np.flatnonzero(SCATTER.get(scratch, chunk).own[rows])
    own = own[np.argsort(rows[own], kind="stable")]
    thinned = ScatterPoints(apart[own], rows[own])
    THINNED.put(scratch, thinned, draw.name, chunk)

    own = np.flatnonzero(SURFACE.get(scratch, chunk).own[nearest])
    own = own[np.argsort(nearest[own], kind="stable")]
    points, source = points.take(own, axis=0), nearest[own]
    record = DiskPoints(points, source, surface.frames.take(source, axis=0), surface.spacing[source])
    kind.put(scratch, record, draw.name, chunk)
    return len(own), bounds(points), len(thinned.points)


def _stitch(scratch: Scratch, draw: Draw, chunk: int, others: list[int]) -> tuple[int, np.ndarray]:
    apart = partial(_APART.get, scratch, draw.name)
    own = apart(chunk)
    sides = [other for other in others if other < chunk], [other for other in others if other > chunk]
    senior, junior = (nearby(own.points, map(apart, side), _SEAM * draw.radius) for side in sides)
    points, source = stitch(own.points, own.frames, senior, junior, draw.radius)
    DISKS.put(scratch, take(own, source)._replace(points=points), draw.name, chunk)
    return len(points), bounds(points)
