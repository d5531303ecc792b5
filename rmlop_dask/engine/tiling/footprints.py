"""The ground that each tile covers, and the tile that a new point belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmlop_dask.engine.queries.probing import Block, table_of, two_nearest

AXES = 3  # the first coordinates, by which tiles are told apart
_PLAN = 2  # of those, the ones that span the ground
_LANDMARKS = 500  # rows of a block that stand for it where tiles overlap: more part them more finely, and take memory
_PAIRS = 1 << 18  # of a point and a box, measured at once


class Footprint(NamedTuple):
    """The box round some rows, and a few of them."""

    low: np.ndarray
    high: np.ndarray
    landmarks: np.ndarray


def footprint_of(block: Block) -> Footprint | None:
    """Of a block's rows of every class; None if none has a place."""
    points = table_of(block).points[:, :AXES]
    points = points[np.isfinite(points).all(1)].astype(float, copy=False)
    if not len(points):
        return None
    rows = np.random.default_rng(0).choice(len(points), min(len(points), _LANDMARKS), replace=False)
    return Footprint(
        np.array([axis.min() for axis in points.T]), np.array([axis.max() for axis in points.T]), points[rows]
    )


def united(parts: Sequence[Footprint]) -> Footprint:
    """The footprint of several blocks."""
    lows, highs, landmarks = zip(*parts, strict=True)
    return Footprint(np.min(lows, axis=0), np.max(highs, axis=0), np.concatenate(landmarks))


def owners(points: np.ndarray, footprints: Sequence[Footprint]) -> np.ndarray:
    """For each point, the footprint that it is on or nearest to, seen from above.

    Where several cover it, as flight strips and the storeys of a house do, it is the one with the nearest landmark.
    """
    points, found = points[:, :AXES].astype(float), np.empty(len(points), np.intp)
    low, high = (np.array([footprint[side][:_PLAN] for footprint in footprints]) for side in (0, 1))
    pending = [(np.arange(len(points)), np.arange(len(footprints)))]
    while pending:
        rows, near = pending.pop()
        plan = points[rows, :_PLAN]
        least, most = plan.min(0), plan.max(0)
        farthest = _gaps(least, most, low[near], high[near]).min()  # no point is further from its own footprint
        near = near[_gaps(most, least, low[near], high[near]) <= farthest]
        if len(rows) * len(near) > _PAIRS and len(rows) > 1:
            order = np.argpartition(plan[:, np.argmax(most - least)], len(rows) // 2)
            pending += [(half, near) for half in np.split(rows[order], [len(rows) // 2])]
            continue
        gaps = _gaps(plan[:, None], plan[:, None], low[near], high[near])
        best = gaps == gaps.min(1, keepdims=True)
        distances, tied = np.where(best, 0.0, np.inf), best.sum(1) > 1
        for column in np.flatnonzero(best[tied].any(0)):
            asked = np.flatnonzero(tied & best[:, column])
            distances[asked, column] = two_nearest(footprints[near[column]].landmarks, points[rows[asked]])[:, 0]
        found[rows] = near[distances.argmin(1)]
    return found


def _gaps(below: np.ndarray, above: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The squared distance by which `below` falls short of each box's `low`, or `above` exceeds its `high`."""
    return (np.maximum(np.maximum(low - below, above - high), 0) ** 2).sum(-1)
