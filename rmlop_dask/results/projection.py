"""Rows and files moved onto a repaired manifold."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rmlop_dask.engine.queries.probing import Block, table_of
from rmlop_dask.engine.queries.projecting import Manifold
from rmlop_dask.engine.tables.projecting import TableModel
from rmlop_dask.engine.tasks.runner import Progress, Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Source, Table
from rmlop_dask.io.outputs.added import make_room
from rmlop_dask.io.outputs.places import check_output
from rmlop_dask.progress import progress_bar

Projector = Manifold | TableModel
Reporter = bool | Callable[[Progress], None] | None


def project_rows(manifold: Projector, source: Source, progress: Reporter) -> tuple[np.ndarray, np.ndarray]:
    """All rows on the manifold, and how far each moved."""
    with progress_bar(progress) as bar:
        parts = [(table.points, moved) for table, moved in manifold.project(Runner(bar), source)]
    source.check_selected(sum(len(moved) for _, moved in parts))
    return np.concatenate([points for points, _ in parts]), np.concatenate([moved for _, moved in parts])


def labelled_like(points: Any, columns: Sequence[str], rows: np.ndarray) -> Any:
    """`rows`, with the index and the coordinates' labels of `points`, if that is a DataFrame with as many."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(points, pandas.DataFrame) or len(points) != len(rows):
        return rows
    labels = {str(label): label for label in points.columns}
    return pandas.DataFrame(rows, points.index, [labels.get(name, name) for name in columns])


def project_file(
    manifold: Projector, source: Source, output: Folder, distance: bool, force: bool, progress: Reporter
) -> int:
    """Stream the rows into a file with their attributes, and count them."""
    from rmlop_dask.io.outputs.writers import check_writable, write_file

    schema = source.schema
    if distance:
        schema = make_room(schema, ["distance"])
        schema = replace(schema, kinds=schema.kinds | {"distance": "measurement"})
    if output.suffix in (".zarr", ""):
        raise InputError(f"projected rows go to a file, such as .parquet or .npy, and not to {output}")
    check_writable(output.path, schema)
    check_output(output, source.paths, force, lambda _: False)
    with progress_bar(progress) as bar:
        runner = Runner(bar)

        def tables() -> Iterator[Table]:
            for table, moved in manifold.project(runner, source):
                columns = [table.attributes[name] for name in source.schema.kinds] + [moved] * distance
                yield Table(table.points, dict(zip(schema.kinds, columns, strict=True)))

        rows = sum(runner.map("count", _count, [(block,) for block in source.blocks]))
        source.check_selected(rows)
        write_file(output.path, schema, rows, tables(), storage_options=output.options)
    return rows


def _count(block: Block) -> int:
    return len(table_of(block).points)
