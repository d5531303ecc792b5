"""Wider patches, level by level.

Each level fits the rows as the last one left them, and is believed, place by place, as far as it moves them by no
more than their remaining noise explains. So flat places are smoothed widely, and detail narrowly.
"""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel
from rmlop_dask.method.geometry.patch import Patch, chart, fit, gather, regress, reweigh, set_window, sizes, tangents
from rmlop_dask.method.geometry.tree import TILE, Tree, read, restore, search

from .footprints import Workspace
from .patch_sums import (
    BEST,
    COVERED,
    MEASURES,
    MOST_NEIGHBORS,
    NO_PATCH,
    PatchSums,
    Vote,
    add_measures,
    add_vote,
    core_share,
)
from .scales import Scales, ball_volume

_WEIGHT, _BELIEF, _PROMISE, _EXCESS, _DENSITY = range(MEASURES)  # a level's sums: the weights, and the rest times them

NEVER = -1
"""In place of a dimension: a row that no wider patch may take."""

_MOST_LEVELS = 9
_GROWTH, _MOST_ROWS = 1.65, 3  # of the radius from level to level, and of the rows: slower is truer, and takes longer
_USUAL_MISFIT = 0.45, 0.65  # what noise alone leaves a patch, over its rows' variance: at the first level, and later
_DISBELIEF = 1.3  # belief falls as the misfit's excess to this power: steeper keeps more detail, and more noise
_PROMISING = 1.3  # a patch whose misfit is under this many times the expected one is tried wider
_LEAST_BELIEF = 0.05  # a patch with less is not kept
_HOME_CLAIM = 0.1  # the weight, times belief squared, at which a row makes a wider patch its home
_TOLERANCE, _ROBUST = 9, 12  # a row has no weight beyond so many times its noise², or the mean squared misfit
_BEND = 0.05  # of a row's squared distance along the centre's plane: so far off it may start
_DETAIL = 0.7, 1.6  # a first level's move is undone from this misfit over the noise² on, and wholly so much higher
_NO_PATCH_WEIGHT = 0.04  # the weight of staying put, beside that of a row's patches
_ADOPTED = 0.25  # of its noise's variance, what a first level would have left a row that only a wider one holds
_CONFIRMING = 0.5  # a row whose patches are believed this much, on average, is certainly on the manifold


class RowState(NamedTuple):
    """The rows between levels. Lengths are in units of the typical first radius."""

    first_shift: np.ndarray
    noise2: np.ndarray  # of the input, over all directions across the manifold
    variance: np.ndarray
    radius: np.ndarray
    spacing: np.ndarray
    dimension: np.ndarray  # as the first patch that held the row found it
    growing: np.ndarray  # whether a wider patch is worth trying
    certain: np.ndarray  # whether the row is beyond doubt on the manifold


class _Level(NamedTuple):
    unit: float
    first: bool
    moving: bool
    mixed: bool  # whether rows on manifolds differ in their dimension
    core: float
    gain: float  # the share of the variance that a patch leaves
    windows: np.ndarray  # by dimension, the window's integral over the unit ball, which turns weight into density


def widen(tree: Tree, state: RowState, scales: Scales, patches: int, room: Workspace, summed: PatchSums) -> Tree:
    """Fit level after level, for as long as any row gains by it. New patches are numbered from `patches`."""
    dimension, unit = scales.dimension, scales.radius
    growth = min(_GROWTH, _MOST_ROWS ** (1 / dimension))
    windows = np.array([ball_volume(d) * 8 / ((d + 2) * (d + 4)) for d in range(dimension + 1)])
    tree = restore(tree.axes, tree.nodes, tree.rest)
    mixed = bool(((state.dimension != 0) & (state.dimension < dimension)).any())
    for number in range(_MOST_LEVELS):
        if not state.growing.any():
            break
        level = _Level(unit, number == 0, scales.adaptive, mixed, core_share(dimension), growth**-dimension, windows)
        state.radius[:] *= growth
        summed.shifts[:], summed.sums[:], summed.sums[:, BEST] = 0, 0, _HOME_CLAIM
        patches = _next_level(tree, state, level, patches, room, summed)
        _accept(state, summed, level, room.patch)
        move(tree, summed.shifts, unit)
        tree = restore(tree.axes, tree.nodes, tree.rest)
        state.growing[:] &= scales.adaptive
    return tree


@kernel
def move(tree: Tree, shifts: np.ndarray, unit: float) -> None:
    """Add `shifts`, which are in `unit`, to the tree's points. Its boxes are then out of date."""
    for first in range(0, len(shifts), TILE):
        for a in range(shifts.shape[1]):
            values = tree.axes[a] if a < len(tree.axes) else tree.rest[a - len(tree.axes)]
            for i in range(np.uint64(first), np.uint64(min(first + TILE, len(shifts)))):
                values[i] += unit * shifts[i, a]


@kernel
def _next_level(tree: Tree, state: RowState, level: _Level, number: int, room: Workspace, summed: PatchSums) -> int:
    """Cover the growing rows with patches, numbered from `number`, and return the next number."""
    patch, found, unit = room.patch, room.found, level.unit
    _, sketch, terms, columns = sizes(patch)
    here, measures = patch.origin, np.zeros(MEASURES, np.float32)
    usual = _USUAL_MISFIT[0] if level.first else _USUAL_MISFIT[1]
    for center in range(len(state.growing)):
        if not state.growing[center] or summed.sums[center, COVERED] > (1 - level.core) ** 2:
            continue
        read(tree, center, here)
        radius2, home = (unit * state.radius[center]) ** 2, summed.home[center]
        count = search(tree, here, MOST_NEIGHBORS + 0 * center, radius2, found)
        if count == MOST_NEIGHBORS:
            radius2 = 0.0
            for j in range(count):
                radius2 = max(radius2, found.distance2[j])
        padded, to_patch = gather(patch, tree, found, count, here, np.sqrt(radius2)), unit * unit / radius2
        tangents(patch, summed.quadrics[home], summed.place[center])
        own = int(summed.dimensions[home])
        for j in range(count * level.mixed):  # a wire is no part of the wall that it runs along
            theirs = state.dimension[found.index[j]]
            patch.basis[0, j] = theirs == own or theirs == 0
        misfit2, effective = _fit_from_plane(patch, padded, _TOLERANCE * state.noise2[center] * to_patch + 1e-5)

        total, variance, noise2 = np.float32(1e-30), np.float32(0.0), np.float32(0.0)
        for j in range(count):
            total += patch.weights[j]
            variance += patch.weights[j] * state.variance[found.index[j]]
            noise2 += patch.weights[j] * state.noise2[found.index[j]]
        surprise = (misfit2 + 1e-13) / (usual * variance / total * to_patch + 1e-13)
        belief = min(surprise**-_DISBELIEF, 1.0) if effective > 1.5 * terms else 0.0
        if belief > _LEAST_BELIEF and number < len(summed.quadrics):
            regress(patch, padded, sketch, columns)
            add_vote(summed, patch, found, count, Vote(number, own, belief**2 / np.sqrt(to_patch), belief**2))
            number += 1
        measures[_WEIGHT], measures[_BELIEF] = 1.0, belief
        measures[_PROMISE] = belief > 0 and surprise < _PROMISING and count < MOST_NEIGHBORS
        measures[_EXCESS] = min(misfit2 / (noise2 / total * to_patch + 1e-13), 8.0)
        measures[_DENSITY] = (total / level.windows[own]) ** (1 / own) * np.sqrt(to_patch)
        add_measures(summed, patch, found, count, measures)
    return number


@inner
def _fit_from_plane(patch: Patch, padded: int, tolerance2: float) -> tuple[float, float]:
    """Start from the rows near the centre's own plane, so that another sheet or face is left out."""
    chart(patch, padded)
    for j in range(padded):
        along = patch.radius2[j]
        patch.radius2[j] += patch.misfit2[j]
        patch.misfit2[j] -= np.float32(_BEND) * along
    set_window(patch, padded, 1.0)
    reweigh(patch, padded, tolerance2)
    misfit2, effective = fit(patch, padded)
    if reweigh(patch, padded, max(tolerance2, _ROBUST * misfit2)) > 0.01 * effective:
        misfit2, effective = fit(patch, padded)
    return misfit2, effective


@kernel
def _accept(state: RowState, summed: PatchSums, level: _Level, patch: Patch) -> None:
    """Make each shift as long as its row's patches are believed. A row that is still without a home stays."""
    for row in range(len(state.growing)):
        sums, moving = summed.sums[row], level.moving and summed.home[row] != NO_PATCH
        weight, belief, detail = sums[_WEIGHT], sums[_BELIEF], 0.0
        if level.first:
            if sums[_DENSITY] > 1e-20:
                state.spacing[row] = weight / sums[_DENSITY]
            # Where a wider patch is far off, much of what the first level took for noise was detail.
            detail = min(max((sums[_EXCESS] / (weight + 1e-30) - _DETAIL[0]) / _DETAIL[1], 0.0), 1.0)
        factor, undone = np.float32(moving / (belief + _NO_PATCH_WEIGHT)), np.float32(moving * detail)
        for a in range(sizes(patch)[3]):
            summed.shifts[row, a] = factor * summed.shifts[row, a] - undone * state.first_shift[row, a]
        believed = belief / (weight + _NO_PATCH_WEIGHT) * (summed.home[row] != NO_PATCH)
        state.variance[row] *= level.gain + (1 - level.gain) * (1 - believed) ** 2
        if state.dimension[row] == 0 and moving:
            state.dimension[row] = summed.dimensions[summed.home[row]]
            state.variance[row] *= _ADOPTED
        state.certain[row] |= believed > _CONFIRMING
        state.growing[row] &= sums[_PROMISE] > 0.5 * weight + 0.02
