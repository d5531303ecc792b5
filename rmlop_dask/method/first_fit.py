"""The finest estimate of the manifold: overlapping small patches on the raw rows, which also expose outliers."""

from typing import NamedTuple

import numpy as np

from .jit import inner, kernel
from .patch import Patch, chart, fit, gather, principal_frame, regress, reweigh, set_window, tangents
from .scales import NOISE_RADII, Scales
from .tree import Found, Tree, nearest, search

MOST_NEIGHBORS = 3000
_WINDOW = 1.35  # the window's squared radius, in squared distances of the farthest neighbour


class Ballot(NamedTuple):
    """What the patches of one level say of each row."""

    shifts: np.ndarray  # (rows, columns): the weighted sum of the moves onto the patches
    sums: np.ndarray  # (rows, 6): weighted sums of what the level measures
    covered: np.ndarray  # the row lies in the core of a patch, and so starts none
    best: np.ndarray  # the weight of the patch that the row takes its frame from,
    home: np.ndarray  # that patch,
    place: np.ndarray  # and the row's tangent coordinates in it
    quadrics: np.ndarray  # (patches, sketch, terms)


def empty_ballot(rows: int, patch: Patch) -> Ballot:
    """A ballot that no patch has voted in."""
    (dimension, sketch), (columns, terms) = patch.frame.shape, patch.coefficients.shape
    return Ballot(
        np.zeros((rows, columns)),
        np.zeros((rows, 6)),
        np.zeros(rows, bool),
        np.zeros(rows),
        np.zeros(rows, np.int32),
        np.empty((rows, dimension), np.float32),
        np.empty((rows, sketch, terms), np.float32),
    )


def core_share(dimension: int) -> float:
    """The squared radius of a patch's core, as a share of its own: about five patches overlap everywhere."""
    return {1: 0.25, 2: 0.33, 3: 0.38}.get(dimension, 0.42)


@inner
def vote(ballot: Ballot, patch: Patch, found: Found, count: int, number: int, pull: float, say: float) -> None:
    """Add patch `number`: each row is moved by `pull` times its weighted residual, and may take its frame."""
    sketch = patch.frame.shape[1]
    for a in range(sketch):
        for s in range(len(patch.basis)):
            ballot.quadrics[number, a, s] = patch.coefficients[a, s]
    for a in range(len(patch.residuals)):
        for j in range(count):
            ballot.shifts[found.index[j], a] -= pull * (patch.weights[j] * patch.residuals[a, j])
    for j in range(count):
        row, weight = found.index[j], say * patch.weights[j]
        if weight > ballot.best[row]:
            ballot.best[row], ballot.home[row] = weight, number
            for k in range(len(patch.frame)):
                ballot.place[row, k] = patch.basis[1 + k, j]


@kernel
def take_frames(ballot: Ballot, least: float, patch: Patch, frames: np.ndarray) -> None:
    """Give each row whose best patch weighs more than `least` that patch's frame at its own place."""
    for row in range(len(frames)):
        if ballot.best[row] > least:
            tangents(ballot.quadrics[ballot.home[row]], ballot.place[row], patch.frame)
            for k in range(frames.shape[1]):
                for a in range(frames.shape[2]):
                    frames[row, k, a] = patch.frame[k, a]


@inner
def _load(
    tree: Tree, rows: np.ndarray, center: int, wanted: int, least2: float, guess2: float, patch: Patch, found: Found
) -> tuple[int, int, float]:
    """Gather the neighbours of a row and find their principal frame, in which the row itself has no say."""
    count, radius2 = nearest(tree, rows[center], wanted, guess2, found)
    if radius2 < least2:
        count, radius2 = search(tree, rows[center], MOST_NEIGHBORS + 0 * wanted, least2, found), least2
    padded = gather(patch, rows, found, count, rows[center], np.sqrt(radius2))
    for j in range(padded):
        others = j < count and found.index[j] != center
        patch.weights[j] = (1.0 - 0.7 * found.distance2[j] / radius2) ** 2 if others else 0.0
    principal_frame(patch, padded)
    return count, padded, radius2


@inner
def _filled(patch: Patch, noise2: float) -> int:
    """How many directions of the frame the rows really spread along."""
    filled = 0
    for k in range(len(patch.frame)):
        filled += patch.spreads[k] > max(1.5 * noise2, 0.03 * patch.spreads[0])
    return filled


@inner
def _lonely(found: Found, count: int, radius2: float, blur2: float, dimension: int) -> bool:
    """Whether a ball that should hold nine of the neighbours holds hardly any: a quadric would bend to this centre."""
    inner2 = blur2 + max(radius2 - blur2, 0.0) * min(9 / count, 0.6) ** (2 / dimension)
    near = 0
    for j in range(count):
        near += found.distance2[j] <= inner2
    return near < min(4, count // 4)


@inner
def _root(parent: np.ndarray, row: int) -> int:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@kernel
def first_level(
    tree: Tree,
    rows: np.ndarray,
    scales: Scales,
    fewest: int,
    core: float,
    patch: Patch,
    found: Found,
    ballot: Ballot,
) -> np.ndarray:
    """Cover the rows with patches, and return the connected part that each row lies in.

    The sums of the ballot become: trust, weight, and the weighted noise², error variance, radius and
    thickness. A row that no patch trusts is an outlier.
    """
    dimension, sketch = patch.frame.shape
    noise2, across = scales.noise**2, max(sketch - dimension, 1)
    least2 = min((NOISE_RADII * scales.noise) ** 2, scales.radius**2) + 2 * noise2 * (across - 1)
    least2 = least2 if scales.adaptive else scales.radius**2
    parent = np.arange(len(rows))
    number, guess2 = 0, scales.radius**2
    for center in range(len(rows)):
        if ballot.covered[center]:
            continue
        # Widen a patch that is sparse, where chance can look flat, or that is thin, as one scan line is.
        # If it stays thin, the cloud has fewer dimensions here, and the last attempt is the first again.
        count, padded, radius2, filled, sparse, lonely = 0, 0, 0.0, 0, False, False
        for attempt in range(4):
            growth = 3 ** (attempt % 3 + (attempt == 3 and sparse))
            wanted = min(max(fewest * growth, 3 * count if attempt < 3 else 0), MOST_NEIGHBORS)
            count, padded, radius2 = _load(tree, rows, center, wanted, least2, guess2 * growth, patch, found)
            filled = _filled(patch, noise2 / radius2)
            if attempt == 0:
                guess2, sparse = radius2, radius2 > 3.2 * max(scales.radius**2, least2)
                lonely = _lonely(found, count, radius2, 2 * noise2 * across, dimension)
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
        cutoff2 = (2 * across + 18) * noise2 / radius2 + 1e-5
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
        explained = min(len(patch.basis) / effective, 0.8)
        misfit2 /= 1 - explained
        thickness2 = misfit2 / reach2
        thick = misfit2 * radius2 > 2.2 * across * noise2 and thickness2 > 0.006
        if sparse and scales.manifold and (thick or effective < min(fewest, len(rows) / 4)):
            continue

        regress(patch, padded, sketch, len(patch.offsets))
        misfit2, radius = misfit2 * radius2, np.sqrt(_WINDOW * reach2 * radius2)
        say = 1.0 / (misfit2 + across * noise2 + 1e-10 * radius2)
        vote(ballot, patch, found, count, number, say * np.sqrt(radius2), say)
        number += 1
        part = _root(parent, center)
        for j in range(count):
            row, weight = found.index[j], patch.weights[j]
            sums = ballot.sums[row]
            sums[0] += weight
            sums[1] += weight * say
            sums[2] += weight * say * misfit2
            sums[3] += weight * say * misfit2 * explained
            sums[4] += weight * say * radius
            sums[5] += weight * say * np.sqrt(thickness2)
            ballot.covered[row] |= weight > (1 - core) ** 2
            if weight > 0.15:
                parent[_root(parent, np.int64(row))] = part
    for row in range(len(rows)):
        parent[row] = _root(parent, row)
    return parent
