"""A table's columns in units of their noise, and back. Counts become Pearson residuals, which have equal noise."""

from typing import NamedTuple

import numpy as np

from .columns import column_noise
from .floor import fit_floor, gram

_RARE = 0.02  # added to each column's mean count, or a lone count would look like a strong signal
_COMMON = 0.05  # the mean count from which a column helps to tell whether the noise is Poisson's
_POISSON = 0.6, 1.2  # a floor within these, against Poisson's noise, is that noise; under them, these are no counts
_TESTED_ROWS = 512, 128  # for that floor, in tables of up to so many columns, and in wider ones
_MOST_RELATED = 256  # columns among which exact relations are sought: among more, a few do no harm
_EXACT = 1e-13  # of the top eigenvalue, which leaves room for float32
_LARGEST = 1e12  # in units of the noise: float32 holds sums of the squares of such values


class Units(NamedTuple):
    """How each column is encoded. Columns whose `noise` is 0 take no part, and so do all if none was found.

    Of counts, `center` and `noise` are those of a row with the mean total, and grow with a row's own total.
    """

    center: np.ndarray
    noise: np.ndarray
    movable: np.ndarray
    whole: np.ndarray  # columns of whole numbers from 0 up, which stay non-negative
    derived: np.ndarray  # the places of columns that are exact sums of others, such as totals; their `noise` is 0
    relations: np.ndarray  # a row for each: the others' shares in it
    counts: bool

    def encode(self, rows: np.ndarray) -> np.ndarray:
        """The columns that have noise: centred, in units of it, in float32."""
        used, sizes = np.flatnonzero(self.noise), self.sizes(rows)[:, None]
        values = rows.take(used, axis=1).astype(float, copy=False)
        values -= sizes * self.center[used] if self.counts else self.center[used]
        values /= self.noise[used]
        if self.counts:
            values /= np.sqrt(sizes)
        return np.clip(values, -_LARGEST, _LARGEST, values).astype(np.float32)

    def moved(self, rows: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """`rows`, after `moves` in the encoded columns. An entry that does not move keeps its bits."""
        values = np.zeros(rows.shape)
        values[:, self.noise > 0] = moves
        values *= self.noise * self.movable
        values *= np.sqrt(self.sizes(rows))[:, None]
        values[:, self.derived] = values @ self.relations.T
        still = values == 0
        values += rows
        if self.whole.any():
            np.maximum(values, np.minimum(rows, 0), out=values, where=self.whole)
        np.copyto(values, rows, where=still)
        return values.astype(rows.dtype, copy=False)

    def sizes(self, rows: np.ndarray) -> np.ndarray:
        """Of counts, each row's total over the mean total. Of any other table, 1."""
        return np.maximum(rows.sum(1, dtype=float), 0.5) / self.center.sum() if self.counts else np.ones(len(rows))

    @property
    def typical(self) -> float:
        """The RMS noise of the columns that have any."""
        return float(np.sqrt(np.sum(self.noise**2) / max(np.count_nonzero(self.noise), 1)))


def fit_units(sample: np.ndarray, noise: float | None = None) -> Units:
    """The units of a table, from some of its rows in random order. `noise` forces one noise on all columns."""
    sample, columns = sample.astype(float, copy=False), sample.shape[1]
    whole, varying = sample.min(0) >= 0, sample.min(0) < sample.max(0)
    for rows in (sample[:8], sample):  # the first few settle most columns
        whole[whole] = (rows[:, whole] % 1 == 0).all(0)
    none = np.zeros(0, np.int64), np.zeros((0, columns))
    units = Units(np.median(sample[:201], axis=0), 1.0 * varying, np.ones(columns, bool), whole, *none, False)
    if noise is not None or varying.sum() < 2:
        return units._replace(noise=(noise or 0.0) * varying)
    scaled = None
    if whole.all():
        means = sample.mean(0)
        counted = Units(means, np.sqrt(means + _RARE) * varying, units.movable, whole, *none, True)
        residuals = counted.encode(sample)
        if (floor := _random_floor(residuals, means[varying])) > _POISSON[0]:
            if floor < _POISSON[1]:
                return counted
            units, scaled = counted, residuals.astype(float)
    if scaled is None:
        derived, relations = _relations(sample, varying)
        varying[derived] = False
        units = units._replace(noise=1.0 * varying, derived=derived, relations=relations)
        scaled = sample.compress(varying, axis=1)
        scaled -= units.center[varying]
    if scaled.shape[1] < 2:
        return units._replace(noise=np.zeros(columns))
    largest = max(scaled.max(), -scaled.min())  # so that no power of a value overflows
    found, movable = column_noise(np.divide(scaled, largest, scaled))
    units.noise[varying] *= found * largest
    units.movable[varying] = movable
    return units


def _relations(sample: np.ndarray, varying: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that others give exactly, and how. Their noise is that of the others, and would pass for signal."""
    places = np.flatnonzero(varying)
    if len(places) > min(_MOST_RELATED, len(sample) / 2):
        return places[:0], np.zeros((0, len(varying)))
    spread = np.ptp(sample[:, places], axis=0)
    scaled = (sample - sample.mean(0))[:, places] / spread
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    null = vectors[:, values < _EXACT * values[-1]].T
    relations = np.zeros((len(null), len(varying)))
    if not len(null):
        return places[:0], relations
    from scipy.linalg import qr

    chosen = qr(null, pivoting=True)[2][: len(null)]  # of a total and its parts, the total
    shares = np.linalg.solve(null[:, chosen], -null)
    shares[:, chosen] = 0
    relations[:, places] = shares * spread[chosen, None] / spread
    return places[chosen].astype(np.int64), relations


def _random_floor(residuals: np.ndarray, means: np.ndarray) -> float:
    """The noise floor of some rows that are not neighbours, since the neighbours of sparse counts are the emptiest."""
    common = means >= min(_COMMON, np.median(means))
    rows = residuals[: _TESTED_ROWS[int(common.sum() > _TESTED_ROWS[1])], common].astype(float)
    values = np.linalg.eigvalsh(gram(rows - rows.mean(0)))
    # A row's total is kept, so one direction has no noise.
    return float(np.sqrt(fit_floor(values[1:], len(rows) - 1, rows.shape[1] - 1).variance))
