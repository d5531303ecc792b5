"""Scratch data that one process keeps: in memory as far as they fit, and beyond that in files of its own."""

import threading
import uuid
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rmlop_dask.io.common.folders import Folder

from .scratch import ALIGNMENT, Record, Scratch

_MAPPED_BYTES = 4 << 20  # a larger record is mapped, which saves reading it all and costs an open file


class _Spilled(NamedTuple):
    """A record's file, its size, and each array's shape, type and start."""

    file: Folder
    size: int
    layout: dict[str, tuple[tuple[int, ...], np.dtype, int]]


class SpillingScratch(Scratch):
    """Beyond `cache_bytes` the oldest records go to a temporary folder, which is made only then.

    The newest are those of the steps, which are soon dropped and so need never be written.
    """

    most_cached = 2 << 30  # bytes: more spares the disk, and takes memory from the caller

    def __init__(self) -> None:
        self._lock, self._bytes, self._closed = threading.Lock(), 0, False
        self._root: Folder | None = None
        self._records: dict[str, Record] = {}
        self._sizes: dict[str, int] = {}  # oldest first, and without those that are being written
        self._files: dict[str, _Spilled] = {}

    def put(self, name: str, record: Mapping[str, np.ndarray]) -> None:
        size = sum(values.nbytes for values in record.values())
        with self._lock:
            self._bytes += size - self._sizes.pop(name, 0)
            self._records[name], self._sizes[name] = dict(record), size
        while surplus := self._surplus():
            oldest, file = surplus
            self._files[oldest] = _write(file, self._records[oldest])
            del self._records[oldest]

    def get(self, name: str) -> Record:
        record = self._records.get(name)
        return _read(self._files[name]) if record is None else record

    def drop(self, folder: str) -> None:
        for name in [name for name in self._records if name.startswith(folder + "/")]:
            self._bytes -= self._sizes.pop(name)
            del self._records[name]
        for name in [name for name in self._files if name.startswith(folder + "/")]:
            self._files.pop(name).file.remove()

    def close(self) -> None:
        with self._lock:
            self._closed = True  # or a task that is still running might make the folder again
        if self._root is not None:
            self._root.remove()

    def _surplus(self) -> tuple[str, Folder] | None:
        with self._lock:
            if self._bytes <= self.cache_bytes or self._closed:
                return None
            self._root = self._root or Folder.temporary()
            oldest = next(iter(self._sizes))
            self._bytes -= self._sizes.pop(oldest)
            return oldest, self._root / uuid.uuid4().hex


def _write(file: Folder, record: Record) -> _Spilled:
    layout = {}
    with file.failing("write"), open(file.path, "wb") as stream:
        for name, values in record.items():
            layout[name] = values.shape, values.dtype, stream.tell()
            stream.write(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
            stream.write(bytes(-values.nbytes % ALIGNMENT))
        return _Spilled(file, stream.tell(), layout)


def _read(spilled: _Spilled) -> Record:
    """A map costs only the pages that are read, but holds its file open, and a task may hold many small records."""
    file, size, layout = spilled
    with file.failing("read"):
        data = np.fromfile(file.path, np.uint8) if size < _MAPPED_BYTES else np.memmap(file.path, mode="c")
        return {name: np.ndarray(shape, dtype, data, start) for name, (shape, dtype, start) in layout.items()}
