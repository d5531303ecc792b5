"""Which strays of a cloud in R³ lie above its surface."""

import numpy as np

from .neighbors import neighbors

_AROUND = 16  # rows that give the height of the surface at a place, seen from above
_FLOOR = 0.25  # the surface is this quantile of their heights: low, so that it is the ground and not a crown over it


def is_above(strays: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each stray's third coordinate is above the surface that the `others` have there."""
    if not len(others):
        return np.zeros(len(strays), bool)
    level = np.array([1.0, 1.0, 0.0])
    index = neighbors(others * level, strays * level, min(_AROUND, len(others)))[0]
    return strays[:, 2] > np.quantile(others[index, 2], _FLOOR, axis=1)
