"""Shadow or opening? A shadow has something in front of it. An opening has a reveal, or something seen through it."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.graphs import components
from rmlop_dask.method.geometry.neighbors import closest, neighbors
from rmlop_dask.method.placing.sampling import packing

from .balls import Void
from .rims import find_rim
from .voids import Window, heights, leaning

TURNS_AWAY = "its rim turns away, as at a window or a bore"
PASSED_THROUGH = "another surface passes through it, as at a door"
SEEN_THROUGH = "something is seen through it"

# Lengths are in spacings, and shares are of a void's shore.
_STEEP = 0.4  # a point whose frame has a smaller cosine with the void's plane is on a wall
_WALL_REACH, _WALL_HEIGHT, _WALL_POINTS = 3.5, 1.2, 8  # so many wall points are sought so near, and count from so high
_SOME_WALL = 0.08  # less is taken for roughness
_MOSTLY_WALL = 0.55  # what casts a shadow stands on less of its shore than this
_ONE_SIDED = 5  # the walls round about show the scanner's side, if so many times more of them stand on it
_BEHIND = 4  # what lies further than this behind a sheet is no part of it,
_SOME_BEHIND = 0.05  # and is seen through a void if it has this share of the points that the void lacks


class Walls(NamedTuple):
    """The shares of a void's shore at which a wall stands on one side of it, on the other, and on both."""

    above: float
    below: float
    both: float
    some: bool  # whether anything steep is near the shore, even beyond a rim


def walls_round(void: Void, window: Window, spacing: float) -> Walls:
    """The walls on a void's shore. In more than three columns a sheet has no sides, and all count as above."""
    shore, walls = void.shore, _walls(void, window)
    if not len(walls):
        return Walls(0, 0, 0, False)
    index = neighbors(walls, shore, 4 * _WALL_POINTS, _WALL_REACH * spacing)[0]
    rises = _rises((walls[index] - shore[:, None]).reshape(index.size, -1), void).reshape(index.shape) * (index >= 0)
    above, below = ((side * rises > _WALL_HEIGHT * spacing).sum(1) > 1 for side in (1, -1))
    # Where the surface ends in a rim, what is steep behind that is only its own bend.
    rim = find_rim(window.points, window.frames, closest(window.points, shore)[0], packing(2) * spacing)
    joined = neighbors(rim.points, shore, 1, 0.1 * spacing)[0][:, 0] < 0
    shares = (float(np.mean(joined & side)) for side in (above & ~below, below & ~above, above & below))
    return Walls._make([*shares, np.mean(above | below) > _SOME_WALL])


def why_open(void: Void, walls: Walls, wider: Window, spacing: float, missing: float) -> str:
    """Why a void that lacks `missing` points is an opening; or nothing. `wider` shows the scene round it."""
    if walls.both > _SOME_WALL:
        return PASSED_THROUGH
    if max(walls.above, walls.below) > _MOSTLY_WALL:
        return TURNS_AWAY
    shore, around = void.shore, _walls(void, wider)
    center = shore.mean(0)
    size = np.linalg.norm(shore - center, axis=1).max()
    rises = _rises(around[closest(shore, around)[1] > 0.5 * size + _BEHIND * spacing] - center, void)
    above, below = (int((side * rises > _BEHIND * spacing).sum()) for side in (1, -1))
    if len(center) != 3 or max(above, below) < max(_ONE_SIDED * min(above, below), missing):
        return ""
    front = 1 if above > below else -1
    if (walls.below if front > 0 else walls.above) > _SOME_WALL:
        return TURNS_AWAY
    offsets = wider.points - center
    depth, aside = -front * _rises(offsets, void), np.linalg.norm(offsets @ void.axes.T, axis=1)
    rough = heights(shore - center, void.axes).max()
    behind = (depth > _BEHIND * spacing + rough + 0.3 * aside) & (aside < size + depth)
    if behind.sum() <= (enough := max(_SOME_BEHIND * missing, _WALL_POINTS)):
        return ""
    # What is joined to the sheet is another side of the same object.
    links = neighbors(wider.points, wider.points, _WALL_POINTS, _WALL_REACH * spacing)[0]
    first, column = np.nonzero(links >= 0)
    parts = components(first, links[first, column], len(links))
    return SEEN_THROUGH if (behind & ~np.isin(parts, parts[closest(wider.points, shore)[0]])).sum() > enough else ""


def _walls(void: Void, window: Window) -> np.ndarray:
    return window.points[(leaning(window.frames, void.axes) < _STEEP) & window.frames[:, -1].any(1)]


def _rises(offsets: np.ndarray, void: Void) -> np.ndarray:
    return offsets @ np.cross(*void.axes) if offsets.shape[1] == 3 else heights(offsets, void.axes)
