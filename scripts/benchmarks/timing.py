"""How the benchmarks measure: a call in this process, or a command in its own."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil
from numba.core import event

from rmlop_dask import Result, repair

Value = TypeVar("Value")

_PATIENCE = 3.0  # seconds, after which a call is not repeated


class Bench(NamedTuple):
    """The folder for clouds and outputs, the factor on every size, and the most runs of one call."""

    folder: Path
    scale: float
    repeats: int

    def rows(self, full: int) -> int:
        """A size at this scale."""
        return max(int(full * self.scale), 4000)

    def best(self, call: Callable[[], Value]) -> tuple[float, Value]:
        """The seconds and the value of the fastest run. A first run that compiles a kernel does not count."""
        runs: list[tuple[float, Value]] = []
        warm = False
        while len(runs) < self.repeats and sum(seconds for seconds, _ in runs) < _PATIENCE:
            start = time.perf_counter()
            with event.install_recorder("numba:compile") as compiled:
                value = call()
            if warm or not compiled.buffer:
                runs.append((time.perf_counter() - start, value))
            warm = True
        return min(runs, key=lambda run: run[0])

    def repair(self, points: Any, holes: Any, n_points: int) -> tuple[float, Result]:
        """The fastest repair, after a small one has loaded the kernels."""
        repair(points[:4000], n_points=1000, max_steps=1)
        return self.best(lambda: repair(points, holes, n_points, progress=False))

    def shell(self, *arguments: Any, env: dict[str, str] | None = None) -> tuple[float, str]:
        """The seconds and the stderr of the fastest run of an rmlop command, each in a new folder."""

        def run() -> str:
            with tempfile.TemporaryDirectory(dir=self.folder) as folder:
                done = subprocess.run(rmlop(*arguments), capture_output=True, text=True, cwd=folder, env=env)
            if done.returncode:
                raise RuntimeError(f"rmlop {arguments[0]} failed: {done.stderr}")
            return done.stderr

        return self.best(run)


def rmlop(*arguments: Any) -> list[str]:
    """An rmlop command, in this environment."""
    return [sys.executable, "-m", "rmlop_dask", *map(str, arguments)]


def watch(command: list[str], work: Path | None, log: Path) -> dict[str, Any]:
    """Run a command to its end, sampling its memory, its workers' and the size of its working folder."""
    start, peaks, scratch, samples = time.perf_counter(), dict[int, int](), 0, 0
    spent: dict[int, float] = {}
    with log.open("w") as stream:
        process = psutil.Popen(command, stdout=stream)
        while process.poll() is None:
            with suppress(psutil.Error, FileNotFoundError):
                workers = [child for child in process.children() if "spawn_main" in " ".join(child.cmdline())]
                for each in [process, *workers]:
                    peaks[each.pid] = max(peaks.get(each.pid, 0), each.memory_info().rss)
                spent |= {worker.pid: sum(worker.cpu_times()[:2]) for worker in workers}
                if work and (samples := samples + 1) % 40 == 0:
                    scratch = max(scratch, sum(path.stat().st_size for path in work.rglob("*")))
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {
        "seconds": time.perf_counter() - start,
        "coordinator peak MB": peaks.pop(process.pid) / 1e6,
        "worker peak MB": max(peaks.values(), default=0) / 1e6,
        "worker CPU seconds": sum(spent.values(), 0.0),
        "workers started": len(peaks),
        "scratch peak MB": scratch / 1e6,
    }
