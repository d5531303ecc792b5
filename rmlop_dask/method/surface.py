"""The denoised manifold: each trusted row moved onto it, with a frame, a spacing and an error.

The paper's attraction draws a point to the L1 median of its neighbours within one global h1. That shrinks
whatever is curved, and no one h1 suits a whole cloud. Here rows go to robust quadrics instead, level by
level: each level fits wider patches to the rows as the last level left them, and is believed, place by
place, as far as it moves them by no more than their remaining noise explains.
"""

from typing import NamedTuple

import numpy as np

from .first_fit import MOST_NEIGHBORS, Ballot, core_share, empty_ballot, first_level, take_frames, vote
from .jit import kernel
from .outliers import inliers, strays
from .patch import Patch, chart, empty_patch, fit, gather, regress, reweigh, set_window
from .scales import Scales, ball_volume, fewest_neighbors
from .tree import Found, Tree, build, restore, room, search
from . import T

_MOST_LEVELS = 9


class Surface(NamedTuple):
    """Points on the manifold, in the order of `tree`, which holds their sketches."""

    tree: Tree
    rows: np.ndarray  # (points, columns)
    frames: np.ndarray  # (points, dimension, sketch)
    spacing: np.ndarray  # the side of the cell that each row has to itself
    noise: np.ndarray  # of the input here, in one direction
    variance: np.ndarray  # the expected squared distance from the true manifold, in the sketch


def denoise_rows(rows: np.ndarray, sketch: int, scales: Scales, total: int) -> tuple[Surface, np.ndarray]:
    """The surface that `rows` sample, and the row behind each of its points. `total` counts the whole cloud."""
    dimension, across = scales.dimension, max(sketch - scales.dimension, 1)
    patch, found = empty_patch(rows.shape[1], sketch, dimension, MOST_NEIGHBORS), room(MOST_NEIGHBORS)
    core = core_share(dimension) * T.get('core',1.)
    tree, source = build(rows[:, :sketch])
    rows = rows.take(source, axis=0)
    ballot = empty_ballot(len(rows), patch)
    parts = first_level(tree, rows, scales, fewest_neighbors(dimension), core, patch, found, ballot)
    frames = np.zeros((len(rows), dimension, sketch), np.float32)
    take_frames(ballot, 0.0, patch, frames)

    kept = np.flatnonzero(inliers(ballot.sums, parts, scales, total))
    weight = ballot.sums[kept, 1:2]
    first_shift = ballot.shifts.take(kept, axis=0) / weight
    misfit2, variance, radius = np.ascontiguousarray((ballot.sums[kept, 2:5] / weight).T)
    rows, frames = rows.take(kept, axis=0) + first_shift, frames.take(kept, axis=0)
    tree = restore(rows[:, :sketch], tree.nodes, kept)

    growth = min(T.get('growth',1.65), 3 ** (1 / dimension))
    growing = np.ones(len(rows), bool)
    for level in range(_MOST_LEVELS):
        radius = radius * growth
        ballot = empty_ballot(len(rows), patch)
        _next_level(tree, rows, frames, misfit2, variance, radius, growing, core, patch, found, ballot, T.get('c0',.45) if level==0 else T.get('c1',.65),T.get('g',1.3))
        weight, believed, surprise, density = ballot.sums.T[:4]
        belief, surprise = believed / (weight + 0.04), surprise / (weight + 1e-30)
        if T.get('v'): print(level, growing.mean().round(2), np.percentile(surprise[weight>.3],[10,50,90]).round(2), belief.mean().round(2), np.median(radius).round(4))
        if level == 0:
            # The window's integral over the unit ball turns its weight into a density.
            volume = ball_volume(dimension) * 8 / ((dimension + 2) * (dimension + 4))
            spacing = (volume * (weight + 1e-30) / (density + 1e-30 / radius**dimension)) ** (1 / dimension)
            if not scales.adaptive:
                break
            # Where a wider patch is far off, much of what the first level took for noise was detail.
            detail = np.clip((surprise - T.get('r0',.7)) / T.get('r1',1.6), 0, 1)
            rows -= first_shift * detail[:, None]
        take_frames(ballot, 0.1, patch, frames)
        rows += ballot.shifts / (believed + T.get('eps',.04))[:, None]
        gain = growth**-dimension
        variance = variance * (gain + (1 - gain) * (1 - belief) ** 2)
        growing &= belief > T.get('go',.55)
        tree = restore(rows[:, :sketch], tree.nodes)
        if not growing.any():
            break
    arrays = [rows, frames, *(values.astype(np.float32) for values in (spacing, np.sqrt(misfit2 / across), variance))]
    arrays.append(source[kept])
    if scales.manifold and len(rows) and len(lost := strays(tree, rows[:, :sketch], spacing, variance, dimension)):
        kept = np.delete(np.arange(len(rows)), lost)
        arrays = [values.take(kept, axis=0) for values in arrays]
        tree = restore(arrays[0][:, :sketch], tree.nodes, kept)
    return Surface(tree, *arrays[:-1]), arrays[-1]


@kernel
def _next_level(
    tree: Tree,
    rows: np.ndarray,
    frames: np.ndarray,
    noise2: np.ndarray,
    variance: np.ndarray,
    radii: np.ndarray,
    growing: np.ndarray,
    core: float,
    patch: Patch,
    found: Found,
    ballot: Ballot,
    c: float, g: float,
) -> None:
    """Cover the growing rows with patches. The sums become: weight, and weighted belief, surprise and density."""
    dimension, sketch = patch.frame.shape
    number = 0
    for center in range(len(rows)):
        if ballot.covered[center] or not growing[center]:
            continue
        radius = radii[center]
        count = search(tree, rows[center], MOST_NEIGHBORS + 0 * center, radius * radius, found)
        if count == MOST_NEIGHBORS:
            radius = 0.0
            for j in range(count):
                radius = max(radius, np.sqrt(found.distance2[j]))
        padded = gather(patch, rows, found, count, rows[center], radius)
        for k in range(dimension):
            for a in range(sketch):
                patch.frame[k, a] = frames[center, k, a]
        chart(patch, padded)
        # Start from the rows near the centre's own plane, so that another sheet or face is left out.
        for j in range(count):
            patch.misfit2[j] -= 0.05 * patch.radius2[j]
            patch.radius2[j] = found.distance2[j] / (radius * radius)
        set_window(patch, padded, 1.0)
        tolerance2 = 9 * noise2[center] / (radius * radius) + 1e-5
        reweigh(patch, padded, tolerance2)
        misfit2, effective = fit(patch, padded)
        if reweigh(patch, padded, max(tolerance2, 12 * misfit2)) > 0.003 * effective:
            misfit2, effective = fit(patch, padded)

        total, expected, noise = 1e-30, 0.0, 0.0
        for j in range(count):
            total += patch.weights[j]
            expected += patch.weights[j] * variance[found.index[j]]
            noise += patch.weights[j] * noise2[found.index[j]]
        surprise = (misfit2 + 1e-13) / (c * expected / (total * radius * radius) + 1e-13)
        belief = min(surprise**-g, 1.0) if effective > 1.5 * len(patch.basis) else 0.0
        if belief > 0.02:
            regress(patch, padded, sketch, len(patch.offsets))
            vote(ballot, patch, found, count, number, belief * belief * radius, belief * belief)
            number += 1
        density, excess = total / radius**dimension, min(misfit2 * radius * radius * total / (noise + 1e-300), 8.0)
        for j in range(count):
            row, weight = found.index[j], patch.weights[j]
            sums = ballot.sums[row]
            sums[0] += weight
            sums[1] += weight * belief
            sums[2] += weight * excess
            sums[3] += weight * density
            ballot.covered[row] |= weight > (1 - core) ** 2
            growing[row] &= count < MOST_NEIGHBORS or not ballot.covered[row]
