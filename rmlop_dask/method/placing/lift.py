"""The lift from the sketch to R^n: one last fit at each final place, applied to the full rows."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.geometry.neighbors import neighbors
from rmlop_dask.method.geometry.patch import (
    Patch,
    chart,
    empty_patch,
    factorise,
    gather,
    regress,
    sizes,
    solve,
    tangents,
    term_count,
)
from rmlop_dask.method.geometry.tree import Found, Tree, nearest, query, search_buffer
from rmlop_dask.method.surface.first_fit import noise_reach2
from rmlop_dask.method.surface.surface import Surface

_RIDGE = 1e-3
_WIDEST = 8  # how many times the usual count of neighbours a fit may take


def lift(
    surface: Surface, places: np.ndarray, frames: np.ndarray, backed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The full rows over the places that data back, the expected squared error of each, and its dimension.

    Other places keep their sketch alone.
    """
    _, highest, sketch = frames.shape
    rows, variance = np.zeros((len(places), sketch + len(surface.tree.rest))), np.zeros(len(places))
    rows[:, :sketch], dimension = places, np.full(len(places), highest, np.int8)
    rows[backed], _, roughness, nearest = interpolate(surface.tree, places[backed], frames[backed])
    variance[backed] = (surface.variance[nearest] + roughness) * rows.shape[1] / sketch
    dimension[backed] = surface.dimension[nearest]
    return rows, variance, dimension


class Interpolated(NamedTuple):
    """The manifold over each of some places."""

    rows: np.ndarray
    frames: np.ndarray  # the tangent frames, in the sketch
    roughness: np.ndarray  # the mean squared misfit of the neighbours, in the sketch
    nearest: np.ndarray


def interpolate(tree: Tree, places: np.ndarray, frames: np.ndarray) -> Interpolated:
    """Interpolate the whole rows of `tree` over each place, straight across its frame.

    Each result is a weighted sum of nearby rows, with weights from the sketch that are exact on quadrics.
    """
    _, dimension, sketch = frames.shape
    count = max(int(2.2 * term_count(dimension)), 6)
    patch = empty_patch(sketch + len(tree.rest), sketch, dimension, _WIDEST * count)
    return Interpolated(*_interpolate(tree, places, frames, count, patch, search_buffer(_WIDEST * count)))


def settle_rows(surface: Surface, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows that were not fitted, moved onto `surface` where its noise explains that; their dimension and variance."""
    sketch = len(surface.tree.axes)
    places = np.ascontiguousarray(rows[:, :sketch])
    nearest = query(surface.tree, places, 1, np.inf, search_buffer(1))[0][:, 0]
    moved, dimension = interpolate(surface.tree, places, surface.frames[nearest]).rows, surface.dimension[nearest]
    limit2 = noise_reach2(surface.noise[nearest] ** 2, sketch - dimension.astype(int))
    dimension = np.where(((moved[:, :sketch] - places) ** 2).sum(1) <= limit2, dimension, 0)
    return np.where(dimension[:, None] > 0, moved, rows), dimension, surface.variance[nearest]


def nearness_weights(
    points: np.ndarray, places: np.ndarray, count: int, power: int = 2
) -> tuple[np.ndarray, np.ndarray]:
    """Positive weights on each place's nearest points, for values that must stay within their range."""
    index, distances = neighbors(points, places, min(count, len(points)))
    return index, inverse_distance_weights(distances, power)


def inverse_distance_weights(distances: np.ndarray, power: int = 2) -> np.ndarray:
    """For each row of distances, weights that sum to 1."""
    weights = 1 / ((distances / (distances.max(1, keepdims=True) + 1e-300) + 1e-3) ** power)
    return weights / weights.sum(1, keepdims=True)


@kernel
def _interpolate(
    tree: Tree, places: np.ndarray, frames: np.ndarray, usual: int, patch: Patch, found: Found
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    dimension, sketch = sizes(patch)[:2]
    lifted, turned = np.empty((len(places), len(patch.origin))), np.empty(frames.shape, np.float32)
    roughness, first = np.empty(len(places), np.float32), np.empty((1, sizes(patch)[2]))
    origin, middle = patch.origin, np.zeros(dimension, np.float32)
    closest, guess2 = np.empty(len(places), np.uint32), np.inf
    for i in range(len(places)):
        for k in range(dimension):
            for a in range(sketch):
                patch.frame[k, a] = frames[i, k, a]
        wanted, count, padded, radius, total = usual, 0, 0, 0.0, 0.0
        while True:
            count, radius2 = nearest(tree, places[i], wanted, guess2 * wanted / usual, found)
            guess2, radius = radius2 * usual / wanted, np.sqrt(radius2) + 1e-150
            for a in range(sizes(patch)[3]):
                origin[a] = places[i, a] if a < sketch else tree.rest[a - sketch, found.index[0]]
            padded = gather(patch, tree, found, count, origin, radius)
            chart(patch, padded)
            for j in range(padded):  # nearly interpolating, and blind to another sheet
                along, across = patch.radius2[j], patch.misfit2[j]
                steep = across / (along + np.float32(0.1))
                bell = (np.float32(1.2) - along - across) ** 2 / (along + np.float32(0.1))
                patch.weights[j] = patch.basis[0, j] * bell / (np.float32(1.0) + np.float32(16.0) * steep**4)
            total = factorise(patch, padded, _RIDGE)
            for s in range(sizes(patch)[2]):
                first[0, s] = s == 0
            solve(patch, first, 0 * i, 0 * i + 1)
            # Rows to one side, or all on one scan line, would magnify their errors: take more of them.
            if first[0, 0] * total < 12 or count < wanted or 2 * wanted > _WIDEST * usual:
                break
            wanted *= 2
        regress(patch, padded, 0 * sketch, sizes(patch)[3])
        misfit2 = 0.0
        for a in range(sizes(patch)[3]):
            lifted[i, a] = origin[a] + radius * patch.coefficients[a, 0]
            for j in range(padded if a < sketch else 0):
                misfit2 += patch.weights[j] * patch.residuals[a, j] ** 2
        # Where the rows are smooth the ridge is not needed: take back, to first order, what it shrank.
        regain = radius * _RIDGE * total / (1 + misfit2 / total * 1e4)
        for a in range(sizes(patch)[3]):
            for s in range(dimension + 1, sizes(patch)[2]):
                lifted[i, a] += regain * first[0, s] * patch.coefficients[a, s]
        least = 0
        for j in range(count):
            least = j if found.distance2[j] < found.distance2[least] else least
        closest[i] = found.index[least]
        roughness[i] = misfit2 / total * radius * radius
        tangents(patch, patch.coefficients, middle)
        for k in range(dimension):
            for a in range(sketch):
                turned[i, k, a] = patch.frame[k, a]
    return lifted, turned, roughness, closest
