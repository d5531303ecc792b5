"""The final rows of a hole's points: the repair term's minimiser, with the lifted ring as its data."""

import numpy as np

from .fairing import smoothest
from .laplacian import stencils
from .neighbors import closest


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
    depth, ring = closest(points[backed], points)[1] / spacing, float(np.median(variance[backed]))
    # The ring's own error is averaged, and grows slowly. Detail that no quadric foresees in the ring grows fast.
    shore = backed[closest(points[support < 1], points[backed])[1] < 2 * spacing]
    local = stencils(points, shore, dimension, spacing)
    surplus2 = np.sum((local.matrix(local.surplus, len(points)) @ points) ** 2) / max(len(shore), 1)
    detail = np.sqrt(max(surplus2 - 0.06 * ring, 0.0))
    growth = 1 + 0.2 * depth ** (2 if dimension == 1 else 1)
    return mended, ring * growth + 0.11 * detail * spacing * depth**2.6
