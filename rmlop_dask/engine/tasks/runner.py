"""Running one stage: the same flat graph on Dask's threads, a configured scheduler or the active Client."""

import itertools
import operator
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import dask
import dask.local

from rmlop_dask.errors import RmlopError
from rmlop_dask.io.scratch.journal import Journal
from rmlop_dask.io.scratch.scratch import DamageError, Scratch, ZarrScratch

from .batches import Batch, Packer, Parcel, one_blas_thread
from .schedulers import active_scheduler, on_threads, run_graph

__all__ = ["Progress", "Runner", "one_blas_thread"]

Value = TypeVar("Value")
Finished = Callable[[Sequence[int], Sequence[Any]], None]

# Batches for each of a cluster's threads. Steps are many and short; of other stages a failure should lose little.
_STEP_BATCHES, _OTHER_BATCHES = 3, 12
_MOST_BATCHES = 1000  # of a round, unless there are more threads: beyond it they would wait for the scheduler
_BATCH_SECONDS = 0.3  # a step that takes less is one batch for each thread; batching never changes a bit
_COMMIT_SECONDS, _COMMIT_SHARE = 0.1, 0.005  # the least time between commits within a stage, and its share of the run
_GRAPH_BYTES = 4 << 20  # sent to the scheduler at a time: more saves messages, and stalls it for longer
# A block of rows that only this process holds must travel in its task, and is more than Dask expects of a graph.
_BLOCKS_MAY_TRAVEL = {"distributed.admin.large-graph-warning-threshold": "64MB"}


class Progress(NamedTuple):
    """How far a stage is: `done` of `total` tasks."""

    stage: str
    done: int
    total: int


def batch_count(items: int, threads: int, each: int) -> int:
    """How many tasks a round is on a cluster: the same number for every thread, up to `each`."""
    return min(items, threads * min(each, max(_MOST_BATCHES // threads, 1)))


class Runner:
    """Runs stages, and keeps the seconds that each took.

    A run's stages are a function of the earlier ones' values. So with a journal, which `attach` gives, a later
    attempt calls the same stages in the same order, and only the tasks that have no entry run.

    Attributes:
        slots: How many tasks fit in a worker's memory at once, where that is fewer than its threads.
    """

    def __init__(self, progress: Callable[[Progress], None] | None = None) -> None:
        self._get = active_scheduler()
        self._progress = progress or (lambda _: None)
        owner = getattr(self._get, "__self__", None)
        self.client: Any = owner if hasattr(owner, "scheduler_info") else None
        self.shares_memory = self._get in (on_threads, dask.local.get_sync)
        self.seconds: dict[str, float] = {}
        self.slots: int | None = None
        self._step_seconds, self._pooled = 0.0, False
        self.attach(None)

    @property
    def is_local(self) -> bool:
        """Whether all workers are on this machine, and so see its temporary folder."""
        if self.client is None:
            return True
        addresses = self.client.nthreads()
        return all(address.startswith("inproc://") or "://127." in address for address in addresses)

    def attach(self, scratch: Scratch | None, journal: Journal | None = None) -> None:
        """From now on send large arguments through `scratch`, and count stages from 0 in `journal`."""
        self._scratch = scratch if isinstance(scratch, ZarrScratch) else None
        self._packer, self._journal, self._number = Packer(self._scratch), journal, 0
        self._replayed = max(journal.entries, default=-1) if journal else -1
        self._hold_drops()

    def map(self, stage: str, task: Callable[..., Value], items: Sequence[tuple[Any, ...]]) -> list[Value]:
        """`task(*item)` for each item, in order. What a task returns is small; its data go to the scratch."""
        if not items:
            return []
        number, total, journal = self._number, len(items), self._journal
        values, seconds = self._recall(stage, total)
        self._spend(stage, seconds)
        fresh: dict[int, Value] = {}
        start = since = time.perf_counter()

        def finished(indices: Sequence[int], batch: Sequence[Value]) -> None:
            nonlocal since
            fresh.update(zip(indices, batch, strict=True))
            done, now = len(values) + len(fresh), time.perf_counter()
            if done == total or now - since > max(_COMMIT_SECONDS, _COMMIT_SHARE * sum(self.seconds.values())):
                if journal is not None:
                    journal.commit(number, stage, total, fresh, now - since)
                self._spend(stage, now - since)
                values.update(fresh)
                fresh.clear()
                since = now
            self._progress(Progress(stage, done, total))

        if pending := {index: item for index, item in enumerate(items) if index not in values}:
            self._progress(Progress(stage, len(values), total))
            self._run(stage, task, pending, finished)
            if stage == "steps":
                self._step_seconds = time.perf_counter() - start
        self._number += 1
        self._hold_drops()
        return [values[index] for index in range(total)]

    def call(self, stage: str, task: Callable[..., Value], *arguments: Any) -> Value:
        """One task."""
        return self.map(stage, task, [arguments])[0]

    def _spend(self, stage: str, seconds: float) -> None:
        self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds

    def _hold_drops(self) -> None:
        """A stage is committed before its inputs are dropped, and those are gone before the next is committed."""
        if self._scratch is not None:
            self._scratch.replaying = self._number <= self._replayed

    def _recall(self, stage: str, total: int) -> tuple[dict[int, Any], float]:
        if self._journal is None:
            return {}, 0.0
        for entry in self._journal.entries.get(self._number, ()):
            if (entry.stage, entry.total) != (stage, total):
                raise DamageError(f"the unfinished run went on to {entry.stage!r} where this one goes on to {stage!r}")
        return self._journal.recall(self._number)

    def _run(self, stage: str, task: Callable[..., Any], items: dict[int, Any], finished: Finished) -> None:
        name = f"{stage}-{uuid.uuid4().hex}"
        if any(hasattr(value, "__dask_graph__") for item in items.values() for value in item):
            calls = [dask.delayed(Batch(task, [()], self.slots))(*item) for item in items.values()]
            finished(list(items), [batch[0] for batch in dask.compute(*calls, scheduler=self._get)])
        elif self.client is not None:
            self._submit(stage, name, task, items, finished)
        else:
            graph = {(name, index): (Batch(task, [item], self.slots),) for index, item in items.items()}
            # A lone task starts sooner in this thread. But once the pool has run, it can reuse the memory freed there.
            self._pooled |= len(graph) > 1
            get = dask.local.get_sync if self.shares_memory and not self._pooled else self._get
            run_graph(get, graph, lambda key, batch: finished(key[1:], batch))

    def _submit(
        self, stage: str, name: str, task: Callable[..., Any], items: dict[int, Any], finished: Finished
    ) -> None:
        """Each worker is offered the same run of neighbouring chunks at every stage, so that its cache hits."""
        from concurrent.futures import CancelledError

        from distributed import KilledWorker, as_completed

        workers = sorted(self.client.nthreads().items())
        threads = [address for address, count in workers for _ in range(count)]
        each = min(int(self._step_seconds / _BATCH_SECONDS) + 1, _STEP_BATCHES) if stage == "steps" else _OTHER_BATCHES
        count = batch_count(len(items), max(len(threads), 1), each)
        order, edges = list(items), [len(items) * i // count for i in range(count + 1)]
        batches = {(name, i): order[a:b] for i, (a, b) in enumerate(itertools.pairwise(edges))}
        packed, futures = self._packer.pack(task), []
        try:
            for home, group in itertools.groupby(batches, lambda key: threads[key[1] * len(threads) // count :][:1]):
                keys = list(group)
                parcels = [Parcel(packed, self._packer.pack([items[i] for i in batches[k]]), self.slots) for k in keys]
                loose = {"workers": home, "allow_other_workers": True} if home else {}
                at_once = max(_GRAPH_BYTES // max(len(parcel.items) for parcel in parcels), 1)
                with dask.config.set(_BLOCKS_MAY_TRAVEL):
                    futures += self.client.map(operator.call, parcels, key=keys, batch_size=at_once, **loose)
            for ready in as_completed(futures, loop=self.client.loop).batches():
                for future, batch in zip(ready, self.client.gather(ready), strict=True):
                    future.release()  # or else it is run again if its worker dies
                    finished(batches[future.key], batch)
        except KilledWorker:
            raise RmlopError(
                f"workers keep dying in stage {stage!r}, most likely for want of memory: "
                "give them more, or lower chunk_size (--chunk-size)"
            ) from None
        except CancelledError:
            raise RmlopError(f"the cluster was lost or gave up the work, in stage {stage!r}") from None
        finally:
            for future in futures:
                future.release()
