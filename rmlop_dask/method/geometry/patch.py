"""The weighted local quadric, which every estimate of the manifold is made of.

A patch is the neighbours of one place, as float32 offsets from it in units of the patch's radius. Each
coordinate is fitted as a quadratic function of the tangent coordinates. The first columns of a row are
its sketch: they alone decide weights and frames, and further columns are fitted with the same weights.
"""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import Special, inner, special
from rmlop_dask.method.compiled.simd import LANES, add_mix, add_product, add_scaled, dot, dots, multiply, scale

from .tree import Found, Tree, coordinate

MAX_QUADRATIC_DIMENSION = 8
"""Above this intrinsic dimension a patch is a plane: a quadric would need more neighbours than are near."""


class Patch(NamedTuple):
    """Room for one fit. The long axis of each array runs over the neighbours."""

    offsets: np.ndarray  # (columns, neighbours)
    residuals: np.ndarray  # (columns, neighbours): from each row to the fit
    basis: np.ndarray  # (terms, neighbours): 1, the tangent coordinates, their products
    weighted: np.ndarray  # one row times the weights
    window: np.ndarray  # the weight for distance alone
    weights: np.ndarray
    radius2: np.ndarray  # squared distance along the tangent space
    misfit2: np.ndarray  # squared distance across it
    frame: np.ndarray  # (dimension, sketch): orthonormal rows, or zero where the cloud has fewer dimensions
    spreads: np.ndarray  # the variance along each row of the frame, then all that is left
    origin: np.ndarray  # room for a whole row
    mean: np.ndarray
    covariance: np.ndarray
    gram: np.ndarray  # the Cholesky factor of the normal equations, with its diagonal inverted
    coefficients: np.ndarray  # (columns, terms)
    surface_in_3d: Special


def term_count(dimension: int) -> int:
    """How many coefficients a patch has in each column."""
    return (dimension + 1) * (dimension + 2) // 2 if dimension <= MAX_QUADRATIC_DIMENSION else dimension + 1


def empty_patch(columns: int, sketch: int, dimension: int, neighbors: int) -> Patch:
    """Room to fit up to `neighbors` rows."""
    size, terms = (neighbors // (2 * LANES) + 1) * 2 * LANES + LANES, term_count(dimension)
    rows = [np.zeros((count, size), np.float32) for count in (columns, columns, terms, 5)]
    vectors, matrices = (dimension + 1, columns, sketch), ((sketch + 1, sketch), (terms, terms), (columns, terms))
    small = (dimension, sketch), *vectors, *matrices
    common = special((dimension, sketch, columns) == (2, 3, 3))
    return Patch._make([*rows[:3], *rows[3], *(np.zeros(shape) for shape in small), common])


@inner
def sizes(patch: Patch) -> tuple[int, int, int, int]:
    """The dimension, and the numbers of sketch columns, terms and all columns."""
    if len(patch.surface_in_3d):
        return 2, 3, 6, 3
    return patch.frame.shape[0], patch.frame.shape[1], len(patch.basis), len(patch.offsets)


@inner
def gather(patch: Patch, tree: Tree, found: Found, count: int, origin: np.ndarray, radius: float) -> int:
    """Load the rows found, about `origin`, and return their count with padding, which has no weight."""
    padded = (count + LANES - 1) // LANES * LANES
    offsets, inverse = patch.offsets, 1.0 / radius
    for a in range(sizes(patch)[3]):
        here = origin[a]
        for j in range(count):
            offsets[a, j] = (coordinate(tree, found.index[j], a) - here) * inverse
        for j in range(count, padded):
            offsets[a, j] = 0.0
    for j in range(padded):
        patch.basis[0, j] = j < count
    return padded


@inner
def orthonormalise(patch: Patch, row: int) -> float:
    """Make a row of the frame a unit vector across those before it, or zero, and return its length there."""
    frame, sketch = patch.frame, sizes(patch)[1]
    for other in range(row):
        along = 0.0
        for a in range(sketch):
            along += frame[row, a] * frame[other, a]
        for a in range(sketch):
            frame[row, a] -= along * frame[other, a]
    length2 = 0.0
    for a in range(sketch):
        length2 += frame[row, a] ** 2
    length = np.sqrt(length2)
    for a in range(sketch):
        frame[row, a] *= 1.0 / length if length > 1e-9 else 0.0
    return length


@inner
def principal_frame(patch: Patch, padded: int) -> None:
    """Set `mean`, `frame` and `spreads` from the weighted covariance, by subspace iteration."""
    offsets, frame, mean, covariance = patch.offsets, patch.frame, patch.mean, patch.covariance
    dimension, sketch = sizes(patch)[:2]
    inverse = 1.0 / max(dot(patch.weights, patch.basis[0], padded), 1e-20)
    rest = 0.0
    dots(mean, patch.weights, patch.basis[0], offsets, sketch, padded)
    for a in range(sketch):
        mean[a] *= inverse
        dots(covariance[a], patch.weights, offsets[a], offsets, a + 1, padded)
        for b in range(a + 1):
            covariance[a, b] = covariance[b, a] = covariance[a, b] * inverse - mean[a] * mean[b]
        rest += covariance[a, a]
    for row in range(dimension):
        for a in range(sketch):
            frame[row, a] = 0.0
    image = covariance[sketch]
    for row in range(dimension):
        widest = 0
        for a in range(sketch):
            widest = a if covariance[a, a] > covariance[widest, widest] else widest
        for a in range(sketch):
            frame[row, a] = covariance[widest, a]
        spread = orthonormalise(patch, row)
        for _ in range(3 if sketch <= 3 else 6):
            for a in range(sketch):
                total = 0.0
                for b in range(sketch):
                    total += covariance[a, b] * frame[row, b]
                image[a] = total
            for a in range(sketch):
                frame[row, a] = image[a]
            spread = orthonormalise(patch, row)
        patch.spreads[row] = spread
        rest -= spread
        for a in range(sketch):
            for b in range(sketch):
                covariance[a, b] -= spread * frame[row, a] * frame[row, b]
    patch.spreads[dimension] = max(rest, 0.0)


@inner
def chart(patch: Patch, padded: int) -> None:
    """Set `basis` and `radius2` from the frame, and `misfit2` to the squared distance from its plane."""
    offsets, basis, frame = patch.offsets, patch.basis, patch.frame
    dimension, sketch = sizes(patch)[:2]
    scale(patch.radius2, basis[0], 0.0, padded)
    scale(patch.misfit2, basis[0], 0.0, padded)
    for row in range(dimension):
        scale(basis[1 + row], basis[0], 0.0, padded)
        add_mix(basis[1 + row], offsets, frame[row], sketch, padded)
        add_product(patch.radius2, basis[1 + row], basis[1 + row], padded)
    for a in range(sketch):
        add_product(patch.misfit2, offsets[a], offsets[a], padded)
    add_scaled(patch.misfit2, patch.radius2, -1.0, padded)
    term = 1 + dimension
    if sizes(patch)[2] > term:
        for row in range(dimension):
            for other in range(row + 1):
                multiply(basis[term], basis[1 + row], basis[1 + other], padded)
                term += 1


@inner
def set_window(patch: Patch, padded: int, radius2: float) -> None:
    """The paper's Gaussian w, as a polynomial bell that ends at the radius."""
    inverse = np.float32(1.0 / radius2)
    for j in range(padded):
        patch.window[j] = patch.basis[0, j] * max(np.float32(1.0) - patch.radius2[j] * inverse, np.float32(0.0)) ** 2


@inner
def trust(misfit2: np.float32, tolerance2: np.float32) -> np.float32:
    """1 up to half of `tolerance2`, then falling to 0: the robust weight that replaces the paper's L1 norm."""
    return min(max(np.float32(2.0) - np.float32(2.0) * misfit2 / tolerance2, np.float32(0.0)), np.float32(1.0))


@inner
def reweigh(patch: Patch, padded: int, tolerance2: float) -> float:
    """Set the weights to window times trust, and return by how much they changed in all."""
    change = np.float32(0.0)
    for j in range(padded):
        weight = patch.window[j] * trust(patch.misfit2[j], np.float32(tolerance2))
        change += abs(weight - patch.weights[j])
        patch.weights[j] = weight
    return float(change)


@inner
def factorise(patch: Patch, padded: int, ridge: float) -> float:
    """Form and factorise the normal equations, with `ridge` on the curvature. Return the total weight."""
    basis, gram = patch.basis, patch.gram
    total = dot(patch.weights, basis[0], padded) + 1e-20
    for s in range(sizes(patch)[2]):
        dots(gram[s], patch.weights, basis[s], basis, s + 1, padded)
        floor = total * (ridge if s > sizes(patch)[0] else 1e-6)
        for t in range(s + 1):
            value = gram[s, t]
            for r in range(t):
                value -= gram[s, r] * gram[t, r]
            gram[s, t] = value * gram[t, t] if t < s else 1.0 / np.sqrt(max(value, 0.0) + floor)
    return total


@inner
def solve(patch: Patch, vectors: np.ndarray, first: int, last: int) -> None:
    """Replace the `vectors` from `first` to before `last` by the solutions of the factorised equations.

    They are solved side by side: one alone would wait at each term for the term before.
    """
    gram, terms = patch.gram, sizes(patch)[2]
    for s in range(terms):
        for a in range(first, last):
            value = vectors[a, s]
            for t in range(s):
                value -= gram[s, t] * vectors[a, t]
            vectors[a, s] = value * gram[s, s]
    for s in range(terms - 1, -1, -1):
        for a in range(first, last):
            vectors[a, s] *= gram[s, s]
            value = vectors[a, s]
            for t in range(s):
                vectors[a, t] -= gram[s, t] * value


@inner
def regress(patch: Patch, padded: int, first: int, last: int) -> None:
    """Set the `coefficients` and `residuals` of the columns from `first` to before `last`."""
    basis, coefficients = patch.basis, patch.coefficients
    for a in range(first, last):
        dots(coefficients[a], patch.weights, patch.offsets[a], basis, sizes(patch)[2], padded)
    solve(patch, coefficients, first, last)
    for a in range(first, last):
        scale(patch.residuals[a], patch.offsets[a], -1.0, padded)
        add_mix(patch.residuals[a], basis, coefficients[a], sizes(patch)[2], padded)


@inner
def fit(patch: Patch, padded: int) -> tuple[float, float]:
    """Fit the sketch and set `misfit2`. Return its weighted mean, and the effective number of neighbours."""
    sketch = sizes(patch)[1]
    total = factorise(patch, padded, 2e-5)
    regress(patch, padded, 0 * sketch, sketch)
    scale(patch.misfit2, patch.basis[0], 0.0, padded)
    for a in range(sketch):
        add_product(patch.misfit2, patch.residuals[a], patch.residuals[a], padded)
    effective = total * total / (dot(patch.weights, patch.weights, padded) + 1e-30)
    return dot(patch.weights, patch.misfit2, padded) / total, effective


@inner
def tangents(patch: Patch, coefficients: np.ndarray, place: np.ndarray) -> None:
    """Set the frame to that of a fitted quadric at the tangent coordinates `place`."""
    out, (dimension, sketch, terms, _) = patch.frame, sizes(patch)
    for row in range(dimension):
        for a in range(sketch):
            out[row, a] = coefficients[a, 1 + row]
    term = 1 + dimension
    if terms > term:
        for row in range(dimension):
            for other in range(row + 1):
                for a in range(sketch):
                    out[row, a] += coefficients[a, term] * place[other]
                    out[other, a] += coefficients[a, term] * place[row]
                term += 1
    for row in range(dimension):
        orthonormalise(patch, row)
