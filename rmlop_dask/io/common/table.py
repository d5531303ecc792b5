"""What every reader gives and every writer takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from rmlop_dask.errors import InputError

Kind = Literal["measurement", "label", "direction"]
"""How an attribute reaches a new point: interpolated, copied from the nearest row, or kept a unit vector."""

BLOCK_VALUES = 1 << 21
"""Readers cut their input into blocks of about this many coordinates."""


@dataclass(frozen=True)
class Table:
    """Some rows: `points` is (rows, columns), and each attribute has one entry a row.

    `selected` marks the rows to work on, and is None if all of them are. Rows with different `groups` are not
    fitted together.
    """

    points: np.ndarray
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    selected: np.ndarray | None = None
    groups: np.ndarray | None = None

    def selection(self) -> "Table":
        """The selected rows alone."""
        if self.selected is None:
            return self
        rows = np.flatnonzero(self.selected)
        attributes = {name: values.take(rows, axis=0) for name, values in self.attributes.items()}
        return Table(self.points.take(rows, axis=0), attributes)


@dataclass(frozen=True)
class Schema:
    """What a cloud's rows mean. It is stored with a result, so `metadata` holds only JSON values."""

    columns: tuple[str, ...]
    dtype: Literal["float32", "float64"]
    kinds: dict[str, Kind] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)


class Tile(NamedTuple):
    """One file of an input, which gave the blocks from `first` to before `last`."""

    path: str
    first: int
    last: int
    metadata: dict[str, Any]  # its own
    reopen: "Callable[[], Source] | None"  # opens it alone; None if its columns are those of the whole input


@dataclass(frozen=True)
class Source:
    """An opened input, none of whose rows need have been read.

    Each of `blocks`, in row order, is a small picklable call that returns a `Table` in any process that
    sees `paths`, or a `dask.delayed` of one. `rows` may be an estimate. `cheap` says that reading a block
    again costs no more than reading a copy of it. `classes` are those that the blocks keep, if not all.

    `blocks` give only the selected rows. Each has its match in `whole_blocks`, which gives all of its rows as the
    input has them, and marks in `Table.selected` those that the block gives. `block_rows` has the rows of each whole
    block, where they are known.
    """

    schema: Schema
    rows: int
    blocks: Sequence[Callable[[], Table] | Any]
    paths: tuple[str, ...] = ()
    cheap: bool = False
    classes: Sequence[int] = ()
    whole_blocks: Sequence[Callable[[], Table] | Any] = ()
    block_rows: Sequence[int | None] = ()
    tiles: Sequence[Tile] = ()

    def check_selected(self, rows: int) -> None:
        """Refuse a selection that left none of the input's rows."""
        if self.classes and not rows:
            wanted = ",".join(map(str, self.classes))
            raise InputError(f"classes (--classes) is {wanted}, and no point of the input has such a class")
        if "las" in self.schema.metadata and not rows:
            raise InputError("every point is withheld or classed as noise: to use noise, give --classes 7,18")
