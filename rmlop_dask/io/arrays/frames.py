"""pandas and xarray objects."""

from dataclasses import replace
from typing import Any

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common.reader import Reader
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


def open_frame(frame: Any) -> Reader:
    """A DataFrame's columns. Its index is not a column, and a categorical column is a label."""
    columns = {str(name): _values(series) for name, series in frame.items()}
    if len(columns) < frame.shape[1]:
        raise InputError("two columns of the DataFrame have the same name")
    kinds: dict[str, Kind] = {str(name): "label" for name, dtype in frame.dtypes.items() if dtype.name == "category"}
    return replace(arrays.open_columns(columns), kinds=kinds, index=tuple(kinds))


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
    if array.chunks is not None:
        reader = arrays.open_dask(array.data)
    elif array.ndim == 2 and array[array.dims[1]].dtype.kind in "UOT":
        reader = open_frame(array.to_pandas())
    else:
        reader = arrays.open_array(array.values)
    along = {str(name): item.data for name, item in beside.items() if item.dims == array.dims[:1]}
    return reader, along
