"""numba's options, in one place. Every kernel is serial and releases the GIL: Dask is the only parallelism."""

import contextlib
import functools
import hashlib
import importlib.util
import logging
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

_njit: Any = numba.njit  # its stubs leave out some options
# Everything in `fastmath` but the promises that no value is infinite or NaN.
_FAST = {"reassoc", "contract", "arcp", "nsz", "afn"}
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": _FAST}
_IMPORTS = re.compile(r"^from (\.[\w.]+|rmlop_dask\.[\w.]+) import", re.MULTILINE)


Special = tuple[int, ...]
"""Empty, or not: part of a kernel's argument types, so that it is compiled apart for the commonest sizes."""


def special(common: bool) -> Special:
    """The marker under which `len(marker)`, and all that follows from it, is a constant to the compiler."""
    return (0,) * common


@functools.cache
def source_digest(module: str) -> str:
    """Changes with the source of a loaded module, and of every module of this package that it draws on."""
    loaded = sys.modules[module]
    source = Path(loaded.__file__ or "").read_text("utf-8")
    helpers = (importlib.util.resolve_name(name, loaded.__package__) for name in _IMPORTS.findall(source))
    return hashlib.sha256("".join([source, *map(source_digest, helpers)]).encode()).hexdigest()[:12]


class _OnCompile(event.Listener):
    """Says, once in a process, why its run is slow, and clears away a kernel's outdated code."""

    _unsaid = threading.Lock()

    def on_start(self, started: Any) -> None:
        dispatcher = started.data["dispatcher"]
        function = dispatcher.py_func
        if not str(function.__module__).startswith("rmlop_dask."):  # numba tells of everyone's functions
            return
        if self._unsaid.acquire(False):
            logging.getLogger(__name__).warning("Compiling kernels for this machine: up to a minute, and only once.")
        if folder := dispatcher.stats.cache_path:
            module = function.__module__.rpartition(".")[2]
            for file in Path(folder).glob(f"{module}.*.nb[ic]"):
                if source_digest(function.__module__) not in file.name:
                    with contextlib.suppress(OSError):
                        file.unlink()

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _OnCompile())


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the code on disk if any cache folder is writable.

    numba files that code under the function's qualified name, and notices an edit only to its own file. With a digest
    of all its sources in the name, an upgrade or an edited helper is never served an old kernel.
    """
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    compiled = _njit(function, no_cfunc_wrapper=True, **_OPTIONS)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. It counts no references, so it cannot allocate or return an array.

    It is always inlined: otherwise each cached kernel brings its own optimised copy under one name, the first
    one loaded serves all, and a result's bits depend on the stage at which a worker joined. For the same reason
    no kernel calls another.
    """
    private = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, _njit(function, **private, **_OPTIONS))
