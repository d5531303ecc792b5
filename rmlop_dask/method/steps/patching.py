"""One hole filled on its own: the sample, the fill, the steps and the lift, on only the surface round it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.holes.balls import HoleBall
from rmlop_dask.method.holes.fill import fill_hole
from rmlop_dask.method.holes.hole_rows import solve_hole_rows
from rmlop_dask.method.placing.lift import lift
from rmlop_dask.method.placing.sampling import packing, sample
from rmlop_dask.method.surface.surface import Surface

from .forces import gradient
from .renewal import OutputLengths, renew, repulsion_reach
from .step import ANNEALING_STEPS, FIRST_LENGTH, LONGEST_MOVE, advance, pressure

_STEPS, _RENEW_EVERY = ANNEALING_STEPS + 5, 10  # more even the new points out a little better, and take longer


class Patched(NamedTuple):
    """The new points of some holes, and what became of each hole."""

    points: np.ndarray  # in the sketch
    rows: np.ndarray  # whole, and encoded
    variance: np.ndarray
    statuses: list[str]


def patch_holes(surface: Surface, balls: Sequence[HoleBall], spacing: float, seed: int) -> Patched:
    """New points, `spacing` apart, for overlapping balls. An even sample of `surface` stands still round them."""
    dimension = surface.frames.shape[1]
    radius = packing(dimension) * spacing
    known, nearest = sample(surface, radius, seed)
    frames = surface.frames[nearest]
    seeds, statuses = fill_hole(known, frames, balls, radius, seed)
    ring, ring_variance, _ = lift(surface, known, frames, np.ones(len(known), bool))
    if not len(seeds):
        return Patched(seeds, ring[:0], ring_variance[:0], statuses)

    lengths, new = OutputLengths(spacing, repulsion_reach(dimension) * radius), len(seeds)
    points = np.concatenate([seeds, known])
    for number in range(_STEPS):
        pressed = lengths._replace(reach=lengths.reach * pressure(number, dimension))
        if not number % _RENEW_EVERY:
            field = renew(points, new, surface, seeds, balls, pressed, "exact")[0]
        forces = gradient(points, field, pressed.reach)
        points[:new] = advance(points[:new], forces, FIRST_LENGTH, LONGEST_MOVE * spacing)

    rows = np.concatenate([np.pad(points[:new], ((0, 0), (0, ring.shape[1] - points.shape[1]))), ring])
    support, variance = np.repeat([0.0, 1.0], [new, len(known)]), np.append(np.zeros(new), ring_variance)
    flat = all(ball.flat for ball in balls)
    rows, variance = solve_hole_rows(points, rows, support, variance, dimension=dimension, spacing=spacing, flat=flat)
    return Patched(points[:new], rows[:new], variance[:new], statuses)
