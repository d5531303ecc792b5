"""The operator L of the repair term (Eq. 11), and the smoothest patch that it defines."""

import numpy as np
from scipy import sparse

from .jit import kernel
from .patch import Patch, chart, empty_patch, factorise, gather, principal_frame, set_window, solve, term_count
from .tree import Found, Tree, build, nearest, room
from . import T

_LARGEST_BAND = 4e7  # entries of a banded factor


def stencil_size(dimension: int) -> int:
    """How many points a row of L reads, its own included."""
    return max(2 * term_count(dimension) + 1, 5) if dimension > 1 else 5


def laplacian(points: np.ndarray, rows: np.ndarray, dimension: int, spacing: float) -> tuple[sparse.csr_array, np.ndarray]:
    """The `rows` of the Laplace-Beltrami operator on `points`, times spacing², and their tangent frames.

    The paper's Gaussian weights do not reproduce linear functions, so their minimiser is uneven and flat.
    These are the Laplacian of a local quadric, and exact on quadratic functions of the tangent coordinates.
    """
    tree, order = build(points)
    count, sketch = min(stencil_size(dimension), len(points)), points.shape[1]
    patch = empty_patch(sketch, sketch, dimension, count)
    index, weights, frames = _stencils(tree, points[order], points[rows], count, spacing, patch, room(count))
    starts = np.arange(len(rows) + 1) * count
    return sparse.csr_array((weights.ravel(), order[index].ravel(), starts), (len(rows), len(points))), frames


def reached(operator: sparse.csr_array) -> np.ndarray:
    """The points that some row of `operator` reads."""
    return np.flatnonzero(np.bincount(operator.indices))


def smoothest(
    points: np.ndarray, values: np.ndarray, support: np.ndarray, dimension: int, spacing: float, flat: bool, stiffness: float
) -> np.ndarray:
    """The `values` at `points` that minimise E3 where `support` is under 1, held softly by the ring round them.

    E3 is |L values|², plus `stiffness` times the squared differences of L values between neighbours, which
    carries the ring's curvature across the hole. `flat` is the paper's membrane instead: L values = 0.
    """
    free = support < 1
    rows = np.flatnonzero(free)
    operator = laplacian(points, rows, dimension, spacing)[0]
    if flat:
        energy = operator.T @ operator
    else:
        for layer in range(3 if dimension < 3 else 1):
            rows = reached(operator)
            free[rows] |= layer < T.get('soft',2) and dimension < 3
            operator = laplacian(points, rows, dimension, spacing)[0]
        links = (abs(operator[:, rows]) > 0).astype(float)
        links = (links + links.T) / (4 * stencil_size(dimension))
        differences = sparse.diags_array(links.sum(1)) - links
        energy = operator.T @ ((sparse.eye_array(len(rows)) + stiffness * differences) @ operator)
    pull = support[free] ** 2 * T.get('hold',3.) * (1 + T.get('hs',.1) * stiffness) + 1e-12
    inside = sparse.csr_array(energy)[free]
    result = values.copy()
    result[free] -= _solve(inside[:, free] + sparse.diags_array(pull), inside @ (values - values[free].mean(0)))
    return result


def _solve(matrix: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
    """A positive definite system: by a banded factor, or by conjugate gradients where that would not fit."""
    from scipy.linalg import solveh_banded
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import cg

    matrix = sparse.csr_array(matrix)
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    place = np.argsort(order)
    entries = matrix.tocoo()
    below, column = place[entries.row] - place[entries.col], place[entries.col]
    if (below.max() + 1.0) * len(order) > _LARGEST_BAND:
        return np.column_stack([cg(matrix, target, rtol=1e-7, maxiter=2000)[0] for target in targets.T])
    band, lower = np.zeros((below.max() + 1, len(order)), order="F"), below >= 0
    band[below[lower], column[lower]] = entries.data[lower]
    band[0] *= 1 + 1e-13
    return solveh_banded(band, targets[order], overwrite_ab=True, lower=True, check_finite=False)[place]


@kernel
def _stencils(
    tree: Tree, points: np.ndarray, centers: np.ndarray, count: int, spacing: float, patch: Patch, found: Found
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    dimension, sketch = patch.frame.shape
    terms = len(patch.basis)
    index, weights = np.empty((len(centers), count), np.uint32), np.empty((len(centers), count))
    frames, picked = np.empty((len(centers), dimension, sketch), np.float32), np.empty(terms)
    radius2 = spacing * spacing
    for i in range(len(centers)):
        _, radius2 = nearest(tree, centers[i], count, radius2, found)
        radius2 += 1e-6 * spacing * spacing
        padded = gather(patch, points, found, count, centers[i], np.sqrt(radius2))
        own = 0
        for j in range(padded):
            patch.weights[j] = np.exp(-3.0 * found.distance2[j] / radius2) if j < count else 0.0
            own = j if j < count and found.distance2[j] < found.distance2[own] else own
        principal_frame(patch, padded)
        chart(patch, padded)
        set_window(patch, padded, 1.5)
        for j in range(count):  # a neighbour that lies steeply above the plane is on another sheet
            steep = patch.misfit2[j] / (patch.radius2[j] + 0.02)
            patch.weights[j] = patch.window[j] / (1.0 + steep**4) / (patch.radius2[j] + 0.1)
        for s in range(terms):
            picked[s] = 0.0
        if terms > dimension + 1:
            for k in range(dimension):
                picked[dimension + (k + 1) * (k + 2) // 2] = 2.0
        else:  # without quadratic terms: the plane through the others, less the point itself
            picked[0], patch.weights[own] = 2.0 * dimension, 0.0
        factorise(patch, padded, 2e-4)
        solve(patch.gram, picked)
        total = 0.0
        for j in range(count):
            weight = 0.0
            for s in range(terms):
                weight += picked[s] * patch.basis[s, j]
            index[i, j], weights[i, j] = found.index[j], weight * patch.weights[j] * spacing * spacing / radius2
            total += weights[i, j]
        weights[i, own] -= total
        for k in range(dimension):
            for a in range(sketch):
                frames[i, k, a] = patch.frame[k, a]
    return index, weights, frames
