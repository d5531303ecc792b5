"""A patch as stiff as its own ring supports: hide the ring's inner part, and see which stiffness predicts it.

The patches are splines with the kernel r^power. Power 1 is slack, like a membrane; 2 is the thin plate; 3 is stiffer.
"""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.neighbors import closest
from rmlop_dask.method.placing.lift import nearness_weights

_POWERS = (1.0, 1.5, 2.0, 2.5, 3.0)
_SMOOTHINGS = (0.01, 0.4)  # in spacings to the power: how little a spline insists on passing through each point
_TRUST = 5  # the power of its score by which a spline is weighed. More picks one, and follows the luck of the test
_FEWEST, _MOST, _PER_SHORE = 90, 450, 3  # ring points in a fit; its time grows as their cube
_COARSE = 150  # and in one that need only be roughly right
_DRIFT = 300.0  # how free the plane under a spline is: far more loses digits
_SEAM = 1.5  # in spacings: what a fit misses at the shore fades over so far into the hole
_PROBES = 128  # places at which the error is worked out
_ENTRIES = 1 << 19  # of a kernel matrix at a time


class Ring(NamedTuple):
    """Known points round a hole: their places in its plane and their distance from it, in spacings, and their rows."""

    places: np.ndarray
    depth: np.ndarray
    rows: np.ndarray


class Prediction(NamedTuple):
    """The rows in a hole, the expected squared error of each, and the mean power of the splines behind them."""

    rows: np.ndarray
    variance: np.ndarray
    power: float


class _Trial(NamedTuple):
    power: float
    factor: np.ndarray  # Cholesky's, with the hidden points last
    surprises: np.ndarray  # how far each row is from what those before it predict, over what is expected
    score: float
    scale: float  # the hidden rows' squared error, over what the spline expected


def predict(ring: Ring, places: np.ndarray, *, quick: bool = False, coarse: bool = False) -> Prediction:
    """The rows at `places`, from the splines that best predict the inner half of the ring.

    `quick` tries only the stiffest, and `coarse` takes few of the ring's points.
    """
    from scipy.linalg import solve_triangular

    count = int(np.clip(_PER_SHORE * np.count_nonzero(ring.depth < 2), _FEWEST, _COARSE if coarse else _MOST))
    spread = np.arange(len(ring.depth)) * 0.618034 % 1  # all of the shore is taken, and less and less beyond it
    used = np.argsort(ring.depth * (0.3 + 0.7 * spread), kind="stable")[:count]
    used = used[np.argsort(-ring.depth[used], kind="stable")]
    center = ring.places[used].mean(0)
    size = float(np.abs(ring.places[used] - center).max()) or 1.0
    known, asked = ((values - center) / size for values in (ring.places[used], np.concatenate([places, ring.places])))
    terms = np.c_[np.ones(len(known)), known]
    plane = np.linalg.lstsq(terms, ring.rows[used])[0]
    rest, apart = ring.rows[used] - terms @ plane, _distances(known, known)
    trials = []
    for power in _POWERS[-1:] if quick else _POWERS:
        matrix = _kernel(apart, power) + _DRIFT * terms @ terms.T
        for smoothing in _SMOOTHINGS[:1] if quick else _SMOOTHINGS:
            trials.append(_hide(power, matrix + smoothing / size**power * np.eye(len(known)), rest))
    scores = np.array([trial.score for trial in trials])
    weights = (scores.min() / scores) ** _TRUST
    weights *= weights > 0.02
    weights /= weights.sum()

    mixes: dict[float, np.ndarray] = {}
    for trial, weight in zip(trials, weights, strict=True):
        if weight:
            mix = weight * solve_triangular(trial.factor, trial.surprises, lower=True, trans=1, check_finite=False)
            mixes[trial.power], plane = mixes.get(trial.power, 0) + mix, plane + _DRIFT * terms.T @ mix
    rows, step = plane[0] + asked @ plane[1:], _ENTRIES // len(known)
    for start in range(0, len(asked), step):
        apart = _distances(asked[start : start + step], known)
        rows[start : start + step] += sum(_kernel(apart, power) @ mix for power, mix in mixes.items())
    rows, missed = rows[: len(places)], ring.rows - rows[len(places) :]
    if len(used) < len(ring.rows):
        index, shares = nearness_weights(ring.places, places, 4)
        fading = np.exp(-closest(ring.places, places)[1] / _SEAM)
        rows += np.einsum("ik,ikx->ix", shares * fading[:, None], missed[index])

    best, probes = trials[int(scores.argmin())], asked[: len(places) : 1 + len(places) // _PROBES]
    links = _kernel(_distances(known, probes), best.power) + _DRIFT * (1 + known @ probes.T)
    explained = (solve_triangular(best.factor, links, lower=True, check_finite=False) ** 2).sum(0)
    variance = best.scale * np.maximum(_DRIFT * (1 + (probes**2).sum(1)) - explained, 0)
    power = float(weights @ [trial.power for trial in trials])
    return Prediction(rows, variance[closest(probes, asked[: len(places)])[0]], power)


def _hide(power: float, matrix: np.ndarray, rows: np.ndarray) -> _Trial:
    """Hide the later half of the rows at once, and each row from those before it. The score joins both errors."""
    from scipy.linalg import cholesky, solve_triangular

    factor, half = cholesky(matrix, lower=True, check_finite=False), len(rows) // 2
    surprises = solve_triangular(factor, rows, lower=True, check_finite=False)
    hidden = factor[half:, half:]
    at_once = float(np.sum((hidden @ surprises[half:]) ** 2)) + 1e-100
    in_turn = float(np.sum(surprises**2) * np.exp(2 * np.log(factor.diagonal()).mean())) + 1e-100
    return _Trial(power, factor, surprises, (at_once * in_turn) ** 0.5, at_once / float(np.sum(hidden**2)))


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist

    return cdist(first, second)


def _kernel(distances: np.ndarray, power: float) -> np.ndarray:
    """Positive definite, once planes are free; and of one size for powers either side of 2."""
    if power == 2:
        return distances * distances * np.log(distances + 1e-100)
    whole = distances if power < 2 else distances * distances * (distances if power == 3 else 1)
    return (whole * np.sqrt(distances) if power % 1 else whole) / (power - 2)
