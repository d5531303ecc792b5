"""From rows to the surface that they sample.

The paper's attraction draws a point to the L1 median of its neighbours within one global h1. That shrinks
whatever is curved, and no one h1 suits a whole cloud. Here rows go to robust quadrics instead, as far as the noise
round them explains, and a row on no manifold stays where it is.
"""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.patch import empty_patch
from rmlop_dask.method.geometry.tree import Tree, build, points_at, query, search_buffer

from .first_fit import CERTAIN, MISFIT2, NOISE_SLACK, RADIUS, SAY, TRUST, VARIANCE, Rules, first_level, refuted
from .footprints import Workspace
from .noise import LocalScales, fewest_neighbors, local_scales, same_everywhere
from .outliers import strays, take_back
from .patch_sums import COVERED, MOST_NEIGHBORS, NO_PATCH, PatchSums, core_share, empty_sums, home_frames
from .scales import Scales, ball_volume
from .surface import Surface
from .tiled import adopt_tiles, move_onto_tiles, noise_left
from .widening import NEVER, RowState, move, widen

_LEAST_TRUST = 0.05  # a row whose weights in all first patches sum to less is on none of them
_WIDENED = 1.4  # told the dimension, a patch so many times wider than the density calls for backs the gap that it spans
_WIDE = 1.5  # a row in patches of so many times the local radius may be far sparser than the sheets round it,
_FAR_SPARSER = 2.5  # and is, at so many times their spacing
_PITCH_ROWS = 4  # neighbours that give a row's own spacing: few, so that on a scan line it is that along the line
_WIDEST = 1.6  # no sheet's spacing is over so many times the local one, or a few rows would back webs between wires
_FAR_OUT, _WIDEST_FAR_OUT = 2.0, 1.4  # less where patches are so many times the usual size, as between far scan rings
_STEADY_ROWS = 48  # a curve's patches hold few rows, so its spacing is averaged over so many
_SCATTER_ROWS = 9  # so many neighbours give the spacing of a row on no manifold


class FittedSurface(NamedTuple):
    """All rows of a fit."""

    surface: Surface
    source: np.ndarray  # the row behind each point
    strays: np.ndarray  # the places of the outliers


def denoise_rows(rows: np.ndarray, sketch: int, scales: Scales) -> FittedSurface:
    """The surface that `rows` sample."""
    dimension, unit = scales.dimension, scales.radius
    patch, found = empty_patch(rows.shape[1], sketch, dimension, MOST_NEIGHBORS), search_buffer(MOST_NEIGHBORS)
    room = Workspace(patch, found, search_buffer(1), np.zeros(sketch), np.zeros(sketch))
    # This is the largest task of a run, so each array that grows with the rows is let go before the next is made.
    tree, source = build(rows, sketch)
    del rows
    usual = LocalScales(*np.array([scales.noise, unit, scales.least_radius]))
    is_local = scales.manifold and dimension < sketch and not scales.given.noise and not scales.blurred
    local = local_scales(tree, dimension, usual) if is_local else same_everywhere(usual, tree.size)
    summed, noise = empty_sums(tree.size, patch), local.noise
    tree, tiled = move_onto_tiles(tree, scales)
    if tiled:
        summed.sums[tiled.rows, COVERED], noise[tiled.rows] = 1, noise_left(scales)
    patches, certain = _cover(tree, local, scales, room, summed)
    apart = _far_sparser(tree, summed, local, scales)
    summed.home[apart] = NO_PATCH
    state = _first_state(summed, noise / np.float32(unit), certain)
    state.dimension[apart] = NEVER
    patches = adopt_tiles(tiled, scales, patches, summed, state) if tiled else patches
    least, most = _spacing_limits(state.radius * np.float32(unit), local, scales)
    del local, tiled
    move(tree, state.first_shift, unit)
    tree = widen(tree, state, scales, patches, room, summed)
    own = summed.dimensions[summed.home]
    certain = state.certain
    np.clip(state.spacing, least / unit, most / unit, out=state.spacing, where=own == dimension)
    del least, most
    spacing, variance = _steady(tree, state.spacing * np.float32(unit), own, dimension), state.variance.astype(float)
    summed = summed._replace(shifts=summed.shifts[:0].copy(), sums=summed.sums[:0].copy())
    del state
    surface = Surface(tree, home_frames(summed, patch), spacing, variance * unit**2, own, noise)
    del summed
    surface, spared = take_back(surface, certain)
    lost = spared[:0] if scales.given.keep_outliers else strays(surface, np.flatnonzero(~certain), spared)
    return FittedSurface(surface, source, lost)


def _cover(
    tree: Tree, local: LocalScales, scales: Scales, room: Workspace, summed: PatchSums
) -> tuple[int, np.ndarray]:
    """Fit the first level, and leave homeless the rows on no manifold. Return the patches, and the certain rows."""
    if not scales.manifold:
        return NO_PATCH + 1, np.zeros(tree.size, bool)
    dimension, forced = scales.dimension, scales.given.dimension is not None
    rules = Rules(fewest_neighbors(dimension), core_share(dimension), scales.radius, scales.adaptive, forced)
    verdicts = first_level(tree, local, rules, room, summed)
    homeless = summed.sums[:, TRUST] <= _LEAST_TRUST
    certain = ~homeless & (verdicts.evidence[summed.home] == CERTAIN)
    if not forced:
        homeless |= refuted(tree, verdicts, summed.dimensions, dimension)[summed.home]
    summed.home[homeless] = NO_PATCH
    return len(verdicts.centers), certain


def _row_spacing(dimension: int) -> float:
    """The side of a row's cell, in radii of the smallest patch."""
    return float((ball_volume(dimension) / fewest_neighbors(dimension)) ** (1 / dimension))


def _spacing_limits(radius: np.ndarray, local: LocalScales, scales: Scales) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most spacing of rows whose first patches have a `radius`. It sets the gaps that they back."""
    cell = np.float32(_row_spacing(scales.dimension))
    if scales.given.dimension:
        return radius * (radius > _WIDENED * local.least_radius) * (cell / _WIDENED), np.full_like(radius, np.inf)
    widest = np.where(local.radius > _FAR_OUT * scales.radius, np.float32(_WIDEST_FAR_OUT), np.float32(_WIDEST))
    return np.zeros_like(radius), local.radius * (cell * widest if scales.dimension > 1 else np.inf)


def _far_sparser(tree: Tree, summed: PatchSums, local: LocalScales, scales: Scales) -> np.ndarray:
    """The rows so much sparser than the sheets round them that they are none, however flat: flying pixels, say."""
    dimension, sums = scales.dimension, summed.sums
    if scales.given.dimension or dimension == 1 or tree.size <= _PITCH_ROWS:
        return np.zeros(0, np.intp)
    wide = sums[:, RADIUS] * np.float32(scales.radius) > _WIDE * local.radius * sums[:, SAY]
    rows = np.flatnonzero((wide & (summed.dimensions[summed.home] == dimension)) | (summed.home == NO_PATCH))
    reach = query(tree, points_at(tree, rows), _PITCH_ROWS + 1, np.inf, search_buffer(_PITCH_ROWS + 1))[1].max(1)
    pitch = reach * (ball_volume(dimension) / _PITCH_ROWS) ** (1 / dimension)
    return rows[pitch > _FAR_SPARSER * _row_spacing(dimension) * local.radius[rows]]


def _first_state(summed: PatchSums, noise: np.ndarray, certain: np.ndarray) -> RowState:
    """What the first level says of each row."""
    housed, (_, sketch, _) = summed.home != NO_PATCH, summed.quadrics.shape
    share = housed / (summed.sums[:, SAY] + np.float32(1e-30))
    misfit2, variance, radius = (summed.sums[:, column] * share for column in (MISFIT2, VARIANCE, RADIUS))
    own = summed.dimensions[summed.home]
    noise2 = noise**2 * np.maximum(sketch - own, 1).astype(np.float32)
    variance = np.where(housed, variance, noise2)
    noise2 = np.where(housed, np.minimum(misfit2, np.float32(NOISE_SLACK) * noise2), noise2)
    return RowState(summed.shifts * share[:, None], noise2, variance, radius, radius.copy(), own, housed, certain)


def _steady(tree: Tree, spacing: np.ndarray, own: np.ndarray, dimension: int) -> np.ndarray:
    """The spacings, with those of rows on no manifold measured, and those on a curve made less noisy."""
    scatter, curved = np.flatnonzero((own == 0) | (spacing == 0)), np.flatnonzero(own == 1)
    if len(scatter):
        count = min(_SCATTER_ROWS, tree.size)
        reach = query(tree, points_at(tree, scatter), count, np.inf, search_buffer(count))[1].max(1)
        spacing[scatter] = reach * (ball_volume(dimension) / count) ** (1 / dimension)
    if len(curved):
        points, count = points_at(tree, curved), min(_STEADY_ROWS, len(curved))
        lines, order = build(points)
        spacing[curved] = spacing[curved[order]][query(lines, points, count, np.inf, search_buffer(count))[0]].mean(1)
    return spacing
