"""Draw docs/before-after.png: a generated survey, and the same after `smooth` and `fill_holes`."""

import io
import tempfile
from pathlib import Path
from typing import Any

import laspy
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial import KDTree

import rmlop_dask as rmlop
from rmlop_dask import datasets
from rmlop_dask.datasets.scenes import GROUND, ROOF, TREE, WIRE

COLOURS = {GROUND: "#d9cdb0", ROOF: "#8fb0d0", TREE: "#6fae62", WIRE: "#30363c"}
FILL = "#f08030"
UP, TURN = np.radians([33, -72])
LIGHT = np.array([-0.6, -0.35, 0.72])
SHADED_BY = 6  # neighbours whose plane shades a point: few, so that noise shows


def draw(ax: Any, title: str, points: np.ndarray, classes: np.ndarray, filled: np.ndarray) -> None:
    """The points in parallel projection, each lit as its nearest neighbours' plane is."""
    near = points[KDTree(points).query(points, SHADED_BY)[1]]
    normals = np.linalg.svd(near - near.mean(1, keepdims=True))[2][:, 2]
    colours = np.array(
        [to_rgb(FILL if new else COLOURS.get(kind, "red")) for kind, new in zip(classes, filled, strict=True)]
    )
    colours *= np.minimum(0.3 + 0.9 * np.abs(normals @ LIGHT), 1)[:, None]
    toward = np.array([np.cos(UP) * np.cos(TURN), np.cos(UP) * np.sin(TURN), np.sin(UP)])
    right = np.array([-np.sin(TURN), np.cos(TURN), 0])
    x, y, depth = np.array([right, np.cross(toward, right), toward]) @ points.T
    order = np.argsort(depth)
    ax.scatter(x[order], y[order], s=np.where(classes == WIRE, 1, 4)[order], c=colours[order], linewidths=0)
    ax.set(title=title, aspect="equal", xmargin=0.01, ymargin=0.01)
    ax.set_axis_off()


def main() -> None:
    """Draw the picture."""
    scene = datasets.survey(120_000, noise=0.08)
    las = laspy.LasData(laspy.LasHeader(point_format=6))
    las.header.scales = np.full(3, 0.001)
    las.xyz, las.classification = scene.points, scene.classes
    with tempfile.TemporaryDirectory() as folder:
        las.write(f"{folder}/scan.las")
        rmlop.smooth(f"{folder}/scan.las", store=f"{folder}/smoothed.las")
        result = rmlop.fill_holes(f"{folder}/smoothed.las", scene.holes, classes=GROUND)

    figure = Figure(figsize=(12, 3.1), layout="constrained")
    before, after = figure.subplots(1, 2)
    draw(before, "A noisy survey with a gap", scene.points, scene.classes, np.zeros(len(scene.points), bool))
    draw(after, "After smooth and fill", result.points, result.attributes["classification"], result.hole >= 0)
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=110)
    Image.open(drawn).convert("RGB").quantize(128).save(
        Path(__file__).parents[2] / "docs/before-after.png", optimize=True
    )


if __name__ == "__main__":
    main()
