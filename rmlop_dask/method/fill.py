"""The starting guess inside a hole: span its rim, then smooth and resample the patch in turn."""

from collections.abc import Sequence

import numpy as np

from .fairing import smoothest
from .holes import Ball, depths
from .neighbors import closest, neighbors
from .rims import Rim, facing, find_rim, loops
from .sampling import packing, thin
from . import T

RING = 7.0
"""How many spacings beyond a hole's ball its fill looks."""

MOST_FILL = 100_000
_MOST_ROUNDS = 6


def fill_hole(
    known: np.ndarray, frames: np.ndarray, balls: Sequence[Ball], radius: float, seed: int
) -> tuple[np.ndarray, list[str]]:
    """New points, `radius` apart, for the gaps of `known` within overlapping balls, and each ball's status."""
    dimension = frames.shape[1]
    spacing, flat = radius / packing(dimension), all(ball.flat for ball in balls)
    wider = [ball._replace(radius=ball.radius + 1.5 * spacing) for ball in balls]
    rim = find_rim(known, frames, np.flatnonzero(depths(known, wider)[0] < 1), radius)
    patch = _span(loops(rim, radius), radius, dimension)
    patch = _apart(patch, known, radius)
    if len(patch) > MOST_FILL:
        return patch[:0], ["too large"] * len(balls)

    rng, disk = np.random.default_rng(seed), radius
    for turn in range(_MOST_ROUNDS):
        if not len(patch):
            break
        points, support = np.concatenate([patch, known]), np.repeat([0.0, 1.0], [len(patch), len(known)])
        smooth = smoothest(points, points, support, dimension, spacing, flat, turn > 0)[: len(patch)]
        move = np.linalg.norm(smooth - patch, axis=1).max()
        if turn:
            disk *= _density_ratio(smooth, known, dimension)
        patch = _apart(_between(smooth, known, dimension, rng), known, disk)
        patch = patch[depths(patch, wider)[0] < 1.5]
        if turn and move < 0.7 * spacing:
            break

    def status(ball: Ball) -> str:
        if (depths(patch, [ball])[0] < 1).any():
            return "filled"
        return "cannot be closed" if (depths(rim.points, [ball])[0] < 1).sum() >= dimension else "nothing missing"

    return patch, [status(ball) for ball in wider]


def _span(pieces: list[Rim], radius: float, dimension: int) -> np.ndarray:
    """Points along straight lines from each piece of rim to whatever it faces.

    That is another piece, across a gap in a curve, a band cut round a tube or the moat round an island; or
    else its own mean, to which a cone always closes. An outer border faces neither.
    """
    lines = [np.zeros((0, pieces[0].points.shape[1]))] if pieces else []
    for piece in pieces:
        targets = np.broadcast_to(piece.points.mean(0), piece.points.shape)
        score = facing(piece, targets).mean() if len(piece.points) > 1 else -1.0
        for other in pieces:
            if other is not piece and 8 * len(other.points) > len(piece.points):
                across = closest(other.points, piece.points)[0]
                back = facing(Rim(other.points[across], other.outward[across]), piece.points)
                mutual = np.minimum(facing(piece, other.points[across]), back).mean()
                if mutual > 0.3 and mutual > score - 0.25:
                    targets, score = other.points[across], mutual + 0.25
        if score < (0.3 if dimension < 3 else 0.15):
            continue
        ahead = facing(piece, targets) > -0.3
        starts, ways = piece.points[ahead], (targets - piece.points)[ahead]
        counts = np.ceil(np.linalg.norm(ways, axis=1) / (0.5 * radius)).astype(int)
        line = np.repeat(np.arange(len(starts)), counts)
        share = (np.arange(len(line)) - (np.cumsum(counts) - counts)[line] + 1) / counts[line]
        lines.append(starts[line] + share[:, None] * ways[line])
    return np.concatenate(lines) if lines else np.zeros((0, 0))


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


def _density_ratio(patch: np.ndarray, known: np.ndarray, dimension: int) -> float:
    """The factor on the patch's disk radius that would give it the density of the points round it."""
    points = np.concatenate([patch, known])
    if min(len(patch), len(known)) < 10 * dimension:
        return 1.0
    reach = neighbors(points, points, 4 * dimension + 1)[1].mean(1)
    return float(np.clip(np.median(reach[len(patch) :]) / np.median(reach[: len(patch)]), 0.9, 1.1))
