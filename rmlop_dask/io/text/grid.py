"""Esri's ASCII grid of heights, which shares the extension .asc with lists of points."""

import re
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.reader import Block, Columns, Reader

from . import lines

_DEFAULT_NO_DATA = -9999
_SINGLE_PRECISION = 1e-6  # the share by which a mark that has been through float32 may differ from the header's
_KEY = re.compile(r"n(cols|rows)|[xy]ll(corner|center)|cellsize|d[xy]|nodata_value")


class _Grid(NamedTuple):
    """Cells run from west to east, and rows from north to south. `west` and `south` are centres of cells."""

    columns: int
    rows: int
    west: float
    south: float
    width: float
    height: float
    no_data: float


def is_grid(start: bytes) -> bool:
    return bool(re.match(rb"(?i)(\xef\xbb\xbf)?\s*n(cols|rows)[ \t]+\d+\s+n(cols|rows)[ \t]+\d", start))


def open_grid(file: File, stream: BinaryIO) -> Reader:
    """A point at the centre of each cell that has a height."""
    grid, start, line = _read_header(file, stream)
    blocks, cells = [], 0
    for span in lines.cut_lines(stream, start, line):
        heights = _heights(file, span, grid)
        if known := int(np.count_nonzero(~np.isnan(heights))):
            blocks.append(Block(partial(_read, file, span, grid, cells), known))
        cells += len(heights)
    if cells != grid.columns * grid.rows:
        state = "truncated" if cells < grid.columns * grid.rows else "too long"
        raise file.error(f"is {state}: its header calls for {grid.columns * grid.rows:,} heights and it has {cells:,}")
    return Reader({axis: np.empty(0) for axis in "xyz"}, blocks, ("x", "y", "z"))


def _read_header(file: File, stream: BinaryIO) -> tuple[_Grid, int, int]:
    header: dict[str, str] = {}
    start = stream.seek(0)
    for line, content in enumerate(stream, start=1):  # noqa: B007
        words = content.decode("utf-8-sig", "replace").lower().replace(",", ".").split()
        if words and not _KEY.fullmatch(words[0]):
            break
        header |= {words[0]: words[-1]} if words else {}
        start += len(content)
    try:
        width, height = (float(header.get(own) or header["cellsize"]) for own in ("dx", "dy"))
        west, south = (
            float(header[f"{axis}llcenter"]) if f"{axis}llcenter" in header else float(header[f"{axis}llcorner"]) + half
            for axis, half in (("x", width / 2), ("y", height / 2))
        )
        no_data = float(header.get("nodata_value", _DEFAULT_NO_DATA))
        return _Grid(int(header["ncols"]), int(header["nrows"]), west, south, width, height, no_data), start, line
    except KeyError as error:
        raise file.error(f"is not a whole Esri grid: its header has no {error.args[0]}") from None
    except ValueError:
        raise file.error("is not a valid Esri grid: a line of its header has no number") from None


def _heights(file: File, span: lines.Span, grid: _Grid) -> np.ndarray:
    """Line ends mean nothing. Writers often give the mark for no data with other digits than the header does."""
    with file.reading():
        heights = np.array(lines.read_text(file, span).replace(",", ".").split(), np.float64)
    return np.where(np.isclose(heights, grid.no_data, rtol=_SINGLE_PRECISION, atol=0), np.nan, heights)


def _read(file: File, span: lines.Span, grid: _Grid, first: int) -> Columns:
    heights = _heights(file, span, grid)
    known = np.flatnonzero(~np.isnan(heights))
    row, column = np.divmod(first + known, grid.columns)
    x, y = grid.west + column * grid.width, grid.south + (grid.rows - 1 - row) * grid.height
    return {"x": x, "y": y, "z": heights[known]}
