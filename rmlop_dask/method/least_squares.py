"""Minimising a sparse quadratic energy over some of its points."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from .jit import kernel

_LARGEST_BAND = 4e7  # entries of a banded factor

Term = tuple[sparse.csr_array, sparse.csr_array]
"""A and B, whose AᵀB is a term of a symmetric matrix."""


def band_order(links: sparse.csr_array) -> np.ndarray:
    """An order of the nodes of a symmetric graph in which linked ones are close."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    return reverse_cuthill_mckee(links, symmetric_mode=True)


def minimise(terms: Sequence[Term], values: np.ndarray, free: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """The x, equal to `values` but in the `free` rows, that minimises Σ (Ax)ᵀBx + Σ pull · (x - values)².

    The terms must be blind to a constant. With `free` in `band_order` a banded factor is quick; where it would not
    fit, conjugate gradients serve.
    """
    from scipy.linalg import solveh_banded
    from scipy.sparse.linalg import LinearOperator, cg

    def slope(x: np.ndarray) -> np.ndarray:
        return np.add.reduce([(left.T @ (right @ x))[free] for left, right in terms])

    def product(step: np.ndarray) -> np.ndarray:
        return slope(np.bincount(free, step, len(values))) + pull * step

    place, result, targets = np.full(len(values), -1), values.copy(), slope(values - values[free[0]])
    place[free] = np.arange(len(free))
    placed = [[(side.data, place[side.indices], side.indptr.astype(int)) for side in term] for term in terms]
    width = max(_band_width(*term) for term in placed)
    if width * len(free) > _LARGEST_BAND:
        matrix = LinearOperator((len(free), len(free)), product, dtype=float)
        result[free] -= np.column_stack([cg(matrix, target, rtol=1e-7, maxiter=2000)[0] for target in targets.T])
        return result
    band = np.zeros((len(free), width))
    for term in placed:
        _add_to_band(band, *term)
    band[:, 0] = (band[:, 0] + pull) * (1 + 1e-12)
    result[free] -= solveh_banded(band.T, targets, overwrite_ab=True, lower=True, check_finite=False)
    return result


_Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # weights, their places among the free or -1, and each row's start


@kernel
def _band_width(left: _Rows, right: _Rows) -> int:
    width = 1
    for row in range(len(left[2]) - 1):
        last = -1
        for n in range(left[2][row], left[2][row + 1]):
            last = max(last, left[1][n])
        for n in range(right[2][row], right[2][row + 1]):
            width = max(width, (last - right[1][n] + 1) * (right[1][n] >= 0))
    return width


@kernel
def _add_to_band(band: np.ndarray, left: _Rows, right: _Rows) -> None:
    """Add the lower triangle of leftᵀ right: entry (i, j) goes to band[j, i - j]."""
    for row in range(len(left[2]) - 1):
        for m in range(right[2][row], right[2][row + 1]):
            j = right[1][m]
            for n in range(left[2][row], left[2][row + 1] if j >= 0 else 0):
                below = left[1][n] - j
                band[np.uint64(j), np.uint64(max(below, 0))] += (below >= 0) * left[0][n] * right[0][m]
