"""Read LAS and LAZ, through laspy."""

import base64
import hashlib
import io
from functools import partial
from typing import Any

import numpy as np

from rmlop_dask.io.common import names
from rmlop_dask.io.common.columns import DEGREES
from rmlop_dask.io.common.files import File, require
from rmlop_dask.io.common.reader import Block, Columns, Reader, row_ranges
from rmlop_dask.io.common.table import Kind

_MEASURED = ("intensity", "scan_angle", "scan_angle_rank", "nir", *names.COLOURS)
_LAZ_CHUNK = 50_000
_MODEL_TYPE_KEY, _GEOGRAPHIC = 1024, 2


def open_las(file: File, key: str | None) -> Reader:
    laspy = require("laspy", "LAS")
    with file.open() as stream:
        header = laspy.open(stream, closefd=False).header
        rows = header.point_count
        if header.are_points_compressed:
            require("lazrs", "LAZ")
        else:
            file.check_size(stream, header.offset_to_point_data + rows * header.point_format.size)
        if _in_degrees(header):
            raise file.error(f"x and y {DEGREES}")
        head = _columns(laspy.ScaleAwarePointRecord.zeros(0, header=header))
        standard = header.point_format.standard_dimension_names
        kinds: dict[str, Kind] = {name: "measurement" if name in _MEASURED else "label" for name in standard}
        metadata = {"las": _describe(laspy, header)}
    ranges = row_ranges(rows, 3, _LAZ_CHUNK if header.are_points_compressed else 1)
    blocks = [Block(partial(_read, file, start, stop - start), stop - start) for start, stop in ranges]
    return Reader(head, blocks, ("x", "y", "z"), kinds, metadata)


def _crs_records(header: Any) -> list[Any]:
    return [record for record in [*header.vlrs, *(header.evlrs or ())] if record.user_id == "LASF_Projection"]


def _in_degrees(header: Any) -> bool:
    records = _crs_records(header)
    keys = [(key.id, key.value_offset) for record in records for key in getattr(record, "geo_keys", ())]
    wkt = "".join(getattr(record, "string", "") for record in records).upper()
    geographic = (_MODEL_TYPE_KEY, _GEOGRAPHIC) in keys or ("GEOGC" in wkt and "PROJC" not in wkt)
    return geographic and bool(np.all(np.abs([header.mins[:2], header.maxs[:2]]) <= 360))


def _describe(laspy: Any, header: Any) -> dict[str, Any]:
    """The header and its records as JSON. An index or waveforms describe the old rows only, and are left out."""
    crs = b"".join(sorted(bytes(record.record_data_bytes()) for record in _crs_records(header)))

    def lasting(records: Any) -> Any:
        kept = (record for record in records or () if record.user_id not in ("copc", "LAStools", "laszip encoded"))
        return laspy.vlrs.vlrlist.VLRList(record for record in kept if record.record_id != 65535)

    encoded, extended, evlrs = io.BytesIO(), io.BytesIO(), lasting(header.evlrs)
    evlrs.write_to(extended, as_extended=True)
    header.vlrs = lasting(header.vlrs)
    header.write_to(encoded)
    return {
        "header": base64.b64encode(encoded.getvalue()).decode(),
        "evlrs": [len(evlrs), base64.b64encode(extended.getvalue()).decode()],
        "scales": header.scales.tolist(),
        "crs": hashlib.sha256(crs).hexdigest() if crs else None,
    }


def restore_header(laspy: Any, description: dict[str, Any]) -> tuple[Any, Any]:
    """The header and the extended records that `_describe` kept."""
    header = laspy.LasHeader.read_from(io.BytesIO(base64.b64decode(description["header"])))
    header.scales = np.array(description["scales"])
    header.global_encoding.waveform_data_packets_internal = False
    count, encoded = description["evlrs"]
    return header, laspy.vlrs.vlrlist.VLRList.read_from(io.BytesIO(base64.b64decode(encoded)), count, extended=True)


def _columns(record: Any) -> Columns:
    wanted = ["x", "y", "z", *list(record.point_format.dimension_names)[3:]]
    return {name: np.asarray(record[name]) for name in wanted}


def _read(file: File, start: int, rows: int) -> Columns:
    laspy = require("laspy", "LAS")
    with file.open() as stream:
        reader = laspy.open(stream, closefd=False, read_evlrs=False)
        if start:
            reader.seek(start)
        record = reader.read_points(rows)
    if len(record) < rows:
        raise file.error("is truncated")
    return _columns(record)
