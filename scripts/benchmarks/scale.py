"""Measure a large run from zarr to zarr, or what a step costs the engine when there are very many chunks.

python -m scripts.benchmarks.scale run FOLDER --points 100000000
python -m scripts.benchmarks.scale run FOLDER --points 2000000 --columns 512
python -m scripts.benchmarks.scale steps FOLDER --points 1000000 --chunks 10000

The cloud is the torus of benchmark_clouds.py. It is kept in FOLDER for the next run.
"""

import json
import subprocess
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil

from rmlop_dask import repair
from rmlop_dask.engine.stages.stepping import FIELD, Step
from rmlop_dask.engine.tasks.cluster import connect
from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.common.folders import Folder
from rmlop_dask.io.scratch.scratch import ZarrScratch
from rmlop_dask.io.scratch.work import Work
from scripts.benchmarks.clouds import Torus
from scripts.benchmarks.timing import rmlop, watch
from scripts.tables import print_table


def show(title: str, figures: dict[str, Any]) -> None:
    print_table(title, ({"Figure": name, "Value": value} for name, value in figures.items()))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--points", default=1_000_000, show_default=True)
@click.option("--columns", default=3, show_default=True)
@click.option("--workers", default=2, show_default=True)
@click.option("--memory-limit", default="1.5GB", show_default=True)
def run(folder: Path, points: int, columns: int, workers: int, memory_limit: str) -> None:
    """Repair the cloud with the rmlop command, and report time, memory and scores."""
    torus, output, log = Torus(points, columns), folder / "repaired.zarr", folder / "summary.json"
    cluster = "--workers", workers, "--memory-limit", memory_limit
    command = rmlop("repair", torus.write(folder), output, "--force", "--n-points", torus.n_points, *cluster)
    if Work(Folder.at(output)).progress():
        raise click.UsageError(f"{output}.partial would be resumed, and spoil the times: remove it")
    subprocess.run([*command, "--dry-run"], check=True)
    figures = watch([*command, "--json"], folder / "repaired.zarr.partial", log)
    summary = json.loads(log.read_text())
    figures["workers restarted"] = figures.pop("workers started") - workers
    figures |= {"µs an input point": 1e6 * figures["seconds"] / points, "steps": len(summary["history"]) - 1}
    figures |= {name: summary["estimates"][name] for name in ("dimension", "chunks", "halo_share")}
    figures |= {f"seconds in {stage}": seconds for stage, seconds in summary["seconds"].items()}
    show(f"{points:,} points in R^{columns}", figures | torus.score(output))


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--points", default=1_000_000, show_default=True)
@click.option("--chunks", default=10_000, show_default=True)
@click.option("--workers", default=2, show_default=True)
@click.option("--memory-limit", help="A worker's cache is a twelfth of it, and at most 128 MiB.")
def steps(folder: Path, points: int, chunks: int, workers: int, memory_limit: str | None) -> None:
    """Take a few steps, and report the median cost of one that does not renew its halos."""
    from distributed import get_client

    output, marks, halos = folder / "stepped.zarr", [], []

    def counters() -> np.ndarray:
        client = get_client()
        tasks, read, written, spent = np.sum(list(client.run(worker_counters).values()), axis=0)
        own = time.thread_time()  # the scheduler, the nannies and the Client's messages share the other threads
        return np.array([time.perf_counter(), own, time.process_time() - own, spent, tasks, read / 1e6, written / 1e6])

    def note(step: Step) -> bool:
        marks.append((step.renewed, counters()))
        if step.number == 4:
            halos.append(halo_bytes(Work(Folder.at(output)).scratch(None)))
        return step.number == 4

    source, outputs = Torus(points).write(folder), points // 4
    with connect(workers, memory_limit, None):
        begun = counters()
        result = repair(source, [], outputs, store=output, chunk_size=outputs // chunks, force=True, callback=note)
        idle = counters()
        for _ in range(20):
            Runner().map("empty", abs, [(number,) for number in range(chunks)])
        empty = counters() - idle
    costs = [after - before for (_, before), (renewed, after) in pairwise(marks) if not renewed]
    names = [
        "seconds",
        *(f"{who} CPU seconds" for who in ("coordinator", "scheduler", "worker")),
        "tasks",
        "MB read",
        "MB written",
    ]
    figures = dict(zip(names, np.median(costs, axis=0).tolist(), strict=True)) | {"halo MB": halos[0] / 1e6}
    figures["coordinator CPU seconds before the first step"] = float((marks[0][1] - begun)[1])
    figures["coordinator and scheduler CPU ms an empty task"] = float(1e3 * (empty[1] + empty[2]) / empty[4])
    show(f"A step of {outputs:,} points in {result.estimates['chunks']:,} chunks", figures)


def worker_counters(dask_worker: Any) -> tuple[int, int, int, float]:
    """The tasks that a worker has run, the bytes that it has read and written, and its CPU seconds."""
    moved = psutil.Process().io_counters()
    return dask_worker.state.executed_count, moved.read_chars, moved.write_chars, time.process_time()


def halo_bytes(root: Folder) -> int:
    """The places and gradients, in R^3, of the foreign points that all chunks' gradients read."""
    scratch, names = ZarrScratch(root), [name for name in (root / FIELD.folder).files() if "zarr.json" not in name]
    return 48 * sum(len(rows) for name in names for rows in FIELD.get(scratch, name).halo.values())


if __name__ == "__main__":
    main()
