"""Arrow tables, and Parquet, in which a block is a run of row groups."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common import flat, names
from rmlop_dask.io.common.files import File, require
from rmlop_dask.io.common.reader import HEAD_ROWS, Block, Columns, Reader, row_ranges
from rmlop_dask.io.common.table import Kind, Schema, Table

from .arrays import fixed_type, open_columns

_OURS = b"rmlop_dask"


def open_parquet(file: File, key: str | None) -> Reader:
    parquet = require("pyarrow.parquet", "Parquet")
    with file.open() as stream:
        source = parquet.ParquetFile(stream)
        schema, footer = source.schema_arrow, source.metadata
        if not footer.num_rows:
            return Reader({}, [])
        if len(set(schema.names)) < len(schema.names):
            raise file.error("two of its columns have the same name")
        head = _columns(next(batch for batch in source.iter_batches(HEAD_ROWS) if len(batch)))
        for name in head:
            if head[name].dtype.kind in "iub" and head[name].ndim == 1 and _has_nulls(source, name):
                head[name] = head[name].astype(np.float64)
    _, wanted = next(row_ranges(footer.num_rows, len(head)))
    blocks, groups, rows = [], [], 0
    for group in range(footer.num_row_groups):
        groups.append(group)
        rows += footer.row_group(group).num_rows
        if rows and (2 * rows >= wanted or group == footer.num_row_groups - 1):
            blocks.append(Block(partial(_read, file, groups), rows))
            groups, rows = [], 0

    ours = json.loads((schema.metadata or {}).get(_OURS, "{}"))
    coordinates = tuple(ours.get("columns", ()))
    if coordinates and set(coordinates) <= set(head):
        return Reader(head, blocks, coordinates, ours["kinds"], ours["metadata"])
    return Reader(head, blocks, kinds=_integer_kinds(schema), index=_index(schema))


def open_arrow(table: Any) -> Reader:
    """An Arrow table or record batch."""
    if not table.num_rows:
        return Reader({}, [])
    if len(set(table.column_names)) < table.num_columns:
        raise InputError("two columns of the table have the same name")
    return replace(open_columns(_columns(table)), kinds=_integer_kinds(table.schema), index=_index(table.schema))


def _integer_kinds(schema: Any) -> dict[str, Kind]:
    from pyarrow import types

    coded = (types.is_integer, types.is_boolean, types.is_dictionary)
    return names.integer_kinds(field.name for field in schema if any(test(field.type) for test in coded))


def _index(schema: Any) -> tuple[str, ...]:
    return tuple(name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str))


def _has_nulls(source: Any, name: str) -> bool:
    footer = source.metadata
    position = [column.path for column in source.schema].index(name)
    statistics = [footer.row_group(group).column(position).statistics for group in range(footer.num_row_groups)]
    if all(entry is not None and entry.has_null_count for entry in statistics):
        return any(entry.null_count for entry in statistics)
    return any(batch.column(0).null_count for batch in source.iter_batches(columns=[name]))


def _read(file: File, groups: list[int]) -> Columns:
    with file.open() as stream:
        batch = require("pyarrow.parquet", "Parquet").ParquetFile(stream).read_row_groups(groups)
        try:
            return _columns(batch)
        except InputError as error:
            raise file.error(str(error)) from None


def _columns(batch: Any) -> Columns:
    import pyarrow as pa

    columns = {}
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        shape: tuple[int, ...] = (len(values),)
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if hasattr(values, "value_lengths"):
            lengths = np.unique(values.value_lengths().fill_null(0))
            if len(lengths) != 1:
                raise InputError(f"the lists in column {name!r} differ in length")
            values, shape = values.flatten(), (*shape, int(lengths[0]))
        if pa.types.is_decimal(values.type):
            values = values.cast(pa.float64())
        array = values.to_numpy(zero_copy_only=False)
        if array.dtype == object and not pa.types.is_boolean(values.type):
            array = np.where(values.is_null().to_numpy(zero_copy_only=False), "", array)
            array = array.astype(str) if "string" in str(values.type) else np.array([str(item) for item in array])
        columns[name] = fixed_type(array).reshape(shape)
    return columns


def write_parquet(stream: BinaryIO, schema: Schema, rows: int, tables: Iterable[Table]) -> None:
    parquet = require("pyarrow.parquet", "Parquet")
    import pyarrow as pa

    def as_arrow(values: np.ndarray) -> Any:
        column = pa.array(values.ravel())
        return column if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(column, values.shape[1])

    ours = {_OURS: json.dumps({"columns": schema.columns, "kinds": schema.kinds, "metadata": schema.metadata})}
    flattened = (flat.flatten(table, schema, schema.columns, split=False) for table in tables)
    batches = (
        pa.table({name: as_arrow(values) for name, values in block.items()}, metadata=ours) for block in flattened
    )
    first = next(batches)
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with parquet.ParquetWriter(stream, first.schema, use_dictionary=repeating) as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)
