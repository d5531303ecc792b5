"""The denoised cloud: each row with what its own surroundings say of it."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.tree import Tree, prune


class Surface(NamedTuple):
    """Rows in the order of `tree`, whose axes are their sketches. Those on a manifold have been moved onto it."""

    tree: Tree
    frames: np.ndarray  # (points, the cloud's highest dimension, sketch); zero beyond the point's own dimension
    spacing: np.ndarray  # the side of the cell that each row has to itself
    variance: np.ndarray  # the expected squared distance from the true manifold, in the sketch
    dimension: np.ndarray  # int8; 0 for a row on no manifold, which is where it was
    noise: np.ndarray  # in one direction


def only(surface: Surface, kept: np.ndarray) -> Surface:
    """The points at the rising places `kept`."""
    if len(kept) == surface.tree.size:
        return surface
    return Surface(prune(surface.tree, kept), *(values.take(kept, axis=0) for values in surface[1:]))


def without(surface: Surface, source: np.ndarray, lost: np.ndarray) -> tuple[Surface, np.ndarray]:
    """The surface, and the row behind each of its points, less the points at the places `lost`."""
    kept = np.delete(np.arange(len(source)), lost)
    return only(surface, kept), source[kept]
