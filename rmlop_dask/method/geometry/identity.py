"""A row's identity is a hash of its values, so that no result depends on the order or the repeats of rows."""

import numpy as np

from rmlop_dask.method.compiled.jit import kernel

INVALID = np.uint64(2**64 - 1)
_INFINITE = np.float64(np.inf).view(np.uint64) << np.uint64(1)
_ABREAST = 32  # rows that are hashed side by side, in vectors: one alone waits at each value for the last


def row_keys(points: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A 64-bit key for each row, `INVALID` where a value is not finite, and each row's count of finite values."""
    return _keys(np.ascontiguousarray(points, np.float64).view(np.uint64), np.uint64(seed))


def distinct(keys: np.ndarray) -> np.ndarray:
    """The first row with each key, in the order of the keys."""
    order = np.argsort(keys)
    ordered = keys[order]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(keys)])
    return order if len(starts) == len(keys) else np.minimum.reduceat(order, starts)


@kernel
def _keys(bits: np.ndarray, seed: np.uint64) -> tuple[np.ndarray, np.ndarray]:
    keys, finite = np.empty(len(bits), np.uint64), np.empty(len(bits), np.int32)
    values, hashes, counts = np.zeros(_ABREAST, np.uint64), np.empty(_ABREAST, np.uint64), np.empty(_ABREAST, np.int64)
    for first in range(0, len(bits), _ABREAST):
        rows = min(_ABREAST, len(bits) - first)
        for i in range(_ABREAST):
            hashes[i], counts[i] = seed, 0
        for a in range(bits.shape[1]):
            for i in range(rows):
                values[i] = bits[np.uint64(first + i), a]
            for i in range(_ABREAST):
                size = values[i] << np.uint64(1)  # without the sign, so that -0 is 0
                counts[i] += size < _INFINITE
                key = hashes[i] + np.uint64(0x9E3779B97F4A7C15) + (values[i] if size else size)
                key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)  # the SplitMix64 finaliser
                key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
                hashes[i] = key ^ (key >> np.uint64(31))
        for i in range(rows):
            keys[first + i], finite[first + i] = hashes[i] if counts[i] == bits.shape[1] else INVALID, counts[i]
    return keys, finite
