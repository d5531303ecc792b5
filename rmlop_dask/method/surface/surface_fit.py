"""From rows to the surface that they sample.

The paper's attraction draws a point to the L1 median of its neighbours within one global h1. That shrinks
whatever is curved, and no one h1 suits a whole cloud. Here rows go to robust quadrics instead, level by
level: each level fits wider patches to the rows as the last level left them, and is believed, place by
place, as far as it moves them by no more than their remaining noise explains.
"""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.geometry.patch import (
    Patch,
    chart,
    empty_patch,
    fit,
    gather,
    regress,
    reweigh,
    set_window,
    sizes,
    tangents,
)
from rmlop_dask.method.geometry.tree import (
    TILE,
    Found,
    Tree,
    build,
    points_at,
    prune,
    query,
    read,
    restore,
    search,
    search_buffer,
)

from .first_fit import (
    BEST,
    COVERED,
    MOST_NEIGHBORS,
    PatchSums,
    core_share,
    empty_sums,
    first_level,
    home_frames,
    tally,
    vote,
)
from .outliers import inliers, spilled, strays
from .scales import Scales, ball_volume, fewest_neighbors
from .surface import Surface

_MOST_LEVELS = 9
_PROMISING = 1.3  # a patch whose misfit is under this many times the expected one is tried wider
_SPARSEST = 30  # rows more than so many times sparser than is typical back only their own surroundings


def denoise_rows(rows: np.ndarray, sketch: int, scales: Scales, total: int) -> tuple[Surface, np.ndarray]:
    """The surface that `rows` sample, and the row behind each of its points. `total` counts the whole cloud."""
    dimension, unit, count = scales.dimension, scales.radius, len(rows)
    patch, found = empty_patch(rows.shape[1], sketch, dimension, MOST_NEIGHBORS), search_buffer(MOST_NEIGHBORS)
    # This is the largest task of a run, so each array that grows with the rows is let go before the next is made.
    tree, source = build(rows, sketch)
    del rows
    summed = empty_sums(count, patch)
    parts, patches = first_level(tree, scales, fewest_neighbors(dimension), core_share(dimension), patch, found, summed)
    kept = np.flatnonzero(inliers(summed.sums, parts, scales, total))
    del parts
    if len(kept) < count:
        tree, source = prune(tree, kept), source[kept]
        summed = PatchSums._make([*(values.take(kept, axis=0) for values in summed[:4]), summed.quadrics])
    littered = len(kept) < 0.995 * count
    del kept

    state = _first_state(tree, summed, unit)
    wide = state.radius > 1.5
    tree = _widen(tree, state, scales, patches, patch, found, summed)
    spacing, variance = (
        _steady(tree, state.spacing, dimension) * np.float32(unit),
        state.variance.astype(float) * unit**2,
    )
    summed = summed._replace(shifts=summed.shifts[:0].copy(), sums=summed.sums[:0].copy())
    del state
    surface = Surface(tree, home_frames(summed, patch), spacing, variance)
    del tree, summed

    if scales.manifold and len(source) and (littered or dimension > 1):
        rough = variance > (3 if littered else 6) * np.median(variance[::8])
        doubted = np.flatnonzero(wide | rough | (spacing > 1.4 * np.median(spacing[::8])))
        surface, source = _without(surface, source, strays(surface, doubted, scales.noise, littered))
    if scales.blurred and len(source):
        surface, source = _without(surface, source, spilled(surface, scales.noise))
    return surface, source


def _without(surface: Surface, source: np.ndarray, lost: np.ndarray) -> tuple[Surface, np.ndarray]:
    if not len(lost):
        return surface, source
    kept = np.delete(np.arange(len(source)), lost)
    return Surface(prune(surface.tree, kept), *(values.take(kept, axis=0) for values in surface[1:])), source[kept]


def _steady(tree: Tree, spacing: np.ndarray, dimension: int) -> np.ndarray:
    """The spacings, in typical radii, less noisy on a curve, and never so wide that a few rows back open air."""
    if dimension == 1:  # a curve's patches hold few rows
        count, points = min(48, tree.size), points_at(tree, np.arange(tree.size))
        spacing = spacing[query(tree, points, count, np.inf, search_buffer(count))[0]].sum(1) / max(count, 1)
    typical = (ball_volume(dimension) / fewest_neighbors(dimension)) ** (1 / dimension)
    return np.minimum(spacing, np.float32(typical * max(_SPARSEST ** (1 / dimension), 2.5)))


class _State(NamedTuple):
    """The rows between levels. All else has its lengths in units of the typical first radius."""

    first_shift: np.ndarray
    noise2: np.ndarray  # of the input, over all directions across the manifold
    variance: np.ndarray
    radius: np.ndarray
    spacing: np.ndarray
    growing: np.ndarray  # whether a wider patch is worth trying


def _first_state(tree: Tree, summed: PatchSums, unit: float) -> _State:
    """What the first level says of each row, which is moved as it says."""
    noise2, variance, radius, spacing = (summed.sums[:, s] / summed.sums[:, 1] for s in (2, 3, 4, 4))
    shifts = summed.shifts / summed.sums[:, 1:2]
    _move(tree, shifts, unit)
    return _State(shifts, noise2, variance, radius, spacing, np.ones(tree.size, bool))


def _widen(
    tree: Tree, state: _State, scales: Scales, patches: int, patch: Patch, found: Found, summed: PatchSums
) -> Tree:
    """Fit level after level, for as long as any row gains by it."""
    dimension, unit, core = scales.dimension, scales.radius, core_share(scales.dimension)
    growth = min(1.65, 3 ** (1 / dimension))
    # The window's integral over the unit ball turns its weight into a density.
    volume = ball_volume(dimension) * 8 / ((dimension + 2) * (dimension + 4))
    tree = restore(tree.axes, tree.nodes, tree.rest)
    for level in range(_MOST_LEVELS):
        state.radius[:] *= growth
        summed.shifts[:], summed.sums[:], summed.sums[:, BEST] = 0, 0, 0.1
        patches = _next_level(tree, state, unit, 0.45 if level == 0 else 0.65, core, patches, patch, found, summed)
        _accept(state, summed, scales.adaptive, level == 0, growth**-dimension, volume, patch)
        _move(tree, summed.shifts, unit)
        tree = restore(tree.axes, tree.nodes, tree.rest)
        if not (scales.adaptive and state.growing.any()):
            break
    return tree


@kernel
def _move(tree: Tree, shifts: np.ndarray, unit: float) -> None:
    for first in range(0, len(shifts), TILE):
        for a in range(shifts.shape[1]):
            values = tree.axes[a] if a < len(tree.axes) else tree.rest[a - len(tree.axes)]
            for i in range(np.uint64(first), np.uint64(min(first + TILE, len(shifts)))):
                values[i] += unit * shifts[i, a]


@kernel
def _next_level(
    tree: Tree,
    state: _State,
    unit: float,
    usual: float,
    core: float,
    number: int,
    patch: Patch,
    found: Found,
    summed: PatchSums,
) -> int:
    """Cover the growing rows with patches, numbered from `number`, and return the next number.

    Noise alone leaves a patch a misfit of about `usual` times its rows' variance. The sums become:
    weight, and the weighted belief, promise, misfit over the input's noise, and density.
    """
    dimension, sketch, terms, columns = sizes(patch)
    here, said = patch.origin, np.zeros(6, np.float32)
    for center in range(len(state.growing)):
        if not state.growing[center] or summed.sums[center, COVERED] > (1 - core) ** 2:
            continue
        read(tree, center, here)
        radius2 = (unit * state.radius[center]) ** 2
        count = search(tree, here, MOST_NEIGHBORS + 0 * center, radius2, found)
        if count == MOST_NEIGHBORS:
            radius2 = 0.0
            for j in range(count):
                radius2 = max(radius2, found.distance2[j])
        padded, to_patch = gather(patch, tree, found, count, here, np.sqrt(radius2)), unit * unit / radius2
        tangents(patch, summed.quadrics[summed.home[center]], summed.place[center])
        chart(patch, padded)
        # Start from the rows near the centre's own plane, so that another sheet or face is left out.
        for j in range(padded):
            along = patch.radius2[j]
            patch.radius2[j] += patch.misfit2[j]
            patch.misfit2[j] -= np.float32(0.05) * along
        set_window(patch, padded, 1.0)
        tolerance2 = 9 * state.noise2[center] * to_patch + 1e-5
        reweigh(patch, padded, tolerance2)
        misfit2, effective = fit(patch, padded)
        if reweigh(patch, padded, max(tolerance2, 12 * misfit2)) > 0.01 * effective:
            misfit2, effective = fit(patch, padded)

        total, variance, noise2 = np.float32(1e-30), np.float32(0.0), np.float32(0.0)
        for j in range(count):
            total += patch.weights[j]
            variance += patch.weights[j] * state.variance[found.index[j]]
            noise2 += patch.weights[j] * state.noise2[found.index[j]]
        surprise = (misfit2 + 1e-13) / (usual * variance / total * to_patch + 1e-13)
        belief = min(surprise**-1.3, 1.0) if effective > 1.5 * terms else 0.0
        if belief > 0.05 and number < len(summed.quadrics):
            regress(patch, padded, sketch, columns)
            vote(summed, patch, found, count, number, belief * belief / np.sqrt(to_patch), belief * belief)
            number += 1
        said[0], said[1], said[2] = 1.0, belief, belief > 0 and surprise < _PROMISING and count < MOST_NEIGHBORS
        said[3], said[4] = min(misfit2 / (noise2 / total * to_patch + 1e-13), 8.0), total * to_patch ** (dimension / 2)
        tally(summed, patch, found, count, said)
    return number


@kernel
def _accept(
    state: _State, summed: PatchSums, moving: bool, first: bool, gain: float, volume: float, patch: Patch
) -> None:
    """Make each shift as long as its row's patches are believed; a patch leaves `gain` of the variance."""
    dimension, _, _, columns = sizes(patch)
    for row in range(len(state.growing)):
        sums = summed.sums[row]
        weight, belief, promise, excess, density = sums[0], sums[1], sums[2], sums[3], sums[4]
        detail = 0.0
        if first:
            if density > 1e-20:
                state.spacing[row] = (volume * weight / density) ** (1 / dimension)
            # Where a wider patch is far off, much of what the first level took for noise was detail.
            detail = min(max((excess / (weight + 1e-30) - 0.7) / 1.6, 0.0), 1.0)
        factor, undone = np.float32(moving / (belief + 0.04)), np.float32(moving * detail)
        for a in range(columns):
            summed.shifts[row, a] = factor * summed.shifts[row, a] - undone * state.first_shift[row, a]
        state.variance[row] *= gain + (1 - gain) * (1 - belief / (weight + 0.04)) ** 2
        state.growing[row] &= promise > 0.5 * weight + 0.02
