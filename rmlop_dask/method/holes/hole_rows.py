"""The final rows of a hole's points: the repair term's minimiser, with the lifted ring as its data."""

import numpy as np

from rmlop_dask.method.geometry.laplacian import stencil_size, stencils
from rmlop_dask.method.geometry.neighbors import closest
from rmlop_dask.method.placing.lift import nearness_weights
from rmlop_dask.method.placing.sampling import thin

from .fairing import excess, smoothest

_MOST_SHORE = 128
_MOST_READ = 4000  # about so many neighbours measure how rough a shore is


def solve_hole_rows(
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
    solved = smoothest(points, rows, support, dimension, spacing, flat)
    if dimension == 1 and not flat and excess(points, solved, support, spacing) > 0.25:
        # Carrying a tight bend across would stretch the arc far beyond the cubic that its points were counted for.
        solved = smoothest(points, rows, support, dimension, spacing, flat, final=False)
    if not flat and excess(points, solved, support, spacing) > (0.5 if dimension > 1 else 1):
        # The solve is not to be trusted: the points stay, and a membrane gives the rest of their rows.
        solved = smoothest(points, rows, support, dimension, spacing, True)
        solved[support < 1, : points.shape[1]] = points[support < 1]
    backed = np.flatnonzero(support == 1)
    depth, ring = closest(points[backed], points)[1] / spacing, float(np.median(variance[backed]))
    # The ring's own error is averaged, and grows slowly. Detail that no quadric foresees in the ring grows fast.
    shore = backed[closest(points[support < 1], points[backed])[1] < 2 * spacing]
    shore = shore[:: 1 + len(shore) * stencil_size(dimension) // _MOST_READ]
    local = stencils(points, shore, dimension, spacing, surplus=True)
    surplus2, bend2 = (np.sum(local.apply(w, points) ** 2) for w in (local.surplus, local.laplace))
    # Noise leaves some surplus, and so does plain curvature, which the fit's ridge shrinks.
    detail = np.sqrt(max((surplus2 - 0.002 * bend2) / max(len(shore), 1) - 0.06 * ring, 0.0))
    return solved, ring * (1 + 0.1 * depth**2) + 0.11 * detail * spacing * depth**2.6


def shore_weights(
    points: np.ndarray, backed: np.ndarray, filled: np.ndarray, dimension: int, spacing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of `backed` all round the `filled` ones, and each filled row's positive weights on them.

    They are Poisson's kernel, which carries a linear trend across a round hole.
    """
    distances = closest(points[filled], points[backed])[1]
    shore, apart = backed[distances <= distances.min() + spacing], spacing
    while len(shore) > _MOST_SHORE:
        apart *= 1.3
        shore = shore[thin(points[shore], apart)]
    return shore, *nearness_weights(points[shore], points[filled], len(shore), dimension)
