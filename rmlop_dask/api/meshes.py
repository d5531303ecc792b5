"""A run that also stores faces or normals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rmlop_dask.engine.queries.meshing import Wanted
from rmlop_dask.errors import InputError
from rmlop_dask.io.outputs.outputs import Output
from rmlop_dask.params import Settings
from rmlop_dask.results.mesh import check_wanted


@dataclass(frozen=True)
class MeshSettings(Settings):
    """The settings of a run, and what it adds to its points. Neither addition changes them.

    Attributes:
        mesh: Store `Result.faces()` with the output.
        normals: Store `Result.normals()` with the output.
    """

    mesh: bool = False
    normals: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("mesh", "normals"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}")
            object.__setattr__(self, name, bool(value))


def wanted_of(verb: str, settings: Any, columns: int, output: Output | None) -> Wanted:
    """What a run must add, checked before any work."""
    return check_wanted(Wanted(settings.mesh, settings.normals), verb in ("repair", "denoise"), columns, output)
