"""The vertices of a PLY file, in ASCII or either byte order."""

import struct
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO

import numpy as np

from rmlop_dask.io.common import names
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import HEAD_ROWS, Block, Columns, Reader, record_blocks, row_ranges, split_records
from rmlop_dask.io.text import lines

TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
TYPES |= {"float": "f4", "double": "f8"}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclass(frozen=True)
class _Element:
    """Each property is a name, a type and, if it is a list, the type of its length."""

    name: str
    rows: int
    properties: list[tuple[str, np.dtype, np.dtype | None]] = field(default_factory=list)

    @property
    def scalars(self) -> np.dtype:
        return np.dtype([(name, dtype) for name, dtype, length in self.properties if length is None])

    @property
    def has_lists(self) -> bool:
        return any(length is not None for _, _, length in self.properties)


def _read_header(file: File, stream: BinaryIO) -> tuple[str, list[_Element], int]:
    """The format, the elements, and the number of the first line after the header."""
    if stream.readline(16).decode("utf-8-sig", "replace").strip().lower() != "ply":
        raise file.error("is not a PLY file: it does not begin with 'ply'")
    form = ""
    elements: list[_Element] = []

    def parse_type(name: str) -> np.dtype:
        dtype = np.dtype(TYPES.get(name, name))
        if dtype.kind not in "fiu":
            raise TypeError(name)
        return np.dtype(_BYTE_ORDERS[form] + dtype.str[1:])

    for line, content in enumerate(iter(partial(stream.readline, lines.LONGEST_HEADER_LINE), b""), start=2):
        words = content.decode("utf-8", "replace").split()
        try:
            match words:
                case ["end_header"] if form:
                    return form, elements, line + 1
                case ["format", name, _] if name in _BYTE_ORDERS:
                    form = name
                case ["element", name, rows] if rows.isdecimal():
                    elements.append(_Element(name, int(rows)))
                case ["property", "list", length, kind, name]:
                    elements[-1].properties.append((name, parse_type(kind), parse_type(length)))
                case ["property", kind, name]:
                    elements[-1].properties.append((name, parse_type(kind), None))
                case [] | ["comment" | "obj_info", *_]:
                    pass
                case _:
                    raise ValueError
        except (ValueError, TypeError, LookupError, SyntaxError):
            raise file.error(f"{' '.join(words)[:60]!r} is not a valid line of a PLY header", line) from None
    raise file.error("is truncated: its header has no end_header")


def open_ply(file: File, key: str | None) -> Reader:
    with file.open() as stream:
        form, elements, line = _read_header(file, stream)
        position = next((index for index, element in enumerate(elements) if element.name == "vertex"), None)
        if position is None:
            raise file.error("has no element named vertex")
        earlier, vertex = elements[:position], elements[position]
        if form == "ascii":
            blocks, dtype = _ascii_blocks(file, stream, line, earlier, vertex)
        else:
            blocks, dtype = _binary_blocks(file, stream, earlier, vertex), vertex.scalars
    head = split_records(np.empty(0, dtype))
    cheap = file.local and form != "ascii" and not vertex.has_lists
    return Reader(head, blocks, names.find(head, "xyz"), cheap=cheap)


def _ascii_blocks(
    file: File, stream: BinaryIO, line: int, earlier: list[_Element], vertex: _Element
) -> tuple[list[Block], np.dtype]:
    start, dtype = stream.tell(), vertex.scalars
    if skipped := lines.declared_spans(file, stream, start, line, sum(element.rows for element in earlier)):
        start, line = skipped[-1].stop, skipped[-1].line + lines.read_text(file, skipped[-1]).count("\n")
    spans = lines.declared_spans(file, stream, start, line, vertex.rows)
    for first in lines.cut_lines(stream, start, line, min(vertex.rows, HEAD_ROWS))[:1]:
        dtype = lines.keeping_digits(dtype, partial(_read_ascii, file, first, vertex))
    return [Block(partial(_read_ascii, file, span, vertex, dtype), span.rows) for span in spans], dtype


def _read_ascii(file: File, span: lines.Span, vertex: _Element, dtype: np.dtype) -> Columns:
    text = lines.read_text(file, span)
    if vertex.has_lists:
        text = "\n".join(_without_lists(content.split(), vertex) for content in text.split("\n"))
    return lines.parse_records(file, text, span.line, dtype)


def _without_lists(cells: list[str], vertex: _Element) -> str:
    position = 0
    for _, _, length in vertex.properties:
        if length is None:
            position += 1
        elif position < len(cells) and cells[position].isdecimal():
            del cells[position : position + 1 + int(cells[position])]
    return " ".join(cells)


def _binary_blocks(file: File, stream: BinaryIO, earlier: list[_Element], vertex: _Element) -> list[Block]:
    for element in earlier:
        if element.has_lists:
            for start, stop in row_ranges(element.rows, 3):
                _walk(file, stream, element, stop - start)
        else:
            stream.seek(element.rows * element.scalars.itemsize, 1)
    if not vertex.has_lists:
        offset = stream.tell()
        file.check_size(stream, offset + vertex.rows * vertex.scalars.itemsize)
        return record_blocks(file, offset, vertex.scalars, vertex.rows)
    blocks = []
    for start, stop in row_ranges(vertex.rows, 3):
        blocks.append(Block(partial(_read_with_lists, file, stream.tell(), vertex, stop - start), stop - start))
        _walk(file, stream, vertex, stop - start)
    return blocks


def _walk(file: File, stream: BinaryIO, element: _Element, rows: int) -> bytearray:
    """Pass over rows whose lists make them differ in size, and return the bytes of their other properties."""
    steps = [
        (dtype.itemsize, None if length is None else struct.Struct(length.str[0].replace("|", "<") + length.char))
        for _, dtype, length in element.properties
    ]
    scalars = bytearray()
    for _ in range(rows):
        for size, length in steps:
            wanted = size if length is None else length.size
            if len(data := stream.read(wanted)) < wanted:
                raise file.error(f"is truncated inside its element {element.name!r}")
            if length is None:
                scalars += data
            else:
                stream.seek(size * length.unpack(data)[0], 1)
    return scalars


def _read_with_lists(file: File, offset: int, vertex: _Element, rows: int) -> Columns:
    with file.open() as stream:
        stream.seek(offset)
        return split_records(np.frombuffer(_walk(file, stream, vertex, rows), vertex.scalars))
