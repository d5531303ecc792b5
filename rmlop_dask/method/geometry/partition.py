"""Cutting space into chunks, and chunks into cells whose landmarks decide the halos."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel

from .neighbors import Search, neighbors
from .tree import Tree

CELL = 64
"""A cell holds at most this many rows, and has one landmark."""

_CELL_FILL = 0.7  # how full a cell is, on average
_NEAR = 12  # neighbours that measure a sampled row's volume: more are steadier, and less local
_LINKS = 4  # the nearest of those, by which the pairs that a cut parts are counted
_SLANT_RIDGE = 0.01  # keeps a slanted cut off directions in which neither neighbours nor the cloud vary
_SLANT_GAIN = 0.85  # a slanted cut must part under this share of the pairs, since it makes boxes overlap
_ROUNDING_UP = 0.15  # added to a rough dimension before it is rounded down: more believes noise, less misses one
_CELL_SIDES = 3  # the longest sides of a cell's box, which give its radius: the others hold mostly noise
# A halo on a surface holds the rows of the widest patch or those under a few output points, whichever are more, and a
# margin. Each further dimension multiplies them, up to a limit. Wider halos hide the seams better, and cost time.
_PATCH_ROWS, _PATCH_GROWTH = 800, 1.3
_HALO_OUTPUTS, _OUTPUT_GROWTH = 50, 2.0
_MARGIN_ROWS, _HALO_DIMENSIONS = 200, 5
_MOST_EACH = 100  # cells sought for each own cell, beyond which only some cells search: fewer is faster, and rougher
_TOUCH_CANDIDATES = 3  # the nearest own cells that a foreign one is tested against
_TOUCH_SHARE = 0.3  # of the smaller radius. Radii go to corners, so their whole sum would reach past the next cell
_STRETCHED = 1.7  # a cell with so many times the usual radius may span a gap: less finds more such, and widens halos
_HEAVIEST = 20  # or else a few outliers, which stand for much empty space, would take half of the chunks


class Partition(NamedTuple):
    """Cuts between chunks: entry k parts the chunks before k from those from k on, within one half of a half."""

    normals: np.ndarray
    cuts: np.ndarray


class Cells(NamedTuple):
    """The cells of a chunk, each a run of its rows."""

    landmarks: np.ndarray
    radii: np.ndarray
    sizes: np.ndarray


def fit_partition(sample: np.ndarray, chunks: int) -> Partition:
    """Halve the sample again and again, into `chunks` parts of one weight."""
    normals, cuts = np.zeros((chunks, sample.shape[1])), np.zeros(chunks)
    if chunks == 1:
        return Partition(normals, cuts)
    index, distances = _near(sample)
    # A row weighs its share of the input or of the even output, whichever is more: so no chunk has much of either.
    weights, beside = np.clip(_volumes(distances, sample.shape[1])[0], 1, _HEAVIEST), index[:, :_LINKS]
    pending = [(0, chunks, np.arange(len(sample)))]
    while pending:
        first, last, rows = pending.pop()
        if last - first > 1 and len(rows):
            middle = (first + last) // 2
            share = (middle - first) / (last - first)
            normals[middle], cuts[middle], low = _cut(sample[rows], sample[beside[rows]], weights[rows], share)
            pending += [(first, middle, rows[low]), (middle, last, rows[~low])]
    return Partition(normals, cuts)


def _cut(
    rows: np.ndarray, beside: np.ndarray, weights: np.ndarray, share: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """The normal and offset of a plane with a `share` of the weight below it, and the rows there.

    It lies across the widest axis, which keeps boxes apart. But such a plane slices a curled manifold many times.
    There the direction that changes least between neighbours, for its spread, parts far fewer of them.
    """

    def across(normal: np.ndarray) -> tuple[float, tuple[np.ndarray, float, np.ndarray]]:
        heights = rows @ normal
        order = np.argsort(heights, kind="stable")
        total = np.cumsum(weights[order])
        cut = heights[order[np.searchsorted(total, total[-1] * share)]]
        low = heights < cut
        return int(np.sum(low[:, None] != (beside @ normal < cut))), (normal, cut, low)

    centred, identity = rows - np.average(rows, 0, weights), np.eye(rows.shape[1])
    spread = (centred.T * weights) @ centred
    parted, plane = across(identity[np.argmax(spread.diagonal())])
    links = (beside - rows[:, None]).reshape(-1, len(identity))
    if len(identity) <= 3 or not links.any():
        return plane
    from scipy.linalg import eigh

    change = links.T @ links
    fewer, slanted = across(eigh(spread, change + _SLANT_RIDGE * np.trace(change) * identity)[1][:, -1])
    return slanted if fewer < _SLANT_GAIN * parted else plane


def sample_volumes(sample: np.ndarray) -> tuple[np.ndarray, int]:
    """The volume of manifold that each row of a sample stands for, with a mean of 1, and a rough dimension."""
    return _volumes(_near(sample)[1], sample.shape[1])


def _near(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's few nearest others, nearest first, and their distances."""
    index, distances = neighbors(sample, sample, min(_NEAR + 1, len(sample)))
    order = np.argsort(distances, axis=1)[:, 1:]
    return np.take_along_axis(index, order, 1), np.maximum(np.take_along_axis(distances, order, 1), 1e-12)


def _volumes(distances: np.ndarray, columns: int) -> tuple[np.ndarray, int]:
    """The dimension is Levina and Bickel's estimate, mostly rounded down, since noise and folds inflate it."""
    growth = float(np.median(np.log(distances[:, -1:] / distances[:, :-1]).mean(1)))
    dimension = max(int(1 / max(growth, 1 / columns) + _ROUNDING_UP), 1)
    volumes = (distances[:, -1] / distances.max()) ** dimension
    return volumes / volumes.mean(), dimension


@kernel
def route(partition: Partition, rows: np.ndarray) -> np.ndarray:
    """The chunk of each row."""
    chunks = np.empty(len(rows), np.int32)
    for i in range(len(rows)):
        first, last = 0, len(partition.cuts)
        while last - first > 1:
            middle, height = (first + last) // 2, 0.0
            for a in range(partition.normals.shape[1]):
                height += rows[i, a] * partition.normals[middle, a]
            first, last = (first, middle) if height < partition.cuts[middle] else (middle, last)
        chunks[i] = first
    return chunks


def cells_of(tree: Tree) -> Cells:
    """The leaves of a tree."""
    leaves = np.flatnonzero(tree.nodes[:, 2] == 0)
    leaves = leaves[np.argsort(tree.nodes[leaves, 0])]
    starts = tree.nodes[leaves, 0].astype(np.intp)
    sizes = np.diff(starts, append=int(tree.nodes[0, 1]))
    landmarks = np.ascontiguousarray((np.add.reduceat(tree.axes, starts, axis=1) / sizes).T)
    sides = np.sort((tree.high - tree.low).T[leaves], axis=1)[:, -_CELL_SIDES:]
    return Cells(landmarks, np.linalg.norm(sides, axis=1) / 2, sizes)


def with_outposts(cells: Cells, points: np.ndarray) -> Cells:
    """The cells of some `points`, and after them an empty one at the furthest point of each that is stretched.

    A cut can leave a chunk a few rows of another sheet. They share a cell with others, far from its landmark.
    """
    stretched = np.flatnonzero(cells.radii > _STRETCHED * np.median(cells.radii))
    starts, last = (np.cumsum(cells.sizes) - cells.sizes)[stretched], cells.sizes[stretched] - 1
    rows = starts[:, None] + np.minimum(np.arange(last.max(initial=0) + 1), last[:, None])
    furthest = ((points[rows] - cells.landmarks[stretched, None]) ** 2).sum(2).argmax(1)
    outposts, none = points[rows[np.arange(len(rows)), furthest]], np.zeros_like(stretched)
    return Cells(np.vstack([cells.landmarks, outposts]), np.append(cells.radii, none), np.append(cells.sizes, none))


def cell_count(rows: float) -> int:
    """How many cells hold about this many rows."""
    return int(np.ceil(rows / (_CELL_FILL * CELL)))


def halo_size(dimension: int, rows_per_output: float) -> int:
    """How many cells round each of its own a chunk reads: enough for wide patches, and for points to move."""
    more = min(dimension, _HALO_DIMENSIONS) - 2
    rows = max(_PATCH_ROWS * _PATCH_GROWTH**more, _HALO_OUTPUTS * rows_per_output * _OUTPUT_GROWTH**more)
    return cell_count(rows + _MARGIN_ROWS)


def scouts(cells: Cells, count: int) -> np.ndarray:
    """The landmarks to search from for `count` cells each. Where those are many, next cells find nearly the same."""
    return cells.landmarks[:: max(count // _MOST_EACH, 1)]


def cells_near(own: Cells, foreign: Cells, count: int, search: Search) -> np.ndarray:
    """Which foreign cells are among the `count` nearest cells of an own one, or touch an own one.

    Counting neighbours widens a halo where rows are sparse; touching covers a sudden change of density.
    """
    landmarks = np.concatenate([own.landmarks, foreign.landmarks])
    near = np.zeros(len(landmarks), bool)
    index = neighbors(landmarks, scouts(own, count), min(count, len(landmarks)), how=search)[0]
    near[index[index >= 0]] = True
    index, distances = neighbors(own.landmarks, foreign.landmarks, min(_TOUCH_CANDIDATES, len(own.landmarks)))
    radii = own.radii[index], foreign.radii[:, None]
    return near[len(own.landmarks) :] | (distances < np.maximum(*radii) + _TOUCH_SHARE * np.minimum(*radii)).any(1)


@kernel
def bounds(points: np.ndarray) -> np.ndarray:
    """The low and the high corner of some points; of none, a box that is far from everything."""
    box = np.empty((2, points.shape[1]))
    for a in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for i in range(len(points)):
            low, high = min(low, points[i, a]), max(high, points[i, a])
        box[0, a], box[1, a] = low, high
    return box


@kernel
def box_distances(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The distance from `box` to each of `boxes`. A point is a box with one corner."""
    distances = np.empty(len(boxes))
    for i in range(len(boxes)):
        total = 0.0
        for a in range(box.shape[1]):
            total += max(max(boxes[i, 0, a] - box[-1, a], box[0, a] - boxes[i, -1, a]), 0.0) ** 2
        distances[i] = np.sqrt(total)
    return distances
