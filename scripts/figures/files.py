"""Measure what files cost beside the solve: the figures of docs/formats.md and docs/batch.md."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import zarr

import rmlop_dask as rmlop
from rmlop_dask import datasets
from rmlop_dask.engine.stages.survey import INPUT, digest, read_block, record_of
from rmlop_dask.io.common.table import BLOCK_VALUES, Schema, Table
from rmlop_dask.io.inputs.sources import open_source
from rmlop_dask.io.outputs.writers import write_file
from rmlop_dask.io.scratch.scratch import ZarrScratch


def timed(call: Callable[[], object]) -> np.ndarray:
    """Seconds on the clock, and of CPU in this process and its children."""

    def now() -> np.ndarray:
        return np.array(
            [time.perf_counter(), time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
        )

    start = now()
    call()
    return now() - start


def write(path: Path, points: np.ndarray) -> None:
    """An input file."""
    if path.suffix == ".zarr":
        zarr.create_array(path, data=points, chunks=(BLOCK_VALUES // 3, 3))
        return
    tables = map(Table, np.array_split(points, 1 + points.size // BLOCK_VALUES))
    write_file(path, Schema(("x", "y", "z"), "float64"), len(points), tables)


def read_as_a_run_does(path: Path) -> None:
    """Each block twice, with its checksum: the second time from a scratch copy, if that is cheaper."""
    source, scratch = open_source(path), ZarrScratch(path.with_name("scratch"))
    scratch.cache_bytes = 0
    for number, block in enumerate(source.blocks):
        digest(record := record_of(block))
        if not source.cheap:
            INPUT.put(scratch, record, number)
        digest(read_block(scratch, number, block if source.cheap else None))
    scratch.root.remove()


def formats(folder: Path, rows: int) -> None:
    """Reading a cloud and writing a quarter as many points, beside that solve in memory."""
    points, results = datasets.torus(rows, noise=0.001, holes=[((1.4, 0, 0), 0.03)]).points, []
    solve = timed(lambda: results.append(rmlop.repair(points, n_points=rows // 4)))[1]
    print(f"solve    {solve:6.1f} s of CPU")
    for extension in ("zarr", "npy", "ply", "parquet", "las", "laz"):
        write(source := folder / f"in.{extension}", points)
        reading = timed(partial(read_as_a_run_does, source))[1]
        writing = timed(partial(results[0].save, folder / f"out.{extension}"))[1]
        print(f"{extension:<8} read {reading:5.2f}, write {writing:5.2f}: adds {(reading + writing) / solve:.0%}")
    whole = timed(partial(rmlop.repair, source, n_points=rows // 4, store=folder / "whole.laz", load=False))[1]
    print(f"from LAZ to LAZ, with its attributes and scratch data: {whole:.1f} s, which adds {whole / solve - 1:.0%}")


def batch(folder: Path, files: int) -> None:
    """The whole command, start-up included, beside the same solves one after another in memory."""
    clouds = [datasets.torus(5000, rng=seed).points for seed in range(files)]
    for number, points in enumerate(clouds):
        write(folder / f"{number}.ply", points)
    solves = sum(timed(partial(rmlop.repair, points)) for points in clouds)
    print(f"solves       {solves[0]:6.1f} s, {solves[1]:6.1f} s of CPU")
    for name, out, more in ("threads", "a", []), ("again", "a", []), ("2 workers", "b", ["--workers", "2"]):
        command = [sys.executable, "-m", "rmlop_dask", "batch", folder / "*.ply", "--out-dir", folder / out, *more]
        taken = timed(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))
        print(f"{name:<12} {taken[0]:6.1f} s, {taken[1]:6.1f} s of CPU; ratios {(taken / solves).round(2)}")


def main() -> None:
    """Measure the figure that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["formats", "batch"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--files", type=int, default=200)
    arguments = parser.parse_args()
    rmlop.repair(datasets.torus(5000).points)  # loads the kernels
    with tempfile.TemporaryDirectory() as temporary:
        if arguments.figure == "formats":
            formats(Path(temporary), arguments.rows)
        else:
            batch(Path(temporary), arguments.files)


if __name__ == "__main__":
    main()
