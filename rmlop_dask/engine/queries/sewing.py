"""Triangles over all chunks: each makes those among its own points, and then they sew their seams in turns.

A chunk's turn comes after that of each neighbour with a lower turn, and it goes on from the faces that those made.
So no two tasks ever decide about one point, and the seams need no reconciling.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.stages.halos import adjacent, near_box
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.records import RecordKind, join, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.neighbors import neighbors
from rmlop_dask.method.geometry.partition import bounds
from rmlop_dask.method.mesh.facing import surface_sums
from rmlop_dask.method.mesh.mending import LONGEST
from rmlop_dask.method.mesh.triangulation import Triangles, triangulate
from rmlop_dask.method.mesh.votes import Votes, tally

_HALO = 2 * LONGEST  # in spacings: chunks that are farther apart cannot both put a face on one point
_PART_BITS = 32  # a part's number is that of its record, and below that its number there


class Vertices(NamedTuple):
    """Points on a surface."""

    row: np.ndarray  # in the result; rising
    place: np.ndarray  # in the sketch, in spacings, and in three columns or more


class Sheet(NamedTuple):
    """A chunk's points on a surface, with the input's normal at each, or at none."""

    vertices: Vertices
    given: np.ndarray


class Faces(NamedTuple):
    """Triangles that bring their corners along."""

    rows: np.ndarray  # (faces, 3)
    places: np.ndarray  # (faces, 3, columns)
    part: np.ndarray


class Parts(NamedTuple):
    """Sets of faces that are connected and wound alike, and their `surface_sums`."""

    number: np.ndarray
    sums: np.ndarray


class Inside(NamedTuple):
    """The faces among a chunk's own points. Corners count within its sheet, and parts within `parts`."""

    triangles: Triangles
    parts: Parts


class Hem(NamedTuple):
    """A chunk's points beside other chunks that may still take a face, and the faces that they have."""

    vertices: Vertices
    faces: Faces


class Seam(NamedTuple):
    """The faces that a chunk sewed, and each edge where one of them meets an earlier part."""

    faces: Faces
    contacts: Votes  # a face, and the number of that part


class Piece(NamedTuple):
    """What the coordinator learns of a record: its parts that may go on in others, and how they meet those."""

    parts: Parts
    votes: Votes
    twists: int


SHEET = RecordKind("mesh/sheets", Sheet)
INSIDE = RecordKind("mesh/insides", Inside)
HEM = RecordKind("mesh/hems", Hem)
SEAM = RecordKind("mesh/seams", Seam)


def sew(
    runner: Runner, scratch: Scratch, boxes: np.ndarray, toward: np.ndarray
) -> tuple[list[list[int]], list[Piece], list[Piece]]:
    """From `SHEET` to `INSIDE` and `SEAM`. Return each chunk's neighbours, and its piece in each of the two."""
    beside = adjacent(boxes, _HALO)
    insides = runner.map("faces", partial(_inside, scratch, toward), list(enumerate(beside)))
    turns: list[int] = []
    for chunk, others in enumerate(beside):
        taken = {turns[other] for other in others if other < chunk}
        turns.append(next(turn for turn in itertools.count() if turn not in taken))
    seams: dict[int, Piece] = {}
    for turn in range(max(turns) + 1):
        due = [chunk for chunk in range(len(turns)) if turns[chunk] == turn]
        items = [(chunk, beside[chunk], [other for other in beside[chunk] if turns[other] < turn]) for chunk in due]
        seams |= zip(due, runner.map("seams", partial(_seam, scratch, toward), items), strict=True)
    HEM.drop(scratch)
    return beside, insides, [seams[chunk] for chunk in range(len(turns))]


def _near(own: np.ndarray, others: np.ndarray, reach: float) -> np.ndarray:
    """The rows of `others` within `reach` of any of `own`."""
    rows = near_box(others, bounds(own), reach) if len(own) else np.empty(0, np.int64)
    if not len(rows):
        return rows
    own = own[near_box(own, bounds(others[rows]), reach)]
    return rows[neighbors(own, others[rows], 1, reach)[0][:, 0] >= 0] if len(own) else rows[:0]


def _inside(scratch: Scratch, toward: np.ndarray, chunk: int, others: Sequence[int]) -> Piece:
    """The halo's faces are made too, and thrown away, so that those kept are as in a mesh of the whole."""
    own, given = SHEET.get(scratch, chunk)
    count, box = len(own.row), bounds(own.place)
    places = (SHEET.get(scratch, other).vertices.place for other in others)
    halo = np.concatenate([own.place[:0], *(place[near_box(place, box, _HALO)] for place in places)])
    halo = halo[_near(own.place, halo, _HALO)]
    triangles, _, twists = triangulate(np.concatenate([own.place, halo]))
    corners, part = take(triangles, np.flatnonzero(_by_face(np.logical_and, triangles.corners < count)))
    used = np.bincount(part) > 0
    part, numbers = (np.cumsum(used, dtype=np.int32) - 1)[part], _numbers(2 * chunk, int(used.sum()))
    parts = Parts(numbers, surface_sums(own.place, corners, part, len(numbers), given, toward))
    INSIDE.put(scratch, Inside(Triangles(corners, part), parts), chunk)

    beside = np.zeros(count, bool)
    beside[_near(halo, own.place, LONGEST)] = True
    beside &= ~_ringed(corners[_by_face(np.logical_or, beside[corners])], count)
    on = np.flatnonzero(_by_face(np.logical_or, beside[corners]))
    faces = Faces(own.row[corners[on]], own.place[corners[on]], numbers[part[on]])
    HEM.put(scratch, Hem(take(own, np.flatnonzero(beside)), faces), chunk)
    return Piece(take(parts, np.unique(part[on])), Votes(numbers[:0], numbers[:0], np.empty(0)), twists)


def _seam(scratch: Scratch, toward: np.ndarray, chunk: int, others: Sequence[int], earlier: Sequence[int]) -> Piece:
    """Close the seam all round, and keep the faces that have a corner in the chunk."""
    hems = [HEM.get(scratch, number) for number in (chunk, *others)]
    own, (free, fixed) = hems[0].vertices, join(hems)
    free = take(free, _near(own.place, free.place, _HALO))
    fixed = join([fixed, *(SEAM.get(scratch, other).faces for other in earlier)])
    fixed = take(fixed, np.flatnonzero(np.isin(fixed.rows, free.row).any(1)))
    rows, firsts, index = np.unique(np.append(free.row, fixed.rows), return_index=True, return_inverse=True)
    places = np.concatenate([free.place, fixed.places.reshape(-1, free.place.shape[1])])[firsts]
    laid = Triangles(index[len(free.row) :].reshape(-1, 3), fixed.part)
    (corners, part), contacts, twists = triangulate(places, firsts < len(free.row), laid)

    ours = np.isin(rows, own.row)[corners].any(1)
    face, other, alike = take(contacts, np.flatnonzero(ours[contacts.first]))
    distinct, part = np.unique(part[ours], return_inverse=True)
    corners, numbers = corners[ours], _numbers(2 * chunk + 1, len(distinct))
    contacts = Votes((np.cumsum(ours) - 1)[face], fixed.part[other], alike)
    SEAM.put(scratch, Seam(Faces(rows[corners], places[corners], numbers[part]), contacts), chunk)
    sums = surface_sums(places, corners, part.astype(np.int32), len(numbers), np.empty((0, 3), np.float32), toward)
    votes = tally(contacts._replace(first=numbers[part][contacts.first]))
    return Piece(Parts(numbers, sums), votes, twists)


def _ringed(corners: np.ndarray, count: int) -> np.ndarray:
    """Whether each of `count` points has faces all round it."""
    starts, ends = corners.astype(np.int64).ravel(), corners[:, [1, 2, 0]].astype(np.int64).ravel()
    ringed = np.bincount(starts, minlength=count) > 0
    ringed[starts[~np.isin(starts * count + ends, ends * count + starts)]] = False
    return ringed


def _numbers(record: int, count: int) -> np.ndarray:
    return (record << _PART_BITS) + np.arange(count)


def _by_face(combine: np.ufunc, marks: np.ndarray) -> np.ndarray:
    """The marks of each face's corners, combined; many times faster than along an axis of three."""
    return np.asarray(combine(combine(marks[:, 0], marks[:, 1]), marks[:, 2]))
