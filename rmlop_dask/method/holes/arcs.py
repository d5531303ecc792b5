"""Gaps in curves: which ends belong together, and whether the curve's own course supports bending between them."""

import numpy as np

from rmlop_dask.method.geometry.neighbors import closest, neighbors

from .balls import HoleBall, shape_of
from .rims import Rim

_FIRST_PAIR, _FURTHER_PAIR = 0.05, 0.8  # the scores that a first bridge needs, and each further one
_SQUARELY, _ACROSS = 0.7, 0.5  # a further one also needs such cosines, and a chord of this share of a mark's radius
_MOST_ENDS = 16  # and among more ends than this in a mark, chance would offer such pairs
_CENTRED = 5.0  # the weight in a score of how far a mark's centre is from the middle of the chord, over its length
_STEP = 2.2  # in spacings: a curve is followed over steps up to so long
_FOLLOWED = 3  # in chords: how far back from its end
_TRIALS = 6  # hidden runs on each side
_CLEAR_GAIN = 0.35  # a bridge bends if cubics miss the hidden runs by less than this share of what straight lines do


def bridges(known: np.ndarray, ends: Rim, balls: list[HoleBall], spacing: float) -> tuple[np.ndarray, list[HoleBall]]:
    """Points that join curve ends which face each other, each end once; and the balls, with any straight `chords`.

    The first pair is the one that a mark is centred on. Further ones must face each other squarely, across much of it.
    """
    centers, shape, straight = np.array([ball.center for ball in balls]), shape_of(balls), []
    ways = ends.points[None] - ends.points[:, None]
    chords = np.linalg.norm(ways, axis=2)
    cosines = np.einsum("ijx,ix->ij", ways, ends.outward) / np.maximum(chords, 1e-300)
    # The way round by a mark's centre is little longer than the chord between the ends that it means.
    legs = np.linalg.norm(ends.points[:, None] - centers, axis=2)
    direct = chords / (legs[:, None] + legs[None]).min(2)
    scores, curves = ((cosines + cosines.T) / 2 + 2 * direct - 1.4) * (chords > 1.5 * spacing), [known[:0]]
    aside = np.sqrt(np.maximum(((legs[:, None] ** 2 + legs[None] ** 2) / 2).min(2) - chords**2 / 4, 0))
    ranks = np.where(scores > _FIRST_PAIR, scores - _CENTRED * aside / np.maximum(chords, 1e-300), -np.inf)
    clear = (scores > _FURTHER_PAIR) & (np.minimum(cosines, cosines.T) > _SQUARELY)
    clear &= chords > _ACROSS * min(ball.radius for ball in balls)
    clear &= len(chords) <= _MOST_ENDS * len(balls)
    while ranks.size and ranks.max() > -np.inf:
        pair = list(np.unravel_index(ranks.argmax(), ranks.shape))
        ranks[pair], ranks[:, pair], ranks[~clear] = -np.inf, -np.inf, -np.inf
        joined = Rim(ends.points[pair], ends.outward[pair])
        if shape == "auto":
            shape = "curved" if _bends(known, joined, spacing) else "flat"
        curve = _cubic(joined, 16 + int(min(4 * chords[*pair] / spacing, 1e6)), shape == "curved")
        straight += [joined.points] * (shape == "flat")
        walked = _walked(curve)
        stops = np.linspace(0, walked[-1], round(walked[-1] / spacing) + 1)[1:-1]
        curves.append(np.column_stack([np.interp(stops, walked, column) for column in curve.T]))
    return np.concatenate(curves), [ball._replace(chords=np.array(straight) if straight else None) for ball in balls]


def along_chords(points: np.ndarray, chords: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The whole rows of new `points`: at equal steps between the `known` rows at the ends of the nearest chord."""
    sketch, ways = points.shape[1], chords[:, 1] - chords[:, 0]
    offsets = points[:, None] - chords[:, 0]
    shares = (offsets * ways).sum(2) / (ways**2).sum(1)
    nearest = np.linalg.norm(offsets - shares.clip(0, 1)[..., None] * ways, axis=2).argmin(1)
    ends = known[closest(known[:, :sketch], chords.reshape(-1, sketch))[0]].reshape(len(chords), 2, -1)
    rows = np.empty((len(points), known.shape[1]))
    for chord in np.unique(nearest):
        on = np.flatnonzero(nearest == chord)
        first, last = ends[chord]
        rows[on[np.argsort(shares[on, chord], kind="stable")]] = np.linspace(first, last, len(on) + 2)[1:-1]
    return rows


def _cubic(ends: Rim, count: int, bent: bool = True) -> np.ndarray:
    """Points from one end to the other. If `bent`, they leave each along its own way."""
    t, way = np.linspace(0, 1, count)[:, None], ends.points[1] - ends.points[0]
    leaning = np.linalg.norm(way) * t * (1 - t) * ((1 - t) * ends.outward[0] + t * ends.outward[1])
    return ends.points[0] + t * t * (3 - 2 * t) * way + bent * leaning


def _walked(curve: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(np.linalg.norm(np.diff(curve, axis=0), axis=1)))


def _bends(known: np.ndarray, ends: Rim, spacing: float) -> bool:
    """Hide runs as long as the gap behind each end, and see whether cubics bridge them better than lines do."""
    chord, misses = float(np.linalg.norm(ends.points[1] - ends.points[0])), np.zeros(2)
    index = neighbors(known, known, min(6, len(known)), _STEP * spacing)[0]
    for start, outward in zip(closest(known, ends.points)[0], ends.outward, strict=True):
        strand = _follow(known, index, start, -outward, int(_FOLLOWED * chord / spacing) + 8)
        run = min(max(round(chord / spacing), 3), len(strand) - 3)
        for first in np.unique(np.linspace(1, len(strand) - run - 2, _TRIALS * (run > 1)).astype(int)):
            points = strand[[first, first + run]]
            ways = points - strand[[first - 1, first + run + 1]]
            hidden = Rim(points, ways / np.linalg.norm(ways, axis=1, keepdims=True))
            for bent in (False, True):
                misses[int(bent)] += np.sum(closest(_cubic(hidden, 8 * run, bent), strand[first : first + run])[1] ** 2)
    return bool(misses[1] < _CLEAR_GAIN**2 * misses[0])


def _follow(known: np.ndarray, index: np.ndarray, start: int, way: np.ndarray, most: int) -> np.ndarray:
    """The points of a curve in their order, from `start` along `way`."""
    path = [start]
    while len(path) < most:
        near = index[path[-1]]
        offsets = known[near] - known[path[-1]]
        lengths = np.where((near >= 0) & (offsets @ way > 0), np.linalg.norm(offsets, axis=1), np.inf)
        if not np.isfinite(lengths.min()):
            break
        path.append(near[lengths.argmin()])
        way = offsets[lengths.argmin()]
    return known[path]
