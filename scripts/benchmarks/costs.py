"""How the cost grows with size, dimension and difficulty, and how it falls with cores."""

import json
import sys
from collections.abc import Callable, Iterator

import dask
import numpy as np

from rmlop_dask import Result, datasets, repair
from scripts.benchmarks.clouds import Torus
from scripts.benchmarks.timing import Bench, rmlop, watch
from scripts.tables import Row

_IN_MEMORY = """
import sys, dask, numpy, rmlop_dask
points = numpy.load(sys.argv[1])
with dask.config.set(num_workers=int(sys.argv[2])):
    rmlop_dask.repair(points, n_points=len(points) // 4)
"""


def growth(bench: Bench) -> Iterator[Row]:
    """Time a point, as the cloud grows."""
    costs = []
    for torus in (Torus(bench.rows(10**power)) for power in (5, 6, 7)):
        seconds, result = _marked(bench, torus)
        costs.append(1e6 * seconds / torus.rows)
        yield {"Points": torus.rows, **_run(seconds, result), "µs a point": costs[-1], "Ratio": costs[-1] / costs[0]}


def ambient(bench: Bench) -> Iterator[Row]:
    """Time against the ambient dimension."""
    for torus in (Torus(bench.rows(50_000), columns) for columns in (64, 256, 1024, 4096)):
        seconds, result = _marked(bench, torus)
        yield {
            "Points": torus.rows,
            "Columns": torus.columns,
            "Sketch": result.estimates["sketch_size"],
            **_run(seconds, result),
            "ms a step": 1e3 * result.summary["seconds"]["steps"] / len(result.history),
            "ms a column": 1e3 * seconds / torus.columns,
        }


def hard_cases(bench: Bench) -> Iterator[Row]:
    """Hard clouds beside the plain one of their size, whose noise is half an input spacing."""
    rows, many, holes = bench.rows(10**6), bench.rows(10**7), max(int(1000 * bench.scale), 2)
    cases = {
        "plain": Torus(rows),
        "noise of 3 input spacings": Torus(rows, noise=1.5),
        "noise of 3 output spacings": Torus(rows, noise=3),
        "20-fold density": Torus(rows, contrast=20),
        'holes="auto"': Torus(rows),
        "plain, large": Torus(many),
        f"{holes:,} holes": Torus(many, holes=holes),
    }
    plain: dict[int, float] = {}
    for name, torus in cases.items():
        marks = "auto" if "auto" in name else torus.balls
        seconds, result = bench.repair(torus.load(bench.folder), marks, torus.n_points)
        yield {
            "Case": name,
            "Points": torus.rows,
            **_run(seconds, result),
            "Ratio": seconds / plain.setdefault(torus.rows, seconds),
            "Dimension": result.estimates["dimension"],
            "Holes filled": f"{sum(hole.status == 'filled' for hole in result.holes):,} of {len(torus.holes):,}",
        }


def memory(bench: Bench) -> Iterator[Row]:
    """Peak memory of a process that holds its input, sampled every 50 ms."""
    million = bench.rows(10**6)

    def torus(rows: int, columns: int) -> np.ndarray:
        return Torus(rows, columns).load(bench.folder)

    def sphere(rows: int, dimension: int) -> np.ndarray:
        points = np.random.default_rng(0).normal(size=(rows, dimension + 1)).astype(np.float32)
        return points / np.linalg.norm(points, axis=1, keepdims=True)

    clouds: list[tuple[str, Callable[[], np.ndarray], int]] = [
        ("torus", lambda: torus(million, 3), 2),
        ("torus", lambda: torus(10 * million, 3), 2),
        ("curled torus, very noisy", lambda: datasets.curled_torus(million, columns=16).points.astype("f4"), 2),
        ("curled torus", lambda: torus(million // 5, 256), 2),
        ("curled torus", lambda: torus(million // 100, 4096), 2),
        ("3-sphere", lambda: sphere(million, 3), 2),
        ("5-sphere", lambda: sphere(million // 5, 5), 2),
        ("torus", lambda: torus(million, 3), 8),
    ]
    for name, draw, threads in clouds:
        np.save(path := bench.folder / "held.npy", points := draw())
        repair(points[:5000], n_points=1250)  # compiling takes memory too
        command = [sys.executable, "-c", _IN_MEMORY, str(path), str(threads)]
        yield {
            "Cloud": name,
            "Points": len(points),
            "Columns": points.shape[1],
            "Threads": threads,
            "Input MB": points.nbytes / 1e6,
            "Peak MB": watch(command, None, bench.folder / "held.log")["coordinator peak MB"],
            "4 × input + 400": 4 * points.nbytes / 1e6 + 400,
        }


def cores(bench: Bench) -> Iterator[Row]:
    """One thread against two."""
    torus, times = Torus(bench.rows(10**6)), []
    for threads in (1, 2):
        with dask.config.set(num_workers=threads):
            times.append(_marked(bench, torus)[0])
        yield {"Points": torus.rows, "Threads": threads, "Seconds": times[-1], "Speed-up": times[0] / times[-1]}


def workers(bench: Bench) -> Iterator[Row]:
    """The command from zarr to zarr, on threads and on two worker processes."""
    torus, log, times = Torus(bench.rows(10**7)), bench.folder / "summary.json", []
    files = torus.write(bench.folder), bench.folder / "repaired.zarr"
    for flags in ([], ["--workers", "2"]):
        figures = watch(rmlop("repair", *files, "--n-points", torus.n_points, "--force", "--json", *flags), None, log)
        times.append(figures["seconds"])
        yield {
            "Points": torus.rows,
            "On": " ".join(flags) or "threads",
            "Seconds": times[-1],
            "In stages": sum(json.loads(log.read_text())["seconds"].values()),
            "Ratio": times[-1] / times[0],
        }


def _marked(bench: Bench, torus: Torus) -> tuple[float, Result]:
    return bench.repair(torus.load(bench.folder), torus.balls, torus.n_points)


def _run(seconds: float, result: Result) -> Row:
    return {"Steps": len(result.history) - 1, "Seconds": seconds}
