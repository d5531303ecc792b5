"""Holes as balls in the sketch, and the weights τ that they give the points (Eq. 15 to 23)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Void(NamedTuple):
    """An empty region of a surface: triangles between the points of its shore, and the plane that shows it whole."""

    triangles: np.ndarray  # (triangles, 3, sketch)
    axes: np.ndarray
    walled: bool = False  # whether something stands on its shore

    @property
    def shore(self) -> np.ndarray:
        """The triangles' corners, each once."""
        return np.unique(self.triangles.reshape(-1, self.triangles.shape[2]), axis=0)


class HoleBall(NamedTuple):
    """A hole: its place in the list of holes, and its ball in the sketch."""

    number: int
    center: np.ndarray
    radius: float
    shape: str  # "auto", "curved" or "flat"
    shore: np.ndarray | None = None  # of a found hole, a point of its rim: other rims in its ball are not meant
    void: Void | None = None  # the hole itself, where that is known
    outline: Any = None  # of a polygon mark: new points lie within it,
    barred: Any = None  # and never within this
    chords: np.ndarray | None = None  # (chords, 2, sketch): the ends of a curve's gaps, if they are bridged straight
    ring: float = 0.3  # in its radii: how far beyond it a large hole's fill looks


def shape_of(balls: Sequence[HoleBall]) -> str:
    """The shape of one fill for all the balls."""
    shapes = {ball.shape for ball in balls}
    return shapes.pop() if len(shapes) == 1 else "curved" if "curved" in shapes else "auto"


def depths(points: np.ndarray, balls: Sequence[HoleBall]) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the least |q - c_k| / r_k, and the place in `balls` that gives it."""
    least, which = np.full(len(points), np.inf), np.zeros(len(points), np.intp)
    for place, ball in enumerate(balls):
        depth = np.linalg.norm(points - ball.center, axis=1) / ball.radius
        which[depth < least] = place
        np.minimum(least, depth, out=least)
    return least, which


def hole_weights(points: np.ndarray, support: np.ndarray, balls: Sequence[HoleBall]) -> np.ndarray:
    """τ_i = (1 - s_i) max_k exp(-|q_i - c_k|² / r_k²).

    Eq. 23 multiplies the holes' Gaussians, which marks a place between them; the maximum marks each. The
    factor 1 - s_i, in place of Eq. 15's global range, lets data inside a generous ball keep their say.
    """
    return (1 - support) * np.exp(-(depths(points, balls)[0] ** 2))
