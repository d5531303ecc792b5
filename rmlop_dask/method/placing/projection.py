"""The repaired manifold as a thing to use: the nearest place on it to a row, and its tangent frames."""

import numpy as np
from scipy.spatial import KDTree

from rmlop_dask.method.geometry.laplacian import stencils
from rmlop_dask.method.geometry.sketch import Sketch
from rmlop_dask.method.geometry.tree import build, query, search_buffer

from .lift import interpolate

REACH = 7.0
"""How far from a place its fit may read, in spacings."""

_STEPS = 12  # more let a far row arrive, and cost only the rows that have not
_LONGEST = 4.0  # step, in spacings: longer ones arrive sooner, and may land on another sheet
_LONGEST_GUESSED = 24.0  # a row with missing entries starts from a guess, which may be far off
_SETTLED = 0.05  # a step this short, in spacings, is taken along the tangent and is the last
_STUCK = 0.2  # of that: a row that the border lets move no farther stops
_DIFFERENCE = 0.5  # to each side, in spacings, for a tangent in R^n: shorter is less bent, and noisier
_RIDGE = 1e-6  # keeps a row still along tangents that its known entries do not see
_MARGIN = 0.5  # how far the manifold goes on beyond its outermost points, in spacings
_DOUBTED = 1.5  # a place so many margins from its point is tested for having left: fewer test more places
_BORDER_POINTS = 6  # for each dimension, that show where the border runs: more are steadier, and round its corners
_PRODUCT_VALUES = 1 << 18  # distances in one product, so that it stays in the cache
_TREE_COLUMNS = 6  # up to here there are few patterns of gaps, and each gets a k-d tree


def complete(rows: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """`rows`, with each NaN taken from the landmark that is nearest in the row's other entries."""
    filled, lacking = rows.copy(), np.flatnonzero(np.isnan(rows).any(1))
    gapped, seen = rows[lacking], ~np.isnan(rows[lacking])
    search = _by_trees if rows.shape[1] <= _TREE_COLUMNS else _by_products
    filled[lacking] = np.where(seen, gapped, landmarks[search(gapped, seen, landmarks)])
    return filled


def _by_trees(rows: np.ndarray, seen: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    nearest, patterns = np.zeros(len(rows), int), seen @ 2 ** np.arange(rows.shape[1])
    for pattern in np.unique(patterns):
        alike = np.flatnonzero(patterns == pattern)
        nearest[alike] = KDTree(landmarks[:, seen[alike[0]]]).query(rows[alike][:, seen[alike[0]]])[1]
    return nearest


def _by_products(rows: np.ndarray, seen: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    nearest, middle = np.zeros(len(rows), int), landmarks.mean(0)
    terms = np.hstack([(landmarks - middle) ** 2, -2 * (landmarks - middle)]).T
    for part in np.array_split(np.arange(len(rows)), 1 + len(rows) * len(landmarks) // (_PRODUCT_VALUES + terms.size)):
        nearest[part] = (np.hstack([seen[part], np.where(seen[part], rows[part] - middle, 0)]) @ terms).argmin(1)
    return nearest


class LocalManifold:
    """A piece of the manifold, known by a clean, even sample: the local quadrics through `points`."""

    def __init__(self, points: np.ndarray, sketch: Sketch, dimension: int, spacing: float) -> None:
        """`spacing` is in the sketch's units."""
        self._sketch, self._dimension, self._spacing = sketch, dimension, spacing
        rows = sketch.encode(points)
        self._given = np.ascontiguousarray(rows[:, : sketch.size])
        self._full, self._order = build(rows, sketch.size)
        self._tree = self._full._replace(rest=self._full.rest[:0])
        self._rows, self._places = rows, self._given[self._order]

    def frames(self, rows: np.ndarray) -> np.ndarray:
        """Orthonormal tangents in R^n at some of the points: (rows, d, n)."""
        places = self._given[rows]
        frames = interpolate(self._tree, places, self._rough_frames(rows)).frames
        if len(self._sketch.basis):  # the sketch misses a part of each tangent: differences of full rows have it

            def rows_at(move: np.ndarray) -> np.ndarray:
                return self._sketch.direction(interpolate(self._full, places + move, frames).rows)

            moves = _DIFFERENCE * self._spacing * frames.transpose(1, 0, 2)
            frames = np.stack([rows_at(move) - rows_at(-move) for move in moves], 1)
        return np.linalg.qr(frames.mT)[0].mT

    def feet(self, targets: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The place nearest to each target, in the entries that are not NaN, and the point beside that place.

        Each is sought by Gauss-Newton steps from the point `starts`. A step that gains nothing is halved.
        """
        partial = bool(np.isnan(targets).any())
        tree = self._full if partial else self._tree
        goals = (targets - self._sketch.center) / self._sketch.unit if partial else self._sketch.project(targets)
        distinct, which = np.unique(starts, return_inverse=True)
        places, frames = self._given[starts], self._rough_frames(distinct)[which]
        beside, size = np.argsort(self._order)[starts], self._sketch.size
        steps = self._step(self._rows[starts] if partial else places, frames, goals, partial)[0]
        least, active = np.full(len(targets), np.inf), np.arange(len(targets))
        for _ in range(_STEPS):
            trial = self._inside(places[active] + steps[active], frames[active], beside[active])
            rows, turned, _, nearest = interpolate(tree, trial, frames[active])
            onward, misfit = self._step(rows, turned, goals[active], partial)
            gained, moved = misfit < least[active], np.linalg.norm(trial - places[active], axis=1)
            kept = active[gained]
            first = np.isinf(least[active])
            places[kept], frames[kept], beside[kept] = rows[gained, :size], turned[gained], nearest[gained]
            least[kept], steps[kept] = misfit[gained], onward[gained]
            steps[active[~gained]] /= 2
            settled = np.linalg.norm(steps[active], axis=1) < _SETTLED * self._spacing
            places[active[settled & gained]] += steps[active[settled & gained]]
            active = active[~settled & (first | (moved > _STUCK * _SETTLED * self._spacing))]
            if not len(active):
                break
        if self._rows.shape[1] > size:
            places = interpolate(self._full, places, frames).rows
        return self._sketch.decode(places), self._order[beside]

    def _rough_frames(self, rows: np.ndarray) -> np.ndarray:
        return stencils(self._given, rows, self._dimension, self._spacing).frames

    def _step(
        self, rows: np.ndarray, frames: np.ndarray, goals: np.ndarray, partial: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The move along `frames` that brings `rows` nearest to `goals`, and the squared distance before it."""
        if partial:
            seen = ~np.isnan(goals)
            misfit = np.where(seen, goals - self._sketch.direction(rows), 0)
            tangents = self._sketch.direction(frames.reshape(-1, frames.shape[2]).astype(float))
            tangents = tangents.reshape(len(rows), self._dimension, -1) * seen[:, None]
            gram = tangents @ tangents.mT + _RIDGE * np.eye(self._dimension)
            along = np.linalg.solve(gram, tangents @ misfit[..., None])[..., 0]
        else:
            misfit = goals - rows
            along = np.einsum("ikx,ix->ik", frames, misfit)
        longest = (_LONGEST_GUESSED if partial else _LONGEST) * self._spacing
        along /= np.maximum(np.linalg.norm(along, axis=1, keepdims=True) / longest, 1)
        return np.einsum("ik,ikx->ix", along, frames), np.einsum("ix,ix->i", misfit, misfit)

    def _inside(self, places: np.ndarray, frames: np.ndarray, beside: np.ndarray) -> np.ndarray:
        """`places`, with any that have left the sample behind moved back to its border."""
        margin = _MARGIN * self._spacing
        far = np.flatnonzero(np.linalg.norm(places - self._places[beside], axis=1) > _DOUBTED * margin)
        count = min(_BORDER_POINTS * self._dimension, len(self._places))
        near = query(self._tree, places[far], count, np.inf, search_buffer(count))[0]
        offsets = (self._places[near] - places[far, None]) @ frames[far].mT
        inward = offsets.mean(1)
        inward /= np.linalg.norm(inward, axis=1, keepdims=True) + 1e-300
        beyond = np.maximum(np.einsum("ijk,ik->ij", offsets, inward).min(1) - margin, 0)
        places[far] += np.einsum("ik,ikx->ix", beyond[:, None] * inward, frames[far])
        return places
