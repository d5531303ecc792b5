"""Which rows a first patch takes, and how many directions they spread along: a sheet, a curve, or nothing."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner
from rmlop_dask.method.geometry.patch import Patch, gather, principal_frame, sizes
from rmlop_dask.method.geometry.tree import Found, Tree, nearest, read, search

from .patch_sums import MOST_NEIGHBORS

_SPREAD_NOISE = 1.5  # rows spread along a direction if their variance there is over so many times the noise's,
_SPREAD_SHARE = 0.03  # and over this share of the greatest. A lower share takes bends of a curve for a sheet
_STRIP_SHARE = 0.12  # under this share a sheet is a strip, which is a curve unless more lie beside it
_MOST_BLUR = 0.04  # of a patch's squared radius: noise beyond this cannot be told from a spread
_FLAT = 0.2  # a widened patch is a sheet if what lies across it is under this share of its least spread
_WIDENINGS, _WIDER = 2, 3  # how often a patch takes so many times the rows, to reach the next scan lines
_INNER = 0.36  # the share of a patch's squared radius within which the rows of one line are looked for
_OFF_LINE = 0.3  # of the radius: a row further to the side is on another line
_FIRST_GAP = 0.8  # of the smallest patch's radius, the least gap: where chance lined rows up, a search must hit others
_IN_PLANE, _OFF_PLANE = 0.9, 0.1  # a line is in a plane by this squared cosine, and within this share of the radius
_FAR_LINES, _NEAR_LINE = 3.2, 0.7  # a sheet has rows so many gaps to the side, to within so many; three wires do not
_AHEAD = 0.9  # and it has them so many gaps ahead and behind
_LINE_ROWS = 7  # of a curve's patch beside other curves, which more rows would reach
_LONELY_ROWS, _LONELY_SHARE = 9, 0.6  # a ball for so many rows, or this share, shows if the centre stands alone
_ON_LINE, _SETTLED = -1, -2  # in place of a count of widenings: the try of a single line, and the last


class Footprint(NamedTuple):
    """The rows that are loaded into a patch."""

    count: int  # type: ignore[assignment]
    padded: int
    radius2: float
    dimension: int  # 0 for a crowd no wider than its noise, and -1 if the centre is not among the others


class Reach(NamedTuple):
    """How far a patch must reach at one place."""

    center: int
    fewest: int  # rows
    least2: float  # the least squared radius,
    guess2: float  # and a likely one
    noise2: float  # in one direction
    joins_lines: bool  # whether lines side by side are a sheet without further evidence


class Workspace(NamedTuple):
    """Room for one first patch."""

    patch: Patch
    found: Found
    aside: Found  # for searches that leave the patch's rows alone
    line: np.ndarray  # the direction of the line that the centre is on,
    beyond: np.ndarray  # and a place to the side of it


@inner
def find_footprint(tree: Tree, reach: Reach, room: Workspace) -> Footprint:
    """Load the smallest patch round a row that shows the manifold, with its principal frame.

    A patch on one line is widened. The lines are a sheet only if that is flat, and goes on beyond the next few.
    """
    patch, dimension = room.patch, sizes(room.patch)[0]
    wanted, first, lined, tried = reach.fewest, Footprint(0, 0, 0.0, 0), False, 0
    while True:
        loaded = _load(tree, reach, wanted, room)
        if tried == _SETTLED:
            return Footprint(loaded.count, loaded.padded, loaded.radius2, first.dimension)
        if tried == _ON_LINE:
            if loaded.dimension < dimension:
                return loaded
            wanted, tried = reach.fewest, _SETTLED
            continue
        if tried == 0:
            strip = dimension == 2 and not reach.joins_lines and patch.spreads[1] < _STRIP_SHARE * patch.spreads[0]
            first = Footprint(
                loaded.count, loaded.padded, loaded.radius2, min(loaded.dimension, 1 if strip else dimension)
            )
            if _is_lonely(room.found, loaded, 2 * reach.noise2 * max(sizes(patch)[1] - dimension, 1), dimension):
                return Footprint(loaded.count, loaded.padded, loaded.radius2, -1)
            lined = dimension == 2 and _is_on_line(room, first, reach.noise2 / loaded.radius2)
            if loaded.dimension == 0 or (loaded.dimension == dimension and not lined):
                return loaded
        flat = patch.spreads[dimension] < _FLAT * patch.spreads[dimension - 1]
        spans = loaded.dimension == dimension and (flat or tried == 0)
        if spans and (reach.joins_lines or not lined or _goes_on(tree, room, loaded, _FIRST_GAP * (tried == 0))):
            return loaded
        if (spans and tried > 0) or tried == _WIDENINGS:
            wanted, tried = (_LINE_ROWS, _ON_LINE) if first.dimension == dimension else (reach.fewest, _SETTLED)
        else:
            wanted, tried = min(_WIDER * loaded.count, MOST_NEIGHBORS), tried + 1


@inner
def spread_count(patch: Patch, noise2: float, share: float) -> int:
    """How many directions of the frame the rows spread along: beyond their noise, and a `share` of the first."""
    count = 0
    for k in range(sizes(patch)[0]):
        count += patch.spreads[k] > max(_SPREAD_NOISE * min(noise2, _MOST_BLUR), share * patch.spreads[0])
    return count


@inner
def _load(tree: Tree, reach: Reach, wanted: int, room: Workspace) -> Footprint:
    """Gather the neighbours of a row and find their principal frame, in which the row itself has no say."""
    patch, found, here = room.patch, room.found, room.patch.origin
    read(tree, reach.center, here)
    count, radius2 = nearest(tree, here, wanted, reach.guess2 * wanted / reach.fewest, found)
    if radius2 < reach.least2:
        count, radius2 = search(tree, here, MOST_NEIGHBORS + 0 * wanted, reach.least2, found), reach.least2
    padded = gather(patch, tree, found, count, here, np.sqrt(radius2))
    for j in range(padded):
        others = j < count and found.index[j] != reach.center
        patch.weights[j] = (1.0 - 0.7 * found.distance2[j] / radius2) ** 2 if others else 0.0
    principal_frame(patch, padded)
    return Footprint(count, padded, radius2, spread_count(patch, reach.noise2 / radius2, _SPREAD_SHARE))


@inner
def _is_lonely(found: Found, loaded: Footprint, blur2: float, dimension: int) -> bool:
    """Whether a ball that should hold nine of the neighbours holds hardly any: a quadric would bend to this centre."""
    count, share = loaded.count, min(_LONELY_ROWS / loaded.count, _LONELY_SHARE)
    inner2, near = blur2 + max(loaded.radius2 - blur2, 0.0) * share ** (2 / dimension), 0
    for j in range(count):
        near += found.distance2[j] <= inner2
    return near < min(4, count // 4) and count > 5


@inner
def _along_frame(patch: Patch, j: int) -> tuple[float, float]:
    u, v = 0.0, 0.0
    for a in range(sizes(patch)[1]):
        u += patch.offsets[a, j] * patch.frame[0, a]
        v += patch.offsets[a, j] * patch.frame[1, a]
    return u, v


@inner
def _is_on_line(room: Workspace, loaded: Footprint, noise2: float) -> bool:
    """Whether the patch, or the rows nearest its centre, lie along one line. Its direction is left in `line`."""
    patch, rows, su, sv, uu, uv, vv = room.patch, 0, 0.0, 0.0, 0.0, 0.0, 0.0
    for j in range(loaded.count):
        if loaded.dimension < 2 or room.found.distance2[j] < _INNER * loaded.radius2:
            u, v = _along_frame(patch, j)
            rows, su, sv, uu, uv, vv = rows + 1, su + u, sv + v, uu + u * u, uv + u * v, vv + v * v
    uu, uv, vv = (uu - su * su / rows) / rows, (uv - su * sv / rows) / rows, (vv - sv * sv / rows) / rows
    mean, half = (uu + vv) / 2, np.sqrt((uu - vv) ** 2 / 4 + uv * uv)
    long, short = mean + half, mean - half
    if loaded.dimension > 1 and (rows < 3 or short > _SPREAD_SHARE * long + noise2 or long < 6 * noise2):
        return False
    u, v = (long - vv, uv) if uu > vv else (uv, long - uu)
    for a in range(sizes(patch)[1]):
        room.line[a] = u * patch.frame[0, a] + v * patch.frame[1, a]
    return True


@inner
def _goes_on(tree: Tree, room: Workspace, loaded: Footprint, least_gap: float) -> bool:
    """Whether the centre's line lies in the patch's plane, and there are rows in that a few lines to either side."""
    patch, sketch, along, across = room.patch, sizes(room.patch)[1], 0.0, 0.0
    for a in range(sketch):
        along += room.line[a] * patch.frame[0, a]
        across += room.line[a] * patch.frame[1, a]
    length, gap, line2, height2, u, v = np.sqrt(along * along + across * across) + 1e-300, 1.0, 0.0, 0.0, 0.0, 0.0
    for a in range(sketch):
        line2, height2 = line2 + room.line[a] ** 2, height2 + patch.mean[a] ** 2
        u, v = u + patch.mean[a] * patch.frame[0, a], v + patch.mean[a] * patch.frame[1, a]
    if length**2 < _IN_PLANE * line2 or height2 - u * u - v * v > _OFF_PLANE**2:
        return False
    along, across = along / length, across / length
    for j in range(loaded.count):
        u, v = _along_frame(patch, j)
        aside = abs(along * v - across * u)
        gap = min(gap, aside) if aside > _OFF_LINE else gap
    gap = max(gap, least_gap) * np.sqrt(loaded.radius2)
    hits = 0
    for place in range(4):  # two to each side, so that one pole across the line is not enough
        side, ahead = (_FAR_LINES if place < 2 else -_FAR_LINES) * gap, (_AHEAD if place % 2 else -_AHEAD) * gap
        for a in range(sketch):
            first, second = patch.frame[0, a], patch.frame[1, a]
            room.beyond[a] = patch.origin[a] + side * (along * second - across * first)
            room.beyond[a] += ahead * (along * first + across * second)
        hit = search(tree, room.beyond, min(loaded.count, 1), (_NEAR_LINE * gap) ** 2, room.aside)
        hits = hits * (place % 2) + hit
        if hits == 2:
            return True
    return False
