"""Arrays of points: NumPy, Dask, zarr and sparse, alone or as named members of a container."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common import names
from rmlop_dask.io.common.columns import listed
from rmlop_dask.io.common.reader import MATRIX, Block, Columns, Reader, row_ranges, split_records, spread


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` without the import: a library that is not loaded has made no objects."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def matrix_head(shape: tuple[int, ...], dtype: np.dtype) -> Columns:
    """Refuse an array that cannot be points."""
    if 0 in shape:
        raise InputError(f"the input is empty: its shape is {shape}")
    if dtype.kind == "c":
        raise InputError("points must be real, and these are complex: put real and imaginary parts in separate columns")
    if dtype.kind not in "fiub":
        raise InputError(f"points must be numeric, and these hold {'text' if dtype.kind in 'UST' else dtype}")
    if len(shape) != 2 or shape[1] < 2:
        raise InputError(f"points must be rows by two or more columns, and their shape is {shape}")
    return {MATRIX: np.empty((0, shape[1]), dtype)}


def fixed_type(values: Any) -> np.ndarray:
    """An array of any objects as one of numbers or else text. What is missing becomes NaN or the empty word."""
    if is_instance(values, "numpy.ma", "MaskedArray") and values.dtype.kind in "fiu" and np.ma.is_masked(values):
        return (values if values.dtype.kind == "f" else values.astype(np.float64)).filled(np.nan)
    values = np.asarray(values)
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8")
    if values.dtype.kind not in "OT":
        return values
    items = [item.decode() if isinstance(item, bytes) else item for item in values.ravel().tolist()]
    if all(item is None or isinstance(item, int | float | np.number | np.bool_) for item in items):
        return np.array([np.nan if item is None else item for item in items]).reshape(values.shape)
    missing = [item is None or (isinstance(item, float) and np.isnan(item)) for item in items]
    words = ["" if gap else str(item) for item, gap in zip(items, missing, strict=True)]
    return np.array(words, dtype=str).reshape(values.shape)


def open_columns(columns: Columns, coordinates: tuple[str, ...] | None = None, named: bool = True) -> Reader:
    """Columns that are in memory. Each block holds views of its own rows."""
    rows = len(next(iter(columns.values()), ()))
    width = sum(values.size for values in columns.values()) // max(rows, 1)
    blocks = [
        Block(partial(dict, {name: values[start:stop] for name, values in columns.items()}), stop - start)
        for start, stop in row_ranges(rows, width)
    ]
    head = {name: spread(values) for name, values in columns.items()}
    return Reader(head, blocks, coordinates, named=named, cheap=True)


def open_array(data: Any) -> Reader:
    try:
        array = fixed_type(data)
    except (ValueError, TypeError):
        raise InputError("points must be rows by two or more columns, and these rows differ in length") from None
    if array.dtype.names and array.ndim == 1:
        return open_columns({name: fixed_type(values) for name, values in split_records(array).items()})
    if array.ndim == 0:
        raise InputError(f"points must be an array of rows by two or more columns or a path, not {type(data).__name__}")
    matrix_head(array.shape, array.dtype)
    return open_columns({MATRIX: array}, (MATRIX,))


def _as_matrix(block: Any) -> Columns:
    return {MATRIX: block.toarray() if hasattr(block, "toarray") else fixed_type(block)}


def open_sparse(matrix: Any) -> Reader:
    """A SciPy sparse matrix, made dense a block at a time."""
    head = matrix_head(matrix.shape, matrix.dtype)
    matrix = matrix.tocsr()
    blocks = [Block(partial(_as_matrix, matrix[start:stop]), stop - start) for start, stop in row_ranges(*matrix.shape)]
    return Reader(head, blocks, (MATRIX,), cheap=True)


def open_dask(array: Any) -> Reader:
    import dask

    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    head = matrix_head(array.shape, array.dtype)
    heights = [stop - start for height in array.chunks[0] for start, stop in row_ranges(height, array.shape[1])]
    pieces = array.rechunk((tuple(heights), -1)).to_delayed().ravel()
    blocks = [Block(dask.delayed(_as_matrix)(piece), height) for piece, height in zip(pieces, heights, strict=True)]
    return Reader(head, blocks, (MATRIX,))


def pick_member(shapes: Mapping[str, tuple[int, ...]], key: str | None) -> str | None:
    """Which member of a container holds the points. None means that its 1-D members are a table with x and y."""
    if key is not None:
        if key not in shapes:
            raise InputError(f"key {key!r} is not among its arrays: {listed(list(shapes)) or 'it has none'}")
        return key
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    for usual in (MATRIX, "vertices", "xyz"):
        if usual in matrices:
            return usual
    axes = names.find((name for name, shape in shapes.items() if len(shape) == 1), "xy")
    if axes and len({shape[:1] for shape in shapes.values() if shape}) == 1:
        return None
    if len(matrices) == 1 or len(shapes) == 1:
        return (matrices or list(shapes))[0]
    if not matrices:
        raise InputError(f"it holds no array of rows by columns, only {listed(list(shapes)) or 'nothing'}")
    raise InputError(f"it holds several arrays: give --key with one of {listed(matrices)}")


def companions(shapes: Mapping[str, tuple[int, ...]], member: str | None) -> dict[str, str]:
    """The members to read, by the column that each becomes: the points, and whatever has a few values for each."""
    if member is None:
        return {name: name for name, shape in shapes.items() if len(shape) in (1, 2)}
    rows = shapes[member][:1]
    alike = [name for name, shape in shapes.items() if shape[:1] == rows and shape[1:] in ((), (2,), (3,), (4,))]
    return {MATRIX: member} | {name: name for name in alike if name not in (member, MATRIX, "faces")}
