"""Leica's PTX: scans as grids of returns, each with the pose that places it."""

from functools import partial
from typing import BinaryIO

import numpy as np

from rmlop_dask.io.common import names
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import Block, Columns, Reader, split_records
from rmlop_dask.io.text import lines

_HEADER_WIDTHS = (1, 1, 3, 3, 3, 3, 4, 4, 4, 4)  # columns, rows, the scanner's place and axes, and a matrix
_FIELDS = [*((axis, "f8") for axis in "xyz"), ("intensity", "f4")]
_COLOURS = [(name, "u1") for name in names.COLOURS]
_NORMALS = [(f"n{axis}", "f4") for axis in "xyz"]
_RECORDS = {
    len(fields): np.dtype(fields)
    for fields in (_FIELDS[:3], _FIELDS, _FIELDS + _COLOURS, _FIELDS + _COLOURS + _NORMALS)
}


def open_ptx(file: File, key: str | None) -> Reader:
    scans: list[tuple[list[lines.Span], np.dtype, np.ndarray]] = []
    with lines.opened(file) as stream:
        start, line = 0, 1
        while header := _read_header(file, stream, start, line):
            rows, pose, start, line = header
            if not rows:
                continue
            spans = lines.declared_spans(file, stream, start, line, rows)
            stream.seek(start)
            words, first = _next_words(stream, line)
            if len(words) not in _RECORDS:
                raise file.error(f"a PTX point has 3, 4, 7 or 10 values, and this has {len(words)}", first)
            scans.append((spans, _RECORDS[len(words)], pose))
            start, line = spans[-1].stop, spans[-1].line + lines.read_text(file, spans[-1]).count("\n")
    if not scans:
        return Reader({}, [])
    head = split_records(np.empty(0, _RECORDS[min(len(record.names or ()) for _, record, _ in scans)])) | {
        "scan": np.empty(0, "i4")
    }
    blocks = [
        Block(partial(_read, file, span, record, pose, number), span.rows)
        for number, (spans, record, pose) in enumerate(scans)
        for span in spans
    ]
    return Reader(head, blocks, ("x", "y", "z"), {"intensity": "measurement"}, projected=True)


def _next_words(stream: BinaryIO, line: int) -> tuple[list[str], int]:
    """The next line that is not empty, and its number."""
    while content := stream.readline(lines.LONGEST_HEADER_LINE):
        if words := content.decode("utf-8-sig", "replace").split():
            return words, line
        line += 1
    return [], line


def _read_header(file: File, stream: BinaryIO, start: int, line: int) -> tuple[int, np.ndarray, int, int] | None:
    """A scan's rows and pose, and the byte and line at which its points begin. None at the end of the file."""
    stream.seek(start)
    values: list[list[float]] = []
    for width in _HEADER_WIDTHS:
        words, line = _next_words(stream, line)
        if not words:
            if values:
                raise file.error("is truncated inside the header of a scan", line)
            return None
        numbers = [lines.Dialect().number(word.replace(",", ".")) for word in words]
        valid = [number for number in numbers if number is not None and np.isfinite(number)]
        if len(valid) != width or len(words) != width or (width == 1 and not words[0].isdecimal()):
            wanted = "a count of columns or rows" if width == 1 else f"{width} numbers"
            raise file.error(f"the header of a PTX scan has {wanted} here, not {' '.join(words)[:40]!r}", line)
        values.append(valid)
        line += 1
    pose = np.array(values[-4:], np.float64)
    if np.any(pose[:3, 3]) and not np.any(pose[3, :3]):  # Some writers give the matrix for columns, not rows.
        pose = pose.T
    return int(values[0][0] * values[1][0]), pose, stream.tell(), line


def _read(file: File, span: lines.Span, record: np.dtype, pose: np.ndarray, scan: int) -> Columns:
    """A direction with no return is written as 0 0 0, and becomes a row with no coordinates."""
    columns = lines.parse_records(file, lines.read_text(file, span).replace(",", "."), span.line, record)
    points = np.column_stack([columns[axis] for axis in "xyz"])
    points[~points.any(axis=1)] = np.nan
    columns |= zip("xyz", placed(points, pose[:3, :3].T, pose[3, :3]), strict=True)
    if "nx" in columns:
        normals = np.column_stack([columns[name] for name, _ in _NORMALS])
        columns |= zip(dict(_NORMALS), placed(normals, pose[:3, :3].T, np.zeros(3)), strict=True)
    return columns | {"scan": np.full(len(points), scan, np.int32)}


def placed(points: np.ndarray, rotation: np.ndarray, shift: np.ndarray) -> list[np.ndarray]:
    """The x, y and z of points under a pose. Unlike a product by BLAS, this has the same bits in any block."""
    x, y, z = points.T
    return [row[0] * x + row[1] * y + row[2] * z + along for row, along in zip(rotation, shift, strict=True)]
