"""Which rows are strays. Being on no manifold is not enough: foliage and small populations are data."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.graphs import components
from rmlop_dask.method.geometry.partition import bounds
from rmlop_dask.method.geometry.tree import Tree, points_at, query, restore, search_buffer

from .first_fit import noise_reach2
from .surface import Surface

_NEIGHBORS = 8  # more make the vote steadier, and take larger small groups for strays
_APART = 2.1  # a stray is so many times as far from its neighbours as they are from theirs,
_APART_FROM_MANIFOLD, _ON_MANIFOLD = 1.8, 0.75  # or so many, where this share of them are certainly on a manifold
_APART_THOUGH_FLAT = 3.0  # or so many, if a patch of its own was flat, as that of a wire beside its pole is
_ALONE = 0.68  # or even its nearest is this share of that limit away, which chance hardly ever brings about
_ADRIFT, _HOPS = 5.5, 3  # or it is so many times sparser than foliage within so many neighbours of it
_LITTERED, _APART_IN_LITTER = 0.005, 1.55  # or so many, where over this share of all rows are litter
_HOVERING = 0.33  # a row's height above its neighbours, over its distance from them, that few but a sharp corner reach
_IN_PLANE = 0.15  # a lone row that rises no more steeply from its nearest neighbour is in the manifold
_FURTHEST = 100  # if it is within so many spacings, as a row of a part 1,000 times sparser is
_NOISE_REACH = 14  # no stray is within the root of this, plus twice the directions across, times the noise
_LITTER, _LITTER_ROW = 4.5, 3.0  # litter is so many times sparser than the manifold that it surrounds; a row of it
_TOUCHING, _MOSTLY_TOUCHING = 0.02, 0.5  # shares of a part that touch the manifold: the least, and enough
_ENCLOSED, _ENCLOSED_SAMPLE = 0.6, 500  # or else its box holds this share of the manifold, judged by so many rows


def take_back(surface: Surface, certain: np.ndarray) -> tuple[Surface, np.ndarray]:
    """Put on the manifold the lone rows that no patch held, if they lie in it, or no further off than noise throws one.

    Only one amid `certain` rows moves. Return the surface, whose arrays are changed in place, and the rows that lie
    so: none is a stray.
    """
    tree, lone = surface.tree, np.flatnonzero(surface.dimension == 0)
    if not len(lone) or tree.size <= _NEIGHBORS:
        return surface, lone[:0]
    index = _nearest_others(tree, lone)[0]
    share = (surface.dimension[index] > 0).mean(1)
    lone, index, among = lone[share > 0], index[share > 0], share[share > 0] >= _ON_MANIFOLD
    amid = certain[index].all(1)
    offsets = points_at(tree, lone)[:, None] - points_at(tree, index)
    nearest = np.where(surface.dimension[index] > 0, (offsets**2).sum(2), np.inf).argmin(1)
    host, offsets = index[np.arange(len(lone)), nearest], offsets[np.arange(len(lone)), nearest]
    frames = surface.frames[host]
    heights = offsets - np.einsum("ik,ikx->ix", np.einsum("ikx,ix->ik", frames, offsets), frames)
    height2, across = (heights**2).sum(1), offsets.shape[1] - surface.dimension[host].astype(int)
    distance2 = (offsets**2).sum(1)
    near = distance2 <= (_FURTHEST * surface.spacing[host]) ** 2 + height2
    noisy = among & amid & near & (height2 <= noise_reach2(surface.noise[lone] ** 2, across))
    spared = noisy | (near & (height2 <= _IN_PLANE**2 * distance2))
    held = spared & among
    tree.axes[:, lone[noisy]] -= heights[noisy].T
    tree.rest[:, lone[noisy]] = tree.rest[:, host[noisy]]
    for values in surface[1:]:
        values[lone[held]] = values[host[held]]
    return surface._replace(tree=restore(tree.axes, tree.nodes, tree.rest)), lone[spared]


def strays(surface: Surface, uncertain: np.ndarray, spared: np.ndarray) -> np.ndarray:
    """The rows that are far from neighbours which are close to each other, and litter.

    Those on no manifold are tested, and the `uncertain` ones more strictly, unless they are `spared`. Among litter,
    chance flatters some rows, so all are tested.
    """
    tree, (_, dimension, sketch) = surface.tree, surface.frames.shape
    doubted = np.union1d(uncertain, np.flatnonzero(surface.dimension == 0))
    if not len(doubted) or tree.size <= _NEIGHBORS:
        return doubted[:0]
    reaches, power = _reaches(tree, doubted), max(2 / dimension, 1)
    litter, small = _litter(surface, doubted, reaches)
    limit = np.where((reaches.number < 0).mean(1) >= _ON_MANIFOLD, _APART_FROM_MANIFOLD, _APART)
    limit = np.where(np.isin(doubted, uncertain), limit, _APART_THOUGH_FLAT) ** power
    litter |= reaches.own > _ADRIFT**power * _densest_near(reaches)
    if litter.sum() > _LITTERED * tree.size:
        spared = spared[:0]
        litter |= small & (surface.dimension[doubted] == 0)
        litter, doubted, limit = doubted[litter], np.arange(tree.size), np.asarray(_APART_IN_LITTER**power)
        reaches = _reaches(tree, doubted)
        litter = np.union1d(litter, _hovering(surface, reaches))
    else:
        litter = doubted[litter]
    usual = np.median(reaches.theirs, axis=1)
    apart = (reaches.own > limit * usual) | (reaches.nearest > _ALONE * limit * usual)
    beyond_noise = reaches.own**2 > (_NOISE_REACH + 2 * (sketch - dimension)) * surface.noise[doubted] ** 2
    return np.setdiff1d(np.union1d(litter, doubted[apart & beyond_noise]), spared, assume_unique=True)


class _Reaches(NamedTuple):
    nearest: np.ndarray  # the distance from each of some rows to its nearest neighbour,
    own: np.ndarray  # the mean one to all its neighbours,
    theirs: np.ndarray  # and the same for each of those
    number: np.ndarray  # each neighbour's place among the rows, or -1


def _reaches(tree: Tree, rows: np.ndarray) -> _Reaches:
    reach, number = np.zeros(tree.size, np.float32), np.full(tree.size, -1, np.int32)
    number[rows] = np.arange(len(rows))
    index, distances = _nearest_others(tree, rows)
    reach[rows] = distances.mean(1)
    beside = np.flatnonzero(np.bincount(index.ravel(), minlength=tree.size).astype(bool) & (number < 0))
    reach[beside] = _nearest_others(tree, beside)[1].mean(1)
    return _Reaches(distances.min(1), reach[rows], reach[index], number[index])


def _hovering(surface: Surface, reaches: _Reaches) -> np.ndarray:
    """The rows that the fit left well above their neighbours: litter that bent a patch. `reaches` is of all rows."""
    points = points_at(surface.tree, np.arange(surface.tree.size))
    offsets = points - sum(points[column] for column in reaches.number.T) / _NEIGHBORS
    frames = surface.frames[reaches.number[:, -1]]  # a neighbour's, since the row may have tilted its own
    height2 = (offsets**2).sum(1) - (np.einsum("ikx,ix->ik", frames, offsets) ** 2).sum(1)
    least = np.maximum(_HOVERING * reaches.own, surface.noise * np.sqrt(offsets.shape[1]))
    return np.flatnonzero((surface.dimension > 0) & (height2 > least**2))


def _densest_near(reaches: _Reaches) -> np.ndarray:
    """The least reach among the doubted rows within a few neighbours of each: strays may be each other's nearest."""
    least = np.append(np.where((reaches.number >= 0).all(1), reaches.own, np.inf), np.inf)
    for _ in range(_HOPS):
        least[:-1] = np.minimum(least[:-1], least[reaches.number].min(1))
    return least[:-1]


def _nearest_others(tree: Tree, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest other rows, and their distances."""
    index, distances = query(tree, points_at(tree, places), _NEIGHBORS + 1, np.inf, search_buffer(_NEIGHBORS + 1))
    itself = np.arange(len(index)), distances.argmin(1)
    index[itself], distances[itself] = index[:, 0], distances[:, 0]
    return index[:, 1:], distances[:, 1:]


def _litter(surface: Surface, doubted: np.ndarray, reaches: _Reaches) -> tuple[np.ndarray, np.ndarray]:
    """Which `doubted` rows are litter, and which lie in small connected parts.

    Litter is far sparser than the manifold that it touches, and lies all round it. A crown is bounded.
    """
    _, own, theirs, number = reaches
    first, column = np.nonzero((number >= 0) & (own[:, None] < _APART * theirs))
    parts = components(first, number[first, column], len(own))
    touched = (number < 0).sum(1)
    shore = np.where(number < 0, np.log(theirs + 1e-30), 0).sum(1) / np.maximum(touched, 1)
    size, touching = np.bincount(parts), np.bincount(parts, touched > 0)
    shore = np.exp(np.bincount(parts, shore) / np.maximum(touching, 1))
    usual = np.exp(np.bincount(parts, np.log(own + 1e-30)) / size)
    littered, small = (touching > _TOUCHING * size) & (usual > _LITTER * shore), size <= _NEIGHBORS
    if surface.frames.shape[2] > 3:  # in many directions litter is nearer to the manifold than to itself
        littered &= small
    held = np.flatnonzero(surface.dimension)
    held = points_at(surface.tree, held[:: 1 + len(held) // _ENCLOSED_SAMPLE])
    for part in np.flatnonzero(littered & ~small & (touching < _MOSTLY_TOUCHING * size)):
        low, high = bounds(points_at(surface.tree, doubted[parts == part]))
        inside = ((low - usual[part] < held) & (held < high + usual[part])).all(1)
        littered[part] = inside.sum() > _ENCLOSED * len(held)
    return littered[parts] & (own > _LITTER_ROW * shore[parts]), small[parts]
