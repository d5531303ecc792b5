"""Holes as balls in the sketch, and the weights τ that they give the points (Eq. 15 to 23)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class HoleBall(NamedTuple):
    """A hole: its place in the list of holes, and its ball in the sketch."""

    number: int
    center: np.ndarray
    radius: float
    flat: bool
    shore: np.ndarray | None = None  # of a found hole, a point of its rim: other rims in its ball are not meant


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
