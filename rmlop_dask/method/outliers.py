"""Which rows belong to the manifold, judged from what the first patches say of them."""

import numpy as np

from .scales import Scales
from .tree import Tree, query, room
from . import T

_LARGEST_CLUMP = 5000


def inliers(
    tree: Tree, points: np.ndarray, sums: np.ndarray, parts: np.ndarray, scales: Scales, total: int
) -> np.ndarray:
    """The rows that some patch trusts, less lonely rows that only thick patches do, and less clumps.

    `sums` and `parts` are what `first_level` gives, and `total` counts the rows of the whole cloud.
    """
    trusted = sums[:, 0] > 0.05
    if not scales.manifold or not trusted.any():
        return trusted
    misfit2, _, radius, thickness = (sums[:, 2:] / (sums[:, 1:2] + 1e-300)).T
    across = max(points.shape[1] - scales.dimension, 1)
    doubted = np.flatnonzero(trusted & ((misfit2 > T.get('db',2.5) * across * scales.noise**2) | (radius > 1.6 * scales.radius)))
    trusted[doubted[_lonely(tree, points, doubted, scales.dimension)]] = False

    # A clump is a small connected part that is nowhere flat.
    size, summed = np.bincount(parts, trusted), np.bincount(parts, thickness * trusted)
    typical = np.median(thickness[::8][trusted[::8]]) if trusted[::8].any() else 0
    clump = (size < min(0.05 * total, _LARGEST_CLUMP)) & (summed > max(0.2, 1.5 * typical) * size)
    clump |= size < min(scales.dimension + 3, total)
    T['dbg']=(points,trusted & ~clump[parts],misfit2,radius,thickness,size[parts],sums[:,0])
    return trusted & ~clump[parts]


def _lonely(tree: Tree, points: np.ndarray, rows: np.ndarray, dimension: int) -> np.ndarray:
    """Whether each row's neighbours are far further from it than they are from their own."""
    count = min(2 * dimension + 6, len(points))
    index, distances = query(tree, points[rows], count, np.inf, room(count))
    others, place = np.unique(index, return_inverse=True)
    reach = query(tree, points[others], count, np.inf, room(count))[1].mean(1)
    return distances.mean(1) > T.get('lof',1.9) * np.median(reach[place.reshape(index.shape)], axis=1)
