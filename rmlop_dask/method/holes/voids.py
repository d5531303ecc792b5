"""The empty regions of a surface, whatever their shape: seen across the sheet round them, they are large triangles."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.graphs import components
from rmlop_dask.method.geometry.neighbors import closest, neighbors

from .balls import Void
from .rims import find_rim

# Lengths are in disk radii of the sample.
_LINK, _LINKED = 2.4, 9  # a sheet is joined up by each point's so many nearest, within this
_EMPTY = 1.6  # the radius of an empty circle that a full sample cannot hold
_PASSAGE = 2.7  # an edge longer than this does not part two empty triangles
_NARROW_MOUTH = 0.45  # a bay is enclosed if its mouth is at most this share of its width: more fills open bays
_ON_SHEET = 0.5  # the least cosine between a point's frame and the sheet's plane: less lets walls join the floor
_STEP, _STEP_SLOPE = 5.5, 0.3  # a terrace or an island is part of the sheet up to this height, plus this slope
_BESIDE = 1.5  # but only if it lies at least so far beside the sheet, and not over it
_LEAST_RIM = 0.3  # of a void's shore is rim. The rest may be the foot of whatever cast it
_MOST_PLANES = 4  # that one rim is seen across: more find the lesser voids of a rim that runs over many objects


class Window(NamedTuple):
    """A sample within `reach` of `center`. Points that are on no surface have frames of less than full rank."""

    points: np.ndarray
    frames: np.ndarray
    center: np.ndarray
    reach: float


def leaning(frames: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The cosine between each frame and a plane; 0 for a frame of less than full rank."""
    return np.abs(np.linalg.det(frames @ axes.T))


def heights(offsets: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The length of each offset across a plane."""
    return np.linalg.norm(offsets - offsets @ axes.T @ axes, axis=1)


def find_voids(window: Window, rim: np.ndarray, radius: float) -> list[Void]:
    """The enclosed voids beside the points `rim`, in the plane that most of them share, and then in the others'."""
    points, frames = window.points, window.frames
    links, seeds = neighbors(points, points, _LINKED, _LINK * radius)[0], np.unique(closest(points, rim)[0])
    voids = []
    for _ in range(_MOST_PLANES):
        if len(seeds) < 4:
            break
        axes = _plane(frames[seeds])
        sheet = _sheet(window, links, seeds, axes, radius)
        if not sheet[seeds].any():
            break
        for corners in _enclosed(window, np.flatnonzero(sheet), axes, radius):
            shore = np.unique(corners)
            surface = shore[leaning(frames[shore], axes) > 0]
            if np.isin(shore, seeds).any() and len(find_rim(points, frames, surface, radius).points) > _LEAST_RIM * len(
                shore
            ):
                voids.append(Void(points[corners], axes))
        seeds = seeds[~sheet[seeds]]
    return voids


def empty_triangles(places: np.ndarray, radius: float) -> np.ndarray:
    """The corners of the triangles between `places`, in a plane, that a full sample would not have."""
    if (mesh := _triangulate(places)) is None:
        return np.zeros((0, 3), np.intp)
    return mesh.corners[mesh.edges.max(1) > _PASSAGE * radius]


def areas(triangles: np.ndarray) -> np.ndarray:
    """The area of each triangle, in any number of columns."""
    sides = triangles[:, 1:] - triangles[:, :1]
    return 0.5 * np.sqrt(np.maximum(np.linalg.det(sides @ sides.transpose(0, 2, 1)), 0))


def scatter_over(triangles: np.ndarray, cell: float, rng: np.random.Generator) -> np.ndarray:
    """Random points in the triangles, about one to each area `cell`."""
    ends = np.cumsum(areas(triangles))
    which = np.searchsorted(ends, np.arange(cell / 2, ends[-1], cell))
    return np.einsum("ik,ikx->ix", rng.dirichlet(np.ones(3), len(which)), triangles[which])


def _plane(frames: np.ndarray) -> np.ndarray:
    """The plane that most of the frames are near."""
    near = frames
    for _ in range(3):
        axes = np.linalg.eigh(np.einsum("ikx,iky->xy", near, near, dtype=float))[1][:, -2:].T
        near = frames[(cosines := leaning(frames, axes)) >= min(_ON_SHEET, cosines.max())]
    return np.ascontiguousarray(axes)


def _sheet(window: Window, links: np.ndarray, seeds: np.ndarray, axes: np.ndarray, radius: float) -> np.ndarray:
    """Which points are the sheet that holds most seeds, with its terraces and islands, and whatever touches those."""
    points, level = window.points, leaning(window.frames, axes) > _ON_SHEET
    first, column = np.nonzero((links >= 0) & level[:, None] & level[links])
    labels = components(first, links[first, column], len(points))
    if not level[seeds].any():
        return np.zeros(len(points), bool)
    sheet = labels == np.bincount(labels[seeds[level[seeds]]]).argmax()
    if len(others := np.flatnonzero(level & ~sheet)):
        nearest, beside = closest(points[sheet] @ axes.T, points[others] @ axes.T)
        step = heights(points[others] - points[sheet][nearest], axes)
        joins = (beside > _BESIDE * radius) & (step < _STEP * radius + _STEP_SLOPE * beside)
        sheet[others] = (np.bincount(labels[others], joins - 0.5) > 0)[labels[others]]
    return sheet | (sheet[links] & (links >= 0)).any(1)


class _Mesh(NamedTuple):
    corners: np.ndarray
    beside: np.ndarray  # the triangle opposite each corner, or -1
    edges: np.ndarray  # and the length of the edge between them
    room: np.ndarray  # the radius of the circle through the corners, or of a sliver, its longest edge


def _triangulate(places: np.ndarray) -> _Mesh | None:
    from scipy.spatial import Delaunay, QhullError

    try:
        mesh = Delaunay(places - places.mean(0))
    except QhullError:  # they are too few, or on a line
        return None
    triangles = places[mesh.simplices]
    edges = np.linalg.norm(np.roll(triangles, 1, 1) - np.roll(triangles, -1, 1), axis=2)
    room = np.minimum(edges.prod(1) / np.maximum(4 * areas(triangles), 1e-300), 0.6 * edges.max(1))
    return _Mesh(mesh.simplices, mesh.neighbors, edges, room)


def _enclosed(window: Window, sheet: np.ndarray, axes: np.ndarray, radius: float) -> list[np.ndarray]:
    """The corners of each group of empty triangles that no wide passage joins to the outside, or the window's edge.

    A group that a narrow passage joins to it is cut there: ever wider passages are shut, until none is left.
    """
    if (mesh := _triangulate(window.points[sheet] @ axes.T)) is None:
        return []
    at_edge = np.linalg.norm(window.points[sheet] - window.center, axis=1) > window.reach - _LINK * radius
    undecided, passage, groups = np.ones(len(mesh.room), bool), _PASSAGE * radius, []
    least = _EMPTY * radius
    while (undecided & (mesh.room > least)).any():
        wide = (mesh.edges > passage) & undecided[:, None]
        first, column = np.nonzero(wide & (mesh.beside >= 0))
        labels = components(first, mesh.beside[first, column], len(wide))
        leaks = (wide & (mesh.beside < 0)).any(1) | at_edge[mesh.corners].any(1)
        outside = np.bincount(labels, leaks) > 0
        for label in np.unique(labels[undecided & (mesh.room > least) & ~outside[labels]]):
            groups.append(sheet[mesh.corners[labels == label]])
            undecided &= labels != label
        passage *= 1.4
        least = passage / (2 * _NARROW_MOUTH)
    return groups
