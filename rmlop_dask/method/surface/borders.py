"""Borders that heavy noise has blurred: the rows that it threw over them back nothing."""

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.geometry.tree import Found, Tree, build, points_at, query, search, search_buffer

from .patch_sums import MOST_NEIGHBORS
from .scales import ball_volume
from .surface import Surface, without

_SHORE_RADII, _SHORE_ROWS = 3.2, 45  # a ball of so many times the noise shows a border, if it holds so many rows
_BORDER_LEAN = 0.92  # that of a row on a blurred border, over that of a row on a sharp one
_SCOUTS, _SCOUT_LEAN, _SCOUT_REACH = 8, 0.6, 0.7  # one row in so many looks for a lean, and has those near it tested
_THINNING_OUT = 1.15  # a row whose spacing is this much over the usual one is tested too
_WIDER, _WIDER_LEAN = 1.7, 1.25  # the furthest rows have too few neighbours to tell, but for a wider ball
_CHANCE = 3.5  # the squared sum of n random offsets is seldom over so many times n


def trim_borders(surface: Surface, source: np.ndarray) -> tuple[Surface, np.ndarray]:
    """Leave out the rows that noise threw over a border. Where that is done, the border has no noise left."""
    dimension = surface.frames.shape[1]
    some = slice(None, None, _SCOUTS)
    crowded = ball_volume(dimension) * (_SHORE_RADII * surface.noise[some] / surface.spacing[some]) ** dimension
    crowded = (crowded > _SHORE_ROWS) & (surface.dimension[some] == dimension)
    if dimension == 1 or not crowded.any():
        return surface, source
    # Rows thin out beyond the border, so a place is judged by the rows that share its noise.
    levels, level = np.unique(surface.noise, return_inverse=True)
    share = np.bincount(level[some], crowded, len(levels)) / np.maximum(np.bincount(level[some], None, len(levels)), 1)
    blurred = np.flatnonzero((share > 0.5)[level] & (surface.dimension == dimension))
    if not len(blurred):
        return surface, source
    lost, noise = _spilled(surface, blurred), surface.noise.copy()
    noise[blurred] = 0
    return without(surface._replace(noise=noise), source, lost)


def _spilled(surface: Surface, rows: np.ndarray) -> np.ndarray:
    """Those `rows` whose neighbours lean further to one side than those of a row on a border, at any density."""
    dimension, tree = surface.frames.shape[1], surface.tree
    points, radii = points_at(tree, rows), _SHORE_RADII * surface.noise[rows].astype(float)
    limit = _BORDER_LEAN * 2 * ball_volume(dimension - 1) / ((dimension + 1) * ball_volume(dimension))
    found, scouts = search_buffer(MOST_NEIGHBORS), np.arange(0, len(rows), _SCOUTS)

    def lean(some: np.ndarray, wider: float = 1.0) -> np.ndarray:
        return leans(tree, points[some], MOST_NEIGHBORS, wider * radii[some], found)

    alarms = build(points[scouts[lean(scouts) > _SCOUT_LEAN * limit]])[0]
    sparse = surface.spacing[rows] > _THINNING_OUT * np.median(surface.spacing[rows[scouts]])
    near = query(alarms, points, 1, _SCOUT_REACH * radii.max(), found)[1][:, 0] <= _SCOUT_REACH * radii
    tested = np.flatnonzero(sparse | near)
    lost = lean(tested) > limit
    rest = np.flatnonzero(~lost & sparse[tested])
    lost[rest] = lean(tested[rest], _WIDER) > _WIDER_LEAN * limit
    return rows[tested[lost]]


@kernel
def leans(tree: Tree, points: np.ndarray, most: int, limits: np.ndarray, found: Found) -> np.ndarray:
    """How far the mean of the `most` nearest rows within its limit lies from each point; or 0 if chance explains it.

    The unit is the limit or, if that is infinite, the distance to the farthest of them.
    """
    result = np.empty(len(points))
    for i in range(len(points)):
        radius2, lean2 = limits[i] ** 2, 0.0
        count = search(tree, points[i], most, radius2, found)
        if radius2 == np.inf:
            radius2 = 0.0
            for j in range(count):
                radius2 = max(radius2, found.distance2[j])
        for a in range(points.shape[1]):
            total = 0.0
            for j in range(count):
                total += tree.axes[a, found.index[j]] - points[i, a]
            lean2 += total * total
        result[i] = np.sqrt(lean2 / radius2) / count if lean2 > _CHANCE * count * radius2 else 0.0
    return result
