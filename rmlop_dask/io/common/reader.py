"""What a format knows about its input, before the coordinates are told from the attributes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import table
from .files import File

Columns = dict[str, np.ndarray]
"""Arrays by name, each with one entry a row."""

MATRIX = "points"
"""The one column, of many values a row, that a plain array of points has."""

HEAD_ROWS = 1000
"""Rows from which to judge what a column holds: more are surer, and slower to open."""


class Block(NamedTuple):
    """A picklable call that gives `Columns`, or a `dask.delayed` of them, and their rows if those are known."""

    read: Callable[[], Columns] | Any
    rows: int | None


@dataclass(frozen=True)
class Reader:
    """An opened input. `head` holds some of its rows, perhaps none, and so each column's type and shape.

    `coordinates` and `kinds` are what the format itself says. `named` is false if the columns' names are made up.
    `rows` is an estimate, for blocks that do not know theirs. `index` are columns that number or group the rows.
    `doubt` is a reason to think that the coordinates have no common unit. `columns` overrules it.
    `projected` says that the format has vouched for their being lengths, and not degrees.
    """

    head: Columns
    blocks: list[Block]
    coordinates: tuple[str, ...] | None = None
    kinds: dict[str, table.Kind] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    named: bool = True
    cheap: bool = False
    rows: int = 0
    index: tuple[str, ...] = ()
    doubt: str | None = None
    projected: bool = False

    @property
    def empty(self) -> bool:
        return not self.rows and not any(block.rows for block in self.blocks)


def row_ranges(rows: int, width: int, multiple: int = 1) -> Iterator[tuple[int, int]]:
    """Cut rows of `width` values into blocks, each a whole number of the format's own chunks of `multiple` rows."""
    step = max(1, table.BLOCK_VALUES // max(width, 1) // multiple) * multiple
    return ((start, min(start + step, rows)) for start in range(0, rows, step))


def spread(values: np.ndarray) -> np.ndarray:
    """Rows for a head, from all along a column."""
    return values[:: max(1, len(values) // HEAD_ROWS)]


def split_records(records: np.ndarray) -> Columns:
    return {name: records[name] for name in records.dtype.names or ()}


def _read_records(file: File, offset: int, dtype: np.dtype, count: int) -> Columns:
    return split_records(file.read_array(offset, dtype, count))


def record_blocks(file: File, offset: int, dtype: np.dtype, rows: int) -> list[Block]:
    """The blocks of a run of binary records of one size."""
    return [
        Block(partial(_read_records, file, offset + start * dtype.itemsize, dtype, stop - start), stop - start)
        for start, stop in row_ranges(rows, max(3, dtype.itemsize // 8))
    ]


def _convert(convert: Callable[[Columns], Columns], read: Callable[[], Columns]) -> Columns:
    return convert(read())


def converted(blocks: list[Block], convert: Callable[[Columns], Columns]) -> list[Block]:
    """Blocks that pass what they read through `convert`, which keeps the rows."""
    return [Block(_then(convert, block.read), block.rows) for block in blocks]


def _then(convert: Callable[[Columns], Columns], read: Any) -> Any:
    if not hasattr(read, "dask"):
        return partial(_convert, convert, read)
    import dask

    return dask.delayed(convert)(read)
