"""On a blurred cloud, tiles fitted by likelihood take the place of the first patches, wherever they reach."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.tree import Tree, points_at, query, restore, search_buffer
from rmlop_dask.method.likelihood.mixture import Schedule, fit_tiles
from rmlop_dask.method.likelihood.tiles import MOST_TILES, NO_TILE, Tiles, seat_rows

from .patch_sums import PatchSums
from .scales import Scales
from .widening import RowState, move

_LEFT = 0.35  # of the noise: the error that tiles leave
_SMOOTHED = (
    (0.85, 0.97),
    (0.15, 0.6),
)  # from so alike to so alike the tiles round one, wider patches remove so much noise
_ROUND = 16  # tiles whose mean cosine says how alike they are
_FEWEST_ROWS = 64  # that tiles are fitted to
_SCHEDULE = Schedule()


class Tiled(NamedTuple):
    """The rows that lie on tiles."""

    rows: np.ndarray
    homes: np.ndarray  # the tile of each
    tangents: np.ndarray  # (tiles, 3, 2)
    radius: np.ndarray  # of each tile's quadric
    removable: np.ndarray  # the error at each tile that wider patches may remove


def move_onto_tiles(tree: Tree, scales: Scales) -> tuple[Tree, Tiled | None]:
    """Move the rows that the cloud's blur explains."""
    if not scales.blurred or tree.size < _FEWEST_ROWS:
        return tree, None
    tiles = fit_tiles(tree, scales.noise, _SCHEDULE)
    shifts, homes = seat_rows(tree, tiles, search_buffer(MOST_TILES))
    rows = np.flatnonzero((homes != NO_TILE) & tiles.frames[homes, 2].any(1))
    move(tree, shifts, 1.0)
    tiled = Tiled(rows, homes[rows], tiles.frames[:, :2].transpose(0, 2, 1), np.sqrt(tiles.radius2), _removable(tiles))
    return restore(tree.axes, tree.nodes, tree.rest), tiled


def adopt_tiles(tiled: Tiled, scales: Scales, patches: int, summed: PatchSums, state: RowState) -> int:
    """Make the tiles their rows' homes, as patches numbered from `patches`, and return the next number."""
    rows, new = tiled.rows, slice(patches, patches + len(tiled.radius))
    summed.quadrics[new], summed.dimensions[new] = 0, 2
    summed.quadrics[new, :, 1:3] = tiled.tangents
    summed.home[rows], summed.place[rows] = patches + tiled.homes, 0
    state.first_shift[rows], state.spacing[rows], state.dimension[rows] = 0, 0, 2
    state.noise2[rows] = (noise_left(scales) / scales.radius) ** 2
    state.variance[rows] = (tiled.removable[tiled.homes] / scales.radius) ** 2
    state.radius[rows] = tiled.radius[tiled.homes] / scales.radius
    state.growing[rows] = state.certain[rows] = True
    return int(new.stop)


def noise_left(scales: Scales) -> float:
    """The noise of rows on tiles."""
    return _LEFT * scales.noise


def _removable(tiles: Tiles) -> np.ndarray:
    """On a flat part, what is left is noise. On a leg or an edge, a wider patch would undo what the tiles found."""
    count, normals = min(_ROUND, tiles.tree.size), tiles.frames[:, 2]
    near = query(tiles.tree, points_at(tiles.tree, np.arange(tiles.tree.size)), count, np.inf, search_buffer(count))[0]
    alike = sum(np.abs((normals[column] * normals).sum(1)) for column in near.T) / count
    return np.asarray(tiles.noise * np.interp(alike, *_SMOOTHED))
