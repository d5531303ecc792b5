"""An input's rows by their numbers, which count the rows of every class."""

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.common.table import Source

from .probing import Block, table_of


def block_edges(runner: Runner, source: Source) -> np.ndarray:
    """The number of each whole block's first row, and then of all rows. Blocks that do not know theirs are read."""
    unknown = [(block,) for block, rows in zip(source.whole_blocks, source.block_rows, strict=True) if rows is None]
    counted = iter(runner.map("count", _count, unknown))
    return np.cumsum([0, *(next(counted) if rows is None else rows for rows in source.block_rows)])


def fetch_rows(runner: Runner, source: Source, edges: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The coordinates of some rows, whose numbers rise."""
    parts = np.split(rows, np.searchsorted(rows, edges[1:-1]))
    items = [(part - first, b) for part, first, b in zip(parts, edges, source.whole_blocks, strict=False) if len(part)]
    return np.concatenate([np.empty((0, len(source.schema.columns))), *runner.map("sample", _fetch, items)])


def _count(block: Block) -> int:
    return len(table_of(block).points)


def _fetch(rows: np.ndarray, block: Block) -> np.ndarray:
    return table_of(block).points[rows]
