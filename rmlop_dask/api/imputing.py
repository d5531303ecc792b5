"""The verb impute: the same table, with its gaps filled."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.engine.stages.survey import InputRows
from rmlop_dask.engine.tables import imputing
from rmlop_dask.engine.tables.imputing import Entries
from rmlop_dask.engine.tasks.runner import Progress, Runner
from rmlop_dask.engine.workspace import passing_scratch, tidy
from rmlop_dask.errors import InputError
from rmlop_dask.io.arrays import annotated
from rmlop_dask.io.arrays.arrays import fixed_type, is_instance
from rmlop_dask.io.common.flat import unused
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Table
from rmlop_dask.io.inputs.whole_tables import WholeTable, open_table
from rmlop_dask.io.outputs.places import check_output
from rmlop_dask.params import Settings, seed_of
from rmlop_dask.progress import progress_bar
from rmlop_dask.results.result import Place

from .solving import Places, checked_folders

_OUTPUTS = (".csv", ".parquet", ".npy")
_OPTIONS = ("chunk_size", "columns", "key", "progress", "scratch", "storage_options")

Blocks = Iterator[tuple[InputRows, Entries]]


class _Fills(NamedTuple):
    """All filled entries of a table."""

    row: np.ndarray
    column: np.ndarray
    value: np.ndarray
    error: np.ndarray


def impute(rows: Any, rng: Any = 0, *, return_uncertainty: bool = False, **options: Any) -> Any:
    """Return `rows` with each NaN filled from similar rows, and every other entry as it was, bit for bit.

    The result is of the kind that was given: an array (NumPy, masked, sparse, Dask or xarray), a DataFrame with its
    index, columns and types, or a copy of an AnnData. Anything else gives an array of its columns of numbers.

    Args:
        rows: A table, in which every row may have gaps.
        rng: A seed, or anything that `numpy.random.default_rng` takes.
        return_uncertainty: Also return each filled entry's standard error, and 0 for the others, in the same shape.
            About 95% of the true errors are within two of them.
        **options: `columns` (those to use and to fill), `key`, `storage_options`, `chunk_size`, `scratch` and
            `progress`, as for `repair`.
    """
    if is_instance(rows, "anndata", "AnnData"):
        key = options.pop("key", None)
        filled, errors = impute(annotated.matrix_of(rows, key), rng, return_uncertainty=True, **options)
        filled = annotated.with_matrix(rows, key, filled)
    elif is_instance(rows, "xarray", "DataArray"):
        filled, errors = (rows.copy(data=each) for each in impute(rows.data, rng, return_uncertainty=True, **options))
    else:
        table = _open(rows, options)
        with _imputed(table, rows, rng, options) as (_, blocks):
            filled, errors = _like(rows, table, blocks, return_uncertainty)
    return (filled, errors) if return_uncertainty else filled


def impute_file(
    rows: Any, path: Place, rng: Any = 0, *, uncertainty: bool = False, force: bool = False, **options: Any
) -> dict[str, Any]:
    """Write `impute(rows)` to a .csv, .parquet or .npy file, block by block, so that there may be any number of rows.

    `uncertainty` adds a column NAME_uncertainty for each column that is used. The summary that is returned has the
    `rows`, the `columns` that were used, the number of entries `filled`, and the `held_out` check.
    """
    from rmlop_dask.io.outputs.writers import check_writable, write_file

    table, output = _open(rows, options), Folder.at(path, options.get("storage_options"))
    plain, used = output.suffix == ".npy", table.source.schema.columns
    if output.suffix not in _OUTPUTS:
        raise InputError(f"an imputed table goes to a {', '.join(_OUTPUTS)} file, and not to {output}")
    if plain and uncertainty:
        raise InputError("a .npy file has no room for the uncertainty: write .parquet or .csv")
    schema = table.schema(plain)
    added = [unused(f"{name}_uncertainty", {*schema.columns, *schema.kinds}) for name in used if uncertainty]
    schema = replace(schema, kinds=schema.kinds | dict.fromkeys(added, "measurement"))
    check_writable(output.path, schema)
    check_output(output, table.source.paths, force, lambda _: False)
    counts = []

    def tables(blocks: Blocks) -> Iterator[Table]:
        for given, entries in blocks:
            counts.append(len(entries.row))
            fills = _Fills(*entries[1:])
            restored = table.restored(_filled(given.points, fills), list(given.attributes.values()), plain)
            errors = dict(zip(added, _errors(given.points.shape, fills).T, strict=True)) if added else {}
            yield Table(restored.points, restored.attributes | errors)

    with _imputed(table, rows, rng, options) as (imputed, blocks):
        count = imputed.surveyed.census.rows
        write_file(output.path, schema, count, tables(blocks), storage_options=output.options)
    return {"rows": count, "columns": list(used), "filled": sum(counts), "held_out": imputed.held_out}


def _open(rows: Any, options: dict[str, Any]) -> WholeTable:
    if unknown := options.keys() - set(_OPTIONS):
        raise InputError(f"{min(unknown)!r} is not an option of impute; the options are {', '.join(_OPTIONS)}")
    return open_table(rows, options.get("columns"), options.get("key"), options.get("storage_options"))


@contextmanager
def _imputed(
    table: WholeTable, rows: Any, rng: Any, options: dict[str, Any]
) -> Iterator[tuple[imputing.Imputed, Blocks]]:
    settings = Settings(seed=seed_of(rng), chunk_size=options.get("chunk_size"))
    named = isinstance(rows, str | os.PathLike | list | tuple)
    places = Places(None, options.get("scratch"), options.get("storage_options"), named=named)
    inputs, place = checked_folders(table.source, places)
    progress: bool | Callable[[Progress], None] | None = options.get("progress")
    with tidy(place), progress_bar(progress) as bar, passing_scratch(runner := Runner(bar), place, inputs) as scratch:
        imputed = imputing.run(runner, scratch, table.source, settings)
        yield imputed, imputed.blocks(runner, scratch)


def _like(rows: Any, table: WholeTable, blocks: Blocks, uncertainty: bool) -> tuple[Any, Any]:
    """The filled table and its uncertainty, of the kind of `rows`. Only the filled entries are gathered for that."""
    known = (("numpy", "ndarray"), ("dask.array", "Array"), ("pandas", "DataFrame"))
    own = (hasattr(rows, "tocsr") or any(is_instance(rows, *kind) for kind in known)) and (
        table.types is None or hasattr(rows, "iloc")
    )
    parts, points, start = [], [], 0
    for given, entries in blocks:
        parts.append(_Fills(entries.row.astype(np.int64) + start, *entries[2:]))
        points += [] if own else [given.points]
        start += len(given.points)
    fills, names = _Fills(*map(np.concatenate, zip(*parts, strict=True))), table.source.schema.columns
    shape = start, len(names)
    if not own:
        rows = np.concatenate(points)
    if hasattr(rows, "iloc"):
        return _filled_frame(rows, names, fills), _frame_errors(rows, names, fills) if uncertainty else None
    if isinstance(rows, np.ndarray):
        masked = isinstance(rows, np.ma.MaskedArray)
        filled = _filled(fixed_type(rows), fills)
        return np.ma.asarray(filled) if masked else filled, _errors(shape, fills) if uncertainty else None
    from scipy.sparse import csr_array

    places = fills.row, fills.column
    errors = csr_array((fills.error.astype(np.float32), places), shape)
    if hasattr(rows, "tocsr"):
        filled = rows.tocsr(copy=True)
        if len(fills.row):
            filled[places] = fills.value
        return filled.asformat(rows.format), type(rows)(errors)
    rows = rows.copy().compute_chunk_sizes() if np.isnan(rows.shape).any() else rows
    filled = rows.map_blocks(partial(_filled_block, csr_array((fills.value, places), shape)), dtype=rows.dtype)
    blank: Any = np.full_like(rows, np.nan, dtype=np.float32)
    return filled, blank.map_blocks(partial(_filled_block, errors), dtype=np.float32)


def _filled(points: np.ndarray, fills: _Fills) -> np.ndarray:
    points = points.copy()
    points[fills.row, fills.column] = fills.value
    return points


def _errors(shape: tuple[int, ...], fills: _Fills) -> np.ndarray:
    errors = np.zeros(shape)
    errors[fills.row, fills.column] = fills.error
    return errors


def _filled_block(values: Any, block: np.ndarray, block_info: Any = None) -> np.ndarray:
    if not isinstance(block_info, dict):  # Dask asks for the type first
        return block
    own = values[tuple(slice(*span) for span in block_info[0]["array-location"])].toarray()
    return np.where(np.isnan(block), own.astype(block.dtype), block)


def _filled_frame(frame: Any, names: tuple[str, ...], fills: _Fills) -> Any:
    """A column of integers or truth values keeps its type, so what fills it is rounded."""
    filled, places = frame.copy(), {str(label): place for place, label in enumerate(frame.columns)}
    order = np.argsort(fills.column, kind="stable")
    for name, own in zip(
        names, np.split(order, np.cumsum(np.bincount(fills.column, minlength=len(names)))), strict=False
    ):
        if len(own):
            series, values = frame.iloc[:, places[name]].copy(), fills.value[own]
            dtype = getattr(series.dtype, "numpy_dtype", series.dtype)
            if dtype.kind in "iub":
                low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
                values = np.clip(np.rint(values), low, high)
            series.iloc[fills.row[own]] = values.astype(dtype)
            filled.isetitem(places[name], series)
    return filled


def _frame_errors(frame: Any, names: tuple[str, ...], fills: _Fills) -> Any:
    import pandas

    places = {str(label): place for place, label in enumerate(frame.columns)}
    column = np.array([places[name] for name in names])[fills.column]
    return pandas.DataFrame(_errors(frame.shape, fills._replace(column=column)), frame.index, frame.columns)
