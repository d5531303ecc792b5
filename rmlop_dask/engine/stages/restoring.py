"""Giving the input's own rows back: send each row's fit to its block, put the block together, and write the output.

Only rows that moved are decoded. All else is copied from the input, since decoding rounds and drops directions.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from rmlop_dask.engine.tasks.routing import Piece, Router
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.common.table import Schema
from rmlop_dask.io.outputs.store import OutputArrays
from rmlop_dask.io.scratch.records import RecordKind, join, map_arrays, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.heights import is_above
from rmlop_dask.method.geometry.sketch import Sketch

from .finishing import block_rows
from .fitting import FITTED, FittedRows
from .shuffle import ORIGINS
from .survey import INPUT, Block, Census, Survey, reread_block

_HEIGHT_STRIDE = 8  # one row in so many tells whether a stray is above the surface: fewer are quicker, and coarser


class Outcomes(NamedTuple):
    """What became of some input rows, on its way to their blocks `target`."""

    target: np.ndarray
    row: np.ndarray  # among the block's selected rows
    points: np.ndarray  # only those that `moved` are read
    moved: np.ndarray
    outlier: np.ndarray
    uncertainty: np.ndarray
    dimension: np.ndarray
    above: np.ndarray | None = None  # in R³: the outliers that lie above the surface


class OutputRows(NamedTuple):
    """Rows of the output, by the names of its arrays."""

    arrays: dict[str, np.ndarray]


OUTCOMES = RecordKind("outcomes", Outcomes)
RESTORED = RecordKind("restored", OutputRows)  # by the number of the input's block


class Restored(NamedTuple):
    """What the coordinator knows of a record in `RESTORED`."""

    number: int
    rows: int
    moved: int
    outliers: int
    like: OutputRows  # its types and shapes, without its rows


class Counted(Protocol):
    """The input's blocks, as a first pass left them."""

    @property
    def blocks(self) -> list[Block | None]: ...

    @property
    def censuses(self) -> list[Census]: ...


class _Slice(NamedTuple):
    number: int
    start: int
    stop: int


def send_outcomes(
    runner: Runner, scratch: Scratch, surveyed: Survey, chunks: int, dtype: str
) -> dict[int, list[Piece]]:
    """Route each chunk's `FITTED` to the blocks that its rows came from, and return each block's pieces."""
    router = Router(OUTCOMES, len(surveyed.blocks))
    task = partial(_send, scratch, router, surveyed.design.sketch, dtype)
    sent = runner.map("restore", task, [(chunk,) for chunk in range(chunks)])
    FITTED.drop(scratch)
    ORIGINS.drop(scratch)
    return router.deliver(runner, scratch, "restore", sent)


def restore(runner: Runner, scratch: Scratch, surveyed: Counted, outcomes: Mapping[int, list[Piece]]) -> list[Restored]:
    """Write `RESTORED` for each block of the input: all of its rows, changed as its `outcomes` say, if it has any."""
    items = [
        (number, block, census.digest, outcomes.get(number, []))
        for number, (block, census) in enumerate(zip(surveyed.blocks, surveyed.censuses, strict=True))
    ]
    restored = runner.map("restore", partial(_restore, scratch, Router(OUTCOMES, len(items))), items)
    OUTCOMES.drop(scratch)
    INPUT.drop(scratch)
    return restored


def write_restored(
    runner: Runner, scratch: Scratch, parts: Sequence[Restored], schema: Schema, columns: OutputArrays
) -> int:
    """Write some records of `RESTORED` end to end, in blocks of one size, and return the number of rows."""
    parts = [part for part in parts if part.rows]
    total = sum(part.rows for part in parts)
    size, first = block_rows(schema, total), 0
    columns.create(join([part.like for part in parts]).arrays, total, size)
    blocks: list[list[_Slice]] = [[] for _ in range(0, total, size)]
    for number, rows, *_ in parts:
        for block in range(first // size, (first + rows - 1) // size + 1):
            blocks[block].append(_Slice(number, max(block * size - first, 0), min((block + 1) * size - first, rows)))
        first += rows
    runner.map("write", partial(_write, scratch, columns), [(i * size, slices) for i, slices in enumerate(blocks)])
    return total


def _send(scratch: Scratch, router: Router[Outcomes], sketch: Sketch, dtype: str, chunk: int) -> list[Piece]:
    """Rows are decoded here, in an order that their values alone decide, since a product's bits depend on its rows."""
    fitted, (origin, place) = FITTED.get(scratch, chunk), ORIGINS.get(scratch, chunk)
    moved = np.flatnonzero(fitted.moved)
    points = np.zeros((len(fitted.rows), len(sketch.center)), dtype)
    points[moved] = sketch.decode(fitted.rows.take(moved, axis=0))
    variance = fitted.variance * (fitted.rows.shape[1] / sketch.size) + sketch.variance
    uncertainty = (np.sqrt(variance) * sketch.unit).astype(np.float32)
    arrays = (points, fitted.moved, fitted.outlier, uncertainty, fitted.dimension)
    outcomes = Outcomes(origin[:, 0], origin[:, 1], *(values.take(place, axis=0) for values in arrays))
    if points.shape[1] == 3:
        outcomes = outcomes._replace(above=_above(fitted, sketch)[place])
    return router.send(scratch, chunk, outcomes)


def _above(fitted: FittedRows, sketch: Sketch) -> np.ndarray:
    above = np.zeros_like(fitted.outlier)
    if fitted.outlier.any():
        others = np.flatnonzero(~fitted.outlier)[::_HEIGHT_STRIDE]
        above[fitted.outlier] = is_above(sketch.decode(fitted.rows[fitted.outlier]), sketch.decode(fitted.rows[others]))
    return above


def _restore(
    scratch: Scratch, router: Router[Outcomes], number: int, block: Block | None, surveyed: int, pieces: list[Piece]
) -> Restored:
    given = reread_block(scratch, number, block, surveyed)
    count, points = len(given.points), given.points.copy()
    outlier, dimension = np.zeros(count, bool), np.zeros(count, np.int8)
    uncertainty = np.full(count, np.nan, np.float32)
    selected = None if given.selected is None else np.flatnonzero(given.selected)
    total_moved, above = 0, np.zeros(count, bool)
    for piece in pieces:
        new = router.receive(scratch, [piece])
        rows = new.row.astype(np.intp) if selected is None else selected[new.row]
        outlier[rows], uncertainty[rows], dimension[rows] = new.outlier, new.uncertainty, new.dimension
        above[rows] = False if new.above is None else new.above
        moved = np.flatnonzero(new.moved)
        points[rows[moved]] = new.points.take(moved, axis=0)
        total_moved += len(moved)
    arrays = {"points": points, "outlier": outlier, "uncertainty": uncertainty, "dimension": dimension}
    record = OutputRows(arrays | ({"above": above} if points.shape[1] == 3 else {}) | given.attributes)
    RESTORED.put(scratch, record, number)
    return Restored(number, count, total_moved, int(outlier.sum()), take(record, np.arange(0)))


def _write(scratch: Scratch, columns: OutputArrays, start: int, slices: list[_Slice]) -> None:
    def rows_of(part: _Slice) -> OutputRows:
        return map_arrays(lambda values: values[part.start : part.stop], RESTORED.get(scratch, part.number))

    columns.write(start, join([rows_of(part) for part in slices]).arrays)
