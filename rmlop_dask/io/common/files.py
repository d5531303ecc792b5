"""Files on a disk or behind an fsspec URL, and the errors that reading them can give."""

import glob
import importlib
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from rmlop_dask.errors import InputError, RmlopError

_CREDENTIALS = re.compile(r"://([^/@]*@)+|://[^/:@]*:(?!\d+/|:)[^@]*@")  # a secret key may hold a slash
_LONGEST_CAUSE = 300  # characters of a library's message: enough for its cause, and not the data that it may quote


def require(module: str, purpose: str) -> Any:
    """Import one of the optional libraries."""
    try:
        return importlib.import_module(module)
    except ImportError:
        library = module.partition(".")[0]
        extra = "plot" if library == "matplotlib" else "formats"
        raise InputError(f'{purpose} needs {library}: pip install "rmlop-dask[{extra}]"') from None


def _as_pattern(path: str, exists: Callable[[str], bool]) -> str:
    """A glob in which the folders that exist under their very names, such as `survey [2024]`, match only themselves."""
    folder = path
    while glob.has_magic(folder := os.path.dirname(folder)):
        if exists(folder):
            return glob.escape(folder) + path[len(folder) :]
    return path


@dataclass(frozen=True, repr=False)
class File:
    """An absolute path or a URL, with the options that open it."""

    path: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def at(cls, path: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> "File":
        text = os.fspath(path).removeprefix("file://")
        return cls(text if "://" in text else os.path.abspath(os.path.expanduser(text)), options or {})

    def __str__(self) -> str:
        """The path without a URL's user and password, or its query, which may hold a signature."""
        return self.path if self.local else _CREDENTIALS.sub("://", self.path.partition("?")[0])

    __repr__ = __str__

    @property
    def local(self) -> bool:
        return "://" not in self.path

    @property
    def suffix(self) -> str:
        return posixpath.splitext(str(self).rstrip("/"))[1].lower()

    def filesystem(self) -> tuple[Any, str]:
        import fsspec

        # Other processes write here too, so a remembered listing would be wrong.
        return fsspec.url_to_fs(self.path, **{**self.options, "use_listings_cache": False})

    def error(self, cause: str, line: int | None = None) -> InputError:
        return InputError(f"{self}: {cause}" if line is None else f"{self}, line {line}: {cause}")

    def explain(self, error: BaseException) -> str:
        """What a library said, on one line without the storage options or a URL's secrets."""
        if isinstance(error, FileNotFoundError):
            return "no such file or folder"
        text = getattr(error, "strerror", None) or str(error) or type(error).__name__
        text = re.sub(r"\w+://\S+", lambda url: str(File(url[0])), text.replace(self.path, str(self)))
        pending = [*self.options.values(), *self._url_secrets()]
        while pending:
            value = pending.pop()
            if isinstance(value, Mapping):
                pending.extend(value.values())
            elif isinstance(value, str) and value:
                text = text.replace(value, "***")
        return " ".join(text.split())[:_LONGEST_CAUSE]

    def _url_secrets(self) -> list[str]:
        """A library may quote the parts of a URL apart from it."""
        if self.local:
            return []
        address, _, query = self.path.partition("?")
        found = _CREDENTIALS.search(address)
        return [query, *(found[0][3:-1].split(":", 1)[-1:] if found else ())]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Name this file in whatever goes wrong: each library has its own errors for a damaged one."""
        try:
            yield
        except (RmlopError, MemoryError):
            raise
        except Exception as error:
            raise self.error(f"cannot be read: {self.explain(error)}") from None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.reading():
            if self.local:
                with open(self.path, "rb") as stream:
                    yield stream
            else:
                filesystem, path = self.filesystem()
                with filesystem.open(path, "rb") as stream:
                    yield stream

    def matches(self) -> list["File"]:
        """The files that this glob matches, in order of name; a plain path matches itself."""
        if not glob.has_magic(str(self)):
            return [self]
        with self.reading():
            filesystem, path = (os.path, self.path) if self.local else self.filesystem()
            if filesystem.exists(path):
                return [self]
            pattern = _as_pattern(path, filesystem.exists)
            if self.local:
                paths = glob.glob(pattern, recursive=True)
            else:
                paths = [filesystem.unstrip_protocol(path) for path in filesystem.glob(pattern)]
        if not paths:
            raise self.error("no file matches this pattern")
        return [File(path, self.options) for path in sorted(paths)]

    def check_size(self, stream: BinaryIO, needed: int) -> None:
        size = stream.seek(0, os.SEEK_END)
        if size < needed:
            raise self.error(f"is truncated: its header calls for {needed:,} bytes and it has {size:,}")

    def read_array(self, offset: int, dtype: np.dtype, count: int) -> np.ndarray:
        values = np.empty(count, dtype)
        with self.open() as stream:
            stream.seek(offset)
            if stream.readinto(values.view(np.uint8)) != values.nbytes:  # type: ignore[attr-defined]
                raise self.error("is truncated")
        return values
