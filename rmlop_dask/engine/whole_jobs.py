"""Whole jobs as tasks, side by side: for clouds too small to keep a scheduler busy alone."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rmlop_dask.errors import RmlopError

from .planning import Workers
from .stages.costs import IDLE_BYTES
from .tasks.batches import one_blas_thread
from .tasks.runner import Finished, Runner
from .tasks.schedulers import active_scheduler, run_graph

# The largest job that runs as one task, which saves all scheduling and keeps no progress; and that when threads idle.
_MOST_BYTES, _FEW_JOBS_BYTES = 2_000_000_000, 50_000_000
_ROW_BYTES, _VALUE_BYTES = 1000, 40  # what such a job holds: a higher guess is safer, and runs fewer side by side

Halt = Callable[[], bool]


class InlineRunner(Runner):
    """Runs each stage in the calling thread, whatever scheduler is active, until `halted` says to give up."""

    def __init__(self, halted: Halt) -> None:
        super().__init__()
        self.client, self.shares_memory, self._halted = None, True, halted

    def _run(self, stage: str, task: Callable[..., Any], items: dict[int, Any], finished: Finished) -> None:
        for index, item in items.items():
            if self._halted():
                raise RmlopError("the batch was interrupted")
            with one_blas_thread():
                finished([index], [task(*item)])


def whole_job_bytes(rows: int, columns: int) -> int:
    """About the memory of a job that keeps its scratch data in memory."""
    return rows * (_ROW_BYTES + _VALUE_BYTES * columns)


def whole_job_limit(runner: Runner, jobs: int) -> float:
    """The memory up to which a job runs as one task. With fewer jobs than threads, it pays to spread each."""
    workers = Workers.of(runner)
    share = _MOST_BYTES if workers.memory is None else (workers.memory - IDLE_BYTES) / workers.threads_each / 2
    return min(share, _MOST_BYTES if jobs >= workers.threads else _FEW_JOBS_BYTES)


def side_by_side(
    runner: Runner, task: Callable[[Any, Halt], Any], items: Sequence[Any], finished: Callable[[int, Any], None]
) -> None:
    """Run `task(item, halted)` for each item, and tell `finished` its place and value as each ends.

    The value is an `RmlopError` for an item that kept killing its workers.
    """
    if runner.client is not None:
        # The first job leaves the compiled kernels on disk, for the other workers to load.
        for places in range(len(items))[:1], range(1, len(items)):
            _on_cluster(runner.client, {place: _Call(task, items[place], _never) for place in places}, finished)
        return
    ended = threading.Event()
    halted = ended.is_set if runner.shares_memory else _never
    graph = {("job", place): (_Call(task, item, halted),) for place, item in enumerate(items)}
    try:
        with one_blas_thread():
            run_graph(active_scheduler(), graph, lambda key, value: finished(key[1], value))
    finally:
        ended.set()


class _Call:
    """A call that Dask neither looks inside nor prints: its arguments may hold secrets."""

    def __init__(self, task: Callable[..., Any], *arguments: Any) -> None:
        self._call = partial(task, *arguments)

    def __call__(self) -> Any:
        return self._call()


def _never() -> bool:
    return False


def _on_cluster(client: Any, calls: dict[int, _Call], finished: Callable[[int, Any], None]) -> None:
    from concurrent.futures import CancelledError

    from distributed import KilledWorker, as_completed

    places = {client.submit(call, pure=False): place for place, call in calls.items()}
    try:
        for future in as_completed(places, loop=client.loop):
            try:
                value = future.result()
            except KilledWorker:
                value = RmlopError("workers keep dying on this file, most likely for want of memory")
            future.release()  # or else it is run again if its worker dies
            finished(places[future], value)
    except CancelledError:
        raise RmlopError("the cluster was lost or gave up the work: the same batch goes on from here") from None
    finally:
        for future in places:
            future.release()
