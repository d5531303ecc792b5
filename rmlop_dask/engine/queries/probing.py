"""Questions to a cloud of any size, each answered in one pass over its blocks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rmlop_dask.engine.tasks.runner import Runner
from rmlop_dask.io.common.table import Source, Table

Block = Table | Callable[[], Table]
Keep = Callable[[np.ndarray], np.ndarray]

_TREE_COLUMNS = 16  # above this, matrix products beat a k-d tree
_PRODUCT_VALUES = 1 << 22  # distances in one product: it bounds the memory
# Of rows that a filter keeps, a block gives so many times its even share, or one part in so many of the whole sample.
# More serve a filter that keeps rows of few blocks, and send more to the coordinator.
_SHARES, _PARTS = 4, 16


def table_of(block: Block) -> Table:
    """The rows of one of a source's blocks, inside a task."""
    return block() if callable(block) else block


def sample(runner: Runner, source: Source, count: int, keep: Keep | None = None) -> np.ndarray:
    """About `count` finite rows at random, or all of them; with `keep`, only of those that it marks."""
    share = 1.0 if keep else count / max(source.rows, 1)
    most = -(-_SHARES * count // len(source.blocks)) if keep else count
    items = list(enumerate(source.blocks))
    rows = np.concatenate(runner.map("sample", partial(_sample, share, max(most, count // _PARTS), keep), items))
    return np.random.default_rng(0).permutation(rows)[:count]


def reach(runner: Runner, source: Source, probes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The exact distances from each probe to its two nearest rows. `known` are some of the rows, to bound them."""
    bounds = two_nearest(known, probes)
    if len(known) == source.rows:
        return bounds
    best = np.full((len(probes), 2), np.inf)
    for rows, found in runner.map("reach", partial(_reach, probes, bounds[:, 1]), [(b,) for b in source.blocks]):
        best[rows] = np.sort(np.hstack([best[rows], found]), axis=1)[:, :2]
    return best


def two_nearest(points: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """The distances from each probe to its two nearest `points`; infinite where there are too few."""
    if points.shape[1] <= _TREE_COLUMNS or len(points) < 3:
        from scipy.spatial import KDTree  # slow to import, and no repair needs it

        return KDTree(points, balanced_tree=False).query(probes, 2)[0]
    middle = points.mean(0)
    points, probes = points - middle, probes - middle
    norms, found = (points**2).sum(1), []
    for part in np.array_split(probes, 1 + len(probes) * len(points) // _PRODUCT_VALUES):
        nearest = np.argpartition(norms - 2 * part @ points.T, 1, axis=1)[:, :2]
        found.append(np.linalg.norm(points[nearest] - part[:, None], axis=2))
    return np.sort(np.concatenate(found), axis=1)


def _finite(block: Block) -> np.ndarray:
    points = table_of(block).points
    return points[np.isfinite(points).all(1)].astype(float, copy=False)


def _sample(share: float, most: int, keep: Keep | None, number: int, block: Block) -> np.ndarray:
    points = _finite(block)
    points = points[keep(points)] if keep else points
    count = min(int(np.ceil(share * len(points))), len(points), most)
    return points[np.random.default_rng(number).choice(len(points), count, replace=False)]


def _reach(probes: np.ndarray, bounds: np.ndarray, block: Block) -> tuple[np.ndarray, np.ndarray]:
    points = _finite(block)
    outside = probes - np.clip(probes, points.min(0, initial=np.inf), points.max(0, initial=-np.inf))
    rows = np.flatnonzero(np.linalg.norm(outside, axis=1) <= bounds * (1 + 1e-9))
    return rows, two_nearest(points, probes[rows])
