"""Measure the figures of docs/analysis.md. It takes a few minutes."""

import io
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.impute import KNNImputer

import rmlop_dask as rmlop
from rmlop_dask import datasets, metrics, plot


def imputation(cloud: datasets.Cloud, noise: float, n_points: int) -> str:
    """The RMS errors on 30% of the entries of 200 new rows, from outside the holes."""
    rng = np.random.default_rng(1)
    clean = cloud.shape.sample(300, rng)
    clean = clean[[all(np.linalg.norm(row - center) > radius for center, radius in cloud.holes) for row in clean]][:200]
    missing = rng.random(clean.shape) < 0.3
    rows = np.where(missing, np.nan, clean + rng.normal(0, noise, clean.shape))

    def error(guess: np.ndarray) -> float:
        return float(np.sqrt(np.mean((guess - clean)[missing] ** 2)))

    ours = error(rmlop.repair(cloud.points, cloud.holes, n_points).project(rows))
    theirs, k = min((error(KNNImputer(n_neighbors=k).fit(cloud.points).transform(rows)), k) for k in (20, 40, 80, 160))
    return f"project {ours:.5f}, KNNImputer {theirs:.5f} at k = {k}, ratio {ours / theirs:.2f}"


def timings(folder: Path) -> None:
    """Each feature on a stored result of a million points."""
    cloud = datasets.torus(1_000_000, noise=0.002, holes=[((1.4, 0, 0), 0.05)])
    result = rmlop.repair(cloud.points, cloud.holes, store=folder / "result.zarr")
    flattened = cloud.points * [1, 1, np.nan]
    np.save(folder / "rows.npy", cloud.points)
    result.project(cloud.points[:10])  # loads the kernels
    features = {
        "datasets.torus": lambda: datasets.torus(1_000_000),
        "project": lambda: result.project(cloud.points),
        "project, z missing": lambda: result.project(flattened),
        "project_file": lambda: result.project_file(folder / "rows.npy", folder / "rows.parquet"),
        "normals": lambda: result.normals().compute(),
        "score": lambda: metrics.score(result, cloud),
        "before_after": lambda: plot.before_after(result, cloud.points)[0].figure.savefig(io.BytesIO()),
        "chunks": lambda: plot.chunks(result).figure.savefig(io.BytesIO()),
        "view": lambda: result.view(cloud.points),
        "report": lambda: result.report(folder / "report.html"),
    }
    for name, feature in features.items():
        start, used = time.perf_counter(), time.process_time()
        feature()
        print(f"{name:<20}{time.perf_counter() - start:6.2f} s, {time.process_time() - used:6.2f} s of CPU")


plt.switch_backend("agg")
print("images", imputation(datasets.images(), 0.1, 1200))
print("curled torus", imputation(datasets.curled_torus(columns=256), 0.01, 4000))
with tempfile.TemporaryDirectory() as temporary:
    timings(Path(temporary))
