"""A mesh as a picture shows it: on the scene's axes, and coarsened until a browser can turn it."""

from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.engine.queries.probing import Keep
from rmlop_dask.io.scans.mesh_writers import Mesh, row_reader

from .axes import Axes

_MOST_FACES = 250_000  # more show finer detail, cost 25 bytes each, and turn more slowly
_FINEST = 2.0**-8  # cell, in spacings: it merges nothing that could be told apart
_MIXING = np.array(
    [0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64
)  # a cell's key, from its place


class Skin(NamedTuple):
    """Triangles, whether each fills a hole, and whether they are fewer than the mesh has."""

    points: np.ndarray
    faces: np.ndarray
    fill: np.ndarray
    coarsened: bool
    side: float  # of a typical triangle


def make_skin(mesh: Mesh, hole: Any, spacing: float, axes: Axes, keep: Keep | None = None) -> Skin:
    """One pass over the faces. Whenever too many are held, the points in each cell of a coarser grid become one."""
    points_at, hole_at, cell = row_reader(mesh.points), row_reader(hole), _FINEST * spacing
    corners, fill = np.empty((0, 3, len(axes.basis))), np.empty(0, bool)
    for faces in mesh.blocks():
        faces = faces if keep is None else faces[keep(points_at(faces[:, 0]))]
        more = np.stack([axes.place(points_at(rows)) for rows in faces.T], axis=1)
        apart = _spanning(more, cell)
        corners, fill = np.concatenate([corners, more[apart]]), np.append(fill, hole_at(faces[apart, 0]) >= 0)
        while len(corners) > _MOST_FACES:
            apart = _spanning(corners, cell := 2 * max(cell, spacing))
            corners, fill = corners[apart], fill[apart]
    _, which, counts = np.unique(_keys(corners, cell).ravel(), return_inverse=True, return_counts=True)
    sums = [np.bincount(which, values.ravel(), len(counts)) for values in np.moveaxis(corners, 2, 0)]
    return Skin(np.column_stack(sums) / counts[:, None], which.reshape(-1, 3), fill, cell > spacing, max(cell, spacing))


def _keys(corners: np.ndarray, cell: float) -> np.ndarray:
    return np.floor(corners / cell).astype(np.int64).view(np.uint64) @ _MIXING[: corners.shape[2]]


def _spanning(corners: np.ndarray, cell: float) -> np.ndarray:
    """The faces whose corners lie in three cells."""
    a, b, c = _keys(corners, cell).T
    return np.flatnonzero((a != b) & (b != c) & (c != a))
