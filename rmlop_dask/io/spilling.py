"""Scratch data that one process keeps: in memory as far as they fit, and beyond that in files of its own."""

import os
import threading
import uuid
from collections.abc import Mapping

import numpy as np

from .folders import Folder
from .scratch import Record, Scratch, pack, unpack

_MAPPED_BYTES = 4 << 20


class SpillingScratch(Scratch):
    """Beyond `cache_bytes` the oldest records go to a temporary folder, which is made only then.

    The newest are those of the steps, which are soon dropped and so need never be written.
    """

    most_cached = 2 << 30

    def __init__(self) -> None:
        self._lock, self._bytes, self._closed = threading.Lock(), 0, False
        self._root: Folder | None = None
        self._records: dict[str, Record] = {}
        self._sizes: dict[str, int] = {}  # oldest first, and without those that are being written
        self._files: dict[str, Folder] = {}

    def put(self, name: str, record: Mapping[str, np.ndarray]) -> None:
        size = sum(values.nbytes for values in record.values())
        with self._lock:
            self._bytes += size - self._sizes.pop(name, 0)
            self._records[name], self._sizes[name] = dict(record), size
        while surplus := self._surplus():
            oldest, root = surplus
            root.write(file := uuid.uuid4().hex, pack(self._records[oldest]).data)
            self._files[oldest] = root / file
            del self._records[oldest]

    def get(self, name: str) -> Record:
        if (record := self._records.get(name)) is not None:
            return record
        path = (file := self._files[name]).path
        with file.failing("read"):
            # A map costs only the pages that are read, but holds its file open, and a task may hold many small records.
            small = os.path.getsize(path) < _MAPPED_BYTES
            return unpack(np.fromfile(path, np.uint8) if small else np.asarray(np.memmap(path, mode="c")))

    def drop(self, folder: str) -> None:
        for name in [name for name in self._records if name.startswith(folder + "/")]:
            self._bytes -= self._sizes.pop(name)
            del self._records[name]
        for name in [name for name in self._files if name.startswith(folder + "/")]:
            self._files.pop(name).remove()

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
            return oldest, self._root
