"""Finding holes (section 5): the pieces of rim that close round a gap and face it."""

import math
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.geometry.neighbors import neighbors
from rmlop_dask.method.geometry.tree import Found, Tree, build, read, search, search_buffer
from rmlop_dask.method.placing.sampling import packing
from rmlop_dask.method.surface.scales import Scales, ball_volume

from .rims import Rim, facing, loops

LARGEST_SHARE = 0.12
"""A gap is filled unasked only if its volume is at most this share of the part of the cloud that it lies in."""
_SPARSE_SIDE = 75  # the percentile of the spacings round a gap that judges it: where density steps, the sparse side


class Gap(NamedTuple):
    """A ball round a gap, a point of its rim, and how squarely the rim faces the centre, from 0 to 1."""

    center: np.ndarray
    radius: float
    confidence: float
    missing: float  # about how many points would fill it
    shore: np.ndarray
    rest: np.ndarray = np.zeros(0)  # the centre's columns beyond the sketch, once they are known


def find_gaps(rim: Rim, radius: float, dimension: int) -> list[Gap]:
    """The enclosed gaps of a sample with disk radius `radius`, largest first.

    The sample has already grown over every gap that chance explains, so what is left is real. An outer
    border faces away from its centre, and a tube's end faces along the axis.
    """
    gaps = []
    for piece in _facing_ends(rim) if dimension == 1 else loops(rim, radius):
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
            gaps.append(Gap(center, float(distances.max()) + 0.5 * radius, float(confidence), missing, piece.points[0]))
    return sorted(gaps, key=lambda gap: -gap.radius)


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
    """Whether the gap is at most `LARGEST_SHARE` of the connected part of `points` on its shore, itself included."""
    enough, links = math.ceil(gap.missing * (1 / LARGEST_SHARE - 1)), 4 * dimension + 2
    return _reaches(build(points)[0], gap.shore, links, 2.6 * radius, enough, search_buffer(links))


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
