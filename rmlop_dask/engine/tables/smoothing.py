"""`smooth` on a table: its noise from a sample, then each chunk by itself."""

import operator
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.engine.stages.costs import FEWEST_ROWS
from rmlop_dask.engine.stages.restoring import OUTCOMES, Outcomes, Restored, restore, write_restored
from rmlop_dask.engine.stages.survey import check_size
from rmlop_dask.engine.tasks.routing import Piece, Router
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import Source
from rmlop_dask.io.outputs.store import OutputArrays
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.surface.changes import Changes, count_changes, describe_changes
from rmlop_dask.method.tables.check import held_out_errors
from rmlop_dask.method.tables.cuts import Cuts, fit_cuts
from rmlop_dask.method.tables.levels import smooth_rows
from rmlop_dask.method.tables.units import Units, fit_units
from rmlop_dask.params import Settings

from .chunks import SAMPLE, Surveyed, deal, drop_chunks, gather, survey_table
from .sizes import noise_rows

_FEWEST_COLUMNS = 4
_ON_A_MANIFOLD = ("dimension", "attraction_radius", "sketch_size", "rank")  # settings that only that fit has
_MOST_DIMENSION = np.iinfo(np.int8).max


class _Layout(NamedTuple):
    """How the rows are encoded and cut up."""

    units: Units
    cuts: Cuts | None

    def chunks_of(self, rows: np.ndarray) -> np.ndarray:
        assert self.cuts is not None
        return self.cuts.chunks_of(self.units.encode(rows))


class _Done(NamedTuple):
    """What the coordinator knows of a smoothed chunk."""

    pieces: list[Piece]
    changes: Changes
    dimensions: np.ndarray  # how many distinct rows have each
    used: int  # input rows, with the repeats


def is_table(columns: int, settings: Settings) -> bool:
    """Whether `smooth` takes rows for a table's, which need have no one dimension and no one unit."""
    return columns >= _FEWEST_COLUMNS and all(getattr(settings, name) is None for name in _ON_A_MANIFOLD)


def run(
    runner: Runner, scratch: Scratch, source: Source, settings: Settings, columns: OutputArrays
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Smooth `source` into `columns`. Return the summary and the model's arrays."""
    surveyed = survey_table(runner, scratch, source, settings, gaps=False)
    if surveyed.census.rows == surveyed.census.blank:
        raise InputError("the input is empty: no row has a finite coordinate")
    if surveyed.rows < FEWEST_ROWS and (gappy := surveyed.census.partial) > surveyed.rows:
        raise InputError(
            f"{gappy:,} rows have missing entries, which leaves {surveyed.rows} to smooth: impute them first"
        )
    check_size(surveyed.rows, settings)
    tasks = partial(_lay_out, scratch, settings, surveyed.chunks), partial(_check, scratch, settings.seed)
    layout, check = runner.map("noise", operator.call, [(task,) for task in tasks])
    done: list[_Done] = []
    router = Router(OUTCOMES, len(surveyed.blocks))
    if layout.units.noise.any():
        chunks = deal(runner, scratch, surveyed, layout.chunks_of if layout.cuts else None)
        done = runner.map("smooth", partial(_smooth, scratch, router, layout.units, settings), list(enumerate(chunks)))
    drop_chunks(scratch)
    restored = restore(runner, scratch, surveyed, router.deliver(runner, scratch, "restore", [d.pieces for d in done]))
    write_restored(runner, scratch, restored, source.schema, columns)
    summary = _summary(surveyed, layout.units, done, restored) | {
        "settings": asdict(settings) | {"holes": "given"},
        "held_out": check,
        "schema": asdict(source.schema),
        "seconds": runner.seconds,
    }
    return summary, {name: values for name, values in layout.units._asdict().items() if name != "counts"}


def _lay_out(scratch: Scratch, settings: Settings, chunks: int) -> _Layout:
    sample = SAMPLE.get(scratch, 0).rows
    units = fit_units(sample[: noise_rows(sample.shape[1])], settings.noise)
    cut = chunks > 1 and units.noise.any()
    return _Layout(units, fit_cuts(units.encode(sample), chunks, np.random.default_rng(settings.seed)) if cut else None)


def _check(scratch: Scratch, seed: int) -> dict[str, float]:
    sample = SAMPLE.get(scratch, 0).rows
    return held_out_errors(sample[: noise_rows(sample.shape[1])], np.random.default_rng(seed))


def _smooth(
    scratch: Scratch, router: Router[Outcomes], units: Units, settings: Settings, number: int, pieces: list[Piece]
) -> _Done:
    rows, origin, place = gather(scratch, pieces)
    by_row, rng = not units.counts and settings.noise is None, np.random.default_rng([settings.seed, number])
    moves, outlier, rank, error = smooth_rows(units.encode(rows), rng, by_row, not settings.keep_outliers)
    points = units.moved(rows, moves)
    distance = np.linalg.norm((points - rows) / units.typical, axis=1)
    moved = distance > 0
    dimension = (np.clip(np.rint(rank), 1, _MOST_DIMENSION) * moved).astype(np.int8)
    uncertainty = (error * units.typical * np.sqrt(units.sizes(rows))).astype(np.float32)
    del rows, moves
    arrays = (values.take(place, axis=0) for values in (points, moved, outlier, uncertainty, dimension))
    sent = router.send(scratch, number, Outcomes(origin[:, 0], origin[:, 1], *arrays))
    dimensions = np.bincount(dimension, minlength=_MOST_DIMENSION + 1)
    return _Done(sent, count_changes(dimension, outlier, distance), dimensions, len(place))


def _summary(surveyed: Surveyed, units: Units, done: list[_Done], restored: list[Restored]) -> dict[str, Any]:
    census, found = surveyed.census, bool(done)
    rows, used = census.rows + census.unselected, sum(chunk.used for chunk in done)
    dimensions = np.cumsum(sum(chunk.dimensions for chunk in done))
    still = count_changes(np.zeros(1, np.int8), np.zeros(1, bool), np.zeros(1))
    return {
        "status": "done" if found else "no manifold",
        "counts": {
            "input": rows,
            "blank": census.blank,
            "partly_missing": census.partial,
            "repeated": used - int(dimensions[-1]),
            "thinned": 0,
            "other_classes": census.unselected,
            "not_measurements": found * (census.rows - census.blank - census.partial - used),
            "outliers": sum(part.outliers for part in restored),
            "moved": sum(part.moved for part in restored),
            "output": rows,
            "filled": 0,
        },
        "estimates": {
            "dimension": int(np.searchsorted(dimensions, dimensions[-1] / 2)),
            "manifold": found,
            "noise": units.typical,
            "counts": units.counts,
            "chunks": max(len(done), 1),
        },
        "changes": describe_changes([chunk.changes for chunk in done] or [still], units.typical),
        "holes": [],
        "left_open": [],
        "history": [],
    }
