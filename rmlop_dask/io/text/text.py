"""Text tables: .csv, .tsv, .txt, .xyz, .pts, .asc and .pwn."""

import csv
import io
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np

from rmlop_dask.io.common import flat, names
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import Block, Columns, Reader, spread
from rmlop_dask.io.common.table import Kind, Schema, Table

from . import lines
from .grid import is_grid, open_grid
from .layout import SCANS, TextLayout, find_layout, is_comment, is_count, unguard

_HEAD_BYTES = 1 << 15  # from which the layout is found: more pass a longer preamble, and are slower to open
_HEAD_LINES = 20  # beyond those bytes, so that a wide table shows some rows too
_WRITE_ROWS = 1 << 14  # formatted at once: Python's objects for more would cost memory and gain no time


def open_text(file: File, key: str | None) -> Reader:
    with lines.opened(file) as stream:
        sample = stream.read(_HEAD_BYTES) + b"".join(stream.readline() for _ in range(_HEAD_LINES))
        if b"\0" in sample:
            raise file.error("this is not UTF-8 text: save the file as UTF-8", 1)
        if is_grid(sample):
            return open_grid(file, stream)
        layout = find_layout(file, lines.read_text(file, lines.Span(0, len(sample), 1, 0)))
        start = sum(map(len, sample.splitlines(keepends=True)[: layout.line - 1]))
        spans = lines.cut_lines(stream, start, layout.line, quoted=True)
        if file.suffix == ".pwn" and layout.width == 3 and layout.count == sum(span.rows for span in spans) / 2:
            spans = lines.cut_lines(stream, start, layout.line, layout.count)  # The second half is the normals.
    if not spans:
        return Reader({}, [])

    first = _read(file, spans[0], layout)
    layout = _widened(layout, first)
    kinds: dict[str, Kind] = {}  # of columns whose first fraction comes after the head
    for span in spans[1:]:
        if whole := [name for name, (_, kind) in layout.columns.items() if kind == "i8"]:
            block = _read(file, span, layout)
            kinds |= {
                name: names.kind_of(name, block[name]) for name in whole if np.any(np.floor(block[name]) < block[name])
            }
            layout = _widened(layout, block)
    rows = len(next(iter(first.values()))) + sum(span.rows for span in spans[1:])
    if layout.count and rows < layout.count and file.suffix not in (".csv", ".tsv"):
        cause = f"the file is truncated: it ends after {rows:,} of the {layout.count:,} rows that its count line gives"
        raise file.error(cause, layout.line + rows)

    head = {name: spread(first[name]).astype(kind) for name, (_, kind) in layout.columns.items()}
    index = tuple(name for name in list(head)[:1] if len(head) > 3 and names.counts_rows(first[name]))
    coordinates = None
    if file.suffix in SCANS and not names.find(head, "xyz"):
        coordinates = tuple(head)[:3]
    blocks = [Block(partial(_read, file, span, layout), None) for span in spans]
    return Reader(head, blocks, coordinates, kinds, named=layout.named, rows=rows, index=index)


def _widened(layout: TextLayout, block: Columns) -> TextLayout:
    """A column is of integers only if it is so in every block."""
    columns = {
        name: (at, "f8" if block[name].dtype.kind == "f" else kind) for name, (at, kind) in layout.columns.items()
    }
    return replace(layout, columns=columns)


def _read(file: File, span: lines.Span, layout: TextLayout) -> Columns:
    text = lines.read_text(file, span)
    types = [(name, kind) for name, (_, kind) in layout.columns.items() if kind != "U"]
    if len(types) == layout.width and (columns := layout.dialect.parse_quickly(text, np.dtype(types))) is not None:
        return columns

    needed = max(position for position, _ in layout.columns.values()) + 1
    unnamed = sorted(set(range(needed)) - {position for position, _ in layout.columns.values()})
    commented = next(iter(layout.columns.values()))[1] != "U"
    several_scans = file.suffix == ".pts" and text.endswith("\n")
    rows = []
    with file.reading():
        for line, cells in layout.dialect.rows(text, span.line):
            if (commented and is_comment(cells)) or (several_scans and is_count(cells)):
                continue
            if len(cells) < needed or any(cells[needed:]) or any(cells[position] for position in unnamed):
                found = len(cells) if len(cells) < needed else sum(map(bool, cells))
                raise file.error(f"expected {len(types) if unnamed else needed} values and found {found}", line)
            rows.append((line, cells))
    return {name: _column(file, layout, name, rows) for name in layout.columns}


def _column(file: File, layout: TextLayout, name: str, rows: list[tuple[int, list[str]]]) -> np.ndarray:
    position, kind = layout.columns[name]
    if kind == "U":
        return np.array([unguard(cells[position]) for _, cells in rows], dtype=str)
    values = [layout.dialect.number(cells[position]) for _, cells in rows]
    if None in values:
        line, cells = rows[values.index(None)]
        where = f"column {name!r}" if layout.named else f"cell {position + 1}"
        raise file.error(f"{cells[position][:40]!r} in {where} is not a plain number", line)
    whole = kind == "i8" and all(isinstance(value, int) and abs(value) < 2**63 for value in values)
    return np.array(values, dtype=np.int64 if whole else np.float64)


def _guard(word: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{word}" if word.startswith(("\t", "\r")) or word.lstrip().startswith(("=", "+", "-", "@")) else word


def _cells(values: np.ndarray) -> list[object]:
    if values.dtype.kind == "U":
        return [_guard(word) for word in values.tolist()]
    if values.dtype.kind == "b":
        return values.astype(np.uint8).tolist()
    return (values if values.dtype == np.float64 or values.dtype.kind in "iu" else values.astype(str)).tolist()


def write_csv(stream: BinaryIO, schema: Schema, rows: int, tables: Iterable[Table]) -> None:
    """Each number has the fewest digits that read back to the same value."""
    for index, table in enumerate(tables):
        columns = flat.flatten(Table(table.points.astype(np.float64), table.attributes), schema, schema.columns)
        for start in range(0, max(len(table.points), 1), _WRITE_ROWS):
            text = io.StringIO()
            writer = csv.writer(text)
            if index == start == 0:
                writer.writerow(map(_guard, columns))
            writer.writerows(
                zip(*(_cells(values[start : start + _WRITE_ROWS]) for values in columns.values()), strict=True)
            )
            stream.write(text.getvalue().encode())
