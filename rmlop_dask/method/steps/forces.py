"""The three terms of the energy (Eq. 12) and their gradients, with weights and frames held fixed.

Every gradient is a length, so the terms balance without the paper's constants c_k, at any scale.
"""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import Special, kernel, special
from rmlop_dask.method.geometry.least_squares import SparseRows, slope

BORDER_STIFFNESS = 2.0
REPAIR_STIFFNESS = 0.15


class Field(NamedTuple):
    """What a chunk's forces hold fixed between renewals. Indices count its own points, then its halo."""

    anchors: np.ndarray  # a point of the local quadric,
    frames: np.ndarray  # and its tangent frame there
    outward: np.ndarray  # towards the nearest border,
    border_distance: np.ndarray  # which lies this far from the anchor
    support: np.ndarray  # s: 1 where data back the point, 0 well inside a hole
    tau: np.ndarray
    neighbors: np.ndarray  # padded with -1
    laplacian: SparseRows  # L, in the rows near a hole and in units of the spacing


def gradient(points: np.ndarray, field: Field, reach: float) -> np.ndarray:
    """(1 - τ) ∇E1 + ∇E2 + τ ∇E3 at the chunk's own points, which come first in `points` (Eq. 18).

    Repulsion acts along the manifold and repair across it, so neither undoes the other.
    """
    in_3d = special(field.frames.shape[1:] == (2, 3))
    total = repulsion_gradient(points, field.neighbors, reach, in_3d)
    keep_tangent(total, field.frames, in_3d)
    add_attraction_gradient(total, points, *field[:5], 1 - field.tau, in_3d)
    in_hole = np.flatnonzero(field.tau)
    if len(in_hole):
        bend = repair_gradient(points, field.laplacian)[in_hole]
        along = bend.copy()
        keep_tangent(along, field.frames[in_hole], in_3d)
        total[in_hole] += field.tau[in_hole, None] * (bend - along)
    return total


@kernel
def add_attraction_gradient(
    total: np.ndarray,
    points: np.ndarray,
    anchors: np.ndarray,
    frames: np.ndarray,
    outward: np.ndarray,
    border_distance: np.ndarray,
    support: np.ndarray,
    factor: np.ndarray,
    in_3d: Special,
) -> None:
    """Add `factor` times the gradient of E1 = Σ s/2 · height² + k/2 · overstep² (Eq. 13).

    The height is over the tangent plane of the robust quadric, which is a weighted sum of the p_j as in
    Eq. 3, with the weights not differentiated. The overstep is the distance beyond the data's border.
    """
    dimension, sketch = (2, 3) if len(in_3d) else frames.shape[1:]
    for i in range(len(total)):
        overstep, weight = -border_distance[i], factor[i] * support[i]
        for a in range(sketch):
            overstep += (points[i, a] - anchors[i, a]) * outward[i, a]
        push = factor[i] * BORDER_STIFFNESS * max(overstep, 0.0)
        for a in range(sketch):
            total[i, a] += weight * (points[i, a] - anchors[i, a]) + push * outward[i, a]
        for k in range(dimension):
            along = 0.0
            for a in range(sketch):
                along += (points[i, a] - anchors[i, a]) * frames[i, k, a]
            for a in range(sketch):
                total[i, a] -= weight * along * frames[i, k, a]


@kernel
def repulsion_gradient(points: np.ndarray, neighbors: np.ndarray, reach: float, in_3d: Special) -> np.ndarray:
    """The gradient of E2 = Σ over pairs of (h2 - r)² / 2, for r below `reach`, which is h2 (Eq. 14).

    The paper's η = 1/(3r³) is unbounded, so one close pair would set the step length for all.
    """
    sketch = 3 if len(in_3d) else points.shape[1]
    total = np.zeros((len(neighbors), sketch))
    for i in range(len(neighbors)):
        for n in range(neighbors.shape[1]):
            if neighbors[i, n] < 0:
                break
            j, distance2 = np.uint32(neighbors[i, n]), 1e-300
            for a in range(sketch):
                distance2 += (points[j, a] - points[i, a]) ** 2
            strength = max(reach / np.sqrt(distance2) - 1.0, 0.0)
            for a in range(sketch):
                total[i, a] += strength * (points[j, a] - points[i, a])
    return total


def repair_gradient(points: np.ndarray, laplacian: SparseRows) -> np.ndarray:
    """The whole gradient of E3 = c/2 · |LQ|² (Eq. 11). Eq. 19 leaves out the neighbours' terms."""
    return REPAIR_STIFFNESS * slope(laplacian, laplacian, points)


@kernel
def keep_tangent(vectors: np.ndarray, frames: np.ndarray, in_3d: Special) -> None:
    """Project each vector onto its frame, in place."""
    dimension, sketch = (2, 3) if len(in_3d) else frames.shape[1:]
    along = np.empty(dimension)
    for i in range(len(vectors)):
        for k in range(dimension):
            total = 0.0
            for a in range(sketch):
                total += vectors[i, a] * frames[i, k, a]
            along[k] = total
        for a in range(sketch):
            total = 0.0
            for k in range(dimension):
                total += along[k] * frames[i, k, a]
            vectors[i, a] = total
