"""Rows that hold no measurement, and coordinates that float32 has ruined, as the survey's sample shows them.

Each test needs several signs together, since a row that is wrongly taken for a placeholder is lost to the result.
"""

from typing import NamedTuple

import numpy as np

from rmlop_dask.errors import InputError

# What rasters, loggers and tables write for "no data". The positive ones are also ordinary counts, and the top of a
# sensor's range, so they are believed only of a height.
_NEGATIVE_MARKS = (-999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -32767, -32768, -(2**31))
_POSITIVE_MARKS = (9999, 99999, 999999, 32767, 65535, 2**31)
_MARK_DIGITS = 2e-7  # A mark may have passed through float32.
_HUGE = 1e20  # From here on any value may be a mark: netCDF, Surfer and GDAL each have their own.
_HUGE_GAP = 1e6  # times the column's other values, so that data in tiny units are safe
_MOST_HUGE_MARKS = 3  # in one column; more such values are data
_LEAST_GAP = 0.5  # from a mark to the other values, in their range: less would take the edge of a coarse grid
_FEWEST_LEVELS = 10  # of other heights, before a positive mark is more than the top one of a few planes

# A scanner's invalid returns lie in a shapeless speck at its origin, far inside its least range.
_SPECK_RADIUS = 0.01  # at most, in the input's units: a centimetre, if they are metres
_SPECK_GAP = 30  # the distance to the nearest other row, in the speck's radius, at least
_FEWEST_ROWS = 50  # in the speck and outside it, in the sample: fewer show no shape, and displace nothing
_SHAPELESS = 2.5  # the speck's dimension, at least: a small object at the origin has a surface

# Where float32's step is beyond the reach of a row's neighbours, the rows lie in stripes.
_STRIPES_HARM, _STRIPES_RUIN = 1, 4  # that step in that reach, for a warning and for a refusal
_NEIGHBOURS = 8
_PROBES = 500  # rows whose neighbours are found: more are steadier, and slower


class Placeholders(NamedTuple):
    """Rows with a mark for "no data" in a column, and those within `speck` of the origin."""

    marks: tuple[tuple[int, float], ...] = ()
    speck: float = 0.0

    def among(self, points: np.ndarray) -> np.ndarray:
        """Which rows are placeholders."""
        found = (np.abs(points) < self.speck).all(axis=1) if self.speck else np.zeros(len(points), bool)
        for column, value in self.marks:
            found |= points[:, column] == value
        return found

    def describe(self, columns: tuple[str, ...]) -> str:
        """What such rows have, for a message."""
        marks = [f"the no-data value {value:g} in {columns[column]}" for column, value in self.marks]
        return " or ".join(
            marks[:3] + ["the like"] * (len(marks) > 3) + ["invalid returns at the origin"] * bool(self.speck)
        )


def extremes(points: np.ndarray) -> np.ndarray:
    """The least and the greatest value of each column, of finite rows; with no rows, none."""
    if not len(points):
        return points
    if points.shape[1] > 3:
        return np.array([points.min(axis=0), points.max(axis=0)])
    return np.array([[column.min(), column.max()] for column in points.T]).T  # NumPy is slow across narrow rows.


def more_placeholders(known: Placeholders, sample: np.ndarray, bounds: np.ndarray) -> Placeholders:
    """Those known, and any that the other rows show. A mark is one of their `bounds`, however rare it is."""
    ends = bounds.astype(np.float64)
    marks = [
        (int(column), float(ends[end, column]))
        for end, column in zip(*np.nonzero(_may_be_mark(ends)), strict=True)
        if _is_mark(ends[end, column], sample[:, column].astype(np.float64), sample.shape[1] == 3 and column == 2)
    ]
    if marks:
        return known._replace(marks=(*known.marks, *marks))
    return known._replace(speck=known.speck or _speck(sample))


def _may_be_mark(values: np.ndarray) -> np.ndarray:
    marks = np.array([*_NEGATIVE_MARKS, *_POSITIVE_MARKS])
    return (np.abs(values[..., None] - marks) <= _MARK_DIGITS * np.abs(marks)).any(axis=-1) | _is_huge(values)


def _is_huge(values: np.ndarray) -> np.ndarray:
    return np.abs(values) >= _HUGE * (1 - _MARK_DIGITS)


def _is_mark(value: float, column: np.ndarray, is_height: bool) -> bool:
    others = column[~_may_be_mark(column)]
    if not len(others):
        return False
    low, high = others.min(), others.max()
    if _is_huge(np.array(value)):
        few = len(np.unique(column[_is_huge(column)])) <= _MOST_HUGE_MARKS
        return few and abs(value) > _HUGE_GAP * max(-low, high)
    if value < 0:
        return low - value > _LEAST_GAP * (high - low)
    return is_height and value - high > _LEAST_GAP * (high - low) and len(np.unique(others)) >= _FEWEST_LEVELS


def _speck(sample: np.ndarray) -> float:
    """A radius that holds a pile of invalid returns and nothing else, or 0."""
    if sample.shape[1] != 3:
        return 0.0
    away = np.abs(sample).max(axis=1)
    inside = away < _SPECK_RADIUS
    if min(np.count_nonzero(inside), np.count_nonzero(~inside)) < _FEWEST_ROWS:
        return 0.0
    speck, radius = sample[inside][:_PROBES].astype(np.float64), float(away[inside].max())
    centred = np.linalg.norm(speck.mean(axis=0)) < np.linalg.norm(speck.std(axis=0))
    if away[~inside].min() < _SPECK_GAP * radius or not centred:
        return 0.0
    distances = _nearest(speck / radius)
    spread = np.log(distances[:, -1:] / distances[:, :-1]).mean()  # its inverse is Levina and Bickel's dimension
    return radius * _SPECK_GAP**0.5 if spread * _SHAPELESS < 1 else 0.0


def check_precision(sample: np.ndarray, rows: float, columns: tuple[str, ...]) -> str | None:
    """Refuse float32 coordinates that are rounded into stripes, and return a warning for those that nearly are."""
    if sample.dtype != np.float32 or sample.shape[1] > 3 or len(sample) <= _NEIGHBOURS:
        return None
    low, high = extremes(sample).astype(np.float64)
    nearest_zero = np.abs(np.clip(0, low, high)).astype(np.float32)
    steps = np.where(high > low, np.spacing(nearest_zero), 0)
    column = int(steps.argmax())
    if not steps[column] or steps[column] * rows < (high - low).max():  # finer even than rows along a line
        return None
    reach = np.median(_nearest(sample - low)[:, -1]) * (len(sample) / rows) ** 0.5
    if steps[column] <= _STRIPES_HARM * reach:
        return None
    cause = (
        f"float32 has rounded {columns[column]} to steps of {steps[column]:g}, and neighbours are within {reach:.2g}, "
        "so the points lie in stripes: export them again as float64 or LAS, or less an offset"
    )
    if steps[column] > _STRIPES_RUIN * reach:
        raise InputError(f"{cause} (to take them as they are, convert them to float64)")
    return cause


def _nearest(points: np.ndarray) -> np.ndarray:
    """The distances from the first rows, which are distinct, to their nearest neighbours."""
    from scipy.spatial import KDTree

    return KDTree(points).query(points[:_PROBES], _NEIGHBOURS + 1)[0][:, 1:]
