"""Open whatever holds points: an array, a table, a file, or many files."""

import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from rmlop_dask.errors import InputError
from rmlop_dask.io.arrays import annotated, arrays, frames, parquet, zarr_arrays
from rmlop_dask.io.arrays.arrays import is_instance
from rmlop_dask.io.common.columns import choose_coordinates
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import MATRIX, Reader, spread
from rmlop_dask.io.common.table import Source, Tile

from .partitions import parquet_parts, with_partition
from .selection import Choices, Selection, select
from .tiles import join_tiles

_READERS = {
    ".zarr": "arrays.zarr_arrays.open_zarr",
    ".npy": "arrays.npy.open_npy",
    ".npz": "arrays.npy.open_npz",
    ".ply": "scans.ply.open_ply",
    ".las": "scans.las.reader.open_las",
    ".laz": "scans.las.reader.open_las",
    ".pcd": "scans.pcd.open_pcd",
    ".e57": "scans.e57.open_e57",
    ".ptx": "scans.ptx.open_ptx",
    ".obj": "scans.meshes.open_obj",
    ".off": "scans.meshes.open_off",
    ".stl": "scans.meshes.open_stl",
    ".parquet": "arrays.parquet.open_parquet",
    ".h5ad": "arrays.h5ad.open_h5ad",
    **dict.fromkeys([".csv", ".tsv", ".txt", ".xyz", ".pts", ".asc", ".pwn"], "text.text.open_text"),
}
_CONTAINERS = (".zarr", ".npz", ".h5ad")


def open_source(
    data: Any,
    *,
    columns: Sequence[str | int] | str | None = None,
    classes: Sequence[int] | int | str | None = None,
    attributes: Mapping[str, Any] | None = None,
    labels: Sequence[str] | str | None = None,
    measurements: Sequence[str] | str | None = None,
    key: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    keep_flagged: bool = False,
) -> Source:
    """Open an input, to be read in blocks.

    `data` is an array-like, a Dask or zarr array, a sparse matrix, a DataFrame, an xarray, a path, a URL, a glob or
    a list of paths. `columns` are the coordinates, by name or by position from 0. `classes` keeps the rows of those
    LAS classes. `attributes` are further arrays with an entry for each row of the input. `labels` and `measurements`
    name attributes that are to be copied and interpolated. `key` picks an array in a container. `keep_flagged`
    also gives the rows that a LAS file withholds or classes as noise.
    """
    files: list[File] = []
    carried: dict[str, Any] = {}
    tiles: list[Tile] = []
    given = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(path, str | os.PathLike) for path in given):
        files = list({file.path: file for path in given for file in File.at(path, storage_options).matches()}.values())
        reader, tiles = _open_files(files, key, columns)
    elif is_instance(data, "xarray", "DataArray") or is_instance(data, "xarray", "Dataset"):
        reader, carried = frames.open_xarray(data, key)
    elif is_instance(data, "anndata", "AnnData"):
        reader, carried = annotated.open_annotated(data, key)
    else:
        reader, files = _open_object(data, key)

    with _naming(files[0] if files else None):
        if reader.empty:
            raise InputError("the input is empty: it has no rows")
        extra = _prepare_attributes(carried, reader) | _prepare_attributes(attributes, reader)
        selection, schema = select(
            _with_rows(reader), extra, Choices(columns, classes, labels, measurements, keep_flagged)
        )

    blocks, whole_blocks, start = [], [], 0
    for read, rows in reader.blocks:
        if rows is None and extra:
            rows = len(next(iter(read().values())))
        own = {name: values[start : start + (rows or 0)] for name, values in extra.items()}
        start += rows or 0
        blocks.append(_block(selection, read, own, whole=False))
        whole_blocks.append(_block(selection, read, own, whole=True))
    for name, values in extra.items():
        if len(values) != start:
            raise InputError(f"attribute {name!r} has {len(values):,} entries, and the input has {start:,} rows")
    rows = start if extra else reader.rows + start
    kept = selection.classes[1] if selection.classes else ()
    paths, counts = tuple(file.path for file in files), [block.rows for block in reader.blocks]
    return Source(schema, rows, blocks, paths, reader.cheap, kept, whole_blocks, counts, tiles)


def _block(selection: Selection, read: Any, extra: dict[str, Any], whole: bool) -> Any:
    if not hasattr(read, "dask"):
        return partial(selection.read, read, extra, whole)
    import dask

    return dask.delayed(selection.apply)(read, extra, whole)


def open_like(points: Any, columns: tuple[str, ...], reading: dict[str, Any]) -> Source:
    """Open all of an input. Columns with the result's names are its coordinates, in the result's order."""
    reading = reading | {"keep_flagged": True}
    source = open_source(points, **reading)
    known = {*source.schema.columns, *source.schema.kinds}
    if reading.get("columns") is None and source.schema.columns != columns and known >= set(columns):
        reading = reading | {"columns": columns}
        return open_source(points, **reading)
    return source


def _with_rows(reader: Reader) -> Reader:
    """Put rows of the first block in a head that has none, if their values may show degrees, or labels in floats."""
    settled = {*reader.kinds, *((reader.coordinates or ()) if reader.projected else ())}
    unseen = (name for name, values in reader.head.items() if values.dtype.kind == "f" and values.shape in ((0,), (1,)))
    if settled.issuperset(unseen) or hasattr(reader.blocks[0].read, "dask"):
        return reader
    first = reader.blocks[0].read()
    floats = (name for name, values in reader.head.items() if values.dtype.kind == "f" and values.ndim == 1)
    return replace(reader, head=reader.head | {n: spread(first[n]).astype(reader.head[n].dtype) for n in floats})


@contextmanager
def _naming(file: File | None) -> Iterator[None]:
    """Say which file an error is about."""
    try:
        yield
    except InputError as error:
        if file is None or str(error).startswith(str(file)):
            raise
        raise file.error(str(error)) from None


def _open_file(file: File, key: str | None) -> Reader:
    suffix = file.suffix
    if file.local and any(
        os.path.isfile(os.path.join(file.path, name)) for name in ("zarr.json", ".zarray", ".zgroup")
    ):
        suffix = ".zarr"
    if suffix not in _READERS:
        if file.local and not os.path.exists(file.path):
            raise file.error("cannot be read: no such file or folder")
        if file.local and os.path.isdir(file.path):
            raise file.error("is a folder: give its tiles as a glob, such as 'folder/*.laz'")
        raise file.error(f"its extension is none of those that can be read: {', '.join(_READERS)}")
    if key is not None and suffix not in _CONTAINERS:
        raise file.error(f"key picks an array in {', '.join(_CONTAINERS)}, and a {suffix} file has only one")
    module, function = _READERS[suffix].rsplit(".", 1)
    with _naming(file):
        return getattr(importlib.import_module(f"rmlop_dask.io.{module}"), function)(file, key)


def _open_files(files: list[File], key: str | None, columns: Any) -> tuple[Reader, list[Tile]]:
    opened = [[(p, with_partition(_open_file(p, key), file, p)) for p in parquet_parts(file)] for file in files]
    whole, tiles, first = _joined([part for parts in opened for part in parts], columns), [], 0
    for file, parts in zip(files, opened, strict=True):
        readers = [reader for _, reader in parts if not reader.empty]
        last = first + sum(len(reader.blocks) for reader in readers)
        alike = len(files) == 1 or all(_types(reader) == _types(whole) for reader in readers)
        reopen = partial(open_source, file.path, columns=columns, key=key, storage_options=file.options)
        tiles.append(Tile(file.path, first, last, parts[0][1].metadata, None if alike else reopen))
        first = last
    return whole, tiles


def _types(reader: Reader) -> list[tuple[str, object]]:
    return [(name, values.dtype) for name, values in reader.head.items()]


def _joined(tiles: list[tuple[File, Reader]], columns: object) -> Reader:
    tiles = [tile for tile in tiles if not tile[1].empty] or tiles[:1]
    if len(tiles) == 1:
        return tiles[0][1]
    coordinates = []
    for file, reader in tiles:
        with _naming(file):
            coordinates.append(choose_coordinates(reader, None if reader.coordinates == (MATRIX,) else columns))
    return join_tiles(tiles, coordinates)


def _open_object(data: Any, key: str | None) -> tuple[Reader, list[File]]:
    if is_instance(data, "zarr", "Array") or is_instance(data, "zarr", "Group"):
        file = zarr_arrays.locate(data)
        return zarr_arrays.open_node(data, key, file), [file] if file else []
    if key is not None:
        raise InputError(f"key picks an array in a container, and a {type(data).__name__} has only one")
    if is_instance(data, "pandas", "DataFrame"):
        return frames.open_frame(data), []
    if is_instance(data, "dask.dataframe", "DataFrame"):
        return frames.open_dask_frame(data), []
    if is_instance(data, "polars", "DataFrame"):
        data = data.to_arrow()
    if is_instance(data, "pyarrow", "Table") or is_instance(data, "pyarrow", "RecordBatch"):
        return parquet.open_arrow(data), []
    if is_instance(data, "dask.array", "Array"):
        return arrays.open_dask(data), []
    return (arrays.open_sparse(data) if hasattr(data, "tocsr") else arrays.open_array(data)), []


def _prepare_attributes(attributes: Mapping[str, Any] | None, reader: Reader) -> dict[str, Any]:
    """The caller's attributes as arrays. Beside points in Dask, a Dask array of numbers stays one."""
    if attributes is None:
        return {}
    if not hasattr(attributes, "items"):
        raise InputError(f"attributes must map names to arrays, not be a {type(attributes).__name__}")
    extra = {}
    for name, values in attributes.items():
        if (
            is_instance(values, "dask.array", "Array")
            and values.dtype.kind in "fiub"
            and hasattr(reader.blocks[0].read, "dask")
        ):
            extra[str(name)] = values if values.size >= 0 else values.copy().compute_chunk_sizes()
            continue
        try:
            extra[str(name)] = arrays.fixed_type(values)
        except ValueError:
            raise InputError(f"the entries of attribute {name!r} differ in length") from None
        if extra[str(name)].ndim == 0:
            raise InputError(f"attribute {name!r} must have an entry for each row, and is a single value")
    return extra
