"""An output path: checked before any work, written under another name, and renamed when it is whole."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from .places import check_output, publish, working_folder
from .store import ZarrColumns, is_result
from .table import BLOCK_VALUES, Schema, Table


class Output:
    """Where a result goes. As a context, it removes its working folder at the end."""

    def __init__(
        self,
        place: str | os.PathLike[str],
        schema: Schema,
        inputs: Sequence[str],
        force: bool,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        given = Path(place).expanduser()
        self.path, self.schema = given.resolve(), schema
        self.is_zarr = given.suffix.lower() in (".zarr", "")
        if not self.is_zarr:
            from .writers import check_writable

            check_writable(given, schema)
        check_output(given, inputs, force, is_result if self.is_zarr else lambda _: False)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def work(self) -> Path:
        """The working folder, beside the output."""
        return self._stack.enter_context(working_folder(self.path.with_name(self.path.name + ".partial")))

    @cached_property
    def columns(self) -> ZarrColumns:
        """The arrays of the result to be."""
        return ZarrColumns(self.work / "result")

    def publish(self, summary: Mapping[str, Any], model: Mapping[str, Any]) -> None:
        """Make the filled `columns` the result."""
        self.columns.finish(summary, {name: np.asarray(values) for name, values in model.items()})
        publish(self.columns.root, self.path)

    def save(self, arrays: Mapping[str, Any], summary: Mapping[str, Any], model: Mapping[str, Any]) -> None:
        """Write finished arrays, a block at a time."""
        rows = len(arrays["points"])
        size = min(max(BLOCK_VALUES // len(self.schema.columns), 1), rows)

        def blocks() -> Iterator[dict[str, np.ndarray]]:
            for start in range(0, rows, size):
                yield {name: _plain(values[start : start + size]) for name, values in arrays.items()}

        if self.is_zarr:
            self.columns.create({name: _plain(values[:0]) for name, values in arrays.items()}, rows, size)
            for number, block in enumerate(blocks()):
                self.columns.write(number * size, block)
            self.publish(summary, model)
        else:
            from .writers import write_file

            write_file(self.path, self.schema, rows, map(self._table, blocks()))

    def _table(self, block: Mapping[str, np.ndarray]) -> Table:
        attributes = {name: block[f"attribute_{i}"] for i, name in enumerate(self.schema.kinds)}
        return Table(block["points"], attributes | {name: block[name] for name in ("hole", "uncertainty")})


def _plain(values: Any) -> np.ndarray:
    """In memory, and with text as fixed-width strings."""
    values = np.asarray(values)
    return np.array(values.tolist(), str).reshape(values.shape) if values.dtype.kind in "TO" else values
