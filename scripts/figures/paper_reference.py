"""The paper's formulas as printed, in dense NumPy. They are here to be measured: the package does not use them.

Where the print is silent, this reads it so: the sketch has 10 dimensions, h2 comes from Eq. 9 with one other point
of Q in place of ν of P, Eq. 7 gives each point its own step length, and the first step moves a typical point by a
hundredth of h2.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

EPSILON, SKETCH = 0.1, 10


def as_printed(p: np.ndarray, holes: Sequence[tuple[np.ndarray, float]], n_points: int, steps: int) -> np.ndarray:
    """Q after some steps of R-MLOP (Eq. 17 and 18) or, with no holes, of MLOP (Eq. 2 and 3)."""
    rng = np.random.default_rng(0)
    sketch = np.linalg.qr(p.T @ rng.normal(size=(len(p), SKETCH)))[0]  # Remark 2.1
    q = rng.permutation(p)[:n_points]
    h1 = 8**0.5 * np.sort(cdist(q @ sketch, p @ sketch))[:, len(p) // len(q) - 1].max()  # Eq. 9 and Theorem 2.3
    h2 = 8**0.5 * np.sort(cdist(q @ sketch, q @ sketch))[:, 1].max()
    terms = _terms(p, q, sketch, h1, h2)
    sizes = np.linalg.norm(terms, axis=2, keepdims=True)
    if holes:
        taus = [np.exp(-(((q - center) @ sketch) ** 2).sum(1) / radius**2) for center, radius in holes]  # Eq. 21
        tau = np.prod(taus, axis=0)[:, None]  # Eq. 23
        tau, (c1, c2, c3) = (tau - tau.min()) / np.ptp(tau), np.median(sizes, axis=1)  # Eq. 22
        factors = np.stack([(1 - tau) * c1, -c2 + 0 * tau, tau * c3])
    else:
        balance = -sizes[0] / sizes[1]  # Eq. 6
        factors = np.stack([1 + 0 * balance, -balance, 0 * balance])
    gradient = (factors * terms).sum(0)
    length = 0.01 * h2 / np.median(np.linalg.norm(gradient, axis=1))
    for _ in range(steps):
        move = -length * gradient
        q = q + move
        change = (factors * _terms(p, q, sketch, h1, h2)).sum(0) - gradient
        gradient = gradient + change
        length = (move * change).sum(1, keepdims=True) / ((change**2).sum(1, keepdims=True) + 1e-300)  # Eq. 7
    return q


def _terms(p: np.ndarray, q: np.ndarray, sketch: np.ndarray, h1: float, h2: float) -> np.ndarray:
    """The three sums of Eq. 18, before their factors."""
    to_p, to_q = cdist(q @ sketch, p @ sketch), np.maximum(cdist(q @ sketch, q @ sketch), 1e-12)
    smooth = np.sqrt(to_p**2 + EPSILON)
    alpha = np.exp(-((to_p / h1) ** 2)) / smooth * (1 - 2 * smooth**2 / h1**2)  # Eq. 4
    weights = np.exp(-((to_q / h2) ** 2)) * (1 - np.eye(len(q)))
    beta = weights / to_q * (1 / to_q**4 + 2 / (3 * to_q**3) / h2**2 * to_q)  # Eq. 5, with η = 1 / (3 r³)
    b = ((1 - 2 * to_q**2 / h2**2) * weights).sum(1, keepdims=True)

    def pull(coefficients: np.ndarray, others: np.ndarray) -> np.ndarray:
        return coefficients.sum(1, keepdims=True) * q - coefficients @ others

    return np.stack([pull(alpha, p), pull(beta, q), 2 * b * pull(weights, q)])  # the last is Eq. 19
