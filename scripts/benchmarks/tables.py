"""Tables: `smooth` and `impute` at size, and which search finds their neighbours fastest."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from rmlop_dask import impute, smooth
from rmlop_dask.method.geometry.neighbors import neighbors
from rmlop_dask.method.tables.groups import nearest_rows
from scripts.benchmarks.timing import Bench
from scripts.tables import Row

_CASES = {"smooth": (1_000_000, 50), "counts": (100_000, 2000), "impute": (1_000_000, 50)}
_BLOCK, _SCORED = 2000, 2000  # rows that are generated at a time, and that the error is taken over
_NEIGHBOURS, _QUERIES, _AXES = 32, 1000, 32


def tables(bench: Bench) -> Iterator[Row]:
    """Large tables in memory, each in a new process: a curled manifold of 5 dimensions, with noise or as counts."""
    for case, (full, columns) in _CASES.items():
        command = [sys.executable, "-m", __name__, case, str(bench.rows(full)), str(columns)]
        figures = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        yield {"Case": case, "Rows": bench.rows(full), "Columns": columns} | figures


def wide_search(bench: Bench) -> Iterator[Row]:
    """Seconds on one core for 32 neighbours of each row of the .npy tables in $RMLOP_TABLES, or else of the digits."""
    from sklearn.datasets import load_digits
    from threadpoolctl import threadpool_limits

    paths = filter(None, os.environ.get("RMLOP_TABLES", "").split(os.pathsep))
    for name, rows in ({os.path.basename(p): np.load(p) for p in paths} or {"digits": load_digits().data}).items():
        centred = rows - rows.mean(0)
        points = centred @ np.linalg.svd(centred[:4000], full_matrices=False)[2][:_AXES].T
        some, factor = points[:_QUERIES], len(points) / min(len(points), _QUERIES)
        with threadpool_limits(1):
            building = bench.best(partial(neighbors, points, points[:1], _NEIGHBOURS))[0]
            tree, (truth, _) = bench.best(partial(neighbors, points, some, _NEIGHBOURS))
            products = bench.best(partial(nearest_rows, points, some, _NEIGHBOURS))[0]
            descent, (found, _) = bench.best(partial(neighbors, points, points, _NEIGHBOURS, how="approximate"))
        yield {
            "Table": name,
            "Rows": len(rows),
            "k-d tree": building + (tree - building) * factor,
            "Products": products * factor,
            "pynndescent": descent,
            "Recall": f"{(truth[:, :, None] == found[:_QUERIES, None]).any(2).mean():.1%}",
        }


def _generate(case: str, rows: int, columns: int) -> tuple[np.ndarray | sparse.csr_array, np.ndarray]:
    """The table, and the truth of its first rows."""
    rng = np.random.default_rng(0)
    turns, phases, levels = rng.normal(size=(5, columns)), rng.uniform(0, 6, columns), rng.normal(-3.3, 1.3, columns)
    table, parts, truth = np.empty((rows * (case != "counts"), columns)), [], None
    for start in range(0, rows, _BLOCK):
        clean = np.cos(rng.random((min(_BLOCK, rows - start), 5)) @ turns + phases)
        if case == "counts":
            clean = np.exp(levels + 1.5 * clean) * rng.uniform(0.5, 2, (len(clean), 1))
            parts.append(sparse.csr_array(rng.poisson(clean).astype(np.int32)))
        else:
            noisy = clean + rng.normal(0, 0.05, clean.shape)
            table[start : start + _BLOCK] = np.where(rng.random(clean.shape) < 0.02 * (case == "impute"), np.nan, noisy)
        truth = clean[:_SCORED] if truth is None else truth
    return sparse.vstack(parts) if parts else table, truth


def _measure(case: str, rows: int, columns: int) -> Row:
    import resource

    table, truth = _generate(case, rows, columns)
    run = impute if case == "impute" else lambda given: smooth(given).points
    run(table[:500])
    wall, cpu = time.perf_counter(), time.process_time()
    result = run(table)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    given = table[:_SCORED].toarray() if case == "counts" else table[:_SCORED]
    scored = np.isnan(given) if case == "impute" else ...
    return {
        "Seconds": wall,
        "CPU seconds": cpu,
        "Peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "Error over the noise": float(np.std((result[:_SCORED] - truth)[scored]) / np.nanstd(given - truth)),
    }


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))))
