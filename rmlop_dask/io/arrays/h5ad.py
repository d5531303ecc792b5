"""AnnData's .h5ad, through h5py: one `obsm` array is the points, and the `obs` columns are attributes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from rmlop_dask.io.common import names
from rmlop_dask.io.common.columns import listed
from rmlop_dask.io.common.files import File, require
from rmlop_dask.io.common.reader import MATRIX, Block, Columns, Reader, row_ranges

from .arrays import fixed_type, matrix_head


def open_h5ad(file: File, key: str | None) -> Reader:
    h5py = require("h5py", "An .h5ad file")
    with file.open() as stream, h5py.File(stream, "r") as root:
        choices = [f"obsm/{name}" for name in root.get("obsm", ())] + ["X"] * ("X" in root)
        choices += [f"layers/{name}" for name in root.get("layers", ())]
        path = next((path for path in (f"obsm/{key}", key, f"layers/{key}") if path in choices), None)
        if path is None:
            keys = listed([choice.removeprefix("obsm/") for choice in choices]) or "nothing"
            raise file.error(f"{'no key was given' if key is None else f'it has no {key!r}'}: --key may be {keys}")
        node, form = root[path], root[path].attrs.get("encoding-type")
        if isinstance(node, h5py.Dataset):
            shape, dtype = node.shape, node.dtype
        elif form in ("csr_matrix", "csc_matrix"):
            shape, dtype = tuple(map(int, node.attrs["shape"])), node["data"].dtype
        else:
            raise file.error(f"{path} is a {form}, not a dense array or a sparse matrix")
        head = matrix_head(shape, dtype)
        members = dict(_obs_columns(root["obs"])) if isinstance(root.get("obs"), h5py.Group) else {}
        head |= {name: _observations(member, slice(1)) for name, member in members.items()}
        forms = {name: member.attrs.get("encoding-type") for name, member in members.items()}
        kinds = names.integer_kinds(name for name in forms if forms[name] in ("nullable-integer", "nullable-boolean"))
        kinds |= {name: "label" for name in forms if forms[name] == "categorical"}
        matrix = _by_rows(node, shape) if form == "csc_matrix" else None
    blocks = []
    for start, stop in row_ranges(*shape):
        points = path if matrix is None else matrix[start:stop]
        blocks.append(Block(partial(_read, file, points, list(members), slice(start, stop)), stop - start))
    return Reader(head, blocks, (MATRIX,), kinds)


def _obs_columns(group: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    """Each column by its name. A slash in a name has made a group in HDF5."""
    for name, node in group.items():
        if above + name in ("__categories", MATRIX):
            continue
        if hasattr(node, "dtype") or {"codes", "categories"} <= set(node) or {"values", "mask"} <= set(node):
            yield above + name, node
        else:
            yield from _obs_columns(node, f"{above}{name}/")


def _observations(node: Any, rows: slice) -> np.ndarray:
    """A column of `obs`: plain, categorical in the present or the older way, or with a mask for what is missing."""
    if "categories" in node.attrs:
        codes, categories = node[rows], node.file[node.attrs["categories"]]
    elif hasattr(node, "dtype"):
        return fixed_type(node[rows])
    elif "codes" in node:
        codes, categories = node["codes"][rows], node["categories"]
    else:
        values = fixed_type(node["values"][rows])
        return np.where(node["mask"][rows], "" if values.dtype.kind == "U" else np.nan, values)
    return np.append(_observations(categories, slice(None)).astype(str), "")[codes]


def _by_rows(node: Any, shape: tuple[int, ...]) -> Any:
    """A matrix that is stored by columns has some of every block in each, so it is read once and held, sparse."""
    from scipy.sparse import csc_array

    return csc_array((node["data"][:], node["indices"][:], node["indptr"][:]), shape=shape).tocsr()


def _read(file: File, points: str | Any, observed: list[str], rows: slice) -> Columns:
    """`points` is the path of the matrix, or these rows of it."""
    h5py = require("h5py", "An .h5ad file")
    with file.open() as stream, h5py.File(stream, "r") as root:
        if not isinstance(points, str):
            matrix = points.toarray()
        elif isinstance(node := root[points], h5py.Dataset):
            matrix = node[rows]
        else:
            from scipy.sparse import csr_array

            pointers = node["indptr"][rows.start : rows.stop + 1]
            entries = slice(pointers[0], pointers[-1])
            parts = node["data"][entries], node["indices"][entries], pointers - pointers[0]
            matrix = csr_array(parts, shape=(len(pointers) - 1, node.attrs["shape"][1])).toarray()
        return {MATRIX: matrix} | {name: _observations(root["obs"][name], rows) for name in observed}
