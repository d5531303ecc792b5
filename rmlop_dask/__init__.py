"""Denoise, resample and fill the holes of point clouds in any dimension."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import denoise, find_holes, repair
    from .errors import InputError, RmlopError, StoreError
    from .params import Hole, Settings
    from .result import Result, open_result

__all__ = [
    "Hole",
    "InputError",
    "Result",
    "RmlopError",
    "Settings",
    "StoreError",
    "denoise",
    "find_holes",
    "open_result",
    "repair",
]

# Names load on first use, so that `rmlop --help` does not wait for numba and Dask.
_HOMES = {
    "api": ("denoise", "find_holes", "repair"),
    "errors": ("InputError", "RmlopError", "StoreError"),
    "params": ("Hole", "Settings"),
    "result": ("Result", "open_result"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
