"""Overlapping neighbourhoods that cover some rows. In many columns a matrix product finds them faster than a tree."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel

_COVERED = 0.5  # a row needs no group of its own once its weights in others add up to this
_MOST_OVERLAP = 3.5  # groups that a row is in, on average: time grows with it, and error hardly falls
_BATCH = 96  # searches that share one product


class Groups(NamedTuple):
    """Group g is `members[starts[g] : starts[g + 1]]`. A member's weight falls from 1 at the centre to the rim."""

    members: np.ndarray
    weights: np.ndarray
    starts: np.ndarray


def nearest_rows(rows: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """The `count` nearest rows to each query, nearest first. Both are centred, since the search is in float32."""
    rows, queries = np.ascontiguousarray(rows, np.float32), np.ascontiguousarray(queries, np.float32)
    halves = np.einsum("ix,ix->i", rows, rows) / 2
    parts = [least(halves - queries[i : i + _BATCH] @ rows.T, count) for i in range(0, len(queries), _BATCH)]
    return np.concatenate(parts) if parts else np.zeros((0, count), np.int32)


def least(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` least float32 values in each row, least first; of equal ones, the first."""
    limits = np.partition(values, count - 1)[:, count - 1].copy()
    return np.sort(_up_to(values, limits, count)).astype(np.int32)


def cover(rows: np.ndarray, size: int) -> Groups:
    """Balls of `size` rows, each round the first row that earlier balls leave uncovered.

    Rows that are nobody's neighbours would each need a ball. Past a budget they join the ball nearest to them.
    """
    count = len(rows)
    if size >= count:
        return Groups(np.arange(count, dtype=np.int32), np.ones(count, np.float32), np.array([0, count]))
    falling = np.linspace(1, 1 / size, size, dtype=np.float32)
    halves, covered = np.einsum("ix,ix->i", rows, rows) / 2, np.zeros(count, np.float32)
    budget, batch = int(_MOST_OVERLAP * count / size) + 1, int(np.clip(count // size // 2, 1, _BATCH))
    found: list[np.ndarray] = []
    while budget > 0 and len(centres := np.flatnonzero(covered < _COVERED)[: min(batch, budget)]):
        found.append(_claim(rows[centres] @ rows.T, halves, centres, falling, covered))
        budget -= len(found[-1])
    balls, strays = np.concatenate(found), np.flatnonzero(covered == 0).astype(np.int32)
    homes = nearest_rows(rows[balls[:, 0]], rows[strays], 1)[:, 0]
    group = np.append(np.repeat(np.arange(len(balls)), size), homes)
    order = np.argsort(group, kind="stable")
    weights = np.append(np.tile(falling, len(balls)), np.full(len(strays), falling[-1]))
    return Groups(np.append(balls, strays)[order], weights[order], np.append(0, np.cumsum(np.bincount(group))))


@inner
def _sink(values: np.ndarray, heap: np.ndarray, size: int, place: int, entry: int) -> None:
    """Put `entry` at `place` or below it, in a heap with the greatest value on top."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and values[heap[child + 1]] > values[heap[child]]:
            child += 1
        if values[heap[child]] <= values[entry]:
            break
        heap[place], place = heap[child], child
    heap[place] = entry


@inner
def _select(values: np.ndarray, heap: np.ndarray) -> None:
    """Fill `heap` with the places of the least values, least first."""
    size = len(heap)
    for place in range(size - 1, -1, -1):
        _sink(values, heap, size, place, place)
    worst = values[heap[0]]
    for first in range(size, len(values), 64):
        run, better = values[first : first + 64], 0
        for i in range(len(run)):  # in vectors: most runs hold nothing better
            better += run[i] < worst
        for i in range(len(run) if better else 0):
            if run[i] < worst:
                _sink(values, heap, size, 0, first + i)
                worst = values[heap[0]]
    for last in range(size - 1, 0, -1):
        entry, heap[last] = heap[last], heap[0]
        _sink(values, heap, last, 0, entry)


@kernel
def _up_to(values: np.ndarray, limits: np.ndarray, count: int) -> np.ndarray:
    """In each row, `count` values up to its limit: each in a word that sorts as it does, and ends in its place."""
    words = np.empty((len(values), count + 1), np.int64)
    for i in range(len(values)):
        row, bits, found = values[i], values[i].view(np.int32), 0
        for j in range(len(row)):  # without a branch: the next word is overwritten until one belongs
            words[i, found] = j
            found += row[j] < limits[i]
        j = 0
        while found < count and j < len(row):
            words[i, found] = j
            found, j = found + (row[j] == limits[i]), j + 1
        for n in range(count):
            place = words[i, n] if n < found else n  # only a NaN leaves too few
            words[i, n] = (np.int64(bits[place] ^ ((bits[place] >> 31) & 0x7FFFFFFF)) << 32) | place
    return words[:, :count]


@kernel
def _claim(
    products: np.ndarray, halves: np.ndarray, centres: np.ndarray, falling: np.ndarray, covered: np.ndarray
) -> np.ndarray:
    """The balls of those centres that are still uncovered when their turn comes."""
    balls, made = np.empty((len(centres), len(falling)), np.int32), 0
    for i, centre in enumerate(centres):
        if covered[centre] < _COVERED:
            distances = products[i]
            for j in range(len(distances)):
                distances[j] = halves[j] - distances[j]
            distances[centre] = -np.inf
            _select(distances, balls[made])
            for j in range(len(falling)):
                covered[balls[made, j]] += falling[j]
            made += 1
    return balls[:made]
