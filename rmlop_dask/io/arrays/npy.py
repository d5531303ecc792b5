"""NumPy's .npy and .npz. Nothing is ever unpickled."""

import logging
import math
import struct
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import MATRIX, Block, Columns, Reader, row_ranges, split_records
from rmlop_dask.io.common.table import Schema, Table

from .arrays import companions, fixed_type, matrix_head, pick_member

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Stored:
    """An array at `offset` in a file or, if it is compressed, in the archive's `member`."""

    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype
    offset: int
    member: str | None = None

    def read(self, file: File, start: int, stop: int) -> np.ndarray:
        if self.member is not None:
            with file.open() as stream, zipfile.ZipFile(stream) as archive, archive.open(self.member) as member:
                return npy_format.read_array(member, allow_pickle=False)[start:stop]
        rows, width, size = stop - start, math.prod(self.shape[1:]), self.dtype.itemsize
        if self.fortran:
            offsets = (self.offset + (column * self.shape[0] + start) * size for column in range(width))
            values = np.column_stack([file.read_array(offset, self.dtype, rows) for offset in offsets])
        else:
            values = file.read_array(self.offset + start * width * size, self.dtype, rows * width)
        return values.reshape(rows, *self.shape[1:])


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if npy_format.read_magic(stream) == (1, 0):
        return npy_format.read_array_header_1_0(stream)
    return npy_format.read_array_header_2_0(stream)


def _columns(arrays: Columns) -> Columns:
    if MATRIX in arrays and arrays[MATRIX].dtype.names:
        arrays = split_records(arrays[MATRIX]) | {name: values for name, values in arrays.items() if name != MATRIX}
    return {name: fixed_type(values) for name, values in arrays.items()}


def _read(file: File, arrays: dict[str, _Stored], start: int, stop: int) -> Columns:
    return _columns({name: array.read(file, start, stop) for name, array in arrays.items()})


def _reader(file: File, arrays: dict[str, _Stored]) -> Reader:
    first = next(iter(arrays.values()))
    if first.dtype.hasobject:
        raise file.error("holds pickled Python objects, which are never loaded: save a numeric array")
    arrays = {name: array for name, array in arrays.items() if not array.dtype.hasobject}
    plain = MATRIX in arrays and not (first.dtype.names and len(first.shape) == 1)
    if plain:
        matrix_head(first.shape, first.dtype)
    head = _columns({name: np.empty((0, *array.shape[1:]), array.dtype) for name, array in arrays.items()})
    rows, width = first.shape[0], sum(math.prod(values.shape[1:]) for values in head.values())
    compressed = any(array.member for array in arrays.values())
    ranges = [(0, rows)] if compressed else row_ranges(rows, width)
    blocks = [Block(partial(_read, file, arrays, start, stop), stop - start) for start, stop in ranges]
    return Reader(head, blocks, (MATRIX,) if plain else None, cheap=file.local and not compressed)


def open_npy(file: File, key: str | None) -> Reader:
    with file.open() as stream:
        array = _Stored(*_header(stream), stream.tell())
        if not array.dtype.hasobject:
            file.check_size(stream, array.offset + math.prod(array.shape) * array.dtype.itemsize)
    return _reader(file, {MATRIX: array})


def open_npz(file: File, key: str | None) -> Reader:
    arrays = {}
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                continue
            with archive.open(entry) as member:
                header, offset = _header(member), member.tell()
            stream.seek(entry.header_offset + 26)  # A zip entry's data follow 30 bytes, its name and an extra field.
            offset += entry.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
            stored = entry.compress_type == zipfile.ZIP_STORED
            arrays[entry.filename.removesuffix(".npy")] = _Stored(*header, offset, None if stored else entry.filename)
    shapes = {name: array.shape for name, array in arrays.items()}
    members = companions(shapes, pick_member(shapes, key))
    return _reader(file, {column: arrays[name] for column, name in members.items()})


def write_npy(stream: BinaryIO, schema: Schema, rows: int, tables: Iterable[Table]) -> None:
    """A plain array, as `numpy.load` users expect, so the coordinates alone."""
    if schema.kinds:
        logger.warning("A .npy file holds only coordinates: leaving out %s.", ", ".join(schema.kinds))
    header = {"descr": np.dtype(schema.dtype).str, "fortran_order": False, "shape": (rows, len(schema.columns))}
    npy_format.write_array_header_1_0(stream, header)
    for table in tables:
        stream.write(np.ascontiguousarray(table.points, schema.dtype).ravel().data)
