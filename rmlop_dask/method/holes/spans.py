"""Lines across a gap, from which its fill starts."""

import itertools

import numpy as np

from rmlop_dask.method.geometry.neighbors import closest

from .balls import HoleBall, depths, shape_of
from .rims import Rim, facing, loops

_ROUND_END = 0.5  # a tube's end is at least this share as wide as it is long: less caps the end of a gutter

Span = tuple[np.ndarray, np.ndarray]
"""The starts and the ends of some straight lines."""


def spans_in(rim: Rim, balls: list[HoleBall], radius: float, dimension: int) -> list[Span]:
    """Lines from the rims that the balls mean.

    A found hole means the rim of its shore. A mark means the rims that it holds. If none of those faces a gap,
    it means a bay of a rim that runs on out of it; or failing that, the open end of a tube.
    """
    pieces, domed = loops(rim, radius), shape_of(balls) != "flat"
    held = [piece for piece in pieces if (depths(piece.points, balls)[0] < 1).mean() > 0.9]
    if pieces and (shores := [ball.shore for ball in balls if ball.shore is not None]):
        nearest = np.argmin([closest(piece.points, np.array(shores))[1] for piece in pieces], axis=0)
        return _spans([pieces[number] for number in np.unique(nearest)], held, domed, dimension)
    spans = _spans(held, held, domed, dimension)
    bays = _within(pieces, _idle(balls, spans))
    spans += _spans(bays, bays, False, dimension)
    ends = [piece for piece in _within(held, _idle(balls, spans)) if _is_tube_end(piece, dimension)]
    return spans + _spans([end for end in ends if len(end.points) > 3 * dimension], [], domed, dimension, -0.2)


def _is_tube_end(piece: Rim, dimension: int) -> bool:
    """Whether a rim faces one way, and goes round that way. A plain border does not, and a cap would extend it."""
    way, offsets = piece.outward.mean(0), piece.points - piece.points.mean(0)
    if np.linalg.norm(way) < 0.7 or min(offsets.shape) <= dimension:
        return False
    extents = np.linalg.svd(offsets - np.outer(offsets @ way, way) / (way @ way), compute_uv=False)
    return bool(extents[dimension - 1] > _ROUND_END * extents[0])


def _idle(balls: list[HoleBall], spans: list[Span]) -> list[HoleBall]:
    """The balls in which no line starts."""
    return [ball for ball in balls if not any((depths(starts, [ball])[0] < 1).any() for starts, _ in spans)]


def _within(pieces: list[Rim], balls: list[HoleBall]) -> list[Rim]:
    """The parts of the pieces that lie in the balls."""
    parts = [(piece, depths(piece.points, balls)[0] < 1) for piece in pieces]
    return [Rim(piece.points[inside], piece.outward[inside]) for piece, inside in parts if inside.any()]


def _spans(pieces: list[Rim], others: list[Rim], domed: bool, dimension: int, least: float = 0.3) -> list[Span]:
    """The two ends of straight lines from each piece of rim to whatever it faces.

    That is another piece, across a band cut round a tube or the moat round an island; or its own far side,
    where it winds; or else its own mean, to which a cone always closes. An outer border faces none of these:
    the mean cosine of a piece towards its target must be at `least` so much.
    """
    spans = []
    for piece in pieces:
        targets = np.broadcast_to(piece.points.mean(0), piece.points.shape)
        score = facing(piece, targets).mean() if len(piece.points) > 1 else -1.0
        if 0.05 < score < 0.6 and dimension == 2 and np.linalg.norm(piece.outward.mean(0)) < 0.4:
            chords = chords_of(piece)
            spans += [chords] * (len(chords[0]) > 0.6 * len(piece.points))
            score = score if len(chords[0]) <= 0.6 * len(piece.points) else 0.0
        dome = domed and len(piece.points) > (20 if np.linalg.norm(piece.outward.mean(0)) > 0.55 else 80)
        for other in others:
            if other is not piece and 8 * len(other.points) > len(piece.points):
                across = closest(other.points, piece.points)[0]
                back = facing(Rim(other.points[across], other.outward[across]), piece.points)
                mutual = np.minimum(facing(piece, other.points[across]), back).mean()
                if mutual > 0.3 and mutual > score - 0.25:
                    targets, score, dome = other.points[across], mutual + 0.25, False
        if score < (least if dimension < 3 else least / 2):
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


def chords_of(piece: Rim) -> Span:
    """Lines from the points of a rim to the first of its other points that lies straight ahead and faces back."""
    ends, backs = (values[:: 1 + len(values) // 1000] for values in piece)
    starts, ends_near = piece.points - ends[0], ends - ends[0]
    ahead = piece.outward @ ends_near.T - (piece.outward * starts).sum(1)[:, None]
    back = starts @ backs.T - (ends_near * backs).sum(1)
    lengths = np.sqrt(np.maximum((starts**2).sum(1)[:, None] - 2 * starts @ ends_near.T + (ends_near**2).sum(1), 0))
    cost = np.where((ahead > 0.8 * lengths) & (back > 0.1 * lengths) & (lengths > 0), 8 * lengths - 7 * ahead, np.inf)
    rows = np.flatnonzero(np.isfinite(cost.min(1)))
    return piece.points[rows], ends[cost[rows].argmin(1)]


def along(starts: np.ndarray, ends: np.ndarray, step: float) -> np.ndarray:
    """Points `step` apart on each line."""
    counts = np.ceil(np.linalg.norm(ends - starts, axis=1) / step).astype(int)
    line = np.repeat(np.arange(len(starts)), counts)
    share = (np.arange(len(line)) - (np.cumsum(counts) - counts)[line] + 1) / counts[line]
    return starts[line] + share[:, None] * (ends - starts)[line]


def surrounds(shore: np.ndarray, ball: HoleBall, dimension: int) -> bool:
    """Whether a solid's points lie all round the centre of a ball, and leave much of it empty."""
    offsets = shore - ball.center
    distances = np.linalg.norm(offsets, axis=1, keepdims=True)
    empty = dimension > 2 and distances.min() > 0.4 * ball.radius
    return bool(empty and np.linalg.norm((offsets / distances).mean(0)) < 0.4)
