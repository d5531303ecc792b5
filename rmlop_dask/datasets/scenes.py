"""A generated survey of several things at once, each with its LAS class: ground, roofs, wires and trees."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rmlop_dask.params import Settings, seed_of

from .shapes import Ball, in_balls

GROUND, TREE, ROOF, WIRE = 2, 5, 6, 14

# Lengths are in metres.
_SIZE = np.array([90.0, 60.0])
_SHARES = {TREE: 0.2, ROOF: 0.1, WIRE: 0.02}  # of the rows; the others are ground
_HOUSES = np.array(
    [[20, 44, 8, 5], [46, 47, 6, 4.5], [72, 16, 7, 5]], float
)  # the middle, and half the length and width
_TREES = np.array(
    [[8, 10, 4], [16, 17, 3.2], [68, 46, 4.5], [79, 51, 3.5], [82, 38, 3], [56, 8, 3]], float
)  # and radius
_WIRES = (29.0, 31.5)  # where they run, along x
_GAP = (36.0, 15.0, 5.0)  # in the ground: its middle and its radius
_EAVES, _PITCH, _TRUNK, _CROWN_STRETCH = 4.0, 0.6, 2.0, 1.3
_WIRE_HEIGHT, _SAG = 13.0, 3.0


@dataclass(frozen=True, repr=False, eq=False)
class Survey:
    """Noisy `points` with their LAS `classes`, and their truth: the `clean` rows, and the `holes` in the ground."""

    points: np.ndarray
    classes: np.ndarray
    clean: np.ndarray
    holes: list[Ball]

    def __repr__(self) -> str:
        return f"<Survey: {len(self.points):,} points of ground, roofs, wires and trees>"

    def error(self, points: Any) -> np.ndarray:
        """How far each row of `points`, which stand for the survey's own, is from the thing that it belongs to.

        That is the height over the ground or a roof, the distance from a wire, and for a tree how far the row moved.
        """
        points = np.asarray(points, float)
        errors = np.linalg.norm(points - self.points, axis=1)
        for kind, height in (GROUND, ground_height), (ROOF, _roof_height):
            rows = self.classes == kind
            errors[rows] = np.abs(points[rows, 2] - height(points[rows, :2]))
        x, y, z = points[wired := self.classes == WIRE].T
        errors[wired] = np.hypot(y - self.clean[wired, 1], z - _wire_height(x))
        return errors


def survey(n_points: int = 60_000, noise: float = 0.05, rng: Any = 0) -> Survey:
    """A scan from the air of 90 by 60 metres: hills with one gap, three gabled roofs, two wires and six trees."""
    random = np.random.default_rng(Settings(n_points=n_points, noise=noise, seed=seed_of(rng)).seed)
    counts = {kind: int(share * n_points) for kind, share in _SHARES.items()}
    counts[GROUND] = int(n_points) - sum(counts.values())
    gap = (np.append(_GAP[:2], ground_height(np.array([_GAP[:2]]))), _GAP[2])

    places = random.uniform(0, _SIZE, (2 * counts[GROUND] + 100, 2))
    ground = np.column_stack([places, ground_height(places)])
    built_on = (np.abs(places[:, None] - _HOUSES[:, :2]) < _HOUSES[:, 2:]).all(2).any(1)
    parts = {GROUND: ground[~built_on & ~in_balls(ground, [gap])][: counts[GROUND]]}

    houses = random.choice(_HOUSES, counts[ROOF])
    places = houses[:, :2] + houses[:, 2:] * random.uniform(-1, 1, (len(houses), 2))
    parts[ROOF] = np.column_stack([places, _roof_height(places)])

    along = random.uniform(0, _SIZE[0], counts[WIRE])
    parts[WIRE] = np.column_stack([along, random.choice(_WIRES, len(along)), _wire_height(along)])

    trees, spokes = random.choice(_TREES, counts[TREE]), random.normal(size=(counts[TREE], 3))
    spokes *= np.cbrt(random.random((len(trees), 1))) / np.linalg.norm(spokes, axis=1, keepdims=True)
    middles = np.column_stack([trees[:, :2], ground_height(trees[:, :2]) + _TRUNK + _CROWN_STRETCH * trees[:, 2]])
    parts[TREE] = middles + trees[:, 2:] * spokes * [1, 1, _CROWN_STRETCH]

    clean = np.concatenate(list(parts.values()))
    classes = np.repeat(list(parts), [len(part) for part in parts.values()]).astype(np.uint8)
    return Survey(clean + random.normal(0, noise, clean.shape), classes, clean, [gap])


def ground_height(places: np.ndarray) -> np.ndarray:
    """The true height of the ground at each (x, y)."""
    x, y = places.T
    return 1.5 * np.sin(x / 13) * np.cos(y / 11) + 0.03 * y


def _roof_height(places: np.ndarray) -> np.ndarray:
    houses = _HOUSES[np.linalg.norm(places[:, None] - _HOUSES[:, :2], axis=2).argmin(1)]
    return ground_height(houses[:, :2]) + _EAVES + _PITCH * (houses[:, 3] - np.abs(places[:, 1] - houses[:, 1]))


def _wire_height(along: np.ndarray) -> np.ndarray:
    return _WIRE_HEIGHT - _SAG * (1 - (2 * along / _SIZE[0] - 1) ** 2)
