"""Figures for a repaired cloud, with or without its truth. Lower is better for each.

They are taken on samples of bounded size, in a few passes over the cloud, which is never held whole.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from .datasets import Cloud
from .datasets.shapes import Ball, Shape, in_balls
from .engine.queries.probing import reach, sample
from .engine.tasks.runner import Runner
from .errors import InputError
from .io.common.table import Source
from .io.inputs.sources import open_source
from .params import parse_holes
from .results.result import Result

_SAMPLE = 10_000  # rows of a cloud that a figure rests on: more are steadier, and slower
_TRUTH = 40_000  # the same for the truth, whose sample must be dense enough to show a gap
_GAP_PERCENTILE, _FILL_GAP_PERCENTILE = 99.5, 99  # higher sees smaller gaps, and rests on fewer samples
_VALUES = 4_000_000  # the most coordinates in a sample of the truth


def score(output: Any, reference: Any = None, *, holes: Any = None, dimension: int | None = None) -> dict[str, float]:
    """Score a `Result`, or any rows of points.

    With a reference, the lengths are in units of the side of the cell that each point would have in an even sample:

        error       RMS distance to the truth, outside the holes
        gap         how far the truth lies from the output, outside the holes (99.5th percentile)
        uneven      coefficient of variation of the distance to the nearest other output point
        fill_error  RMS distance to the truth of the output in the holes; infinite if there is none
        fill_gap    how far the truth lies from the output, inside the holes (99th percentile)

    Without one, the figures are `uneven` and `nearest`, the mean distance to the nearest other point; and for a
    `Result` that is a new sample, its RMS `uncertainty` and `fill_uncertainty`, in its own spacings.

    Args:
        output: A `Result`, or anything that `repair` reads.
        reference: A `datasets.Cloud`, a `Shape`, or a dense clean sample of the true manifold.
        holes: Balls as `(center, radius)`. By default those of the `Cloud`, or else of the `Result`.
        dimension: The intrinsic dimension of a reference that is a sample; by default the `Result`'s.
    """
    result = output if isinstance(output, Result) else None
    runner, source = Runner(), open_source(result.points if result is not None else output)
    columns = len(source.schema.columns)
    picked = sample(runner, source, _SAMPLE)
    if len(picked) < 2:
        raise InputError(f"a score needs two or more finite points, and the output has {len(picked)}")
    nearest = reach(runner, source, picked, picked)[:, 1]
    uneven = {"uneven": float(nearest.std() / nearest.mean()) if nearest.any() else np.inf}
    if reference is None:
        return uneven | {"nearest": float(nearest.mean())} | (_uncertainties(result) if result is not None else {})

    if holes is None:
        holes = reference.holes if isinstance(reference, Cloud) else result.holes if result is not None else []
    balls = [(hole.center, hole.radius) for hole in parse_holes(holes, columns, "curved") or []]
    truth = reference.shape if isinstance(reference, Cloud) else reference
    if not isinstance(truth, Shape):
        if dimension is None and result is None:
            raise InputError("a reference that is a sample needs its intrinsic dimension: give dimension")
        truth = _Discs(runner, truth, dimension or output.estimates["dimension"])
    if truth.columns != columns:
        raise InputError(f"the reference has {truth.columns} coordinates, and the output has {columns}")
    return uneven | _against(runner, source, picked, truth, balls)


def residual(result: Result, points: Any) -> float:
    """The median distance of input rows from the repaired manifold, which needs no truth.

    On rows that the repair did not see it compares settings: the least means neither too smooth nor too rough.
    """
    return float(np.median(result.project(sample(Runner(), open_source(points), _SAMPLE), return_distance=True)[1]))


def _against(runner: Runner, source: Source, picked: np.ndarray, truth: "Shape | _Discs", balls: list[Ball]) -> dict:
    unit = (truth.volume / source.rows) ** (1 / truth.dimension)
    probes = truth.sample(min(_TRUTH, _VALUES // truth.columns), rng=987)
    gaps, missing = reach(runner, source, probes, picked)[:, 0] / unit, in_balls(probes, balls)

    def error(points: np.ndarray) -> float:
        return float(np.sqrt(np.mean(truth.distance(points) ** 2)) / unit) if len(points) else np.inf

    figures = {"error": error(picked[~in_balls(picked, balls)])}
    if not missing.all():
        figures["gap"] = float(np.percentile(gaps[~missing], _GAP_PERCENTILE))
    if balls:
        figures["fill_error"] = error(sample(runner, source, _SAMPLE, partial(in_balls, balls=balls)))
    if missing.any():
        figures["fill_gap"] = float(np.percentile(gaps[missing], _FILL_GAP_PERCENTILE))
    return figures


def _uncertainties(result: Result) -> dict[str, float]:
    if not result.is_sample:
        return {}
    squares, filled, count = result.uncertainty.astype(float) ** 2, result.hole >= 0, int((result.hole >= 0).sum())
    parts = {"uncertainty": (~filled, len(result) - count), "fill_uncertainty": (filled, count)}
    spacing = result.estimates["spacing"]
    return {name: (float((squares * rows).sum()) / n) ** 0.5 / spacing for name, (rows, n) in parts.items() if n}


class _Discs:
    """A manifold known only by clean samples, taken as a small flat disc round each of them."""

    def __init__(self, runner: Runner, points: Any, dimension: int) -> None:
        from scipy.special import gamma

        source = open_source(points)
        self.dimension, self.columns = dimension, len(source.schema.columns)
        self._points, self._count = sample(runner, source, _VALUES // self.columns), 4 * dimension + 4
        if len(self._points) <= self._count:
            raise InputError(f"the reference needs more than {self._count} points, and has {len(self._points)}")
        self._tree = KDTree(self._points)
        radii = self._tree.query(self._points[:2000], [self._count + 1])[0]
        ball = np.pi ** (dimension / 2) / gamma(dimension / 2 + 1)
        self.volume = float(ball * np.mean(radii**dimension) / self._count * len(self._points))

    def sample(self, count: int, rng: int) -> np.ndarray:
        return np.random.default_rng(rng).permutation(self._points)[:count]

    def distance(self, points: np.ndarray) -> np.ndarray:
        found = []
        for part in np.array_split(points, 1 + points.size * self._count // _VALUES):
            centers = self._points[self._tree.query(part)[1]]
            radii, near = self._tree.query(centers, self._count)
            planes = np.linalg.svd(self._points[near] - centers[:, None], full_matrices=False)[2][:, : self.dimension]
            along = np.linalg.norm(np.einsum("ikx,ix->ik", planes, part - centers), axis=1)
            across2 = np.maximum(((part - centers) ** 2).sum(1) - along**2, 0)
            found.append(np.sqrt(across2 + np.maximum(along - radii[:, -1] / 2, 0) ** 2))
        return np.concatenate(found)
