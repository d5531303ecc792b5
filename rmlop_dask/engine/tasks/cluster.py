"""The cluster that a command asks for."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rmlop_dask.errors import InputError

_CONNECT_SECONDS = 10  # enough for a busy scheduler, and soon over for a mistyped address

# Nobody reads these workers' profiles. They hold no results, and a paused one would only keep its batches waiting.
_LOCAL = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # By Dask's default, freed memory goes straight back to the system, and every array is paged in afresh.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
    # A terminal sends Ctrl-C to the workers too. It is for this process, which then stops them.
    "distributed.worker.preload": ["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\n"],
}


def parse_memory(limit: str | int) -> int:
    """A memory limit in bytes."""
    from dask.utils import parse_bytes

    with suppress(ValueError, TypeError, AttributeError, OverflowError):
        if (size := parse_bytes(limit)) > 0:
            return size
    raise InputError(f"memory_limit (--memory-limit) takes a size such as 2GB, not {limit!r}")


def check_cluster(workers: int | None, memory_limit: str | None, scheduler: str | None) -> None:
    """Refuse options that contradict each other."""
    if workers and scheduler:
        raise InputError("--workers starts a cluster, and --scheduler joins one: use one or the other")
    if memory_limit and not workers:
        raise InputError("--memory-limit is for the workers that --workers starts")


@contextmanager
def connect(workers: int | None, memory_limit: str | None, scheduler: str | None) -> Iterator[None]:
    """Keep a Client active: on local worker processes, on a running scheduler, or, given neither, none."""
    check_cluster(workers, memory_limit, scheduler)
    if not (workers or scheduler):
        yield
        return
    import dask
    from distributed import Client, LocalCluster

    if scheduler:
        try:
            client = Client(scheduler, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from None
        with client:
            yield
        return
    limit = parse_memory(memory_limit) if memory_limit else "auto"
    # The dashboard's default address listens on every interface, whatever `host` says.
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": True}
    with (
        dask.config.set(_LOCAL),
        LocalCluster(
            n_workers=workers, threads_per_worker=1, memory_limit=limit, silence_logs=logging.ERROR, **loopback
        ) as local,
        Client(local),
    ):
        yield
