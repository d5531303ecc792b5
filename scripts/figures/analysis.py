"""Measure the figures of docs/analysis.md. It takes a few minutes."""

import argparse
import io
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.impute import KNNImputer

import rmlop_dask as rmlop
from rmlop_dask import datasets, metrics, plot
from rmlop_dask.datasets.shapes import in_balls


def rms(values: np.ndarray) -> float:
    """The root mean square."""
    return float(np.sqrt(np.mean(values**2)))


def imputation(cloud: datasets.Cloud, result: rmlop.Result, noise: float) -> str:
    """The RMS errors on 30% of the entries of 200 new rows, from outside the holes."""
    rng = np.random.default_rng(1)
    clean = cloud.shape.sample(300, rng)
    clean = clean[~in_balls(clean, cloud.holes)][:200]
    missing = rng.random(clean.shape) < 0.3
    rows = np.where(missing, np.nan, clean + rng.normal(0, noise, clean.shape))
    ours = rms((result.project(rows) - clean)[missing])
    imputers = {k: KNNImputer(n_neighbors=k).fit(cloud.points) for k in (10, 20, 40, 80, 160)}
    theirs, k = min((rms((imputer.transform(rows) - clean)[missing]), k) for k, imputer in imputers.items())
    return f"project {ours:.5f}, KNNImputer {theirs:.5f} at k = {k}, ratio {ours / theirs:.2f}"


def denoising(cloud: datasets.Cloud, result: rmlop.Result) -> str:
    """The RMS distance of 1,000 of the input's rows from the true shape. MAGIC is tuned, if it is installed."""

    def error(rows: np.ndarray) -> float:
        return rms(cloud.shape.distance(rows[:1000]))

    text = f"input {error(cloud.points):.4f}, project {error(result.project(cloud.points[:1000])):.4f}"
    if not find_spec("magic"):
        return text
    from magic import MAGIC

    errors = {}
    for knn in (5, 15, 40):
        smoother = MAGIC(knn=knn, verbose=0, random_state=0).fit(cloud.points)
        errors |= {
            (knn, t): error(np.asarray(smoother.set_params(t=t).transform(genes="all_genes"))) for t in (1, 2, 3)
        }
    best = min(errors, key=errors.__getitem__)
    return f"{text}, MAGIC {errors[best]:.4f} at (knn, t) = {best}"


def accuracy() -> None:
    """Two manifolds that curl through many dimensions."""
    cases = {"images": (datasets.images(), 0.1, 1200), "curled torus": (datasets.curled_torus(columns=256), 0.01, 4000)}
    for name, (cloud, noise, n_points) in cases.items():
        result = rmlop.repair(cloud.points, cloud.holes, n_points)
        print(f"{name}\n  imputation: {imputation(cloud, result, noise)}\n  denoising: {denoising(cloud, result)}")


def timings(folder: Path) -> None:
    """Each feature on a stored result of a million points."""
    cloud = datasets.torus(1_000_000, noise=0.002, holes=[((1.4, 0, 0), 0.05)])
    result = rmlop.repair(cloud.points, cloud.holes, store=folder / "result.zarr")
    flattened = cloud.points * [1, 1, np.nan]
    np.save(folder / "rows.npy", cloud.points)
    result.project(np.vstack([cloud.points[:10], flattened[:10]]))  # loads the kernels
    features = {
        "datasets.torus": lambda: datasets.torus(1_000_000),
        "project": lambda: result.project(cloud.points),
        "project, z missing": lambda: result.project(flattened),
        "project_file": lambda: result.project_file(folder / "rows.npy", folder / "rows.parquet"),
        "normals": lambda: result.normals().compute(),
        "score": lambda: metrics.score(result, cloud),
        "score, no reference": lambda: metrics.score(result),
        "residual": lambda: metrics.residual(result, cloud.points),
        "repr": lambda: result._repr_html_(),
        "one hole": lambda: plot.before_after(result, cloud.points, hole=0)[0].figure.savefig(io.BytesIO()),
        "uncertainty": lambda: plot.uncertainty(result).figure.savefig(io.BytesIO()),
        "before_after": lambda: plot.before_after(result, cloud.points)[0].figure.savefig(io.BytesIO()),
        "chunks": lambda: plot.chunks(result).figure.savefig(io.BytesIO()),
        "view": lambda: result.view(cloud.points),
        "report": lambda: result.report(folder / "report.html"),
    }
    for name, feature in features.items():
        start, used = time.perf_counter(), time.process_time()
        feature()
        print(f"{name:<20}{time.perf_counter() - start:6.2f} s, {time.process_time() - used:6.2f} s of CPU")


def main() -> None:
    """Measure the figure that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["accuracy", "timings"])
    if parser.parse_args().figure == "accuracy":
        accuracy()
    else:
        plt.switch_backend("agg")
        with tempfile.TemporaryDirectory() as temporary:
            timings(Path(temporary))


if __name__ == "__main__":
    main()
