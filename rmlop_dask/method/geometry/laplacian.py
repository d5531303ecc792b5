"""The operator L of the repair term (Eq. 11), as weights on each point's nearest neighbours."""

import functools
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel
from rmlop_dask.method.compiled.simd import add_mix, scale

from .least_squares import SparseRows
from .patch import Patch, chart, empty_patch, factorise, gather, principal_frame, set_window, sizes, solve, term_count
from .tree import Found, Tree, build, nearest, search_buffer

_POINTS_PER_TERM, _CURVE_POINTS = 2, 5  # in a stencil: more are steadier, blur more, and widen a fill's matrix
_FRAME_DECAY = 3.0  # of the weights that give the frame, over the squared radius: steeper is more local, and noisier
_WINDOW = 1.5  # widens the fit's window, so that the farthest neighbour still counts
# In squared radii. A neighbour's slope and its weight are taken as if it lay so much farther off: less trusts the
# nearest ones more, and lets their errors in.
_SLOPE_FLOOR, _WEIGHT_FLOOR = 0.02, 0.1
_SECOND_RIDGE, _SURPLUS_RIDGE = 2e-4, 1e-3  # more steadies a lopsided stencil, and flattens what it measures


class Stencils(NamedTuple):
    """A quadric through the neighbours of each of some points, as weights on those neighbours."""

    index: np.ndarray  # type: ignore[assignment]  # (rows, neighbours)
    second: np.ndarray  # (rows, 3 or 1, neighbours), times spacing²: a surface's f_uu, f_uv, f_vv, or else Δf alone
    surplus: np.ndarray  # (rows, neighbours): the quadric through the others, less the point itself
    frames: np.ndarray

    @property
    def laplace(self) -> np.ndarray:
        """The weights of the Laplacian, times spacing²."""
        return self.second[:, ::2].sum(1)

    def matrix(self, weights: np.ndarray) -> SparseRows:
        """`weights`, one for each neighbour, as an operator on all points."""
        rows, count = self.index.shape
        return SparseRows(weights.ravel(), self.index.ravel(), np.arange(rows + 1) * count)

    def apply(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """That operator times `values`."""
        return (weights[:, None] @ values.take(self.index, axis=0))[:, 0]


class _Asked(NamedTuple):
    centers: np.ndarray
    with_surplus: np.ndarray
    spacing: float
    mixes: np.ndarray  # see `_derivatives`


def stencil_size(dimension: int) -> int:
    """How many points a row of L reads, its own included."""
    return _POINTS_PER_TERM * term_count(dimension) + 1 if dimension > 1 else _CURVE_POINTS


def stencils(
    points: np.ndarray, rows: np.ndarray, dimension: int, spacing: float, surplus: np.ndarray | bool = False
) -> Stencils:
    """The stencils of some `rows` of `points`. A `surplus` takes a second fit, and is zero where it is not asked."""
    tree, order = build(points)
    count, sketch = min(stencil_size(dimension), len(points)), points.shape[1]
    asked = _Asked(points[rows], np.full(len(rows), surplus), spacing, _derivatives(dimension))
    index, *rest = _stencils(tree, asked, count, empty_patch(sketch, sketch, dimension, count), search_buffer(count))
    return Stencils(order.astype(np.int32)[index], *rest)


def laplacian(points: np.ndarray, rows: np.ndarray, dimension: int, spacing: float) -> tuple[SparseRows, np.ndarray]:
    """The `rows` of the Laplace-Beltrami operator on `points`, times spacing², and their tangent frames.

    The paper's Gaussian weights do not reproduce linear functions, so their minimiser is uneven and flat.
    These are the Laplacian of a local quadric, and exact on quadratic functions of the tangent coordinates.
    """
    local = stencils(points, rows, dimension, spacing)
    return local.matrix(local.laplace), local.frames


def reached(index: np.ndarray) -> np.ndarray:
    """The points that occur in `index`."""
    return np.flatnonzero(np.bincount(index.ravel()))


@functools.cache
def _derivatives(dimension: int) -> np.ndarray:
    """The rows of `Stencils.second`, as sums of a quadric's coefficients. A plane has none of these."""
    first, second = np.tril_indices(dimension)
    mixes = np.diag([2.0, 1.0, 2.0]) if dimension == 2 else 2.0 * (first == second)[None]
    return np.hstack([np.zeros((len(mixes), dimension + 1)), mixes])[:, : term_count(dimension)].copy()


@inner
def _weights_of(patch: Patch, padded: int, own: int, out: np.ndarray) -> None:
    """The weights that give a mix of the terms of the fit to the differences from the `own` row.

    The mix is the first row of `coefficients`, and is used up.
    """
    solve(patch, patch.coefficients, 0 * own, 0 * own + 1)
    scale(patch.weighted, patch.basis[0], 0.0, padded)
    add_mix(patch.weighted, patch.basis, patch.coefficients[0], sizes(patch)[2], padded)
    total = 0.0
    for j in range(len(out)):
        out[j] = patch.weighted[j] * patch.weights[j]
        total += out[j]
    out[own] -= total


@kernel
def _stencils(
    tree: Tree, asked: _Asked, count: int, patch: Patch, found: Found
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    centers, with_surplus, spacing, mixes = asked
    dimension, sketch, terms, _ = sizes(patch)
    index, surplus = np.empty((len(centers), count), np.uint32), np.zeros((len(centers), count))
    second = np.empty((len(centers), len(mixes), count))
    frames, mix = np.empty((len(centers), dimension, sketch), np.float32), patch.coefficients[0]
    radius2 = spacing * spacing
    for i in range(len(centers)):
        _, radius2 = nearest(tree, centers[i], count, radius2, found)
        radius2 += 1e-6 * spacing * spacing
        padded = gather(patch, tree, found, count, centers[i], np.sqrt(radius2))
        own = 0
        for j in range(padded):
            patch.weights[j] = np.exp(-_FRAME_DECAY * found.distance2[j] / radius2) if j < count else 0.0
            own = j if j < count and found.distance2[j] < found.distance2[own] else own
        principal_frame(patch, padded)
        chart(patch, padded)
        set_window(patch, padded, _WINDOW)
        for j in range(count):  # a neighbour that lies steeply above the plane is on another sheet
            steep = patch.misfit2[j] / (patch.radius2[j] + _SLOPE_FLOOR)
            patch.weights[j] = patch.window[j] / (1.0 + steep**4) / (patch.radius2[j] + _WEIGHT_FLOOR)
            index[i, j] = found.index[j]
        for k in range(dimension):
            for a in range(sketch):
                frames[i, k, a] = patch.frame[k, a]
        if terms > dimension + 1:
            factorise(patch, padded, _SECOND_RIDGE)
            for m in range(len(mixes)):
                for s in range(terms):
                    mix[s] = mixes[m, s] * spacing**2 / radius2
                _weights_of(patch, padded, own, second[i, m])
        if with_surplus[i] or terms == dimension + 1:
            patch.weights[own] = 0.0
            factorise(patch, padded, _SURPLUS_RIDGE)
            for s in range(terms):
                mix[s] = s == 0
            _weights_of(patch, padded, own, surplus[i])
        for j in range(count if terms == dimension + 1 else 0):  # a plane's surplus is all curvature
            second[i, 0, j] = 2 * dimension * surplus[i, j] * spacing**2 / radius2
            surplus[i, j] *= with_surplus[i]
    return index, second, surplus, frames
