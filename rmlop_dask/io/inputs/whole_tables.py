"""An input as a table that is to be given back as it came: every column in its place, and of its type."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common import names
from rmlop_dask.io.common.columns import as_list, listed, look_up
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import MATRIX, Reader
from rmlop_dask.io.common.table import Schema, Source, Table

from .selection import Selection
from .sources import _block, _open_files, _open_object


class WholeTable(NamedTuple):
    """A source whose points are the columns of numbers, and whose attributes are all columns but those of floats."""

    source: Source
    types: dict[str, np.dtype] | None  # of all columns, in their order; None if the points are one array

    def schema(self, plain: bool) -> Schema:
        """That of `restored`."""
        if plain or self.types is None:
            kinds = self.source.schema.kinds
            return Schema(
                self.source.schema.columns,
                self.source.schema.dtype,
                {name: kinds[name] for name in kinds if name not in self.source.schema.columns},
            )
        return Schema((), "float64", dict.fromkeys(self.types, "measurement"))

    def restored(self, points: np.ndarray, attributes: list[np.ndarray], plain: bool) -> Table:
        """Some rows with their columns as the input had them; or if `plain`, with the numbers as one array."""
        schema = self.source.schema
        columns = dict(zip(schema.kinds, attributes, strict=True))
        if plain or self.types is None:
            return Table(points, {name: columns[name] for name in self.schema(plain).kinds})
        floats = dict(zip(schema.columns, points.T, strict=True))
        ordered = {n: columns[n] if n in columns else floats[n].astype(dtype) for n, dtype in self.types.items()}
        return Table(points[:, :0], ordered)


def open_table(data: Any, columns: Any, key: str | None, storage_options: Mapping[str, Any] | None) -> WholeTable:
    """Open paths or an object. Without `columns`, all numbers are used but indices, labels and categories."""
    paths = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        files = list({file.path: file for path in paths for file in File.at(path, storage_options).matches()}.values())
        reader = _open_files(files, key, columns or "all")[0]
    else:
        reader, files = _open_object(data, key)
    if reader.empty:
        raise InputError("the input is empty: it has no rows")
    head, is_matrix = reader.head, reader.coordinates == (MATRIX,)
    if is_matrix and columns is not None:
        raise InputError("columns chooses among the columns of a table, and this is a plain array: slice it instead")
    used = (MATRIX,) if is_matrix else _numbers(reader, columns)
    kept = [name for name in head if name not in used or not (is_matrix or head[name].dtype.kind == "f")]
    single = all(head[name].dtype == np.float32 for name in used)
    schema = Schema(
        names.coordinate_names(head[MATRIX].shape[1]) if is_matrix else used,
        "float32" if single else "float64",
        dict.fromkeys(kept, "label"),
    )
    selection = Selection(used, schema.dtype, {name: ((name,), head[name].dtype) for name in kept}, None, (), False)
    blocks = [_block(selection, read, {}, whole=True) for read, _ in reader.blocks]
    rows = reader.rows + sum(rows or 0 for _, rows in reader.blocks)
    source = Source(schema, rows, blocks, tuple(file.path for file in files), reader.cheap, (), blocks)
    return WholeTable(source, None if is_matrix else {name: values.dtype for name, values in head.items()})


def _numbers(reader: Reader, columns: Any) -> tuple[str, ...]:
    head = reader.head
    numeric = [name for name, values in head.items() if values.dtype.kind in "fiub" and values.ndim == 1]
    if columns is None:
        used = [n for n in numeric if n not in reader.index and not names.is_label(n) and not _is_index(n, head[n])]
    elif as_list(columns) == ["all"] and "all" not in head:
        used = numeric
    else:
        used = list(dict.fromkeys(look_up(name, list(head), "columns") for name in as_list(columns)))
    if other := [name for name in used if name not in numeric]:
        raise InputError(f"only numbers can be imputed, and {listed(other)} holds {head[other[0]].dtype}")
    if not used:
        raise InputError(f"there is no column of numbers among {listed(list(head))}")
    return tuple(used)


def _is_index(name: str, values: np.ndarray) -> bool:
    """Whole numbers that count the rows, or are named as an index, would only mislead."""
    return values.dtype.kind in "iu" and (names.counts_rows(values) or name in names.attribute_names([name]))
