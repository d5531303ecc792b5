"""Rows and files moved onto a repaired manifold."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rmlop_dask.engine.queries.probing import Block, table_of
from rmlop_dask.engine.queries.projecting import Manifold
from rmlop_dask.engine.tasks.runner import Progress, Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Source, Table
from rmlop_dask.io.outputs.places import check_output
from rmlop_dask.progress import progress_bar

Reporter = bool | Callable[[Progress], None] | None


def project_rows(manifold: Manifold, source: Source, progress: Reporter) -> tuple[np.ndarray, np.ndarray]:
    """All rows on the manifold, and how far each moved."""
    with progress_bar(progress) as bar:
        parts = [(table.points, moved) for table, moved in manifold.project(Runner(bar), source)]
    source.check_selected(sum(len(moved) for _, moved in parts))
    return np.concatenate([points for points, _ in parts]), np.concatenate([moved for _, moved in parts])


def project_file(
    manifold: Manifold, source: Source, output: Folder, distance: bool, force: bool, progress: Reporter
) -> int:
    """Stream the rows into a file with their attributes, and count them."""
    from rmlop_dask.io.outputs.writers import check_writable, write_file

    schema = source.schema
    if distance:
        if "distance" in (*schema.columns, *schema.kinds):
            raise InputError("the input has a column named distance already: rename it, or ask for no distances")
        schema = replace(schema, kinds=schema.kinds | {"distance": "measurement"})
    if output.suffix in (".zarr", ""):
        raise InputError(f"projected rows go to a file, such as .parquet or .npy, and not to {output}")
    check_writable(output.path, schema)
    check_output(output, source.paths, force, lambda _: False)
    with progress_bar(progress) as bar:
        runner = Runner(bar)

        def tables() -> Iterator[Table]:
            for table, moved in manifold.project(runner, source):
                yield Table(table.points, table.attributes | ({"distance": moved} if distance else {}))

        rows = sum(runner.map("count", _count, [(block,) for block in source.blocks]))
        source.check_selected(rows)
        write_file(output.path, schema, rows, tables(), storage_options=output.options)
    return rows


def _count(block: Block) -> int:
    return len(table_of(block).points)
