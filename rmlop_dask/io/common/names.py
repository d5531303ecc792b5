"""What columns' names say about them."""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from .table import Kind

NORMAL = "normal"
"""The attribute that three columns of normals become."""

COLOURS = ("red", "green", "blue")

_MOST_CODES = 64  # Whole floats with no more values than this are labels; more would take in rounded measurements.
_FEWEST_COUNTED = 4  # rows of 0, 1, 2 and so on before a column is an index: fewer do that by chance
_FEWEST_REPEATS = 10  # rows for each of those values, on average, before their being few means anything

_NORMAL_PATTERNS = ("n{}", "normal{}", "normals{}", "norm{}", "{}normal")
_INDEX = re.compile(r"|unnamed\d*|index|indexlevel\d+|idx|row|rows|rowid|rownames|rownumber|no|nr|fid|objectid|pointid")
_MEASUREMENT = re.compile(
    r"(diffuse)?(red|green|blue)|[rgb]f?|alpha|nir|infrared|gr[ae]y|(rgba?|colou?rs?)\d?|intensit(y|ies)|reflectance"
    r"|reflectivity|amplitude|confidence|quality|curvature|uncertainty|scanangle(rank)?|time|timestamp|datetime"
)
_LABEL = re.compile(
    r"class(es|ification)?|labels?|ids?|cluster|category|segment|instance|ring|hole|gpstime|returnnumber"
    r"|numberofreturns|scandirectionflag|edgeofflightline|synthetic|keypoint|withheld|overlap|userdata|pointsourceid"
    r"|scan(ner)?channel"
)
_LABEL_WORD = re.compile(r".*[ _.-](id|label|class)|.*[a-z](Id|ID|Label|Class)", re.ASCII)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name in lower case, without its punctuation, a unit in brackets or CloudCompare's `scalar_`."""
    name = re.sub(r"^scalar_|(?<=.)[(\[].*[)\]]\s*$", "", name.lower())
    return re.sub(r"[\W_]", "", name)


def find(names: Iterable[str], wanted: Iterable[str]) -> tuple[str, ...] | None:
    """The columns whose plain names are `wanted`, if each is there."""
    known = {plain(name): name for name in sorted(names, key=len, reverse=True)}
    found = tuple(known.get(name) for name in wanted)
    return None if None in found else tuple(map(str, found))


def find_normals(names: Iterable[str]) -> tuple[str, ...] | None:
    names = list(names)
    triples = (find(names, map(pattern.format, "xyz")) for pattern in _NORMAL_PATTERNS)
    return next(filter(None, triples), None)


def coordinate_names(count: int) -> tuple[str, ...]:
    """Names for coordinates that came with none."""
    return ("x", "y", "z")[:count] if count <= 3 else _numbered_coordinates(count)


@lru_cache(maxsize=16)
def _numbered_coordinates(count: int) -> tuple[str, ...]:
    return tuple(f"coord_{index}" for index in range(count))


def is_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(plain(name)) or _LABEL_WORD.fullmatch(name))


def attribute_names(names: Iterable[str]) -> set[str]:
    """The columns that are a row index or a known attribute. A lone r, g or b is not a colour."""
    names = list(names)
    coloured = find(names, "rgb") is not None
    known = {name for name in names if is_label(name) or _INDEX.fullmatch(plain(name))}
    measured = {name for name in names if _MEASUREMENT.fullmatch(plain(name)) and (coloured or len(plain(name)) > 1)}
    return known | measured | set(find_normals(names) or ())


def counts_rows(values: np.ndarray) -> bool:
    """Whether a column is 0, 1, 2 and so on, or the same from 1."""
    return (
        values.ndim == 1
        and len(values) >= _FEWEST_COUNTED
        and values[0] in (0, 1)
        and bool(np.all(values[1:] == values[:-1] + 1))
    )


def kind_of(name: str, values: np.ndarray) -> Kind:
    """How an attribute is carried, unless the format or the user says otherwise."""
    if values.dtype.kind in "Ub" or is_label(name):
        return "label"
    if values.dtype.kind == "f" and values.shape[1:] == (3,) and plain(name) in (NORMAL, "normals"):
        return "direction"
    if plain(name) in ("rgb", "rgba") and values.ndim == 1:
        return "label"  # Channels packed into one number would bleed into each other.
    if values.dtype.kind in "Mm" or _MEASUREMENT.fullmatch(plain(name)):
        return "measurement"
    return "measurement" if values.dtype.kind == "f" and not _are_codes(values) else "label"


def integer_kinds(names: Iterable[str]) -> dict[str, Kind]:
    """The kinds of columns of integers, which gaps may have turned into floats."""
    return {name: kind_of(name, np.empty(0, int)) for name in names}


def _are_codes(values: np.ndarray) -> bool:
    """Whether floats are a few whole numbers, each many times over, as CloudCompare and NumPy save labels."""
    if values.ndim > 1:
        return False
    known = values[np.isfinite(values)]
    codes = np.unique(known)
    return 0 < len(codes) <= min(_MOST_CODES, len(known) / _FEWEST_REPEATS) and bool(np.all(codes == np.rint(codes)))
