"""Every feature through Python, the command and a cluster; every file format; and where a repair's time goes."""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rmlop_dask as rmlop
from rmlop_dask.engine.queries.probing import table_of
from rmlop_dask.engine.tasks.cluster import connect
from rmlop_dask.io.inputs.sources import open_source
from scripts.benchmarks.clouds import Torus
from scripts.benchmarks.timing import Bench
from scripts.tables import Row


class Feature(NamedTuple):
    """A call in Python, and the arguments of the command that does the same, if there is one."""

    call: Callable[[], object]
    command: tuple[Any, ...] = ()


def features(bench: Bench) -> Iterator[Row]:
    """Seconds for each feature: in Python on threads, by the command, and in Python on two running workers."""
    for torus in (Torus(bench.rows(10**4)), Torus(bench.rows(10**6))):
        with tempfile.TemporaryDirectory(dir=bench.folder) as name:
            listed = _features(torus, torus.load(bench.folder), Path(name))
            threads = [bench.best(feature.call)[0] for feature in listed.values()]
            shell = [bench.shell(*feature.command)[0] if feature.command else None for feature in listed.values()]
            with connect(2, None, None):
                listed["repair, holes found"].call()  # loads the kernels in the workers
                cluster = [bench.best(feature.call)[0] for feature in listed.values()]
        for row in zip(listed, threads, shell, cluster, strict=True):
            yield {"Points": torus.rows, **dict(zip(("Feature", "Python", "Command", "Cluster"), row, strict=True))}


def files(bench: Bench) -> Iterator[Row]:
    """Seconds to write a result in each format, and to read it back."""
    torus = Torus(bench.rows(10**6))
    result = rmlop.repair(torus.load(bench.folder), torus.balls, max_steps=0)

    def read(path: Path) -> int:
        return sum(len(table_of(block).points) for block in open_source(path).blocks)

    with tempfile.TemporaryDirectory(dir=bench.folder) as name:
        for path in (Path(name, f"saved.{kind}") for kind in ("zarr", "npy", "ply", "las", "laz", "parquet", "csv")):
            writing = bench.best(partial(result.save, path, force=True))[0]
            reading, rows = bench.best(partial(read, path))
            size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6
            yield {"Format": path.suffix, "Points": rows, "MB": size, "Write": writing, "Read": reading}


def stages(bench: Bench) -> Iterator[Row]:
    """Milliseconds in each stage of a repair that finds its holes."""
    runs = {}
    for torus in (Torus(bench.rows(10**5)), Torus(bench.rows(10**6)), Torus(bench.rows(10**5), 256)):
        whole, result = bench.repair(torus.load(bench.folder), "auto", torus.n_points)
        spent = result.summary["seconds"]
        runs[f"{torus.rows:,} in R^{torus.columns}"] = spent | {"between": whole - sum(spent.values()), "all": whole}
    for stage in max(runs.values(), key=len):
        yield {"Stage": stage, **{name: 1e3 * spent.get(stage, 0.0) for name, spent in runs.items()}}


def _features(torus: Torus, points: np.ndarray, folder: Path) -> dict[str, Feature]:
    source, stored, marks, output = (folder / name for name in ("in.npy", "stored.zarr", "holes.json", "out.npy"))
    np.save(source, points)
    marks.write_text(json.dumps([{"center": center.tolist(), "radius": radius} for center, radius in torus.balls]))
    result = rmlop.repair(points, n_points=torus.n_points, store=stored)
    gappy = np.where(np.arange(3) == np.arange(len(points) // 100)[:, None] % 3, np.nan, points[: len(points) // 100])
    np.save(folder / "gappy.npy", gappy)
    parts = [folder / f"part-{number}.npy" for number in range(4)]
    for path, rows in zip(parts, np.array_split(points, len(parts)), strict=True):
        np.save(path, rows)
    size, count = ("--n-points", torus.n_points), torus.n_points
    writing = (source, output, "--force", *size)

    def batch() -> None:
        with tempfile.TemporaryDirectory(dir=folder) as name:  # a batch skips what an earlier one did
            rmlop.repair_many(parts, out_dir=name, n_points=count // 4)

    return {
        "repair, holes found": Feature(partial(rmlop.repair, points, "auto", count), ("repair", *writing)),
        "repair, holes marked": Feature(
            partial(rmlop.repair, points, marks, count), ("repair", *writing, "--holes", marks)
        ),
        "repair, flat fills": Feature(
            partial(rmlop.repair, points, "auto", count, fill="flat"), ("repair", *writing, "--fill", "flat")
        ),
        "repair, with an attribute": Feature(
            partial(rmlop.repair, points, "auto", count, attributes={"a": points[:, 0]})
        ),
        "repair, file to zarr": Feature(
            partial(rmlop.repair, source, "auto", count, store=folder / "out.zarr", force=True),
            ("repair", source, folder / "out.zarr", "--force", *size),
        ),
        "denoise": Feature(partial(rmlop.denoise, points, count), ("denoise", *writing)),
        "find holes": Feature(partial(rmlop.find_holes, points, n_points=count), ("holes", source, *size)),
        "plan": Feature(partial(rmlop.plan, points, n_points=count), ("repair", *writing, "--dry-run")),
        "batch of four quarters": Feature(batch, ("batch", *parts, "--out-dir", "batch", "--n-points", count // 4)),
        "project the input": Feature(partial(result.project, points), ("project", stored, source, output, "--force")),
        "impute 1% as many rows": Feature(
            partial(result.project, gappy), ("project", stored, folder / "gappy.npy", output, "--force")
        ),
        "normals": Feature(lambda: np.asarray(result.normals())),
        "score": Feature(partial(rmlop.metrics.score, result, torus.shape)),
        "report": Feature(partial(result.report, folder / "page.html", force=True)),
        "open a result": Feature(partial(rmlop.open_result, stored), ("info", stored)),
    }
