"""AnnData objects: X, a layer or an `obsm` entry is the points, and the `obs` columns are attributes."""

from typing import Any

from rmlop_dask.errors import InputError
from rmlop_dask.io.common.columns import listed
from rmlop_dask.io.common.reader import Reader

from . import arrays, frames


def open_annotated(data: Any, key: str | None) -> tuple[Reader, dict[str, Any]]:
    """The matrix under `key`, and the `obs` columns."""
    matrix = matrix_of(data, key)
    beside = {str(name): arrays.fixed_type(series.to_numpy()) for name, series in data.obs.items()}
    if hasattr(matrix, "iloc"):
        return frames.open_frame(matrix), beside
    if arrays.is_instance(matrix, "dask.array", "Array"):
        return arrays.open_dask(matrix), beside
    return (arrays.open_sparse if hasattr(matrix, "tocsr") else arrays.open_array)(matrix), beside


def find_matrix(data: Any, key: str | None) -> tuple[str, str]:
    """Where `key` is: ("X", ""), or the name of the mapping that has it and its name there. None is X."""
    places = {"X": ("X", "")} if data.X is not None else {}
    places |= {f"{group}/{name}": (group, name) for group in ("layers", "obsm") for name in getattr(data, group)}
    wanted = "X" if key is None else key
    found = [wanted] if wanted in places else [path for path in places if places[path][1] == wanted]
    if len(found) != 1:
        fault = f"has {wanted!r} twice" if found else f"has no {wanted!r}"
        raise InputError(f"the AnnData {fault}: key may be {listed(found or list(places)) or 'nothing'}")
    return places[found[0]]


def matrix_of(data: Any, key: str | None) -> Any:
    """The matrix under `key`. A sparse one stays sparse, and one that is backed by a file is read."""
    group, name = find_matrix(data, key)
    matrix = data.X if group == "X" else getattr(data, group)[name]
    return matrix.to_memory() if hasattr(matrix, "to_memory") else matrix


def with_matrix(data: Any, key: str | None, matrix: Any) -> Any:
    """A copy of `data` that has `matrix` under `key`."""
    group, name = find_matrix(data, key)
    copy = data.to_memory() if data.isbacked else data.copy()
    if group == "X":
        copy.X = None  # or else a sparse one would be assigned to entry by entry
        copy.X = matrix
    else:
        getattr(copy, group)[name] = matrix
    return copy
