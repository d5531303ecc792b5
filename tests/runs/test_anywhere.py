"""A job ends wherever it is called from. The time limits only keep a broken one from hanging."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

from rmlop_dask import RmlopError, plan, repair, repair_many

LIMIT = 300
LOOPBACK = {"processes": True, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def forked(function, *arguments, **options):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, arguments, options).get(LIMIT)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_in_a_child_forked_after_a_repair_and_beside_a_client(job, client):
    job.check(forked(repair, job.points, **job.options))


def test_in_every_thread_of_a_cluster(job, client, tmp_path):
    np.save(tmp_path / "in.npy", job.points)
    alone = client.submit(repair, job.points, **job.options)
    batch = client.submit(repair_many, str(tmp_path / "in.npy"), out_dir=str(tmp_path / "out"), **job.options)
    job.check(alone.result(LIMIT))
    assert [outcome.status for outcome in batch.result(LIMIT)] == ["done"]
    assert np.array_equal(np.load(tmp_path / "out/in.npy"), job.expected.points)


def test_in_the_only_thread_of_a_configured_pool(job):
    with ThreadPoolExecutor(1) as pool, dask.config.set(pool=pool):
        job.check(dask.delayed(lambda: job.run())().compute(scheduler="threads"))


def test_on_a_scheduler_that_ignores_callbacks(job, tmp_path):
    np.save(tmp_path / "in.npy", job.points)
    with dask.config.set(scheduler=lambda graph, keys, **_: dask.get(graph, keys)):
        job.check(job.run())
        assert repair_many(tmp_path / "in.npy", out_dir=tmp_path / "out", **job.options)[0].status == "done"


def test_a_cluster_with_no_workers_is_refused_or_woken(job, monkeypatch):
    monkeypatch.setattr("rmlop_dask.engine.tasks.schedulers._PATIENCE", 0.2)
    with LocalCluster(n_workers=0, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster):
        with pytest.raises(RmlopError, match="no workers"):
            job.run()
        cluster.adapt(minimum=0, maximum=1)
        job.check(job.run())


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPUs to give up")
def test_a_plan_counts_only_the_cpus_that_it_may_use(job):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert plan(job.points).threads == 1
    finally:
        os.sched_setaffinity(0, allowed)
