import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple

import dask
import numpy as np
import pytest


@pytest.fixture(scope="session")
def local_cluster():
    """Two worker processes, listening on loopback only."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster


@pytest.fixture
def client(local_cluster):
    """An active Client, for one test."""
    from distributed import Client

    with Client(local_cluster) as client:
        yield client


@pytest.fixture(scope="session")
def job():
    """A small cloud with holes, the options that cut it into several chunks, and its result in memory."""
    from rmlop_dask import datasets, repair

    points, options = datasets.torus(6000).points, {"n_points": 2000, "chunk_size": 350, "max_steps": 4}
    with dask.config.set(scheduler="threads"):
        return Job(points, options, repair(points, **options))


class Job(NamedTuple):
    points: np.ndarray
    options: dict
    expected: Any

    def run(self, points=None, **options):
        from rmlop_dask import repair

        return repair(self.points if points is None else points, **self.options | options)

    def interrupt(self, stage, points=None, *, after=0, **options):
        """Press Ctrl-C when some tasks of a stage are done."""

        def press(state):
            if state.stage == stage and state.done >= min(after, state.total):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            self.run(points, progress=press, **options)

    def check(self, result):
        """The same bits as the unbroken run."""
        assert result.arrays.keys() == self.expected.arrays.keys()
        for name, values in self.expected.arrays.items():
            assert np.asarray(result.arrays[name]).tobytes() == values.tobytes(), name
        for name in ("history", "holes", "estimates", "counts"):
            assert result.summary[name] == self.expected.summary[name], name


@pytest.fixture
def spawn():
    """Start Python modules as processes, each leading its own group, which is killed when the test ends."""
    started = []

    def start(*arguments, **options):
        command = [sys.executable, "-m", *map(str, arguments)]
        # Tests that a shell runs in the background ignore SIGINT, and their children would inherit that.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        started.append(subprocess.Popen(command, start_new_session=True, text=True, **options))
        signal.signal(signal.SIGINT, handler)
        return started[-1]

    yield start
    for process in started:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def wait_for():
    """Poll until a condition holds. The limit only keeps a broken test from hanging."""

    def wait(condition):
        for _ in range(30_000):
            if value := condition():
                return value
            time.sleep(0.01)
        raise TimeoutError

    return wait
