"""The random sketch (Remark 2.1), and the directions that hold only noise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np

MAX_SKETCH = 32
_PLAIN = 8  # up to this many columns, the rows are their own sketch
_MAX_RANK = 256
_KEPT_VARIANCE = 0.997
_TILE = 192
_CACHED_VALUES, _SLAB_VALUES = 1 << 16, 1 << 21

Slabs = Callable[[], Iterator[np.ndarray]]
"""Goes through the centred rows of a sample, which as a whole would take twice its room or more."""


@dataclass(frozen=True)
class Sketch:
    """A change of coordinates whose first `size` columns are the sketch.

    The columns after them complete the row: either further principal coordinates, when all directions
    beyond `basis` hold only noise, or (`whole`) the row's n-dimensional remainder.
    """

    center: np.ndarray
    unit: float
    basis: np.ndarray  # (rank, n), orthonormal; empty when the rows are their own sketch
    size: int
    whole: bool
    spare: int = 0  # the last directions hold only noise: they let the sketch see it, and the output drops them
    variance: float = 0.0  # the squared error of a row that noise in the sample leaves in the kept directions

    @property
    def width(self) -> int:
        """The number of columns of an encoded row."""
        return len(self.basis) + self.whole * len(self.center)

    def encode(self, points: np.ndarray) -> np.ndarray:
        """The rows in the new coordinates."""
        return self._turn(points, self.basis, self.whole)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Only the sketch of the rows."""
        return self._turn(points, self.basis[: self.size], False)

    def _turn(self, points: np.ndarray, basis: np.ndarray, whole: bool) -> np.ndarray:
        """Products are taken in tiles of one shape, so that a row's bits do not depend on the rows beside it."""
        if not len(basis):
            return _centred(points, self.center, self.unit)
        rank, columns = basis.shape
        turned, step = (
            np.empty((len(points), rank + whole * columns)),
            _TILE * max(_CACHED_VALUES // _TILE // columns, 1),
        )
        for start in range(0, len(points), step):
            part = turned[start : start + step]
            rows = np.zeros((-(-len(part) // _TILE) * _TILE, columns))
            _centred(points[start : start + step], self.center, self.unit, rows[: len(part)])
            heads = rows.reshape(-1, _TILE, columns) @ basis.T
            part[:, :rank] = heads.reshape(-1, rank)[: len(part)]
            if whole:
                part[:, rank:] = (rows - (heads @ basis).reshape(rows.shape))[: len(part)]
        return turned

    def remainder(self, points: np.ndarray) -> np.ndarray:
        """The distance of each row from the sketch's span, in sketch units."""
        return np.linalg.norm((points - self.decode(self.project(points))) / self.unit, axis=1)

    def direction(self, rows: np.ndarray) -> np.ndarray:
        """Encoded vectors, or only their sketches, as vectors of R^n."""
        rank = min(len(self.basis), rows.shape[1])
        if not rank:
            return rows
        kept = min(rank, len(self.basis) - self.spare)
        vectors = rows[:, :kept] @ self.basis[:kept]
        return vectors + rows[:, rank:] if rows.shape[1] > rank else vectors

    def decode(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `encode`."""
        return self.direction(rows) * self.unit + self.center


def _centred(points: np.ndarray, center: np.ndarray, unit: float, out: np.ndarray | None = None) -> np.ndarray:
    rows = np.subtract(points, center, out)
    rows *= 1 / unit
    return rows


def fit_sketch(
    sample: np.ndarray, seed: int, size: int | None = None, rank: int | None = None, least: int = 0
) -> Sketch:
    """Choose the sketch from a sample of the rows.

    The paper's S is the range of PᵀG for a Gaussian G. Here P is centred first, the range is sharpened by
    power iterations and turned onto its principal axes, and the sketch takes as many of them as keep lengths.
    `rank` is the number of directions that the output keeps; by default, all that rise above the noise.
    `least` is an intrinsic dimension that both must leave room for.
    """
    count, columns = sample.shape
    first = sample[: int(np.clip(_SLAB_VALUES // columns, 31, 1001))]
    center = np.median(first.astype(np.float64), axis=0)
    unit = 2.0 ** np.ceil(np.log2(np.abs(first - center).max() or 1.0))
    if columns <= _PLAIN and min(size or columns, rank or columns) >= columns:
        return Sketch(center, unit, np.zeros((0, columns)), columns, True)
    center, step = sample.mean(0, dtype=np.float64), max(_SLAB_VALUES // columns, _MAX_RANK)

    def slabs() -> Iterator[np.ndarray]:
        return (_centred(sample[start : start + step], center, unit) for start in range(0, count, step))

    most = min(max(_MAX_RANK, rank or 0, size or 0), columns, count)
    scatter, axes = _principal_axes(slabs, columns, most, np.random.default_rng(seed))
    variances, total = scatter / count, sum(float(np.vdot(rows, rows)) for rows in slabs()) / count
    signal, floor = _signal_rank(variances, total, count, columns)
    spare = 0
    if rank is None and signal and _only_noise(sample[:2000], Sketch(center, unit, axes[:signal], signal, True)):
        # A spectrum that fades into the noise has more signal just below it; one that ends abruptly has none.
        fades = variances[signal - 1] < 2 * variances[signal]
        kept = max(signal + signal // 3 * int(fades), least)
        rank = min(max(kept, signal + 2, least + 2, size or 0), columns)
        spare = max(rank - kept, 0)
        if not fades and floor > 1e-12 * variances[0]:
            axes = _without_idle_columns(axes[:rank], variances[:signal] * count / floor)
    rank = rank or columns
    if size is None:
        energy = np.cumsum(np.maximum(variances[:rank] - (floor if rank < columns else 0), 0))
        size = min(max(int(np.searchsorted(energy, _KEPT_VARIANCE * energy[-1])) + 3, least + 2), MAX_SKETCH)
    size = min(size, rank, len(axes))
    if rank <= len(axes) and (rank < columns or len(axes) == columns):
        kept = rank - spare
        unseen = max(np.count_nonzero(axes[:kept].any(0)) - kept, 0)
        return Sketch(center, unit, axes[:rank], size, False, spare, floor * unseen * kept / count)
    return Sketch(center, unit, axes[:size], size, True)


def _principal_axes(slabs: Slabs, columns: int, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The sums of squares along the `most` widest directions, and those directions."""
    # In few columns, one pass for the covariance costs less than the passes of the iteration.
    covariance = reduce(iadd, (rows.T @ rows for rows in slabs())) if columns <= 6 * most else None

    def apply(vectors: np.ndarray) -> np.ndarray:
        if covariance is not None:
            return covariance @ vectors
        return reduce(iadd, (rows.T @ (rows @ vectors) for rows in slabs()))

    span = rng.normal(size=(columns, most))
    for _ in range(1 if most == columns else 3):
        span = np.linalg.qr(apply(span))[0]
    variances, turn = np.linalg.eigh(span.T @ apply(span))
    return np.maximum(variances[::-1], 0), np.ascontiguousarray((span @ turn[:, ::-1]).T)


def _signal_rank(variances: np.ndarray, total: float, count: int, columns: int) -> tuple[int, float]:
    """How many variances stand above the Marchenko-Pastur edge of the rest, and the rest's level; or 0."""
    ranks = np.arange(1, min(len(variances), columns - 7, count // 2))
    level = np.maximum(total - np.cumsum(variances)[ranks - 1], 0) / (columns - ranks) * count / (count - ranks)
    edge = 1.01 * level * (1 + np.sqrt((columns - ranks) / count)) ** 2 + 1e-14 * total
    flat = np.flatnonzero(variances[ranks] <= edge)
    return (int(ranks[flat[0]]), float(level[flat[0]])) if len(flat) else (0, 0.0)


def _without_idle_columns(axes: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """The axes, with the first ones cleared of the columns whose loadings are no more than chance gives."""
    signal = len(strengths)
    idle = strengths @ axes[:signal] ** 2 < signal + 2 * np.sqrt(2 * signal) + 4  # chi-squared for pure noise
    cleared = axes.copy()
    cleared[:signal, idle] = 0
    cleared = np.ascontiguousarray(np.linalg.qr(cleared.T)[0].T)
    cleared[:signal, idle] = 0  # again, of rounding
    return cleared


def _only_noise(sample: np.ndarray, signal: Sketch) -> bool:
    """Whether what the `signal` leaves is unrelated between neighbours, as noise is and geometry is not."""
    head = signal.project(sample)
    norms = (head**2).sum(1)
    distances = norms - 2 * head[:300] @ head.T
    np.fill_diagonal(distances, np.inf)
    rest, beside = (signal.encode(rows)[:, signal.size :] for rows in (sample[:300], sample[distances.argmin(1)]))
    shared, own = (np.einsum("ix,ix->", rest, other) / len(rest) for other in (beside, rest))
    return bool(shared <= 0.1 * own + 1e-14 * norms.mean())
