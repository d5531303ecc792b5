"""An output path: checked before any work, written under another name, and put in place when it is whole."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import BLOCK_VALUES, Kind, Schema, Table
from rmlop_dask.io.scans.las import classes
from rmlop_dask.io.scans.mesh_writers import BLOCK_ROWS, Mesh
from rmlop_dask.io.scratch.work import Work

from .added import added_columns, make_room
from .places import check_apart, check_output, publish
from .store import FACES, NORMAL, ZarrArrays, stored_summary


class Output:
    """Where a result goes: a path or a URL. As a context, it gives up its working folder at the end."""

    def __init__(
        self,
        place: str | os.PathLike[str],
        schema: Schema,
        inputs: Sequence[str],
        force: bool,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.place, self.schema, self.force = Folder.at(place, storage_options), schema, force
        self.path = self.place.path
        self.suffix = File.at(place).suffix
        self.is_zarr = self.suffix in (".zarr", "")
        if not self.is_zarr:
            from .writers import check_writable

            check_writable(self.path, schema)
        self.work, self._inputs = Work(self.place), inputs
        check_apart(self.work.folder, "the output's working folder", inputs)
        self.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.work.release()

    def check(self) -> None:
        """Refuse to replace what is at the output now. What an interrupted publication left there is ours."""
        if self.is_zarr and self.place.kind() == "file":
            raise InputError(f"the output {self.place} is a file, which a zarr folder never replaces")
        ours = self.work.manifest.get("publishing")
        if self.place.local or not ours or not set(self.place.names()) <= set(ours):
            force = self.force or bool(ours)
            check_output(self.place, self._inputs, force, lambda root: self.is_zarr and bool(stored_summary(root)))

    def columns(self) -> ZarrArrays:
        """The arrays of the result to be, in the working folder."""
        return ZarrArrays(self.work.run / "result")

    def publish(self, columns: ZarrArrays, summary: Mapping[str, Any], model: Mapping[str, Any]) -> None:
        """Make the filled `columns` the result."""
        columns.finish(summary, {name: np.asarray(values) for name, values in model.items()})
        self.check()
        self.work.note(publishing=sorted({*self.place.names(), *columns.root.names()}))
        self.complete()

    def complete(self) -> None:
        """Finish a publication that has begun."""
        if self.work.publishing:
            publish(self.work.run / "result", self.place, self.work.run / "replaced")

    def save(self, arrays: Mapping[str, Any], summary: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, int]:
        """Write finished arrays, a block at a time. Return the counts of the classes and flags that LAS was given."""
        rows, mesh = len(arrays["points"]), Mesh(arrays[FACES], arrays["points"]) if FACES in arrays else None
        arrays = {name: values for name, values in arrays.items() if name != FACES}
        size = min(max(BLOCK_VALUES // len(self.schema.columns), 1), rows)

        def blocks() -> Iterator[dict[str, np.ndarray]]:
            for start in range(0, rows, size):
                yield {name: plain(values[start : start + size]) for name, values in arrays.items()}

        if not self.is_zarr:
            self.check()
            added = added_columns(arrays)
            schema = make_room(self.schema, added)
            tables = (as_table(block, schema, added, self.place) for block in blocks())
            written = _with_normals(schema) if NORMAL in arrays else schema
            return write_counting(self.place, written, rows, tables, self.work, mesh)
        self.work.claim()
        if self.work.progress() and not self.force:
            raise InputError(f"{self.work.folder} holds an unfinished run: discard it with force=True (--force)")
        self.complete()
        self.work.begin({})
        try:
            columns = self.columns()
            columns.create({name: plain(values[:0]) for name, values in arrays.items()}, rows, size)
            for number, block in enumerate(blocks()):
                columns.write(number * size, block)
            if mesh:
                columns.create({FACES: np.empty((0, 3), mesh.faces.dtype)}, len(mesh.faces), BLOCK_ROWS)
                for number, faces in enumerate(mesh.blocks()):
                    columns.write(number * BLOCK_ROWS, {FACES: faces})
            self.publish(columns, summary, model)
        except BaseException:
            if not self.work.publishing and self.work.is_owned():
                self.work.clear()
            raise
        self.work.clear()
        return {}


def write_counting(
    file: Folder, schema: Schema, rows: int, tables: Iterable[Table], work: Work | None = None, mesh: Mesh | None = None
) -> dict[str, int]:
    """Write a file, and return the counts of the classes and flags that it gave, if it is LAS."""
    from .writers import write_file

    marks = Counter[str]()

    def counted(table: Table) -> Table:
        marks.update(classes.count_marks(table, schema) if file.suffix in classes.SUFFIXES else {})
        return table

    write_file(file.path, schema, rows, map(counted, tables), storage_options=file.options, work=work, mesh=mesh)
    return dict(marks)


def _with_normals(schema: Schema) -> Schema:
    """The result's normals get the columns that viewers know, and the input's become plain vectors."""
    kinds: dict[str, Kind] = {
        name: "measurement" if kind == "direction" else kind for name, kind in schema.kinds.items()
    }
    return replace(schema, kinds=kinds | {NORMAL: "direction"})


def as_table(block: Mapping[str, np.ndarray], schema: Schema, added: Sequence[str], file: File) -> Table:
    """Some rows of a result's arrays, as they go into a file."""
    attributes = {name: block[f"attribute_{i}"] for i, name in enumerate(schema.kinds)}
    if file.suffix in classes.SUFFIXES and "above" in block:
        attributes[classes.ABOVE] = block["above"]
    return Table(block["points"], attributes | {name: block[name] for name in added})


def plain(values: Any) -> np.ndarray:
    """In memory, and with text as fixed-width strings."""
    values = np.asarray(values)
    return np.array(values.tolist(), str).reshape(values.shape) if values.dtype.kind in "TO" else values
