"""The finest estimate of the manifold: overlapping small patches on the raw rows, which also expose outliers."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel
from rmlop_dask.method.geometry.patch import (
    Patch,
    chart,
    fit,
    gather,
    principal_frame,
    regress,
    reweigh,
    set_window,
    sizes,
    tangents,
)
from rmlop_dask.method.geometry.tree import Found, Tree, nearest, read, search

from .scales import NOISE_RADII, Scales

MOST_NEIGHBORS = 3000
_WINDOW = 1.35  # the window's squared radius, in squared distances of the farthest neighbour


class PatchSums(NamedTuple):
    """What the patches of one level say of each row."""

    shifts: np.ndarray  # (rows, columns): the weighted sum of the moves onto the patches
    sums: np.ndarray  # (rows, 8): weighted sums of what the level measures, then `BEST` and `COVERED`
    home: np.ndarray  # the patch, of any level so far, that the row takes its frame from,
    place: np.ndarray  # and its tangent coordinates there
    quadrics: np.ndarray  # (patches, sketch, terms)


BEST, COVERED = 6, 7
"""The weight of the row in its home patch, and its greatest weight in any: a row in a patch's core starts none."""


def empty_sums(rows: int, patch: Patch) -> PatchSums:
    """Sums that no patch has added to."""
    (dimension, sketch), (columns, terms) = patch.frame.shape, patch.coefficients.shape
    sums, place = np.zeros((rows, 8), np.float32), np.zeros((rows, dimension), np.float32)
    quadrics = np.empty((2 * rows + 1, sketch, terms), np.float32)  # pages that are never written cost nothing
    return PatchSums(np.zeros((rows, columns), np.float32), sums, np.zeros(rows, np.uint32), place, quadrics)


def core_share(dimension: int) -> float:
    """The squared radius of a patch's core, as a share of its own: about five patches overlap everywhere."""
    return {1: 0.25, 2: 0.33, 3: 0.38}.get(dimension, 0.42)


@inner
def vote(summed: PatchSums, patch: Patch, found: Found, count: int, number: int, pull: float, say: float) -> None:
    """Add patch `number`: each row is moved by `pull` times its weighted residual, and may take its frame."""
    dimension, sketch, terms, columns = sizes(patch)
    for a in range(sketch):
        for s in range(terms):
            summed.quadrics[number, a, s] = patch.coefficients[a, s]
    for j in range(count):
        row, weight = found.index[j], patch.weights[j]
        for a in range(columns):
            summed.shifts[row, a] += np.float32(pull) * weight * patch.residuals[a, j]
        better = np.float32(say) * weight > summed.sums[row, BEST]
        summed.sums[row, BEST] = max(summed.sums[row, BEST], np.float32(say) * weight)
        summed.home[row] = np.uint32(number) if better else summed.home[row]
        for k in range(dimension):
            new, old = patch.basis[1 + k, j], summed.place[row, k]
            summed.place[row, k] = new if better else old


@inner
def tally(summed: PatchSums, patch: Patch, found: Found, count: int, said: np.ndarray) -> None:
    """Add what a patch measured, times each row's weight, to that row's sums."""
    for j in range(count):
        sums, weight = summed.sums[found.index[j]], patch.weights[j]
        for s in range(BEST):
            sums[s] += weight * said[s]
        sums[COVERED] = max(sums[COVERED], weight)


@kernel
def home_frames(summed: PatchSums, patch: Patch) -> np.ndarray:
    """Each row's tangent frame: that of its home patch, at its own place."""
    dimension, sketch = sizes(patch)[:2]
    frames = np.empty((len(summed.home), dimension, sketch), np.float32)
    for row in range(len(frames)):
        tangents(patch, summed.quadrics[summed.home[row]], summed.place[row])
        for k in range(dimension):
            for a in range(sketch):
                frames[row, k, a] = patch.frame[k, a]
    return frames


@inner
def _load(
    tree: Tree, center: int, wanted: int, least2: float, guess2: float, patch: Patch, found: Found
) -> tuple[int, int, float]:
    """Gather the neighbours of a row and find their principal frame, in which the row itself has no say."""
    here = patch.origin
    read(tree, center, here)
    count, radius2 = nearest(tree, here, wanted, guess2, found)
    if radius2 < least2:
        count, radius2 = search(tree, here, MOST_NEIGHBORS + 0 * wanted, least2, found), least2
    padded = gather(patch, tree, found, count, here, np.sqrt(radius2))
    for j in range(padded):
        others = j < count and found.index[j] != center
        patch.weights[j] = (1.0 - 0.7 * found.distance2[j] / radius2) ** 2 if others else 0.0
    principal_frame(patch, padded)
    return count, padded, radius2


@inner
def _filled(patch: Patch, noise2: float) -> int:
    """How many directions of the frame the rows really spread along."""
    filled = 0
    for k in range(sizes(patch)[0]):
        filled += patch.spreads[k] > max(1.5 * noise2, 0.03 * patch.spreads[0])
    return filled


@inner
def _lonely(found: Found, count: int, radius2: float, blur2: float, dimension: int) -> bool:
    """Whether a ball that should hold nine of the neighbours holds hardly any: a quadric would bend to this centre."""
    inner2 = blur2 + max(radius2 - blur2, 0.0) * min(9 / count, 0.6) ** (2 / dimension)
    near = 0
    for j in range(count):
        near += found.distance2[j] <= inner2
    return near < min(4, count // 4) and count > 5


@inner
def _root(parent: np.ndarray, row: int) -> int:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@kernel
def first_level(
    tree: Tree, scales: Scales, fewest: int, core: float, patch: Patch, found: Found, summed: PatchSums
) -> tuple[np.ndarray, int]:
    """Cover the rows with patches. Return the connected part that each row lies in, and the number of patches.

    The sums become: trust, weight, and the weighted noise², error variance, radius and
    thickness, with lengths in units of `scales.radius`. A row that no patch trusts is an outlier.
    """
    dimension, sketch = sizes(patch)[:2]
    noise2, across = scales.noise**2, max(sketch - dimension, 1)
    least2 = min((NOISE_RADII * scales.noise) ** 2, scales.radius**2) + 2 * noise2 * (across - 1)
    least2 = least2 if scales.adaptive else scales.radius**2
    parent = np.arange(len(summed.home))
    number, guess2, unit, said = 0, scales.radius**2, scales.radius, np.zeros(6, np.float32)
    for center in range(len(parent)):
        if summed.sums[center, COVERED] > (1 - core) ** 2:
            continue
        # Widen a patch that is sparse, where chance can look flat, or that is thin, as one scan line is.
        # If it stays thin, the cloud has fewer dimensions here, and the last attempt is the first again.
        count, padded, radius2, filled, sparse, lonely = 0, 0, 0.0, 0, False, False
        for attempt in range(4):
            growth = 3 ** (attempt % 3 + (attempt == 3 and sparse))
            wanted = min(max(fewest * growth, 3 * count if attempt < 3 else 0), MOST_NEIGHBORS)
            count, padded, radius2 = _load(tree, center, wanted, least2, guess2 * growth, patch, found)
            filled = _filled(patch, min(noise2 / radius2, 0.04))
            if attempt == 0:
                guess2, sparse = radius2, radius2 > (3.2 if dimension > 1 else 40.0) * max(scales.radius**2, least2)
                lonely = _lonely(found, count, radius2, 2 * noise2 * across, dimension)
                if (
                    scales.manifold
                    and 3 * fewest < count < len(parent) // 4
                    and patch.spreads[0] * radius2 < 3 * noise2
                ):
                    # A crowd no wider than its noise is a clump, unless it goes on outside the patch.
                    wider = search(tree, patch.origin, MOST_NEIGHBORS + 0 * count, 3 * radius2, found)
                    lonely, filled = wider < min(1.15 * count + 3, MOST_NEIGHBORS), 0
                    for j in range(wider * lonely):
                        summed.sums[found.index[j], 0] = -1e9
            flat = patch.spreads[dimension] < 0.2 * patch.spreads[dimension - 1]
            if lonely or (filled == dimension and (not sparse if attempt == 0 else flat or (sparse and attempt == 1))):
                break
        if lonely:
            continue
        for k in range(filled, dimension):
            patch.spreads[dimension] += patch.spreads[k]
            for a in range(sketch):
                patch.frame[k, a] = 0.0

        # Take offsets across the frame from the neighbours' mean, so that the centre may be an outlier.
        apart, height2 = 0.0, 0.0
        for k in range(filled):
            along = 0.0
            for a in range(sketch):
                along += patch.mean[a] * patch.frame[k, a]
            apart += along * along / patch.spreads[k]
            for a in range(sketch):
                patch.mean[a] -= along * patch.frame[k, a]
        for a in range(sketch):
            height2 += patch.mean[a] ** 2
            for j in range(count):
                patch.offsets[a, j] -= patch.mean[a]
        # A curve's few neighbours may all lie to one side, and then its bend alone lifts a clean row off their line.
        cutoff2 = (2 * across + 18) * noise2 / radius2 + (1e-5 if dimension > 1 else 3e-3)
        tolerance2 = max(cutoff2, 16 * patch.spreads[dimension])
        if filled == 0 or height2 > tolerance2 or (sparse and apart > 12 + 3 * dimension):
            continue

        chart(patch, padded)
        reach2 = 1e-12
        for j in range(count):
            reach2 = max(reach2, patch.radius2[j])
        set_window(patch, padded, _WINDOW * reach2)
        reweigh(patch, padded, tolerance2)
        misfit2, effective = fit(patch, padded)
        if reweigh(patch, padded, max(cutoff2, 16 * misfit2)) > 0.01:
            misfit2, effective = fit(patch, padded)
        explained = min(sizes(patch)[2] / effective, 0.8)
        misfit2 /= 1 - explained
        thickness2 = misfit2 / reach2
        thick = misfit2 * radius2 > 2.2 * across * noise2 and thickness2 > 0.006
        if sparse and scales.manifold and (thick or effective < min(fewest, len(parent) / 4)):
            continue

        regress(patch, padded, sketch, sizes(patch)[3])
        misfit2, radius = misfit2 * radius2 / unit**2, np.sqrt(_WINDOW * reach2 * radius2) / unit
        say = 1.0 / (misfit2 + across * noise2 / unit**2 + 1e-10 * radius * radius)
        vote(summed, patch, found, count, number, say * np.sqrt(radius2) / unit, say)
        number += 1
        said[0], said[1], said[2], said[3] = 1.0, say, say * misfit2, say * misfit2 * explained
        said[4], said[5] = say * radius, say * np.sqrt(thickness2)
        tally(summed, patch, found, count, said)
        part = _root(parent, center)
        if dimension == 1:  # chance leaves gaps in a curve that no small patch spans
            count = search(tree, patch.origin, max(6 * fewest, count), np.inf, found)
        for j in range(count):
            if dimension == 1 or patch.weights[j] > 0.3:
                parent[_root(parent, int(np.int64(found.index[j])))] = part
    for row in range(len(parent)):
        parent[row] = _root(parent, row)
    return parent, number
