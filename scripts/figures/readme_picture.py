"""Draw docs/before-after.png: generated hills with holes, and its repair."""

import io
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

import rmlop_dask as rmlop
from rmlop_dask import datasets, plot


def main() -> None:
    """Draw the picture."""
    hills = datasets.sheet(1).shape
    holes = [(hills.at(0.45, -0.1), 0.3), (hills.at(-0.45, 0.4), 0.22), (hills.at(-0.4, -0.55), 0.17)]
    cloud = datasets.sheet(14_000, noise=0.012, holes=holes)
    result = rmlop.repair(cloud.points, cloud.holes, n_points=5000)

    figure = Figure(figsize=(11, 3.7), layout="constrained")
    plot.before_after(result, cloud.points, figure.subplots(1, 2), angles=(38, -68))
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=100)
    Image.open(drawn).convert("RGB").quantize(96).save(
        Path(__file__).parents[2] / "docs/before-after.png", optimize=True
    )


if __name__ == "__main__":
    main()
