"""The benchmarks' cloud: a torus, bent through all columns if there are more than 3, with its rows in random order.

Its noise and its holes shrink with the spacing, so that scores compare between sizes.
"""

from pathlib import Path

import numpy as np
import zarr
from scipy.spatial import KDTree

from rmlop_dask import datasets, open_result
from rmlop_dask.datasets.shapes import Ball

HOLE_RADIUS, WINDOW_RADIUS = 6, 30  # in output spacings


class Torus:
    """The truth of a cloud of `rows` points, which is repaired into a quarter as many.

    `noise` is in output spacings, and `contrast` is the density on one side of the ring over that on the other.
    """

    def __init__(
        self, rows: int, columns: int = 3, noise: float = 0.25, holes: int | None = None, contrast: float = 1
    ) -> None:
        self.rows, self.columns, self.contrast, self.plain = rows, columns, contrast, datasets.torus(100).shape
        self.shape = self.plain if columns == 3 else datasets.curled_torus(100, columns=columns).shape
        self.n_points = rows // 4
        self.spacing = self.shape.spacing(self.n_points)
        self.noise = noise * self.spacing * min(1, (32 / columns) ** 0.5)
        turns = np.arange(holes or min(100, rows // 20_000 + 1))
        self.holes = 2 * np.pi * np.column_stack([turns / len(turns), turns * 0.618034 % 1])
        self._name = f"torus-{rows}-{columns}-{noise}-{len(turns)}-{contrast}.zarr"

    @property
    def balls(self) -> list[Ball]:
        """The holes, as a user would mark them."""
        return [(center, HOLE_RADIUS * self.spacing) for center in self.shape.embed(self.holes)]

    def write(self, folder: Path) -> Path:
        """The cloud as a zarr array, drawn a block at a time, and kept for the next run."""
        path = folder / self._name
        if path.exists():
            return path
        size, dtype = 2**21 // self.columns, "f8" if self.columns == 3 else "f4"
        draft = path.with_suffix(".drawing")
        shape, chunks = (self.rows, self.columns), (size, self.columns)
        array = zarr.create_array(draft, shape=shape, chunks=chunks, dtype=dtype, compressors=None, overwrite=True)
        for start in range(0, self.rows, size):
            array[start : start + size] = self._draw(min(size, self.rows - start), np.random.default_rng(start))
        return draft.rename(path)

    def load(self, folder: Path) -> np.ndarray:
        """The cloud in memory."""
        return np.asarray(zarr.open_array(self.write(folder), mode="r"))

    def score(self, path: Path) -> dict[str, float]:
        """Error and evenness, in spacings, over all output points within 8 windows, half of them round holes."""
        result, radius = open_result(path), WINDOW_RADIUS * self.spacing
        angles = np.concatenate([self.holes[:: max(len(self.holes) // 4, 1)][:4], self.plain.parameters(4, 1)])
        centers, parts = self.shape.embed(angles), []
        for points, hole in zip(result.points.blocks, result.hole.blocks, strict=True):
            rows = points.compute().astype(float)
            gaps = np.sqrt(np.min([((rows - center) ** 2).sum(1) for center in centers], axis=0))
            near = gaps < radius
            parts.append((rows[near], hole.compute()[near], gaps[near]))
        points, hole, gaps = map(np.concatenate, zip(*parts, strict=True))
        errors = self.shape.distance(points) / self.spacing
        nearest = KDTree(points).query(points[gaps < radius - 3 * self.spacing], [2])[0]
        found = np.reshape([hole.center for hole in result.holes if hole.status == "filled"], (-1, self.columns))
        misses = np.linalg.norm(self.shape.embed(self.holes)[:, None] - found, axis=2).min(1, initial=np.inf)
        return {
            "holes cut": len(self.holes),
            "holes found and filled": int(np.count_nonzero(misses < HOLE_RADIUS * self.spacing)),
            "holes reported": len(result.holes),
            "points in windows": len(points),
            "error": float(np.sqrt(np.mean(errors[hole < 0] ** 2))),
            "fill error": float(np.sqrt(np.mean(errors[hole >= 0] ** 2))) if (hole >= 0).any() else np.nan,
            "uneven": float(nearest.std() / nearest.mean()),
        }

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        centers, kept = KDTree(self.plain.embed(self.holes)), np.zeros((0, 2))
        while len(kept) < count:
            angles = self.plain.parameters(count + count // 10 + 1000, rng)
            angles = angles[rng.random(len(angles)) < self.contrast ** -((1 + np.cos(angles[:, 0])) / 2)]
            gaps = centers.query(self.plain.embed(angles), distance_upper_bound=HOLE_RADIUS * self.spacing)[0]
            kept = np.concatenate([kept, angles[np.isinf(gaps)]])
        return self.shape.embed(kept[:count]) + self.noise * rng.standard_normal((count, self.columns), np.float32)
