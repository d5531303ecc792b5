"""The Point Cloud Library's PCD: ASCII, binary and compressed."""

import struct
from functools import partial
from typing import BinaryIO

import numpy as np

from rmlop_dask.io.common import names
from rmlop_dask.io.common.files import File, require
from rmlop_dask.io.common.reader import HEAD_ROWS, Block, Columns, Reader, converted, record_blocks, split_records
from rmlop_dask.io.text import lines

_PACKED = ("rgb", "rgba")
_MOST_HEADER_LINES = 1000  # so that a foreign file is refused without being read to its end


def _read_header(file: File, stream: BinaryIO) -> tuple[np.dtype, int, str, int]:
    """The record, the rows, the kind of data, and the number of the line after the header."""
    header: dict[str, list[str]] = {}
    line = 1
    while (
        "DATA" not in header and line < _MOST_HEADER_LINES and (content := stream.readline(lines.LONGEST_HEADER_LINE))
    ):
        word, *values = content.decode("utf-8-sig", "replace").split() or [""]
        header[word.upper()] = values
        line += 1
    try:
        form, fields = header["DATA"][0].lower(), header["FIELDS"]
        rows = int(header["POINTS"][0]) if "POINTS" in header else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
        described = zip(fields, header["TYPE"], header["SIZE"], header.get("COUNT", ["1"] * len(fields)), strict=True)
        record = [
            (f"_{index}" if name == "_" else name, f"<{kind.lower()}{size}", () if count == "1" else (int(count),))
            for index, (name, kind, size, count) in enumerate(described)
        ]
        if rows < 0:
            raise ValueError(rows)
        return np.dtype(record), rows, form, line
    except KeyError as error:
        raise file.error(f"is not a whole PCD file: its header has no {error.args[0]} line") from None
    except (ValueError, TypeError, IndexError):
        raise file.error("its PCD header is not valid: check FIELDS, SIZE, TYPE, COUNT and POINTS") from None


def open_pcd(file: File, key: str | None) -> Reader:
    with file.open() as stream:
        dtype, rows, form, line = _read_header(file, stream)
        offset = stream.tell()
        if form == "ascii":
            spans = lines.declared_spans(file, stream, offset, line, rows)
            written = np.dtype([(name, "f8" if name in _PACKED else dtype[name]) for name in dtype.names or ()])
            for first in lines.cut_lines(stream, offset, line, min(rows, HEAD_ROWS))[:1]:
                dtype = written = lines.keeping_digits(written, partial(lines.read_records, file, first))
            blocks = [Block(partial(lines.read_records, file, span, written), span.rows) for span in spans]
        elif form == "binary":
            file.check_size(stream, offset + rows * dtype.itemsize)
            blocks = record_blocks(file, offset, dtype, rows)
        elif form == "binary_compressed":
            require("lzf", "Compressed PCD")
            file.check_size(stream, offset + 8)
            stream.seek(offset)
            size, unpacked = struct.unpack("<II", stream.read(8))
            if unpacked < rows * sum(dtype[name].itemsize for name in dtype.names or () if not _is_padding(name)):
                raise file.error(f"its compressed data do not hold the {rows:,} rows that its header declares")
            file.check_size(stream, offset + 8 + size)
            blocks = [Block(partial(_read_compressed, file, offset + 8, size, dtype, rows), rows)]
        else:
            raise file.error(f"DATA is {form!r}, not ascii, binary or binary_compressed", line - 1)
    head = _tidied(split_records(np.empty(0, dtype)))
    return Reader(head, converted(blocks, _tidied), names.find(head, "xyz"), cheap=file.local and form == "binary")


def _is_padding(name: str) -> bool:
    return name.startswith("_") and name[1:].isdecimal()


def _read_compressed(file: File, offset: int, size: int, dtype: np.dtype, rows: int) -> Columns:
    """One LZF stream, holding each field for all the rows in turn. PCL leaves its padding out."""
    packed = file.read_array(offset, np.dtype("u1"), size).tobytes()
    with file.reading():
        data = require("lzf", "Compressed PCD").decompress(packed, rows * dtype.itemsize) or b""
    padded = len(data) == rows * dtype.itemsize
    fields = [name for name in dtype.names or () if padded or not _is_padding(name)]
    if len(data) != rows * sum(dtype[name].itemsize for name in fields):
        raise file.error(f"its compressed data do not hold the {rows:,} rows that its header declares")
    columns, position = {}, 0
    for name in fields:
        columns[name] = np.frombuffer(data, dtype[name], rows, position).copy()
        position += columns[name].nbytes
    return columns


def _tidied(columns: Columns) -> Columns:
    """Drop padding, and unpack colours from the four bytes of a float or an integer."""
    tidy: Columns = {}
    for name, values in columns.items():
        if name in _PACKED and values.ndim == 1 and values.itemsize >= 4:
            if values.itemsize == 8:  # Text gives the integer, or the float that has its bits.
                whole = (values >= 0) & (values < 2**32) & (values == np.rint(values))
                values = np.where(whole, np.where(whole, values, 0).astype("<u4"), values.astype("<f4").view("<u4"))
            channels = np.ascontiguousarray(values).view(np.uint8).reshape(-1, 4).T[[2, 1, 0, 3]]
            tidy |= zip((*names.COLOURS, "alpha")[: len(name)], channels, strict=False)
        elif not _is_padding(name):
            tidy[name] = values
    return tidy
