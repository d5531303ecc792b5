"""The two or three axes on which a picture shows a cloud."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common.columns import look_up


class Axes(NamedTuple):
    """An origin, the axes as rows, their names, and the elevation and azimuth that show them well."""

    origin: np.ndarray
    basis: np.ndarray
    labels: list[str]
    angles: tuple[float, float]

    def place(self, points: np.ndarray) -> np.ndarray:
        """Rows of all coordinates, on these axes."""
        return (points - self.origin) @ self.basis.T


def choose_axes(points: np.ndarray, names: tuple[str, ...], axes: Any, local: bool) -> Axes:
    """The axes that the option `axes` asks for. `local` says that the points are the surroundings of one hole."""
    if isinstance(axes, Axes):
        return axes
    columns = len(names)
    if axes is None:
        axes = "principal" if local or columns > 3 else range(columns)
    if isinstance(axes, str):
        if axes != "principal":
            raise InputError(f'axes must be "principal", or two or three columns or vectors, not {axes!r}')
        some = np.random.default_rng(0).permutation(points)[:1000]
        basis = np.linalg.svd(some - some.mean(0), full_matrices=False)[2][:3]
        basis = np.vstack([basis, np.zeros((min(columns, 3) - len(basis), columns))])
        basis *= np.sign(np.take_along_axis(basis, np.abs(basis).argmax(1)[:, None], 1))
        name, angles = ("local", (72, -45)) if local else ("PC", (55, -45))
        return Axes(some.mean(0), basis, [f"{name} {k + 1}" for k in range(len(basis))], angles)
    if not isinstance(axes, Sequence | np.ndarray) or len(axes) not in (2, 3):
        raise InputError(f"axes must be two or three columns or vectors, not {axes!r}")
    if all(isinstance(axis, str | Integral) for axis in axes):
        labels = [look_up(axis, names, "columns") for axis in axes]
        return Axes(np.zeros(columns), 1.0 * (np.array(labels)[:, None] == np.array(names)), labels, (35, -30))
    if any(np.shape(axis) != (columns,) for axis in axes):
        raise InputError(f"each vector in axes must have {columns} coordinates")
    return Axes(np.zeros(columns), np.array(axes, float), [f"axis {k + 1}" for k in range(len(axes))], (35, -30))
