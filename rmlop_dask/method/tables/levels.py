"""Smoothing a chunk: the rows shrunk in neighbourhoods of several sizes, and those levels weighed by their risk."""

from typing import NamedTuple

import numpy as np

from .floor import centred, gram, neighbourhoods
from .groups import cover
from .loudness import STRAY, row_noise
from .shrink import Level, shrink

_SIZES = (2048, 512, 128, 32, 8)  # rows in a group; each level's neighbours are found in the result of the one before
_BENT_SIZES, _MOST_BEND = (
    (64, 256, 1024),
    3,
)  # levels of quadrics join them where the rows have up to this many dimensions
_TANGENT = 0.25  # among a third of the first, a direction with this share of the widest one's variance is a dimension
# Columns, above which groups of more rows than that, and quadrics, would take most of the time, and add little.
_WIDE = 256
_PROBE = 75.0  # over the root of the number of entries: the noise added to see how closely a level follows noise
_HARMLESS_PROBE, _LOUDEST_PROBE = 0.11, 0.5  # the first adds 0.6% to the noise
_SMALL = 1 << 18  # fewer entries need a louder probe, and their levels are made again without it
_EVENNESS = 0.03  # the pull towards equal weights, as a share of the least risk: the noise is only an estimate
_LONGEST_MOVE = 3.0  # standard deviations by which a row's squared move may pass the squared length of its noise
_FEWEST_ROWS = 8


class Smoothed(NamedTuple):
    """How a chunk's rows are to move, in units of the noise."""

    moves: np.ndarray
    outlier: np.ndarray
    rank: np.ndarray  # the directions that were kept round each row
    error: np.ndarray  # the expected length of what is left of a row's noise


def smooth_rows(rows: np.ndarray, rng: np.random.Generator, by_row: bool = True, strays: bool = True) -> Smoothed:
    """Smooth centred float32 rows, in random order, whose usual noise is 1 in every column.

    With `by_row`, some rows may have another noise; with `strays`, the loudest of them are outliers, and stay.
    """
    count, columns = rows.shape
    if count < _FEWEST_ROWS or columns < 2:
        return Smoothed(np.zeros_like(rows), np.zeros(count, bool), np.zeros(count), np.full(count, np.nan))
    loudness = row_noise(rows) if by_row else np.ones(count, np.float32)
    small = rows.size < _SMALL
    strength = np.float32(min(_PROBE / rows.size**0.5, _LOUDEST_PROBE if small else _HARMLESS_PROBE))
    probe, louder = rng.standard_normal(rows.shape, np.float32), np.hypot(np.float32(1), strength)
    shaken = (rows + strength * loudness[:, None] * probe) / louder
    levels, bend = _levels(shaken, loudness)
    weights = _weights(levels, shaken, loudness, probe, strength / louder)
    if small:
        levels, louder = _levels(rows, loudness, bend)[0], np.float32(1)
    mixed = Level._make(sum(map(np.multiply, weights, parts)) for parts in zip(*levels, strict=True))

    outlier = (loudness > STRAY) & strays
    moves = within_noise((mixed.rows * louder - rows) / loudness[:, None], 0, 1) * (loudness * ~outlier)[:, None]
    return Smoothed(moves, outlier, mixed.rank, np.where(outlier, np.nan, np.sqrt(mixed.variance)))


def _levels(rows: np.ndarray, loudness: np.ndarray, bend: int | None = None) -> tuple[list[Level], int]:
    """The levels, and the dimension of the quadrics among them, or 0."""
    sizes = [size for size in _SIZES if 2 * size <= len(rows) and (size <= _WIDE or rows.shape[1] <= _WIDE)]
    levels, guide = [], rows
    for size in (len(rows), *sizes):
        levels.append(shrink(rows, loudness, cover(guide, size), guide))
        guide = levels[-1].rows
    if len(rows) < 2 * _BENT_SIZES[0] or rows.shape[1] > _WIDE:
        return levels, 0
    guide = (levels[-2].rows + levels[-3].rows) / 2
    if bend is None:
        values = np.linalg.eigvalsh(gram(centred(guide, neighbourhoods(guide, _BENT_SIZES[0] // 3))))
        bend = int(np.median(np.sum(values > _TANGENT * values[:, -1:], axis=1)))
        bend *= bend <= min(_MOST_BEND, rows.shape[1] - 1)
    for size in (size for size in _BENT_SIZES if bend and 2 * size <= len(rows)):
        levels.append(shrink(rows, loudness, cover(guide, size), guide, bend))
        guide = levels[-1].rows
    return levels, bend


def _weights(
    levels: list[Level], rows: np.ndarray, loudness: np.ndarray, probe: np.ndarray, strength: np.float32
) -> np.ndarray:
    """The mixture of levels with the least risk, by Stein's estimate.

    That needs to know how closely each level follows the noise, also through its choice of neighbours. So a known
    part of the noise in `rows` is `probe`, and the levels' correlation with it tells.
    """
    from scipy.optimize import nnls

    moves = np.empty((len(levels), *rows.shape), np.float32)
    for level, move in zip(levels, moves, strict=True):
        np.divide(np.subtract(level.rows, rows, move), loudness[:, None], move)
    moves = moves.reshape(len(levels), -1)
    following = 1 + (moves @ probe.ravel()).astype(float) / (strength * probe.size)
    risks = (moves @ moves.T).astype(float) / probe.size + following + following[:, None] - 1
    risks += _EVENNESS * max(risks.diagonal().min(), 0.02) * np.eye(len(levels))
    # The weights add up to 1, so a constant changes nothing. A large one, and rounding's excess taken off, make the
    # matrix positive definite, and the problem one of non-negative least squares.
    values, vectors = np.linalg.eigh(risks + 1e4 * max(np.abs(risks).max(), 1.0))
    roots = np.sqrt(np.maximum(values, 1e-4))
    weights = nnls(roots[:, None] * vectors.T, vectors.sum(0) / roots)[0]
    return (weights / weights.sum()).astype(np.float32)


def within_noise(moves: np.ndarray, *axes: int) -> np.ndarray:
    """A column (axis 0) or a row (1) that would move by more than its noise is losing signal: shorten its move."""
    for axis in axes:
        squares, allowed = np.mean(moves**2, axis, keepdims=True), 1 + _LONGEST_MOVE * (2 / moves.shape[axis]) ** 0.5
        moves *= allowed / np.maximum(squares, allowed)
    return moves
