"""A table's two passes: draw a sample, then bring each row to its chunk.

As in a cloud, a row is known by a hash of its values, so nothing depends on the order, blocks or repeats of rows.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.stages.screening import Placeholders, more_placeholders
from rmlop_dask.engine.stages.survey import INPUT, Block, Census, check_columns, digest, read_block, reread_block
from rmlop_dask.engine.tasks.routing import Piece, Router
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.common.table import Source
from rmlop_dask.io.scratch.records import RecordKind, join
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.identity import INVALID, distinct, row_keys
from rmlop_dask.params import Settings

from .sizes import chunk_count, fit_memory, sample_size

logger = logging.getLogger(__name__)

_SPARE_SAMPLE = 1.2  # how much more is sampled than is needed, so that chance seldom forces a second pass
_SAMPLE_GROWTH = 4  # how much more the next pass samples, if repeats left too few
_GAP = -1.234567e37  # stands for NaN in a row's hash


class Sample(NamedTuple):
    """Distinct rows in the order of their keys, which is random."""

    keys: np.ndarray
    rows: np.ndarray
    bounds: np.ndarray  # the least and greatest value of each column in all usable rows; infinite if it has none


class _Routed(NamedTuple):
    target: np.ndarray
    rows: np.ndarray
    keys: np.ndarray
    origin: np.ndarray


SAMPLE = RecordKind("table-sample", Sample)
_DRAWN = RecordKind("table-drawn", Sample)
_ROUTED = RecordKind("table-pieces", _Routed)


class Screen(NamedTuple):
    """Which rows are used: all with `gaps`, in which anything that is no measurement is NaN; or else whole ones."""

    seed: int
    gaps: bool
    marks: Placeholders = Placeholders()

    def used(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that are used, their keys, and their places."""
        if self.gaps:
            rows = np.where(np.isfinite(points), points, np.nan)
            for column, value in self.marks.marks:
                rows[rows[:, column] == value, column] = np.nan
            return rows, row_keys(np.nan_to_num(rows, nan=_GAP), self.seed)[0], np.arange(len(rows))
        keys = row_keys(points, self.seed)[0]
        places = np.flatnonzero((keys != INVALID) & ~self.marks.among(points))
        return (points if len(places) == len(points) else points[places]), keys[places], places


class Surveyed(NamedTuple):
    """What the first pass found. The sample is in `SAMPLE`."""

    censuses: list[Census]
    blocks: list[Block | None]  # the input's whole blocks, or None where `INPUT` has a copy
    screen: Screen
    rows: int  # distinct and used: an estimate, if the sample is not all of them
    chunks: int

    @property
    def census(self) -> Census:
        return Census(*map(sum, zip(*self.censuses, strict=True)))


class Chunk(NamedTuple):
    """A chunk's distinct rows, in the order of their keys; and each input row that came to it, repeats too."""

    rows: np.ndarray
    origin: np.ndarray  # its block, and its place among the selected rows there
    place: np.ndarray  # its row among `rows`


class _Pass(NamedTuple):
    screen: Screen
    share: float  # of the rows, to sample
    attempt: int
    keep: bool  # whether to write `INPUT`


class _Dealing(NamedTuple):
    router: Router[_Routed]
    screen: Screen
    chunks_of: Callable[[np.ndarray], np.ndarray] | None


def survey_table(runner: Runner, scratch: Scratch, source: Source, settings: Settings, gaps: bool) -> Surveyed:
    """Count and sample the rows. With `gaps`, rows with missing entries are used too."""
    columns = len(source.schema.columns)
    check_columns(columns, settings)
    fit_memory(runner, scratch, source.rows, columns, settings)
    share = min(_SPARE_SAMPLE * sample_size(source.rows, columns, settings) / max(source.rows, 1), 1.0)
    blocks: list[Block | None] = list(source.whole_blocks)
    screen, attempt = Screen(settings.seed, gaps), 0
    censuses: list[Census] = []
    while True:
        how = _Pass(screen, share, attempt, not source.cheap and not attempt)
        task = partial(_survey_block, scratch, how)
        counted = runner.map("survey", task, list(enumerate(blocks)))
        censuses = censuses or counted
        blocks = blocks if source.cheap else [None] * len(blocks)
        source.check_selected(sum(census.rows for census in censuses))
        rows, marks = runner.call("sample", _assemble, scratch, how, settings, len(blocks))
        _DRAWN.drop(scratch, attempt)
        attempt += 1
        if marks != screen.marks:
            screen = screen._replace(marks=marks)
        elif rows is None:
            share = min(_SAMPLE_GROWTH * share, 1.0)
        else:
            break
    if marks.marks:
        logger.warning("Entries with %s are no measurements: they stay.", marks.describe(source.schema.columns))
    return Surveyed(censuses, blocks, screen, rows, chunk_count(max(rows, 1), columns, settings))


def deal(
    runner: Runner, scratch: Scratch, surveyed: Surveyed, chunks_of: Callable[[np.ndarray], np.ndarray] | None
) -> list[list[Piece]]:
    """Route the used rows, and return the pieces of each chunk that has any. Without `chunks_of` there is one."""
    router = Router(_ROUTED, surveyed.chunks if chunks_of else 1)
    items = [(number, block, surveyed.censuses[number].digest) for number, block in enumerate(surveyed.blocks)]
    sent = runner.map("shuffle", partial(_scatter, scratch, _Dealing(router, surveyed.screen, chunks_of)), items)
    return list(router.deliver(runner, scratch, "shuffle", sent).values())


def gather(scratch: Scratch, pieces: list[Piece]) -> Chunk:
    """Inside a task: the chunk that `deal` gave these pieces for."""
    routed = Router(_ROUTED, 1).receive(scratch, pieces)
    unique = distinct(routed.keys)
    return Chunk(routed.rows.take(unique, axis=0), routed.origin, np.searchsorted(routed.keys[unique], routed.keys))


def drop_chunks(scratch: Scratch) -> None:
    """Delete what `survey_table` and `deal` wrote, but the copy of the input."""
    _ROUTED.drop(scratch)
    SAMPLE.drop(scratch)


def _survey_block(scratch: Scratch, how: _Pass, number: int, block: Block | None) -> Census:
    screen, share, attempt, keep = how
    record = read_block(scratch, number, block)
    if keep:
        INPUT.put(scratch, record, number)
    points = record._replace(attributes={}).selection().points
    rows, keys, _ = screen.used(points)
    chosen = np.flatnonzero(keys <= np.uint64(min(int(share * 2**64), int(INVALID))))
    chosen = chosen[distinct(keys[chosen])]
    bounds = np.array([np.fmin.reduce(rows, initial=np.inf), np.fmax.reduce(rows, initial=-np.inf)])
    _DRAWN.put(scratch, Sample(keys[chosen], rows[chosen], bounds), attempt, number)
    finite = np.isfinite(points).sum(1)
    blank, lacking = int(np.sum(finite == 0)), int(np.sum(finite < points.shape[1]))
    return Census(len(points), len(record.points) - len(points), blank, lacking - blank, digest(record))


def _assemble(scratch: Scratch, how: _Pass, settings: Settings, blocks: int) -> tuple[int | None, Placeholders]:
    """Write `SAMPLE`. Return the number of distinct rows, or None if too few were drawn; and the marks for no data."""
    screen, share, attempt, _ = how
    keys, rows, bounds = join([_DRAWN.get(scratch, attempt, number) for number in range(blocks)])
    order, columns = distinct(keys), rows.shape[1]
    first = sample_size(1, columns, settings)
    count = len(order) if len(order) <= first else round(first * 2.0**64 / float(keys[order[first]]))
    wanted = sample_size(count, columns, settings)
    if len(order) <= wanted and share < 1:
        return None, screen.marks
    order, bounds = order[:wanted], np.array([bounds[::2].min(0), bounds[1::2].max(0)])
    sample = Sample(keys[order], rows[order], bounds)
    marks, some = screen.marks, sample.rows[:first]
    if len(some) and np.isfinite(bounds).all():
        # A gap takes the place of its column's top, which changes no range. Tables have no pile at the origin.
        marks = more_placeholders(marks, np.where(np.isnan(some), bounds[1], some), bounds)._replace(speck=0.0)
    if marks == screen.marks:
        SAMPLE.put(scratch, sample, 0)
    return count, marks


def _scatter(scratch: Scratch, how: _Dealing, number: int, block: Block | None, surveyed: int) -> list[Piece]:
    record = reread_block(scratch, number, block, surveyed)
    rows, keys, places = how.screen.used(record._replace(attributes={}).selection().points)
    origin = np.column_stack([np.full(len(rows), number), places]).astype(np.uint32)
    target = how.chunks_of(rows) if how.chunks_of and len(rows) else np.zeros(len(rows), np.int32)
    return how.router.send(scratch, number, _Routed(target, rows, keys, origin))
