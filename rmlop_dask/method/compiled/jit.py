"""numba's options, in one place. Every kernel is serial and releases the GIL: Dask is the only parallelism."""

import contextlib
import logging
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from .compiler import Compiler

Function = TypeVar("Function", bound=Callable[..., Any])

_njit: Any = numba.njit  # its stubs leave out some options
# Everything in `fastmath` but the promises that no value is infinite or NaN.
_FAST = {"reassoc", "contract", "arcp", "nsz", "afn"}
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": _FAST, "pipeline_class": Compiler}


Special = tuple[int, ...]
"""Empty, or not: part of a kernel's argument types, so that it is compiled apart for the commonest sizes."""


def special(common: bool) -> Special:
    """The marker under which `len(marker)`, and all that follows from it, is a constant to the compiler."""
    return (0,) * common


class _Notice(event.Listener):
    """Says, once in a process, why its run is slow."""

    _unsaid = threading.Lock()

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("rmlop_dask.") and self._unsaid.acquire(False):
            logging.getLogger(__name__).warning("Compiling kernels for this machine: up to a minute, and only once.")

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _Notice())


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the code on disk if any cache folder is writable."""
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
