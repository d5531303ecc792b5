"""All attributes of a surface's rows, carried to new points on it at once."""

from collections.abc import Mapping

import numpy as np

from rmlop_dask.method.geometry.tree import Tree, query, search_buffer

from .attributes import blend
from .lift import inverse_distance_weights

_EXACT_BYTES = 4  # float64 holds whole numbers of up to this size, so they need no care to be averaged


def carry(
    attributes: Mapping[str, np.ndarray], kinds: Mapping[str, str], tree: Tree, points: np.ndarray, count: int
) -> dict[str, np.ndarray]:
    """What `blend` gives from each point's `count` nearest in `tree`, with the work that attributes share done once."""
    count = min(count, tree.size)
    index, distances = query(tree, np.ascontiguousarray(points, np.float64), count, np.inf, search_buffer(count))
    index, weights = index.astype(np.intp), inverse_distance_weights(distances)
    heaviest = index[np.arange(len(index)), weights.argmax(1)]

    def carried(values: np.ndarray, kind: str) -> np.ndarray:
        if kind == "label":
            return values.take(heaviest, axis=0)
        if kind == "measurement" and values.ndim == 1 and values.dtype.kind in "iu" and values.itemsize <= _EXACT_BYTES:
            return np.rint(np.einsum("ik,ik->i", weights, values.take(index))).astype(values.dtype)
        return blend(values, kind, index, weights)

    return {name: carried(attributes[name], kind) for name, kind in kinds.items()}
