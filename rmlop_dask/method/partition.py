"""Cutting space into chunks, and chunks into cells whose landmarks decide the halos."""

from typing import NamedTuple

import numpy as np

from .jit import kernel
from .neighbors import Search, neighbors
from .tree import Tree

CELL = 64
"""A cell holds at most this many rows, and has one landmark."""

_NEAR = 12
_HEAVIEST = 20  # or else a few outliers, which stand for much empty space, would take half of the chunks


class Partition(NamedTuple):
    """Cuts between chunks: entry k parts the chunks before k from those from k on, within one half of a half."""

    axes: np.ndarray
    cuts: np.ndarray


class Cells(NamedTuple):
    """The cells of a chunk, each a run of its rows."""

    landmarks: np.ndarray
    radii: np.ndarray
    sizes: np.ndarray


def fit_partition(sample: np.ndarray, chunks: int) -> Partition:
    """Halve the sample along its widest axis, again and again, into `chunks` parts of one weight."""
    axes, cuts = np.zeros(chunks, np.int64), np.zeros(chunks)
    pending = [(0, chunks, sample, _weights(sample))] if chunks > 1 else []
    while pending:
        first, last, rows, weights = pending.pop()
        if last - first > 1 and len(rows):
            middle = (first + last) // 2
            axes[middle] = axis = np.argmax(weights @ (rows - np.average(rows, 0, weights)) ** 2)
            order = np.argsort(rows[:, axis], kind="stable")
            total = np.cumsum(weights[order])
            cuts[middle] = rows[order[np.searchsorted(total, total[-1] * (middle - first) / (last - first))], axis]
            low = rows[:, axis] < cuts[middle]
            pending += [(first, middle, rows[low], weights[low]), (middle, last, rows[~low], weights[~low])]
    return Partition(axes, cuts)


def sample_volumes(sample: np.ndarray) -> tuple[np.ndarray, int]:
    """The volume of manifold that each row of a sample stands for, with a mean of 1, and a rough dimension.

    The dimension is Levina and Bickel's estimate from the distances to a few neighbours.
    """
    distances = np.sort(neighbors(sample, sample, min(_NEAR + 1, len(sample)))[1], axis=1)[:, 1:]
    distances = np.maximum(distances, 1e-12)
    growth = float(np.median(np.log(distances[:, -1:] / distances[:, :-1]).mean(1)))
    dimension = max(round(1 / max(growth, 1 / sample.shape[1])), 1)
    volumes = (distances[:, -1] / distances.max()) ** dimension
    return volumes / volumes.mean(), dimension


def _weights(sample: np.ndarray) -> np.ndarray:
    """A row's share of the input or of the even output, whichever is more: so no chunk has much of either."""
    return np.clip(sample_volumes(sample)[0], 1, _HEAVIEST)


@kernel
def route(partition: Partition, rows: np.ndarray) -> np.ndarray:
    """The chunk of each row."""
    chunks = np.empty(len(rows), np.int32)
    for i in range(len(rows)):
        first, last = 0, len(partition.cuts)
        while last - first > 1:
            middle = (first + last) // 2
            low = rows[i, partition.axes[middle]] < partition.cuts[middle]
            first, last = (first, middle) if low else (middle, last)
        chunks[i] = first
    return chunks


def cells_of(tree: Tree) -> Cells:
    """The leaves of a tree."""
    leaves = np.flatnonzero(tree.nodes[:, 2] == 0)
    leaves = leaves[np.argsort(tree.nodes[leaves, 0])]
    starts = tree.nodes[leaves, 0].astype(np.intp)
    sizes = np.diff(starts, append=int(tree.nodes[0, 1]))
    landmarks = np.ascontiguousarray((np.add.reduceat(tree.axes, starts, axis=1) / sizes).T)
    sides = np.sort((tree.high - tree.low).T[leaves], axis=1)[:, -3:]
    return Cells(landmarks, np.linalg.norm(sides, axis=1) / 2, sizes)


def cell_count(rows: float) -> int:
    """How many cells hold about this many rows."""
    return int(np.ceil(rows / (0.7 * CELL)))


def cells_near(own: Cells, foreign: Cells, count: int, search: Search) -> np.ndarray:
    """Which foreign cells are among the `count` nearest cells of an own one, or touch an own one.

    Counting neighbours widens a halo where rows are sparse; touching covers a sudden change of density.
    """
    landmarks = np.concatenate([own.landmarks, foreign.landmarks])
    near = np.zeros(len(landmarks), bool)
    index = neighbors(landmarks, own.landmarks, min(count, len(landmarks)), how=search)[0]
    near[index[index >= 0]] = True
    index, distances = neighbors(own.landmarks, foreign.landmarks, min(3, len(own.landmarks)))
    return near[len(own.landmarks) :] | (distances < own.radii[index] + foreign.radii[:, None]).any(1)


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
