"""The starting guess inside a hole: span its rim, then smooth and resample the patch in turn."""

import itertools
from collections.abc import Sequence

import numpy as np

from .fairing import excess, smoothest
from .holes import Ball, depths
from .neighbors import closest, neighbors
from .rims import Rim, facing, find_rim, loops
from .sampling import evenly, packing, thin

Span = tuple[np.ndarray, np.ndarray]
"""The starts and the ends of some straight lines."""

MOST_FILL = 100_000
_MOST_ROUNDS = 8
_CROWDED = 0.88  # a patch is sampled a little too densely, and thinned at the end


def ring_width(ball: Ball, spacing: float) -> float:
    """How far beyond a hole's ball its fill looks. A large hole is solved on a coarser sample, so further."""
    return max(7 * spacing, 0.3 * ball.radius)


def fill_hole(
    known: np.ndarray, frames: np.ndarray, balls: Sequence[Ball], radius: float, seed: int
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
        patch = _arcs(known, ends, np.array([ball.center for ball in balls]), spacing)
    else:
        spans = _spans_in(rim, wider, radius, dimension)
        # A gap of a spacing or two shows no rim, nor does one that nears a border: then its mark must say where it is.
        for ball in (ball for ball, gap in zip(balls, empty, strict=True) if gap):
            shore = known[np.linalg.norm(known - ball.center, axis=1) < ball.radius + 0.3 * spacing]
            small = ball.radius < 2.5 * spacing
            if len(shore) > dimension and (small or (not spans and _surrounds(shore, ball, dimension))):
                spans.append((shore, np.broadcast_to(0.25 * shore.mean(0) + 0.75 * ball.center, shore.shape)))
        lines = np.concatenate([known[:0], *(_along(*span, 0.5 * radius) for span in spans)])
        patch = _apart(lines, known, (0.7 if tiny else _CROWDED) * radius)
        patch = patch[depths(patch, balls)[0] < 1] if tiny else patch
    if len(patch) > MOST_FILL:
        return patch[:0], ["too large"] * len(balls)
    if dimension > 1 and not tiny:
        patch = _relax(patch, known, balls, radius, dimension, np.random.default_rng(seed))

    def status(ball: Ball, gap: bool) -> str:
        if (depths(patch, [ball])[0] < 1).any():
            return "filled"
        beside_gap = gap and (depths(rim.points, [ball])[0] < 1).any()
        return "cannot be closed" if beside_gap and ball.radius > 4 * spacing else "nothing missing"

    return patch, [status(*pair) for pair in zip(wider, empty, strict=True)]


def _surrounds(shore: np.ndarray, ball: Ball, dimension: int) -> bool:
    """Whether a solid's points lie all round the centre of a ball, and leave much of it empty."""
    offsets = shore - ball.center
    distances = np.linalg.norm(offsets, axis=1, keepdims=True)
    empty = dimension > 2 and distances.min() > 0.4 * ball.radius
    return bool(empty and np.linalg.norm((offsets / distances).mean(0)) < 0.4)


def _relax(
    patch: np.ndarray, known: np.ndarray, balls: Sequence[Ball], radius: float, dimension: int, rng: np.random.Generator
) -> np.ndarray:
    """Smooth the patch, and resample it where that stretched it, until it rests. If it will not, make it flat."""
    spacing, flat = radius / packing(dimension), all(ball.flat for ball in balls)
    bounds, start = [ball._replace(radius=1.5 * ball.radius) for ball in balls], patch
    for turn in range(_MOST_ROUNDS):
        if not len(patch):
            break
        points, support = np.concatenate([patch, known]), np.repeat([0.0, 1.0], [len(patch), len(known)])
        smooth = smoothest(points, points, support, dimension, spacing, flat, turn > 0)
        moves, wild = (smooth - points)[: len(patch)], excess(points, smooth, support, spacing)
        if wild > 0.5 and turn == _MOST_ROUNDS - 1 and not flat:
            return _relax(start, known, [ball._replace(flat=True) for ball in balls], radius, dimension, rng)
        patch = _apart(_between(patch + moves / max(wild, 1), known, dimension, rng), known, _CROWDED * radius)
        patch = patch[depths(patch, bounds)[0] < 1]
        if turn and np.linalg.norm(moves, axis=1).max() < 0.7 * spacing:
            break
    return patch[evenly(len(patch), round(len(patch) * _wanted_share(patch, known, dimension)))]


def _arcs(known: np.ndarray, ends: Rim, centers: np.ndarray, spacing: float) -> np.ndarray:
    """Points along the cubics that join curve ends which face each other: the best pair first, each end once."""
    ways = ends.points[None] - ends.points[:, None]
    chords = np.linalg.norm(ways, axis=2)
    cosines = np.einsum("ijx,ix->ij", ways, ends.outward) / np.maximum(chords, 1e-300)
    # The way round by a mark's centre is little longer than the chord between the ends that it means.
    legs = np.linalg.norm(ends.points[:, None] - centers, axis=2)
    direct = chords / (legs[:, None] + legs[None]).min(2)
    scores, arcs = ((cosines + cosines.T) / 2 + 2 * direct - 1.4) * (chords > 1.5 * spacing), [known[:0]]
    while scores.size and scores.max() > (0.8 if arcs[1:] else 0.05):
        first, last = pair = list(np.unravel_index(scores.argmax(), scores.shape))
        scores[pair], scores[:, pair] = 0, 0
        t = np.linspace(0, 1, 16 + int(min(4 * chords[first, last] / spacing, 8 * MOST_FILL)))[:, None]
        leaning = chords[first, last] * t * (1 - t) * ((1 - t) * ends.outward[first] + t * ends.outward[last])
        curve = ends.points[first] + t * t * (3 - 2 * t) * ways[first, last] + leaning
        along = np.append(0, np.cumsum(np.linalg.norm(np.diff(curve, axis=0), axis=1)))
        stops = np.linspace(0, along[-1], round(along[-1] / spacing) + 1)[1:-1]
        arcs.append(np.column_stack([np.interp(stops, along, column) for column in curve.T]))
    return np.concatenate(arcs)


def _spans_in(rim: Rim, balls: list[Ball], radius: float, dimension: int) -> list[Span]:
    """A rim that runs on out of the balls is an outer border, unless there is no other: then a bay is meant."""
    pieces = [(piece, depths(piece.points, balls)[0] < 1) for piece in loops(rim, radius)]
    bays = [Rim(piece.points[inside], piece.outward[inside]) for piece, inside in pieces if inside.any()]
    whole, flat = [piece for piece, inside in pieces if inside.mean() > 0.9], all(ball.flat for ball in balls)
    return _spans(whole, dimension, not flat) or _spans(bays, dimension, False)


def _spans(pieces: list[Rim], dimension: int, domed: bool) -> list[Span]:
    """The two ends of straight lines from each piece of rim to whatever it faces.

    That is another piece, across a band cut round a tube or the moat round an island; or its own far side,
    where it winds; or else its own mean, to which a cone always closes. An outer border faces none of these.
    """
    spans = []
    for piece in pieces:
        targets = np.broadcast_to(piece.points.mean(0), piece.points.shape)
        score = facing(piece, targets).mean() if len(piece.points) > 1 else -1.0
        if 0.05 < score < 0.6 and dimension == 2 and np.linalg.norm(piece.outward.mean(0)) < 0.4:
            chords = _chords(piece)
            spans += [chords] * (len(chords[0]) > 0.6 * len(piece.points))
            score = score if len(chords[0]) <= 0.6 * len(piece.points) else 0.0
        dome = domed and len(piece.points) > (20 if np.linalg.norm(piece.outward.mean(0)) > 0.55 else 80)
        for other in pieces:
            if other is not piece and 8 * len(other.points) > len(piece.points):
                across = closest(other.points, piece.points)[0]
                back = facing(Rim(other.points[across], other.outward[across]), piece.points)
                mutual = np.minimum(facing(piece, other.points[across]), back).mean()
                if mutual > 0.3 and mutual > score - 0.25:
                    targets, score, dome = other.points[across], mutual + 0.25, False
        if score < (0.3 if dimension < 3 else 0.15):
            continue
        ahead = facing(piece, targets) > -0.3
        starts, ends = piece.points[ahead], targets[ahead]
        spans += _dome(starts, ends, piece.outward[ahead], score) if dome else [(starts, ends)]
    return spans


def _dome(starts: np.ndarray, center: np.ndarray, outward: np.ndarray, cosine: float) -> list[Span]:
    """Bent lines to the top of the spherical cap that leaves a rim at its own slope.

    A flat start would meet a steep rim in a crease, across which the repair term sees two sheets.
    """
    top = center + outward.mean(0) * np.linalg.norm(center - starts, axis=1).mean() / (1 + cosine)
    control = starts + 0.55 * np.linalg.norm(top - starts, axis=1, keepdims=True) * outward
    knees = [(1 - t) ** 2 * starts + 2 * t * (1 - t) * control + t * t * top for t in np.linspace(0, 1, 5)]
    return list(itertools.pairwise(knees))


def _chords(piece: Rim) -> Span:
    """Lines from the points of a rim to the first of its other points that lies straight ahead and faces back."""
    ends, backs = (values[:: 1 + len(values) // 1000] for values in piece)
    starts, ends_near = piece.points - ends[0], ends - ends[0]
    ahead = piece.outward @ ends_near.T - (piece.outward * starts).sum(1)[:, None]
    back = starts @ backs.T - (ends_near * backs).sum(1)
    lengths = np.sqrt(np.maximum((starts**2).sum(1)[:, None] - 2 * starts @ ends_near.T + (ends_near**2).sum(1), 0))
    cost = np.where((ahead > 0.8 * lengths) & (back > 0.1 * lengths) & (lengths > 0), 8 * lengths - 7 * ahead, np.inf)
    rows = np.flatnonzero(np.isfinite(cost.min(1)))
    return piece.points[rows], ends[cost[rows].argmin(1)]


def _along(starts: np.ndarray, ends: np.ndarray, step: float) -> np.ndarray:
    """Points `step` apart on each line."""
    counts = np.ceil(np.linalg.norm(ends - starts, axis=1) / step).astype(int)
    line = np.repeat(np.arange(len(starts)), counts)
    share = (np.arange(len(line)) - (np.cumsum(counts) - counts)[line] + 1) / counts[line]
    return starts[line] + share[:, None] * (ends - starts)[line]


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
