"""The first pass: count the rows, sample them, and from the sample design the sketch and the chunks."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import Source, Table
from rmlop_dask.io.scratch.records import RecordKind, arrays_of, join, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.identity import INVALID, distinct, row_keys
from rmlop_dask.method.geometry.partition import Partition, fit_partition, sample_volumes
from rmlop_dask.method.geometry.sketch import MAX_SKETCH, Sketch, fit_sketch
from rmlop_dask.params import Hole, Settings

from .costs import FEWEST_ROWS, Outline, chunk_count, rows_used, sketch_rows

MAX_COLUMNS = 65_536
MAX_UPSAMPLING = 1000
_SAMPLE_PER_CHUNK = 100  # sampled rows behind each cut: more make chunks more equal, and the one task that cuts longer
_SPARE_SAMPLE = 1.2  # how much more is sampled than is needed, so that chance seldom forces a second pass
_SAMPLE_GROWTH = 4  # how much more the next pass samples, if repeats left too few
_LIKELY_WIDTH = 64  # the columns of an encoded row that are assumed, until the sketch is fitted
_MOST_PARTIAL = 0.1  # the share of rows with gaps that may be left out: beyond it the rest are a biased sample
# Sampled rows for the first guess at the dimension, the cuts (at least) and the typical remainder. More are steadier,
# and slow the start of a small job.
_DIMENSION_ROWS, _PARTITION_ROWS, _REMAINDER_ROWS = 1000, 2000, 200

Block = Callable[[], Table] | Table
Attributes = dict[str, np.ndarray]
"""Attributes are known by their place, as `attribute_0` and so on, so their names cannot collide with ours."""


class InputRows(NamedTuple):
    """A block of the input."""

    points: np.ndarray
    attributes: Attributes
    selected: np.ndarray | None = None  # the rows to work on, if not all

    def selection(self) -> "InputRows":
        """The selected rows alone."""
        if self.selected is None:
            return self
        return take(InputRows(self.points, self.attributes), np.flatnonzero(self.selected))


class _Sample(NamedTuple):
    keys: np.ndarray
    points: np.ndarray


INPUT = RecordKind("input", InputRows)  # a copy of each block that is dear to read: whole only in a run `per_row`
_SAMPLE = RecordKind("sample", _Sample)


class Census(NamedTuple):
    """The rows of a block, or of the whole input."""

    rows: int  # that are selected
    unselected: int  # of other classes
    blank: int  # with no finite coordinate
    partial: int  # with some
    digest: int  # of all values, by which a change is noticed


class Design(NamedTuple):
    """How the rows are encoded and cut up."""

    sketch: Sketch
    partition: Partition
    last_key: int  # rows with greater keys are not used
    remainder: float  # the typical distance of a row from the sketch's span, in sketch units
    dropped: float  # the same from the directions that the output keeps
    outline: Outline  # its rows and its dimension are first guesses


class Survey(NamedTuple):
    """What the first pass found."""

    censuses: list[Census]
    originals: Sequence[Block]  # the input's whole blocks
    blocks: list[Block | None]  # the same, or None where `INPUT` has a copy
    design: Design
    per_row: bool  # whether the run gives every row back


class _Pass(NamedTuple):
    attempt: int
    seed: int
    share: float  # of the rows, to sample
    keep: bool  # whether to write `INPUT`
    per_row: bool


def read_block(scratch: Scratch, number: int, block: Block | None) -> InputRows:
    """A block of the input, from the input itself, or from the copy that the survey kept."""
    return INPUT.get(scratch, number) if block is None else record_of(block)


def reread_block(scratch: Scratch, number: int, block: Block | None, surveyed: int) -> InputRows:
    """A block of the input, which must still have the digest that the survey took."""
    record = read_block(scratch, number, block)
    if block is not None and digest(record) != surveyed:
        raise InputError("the input changed while it was being read: run again when nothing writes to it")
    return record


def record_of(block: Block) -> InputRows:
    """A block, read from the input itself."""
    table = block if isinstance(block, Table) else block()
    attributes = {f"attribute_{i}": values for i, values in enumerate(table.attributes.values())}
    return InputRows(table.points, attributes, table.selected)


def survey(runner: Runner, scratch: Scratch, source: Source, settings: Settings, per_row: bool = False) -> Survey:
    """Each block's census, how to read it again, and the design. A run `per_row` passes on the rows it cannot use.

    The sample is the distinct rows with the least keys, so it is the same however the input is ordered or cut.
    """
    columns = len(source.schema.columns)
    check_columns(columns, settings)
    keep = not source.cheap
    share = min(_SPARE_SAMPLE * _sample_size(source.rows, columns, settings) / max(source.rows, 1), 1.0)
    blocks: list[Block | None] = list(source.whole_blocks)
    censuses: list[Census] = []
    for attempt in range(64):
        task = partial(_survey_block, scratch, _Pass(attempt, settings.seed, share, keep and not attempt, per_row))
        counted = runner.map("survey", task, list(enumerate(blocks)))
        censuses = censuses or counted  # a copy may lack the rows of other classes
        _check_rows(Census(*map(sum, zip(*censuses, strict=True))), source, per_row)
        blocks = [None] * len(blocks) if keep else blocks
        design = runner.call("sketch", _design, scratch, attempt, len(blocks), share, settings)
        _SAMPLE.drop(scratch, attempt)
        if design is not None:
            return Survey(censuses, source.whole_blocks, blocks, design, per_row)
        share = min(_SAMPLE_GROWTH * share, 1.0)
    raise AssertionError("a sample of all rows always gives a design")


def is_unchanged(runner: Runner, scratch: Scratch, source: Source, censuses: Mapping[int, Census]) -> bool:
    """Whether the blocks that an earlier attempt surveyed still hold the same values."""
    digests = runner.map("check", partial(_digest_block, scratch), [(n, source.whole_blocks[n]) for n in censuses])
    return digests == [census.digest for census in censuses.values()]


def digest(record: InputRows) -> int:
    """A checksum of a block's coordinates and attributes."""
    value = 0
    for values in arrays_of(record):
        value = zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data, value)
    return value


def center_on_rows(runner: Runner, scratch: Scratch, surveyed: Survey, holes: list[Hole]) -> list[Hole]:
    """The holes, with a centre for each that was given as a row. Rows of every class count."""
    starts = np.cumsum([0] + [census.rows + census.unselected for census in surveyed.censuses])
    asked: dict[int, list[int]] = {}
    for row in (hole.row for hole in holes if hole.row is not None):
        if row >= starts[-1]:
            raise InputError(f"a hole is centred on row {row:,}, and the input's rows are 0 to {starts[-1] - 1:,}")
        asked.setdefault(int(np.searchsorted(starts, row, "right")) - 1, []).append(row)
    items = [(np.array(rows) - starts[number], surveyed.originals[number]) for number, rows in asked.items()]
    fetched = runner.map("survey", _fetch_rows, items)
    centers = {
        row: values[i] for rows, values in zip(asked.values(), fetched, strict=True) for i, row in enumerate(rows)
    }
    for row, center in centers.items():
        if not np.isfinite(center).all():
            raise InputError(f"a hole is centred on row {row:,}, which has missing coordinates")
    return [hole if hole.row is None else replace(hole, center=centers[hole.row]) for hole in holes]


def _sample_size(rows: float, columns: int, settings: Settings) -> int:
    likely = Outline(int(rows), columns, min(columns, _LIKELY_WIDTH), min(columns, MAX_SKETCH), 2)
    return max(sketch_rows(columns), _SAMPLE_PER_CHUNK * chunk_count(likely, settings))


def check_columns(columns: int, settings: Settings) -> None:
    """Refuse too many columns, or too few for the settings."""
    if columns > MAX_COLUMNS:
        raise InputError(f"the points have {columns:,} columns, and the limit is {MAX_COLUMNS:,}: are rows points?")
    for name in ("dimension", "sketch_size", "rank"):
        value = getattr(settings, name) or settings.dimension or 0
        if value > columns:
            raise InputError(f"{name} is {value}, and the points have only {columns} columns")
        if value < (settings.dimension or 0):
            raise InputError(f"{name} is {value}, and must be at least dimension, {settings.dimension}")


def check_size(rows: float, settings: Settings) -> None:
    """Refuse too few distinct valid rows."""
    if rows < FEWEST_ROWS:
        raise InputError(f"too few points: {FEWEST_ROWS} distinct valid rows are needed, and the input has {rows}")
    if (settings.n_points or 0) > MAX_UPSAMPLING * rows:
        raise InputError(f"n_points is {settings.n_points:,}, and at most {MAX_UPSAMPLING} times the input's rows")


def _check_rows(census: Census, source: Source, per_row: bool) -> None:
    source.check_selected(census.rows)
    if census.rows == census.blank:
        raise InputError("the input is empty: no row has a finite coordinate")
    if not per_row and census.partial > _MOST_PARTIAL * (census.rows - census.blank):
        raise InputError(
            f"{census.partial:,} of {census.rows - census.blank:,} rows have missing (NaN or infinite) coordinates, "
            f"and at most {_MOST_PARTIAL:.0%} can be left out: drop the columns that have gaps, or impute them"
        )


def _survey_block(scratch: Scratch, how: _Pass, number: int, block: Block | None) -> Census:
    record = read_block(scratch, number, block)
    selection = record.selection()
    if how.keep:
        INPUT.put(scratch, record if how.per_row else selection, number)
    points = selection.points
    keys, finite = row_keys(points, how.seed)
    chosen = np.flatnonzero(keys <= np.uint64(_last_key(how.share)))
    chosen = chosen[distinct(keys[chosen])]
    _SAMPLE.put(scratch, _Sample(keys[chosen], points[chosen]), how.attempt, number)
    blank = int(np.count_nonzero(finite == 0))
    lacking = int(np.count_nonzero(keys == INVALID)) - blank
    return Census(len(points), len(record.points) - len(points), blank, lacking, digest(record))


def _digest_block(scratch: Scratch, number: int, block: Block) -> int:
    return digest(read_block(scratch, number, block))


def _last_key(share: float) -> int:
    return min(int(share * 2**64), int(INVALID) - 1)


def _design(scratch: Scratch, attempt: int, blocks: int, share: float, settings: Settings) -> Design | None:
    """The design, or None if the sample is too small for it."""
    keys, sample = join([_SAMPLE.get(scratch, attempt, number) for number in range(blocks)])
    order = distinct(keys)
    sample = sample[order]
    columns, first = sample.shape[1], sketch_rows(sample.shape[1])
    rows = len(sample) if len(sample) < first else first * 2.0**64 / float(keys[order[first - 1]])
    wanted = _sample_size(rows, columns, settings)
    if len(sample) < wanted and share < 1:
        return None
    check_size(rows, settings)

    sketch = fit_sketch(sample[:first], settings.seed, settings.sketch_size, settings.rank, settings.dimension or 0)
    dimension = settings.dimension or sample_volumes(sketch.project(sample[:_DIMENSION_ROWS]))[1]
    outline = Outline(rows_used(rows, settings), columns, sketch.width, sketch.size, dimension)
    chunks = chunk_count(outline, settings)
    cut_by = min(wanted, max(_PARTITION_ROWS, 2 * _SAMPLE_PER_CHUNK * chunks))
    partition, some = fit_partition(sketch.project(sample[:cut_by]), chunks), sample[:_REMAINDER_ROWS]
    remainder, dropped = float(np.median(sketch.remainder(some))), 0.0
    if len(sketch.basis) and not sketch.whole:
        dropped = float(np.median(np.linalg.norm((some - sketch.decode(sketch.encode(some))) / sketch.unit, axis=1)))
    return Design(sketch, partition, _last_key(outline.rows / rows), remainder, dropped, outline)


def _fetch_rows(rows: np.ndarray, block: Block) -> np.ndarray:
    return record_of(block).points[rows].astype(float)
