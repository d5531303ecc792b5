"""What a batch keeps beside its outputs, to know later which it wrote, from what, and how."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from rmlop_dask.io.common.files import File
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.params import Hole

REPORT = "report.jsonl"
RECEIPTS = ".rmlop-batch"

_VERSION_KEYS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "updated", "created")


def read_receipt(folder: Folder, name: str) -> dict[str, Any]:
    """The receipt for an output; empty if it has none."""
    with suppress(ValueError):
        receipt = json.loads(folder.read(f"{RECEIPTS}/{name}.json") or b"")
        return receipt if isinstance(receipt, dict) else {}
    return {}


def write_receipt(folder: Folder, name: str, receipt: Mapping[str, Any]) -> None:
    """Replace an output's receipt; an empty one removes it."""
    if receipt:
        folder.write(f"{RECEIPTS}/{name}.json", json.dumps(receipt).encode())
    else:
        (folder / RECEIPTS / f"{name}.json").remove()


def stamp(file: File) -> str:
    """Changes when a file, or any file in a folder, is written: from sizes, and times or an object store's tags."""
    with file.reading():
        filesystem, path = Folder.at(file.path, file.options).filesystem()
        info = filesystem.info(path)
        found = filesystem.find(path, detail=True) if info["type"] == "directory" else {path: info}
    versions = {name.removeprefix(path): (info["size"], _version(info)) for name, info in found.items()}
    return fingerprint(versions)


def fingerprint(value: Any) -> str:
    """A short digest of JSON values, arrays and holes."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_as_json).encode()).hexdigest()[:32]


def _version(info: Mapping[str, Any]) -> str:
    return next((str(info[key]) for key in _VERSION_KEYS if key in info), "")


def _as_json(value: Any) -> Any:
    if isinstance(value, Hole):
        return value.to_json()
    return np.asarray(value).tolist() if hasattr(value, "__array__") else str(value)
