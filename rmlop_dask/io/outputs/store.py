"""The stored result: a zarr group with one array for each column of the output, and a summary.

zarr codes the arrays' metadata and blocks in memory, and `Folder` moves the bytes: so a missing block is an error,
where zarr itself would give zeros, and the group appears in one write.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from rmlop_dask.errors import StoreError
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.scratch.scratch import DamageError
from rmlop_dask.io.scratch.work import Work

FORMAT_VERSION = 2
"""The latest that can be read. A result is written with the earliest version whose readers take it rightly."""

FACES, NORMAL = "faces", "normal"
"""The arrays of a mesh. `faces` alone has other rows than the points, so the summary does not list it with them."""

METADATA = "zarr.json"
_KEY = "rmlop"
_COLUMN_NAMES = {"points": ["coordinate"], NORMAL: ["coordinate"], FACES: ["corner"]}


class OutputArrays:
    """Arrays in memory, filled block by block, with one writer for each block."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def create(self, like: Mapping[str, np.ndarray], rows: int, block: int) -> None:
        """Make room for `rows` entries of the type and shape that each of `like` has."""
        self.arrays |= {name: np.empty((rows, *values.shape[1:]), values.dtype) for name, values in like.items()}

    def write(self, start: int, block: Mapping[str, np.ndarray]) -> None:
        """Fill one whole block."""
        for name, values in block.items():
            self.arrays[name][start : start + len(values)] = values


class ZarrArrays(OutputArrays):
    """Arrays in a folder, which becomes a group, and so a result, only when `finish` is called."""

    def __init__(self, root: Folder) -> None:
        super().__init__()
        self.root = root

    def create(self, like: Mapping[str, np.ndarray], rows: int, block: int) -> None:
        """Blocks that an earlier attempt wrote stay."""
        self.root.create()
        for name, values in like.items():
            dimension = "face" if name == FACES else "point"
            self.arrays[name] = _Stored.create(self.root, name, values, rows, block, dimension)

    def write(self, start: int, block: Mapping[str, np.ndarray]) -> None:
        for name, values in block.items():
            self.arrays[name].write(start, values)

    def finish(self, summary: Mapping[str, Any], model: Mapping[str, np.ndarray]) -> None:
        """Check that every block is there, add the small arrays of `model` in a subgroup, then the summary."""
        present = set(self.root.files())
        for array in self.arrays.values():
            if missing := [key for key in array.files() if key not in present]:
                raise DamageError(f"the block {self.root / missing[0]} is missing")
        self.root.remove_unfinished()
        arrays = list(self.arrays.values())
        for name, values in model.items():
            size = max(len(values), 1)
            arrays.append(_Stored.create(self.root, f"model/{name}", values, len(values), size, f"{name}_row"))
            arrays[-1].write(0, values)
        version = 2 if summary.get("verb") in ("smooth", "fill") else 1
        names = [name for name in self.arrays if name != FACES]
        content = {"format_version": version, "arrays": names, "model": list(model), **summary}
        content |= {"mesh": [FACES]} if FACES in self.arrays else {}
        members = {array.name: json.loads(array.metadata) for array in arrays} | {"model": _group({}, {})}
        self.root.write(f"model/{METADATA}", json.dumps(_group({})).encode())
        self.root.write(METADATA, json.dumps(_group({_KEY: content}, members), indent=1).encode())


def _group(attributes: Mapping[str, Any], members: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A group's metadata. xarray warns unless it holds its members' too, and zarr warns if asked to add them."""
    consolidated = {"consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": members}}
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes} | (
        {} if members is None else consolidated
    )


class _Stored:
    """One array of a result, cut along its rows only."""

    def __init__(self, root: Folder, name: str, metadata: bytes) -> None:
        self.root, self.name, self.metadata = root, name, metadata
        array = self._over({})
        self.shape, self.dtype, self.ndim, self.chunks = array.shape, array.dtype, array.ndim, array.chunks

    @classmethod
    def create(cls, root: Folder, name: str, like: np.ndarray, rows: int, block: int, dimension: str) -> "_Stored":
        import zarr
        from zarr.codecs import Crc32cCodec

        others = [f"{name.rpartition('/')[2]}_{axis}" for axis in range(1, like.ndim)]
        files: dict[str, Any] = {}
        zarr.create_array(
            files,
            shape=(rows, *like.shape[1:]),
            dtype=str if like.dtype.kind in "US" else like.dtype,
            chunks=(block, *(max(size, 1) for size in like.shape[1:])),
            compressors=Crc32cCodec(),
            dimension_names=[dimension, *(_COLUMN_NAMES.get(name, others))],
        )
        root.write(f"{name}/{METADATA}", metadata := files[METADATA].to_bytes())
        return cls(root, name, metadata)

    def files(self, rows: slice = slice(None)) -> list[str]:
        """The files that hold some rows."""
        span, size = range(self.shape[0])[rows], self.chunks[0]
        blocks = range(min(span[0], span[-1]) // size, max(span[0], span[-1]) // size + 1) if span else ()
        return [f"{self.name}/c/{block}{'/0' * (self.ndim - 1)}" for block in blocks if all(self.shape)]

    def write(self, start: int, values: np.ndarray) -> None:
        rows, files = slice(start, start + len(values)), dict[str, Any]()
        self._over(files)[rows] = values
        for key in self.files(rows):
            self.root.write(key, files[key].as_numpy_array().data)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, index: Any) -> np.ndarray:
        files, rows = {}, index[0] if isinstance(index, tuple) else index
        for key in self.files(rows if isinstance(rows, slice) else slice(rows, rows + 1)):
            if not (content := self.root.read(key)):
                raise DamageError(f"the block {self.root / key} is missing")
            files[key] = content
        try:
            return np.asarray(self._over(_buffers(files))[index])
        except ValueError as error:
            raise DamageError(f"{self.root / self.name} is damaged: {self.root.explain(error)}") from None

    def _over(self, files: dict[str, Any]) -> Any:
        """A zarr array whose blocks are in `files`."""
        import zarr
        from zarr.storage import MemoryStore, StorePath

        place = StorePath(MemoryStore(files), self.name)
        return zarr.Array(zarr.AsyncArray(json.loads(self.metadata), place, {"write_empty_chunks": True}))


def _buffers(files: Mapping[str, bytes]) -> dict[str, Any]:
    from zarr.buffer.cpu import Buffer

    return {name: Buffer.from_bytes(content) for name, content in files.items()}


def stored_summary(root: Folder) -> dict[str, Any] | None:
    """What a folder says of itself, if it is a finished result. Its `arrays` include those of a mesh."""
    try:
        summary: dict[str, Any] = json.loads(root.read(METADATA) or b"")["attributes"][_KEY]
        if "mesh" in summary:
            summary["arrays"] += summary.pop("mesh")
        return summary if isinstance(summary["format_version"], int) else None
    except (ValueError, KeyError, TypeError):
        return None


def read_summary(place: Any, storage_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What a finished result says of itself."""
    root = Folder.at(place, storage_options)
    summary = stored_summary(root)
    if summary is None:
        if state := Work(root).progress():
            advice = "run the same job again to resume"
            if state["other_release"]:
                advice = "another release began it, so start afresh with force=True (--force)"
            raise StoreError(f"{root} is unfinished, in stage {state['stage']!r}: {advice}")
        raise StoreError(f"{root} is not a finished result" if root.kind() else f"{root} does not exist")
    if (version := summary["format_version"]) > FORMAT_VERSION:
        raise StoreError(f"{root} has format version {version}, and this release reads up to {FORMAT_VERSION}")
    return summary


def open_stored(
    place: Any, storage_options: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """A finished result's lazy arrays, its summary, and the lazy arrays of its model."""
    root, summary = Folder.at(place, storage_options), read_summary(place, storage_options)
    return open_arrays(root, summary.pop("arrays")), summary, open_arrays(root / "model", summary.pop("model"))


def open_arrays(root: Folder, names: list[str]) -> dict[str, Any]:
    """Lazy Dask arrays, whose blocks are checked as they are read."""
    import dask.array as da

    arrays = {}
    for name in names:
        if not (metadata := root.read(f"{name}/{METADATA}")):
            raise StoreError(f"the array {root / name} is missing")
        with (root / name).failing("open"):
            array = _Stored(root, name, metadata)
        no_rows = np.empty((0,) * array.ndim, array.dtype)
        arrays[name] = da.from_array(array, array.chunks, name=False, fancy=False, meta=no_rows)
    return arrays
