"""A known manifold: it can be sampled evenly, and tells how far a point is from it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

Map = Callable[[np.ndarray], np.ndarray]
Ball = tuple[np.ndarray, float]

_BLOCK_VALUES = 1 << 19


def in_balls(points: np.ndarray, balls: Sequence[Ball]) -> np.ndarray:
    """Whether each row lies inside any of the balls."""
    inside = np.zeros(len(points), bool)
    for center, radius in balls:
        inside |= np.linalg.norm(points - center, axis=1) < radius
    return inside


class Shape:
    """The image under `embed` of a box of parameters, given as one (low, high) for each.

    Attributes:
        dimension: The number of parameters, d.
        columns: The number of coordinates, n.
    """

    def __init__(
        self, embed: Map, box: Sequence[tuple[float, float]], periodic: Sequence[int] = (), distance: Map | None = None
    ) -> None:
        """`periodic` lists the parameters that may leave the box; `distance` is a closed form, if there is one."""
        self.embed, self.box, self.periodic, self._exact = embed, list(box), list(periodic), distance
        self._low, self._high = np.array(box, float).T
        self.dimension, self.columns = len(box), embed(self._low[None]).shape[1]

    def __repr__(self) -> str:
        return f"<Shape of dimension {self.dimension} in R^{self.columns}>"

    def at(self, *parameters: float) -> np.ndarray:
        """The point with these parameters."""
        return self.embed(np.array([parameters], float))[0]

    @property
    def volume(self) -> float:
        """Its length, area or d-dimensional volume."""
        return self._stretches[0] * float(np.prod(self._high - self._low))

    def spacing(self, n_points: int) -> float:
        """The side of the cell that each point has in an even sample of this size."""
        return float((self.volume / n_points) ** (1 / self.dimension))

    def sample(self, count: int, rng: Any = 0) -> np.ndarray:
        """Clean points, drawn evenly by volume."""
        return self.embed(self.parameters(count, rng))

    def parameters(self, count: int, rng: Any = 0, even: bool = True) -> np.ndarray:
        """Random parameters: of points that are even by volume, or else even in the box."""
        rng = np.random.default_rng(rng)
        if not even:
            return rng.uniform(self._low, self._high, (count, self.dimension))
        mean, most = self._stretches
        kept, missing = [np.empty((0, self.dimension))], count
        while missing > 0:
            tries = min(int(1.1 * missing * most / mean) + 16, _BLOCK_VALUES // self.columns + 16)
            drawn = self.parameters(tries, rng, even=False)
            kept.append(drawn[rng.uniform(0, most, tries) < self._stretch(drawn)])
            missing -= len(kept[-1])
        return np.concatenate(kept)[:count]

    def tangents(self, parameters: np.ndarray) -> np.ndarray:
        """The derivative of `embed` by each parameter: (rows, d, n)."""
        here, step = self.embed(parameters), 1e-6
        return np.stack([self.embed(parameters + move) - here for move in step * np.eye(self.dimension)], 1) / step

    def distance(self, points: Any) -> np.ndarray:
        """The distance of each row from the shape."""
        points = np.asarray(points, float)
        blocks = np.array_split(points, 1 + points.size // _BLOCK_VALUES)
        return np.concatenate([(self._exact or self._descend)(block) for block in blocks])

    def _stretch(self, parameters: np.ndarray) -> np.ndarray:
        tangents = self.tangents(parameters)
        return np.sqrt(np.abs(np.linalg.det(tangents @ tangents.mT)))

    def _spread(self, count: int) -> np.ndarray:
        return qmc.scale(qmc.Sobol(self.dimension, seed=0).random(count), self._low, self._high)

    @cached_property
    def _stretches(self) -> tuple[float, float]:
        """The mean and the largest factor by which `embed` stretches volume."""
        stretch = self._stretch(self._spread(2048))
        return float(stretch.mean()), float(stretch.max())

    @cached_property
    def _starts(self) -> tuple[np.ndarray, np.ndarray, KDTree]:
        """Parameters all over the box, a few principal axes, and a tree of their points on those axes."""
        parameters = self._spread(8192)
        dense = self.embed(parameters)
        axes = np.linalg.svd(dense[:256] - dense.mean(0), full_matrices=False)[2][:12].T
        return parameters, axes, KDTree(dense @ axes)

    def _descend(self, points: np.ndarray) -> np.ndarray:
        """Gauss-Newton steps from the nearest start, held inside the box."""
        starts, axes, tree = self._starts
        parameters, best = starts[tree.query(points @ axes)[1]], np.full(len(points), np.inf)
        wraps = np.isin(np.arange(self.dimension), self.periodic)
        low, high = np.where(wraps, -np.inf, self._low), np.where(wraps, np.inf, self._high)
        longest = (self._high - self._low) / 8
        for _ in range(9):
            residual, tangents = points - self.embed(parameters), self.tangents(parameters)
            best = np.minimum(best, np.linalg.norm(residual, axis=1))
            pull = np.einsum("ikx,ix->ik", tangents, residual)
            pinned = ((parameters <= low) & (pull < 0)) | ((parameters >= high) & (pull > 0))
            tangents[pinned], pull[pinned] = 0, 0
            gram = tangents @ tangents.mT
            gram += (1e-9 * np.trace(gram, axis1=1, axis2=2) + 1e-30)[:, None, None] * np.eye(self.dimension)
            step = np.linalg.solve(gram, pull[..., None])[..., 0]
            parameters = np.clip(parameters + np.clip(step, -longest, longest), low, high)
        return best
