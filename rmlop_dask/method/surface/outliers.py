"""Which rows belong to the manifold, judged from what the first patches say of them."""

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.geometry.tree import Found, Tree, build, points_at, query, search, search_buffer

from .first_fit import MOST_NEIGHBORS
from .scales import SHORE_RADII, Scales, ball_volume
from .surface import Surface

_LARGEST_CLUMP = 5000
_BORDER_LEAN = 0.92  # that of a row on a blurred border, over that of a row on a sharp one


def inliers(sums: np.ndarray, parts: np.ndarray, scales: Scales, total: int) -> np.ndarray:
    """The rows that some patch trusts, less clumps: small connected parts that are nowhere flat.

    `sums` and `parts` are what `first_level` gives, and `total` counts the rows of the whole cloud.
    """
    trusted = sums[:, 0] > 0.05
    if not scales.manifold or not trusted[::8].any():
        return trusted
    thickness = sums[:, 5] / (sums[:, 1] + np.float32(1e-30))
    size, summed = np.bincount(parts, trusted), np.bincount(parts, thickness * trusted)
    thick = summed > max(0.2, 1.5 * np.median(thickness[::8][trusted[::8]])) * size
    clump = (thick & (size < min(0.05 * total, _LARGEST_CLUMP))) | (size < scales.dimension + 3)
    return trusted & ~clump[parts]


def strays(surface: Surface, doubted: np.ndarray, noise: float, littered: bool) -> np.ndarray:
    """Those `doubted` rows that smoothing left behind: far from neighbours that are close to each other.

    Where plain outliers are rare, such a row is more likely a true one in a sparse place, and must be further off.
    Where they are common, so is a row that stands above the planes of neighbours that were smoothed better.
    """
    _, dimension, sketch = surface.frames.shape
    points, count = points_at(surface.tree, doubted), min(2 * dimension + 6, surface.tree.size)
    index, distances = query(surface.tree, points, count, np.inf, search_buffer(count))
    usual = (count / ball_volume(dimension)) ** (1 / dimension) * dimension / (dimension + 1)
    limit = (1.6 if littered else 2.4) ** max(2 / dimension, 1) * usual
    lost = distances.mean(1) > limit * surface.spacing[index].min(1, initial=np.inf)
    if littered:
        along = np.einsum("ijkx,ijx->ijk", surface.frames[index], points[:, None] - points_at(surface.tree, index))
        heights2 = np.sort(distances**2 - (along**2).sum(2), axis=1)[:, count // 2]
        rough = surface.variance[doubted] > 3 * surface.variance[index].min(1, initial=np.inf)
        lost |= rough & (heights2 > 2 * (sketch - dimension) * noise**2 + (0.1 * distances.mean(1)) ** 2)
    return doubted[lost]


def spilled(surface: Surface, noise: float) -> np.ndarray:
    """The rows that noise threw over a border: their neighbours lean further to one side than those of a row on it.

    How far they lean does not depend on the density. Only rows near a leaning one of a sparse sample are tested.
    """
    count, dimension, _ = surface.frames.shape
    points, radius = points_at(surface.tree, np.arange(count)), SHORE_RADII * noise
    limit = _BORDER_LEAN * 2 * ball_volume(dimension - 1) / ((dimension + 1) * ball_volume(dimension))
    found, scouts = search_buffer(MOST_NEIGHBORS), points[::8].copy()
    scouts = scouts[leans(surface.tree, scouts, MOST_NEIGHBORS, radius, found) > 0.6 * limit]
    sparse = surface.spacing > 1.15 * np.median(surface.spacing[::8])
    tested = np.flatnonzero(sparse | (query(build(scouts)[0], points, 1, 0.7 * radius, found)[0][:, 0] >= 0))
    lost = leans(surface.tree, points[tested], MOST_NEIGHBORS, radius, found) > limit
    # The furthest rows have too few neighbours to tell, but for a wider ball.
    rest = np.flatnonzero(~lost & sparse[tested])
    lost[rest] = leans(surface.tree, points[tested[rest]], MOST_NEIGHBORS, 1.7 * radius, found) > 1.25 * limit
    return tested[lost]


@kernel
def leans(tree: Tree, points: np.ndarray, most: int, limit: float, found: Found) -> np.ndarray:
    """How far the mean of the `most` nearest rows within `limit` lies from each point; or 0 if chance explains it.

    The unit is `limit` or, if that is infinite, the distance to the farthest of them.
    """
    result = np.empty(len(points))
    for i in range(len(points)):
        count, lean2, radius2 = search(tree, points[i], most, limit * limit, found), 0.0, limit * limit
        if limit == np.inf:
            radius2 = 0.0
            for j in range(count):
                radius2 = max(radius2, found.distance2[j])
        for a in range(points.shape[1]):
            total = 0.0
            for j in range(count):
                total += tree.axes[a, found.index[j]] - points[i, a]
            lean2 += total * total
        result[i] = np.sqrt(lean2 / radius2) / count if lean2 > 3.5 * count * radius2 else 0.0
    return result
