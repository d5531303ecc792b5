"""The final rows of a hole's points, as stiff as the lifted ring round them supports."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.laplacian import stencil_size, stencils
from rmlop_dask.method.geometry.neighbors import closest
from rmlop_dask.method.placing.lift import nearness_weights
from rmlop_dask.method.placing.sampling import thin

from .arcs import along_chords
from .balls import HoleBall, shape_of
from .fairing import excess, smoothest
from .shores import bends_steeply, is_rugged, is_smooth, ring_of, water_level
from .splines import predict

_MOST_SHORE = 128
_MOST_READ = 4000  # about so many neighbours measure how rough a shore is
_SMOOTH = 2.85  # a ring that supports splines of this power is smooth: E3 carries its curvature and creases across
_FEWEST_TESTED = 26  # new points in a hole: every stiffness gives a smaller one much the same shape


class Surroundings(NamedTuple):
    """The points in and round a hole, in the sketch and whole; how far data back each, and its squared error."""

    points: np.ndarray
    rows: np.ndarray
    support: np.ndarray
    variance: np.ndarray
    measured: np.ndarray | None = None  # the input's own rows there, if the new points are to join those


def solve_hole_rows(
    near: Surroundings, ours: np.ndarray, balls: Sequence[HoleBall], dimension: int, spacing: float
) -> tuple[np.ndarray, np.ndarray]:
    """The full rows of the points `ours`, and the expected squared error of each, which grows into the hole."""
    shape = shape_of(balls)
    if shape == "auto" and dimension == 2 and (tested := _as_tested(near, ours, balls[0], spacing)):
        return tested
    rows, variance = _fairest(near, dimension, spacing, shape == "flat" or balls[0].chords is not None)
    if (chords := balls[0].chords) is not None:
        known = near.rows[near.support == 1] if near.measured is None else near.measured
        return along_chords(near.points[ours], chords, known), variance[ours]
    return rows[ours], variance[ours]


def _as_tested(
    near: Surroundings, ours: np.ndarray, ball: HoleBall, spacing: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """Level water, or the spline that hiding the ring chooses; None where the ring is smooth, or no plane shows it."""
    backed, new, void = np.flatnonzero(near.support == 1), near.points[ours], ball.void
    if len(new) < _FEWEST_TESTED and not (void and void.walled):
        return None
    shore = near.points[backed[np.unique(closest(near.points[backed], new)[0])]]
    axes = np.linalg.svd(shore - shore.mean(0), full_matrices=False)[2][:2] if void is None else void.axes
    if len(axes) < 2:
        return None
    places, walled, known = new @ axes.T / spacing, void is not None and void.walled, near.rows[backed]
    if (ring := ring_of(known, new, axes, spacing, walled)) is None:
        return None
    if walled and is_rugged(ring, spacing):
        ring, walled = ring_of(known, new, axes, spacing, False) or ring, False
    if void is None and bends_steeply(ring, axes, spacing):
        return None
    smooth = is_smooth(ring)
    if known.shape[1] == 3 and (water := water_level(ring, spacing, smooth)):
        rows, variance = np.c_[new[:, :2], np.full(len(new), water[0])], np.full(len(new), water[1] ** 2)
    elif smooth and not walled:
        return None
    else:
        rows, variance, power = predict(ring, places, coarse=void is None and near.measured is None)
        if power > _SMOOTH and not walled:
            return None
        if near.measured is not None and not walled and (ring := ring_of(near.measured, new, axes, spacing, False)):
            rows = predict(ring, places).rows
    support = near.support[ours, None]
    return support * near.rows[ours] + (1 - support) * rows, variance + np.median(near.variance[backed])


def _fairest(near: Surroundings, dimension: int, spacing: float, flat: bool) -> tuple[np.ndarray, np.ndarray]:
    """The minimiser of the repair term at all the points, and its expected squared error."""
    points, rows, support, variance, _ = near
    solved = smoothest(points, rows, support, dimension, spacing, flat)
    if dimension == 1 and not flat and excess(points, solved, support, spacing) > 0.25:
        # Carrying a tight bend across would stretch the arc far beyond the cubic that its points were counted for.
        solved = smoothest(points, rows, support, dimension, spacing, flat, final=False)
    if not flat and excess(points, solved, support, spacing) > (0.5 if dimension > 1 else 1):
        # The solve is not to be trusted: the points stay, and a membrane gives the rest of their rows.
        solved = smoothest(points, rows, support, dimension, spacing, True)
        solved[support < 1, : points.shape[1]] = points[support < 1]
    backed = np.flatnonzero(support == 1)
    depth, ring = closest(points[backed], points)[1] / spacing, float(np.median(variance[backed]))
    # The ring's own error is averaged, and grows slowly. Detail that no quadric foresees in the ring grows fast.
    shore = backed[closest(points[support < 1], points[backed])[1] < 2 * spacing]
    shore = shore[:: 1 + len(shore) * stencil_size(dimension) // _MOST_READ]
    local = stencils(points, shore, dimension, spacing, surplus=True)
    surplus2, bend2 = (np.sum(local.apply(w, points) ** 2) for w in (local.surplus, local.laplace))
    # Noise leaves some surplus, and so does plain curvature, which the fit's ridge shrinks.
    detail = np.sqrt(max((surplus2 - 0.002 * bend2) / max(len(shore), 1) - 0.06 * ring, 0.0))
    return solved, ring * (1 + 0.1 * depth**2) + 0.11 * detail * spacing * depth**2.6


def shore_weights(
    points: np.ndarray, backed: np.ndarray, filled: np.ndarray, dimension: int, spacing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of `backed` all round the `filled` ones, and each filled row's positive weights on them.

    They are Poisson's kernel, which carries a linear trend across a round hole.
    """
    distances = closest(points[filled], points[backed])[1]
    shore, apart = backed[distances <= distances.min() + spacing], spacing
    while len(shore) > _MOST_SHORE:
        apart *= 1.3
        shore = shore[thin(points[shore], apart)]
    return shore, *nearness_weights(points[shore], points[filled], len(shore), dimension)
