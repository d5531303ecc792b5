"""The same bits on threads and on any cluster, and what a stage costs there."""

import os
import signal
import subprocess
import sys
import threading
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import get_task_stream, get_worker

from rmlop_dask import InputError, StoreError, datasets, repair
from rmlop_dask.engine.tasks.batches import Batch
from rmlop_dask.engine.tasks.cluster import connect
from rmlop_dask.engine.tasks.runner import Runner, batch_count
from rmlop_dask.engine.workspace import prove_sight
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.scratch.scratch import ZarrScratch


@pytest.mark.parametrize("config", [{"scheduler": "sync"}, {"scheduler": "threads", "num_workers": 5}])
def test_any_number_of_threads_gives_the_same_bits(job, config):
    with dask.config.set(config):
        job.check(job.run())


def test_a_cluster_gives_the_same_bits_however_the_rows_come(job, client, tmp_path):
    job.check(job.run())
    job.check(job.run(da.from_array(job.points[::-1], chunks=(700, 2)), store=tmp_path / "out.zarr"))
    assert os.listdir(tmp_path) == ["out.zarr"]


def test_many_columns_and_attributes_give_the_same_bits(client):
    points = datasets.curled_torus(3000, columns=600).points.astype(np.float32)
    options = {
        "n_points": 600,
        "chunk_size": 200,
        "max_steps": 2,
        "attributes": {"a": np.where(points[:, 0] > 0, "x", "y")},
    }
    with dask.config.set(scheduler="threads"):
        expected = repair(points, **options)
    for name, values in repair(points, **options).arrays.items():
        assert values.tolist() == expected.arrays[name].tolist(), name


def test_a_run_moves_between_threads_and_a_cluster(job, client, tmp_path):
    with dask.config.set(scheduler="sync"):
        job.interrupt("shuffle", store=tmp_path / "out.zarr")
    job.interrupt("steps", after=6, store=tmp_path / "out.zarr")
    with dask.config.set(scheduler="sync"):
        job.check(job.run(store=tmp_path / "out.zarr"))


def test_workers_die_join_and_leave_during_a_run(job, tmp_path):
    from distributed import get_client

    with connect(1, None, None):
        client = get_client()
        events = {
            "surface": lambda: client.cluster.scale(3) or client.wait_for_workers(3),
            "sample": lambda: os.kill(min(client.run(os.getpid).values()), signal.SIGKILL),
            "steps": lambda: client.cluster.scale(1),
        }

        def disturb(state):
            if state.done and state.stage in events:
                events.pop(state.stage)()

        job.check(job.run(store=tmp_path / "out.zarr", progress=disturb))
    assert not events


def test_a_step_is_a_few_tasks_a_worker_and_chunks_stay_with_their_workers(client):
    def where(chunk):
        return get_worker().address

    runner, chunks = Runner(), [(chunk,) for chunk in range(10_000)]
    with get_task_stream(client) as stream:
        first = runner.map("steps", where, chunks)
    assert len(stream.data) <= 6
    assert first == sorted(first) == runner.map("steps", where, chunks)
    assert len(set(first)) == 2


@pytest.mark.parametrize(("threads", "tasks"), [(2, 24), (100, 1000), (600, 600), (5000, 5000), (50_000, 38_000)])
def test_a_large_cluster_gets_fewer_tasks_a_worker(threads, tasks):
    assert batch_count(38_000, threads, 12) == tasks


def test_the_coordinator_gathers_neither_the_input_nor_the_output(client, tmp_path):
    def peak(rows):
        path = tmp_path / f"{rows}.zarr"
        zarr.create_array(path, data=datasets.sphere(rows).points, chunks=(50_000, 3), overwrite=True)
        tracemalloc.start()
        try:
            repair(path, store=tmp_path / "out.zarr", force=True, chunk_size=rows // 4, max_steps=2)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Python now and then rebuilds its table of interned names, which takes megabytes, but not in two runs in a row.
    small, large = (min(peak(rows), peak(rows)) for rows in (5000, 300_000))
    assert large - small < 300_000 * 8, "less than one column"


def test_a_large_argument_is_stored_once_and_never_sent(client, tmp_path):
    runner, large = Runner(), np.asfortranarray(np.arange(3e6).reshape(-1, 3))
    runner.attach(ZarrScratch(tmp_path))
    for _ in range(2):  # a graph of this size would raise a warning
        values = runner.map("any", lambda array, i: (array[i, 1], np.isfortran(array)), [(large, i) for i in range(9)])
        assert values == [(3 * i + 1, True) for i in range(9)]
    assert [path.name for path in tmp_path.glob("arguments/*/[0-9]*")] == ["0"]


def test_workers_must_see_the_store_and_the_input(job, client, tmp_path):
    with pytest.raises(StoreError, match=r"worker tcp://127.* cannot see the store memory://"):
        job.run(store=f"memory://{tmp_path.name}/out.zarr")
    assert not Folder.at(f"memory://{tmp_path.name}").files()
    (mine := Folder.at(f"memory://{tmp_path.name}")).write("in.npy", b"only in this process")
    with pytest.raises(StoreError, match=r"cannot see the input memory://.*in\.npy"):
        prove_sight(Runner(), [Folder.at(tmp_path)], [mine / "in.npy"])
    assert os.listdir(tmp_path) == []


def test_remote_workers_need_a_shared_place(job, client, monkeypatch):
    monkeypatch.setattr(Runner, "is_local", False)
    with pytest.raises(InputError, match="give store or scratch"):
        job.run()


def test_an_error_on_a_worker_reaches_the_caller_and_writes_nothing(job, client, tmp_path):
    with pytest.raises(InputError, match="too few points"):
        job.run(np.repeat(job.points[:5], 100, axis=0), store=tmp_path / "out.zarr")
    assert os.listdir(tmp_path) == []


def test_no_more_batches_run_than_there_are_slots():
    running, counts = [], []

    def task():
        running.append(None)
        threading.Event().wait(0.01)
        counts.append(len(running))
        running.pop()

    dask.threaded.get({i: (Batch(task, [()], 2),) for i in range(12)}, list(range(12)), num_workers=6)
    assert max(counts) <= 2


def test_a_small_job_imports_neither_zarr_nor_distributed():
    code = (
        "import sys, rmlop_dask; rmlop_dask.repair(rmlop_dask.datasets.sphere(1000).points);"
        "print({'zarr', 'distributed'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
