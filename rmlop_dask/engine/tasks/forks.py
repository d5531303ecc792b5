"""What a forked child must not use: it has its parent's pools and clients, but none of their threads."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

inherited_clients: list[Any] = []


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in every forked child, on the systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def _forget_dask() -> None:
    threaded: Any = sys.modules.get("dask.threaded")
    if threaded:
        threaded.default_pool, threaded.pools_lock = None, threading.Lock()
        threaded.pools.clear()
    if distributed := sys.modules.get("distributed"):
        inherited_clients.extend(distributed.Client._instances)


after_fork(_forget_dask)
