"""The pictures of the paper's experiments: a row for each cloud, and a column for each method."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rmlop_dask.datasets.shapes import Ball, Shape, in_balls

_MOST = 4000


def draw(runs: Mapping[str, tuple[Mapping[str, np.ndarray], list[Ball], Any]], path: Path) -> None:
    """Show each method's cloud on the plane that touches the first hole. Points inside a hole's ball are orange."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Circle
    from PIL import Image

    columns = max(len(clouds) for clouds, _, _ in runs.values())
    figure = Figure(figsize=(1.9 * columns, 1.75 * len(runs) + 0.2), layout="constrained")
    grid = figure.subplots(len(runs), columns, squeeze=False)
    for row, (name, (clouds, holes, truth)) in zip(grid, runs.items(), strict=True):
        (center, radius), clean = holes[0], truth.sample(20_000) if isinstance(truth, Shape) else truth
        dimension = truth.dimension if isinstance(truth, Shape) else 2
        near = clean[in_balls(clean, [(center, 1.5 * radius)])]
        axes = np.linalg.svd(near - near.mean(0), full_matrices=False)[2][:dimension].T
        row[0].set_ylabel(name, fontsize=9)
        for ax, (method, points) in zip(row, clouds.items(), strict=True):
            # A surface is seen from above, without its far side. Of more dimensions, a slice is seen.
            places = (points - center) @ axes
            off = points - center - places[:, :2] @ axes[:, :2].T if dimension == 2 else places[:, 2:]
            depths = np.linalg.norm(off, axis=1) / radius
            thickness = 1.2 if dimension == 2 else max(np.nanquantile(depths, 0.02), 0.35 if dimension == 3 else 0.6)
            shown = np.random.default_rng(0).permutation(np.flatnonzero(depths < thickness))[:_MOST]
            colors = np.where(in_balls(points[shown], holes), "#e8710a", "#3b6ea5")
            ax.scatter(*places[shown, :2].T / radius, s=min(9, 2500 / (len(shown) + 1)), c=colors, linewidths=0)
            ax.add_patch(Circle((0, 0), 1, fill=False, color="0.6", linewidth=0.6))
            ax.set(xlim=(-2.6, 2.6), ylim=(-2.6, 2.6), xticks=[], yticks=[], aspect="equal")
            if ax in grid[0]:
                ax.set_title(method, fontsize=9)
    figure.savefig(drawn := io.BytesIO(), format="png", dpi=90)
    Image.open(drawn).convert("RGB").quantize(32).save(path, optimize=True)
