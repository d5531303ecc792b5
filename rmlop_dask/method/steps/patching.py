"""One hole filled on its own: the sample, the fill, the steps and the lift, on only the surface round it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.tree import query, search_buffer
from rmlop_dask.method.holes.balls import HoleBall
from rmlop_dask.method.holes.fill import Filled, fill_hole
from rmlop_dask.method.holes.hole_rows import Surroundings, solve_hole_rows
from rmlop_dask.method.placing.lift import lift
from rmlop_dask.method.placing.sampling import packing, sample
from rmlop_dask.method.surface.surface import Surface

from .forces import gradient
from .renewal import OutputLengths, renew, repulsion_reach
from .step import ANNEALING_STEPS, FIRST_LENGTH, LONGEST_MOVE, advance, pressure

_STEPS, _RENEW_EVERY = ANNEALING_STEPS + 5, 10  # more even the new points out a little better, and take longer
_NOISES = 2  # a measured row further than so many noises from the surface, and half a spacing, is no part of it


class Patched(NamedTuple):
    """The new points of some holes, and what became of each hole."""

    points: np.ndarray  # in the sketch
    rows: np.ndarray  # whole, and encoded
    variance: np.ndarray
    filled: Filled


def patch_holes(
    surface: Surface, measured: np.ndarray, balls: Sequence[HoleBall], spacing: float, seed: int
) -> Patched:
    """New points, `spacing` apart, for overlapping balls. An even sample of `surface` stands still round them.

    `measured` are the input's rows there, encoded. A rough patch meets those, and not the smoothed ones.
    """
    dimension = surface.frames.shape[1]
    radius = packing(dimension) * spacing
    sketched = surface._replace(tree=surface.tree._replace(rest=surface.tree.axes[:0]))
    known, nearest = sample(sketched, radius, seed)
    frames = surface.frames[nearest]
    filled = fill_hole(known, frames, balls, radius, seed)
    seeds = filled.points
    ring, ring_variance, _ = lift(surface, known, frames, np.ones(len(known), bool))
    if not len(seeds):
        return Patched(seeds, ring[:0], ring_variance[:0], filled)

    lengths, new = OutputLengths(spacing, repulsion_reach(dimension) * radius), len(seeds)
    points = np.concatenate([seeds, known])
    for number in range(_STEPS):
        pressed = lengths._replace(reach=lengths.reach * pressure(number, dimension))
        if not number % _RENEW_EVERY:
            field = renew(points, new, sketched, seeds, balls, pressed, "exact")[0]
        forces = gradient(points, field, pressed.reach)
        points[:new] = advance(points[:new], forces, FIRST_LENGTH, LONGEST_MOVE * spacing)

    rows = np.concatenate([np.pad(points[:new], ((0, 0), (0, ring.shape[1] - points.shape[1]))), ring])
    support, variance = np.repeat([0.0, 1.0], [new, len(known)]), np.append(np.zeros(new), ring_variance)
    index, distances = (
        values[:, 0]
        for values in query(sketched.tree, measured[:, : known.shape[1]].copy(), 1, np.inf, search_buffer(1))
    )
    explained = distances <= _NOISES * surface.noise[index] * known.shape[1] ** 0.5 + 0.5 * surface.spacing[index]
    near = Surroundings(points, rows, support, variance, measured[explained] if explained.any() else None)
    return Patched(points[:new], *solve_hole_rows(near, np.arange(new), filled.balls, dimension, spacing), filled)
