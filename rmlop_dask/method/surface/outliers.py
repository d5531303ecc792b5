"""Which rows are strays. Being on no manifold is not enough: foliage and small populations are data."""

import numpy as np

from rmlop_dask.method.geometry.graphs import components
from rmlop_dask.method.geometry.tree import Tree, points_at, query, restore, search_buffer

from .first_fit import noise_reach2
from .surface import Surface

_NEIGHBORS = 8  # more make the vote steadier, and take larger small groups for strays
_APART = 1.85  # a stray is so many times as far from its neighbours as they are from theirs,
_APART_FROM_MANIFOLD, _ON_MANIFOLD = 1.8, 0.75  # or so many, where this share of them are certainly on a manifold
_LITTERED, _APART_IN_LITTER = 0.005, 1.55  # or so many, where over this share of all rows are litter
_FURTHEST_NOISE = 1.5  # a lone row within so many times the squared reach of the noise is noise,
_IN_PLANE = 0.15  # and one that rises no more steeply from its nearest neighbour is in the manifold
_NOISE_REACH = 14  # no stray is within the root of this, plus twice the directions across, times the noise
_LITTER, _LITTER_ROW = 4.5, 3.0  # litter is so many times sparser than the manifold that it surrounds; a row of it
_TOUCHING = 0.12  # the least share of litter that has that manifold among its neighbours; a crown on a trunk has less


def take_back(surface: Surface) -> Surface:
    """Put on the manifold the lone rows that no patch held, if they lie in it, or no further off than noise throws one.

    The arrays of `surface` are changed in place.
    """
    tree, lone = surface.tree, np.flatnonzero(surface.dimension == 0)
    if not len(lone) or tree.size <= _NEIGHBORS:
        return surface
    index = _nearest_others(tree, lone)[0]
    among = (surface.dimension[index] > 0).mean(1) >= _ON_MANIFOLD
    lone, index = lone[among], index[among]
    offsets = points_at(tree, lone)[:, None] - points_at(tree, index)
    nearest = np.where(surface.dimension[index] > 0, (offsets**2).sum(2), np.inf).argmin(1)
    host, offsets = index[np.arange(len(lone)), nearest], offsets[np.arange(len(lone)), nearest]
    frames = surface.frames[host]
    heights = offsets - np.einsum("ik,ikx->ix", np.einsum("ikx,ix->ik", frames, offsets), frames)
    height2, across = (heights**2).sum(1), offsets.shape[1] - surface.dimension[host].astype(int)
    noisy = height2 <= _FURTHEST_NOISE * noise_reach2(surface.noise[lone] ** 2, across)
    held = noisy | (height2 <= _IN_PLANE**2 * (offsets**2).sum(1))
    tree.axes[:, lone[noisy]] -= heights[noisy].T
    tree.rest[:, lone[noisy]] = tree.rest[:, host[noisy]]
    for values in surface[1:]:
        values[lone[held]] = values[host[held]]
    return surface._replace(tree=restore(tree.axes, tree.nodes, tree.rest))


def strays(surface: Surface, doubted: np.ndarray) -> np.ndarray:
    """Those `doubted` rows that are far from neighbours which are close to each other, and litter.

    Among litter, chance flatters some rows, so all are tested, and more strictly.
    """
    tree, (_, dimension, sketch) = surface.tree, surface.frames.shape
    if not len(doubted) or tree.size <= _NEIGHBORS:
        return doubted[:0]
    own, theirs, number = _reaches(tree, doubted)
    power, (litter, small) = max(2 / dimension, 1), _litter(own, theirs, number)
    limit = np.where((number < 0).mean(1) >= _ON_MANIFOLD, _APART_FROM_MANIFOLD, _APART) ** power
    if litter.sum() > _LITTERED * tree.size:
        sure = doubted[litter | (small & (surface.dimension[doubted] == 0))]
        doubted, limit = np.arange(tree.size), _APART_IN_LITTER**power
        own, theirs, _ = _reaches(tree, doubted)
    else:
        sure = doubted[litter]
    beyond_noise = own**2 > (_NOISE_REACH + 2 * (sketch - dimension)) * surface.noise[doubted] ** 2
    return np.union1d(sure, doubted[(own > limit * np.median(theirs, axis=1)) & beyond_noise])


def _reaches(tree: Tree, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How far rows are from their neighbours, and those from theirs; and each neighbour's place in `rows`, or -1."""
    reach, number = np.zeros(tree.size, np.float32), np.full(tree.size, -1, np.int32)
    number[rows] = np.arange(len(rows))
    index, reach[rows] = _nearest_others(tree, rows)
    beside = np.flatnonzero(np.bincount(index.ravel(), minlength=tree.size).astype(bool) & (number < 0))
    reach[beside] = _nearest_others(tree, beside)[1]
    return reach[rows], reach[index], number[index]


def _nearest_others(tree: Tree, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest other rows, and their mean distance."""
    index, distances = query(tree, points_at(tree, places), _NEIGHBORS + 1, np.inf, search_buffer(_NEIGHBORS + 1))
    index[np.arange(len(index)), distances.argmin(1)] = index[:, 0]
    return index[:, 1:], distances.sum(1) / _NEIGHBORS


def _litter(own: np.ndarray, theirs: np.ndarray, number: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of connected parts that lie all round a manifold, and are far sparser than it; and of small parts.

    `own` and `theirs` are the reach of the doubted rows and of their neighbours, whose `number` is -1 if not doubted.
    """
    first, column = np.nonzero((number >= 0) & (own[:, None] < _APART * theirs))
    parts = components(first, number[first, column], len(own))
    touched = (number < 0).sum(1)
    shore = np.where(number < 0, np.log(theirs + 1e-30), 0).sum(1) / np.maximum(touched, 1)
    size, touching = np.bincount(parts), np.bincount(parts, touched > 0)
    shore = np.exp(np.bincount(parts, shore) / np.maximum(touching, 1))
    usual = np.exp(np.bincount(parts, np.log(own + 1e-30)) / size)
    littered = (touching > _TOUCHING * size) & (usual > _LITTER * shore)
    return littered[parts] & (own > _LITTER_ROW * shore[parts]), size[parts] <= _NEIGHBORS
