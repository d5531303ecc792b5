"""Using a smoothed table: new rows are filled and denoised by a sample of its rows."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from rmlop_dask.engine.queries.probing import Block, table_of
from rmlop_dask.engine.tasks.runner import Runner, one_blas_thread
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import Source, Table
from rmlop_dask.method.tables.new_rows import SmoothedTable
from rmlop_dask.method.tables.units import Units

from .sizes import usual_rows

_BLOCKS_AT_ONCE = 4  # that pass through the coordinator
_LARGEST = 1e100  # squares of larger values overflow


class TableModel:
    """A chunk's worth of the rows that `smooth` gave, drawn from all over them."""

    def __init__(self, points: Any, model: Mapping[str, Any], estimates: Mapping[str, Any]) -> None:
        units = Units._make([*(np.asarray(model[name]) for name in Units._fields[:-1]), estimates["counts"]])
        self._columns = len(units.center)
        count = min(len(points), usual_rows(self._columns))
        rows = np.asarray(points[np.sort(np.random.default_rng(0).choice(len(points), count, replace=False))])
        self._table = SmoothedTable(rows[np.isfinite(rows).all(1)], units)

    def project(self, runner: Runner, source: Source) -> Iterator[tuple[Table, np.ndarray]]:
        """The source's blocks in order, each with its points denoised, and how far they were from the table."""
        if (columns := len(source.schema.columns)) != self._columns:
            raise InputError(f"the points have {columns} coordinates, and the result has {self._columns}")
        for first in range(0, len(source.blocks), _BLOCKS_AT_ONCE):
            items = [(block,) for block in source.blocks[first : first + _BLOCKS_AT_ONCE]]
            with one_blas_thread():
                done = runner.map("project", partial(_project, self._table), items)
            yield from done


def _project(smoothed: SmoothedTable, block: Block) -> tuple[Table, np.ndarray]:
    table = table_of(block)
    if (np.abs(table.points, dtype=float) > _LARGEST).any():
        raise InputError("the points hold an infinite or enormous value: mark a missing entry with NaN")
    rows, distances = smoothed.project(table.points)
    return Table(rows.astype(table.points.dtype, copy=False), table.attributes), distances
