"""What a run gives back."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from rmlop_dask.engine.queries.meshing import Sample, Wanted
from rmlop_dask.engine.queries.projecting import Manifold
from rmlop_dask.engine.stages.stepping import Step
from rmlop_dask.engine.tables.projecting import TableModel
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Schema
from rmlop_dask.io.inputs.sources import open_like
from rmlop_dask.io.outputs import store
from rmlop_dask.io.outputs.outputs import Output
from rmlop_dask.io.outputs.places import check_output
from rmlop_dask.io.outputs.replacing import replacing
from rmlop_dask.params import Hole
from rmlop_dask.show import page, tables

from . import projection
from .hole_list import HoleList
from .mesh import check_wanted, make_mesh, viewpoint

logger = logging.getLogger(__name__)

Place = str | os.PathLike[str]


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A clean, even sample of the manifold, chunk after chunk; or the input's own rows in their order.

    The latter come from `smooth`, and from `fill_holes`, whose new points follow them.
    Its arrays have one row for each output point. They are NumPy arrays, or lazy Dask arrays when the result is
    stored; `np.asarray` works on both. `summary` holds all else, as JSON values.
    """

    arrays: Mapping[str, Any]
    summary: Mapping[str, Any]
    model: Mapping[str, Any]

    @property
    def points(self) -> Any:
        """The output points."""
        if not self.arrays:
            raise InputError("this result holds only its summary: run with load=True")
        return self.arrays["points"]

    @property
    def hole(self) -> Any:
        """For each row, the index in `holes` of the hole that it fills, or -1 where data back it."""
        return self.per_row("hole")

    @property
    def tau(self) -> Any:
        """Each row's hole weight τ: 0 where data back it, and near 1 in the middle of a hole."""
        return self.per_row("tau")

    @property
    def uncertainty(self) -> Any:
        """Each row's estimated distance from the true manifold. NaN for an input row that has no estimate."""
        return self.per_row("uncertainty")

    @property
    def dimension(self) -> Any:
        """The dimension of the manifold at each row, or 0 where there is none."""
        return self.per_row("dimension")

    @property
    def outlier(self) -> Any:
        """Whether each row is a stray, which `smooth` keeps unmoved. A new sample has none."""
        return self.per_row("outlier")

    @property
    def is_sample(self) -> bool:
        """Whether the rows are a new, even sample, and not the input's own."""
        return self.summary.get("verb") not in ("smooth", "fill")

    def per_row(self, name: str) -> Any:
        """One of the arrays above, by its name. One that the result does not store is the same in every row."""
        points, estimates = self.points, self.summary["estimates"]
        if name in self.arrays:
            return self.arrays[name]
        dimension = np.int8(estimates["dimension"] if estimates["manifold"] else 0)
        value = {"hole": np.int32(-1), "tau": np.float32(0), "outlier": np.False_, "dimension": dimension}[name]
        return np.full_like(points[:, 0], value, dtype=value.dtype)

    def require_sample(self, what: str) -> None:
        """Refuse `what`, unless the rows are an even sample."""
        if not self.is_sample:
            verb = self.summary["verb"]
            raise InputError(f"{what} needs an even sample, and {verb} keeps the input's rows: use denoise or repair")

    @property
    def attributes(self) -> dict[str, Any]:
        """The input's attributes, carried to each row."""
        return {name: self.arrays[f"attribute_{i}"] for i, name in enumerate(self.schema.kinds)}

    @property
    def holes(self) -> HoleList:
        """The holes that were given or found, and what became of each."""
        return HoleList(map(Hole.from_json, self.summary["holes"]))

    @property
    def left_open(self) -> HoleList:
        """The gaps that `holes="auto"` saw, and left open: each has its `reason`."""
        return HoleList(map(Hole.from_json, self.summary["left_open"]))

    @property
    def history(self) -> list[Step]:
        """The step length, force and movement at each step."""
        return [Step(**entry) for entry in self.summary["history"]]

    @property
    def estimates(self) -> dict[str, Any]:
        """What the run took from the data or the settings: dimension, noise, spacing, support sizes, chunks."""
        return dict(self.summary["estimates"])

    @property
    def schema(self) -> Schema:
        """The names of the coordinates, the kinds of the attributes, and what the input file said of itself."""
        return Schema(**{**self.summary["schema"], "columns": tuple(self.summary["schema"]["columns"])})

    def __len__(self) -> int:
        return int(self.summary["counts"]["output"])

    def __repr__(self) -> str:
        return f"<Result: {self._headline}>"

    def _repr_html_(self) -> str:
        return tables.result_html(f"Result: {self._headline}", self.summary)

    @property
    def _headline(self) -> str:
        if self.summary.get("verb") == "smooth":
            counts = self.summary["counts"]
            return (
                f"{len(self):,} rows in R^{len(self.schema.columns)}, smoothed; {counts['moved']:,} moved, "
                f"{counts['outliers']:,} flagged as outliers"
            )
        filled = sum(hole["status"] == "filled" for hole in self.summary["holes"])
        return (
            f"{len(self):,} points in R^{len(self.schema.columns)}, on a manifold of dimension "
            f"{self.estimates['dimension']}; {filled} of {len(self.summary['holes'])} holes filled"
        )

    def project(
        self, points: Any, *, return_distance: bool = False, progress: projection.Reporter = None, **reading: Any
    ) -> Any:
        """Each row's nearest place on the repaired manifold, as an array in the same order and shape.

        A row with NaN entries goes to the place that is nearest in its other entries, which imputes them. A row
        that is all NaN stays so. A DataFrame gives a DataFrame of its coordinates, with its index.

        Args:
            points: One row, or anything that `repair` reads; `reading` has its options for that.
            return_distance: Also return how far each row was from its place, over the entries that it has.
        """
        projector = self._projector
        single = isinstance(points, np.ndarray | list | tuple) and len(points) > 0 and isinstance(points[0], Real)
        source = open_like([points] if single else points, self.schema.columns, reading)
        feet, distances = projection.project_rows(projector, source, progress)
        feet, distances = (feet[0], distances[0]) if single else (feet, distances)
        feet = projection.labelled_like(points, source.schema.columns, feet)
        return (feet, distances) if return_distance else feet

    def project_file(
        self,
        points: Any,
        path: Place,
        *,
        distance: bool = False,
        force: bool = False,
        progress: projection.Reporter = None,
        **reading: Any,
    ) -> int:
        """Write `project(points)` to a file, with the input's other columns, and return the number of rows.

        The rows are streamed, so there may be any number. `distance` adds a column of that name.
        """
        projector = self._projector
        source = open_like(points, self.schema.columns, reading)
        output = Folder.at(path, reading.get("storage_options"))
        return projection.project_file(projector, source, output, distance, force, progress)

    def tangents(self) -> Any:
        """For each row, d orthonormal vectors of R^n that span the tangent space: (rows, d, n), float32."""
        self.require_sample("tangents")
        return self._manifold.frames(Runner())

    def normals(self, toward: Any = None, *, scratch: Place | None = None) -> Any:
        """Unit normals in R³, on one side of each connected surface, and NaN at points that are on none.

        That is the side of the input's normals, if it had any; or else that of the point `toward`, such as a scanner;
        or else the outside of a closed surface, and the top of an open one. `scratch` is as for `faces`.
        """
        self.require_sample("normals")
        estimates, columns = self.estimates, len(self.schema.columns)
        dimension, mixed = estimates["dimension"], "dimension" in self.arrays
        if columns != 3 or (dimension != 2 and estimates["manifold"] and not (mixed and (self.dimension == 2).any())):
            raise InputError(f"normals need a surface in R^3, and this has dimension {dimension} in R^{columns}")
        return self._of_mesh(store.NORMAL, toward, scratch)

    def faces(self, toward: Any = None, *, scratch: Place | None = None) -> Any:
        """Triangles, as rows of three indices into `points`, wherever the dimension is 2.

        They run anticlockwise as seen from the side of `normals(toward)`, and stop where the points do.

        Args:
            scratch: A folder that all workers see, for workers on other machines to share the work.
        """
        self.require_sample("faces")
        return self._of_mesh(store.FACES, toward, scratch)

    def _of_mesh(self, name: str, toward: Any, scratch: Place | None) -> Any:
        """Faces and normals are made together, and those for the last viewpoint are kept."""
        toward = viewpoint(toward, self.points.shape[1])
        if toward is None and name in self.arrays:
            return self.arrays[name]
        if (made := self._meshes.get(toward)) is None:
            sample = Sample(self.arrays, self.summary, self.model)
            made = make_mesh(sample, toward, None if scratch is None else Folder.at(scratch))
            self._meshes.clear()
            self._meshes[toward] = made
        return made[name]

    @cached_property
    def _meshes(self) -> dict[Any, dict[str, Any]]:
        return {}

    def view(self, points: Any = None, *, mesh: bool = False, **options: Any) -> page.View:
        """A view that rotates in a notebook, and shows what changed if the input `points` are given.

        The options are `axes`, `hole` and `max_points`, as in `rmlop_dask.plot`. It shows the mesh too if `mesh`
        asks for that, or if the result stores one.
        """
        return page.view(self, points, options, self.faces() if mesh else self.arrays.get(store.FACES))

    def report(
        self,
        path: Place,
        points: Any = None,
        *,
        mesh: bool = False,
        source_name: str | None = None,
        force: bool = False,
        **reading: Any,
    ) -> None:
        """Write one HTML page that works offline: the rotating view, the holes, the estimates and the timings.

        Given the input `points`, and the run's options for `reading` them, it also shows what changed.
        `mesh` is as for `view`.
        """
        file = Path(path).expanduser()
        if file.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"the report's name must end in .html, and is {os.fspath(path)!r}")
        check_output(file, (), force, lambda _: False)
        faces = self.faces() if mesh else self.arrays.get(store.FACES)
        html = page.report(self, points, reading, self._headline, source_name, faces)
        with replacing(Folder.at(file)) as stream:
            stream.write(html.encode("utf-8", "replace"))

    @cached_property
    def _projector(self) -> Manifold | TableModel:
        if "noise" in self.model:  # a smoothed table
            return TableModel(self.points, self.model, self.estimates)
        self.require_sample("project")
        return self._manifold

    @cached_property
    def _manifold(self) -> Manifold:
        return Manifold(self.points, self.model, self.estimates)

    def save(
        self,
        path: Place,
        *,
        mesh: bool = False,
        normals: bool = False,
        force: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the result in the format of the path's extension: zarr, .npy, PLY, LAS/LAZ, Parquet, CSV, OBJ or STL.

        `mesh` adds `faces()`, as OBJ and STL do unasked, and `normals` adds `normals()`. What the result already
        stores of the two goes wherever the format has a place for it.
        """
        with Output(path, self.schema, (), force, storage_options) as output:
            wanted = check_wanted(Wanted(bool(mesh), bool(normals)), self.is_sample, len(self.schema.columns), output)
            names = [store.FACES] * wanted.faces + [store.NORMAL] * wanted.normals
            arrays = {**self.arrays, **{name: self._of_mesh(name, None, None) for name in names}}
            counts = self.summary["counts"] | ({"faces": len(arrays[store.FACES])} if wanted.faces else {})
            marks = output.save(arrays, {**self.summary, "counts": counts}, self.model)
        for name in filter(marks.get, marks):
            logger.warning("In the LAS file, %s rows are %s.", f"{marks[name]:,}", tables.LAS_MARKS[name])


def open_result(path: Place, storage_options: Mapping[str, Any] | None = None) -> Result:
    """Open a result that was stored as zarr. No rows are read until they are used."""
    return Result(*store.open_stored(path, storage_options))
