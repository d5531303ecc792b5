"""The faces and normals of a result that was made without them."""

import weakref
from typing import Any

import dask
import numpy as np

from rmlop_dask.engine.queries.meshing import Sample, Wanted, add_mesh
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.engine.workspace import passing_scratch, tidy
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.outputs.outputs import Output
from rmlop_dask.io.outputs.store import OutputArrays, ZarrArrays, open_arrays
from rmlop_dask.io.outputs.tile_folder import TileFolder


def viewpoint(toward: Any, columns: int) -> tuple[float, ...] | None:
    """`toward`, checked."""
    if toward is None:
        return None
    try:
        point = np.asarray(toward, float)
    except (TypeError, ValueError):
        point = np.empty(0)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise InputError(f"toward must be a point of three coordinates, not {toward!r}")
    if columns != 3:
        raise InputError(f"toward needs a surface in R^3, and these points have {columns} coordinates")
    return tuple(point.tolist())


def check_wanted(wanted: Wanted, is_sample: bool, columns: int, output: Output | None) -> Wanted:
    """What goes to an output, if that can hold it. A sample's faces go to a mesh format unasked."""
    if any(wanted) and not is_sample:
        raise InputError("a mesh and normals need an even sample, and these are the input's rows: use repair")
    if wanted.normals and columns != 3:
        raise InputError(f"normals (--normals) need a surface in R^3, and these points have {columns} coordinates")
    if isinstance(output, TileFolder):
        if any(wanted):
            raise InputError("a mesh and normals go to one output, and not to the tiles of out_dir (--out-dir)")
    elif output is not None and not output.is_zarr:
        from rmlop_dask.io.outputs.writers import MESH_FORMATS, check_mesh

        wanted = wanted._replace(faces=wanted.faces or (is_sample and output.suffix in MESH_FORMATS))
        check_mesh(output.path, wanted.faces, wanted.normals)
    return wanted


def make_mesh(sample: Sample, toward: tuple[float, ...] | None, place: Folder | None) -> dict[str, Any]:
    """The faces, and in R³ the normals. They are lazy if the points are.

    Lazy ones lie in a temporary folder, in `place` if that is given, until no array refers to them. Workers on other
    machines see no such folder unless it is given, so without one this process does the work.
    """
    points, runner = sample.arrays["points"], Runner()
    wanted = Wanted(True, points.shape[1] == 3, None if toward is None else np.array(toward))
    lazy, shared = dask.is_dask_collection(points), place is not None or runner.is_local
    if not shared:
        with dask.config.set(scheduler="threads"):
            runner = Runner()
    with tidy(place), passing_scratch(runner, place, []) as scratch:
        if runner.shares_memory and not (lazy and shared):
            add_mesh(runner, scratch, sample, wanted, columns := OutputArrays())
            return {name: _as_lazy(values) if lazy else values for name, values in columns.arrays.items()}
        root = Folder.temporary(place)
        remove = weakref.finalize(root, Folder(root.path, root.options).remove)
        add_mesh(runner, scratch, sample, wanted, columns := ZarrArrays(root))
        if lazy:
            return open_arrays(root, list(columns.arrays))
        arrays = {name: values[:] for name, values in columns.arrays.items()}
        remove()
        return arrays


def _as_lazy(values: np.ndarray) -> Any:
    import dask.array as da

    return da.from_array(values, name=False)
