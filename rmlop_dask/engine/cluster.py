"""The cluster that a command asks for."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import InputError

# Nobody reads these workers' profiles. They hold no results, and a paused one would only keep its batches waiting.
_LOCAL = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
}


@contextmanager
def connect(workers: int | None, memory_limit: str | None, scheduler: str | None) -> Iterator[None]:
    """Keep a Client active: on local worker processes, on a running scheduler, or, given neither, none."""
    if workers and scheduler:
        raise InputError("--workers starts a cluster, and --scheduler joins one: use one or the other")
    if memory_limit and not workers:
        raise InputError("--memory-limit is for the workers that --workers starts")
    if not (workers or scheduler):
        yield
        return
    import dask
    from dask.utils import parse_bytes
    from distributed import Client, LocalCluster

    if scheduler:
        try:
            client = Client(scheduler, timeout=10)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}: {error}") from None
        with client:
            yield
        return
    try:
        limit = parse_bytes(memory_limit) if memory_limit else "auto"
    except ValueError:
        raise InputError(f"--memory-limit takes a size such as 2GB, not {memory_limit!r}") from None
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
