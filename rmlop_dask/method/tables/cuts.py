"""Cutting a table into chunks of like rows, and of equal size."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.partition import Partition, route
from rmlop_dask.method.geometry.sketch import Sketch

from .check import principal_axes

_AXES = 24  # principal coordinates that the cuts see: more cut wide tables a little better, and cost each row more


class Cuts(NamedTuple):
    """Planes between chunks, in a few principal coordinates."""

    sketch: Sketch
    partition: Partition

    def chunks_of(self, rows: np.ndarray) -> np.ndarray:
        """Each row's chunk, whatever rows are beside it."""
        return route(self.partition, self.sketch.project(rows))


def fit_cuts(sample: np.ndarray, chunks: int, rng: np.random.Generator) -> Cuts:
    """Halve a sample of centred rows again and again, across its principal axis."""
    axes = principal_axes(sample, _AXES, rng)[1]
    sketch = Sketch(np.zeros(sample.shape[1]), 1.0, axes, len(axes), True)
    normals, cuts = np.zeros((chunks, len(axes))), np.zeros(chunks)
    pending = [(0, chunks, sketch.project(sample))]
    while pending:
        first, last, places = pending.pop()
        if last - first > 1 and len(places):
            middle, centred = (first + last) // 2, places - places.mean(0)
            normals[middle] = np.linalg.eigh(centred.T @ centred)[1][:, -1]
            heights = places @ normals[middle]
            cuts[middle] = np.quantile(heights, (middle - first) / (last - first))
            low = heights < cuts[middle]
            pending += [(first, middle, places[low]), (middle, last, places[~low])]
    return Cuts(sketch, Partition(normals, cuts))
