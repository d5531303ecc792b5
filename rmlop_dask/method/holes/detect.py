"""Finding holes (section 5): the pieces of rim that close round a gap and face it."""

import math
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.geometry.graphs import components
from rmlop_dask.method.geometry.neighbors import closest, neighbors
from rmlop_dask.method.geometry.tree import Found, Tree, build, read, search, search_buffer
from rmlop_dask.method.placing.sampling import packing
from rmlop_dask.method.surface.scales import Scales, ball_volume

from .balls import Void
from .rims import Rim, facing, loops
from .spans import chords_of
from .voids import Window, areas, find_voids, leaning

LARGEST_SHARE = 0.12
"""A gap is filled unasked only if its volume is at most this share of the part of the cloud that it lies in."""
_LARGEST_SHADOW = 0.4  # or this, if it is no designed opening: something stands on its shore, or it is ragged
_RAGGED = 2.5  # a void is ragged if it has so many times the shore of a disc of its size
_SPARSE_SIDE = 75  # the percentile of the spacings round a gap that judges it: where density steps, the sparse side
_SAME_SITE = 6  # in disk radii: parts of a border that face each other are searched together if they are so near
_MOST_SEEDS = 500  # of a site's rim points are kept
_LEAST_MARGIN, _MARGIN = 10, 0.5  # a site is searched so far beyond its rim, in disk radii and in its own radii
_WHOLE = 0.75  # voids that run along so much of a closed rim are all that it encloses
_SQUARE, _TILTED = 0.62, 0.55  # a closed rim is on one surface if it faces its middle so well, and its frames its plane
_TINY = 6  # in disk radii: a smaller gap has too few rim points to show a plane
_CORNER = 15  # and a smaller one whose rim is far from flat is taken for a hole at one object's corner
_ROUND = 0.88  # a rim that faces its middle so squarely is round

SEVERAL_SURFACES = "its rim lies on different surfaces"
TOO_LARGE = "it is large beside the part of the cloud round it"
OVER_RADIUS = "it is larger than max_hole_radius"
KEPT_OPEN = "it lies in keep_open"


class Gap(NamedTuple):
    """A ball round a gap, a point of its rim, and how squarely the rim faces the centre, from 0 to 1."""

    center: np.ndarray
    radius: float
    confidence: float
    missing: float  # about how many points would fill it
    shore: np.ndarray
    rest: np.ndarray = np.zeros(0)  # the centre's columns beyond the sketch, once they are known
    void: Void | None = None
    reason: str = ""  # why it is left open
    closed: bool = True  # whether one piece of rim goes all round it


class Site(NamedTuple):
    """A place to look at: some points of a rim, the ball to search, and their gap if they close round one."""

    rim: np.ndarray
    center: np.ndarray
    reach: float
    gap: Gap | None


def find_sites(rim: Rim, radius: float, dimension: int) -> list[Site]:
    """Where a sample with disk radius `radius` may have holes: rims that close, and on a surface, any that face rim."""
    sites = []
    for piece in _facing_ends(rim) if dimension == 1 else loops(rim, radius):
        gap = _closed_gap(piece, radius, dimension)
        for points in [piece.points] if gap else _bays(piece, radius) if dimension == 2 else []:
            center = points.mean(0)
            size = float(np.linalg.norm(points - center, axis=1).max())
            reach = size + max(_LEAST_MARGIN * radius, _MARGIN * size)
            sites.append(Site(points[:: 1 + len(points) // _MOST_SEEDS], center, reach, gap))
    return sites


def gaps_at(site: Site, window: Window, radius: float) -> list[Gap]:
    """The gaps at a site of a surface: its voids, or else the gap that its rim closes round, as across a crease."""
    voids, gap = find_voids(window, site.rim, radius), site.gap
    if gap is not None:
        shores = np.concatenate([site.rim[:0], *(void.shore for void in voids)])
        if not (whole := bool(np.mean(neighbors(shores, site.rim, 1, 2 * radius)[0] >= 0) >= _WHOLE)):
            axes = np.linalg.svd(site.rim - site.center, full_matrices=False)[2][:2]
            tilt = leaning(window.frames[closest(window.points, site.rim)[0]], axes)
            curls = len(site.center) > 3  # a manifold in more columns bends every way, and is no scene of objects
            if (
                curls
                or (gap.confidence > _SQUARE and tilt.mean() > _TILTED)
                or (not voids and gap.radius < _CORNER * radius)
            ):
                return [gap]
            if not voids:
                return [gap._replace(reason=SEVERAL_SURFACES)]
    gaps = [_gap_of(void, radius) for void in voids]
    if gap is not None and len(gaps) == 1:
        missing = max(gap.missing, gaps[0].missing)
        return [gaps[0]._replace(confidence=gap.confidence, missing=missing, shore=gap.shore, closed=whole)]
    return gaps


def needs_plane(gap: Gap, walled: bool, radius: float) -> bool:
    """Whether a void is best filled across its plane. Lines serve a closed rim that is tiny, or round and creased."""
    return not (gap.closed and (gap.radius < _TINY * radius or (walled and gap.confidence > _ROUND)))


def distinct(gaps: list[Gap], radius: float) -> list[Gap]:
    """The gaps, largest first, less those that a larger one covers: several sites may show one void."""
    gaps = sorted(gaps, key=lambda gap: (gap.void is None, -gap.missing))
    shores = [gap.shore[None] if gap.void is None else gap.void.shore for gap in gaps]
    if len(gaps) > 1:
        owner, points = np.repeat(np.arange(len(gaps)), [len(shore) for shore in shores]), np.concatenate(shores)
        index = neighbors(points, points, 8, 0.1 * radius)[0]
        shared = np.bincount(owner, ((index >= 0) & (owner[index] < owner[:, None])).any(1)) / np.bincount(owner)
        gaps = [gap for gap, share in zip(gaps, shared, strict=True) if share < 0.6]
    return sorted(gaps, key=lambda gap: -gap.radius)


def _bays(piece: Rim, radius: float) -> list[np.ndarray]:
    """The parts of a rim that face each other, in groups."""
    starts, ends = chords_of(piece) if len(piece.points) > 4 else (piece.points[:0],) * 2
    if len(starts) < 3:
        return []
    points, count = np.concatenate([starts, ends]), len(starts)
    index = np.c_[neighbors(points, points, 12, _SAME_SITE * radius)[0], np.roll(np.arange(2 * count), count)]
    first, column = np.nonzero(index >= 0)
    labels = components(first, index[first, column], len(points))
    return [points[labels == label] for label in np.flatnonzero(np.bincount(labels) >= 6)]


def _gap_of(void: Void, radius: float) -> Gap:
    shore, sizes, spacing = void.shore, areas(void.triangles), radius / packing(2)
    center = sizes @ void.triangles.mean(1) / sizes.sum()
    distances = np.linalg.norm(shore - center, axis=1)
    missing = max(float(sizes.sum()) / spacing**2 - len(shore) / 2 + 1, 0)  # Pick's count of the points inside
    confidence = min(float(sizes.sum() / (np.pi * distances.mean() ** 2)), 1.0)
    return Gap(center, float(distances.max()) + 0.5 * radius, confidence, missing, shore[0], void=void, closed=False)


def _closed_gap(piece: Rim, radius: float, dimension: int) -> Gap | None:
    """The gap that a piece of rim closes round. An outer border faces away, and a tube's end faces along the axis."""
    center = piece.points.mean(0)
    distances = np.linalg.norm(piece.points - center, axis=1)
    # By the divergence theorem, the mean depth towards the centre gives the volume enclosed, convex or not.
    depth = float(np.mean(facing(piece, center) * distances))
    _, extents, axes = np.linalg.svd(piece.points - center, full_matrices=False)
    inward = piece.outward @ axes[:dimension].T
    # A rim that does not face its centre must wind within one plane: in a tree's crown they wind every way.
    level = float(np.linalg.norm(inward, axis=1).mean())
    plane = level > 0.8 and extents[dimension:].sum() < 0.2 * extents[:dimension].min()
    confidence = depth / distances.mean() if depth > 0.4 * distances.mean() else level * plane
    closed = np.linalg.norm(inward.mean(0)) < 0.5  # the ways into a mere bay do not cancel
    if len(piece.points) > dimension and depth > 0.1 * distances.mean() and confidence and closed:
        size = max(float(distances.mean()) / radius - 0.6, 0) * packing(dimension)
        missing = ball_volume(dimension) * size**dimension * min(1.2 * depth / distances.mean(), 1)
        return Gap(center, float(distances.max()) + 0.5 * radius, float(confidence), missing, piece.points[0])
    return None


def is_real(gap: Gap, spacing: float, row_spacings: np.ndarray, scales: Scales, rows: int) -> bool:
    """Whether neither noise nor chance would leave such a gap anywhere among `rows`, at the spacings round it."""
    expected = gap.missing * (spacing / float(np.percentile(row_spacings, _SPARSE_SIDE))) ** scales.dimension
    return bool(expected > np.log(rows) + 5 + 3 * (scales.dimension == 1) and gap.radius > 3 * scales.noise)


def _facing_ends(rim: Rim) -> list[Rim]:
    """The pairs of curve ends each of which is the nearest end that faces the other."""
    if len(rim.points) < 2:
        return []
    index, distances = neighbors(rim.points, rim.points, min(8, len(rim.points)))
    for column in range(index.shape[1]):
        other = Rim(rim.points[index[:, column]], rim.outward[index[:, column]])
        distances[np.minimum(facing(rim, other.points), facing(other, rim.points)) < 0.6, column] = np.inf
    partner = np.where(np.isfinite(distances.min(1)), index[np.arange(len(index)), distances.argmin(1)], -1)
    pairs = [[i, j] for i, j in enumerate(partner) if i < j and partner[j] == i]
    return [Rim(rim.points[pair], rim.outward[pair]) for pair in pairs]


def survey_radii(gap: Gap, dimension: int) -> list[float]:
    """How far round a gap to look for the part that it lies in: far enough for most, and then for a narrow one."""
    return [gap.radius * (times / LARGEST_SHARE) ** (1 / dimension) for times in (1.2, 4)]


def is_small(gap: Gap, points: np.ndarray, radius: float, dimension: int) -> bool:
    """Whether the gap is a small enough share of the connected part of `points` on its shore, itself included."""
    disc = 2 * math.sqrt(math.pi * gap.missing)
    shadow = gap.void is not None and (gap.void.walled or len(gap.void.shore) > _RAGGED * disc)
    enough, links = math.ceil(gap.missing * (1 / (_LARGEST_SHADOW if shadow else LARGEST_SHARE) - 1)), 4 * dimension + 2
    tree, shore = build(points)[0], gap.shore[None] if gap.void is None else gap.void.shore
    start = shore[np.linalg.norm(shore - gap.center, axis=1).argmax()]  # on the outer shore, and not an island's
    return _reaches(tree, start, links, 2.6 * radius, enough, search_buffer(links))


@kernel
def _reaches(tree: Tree, start: np.ndarray, links: int, limit: float, enough: int, found: Found) -> bool:
    """Whether steps to each point's `links` nearest within `limit` lead from `start` to `enough` points."""
    seen, queue = np.zeros(tree.axes.shape[1], np.bool_), np.empty(tree.axes.shape[1], np.uint32)
    done, count, here = -1, 0, start.copy()
    while done < count < enough:
        if done >= 0:
            read(tree, queue[done], here)
        for j in range(search(tree, here, links, limit * limit, found)):
            if not seen[found.index[j]]:
                seen[found.index[j]], queue[count] = True, found.index[j]
                count += 1
        done += 1
    return count >= enough
