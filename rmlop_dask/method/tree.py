"""A k-d tree that kernels can search without leaving compiled code."""

from typing import NamedTuple

import numpy as np

from .jit import Special, inner, kernel, special

LEAF = 32
_SAMPLE = 15


class Tree(NamedTuple):
    """Points in tree order, so that a leaf is a run of columns and near rows are near in space.

    A row of `nodes` is (first point, past the last, left child or 0); the right child follows the left.
    """

    axes: np.ndarray  # (dimension, points)
    nodes: np.ndarray
    boxes: np.ndarray  # (nodes, 2, dimension): the low and the high corner
    in_3d: Special


class Found(NamedTuple):
    """Room for one search: the points found, their squared distances, and the nodes still to visit."""

    index: np.ndarray
    distance2: np.ndarray
    pending: np.ndarray
    pending_distance2: np.ndarray


def room(count: int) -> Found:
    """Room to search for up to `count` points."""
    size = 2 * count + 4 * LEAF
    return Found(np.zeros(size, np.uint32), np.zeros(size), np.zeros(512, np.uint32), np.zeros(512))


def build(points: np.ndarray, leaf: int = LEAF) -> tuple[Tree, np.ndarray]:
    """The tree over the rows of `points`, and the order in which it holds them."""
    axes, nodes, order = _split(np.ascontiguousarray(points, np.float64), leaf)
    return Tree(axes, nodes, _boxes(axes, nodes), special(len(axes) == 3)), order


def restore(points: np.ndarray, nodes: np.ndarray, kept: np.ndarray | None = None) -> Tree:
    """A tree from its `nodes` and its points in tree order, which may have moved a little, or be only those `kept`."""
    axes = np.ascontiguousarray(points.T)
    if kept is not None:
        nodes = nodes.copy()
        nodes[:, :2] = np.searchsorted(kept, nodes[:, :2])
    return Tree(axes, nodes, _boxes(axes, nodes), special(len(axes) == 3))


@kernel
def _split(points: np.ndarray, leaf: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    count, dimension = points.shape
    order, spare = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for i in range(count):
        order[i] = i
    nodes = np.empty((2 * count // max(leaf // 8, 1) + 3, 3), np.uint32)
    nodes[0, 0], nodes[0, 1] = 0, count
    pending, keys = np.zeros(512, np.int64), np.empty(_SAMPLE)
    waiting, used = 1, 1
    while waiting:
        waiting -= 1
        node = pending[waiting]
        start, stop = np.int64(nodes[node, 0]), np.int64(nodes[node, 1])
        size = stop - start
        nodes[node, 2] = 0
        if size <= leaf:
            continue
        run = order[start:stop]
        axis, widest = 0, -1.0
        for a in range(dimension):
            total, squares, first = 0.0, 0.0, points[run[0], a]
            for s in range(_SAMPLE):
                value = points[run[s * size // _SAMPLE], a] - first
                total += value
                squares += value * value
            if squares - total * total / _SAMPLE > widest:
                axis, widest = a, squares - total * total / _SAMPLE
        for s in range(_SAMPLE):
            keys[s] = points[run[s * size // _SAMPLE], axis]
        cut = -np.inf
        for s in range(_SAMPLE):
            below = 0
            for t in range(_SAMPLE):
                below += keys[t] < keys[s]
            cut = max(cut, keys[s] if below <= _SAMPLE // 2 else -np.inf)
        left, right = np.uint64(0), np.uint64(0)
        for i in range(size):
            row = run[i]
            low = np.uint64(points[row, axis] < cut)
            run[left], spare[right] = row, row
            left += low
            right += np.uint64(1) - low
        for j in range(right):
            run[left + j] = spare[j]
        # Ties can leave one side all but empty. Any cut is correct, since boxes come from the points.
        middle = start + min(max(np.int64(left), (size + 7) // 8), size - (size + 7) // 8)
        nodes[node, 2] = used
        nodes[used, 0], nodes[used, 1], nodes[used + 1, 0], nodes[used + 1, 1] = start, middle, middle, stop
        pending[waiting], pending[waiting + 1] = used + 1, used
        waiting, used = waiting + 2, used + 2
    axes = np.empty((dimension, count))
    for i in range(count):
        for a in range(dimension):
            axes[a, i] = points[order[i], a]
    return axes, nodes[:used].copy(), order


@kernel
def _boxes(axes: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    boxes = np.empty((len(nodes), 2, len(axes)))
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, 2]
        for a in range(len(axes)):
            if child:
                low = min(boxes[child, 0, a], boxes[child + 1, 0, a])
                high = max(boxes[child, 1, a], boxes[child + 1, 1, a])
            else:
                low, high = np.inf, -np.inf
                for i in range(nodes[node, 0], nodes[node, 1]):
                    low, high = min(low, axes[a, i]), max(high, axes[a, i])
            boxes[node, 0, a], boxes[node, 1, a] = low, high
    return boxes


@inner
def _keep_nearest(found: Found, count: int, wanted: int) -> float:
    """Cut the `count` points found down to the `wanted` nearest, and return a squared radius that holds them."""
    distances = found.distance2
    low, high, under_low, under_high = 0.0, 0.0, 0, count
    for i in range(count):
        high = max(high, distances[i])
    for attempt in range(48):
        if under_high == wanted:
            break
        share = (wanted - under_low + 0.5) / (under_high - under_low + 1) if attempt % 4 < 3 else 0.5
        guess, under = low + share * (high - low), 0
        for i in range(count):
            under += distances[i] <= guess
        if under >= wanted:
            high, under_high = guess, under
        else:
            low, under_low = guess, under
    kept, ties = np.uint64(0), wanted - under_low
    for i in range(count):
        distance2 = distances[i]
        sure = (distance2 <= low) & (under_low > 0)
        tie = (not sure) & (distance2 <= high) & (ties > 0)
        found.index[kept], distances[kept] = found.index[i], distance2
        kept += np.uint64(sure | tie)
        ties -= tie
    return high


@inner
def search(tree: Tree, point: np.ndarray, wanted: int, limit2: float, found: Found) -> int:
    """Put the `wanted` nearest points within sqrt(limit2) of `point` in `found`, unsorted, and count them."""
    axes, nodes, boxes, in_3d = tree
    dimension = 3 if len(in_3d) else len(axes)
    index, distances, pending, pending_distance2 = found
    count, waiting = 0, 1
    pending[0], pending_distance2[0] = 0, 0.0
    while waiting:
        waiting -= 1
        node = pending[waiting]
        if pending_distance2[waiting] > limit2:
            continue
        child = nodes[node, 2]
        if child:
            other = np.uint32(child + 1)
            left, right = 0.0, 0.0
            for a in range(dimension):
                gap = max(max(boxes[child, 0, a] - point[a], point[a] - boxes[child, 1, a]), 0.0)
                left += gap * gap
                gap = max(max(boxes[other, 0, a] - point[a], point[a] - boxes[other, 1, a]), 0.0)
                right += gap * gap
            swap = right < left
            pending[waiting], pending_distance2[waiting] = child if swap else other, max(left, right)
            waiting += max(left, right) <= limit2
            pending[waiting], pending_distance2[waiting] = other if swap else child, min(left, right)
            waiting += min(left, right) <= limit2
            continue
        start, stop = nodes[node, 0], nodes[node, 1]
        fresh = distances[count : count + np.int64(stop - start)]
        for a in range(dimension):
            run, here = axes[a, start:stop], point[a]
            for i in range(len(fresh)):
                fresh[i] = (run[i] - here) ** 2 + (fresh[i] if a else 0.0)
        if wanted == 1:
            nearest = index[0]
            for i in range(len(fresh)):
                nearest = np.uint32(start + i) if fresh[i] <= limit2 else nearest
                count |= fresh[i] <= limit2
                limit2 = min(limit2, fresh[i])
            index[0], distances[0] = nearest, limit2
            continue
        kept = np.uint64(count)
        for i in range(len(fresh)):
            distance2 = fresh[i]
            index[kept], distances[kept] = start + i, distance2
            kept += np.uint64(distance2 <= limit2)
        count = np.int64(kept)
        if count >= 2 * wanted + LEAF or (count >= wanted and limit2 == np.inf):
            limit2, count = _keep_nearest(found, count, wanted), wanted
    if count > wanted:
        _keep_nearest(found, count, wanted)
    return min(count, wanted)


@inner
def nearest(tree: Tree, point: np.ndarray, wanted: int, guess2: float, found: Found) -> tuple[int, float]:
    """The `wanted` nearest points: their count and squared radius. `guess2`, a likely radius, only saves time."""
    count = search(tree, point, wanted, 1.5 * guess2, found)
    if count < wanted:
        count = search(tree, point, wanted, np.inf, found)
    radius2 = 0.0
    for i in range(count):
        radius2 = max(radius2, found.distance2[i])
    return count, radius2


@kernel
def query(tree: Tree, points: np.ndarray, wanted: int, limit: float, found: Found) -> tuple[np.ndarray, np.ndarray]:
    """For each row, up to `wanted` nearest points within `limit`: their places in the tree, or -1, and distances."""
    index, distances = np.empty((len(points), wanted), np.int32), np.empty((len(points), wanted))
    for i in range(len(points)):
        count = search(tree, points[i], wanted, limit * limit, found)
        for j in range(wanted):
            index[i, j] = np.int32(found.index[j]) if j < count else np.int32(-1)
            distances[i, j] = np.sqrt(found.distance2[j]) if j < count else np.inf
    return index, distances
