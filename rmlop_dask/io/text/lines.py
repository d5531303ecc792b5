"""Rows of text, in blocks: the body of a text table, an ASCII PLY or an ASCII PCD."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from rmlop_dask.io.common import names, table
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import Columns, split_records

MISSING = frozenset(["", "na", "n/a", "nan", "null", "none", "#n/a", "#div/0!", "#value!", "#num!", "#ref!"])

LONGEST_HEADER_LINE = 1 << 16
"""In bytes, so that a foreign file with no line end is not read whole."""

_BYTES_A_VALUE = 4  # Most numbers are longer, so a block of text has fewer values: parsing needs much more memory.
_MOST_LINES_IN_A_CELL = 100  # A quote that stays open for longer is taken for a character.
_MAP_COORDINATE = 1e5  # From here on, float32 rounds to a centimetre or worse.
_BEYOND_MAPS = 1e9  # A larger value is a mark for no data, whose digits mean nothing.


class Span(NamedTuple):
    """Whole lines of a file: their bytes, the number of the first, and how many are not empty."""

    start: int
    stop: int
    line: int
    rows: int


class _FromCarriageReturns(io.RawIOBase):
    """A file whose lines end in CR alone, as if they ended in LF. No position changes."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        data = self.stream.read(len(buffer)).replace(b"\r", b"\n")
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def opened(file: File) -> Iterator[BinaryIO]:
    """A file of text, to be cut at LF. Excel for the Mac and old programs end their lines in CR."""
    with file.open() as stream:
        first = stream.readline(LONGEST_HEADER_LINE)
        stream.seek(0)
        yield io.BufferedReader(_FromCarriageReturns(stream)) if b"\r" in first[:-1] and b"\n" not in first else stream


def cut_lines(stream: BinaryIO, start: int, line: int, limit: int | None = None, quoted: bool = False) -> list[Span]:
    """Cut a file into spans, from `start` to its end or until `limit` rows. A `quoted` cell may hold line ends."""
    spans = []
    stream.seek(start)
    while limit != 0 and (data := stream.read(_BYTES_A_VALUE * table.BLOCK_VALUES)):
        data += stream.readline()
        if quoted and data.count(b'"') % 2:
            data += _until_quote_closes(stream)
        codes = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
        ends = np.flatnonzero(codes == ord("\n")) + 1
        starts = np.concatenate([[0], ends[:-1]])
        filled = np.flatnonzero(np.maximum.reduceat(codes, starts) > ord(" "))
        size, count = len(data), len(ends)
        if limit is not None:
            if len(filled) >= limit:
                filled = filled[:limit]
                size, count = min(size, int(ends[filled[-1]])), int(filled[-1]) + 1
            limit -= len(filled)
        spans.append(Span(start, start + size, line, len(filled)))
        start, line = start + size, line + count
    return spans


def _until_quote_closes(stream: BinaryIO) -> bytes:
    """The next few lines, if one of them closes a quote; otherwise the quote was a character such as an inch mark."""
    position, lines = stream.tell(), []
    for _ in range(_MOST_LINES_IN_A_CELL):
        lines.append(stream.readline())
        if lines[-1].count(b'"') % 2:
            return b"".join(lines)
    stream.seek(position)
    return b""


def declared_spans(file: File, stream: BinaryIO, start: int, line: int, rows: int) -> list[Span]:
    """The spans of the `rows` lines that a header has promised."""
    spans = cut_lines(stream, start, line, rows)
    if (found := sum(span.rows for span in spans)) < rows:
        raise file.error(f"the file is truncated: it ends after {found:,} of {rows:,} rows", line + found)
    return spans


def read_bytes(stream: BinaryIO, span: Span) -> bytes:
    """A span, with LF for CR if that alone ends its lines."""
    stream.seek(span.start)
    data = stream.read(span.stop - span.start)
    return data if b"\n" in data else data.replace(b"\r", b"\n")


def read_text(file: File, span: Span) -> str:
    with file.open() as stream:
        data = read_bytes(stream, span)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = span.line + data.count(b"\n", 0, error.start)
        raise file.error("this is not UTF-8 text: save the file as UTF-8", line) from None


@dataclass(frozen=True)
class Dialect:
    """How cells are written. A `delimiter` of None is any run of blanks."""

    delimiter: str | None = None
    decimal_comma: bool = False

    def rows(self, text: str, line: int) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with the number of its line."""
        lines: Iterable[str] = io.StringIO(text, newline=None)
        if self.delimiter is None:
            lines = (" ".join(content.split()) for content in lines)
        reader = csv.reader(lines, delimiter=self.delimiter or " ", skipinitialspace=True)
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line + reader.line_num - 1, cells

    def number(self, cell: str) -> int | float | None:
        """A cell's value: NaN if it is missing, and None if it is no number."""
        if cell.lower() in MISSING:
            return np.nan
        if "_" in cell or (self.decimal_comma and "." in cell):
            return None
        cell = cell.replace("−", "-")
        try:
            return (
                int(cell)
                if cell.lstrip("+-").isdecimal()
                else float(cell.replace(",", ".") if self.decimal_comma else cell)
            )
        except ValueError:
            return None

    def parse_quickly(self, text: str, dtype: np.dtype) -> Columns | None:
        """Rows that hold nothing but numbers of the expected types. Anything else gives None."""
        if not text or text.isspace() or (self.decimal_comma and "." in text):
            return None
        lines = io.StringIO(text.replace(",", ".") if self.decimal_comma else text, newline=None)
        try:
            return split_records(np.loadtxt(lines, dtype, comments=None, delimiter=self.delimiter, ndmin=1))
        except ValueError:
            return None


def parse_records(file: File, text: str, line: int, dtype: np.dtype) -> Columns:
    """Rows of numbers between blanks, whose types a header has declared."""
    dialect = Dialect()
    if (columns := dialect.parse_quickly(text, dtype)) is not None:
        return columns
    types = [dtype[name].base for name in dtype.names or () for _ in range(max(dtype[name].shape, default=1))]
    rows = []
    for number, cells in dialect.rows(text, line):
        if len(cells) != len(types):
            raise file.error(f"expected {len(types)} values and found {len(cells)}", number)
        values = [dialect.number(cell) for cell in cells]
        for cell, value, kind in zip(cells, values, types, strict=True):
            if value is None or (
                kind.kind != "f" and not (value % 1 == 0 and np.iinfo(kind).min <= value <= np.iinfo(kind).max)
            ):
                raise file.error(f"{cell[:40]!r} is not a number of type {kind.name}", number)
        rows.append(tuple(values))
    return split_records(np.array(rows, [("", kind) for kind in types]).view(dtype))


def keeping_digits(dtype: np.dtype, read: Callable[[np.dtype], Columns]) -> np.dtype:
    """A declared record, with float64 coordinates if its text has map coordinates that float32 would round.

    `read` gives some of the rows as records of any type.
    """
    axes = [name for name in names.find(dtype.names or (), "xyz") or () if dtype[name] == np.float32]
    wide = np.dtype([(name, "f8" if name in axes else dtype[name]) for name in dtype.names or ()])
    rows = read(wide) if axes else {}
    mapped = [rows[name][(abs(rows[name]) > _MAP_COORDINATE) & (abs(rows[name]) < _BEYOND_MAPS)] for name in axes]
    return wide if any(np.any(values != values.astype(np.float32)) for values in mapped) else dtype


def read_records(file: File, span: Span, dtype: np.dtype) -> Columns:
    return parse_records(file, read_text(file, span), span.line, dtype)
