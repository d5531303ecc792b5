"""A k-d tree with up to eight children a node, which kernels search a vector at a time."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import Special, inner, kernel, special
from rmlop_dask.method.compiled.simd import LANES, sieve

LEAF = 48
TILE = 64
"""Rows become columns so many at a time, to stay in the cache."""
_SAMPLE = 15
_PENDING = 1024


class Tree(NamedTuple):
    """Points in tree order, so that a node is a run of columns and near rows are near in space.

    A row of `nodes` is (first point, past the last, first child, past the last); a leaf's last two are 0.
    The other arrays end in `LANES` columns of padding.
    """

    axes: np.ndarray  # (dimension, points)
    rest: np.ndarray  # further coordinates in the same form, which play no part in a search
    nodes: np.ndarray
    low: np.ndarray  # (dimension, nodes): the corners of each node's box
    high: np.ndarray
    in_3d: Special

    @property
    def size(self) -> int:
        """How many points it holds."""
        return self.axes.shape[1] - LANES


class Found(NamedTuple):
    """Room for one search: the points found, their squared distances, and the nodes still to visit."""

    index: np.ndarray  # type: ignore[assignment]
    distance2: np.ndarray
    pending: np.ndarray
    pending_distance2: np.ndarray


def search_buffer(count: int) -> Found:
    """Room to search for up to `count` points."""
    size = 2 * count + 4 * LEAF
    return Found(np.zeros(size, np.uint32), np.zeros(size), np.zeros(_PENDING, np.uint32), np.zeros(_PENDING))


def build(
    rows: np.ndarray, dimension: int | None = None, leaf: int = LEAF, small: int = LEAF // 2
) -> tuple[Tree, np.ndarray]:
    """The tree over the first `dimension` columns of `rows`, or all, and the order in which it holds the rows.

    No leaf has more than `leaf` points, and no run of `small` or fewer is split.
    """
    rows, dimension = np.ascontiguousarray(rows, np.float64), dimension or rows.shape[1]
    nodes, order = _split(rows, dimension, leaf, small)
    axes, rest = (np.empty((count, len(rows) + LANES)) for count in (dimension, rows.shape[1] - dimension))
    _transpose(rows, order, axes, rest)
    return restore(axes, nodes, rest), order


def restore(axes: np.ndarray, nodes: np.ndarray, rest: np.ndarray) -> Tree:
    """A tree from its `nodes` and its points, which may have moved a little since it was built."""
    return assemble(axes, nodes, *_boxes(axes, nodes), rest)


def assemble(axes: np.ndarray, nodes: np.ndarray, low: np.ndarray, high: np.ndarray, rest: np.ndarray | None) -> Tree:
    """A tree from its arrays."""
    return Tree(axes, axes[:0] if rest is None else rest, nodes, low, high, special(len(axes) == 3))


def prune(tree: Tree, kept: np.ndarray) -> Tree:
    """The tree of only the points at the rising places `kept`."""
    nodes, padded = tree.nodes.copy(), np.append(kept, np.arange(tree.size, tree.size + LANES))
    nodes[:, :2] = np.searchsorted(kept, nodes[:, :2])
    return restore(tree.axes.take(padded, axis=1), nodes, tree.rest.take(padded, axis=1))


def points_at(tree: Tree, places: np.ndarray) -> np.ndarray:
    """Some of the points as rows, without their `rest`."""
    return np.ascontiguousarray(np.moveaxis(tree.axes.take(places, axis=1), 0, -1))


@inner
def coordinate(tree: Tree, place: int, a: int) -> float:
    """Coordinate `a` of the point at `place`, counting on from the axes into the rest."""
    dimension = 3 if len(tree.in_3d) else len(tree.axes)
    return tree.axes[a, place] if a < dimension else tree.rest[np.uint64(a - dimension), place]


@inner
def read(tree: Tree, place: int, point: np.ndarray) -> None:
    """Fill `point` with the first coordinates of the point at `place`."""
    for a in range(len(point)):
        point[a] = coordinate(tree, place, a)


@kernel
def _transpose(rows: np.ndarray, order: np.ndarray, axes: np.ndarray, rest: np.ndarray) -> None:
    for first in range(0, len(order) + LANES, TILE):
        for a in range(rows.shape[1]):
            values = axes[a] if a < len(axes) else rest[a - len(axes)]
            for i in range(np.uint64(first), np.uint64(min(first + TILE, len(values)))):
                values[i] = rows[order[i], a] if i < len(order) else 0.0


@inner
def _halve(points: np.ndarray, dimension: int, run: np.ndarray, spare: np.ndarray, keys: np.ndarray) -> int:
    """Order a run of rows about a rough median of its widest axis, and return the length of its first part."""
    size, axis, widest = len(run), 0, -1.0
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
    return min(max(int(np.int64(left)), (size + 7) // 8), size - (size + 7) // 8)


@kernel
def _split(points: np.ndarray, dimension: int, leaf: int, small: int) -> tuple[np.ndarray, np.ndarray]:
    count = len(points)
    order, spare = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for i in range(count):
        order[i] = i
    nodes = np.empty((2 * count // max(small // 8, 1) + 3, 4), np.uint32)
    nodes[0, 0], nodes[0, 1] = 0, count
    pending, edges, keys = np.zeros(_PENDING, np.int64), np.empty(LANES + 1, np.int64), np.empty(_SAMPLE)
    waiting, used = 1, 1
    while waiting:
        waiting -= 1
        node = pending[waiting]
        edges[0], edges[1], nodes[node, 2], nodes[node, 3] = nodes[node, 0], nodes[node, 1], 0, 0
        if edges[1] - edges[0] <= leaf:
            continue
        parts = 1
        while parts < LANES:
            largest = 0
            for k in range(parts):
                largest = k if edges[k + 1] - edges[k] > edges[largest + 1] - edges[largest] else largest
            if edges[largest + 1] - edges[largest] <= small:
                break
            for k in range(parts, largest, -1):
                edges[k + 1] = edges[k]
            edges[largest + 1] = edges[largest] + _halve(
                points, dimension, order[edges[largest] : edges[largest + 2]], spare, keys
            )
            parts += 1
        nodes[node, 2], nodes[node, 3] = used, used + parts
        for k in range(parts):
            nodes[used + k, 0], nodes[used + k, 1], pending[waiting + k] = edges[k], edges[k + 1], used + parts - 1 - k
        waiting, used = waiting + parts, used + parts
    return nodes[:used].copy(), order


@kernel
def _boxes(axes: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lows, highs = np.zeros((len(axes), len(nodes) + LANES)), np.zeros((len(axes), len(nodes) + LANES))
    for node in range(len(nodes) - 1, -1, -1):
        for a in range(len(axes)):
            low, high = np.inf, -np.inf
            for child in range(nodes[node, 2], nodes[node, 3]):
                low, high = min(low, lows[a, child]), max(high, highs[a, child])
            if not nodes[node, 2]:
                for i in range(nodes[node, 0], nodes[node, 1]):
                    low, high = min(low, axes[a, i]), max(high, axes[a, i])
            lows[a, node], highs[a, node] = low, high
    return lows, highs


@inner
def _keep_nearest(found: Found, count: int, wanted: int) -> float:
    """Cut the `count` points found down to the `wanted` nearest, and return a squared radius that holds them."""
    distances = found.distance2
    low, high, under_low, under_high = -1e-300, 0.0, 0, count
    for i in range(count):
        high = max(high, distances[i])
    attempt = 0
    while under_high > wanted:
        share = (wanted - under_low + 0.5) / (under_high - under_low + 1)
        guess, under, attempt = low + share * (high - low), 0, attempt + 1
        if attempt % 4 == 0:  # interpolation can stall, and a value in between cannot
            guess = high
            for i in range(count):
                guess = distances[i] if low < distances[i] < high else guess
            if guess == high:
                break
        for i in range(count):
            under += distances[i] <= guess
        if under >= wanted:
            high, under_high = guess, under
        else:
            low, under_low = guess, under
    kept, ties = np.uint64(0), wanted - under_low
    for i in range(count):
        distance2 = distances[i]
        sure = distance2 <= low
        tie = (not sure) & (distance2 <= high) & (ties > 0)
        found.index[kept], distances[kept] = found.index[i], distance2
        kept += np.uint64(sure | tie)
        ties -= tie
    return high


@inner
def _bring_nearest(index: np.ndarray, distances: np.ndarray, first: int, stop: int, to: int) -> float:
    """Swap the nearest entry from `first` to before `stop` into the place `to`, and return its squared distance."""
    best, least, place = np.uint64(first), np.inf, np.uint64(to)
    for i in range(np.uint64(first), np.uint64(stop)):
        best = np.uint64(i) if distances[i] < least else best
        least = min(least, distances[i])
    index[best], index[place] = index[place], index[best]
    distances[best], distances[place] = distances[place], least
    return least


@inner
def search(tree: Tree, point: np.ndarray, wanted: int, limit2: float, found: Found) -> int:
    """Put the `wanted` nearest points within sqrt(limit2) of `point` in `found`, unsorted, and count them."""
    axes, _, nodes, low, high, in_3d = tree
    dimension = 3 if len(in_3d) else len(axes)
    index, distances, pending, pending_distance2 = found
    count, waiting, careful = 0, 1, limit2 == np.inf  # with no bound, the nearest boxes must come first
    pending[0], pending_distance2[0] = 0, 0.0
    while waiting:
        waiting -= 1
        if pending_distance2[np.uint64(waiting)] > limit2:
            continue
        node = pending[np.uint64(waiting)]
        if nodes[node, 2]:
            before, out = waiting, (pending, pending_distance2)
            waiting = sieve(low, high, nodes[node, 2], nodes[node, 3], point, dimension, limit2, out, waiting)
            if careful and waiting > before:
                _bring_nearest(pending, pending_distance2, before, waiting, waiting - 1)
            continue
        count = sieve(axes, axes, nodes[node, 0], nodes[node, 1], point, dimension, limit2, (index, distances), count)
        if wanted == 1 and count:
            limit2, count = _bring_nearest(index, distances, 0 * count, count, 0 * count), 1
        elif count >= 2 * wanted + LEAF or (count >= wanted and limit2 == np.inf):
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
