"""Denoise, resample and fill the holes of point clouds in any dimension."""

import importlib
from typing import TYPE_CHECKING, Any

from .engine.tasks import forks as _forks  # noqa: F401  # it must be loaded before any fork

if TYPE_CHECKING:
    from . import datasets, metrics, plot
    from .api import denoise, fill_holes, find_holes, plan, repair, smooth
    from .api.imputing import impute, impute_file
    from .batch.run import Outcome, repair_many
    from .engine.planning import Plan
    from .errors import InputError, RmlopError, StoreError
    from .params import Hole, Settings
    from .results.hole_list import HoleList
    from .results.result import Result, open_result
    from .transformer import ManifoldProjector as ManifoldProjector

__all__ = [
    "Hole",
    "HoleList",
    "InputError",
    "Outcome",
    "Plan",
    "Result",
    "RmlopError",
    "Settings",
    "StoreError",
    "datasets",
    "denoise",
    "fill_holes",
    "find_holes",
    "impute",
    "impute_file",
    "metrics",
    "open_result",
    "plan",
    "plot",
    "repair",
    "repair_many",
    "smooth",
]

# Names load on first use, so that `rmlop --help` does not wait for numba and Dask.
_HOMES = {
    "api": ("denoise", "fill_holes", "find_holes", "plan", "repair", "smooth"),
    "api.imputing": ("impute", "impute_file"),
    "batch.run": ("Outcome", "repair_many"),
    "engine.planning": ("Plan",),
    "errors": ("InputError", "RmlopError", "StoreError"),
    "results.hole_list": ("HoleList",),
    "params": ("Hole", "Settings"),
    "results.result": ("Result", "open_result"),
    "transformer": ("ManifoldProjector",),  # not in __all__, since it needs scikit-learn
}
_MODULES = ("datasets", "metrics", "plot")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
