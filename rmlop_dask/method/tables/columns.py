"""The noise of each column. It is taken for equal until the data show otherwise.

Real rows vary in ways of their own, which look like noise that is louder in some columns. To remove those would be
harm. So a column is given more noise than the rest only if the rest predict it, and what they leave is Gaussian.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from .floor import centred, fit_floor, gram, neighbourhoods, noise_floor
from .groups import nearest_rows

_WIDE = 128  # columns, above which smaller neighbourhoods and fewer rounds serve
_ROUNDS = 5  # of regressions, each in the units that the last one found
_USUAL = 0.15  # the quantile of the columns' residuals that stands for the noise which they share
_DIFFERENT = 2.2  # a residual this many times the usual one, or as much less, is not the same noise
_TIGHTER = 0.75  # standardised columns must bring neighbours this much closer, or the table's own units stand
_MIXED = 0.5  # where a greater share of the columns differs, those that agree do so by chance
_FLAT_TOPPED = -0.45  # excess kurtosis under which a residual is a coordinate across the neighbourhood, not noise
_GAUSSIAN = 0.15, 0.3  # the median excess kurtosis that loud columns may have; and more, over the root of their number
_SPIKY = 0.9  # excess kurtosis above which one column's residual is not noise, whatever the others'
_DOUBTED = 4.0  # of a loud residual that is not noise, no more than one part in so many is taken for it
_PREDICTED = 0.1  # the share of its variance that the others must explain, or a column of its own noise never moves
_FEW = 0.25  # the share of the columns that is set aside at a time, for the rest to predict
_ASKED_ROWS, _ASKED_NEIGHBOURS = (1000, 200), 16  # for that prediction; in a wide table, fewer rows
_FINEST = 1e-6  # of the rows' extent: float32 cannot resolve less noise


class ColumnNoise(NamedTuple):
    """The noise of each column; all 0 if none was found. Those not `movable` only serve to find neighbours."""

    noise: np.ndarray
    movable: np.ndarray


class _Residuals(NamedTuple):
    """What the other columns leave of each, among neighbours."""

    size: np.ndarray
    kurtosis: np.ndarray  # excess
    width: float = 0.0  # of the neighbourhoods: the geometric mean over the columns

    @property
    def usual(self) -> float:
        return float(np.quantile(self.size, _USUAL, method="nearest"))

    @property
    def loud(self) -> np.ndarray:
        return self.size > _DIFFERENT * self.usual

    @property
    def quiet(self) -> np.ndarray:
        return self.size < self.usual / _DIFFERENT


def column_noise(sample: np.ndarray) -> ColumnNoise:
    """The noise in each column of a centred sample, whose rows are in random order and whose columns all vary."""
    spread = sample.std(0)
    left = _residuals(sample, np.full(len(spread), np.median(spread)), spread)
    one_unit = True
    if (left.loud | left.quiet).any():
        other = _residuals(sample, _residuals(sample, spread, spread).size, spread)
        one_unit = other.width >= _TIGHTER * left.width
        left = left if one_unit and np.mean(left.loud | left.quiet) <= _MIXED else other
    loud, different = left.loud, left.loud | left.quiet

    movable, asked = ~different, np.flatnonzero(different & (left.kurtosis > _FLAT_TOPPED))
    folds = int(np.ceil(len(asked) / max(int(_FEW * len(spread)), 1)))
    guide = np.divide(sample, left.size, dtype=np.float32) if folds else sample
    for fold in (asked[first::folds] for first in range(folds)):
        movable[fold] = _explained(guide, fold) > _PREDICTED
    gaussian = loud.any() and np.median(left.kurtosis[loud]) < _GAUSSIAN[0] + _GAUSSIAN[1] / loud.sum() ** 0.5
    doubted = left.size / max(_DOUBTED, 2 * np.median(left.size) / left.usual)
    scale = np.where(left.quiet, left.size / _DOUBTED, np.maximum(left.usual, doubted))
    scale[loud & one_unit & (left.size < spread / _DOUBTED)] = left.usual  # such a residual is curvature
    own = movable & (left.quiet | (loud & gaussian & (left.kurtosis < _SPIKY)))
    own |= ~different & (own.mean() > _MIXED)
    scale[own] = left.size[own]
    movable |= scale == left.usual  # whatever else it holds, it has the usual noise

    scaled = sample / scale
    floor = noise_floor(scaled)
    return ColumnNoise(scale * (floor if floor > _FINEST * np.median(np.abs(scaled).max(1)) else 0.0), movable)


def _residuals(sample: np.ndarray, scale: np.ndarray, spread: np.ndarray) -> _Residuals:
    """Neighbours are found in units of `scale`, and the residuals are refined from there."""
    wide = sample.shape[1] > _WIDE
    local = centred(sample, neighbourhoods(np.divide(sample, scale, dtype=np.float32), 32 if wide else 64))
    widths = np.sqrt(np.einsum("gix,gix->x", local, local) / local[..., 0].size) + _FINEST * spread
    for _ in range(1 if wide else _ROUNDS):
        left = _regress(local / scale)
        scale = np.maximum(scale * left.size, _FINEST * spread)
    return _Residuals(scale, left.kurtosis, np.exp(np.log(widths).mean()))


def _regress(local: np.ndarray) -> _Residuals:
    """A ridge regression of each column on the others, in each neighbourhood.

    A residual is measured along the unit vector of its regression's weights, so the others' noise is not counted.
    """
    size, columns = local.shape[1:]
    values, vectors = np.linalg.eigh(gram(local))
    variance = fit_floor(np.median(values, axis=0), size - 1, columns).variance
    ridge = variance * max(size, columns) / 2 + 1e-12 * values[:, -1:] + 1e-150
    left = (ridge / (values + ridge))[:, None]
    if size > columns:
        weights = (vectors * left) @ vectors.mT
        residuals, lengths = local @ weights, (weights**2).sum(1)
    else:
        turned = vectors.mT @ local
        residuals = (vectors * left) @ turned
        lengths = 1 - (((1 + left) / (values + ridge)[:, None]) @ turned**2)[:, 0]
    squares = np.square(residuals, residuals)
    means = np.maximum(squares.mean((0, 1)), 1e-100)
    variances = means / np.maximum(lengths.mean(0), 1e-24)
    # Each regression is fitted to the rows that it is judged on, so only the floor has the right level.
    level = variance / np.median(variances) if columns >= size / 4 and variance else 1.0
    return _Residuals(np.sqrt(level * variances), np.square(squares, squares).mean((0, 1)) / means**2 - 3)


def _explained(rows: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """The squared correlation, beyond chance, of some columns with their means over the others' neighbours."""
    guide, columns = rows * ~np.isin(np.arange(rows.shape[1]), fold), rows.take(fold, axis=1).astype(float)
    asked = guide[: _ASKED_ROWS[guide.shape[1] > _WIDE]]
    near = nearest_rows(guide, asked, min(_ASKED_NEIGHBOURS + 1, len(guide)))[:, 1:]
    sums = reduce(np.add, (columns[each] for each in near.T))
    own, guess = (part - part.mean(0) for part in (columns[: len(near)], sums))
    shared = np.maximum((own * guess).sum(0), 0)
    return shared**2 / np.maximum((own**2).sum(0) * (guess**2).sum(0), 1e-300) - 9 / len(near)
