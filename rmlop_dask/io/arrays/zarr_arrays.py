"""Points in a zarr array, of format 2 or 3."""

import os
from functools import partial
from typing import Any

from rmlop_dask.io.common import table
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import MATRIX, Block, Columns, Reader, row_ranges

from .arrays import fixed_type, matrix_head, pick_member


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
        head = matrix_head(first.shape, first.dtype)
    else:
        head = {name: fixed_type(array[:1000]) for name, array in arrays.items()}
    width = sum(array.size for array in arrays.values()) // max(first.shape[0], 1)
    aligned = first.chunks[0] * width <= 8 * table.BLOCK_VALUES
    ranges = row_ranges(first.shape[0], width, first.chunks[0]) if aligned else row_ranges(first.shape[0], width // 8)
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


class _Rows:
    """A block. It is not a `partial`, whose repr would show the store."""

    def __init__(self, arrays: dict[str, Any], start: int, stop: int, file: File) -> None:
        self.arrays, self.rows, self.file = arrays, slice(start, stop), file

    def __call__(self) -> Columns:
        with self.file.reading():
            return {name: fixed_type(array[self.rows]) for name, array in self.arrays.items()}
