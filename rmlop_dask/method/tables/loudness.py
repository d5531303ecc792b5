"""The noise of each row, against the usual. As with columns, it is taken for equal until the data show otherwise."""

import numpy as np
from scipy.special import chdtri, ndtri

from .floor import centred
from .groups import cover

STRAY = 8.0
"""A row with more than this many times the usual noise is an outlier."""

_GROUP_SIZES = ((32, 128), (128, 512), (np.inf, 32))  # for up to so many columns: far more rows than those, or fewer
_USUAL = 0.3  # the quantile of the rows' residuals that stands for the usual noise
_DIFFERENT = 1.7  # a residual this many times the usual one, or as much less, is not the same noise
_CHANCE = 1e-3  # that a row with the usual noise is given another
_MANY = 0.03  # a smaller share of loud rows is more likely rare events than noise
_QUIETEST = 0.1  # quieter rows would decide their groups alone
_ROUNDS = 3  # of weighing loud rows down, which would turn the narrowest directions away from themselves
_ALIKE = 0.4  # no round is needed if the median row's squared distance is this share of the farthest one's
_MOST_LEVERAGE = 0.8
_SPIKY = 1.5  # a residual's variance counts up to this many times what its median column suggests
_GAUSSIAN = 0.45  # excess kurtosis, beyond chance, up to which a wide row's residual is noise


def row_noise(rows: np.ndarray) -> np.ndarray:
    """Each row's noise. `rows` are centred, in float32, and in units of the usual noise."""
    columns = rows.shape[1]
    groups = cover(rows, next(size for most, size in _GROUP_SIZES if columns <= most))
    tall = np.diff(groups.starts).min() > 2 * columns
    sums, weights = np.zeros((2, len(rows)))
    for part in map(slice, groups.starts[:-1], groups.starts[1:]):
        members = groups.members[part]
        local = centred(rows, members[None])[0]
        sums[members] += groups.weights[part] * (_tall if tall else _wide)(local)
        weights[members] += groups.weights[part]
    freedom = columns // 2 if tall else columns
    low, usual, high = chdtri(freedom, [1 - _CHANCE, 1 - _USUAL, _CHANCE]) / freedom
    variances = sums / weights
    variances /= max(np.quantile(variances, _USUAL) / usual, 1.0)
    loud = variances > max(high, _DIFFERENT**2)
    different = (loud & (loud.mean() > _MANY)) | (variances > STRAY**2) | (variances < min(low, _DIFFERENT**-2))
    return np.where(different, np.maximum(np.sqrt(variances), _QUIETEST), 1).astype(np.float32)


def _tall(local: np.ndarray) -> np.ndarray:
    """Each row's variance along the narrower half of the directions, as if it had no say in them."""
    local, (size, columns) = local.astype(float), local.shape
    weights, low = np.ones(size), columns // 2
    for _ in range(_ROUNDS):
        values, vectors = np.linalg.eigh((local.T * weights) @ local)
        scores = local @ vectors
        distances = scores**2 @ (1 / (np.abs(values) + 1e-3 * size)) + 1e-12
        leverage = np.minimum(weights * distances, _MOST_LEVERAGE)
        weights = np.minimum(np.partition(distances, size // 2)[size // 2] / distances, 1)
        if weights.min() > _ALIKE:
            break
        weights **= 1.5
        local = local - weights @ local / weights.sum()
    shares = (vectors[:, :low] ** 2).sum(1)
    seen = shares > low / columns / 2
    by_column = np.sort((scores[:, :low] @ vectors[seen, :low].T) ** 2 / shares[seen], axis=1)
    typical = by_column[:, seen.sum() // 2] / ndtri(0.75) ** 2
    return np.minimum((scores[:, :low] ** 2).mean(1), _SPIKY * typical) / (1 - leverage) ** 2


def _wide(local: np.ndarray) -> np.ndarray:
    """Each row's variance about its regression on the others, against theirs. It is loud only if it is Gaussian."""
    size, columns = local.shape
    products = (local @ local.T).astype(float)
    scatter = np.trace(products)  # added to every entry, it makes a regression's weights add up to 1
    inverse = np.linalg.inv(products + scatter + (columns + 1e-6 * scatter) * np.eye(size))
    squares = ((inverse / inverse.diagonal()[:, None]).astype(np.float32) @ local) ** 2
    variances = squares.mean(1).astype(float)
    gaussian = (
        np.einsum("ix,ix->i", squares, squares, dtype=float) / columns
        < (3 + _GAUSSIAN + 3 * (24 / columns) ** 0.5) * variances**2
    )
    variances /= max(np.sort(variances)[int(_USUAL * size)], 1)
    return np.where(gaussian, variances, np.minimum(variances, 1))
