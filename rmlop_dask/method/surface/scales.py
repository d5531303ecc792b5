"""The intrinsic dimension, noise level and support size, read from a few neighbourhoods of the data."""

import math
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.geometry.patch import (
    Patch,
    chart,
    empty_patch,
    fit,
    gather,
    principal_frame,
    reweigh,
    set_window,
    term_count,
)
from rmlop_dask.method.geometry.tree import Found, Tree, build, search_buffer

PROBES = 128
PROBE_NEIGHBORS = 1024
NOISE_RADII = 5.5
"""A patch's radius is at least this many times the noise: a smaller one sees a ball, not a sheet."""
SHORE_RADII = 3.2
"""A ball of this many times the noise shows where a blurred border lies, if it holds enough rows."""

_CLEAR_GAP = 3.7


class Scales(NamedTuple):
    """What is true of the whole cloud. Lengths are in sketch units."""

    dimension: int
    noise: float  # standard deviation in one direction
    radius: float  # the typical radius of the smallest patch: h1, Eq. 4
    manifold: bool  # whether neighbourhoods are flat at any scale
    adaptive: bool  # whether patches widen beyond `radius` where the data allow
    stride: int = 1  # one row in so many is used
    blurred: bool = False  # whether the noise is wider than the spacing of the rows

    @property
    def border_noise(self) -> float:
        """How far noise scatters the surface's rows beyond its border. A blurred border has been trimmed."""
        return 0.0 if self.blurred else self.noise


def fewest_neighbors(dimension: int) -> int:
    """How many rows the smallest patch holds."""
    return math.ceil(2.6 * term_count(dimension)) if dimension > 1 else 5


def ball_volume(dimension: int) -> float:
    """The volume of the unit ball."""
    return math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1)


def estimate_scales(
    around: np.ndarray, dimension: int | None, noise: float | None, given_radius: float | None
) -> Scales:
    """Estimate what is not given. `around` is (probes, neighbours, sketch): offsets, nearest first."""
    found, manifold = _dimension(around)
    dimension = dimension or found
    _, most, sketch = around.shape
    first = min(fewest_neighbors(dimension), most)
    patch, rows = empty_patch(sketch, sketch, dimension, most), around.reshape(-1, sketch)
    listed = build(rows, leaf=len(rows))[0]  # one leaf, which keeps the order
    trials: list[tuple[float, float, int]] = []
    for count in (first << level for level in range((most // first).bit_length())):
        misfit2, radius, filled = np.median(_probe_fits(around, listed, count, patch, search_buffer(most)), axis=0)
        level = math.sqrt(misfit2 / max(sketch - dimension, 1)) if noise is None else noise
        if filled > 0.04 or 2 * count > most // 4:  # a piece of one scan line says nothing of the sheet
            trials.append((level, float(radius), count))
            if radius >= NOISE_RADII * level:
                break
    level, radius, count = min(trials, key=lambda trial: trial[0] / trial[1] if trial[1] else 0)
    blurred = manifold and dimension > 1 and count * (SHORE_RADII * level) ** dimension > 45 * radius**dimension
    return Scales(dimension, float(level), given_radius or radius, manifold, given_radius is None, 1, bool(blurred))


def is_drowned(scales: Scales, sketch: int) -> bool:
    """Whether the rows may be so dense that a neighbourhood sees only their noise, and fewer would show more."""
    return not scales.manifold or scales.dimension == sketch or (scales.adaptive and scales.radius < 5 * scales.noise)


def tails_off(around: np.ndarray) -> bool:
    """Whether neighbourhoods thin out across their thinnest direction, as noise does and a solid plate does not."""
    centred = around - around.mean(1, keepdims=True)
    thinnest = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred)[1][:, :, :1]
    heights2 = (centred @ thinnest)[:, :, 0] ** 2
    return bool(np.median((heights2**2).mean(1) / (heights2.mean(1) ** 2 + 1e-300)) > 2.45)  # uniform 1.8, normal 3


def _dimension(around: np.ndarray) -> tuple[int, bool]:
    """The first clear gap in the local spectra, going from small neighbourhoods to large."""
    _, most, sketch = around.shape
    counts = [count for count in (6, 16, 32, 64, 128, 256, 512, 1024) if count <= most] or [most]
    spectra = np.array([_spectrum(around[:, :count]) for count in counts])
    gaps = spectra[:, :-1] / np.maximum(spectra[:, 1:], 1e-9)
    # A few rows span few directions, and a direction with little variance is a bend or noise.
    gaps[(5 * np.arange(1, sketch) > np.array(counts)[:, None]) | (spectra[:, :-1] < 0.1)] = 0
    clear = np.flatnonzero(gaps.max(1, initial=0) >= np.where(np.array(counts) < 16, 1.5, 1) * _CLEAR_GAP)
    if len(clear):
        first = int(clear[0])
        dimension = int(np.argmax(gaps[first] >= _CLEAR_GAP)) + 1
        # Scan lines are curves up close, and a little further out an even, flat sheet.
        for level in range(first + 1, len(counts)):
            wider = spectra[level]
            near = counts[level] <= min(128, most // 4)
            if near and dimension + 1 < sketch and wider[dimension] > 0.35 and gaps[level, dimension] > 8:
                return dimension + 1, True
        return dimension, True
    # A sparse, winding curve is straight over only a few rows. So, nearly, is a sparse sheet, but it is flat beyond.
    flat = spectra[1:2, 2:].sum() < 0.4 * spectra[1:2, 1:2].sum()
    if gaps[0, :1].sum() > (_CLEAR_GAP if flat else 3.2) and counts[0] == 6:
        return 1, True
    if sketch <= 8 and spectra[-1, -1] > 0.15 and spectra[len(counts) // 2, -1] > 0.45:
        return sketch, True
    gaps[0] *= len(counts) == 1
    likely = np.argwhere(gaps >= max(0.75 * gaps.max(initial=0), 1.9))
    if len(likely):
        level, last = likely[likely[:, 1].argmax()]
        if spectra[level, last + 1 :].sum() < 0.3 * spectra[level].sum():
            return int(last) + 1, True
    return int(np.clip((spectra[len(counts) // 2] > 0.3).sum(), 1, 6)), sketch <= 3


def _spectrum(around: np.ndarray) -> np.ndarray:
    """The median over the probes of each principal variance, as a share of the first."""
    sums = np.ones((1, around.shape[1])) @ around  # the offsets are from a row among them, so little cancels
    scatter = around.transpose(0, 2, 1) @ around - sums.transpose(0, 2, 1) * sums / around.shape[1]
    variances = np.linalg.eigvalsh(scatter)[:, ::-1]
    return np.median(np.maximum(variances, 0) / np.maximum(variances[:, :1], 1e-300), axis=0)


@kernel
def _probe_fits(around: np.ndarray, listed: Tree, count: int, patch: Patch, found: Found) -> np.ndarray:
    """For each probe, a quadric on `count` rows: its misfit², its radius, and how round its footprint is."""
    results = np.empty((len(around), 3))
    for i in range(len(around)):
        radius2 = 1e-300
        for a in range(around.shape[2]):
            radius2 += around[i, count - 1, a] ** 2
        for j in range(count):
            found.index[j] = i * around.shape[1] + j
        padded = gather(patch, listed, found, count, around[i, 0], np.sqrt(radius2))
        for j in range(padded):
            patch.weights[j] = patch.basis[0, j]
        principal_frame(patch, padded)
        chart(patch, padded)
        reach2 = 1e-12
        for j in range(count):
            reach2 = max(reach2, patch.radius2[j])
        set_window(patch, padded, 1.5 * reach2)
        reweigh(patch, padded, np.inf)
        misfit2, effective = fit(patch, padded)
        results[i, 0] = misfit2 * radius2 / max(1 - len(patch.basis) / effective, 0.2)
        results[i, 1] = np.sqrt(reach2 * radius2)
        results[i, 2] = patch.spreads[len(patch.frame) - 1] / (patch.spreads[0] + 1e-30)
    return results
