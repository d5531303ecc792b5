"""Which rows belong to the manifold, judged from what the first patches say of them."""

from typing import TYPE_CHECKING

import numpy as np

from .scales import Scales, ball_volume
from .tree import query, room
from . import T

if TYPE_CHECKING:
    from .surface import Surface

_LARGEST_CLUMP = 5000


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


def strays(surface: "Surface", doubted: np.ndarray, noise: float, littered: bool) -> np.ndarray:
    """Those `doubted` rows that smoothing left behind: far from neighbours that are close to each other.

    Where plain outliers are rare, such a row is more likely a true one in a sparse place, and must be further off.
    Where they are common, so is a row that stands above the planes of neighbours that were smoothed better.
    """
    _, dimension, sketch = surface.frames.shape
    points, count = surface.rows[:, :sketch], min(2 * dimension + 6, len(surface.rows))
    index, distances = query(surface.tree, points[doubted], count, np.inf, room(count))
    usual = (count / ball_volume(dimension)) ** (1 / dimension) * dimension / (dimension + 1)
    limit = (T.get('lof',1.6) if littered else 2.4) ** max(2 / dimension, 1) * usual
    lost = distances.mean(1) > limit * surface.spacing[index].min(1, initial=np.inf)
    if littered:
        along = np.einsum("ijkx,ijx->ijk", surface.frames[index], points[doubted, None] - points[index])
        heights2 = np.sort(distances**2 - (along**2).sum(2), axis=1)[:, count // 2]
        rough = surface.variance[doubted] > 3 * surface.variance[index].min(1, initial=np.inf)
        lost |= rough & (heights2 > T.get('hh',2) * (sketch - dimension) * noise**2 + (0.1 * distances.mean(1)) ** 2)
    return doubted[lost]
