"""A folder that gets a file for each tile of the input, under the tile's own name."""

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from rmlop_dask.errors import InputError
from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.common.table import Source
from rmlop_dask.io.scratch.work import Work

from .outputs import Output
from .places import STAND_INS, identity, is_inside

WORK = "rmlop"
"""The run works in `rmlop.partial`, inside the folder, since the folder's parent may be closed to us."""


class TileFolder(Output):
    """An output of many `files`, each of which appears whole. They are complete once the working folder is gone."""

    def __init__(
        self,
        place: str | os.PathLike[str],
        source: Source,
        force: bool,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        from .writers import check_writable

        if not source.tiles:
            raise InputError("out_dir gets a file for each input file, and this input is no file: use store")
        self.place, self.schema, self.force = Folder.at(place, storage_options), source.schema, force
        self.path, self.is_zarr = self.place.path, False
        if self.place.kind() == "file":
            raise InputError(f"out_dir (--out-dir) must be a folder, and {self.place} is a file")
        inputs = [File(tile.path) for tile in source.tiles]
        self._names = _names(inputs)
        self.files = [Folder.at((self.place / name).path, storage_options) for name in self._names]
        self.work = Work(self.place / WORK)
        self._check_inputs(inputs)
        for file in self.files:
            check_writable(file.path, self.schema)
        self.check()

    def check(self) -> None:
        """Refuse to replace any file, unless forced. Those that an interrupted run began to write are ours."""
        taken = set(self._names) - {self._names[number] for number in self.missing()}
        taken -= set(self.work.manifest.get("tiles", ()))
        if taken and not self.force:
            more = f", as do {len(taken) - 1:,} more" if len(taken) > 1 else ""
            raise InputError(f"the output {self.place / min(taken)} exists{more}: replace with force=True (--force)")

    def begin(self) -> None:
        """Note that the files are ours from now on."""
        self.check()
        self.work.note(tiles=self._names)

    def missing(self) -> list[int]:
        """The numbers of the files that are not there."""
        if self.place.local:
            return [number for number, file in enumerate(self.files) if not file.kind()]
        present = set(self.place.names())
        return [number for number, name in enumerate(self._names) if name not in present]

    def _check_inputs(self, inputs: list[File]) -> None:
        """No input is ever replaced, under whatever name, or written into."""
        places = {identity(file.path): file for file in inputs}
        for file in self.files:
            if given := places.get(identity(file.path)):
                raise InputError(f"the output would replace the input {given}: choose another out_dir (--out-dir)")
        for given in inputs:
            if is_inside(self.place, place := Folder.at(given.path)) or is_inside(place, self.work.folder):
                raise InputError(f"out_dir {self.place} overlaps the input {given}: choose another place")


def _names(inputs: list[File]) -> list[str]:
    """Each input's own name, with an extension that can be written. No output is COPC, or is called so."""
    from .writers import EXTENSIONS

    names: dict[str, tuple[str, File]] = {}
    for file in inputs:
        path = PurePath(str(file))
        suffix = path.suffix if file.suffix in EXTENSIONS and file.suffix != ".zarr" else STAND_INS.get(file.suffix)
        name = path.stem.removesuffix(".copc") + (suffix or ".parquet")
        if (other := names.setdefault(name.casefold(), (name, file))[1]) is not file:
            raise InputError(f"{other} and {file} would both be written as {name}: give each tile a name of its own")
    return [name for name, _ in names.values()]
