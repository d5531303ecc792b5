"""What a worker runs: some items of a stage, one after another, within the memory and the threads that it has."""

import functools
import io
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import cloudpickle
import numpy as np

from rmlop_dask.io.scratch.scratch import Scratch

from .forks import after_fork

_LARGE = 1 << 17  # bytes from which an array goes through the scratch: one more read, and not a copy in each task


class Batch:
    """Some items of a stage as one task. Dask does not look inside it.

    At most `slots` batches run at once in a process, so that tight memory idles threads and kills no worker.
    """

    def __init__(self, task: Callable[..., Any], items: Sequence[tuple[Any, ...]], slots: int | None) -> None:
        self.task, self.items, self.slots = task, items, slots

    def __call__(self, *first: Any) -> list[Any]:
        with _slot(self.slots), one_blas_thread():
            return [self.task(*first, *item) for item in self.items]


class Parcel:
    """A batch on its way to a worker. The scheduler passes it on unopened."""

    def __init__(self, task: bytes, items: bytes, slots: int | None) -> None:
        self.task, self.items, self.slots = task, items, slots

    def __call__(self) -> list[Any]:
        return Batch(pickle.loads(self.task), pickle.loads(self.items), self.slots)()


class Packer:
    """Pickles arguments for workers. Each large array goes once to the scratch, where it outlives any worker."""

    def __init__(self, scratch: Scratch | None) -> None:
        self._scratch, self._folder = scratch, f"arguments/{uuid.uuid4().hex}"
        self._sent: dict[int, tuple[str, np.ndarray]] = {}  # holding an array keeps its id its own

    def pack(self, value: Any) -> bytes:
        """`value`, for `pickle.loads`."""
        _Pickler(stream := io.BytesIO(), self).dump(value)
        return stream.getvalue()

    def stand_in(self, value: Any) -> tuple[Any, ...] | None:
        """How a worker fetches `value`, if it is a large array."""
        if self._scratch is None or type(value) is not np.ndarray or value.nbytes < _LARGE or value.dtype.kind in "OVT":
            return None
        turned = np.isfortran(value)
        if id(value) not in self._sent:
            name = f"{self._folder}/{len(self._sent)}"
            self._scratch.put(name, {"values": value.T if turned else value})
            self._sent[id(value)] = name, value
        return _fetch, (self._scratch, self._sent[id(value)][0], turned)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, packer: Packer) -> None:
        super().__init__(stream)
        self.packer = packer

    def reducer_override(self, value: Any) -> Any:
        return self.packer.stand_in(value) or super().reducer_override(value)


def _fetch(scratch: Scratch, name: str, turned: bool) -> np.ndarray:
    values = scratch.get(name)["values"]
    return values.T if turned else values


_SLOTS = threading.Condition()
_RUNNING: list[None] = []


@contextmanager
def _slot(slots: int | None) -> Iterator[None]:
    with _SLOTS:
        _SLOTS.wait_for(lambda: slots is None or len(_RUNNING) < slots)
        _RUNNING.append(None)
    try:
        yield
    finally:
        with _SLOTS:
            _RUNNING.pop()
            _SLOTS.notify_all()


_BLAS_LOCK = threading.Lock()
_BLAS_USERS: list[None] = []
_BLAS_LIMIT = ExitStack()
_BLAS_KEEPER = ThreadPoolExecutor(1, "rmlop-blas")  # threadpoolctl lets only the thread that set a limit lift it


def _start_afresh() -> None:
    """No task runs in a forked child, and the keeper's thread is gone."""
    global _SLOTS, _BLAS_LOCK, _BLAS_LIMIT, _BLAS_KEEPER
    _SLOTS, _BLAS_LOCK, _BLAS_LIMIT = threading.Condition(), threading.Lock(), ExitStack()
    _BLAS_KEEPER = ThreadPoolExecutor(1, "rmlop-blas")
    _RUNNING.clear()
    _BLAS_USERS.clear()


after_fork(_start_afresh)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  # loads SciPy's own BLAS, for the controller to find
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread while any task runs: its bits change with its number of threads."""
    with _BLAS_LOCK:
        if not _BLAS_USERS:
            _BLAS_KEEPER.submit(lambda: _BLAS_LIMIT.enter_context(_blas().limit(limits=1, user_api="blas"))).result()
        _BLAS_USERS.append(None)
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _BLAS_USERS.pop()
            if not _BLAS_USERS:
                _BLAS_KEEPER.submit(_BLAS_LIMIT.close).result()
