"""Whether one Gaussian noise blurs a whole surface, and how much: the noise whose tiles best foresee unseen rows.

A leg or a plate that is hardly thicker than the noise shows no plateau, or one that is its own thickness. But too
little noise lets tiles follow their own rows and miss the others, and too much foresees rows where there are none.
"""

import functools
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.tree import Tree, build, search_buffer

from .mixture import Schedule, fit_tiles
from .signs import is_bulky, is_layer, keeps_apart
from .tiles import MOST_TILES, NO_TILE, Tiles, seat_rows, share_rows

# Finer and shorter than a final fit, and at the very noise that is on trial.
_TRIAL = Schedule(side=1.0, steps=12, first_noise=1.0, crowded_noise=1.0, first_apart=0.7)
_NEIGHBORHOODS = 16  # more steady the estimate, and each costs a thousand rows a trial
_FEWEST_ROWS = 256  # of a neighbourhood
_HIDDEN = 5  # one row in so many is hidden from the fit
_INNER = 0.45  # the share of a neighbourhood's rows that judge it: its rim lacks the rows beyond
# With so many rows a tile, the fitted rows have so much say beside the hidden ones. A fit to few rows is unsure of the
# surface, and the hidden ones alone would take that for noise.
_OWN_SAY = (1.0, 2.5), (0.3, 0.12)
_BACKGROUND = 0.02  # of a neighbourhood's mean density, added everywhere so that one far row does not decide
_RATIO, _MOST_TRIALS = 1.25, 7  # between the noises that are tried, and how many are, to either side
_NARROWEST = 4.0  # in noises: a neighbourhood with a smaller radius shows no surface
_TAIL, _FAR = 1.8, 3.2  # in noises. A Gaussian throws 7% of a sheet's rows beyond the first, and 0.1% beyond the second
_FEWEST_IN_TAIL, _MOST_FAR = 0.005, 0.012  # the sharp side of a solid has fewer in the tail, and foliage more beyond it


class _Rows(NamedTuple):
    """Some neighbourhoods, set far apart in one space."""

    fitted: Tree
    judges: tuple[Tree, Tree]  # inner rows: hidden ones, and as many fitted ones
    radius: float
    background: float


def find_blur(around: np.ndarray, guess: float, known: bool) -> float | None:
    """The noise of neighbourhoods that are a blurred surface, or else None. If it is `known`, `guess` is only tested.

    `around` is (probes, neighbours, 3): offsets from a row among them, nearest first. Noise on one flat layer
    would have shown a plateau, so a layer is a canopy or a slab.
    """
    if around.shape[1] < _FEWEST_ROWS or guess <= 0 or keeps_apart(around) or is_layer(around):
        return None
    if is_bulky(around, np.inf):  # a solid, at any noise
        return None
    rows = _set_apart(around)

    @functools.cache
    def tiles(step: int) -> Tiles:
        return fit_tiles(rows.fitted, guess * _RATIO**step, _TRIAL)

    @functools.cache
    def scores(step: int) -> np.ndarray:
        return _scores(rows, tiles(step))

    best, between, own_say = 0, 0.0, _OWN_SAY[1][0]
    for _ in range(0 if known else 2):  # the first peak shows how many rows a tile has
        weights = np.array([1 - own_say, own_say])
        while True:
            if abs(best) == _MOST_TRIALS or _NARROWEST * guess * _RATIO**best > rows.radius:
                return None
            below, above = (float(weights @ (scores(best) - scores(best + way))) for way in (-1, 1))
            if min(below, above) >= 0:
                break
            best += 1 if above < below else -1
        between = (below - above) / (2 * (below + above) + 1e-30)  # the peak of the parabola through the three
        own_say = float(np.interp(rows.fitted.size / tiles(best).tree.size, *_OWN_SAY))
    noise = guess * _RATIO ** (best + between)
    return noise if _has_gaussian_tails(rows, tiles(best), noise) and not is_bulky(around, noise) else None


def _set_apart(around: np.ndarray) -> _Rows:
    some = around[np.unique(np.linspace(0, len(around) - 1, _NEIGHBORHOODS).astype(np.intp))]
    radii, rank = np.linalg.norm(some[:, -1], axis=1), np.arange(some.shape[1])
    rows = some + np.arange(len(some))[:, None, None] * np.array([4 * radii.max(), 0, 0])
    inner, radius = rank < _INNER * len(rank), float(np.median(radii))
    picks = rank % _HIDDEN != 2, inner & (rank % _HIDDEN == 2), inner & (rank % _HIDDEN == 3)
    fitted, hidden, seen = (build(rows[:, picked].reshape(-1, 3))[0] for picked in picks)
    return _Rows(fitted, (hidden, seen), radius, _BACKGROUND * len(rank) / (4 / 3 * np.pi * radius**3))


def _scores(rows: _Rows, tiles: Tiles) -> np.ndarray:
    """The mean log-likelihood of the hidden judges, and of the fitted ones."""
    rows_each, found = rows.fitted.size / tiles.tree.size, search_buffer(MOST_TILES)
    densities = (rows_each * share_rows(tree, tiles, found).density for tree in rows.judges)
    return np.array([np.log(density + rows.background).mean() for density in densities])


def _has_gaussian_tails(rows: _Rows, tiles: Tiles, noise: float) -> bool:
    """Whether the hidden rows thin out away from the tiles as noise would make them."""
    shifts, homes = seat_rows(rows.judges[0], tiles, search_buffer(MOST_TILES))
    heights = np.where(homes == NO_TILE, np.inf, np.abs((shifts * tiles.frames[homes, 2]).sum(1)) / noise)
    return bool(np.mean(heights > _TAIL) >= _FEWEST_IN_TAIL and np.mean(heights > _FAR) <= _MOST_FAR)
