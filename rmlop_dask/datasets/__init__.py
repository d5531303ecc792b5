"""Noisy clouds with holes, drawn from known shapes: the paper's, and others.

Every function but `survey` returns a `Cloud`, and takes these options:

    n_points: The exact number of rows.
    noise: The Gaussian noise's standard deviation in each coordinate. The paper's three shapes have uniform
        noise instead, and this is its bound.
    holes: True for the shape's usual holes, False for none, or a list of `(center, radius)`.
    rng: A seed, or anything that `numpy.random.default_rng` takes.
    lazy: Give the same rows as a Dask array, whose blocks are drawn only when they are used.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import cos, pi, sin

from rmlop_dask.errors import InputError
from rmlop_dask.params import Settings, parse_holes, seed_of

from .scenes import Survey as Survey
from .scenes import survey as survey
from .shapes import Ball, Shape, in_balls

Holes = bool | Sequence[Any]

_BLOCK_VALUES = 1 << 20
_TURN = (0, 2 * pi)
_ARC = (0.1 * pi, 1.5 * pi)
_PAPER_COLUMNS = 60


@dataclass(frozen=True, repr=False, eq=False)
class Cloud:
    """Noisy `points`, and their truth: the `shape` that they were drawn from, and the `holes` cut out of it."""

    points: Any
    shape: Shape
    holes: list[Ball]

    def __repr__(self) -> str:
        return (
            f"<Cloud: {len(self.points):,} points in R^{self.shape.columns}, near a shape of dimension "
            f"{self.shape.dimension}; holes: {len(self.holes)}>"
        )


def sphere(n_points: int = 20_000, noise: float = 0.01, holes: Holes = True, rng: Any = 0, lazy: bool = False) -> Cloud:
    """The unit sphere in R³, with one hole."""
    shape = Shape(_on_sphere, [(0, pi), _TURN], [0, 1], _from_sphere)
    return _cloud(shape, [(shape.at(1, 1), 0.35)], _Options(n_points, noise, holes, rng, lazy))


def torus(n_points: int = 20_000, noise: float = 0.01, holes: Holes = True, rng: Any = 0, lazy: bool = False) -> Cloud:
    """A torus of radii 1 and 0.4 in R³, with holes on its outside, on its inside and on top."""
    shape = Shape(_on_torus, [_TURN, _TURN], [0, 1], _from_torus)
    usual = [(shape.at(0, 0), 0.3), (shape.at(2, pi), 0.25), (shape.at(4, 1.5), 0.2)]
    return _cloud(shape, usual, _Options(n_points, noise, holes, rng, lazy))


def sheet(n_points: int = 20_000, noise: float = 0.005, holes: Holes = True, rng: Any = 0, lazy: bool = False) -> Cloud:
    """Low hills over the square from -1 to 1 in R³, with an open border and one hole."""
    shape = Shape(_on_hills, [(-1, 1), (-1, 1)])
    return _cloud(shape, [(shape.at(0.3, -0.1), 0.25)], _Options(n_points, noise, holes, rng, lazy))


def knot(n_points: int = 6000, noise: float = 0.03, holes: Holes = True, rng: Any = 0, lazy: bool = False) -> Cloud:
    """A trefoil curve in R³, with one gap."""
    shape = Shape(_on_trefoil, [_TURN], [0])
    return _cloud(shape, [(shape.at(1), 0.5)], _Options(n_points, noise, holes, rng, lazy))


def curled_torus(
    n_points: int = 20_000,
    noise: float = 0.01,
    holes: Holes = True,
    rng: Any = 0,
    lazy: bool = False,
    *,
    columns: int = 64,
) -> Cloud:
    """The torus bent by random waves through all of R^columns, with two holes. `rng` does not change the waves."""
    if columns < 8:
        raise InputError(f"columns must be 8 or more, not {columns!r}")
    fixed = np.random.default_rng(columns)
    waves, phases = fixed.normal(0, 1.5, (3, columns)), fixed.uniform(*_TURN, columns)
    shape = Shape(partial(_on_waves, waves, phases), [_TURN, _TURN], [0, 1])
    return _cloud(shape, [(shape.at(0, 0), 0.3), (shape.at(2, pi), 0.25)], _Options(n_points, noise, holes, rng, lazy))


def images(
    n_points: int = 6000, noise: float = 0.1, holes: Holes = True, rng: Any = 0, lazy: bool = False, *, side: int = 32
) -> Cloud:
    """Pictures, `side` pixels square, of a spot that moves over the frame but is never seen near its middle."""
    if side < 8:
        raise InputError(f"side must be 8 or more, not {side!r}")
    shape = Shape(partial(_picture, side), [(6, 26), (6, 26)])
    return _cloud(shape, [(shape.at(15, 17), 3 * side / 32)], _Options(n_points, noise, holes, rng, lazy))


def cylinder(n_points: int = 790, noise: float = 0.1, holes: Holes = True, rng: Any = 0, lazy: bool = False) -> Cloud:
    """The paper's open two-dimensional cylinder in R⁶⁰. It states neither radius nor hole: these are ours."""
    shape = Shape(_on_cylinder, [(0, 2), _ARC])
    return _cloud(shape, [(shape.at(1, 0.8 * pi), 1.4)], _Options(n_points, noise, holes, rng, lazy), paper=True)


def cylinder_6d(
    n_points: int = 1180, noise: float = 0.2, holes: Holes = True, rng: Any = 0, lazy: bool = False
) -> Cloud:
    """The paper's six-dimensional cylinder in R⁶⁰: a piece of a 5-sphere, swept along a line."""
    shape = Shape(_on_cylinder_6d, [(0, 2), *5 * [(0.1 * pi, 0.6 * pi)]])
    return _cloud(
        shape, [(shape.at(1, *5 * [0.35 * pi]), 1.8)], _Options(n_points, noise, holes, rng, lazy), paper=True
    )


def cone(n_points: int = 850, noise: float = 0.2, holes: Holes = True, rng: Any = 0, lazy: bool = False) -> Cloud:
    """The paper's solid cone in R⁶⁰, which narrows to a line, with two holes."""
    shape = Shape(_on_cone, [(0, 2), (0, 2.5), _ARC])
    usual = [(shape.at(along, 0.8, 0.8 * pi), 0.45) for along in (0.55, 1.45)]
    return _cloud(shape, usual, _Options(n_points, noise, holes, rng, lazy), paper=True)


class _Options(NamedTuple):
    """What every function here takes."""

    n_points: int
    noise: float
    holes: Holes
    rng: Any
    lazy: bool


class _Drawing(NamedTuple):
    """What decides the rows of each block."""

    shape: Shape
    balls: list[Ball]
    noise: float
    paper: bool
    seed: int
    heights: tuple[int, ...]  # the rows of each block


def _cloud(shape: Shape, usual: list[Ball], options: _Options, paper: bool = False) -> Cloud:
    n_points, noise, holes, rng, lazy = options
    seed = Settings(n_points=n_points, noise=noise, seed=seed_of(rng)).seed
    if isinstance(holes, bool):
        balls = usual if holes else []
    else:
        balls = [(hole.center, hole.radius) for hole in parse_holes(holes, shape.columns, "curved") or []]
    size = max(_BLOCK_VALUES // shape.columns, 1)
    whole, rest = divmod(int(n_points), size)
    heights = (size,) * whole + (rest,) * bool(rest)
    draw = partial(_draw, _Drawing(shape, balls, noise, paper, seed, heights))
    if not lazy:
        return Cloud(np.concatenate([draw(number) for number in range(len(heights))]), shape, balls)
    import dask.array as da

    def block(block_id: tuple[int, int]) -> np.ndarray:
        return draw(block_id[0])

    return Cloud(da.map_blocks(block, chunks=(heights, shape.columns), meta=np.empty((0, 0))), shape, balls)


def _draw(drawing: _Drawing, block: int) -> np.ndarray:
    """One block, from a stream of its own. The paper draws parameters evenly, and so points unevenly."""
    shape, balls, noise, paper, seed, heights = drawing
    rng, count = np.random.default_rng([seed, block]), heights[block]
    kept, missing = [], count
    while missing > 0:
        drawn = shape.embed(shape.parameters(missing + missing // 8 + 1000, rng, even=not paper))
        kept.append(drawn[~in_balls(drawn, balls)])
        if not len(kept[-1]):
            raise InputError("the holes cover all of the shape: give smaller ones")
        missing -= len(kept[-1])
    clean = np.concatenate(kept)[:count]
    return clean + (rng.uniform(-noise, noise, clean.shape) if paper else rng.normal(0, noise, clean.shape))


def _on_sphere(angles: np.ndarray) -> np.ndarray:
    ones = np.ones((len(angles), 1))
    return np.cumprod(np.hstack([ones, sin(angles)]), axis=1) * np.hstack([cos(angles), ones])


def _from_sphere(points: np.ndarray) -> np.ndarray:
    return np.abs(np.linalg.norm(points, axis=1) - 1)


def _on_torus(angles: np.ndarray) -> np.ndarray:
    ring, tube = angles.T
    radius = 1 + 0.4 * cos(tube)
    return np.column_stack([radius * cos(ring), radius * sin(ring), 0.4 * sin(tube)])


def _from_torus(points: np.ndarray) -> np.ndarray:
    return np.abs(np.hypot(np.hypot(points[:, 0], points[:, 1]) - 1, points[:, 2]) - 0.4)


def _on_hills(places: np.ndarray) -> np.ndarray:
    return np.column_stack([places, 0.15 * sin(3 * places[:, 0]) * cos(2 * places[:, 1])])


def _on_trefoil(angle: np.ndarray) -> np.ndarray:
    return np.hstack([sin(angle) + 2 * sin(2 * angle), cos(angle) - 2 * cos(2 * angle), -sin(3 * angle)])


def _on_waves(waves: np.ndarray, phases: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Scaled so that lengths on the torus are kept, on average."""
    return np.sqrt(2 / len(phases)) / 1.5 * cos(_on_torus(angles) @ waves + phases)


def _picture(side: int, places: np.ndarray) -> np.ndarray:
    """A Gaussian spot, in a frame that is 32 units wide."""
    down, across = np.exp(-((np.arange(side) * (32 / side) - places.T[:, :, None]) ** 2) / 18)
    return (down[:, :, None] * across[:, None, :]).reshape(len(places), side * side)


def _on_ring(angle: np.ndarray, radius: np.ndarray | float) -> np.ndarray:
    points = np.zeros((len(angle), _PAPER_COLUMNS))
    points[:, :4] = (radius / np.sqrt(2) * np.array([sin(angle), cos(angle), -cos(angle), -sin(angle)])).T
    return points


def _on_cylinder(parameters: np.ndarray) -> np.ndarray:
    return parameters[:, :1] + _on_ring(parameters[:, 1], 1.5)


def _on_cylinder_6d(parameters: np.ndarray) -> np.ndarray:
    points = parameters[:, :1] * (np.arange(_PAPER_COLUMNS) < 7)
    points[:, :6] += 1.5**3 * _on_sphere(parameters[:, 1:])
    return points


def _on_cone(parameters: np.ndarray) -> np.ndarray:
    along, taper, angle = parameters.T
    return along[:, None] * (np.arange(_PAPER_COLUMNS) < 4) + _on_ring(angle, np.exp(-(taper**2)))
