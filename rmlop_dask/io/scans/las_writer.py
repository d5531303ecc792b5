"""Write LAS and LAZ, with the input's own header if it had one."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common import flat, names
from rmlop_dask.io.common.files import require
from rmlop_dask.io.common.reader import Columns
from rmlop_dask.io.common.table import Schema, Table

from .las import classes, laz
from .las.fields import fields_of
from .las.header import restore_header

logger = logging.getLogger(__name__)

_SYNONYMS = {"r": "red", "g": "green", "b": "blue", "class": "classification"}
_NAME_BYTES = 32
_STEPS_WANTED = 1e7  # across a cloud that had no scale: more keep more digits, and compress less well
_STEPS_HELD = 4e9  # by 32 bits, with a margin
_COARSEST_DIGIT = -3  # a millimetre, unless the cloud is too wide for it
_NO_PLACE = 1e30  # A coordinate beyond this is a raster's mark for no data.


class _Plan(NamedTuple):
    """A file to write."""

    header: Any
    evlrs: Any
    standard: dict[str, str]  # the standard dimension of each column that has one
    flags: list[str]  # which of `hole` and `outlier` the result has: they set the synthetic flag, and a class of noise
    widened: list[str]  # columns that became one attribute, of a type that holds them all


def write_las(stream: BinaryIO, schema: Schema, rows: int, tables: Iterable[Table], compress: bool = False) -> None:
    tables = iter(tables)
    first = next(tables)
    tables = itertools.chain([first], tables)
    flags = classes.flag_columns(first, schema)
    if "las" in schema.metadata and schema.columns == ("x", "y", "z"):
        header, evlrs = restore_header(schema.metadata["las"])
        _follow_renames(header, schema)
        standard = {name: name for name in header.point_format.standard_dimension_names}
        plan = _Plan(header, evlrs, standard, flags, schema.metadata.get("normal_columns", []))
        _write(stream, plan, _keeping_vectors(header, tables, schema), compress)
        return
    with flat.surveyed(map(_placed, flat.numeric_columns(tables, schema, "LAS"))) as (ranges, blocks):
        header, standard = _new_header(ranges)
        colours = [name for name, target in standard.items() if target in names.COLOURS]
        gain = _colour_gain(ranges, colours)
        blocks = (block | {name: np.rint(block[name] * gain) for name in colours} for block in blocks)
        _write(stream, _Plan(header, None, standard, flags, []), blocks, compress)


def _follow_renames(header: Any, schema: Schema) -> None:
    """Extra bytes whose name the result has taken keep their place in the record, under their new name."""
    point_format = header.point_format
    for position, dimension in enumerate(point_format.dimensions):
        moved = f"input_{dimension.name}"
        if dimension.name not in schema.kinds and moved in schema.kinds and moved not in point_format.dimension_names:
            point_format.dimensions[position] = dimension._replace(name=moved)
            header.point_format = point_format  # which describes the extra bytes anew


def _placed(block: Columns) -> Columns:
    """A row that lacks a coordinate lacks them all, and has no say in the scale."""
    lost = ~np.all([np.abs(block[axis]) < _NO_PLACE for axis in "xyz"], axis=0)
    return block | {axis: np.where(lost, np.nan, block[axis]) for axis in "xyz"} if lost.any() else block


def _keeping_vectors(header: Any, tables: Iterable[Table], schema: Schema) -> Iterator[Columns]:
    """Extra bytes of several values a row stay one dimension."""
    several = [dimension.name for dimension in header.point_format.extra_dimensions if dimension.num_elements > 1]
    vectors = {*several, *(fields_of(header)[name].spare for name in several)}
    kept: Columns = {}

    def without_vectors(table: Table) -> Table:
        kept.update({name: values for name, values in table.attributes.items() if name in vectors})
        return Table(table.points, {name: values for name, values in table.attributes.items() if name not in vectors})

    return (block | kept for block in flat.numeric_columns(map(without_vectors, tables), schema, "LAS"))


def _fits(dimension: Any, low: float, high: float, whole: bool) -> bool:
    return (dimension.dtype is not None and dimension.dtype.kind == "f") or (
        whole and dimension.min <= low and high <= dimension.max
    )


def _colour_gain(ranges: flat.Ranges, colours: list[str]) -> float:
    """LAS has colours of 16 bits, and other formats mostly have bytes, or fractions of 1."""
    if all(ranges[name][1] <= 1 for name in colours):
        return 65535.0
    return 257.0 if all(ranges[name][1] <= 255 for name in colours) else 1.0


def _new_header(ranges: flat.Ranges) -> tuple[Any, dict[str, str]]:
    """A LAS 1.4 header, and the standard dimension of each column that has one and fits it."""
    laspy = require("laspy", "LAS")
    dimensions = {names.plain(dimension.name): dimension for dimension in laspy.PointFormat(7).dimensions[3:]}
    standard = {}
    for name, (low, high, whole) in ranges.items():
        wanted = _SYNONYMS.get(names.plain(name), names.plain(name))
        fraction = wanted in names.COLOURS and low >= 0 and high <= 1
        if wanted in dimensions and (fraction or _fits(dimensions[wanted], low, high, whole)):
            standard[name] = dimensions.pop(wanted).name
    channels = [ranges[name] for name, target in standard.items() if target in names.COLOURS]
    one_range = all(whole for _, _, whole in channels) or all(high <= 1 for _, high, _ in channels)
    coloured = len(channels) == len(names.COLOURS) and one_range
    header = laspy.LasHeader(version="1.4", point_format=7 if coloured else 6)
    header.global_encoding.wkt = True

    lows, highs = np.nan_to_num(np.array([ranges[axis][:2] for axis in "xyz"]).T, posinf=0, neginf=0)
    extent = float((highs - lows).max()) or 1.0
    wanted_digit = min(_COARSEST_DIGIT, math.floor(math.log10(extent / _STEPS_WANTED)))
    digit = max(wanted_digit, math.ceil(math.log10(extent / _STEPS_HELD)))
    header.scales = np.full(3, 10.0**digit)
    header.offsets = np.round((lows + highs) / 2, -digit - 3)
    return header, {name: target for name, target in standard.items() if coloured or target not in names.COLOURS}


def _add_extra_bytes(plan: _Plan, first: Columns) -> dict[str, str]:
    """Give the header a dimension for each column, and return each column's."""
    header, fields = plan.header, fields_of(plan.header)
    unwritten = {classes.ABOVE, *(field.spare for field in fields.values())}
    others = {name: first[name] for name in list(first)[3:] if name not in plan.standard and name not in unwritten}
    stale = [
        name
        for name, field in list(fields.items())[3:]
        if name not in others or (others[name].dtype != field.value_type and name not in plan.widened)
    ]
    if stale:
        header.remove_extra_dims(stale)
    targets = {name: plan.standard[name] for name in list(first)[3:] if name in plan.standard}
    for name, values in others.items():
        targets[name] = name
        if name not in header.point_format.extra_dimension_names:
            short = name.encode()[:_NAME_BYTES].decode(errors="ignore")
            taken = {"", *"xyz", *header.point_format.dimension_names, *header.point_format.dtype().names}
            while short in taken:  # Underscores make it new, and the end of a long name gives way to them.
                stem = short.rstrip("_")
                short = (stem[:-1] if len(short.encode()) == _NAME_BYTES else stem) + short[len(stem) :] + "_"
            targets[name] = short
            kind = np.dtype((values.dtype, values.shape[1:]))
            header.add_extra_dim(require("laspy", "LAS").ExtraBytesParams(short, kind))
    for record in header.vlrs.get("ExtraBytesVlr"):
        for entry in record.extra_bytes_structs:  # laspy would declare the first value to be the least and greatest.
            entry.options &= ~(entry.MIN_BIT_MASK | entry.MAX_BIT_MASK) if entry.data_type else 0xFF
    return targets


def _write(stream: BinaryIO, plan: _Plan, blocks: Iterator[Columns], compress: bool) -> None:
    laspy, first = require("laspy", "LAS"), next(blocks)
    targets, unplaced = _add_extra_bytes(plan, first), 0
    channels: set[int] = set()
    waveforms = False
    plan.header.generating_software = "rmlop-dask"
    backend = laspy.LazBackend.LazrsParallel if laz.is_parallel() else laspy.LazBackend.Lazrs
    with laspy.LasWriter(stream, plan.header, compress, backend, closefd=False, encoding_errors="ignore") as writer:
        for block in itertools.chain([first], blocks):
            unplaced += int(np.count_nonzero(np.isnan(block["x"])))
            record = _record(plan, targets, block)
            if compress and {"scanner_channel", "wavepacket_index"} <= set(record.point_format.dimension_names):
                channels |= set(np.unique(record["scanner_channel"]))
                waveforms = waveforms or bool(np.any(record["wavepacket_index"]))
            if waveforms and len(channels) > 1:
                raise InputError("lazrs would damage the waveform fields of several scanner channels: write .las")
            writer.write_points(record)
        if plan.evlrs:
            writer.write_evlrs(plan.evlrs)
    if unplaced:
        logger.warning("LAS cannot hold missing coordinates: %d such rows are at its offset, and withheld.", unplaced)


def _record(plan: _Plan, targets: dict[str, str], block: Columns) -> Any:
    point_format, fields = plan.header.point_format, fields_of(plan.header)
    record = require("laspy", "LAS").PackedPointRecord.zeros(len(block["x"]), point_format)
    unplaced = np.isnan(block["x"])
    for axis in "xyz":
        placed = {axis: np.where(unplaced, fields[axis].offset, block[axis])} if unplaced.any() else {}
        record.array[axis.upper()] = fields[axis].encode(block | placed, axis)
    if "return_number" not in targets.values():
        record.return_number[:] = record.number_of_returns[:] = np.ones(len(record), np.uint8)
    for name, target in targets.items():
        if target in fields:
            record.array[target] = fields[target].encode(block, name)
            continue
        dimension = point_format.dimension_by_name(target)
        if block[name].dtype != dimension.dtype and not _fits(dimension, *flat.value_range(block[name])):
            raise InputError(f"attribute {name!r} must be whole and from {dimension.min} to {dimension.max} in LAS")
        record[target] = block[name].astype(dimension.dtype or np.uint8, copy=False)
    if "hole" in plan.flags:
        record["synthetic"] = np.asarray(record["synthetic"]) | (block["hole"] >= 0)
    if "outlier" in plan.flags:
        record["classification"] = classes.with_noise(np.asarray(record["classification"]), block, point_format.id)
    if unplaced.any():
        record["withheld"] = np.asarray(record["withheld"]) | unplaced
    return record
