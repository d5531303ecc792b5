"""What overlapping patches say of each row, added up."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel
from rmlop_dask.method.geometry.patch import Patch, sizes, tangents
from rmlop_dask.method.geometry.tree import Found

MOST_NEIGHBORS = 3000
"""The most rows in a patch. More would smooth very dense noise further, and cost time where it is."""
MEASURES = 5
"""How many weighted sums a level keeps for each row; each level names its own."""
BEST, COVERED = MEASURES, MEASURES + 1
"""The weight of the row in its home patch, and its greatest weight in any: a row in a patch's core starts none."""
NO_PATCH = 0
"""The home of a row that is on no manifold."""


class PatchSums(NamedTuple):
    """What the patches of one level say of each row."""

    shifts: np.ndarray  # (rows, columns): the weighted sum of the moves onto the patches
    sums: np.ndarray  # (rows, 7): weighted sums of what the level measures, then `BEST` and `COVERED`
    home: np.ndarray  # the patch, of any level so far, that the row takes its frame and its dimension from,
    place: np.ndarray  # and its tangent coordinates there
    quadrics: np.ndarray  # (patches, sketch, terms)
    dimensions: np.ndarray  # of each patch


class Vote(NamedTuple):
    """A patch's part in the sums."""

    number: int
    dimension: int
    pull: float  # times a row's weighted residual, this is its move
    say: float  # times a row's weight, this is the claim to be its home


def empty_sums(rows: int, patch: Patch) -> PatchSums:
    """Sums that no patch has added to."""
    (dimension, sketch), (columns, terms) = patch.frame.shape, patch.coefficients.shape
    sums, place = np.zeros((rows, COVERED + 1), np.float32), np.zeros((rows, dimension), np.float32)
    quadrics = np.empty((2 * rows + 2, sketch, terms), np.float32)  # pages that are never written cost nothing
    quadrics[NO_PATCH] = 0
    shifts, home = np.zeros((rows, columns), np.float32), np.zeros(rows, np.uint32)
    return PatchSums(shifts, sums, home, place, quadrics, np.zeros(len(quadrics), np.int8))


def core_share(dimension: int) -> float:
    """The squared radius of a patch's core, as a share of its own: about five patches overlap everywhere."""
    return {1: 0.25, 2: 0.33, 3: 0.38}.get(dimension, 0.42)


@inner
def add_vote(summed: PatchSums, patch: Patch, found: Found, count: int, vote: Vote) -> None:
    """Keep a fitted patch, move its rows towards it, and make it the home of those that have none better."""
    dimension, sketch, terms, columns = sizes(patch)
    number, pull, say = vote.number, np.float32(vote.pull), np.float32(vote.say)
    summed.dimensions[number] = vote.dimension
    for a in range(sketch):
        for s in range(terms):
            summed.quadrics[number, a, s] = patch.coefficients[a, s]
    for j in range(count):
        row, weight = found.index[j], patch.weights[j]
        for a in range(columns):
            summed.shifts[row, a] += pull * weight * patch.residuals[a, j]
        better = say * weight > summed.sums[row, BEST]
        summed.sums[row, BEST] = max(summed.sums[row, BEST], say * weight)
        summed.home[row] = np.uint32(number) if better else summed.home[row]
        for k in range(dimension):
            new, old = patch.basis[1 + k, j], summed.place[row, k]
            summed.place[row, k] = new if better else old


@inner
def add_measures(summed: PatchSums, patch: Patch, found: Found, count: int, measures: np.ndarray) -> None:
    """Add what a patch measured, times each row's weight, to that row's sums."""
    for j in range(count):
        sums, weight = summed.sums[found.index[j]], patch.weights[j]
        for s in range(MEASURES):
            sums[s] += weight * measures[s]
        sums[COVERED] = max(sums[COVERED], weight)


@kernel
def home_frames(summed: PatchSums, patch: Patch) -> np.ndarray:
    """Each row's tangent frame: that of its home patch, at its own place, and zero beyond that patch's dimension."""
    dimension, sketch = sizes(patch)[:2]
    frames = np.empty((len(summed.home), dimension, sketch), np.float32)
    for row in range(len(frames)):
        tangents(patch, summed.quadrics[summed.home[row]], summed.place[row])
        for k in range(dimension):
            for a in range(sketch):
                frames[row, k, a] = patch.frame[k, a] * (k < summed.dimensions[summed.home[row]])
    return frames
