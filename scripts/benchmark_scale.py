#!/usr/bin/env python
"""Measure a large run from zarr to zarr, or what a step costs the engine when there are very many chunks.

python scripts/benchmark_scale.py run FOLDER --points 100000000
python scripts/benchmark_scale.py run FOLDER --points 2000000 --columns 512
python scripts/benchmark_scale.py steps FOLDER --points 1000000 --chunks 10000

The cloud is a torus, bent through all columns if there are more than 3, with its rows in random order. Its noise
and its holes shrink with the spacing, so that scores compare between sizes. It is kept in FOLDER for the next run.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
import zarr
from scipy.spatial import KDTree

from rmlop_dask import datasets, open_result, repair
from rmlop_dask.engine.cluster import connect
from rmlop_dask.engine.stepping import Step
from rmlop_dask.io.folders import Folder
from rmlop_dask.io.scratch import ZarrScratch
from rmlop_dask.io.work import Work

HOLE_RADIUS, WINDOW_RADIUS = 6, 30  # in output spacings


class Torus:
    """The truth of a cloud of `rows` points, which is repaired into a quarter as many."""

    def __init__(self, rows: int, columns: int) -> None:
        self.rows, self.columns, self.plain = rows, columns, datasets.torus(100).shape
        self.shape = self.plain if columns == 3 else datasets.curled_torus(100, columns=columns).shape
        self.spacing = self.shape.spacing(rows // 4)
        self.noise = 0.25 * self.spacing * min(1, (32 / columns) ** 0.5)
        turns = np.arange(min(100, rows // 20_000 + 1))
        self.holes = 2 * np.pi * np.column_stack([turns / len(turns), turns * 0.618034 % 1])

    def write(self, folder: Path) -> Path:
        """The cloud as a zarr array, drawn a block at a time."""
        path = folder / f"torus-{self.rows}-{self.columns}.zarr"
        if path.exists():
            return path
        size, dtype = 2**21 // self.columns, "f8" if self.columns == 3 else "f4"
        draft, centers = path.with_suffix(".drawing"), KDTree(self.plain.embed(self.holes))
        layout = {"shape": (self.rows, self.columns), "chunks": (size, self.columns), "dtype": dtype}
        array = zarr.create_array(draft, **layout, compressors=None, overwrite=True)
        for start in range(0, self.rows, size):
            rng, count = np.random.default_rng(start), min(size, self.rows - start)
            angles = self.plain.parameters(count + count // 10 + 1000, rng)
            gaps = centers.query(self.plain.embed(angles), distance_upper_bound=HOLE_RADIUS * self.spacing)[0]
            clean = self.shape.embed(angles[np.isinf(gaps)][:count])
            array[start : start + count] = clean + self.noise * rng.standard_normal(clean.shape, np.float32)
        return draft.rename(path)

    def score(self, path: Path) -> dict[str, float]:
        """Error and evenness, in spacings, over all output points within 8 windows, half of them round holes."""
        result, radius = open_result(path), WINDOW_RADIUS * self.spacing
        angles = np.concatenate([self.holes[:: max(len(self.holes) // 4, 1)][:4], self.plain.parameters(4, 1)])
        centers, parts = self.shape.embed(angles), []
        for points, hole in zip(result.points.blocks, result.hole.blocks, strict=True):
            rows = points.compute().astype(float)
            gaps = np.sqrt(np.min([((rows - center) ** 2).sum(1) for center in centers], axis=0))
            near = gaps < radius
            parts.append((rows[near], hole.compute()[near], gaps[near]))
        points, hole, gaps = map(np.concatenate, zip(*parts, strict=True))
        errors = self.shape.distance(points) / self.spacing
        nearest = KDTree(points).query(points[gaps < radius - 3 * self.spacing], [2])[0]
        found = np.reshape([hole.center for hole in result.holes if hole.status == "filled"], (-1, self.columns))
        misses = np.linalg.norm(self.shape.embed(self.holes)[:, None] - found, axis=2).min(1, initial=np.inf)
        return {
            "holes cut": len(self.holes),
            "holes found and filled": int(np.count_nonzero(misses < HOLE_RADIUS * self.spacing)),
            "holes reported": len(result.holes),
            "points in windows": len(points),
            "error": float(np.sqrt(np.mean(errors[hole < 0] ** 2))),
            "fill error": float(np.sqrt(np.mean(errors[hole >= 0] ** 2))) if (hole >= 0).any() else np.nan,
            "uneven": float(nearest.std() / nearest.mean()),
        }


def watch(command: list[str], work: Path, log: Path) -> dict[str, Any]:
    """Run a command to its end, sampling its memory, its workers' and the size of its working folder."""
    start, peaks, scratch, samples = time.perf_counter(), {}, 0, 0
    with log.open("w") as stream:
        process = psutil.Popen(command, stdout=stream)
        while process.poll() is None:
            with suppress(psutil.Error, FileNotFoundError):
                workers = [child for child in process.children() if "spawn_main" in " ".join(child.cmdline())]
                for each in [process, *workers]:
                    peaks[each.pid] = max(peaks.get(each.pid, 0), each.memory_info().rss)
                if (samples := samples + 1) % 20 == 0:
                    scratch = max(scratch, sum(path.stat().st_size for path in work.rglob("*")))
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {
        "seconds": time.perf_counter() - start,
        "coordinator peak MB": peaks.pop(process.pid) / 1e6,
        "worker peak MB": max(peaks.values()) / 1e6,
        "workers started": len(peaks),
        "scratch peak MB": scratch / 1e6,
    }


def show(figures: dict[str, Any]) -> None:
    for name, value in figures.items():
        print(f"{name:<32}{value:,.3f}" if isinstance(value, float) else f"{name:<32}{value}")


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
    command = [sys.executable, "-m", "rmlop_dask", "repair", str(torus.write(folder)), str(output), "--force"]
    command += ["--n-points", str(points // 4), "--workers", str(workers), "--memory-limit", memory_limit]
    if Work(Folder.at(output)).progress():
        raise click.UsageError(f"{output}.partial would be resumed, and spoil the times: remove it")
    subprocess.run([*command, "--dry-run"], check=True)
    figures = watch([*command, "--json"], folder / "repaired.zarr.partial", log)
    summary = json.loads(log.read_text())
    show(figures | {"workers restarted": figures["workers started"] - workers})
    show({"microseconds an input point": 1e6 * figures["seconds"] / points, "steps": len(summary["history"]) - 1})
    show({name: summary["estimates"][name] for name in ("dimension", "chunks", "halo_share")})
    show({f"seconds in {stage}": seconds for stage, seconds in summary["seconds"].items()})
    show(torus.score(output))


@main.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--points", default=1_000_000, show_default=True)
@click.option("--chunks", default=10_000, show_default=True)
@click.option("--workers", default=2, show_default=True)
def steps(folder: Path, points: int, chunks: int, workers: int) -> None:
    """Take a few steps, and report the median cost of one that does not renew its halos."""
    from distributed import get_client

    output, marks, halos = folder / "stepped.zarr", [], []

    def counters() -> np.ndarray:
        client = get_client()
        tasks, read = np.sum(list(client.run(worker_counters).values()), axis=0)
        own = time.thread_time()  # the scheduler, the nannies and the Client's messages share the other threads
        return np.array([time.perf_counter(), own, time.process_time() - own, tasks, read / 1e6])

    def note(step: Step) -> bool:
        marks.append((step.renewed, counters()))
        if step.number == 4:
            halos.append(halo_bytes(Work(Folder.at(output)).scratch(None)))
        return step.number == 4

    source, sizes = Torus(points, 3).write(folder), {"n_points": points // 4, "chunk_size": points // 4 // chunks}
    with connect(workers, None, None):
        result = repair(source, [], store=output, force=True, callback=note, **sizes)
    costs = [after - before for (_, before), (renewed, after) in pairwise(marks) if not renewed]
    names = ["seconds", "coordinator CPU seconds", "scheduler CPU seconds", "Dask tasks", "MB read by workers"]
    show({"chunks": result.estimates["chunks"], "halo MB a step": halos[0] / 1e6})
    show({f"{name} a step": float(value) for name, value in zip(names, np.median(costs, axis=0), strict=True)})


def worker_counters(dask_worker: Any) -> tuple[int, int]:
    """The tasks that a worker has run, and the bytes that it has read."""
    return dask_worker.state.executed_count, psutil.Process().io_counters().read_chars


def halo_bytes(root: Folder) -> int:
    """The places and gradients, in R^3, of the foreign points that all chunks' gradients read."""
    scratch, names = ZarrScratch(root), [name for name in (root / "field").files() if "zarr.json" not in name]
    return 48 * sum(len(v) for name in names for k, v in scratch.get(f"field/{name}").items() if k.startswith("halo_"))


if __name__ == "__main__":
    main()
