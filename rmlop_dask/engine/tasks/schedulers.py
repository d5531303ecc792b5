"""Which scheduler a job runs on, so that it never waits for a thread that cannot come."""

import functools
import logging
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import dask
import dask.base
import dask.local
import dask.system
import dask.threaded

from rmlop_dask.errors import RmlopError

from .forks import after_fork, inherited_clients

logger = logging.getLogger(__name__)

_PATIENCE = 20  # seconds without a worker before we say so: longer than a local one takes to start


def active_scheduler() -> Callable[..., Any]:
    """The active Client's `get`, the configured scheduler's, or `on_threads`.

    A job that is itself a cluster's task keeps to its own thread: such jobs may hold all the others.
    """
    if own_worker() is not None:
        return dask.local.get_sync
    # Asking Dask imports distributed, which a small job cannot afford; without it there is no Client.
    configured = "distributed" in sys.modules or dask.config.get("scheduler", None)
    get = dask.base.get_scheduler() if configured else None
    if get is None or get is dask.threaded.get or getattr(get, "__self__", None) in inherited_clients:
        return on_threads
    return get


def own_worker() -> Any:
    """The cluster's worker whose task this thread is running, if any."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return distributed.get_worker()
    return None


def thread_count() -> int:
    """The threads that Dask is told to use, or else the CPUs that this process may use."""
    pool = dask.config.get("pool", None)
    return int(getattr(pool, "_max_workers", 0) or dask.config.get("num_workers", None) or dask.system.cpu_count())


def on_threads(graph: Any, keys: Any, **options: Any) -> Any:
    """Dask's threaded scheduler on a pool of our own, since the caller's tasks may hold every thread of Dask's."""
    return dask.threaded.get(graph, keys, pool=_pool(thread_count()), **options)


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "rmlop")


after_fork(_pool.cache_clear)


def run_graph(get: Callable[..., Any], graph: dict[Any, Any], finished: Callable[[Any, Any], None]) -> None:
    """Tell `finished` each task's key and value: as it ends, or at last if the scheduler ignores callbacks."""
    untold = set(graph)

    def tell(key: Any, value: Any, *_: Any) -> None:
        if key in untold:
            untold.remove(key)
            finished(key, value)

    values = get(graph, list(graph), callbacks=[(None, None, None, tell, None)], chunksize=1)
    for key, value in zip(graph, values, strict=True):
        tell(key, value)


def wait_for_worker(client: Any) -> None:
    """Wait with a task in the queue, since an adaptive cluster starts a worker only for one."""
    if client is None or client.nthreads():
        return
    from distributed import LocalCluster

    future = client.submit(int, pure=False)
    try:
        with suppress(TimeoutError):
            future.result(_PATIENCE)
            return
        cluster = client.cluster
        if isinstance(cluster, LocalCluster) and not cluster.worker_spec and not getattr(cluster, "_adaptive", None):
            raise RmlopError("the cluster has no workers, and is starting none: call its scale or adapt")
        logger.warning("The cluster has no workers yet: waiting for one.")
        future.result()
    finally:
        future.release()
