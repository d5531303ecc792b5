"""Write binary PLY."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common import flat, names
from rmlop_dask.io.common.reader import Columns
from rmlop_dask.io.common.table import Schema, Table

from .mesh_writers import Mesh
from .ply import TYPES


def write_ply(stream: BinaryIO, schema: Schema, rows: int, tables: Iterable[Table], mesh: Mesh | None = None) -> None:
    if mesh and rows > 2**32:
        raise InputError("PLY's faces can name up to 4,294,967,296 points: write .zarr or .obj")
    from_las = "las" in schema.metadata
    schema = replace(schema, metadata={})  # Viewers know normals only as nx, ny and nz.
    blocks = flat.numeric_columns(tables, schema, "PLY")
    first = next(blocks)
    blocks = itertools.chain([first], blocks)
    types = {name: values.dtype for name, values in first.items()}
    wide = [name for name, dtype in types.items() if dtype.kind != "f" and dtype.itemsize == 8]
    colours = [name for name in names.COLOURS if from_las and types.get(name) == np.uint16]
    if not wide and not colours:
        _write(stream, rows, types, blocks, mesh)
        return
    with flat.surveyed(blocks) as (ranges, again):
        types |= {name: _narrowed(name, *ranges[name][:2]) for name in wide} | dict.fromkeys(colours, np.dtype("u1"))
        if any(ranges[name][1] > 255 for name in colours):  # Some LAS files hold bytes, against their specification.
            again = (block | {name: block[name] >> 8 for name in colours} for block in again)
        _write(stream, rows, types, again, mesh)


def _narrowed(name: str, low: float, high: float) -> np.dtype:
    """PLY has no 64-bit integers, and viewers expect colours in bytes."""
    if names.plain(name) in names.COLOURS and low >= 0 and high <= 255:
        return np.dtype("u1")
    if max(-low, high) > 2**53:
        raise InputError(f"attribute {name!r} has integers too large for PLY: write Parquet, LAS or zarr")
    return np.dtype("i4" if max(-low, high) < 2**31 else "f8")


def _write(
    stream: BinaryIO, rows: int, types: dict[str, np.dtype], blocks: Iterator[Columns], mesh: Mesh | None
) -> None:
    type_names = {np.dtype(code): name for name, code in TYPES.items()}
    properties: dict[str, str] = {}
    for name, dtype in types.items():
        properties[flat.unused(re.sub(r"\s", "_", name) or "_", properties)] = type_names[dtype]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {rows}"]
    header += [f"property {kind} {name}" for name, kind in properties.items()]
    index = np.dtype("i4" if rows <= 2**31 else "u4")
    if mesh:
        header += [f"element face {len(mesh.faces)}", f"property list uchar {type_names[index]} vertex_indices"]
    stream.write("\n".join([*header, "end_header\n"]).encode())
    record = np.dtype([("", dtype.newbyteorder("<")) for dtype in types.values()])
    for block in blocks:
        stream.write(np.rec.fromarrays(list(block.values()), dtype=record).view(np.uint8).data)
    for faces in mesh.blocks() if mesh else ():
        lists = np.empty(len(faces), [("count", "u1"), ("corners", index.newbyteorder("<"), 3)])
        lists["count"], lists["corners"] = 3, faces
        stream.write(lists.view(np.uint8).data)
