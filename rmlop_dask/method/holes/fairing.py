"""The minimiser of the repair term over a hole: the smoothest patch that continues the ring round it."""

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.geometry.laplacian import Stencils, reached, stencil_size, stencils
from rmlop_dask.method.geometry.least_squares import SparseRows, band_order, both_ways, minimise, plus_differences
from rmlop_dask.method.geometry.neighbors import closest, neighbors
from rmlop_dask.method.geometry.tree import build, query, search_buffer
from rmlop_dask.method.placing.lift import interpolate
from rmlop_dask.method.placing.sampling import packing, thin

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
    frames = stencils(points[coarse], np.arange(len(coarse)), dimension, wider).frames
    tree = build(np.hstack([points[coarse], solved]), sketch)[0]
    result, frames = values.copy(), frames[closest(points[coarse], points[free])[0]]
    result[free] = interpolate(tree, points[free], frames).rows[:, sketch:]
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
    ring = support[rows] == 1
    local = stencils(points, rows, dimension, spacing, ~ring)
    place = np.full(len(points), -1, np.int32)
    place[rows] = np.arange(len(rows))
    links = both_ways(place[local.index], 0.25 / local.index.shape[1])
    weights, stiffness, bend2 = local.laplace, 0.0, 0.0
    if dimension == 2 and ring.any():
        weights = np.einsum("ikl,iklj->ij", _grain(local, points, rows, ring, spacing), local.second[:, _HESSIAN])
    operator = weighed = local.matrix(weights)
    if dimension < 4 and ring.any() and final:
        curvature = local.apply(local.laplace, (points - points[rows[0]]) / spacing)
        stiffness, bend2 = _stiffness(curvature, links, ring), np.mean((curvature[ring] ** 2).sum(1))
        weighed = plus_differences(operator, links, 1.0, stiffness, len(points))
    surplus = local.matrix(np.sqrt(3) * local.surplus)
    order = rows[band_order(links)]
    order = order[free[order]]
    pull = support[order] ** 2 * (3 + 3.5 * stiffness * bend2 if dimension > 1 else 0.1) + 1e-12
    return minimise([(operator, weighed), (surplus, surplus)], values, order, pull)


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
    near = np.full((count, index.shape[1]), -1, np.int32)
    near[free] = index
    links, each = (
        both_ways(near, 1.0),
        SparseRows(np.ones(count), np.arange(count, dtype=np.int32), np.arange(count + 1)),
    )
    order = band_order(links)
    order = order[support[order] < 1]
    energy = each, plus_differences(each, links, 0.0, 1.0, count)
    result = minimise([energy], values, order, 30 * support[order] ** 2 + 1e-9)
    frames = stencils(np.ascontiguousarray(result[:, :sketch]), free, dimension, spacing).frames
    along = np.einsum("ikx,ix->ik", frames, points[free] - result[free, :sketch])
    result[free, :sketch] += np.einsum("ik,ikx->ix", along, frames)
    return result


def _hops(points: np.ndarray, rows: np.ndarray, dimension: int, most: int) -> np.ndarray:
    """How many stencils each point lies from `rows`; infinite beyond the `most`."""
    tree, order = build(points)
    count, hops = min(stencil_size(dimension), len(points)), np.full(len(points), np.inf)
    hops[rows] = 0
    for hop in range(1, most + 1):
        rows = order[reached(query(tree, points[rows], count, np.inf, search_buffer(count))[0])]
        rows = rows[hops[rows] > hop]
        hops[rows] = hop
    return hops


def _grain(local: Stencils, points: np.ndarray, rows: np.ndarray, ring: np.ndarray, spacing: float) -> np.ndarray:
    """For each row, a metric on its frame that is large in the direction along which the nearby ring is straight."""
    shore = np.flatnonzero(ring)[:: 1 + ring.sum() // _SHORE_SAMPLE]
    offsets = points[local.index[shore]] - points[rows[shore], None]
    bends = (local.second[shore] @ offsets / spacing)[:, _HESSIAN].reshape(len(shore), 2, -1)
    frames = local.frames[shore].astype(float)
    tensors = frames.transpose(0, 2, 1) @ (bends @ bends.transpose(0, 2, 1)) @ frames
    here = np.ascontiguousarray((points[rows] - points[rows[0]]).T / spacing, np.float32)
    spread = _nearness(here, here.take(shore, axis=1)) @ tensors.reshape(len(shore), -1).astype(np.float32)
    spread = spread.reshape(len(rows), *tensors.shape[1:]).astype(float)
    bent = local.frames @ spread @ local.frames.transpose(0, 2, 1)
    total = np.trace(bent, axis1=1, axis2=2)[:, None, None] + 1e-300
    return ((1 + _ACROSS) * np.eye(2) - bent / total) * 2 / (1 + 2 * _ACROSS)


@kernel
def _nearness(places: np.ndarray, shore: np.ndarray) -> np.ndarray:
    """Weights that fall as the cube of the distance, from each column of `places` to each of `shore`."""
    weights = np.full((places.shape[1], shore.shape[1]), 4, np.float32)
    for i in range(len(weights)):
        for a in range(len(places)):
            for j in range(shore.shape[1]):
                weights[i, j] += (shore[a, j] - places[a, i]) ** 2
        for j in range(shore.shape[1]):
            weights[i, j] = np.float32(1.0) / (weights[i, j] * np.sqrt(weights[i, j]))
    return weights


def _stiffness(curvature: np.ndarray, links: SparseRows, ring: np.ndarray) -> float:
    """The weight of differences of curvature: high if, on the ring, they are small beside the curvature itself."""
    first, second = np.repeat(np.arange(len(ring)), np.diff(links.starts)), links.columns
    known = np.flatnonzero(ring[first] & ring[second] & (first <= second))
    if not len(known):
        return 0.0
    change = np.mean((curvature.take(first[known], axis=0) - curvature.take(second[known], axis=0)) ** 2)
    ratio = np.mean(curvature[ring] ** 2) / (change + 1e-300)
    return float(min(3.0 * ratio**2, 1000.0))
