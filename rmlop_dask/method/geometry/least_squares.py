"""Sparse quadratic energies: their slope, and their minimum over some of the points.

Many small holes are solved side by side. SciPy's sparse arrays take longer to set up than such a matrix takes to
use, and hold the GIL meanwhile, so the products are kernels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel

_LARGEST_BAND = 4e7  # entries of a banded factor: it is quicker than iterating, and this bounds its memory
_TOLERANCE, _MOST_ITERATIONS = 1e-7, 2000  # of conjugate gradients: tighter gives a fairer fill, and takes longer


class SparseRows(NamedTuple):
    """A matrix in compressed rows, in which a column may occur twice."""

    weights: np.ndarray
    columns: np.ndarray
    starts: np.ndarray


NO_ROWS = SparseRows(np.zeros(0), np.zeros(0, np.int32), np.zeros(1, np.int64))


def band_order(links: SparseRows) -> np.ndarray:
    """An order of the nodes of a symmetric graph in which linked ones are close."""
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    count = len(links.starts) - 1
    return reverse_cuthill_mckee(sparse.csr_array(tuple(links), (count, count)), symmetric_mode=True)


def minimise(
    terms: Sequence[tuple[SparseRows, SparseRows]], values: np.ndarray, free: np.ndarray, pull: np.ndarray
) -> np.ndarray:
    """The x, equal to `values` but in the `free` rows, that minimises Σ (Ax)ᵀBx + Σ pull · (x - values)².

    Each AᵀB must be symmetric, and blind to a constant. With `free` in `band_order` a banded factor is quick; where
    it would not fit, conjugate gradients serve.
    """
    from scipy.linalg import solveh_banded
    from scipy.sparse.linalg import LinearOperator, cg

    def slopes(x: np.ndarray) -> np.ndarray:
        return np.add.reduce([slope(*term, x)[free] for term in terms])

    def product(step: np.ndarray) -> np.ndarray:
        return slopes(np.bincount(free, step, len(values))[:, None])[:, 0] + pull * step

    place, result, targets = np.full(len(values), -1), values.copy(), slopes(values - values[free[0]])
    place[free] = np.arange(len(free))
    width = max(_band_width(*term, place) for term in terms)
    if width * len(free) > _LARGEST_BAND:
        matrix = LinearOperator((len(free), len(free)), product, dtype=float)
        steps = [cg(matrix, target, rtol=_TOLERANCE, maxiter=_MOST_ITERATIONS)[0] for target in targets.T]
        result[free] -= np.column_stack(steps)
        return result
    band = np.zeros((len(free), width))
    for term in terms:
        _add_to_band(band, *term, place)
    band[:, 0] = (band[:, 0] + pull) * (1 + 1e-12)
    result[free] -= solveh_banded(band.T, targets, overwrite_ab=True, lower=True, check_finite=False)
    return result


@kernel
def slope(left: SparseRows, right: SparseRows, x: np.ndarray) -> np.ndarray:
    """leftᵀ right x."""
    total = np.zeros(x.shape)
    for row in range(len(left.starts) - 1):
        for a in range(x.shape[1]):
            value = 0.0
            for n in range(right.starts[row], right.starts[row + 1]):
                value += right.weights[n] * x[np.uint32(right.columns[n]), a]
            for n in range(left.starts[row], left.starts[row + 1]):
                total[np.uint32(left.columns[n]), a] += value * left.weights[n]
    return total


@kernel
def both_ways(index: np.ndarray, weight: float) -> SparseRows:
    """The symmetric graph with a link from each row of `index` to each of its entries but -1, and one back."""
    starts = np.zeros(len(index) + 2, np.int64)
    for i in range(len(index)):
        for j in index[i]:
            starts[i + 2] += j >= 0
            starts[j + 2] += j >= 0
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]
    columns = np.empty(starts[-1], np.int32)
    for i in range(len(index)):
        for j in index[i]:
            if j >= 0:
                columns[starts[i + 1]] = j
                starts[i + 1] += 1
                columns[starts[j + 1]] = i
                starts[j + 1] += 1
    return SparseRows(np.full(len(columns), weight), columns, starts[:-1])


@kernel
def plus_differences(matrix: SparseRows, links: SparseRows, kept: float, factor: float, width: int) -> SparseRows:
    """`kept` times each row of `matrix`, of `width` columns, plus `factor` times its differences from linked rows."""
    longest = 0
    for row in range(len(matrix.starts) - 1):
        longest = max(longest, matrix.starts[row + 1] - matrix.starts[row])
    room = min(longest * (len(links.columns) + len(links.starts)), width * len(links.starts))
    weights, columns = np.empty(room), np.empty(room, np.int32)  # pages that are never written cost nothing
    starts, slots, used = np.zeros(len(matrix.starts), np.int64), np.full(width, -1), 0
    for row in range(len(starts) - 1):
        own = kept
        for link in range(links.starts[row], links.starts[row + 1] + 1):  # and last, the row itself
            last = link == links.starts[row + 1]
            other, share = (row, own) if last else (np.int64(links.columns[link]), -factor * links.weights[link])
            own -= share
            for n in range(matrix.starts[other], matrix.starts[other + 1]):
                column = np.uint32(matrix.columns[n])
                if slots[column] < starts[row]:
                    slots[column], columns[used], weights[used] = used, column, 0.0
                    used += 1
                weights[np.uint64(slots[column])] += share * matrix.weights[n]
        starts[row + 1] = used
    return SparseRows(weights[:used], columns[:used], starts)


@kernel
def _band_width(left: SparseRows, right: SparseRows, place: np.ndarray) -> int:
    width = 1
    for row in range(len(left.starts) - 1):
        last = -1
        for n in range(left.starts[row], left.starts[row + 1]):
            last = max(last, place[left.columns[n]])
        for n in range(right.starts[row], right.starts[row + 1]):
            width = max(width, (last - place[right.columns[n]] + 1) * (place[right.columns[n]] >= 0))
    return width


@kernel
def _add_to_band(band: np.ndarray, left: SparseRows, right: SparseRows, place: np.ndarray) -> None:
    """Add the lower triangle of leftᵀ right, among the columns that have a `place`: (i, j) goes to band[j, i - j]."""
    for row in range(len(left.starts) - 1):
        for m in range(right.starts[row], right.starts[row + 1]):
            j, weight = place[np.uint32(right.columns[m])], right.weights[m]
            for n in range(left.starts[row], left.starts[row + 1] if j >= 0 and weight else 0):
                below = place[np.uint32(left.columns[np.uint64(n)])] - j
                band[np.uint64(j), np.uint64(max(below, 0))] += (below >= 0) * weight * left.weights[np.uint64(n)]
