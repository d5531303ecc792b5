"""Attributes as plain columns, for the formats that hold one value a column."""

import logging
import tempfile
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from . import names
from .reader import Columns
from .table import Schema, Table

logger = logging.getLogger(__name__)

Ranges = dict[str, tuple[int | float, int | float, bool]]
"""Each column's least and greatest value, and whether all its values are whole."""


def unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def flatten(table: Table, schema: Schema, coordinates: Iterable[str], split: bool = True) -> Columns:
    """Coordinates, then attributes. Normals and colours get their usual names, and other vectors are `split` or not."""
    columns = dict(zip(coordinates, table.points.T, strict=True))
    for name, values in table.attributes.items():
        parts = {name: values}
        if values.ndim == 2:
            usual = _part_names(name, values.shape[1], schema)
            if usual or split:
                numbered = [f"{name}_{index}" for index in range(values.shape[1])]
                parts = dict(zip(usual or numbered, values.T, strict=True))
        for part, column in parts.items():
            columns[unused(part, columns) if part in columns else part] = column
    return columns


def _part_names(name: str, width: int, schema: Schema) -> list[str] | None:
    if schema.kinds.get(name) == "direction" and width == 3:
        return schema.metadata.get("normal_columns", ["nx", "ny", "nz"])
    if names.plain(name) in ("rgb", "rgba", "color", "colors", "colour", "colours") and width in (3, 4):
        return [*names.COLOURS, "alpha"][:width]
    return None


def numeric_columns(tables: Iterable[Table], schema: Schema, form: str) -> Iterator[Columns]:
    """For formats of x, y, z and numbers alone. Times become seconds, and text is left out."""
    for index, table in enumerate(tables):
        columns = flatten(table, schema, "xyz")
        words = [name for name, values in columns.items() if values.dtype.kind == "U"]
        if words and index == 0:
            logger.warning(
                "%s cannot hold text: leaving out %s. Parquet, CSV and zarr keep it.", form, ", ".join(words)
            )
        yield {name: _as_numbers(values) for name, values in columns.items() if name not in words}


def _as_numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "Mm":
        return (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    if values.dtype.kind == "f":
        return values.astype(np.float32 if values.itemsize <= 4 else np.float64, copy=False)
    return values.astype(np.uint8) if values.dtype.kind == "b" else values


def value_range(values: np.ndarray) -> tuple[int | float, int | float, bool]:
    """NaN is not whole, and has no part in the range, which runs backwards if there is nothing else."""
    if not len(values):
        return 0, 0, True
    if values.dtype.kind != "f":
        return values.min().item(), values.max().item(), True
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    return low.item(), high.item(), bool(np.all(values == np.rint(values)))


@contextmanager
def surveyed(blocks: Iterable[Columns]) -> Iterator[tuple[Ranges, Iterator[Columns]]]:
    """For a header that depends on the values: their ranges, and the blocks again, from a temporary file."""
    ranges: Ranges = {}
    count = 0
    with tempfile.TemporaryFile() as spool:
        for block in blocks:
            count += 1
            for name, values in block.items():
                np.save(spool, np.ascontiguousarray(values))
                low, high, whole = value_range(values)
                before = ranges.get(name, (low, high, whole))
                ranges[name] = min(low, before[0]), max(high, before[1]), whole and before[2]
        spool.seek(0)
        yield ranges, ({name: np.load(spool) for name in ranges} for _ in range(count))
