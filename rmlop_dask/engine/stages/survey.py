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
from rmlop_dask.io.scratch.scratch import Record, Scratch
from rmlop_dask.method.geometry.identity import INVALID, distinct, row_keys
from rmlop_dask.method.geometry.partition import Partition, fit_partition, sample_volumes
from rmlop_dask.method.geometry.sketch import MAX_SKETCH, Sketch, fit_sketch
from rmlop_dask.params import Hole, Settings

from .costs import FEWEST_ROWS, Outline, chunk_count, rows_used, sketch_rows

MAX_COLUMNS = 65_536
MAX_UPSAMPLING = 1000
_SAMPLE_PER_CHUNK = 100

Block = Callable[[], Table] | Table


class Census(NamedTuple):
    """The rows of a block, or of the whole input."""

    rows: int
    blank: int  # with no finite coordinate
    partial: int  # with some
    digest: int  # of the values, by which a change is noticed


class Design(NamedTuple):
    """How the rows are encoded and cut up."""

    sketch: Sketch
    partition: Partition
    last_key: int  # rows with greater keys are not used
    remainder: float  # the typical distance of a row from the sketch's span, in sketch units
    outline: Outline  # its rows and its dimension are first guesses


def as_record(table: Table, name: str = "points") -> Record:
    """A table's arrays in one record. Attributes are known by their place, so their names cannot collide."""
    return {name: table.points} | {f"attribute_{i}": values for i, values in enumerate(table.attributes.values())}


def attributes_of(record: Record) -> Record:
    """The attributes in a record."""
    return {name: values for name, values in record.items() if name.startswith("attribute_")}


def read_block(scratch: Scratch, number: int, block: Block | None) -> Record:
    """A block of the input, from the input itself, or from the copy that the survey kept."""
    return scratch.get(f"input/{number}") if block is None else record_of(block)


def record_of(block: Block) -> Record:
    """A block, read from the input itself."""
    return as_record(block if isinstance(block, Table) else block())


def survey(
    runner: Runner, scratch: Scratch, source: Source, settings: Settings
) -> tuple[list[Census], list[Block | None], Design]:
    """Each block's census, how to read it again, and the design.

    The sample is the distinct rows with the least keys, so it is the same however the input is ordered or cut.
    """
    columns = len(source.schema.columns)
    check_columns(columns, settings)
    keep = not source.cheap
    share = min(1.2 * _sample_size(source.rows, columns, settings) / max(source.rows, 1), 1.0)
    blocks: list[Block | None] = list(source.blocks)
    for attempt in range(64):
        task = partial(_survey_block, scratch, attempt, settings.seed, share, keep and not attempt)
        censuses = runner.map("survey", task, list(enumerate(blocks)))
        _check_rows(Census(*map(sum, zip(*censuses, strict=True))), source)
        blocks = [None] * len(blocks) if keep else blocks
        design = runner.call("sketch", _design, scratch, attempt, len(blocks), share, settings)
        scratch.drop(f"sample/{attempt}")
        if design is not None:
            return censuses, blocks, design
        share = min(4 * share, 1.0)
    raise AssertionError("a sample of all rows always gives a design")


def is_unchanged(runner: Runner, scratch: Scratch, source: Source, censuses: Mapping[int, Census]) -> bool:
    """Whether the blocks that an earlier attempt surveyed still hold the same values."""
    digests = runner.map("check", partial(_digest_block, scratch), [(n, source.blocks[n]) for n in censuses])
    return digests == [census.digest for census in censuses.values()]


def digest(record: Record) -> int:
    """A checksum of a block's coordinates and attributes."""
    value = 0
    for values in record.values():
        value = zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data, value)
    return value


def center_on_rows(
    runner: Runner, scratch: Scratch, blocks: Sequence[Block | None], censuses: Sequence[Census], holes: list[Hole]
) -> list[Hole]:
    """The holes, with a centre for each that was given as a row."""
    starts = np.cumsum([0] + [census.rows for census in censuses])
    asked: dict[int, list[int]] = {}
    for row in (hole.row for hole in holes if hole.row is not None):
        if row >= starts[-1]:
            raise InputError(f"a hole is centred on row {row:,}, and the input's rows are 0 to {starts[-1] - 1:,}")
        asked.setdefault(int(np.searchsorted(starts, row, "right")) - 1, []).append(row)
    items = [(number, np.array(rows) - starts[number], blocks[number]) for number, rows in asked.items()]
    fetched = runner.map("survey", partial(_fetch_rows, scratch), items)
    centers = {
        row: values[i] for rows, values in zip(asked.values(), fetched, strict=True) for i, row in enumerate(rows)
    }
    for row, center in centers.items():
        if not np.isfinite(center).all():
            raise InputError(f"a hole is centred on row {row:,}, which has missing coordinates")
    return [hole if hole.row is None else replace(hole, center=centers[hole.row]) for hole in holes]


def _sample_size(rows: float, columns: int, settings: Settings) -> int:
    likely = Outline(int(rows), columns, min(columns, 64), min(columns, MAX_SKETCH), 2)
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


def _check_rows(census: Census, source: Source) -> None:
    source.check_selected(census.rows)
    if census.rows == census.blank:
        raise InputError("the input is empty: no row has a finite coordinate")
    if census.partial > 0.1 * (census.rows - census.blank):
        raise InputError(
            f"{census.partial:,} of {census.rows - census.blank:,} rows have missing (NaN or infinite) coordinates, "
            "and at most 10% can be left out: drop the columns that have gaps, or impute them"
        )


def _survey_block(
    scratch: Scratch, attempt: int, seed: int, share: float, keep: bool, number: int, block: Block | None
) -> Census:
    record = read_block(scratch, number, block)
    if keep:
        scratch.put(f"input/{number}", record)
    points = record["points"]
    keys, finite = row_keys(points, seed)
    chosen = np.flatnonzero(keys <= np.uint64(_last_key(share)))
    chosen = chosen[distinct(keys[chosen])]
    scratch.put(f"sample/{attempt}/{number}", {"keys": keys[chosen], "points": points[chosen]})
    blank = int(np.count_nonzero(finite == 0))
    return Census(len(points), blank, int(np.count_nonzero(keys == INVALID)) - blank, digest(record))


def _digest_block(scratch: Scratch, number: int, block: Block) -> int:
    return digest(read_block(scratch, number, block))


def _last_key(share: float) -> int:
    return min(int(share * 2**64), int(INVALID) - 1)


def _design(scratch: Scratch, attempt: int, blocks: int, share: float, settings: Settings) -> Design | None:
    """The design, or None if the sample is too small for it."""
    parts = [scratch.get(f"sample/{attempt}/{number}") for number in range(blocks)]
    keys, sample = (np.concatenate([part[name] for part in parts]) for name in ("keys", "points"))
    del parts
    order = distinct(keys)
    sample = sample[order]
    columns, first = sample.shape[1], sketch_rows(sample.shape[1])
    rows = len(sample) if len(sample) < first else first * 2.0**64 / float(keys[order[first - 1]])
    wanted = _sample_size(rows, columns, settings)
    if len(sample) < wanted and share < 1:
        return None
    check_size(rows, settings)

    sketch = fit_sketch(sample[:first], settings.seed, settings.sketch_size, settings.rank, settings.dimension or 0)
    dimension = settings.dimension or sample_volumes(sketch.project(sample[:1000]))[1]
    outline = Outline(rows_used(rows, settings), columns, sketch.width, sketch.size, dimension)
    chunks = chunk_count(outline, settings)
    partition = fit_partition(sketch.project(sample[: min(wanted, max(2000, 2 * _SAMPLE_PER_CHUNK * chunks))]), chunks)
    remainder = float(np.median(sketch.remainder(sample[:200])))
    return Design(sketch, partition, _last_key(outline.rows / rows), remainder, outline)


def _fetch_rows(scratch: Scratch, number: int, rows: np.ndarray, block: Block | None) -> np.ndarray:
    return read_block(scratch, number, block)["points"][rows].astype(float)
