"""Write points and their attributes in the format that a path's extension names."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from rmlop_dask.errors import StoreError
from rmlop_dask.io.arrays.npy import write_npy
from rmlop_dask.io.arrays.parquet import write_parquet
from rmlop_dask.io.common.files import File, require
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Schema, Table
from rmlop_dask.io.scans.las_writer import write_las
from rmlop_dask.io.scans.mesh_writers import Mesh, write_obj, write_stl
from rmlop_dask.io.scans.ply_writer import write_ply
from rmlop_dask.io.scratch.work import Work
from rmlop_dask.io.text.text import write_csv

from .replacing import replacing

_WRITERS: dict[str, Callable[..., None]] = {
    ".npy": write_npy,
    ".ply": write_ply,
    ".las": write_las,
    ".laz": partial(write_las, compress=True),
    ".parquet": write_parquet,
    ".csv": write_csv,
    ".obj": write_obj,
    ".stl": write_stl,
}
MESH_FORMATS = (".obj", ".stl")
EXTENSIONS = (".zarr", *(suffix for suffix in _WRITERS if suffix not in MESH_FORMATS))
"""The formats that can hold any result's points."""

_LIBRARIES = {".las": ["laspy"], ".laz": ["laspy", "lazrs"], ".parquet": ["pyarrow"]}
_THREE_COLUMNS = (".ply", ".las", ".laz", *MESH_FORMATS)
_WITH_FACES = (".ply", *MESH_FORMATS)


def check_writable(path: str | os.PathLike[str], schema: Schema) -> None:
    """Refuse, before any work, a file that cannot hold these points."""
    file = File.at(path)
    if file.suffix not in _WRITERS:
        raise file.error(f"the output's extension must be one of {', '.join([*EXTENSIONS, *MESH_FORMATS])}")
    if file.suffix in _THREE_COLUMNS and len(schema.columns) != 3:
        raise file.error(
            f"{file.suffix} holds 3 coordinates, and these points have {len(schema.columns)}: "
            "write .zarr, .npy, .parquet or .csv"
        )
    if file.local and os.path.isdir(file.path):
        raise file.error("is a folder")
    for library in _LIBRARIES.get(file.suffix, ()):
        require(library, f"Writing {file.suffix}")


def check_mesh(path: str | os.PathLike[str], faces: bool, normals: bool) -> None:
    """Refuse, before any work, a file that has no place for the faces or the normals, or that is nothing but faces."""
    file = File.at(path)
    if faces and file.suffix not in _WITH_FACES:
        raise file.error(f"{file.suffix} has no place for a mesh (--mesh): write {', '.join(_WITH_FACES)} or .zarr")
    if normals and file.suffix == ".npy":
        raise file.error(".npy holds only coordinates, and no normals (--normals): write .ply, .parquet or .zarr")
    if not faces and file.suffix == ".stl":
        raise file.error(".stl holds only a mesh, which needs the even sample of repair or denoise: write .ply")


def write_file(
    path: str | os.PathLike[str],
    schema: Schema,
    rows: int,
    tables: Iterable[Table],
    *,
    storage_options: Mapping[str, Any] | None = None,
    work: Work | None = None,
    mesh: Mesh | None = None,
) -> None:
    """Stream `tables`, which have `rows` rows in all, into a file that appears whole or not at all.

    The `mesh` goes with them, if the format has a place for it.
    """
    check_writable(path, schema)
    file = File.at(path, storage_options)
    with replacing(Folder.at(path, storage_options), work) as stream:
        faces = [mesh] if file.suffix in _WITH_FACES else []
        _WRITERS[file.suffix](stream, schema, rows, _counted(file, schema, rows, tables), *faces)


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
