"""What a job will need, worked out before it runs, and the refusal of one that cannot fit in memory."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from html import escape
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import Source
from rmlop_dask.method.geometry.sketch import fit_sketch
from rmlop_dask.method.placing.sampling import evenly
from rmlop_dask.params import Settings

from .stages.costs import IDLE_BYTES, Outline, cache_bytes, chunk_count, halo_share, sketch_rows, task_bytes
from .stages.survey import Block, check_columns, check_size, record_of
from .tasks.runner import Runner
from .tasks.schedulers import own_worker, thread_count

_USABLE = 0.95  # a nanny restarts a worker at this share of its limit
_PEEKED_BLOCKS, _PEEKED_ROWS = 3, 2000  # what a plan reads, and of each block keeps: more is surer, and slower
_COSTLIEST_DIMENSION = 6  # neighbourhoods double with each dimension up to this one


class _Work(NamedTuple):
    """A cost for each row: fixed; and for each surface's worth of neighbours, and entry of a frame, record and row."""

    fixed: float
    near: float = 0
    frame: float = 0
    width: float = 0
    column: float = 0

    def of(self, outline: Outline) -> float:
        near, frame = 2 ** min(outline.dimension, _COSTLIEST_DIMENSION) / 4, outline.dimension * outline.sketch
        return float(np.dot(self, (1, near, frame, outline.width, outline.columns)))


# Measured, for an input row with its halo and for an output point. They only inform the user, and decide nothing.
_ROW_MICROSECONDS, _POINT_MICROSECONDS = _Work(2.5, 1, 0.1, 0.05, 0.02), _Work(15, 15, 1, column=0.01)
_ROW_BYTES, _FIT_BYTES, _POINT_BYTES = _Work(0, width=8), _Work(40, frame=4, width=8), _Work(0, 200, 12)


class Workers(NamedTuple):
    """The threads of all workers, and the threads and the memory limit of the one that has least."""

    threads: int
    threads_each: int
    memory: int | None

    @classmethod
    def of(cls, runner: Runner) -> "Workers":
        """A cluster's workers, or else this process and its machine."""
        if runner.client is None:
            import psutil

            memory = psutil.virtual_memory().total
            if worker := own_worker():
                return cls(1, 1, worker.memory_manager.memory_limit or memory)
            return cls(thread_count(), thread_count(), memory)
        workers = runner.client.scheduler_info(n_workers=-1)["workers"].values()
        limits = [(worker["memory_limit"], worker["nthreads"]) for worker in workers if worker["memory_limit"]]
        memory, each = min(limits, default=(None, 1))
        return cls(max(sum(worker["nthreads"] for worker in workers), 1), each, memory)


@dataclass(frozen=True, repr=False)
class Plan:
    """What a job is expected to need. The sizes are estimates, and the time is a rough one.

    Attributes:
        rows: The input rows that are used.
        n_points: The output points.
        dimension: A first guess at the intrinsic dimension.
        chunks: How many chunks the cloud is cut into.
        halo_share: The rows that a chunk reads of its neighbours, as a share of its own.
        task_bytes: The memory of the largest task.
        worker_bytes: The memory of a worker that runs one such task.
        memory_limit: The memory that a worker has, if that is known.
        tasks_at_once: How many tasks a worker runs at once: fewer than its threads where memory is tight.
        scratch_bytes: The most scratch data at any time.
        threads: The threads of all workers.
        seconds: The run's time on those threads.
    """

    rows: int
    n_points: int
    dimension: int
    chunks: int
    halo_share: float
    task_bytes: int
    worker_bytes: int
    memory_limit: int | None
    tasks_at_once: int
    scratch_bytes: int
    threads: int
    seconds: float

    def to_json(self) -> dict[str, Any]:
        """The plan as JSON values."""
        return asdict(self)

    def lines(self) -> dict[str, str]:
        """The plan in words, by topic."""
        limit = f" of its {size_text(self.memory_limit)}" if self.memory_limit else ""
        return {
            "points": f"{self.rows:,} in, {self.n_points:,} out; dimension about {self.dimension}",
            "chunks": f"{self.chunks:,}, whose halos add {self.halo_share:.0%}",
            "memory": f"{size_text(self.task_bytes)} a task; a worker needs {size_text(self.worker_bytes)}{limit}, "
            f"and runs {self.tasks_at_once} at once",
            "scratch": size_text(self.scratch_bytes),
            "time": f"about {time_text(self.seconds)} on {self.threads:,} threads",
        }

    def __repr__(self) -> str:
        return (
            f"<Plan: {self.chunks:,} chunks, {size_text(self.task_bytes)} a task, "
            f"{size_text(self.scratch_bytes)} of scratch data, about {time_text(self.seconds)}>"
        )

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>" for name, text in self.lines().items()
        )
        return f"<div><p><b>Plan</b></p><table>{rows}</table></div>"


def size_text(size: float) -> str:
    """Bytes in the decimal units that `--memory-limit` takes."""
    unit, name = (1e12, "TB") if size >= 1e12 else (1e9, "GB") if size >= 0.9995e9 else (1e6, "MB")
    return f"{size / unit:.3g} {name}"


def time_text(seconds: float) -> str:
    """A duration, no more exactly than it is known."""
    unit, name = (3600, "h") if seconds >= 5400 else (60, "min") if seconds >= 90 else (1, "s")
    return f"{float(f'{seconds / unit:.2g}'):g} {name}"


def peek(runner: Runner, source: Source, settings: Settings) -> Outline:
    """An input's outline, from a few of its blocks."""
    columns = len(source.schema.columns)
    check_columns(columns, settings)
    numbers = evenly(len(source.blocks), min(len(source.blocks), _PEEKED_BLOCKS))
    task = partial(_some_rows, min(sketch_rows(columns) // _PEEKED_BLOCKS, _PEEKED_ROWS))
    sample = np.concatenate(runner.map("plan", task, [(source.blocks[number],) for number in numbers]))
    check_size(source.rows, settings)
    if len(sample) < 3:
        return Outline.least(source, settings)
    sketch = fit_sketch(sample, settings.seed, settings.sketch_size, settings.rank, settings.dimension or 0)
    return Outline.of(sample[evenly(len(sample), min(len(sample), _PEEKED_ROWS))], sketch, source.rows, settings)


def make_plan(outline: Outline, settings: Settings, workers: Workers) -> Plan:
    """The plan, or an error if a worker cannot hold one chunk."""
    rows, dimension = outline.rows, outline.dimension
    outputs, chunks = outline.outputs(settings), chunk_count(outline, settings)
    halo, task = halo_share(outline, outputs, chunks), task_bytes(outline, settings)
    room = _room(workers.memory)
    if task > room:
        raise _refusal(outline, settings, workers.memory or 0)
    at_once = int(min(room // task, workers.threads_each))
    busy = min(workers.threads * at_once / workers.threads_each, chunks)
    seconds = (rows * (1 + halo) * _ROW_MICROSECONDS.of(outline) + outputs * _POINT_MICROSECONDS.of(outline)) / 1e6
    scratch = rows * (_ROW_BYTES.of(outline) + (1 + halo) * _FIT_BYTES.of(outline)) + outputs * _POINT_BYTES.of(outline)
    worker = IDLE_BYTES + cache_bytes(workers.memory) + task
    sizes = (task, worker, workers.memory, at_once, int(scratch))
    return Plan(rows, outputs, dimension, chunks, halo, *sizes, workers.threads, seconds / busy)


def _room(memory: int | None) -> float:
    return 2.0**62 if memory is None else _USABLE * memory - IDLE_BYTES - cache_bytes(memory)


def _refusal(outline: Outline, settings: Settings, memory: int) -> InputError:
    outputs = outline.outputs(settings)
    size = outputs // chunk_count(outline, settings)
    sizes = [int(f"{lead}{'0' * zeros}") for zeros in range(9, 0, -1) for lead in (7, 5, 3, 2, 1)]
    needs = {s: task_bytes(outline, replace(settings, chunk_size=s)) for s in sizes if s < size}
    need = task_bytes(outline, settings)

    def whole(task: int) -> str:
        return size_text((IDLE_BYTES + cache_bytes(memory) + task) / _USABLE)

    fitting = next((s for s, task in needs.items() if task <= _room(memory)), None)
    remedy = (
        f"chunk_size={fitting} (--chunk-size {fitting}) would fit"
        if fitting
        else f"no --chunk-size would fit, and the smallest needs {whole(min(needs.values(), default=need))}"
    )
    return InputError(f"a worker needs {whole(need)} for one chunk, and its limit is {size_text(memory)}: {remedy}")


def _some_rows(count: int, block: Block) -> np.ndarray:
    points = record_of(block).points
    points = points[np.random.default_rng(0).choice(len(points), min(len(points), count), replace=False)]
    return np.unique(points[np.isfinite(points).all(1)], axis=0)
