"""The vertices of OBJ, OFF and STL files.

Mesh libraries drop or repeat vertices to suit the faces, and pass over a file's end in silence. So these are read
here, each vertex once and in the file's order.
"""

import codecs
import itertools
import os
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import numpy as np

from rmlop_dask.io.common import names
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import Block, Columns, Reader, split_records
from rmlop_dask.io.text import lines

_AXES = ("x", "y", "z")
_WORD = rb"(?:[ \t]*[^\s#]+(?![^\s#]))"
_OBJ_VERTEX, _STL_VERTEX, _OFF_LINE = rb"v(?!\S)", rb"vertex(?!\S)", rb"(?=[^\s#])"
_OFF_HEADER = re.compile(rb"(?i)(?:(ST)?(C)?(N)?(4)?(n)?OFF)?\s*(.*)", re.DOTALL)
_STL_HEADER = 84
_STL_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("extra", "<u2")])


def open_obj(file: File, key: str | None) -> Reader:
    """Colours after the coordinates are read if every vertex has them."""
    with lines.opened(file) as stream:
        spans = list(_spans(stream, 0, 1, _OBJ_VERTEX))
        coloured = all(len(_found(_OBJ_VERTEX + _WORD + b"{6}", _bytes(stream, span))) == span.rows for span in spans)
    if not spans:
        raise file.error("is empty or not an OBJ file: no line begins with 'v'")
    colours = [(name, "f4") for name in names.COLOURS if coloured]
    return _reader(file, spans, _OBJ_VERTEX, np.dtype([*((axis, "f8") for axis in _AXES), *colours]))


def open_off(file: File, key: str | None) -> Reader:
    with lines.opened(file) as stream:
        (textured, coloured, normals), vertices, faces, start, line = _off_header(file, stream)
        spans = list(_spans(stream, start, line, _OFF_LINE, vertices))
        if (found := sum(span.rows for span in _spans(stream, start, line, _OFF_LINE))) < vertices + faces:
            raise file.error(f"is truncated: it ends after {found:,} of {vertices + faces:,} vertices and faces")
        width = len(_found(b"([^\\s#][^#\\n]*)", _bytes(stream, spans[0]))[0].split()) if spans else 0
    fields = [(axis, "f8") for axis in _AXES] + [(f"n{axis}", "f4") for axis in _AXES if normals]
    channels = width - len(fields) - 2 * textured
    if coloured and channels >= len(names.COLOURS):  # A lone value is an index into a map that the file lacks.
        fields += [(name, "f4") for name in (*names.COLOURS, "alpha")[:channels]]
    return _reader(file, spans, _OFF_LINE, np.dtype(fields))


def _off_header(file: File, stream: BinaryIO) -> tuple[list[bool], int, int, int, int]:
    """Whether vertices have ST, C and N; the counts of vertices and faces; and the next byte and line."""
    text = b""
    for line, content in enumerate(iter(partial(stream.readline, lines.LONGEST_HEADER_LINE), b""), start=2):
        text += b" " + content.removeprefix(codecs.BOM_UTF8).partition(b"#")[0]
        header = _OFF_HEADER.fullmatch(text.strip())
        if header is None or not (counts := header[6].split()):
            continue
        if header[4] or header[5] or counts[0].upper() == b"BINARY":
            raise file.error("only OFF as text and in three dimensions is read: save it as PLY or CSV")
        if len(counts) not in (2, 3) or not all(count.isdigit() for count in counts):
            break
        return [bool(header[group]) for group in (1, 2, 3)], int(counts[0]), int(counts[1]), stream.tell(), line
    raise file.error("is empty or not an OFF file: it does not begin with 'OFF' and its counts of vertices and faces")


def open_stl(file: File, key: str | None) -> Reader:
    """One block, since a corner is written again for each of its facets, and those may be anywhere."""
    dtype: type[np.floating]
    with file.open() as raw, lines.opened(file) as stream:
        header, size = raw.read(_STL_HEADER), raw.seek(0, os.SEEK_END)
        facets = int.from_bytes(header[_STL_HEADER - 4 :], "little")
        needed = _STL_HEADER + facets * _STL_FACET.itemsize
        if size == needed or b"\0" in header:  # Many binary files begin with "solid" too.
            file.check_size(raw, needed)
            if size >= needed + _STL_FACET.itemsize and not facets:
                raise file.error("is damaged: its header declares no facets")
            read, dtype = partial(_binary_corners, file, facets), np.float32
        else:
            if not header.removeprefix(codecs.BOM_UTF8).lstrip().lower().startswith(b"solid"):
                raise file.error("is not an STL file: it neither begins with 'solid' nor has the size that it declares")
            spans = list(_spans(stream, 0, 1, _STL_VERTEX))
            stream.seek(max(size - lines.LONGEST_HEADER_LINE, 0))
            if not re.search(rb"(?i)end ?solid[^\n]*\s*\Z", stream.read()):
                raise file.error("is truncated: it does not end with 'endsolid'")
            read, dtype = partial(_text_corners, file, spans), np.float64
            facets = sum(span.rows for span in spans) // 3
    head = {axis: np.empty(0, dtype) for axis in _AXES}
    return Reader(head, [Block(partial(_distinct, read), None)], _AXES, rows=-(-facets // 2), projected=True)


def _binary_corners(file: File, facets: int) -> np.ndarray:
    return file.read_array(_STL_HEADER, _STL_FACET, facets)["corners"].reshape(-1, 3)


def _text_corners(file: File, spans: list[lines.Span]) -> np.ndarray:
    record = np.dtype([("corner", "f8", 3)])
    return np.concatenate([_read(file, span, _STL_VERTEX, record)["corner"] for span in spans])


def _distinct(read: partial[np.ndarray]) -> Columns:
    corners = np.ascontiguousarray(read() + 0)  # Adding makes one zero of two.
    first = np.unique(corners.view(f"V{3 * corners.itemsize}").ravel(), return_index=True)[1]
    return dict(zip(_AXES, corners[np.sort(first)].T, strict=True))


def _reader(file: File, spans: list[lines.Span], opening: bytes, record: np.dtype) -> Reader:
    """Colours are fractions of 1 or, as the first span shows, bytes."""
    channels = [name for name in (*names.COLOURS, "alpha") if name in (record.names or ())]
    if channels:
        first = _read(file, spans[0], opening, record)
        values = np.array([first[name] for name in channels])
        if values.max() > 1 and np.isin(values, np.arange(256)).all():
            record = np.dtype([(name, "u1" if name in channels else record[name]) for name in first])
    blocks = [Block(partial(_read, file, span, opening, record), span.rows) for span in spans]
    return Reader(split_records(np.empty(0, record)), blocks, _AXES)


def _pattern(opening: bytes) -> re.Pattern[bytes]:
    """Lines that begin with `opening`, in any letter case."""
    return re.compile(rb"(?im)^[ \t]*" + opening)


def _found(opening: bytes, data: bytes) -> list[bytes]:
    return _pattern(opening).findall(data)


def _bytes(stream: BinaryIO, span: lines.Span) -> bytes:
    """Not text, since comments and names come in any encoding. Blanks stand in for a BOM, which keeps positions."""
    data = lines.read_bytes(stream, span)
    return data.replace(codecs.BOM_UTF8, b"   ", 1) if data.startswith(codecs.BOM_UTF8) else data


def _spans(stream: BinaryIO, start: int, line: int, opening: bytes, limit: int | None = None) -> Iterator[lines.Span]:
    """The spans that have lines of some kind, with the count of those, up to `limit` in all."""
    for span in lines.cut_lines(stream, start, line):
        data = _bytes(stream, span)
        rows = len(_found(opening, data))
        if limit is not None:
            if 0 < limit <= rows:
                last = next(itertools.islice(_pattern(opening + b".*").finditer(data), limit - 1, None))
                span = span._replace(stop=span.start + last.end())
            rows = min(rows, limit)
            limit -= rows
        if rows:
            yield span._replace(rows=rows)


def _read(file: File, span: lines.Span, opening: bytes, record: np.dtype) -> Columns:
    """The first values of each line of some kind. Other lines become empty, so that an error has the right number."""
    width = sum(max(record[name].shape, default=1) for name in record.names or ())
    with file.open() as stream:
        data = _bytes(stream, span)
    kept = re.findall(rb"(?im)^(?:[ \t]*%b(%b{0,%d}))?.*" % (opening, _WORD, width), data)
    columns = lines.parse_records(file, b"\n".join(kept).decode("latin-1").replace(",", "."), span.line, record)
    if len(next(iter(columns.values()))) != span.rows:
        raise file.error("is truncated or damaged: a vertex has no coordinates")
    return columns
