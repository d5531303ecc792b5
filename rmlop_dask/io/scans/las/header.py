"""A LAS header: read, kept as JSON with a result, joined across tiles, and restored for writing."""

import base64
import hashlib
import io
import logging
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from rmlop_dask.io.common.files import File, require

from . import crs
from .classes import FIRST_WIDE_FORMAT

logger = logging.getLogger(__name__)

Description = dict[str, Any]

_OF_THE_OLD_ROWS = ("copc", "LAStools", "laszip encoded")
_WAVEFORMS = 65535
_MOST_STEPS = 0.99 * 2**31  # from the offset; the rest is room for points that move beyond the input's bounds


def read_header(stream: BinaryIO, read_evlrs: bool = True) -> Any:
    """The header, with the no-data values of its extra bytes, which laspy reads and then forgets."""
    header = require("laspy", "LAS").LasHeader.read_from(stream, read_evlrs)
    entries = [entry for record in header.vlrs.get("ExtraBytesVlr") for entry in record.extra_bytes_structs]
    no_data = {entry.format_name(): entry.no_data for entry in entries if entry.data_type}
    dimensions = header.point_format.dimensions
    dimensions[:] = [d if d.is_standard else d._replace(no_data=no_data.get(d.name)) for d in dimensions]
    for record in header.vlrs.get("GeoKeyDirectoryVlr"):  # laspy counts padding as a key, and then PDAL reads no CRS
        record.geo_keys = [key for key in record.geo_keys if key.id]
        record.geo_keys_header.number_of_keys = len(record.geo_keys)
    return header


def describe(header: Any) -> Description:
    """The header and its records as JSON. An index or waveforms describe the old rows only, and are left out."""
    laspy = require("laspy", "LAS")
    system = b"".join(sorted(bytes(record.record_data_bytes()) for record in crs.records(header)))

    def lasting(records: Any) -> Any:
        kept = (record for record in records or () if record.user_id not in _OF_THE_OLD_ROWS)
        return laspy.vlrs.vlrlist.VLRList(record for record in kept if record.record_id != _WAVEFORMS)

    header = header.copy()
    oldest = laspy.header.Version.from_str(
        laspy.point.dims.preferred_file_version_for_point_format(header.point_format.id)
    )
    if not header.version.minor:  # laspy does not write LAS 1.0, whose records are those of 1.1.
        header.version, header.extra_vlr_bytes = laspy.header.Version(1, 1), b""
    elif header.version < oldest and header.point_format.id > 1:
        header.version = oldest
    encoded, extended, evlrs = io.BytesIO(), io.BytesIO(), lasting(header.evlrs)
    evlrs.write_to(extended, as_extended=True, encoding_errors="ignore")
    header.vlrs = lasting(header.vlrs)
    header.write_to(encoded, encoding_errors="ignore")
    return {
        "header": base64.b64encode(encoded.getvalue()).decode(),
        "evlrs": [len(evlrs), base64.b64encode(extended.getvalue()).decode()],
        "scales": header.scales.tolist(),
        "crs": hashlib.sha256(system).hexdigest() if system else None,
    }


def join(tiles: Sequence[tuple[File, Description]]) -> Description:
    """One description that holds the rows of all the tiles, which must be in one reference system."""
    systems = list({tile[1]["crs"]: tile for tile in tiles if tile[1]["crs"]}.values())
    for file, description in systems[1:]:
        if not crs.same(_restore(systems[0][1]), _restore(description)):
            raise file.error(f"its coordinate reference system differs from that of {systems[0][0]}")
    descriptions = [description for _, description in tiles]
    headers = [_restore(description) for description in descriptions]
    best = max(
        range(len(tiles)),
        key=lambda at: (bool(descriptions[at]["crs"]), headers[at].point_format.id >= FIRST_WIDE_FORMAT),
    )
    own = {dimension.name: dimension for dimension in headers[best].point_format.extra_dimensions}
    others = (dimension for header in headers for dimension in header.point_format.extra_dimensions)
    corners = np.array([corner for header in headers for corner in (header.mins, header.maxs)])
    return descriptions[best] | {
        "scales": np.min([description["scales"] for description in descriptions], axis=0).tolist(),
        "bounds": [corners.min(axis=0).tolist(), corners.max(axis=0).tolist()],
        "unlike": sorted({d.name for d in others if d.name in own and _coding(d) != _coding(own[d.name])}),
    }


def restore_header(description: Description) -> tuple[Any, Any]:
    """The header to write, and the extended records to write after the points."""
    header = _restore(description)
    evlrs, header.evlrs = header.evlrs, None
    header.global_encoding.waveform_data_packets_internal = False
    header.start_of_waveform_data_packet_record = 0
    if description.get("unlike"):
        header.remove_extra_dims(description["unlike"])
    if "bounds" in description:
        _make_room(header, *np.array(description["bounds"]))
    return header, evlrs


def _restore(description: Description) -> Any:
    header = read_header(io.BytesIO(base64.b64decode(description["header"])), read_evlrs=False)
    header.scales = np.array(description["scales"])
    count, encoded = description["evlrs"]
    records = require("laspy", "LAS").vlrs.vlrlist.VLRList
    header.evlrs = records.read_from(io.BytesIO(base64.b64decode(encoded)), count, extended=True)
    return header


def _coding(dimension: Any) -> str:
    numbers = dimension.scales, dimension.offsets, dimension.no_data
    return repr([dimension.dtype, *(np.asarray(values).tolist() for values in numbers)])


def _make_room(header: Any, low: np.ndarray, high: np.ndarray) -> None:
    """Move an offset, by whole steps, to the middle of tiles that it does not reach. Coarsen only if that fails."""
    for axis in np.flatnonzero(np.isfinite(high - low)):
        scale, offset = header.scales[axis], header.offsets[axis]
        if max(high[axis] - offset, offset - low[axis]) < _MOST_STEPS * abs(scale):
            continue
        while high[axis] - low[axis] > 2 * _MOST_STEPS * abs(scale):
            scale *= 10
        if scale != header.scales[axis]:
            logger.warning("The tiles are too far apart for their LAS scale: %s gets %g.", "xyz"[axis], scale)
        header.scales[axis] = scale
        header.offsets[axis] = offset + scale * np.rint(((low[axis] + high[axis]) / 2 - offset) / scale)
