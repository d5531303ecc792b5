"""The faces and normals of a finished sample, chunk by chunk: each task reads one chunk and a halo, never the whole."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.outputs.store import FACES, NORMAL, OutputArrays
from rmlop_dask.io.scans.mesh_writers import BLOCK_ROWS
from rmlop_dask.io.scratch.records import RecordKind, join, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.neighbors import neighbors
from rmlop_dask.method.geometry.partition import bounds
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.mesh.facing import faces_away, normal_sums, turned_sums
from rmlop_dask.method.mesh.mending import LONGEST
from rmlop_dask.method.mesh.triangulation import turn_over
from rmlop_dask.method.mesh.votes import Votes, agree

from .sewing import INSIDE, SEAM, SHEET, Piece, Sheet, Vertices, sew

logger = logging.getLogger(__name__)

_ONE_SIDED = 4  # so many smooth faces left out for a twist are a cut across a surface, and fewer are odd places


class Sample(NamedTuple):
    """A finished result. Its arrays may be in memory, lazy, or stored."""

    arrays: Mapping[str, Any]
    summary: Mapping[str, Any]
    model: Mapping[str, Any]


class Wanted(NamedTuple):
    """What to make, and the place that surfaces are to face, if any."""

    faces: bool
    normals: bool
    toward: np.ndarray | None = None


class Rows(NamedTuple):
    """A chunk's share of an array."""

    values: np.ndarray


class Shares(NamedTuple):
    """What some faces add to the normals at some rows."""

    row: np.ndarray
    sums: np.ndarray


class Sides(NamedTuple):
    """Whether each of some parts is to be turned over."""

    number: np.ndarray  # rising
    turned: np.ndarray

    def of(self, numbers: np.ndarray) -> np.ndarray:
        """The same for parts that are among them."""
        return self.turned[np.searchsorted(self.number, numbers)]


_MADE = {name: RecordKind(f"mesh/{name}", Rows) for name in (FACES, NORMAL)}
_OWN_SUMS = RecordKind("mesh/own_sums", Rows)
_SEAM_SUMS = RecordKind("mesh/seam_sums", Shares)


@dataclass(frozen=True)
class _Span:
    """Rows that are read inside the task that needs them. It carries no more of an array than those."""

    values: Any
    rows: slice

    @classmethod
    def of(cls, values: Any, rows: slice) -> "_Span":
        at_hand = isinstance(values, np.ndarray) or dask.is_dask_collection(values)
        return cls(values[rows], slice(None)) if at_hand else cls(values, rows)

    def read(self) -> np.ndarray:
        return np.asarray(dask.compute(self.values, scheduler="sync", traverse=False)[0][self.rows])


def add_mesh(runner: Runner, scratch: Scratch, sample: Sample, wanted: Wanted, columns: OutputArrays) -> int:
    """Add the arrays that are `wanted` to `columns`, and return the number of faces."""
    counts = [int(count) for count in np.asarray(sample.model["chunk_counts"]) if count]
    boxes, toward = _read(runner, scratch, sample, counts, wanted.toward)
    beside, insides, seams = sew(runner, scratch, boxes, toward)
    sides = _choose_sides([*insides, *seams])
    dtype = np.dtype(np.int32 if sum(counts) < 2**31 else np.int64)
    named = (
        np.unique(np.r_[a.parts.number, b.parts.number, *b.votes[:2]]) for a, b in zip(insides, seams, strict=True)
    )
    items = [(chunk, Sides(numbers, sides.of(numbers))) for chunk, numbers in enumerate(named)]
    made, cut = np.transpose(runner.map("wind", partial(_wind, scratch, wanted, dtype), items)).tolist()
    if wanted.normals:
        spans = zip(np.cumsum([0, *counts[:-1]]).tolist(), counts, strict=True)
        runner.map("normals", partial(_normals, scratch), [(c, beside[c], *span) for c, span in enumerate(spans)])
        _write(runner, scratch, columns, NORMAL, np.dtype(np.float32), counts)
    if wanted.faces:
        _write(runner, scratch, columns, FACES, dtype, made)
    scratch.drop("mesh")
    if sum(cut) + sum(piece.twists for piece in (*insides, *seams)) >= _ONE_SIDED:
        logger.warning(
            "A surface has one side only, as a Möbius strip or a very thin part has: it is cut, to face one way."
        )
    if not sum(made):
        logger.warning("No points lie on a surface, so there are no faces and no normals.")
    return sum(made)


def _read(
    runner: Runner, scratch: Scratch, sample: Sample, counts: Sequence[int], toward: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Write `SHEET`, and return the chunks' boxes and the viewpoint in its terms."""
    arrays, summary, model = sample
    estimates, kinds = summary["estimates"], summary["schema"]["kinds"]
    center, basis, unit = (np.asarray(model[name]) for name in ("center", "basis", "unit"))
    basis = basis if len(center) > 3 else basis[:0]
    sketch = Sketch(center, estimates["spacing"] or float(unit[0]), basis, len(basis) or len(center), True)
    directions = [f"attribute_{i}" for i, kind in enumerate(kinds.values()) if kind == "direction"]
    names = {"points": "points", "dimension": "dimension", "given": directions[0] if directions else ""}
    present = {role: arrays[name] for role, name in names.items() if name in arrays}
    edges = np.cumsum([0, *counts]).tolist()
    items = [
        (
            chunk,
            edges[chunk],
            {role: _Span.of(values, slice(*edges[chunk : chunk + 2])) for role, values in present.items()},
        )
        for chunk in range(len(counts))
    ]
    dimension = estimates["dimension"] if estimates["manifold"] else 0
    boxes = np.array(runner.map("sheets", partial(_sheet, scratch, sketch, dimension), items))
    return boxes, np.empty(0) if toward is None else sketch.project(toward[None])[0]


def _sheet(
    scratch: Scratch, sketch: Sketch, dimension: int, chunk: int, start: int, spans: Mapping[str, _Span]
) -> np.ndarray:
    points = spans["points"].read()
    on = np.flatnonzero((spans["dimension"].read() if "dimension" in spans else np.full(len(points), dimension)) == 2)
    places = sketch.project(points.take(on, axis=0).astype(float))
    places = np.pad(places, ((0, 0), (0, max(3 - places.shape[1], 0))))
    given = spans["given"].read()[on] if "given" in spans and points.shape[1] == 3 else np.empty((0, 3))
    SHEET.put(scratch, Sheet(Vertices(start + on, places), given.astype(np.float32)), chunk)
    return bounds(places)


def _choose_sides(pieces: Sequence[Piece]) -> Sides:
    """Wind the parts that meet at seams alike, and then each whole surface to its side."""
    parts, votes = join([piece.parts for piece in pieces]), join([piece.votes for piece in pieces])
    numbers, sums = take(parts, np.argsort(parts.number))
    first, second = (np.searchsorted(numbers, ends) for ends in votes[:2])
    roots, turned = agree(sums[:, 0], Votes(first, second, votes.weight))
    wholes = np.zeros_like(sums)
    np.add.at(wholes, roots, turned_sums(sums, turned))
    return Sides(numbers, turned ^ faces_away(wholes)[roots])


def _wind(scratch: Scratch, wanted: Wanted, dtype: np.dtype, chunk: int, sides: Sides) -> tuple[int, int]:
    """Give a chunk's faces their side. Return their count, and that of the faces cut from its seam for a twist."""
    own, (triangles, parts) = SHEET.get(scratch, chunk).vertices, INSIDE.get(scratch, chunk)
    turned, shared = faces_away(parts.sums), np.isin(parts.number, sides.number)
    turned[shared] = sides.of(parts.number[shared])
    corners = turn_over(triangles.corners, turned[triangles.part])

    seam, (face, other, alike) = SEAM.get(scratch, chunk)
    turned, kept = sides.of(seam.part), np.ones(len(seam.part), bool)
    kept[face[(alike < 0) ^ turned[face] ^ sides.of(other)]] = False
    sewn = turn_over(np.arange(seam.rows.size, dtype=np.int32).reshape(-1, 3), turned)[kept]
    if wanted.faces:
        faces = np.concatenate([own.row.astype(dtype)[corners], seam.rows.ravel()[sewn]], dtype=dtype)
        _MADE[FACES].put(scratch, Rows(faces), chunk)
    if wanted.normals:
        _OWN_SUMS.put(scratch, Rows(normal_sums(own.place, corners)), chunk)
        _SEAM_SUMS.put(scratch, Shares(seam.rows.ravel(), normal_sums(seam.places.reshape(-1, 3), sewn)), chunk)
    return len(corners) + len(sewn), len(kept) - len(sewn)


def _normals(scratch: Scratch, chunk: int, others: Sequence[int], start: int, count: int) -> None:
    """A point on a surface that got no face has the normal of the nearest that did, if one is near."""
    own, sums = SHEET.get(scratch, chunk).vertices, _OWN_SUMS.get(scratch, chunk).values.copy()
    shares = join([_SEAM_SUMS.get(scratch, number) for number in (chunk, *others)])
    shares = take(shares, np.flatnonzero((start <= shares.row) & (shares.row < start + count)))
    np.add.at(sums, np.searchsorted(own.row, shares.row), shares.sums)
    lengths = np.sqrt(np.einsum("ix,ix->i", sums, sums))
    units = sums / np.where(lengths > 0, lengths, np.nan)[:, None]
    meshed, lone = np.flatnonzero(lengths > 0), np.flatnonzero(lengths == 0)
    if len(meshed) and len(lone):
        nearest = neighbors(own.place[meshed], own.place[lone], 1, LONGEST)[0][:, 0]
        units[lone[nearest >= 0]] = units[meshed[nearest[nearest >= 0]]]
    normals = np.full((count, 3), np.nan, np.float32)
    normals[own.row - start] = units
    _MADE[NORMAL].put(scratch, Rows(normals), chunk)


def _write(
    runner: Runner, scratch: Scratch, columns: OutputArrays, name: str, dtype: np.dtype, counts: Sequence[int]
) -> None:
    """Put the chunks' shares end to end, with one task for each block."""
    edges = np.cumsum([0, *counts])
    total = int(edges[-1])
    columns.create({name: np.empty((0, 3), dtype)}, total, min(BLOCK_ROWS, max(total, 1)))
    items = []
    for start in range(0, total, BLOCK_ROWS):
        chunks = range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges[:-1], start + BLOCK_ROWS))
        items.append((start, [(chunk, int(start - edges[chunk])) for chunk in chunks]))
    runner.map("write_mesh", partial(_write_block, scratch, columns, name), items)


def _write_block(scratch: Scratch, columns: OutputArrays, name: str, start: int, shifts: list[tuple[int, int]]) -> None:
    parts = [_MADE[name].get(scratch, chunk).values[max(shift, 0) : shift + BLOCK_ROWS] for chunk, shift in shifts]
    columns.write(start, {name: np.concatenate(parts)})
