"""Write LAS and LAZ, with the input's own header if it had one."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common import flat, names
from rmlop_dask.io.common.files import require
from rmlop_dask.io.common.reader import Columns
from rmlop_dask.io.common.table import Schema, Table

from .las import restore_header

_SYNONYMS = {"r": "red", "g": "green", "b": "blue", "class": "classification"}
_NAME_BYTES = 32


def write_las(stream: BinaryIO, schema: Schema, rows: int, tables: Iterable[Table], compress: bool = False) -> None:
    laspy = require("laspy", "LAS")
    if "las" in schema.metadata and schema.columns == ("x", "y", "z"):
        header, evlrs = restore_header(laspy, schema.metadata["las"])
        blocks = _keeping_vectors(header, tables, schema)
        standard = {name: name for name in header.point_format.standard_dimension_names}
        _write(laspy, stream, header, evlrs, standard, blocks, compress)
        return
    with flat.surveyed(flat.numeric_columns(tables, schema, "LAS")) as (ranges, blocks):
        header, standard = _new_header(laspy, ranges)
        _write(laspy, stream, header, None, standard, blocks, compress)


def _keeping_vectors(header: Any, tables: Iterable[Table], schema: Schema) -> Iterator[Columns]:
    """Extra bytes of several values a row stay one dimension."""
    vectors = [dimension.name for dimension in header.point_format.extra_dimensions if dimension.num_elements > 1]
    kept: Columns = {}

    def without_vectors(table: Table) -> Table:
        kept.update({name: values for name, values in table.attributes.items() if name in vectors})
        return Table(table.points, {name: values for name, values in table.attributes.items() if name not in vectors})

    return (block | kept for block in flat.numeric_columns(map(without_vectors, tables), schema, "LAS"))


def _fits(dimension: Any, low: float, high: float, whole: bool) -> bool:
    return (dimension.dtype is not None and dimension.dtype.kind == "f") or (
        whole and dimension.min <= low and high <= dimension.max
    )


def _new_header(laspy: Any, ranges: flat.Ranges) -> tuple[Any, dict[str, str]]:
    """A LAS 1.4 header, and the standard dimension of each column that has one and fits it."""
    dimensions = {names.plain(dimension.name): dimension for dimension in laspy.PointFormat(7).dimensions[3:]}
    standard = {}
    for name, values in ranges.items():
        wanted = _SYNONYMS.get(names.plain(name), names.plain(name))
        if wanted in dimensions and _fits(dimensions[wanted], *values):
            standard[name] = dimensions.pop(wanted).name
    coloured = set(names.COLOURS) <= set(standard.values())
    header = laspy.LasHeader(version="1.4", point_format=7 if coloured else 6)
    header.global_encoding.wkt = True

    low, high = np.array([ranges[axis][:2] for axis in "xyz"]).T
    extent = float((high - low).max()) or 1.0
    digits = max(min(-3, math.floor(math.log10(extent / 1e7))), math.ceil(math.log10(extent / 4e9)))
    header.scales = np.full(3, 10.0**digits)
    header.offsets = np.round((low + high) / 2, -digits - 3)
    return header, {name: target for name, target in standard.items() if coloured or target not in names.COLOURS}


def _add_extra_bytes(laspy: Any, header: Any, standard: dict[str, str], first: Columns) -> dict[str, str]:
    """Give the header a dimension for each column, and return each column's."""
    others = {name: values for name, values in list(first.items())[3:] if name not in standard}
    stale = [
        dimension.name
        for dimension in header.point_format.extra_dimensions
        if dimension.name not in others
        or others[dimension.name].dtype != (np.float64 if dimension.is_scaled else dimension.dtype.base)
    ]
    if stale:
        header.remove_extra_dims(stale)
    targets = {name: standard[name] for name in list(first)[3:] if name in standard}
    for name, values in others.items():
        targets[name] = name
        if name not in header.point_format.extra_dimension_names:
            short = name.encode()[:_NAME_BYTES].decode(errors="ignore")
            point_format = header.point_format
            taken = {"", *"xyz", *point_format.dimension_names, *point_format.dtype().names}
            targets[name] = flat.unused(short[:28], taken) if short in taken else short
            header.add_extra_dim(laspy.ExtraBytesParams(targets[name], values.dtype))
    return targets


def _write(
    laspy: Any,
    stream: BinaryIO,
    header: Any,
    evlrs: Any,
    standard: dict[str, str],
    blocks: Iterator[Columns],
    compress: bool,
) -> None:
    first = next(blocks)
    targets = _add_extra_bytes(laspy, header, standard, first)
    header.generating_software = "rmlop-dask"
    with laspy.LasWriter(stream, header, do_compress=compress, closefd=False) as writer:
        for block in itertools.chain([first], blocks):
            writer.write_points(_record(laspy, header, targets, block))
        if evlrs:
            writer.write_evlrs(evlrs)


def _record(laspy: Any, header: Any, targets: dict[str, str], block: Columns) -> Any:
    record = laspy.ScaleAwarePointRecord.zeros(len(block["x"]), header=header)
    for axis, scale, offset in zip("xyz", header.scales, header.offsets, strict=True):
        steps = np.rint((block[axis].astype(np.float64) - offset) / scale)
        if not np.all(np.abs(steps) < 2**31):
            raise InputError(f"{axis} is beyond what LAS holds at scale {scale} and offset {offset}: write Parquet")
        record[axis.upper()] = steps
    if "return_number" not in targets.values():
        record.return_number[:] = record.number_of_returns[:] = np.ones(len(record), np.uint8)
    for name, target in targets.items():
        dimension, values = header.point_format.dimension_by_name(target), block[name]
        if dimension.is_standard:
            if not _fits(dimension, *flat.value_range(values)):
                raise InputError(f"attribute {name!r} must be whole and from {dimension.min} to {dimension.max} in LAS")
            values = values.astype(dimension.dtype or np.uint8, copy=False)
        if dimension.is_scaled:
            record.array[target] = np.rint((values - dimension.offsets) / dimension.scales)
        else:
            record[target] = values
    if "hole" in block:
        record["synthetic"] = np.asarray(record["synthetic"]) | (block["hole"] >= 0)
    return record
