"""A surface in R³ as a mixture of flat Gaussians, the *tiles*, and what it says of each row."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel
from rmlop_dask.method.compiled.simd import LANES
from rmlop_dask.method.geometry.tree import Found, Tree, read, search

MOST_TILES = 128
"""The most tiles that a row or a tile looks at."""
NO_TILE = -1
"""The home of a row that no tile could have made."""

_WIDTH = 0.5  # a tile's own standard deviation along the surface, in sides: less leaves seams between tiles
_REACH2, _SEAT_REACH2 = 11.0, 16.5  # in variances: a tile further off has no share in a row; and none at the end
_STRAY = 1e-4  # the likelihood that a row is no tile's, beside 1 for a row at a tile's centre
_SQUARINGS = 6  # exp(-x) is taken as (1 - x/2ⁿ) squared n times, which runs a vector at a time
_SEATS, _SEAT_SOFTNESS = 4, 0.1  # a row ends on the planes of so many tiles, weighed by 1 / (distance² + this side²)²


class Tiles(NamedTuple):
    """Flat Gaussians of equal weight, in the order of `tree`, and the noise that blurs them."""

    tree: Tree
    frames: np.ndarray  # (tiles, 3, 3): two tangents, then the normal; zero until they are first fitted
    radius2: np.ndarray  # of the ball that holds a tile's peers
    side: float  # of the cell that a typical tile has to itself
    noise: float


class Shares(NamedTuple):
    """What the rows give each tile, and the tiles each row."""

    rows: np.ndarray
    pull: np.ndarray  # the mean offset of a tile's rows
    density: np.ndarray  # of all tiles together, at each row


class Seats(NamedTuple):
    """Each row's way to the surface."""

    shifts: np.ndarray
    homes: np.ndarray  # the nearest tile there, or `NO_TILE`


@kernel
def share_rows(tree: Tree, tiles: Tiles, found: Found) -> Shares:
    """The expectation step: each row of `tree` shares itself among the tiles that could have made it."""
    size, row, density = len(tiles.frames), np.empty(3), np.empty(tree.axes.shape[1] - LANES, np.float32)
    rows, pull = np.full(size, 1e-3), np.zeros((size, 3))
    peak = 1 / ((2 * np.pi) ** 1.5 * _spread2(tiles) * tiles.noise)
    for i in range(len(density)):
        read(tree, i, row)
        count, total = _likelihoods(tiles, row, _REACH2, found)
        density[i] = peak * total
        for j in range(count):
            tile, share = found.index[j], found.distance2[j] / (total + _STRAY)
            rows[tile] += share
            for a in range(3):
                pull[tile, a] += share * (row[a] - tiles.tree.axes[a, tile])
    for tile in range(size):
        for a in range(3):
            pull[tile, a] /= rows[tile]
    return Shares(rows, pull, density)


@kernel
def seat_rows(tree: Tree, tiles: Tiles, found: Found) -> Seats:
    """Move each row to where it came from, on average, and from there onto the nearest tiles.

    The average alone would leave a row between two sheets that could both have made it.
    """
    size, row, move = tree.axes.shape[1] - LANES, np.empty(3), np.empty(3)
    shifts, homes = np.zeros((size, 3), np.float32), np.full(size, NO_TILE, np.int32)
    gathered = tiles.noise**2 / _spread2(tiles)  # the share of an offset along a tile that is noise
    for i in range(size):
        read(tree, i, row)
        count, total = _likelihoods(tiles, row, _SEAT_REACH2, found)
        if total < _STRAY:
            continue
        for a in range(3):
            move[a] = 0.0
        for j in range(count):
            tile, share = found.index[j], found.distance2[j] / total
            height = (1 - gathered) * _height(tiles, tile, row)
            for a in range(3):
                move[a] += share * (gathered * (tiles.tree.axes[a, tile] - row[a]) - height * tiles.frames[tile, 2, a])
        for a in range(3):
            row[a], shifts[i, a], move[a] = row[a] + move[a], move[a], 0.0
        total, heaviest = 1e-300, 0.0
        for j in range(search(tiles.tree, row, _SEATS + 0 * i, _SEAT_REACH2 * _spread2(tiles), found)):
            tile, weight = found.index[j], 1 / (found.distance2[j] / tiles.side**2 + _SEAT_SOFTNESS) ** 2
            total, height = total + weight, _height(tiles, tile, row)
            for a in range(3):
                move[a] -= weight * height * tiles.frames[tile, 2, a]
            if weight > heaviest:
                heaviest, homes[i] = weight, tile
        for a in range(3):
            shifts[i, a] = (shifts[i, a] + move[a] / total) * (heaviest > 0)
    return Seats(shifts, homes)


@inner
def _spread2(tiles: Tiles) -> float:
    """The variance of a tile's rows along it."""
    return tiles.noise**2 + (_WIDTH * tiles.side) ** 2


@inner
def _height(tiles: Tiles, tile: int, row: np.ndarray) -> float:
    height = 0.0
    for a in range(3):
        height += (row[a] - tiles.tree.axes[a, tile]) * tiles.frames[tile, 2, a]
    return height


@inner
def _likelihoods(tiles: Tiles, row: np.ndarray, reach2: float, found: Found) -> tuple[int, float]:
    """Find the tiles near a row, with each one's likelihood in place of its distance. Return their count and sum."""
    count = search(tiles.tree, row, MOST_TILES + 0 * len(row), reach2 * _spread2(tiles), found)
    along, values, total = 0.5 / _spread2(tiles), found.distance2, 0.0
    across = 0.5 / tiles.noise**2 - along
    for j in range(count):
        values[j] = along * values[j] + across * _height(tiles, found.index[j], row) ** 2
    for j in range(count):
        bell = max(1 - values[j] / 2**_SQUARINGS, 0.0)
        for _ in range(_SQUARINGS):
            bell *= bell
        values[j] = bell
        total += bell
    return count, total
