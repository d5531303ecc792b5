"""The operator L of the repair term (Eq. 11), as weights on each point's nearest neighbours."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .jit import inner, kernel
from .patch import Patch, chart, empty_patch, factorise, gather, principal_frame, set_window, sizes, solve, term_count
from .tree import Found, Tree, build, nearest, room


class Stencils(NamedTuple):
    """A quadric through the neighbours of each of some points, as weights on those neighbours."""

    index: np.ndarray  # type: ignore[assignment]  # (rows, neighbours)
    second: np.ndarray  # (rows, dimension, dimension, neighbours): the second derivatives, times spacing²
    surplus: np.ndarray  # (rows, neighbours): the quadric through the others, less the point itself
    frames: np.ndarray

    def matrix(self, weights: np.ndarray, points: int) -> sparse.csr_array:
        """`weights`, one for each neighbour, as an operator on all points."""
        rows, count = self.index.shape
        return sparse.csr_array((weights.ravel(), self.index.ravel(), np.arange(rows + 1) * count), (rows, points))


def stencil_size(dimension: int) -> int:
    """How many points a row of L reads, its own included."""
    return 2 * term_count(dimension) + 1 if dimension > 1 else 5


def stencils(points: np.ndarray, rows: np.ndarray, dimension: int, spacing: float) -> Stencils:
    """The stencils of some `rows` of `points`."""
    tree, order = build(points)
    count, sketch = min(stencil_size(dimension), len(points)), points.shape[1]
    patch = empty_patch(sketch, sketch, dimension, count)
    index, *rest = _stencils(tree, points.take(order, axis=0), points[rows], count, spacing, patch, room(count))
    return Stencils(order.astype(np.int32)[index], *rest)


def laplacian(
    points: np.ndarray, rows: np.ndarray, dimension: int, spacing: float
) -> tuple[sparse.csr_array, np.ndarray]:
    """The `rows` of the Laplace-Beltrami operator on `points`, times spacing², and their tangent frames.

    The paper's Gaussian weights do not reproduce linear functions, so their minimiser is uneven and flat.
    These are the Laplacian of a local quadric, and exact on quadratic functions of the tangent coordinates.
    """
    local = stencils(points, rows, dimension, spacing)
    return local.matrix(np.einsum("ikkj->ij", local.second), len(points)), local.frames


def reached(index: np.ndarray) -> np.ndarray:
    """The points that occur in `index`."""
    return np.flatnonzero(np.bincount(index.ravel()))


@inner
def _weights_of_term(patch: Patch, term: int, factor: float, own: int, scrap: np.ndarray, out: np.ndarray) -> None:
    """The weights that give `factor` times one coefficient of the fit to the differences from the `own` row."""
    for s in range(len(scrap)):
        scrap[s] = factor * (s == term)
    solve(patch, scrap)
    total = 0.0
    for j in range(len(out)):
        weight = 0.0
        for s in range(len(scrap)):
            weight += scrap[s] * patch.basis[s, j]
        out[j] = weight * patch.weights[j]
        total += out[j]
    out[own] -= total


@kernel
def _stencils(
    tree: Tree, points: np.ndarray, centers: np.ndarray, count: int, spacing: float, patch: Patch, found: Found
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    dimension, sketch = sizes(patch)[:2]
    index, surplus = np.empty((len(centers), count), np.uint32), np.empty((len(centers), count))
    second = np.zeros((len(centers), dimension, dimension, count))
    frames, scrap = np.empty((len(centers), dimension, sketch), np.float32), np.empty(sizes(patch)[2])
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
            index[i, j] = found.index[j]
        factorise(patch, padded, 2e-4)
        for k in range(dimension if len(scrap) > dimension + 1 else 0):
            for other in range(k + 1):
                term, factor = dimension + 1 + k * (k + 1) // 2 + other, (1 + (k == other)) * spacing**2 / radius2
                _weights_of_term(patch, term, factor, own, scrap, second[i, k, other])
                for j in range(count):
                    second[i, other, k, j] = second[i, k, other, j]
        patch.weights[own] = 0.0
        factorise(patch, padded, 1e-3)
        _weights_of_term(patch, 0 * own, 1.0, own, scrap, surplus[i])
        for k in range(dimension):
            for j in range(count if len(scrap) == dimension + 1 else 0):  # a plane's surplus is all curvature
                second[i, k, k, j] = 2 * surplus[i, j] * spacing**2 / radius2
            for a in range(sketch):
                frames[i, k, a] = patch.frame[k, a]
    return index, second, surplus, frames
