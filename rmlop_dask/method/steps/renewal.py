"""What the forces hold fixed, worked out afresh whenever the points have moved."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.geometry.laplacian import laplacian, reached, stencil_size
from rmlop_dask.method.geometry.least_squares import NO_ROWS
from rmlop_dask.method.geometry.neighbors import Search, neighbors
from rmlop_dask.method.geometry.tree import points_at, query, search_buffer
from rmlop_dask.method.holes.balls import HoleBall, hole_weights
from rmlop_dask.method.placing.lift import interpolate
from rmlop_dask.method.placing.sampling import packing
from rmlop_dask.method.placing.support import Location, locate_on_surface
from rmlop_dask.method.surface.borders import leans
from rmlop_dask.method.surface.surface import Surface

from .forces import Field

HALO = 6.0
"""The width of a chunk's halo of Q, in spacings: two stencils of L."""

_ROWS_ROUND = 128


class OutputLengths(NamedTuple):
    """The lengths of the output, in sketch units."""

    spacing: float
    reach: float  # h2: how far repulsion acts


class Standing(NamedTuple):
    """A location on the data and the fills together."""

    location: Location
    support: np.ndarray


def repulsion_reach(dimension: int) -> float:
    """h2, in disk radii of the starting sample."""
    return {1: 2.0, 2: 1.38, 3: 1.3}.get(dimension, 1.26)


def _near_seeds(
    points: np.ndarray, seeds: np.ndarray, lengths: OutputLengths, dimension: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points near the starting points of a fill, with the nearest of those and its distance."""
    index, distances = neighbors(
        seeds, points[: len(points) * bool(len(seeds))], 1, 4 * packing(dimension) * lengths.spacing
    )
    near = np.flatnonzero(index >= 0)
    return near, index[near, 0], distances[near, 0]


def stand(
    points: np.ndarray, tested: np.ndarray, surface: Surface, seeds: np.ndarray, lengths: OutputLengths
) -> Standing:
    """Stand points on the surface. Those beside the `seeds` of a fill are free to cross the hole's rim."""
    radius = lengths.spacing * packing(surface.frames.shape[1])
    near, seed, distance = _near_seeds(points, seeds, lengths, surface.frames.shape[1])
    tested = tested.copy()
    tested[near] = True
    place = locate_on_surface(surface, points, tested, lengths.spacing)
    if surface.frames.shape[1] == 1:  # a curve's ends may point past each other: in its gap, only near rows count
        rows = place.nearest[near]
        beyond = np.linalg.norm(points[near] - points_at(surface.tree, rows), axis=1) - 0.5 * surface.spacing[rows]
        place.border_distance[near] = np.where(
            distance < beyond, np.minimum(place.border_distance[near], -beyond), place.border_distance[near]
        )
    support = np.ones(len(points), np.float32)
    freed = (distance < 1.6 * radius) | (distance < -place.border_distance[near])
    near, seed, distance = near[freed], seed[freed], distance[freed]
    support[near] = np.clip(1 + place.border_distance[near] / (0.6 * lengths.spacing), 0, 1)
    # In place of the rim's wall, a tether to the fill, which an open notch would otherwise spill out of.
    loose = support[near] < 1
    place.anchors[near[support[near] == 0]] = points[near[support[near] == 0]]
    place.border_distance[near] = np.where(loose, 1.2 * radius - distance, np.inf)
    place.outward[near] = (points[near] - seeds[seed]) / np.maximum(distance, 1e-300)[:, None]
    return Standing(place, support)


def settle(
    points: np.ndarray, exposed: np.ndarray, surface: Surface, seeds: np.ndarray, lengths: OutputLengths
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move back the points that overstep a border. Return all, the data's support for each, and those near a fill."""
    points, support = points.copy(), np.ones(len(points), np.float32)
    asked, by_fill = exposed.copy(), _near_seeds(points, seeds, lengths, surface.frames.shape[1])[0]
    asked[by_fill] = True
    rows = np.flatnonzero(asked)
    for _ in range(3):  # at a corner, going back from one border can leave a point beyond the other
        place, support[rows] = stand(points[rows], np.ones(len(rows), bool), surface, seeds, lengths)
        beyond = (place.border_distance < -0.01 * lengths.spacing) & (support[rows] == 1)
        rows = rows[beyond]
        points[rows] = (
            place.anchors[beyond]
            + np.maximum(place.border_distance[beyond], -1e6 * lengths.spacing)[:, None] * place.outward[beyond]
        )
    return points, support, by_fill


def border_variance(
    points: np.ndarray, border_distance: np.ndarray, by_fill: np.ndarray, surface: Surface, lengths: OutputLengths
) -> np.ndarray:
    """The squared error of points at a border: noise blurs it, and in more dimensions more of it is corners."""
    dimension, noise, near = surface.frames.shape[1], np.zeros(len(points)), np.isfinite(border_distance)
    noise[near] = surface.noise[query(surface.tree, points[near], 1, np.inf, search_buffer(1))[0][:, 0]]
    at_border = border_distance < 0.2 * lengths.spacing + noise
    if dimension < 3:  # the rim of a filled hole is no border; but in a solid a true one is often as near
        at_border[by_fill] = False
        # Nor is that of a gap that chance left, which has rows all round it.
        at_border[at_border] = (
            leans(
                surface.tree,
                points[at_border],
                _ROWS_ROUND,
                np.full(at_border.sum(), np.inf),
                search_buffer(_ROWS_ROUND),
            )
            > 0.22
        )
    return at_border * ((0.3 * noise) ** 2 + (0.02 * dimension * lengths.spacing) ** 2)


def renew(
    points: np.ndarray,
    own: int,
    surface: Surface,
    seeds: np.ndarray,
    balls: Sequence[HoleBall],
    lengths: OutputLengths,
    search: Search,
) -> tuple[Field, np.ndarray]:
    """The field on the first `own` of `points`, and which of them are near a border. The rest are a halo."""
    dimension = surface.frames.shape[1]
    count = min({1: 6, 2: 13, 3: 27}.get(dimension, 12 * dimension), len(points))
    index = neighbors(points, points[:own], count, lengths.reach + 0.35 * lengths.spacing, search)[0]
    exposed = _drop_self_and_flag(points, index, lengths.spacing) | (dimension > 3)
    place, support = stand(points[:own], exposed, surface, seeds, lengths)
    frames, tau = surface.frames.take(place.nearest, axis=0), np.zeros(own, np.float32)
    # Where the manifold turns within a spacing, the nearest row's plane is too rough a stand-in for the quadric.
    bent = np.flatnonzero((_heights2(points, index, frames) > (0.2 * lengths.spacing) ** 2) & (support == 1))
    place.anchors[bent], frames[bent] = interpolate(surface.tree, place.anchors[bent], frames[bent])[:2]
    operator = NO_ROWS
    loose = np.flatnonzero(support < 1)
    if len(loose):
        tau[loose] = hole_weights(points[loose], support[loose], balls)
        # LᵀL at a point needs every row that reads it, and those reach further than its own row does.
        count = min(2 * stencil_size(dimension), len(points))
        rows = np.union1d(loose, reached(neighbors(points, points[loose], count)[0]))
        operator, turned = laplacian(points, rows, dimension, lengths.spacing)
        frames[loose] = turned[np.searchsorted(rows, loose)]
    return Field(place.anchors, frames, place.outward, place.border_distance, support, tau, index, operator), exposed


@kernel
def _heights2(points: np.ndarray, index: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """The mean squared height of each point's neighbours over its frame."""
    _, dimension, sketch = frames.shape
    heights2 = np.empty(len(index))
    for i in range(len(index)):
        total, count = 0.0, 0
        while count < index.shape[1] and index[i, count] >= 0:
            j = np.uint32(index[i, count])
            for a in range(sketch):
                total += (points[j, a] - points[i, a]) ** 2
            for k in range(dimension):
                along = 0.0
                for a in range(sketch):
                    along += (points[j, a] - points[i, a]) * frames[i, k, a]
                total -= along * along
            count += 1
        heights2[i] = total / max(count, 1)
    return heights2


@kernel
def _drop_self_and_flag(points: np.ndarray, index: np.ndarray, spacing: float) -> np.ndarray:
    """Take each point off its own list, and flag those whose neighbours lie to one side."""
    exposed, mean = np.empty(len(index), np.bool_), np.empty(points.shape[1])
    for i in range(len(index)):
        count = 0
        for n in range(index.shape[1]):
            j, index[i, n] = index[i, n], -1
            if j >= 0 and j != i:
                index[i, count] = j
                count += 1
        offset2 = 0.0
        for a in range(len(mean)):
            total = 0.0
            for n in range(count):
                total += points[index[i, n], a] - points[i, a]
            offset2 += total * total
        exposed[i] = offset2 >= (0.3 * spacing * count) ** 2 or count < 3
    return exposed
