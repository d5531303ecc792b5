"""AnnData's .h5ad, through h5py: one `obsm` array is the points, and the `obs` columns are attributes."""

from functools import partial
from typing import Any

import numpy as np

from rmlop_dask.io.common.columns import listed
from rmlop_dask.io.common.files import File, require
from rmlop_dask.io.common.reader import MATRIX, Block, Columns, Reader, row_ranges
from rmlop_dask.io.common.table import Kind

from .arrays import fixed_type, matrix_head


def open_h5ad(file: File, key: str | None) -> Reader:
    h5py = require("h5py", "An .h5ad file")
    with file.open() as stream, h5py.File(stream, "r") as root:
        choices = [f"obsm/{name}" for name in root.get("obsm", ())] + ["X"] * ("X" in root)
        path = next((path for path in (f"obsm/{key}", key) if path in choices), None)
        if path is None:
            keys = listed([choice.removeprefix("obsm/") for choice in choices]) or "nothing"
            raise file.error(f"{'no key was given' if key is None else f'it has no {key!r}'}: --key may be {keys}")
        node = root[path]
        if isinstance(node, h5py.Dataset):
            shape, dtype = node.shape, node.dtype
        elif node.attrs.get("encoding-type") == "csr_matrix":
            shape, dtype = tuple(map(int, node.attrs["shape"])), node["data"].dtype
        else:
            raise file.error(f"{path} is a {node.attrs.get('encoding-type')}, not a dense array or a csr_matrix")
        head = matrix_head(shape, dtype)
        obs = root.get("obs")
        members = dict(obs.items()) if isinstance(obs, h5py.Group) else {}
        observed = [name for name in members if name not in ("__categories", MATRIX)]
        head |= {name: _observations(members[name], slice(0, 1)) for name in observed}
        kinds: dict[str, Kind] = {
            name: "label" for name in observed if members[name].attrs.get("encoding-type") == "categorical"
        }
    ranges = row_ranges(*shape)
    blocks = [Block(partial(_read, file, path, observed, start, stop), stop - start) for start, stop in ranges]
    return Reader(head, blocks, (MATRIX,), kinds)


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


def _read(file: File, path: str, observed: list[str], start: int, stop: int) -> Columns:
    h5py = require("h5py", "An .h5ad file")
    with file.open() as stream, h5py.File(stream, "r") as root:
        node = root[path]
        if isinstance(node, h5py.Dataset):
            points = node[start:stop]
        else:
            from scipy.sparse import csr_array

            pointers = node["indptr"][start : stop + 1]
            entries = slice(pointers[0], pointers[-1])
            parts = node["data"][entries], node["indices"][entries], pointers - pointers[0]
            points = csr_array(parts, shape=(stop - start, node.attrs["shape"][1])).toarray()
        return {MATRIX: points} | {name: _observations(root["obs"][name], slice(start, stop)) for name in observed}
