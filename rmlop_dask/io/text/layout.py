"""Work out how a text table is laid out, from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from rmlop_dask.io.common import flat, names
from rmlop_dask.io.common.files import File

from .lines import MISSING, Dialect

_COMMENTS = ("#", "//")
SCANS = (".xyz", ".pts", ".asc", ".pwn")
"""Formats whose first three columns are the coordinates."""

_JUDGED_LINES = 30  # on which each dialect is tried: more are surer, and slow in a wide table
_WIDEST_SCAN = 12  # More unnamed columns than this are a table, and hold no colours or normals.
_UNIT_SLACK = 0.02  # by which a normal's length may miss 1: two decimals pass, and other columns seldom do
_UNIT_SHARE = 0.9  # of the rows must have such a length; the rest may be the zeros of failed normals

_DIALECTS = [Dialect(delimiter, comma) for comma in (False, True) for delimiter in (";", "\t", "|", ",", None)]
_MEANT_AS_NUMBER = re.compile(r"[-+−]?(\d{1,3}([,.'’\s]\d{3})+([.,]\d+)?|\d*[.,]\d+([eEdD][-+]?\d+)?)")

Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class TextLayout:
    """The data begin at `line`, in rows of `width` cells. `columns` gives each one's position and type.

    `named` says that there was a header, and `count` is the number of rows that a line above them declares.
    """

    dialect: Dialect
    line: int
    width: int
    columns: dict[str, tuple[int, str]]
    named: bool
    count: int | None


def find_layout(file: File, text: str) -> TextLayout:
    """The delimiter and decimal mark are those that find the most numbers. What is above the numbers is preamble."""
    last = "\n".join([line for line in text.splitlines() if re.search(r"\d", line)][-_JUDGED_LINES:])
    dialect = max(_DIALECTS, key=lambda dialect: _score(dialect, last))
    with file.reading():
        rows = list(dialect.rows(text, 1))
    data = [
        (line, cells) for line, cells in rows if _has_number(dialect, cells) and not cells[0].startswith(("# ", "//"))
    ]
    if not data:
        raise file.error("the input is not numeric: it has no rows of numbers" if rows else "the input is empty")
    widths = Counter(len(cells) for _, cells in data if sum(map(bool, cells)) > 1)
    width = widths.most_common(1)[0][0] if widths else len(data[-1][1])
    body = [cells for _, cells in data if len(cells) == width]
    numeric = [_is_numeric(dialect, column) for column in zip(*body, strict=True)]

    first = next(
        index for index, (_, cells) in enumerate(rows) if _is_data(dialect, cells, numeric) or index == len(rows) - 1
    )
    if _is_numbered_header(rows[first][1], body):
        first += 1
    above, body = rows[:first], [cells for _, cells in rows[first:] if len(cells) == width]
    header = _header(file, above, width)
    counts = [int(cells[0]) for _, cells in above[-2:] if is_count(cells)]

    cells_of = list(zip(*body, strict=True)) or [()] * width
    used = [position for position in range(width) if any(cells_of[position]) or (header and header[position])]
    titles = (
        [header[position] for position in used]
        if header
        else _guess_names(file, dialect, [cells_of[at] for at in used])
    )
    columns: dict[str, tuple[int, str]] = {}
    for position, title in zip(used, titles, strict=True):
        if names.plain(title) in ("x", "y", "z") and title in columns:
            raise file.error(f"two columns are named {title!r}")
        axis = names.plain(title) in ("x", "y", "z") or (file.suffix in SCANS and not header and len(columns) < 3)
        kind = "f8" if axis else _type(dialect, title, cells_of[position], numeric[position])
        columns[flat.unused(title or "index", columns)] = position, kind
    return TextLayout(
        dialect, above[-1][0] + 1 if above else 1, width, columns, bool(header), counts[-1] if counts else None
    )


def is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(_COMMENTS) and cells[0].lower() not in MISSING


def is_count(cells: list[str]) -> bool:
    return cells[0].isdecimal() and not any(cells[1:])


def _numbers(dialect: Dialect, cells: list[str] | tuple[str, ...]) -> int:
    return sum(cell.lower() not in MISSING and dialect.number(cell) is not None for cell in cells)


def _has_number(dialect: Dialect, cells: list[str]) -> bool:
    return any(cell.lower() not in MISSING and _looks_numeric(dialect, cell) for cell in cells)


def _looks_numeric(dialect: Dialect, cell: str) -> bool:
    return dialect.number(cell) is not None or bool(_MEANT_AS_NUMBER.fullmatch(cell))


def _score(dialect: Dialect, text: str) -> tuple[bool, int]:
    """How many numbers a dialect finds in rows of one width.

    Blanks and commas may stand inside a number, and would split it in two. So a delimiter that cannot, and that
    leaves two or more numbers in most rows, comes first.
    """
    try:
        rows = [cells for _, cells in dialect.rows(text, 1)]
    except csv.Error:  # With the wrong delimiter, a long line is one cell, and too large a one.
        return False, 0
    decimals = re.compile(r".*,\d+" if dialect.decimal_comma else r".*\.\d+")
    by_width: Counter[int] = Counter()
    split = 0
    for cells in rows:
        others = [cell for cell in cells if dialect.number(cell) is None]
        grouped = [cell for cell in others if _MEANT_AS_NUMBER.fullmatch(cell) and decimals.fullmatch(cell)]
        found = _numbers(dialect, cells) + len(grouped)
        by_width[len(cells)] += found
        split += found > 1 and not any(_numbers(dialect, cell.split()) > 1 for cell in others if cell not in grouped)
    return dialect.delimiter not in (",", None) and 2 * split > len(rows), max(by_width.values(), default=0)


def _is_numeric(dialect: Dialect, cells: tuple[str, ...]) -> bool:
    """Mostly numbers, well written or not: the others are then errors, and do not turn the column into text."""
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(_looks_numeric(dialect, cell) for cell in filled) >= len(filled)


def _is_data(dialect: Dialect, cells: list[str], numeric: list[bool]) -> bool:
    """A damaged first row is data too, so that it is reported and not passed over as a title."""
    if is_comment(cells) and numeric[0]:
        return False
    if len(cells) != len(numeric):
        return _numbers(dialect, cells) >= max(2, len(cells) - 1)
    if is_count(cells) and len(cells) > 1:
        return False
    filled = [cell for cell, wanted in zip(cells, numeric, strict=True) if wanted and cell]
    numbers = sum(_looks_numeric(dialect, cell) for cell in filled)
    return 2 * numbers > len(filled) or (2 * numbers == len(filled) > 0 and all(cells))


def _is_numbered_header(cells: list[str], body: list[list[str]]) -> bool:
    """pandas calls unnamed columns 0, 1, 2, after an empty cell for its index."""
    numbers = cells if cells[0] else cells[1:]
    counting = numbers == [str(index) for index in range(len(numbers))]
    return counting and len(body) > 1 and not all(cell.lstrip("-").isdecimal() for cell in body[1])


def _header(file: File, above: Rows, width: int) -> list[str] | None:
    """The row above the data that names x and y, or else the nearest that has a name for each column."""
    fitting = None
    for line, row in above:
        cells = [unguard(re.sub(r"^(#|//)\s*", "", row[0])), *map(unguard, row[1:])]
        if row[0] in _COMMENTS:
            cells = cells[1:]
        if len(cells) == 1 and width > 1 and names.find(words := re.split(r"[,;\s]+", cells[0]), "xy"):
            cells = words
        while len(cells) > width and not cells[-1]:
            cells.pop()
        axes = names.find(cells, "xy")
        if len(cells) == width - 1 and (axes or (line == above[-1][0] and width > 3 and not is_comment(row))):
            cells = ["", *cells] if file.suffix not in SCANS else cells
        if axes and len(cells) == width:
            return cells
        if axes and line == above[-1][0] and not row[0].startswith("#"):
            raise file.error(f"the header names {len(cells)} columns, and the rows have {width}", line)
        units = len(set(cells)) < len(cells) or cells[-1].startswith(("(", "["))
        if len(cells) == width and sum(map(bool, cells)) >= max(2, width / 2) and not (fitting and units):
            fitting = cells
    return fitting


def unguard(cell: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running text as a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _type(dialect: Dialect, name: str, cells: tuple[str, ...], numeric: bool) -> str:
    values = [dialect.number(cell) for cell in cells]
    padded = any(re.fullmatch(r"0\d+", cell) for cell in cells)
    unknown = not any(cells) and not names.attribute_names([name])
    if not numeric or unknown or (names.is_label(name) and (None in values or padded)):
        return "U"
    return "i8" if all(isinstance(value, int) for value in values) else "f8"


def _guess_names(file: File, dialect: Dialect, cells_of: list[tuple[str, ...]]) -> list[str]:
    """Scanners put intensity, colours and normals after x, y and z. The last two show in their values."""
    titles = [f"column_{position}" for position in range(len(cells_of))]
    stop = len(titles) if len(titles) <= _WIDEST_SCAN else 0
    while stop >= 6:
        triple = np.array([[dialect.number(cell) for cell in cells] for cells in cells_of[stop - 3 : stop]], float)
        triple = triple[:, np.isfinite(triple).all(axis=0)]
        if (
            triple.size
            and "nx" not in titles
            and np.mean(np.abs(np.hypot.reduce(triple) - 1) < _UNIT_SLACK) > _UNIT_SHARE
        ):
            titles[stop - 3 : stop] = "nx", "ny", "nz"
        elif triple.size and "red" not in titles and np.isin(triple, np.arange(256)).all():
            titles[stop - 3 : stop] = names.COLOURS
        else:
            break
        stop -= 3
    if file.suffix == ".pts" and stop == 4:
        titles[3] = "intensity"
    return titles
