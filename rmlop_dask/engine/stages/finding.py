"""Finding the holes in a disk sample, whichever chunks they span, and judging which to fill."""

from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.records import RecordKind, join
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.holes import detect
from rmlop_dask.method.holes.balls import HoleBall, depths
from rmlop_dask.method.holes.detect import Gap, Site
from rmlop_dask.method.holes.fill import MOST_FILL
from rmlop_dask.method.holes.openings import walls_round, why_open
from rmlop_dask.method.holes.polygons import covers
from rmlop_dask.method.holes.rims import Rim, find_rim
from rmlop_dask.method.holes.voids import Window, areas
from rmlop_dask.method.surface.scales import Scales

from .fitting import CARRIED
from .halos import adjacent, collect, within
from .sampling import DISKS, THINNED, DiskSample, nearby

_RIM_REACH = 3.5  # how far a chunk sees its neighbours' points, in disk radii: less takes seams for rims
_JUDGED_REACH = 2.5  # in a gap's radii: wider steadies the density that judges it, and makes that less local
_SCENE_REACH = 4  # in a void's radii: how far the walls and objects are seen that tell a shadow from an opening
_WIDEST_SITE = 700  # in spacings: a wider one holds too many points for a task, and is not searched for voids

_RIMS = RecordKind("rims", Rim)


class Auto(NamedTuple):
    """How to find holes: the largest radius to fill, if one is given; their shape; and an outline to keep open."""

    largest: float | None
    shape: str
    barred: Any


class Evidence(NamedTuple):
    """What gaps are judged by: the cloud's scales, its rows, and what is asked."""

    scales: Scales
    rows: int
    auto: Auto


class Found(NamedTuple):
    """The real gaps of a sample: those to fill, with a ball for each, and those left open."""

    gaps: list[Gap]
    balls: list[HoleBall]
    left: list[Gap]
    spacing: float = 0.0  # of the sample
    dimension: int = 0


def find(runner: Runner, scratch: Scratch, disks: DiskSample, evidence: Evidence, marks: list[HoleBall]) -> Found:
    """The gaps that none of the `marks` means. Their balls are numbered on from those."""
    beside = adjacent(disks.boxes, _RIM_REACH * disks.radius)
    runner.map("holes", partial(_rim, scratch, disks.name, disks.radius), list(enumerate(beside)))
    sites = runner.call("holes", _sites, scratch, disks.name, len(beside), disks.radius, disks.dimension)
    _RIMS.drop(scratch, disks.name)
    judged = runner.map("holes", partial(_judge_site, scratch, disks, evidence), [(site,) for site in sites])
    gaps = [gap for gap in detect.distinct(list(chain(*judged)), disks.radius) if not _is_marked(gap, marks)]
    found, (_, shape, barred) = [gap for gap in gaps if not gap.reason], evidence.auto
    balls = [
        HoleBall(number, gap.center, gap.radius, shape, gap.shore, gap.void, barred=barred)
        for number, gap in enumerate(found, len(marks))
    ]
    return Found(found, balls, [gap for gap in gaps if gap.reason], disks.spacing, disks.dimension)


def _is_marked(gap: Gap, marks: list[HoleBall]) -> bool:
    if any(_share_under(mark.outline, gap) > 0.5 for mark in marks):
        return True
    places = gap.center[None] if gap.void is None else gap.void.triangles.mean(1)
    return bool(np.mean(depths(places, [mark for mark in marks if mark.outline is None])[0] < 1) > 0.5)


def _share_under(outline: Any, gap: Gap) -> float:
    if outline is None or gap.void is None:
        return float(outline is not None and covers(outline, gap.center[None])[0])
    return float(np.average(covers(outline, gap.void.triangles.mean(1)), weights=areas(gap.void.triangles)))


def _rim(scratch: Scratch, name: str, radius: float, chunk: int, others: list[int]) -> None:
    disks = partial(DISKS.get, scratch, name)
    own = disks(chunk)
    scatter = (THINNED.get(scratch, name, other) for other in (chunk, *others))  # where it lies, nothing is missing
    points = np.concatenate([own.points, nearby(own.points, chain(map(disks, others), scatter), _RIM_REACH * radius)])
    _RIMS.put(scratch, find_rim(points, own.frames, own.highest, radius), name, chunk)


def _sites(scratch: Scratch, name: str, chunks: int, radius: float, dimension: int) -> list[Site]:
    return detect.find_sites(join([_RIMS.get(scratch, name, chunk) for chunk in range(chunks)]), radius, dimension)


def _window(scratch: Scratch, disks: DiskSample, center: np.ndarray, reach: float) -> Window:
    """The sample within a ball, and then the points on no manifold."""
    chunks, ball = within(disks.boxes, center[None], reach), [(center, reach)]
    placed = collect(partial(DISKS.get, scratch, disks.name), chunks, ball)[0]
    scatter = collect(partial(THINNED.get, scratch, disks.name), chunks, ball)[0]
    frames = np.pad(placed.frames, ((0, len(scatter.points)), (0, 0), (0, 0)))
    return Window(np.concatenate([placed.points, scatter.points]), frames, center, reach)


def _judge_site(scratch: Scratch, disks: DiskSample, evidence: Evidence, site: Site) -> list[Gap]:
    """The real gaps at a site, each with its reason if it is to be left open."""
    if disks.dimension != 2 or site.reach > _WIDEST_SITE * disks.spacing:
        gaps = [site.gap] if site.gap else []
    else:
        gaps = detect.gaps_at(site, _window(scratch, disks, site.center, site.reach), disks.radius)
    return [judged for gap in gaps if (judged := _judge(scratch, disks, evidence, gap))]


def _judge(scratch: Scratch, disks: DiskSample, evidence: Evidence, gap: Gap) -> Gap | None:
    (scales, rows, auto), load = evidence, partial(DISKS.get, scratch, disks.name)
    if auto.largest is not None and gap.radius > auto.largest:
        gap = gap._replace(reason=detect.OVER_RADIUS)
    if gap.missing > MOST_FILL:
        return gap._replace(reason=gap.reason or detect.TOO_LARGE * (auto.largest is None))
    chunks = within(disks.boxes, gap.center[None], _JUDGED_REACH * gap.radius)
    around = collect(load, chunks, [(gap.center, _JUDGED_REACH * gap.radius)])[0]
    if not detect.is_real(gap, disks.spacing, around.spacing[around.highest], scales, rows):
        return None
    shore, homes = collect(load, chunks, [(gap.center, gap.radius)])
    held = {chunk: shore.source[homes.chunk == chunk] for chunk in np.unique(homes.chunk)}
    gap = gap._replace(rest=np.hstack([CARRIED.get(scratch, c).rest[:, some] for c, some in held.items()]).mean(1))
    if _share_under(auto.barred, gap) > 0.5:
        return gap._replace(reason=detect.KEPT_OPEN)
    if (void := gap.void) is not None and not gap.reason:
        scene = _window(scratch, disks, gap.center, _SCENE_REACH * gap.radius)
        walls = walls_round(void, scene, disks.spacing)
        gap = gap._replace(void=void._replace(walled=walls.some))
        gap = gap._replace(reason=why_open(void, walls, scene, disks.spacing, gap.missing))
        if not detect.needs_plane(gap, walls.some, disks.radius):
            gap = gap._replace(void=None)
    if gap.reason or auto.largest is not None:
        return gap
    for far in detect.survey_radii(gap, scales.dimension):
        part = nearby(gap.center[None], map(load, within(disks.boxes, gap.center[None], far)), far)
        if detect.is_small(gap, part, disks.radius, scales.dimension):
            return gap
    return gap._replace(reason=detect.TOO_LARGE)
