"""Rows that are known to be different things, such as ground and trees, are fitted apart and share no patch."""

import numpy as np

from rmlop_dask.method.geometry.tree import build

from .noise import fewest_neighbors
from .outliers import strays
from .scales import Scales
from .surface import Surface
from .surface_fit import FittedSurface, denoise_rows

UNKNOWN, FOLIAGE = 0, 1
"""The groups of the rows that may be anything, and of plants. Those of any other group are known to be solid."""

_FEWEST_PATCHES = 2  # a group with fewer rows than so many of the smallest patches shows no shape, and stays
_BLUR = 2.5  # one scanner made all rows, so what is so many times thicker than solid things is shape, and no noise
_NO_NOISE = 1e-12  # stands for 0, which as a given noise means that it is to be read


def denoise_groups(rows: np.ndarray, groups: np.ndarray, sketch: int, scales: Scales) -> FittedSurface:
    """Each group's surface, as one.

    A row among those of other groups is no stray, however far it is from its own. One that is not `UNKNOWN` must be a
    stray of its own group too, since sparse things are real: a few returns from a hedge or a wire.
    """
    scales = scales._replace(blurred=False)  # that was read from all groups together
    members, fits, usual = [], [], scales.noise
    for group in np.flatnonzero(np.bincount(groups))[::-1]:
        members.append(np.flatnonzero(groups == group))
        fit = _fit_alone(own := rows.take(members[-1], axis=0), sketch, scales)
        noise = fit.surface.noise[fit.surface.dimension > 0]
        if group > FOLIAGE and len(noise):
            usual = max(usual, float(np.median(noise)))
        elif not scales.given.noise and noise.max(initial=0) > _BLUR * usual:  # a canopy looks like a noisy sheet
            fit = _fit_alone(own, sketch, scales._replace(given=scales.given._replace(noise=scales.noise or _NO_NOISE)))
        fits.append(fit)
    source = np.concatenate([some[fit.source] for some, fit in zip(members, fits, strict=True)])
    lost = np.concatenate([np.bincount(fit.strays, minlength=len(fit.source)) > 0 for fit in fits])
    surfaces = [fit.surface for fit in fits]
    moved = [np.vstack([tree.axes, tree.rest]).T[: tree.size] for tree, *_ in surfaces]
    tree, order = build(np.concatenate(moved), sketch)
    arrays = zip(*(surface[1:] for surface in surfaces), strict=True)
    surface = Surface(tree, *(np.concatenate(parts).take(order, axis=0) for parts in arrays))
    source, lost = source[order].astype(order.dtype), lost[order]
    if scales.given.keep_outliers:
        return FittedSurface(surface, source, np.flatnonzero(lost))
    apart = strays(surface, np.flatnonzero(lost | (surface.dimension == 0)), spared=source[:0])
    unknown = (groups[source[apart]] == UNKNOWN) & (surface.dimension[apart] == 0)
    return FittedSurface(surface, source, apart[lost[apart] | unknown])


def _fit_alone(rows: np.ndarray, sketch: int, scales: Scales) -> FittedSurface:
    count = len(rows)
    if count >= _FEWEST_PATCHES * fewest_neighbors(scales.dimension):
        return denoise_rows(rows, sketch, scales)
    tree, source = build(rows, sketch)
    spacing, noise = (np.full(count, length, np.float32) for length in (scales.row_spacing, scales.noise))
    frames, variance = np.zeros((count, scales.dimension, sketch), np.float32), np.full(count, scales.noise**2)
    return FittedSurface(Surface(tree, frames, spacing, variance, np.zeros(count, np.int8), noise), source, source[:0])
