"""Write points and their attributes in the format that a path's extension names."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from rmlop_dask.errors import StoreError
from rmlop_dask.io.arrays.npy import write_npy
from rmlop_dask.io.arrays.parquet import write_parquet
from rmlop_dask.io.common.files import File, require
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Schema, Table
from rmlop_dask.io.scans.las_writer import write_las
from rmlop_dask.io.scans.ply_writer import write_ply
from rmlop_dask.io.scratch.work import Work
from rmlop_dask.io.text.text import write_csv

from .replacing import replacing

_WRITERS: dict[str, Callable[[BinaryIO, Schema, int, Iterable[Table]], None]] = {
    ".npy": write_npy,
    ".ply": write_ply,
    ".las": write_las,
    ".laz": partial(write_las, compress=True),
    ".parquet": write_parquet,
    ".csv": write_csv,
}
EXTENSIONS = (".zarr", *_WRITERS)
_LIBRARIES = {".las": ["laspy"], ".laz": ["laspy", "lazrs"], ".parquet": ["pyarrow"]}
_THREE_COLUMNS = (".ply", ".las", ".laz")


def check_writable(path: str | os.PathLike[str], schema: Schema) -> None:
    """Refuse, before any work, a file that cannot hold these points."""
    file = File.at(path)
    if file.suffix not in _WRITERS:
        raise file.error(f"the output's extension must be one of {', '.join(EXTENSIONS)}")
    if file.suffix in _THREE_COLUMNS and len(schema.columns) != 3:
        raise file.error(
            f"{file.suffix} holds 3 coordinates, and these points have {len(schema.columns)}: "
            "write .zarr, .npy, .parquet or .csv"
        )
    if file.local and os.path.isdir(file.path):
        raise file.error("is a folder")
    for library in _LIBRARIES.get(file.suffix, ()):
        require(library, f"Writing {file.suffix}")


def write_file(
    path: str | os.PathLike[str],
    schema: Schema,
    rows: int,
    tables: Iterable[Table],
    *,
    storage_options: Mapping[str, Any] | None = None,
    work: Work | None = None,
) -> None:
    """Stream `tables`, which have `rows` rows in all, into a file that appears whole or not at all."""
    check_writable(path, schema)
    file = File.at(path, storage_options)
    with replacing(Folder.at(path, storage_options), work) as stream:
        _WRITERS[file.suffix](stream, schema, rows, _counted(file, schema, rows, tables))


def _counted(file: File, schema: Schema, rows: int, tables: Iterable[Table]) -> Iterator[Table]:
    """The tables that have rows, or else one that has none. A wrong total would leave a header that lies."""
    seen = 0
    for table in tables:
        if len(table.points):
            seen += len(table.points)
            yield Table(table.points.astype(schema.dtype, copy=False), table.attributes)
    if seen != rows:
        raise StoreError(f"{file}: expected {rows:,} rows to write and was given {seen:,}")
    if not seen:
        yield Table(np.empty((0, len(schema.columns)), schema.dtype))
