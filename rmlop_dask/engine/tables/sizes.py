"""How large a table's chunks are, and what they cost."""

import math

import numpy as np

from rmlop_dask.engine.planning import Plan, Workers, size_text
from rmlop_dask.engine.stages.costs import IDLE_BYTES, cache_bytes
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.errors import InputError
from rmlop_dask.io.common.table import BLOCK_VALUES
from rmlop_dask.io.scratch.scratch import Scratch
from rmlop_dask.params import Settings

# A chunk has so many entries, within these counts of rows. Each row's search takes time in proportion to its chunk;
# smaller chunks have more rows at a cut, whose neighbours are all on one side.
_CHUNK_VALUES, _CHUNK_ROWS = 1 << 23, (256, 1 << 14)
_ASKED_ROWS = 32, 4  # `chunk_size` gives at least so many rows, and at most so many times the usual
_NOISE_ROWS = 4096  # at most, that the noise is estimated from
_SAMPLE_PER_CHUNK = 48  # sampled rows behind each cut: more make chunks more equal
_HELD_BYTES = 256 << 20  # scratch data that stay in the calling process: each is read once, so a disk costs little
_USABLE = 0.95  # a nanny restarts a worker at this share of its limit
# Measured. The bytes of a task for each entry of its chunk; microseconds for each row, and for each entry.
_ENTRY_BYTES, _ROW_MICROSECONDS, _ENTRY_MICROSECONDS = 72, 40, 0.6
_SCRATCH_COPIES = 2


def usual_rows(columns: int) -> int:
    """The most rows in a chunk, on average, unless `chunk_size` says otherwise."""
    return int(np.clip(_CHUNK_VALUES // columns, *_CHUNK_ROWS))


def chunk_count(rows: float, columns: int, settings: Settings) -> int:
    """The result depends on it, so it must not on the machine. An even count keeps two threads busy to the end."""
    usual = usual_rows(columns)
    if settings.chunk_size:
        return math.ceil(rows / np.clip(settings.chunk_size, _ASKED_ROWS[0], _ASKED_ROWS[1] * usual))
    return 1 if rows <= usual else 2 * math.ceil(rows / usual / 2)


def noise_rows(columns: int) -> int:
    """How many rows the noise is estimated from."""
    return min(usual_rows(columns), _NOISE_ROWS)


def sample_size(rows: float, columns: int, settings: Settings) -> int:
    """How many rows the noise and the cuts need."""
    return max(noise_rows(columns), _SAMPLE_PER_CHUNK * chunk_count(rows, columns, settings))


def plan_table(rows: int, columns: int, settings: Settings, workers: Workers) -> Plan:
    """The plan, or an error if a worker cannot hold one chunk."""
    chunks = chunk_count(max(rows, 1), columns, settings)
    largest = max(rows / chunks, min(rows, BLOCK_VALUES / columns), min(rows, sample_size(rows, columns, settings)) / 2)
    task = int(_ENTRY_BYTES * largest * columns) + 1
    worker = IDLE_BYTES + cache_bytes(workers.memory) + task
    spare = 2.0**62 if workers.memory is None else _USABLE * workers.memory - worker
    if spare < 0:
        raise InputError(
            f"a worker needs {size_text(worker / _USABLE)} for one chunk, and its limit is "
            f"{size_text(workers.memory or 0)}: give it more, or set chunk_size (--chunk-size) under {rows // chunks:,}"
        )
    at_once = int(min(1 + spare // task, workers.threads_each))
    busy = min(workers.threads * at_once / workers.threads_each, chunks)
    return Plan(
        rows=rows,
        n_points=rows,
        dimension=0,
        chunks=chunks,
        halo_share=0.0,
        task_bytes=task,
        worker_bytes=worker,
        memory_limit=workers.memory,
        tasks_at_once=at_once,
        scratch_bytes=_SCRATCH_COPIES * 8 * rows * columns,
        threads=workers.threads,
        seconds=rows * (_ROW_MICROSECONDS + _ENTRY_MICROSECONDS * columns) / 1e6 / busy,
    )


def fit_memory(runner: Runner, scratch: Scratch, rows: int, columns: int, settings: Settings) -> None:
    """Refuse a table whose chunks do not fit, run fewer at once where they barely do, and bound the cache."""
    workers = Workers.of(runner)
    plan = plan_table(rows, columns, settings, workers)
    runner.slots = plan.tasks_at_once if plan.tasks_at_once < workers.threads_each else None
    scratch.cache_bytes = min(cache_bytes(workers.memory, scratch.most_cached), _HELD_BYTES)
