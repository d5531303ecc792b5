"""The first pass: count the rows, sample them, and from the sample design the sketch and the chunks."""

import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import Source, Table
from rmlop_dask.io.scratch.records import RecordKind, arrays_of, join, take
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.method.geometry.identity import INVALID, distinct, row_keys
from rmlop_dask.method.geometry.partition import Partition, fit_partition
from rmlop_dask.method.geometry.sketch import MAX_SKETCH, Sketch, fit_sketch
from rmlop_dask.params import Hole, Settings

from .costs import FEWEST_ROWS, MAX_UPSAMPLING, Outline, chunk_count, sketch_rows
from .screening import Placeholders, check_precision, extremes, more_placeholders

logger = logging.getLogger(__name__)

MAX_COLUMNS = 65_536
_SAMPLE_PER_CHUNK = 100  # sampled rows behind each cut: more make chunks more equal, and the one task that cuts longer
_SPARE_SAMPLE = 1.2  # how much more is sampled than is needed, so that chance seldom forces a second pass
_SAMPLE_GROWTH = 4  # how much more the next pass samples, if repeats left too few
_LIKELY_WIDTH = 64  # the columns of an encoded row that are assumed, until the sketch is fitted
_MOST_PASSES = 64  # far more than a growing sample and a few marks for "no data" can need
_MOST_PARTIAL = 0.1  # the share of rows with gaps that may be left out: beyond it the rest are a biased sample
# Sampled rows for the first guess at the dimension, the cuts (at least) and the typical remainder. More are steadier,
# and slow the start of a small job.
_DIMENSION_ROWS, _PARTITION_ROWS, _REMAINDER_ROWS = 1000, 2000, 200


@dataclass(frozen=True)
class _Screened:
    """A block, or None for its copy, in which the placeholders are not selected."""

    block: Callable[[], Table] | Table | None
    placeholders: Placeholders


Block = Callable[[], Table] | Table | _Screened
Attributes = dict[str, np.ndarray]
"""Attributes are known by their place, as `attribute_0` and so on, so their names cannot collide with ours."""

GROUP = "group"
"""One more attribute, which selected rows have if some must be fitted apart from others."""


class InputRows(NamedTuple):
    """A block of the input."""

    points: np.ndarray
    attributes: Attributes
    selected: np.ndarray | None = None  # the rows to work on, if not all
    groups: np.ndarray | None = None

    def selection(self) -> "InputRows":
        """The selected rows alone, with their `GROUP`."""
        rows = InputRows(self.points, self.attributes | ({} if self.groups is None else {GROUP: self.groups}))
        return rows if self.selected is None else take(rows, np.flatnonzero(self.selected))


class _Sample(NamedTuple):
    keys: np.ndarray
    points: np.ndarray
    bounds: np.ndarray  # of all the block's usable rows


INPUT = RecordKind("input", InputRows)  # a copy of each block that is dear to read: whole only in a run `per_row`
_SAMPLE = RecordKind("sample", _Sample)


class Census(NamedTuple):
    """The rows of a block, or of the whole input."""

    rows: int  # that are selected
    unselected: int  # of other classes, withheld, or placeholders
    blank: int  # with no finite coordinate
    partial: int  # with some
    digest: int  # of all values, by which a change is noticed
    placeholders: int = 0  # of the unselected: those that hold a mark for "no data" or an invalid return


class Design(NamedTuple):
    """How the rows are encoded and cut up."""

    sketch: Sketch
    partition: Partition
    last_key: int  # rows with greater keys are not used
    remainder: float  # the typical distance of a row from the sketch's span, in sketch units
    dropped: float  # the same from the directions that the output keeps
    outline: Outline  # its rows and its dimension are first guesses
    warning: str | None = None  # about the input's precision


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


class _Drawn(NamedTuple):
    """The sample of one pass."""

    attempt: int
    blocks: int
    share: float
    placeholders: Placeholders  # that were left out of it
    columns: tuple[str, ...]


def read_block(scratch: Scratch, number: int, block: Block | None) -> InputRows:
    """A block of the input, from the input itself, or from the copy that the survey kept."""
    if isinstance(block, _Screened):
        return _without(block.placeholders, read_block(scratch, number, block.block))
    return INPUT.get(scratch, number) if block is None else record_of(block)


def reread_block(scratch: Scratch, number: int, block: Block | None, surveyed: int) -> InputRows:
    """A block of the input, which must still have the digest that the survey took."""
    if isinstance(block, _Screened):
        return _without(block.placeholders, reread_block(scratch, number, block.block, surveyed))
    record = read_block(scratch, number, block)
    if block is not None and digest(record) != surveyed:
        raise InputError("the input changed while it was being read: run again when nothing writes to it")
    return record


def _without(placeholders: Placeholders, record: InputRows) -> InputRows:
    usable = ~placeholders.among(record.points)
    return record._replace(selected=usable if record.selected is None else usable & record.selected)


def record_of(block: Block) -> InputRows:
    """A block, read from the input itself."""
    assert not isinstance(block, _Screened)
    table = block if isinstance(block, Table) else block()
    attributes = {f"attribute_{i}": values for i, values in enumerate(table.attributes.values())}
    return InputRows(table.points, attributes, table.selected, table.groups)


def survey(runner: Runner, scratch: Scratch, source: Source, settings: Settings, per_row: bool = False) -> Survey:
    """Each block's census, how to read it again, and the design. A run `per_row` passes on the rows it cannot use.

    The sample is the distinct rows with the least keys, so it is the same however the input is ordered or cut.
    """
    columns = len(source.schema.columns)
    check_columns(columns, settings)
    keep = not source.cheap
    share = min(_SPARE_SAMPLE * _sample_size(source.rows, columns, settings) / max(source.rows, 1), 1.0)
    blocks: list[Block | None] = list(source.whole_blocks)
    again = [None] * len(blocks) if keep else list(source.whole_blocks)
    first: list[Census] = []
    placeholders = Placeholders()
    for attempt in range(_MOST_PASSES):
        task = partial(_survey_block, scratch, _Pass(attempt, settings.seed, share, keep and not attempt, per_row))
        counted = runner.map("survey", task, list(enumerate(blocks)))
        first = first or counted
        censuses = list(map(_screened_census, first, counted))
        census = Census(*map(sum, zip(*censuses, strict=True)))
        _check_rows(census, source, per_row, placeholders)
        drawn = _Drawn(attempt, len(blocks), share, placeholders, source.schema.columns)
        found = runner.call("sketch", _design, scratch, drawn, settings)
        _SAMPLE.drop(scratch, attempt)
        if isinstance(found, Placeholders):
            placeholders = found
        elif found is None:
            share = min(_SAMPLE_GROWTH * share, 1.0)
        blocks = [_Screened(block, placeholders) if any(placeholders) else block for block in again]
        if isinstance(found, Design):
            if census.placeholders:
                what = placeholders.describe(source.schema.columns)
                logger.warning("%s rows are no measurements, and are not used: %s.", f"{census.placeholders:,}", what)
            if found.warning:
                logger.warning("%s.", found.warning)
            return Survey(censuses, source.whole_blocks, blocks, found, per_row)
    raise InputError(f"the input has too many kinds of placeholder: {placeholders.describe(source.schema.columns)}")


def _screened_census(first: Census, latest: Census) -> Census:
    """Only the first pass sees all of a block, since a copy may lack the rows of other classes."""
    lost = first.rows - latest.rows
    return latest._replace(unselected=first.unselected + lost, digest=first.digest, placeholders=lost)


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


def _check_rows(census: Census, source: Source, per_row: bool, placeholders: Placeholders) -> None:
    source.check_selected(census.rows + census.placeholders)
    columns, given = source.schema.columns, census.rows + census.placeholders
    most = 1 if per_row or len(columns) <= 3 else _MOST_PARTIAL  # In a wide table, a mark is one gap in a row.
    if census.placeholders > min(most * given, given - 1):
        raise InputError(
            f"{census.placeholders:,} of {given:,} rows have {placeholders.describe(columns)}, which is too many "
            "to leave out: drop the columns that have gaps, or make the gaps NaN and impute them"
        )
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
    valid = keys != INVALID
    bounds = extremes(points if valid.all() else points[valid])
    _SAMPLE.put(scratch, _Sample(keys[chosen], points[chosen], bounds), how.attempt, number)
    blank = int(np.count_nonzero(finite == 0))
    lacking = int(np.count_nonzero(~valid)) - blank
    return Census(len(points), len(record.points) - len(points), blank, lacking, digest(record))


def _digest_block(scratch: Scratch, number: int, block: Block) -> int:
    return digest(read_block(scratch, number, block))


def _last_key(share: float) -> int:
    return min(int(share * 2**64), int(INVALID) - 1)


def _design(scratch: Scratch, drawn: _Drawn, settings: Settings) -> Design | Placeholders | None:
    """The design; or None if the sample is too small for it; or the placeholders, if it shows more of them."""
    keys, sample, bounds = join([_SAMPLE.get(scratch, drawn.attempt, number) for number in range(drawn.blocks)])
    order = distinct(keys)
    sample = sample[order]
    columns, first = sample.shape[1], sketch_rows(sample.shape[1])
    rows = len(sample) if len(sample) < first else first * 2.0**64 / float(keys[order[first - 1]])
    wanted = _sample_size(rows, columns, settings)
    if len(sample) < wanted and drawn.share < 1:
        return None
    check_size(rows, settings)
    if (more := more_placeholders(drawn.placeholders, sample[:first], extremes(bounds))) != drawn.placeholders:
        return more
    warning = check_precision(sample[:first], rows, drawn.columns)

    sketch = fit_sketch(sample[:first], settings.seed, settings.sketch_size, settings.rank, settings.dimension or 0)
    outline = Outline.of(sample[:_DIMENSION_ROWS], sketch, rows, settings)
    chunks = chunk_count(outline, settings)
    cut_by = min(wanted, max(_PARTITION_ROWS, 2 * _SAMPLE_PER_CHUNK * chunks))
    partition, some = fit_partition(sketch.project(sample[:cut_by]), chunks), sample[:_REMAINDER_ROWS]
    remainder, dropped = float(np.median(sketch.remainder(some))), 0.0
    if len(sketch.basis) and not sketch.whole:
        dropped = float(np.median(np.linalg.norm((some - sketch.decode(sketch.encode(some))) / sketch.unit, axis=1)))
    return Design(sketch, partition, _last_key(outline.rows / rows), remainder, dropped, outline, warning)


def _fetch_rows(rows: np.ndarray, block: Block) -> np.ndarray:
    return record_of(block).points[rows].astype(float)
