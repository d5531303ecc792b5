"""Switch off one part of the solver at a time, and print what that costs: `python -m scripts.ablation`.

The cloud is a hollow ball, whose wall is four noises thick. Lengths are in output spacings.
"""

import contextlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.spatial import KDTree

import rmlop_dask as rmlop
from rmlop_dask.engine.stages import stepping
from rmlop_dask.method.steps import forces, step
from rmlop_dask.method.surface import scales
from scripts.tables import Row, print_table

_RADIUS, _HALF = 0.4, 0.04
_ROWS, _POINTS = 20_000, 5000
_NOISES = {"light": 0.004, "heavy": 0.02}


def switches() -> dict[str, AbstractContextManager[Any]]:
    """Each is a context in which a small job, which runs on threads of this process, lacks that part."""
    return {
        "nothing": contextlib.nullcontext(),
        "attraction in the steps": patch.object(forces, "add_attraction_gradient", lambda *_: None),
        "repulsion": patch.object(
            forces, "repulsion_gradient", lambda points, near, *_: np.zeros((len(near), points.shape[1]))
        ),
        "Barzilai-Borwein length": patch.object(stepping, "step_length", lambda _: step.FIRST_LENGTH),
        "likelihood": patch.object(scales, "find_blur", lambda *_: None),
    }


def trials(noise: float) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    ways = rng.normal(size=(2 * _ROWS, 3))
    radii = _RADIUS + np.where(rng.random(2 * _ROWS) < 0.5 + _HALF / _RADIUS, _HALF, -_HALF)
    clean, truth = np.split(ways * (radii / np.linalg.norm(ways, axis=1))[:, None], 2)
    cloud = clean + rng.normal(0, noise, clean.shape)
    spacing = np.sqrt(8 * np.pi * (_RADIUS**2 + _HALF**2) / _POINTS)
    for name, switch in switches().items():
        steps: list[Any] = []
        with switch:
            points = rmlop.denoise(cloud, n_points=_POINTS, callback=steps.append).points
        tree, heights = KDTree(points), np.abs(np.linalg.norm(points, axis=1) - _RADIUS) - _HALF
        nearest = tree.query(points, 2)[0][:, 1]
        yield {
            "Switched off": name,
            "error": float(np.sqrt(np.mean(heights**2)) / spacing),
            "gap": float(np.quantile(tree.query(truth)[0], 0.99) / spacing),
            "uneven": float(nearest.std() / nearest.mean()),
            "steps": len(steps[1:]),
        }


if __name__ == "__main__":
    for title, noise in _NOISES.items():
        print_table(f"{title.capitalize()} noise", trials(noise))
