"""How far each stage is from what its arithmetic, or one pass over its data, would cost alone."""

import time
from collections.abc import Callable, Iterator

import dask
import numba
import numpy as np

from scripts.benchmarks.clouds import Torus
from scripts.benchmarks.timing import Bench
from scripts.tables import Row

OVERLAP, LEVELS, NEIGHBORS = 5, 5, 13  # patches over each row; levels of patches on a smooth surface; round a point


@numba.njit(fastmath=True)
def _moments(x: np.ndarray, y: np.ndarray, z: np.ndarray, rounds: int) -> float:
    """The weighted sums that fit a quadric, about each of `rounds` centres."""
    total = 0.0
    for center in range(rounds):
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = s9 = s10 = s11 = s12 = np.float32(0.0)
        for j in range(len(x)):
            u, v, h = x[j] - x[center % len(x)], y[j] - y[center % len(x)], z[j]
            w = max(np.float32(1.0) - u * u - v * v, np.float32(0.0)) ** 2
            uu, uv, vv = w * u * u, w * u * v, w * v * v
            s0, s1, s2, s3, s4, s5 = s0 + w, s1 + w * u, s2 + w * v, s3 + uu, s4 + uv, s5 + vv
            s6, s7, s8, s9 = s6 + uu * u * u, s7 + uv * u * v, s8 + vv * v * v, s9 + w * h
            s10, s11, s12 = s10 + uu * h, s11 + uv * h, s12 + vv * h
        total += s0 + s1 + s2 + s3 + s4 + s5 + s6 + s7 + s8 + s9 + s10 + s11 + s12
    return total


def _least(call: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def limits(bench: Bench) -> Iterator[Row]:
    """Milliseconds on one core, beside a plain loop over the stage's pairs of points and one copy of its points."""
    torus = Torus(bench.rows(10**6))
    points, columns = torus.load(bench.folder), np.random.default_rng(0).random((3, 256), np.float32)
    pair, copy = _least(lambda: _moments(*columns, 100_000)) / 256e5, _least(points.copy) / len(points)
    with dask.config.set(scheduler="sync"):
        result = bench.repair(points, "auto", torus.n_points)[1]
    rows, outputs, filled = len(points), len(result), result.summary["counts"]["filled"]
    work = {  # pairs, and points copied
        ("survey", "sketch", "shuffle", "gather", "scales"): (0, 3 * rows),
        ("surface",): (rows * OVERLAP * LEVELS, rows * LEVELS),
        ("sample",): (rows + outputs * NEIGHBORS, rows),
        ("holes",): (outputs * NEIGHBORS, outputs),
        ("steps",): (outputs * NEIGHBORS * len(result.history), outputs * len(result.history)),
        ("lift", "write"): (outputs * NEIGHBORS, 2 * outputs),
        ("fill", "hole_rows"): (4 * filled * 200**2 // 13, 0),  # four factors with a band of 200; a pair is 13 sums
    }
    for names, (pairs, copied) in work.items():
        spent, least = sum(result.summary["seconds"].get(name, 0.0) for name in names), pairs * pair + copied * copy
        yield {"Stage": ", ".join(names), "Measured": 1e3 * spent, "Limit": 1e3 * least, "Ratio": spent / least}
