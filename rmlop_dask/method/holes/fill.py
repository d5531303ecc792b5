"""The starting guess inside a hole: span its rim, then smooth and resample the patch in turn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.neighbors import closest, neighbors
from rmlop_dask.method.placing.lift import nearness_weights
from rmlop_dask.method.placing.sampling import evenly, packing, thin

from .arcs import bridges
from .balls import HoleBall, Void, depths, shape_of
from .fairing import excess, smoothest
from .openings import walls_round
from .polygons import covers
from .rims import Rim, facing, find_rim, loops
from .shores import ring_of
from .spans import along, spans_in, surrounds
from .splines import predict
from .voids import Window, areas, empty_triangles, find_voids, scatter_over

MOST_FILL = 100_000
_MOST_ROUNDS = 8
_CROWDED = 0.88  # a patch is sampled a little too densely, and thinned at the end
_CANDIDATES = 9  # random points to a cell of a void, from which its own are picked: fewer leave vacancies
_PLAIN = 0.8  # a marked rim that faces its own middle so squarely is spanned without looking for its void
_SOME_OPEN, _FEW_OPEN = 0.1, 5  # a hole is closed unless more than this share of its rim, and so many points, stay open


class Filled(NamedTuple):
    """New points, and the ball of each; then for each ball, itself with its void, its status and its share closed."""

    points: np.ndarray
    which: np.ndarray
    balls: list[HoleBall]
    statuses: list[str]
    closed: list[float]


def ring_width(ball: HoleBall, spacing: float) -> float:
    """How far beyond a hole's ball its fill looks. A large hole is solved on a coarser sample, so further."""
    return max(7 * spacing, ball.ring * ball.radius)


def fill_hole(known: np.ndarray, frames: np.ndarray, balls: Sequence[HoleBall], radius: float, seed: int) -> Filled:
    """New points, `radius` apart, for the gaps of `known` within overlapping balls."""
    dimension, rng, balls = frames.shape[1], np.random.default_rng(seed), list(balls)
    spacing = radius / packing(dimension)
    if (void := balls[0].void) is not None:
        asked = np.unique(closest(known, void.shore)[0])
    else:
        asked = np.flatnonzero(depths(known, _widened(balls, 3.5 * spacing))[0] < 1)
    rim = find_rim(known, frames, asked, radius)
    if void is None and dimension == 2:
        void = _marked_void(Window(known, frames, balls[0].center, np.inf), rim, balls, radius)
        balls = [ball._replace(void=void) for ball in balls]
    empty = closest(known, np.array([ball.center for ball in balls]))[1] > 0.4 * radius
    if void is not None:
        patch = _cover(void, known, shape_of(balls) == "flat", radius, rng)
    elif dimension == 1:
        ends = Rim(*(values[depths(rim.points, _widened(balls, 1.5 * spacing))[0] < 1] for values in rim))
        patch, balls = bridges(known, ends, balls, spacing)
    else:
        patch = _span(known, rim, balls, empty, (dimension, radius), rng)
    if patch is None or len(patch) > MOST_FILL:
        return Filled(known[:0], np.zeros(0, np.intp), balls, ["too large"] * len(balls), [0.0] * len(balls))
    for ball in (ball for ball in balls if ball.barred is not None):
        patch = patch[~covers(ball.barred, patch)]

    both, statuses, closed = np.concatenate([known, patch]), [], []
    still = (
        find_rim(both, frames, closest(known, rim.points)[0], radius) if dimension > 1 else Rim(known[:0], known[:0])
    )
    for ball, gap in zip(_widened(balls, 1.5 * spacing), empty, strict=True):
        before, after = (_on_shore(some, ball, patch, radius) for some in (rim, still))
        closed.append(1 - after / max(before, after) if after > max(_SOME_OPEN * before, _FEW_OPEN) else 1.0)
        if (depths(patch, [ball])[0] < 1).any():
            statuses.append("filled")
        else:
            beside_gap = gap and (depths(rim.points, [ball])[0] < 1).any() and ball.outline is None
            statuses.append("cannot be closed" if beside_gap and ball.radius > 4 * spacing else "nothing missing")
    return Filled(patch, depths(patch, balls)[1], balls, statuses, closed)


def _widened(balls: Sequence[HoleBall], more: float) -> list[HoleBall]:
    return [ball._replace(radius=ball.radius + more) for ball in balls]


def _on_shore(rim: Rim, ball: HoleBall, patch: np.ndarray, radius: float) -> int:
    """How many points of a rim border the hole that a ball means."""
    if ball.outline is not None:
        return int(covers(ball.outline, rim.points + 2 * radius * rim.outward).sum())
    if ball.shore is not None and ball.void is not None:
        return len(rim.points)
    return int(((depths(rim.points, [ball])[0] < 1) & (facing(rim, ball.center) > 0.3)).sum())


def _marked_void(window: Window, rim: Rim, balls: Sequence[HoleBall], radius: float) -> Void | None:
    """All that is empty under a polygon; or the voids in some balls, unless their rims are plain."""
    known, spacing = window.points, radius / packing(2)
    if (outline := balls[0].outline) is not None:
        triangles = known[empty_triangles(known[:, :2], radius)]
        triangles = triangles[covers(outline, triangles.mean(1))]
        return Void(triangles, np.eye(2, known.shape[1]))
    wider = _widened(balls, 1.5 * spacing)
    held = [piece for piece in loops(rim, radius) if (depths(piece.points, wider)[0] < 1).mean() > 0.9]
    plain = all(facing(piece, piece.points.mean(0)).mean() > _PLAIN for piece in held if len(piece.points) > _FEW_OPEN)
    if plain or balls[0].shore is not None:
        return None
    shores = np.concatenate([piece.points for piece in held])
    voids = [void for void in find_voids(window, shores, radius) if (depths(void.shore, wider)[0] < 1).mean() > 0.9]
    voids = [void for void in voids if abs(np.linalg.det(void.axes @ voids[0].axes.T)) > 0.999]
    if not voids:
        return None
    void = Void(np.concatenate([void.triangles for void in voids]), voids[0].axes)
    walled, whole = walls_round(void, window, spacing).some, np.mean(closest(void.shore, shores)[1] < 2 * radius)
    return void._replace(walled=walled) if whole > (0.4 if walled else 0.75) else None


def _cover(void: Void, known: np.ndarray, flat: bool, radius: float, rng: np.random.Generator) -> np.ndarray | None:
    """An even sample of a void, near the shape that it will have; or None if it would take too many points."""
    spacing = radius / packing(2)
    if not len(void.triangles):
        return known[:0]
    if areas(void.triangles).sum() > MOST_FILL * spacing**2:
        return None
    places = scatter_over(void.triangles, spacing**2 / _CANDIDATES, rng)
    places = places[neighbors(known, places, 1, _CROWDED * radius)[0][:, 0] < 0]
    coarse = places[thin(places, radius)] if len(places) else places
    if len(places) and not flat and (ring := ring_of(known, coarse, void.axes, spacing, void.walled)):
        moves = predict(ring, coarse @ void.axes.T / spacing, quick=True).rows - coarse
        index, weights = nearness_weights(coarse, places, 4)
        places = places + np.einsum("ik,ikx->ix", weights, moves[index])
    patch = _apart(places, known, _CROWDED * radius)
    return patch[evenly(len(patch), round(len(patch) * _wanted_share(patch, known, 2)))]


def _span(
    known: np.ndarray,
    rim: Rim,
    balls: Sequence[HoleBall],
    empty: np.ndarray,
    sample: tuple[int, float],
    rng: np.random.Generator,
) -> np.ndarray | None:
    """New points on lines across a rim, or None if they would be too many. `sample` is its dimension and radius."""
    dimension, radius = sample
    spacing = radius / packing(dimension)
    wider = _widened(balls, 1.5 * spacing)
    tiny = max(ball.radius for ball in balls) < 2 * spacing and dimension < 4
    spans = spans_in(rim, wider, radius, dimension)
    # A gap of a spacing or two shows no rim, nor does one that nears a border: then its mark must say where it is.
    for ball in (ball for ball, gap in zip(balls, empty, strict=True) if gap):
        shore = known[np.linalg.norm(known - ball.center, axis=1) < ball.radius + 0.3 * spacing]
        small = ball.radius < 2.5 * spacing
        if len(shore) > dimension and (small or (not spans and surrounds(shore, ball, dimension))):
            spans.append((shore, np.broadcast_to(0.25 * shore.mean(0) + 0.75 * ball.center, shore.shape)))
    if sum(np.linalg.norm(ends - starts, axis=1).sum() for starts, ends in spans) > 10 * MOST_FILL * spacing:
        return None
    lines = np.concatenate([known[:0], *(along(*span, 0.5 * radius) for span in spans)])
    patch = _apart(lines, known, (0.7 if tiny else _CROWDED) * radius)
    patch = patch[depths(patch, balls)[0] < 1] if tiny else patch
    if len(patch) > MOST_FILL:
        return None
    return _relax(patch, known, balls, radius, dimension, rng) if not tiny else patch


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
    spacing, flat = radius / packing(dimension), shape_of(balls) == "flat"
    bounds, start, last = [ball._replace(radius=1.5 * ball.radius) for ball in balls], patch, np.inf
    for turn in range(_MOST_ROUNDS):
        if not len(patch):
            break
        points, support = np.concatenate([patch, known]), np.repeat([0.0, 1.0], [len(patch), len(known)])
        smooth = smoothest(points, points, support, dimension, spacing, flat, turn > 0)
        moves, wild = (smooth - points)[: len(patch)], excess(points, smooth, support, spacing)
        if not flat and (wild > 0.5 if turn == _MOST_ROUNDS - 1 else turn > 1 and wild > max(last, 0.7)):
            if any(ball.shore is not None for ball in balls):
                return _relax(start, known, [ball._replace(shape="flat") for ball in balls], radius, dimension, rng)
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
