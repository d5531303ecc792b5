#!/usr/bin/env python
"""Kill a worker or the coordinator at seeded moments in every stage, and check that the result has the same bits.

Each trial runs the job in a process of its own, with two workers. After a coordinator is killed, the job is run
again with one, two or three workers. The work redone is the time in the killed stage since its last commit but
one (a batch on each worker may be in flight), plus the time that the next attempt takes to check the input and
replay the journal. Starting the processes is not counted.
"""

import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import numpy as np

from rmlop_dask import datasets, open_result, repair
from rmlop_dask.engine.tasks.cluster import connect

MOST_REDONE = 0.15


def attempt(folder: Path, points: int, workers: int) -> None:
    """Run the job, and print the workers' process ids, then each step of progress with its time."""
    from distributed import get_client

    def tell(*event: Any) -> None:
        print(json.dumps([time.time(), *event]), flush=True)

    with connect(workers, None, None):
        repair(datasets.torus(3000).points, chunk_size=400)  # loads the kernels in every worker
        tell(*get_client().run(os.getpid).values())
        sizes: dict[str, Any] = {"n_points": points // 4, "chunk_size": points // 64}
        repair(folder / "input.npy", store=folder / "out.zarr", force=True, progress=lambda at: tell(*at), **sizes)
        tell("end", 0, 0)


def told(process: subprocess.Popen[str]) -> Iterator[list[Any]]:
    """What an attempt prints from now on."""
    return map(json.loads, process.stdout or ())


def start(folder: Path, points: int, workers: int) -> tuple[subprocess.Popen[str], float, list[int]]:
    """The attempt's process, when its job began, and its workers' process ids."""
    command = [sys.executable, __file__, "--points", str(points), "--attempt", str(folder), str(workers)]
    with (folder / "errors.log").open("a") as errors:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
    began, *pids = next(told(process))
    return process, began, pids


def finish(process: subprocess.Popen[str], folder: Path) -> list[list[Any]]:
    """The rest of an attempt's progress."""
    with process:
        events = list(told(process))
    if process.returncode:
        raise click.ClickException(f"the job failed:\n{(folder / 'errors.log').read_text()[-3000:]}")
    return events


def bits(folder: Path) -> str:
    result = open_result(folder / "out.zarr")
    content = b"".join(np.asarray(values).tobytes() for values in result.arrays.values())
    return hashlib.sha256(
        content + json.dumps([result.summary["history"], result.summary["holes"]]).encode()
    ).hexdigest()


def rounds_of(events: list[list[Any]]) -> list[tuple[str, float]]:
    """Each round of tasks, and the seconds until the next. Publishing the result is a last one."""
    starts = [(stage, at) for at, stage, done, _ in events[:-1] if done == 0]
    starts += [("publish", events[-2][0]), ("end", events[-1][0])]
    return [(stage, end - at) for (stage, at), (_, end) in pairwise(starts)]


def trial(folder: Path, points: int, target: int, delay: float, victim: str, workers: int) -> float:
    """Kill `delay` seconds into round `target`, bring the job to its end, and return the seconds redone."""
    process, _, pids = start(folder, points, 2)
    number = -1
    for event in told(process):
        began, stage, done, total = event
        number += done == 0 or (stage == "write" and done == total)
        if number == target:
            break
    time.sleep(delay)
    killed = time.time()
    os.kill(process.pid if victim == "coordinator" else pids[workers % 2], signal.SIGKILL)
    if victim == "worker":
        finish(process, folder)
        return np.nan
    process.communicate()
    commits = sorted(path.stat().st_mtime for path in folder.glob("out.zarr.partial/*/journal/*"))
    lost = killed - max([began, *commits[-2:-1]])
    process, began, _ = start(folder, points, workers)
    return lost + next(at for at, stage, *_ in finish(process, folder) if stage != "check") - began


@click.command(help=__doc__)
@click.option("--trials", default=20, show_default=True)
@click.option("--points", default=400_000, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--attempt", "inner", type=(Path, int), hidden=True)
def main(trials: int, points: int, seed: int, inner: tuple[Path, int] | None) -> None:
    if inner:
        attempt(inner[0], points, inner[1])
        return
    with tempfile.TemporaryDirectory() as name:
        folder, rng, failures = Path(name), np.random.default_rng(seed), 0
        np.save(folder / "input.npy", datasets.torus(points, noise=0.004).points)
        process, began, _ = start(folder, points, 2)
        events = finish(process, folder)
        whole, rounds, expected = events[-1][0] - began, rounds_of(events), bits(folder)
        stages = list(dict.fromkeys(stage for stage, _ in rounds))
        print(f"unbroken: {whole:.1f} s, in {len(rounds)} rounds of {len(stages)} stages", flush=True)
        for number in range(trials):
            # The coordinator dies once in each stage; then a worker does, at moments spread evenly over the run.
            victim = "coordinator" if number < len(stages) else "worker"
            chances = np.array([s * (victim == "worker" or stage == stages[number]) for stage, s in rounds])
            target = int(rng.choice(len(rounds), p=chances / chances.sum()))
            stage, seconds = rounds[target]
            redone = trial(folder, points, target, rng.uniform(0, seconds), victim, int(rng.integers(1, 4))) / whole
            same = bits(folder) == expected and not (folder / "out.zarr.partial").exists()
            failures += not same or redone > MOST_REDONE
            share = f"{redone:.1%} redone" if victim == "coordinator" else "the run went on"
            print(f"{number:>3} {victim:<12} in {stage:<8} {'same' if same else 'OTHER'} bits, {share}", flush=True)
    if failures:
        raise click.ClickException(f"{failures} of {trials} trials failed")


if __name__ == "__main__":
    main()
