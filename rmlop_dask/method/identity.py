"""A row's identity is a hash of its values, so that no result depends on the order or the repeats of rows."""

import numpy as np

from .jit import kernel

INVALID = np.uint64(2**64 - 1)
_ABREAST = 8  # rows that are hashed side by side: one alone waits at each value for the last


def row_keys(points: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A 64-bit key for each row, `INVALID` where a value is not finite, and each row's count of finite values."""
    return _keys(np.ascontiguousarray(points, np.float64), np.uint64(seed))


def distinct(keys: np.ndarray) -> np.ndarray:
    """The first row with each key, in the order of the keys."""
    order = np.argsort(keys)
    ordered = keys[order]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(keys)])
    return order if len(starts) == len(keys) else np.minimum.reduceat(order, starts)


@kernel
def _keys(points: np.ndarray, seed: np.uint64) -> tuple[np.ndarray, np.ndarray]:
    keys, finite = np.full(len(points), seed), np.zeros(len(points), np.int32)
    for first in range(0, len(points), _ABREAST):
        rows = range(np.uint64(first), np.uint64(min(first + _ABREAST, len(points))))
        for a in range(points.shape[1]):
            for i in rows:
                value = points[i, a]
                finite[i] += abs(value) < np.inf
                key = keys[i] + np.uint64(0x9E3779B97F4A7C15)
                key += np.float64(value).view(np.uint64) if value else np.uint64(0)
                key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)  # the SplitMix64 finaliser
                key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
                keys[i] = key ^ (key >> np.uint64(31))
        for i in rows:
            keys[i] = keys[i] if finite[i] == points.shape[1] else INVALID
    return keys, finite
