"""The second pass: encode the rows and bring each to its chunk."""

from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.routing import Piece, Router
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.scratch.records import RecordKind, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.identity import distinct, row_keys
from rmlop_dask.method.geometry.partition import CELL, Cells, cells_of, route
from rmlop_dask.method.geometry.tree import build, query, search_buffer

from .survey import INPUT, Attributes, Block, Design, Survey, reread_block


class RoutedRows(NamedTuple):
    """Encoded rows on their way to the chunks `target`."""

    target: np.ndarray
    rows: np.ndarray
    keys: np.ndarray
    attributes: Attributes
    origin: np.ndarray | None  # only for a run that gives the rows back: each one's block, and its selected row there


class Rows(NamedTuple):
    """A chunk's distinct rows, encoded, cell after cell."""

    rows: np.ndarray
    attributes: Attributes


class Origins(NamedTuple):
    """Each input row that came to a chunk, repeats too."""

    origin: np.ndarray  # its block, and its place among the selected rows there
    place: np.ndarray  # its row among the chunk's `Rows`


PIECES = RecordKind("pieces", RoutedRows)
ROWS = RecordKind("rows", Rows)
CELLS = RecordKind("cells", Cells)
ORIGINS = RecordKind("origins", Origins)


class Chunk(NamedTuple):
    """What the coordinator knows of a chunk of the input."""

    rows: int
    cells: int
    box: np.ndarray
    gaps: np.ndarray  # the distance from each marked hole's centre to its nearest row


class _Scattering(NamedTuple):
    router: Router[RoutedRows]
    design: Design
    seed: int
    per_row: bool


def shuffle(
    runner: Runner, scratch: Scratch, surveyed: Survey, seed: int, centers: np.ndarray, per_row: bool
) -> list[Chunk]:
    """Write `ROWS` and `CELLS` for each chunk that has rows; chunks are numbered by their place.

    If `per_row`, write `ORIGINS` too, and leave the attributes with the input.
    """
    design = surveyed.design
    router = Router(PIECES, len(design.partition.cuts))
    items = [(number, block, surveyed.censuses[number].digest) for number, block in enumerate(surveyed.blocks)]
    sent = runner.map("shuffle", partial(_scatter, scratch, _Scattering(router, design, seed, per_row)), items)
    if not surveyed.per_row:
        INPUT.drop(scratch)
    delivered = router.deliver(runner, scratch, "shuffle", sent)
    task = partial(_gather, scratch, router, design.sketch.size, centers)
    chunks = runner.map("gather", task, list(enumerate(delivered.values())))
    PIECES.drop(scratch)
    return chunks


def _scatter(scratch: Scratch, how: _Scattering, number: int, block: Block | None, surveyed: int) -> list[Piece]:
    record = reread_block(scratch, number, block, surveyed)
    record = (record._replace(attributes={}) if how.per_row else record).selection()
    keys = row_keys(record.points, how.seed)[0]
    used = np.flatnonzero(keys <= np.uint64(how.design.last_key))
    if len(used) < len(keys):
        record, keys = take(record, used), keys[used]
    origin = None
    if how.per_row:
        origin = np.empty((len(used), 2), np.uint32)
        origin[:, 0], origin[:, 1] = number, used
    rows = how.design.sketch.encode(record.points)
    routed = RoutedRows(route(how.design.partition, rows), rows, keys, record.attributes, origin)
    return how.router.send(scratch, number, routed)


def _gather(
    scratch: Scratch, router: Router[RoutedRows], sketch: int, centers: np.ndarray, number: int, pieces: list[Piece]
) -> Chunk:
    routed = router.receive(scratch, pieces)
    unique = distinct(routed.keys)
    tree, order = build(routed.rows[:, :sketch].take(unique, axis=0), leaf=CELL, small=CELL)
    ROWS.put(scratch, take(Rows(routed.rows, routed.attributes), unique[order]), number)
    if routed.origin is not None:
        place = np.empty(len(routed.keys), np.uint32)
        place[unique[order]] = np.arange(len(unique))
        if len(unique) < len(place):  # a repeat has the place of the first row with its key
            place = place[unique[np.searchsorted(routed.keys[unique], routed.keys)]]
        ORIGINS.put(scratch, Origins(routed.origin, place), number)
    cells = cells_of(tree)
    CELLS.put(scratch, cells, number)
    box = np.array([tree.low[:, 0], tree.high[:, 0]])
    return Chunk(len(unique), len(cells.sizes), box, query(tree, centers, 1, np.inf, search_buffer(1))[1][:, 0])
