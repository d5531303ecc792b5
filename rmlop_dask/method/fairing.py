"""The minimiser of the repair term over a hole: the smoothest patch that continues the ring round it."""

import numpy as np
from scipy import sparse

from .laplacian import Stencils, reached, stencil_size, stencils
from .lift import interpolate
from .neighbors import closest, neighbors
from .sampling import packing, thin
from .tree import build, query, room

_LARGEST_BAND = 4e7  # entries of a banded factor
_MOST_FREE = 3000
_SHORE_SAMPLE = 300
_ACROSS = 0.05  # the stiffness across a crease, as a share of that along it
_HESSIAN = np.array([[0, 1], [1, 2]])  # the places of its entries in `Stencils.second`


def smoothest(
    points: np.ndarray,
    values: np.ndarray,
    support: np.ndarray,
    dimension: int,
    spacing: float,
    flat: bool,
    final: bool = True,
) -> np.ndarray:
    """The `values` at `points` that minimise E3 where `support` is under 1, held softly by the ring round them.

    That is |L values|² over the ring too, with L stiffer along the ring's creases than across them, plus the
    squared differences of L values between neighbours, as far as the ring's own curvature is smooth: these carry
    that curvature across. With `flat` it is the paper's membrane.
    """
    if flat:
        return _membrane(points, values, support, dimension, spacing)
    free, sketch = np.flatnonzero(support < 1), points.shape[1]
    if len(free) <= _MOST_FREE or dimension > 3:
        return _plate(points, values, support, dimension, spacing, final)
    # Solve a large hole on a coarser sample, and at full detail only the seam beside its rim.
    wider = spacing * (2 * len(free) / _MOST_FREE) ** (1 / dimension)
    coarse = thin(points, packing(dimension) * wider)
    solved = _plate(points[coarse], values[coarse], support[coarse], dimension, wider, final)
    frames = stencils(points[coarse], np.arange(len(coarse)), dimension, wider, surplus=False).frames
    tree, order = build(points[coarse])
    result, frames = values.copy(), frames[closest(points[coarse], points[free])[0]]
    result[free] = interpolate(tree, np.hstack([points[coarse], solved])[order], points[free], frames).rows[:, sketch:]
    if not final:
        return result
    support = support.copy()
    support[free[neighbors(points[support == 1], points[free], 1, 4 * spacing)[0][:, 0] < 0]] = 1
    return _plate(np.ascontiguousarray(result[:, :sketch]), result, support, dimension, spacing, final)


def _plate(
    points: np.ndarray, values: np.ndarray, support: np.ndarray, dimension: int, spacing: float, final: bool
) -> np.ndarray:
    rows = np.flatnonzero(support < 1)
    if not 0 < len(rows) < len(points):
        return values
    hops = _hops(points, rows, dimension, (4 if final else 2) if dimension < 3 else 1)
    rows, free = np.flatnonzero(np.isfinite(hops)), hops <= (3 if final else 1) * (dimension < 3)
    local = stencils(points, rows, dimension, spacing)
    ring = support[rows] == 1
    plain = local.matrix(local.laplace, len(points))
    operator, stiffness, bend2 = plain, 0.0, 0.0
    if dimension == 2 and ring.any():
        grain = _grain(local, points, rows, ring, spacing)
        operator = local.matrix(np.einsum("ikl,iklj->ij", grain, local.second[:, _HESSIAN]), len(points))
    surplus = local.matrix(local.surplus, len(points))[np.flatnonzero(~ring)]
    weighed = operator
    if dimension < 4 and ring.any() and final:
        links = _links(local, rows, len(points))
        curvature = plain @ ((points - points[rows[0]]) / spacing)
        stiffness, bend2 = _stiffness(curvature, links, ring), np.mean((curvature[ring] ** 2).sum(1))
        weighed = (sparse.diags_array(1 + stiffness * links.sum(1)) - stiffness * links) @ operator
    pull = support[free] ** 2 * (3 + 3.5 * stiffness * bend2 if dimension > 1 else 0.1) + 1e-12
    # The free points' rows of the energy's matrix.
    left, right = (sparse.vstack(terms, "csr") for terms in ([operator, surplus], [weighed, 3.0 * surplus]))
    inside = left.T.tocsr()[np.flatnonzero(free)] @ right
    result = values.copy()
    result[free] -= _solve(inside[:, free] + sparse.diags_array(pull), inside @ (values - values[rows[0]]))
    return result


def excess(points: np.ndarray, moved: np.ndarray, support: np.ndarray, spacing: float) -> float:
    """The largest move of a patch, over what its depth makes plausible. A ragged ring can throw it into open air."""
    depth = closest(points[support == 1], points[support < 1])[1].max()
    move = np.linalg.norm(moved[:, : points.shape[1]] - points, axis=1).max()
    return float(np.nan_to_num(move / (2.5 * spacing + 0.4 * depth), nan=np.inf))


def _membrane(
    points: np.ndarray, values: np.ndarray, support: np.ndarray, dimension: int, spacing: float
) -> np.ndarray:
    """Each free point at the mean of its neighbours, and so within the range of the shore; then back to its place."""
    free, (count, sketch) = np.flatnonzero(support < 1), points.shape
    index = neighbors(points, points[free], min(4 * dimension + 1, count))[0]
    links = sparse.csr_array((np.ones(index.size), (np.repeat(free, index.shape[1]), index.ravel())), (count, count))
    links += links.T
    energy = sparse.csr_array(sparse.diags_array(links.sum(1)) - links)[free]
    pull = sparse.diags_array(30 * support[free] ** 2 + 1e-9)
    result = values.copy()
    result[free] -= _solve(energy[:, free] + pull, energy @ (values - values[free[0]]))
    frames = stencils(np.ascontiguousarray(result[:, :sketch]), free, dimension, spacing, surplus=False).frames
    along = np.einsum("ikx,ix->ik", frames, points[free] - result[free, :sketch])
    result[free, :sketch] += np.einsum("ik,ikx->ix", along, frames)
    return result


def _hops(points: np.ndarray, rows: np.ndarray, dimension: int, most: int) -> np.ndarray:
    """How many stencils each point lies from `rows`; infinite beyond the `most`."""
    tree, order = build(points)
    count, hops = min(stencil_size(dimension), len(points)), np.full(len(points), np.inf)
    hops[rows] = 0
    for hop in range(1, most + 1):
        rows = order[reached(query(tree, points[rows], count, np.inf, room(count))[0])]
        rows = rows[hops[rows] > hop]
        hops[rows] = hop
    return hops


def _grain(local: Stencils, points: np.ndarray, rows: np.ndarray, ring: np.ndarray, spacing: float) -> np.ndarray:
    """For each row, a metric on its frame that is large in the direction along which the nearby ring is straight."""
    shore = np.flatnonzero(ring)[:: 1 + ring.sum() // _SHORE_SAMPLE]
    offsets = points[local.index[shore]] - points[rows[shore], None]
    bends = (local.second[shore] @ offsets)[:, _HESSIAN].reshape(len(shore), 2, -1)
    frames = local.frames[shore].astype(float)
    tensors = frames.transpose(0, 2, 1) @ (bends @ bends.transpose(0, 2, 1)) @ frames
    here = (points[rows] - points[rows[0]]) / spacing
    here, norms = here.astype(np.float32), (here**2).sum(1).astype(np.float32)
    apart2 = np.maximum(here @ (-2 * here[shore].T) + norms[:, None] + norms[shore], 0) + 4
    nearness = 1 / (apart2 * np.sqrt(apart2))
    spread = (nearness @ tensors.reshape(len(shore), -1)).reshape(len(rows), *tensors.shape[1:])
    bent = local.frames @ spread @ local.frames.transpose(0, 2, 1)
    total = np.trace(bent, axis1=1, axis2=2)[:, None, None] + 1e-300
    return ((1 + _ACROSS) * np.eye(2) - bent / total) * 2 / (1 + 2 * _ACROSS)


def _links(local: Stencils, rows: np.ndarray, points: int) -> sparse.csr_array:
    """Symmetric weights between the rows that are neighbours."""
    links = local.matrix(np.full(local.index.shape, 0.25 / local.index.shape[1]), points)[:, rows]
    return links + links.T


def _stiffness(curvature: np.ndarray, links: sparse.csr_array, ring: np.ndarray) -> float:
    """The weight of differences of curvature: high if, on the ring, they are small beside the curvature itself."""
    first, second = links.nonzero()
    known = ring[first] & ring[second]
    if not known.any():
        return 0.0
    change = np.mean((curvature[first[known]] - curvature[second[known]]) ** 2)
    ratio = np.mean(curvature[ring] ** 2) / (change + 1e-300)
    return float(min(3.0 * ratio**2, 1000.0))


def _solve(matrix: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
    """A positive definite system: by a banded factor, or by conjugate gradients where that would not fit."""
    from scipy.linalg import solveh_banded
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import cg

    matrix = sparse.csr_array(matrix)
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    place = np.argsort(order)
    entries = matrix.tocoo()
    column = place[entries.col]
    below = place[entries.row] - column
    if (below.max() + 1.0) * len(order) > _LARGEST_BAND:
        return np.column_stack([cg(matrix, target, rtol=1e-7, maxiter=2000)[0] for target in targets.T])
    band, lower = np.zeros((below.max() + 1, len(order)), order="F"), below >= 0
    band[below[lower], column[lower]] = entries.data[lower]
    band[0] *= 1 + 1e-12
    return solveh_banded(band, targets[order], overwrite_ab=True, lower=True, check_finite=False)[place]
