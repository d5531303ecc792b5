"""The stored result: a zarr group with one array for each column of the output, and a summary."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import StoreError

FORMAT_VERSION = 1
_KEY = "rmlop"


class Columns:
    """Arrays in memory, filled block by block, with one writer for each block."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def create(self, like: Mapping[str, np.ndarray], rows: int, block: int) -> None:
        """Make room for `rows` entries of the type and shape that each of `like` has."""
        self.arrays = {name: np.empty((rows, *values.shape[1:]), values.dtype) for name, values in like.items()}

    def write(self, start: int, block: Mapping[str, np.ndarray]) -> None:
        """Fill one whole block."""
        for name, values in block.items():
            self.arrays[name][start : start + len(values)] = values


class ZarrColumns(Columns):
    """Arrays in a folder, which becomes a group, and so a result, only when `finish` is called."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self.root = root

    def create(self, like: Mapping[str, np.ndarray], rows: int, block: int) -> None:
        self.arrays = {name: _create(self.root / name, values, rows, block, "point") for name, values in like.items()}

    def finish(self, summary: Mapping[str, Any], model: Mapping[str, np.ndarray]) -> None:
        """Add the small arrays of `model` in a subgroup, then the summary."""
        import zarr

        zarr.create_group(self.root / "model")
        for name, values in model.items():
            _create(self.root / "model" / name, values, len(values), max(len(values), 1), f"{name}_row")[:] = values
        content = {"format_version": FORMAT_VERSION, "arrays": list(self.arrays), "model": list(model), **summary}
        zarr.create_group(self.root, attributes={_KEY: content})
        _consolidate(self.root)


def _create(path: Path, like: np.ndarray, rows: int, block: int, dimension: str) -> Any:
    import zarr
    from zarr.codecs import Crc32cCodec

    others = [f"{path.name}_{axis}" for axis in range(1, like.ndim)] if path.name != "points" else ["coordinate"]
    return zarr.create_array(
        path,
        shape=(rows, *like.shape[1:]),
        dtype=str if like.dtype.kind in "US" else like.dtype,
        chunks=(block, *(max(size, 1) for size in like.shape[1:])),
        compressors=Crc32cCodec(),
        dimension_names=[dimension, *others],
        config={"write_empty_chunks": True},
    )


def _consolidate(root: Path) -> None:
    """xarray looks for consolidated metadata first, and warns when there is none."""
    import warnings

    import zarr

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(root)


def read_summary(root: Path) -> dict[str, Any]:
    """What a finished result says of itself."""
    try:
        summary: dict[str, Any] = json.loads((root / "zarr.json").read_bytes())["attributes"][_KEY]
        version = summary["format_version"]
    except (OSError, ValueError, KeyError, TypeError):
        raise StoreError(f"{root} is not a finished result" if root.exists() else f"{root} does not exist") from None
    if version > FORMAT_VERSION:
        raise StoreError(f"{root} has format version {version}, and this release reads up to {FORMAT_VERSION}")
    return summary


def is_result(root: Path) -> bool:
    """Whether a folder is a finished result."""
    try:
        read_summary(root)
    except StoreError:
        return False
    return True


def open_stored(
    place: Any, storage_options: Mapping[str, Any] | None = None
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """A finished result's lazy arrays, its summary, and the lazy arrays of its model."""
    root = Path(place).expanduser().absolute()
    summary = read_summary(root)
    return open_arrays(root, summary.pop("arrays")), summary, open_arrays(root / "model", summary.pop("model"))


def open_arrays(root: Path, names: list[str]) -> dict[str, Any]:
    """Lazy Dask arrays, whose blocks are checked as they are read."""
    import dask.array as da
    import zarr

    arrays = {name: zarr.open_array(root / name, mode="r") for name in names}
    return {
        name: da.from_array(_Checked(array, root / name), array.chunks, name=False, fancy=False, meta=_no_rows(array))
        for name, array in arrays.items()
    }


def _no_rows(array: Any) -> np.ndarray:
    return np.empty((0,) * array.ndim, array.dtype)


class _Checked:
    """A zarr array that fails on a missing or damaged chunk, where zarr itself would give zeros."""

    def __init__(self, array: Any, path: Path) -> None:
        self.array, self.path = array, path
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        first = index[0] if isinstance(index[0], slice) else slice(index[0], index[0] + 1)
        rows, size = range(self.shape[0])[first], self.array.chunks[0]
        for block in range(rows[0] // size, rows[-1] // size + 1) if rows and self.array.size else ():
            if not self.path.joinpath("c", str(block), *"0" * (self.ndim - 1)).exists():
                raise StoreError(f"block {block} of {self.path} is missing")
        try:
            return np.asarray(self.array[index])
        except ValueError as error:
            raise StoreError(f"{self.path} is damaged: {error}") from None
