"""Read LAS and LAZ."""

from functools import partial
from typing import Any

import numpy as np

from rmlop_dask.io.common import names
from rmlop_dask.io.common.columns import DEGREES, look_like_degrees
from rmlop_dask.io.common.files import File, require
from rmlop_dask.io.common.reader import Block, Columns, Reader, row_ranges
from rmlop_dask.io.common.table import Kind

from . import crs, laz
from .fields import fields_of
from .header import describe, read_header

_MEASURED = ("intensity", "scan_angle", "scan_angle_rank", "nir", *names.COLOURS)


def open_las(file: File, key: str | None) -> Reader:
    require("laspy", "LAS")
    with file.open() as stream:
        header = read_header(stream)
        rows = header.point_count
        if not (np.all(header.scales) and np.isfinite([header.scales, header.offsets]).all()):
            raise file.error(f"is damaged: its header has scales {header.scales} and offsets {header.offsets}")
        if not header.are_points_compressed:
            file.check_size(stream, header.offset_to_point_data + rows * header.point_format.size)
            blocks = [Block(partial(_read, file, start, stop), stop - start) for start, stop in row_ranges(rows, 3)]
        else:
            runs = laz.find_runs(file, stream, header) if rows else []
            blocks = [Block(partial(_read_compressed, file, run), run.rows) for run in runs]
        if crs.in_degrees(header):
            raise file.error(f"x and y {DEGREES}")
        head, metadata = _columns(header, bytearray()), {"las": describe(header)}
        return Reader(head, blocks, ("x", "y", "z"), _kinds(header), metadata, doubt=_doubt(header), projected=True)


def _doubt(header: Any) -> str | None:
    if units := crs.mixed_units(header):
        return f"by its reference system, {units}: convert to one unit first"
    if not crs.records(header) and look_like_degrees(np.array([header.mins, header.maxs])):
        return f"by their values, x and y {DEGREES}"
    return None


def _kinds(header: Any) -> dict[str, Kind]:
    """Stored integers are copied, where a mean would be no valid code or would take in the no-data value."""
    standard = header.point_format.standard_dimension_names
    kinds: dict[str, Kind] = {name: "measurement" if name in _MEASURED else "label" for name in standard}
    fields = fields_of(header)
    normals = names.find_normals(fields) or ()
    for name, field in fields.items():
        if field.value_type.kind != "f" and (field.no_data is not None or name in normals):
            kinds[name] = "label"
        if field.spare:
            kinds[field.spare] = "label"
    return kinds


def _columns(header: Any, data: bytearray | np.ndarray) -> Columns:
    array = np.frombuffer(data, header.point_format.dtype())
    record, fields = require("laspy", "LAS").PackedPointRecord(array, header.point_format), fields_of(header)
    columns = {
        name: fields[name].decode(array[fields[name].stored]) if name in fields else np.asarray(record[name])
        for name in ["x", "y", "z", *list(header.point_format.dimension_names)[3:]]
    }
    return columns | {field.spare: array[field.stored] for field in fields.values() if field.spare}


def _read(file: File, start: int, stop: int) -> Columns:
    with file.open() as stream:
        header = read_header(stream, read_evlrs=False)
    size = header.point_format.size
    data = file.read_array(header.offset_to_point_data + start * size, np.dtype("u1"), (stop - start) * size)
    return _columns(header, data)


def _read_compressed(file: File, run: laz.Run) -> Columns:
    with file.open() as stream:
        header = read_header(stream, read_evlrs=False)
        return _columns(header, laz.decompress(file, stream, header, run))
