"""A folder that we write in, on a disk or behind an fsspec URL. Each file appears whole or not at all."""

import glob
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rmlop_dask.errors import RmlopError, StoreError

from .files import File

UNFINISHED = ".writing-"
"""How the name of a file starts until it is whole."""

_IN_USE = "in-use.lock"
_HELD: dict[str, Any] = {}  # the locks of this process's temporary folders


@dataclass(frozen=True, repr=False)
class Folder(File):
    """A place to keep files. The names that its methods take are relative to it, and may hold slashes."""

    @classmethod
    def at(cls, path: "str | os.PathLike[str] | Folder", options: Mapping[str, Any] | None = None) -> "Folder":
        if isinstance(path, Folder):
            return path
        file = File.at(path, options)
        return cls(os.path.realpath(file.path)) if file.local else cls(file.path.rstrip("/"), file.options)

    @classmethod
    def temporary(cls, parent: "Folder | None" = None) -> "Folder":
        """A new folder in `parent`, or else among the temporary files, where only this user can read it.

        On a disk it is locked until it is removed, and those that killed processes left beside it are removed now.
        """
        with (parent or cls("the temporary folder")).failing("write in"):
            folder = parent / f"rmlop-{uuid.uuid4().hex}" if parent else cls.at(tempfile.mkdtemp(prefix="rmlop-"))
            folder.create()
        if folder.local:
            _hold(folder.path)
            _remove_abandoned(os.path.dirname(folder.path))
        return folder

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.path}/{name}", self.options) if name else self

    @contextmanager
    def failing(self, action: str) -> Iterator[None]:
        """Name this folder in whatever goes wrong: each file system has errors of its own."""
        try:
            yield
        except (RmlopError, MemoryError):
            raise
        except Exception as error:
            raise StoreError(f"cannot {action} {self}: {self.explain(error)}") from None

    def kind(self) -> str | None:
        """Whether this is a "directory", a "file" or nothing."""
        if self.local:
            return "directory" if os.path.isdir(self.path) else "file" if os.path.lexists(self.path) else None
        with self.failing("read"), suppress(FileNotFoundError):
            filesystem, path = self.filesystem()
            return str(filesystem.info(path)["type"])
        return None

    def create(self) -> None:
        """Make the folder. An object store has none to make."""
        if self.local:
            with self.failing("write in"):
                os.makedirs(self.path, exist_ok=True)

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        with self.failing("read in"), suppress(FileNotFoundError, NotADirectoryError):
            if self.local:
                return Path(self.path, name).read_bytes()
            filesystem, path = self.filesystem()
            return bytes(filesystem.cat_file(f"{path}/{name}", start=0))
        return None

    def read_aligned(self, name: str) -> np.ndarray | None:
        """The same as an array of bytes that may be changed. From a disk, they are not copied on the way."""
        if not self.local:
            return None if (content := self.read(name)) is None else np.frombuffer(content, np.uint8).copy()
        with self.failing("read in"), suppress(FileNotFoundError, NotADirectoryError):
            return np.fromfile(f"{self.path}/{name}", np.uint8)
        return None

    def write(self, name: str, content: Any) -> None:
        """Write bytes. The folder itself is never made, so a late task cannot bring back one that was removed."""
        with self.failing("write in"):
            if not self.local:
                filesystem, path = self.filesystem()
                filesystem.pipe_file(f"{path}/{name}", bytes(content))
                return
            parent, temporary = self.path, f"{self.path}/{UNFINISHED}{uuid.uuid4().hex}"
            for part in name.split("/")[:-1]:
                with suppress(FileExistsError):
                    os.mkdir(parent := f"{parent}/{part}")
            try:
                with open(temporary, "wb") as stream:
                    stream.write(content)
                os.replace(temporary, f"{self.path}/{name}")
            except BaseException:
                Path(temporary).unlink(missing_ok=True)
                raise

    def names(self) -> list[str]:
        """What the folder holds, in order; nothing, if it does not exist."""
        with self.failing("list"), suppress(FileNotFoundError, NotADirectoryError):
            if self.local:
                return sorted(os.listdir(self.path))
            filesystem, path = self.filesystem()
            entries = (entry.rstrip("/") for entry in filesystem.ls(path, detail=False))
            return sorted(posixpath.basename(entry) for entry in entries if entry != path)
        return []

    def files(self) -> list[str]:
        """The names of all files in the folder, at any depth."""
        with self.failing("list"):
            filesystem, path = self.filesystem()
            return [entry.removeprefix(f"{path}/") for entry in filesystem.find(path)]

    def remove(self) -> None:
        """Delete the file or the folder, if it exists."""
        if lock := _HELD.pop(self.path, None):
            lock.release()
        with self.failing("remove"), suppress(FileNotFoundError):
            if not self.local:
                _remove_remote(*self.filesystem())
            elif os.path.isdir(self.path):
                shutil.rmtree(self.path, ignore_errors=True)
                shutil.rmtree(self.path)  # what tasks that were still running wrote meanwhile
            else:
                os.remove(self.path)

    def remove_unfinished(self) -> None:
        """Delete the files that a killed process was writing here."""
        for name in self.names():
            if name.startswith(UNFINISHED):
                (self / name).remove()


def _remove_remote(filesystem: Any, path: str) -> None:
    """fsspec's `rm` deletes in bulk, but takes `scan[1]` for a pattern, and would delete `scan1`."""
    if not glob.has_magic(path):
        filesystem.rm(path, recursive=True)
        return
    found = filesystem.find(path, withdirs=True, detail=True)
    for name in sorted(found, reverse=True):
        if found[name]["type"] != "directory":
            filesystem.rm_file(name)
        elif filesystem.exists(name):  # in an object store, a folder ends with its last file
            filesystem.rmdir(name)


def _hold(folder: str) -> None:
    """The lock gets its name only once it is held. A disk without locks gets none, and its folders stay."""
    import locket

    with suppress(OSError, locket.LockError):
        lock = locket.lock_file(f"{folder}/{UNFINISHED}lock", timeout=0)
        lock.acquire()
        _HELD[folder] = lock
        os.replace(f"{folder}/{UNFINISHED}lock", f"{folder}/{_IN_USE}")


def _remove_abandoned(parent: str) -> None:
    import locket

    for mark in glob.glob(f"{glob.escape(parent)}/rmlop-*/{_IN_USE}"):
        folder = os.path.dirname(mark)
        if folder not in _HELD and not os.path.islink(mark):
            with suppress(OSError, locket.LockError), locket.lock_file(mark, timeout=0):
                shutil.rmtree(folder)
