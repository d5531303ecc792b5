"""pandas, Dask and xarray tables."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common import names
from rmlop_dask.io.common.reader import HEAD_ROWS, MATRIX, Block, Columns, Reader, converted
from rmlop_dask.io.common.table import Kind

from . import arrays


def _values(series: Any) -> np.ndarray:
    dtype = series.dtype
    if dtype.name == "category":
        return _values(series.astype(object if series.hasnans else dtype.categories.dtype))
    if dtype.kind == "M" and not isinstance(dtype, np.dtype):
        return series.to_numpy(dtype="datetime64[ns]")
    if dtype.kind == "O":
        return arrays.fixed_type(series.to_numpy(dtype=object, na_value=None))
    if not isinstance(dtype, np.dtype) and series.hasnans:
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    return series.to_numpy()


def _columns(frame: Any) -> Columns:
    columns = {str(name): _values(series) for name, series in frame.items()}
    if len(columns) < frame.shape[1]:
        raise InputError("two columns of the DataFrame have the same name")
    return columns


def _with_kinds(reader: Reader, frame: Any) -> Reader:
    """A categorical column is a label, and one of integers is what it would be without its gaps."""
    types = {str(name): dtype for name, dtype in frame.dtypes.items()}
    categories: dict[str, Kind] = {name: "label" for name, dtype in types.items() if dtype.name == "category"}
    nullable = (name for name, dtype in types.items() if dtype.kind in "iub" and not isinstance(dtype, np.dtype))
    return replace(reader, kinds=names.integer_kinds(nullable) | categories, index=tuple(categories))


def open_frame(frame: Any) -> Reader:
    """A DataFrame's columns. Its index is not a column."""
    return _with_kinds(arrays.open_columns(_columns(frame)), frame)


def _glance(frame: Any, most: int) -> tuple[int, Columns]:
    return len(frame), {name: values[:: len(frame) // most + 1].copy() for name, values in _columns(frame).items()}


def open_dask_frame(frame: Any) -> Reader:
    """A block for each partition. One pass counts their rows, and finds a type that holds each column of them all."""
    import dask

    parts = frame.to_delayed()
    glances = dask.compute(*(dask.delayed(_glance)(part, HEAD_ROWS // len(parts) + 1) for part in parts))
    heads = [head for rows, head in glances if rows]
    if not heads:
        return Reader({}, [])
    head = {name: np.concatenate([each[name] for each in heads]) for name in heads[0]}
    blocks = [Block(dask.delayed(_columns)(part), rows) for part, (rows, _) in zip(parts, glances, strict=True) if rows]
    return _with_kinds(Reader(head, blocks), frame)


def _named(titles: list[str], columns: Columns) -> Columns:
    return dict(zip(titles, columns[MATRIX].T, strict=True))


def open_xarray(data: Any, key: str | None) -> tuple[Reader, dict[str, Any]]:
    """A DataArray or a Dataset, and the variables along its rows, which are attributes."""
    if hasattr(data, "data_vars"):
        shapes = {str(name): variable.shape for name, variable in data.variables.items()}
        member = arrays.pick_member(shapes, key)
        if member is None:
            return arrays.open_columns(
                {name: arrays.fixed_type(data[name]) for name in arrays.companions(shapes, None)}
            ), {}
        array, beside = data[member], data.variables
    else:
        array, beside = data, data.coords
    titled = array.ndim == 2 and array[array.dims[1]].dtype.kind in "UOT"
    if array.chunks is None:
        reader = open_frame(array.to_pandas()) if titled else arrays.open_array(array.values)
    else:
        reader = arrays.open_dask(array.data)
        if titled:
            name = partial(_named, [str(title) for title in array[array.dims[1]].values])
            if len(head := name(reader.head)) < array.shape[1]:
                raise InputError("two columns of the DataArray have the same name")
            reader = Reader(head, converted(reader.blocks, name))
    along = {str(name): item.data for name, item in beside.items() if item.dims == array.dims[:1]}
    return reader, along
