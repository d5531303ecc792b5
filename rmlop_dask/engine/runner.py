"""Running one stage: the same flat graph on Dask's threads, a configured scheduler or the active Client."""

import functools
import itertools
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import dask
import dask.base
import dask.local
import dask.threaded

from ..errors import StoreError
from ..io.scratch import Scratch

Value = TypeVar("Value")

_BATCHES_PER_THREAD = 2


class Progress(NamedTuple):
    """How far a stage is: `done` of `total` tasks."""

    stage: str
    done: int
    total: int


class Runner:
    """Runs stages, and keeps the seconds that each took."""

    def __init__(self, progress: Callable[[Progress], None] | None = None) -> None:
        self._get = dask.base.get_scheduler() or dask.threaded.get
        self._progress = progress or (lambda _: None)
        owner = getattr(self._get, "__self__", None)
        self.client = owner if hasattr(owner, "scheduler_info") else None
        self.shares_memory = self._get in (dask.threaded.get, dask.local.get_sync)
        self.seconds: dict[str, float] = {}

    @property
    def is_local(self) -> bool:
        """Whether all workers are on this machine, and so see its temporary folder."""
        if self.client is None:
            return True
        addresses = self.client.nthreads()
        return all(address.startswith("inproc://") or "://127." in address for address in addresses)

    def map(self, stage: str, task: Callable[..., Value], items: Sequence[tuple[Any, ...]]) -> list[Value]:
        """`task(*item)` for each item, in order. What a task returns is small; its data go to the scratch."""
        if not items:
            return []
        start = time.perf_counter()
        self._progress(Progress(stage, 0, len(items)))
        if any(dask.is_dask_collection(value) for item in items for value in item):
            batches = dask.compute(*(dask.delayed(_Batch(task, [()]))(*item) for item in items), scheduler=self._get)
        else:
            count = len(items)
            if self.client is not None:
                count = min(count, _BATCHES_PER_THREAD * max(sum(self.client.nthreads().values()), 1))
            edges, name = [len(items) * i // count for i in range(count + 1)], f"{stage}-{uuid.uuid4().hex}"
            graph = {(name, i): (_Batch(task, items[a:b]),) for i, (a, b) in enumerate(itertools.pairwise(edges))}
            batches = self._run(stage, graph, len(items))
        self._progress(Progress(stage, len(items), len(items)))
        self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - start
        return [value for batch in batches for value in batch]

    def call(self, stage: str, task: Callable[..., Value], *arguments: Any) -> Value:
        """One task."""
        return self.map(stage, task, [arguments])[0]

    def check_workers(self, scratch: Scratch, inputs: Sequence[str]) -> None:
        """Have every worker prove that it sees the input and the scratch data."""
        if self.client is not None:
            import numpy as np

            scratch.put("proof/0", {"token": np.ones(1)})
            for worker, unseen in self.client.run(_first_unseen, scratch, inputs).items():
                if unseen:
                    raise StoreError(f"worker {worker} cannot see {unseen}: use a place that all workers share")

    def _run(self, stage: str, graph: dict[Any, Any], total: int) -> Sequence[Any]:
        done = 0

        def finished(_: Any, batch: list[Any], *__: Any) -> None:
            nonlocal done
            done += len(batch)
            self._progress(Progress(stage, done, total))

        if self.client is None:
            get = dask.local.get_sync if self.shares_memory and len(graph) == 1 else self._get
            return get(graph, list(graph), callbacks=[(None, None, None, finished, None)])
        from distributed import as_completed

        futures = self.client.get(graph, list(graph), sync=False)
        try:
            for _, batch in as_completed(futures, with_results=True):
                finished(None, batch)
            return self.client.gather(futures)
        except BaseException:
            self.client.cancel(futures)
            raise


class _Batch:
    """Some items of a stage as one task. Dask does not look inside it."""

    def __init__(self, task: Callable[..., Any], items: Sequence[tuple[Any, ...]]) -> None:
        self.task, self.items = task, items

    def __call__(self, *first: Any) -> list[Any]:
        with one_blas_thread():
            return [self.task(*first, *item) for item in self.items]


def _first_unseen(scratch: Scratch, inputs: Sequence[str]) -> str | None:
    try:
        scratch.get("proof/0")
    except StoreError:
        return "the store"
    return next((f"the input {path}" for path in inputs if "://" not in path and not os.path.exists(path)), None)


_BLAS_LOCK = threading.Lock()
_BLAS_USERS: list[Any] = []


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS, for the controller to find
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread while any task runs: its bits change with its number of threads."""
    with _BLAS_LOCK:
        _BLAS_USERS.append(None if _BLAS_USERS else _blas().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _BLAS_LOCK:
            if limit := _BLAS_USERS.pop():
                limit.restore_original_limits()
