"""`impute`: each chunk fills its own gaps, and only the filled entries travel back to the input's blocks."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.stages.survey import Block, InputRows, reread_block
from rmlop_dask.engine.tasks.routing import Piece, Router
from rmlop_dask.engine.tasks.runner import Runner, one_blas_thread
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.columns import listed
from rmlop_dask.io.common.table import Source
from rmlop_dask.io.scratch.records import RecordKind
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.placing.projection import complete
from rmlop_dask.method.tables.check import held_out_errors
from rmlop_dask.method.tables.cuts import Cuts, fit_cuts
from rmlop_dask.method.tables.filling import column_scales, fill_gaps, plausible_range
from rmlop_dask.params import Settings

from .chunks import SAMPLE, Surveyed, deal, drop_chunks, gather, survey_table
from .sizes import noise_rows

_LANDMARKS = 512  # a row with gaps goes to the chunk that the nearest of these suggests: more cost each row more
_FEWEST_KNOWN = 3  # a column with fewer entries in a chunk gets its mean there
_BLOCKS_AT_ONCE = 4  # that pass through the coordinator


class Entries(NamedTuple):
    """Filled entries, on their way to the blocks `target`."""

    target: np.ndarray
    row: np.ndarray
    column: np.ndarray
    value: np.ndarray
    error: np.ndarray


_ENTRIES = RecordKind("entries", Entries)


class _Layout(NamedTuple):
    """How the rows are scaled and cut up."""

    mean: np.ndarray
    spread: np.ndarray
    scale: np.ndarray
    least: np.ndarray  # that a filled entry may be
    limits: np.ndarray  # an entry beyond them is a gap to the fit
    landmarks: np.ndarray
    cuts: Cuts | None = None

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        return (_within(rows, self.limits) - self.mean) / self.scale

    def chunks_of(self, rows: np.ndarray) -> np.ndarray:
        assert self.cuts is not None
        return self.cuts.chunks_of(complete(self.scaled(rows), self.landmarks))


class Imputed(NamedTuple):
    """A finished run, whose entries are in its scratch."""

    surveyed: Surveyed
    pieces: dict[int, list[Piece]]  # of each block that has gaps
    held_out: dict[str, float]

    def blocks(self, runner: Runner, scratch: Scratch) -> Iterator[tuple[InputRows, Entries]]:
        """Each block of the input as it was given, and the entries that fill its NaNs."""
        surveyed = self.surveyed
        items = [
            (number, block, surveyed.censuses[number].digest, self.pieces.get(number, []))
            for number, block in enumerate(surveyed.blocks)
        ]
        for first in range(0, len(items), _BLOCKS_AT_ONCE):
            yield from runner.map("write", partial(_fetch, scratch), items[first : first + _BLOCKS_AT_ONCE])


def run(runner: Runner, scratch: Scratch, source: Source, settings: Settings) -> Imputed:
    """Find a value for each NaN of `source`."""
    with one_blas_thread():
        surveyed = survey_table(runner, scratch, source, settings, gaps=True)
        if not surveyed.census.blank + surveyed.census.partial:
            return Imputed(surveyed, {}, {})
        layout = runner.call("sample", _lay_out, scratch, source.schema.columns, surveyed.chunks, settings.seed)
        chunks = deal(runner, scratch, surveyed, layout.chunks_of if layout.cuts else None)
        router = Router(_ENTRIES, len(surveyed.blocks))
        task = partial(_impute, scratch, router, layout._replace(landmarks=np.zeros(0), cuts=None), settings.seed)
        sent, checks = zip(*runner.map("impute", task, list(enumerate(chunks))), strict=True)
        drop_chunks(scratch)
        return Imputed(surveyed, router.deliver(runner, scratch, "restore", list(sent)), checks[0])


def _lay_out(scratch: Scratch, names: tuple[str, ...], chunks: int, seed: int) -> _Layout:
    _, sample, bounds = SAMPLE.get(scratch, 0)
    if empty := [name for name, low in zip(names, bounds[0], strict=True) if np.isinf(low)]:
        raise InputError(f"there is no value in {listed(empty)}, so nothing to impute it from: leave such columns out")
    # A column may be too rare for the sample. Its bounds are known all the same.
    rare, limits = np.sum(~np.isnan(sample), axis=0) < 2, plausible_range(sample)
    rows = np.concatenate([_within(sample, limits), np.where(rare, bounds, np.nan)], dtype=float)
    mean, spread = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0) * (bounds[0] < bounds[1])
    whole = (bounds[0] >= 0) & ~(rows % 1 > 0).any(0)
    layout = _Layout(mean, spread, column_scales(spread), np.where(whole, 0, -np.inf), limits, np.zeros(0))
    if chunks == 1:
        return layout
    scaled = layout.scaled(sample)
    landmarks = np.nan_to_num(scaled[np.argsort(np.isnan(scaled).sum(1), kind="stable")[:_LANDMARKS]])
    cuts = fit_cuts(complete(scaled, landmarks), chunks, np.random.default_rng(seed))
    return layout._replace(landmarks=landmarks, cuts=cuts)


def _within(rows: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.where((rows < limits[0]) | (rows > limits[1]), np.nan, rows)


def _impute(
    scratch: Scratch, router: Router[Entries], layout: _Layout, seed: int, number: int, pieces: list[Piece]
) -> tuple[list[Piece], dict[str, float]]:
    """Send the chunk's filled entries on their way. The first chunk also gives the held-out check."""
    rows, origin, place = gather(scratch, pieces)
    values, errors = layout.scaled(rows), np.full(rows.shape, np.nan, np.float32)
    missing, rng = np.isnan(values), np.random.default_rng([seed, number])
    columns = np.flatnonzero((np.sum(~missing, axis=0) >= _FEWEST_KNOWN) & (layout.spread > 0))
    usable = np.ix_(np.flatnonzero(~missing[:, columns].all(1)), columns)
    table, gaps, sigmas, check = values[usable], missing[usable], errors[usable], {}
    if gaps.any():
        table[gaps], sigmas[gaps] = fill_gaps(table, rng)
        values[usable], errors[usable] = table, sigmas
    if not number and len(columns) > 1:
        some = slice(noise_rows(len(columns)))
        check = held_out_errors(table[some], rng, ~gaps[some])
    row, column = np.nonzero(missing[place])
    value, error = np.nan_to_num(values[place[row], column]), errors[place[row], column]
    value = np.maximum(value * layout.scale[column] + layout.mean[column], layout.least[column])
    error = np.where(np.isnan(error), layout.spread[column], error * layout.scale[column])
    entries = Entries(origin[row, 0], origin[row, 1], column.astype(np.int32), value, error)
    return router.send(scratch, number, entries), check


def _fetch(
    scratch: Scratch, number: int, block: Block | None, surveyed: int, pieces: list[Piece]
) -> tuple[InputRows, Entries]:
    """Infinite values, slips and marks for "no data" were gaps to the fit, and stay as they are."""
    given = reread_block(scratch, number, block, surveyed)
    if not pieces:
        return given, Entries(*np.zeros((3, 0), np.int32), *np.zeros((2, 0)))
    entries = Router(_ENTRIES, 1).receive(scratch, pieces)
    wanted = np.isnan(given.points[entries.row, entries.column])
    return given, Entries(*(values[wanted] for values in entries))
