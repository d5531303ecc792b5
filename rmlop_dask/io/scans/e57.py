"""E57, through pye57: every scan of the file, placed by its pose."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.io.common import names, table
from rmlop_dask.io.common.files import File, require
from rmlop_dask.io.common.reader import Block, Columns, Reader

from .ptx import placed

_SIGNATURE = b"ASTM-E57"
_LENGTH = slice(16, 24)  # the bytes of the header that give the file's length
_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_NORMALS = {"nx": "nor:normalX", "ny": "nor:normalY", "nz": "nor:normalZ"}
_ATTRIBUTES = {"intensity": "intensity", "red": "colorRed", "green": "colorGreen", "blue": "colorBlue"} | _NORMALS
_ATTRIBUTES |= {"row_index": "rowIndex", "column_index": "columnIndex", "time": "timeStamp"}
_ATTRIBUTES |= {"return_index": "returnIndex", "return_count": "returnCount"}
_INVALID = {"intensity": "isIntensityInvalid", "time": "isTimeStampInvalid"}
_MOST_BLOCKS = 4  # of a scan. The library cannot seek, so each reads all before it: more save memory, and cost time.


class _Scan(NamedTuple):
    number: int
    rows: int
    block_rows: int
    axes: tuple[str, ...]
    fields: list[str]  # all that are read
    rotation: np.ndarray
    shift: np.ndarray


def open_e57(file: File, key: str | None) -> Reader:
    require("pye57", "E57")
    if not file.local:
        raise file.error("E57 is read only from a local or mounted disk: copy the file to one")
    with file.open() as stream:
        header = stream.read(_LENGTH.stop)
        if not header.startswith(_SIGNATURE):
            raise file.error(f"is not an E57 file: it does not begin with {_SIGNATURE.decode()!r}")
        file.check_size(stream, max(_LENGTH.stop, int.from_bytes(header[_LENGTH], "little")))
    with _opened(file) as image:
        nodes = [image.root()["data3D"][number] for number in range(len(image.root()["data3D"]))]
        described = [_describe(file, number, node) for number, node in enumerate(nodes) if node["points"].childCount()]
    if not described:
        return Reader({}, [])
    head = {axis: np.empty(0) for axis in "xyz"}
    for name in _ATTRIBUTES:
        if all(name in types for _, types in described):
            head[name] = np.empty(0, np.result_type(*(types[name] for _, types in described)))
    head["scan"] = np.empty(0, np.int32)
    blocks = []
    for scan, _ in described:
        if scan.rows > 8 * os.path.getsize(file.path):  # A point that differs from the others takes a bit at least.
            raise file.error(f"is damaged: it is too small for the {scan.rows:,} points of its scan {scan.number}")
        for start in range(0, scan.rows, scan.block_rows):
            blocks.append(Block(partial(_read, file, scan, start), min(scan.block_rows, scan.rows - start)))
    kinds = {name: names.kind_of(name, values) for name, values in head.items() if name not in _NORMALS}
    return Reader(head, blocks, ("x", "y", "z"), kinds, projected=True)


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    library = require("pye57", "E57").libe57
    with file.reading():
        try:
            image = library.ImageFile(file.path, "r")
            try:
                yield image
            finally:
                image.close()
        except library.E57Exception as error:
            raise file.error(f"is damaged: {str(error).strip().splitlines()[0]}") from None


def _describe(file: File, number: int, node: Any) -> tuple[_Scan, dict[str, np.dtype]]:
    """A scan, and the type of each attribute that it has."""
    from scipy.spatial.transform import Rotation

    record = require("pye57", "E57").libe57.StructureNode(node["points"].prototype())
    held = [record.get(index).elementName() for index in range(record.childCount())]
    axes = next((axes for axes in (_CARTESIAN, _SPHERICAL) if set(axes) <= set(held)), None)
    if axes is None:
        raise file.error(f"its scan {number} has neither Cartesian nor spherical coordinates")
    rotation, shift = np.eye(3), np.zeros(3)
    if node.isDefined("pose") and node["pose"].isDefined("rotation"):
        quaternion = [node["pose"]["rotation"][part].value() for part in "xyzw"]
        rotation = Rotation.from_quat(quaternion).as_matrix() if any(quaternion) else rotation
    if node.isDefined("pose") and node["pose"].isDefined("translation"):
        shift = np.array([node["pose"]["translation"][axis].value() for axis in "xyz"], np.float64)
    wanted = [*axes, _state(axes), *_ATTRIBUTES.values(), *_INVALID.values()]
    rows = node["points"].childCount()
    block_rows = max(min(rows, table.BLOCK_VALUES // 3), -(-rows // _MOST_BLOCKS))
    scan = _Scan(number, rows, block_rows, axes, [name for name in wanted if name in held], rotation, shift)
    return scan, {name: _type(name, record[field]) for name, field in _ATTRIBUTES.items() if field in held}


def _state(axes: tuple[str, ...]) -> str:
    return "cartesianInvalidState" if axes == _CARTESIAN else "sphericalInvalidState"


def _type(name: str, node: Any) -> np.dtype:
    if name in _INVALID or type(node).__name__ != "IntegerNode":
        return np.dtype(np.float64 if name == "time" else np.float32)
    narrow = np.result_type(np.min_scalar_type(node.minimum()), np.min_scalar_type(node.maximum()))
    return narrow if narrow.kind in "iu" else np.dtype(np.int64)


def _read(file: File, scan: _Scan, start: int) -> Columns:
    """A direction with no valid return becomes a row with no coordinates."""
    fields = _read_fields(file, scan, start)
    first, second, third = (fields[name] for name in scan.axes)
    if scan.axes == _SPHERICAL:
        level = first * np.cos(third)
        first, second, third = level * np.cos(second), level * np.sin(second), first * np.sin(third)
    points = np.column_stack([first, second, third])
    points[~points.any(axis=1) | (fields.get(_state(scan.axes), 0) != 0)] = np.nan
    columns = dict(zip("xyz", placed(points, scan.rotation, scan.shift), strict=True))
    columns |= {name: fields[field] for name, field in _ATTRIBUTES.items() if field in fields}
    for name, flag in _INVALID.items():
        if name in columns and flag in fields:
            columns[name][fields[flag] != 0] = np.nan
    if _NORMALS.keys() <= columns.keys():
        normals = np.column_stack([columns[name] for name in _NORMALS])
        columns |= zip(_NORMALS, placed(normals, scan.rotation, np.zeros(3)), strict=True)
    return columns | {"scan": np.full(len(points), scan.number, np.int32)}


def _read_fields(file: File, scan: _Scan, start: int) -> Columns:
    """The buffers hold a whole block, and all blocks before the last are of one size."""
    library, size = require("pye57", "E57").libe57, scan.block_rows
    stop = min(start + size, scan.rows)
    fields, buffers = {name: np.empty(size) for name in scan.fields}, library.VectorSourceDestBuffer()
    with _opened(file) as image:
        for name, values in fields.items():
            buffers.append(library.SourceDestBuffer(image, name, values, size, True, True))
        reader = image.root()["data3D"][scan.number]["points"].reader(buffers)
        try:
            rows = sum(reader.read() for _ in range(0, stop, size))
        finally:
            reader.close()
    if rows != stop:
        raise file.error(f"is damaged: its scan {scan.number} ends after {rows:,} of {scan.rows:,} points")
    return {name: values[: stop - start] for name, values in fields.items()}
