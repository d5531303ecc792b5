"""Points in a zarr array, of format 2 or 3."""

import base64
import os
import struct
from functools import partial
from typing import Any

import numpy as np

from rmlop_dask.io.common import table
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import HEAD_ROWS, MATRIX, Block, Columns, Reader, row_ranges

from .arrays import fixed_type, matrix_head, pick_member

_MOST_BLOCKS = 8  # A chunk up to this many blocks large is read whole; a larger one costs time in place of memory.


def open_zarr(file: File, key: str | None) -> Reader:
    import zarr

    with file.reading():
        if file.local:
            os.stat(file.path)
        options = None if file.local else dict(file.options)
        return open_node(zarr.open(file.path, mode="r", storage_options=options), key, file)


def locate(node: Any) -> File | None:
    """Where an open array or group is kept, unless that is in memory."""
    store = node.store
    if hasattr(store, "root"):
        return File.at(os.path.join(store.root, node.path))
    if hasattr(store, "fs"):
        return File.at(store.fs.unstrip_protocol(f"{store.path}/{node.path}".rstrip("/")), store.fs.storage_options)
    return None


def open_node(node: Any, key: str | None, file: File | None) -> Reader:
    """An open array or group. With no `file`, the blocks hold the array itself."""
    import zarr

    arrays = {MATRIX: node}
    if isinstance(node, zarr.Group):
        arrays = _members(node, key)
    elif file is not None and file.local and hasattr(node.store, "root"):
        arrays = {MATRIX: zarr.open_array(os.path.abspath(node.store.root), path=node.path, mode="r")}
    first = next(iter(arrays.values()))
    if MATRIX in arrays:
        head = matrix_head(first.shape, _values(first, slice(0)).dtype if first.ndim else first.dtype)
    else:
        head = {name: _values(array, slice(HEAD_ROWS)) for name, array in arrays.items()}
    width = sum(array.size for array in arrays.values()) // max(first.shape[0], 1)
    aligned = first.chunks[0] * width <= _MOST_BLOCKS * table.BLOCK_VALUES
    ranges = row_ranges(first.shape[0], *((width, first.chunks[0]) if aligned else (width // _MOST_BLOCKS, 1)))
    blocks = [Block(_Rows(arrays, start, stop, file or File("zarr://")), stop - start) for start, stop in ranges]
    if file is None and isinstance(node.store, zarr.storage.MemoryStore):
        blocks = [Block(partial(dict, block.read()), block.rows) for block in blocks]
    cheap = aligned and (file is None or file.local)
    return Reader(head, blocks, (MATRIX,) if MATRIX in arrays else None, cheap=cheap)


def _members(group: Any, key: str | None) -> dict[str, Any]:
    import zarr

    if isinstance(array := group.get(key or MATRIX), zarr.Array):
        return {MATRIX: array}
    arrays = dict(sorted(group.arrays()))
    member = pick_member({name: array.shape for name, array in arrays.items()}, key)
    return {MATRIX: arrays[member]} if member else {name: array for name, array in arrays.items() if array.ndim}


def _values(array: Any, rows: slice) -> np.ndarray:
    """Some rows, with the packing and the marks for gaps of the CF conventions, which xarray follows, undone."""
    stored, notes = fixed_type(array[rows]), dict(array.attrs)
    if stored.dtype.kind not in "fiu":
        return stored
    marks = [notes.get("missing_value"), notes.get("_FillValue")]
    if "_ARRAY_DIMENSIONS" in notes and array.fill_value:  # In format 2; zero is zarr's own default, and no mark.
        marks.append(array.fill_value)
    marks = [struct.unpack("<d", base64.b64decode(mark))[0] if isinstance(mark, str) else mark for mark in marks]
    gaps = [number for mark in marks if mark is not None for number in np.ravel(mark) if not np.isnan(number)]
    values = stored
    if "scale_factor" in notes or "add_offset" in notes:
        values = stored.astype(np.float64) * notes.get("scale_factor", 1) + notes.get("add_offset", 0)
    return np.where(np.isin(stored, np.array(gaps).astype(stored.dtype)), np.nan, values) if gaps else values


class _Rows:
    """A block. It is not a `partial`, whose repr would show the store."""

    def __init__(self, arrays: dict[str, Any], start: int, stop: int, file: File) -> None:
        self.arrays, self.rows, self.file = arrays, slice(start, stop), file

    def __call__(self) -> Columns:
        with self.file.reading():
            return {name: _values(array, self.rows) for name, array in self.arrays.items()}
