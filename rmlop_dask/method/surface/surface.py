"""The denoised manifold: each trusted row moved onto it, with a frame, a spacing and an error."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.tree import Tree


class Surface(NamedTuple):
    """Points on the manifold, in the order of `tree`, whose axes are their sketches."""

    tree: Tree
    frames: np.ndarray  # (points, dimension, sketch)
    spacing: np.ndarray  # the side of the cell that each row has to itself
    variance: np.ndarray  # the expected squared distance from the true manifold, in the sketch
