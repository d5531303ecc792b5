"""The starting guess inside a hole: span its rim, then smooth and resample the patch in turn."""

from collections.abc import Sequence

import numpy as np

from rmlop_dask.method.geometry.neighbors import closest, neighbors
from rmlop_dask.method.placing.sampling import evenly, packing, thin

from .balls import HoleBall, depths
from .fairing import excess, smoothest
from .rims import Rim, find_rim
from .spans import along, arcs, spans_in, surrounds

MOST_FILL = 100_000
_MOST_ROUNDS = 8
_CROWDED = 0.88  # a patch is sampled a little too densely, and thinned at the end


def ring_width(ball: HoleBall, spacing: float) -> float:
    """How far beyond a hole's ball its fill looks. A large hole is solved on a coarser sample, so further."""
    return max(7 * spacing, 0.3 * ball.radius)


def fill_hole(
    known: np.ndarray, frames: np.ndarray, balls: Sequence[HoleBall], radius: float, seed: int
) -> tuple[np.ndarray, list[str]]:
    """New points, `radius` apart, for the gaps of `known` within overlapping balls, and each ball's status."""
    dimension = frames.shape[1]
    spacing = radius / packing(dimension)
    wider, widest = ([ball._replace(radius=ball.radius + more * spacing) for ball in balls] for more in (1.5, 3.5))
    rim = find_rim(known, frames, np.flatnonzero(depths(known, widest)[0] < 1), radius)
    empty = closest(known, np.array([ball.center for ball in balls]))[1] > 0.4 * radius
    tiny = max(ball.radius for ball in balls) < 2 * spacing and dimension < 4
    if dimension == 1:
        ends = Rim(*(values[depths(rim.points, wider)[0] < 1] for values in rim))
        patch = arcs(known, ends, np.array([ball.center for ball in balls]), spacing)
    else:
        spans = spans_in(rim, wider, radius, dimension)
        # A gap of a spacing or two shows no rim, nor does one that nears a border: then its mark must say where it is.
        for ball in (ball for ball, gap in zip(balls, empty, strict=True) if gap):
            shore = known[np.linalg.norm(known - ball.center, axis=1) < ball.radius + 0.3 * spacing]
            small = ball.radius < 2.5 * spacing
            if len(shore) > dimension and (small or (not spans and surrounds(shore, ball, dimension))):
                spans.append((shore, np.broadcast_to(0.25 * shore.mean(0) + 0.75 * ball.center, shore.shape)))
        if sum(np.linalg.norm(ends - starts, axis=1).sum() for starts, ends in spans) > 10 * MOST_FILL * spacing:
            return known[:0], ["too large"] * len(balls)
        lines = np.concatenate([known[:0], *(along(*span, 0.5 * radius) for span in spans)])
        patch = _apart(lines, known, (0.7 if tiny else _CROWDED) * radius)
        patch = patch[depths(patch, balls)[0] < 1] if tiny else patch
    if len(patch) > MOST_FILL:
        return patch[:0], ["too large"] * len(balls)
    if dimension > 1 and not tiny:
        patch = _relax(patch, known, balls, radius, dimension, np.random.default_rng(seed))

    def status(ball: HoleBall, gap: bool) -> str:
        if (depths(patch, [ball])[0] < 1).any():
            return "filled"
        beside_gap = gap and (depths(rim.points, [ball])[0] < 1).any()
        return "cannot be closed" if beside_gap and ball.radius > 4 * spacing else "nothing missing"

    return patch, [status(*pair) for pair in zip(wider, empty, strict=True)]


def _relax(
    patch: np.ndarray,
    known: np.ndarray,
    balls: Sequence[HoleBall],
    radius: float,
    dimension: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Smooth the patch, and resample it where that stretched it, until it rests.

    If it will not, a marked hole keeps the shape that it started with, and a found one, which is less sure, is flat.
    """
    spacing, flat = radius / packing(dimension), all(ball.flat for ball in balls)
    bounds, start, last = [ball._replace(radius=1.5 * ball.radius) for ball in balls], patch, np.inf
    for turn in range(_MOST_ROUNDS):
        if not len(patch):
            break
        points, support = np.concatenate([patch, known]), np.repeat([0.0, 1.0], [len(patch), len(known)])
        smooth = smoothest(points, points, support, dimension, spacing, flat, turn > 0)
        moves, wild = (smooth - points)[: len(patch)], excess(points, smooth, support, spacing)
        if not flat and (wild > 0.5 if turn == _MOST_ROUNDS - 1 else turn > 1 and wild > max(last, 0.7)):
            if any(ball.shore is not None for ball in balls):
                return _relax(start, known, [ball._replace(flat=True) for ball in balls], radius, dimension, rng)
            patch = _apart(_between(start, known, dimension, rng), known, _CROWDED * radius)
            break
        last = wild
        patch = _apart(_between(patch + moves / max(wild, 1), known, dimension, rng), known, _CROWDED * radius)
        patch = patch[depths(patch, bounds)[0] < 1]
        if turn and np.linalg.norm(moves, axis=1).max() < 0.7 * spacing:
            break
    return patch[evenly(len(patch), round(len(patch) * _wanted_share(patch, known, dimension)))]


def _apart(candidates: np.ndarray, known: np.ndarray, radius: float) -> np.ndarray:
    """A Poisson-disk sample of the candidates that keeps its distance from `known` too."""
    if not len(candidates):
        return known[:0]
    candidates = candidates[neighbors(known, candidates, 1, radius)[0][:, 0] < 0]
    return candidates[thin(candidates, radius)]


def _between(patch: np.ndarray, known: np.ndarray, dimension: int, rng: np.random.Generator) -> np.ndarray:
    """The patch, and many points between each of its points and two of that point's neighbours."""
    points = np.concatenate([patch, known])
    count = min(4 * dimension + 1, len(points))
    index = neighbors(points, patch, count)[0]
    own = np.repeat(np.arange(len(patch)), 4 * min(dimension, 3))
    first, second = (points[index[own, rng.integers(count, size=len(own))]] - patch[own] for _ in range(2))
    shares = rng.uniform(0, 0.5, (2, len(own), 1))
    return np.concatenate([patch, patch[own] + shares[0] * first + shares[1] * second])


def _wanted_share(patch: np.ndarray, known: np.ndarray, dimension: int) -> float:
    """The share of the patch's points that would give it the density of the points round it."""
    points = np.concatenate([patch, known])
    if min(len(patch), len(known)) < 4 * dimension + 1:
        return 1.0
    cells = neighbors(points, points, 4 * dimension + 1)[1].mean(1) ** dimension
    inner = np.argsort(closest(patch, known)[1], kind="stable")[: len(known) // 2]  # far from where `known` is cut off
    return float(np.clip(1.06 * cells[: len(patch)].mean() / np.median(cells[len(patch) + inner]), 0.7, 1.0))
