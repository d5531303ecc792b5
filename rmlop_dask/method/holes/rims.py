"""The rims of an even sample: the points beside a gap, and the direction of the gap from each."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel
from rmlop_dask.method.compiled.simd import add_scaled, dot, peak, scale
from rmlop_dask.method.geometry.graphs import components
from rmlop_dask.method.geometry.neighbors import neighbors
from rmlop_dask.method.geometry.patch import Patch, chart, empty_patch, gather, principal_frame, sizes
from rmlop_dask.method.geometry.tree import Found, Tree, build, search, search_buffer
from rmlop_dask.method.placing.sampling import directions

_GAP = 1.45  # the radius of an empty ball that a full sample cannot hold, in disk radii
_LINK = 3.2


class Rim(NamedTuple):
    """Points beside a gap, and the unit tangent from each into it."""

    points: np.ndarray
    outward: np.ndarray


def find_rim(points: np.ndarray, frames: np.ndarray, asked: np.ndarray, radius: float) -> Rim:
    """Which of the `asked` points of a Poisson-disk sample touch an empty ball that lies along the manifold.

    Algorithm 1 calls a point a border when its count of neighbours is below the median, as half of all are.
    """
    _, dimension, sketch = frames.shape
    tree = build(points)[0]
    most = min(24 * 2 ** (dimension - 1), 400)
    patch, table = empty_patch(sketch, sketch, dimension, most), directions(dimension, 0)
    outward = _gaps(tree, points[asked], frames[asked], radius, table, most, patch, search_buffer(most))
    open_side = outward.any(1)
    return Rim(points[asked[open_side]], outward[open_side])


def loops(rim: Rim, radius: float) -> list[Rim]:
    """The connected pieces of a rim. The two sides of a narrow strip, back to back, are not joined."""
    if not len(rim.points):
        return []
    index, distances = neighbors(rim.points, rim.points, 16, 2 * _LINK * radius)
    first, column = np.nonzero(index >= 0)
    second = index[first, column]
    towards = (rim.points[second] - rim.points[first]) / np.maximum(distances[first, column], 1e-300)[:, None]
    ahead, back = (rim.outward[first] * towards).sum(1), -(rim.outward[second] * towards).sum(1)
    alike = (rim.outward[second] * rim.outward[first]).sum(1)
    beside, apart = np.minimum(ahead, back), distances[first, column] / radius
    # Across a strip that bends, the ways of its two sides are opposed but tilt off the line between them.
    backs = (beside <= -0.55) | ((alike < -0.6) & (ahead + back < -0.4))
    near = (apart < _LINK) & (ahead + back > -1.1) & (~backs | (apart < 1.8))
    # Somewhere along a long rim a few points in a row show no gap. Beyond them it goes on, facing the same way.
    linked = near | ((alike > 0.6) & (beside > -0.4))
    labels = components(first[linked], second[linked], len(rim.points))
    pieces = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return [Rim(rim.points[piece], rim.outward[piece]) for piece in pieces]


def facing(rim: Rim, targets: np.ndarray) -> np.ndarray:
    """The cosine between each point's way into the gap and its way to its target."""
    ways = targets - rim.points
    return (ways * rim.outward).sum(1) / np.maximum(np.linalg.norm(ways, axis=1), 1e-300)


@inner
def _free_side(patch: Patch, padded: int, table: np.ndarray, outward: np.ndarray) -> bool:
    """Whether a unit ball fits beside the origin, along the frame. `outward`, unless empty, sums all such ways."""
    dimension, sketch = sizes(patch)[:2]
    direction, free, depth = patch.spreads, False, patch.weighted
    # The ball is flattened across the frame, to follow a sheet that bends.
    scale(patch.window, patch.radius2, -1.0, padded)
    add_scaled(patch.window, patch.misfit2, -0.4 if dimension > 1 else -1.0, padded)
    for t in range(-1, 2 if dimension == 1 else 10 * dimension):
        length2 = 1e-30
        for k in range(dimension):  # first, straight away from the neighbours
            direction[k] = table[t, k] if t >= 0 else -dot(patch.basis[1 + k], patch.basis[0], padded)
            length2 += direction[k] ** 2
        scale(depth, patch.window, 1.0, padded)
        for k in range(dimension):
            direction[k] /= np.sqrt(length2)
            add_scaled(depth, patch.basis[1 + k], 2.2 * direction[k], padded)
        if depth[peak(depth, padded)] <= 0.21 and length2 > 1e-20:
            if not len(outward):
                return True
            free = True
            for k in range(dimension):
                for a in range(sketch):
                    outward[a] += direction[k] * patch.frame[k, a]
    return free


@kernel
def _gaps(
    tree: Tree,
    centers: np.ndarray,
    frames: np.ndarray,
    radius: float,
    table: np.ndarray,
    most: int,
    patch: Patch,
    found: Found,
) -> np.ndarray:
    dimension, sketch = sizes(patch)[:2]
    outward, spare = np.zeros((len(centers), sketch)), np.empty(0)
    for i in range(len(centers)):
        count = search(tree, centers[i], most, (2.2 * _GAP * radius) ** 2, found)
        padded = gather(patch, tree, found, count, centers[i], _GAP * radius)
        for k in range(dimension):
            for a in range(sketch):
                patch.frame[k, a] = frames[i, k, a]
        chart(patch, padded)
        if not _free_side(patch, padded, table, outward[i]):
            continue
        # Beyond a sharp edge a face's own plane is empty too, but not the plane that both faces share.
        for j in range(padded):
            patch.weights[j] = patch.basis[0, j]
        principal_frame(patch, padded)
        chart(patch, padded)
        real = dimension == 1 or count <= 2 * dimension or _free_side(patch, padded, table, spare)
        length2 = 1e-30
        for a in range(sketch):
            length2 += outward[i, a] ** 2
        for a in range(sketch):
            outward[i, a] *= real / np.sqrt(length2)
    return outward
