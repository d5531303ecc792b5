"""The ring of a hole in a surface, seen across a plane; and whether its shore is that of still water."""

import numpy as np

from rmlop_dask.method.geometry.laplacian import stencils
from rmlop_dask.method.geometry.neighbors import neighbors

from .splines import Ring
from .voids import heights, leaning

# Lengths are in spacings.
_WIDTH = 6.5  # of the ring
_FEWEST = 16  # points in a ring that is tested
_CONE = 2.0, 1.0  # a ring point lies no higher over the nearest new point than this, plus this slope
_WALLED_CONE = 1.0, 0.5  # the same, beside whatever cast a shadow
_OFF_WALL = 0.85  # and there its frame has at least this cosine with the plane
_UPRIGHT, _MOST_UPRIGHT = 0.6, 0.04  # a ring bends steeply if so many of its frames have a smaller cosine
_READ = 100  # ring points whose frames are measured, to see if there is a wall
_RUGGED = 0.2, 0.02  # a rugged ring is further from its plane than this, plus this share of its radius
_UNEXPLAINED = 0.13  # of a smooth ring's heights, at most: more takes gentle ground for a machined shape
_SHORE, _BANK = 1.6, 3.0  # the shore ends, and the bank begins
_LEVEL = 0.6  # water: the heights of the shore spread by less than this share of the bank's rise,
_STILL = 0.035  # and by less than this share of the hole's radius
_ROUND = 0.1  # a shore whose radius varies by less than this share is a circle


def ring_of(known: np.ndarray, new: np.ndarray, axes: np.ndarray, spacing: float, walled: bool) -> Ring | None:
    """The `known` rows on the sheet round the `new` points, or None if they are too few. `walled` leaves walls out."""
    points = known[:, : new.shape[1]]
    index, depth = (values[:, 0] for values in neighbors(new @ axes.T, points @ axes.T, 1, _WIDTH * spacing))
    near = np.flatnonzero(index >= 0)
    floor, slope = _WALLED_CONE if walled else _CONE
    near = near[heights(points[near] - new[index[near]], axes) < floor * spacing + slope * depth[near]]
    if walled and len(near) >= _FEWEST:
        near = near[leaning(stencils(np.ascontiguousarray(points), near, 2, spacing).frames, axes) > _OFF_WALL]
    return Ring(points[near] @ axes.T / spacing, depth[near] / spacing, known[near]) if len(near) >= _FEWEST else None


def is_rugged(ring: Ring, spacing: float) -> bool:
    """Whether a ring is far from a plane. What is steep on such ground is a bank, and nothing that stands on it."""
    terms = np.c_[np.ones(len(ring.places)), ring.places - ring.places.mean(0)]
    rest = ring.rows - terms @ np.linalg.lstsq(terms, ring.rows)[0]
    size = np.linalg.norm(terms[:, 1:], axis=1).mean()
    return bool(np.sqrt((rest**2).sum(1).mean()) / spacing > _RUGGED[0] + _RUGGED[1] * size)


def is_smooth(ring: Ring) -> bool:
    """Whether one polynomial of the fourth degree explains nearly all that a plane leaves of a ring."""
    u, v = ((ring.places - ring.places.mean(0)) / ring.places.std()).T
    terms = np.column_stack([u**power * v ** (degree - power) for degree in range(5) for power in range(degree + 1)])
    rows = ring.rows - ring.rows.mean(0)
    parts = np.cumsum(((np.linalg.qr(terms)[0].T @ rows) ** 2).sum(1))
    total = float((rows**2).sum())
    return bool(len(rows) > 3 * terms.shape[1] and total - parts[-1] < _UNEXPLAINED**2 * (total - parts[2]))


def bends_steeply(ring: Ring, axes: np.ndarray, spacing: float) -> bool:
    """Whether part of a ring stands nearly upright on the plane, as beyond a crease."""
    points, some = ring.rows[:, : axes.shape[1]].copy(), np.arange(0, len(ring.rows), 1 + len(ring.rows) // _READ)
    return bool(np.mean(leaning(stencils(points, some, 2, spacing).frames, axes) < _UPRIGHT) > _MOST_UPRIGHT)


def water_level(ring: Ring, spacing: float, smooth: bool) -> tuple[float, float] | None:
    """The height of the third column at which water would stand, if the shore is level and the banks rise from it;
    and how far the shore's heights spread.

    A round hole in the bottom of a `smooth` bowl is level by symmetry, and no sign of water.
    """
    shore, bank = ring.rows[ring.depth < _SHORE], ring.rows[ring.depth > _BANK, 2]
    if min(len(shore), len(bank)) < _FEWEST:
        return None
    low, level, high = np.percentile(shore[:, 2], [10, 30, 70])
    radii = np.linalg.norm(shore[:, :2] - shore[:, :2].mean(0), axis=1)
    if smooth and radii.std() < _ROUND * radii.mean():
        return None
    still = high - low < min(_LEVEL * (np.median(bank) - level), _STILL * radii.mean())
    return (
        (float(level), float(high - low))
        if still and np.percentile(bank, 3) > low - (high - low) - 0.05 * spacing
        else None
    )
