"""The final rows of a hole's points: the repair term's minimiser, with the lifted ring as its data."""

import numpy as np

from .fairing import smoothest
from .neighbors import closest
from . import T


def mend(
    points: np.ndarray,
    rows: np.ndarray,
    support: np.ndarray,
    variance: np.ndarray,
    *,
    dimension: int,
    spacing: float,
    flat: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The full rows at `points`, and the expected squared error of each, which grows into the hole."""
    mended = smoothest(points, rows, support, dimension, spacing, flat)
    backed = np.flatnonzero(support == 1)
    nearest, depth = closest(points[backed], points)
    return mended, variance[backed[nearest]] * (1 + (depth / spacing) ** 2)
