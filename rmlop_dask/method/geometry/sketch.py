"""The random sketch (Remark 2.1), and the directions that hold only noise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np

MAX_SKETCH = 32  # a wider sketch keeps lengths better, and slows every search
_PLAIN = 8  # up to this many columns, the rows are their own sketch
_MAX_RANK = 256  # directions that are looked at for signal: more serve richer data, and slow the start
_KEPT_VARIANCE = 0.997  # of the signal, in the sketch: more keeps finer detail, and widens the sketch
_EXTRA_AXES = 2  # beyond the signal or the dimension, so that the sketch sees noise and curvature
_TILE = 192  # rows in one product: more are faster, and waste more on a few rows
_CACHED_VALUES, _SLAB_VALUES = 1 << 16, 1 << 21  # values at a time that stay in the cache, and that bound the memory
_CENTER_ROWS = (31, 1001)  # the fewest and the most rows behind the median and the unit
_COVARIANCE_RATIO = 6  # up to so many columns a direction, one pass for the covariance beats the iteration's passes
_POWER_ITERATIONS = 3  # more sharpen the weak directions, and each is a pass over the sample
_NOISE_COLUMNS = 7  # more than so many must be left beside the signal, for their level to mean anything
_EDGE_MARGIN = 1.01  # above the edge of pure noise: more takes less noise for signal, and loses weak signal
_CLEAR_SIGNAL = 2  # the widest direction is so many times that edge, or the rows are isotropic and all are kept
_ABRUPT_FALL = 2  # a spectrum ends abruptly if its last signal is so many times the next variance
_FADING_PARTS = 3  # one that fades keeps a further direction for each so many: more drop more noise, and more signal
_IDLE_SIGMAS, _IDLE_MARGIN = 2, 4  # above the chi-squared of pure noise: more clear more columns, faint signal too
_TESTED_ROWS, _SEARCHED_ROWS = 300, 2000  # whose remainder is compared with a neighbour's, and where that is sought
_MOST_SHARED = 0.1  # of a remainder, with the neighbour's: more drops faint geometry, less keeps plain noise
# Noise has at least these shares of what shuffled axes give, in distance to a neighbour and in spread of length.
_SHAPELESS = np.array([0.6, 0.45])  # uniform noise has 1 and 0.6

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
    first = sample[: int(np.clip(_SLAB_VALUES // columns, *_CENTER_ROWS))]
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
    if (
        rank is None
        and signal
        and _only_noise(sample[:_SEARCHED_ROWS], Sketch(center, unit, axes[:signal], signal, True))
    ):
        # A spectrum that fades into the noise has more signal just below it; one that ends abruptly has none.
        fades = variances[signal - 1] < _ABRUPT_FALL * variances[signal]
        kept = max(signal + signal // _FADING_PARTS * int(fades), least)
        rank = min(max(kept, signal + _EXTRA_AXES, least + _EXTRA_AXES, size or 0), columns)
        spare = max(rank - kept, 0)
        if not fades and floor > 1e-12 * variances[0]:
            axes = _without_idle_columns(axes[:rank], variances[:signal] * count / floor)
    rank = rank or columns
    if size is None:
        energy = np.cumsum(np.maximum(variances[:rank] - (floor if rank < columns else 0), 0))
        needed = int(np.searchsorted(energy, _KEPT_VARIANCE * energy[-1])) + 1
        size = min(max(needed, least) + _EXTRA_AXES, MAX_SKETCH)
    size = min(size, rank, len(axes))
    if rank <= len(axes) and (rank < columns or len(axes) == columns):
        kept = rank - spare
        unseen = max(np.count_nonzero(axes[:kept].any(0)) - kept, 0)
        return Sketch(center, unit, axes[:rank], size, False, spare, floor * unseen * kept / count)
    return Sketch(center, unit, axes[:size], size, True)


def _principal_axes(slabs: Slabs, columns: int, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The sums of squares along the `most` widest directions, and those directions."""
    covariance = reduce(iadd, (rows.T @ rows for rows in slabs())) if columns <= _COVARIANCE_RATIO * most else None

    def apply(vectors: np.ndarray) -> np.ndarray:
        if covariance is not None:
            return covariance @ vectors
        return reduce(iadd, (rows.T @ (rows @ vectors) for rows in slabs()))

    span = rng.normal(size=(columns, most))
    for _ in range(1 if most == columns else _POWER_ITERATIONS):
        span = np.linalg.qr(apply(span))[0]
    variances, turn = np.linalg.eigh(span.T @ apply(span))
    return np.maximum(variances[::-1], 0), np.ascontiguousarray((span @ turn[:, ::-1]).T)


def _signal_rank(variances: np.ndarray, total: float, count: int, columns: int) -> tuple[int, float]:
    """How many variances stand above the Marchenko-Pastur edge of the rest, and the rest's level; or 0."""
    ranks = np.arange(1, min(len(variances), columns - _NOISE_COLUMNS, count // 2))
    level = np.maximum(total - np.cumsum(variances)[ranks - 1], 0) / (columns - ranks) * count / (count - ranks)
    edge = _EDGE_MARGIN * level * (1 + np.sqrt((columns - ranks) / count)) ** 2 + 1e-14 * total
    flat = np.flatnonzero(variances[ranks] <= edge)
    if not len(flat) or variances[0] < _CLEAR_SIGNAL * edge[flat[0]]:
        return 0, 0.0
    return int(ranks[flat[0]]), float(level[flat[0]])


def _without_idle_columns(axes: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """The axes, with the first ones cleared of the columns whose loadings are no more than chance gives."""
    signal = len(strengths)
    idle = strengths @ axes[:signal] ** 2 < signal + _IDLE_SIGMAS * np.sqrt(2 * signal) + _IDLE_MARGIN
    cleared = axes.copy()
    cleared[:signal, idle] = 0
    cleared = np.ascontiguousarray(np.linalg.qr(cleared.T)[0].T)
    cleared[:signal, idle] = 0  # again, of rounding
    return cleared


def _only_noise(sample: np.ndarray, signal: Sketch) -> bool:
    """Whether what the `signal` leaves is shapeless, and unrelated between neighbours, as noise is and geometry not."""
    head = signal.project(sample)
    norms = (head**2).sum(1)
    distances = norms - 2 * head[:_TESTED_ROWS] @ head.T
    np.fill_diagonal(distances, np.inf)
    pairs = sample[:_TESTED_ROWS], sample[distances.argmin(1)]
    rest, beside = (signal.encode(rows)[:, signal.size :] for rows in pairs)
    shared, own = (np.einsum("ix,ix->", rest, other) / len(rest) for other in (beside, rest))
    rounding = 1e-14 * norms.mean()
    return bool(own <= rounding or (shared <= _MOST_SHARED * own + rounding and _is_shapeless(rest)))


def _is_shapeless(rows: np.ndarray) -> bool:
    """Whether rows are as far from their neighbours, and as uneven in length, as with each axis shuffled apart.

    Equal variance in all directions is no sign of noise: whitened scores and high spheres have it too.
    """

    def shape(points: np.ndarray) -> np.ndarray:
        norms = (points**2).sum(1)
        distances = norms + norms[:, None] - 2 * points @ points.T
        np.fill_diagonal(distances, np.inf)
        return np.array([distances.min(1).mean(), norms.std()])

    some = rows[:, np.argsort(rows.var(0))[-MAX_SKETCH:]]
    scores = some @ np.linalg.eigh(some.T @ some)[1]  # whose covariance a shuffle keeps
    return bool((shape(scores) >= _SHAPELESS * shape(np.random.default_rng(0).permuted(scores, axis=0))).all())
