"""Scratch data: named records of arrays, each written once, whole, by one task."""

import json
import shutil
import threading
import uuid
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..errors import StoreError

Record = dict[str, np.ndarray]

_CACHE_BYTES = 128 << 20
_ALIGNMENT = 64


class Scratch:
    """Records in this process's memory. Readers share them, and so must not change them."""

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}

    def put(self, name: str, record: Mapping[str, np.ndarray]) -> None:
        """Keep a record. The part of `name` before its last slash is the folder that it is in."""
        self._records[name] = dict(record)

    def get(self, name: str) -> Record:
        """The record that was put under `name`."""
        return self._records[name]

    def drop(self, folder: str) -> None:
        """Delete all records in a folder."""
        for name in [name for name in self._records if name.startswith(folder + "/")]:
            del self._records[name]


class ZarrScratch(Scratch):
    """Records that every worker sees: each is one checksummed zarr array of bytes."""

    def __init__(self, root: Path) -> None:
        self.root, self._run = root, uuid.uuid4().hex

    def put(self, name: str, record: Mapping[str, np.ndarray]) -> None:
        import zarr
        from zarr.codecs import Crc32cCodec

        data = _pack(record)
        zarr.create_array(self.root / name, data=data, chunks=data.shape, compressors=Crc32cCodec(), overwrite=True)
        _CACHE.put((self._run, name), _unpack(data), data.nbytes)

    def get(self, name: str) -> Record:
        import zarr

        record = _CACHE.get((self._run, name))
        if record is None:
            try:
                data = np.asarray(zarr.open_array(self.root / name, mode="r")[:])
                record = _unpack(data)
            except (OSError, ValueError) as error:
                raise StoreError(f"the scratch record {self.root / name} is missing or damaged: {error}") from None
            _CACHE.put((self._run, name), record, data.nbytes)
        return record

    def drop(self, folder: str) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)


def _pack(record: Mapping[str, np.ndarray]) -> np.ndarray:
    """The header's length, the header, then each array, aligned. Zeros, as a lost chunk reads, are no header."""
    header = json.dumps([(name, values.dtype.str, values.shape) for name, values in record.items()]).encode()
    pieces = [np.frombuffer(len(header).to_bytes(8, "little") + header, np.uint8)]
    pieces += [np.ascontiguousarray(values).reshape(-1).view(np.uint8) for values in record.values()]
    return np.concatenate([part for piece in pieces for part in (piece, np.zeros(-len(piece) % _ALIGNMENT, np.uint8))])


def _unpack(data: np.ndarray) -> Record:
    end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    record = {}
    for name, dtype, shape in json.loads(data[8:end].tobytes()):
        start = end + -end % _ALIGNMENT
        end = start + np.dtype(dtype).itemsize * int(np.prod(shape))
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

    def put(self, key: tuple[str, str], record: Record, size: int) -> None:
        with self._lock:
            self._bytes += size - self._records.pop(key, ({}, 0))[1]
            self._records[key] = record, size
            while self._bytes > _CACHE_BYTES:
                self._bytes -= self._records.popitem(last=False)[1][1]


_CACHE = _Cache()
