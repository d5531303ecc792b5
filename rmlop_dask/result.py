"""What a run gives back."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .engine.stepping import Step
from .io import store
from .io.table import Schema
from .params import Hole

Place = str | os.PathLike[str]


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A clean, even sample of the manifold.

    Its arrays have one row for each output point, chunk after chunk. They are NumPy arrays, or lazy Dask
    arrays when the result is stored; `np.asarray` works on both. `summary` holds all else, as JSON values.
    """

    arrays: Mapping[str, Any]
    summary: Mapping[str, Any]
    model: Mapping[str, Any]

    @property
    def points(self) -> Any:
        """The output points."""
        return self.arrays["points"]

    @property
    def hole(self) -> Any:
        """For each row, the index in `holes` of the hole that it fills, or -1 where data back it."""
        return self.arrays["hole"]

    @property
    def tau(self) -> Any:
        """Each row's hole weight τ: 0 where data back it, and near 1 in the middle of a hole."""
        return self.arrays["tau"]

    @property
    def uncertainty(self) -> Any:
        """Each row's estimated distance from the true manifold."""
        return self.arrays["uncertainty"]

    @property
    def attributes(self) -> dict[str, Any]:
        """The input's attributes, carried to each row."""
        return {name: self.arrays[f"attribute_{i}"] for i, name in enumerate(self.schema.kinds)}

    @property
    def holes(self) -> list[Hole]:
        """The holes that were given or found, and what became of each."""
        return [Hole.from_json(entry) for entry in self.summary["holes"]]

    @property
    def left_open(self) -> list[Hole]:
        """The gaps that `holes="auto"` saw, and thought too large to fill."""
        return [Hole.from_json(entry) for entry in self.summary["left_open"]]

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
        filled = sum(hole["status"] == "filled" for hole in self.summary["holes"])
        return (
            f"<Result: {len(self):,} points in R^{len(self.schema.columns)}, on a manifold of dimension "
            f"{self.estimates['dimension']}; {filled} of {len(self.summary['holes'])} holes filled>"
        )

    def save(self, path: Place, *, force: bool = False, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write the result in the format of the path's extension: zarr, .npy, PLY, LAS/LAZ, Parquet or CSV."""
        from .io.outputs import Output

        with Output(path, self.schema, (), force, storage_options) as output:
            output.save(self.arrays, self.summary, self.model)


def open_result(path: Place, storage_options: Mapping[str, Any] | None = None) -> Result:
    """Open a result that was stored as zarr. No rows are read until they are used."""
    return Result(*store.open_stored(path, storage_options))
