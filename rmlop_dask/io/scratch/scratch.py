"""Scratch data: named records of arrays, each written once, whole, by one task."""

import json
import math
import os
import threading
import uuid
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Mapping

import numpy as np

from rmlop_dask.errors import StoreError
from rmlop_dask.io.common.folders import Folder

Record = dict[str, np.ndarray]

CACHE_BYTES = 128 << 20
ALIGNMENT = 64
_METADATA = json.dumps(
    {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [2**53],
        "data_type": "variable_length_bytes",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [1]}},
        "chunk_key_encoding": {"name": "v2", "configuration": {"separator": "."}},
        "fill_value": "",
        "codecs": [{"name": "vlen-bytes", "configuration": {}}, {"name": "crc32c"}],
    }
).encode()


class DamageError(StoreError):
    """Something that a run wrote is missing, or is not as it was written."""


class Scratch(ABC):
    """A place for records. Readers share them, and so must not change them.

    Attributes:
        cache_bytes: How much of the records each process keeps in memory.
        most_cached: The most that is worth keeping.
    """

    cache_bytes = most_cached = CACHE_BYTES

    @abstractmethod
    def put(self, name: str, record: Mapping[str, np.ndarray]) -> None:
        """Keep a record. The part of `name` before its last slash is the folder that it is in."""

    @abstractmethod
    def get(self, name: str) -> Record:
        """The record that was put under `name`."""

    @abstractmethod
    def drop(self, folder: str) -> None:
        """Delete all records in a folder."""

    @abstractmethod
    def close(self) -> None:
        """Free what only this process holds."""


class ZarrScratch(Scratch):
    """Records that every worker sees. A folder is a zarr array of byte strings, and record `folder/i` its chunk i.

    Chunks are coded here, not by zarr's calls, so that a put or a get is one request and one checksum.

    Attributes:
        replaying: While true, `drop` does nothing: an earlier attempt did it, and may have used the names again.
    """

    def __init__(self, root: Folder | os.PathLike[str]) -> None:
        self.root = Folder.at(root)
        self.root.create()
        self.replaying, self._attempt = False, uuid.uuid4().hex

    def put(self, name: str, record: Mapping[str, np.ndarray]) -> None:
        key, data = _key(name), _pack(record)
        metadata = f"{key.rpartition('/')[0]}/zarr.json".lstrip("/")
        if _CACHE.get((self._attempt, metadata)) is None:
            self.root.write(metadata, _METADATA)
            _CACHE.put((self._attempt, metadata), {}, len(_METADATA), self.cache_bytes)
        self.root.write(key, data.data)
        _CACHE.put((self._attempt, name), _unpack(data), data.nbytes, self.cache_bytes)

    def get(self, name: str) -> Record:
        record = _CACHE.get((self._attempt, name))
        if record is None:
            content = self.root.read_aligned(_key(name))
            if content is None or not is_sealed(content):
                fault = "missing" if content is None else "damaged"
                raise DamageError(f"the scratch record {self.root / name} is {fault}")
            record = _unpack(content)
            _CACHE.put((self._attempt, name), record, len(content), self.cache_bytes)
        return record

    def drop(self, folder: str) -> None:
        if not self.replaying:
            _CACHE.forget(self._attempt, folder + "/")
            (self.root / folder).remove()

    def close(self) -> None:
        _CACHE.forget(self._attempt, "")


def checksum(content: bytes | np.ndarray) -> bytes:
    """The four bytes that zarr's crc32c codec appends."""
    import google_crc32c

    return int(google_crc32c.value(content)).to_bytes(4, "little")


def is_sealed(content: bytes | np.ndarray) -> bool:
    """Whether some bytes end in their checksum."""
    return len(content) > 4 and checksum(np.frombuffer(content, np.uint8)[:-4]) == bytes(content[-4:])


def _key(name: str) -> str:
    return name if name.rpartition("/")[2].isdecimal() else f"{name}/0"


def _pack(record: Mapping[str, np.ndarray]) -> np.ndarray:
    """The count (1) and length of the strings; the header's length, the header and each array, aligned; a checksum."""
    header = json.dumps([(name, values.dtype.str, values.shape) for name, values in record.items()]).encode()
    sizes = [16 + len(header), *(values.nbytes for values in record.values())]
    size = sum(size + -size % ALIGNMENT for size in sizes)
    if size >= 2**32:
        raise StoreError(f"a chunk needs a record of {size / 1e9:.1f} GB, and the limit is 4 GB: lower chunk_size")
    data = np.zeros(size + 4, np.uint8)
    data[:16].view("<u4")[:] = 1, size - 8, len(header), 0
    data[16 : sizes[0]] = np.frombuffer(header, np.uint8)
    for name, room in _unpack(data).items():
        room[...] = record[name]
    data[size:] = np.frombuffer(checksum(data[:size]), np.uint8)
    return data


def _unpack(data: np.ndarray) -> Record:
    end = 16 + int.from_bytes(data[8:16].tobytes(), "little")
    record = {}
    for name, dtype, shape in json.loads(data[16:end].tobytes()):
        start = end + -end % ALIGNMENT
        end = start + np.dtype(dtype).itemsize * math.prod(shape)
        record[name] = data[start:end].view(dtype).reshape(shape)
    return record


class _Cache:
    """The records that this process used last. Records never change, so a hit is always right."""

    def __init__(self) -> None:
        self._lock, self._bytes = threading.Lock(), 0
        self._records: OrderedDict[tuple[str, str], tuple[Record, int]] = OrderedDict()

    def get(self, key: tuple[str, str]) -> Record | None:
        with self._lock:
            if key not in self._records:
                return None
            self._records.move_to_end(key)
            return self._records[key][0]

    def put(self, key: tuple[str, str], record: Record, size: int, room: int) -> None:
        size += 256 * len(record)  # what each array's Python object takes
        with self._lock:
            self._bytes += size - self._records.pop(key, ({}, 0))[1]
            self._records[key] = record, size
            while self._bytes > room:
                self._bytes -= self._records.popitem(last=False)[1][1]

    def forget(self, attempt: str, prefix: str) -> None:
        with self._lock:
            for key in [key for key in self._records if key[0] == attempt and key[1].startswith(prefix)]:
                self._bytes -= self._records.pop(key)[1]


_CACHE = _Cache()
