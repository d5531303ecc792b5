"""Write OBJ and binary STL."""

import functools
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common import flat, names
from rmlop_dask.io.common.reader import Columns
from rmlop_dask.io.common.table import Schema, Table

BLOCK_ROWS = (1 << 19) // 3
"""Faces or points that are read or written at a time: larger blocks mean fewer files, and coarser reads."""

_HELD_BLOCKS = 16  # of rows, while faces are looked up: more read a chunk's neighbours less often
_LINES = 1 << 14  # formatted at a time
_COARSEST = 0.1  # float32's step, as a share of a typical edge: more accepts larger offsets, and rougher faces
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])


class Mesh(NamedTuple):
    """Triangles, and the points that they index. Either array may be in memory, lazy, or stored."""

    faces: Any
    points: Any

    def blocks(self) -> Iterator[np.ndarray]:
        """The faces, some at a time."""
        for start in range(0, len(self.faces), BLOCK_ROWS):
            yield np.asarray(self.faces[start : start + BLOCK_ROWS])


def row_reader(values: Any) -> Callable[[np.ndarray], np.ndarray]:
    """`values[rows]` for the corners of some faces, which lie in a few blocks. It holds only the latest of those."""
    if isinstance(values, np.ndarray):
        return functools.partial(values.take, axis=0)

    @functools.lru_cache(_HELD_BLOCKS)
    def block_of(number: int) -> np.ndarray:
        return np.asarray(values[number * BLOCK_ROWS : (number + 1) * BLOCK_ROWS])

    def read(rows: np.ndarray) -> np.ndarray:
        (blocks, places), found = np.divmod(rows, BLOCK_ROWS), np.empty((*rows.shape, *values.shape[1:]), values.dtype)
        for number in np.unique(blocks).tolist():
            found[blocks == number] = block_of(number)[places[blocks == number]]
        return found

    return read


def write_obj(stream: BinaryIO, schema: Schema, rows: int, tables: Iterable[Table], mesh: Mesh | None = None) -> None:
    """Colours follow the coordinates, from 0 to 1. OBJ has no place for other attributes."""
    digits, normals = 9 if schema.dtype == "float32" else 17, False
    with flat.surveyed(map(functools.partial(_obj_columns, schema), tables)) as (ranges, blocks):
        colours = [name for name in names.COLOURS if name in ranges]
        brightest = max((ranges[name][1] for name in colours), default=0)
        white = 1 if brightest <= 1 else 255 if brightest <= 255 else 65535
        for block in blocks:
            values = [block[axis] for axis in "xyz"] + [np.nan_to_num(block[name] / white) for name in colours]
            _write_lines(stream, "v" + f" %.{digits}g" * 3 + " %.5g" * len(colours), np.column_stack(values))
            if normals := "nx" in block:
                _write_lines(stream, "vn %.6g %.6g %.6g", np.nan_to_num([block[f"n{axis}"] for axis in "xyz"]).T)
    for faces in mesh.blocks() if mesh else ():
        line = "f" + (" %d//%d" if normals else " %d") * 3
        _write_lines(stream, line, np.repeat(faces.astype(np.int64) + 1, 1 + normals, axis=1))


def _obj_columns(schema: Schema, table: Table) -> Columns:
    columns = flat.flatten(table, Schema(schema.columns, schema.dtype, schema.kinds), "xyz")
    numbers = [name for name, values in columns.items() if values.dtype.kind in "fiu"]
    colours = names.find(numbers, names.COLOURS) or names.find(numbers, "rgb") or ()
    kept = dict(zip(names.COLOURS, colours, strict=False))
    kept |= {name: name for name in ("x", "y", "z", *(names.find(numbers, ("nx", "ny", "nz")) or ()))}
    return {name: columns[source] for name, source in kept.items()}


def _write_lines(stream: BinaryIO, line: str, values: np.ndarray) -> None:
    for start in range(0, len(values), _LINES):
        part = values[start : start + _LINES]
        stream.write(((f"{line}\n" * len(part)) % tuple(part.ravel().tolist())).encode())


def write_stl(stream: BinaryIO, schema: Schema, rows: int, tables: Iterable[Table], mesh: Mesh | None = None) -> None:
    """STL holds triangles alone, each with its own corners in float32."""
    if mesh is None or len(mesh.faces) >= 2**32:
        raise InputError("STL holds only a mesh, of up to 4,294,967,295 faces: write another format")

    points_at = row_reader(mesh.points)
    stream.write(struct.pack("<80sI", b"rmlop-dask", len(mesh.faces)))
    for faces in mesh.blocks():
        corners = points_at(faces).astype(float)
        sides = corners[:, 1:] - corners[:, :1]
        step, edge = np.abs(corners).max() * 2.0**-24, np.median(np.linalg.norm(sides[:, 0], axis=1))
        if schema.dtype != "float32" and step > _COARSEST * edge:
            raise InputError(
                f"STL holds float32, which would move these points by up to {step:.2g}, and they are {edge:.2g} apart: "
                "write .ply or .obj"
            )
        facets, normals = np.zeros(len(faces), _FACET), np.cross(sides[:, 0], sides[:, 1])
        facets["normal"] = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
        facets["corners"] = corners
        stream.write(facets.view(np.uint8).data)
