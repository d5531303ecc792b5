"""Fit tiles to the rows by likelihood, for shapes too thin or too sharp for a patch to see through the noise.

Each row shares itself among the tiles that could have made it, and each tile moves by its share of the residuals. That
is expectation-maximisation, and the paper's E1 with its weights normalised over the tiles. A local fit draws both sides
of a leg to its axis; here the far side's rows are already explained. Between such moves, each tile goes onto the
quadric through the tiles that are like it, and the tiles repel each other along the surface.
"""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel
from rmlop_dask.method.compiled.simd import LANES
from rmlop_dask.method.geometry.patch import Patch, chart, empty_patch, factorise, principal_frame, regress
from rmlop_dask.method.geometry.tree import Found, Tree, build, points_at, query, read, restore, search, search_buffer

from .tiles import MOST_TILES, Shares, Tiles, share_rows

_SCOUTS, _SCOUT_ROWS, _SCOUT_RADIUS = 96, (24, 1024), 4  # balls that show the density: their rows, and radius in noises
_SINGLE_SHEET = 0.3  # the quantile of their densities that stands for one sheet: a thin plate has two
_CROWDED = 2.0, 6.0  # the rows a tile from which it begins to be crowded, and wholly is
_PEERS = 32  # tiles in a quadric: more remove more noise, and round off more
_SPARSE = 2.0  # no tile lies where its peers are so many times as far as is usual: such rows are left to patches
_GATHERING_STEPS = 3  # before the first quadrics, so that the tiles show which way the surface runs
_FIRMING = 0.6  # the share of the steps over which unlike tiles cease to count: sooner, and noise decides what is alike
_APART = 0.7  # in sides: a peer this far off the arc that would join it to a tile has a fifth of the weight,
_CREASE = 3.0  # and one that is turned away has 1 / (1 + this · (1 - cosine))² of it
_RIDGE = 0.005  # on the curvature: more is steadier, and shrinks tubes
_SLIDE = 0.3  # the share of its pull that a tile follows along the surface: more, and tiles bunch as the rows do
_REPULSION, _REACH, _CROWDED_REACH = (
    0.4,
    1.25,
    1.5,
)  # its strength; its reach in typical sides, and at most in local ones


class Schedule(NamedTuple):
    """How finely and how long tiles are fitted."""

    side: float = 1.2  # in noises, where there are rows enough: larger tiles are steadier, and miss thinner parts
    steps: int = 20
    first_noise: float = 0.8  # the share of the noise at the first step: with all of it, two close sheets can stay one
    crowded_noise: float = 0.84  # the share of it that crowded tiles take: less keeps thinner parts, and more noise
    first_apart: float = 1.0  # `_APART` at the first step: more joins a rough sheet, and two close ones too


class _Likeness(NamedTuple):
    apart2: float
    crease: float
    fresh: bool  # whether the tiles have no frames yet


def fit_tiles(tree: Tree, noise: float, schedule: Schedule) -> Tiles:
    """The tiles that most likely made the rows of `tree`, under this `noise`."""
    tiles = _lay(tree, noise, schedule.side)
    noise *= float(np.interp(tree.size / tiles.tree.size, _CROWDED, [1, schedule.crowded_noise]))
    patch, found = empty_patch(3, 3, 2, MOST_TILES), search_buffer(MOST_TILES)
    for number in range(-_GATHERING_STEPS, schedule.steps):
        firm = min(max(number, 0) / (_FIRMING * schedule.steps), 1.0)
        tiles = tiles._replace(noise=float(noise * schedule.first_noise ** (1 - firm**2)))
        shares, axes = share_rows(tree, tiles, found), tiles.tree.axes
        if number < 0:
            axes[:, :-LANES] += shares.pull.T
        else:
            apart = schedule.first_apart ** (1 - firm) * _APART**firm * tiles.side
            points, frames = _smooth(tiles, shares, _Likeness(apart**2, _CREASE * firm, number == 0), patch, found)
            axes[:, :-LANES], tiles = points.T, tiles._replace(frames=frames)
        tiles = tiles._replace(tree=restore(axes, tiles.tree.nodes, tiles.tree.rest))
    return tiles


def _lay(tree: Tree, noise: float, side: float) -> Tiles:
    """Tiles on one row in a few, about `side` noises apart, or on every row."""
    fewest, most = np.minimum(_SCOUT_ROWS, tree.size).tolist()
    scouts = points_at(tree, np.linspace(0, tree.size - 1, _SCOUTS).astype(np.intp))
    distances = np.sort(query(tree, scouts, most, np.inf, search_buffer(most))[1], axis=1)
    counts = np.maximum((distances < _SCOUT_RADIUS * noise).sum(1), fewest)
    radius2 = distances[np.arange(_SCOUTS), counts - 1] ** 2 + 1e-6 * noise**2
    density = np.quantile(counts / (np.pi * np.maximum(radius2 - 2 * noise**2, radius2 / 2)), _SINGLE_SHEET)
    rows_each = max(density * (side * noise) ** 2, 1.0)
    seeds = points_at(tree, np.arange(0, tree.size - 0.5, rows_each).astype(np.intp))
    peers = min(_PEERS, len(seeds))
    radius = query(build(seeds)[0], seeds, peers, np.inf, search_buffer(peers))[1].max(1) + 1e-3 * noise
    kept = radius <= _SPARSE * np.median(radius)
    laid, order = build(seeds[kept])
    frames = np.zeros((laid.size, 3, 3), np.float32)
    return Tiles(laid, frames, radius[kept][order] ** 2, float(np.sqrt(rows_each / density)), float(noise))


@kernel
def _smooth(
    tiles: Tiles, shares: Shares, likeness: _Likeness, patch: Patch, found: Found
) -> tuple[np.ndarray, np.ndarray]:
    """The maximisation step: each tile's new place and frame. Its radius is brought nearer to holding `_PEERS`."""
    tree, frames, here, push = tiles.tree, tiles.frames, patch.origin, np.empty(3)
    aims, points, turned = np.empty((len(frames), 3)), np.empty((len(frames), 3)), np.empty(frames.shape, np.float32)
    for i in range(len(frames)):
        height = 0.0
        for a in range(3):
            height += shares.pull[i, a] * frames[i, 2, a]
        for a in range(3):
            aims[i, a] = tree.axes[a, i] + _SLIDE * shares.pull[i, a] + (1 - _SLIDE) * height * frames[i, 2, a]
    for i in range(len(frames)):
        read(tree, i, here)
        radius2, radius = tiles.radius2[i], np.sqrt(tiles.radius2[i])
        count = search(tree, here, MOST_TILES + 0 * i, radius2, found)
        tiles.radius2[i] = min(radius2 * np.sqrt(_PEERS / count), (_SPARSE * tiles.side) ** 2 * _PEERS / np.pi)
        reach = min(_REACH * tiles.side, _CROWDED_REACH * radius * np.sqrt(np.pi / _PEERS))
        for a in range(3):
            push[a] = aims[i, a] - here[a]
        for j in range(count):
            peer, distance2 = found.index[j], found.distance2[j]
            spring = _REPULSION * max(reach / np.sqrt(distance2 + 1e-12 * radius2) - 1, 0.0)
            for a in range(3):
                push[a] -= spring * (tree.axes[a, peer] - here[a])
                patch.offsets[a, j] = (aims[peer, a] - here[a]) / radius
            patch.basis[0, j] = 1.0
            patch.weights[j] = shares.rows[peer] * ((1 - distance2 / radius2) / _unlike(tiles, i, peer, likeness)) ** 2
        padded = (count + LANES - 1) // LANES * LANES
        for j in range(count, padded):
            patch.weights[j], patch.basis[0, j] = 0.0, 0.0
        if likeness.fresh:
            principal_frame(patch, padded)
        for k in range(0 if likeness.fresh else 2):
            for a in range(3):
                patch.frame[k, a] = frames[i, k, a]
        chart(patch, padded)
        factorise(patch, padded, _RIDGE)
        regress(patch, padded, 0 * i, 0 * i + 3)
        _set_frame(turned[i], patch.coefficients)
        height = 0.0
        for a in range(3):
            height += (radius * patch.coefficients[a, 0] - push[a]) * turned[i, 2, a]
        for a in range(3):
            points[i, a] = here[a] + push[a] + height * turned[i, 2, a]
    return points, turned


@inner
def _unlike(tiles: Tiles, tile: int, peer: int, likeness: _Likeness) -> float:
    """1 for two tiles on one plane, and more for those across a crease or on two sheets."""
    cosine, own, theirs = 0.0, 0.0, 0.0
    for a in range(3):
        offset = tiles.tree.axes[a, peer] - tiles.tree.axes[a, tile]
        cosine += tiles.frames[tile, 2, a] * tiles.frames[peer, 2, a]
        own += offset * tiles.frames[tile, 2, a]
        theirs += offset * tiles.frames[peer, 2, a]
    off_arc = 0.5 * (own + (theirs if cosine > 0 else -theirs))  # 0 for two tiles on one circle
    return (1 + 0.5 * off_arc * off_arc / likeness.apart2) ** 2 * (1 + likeness.crease * (1 - abs(cosine)))


@inner
def _set_frame(frame: np.ndarray, quadric: np.ndarray) -> None:
    """Two tangents and the normal of a quadric at its origin; or zeros, for a tile with no sheet round it."""
    for a in range(3):
        b, c = (a + 1) % 3, (a + 2) % 3
        frame[0, a], frame[2, a] = quadric[a, 1], quadric[b, 1] * quadric[c, 2] - quadric[c, 1] * quadric[b, 2]
    for k in range(0, 3, 2):
        length = np.sqrt(frame[k, 0] ** 2 + frame[k, 1] ** 2 + frame[k, 2] ** 2)
        for a in range(3):
            frame[k, a] = frame[k, a] / length if length > 1e-9 else 0.0
    for a in range(3):
        b, c = (a + 1) % 3, (a + 2) % 3
        frame[1, a] = frame[2, b] * frame[0, c] - frame[2, c] * frame[0, b]
