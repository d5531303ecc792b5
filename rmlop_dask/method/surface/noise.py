"""The noise, read place by place from how a quadric's misfit grows with its width.

On a noisy manifold the misfit climbs to a plateau, which is the noise, and climbs again when curvature shows. In
foliage it never levels off. Where no plateau is seen, nothing is taken for noise.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import kernel
from rmlop_dask.method.geometry.neighbors import neighbors
from rmlop_dask.method.geometry.patch import (
    Patch,
    chart,
    empty_patch,
    fit,
    gather,
    principal_frame,
    reweigh,
    set_window,
    sizes,
    term_count,
)
from rmlop_dask.method.geometry.tree import Found, Tree, points_at, query, search_buffer

NOISE_RADII = 5.5
"""A patch's radius is at least this many times the noise: a smaller one sees a ball, not a sheet."""
PROBE_NEIGHBORS = 1024
"""The most rows in a probe. It sees noise of up to about three spacings; more would cost time in all foliage."""
SHEET_ROUNDNESS = 0.2
"""A less round footprint is a strip, whose thickness may be its shape, as that of a pole or a bone is."""

_ROUND = 0.04  # a footprint whose least spread is under this share of its greatest is a scan line, not the sheet
_NONE = 1e-4  # a misfit under this share of the radius is that of arithmetic
_EXACT = 3e-3  # one under this share may hide noise that lies within the patch's plane
_TWO_LEVELS = 1.3  # the most that four times the rows raise such noise
_SHARP = 0.1  # foliage is never this thin, as a share of the radius, by chance at twice the fewest rows
_LEVEL = 1.12, 1.2  # on a plateau, twice the rows raise the misfit by under the first, plus the second over √rows
_SKEW = 0.1, 3.5  # and noise is no more lopsided than this, in the same form; a canopy over the ground is
_LIGHT_TAILS = 0.5, 0.77  # least kurtosis, over a Gaussian's, in few rows and in many: two sheets or a tube have less
_HEAVY_TAILS = 1.5
_MANY = 200  # rows from which the tails can be told well
_ROUNDING = 0.5  # steps whose misfit is under this many row spacings are rounding, and higher ones are terraces
_PEERS, _QUORUM, _AGREEMENT = 12, 4, 1.4  # of a probe's nearest, so many must read the same to within this factor
_MAJORITY, _SOME_SHARP = 6, 0.03  # or so many, with Gaussian tails, if this share are sharp and speak against a blur
_SHARPER = 2.5  # noise blurs all that is near: a reading so many times that of a sharp peer is shape
_POOL = 8  # readings that a place takes the median of: more are steadier, and fewer follow a change more closely
_POOL_ROWS = 1200  # and they stand for at least so many rows, since probes that overlap err alike
_ROWS_PER_PROBE, _FEWEST_PROBES = 256, 96  # more probes see smaller parts, and cost time
_MOST_PROBES = 0.75  # the share of thin probes at which a median over all of them is known
_SAME = 1.25  # a pooled value within this factor of the cloud's typical one differs by chance alone


class Profiles(NamedTuple):
    """A quadric at each of some probes, over `counts` rows. The rest are (probes, counts), and NaN where not fitted."""

    counts: np.ndarray
    misfit: np.ndarray  # in one direction across the manifold
    radius: np.ndarray
    roundness: np.ndarray  # the footprint's least spread over its greatest
    kurtosis: np.ndarray  # of the residuals, over that of a Gaussian
    skew: np.ndarray


class Readings(NamedTuple):
    """What each probe says; NaN where it certifies nothing."""

    noise: np.ndarray
    radius: np.ndarray  # of the smallest patch that shows the manifold
    least_radius: np.ndarray  # under which a patch would follow the noise
    sharp: np.ndarray  # whether the probe is so thin that it needs no others to agree

    @property
    def valid(self) -> np.ndarray:
        """Whether each probe certifies a noise."""
        return np.isfinite(self.noise)


class LocalScales(NamedTuple):
    """The readings, pooled: for each row, or for the whole cloud."""

    noise: np.ndarray
    radius: np.ndarray
    least_radius: np.ndarray


def fewest_neighbors(dimension: int) -> int:
    """How many rows the smallest patch holds."""
    return math.ceil(2.6 * term_count(dimension)) if dimension > 1 else 5


def widest_probe(rows: int) -> int:
    """The most rows in a probe of a cloud: half of a small one, and all of a tiny one."""
    return min(PROBE_NEIGHBORS, max(rows // 2, min(rows, 32)))


def profile(
    tree: Tree,
    centers: np.ndarray,
    dimension: int,
    most: int,
    nearest: Callable[[np.ndarray, int], np.ndarray],
    whole: bool = False,
) -> Profiles:
    """Fit each probe over twice as many rows, up to `most`, until it has been thin twice; if `whole`, until most have.

    `nearest(probes, count)` gives the places in `tree` of some probes' neighbours.
    """
    first, sketch = min(fewest_neighbors(dimension), most), centers.shape[1]
    counts = first << np.arange((most // first).bit_length())
    values, active = np.full((5, len(centers), len(counts)), np.nan), np.arange(len(centers))
    profiles, patch, found = (
        Profiles(counts, *values),
        empty_patch(sketch, sketch, dimension, most),
        search_buffer(most),
    )
    for width, count in enumerate(counts.tolist()):
        values[:, active, width] = _fit_probes(tree, centers[active], nearest(active, count), patch, found)
        shown = _is_thin(profiles)[active, :width].any(1)
        whole = whole and shown.mean() < _MOST_PROBES
        active = active[~shown | _is_exact(profiles)[active] | whole]
    return profiles


def read_noise(profiles: Profiles, centers: np.ndarray, dimension: int) -> Readings:
    """The misfit at the first width that is thin, if it is a plateau with the look of noise, and others agree."""
    counts, misfit, radius = profiles[:3]
    probes, thin = np.arange(len(centers)), _is_thin(profiles)
    width, first = thin.argmax(1), _is_informative(profiles).argmax(1)
    before, after, rows = np.maximum(width - 1, 0), np.minimum(width + 1, len(counts) - 1), counts[width]
    noise, reach = misfit[probes, width], radius[probes, width]
    rise = _LEVEL[0] + _LEVEL[1] / np.sqrt(rows)
    level = (noise < rise * misfit[probes, before]) & (misfit[probes, after] < rise * noise)
    level &= profiles.roundness[probes, after] > SHEET_ROUNDNESS
    # A manifold that is thin from the start needs no plateau: its misfit is an upper bound, and a small one.
    at_once, exact = thin.any(1) & (width == first), _is_exact(profiles)
    sharp = exact | (at_once & (misfit[probes, after] < _SHARP * radius[probes, after]))
    contested = bool(sharp.mean() > _SOME_SHARP)
    noise = np.where(at_once | (thin.any(1) & level & _is_plain(profiles, contested)[probes, width]), noise, np.nan)
    least = np.minimum(NOISE_RADII * noise, reach)

    noise, reach = np.where(exact & np.isnan(noise), 0, noise), np.where(exact, radius[:, 0], reach)
    hidden, amount, period = _hidden_noise(profiles, np.flatnonzero(exact), dimension)
    least[exact] = 0
    noise[hidden], least[hidden] = amount, period

    peers = neighbors(centers, centers, min(_PEERS, len(centers)))[0]
    sharper = (sharp[peers] & (_SHARPER * noise[peers] < noise[:, None])).any(1)
    noise[~sharp & sharper] = np.nan
    agreeing = (noise[peers] <= _AGREEMENT * noise[:, None]) & (noise[:, None] <= _AGREEMENT * noise[peers])
    noise[~sharp & (agreeing.sum(1) < (_MAJORITY if contested else _QUORUM))] = np.nan
    # A probe that straddles a step of rounding needs the radius that those on the terraces beside it found.
    periods = np.zeros(len(noise))
    periods[hidden] = period
    return Readings(noise, reach, np.fmax(least, (periods[peers] * agreeing).max(1)), sharp)


def typical(readings: Readings) -> LocalScales:
    """The medians of the valid readings, of which there must be some. Far higher ones than most have no say."""
    usual = readings.noise <= _SHARPER * np.nanmedian(readings.noise)
    return LocalScales(*(np.median(values[usual]) for values in readings[:3]))


def local_scales(tree: Tree, dimension: int, usual: LocalScales) -> LocalScales:
    """Probe the rows of `tree`, and give each the median of the nearest readings; with none, the `usual` values."""
    count = min(max(tree.size // _ROWS_PER_PROBE, _FEWEST_PROBES), tree.size)
    centers = points_at(tree, (2 * np.arange(count) + 1) * tree.size // (2 * count))
    most = widest_probe(tree.size)
    found = search_buffer(most)
    profiles = profile(tree, centers, dimension, most, lambda some, k: query(tree, centers[some], k, np.inf, found)[0])
    readings = read_noise(profiles, centers, dimension)
    valid = np.flatnonzero(readings.valid)
    if len(valid) < _QUORUM:
        return same_everywhere(usual, tree.size)
    starts = np.sort(tree.nodes[tree.nodes[:, 2] == 0, 0]).astype(np.intp)  # the rows of a leaf share their values
    lengths = np.diff(starts, append=tree.size)
    pool = min(max(_POOL, _POOL_ROWS * len(valid) // tree.size), len(valid))
    near = valid[neighbors(centers[valid], points_at(tree, starts + lengths // 2), pool)[0]]
    pooled = (np.median(values[near], axis=1) for values in readings[:3])
    steady = (np.where((p < _SAME * u) & (u < _SAME * p), u, p) for p, u in zip(pooled, usual, strict=True))
    return LocalScales(*(np.repeat(values.astype(np.float32), lengths) for values in steady))


def same_everywhere(usual: LocalScales, rows: int) -> LocalScales:
    """The `usual` values for each row."""
    return LocalScales(*(np.full(rows, value, np.float32) for value in usual))


def _is_informative(profiles: Profiles) -> np.ndarray:
    return (profiles.roundness > _ROUND) & (profiles.misfit > _NONE * profiles.radius)


def _is_thin(profiles: Profiles) -> np.ndarray:
    return _is_informative(profiles) & (NOISE_RADII * profiles.misfit <= profiles.radius)


def _is_exact(profiles: Profiles) -> np.ndarray:
    """Whether a probe's first round patch has next to no misfit."""
    round_ = profiles.roundness > _ROUND
    probes, width = np.arange(len(round_)), round_.argmax(1)
    return round_.any(1) & (profiles.misfit[probes, width] <= _EXACT * profiles.radius[probes, width])


def _is_plain(profiles: Profiles, gaussian: bool = True) -> np.ndarray:
    """Whether the residuals look like noise. Unless that must be `gaussian`, few rows may look like uniform noise."""
    rows, kurtosis = profiles.counts, profiles.kurtosis.copy()
    narrow = kurtosis[:, :-1]  # the mean of two widths is steadier
    narrow[:] = np.fmin((narrow + kurtosis[:, 1:]) / 2, 2 * narrow)
    tails = (kurtosis > np.where((rows < _MANY) & (not gaussian), *_LIGHT_TAILS)) & (profiles.kurtosis < _HEAVY_TAILS)
    return tails & (profiles.roundness > SHEET_ROUNDNESS) & (profiles.skew < _SKEW[0] + _SKEW[1] / np.sqrt(rows))


def _hidden_noise(profiles: Profiles, exact: np.ndarray, dimension: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those `exact` probes that have noise after all, that noise, and the radius that averages it.

    Rounded values make flat terraces, and noise along the ray makes a scan line a flat ribbon. Wider patches then
    level off, where an edge's misfit would grow.
    """
    misfit, radius = profiles.misfit[exact], profiles.radius[exact]
    near, far, reach = misfit[:, :-2], misfit[:, 2:], radius[:, 2:]
    level = (near > _EXACT * radius[:, :-2]) & (far < _TWO_LEVELS * near) & _is_thin(profiles)[exact, 2:]
    rounded = far < _ROUNDING * radius[:, :1] * (4 / profiles.counts[0]) ** (1 / dimension)
    probes, widths = np.nonzero(level & (rounded | _is_plain(profiles)[exact, 2:]))
    probes, first = np.unique(probes, return_index=True)
    at = probes, widths[first]
    return exact[probes], far[at], np.where(rounded[at], reach[at], NOISE_RADII * far[at])


@kernel
def _fit_probes(tree: Tree, centers: np.ndarray, index: np.ndarray, patch: Patch, found: Found) -> np.ndarray:
    """A plain quadric on each row of `index`: the fields of `Profiles`."""
    (dimension, sketch, terms, _), count = sizes(patch), index.shape[1]
    results, across = np.empty((5, len(centers))), max(sketch - dimension, 1)
    for i in range(len(centers)):
        radius2 = 1e-300
        for j in range(count):
            found.index[j], distance2 = index[i, j], 0.0
            for a in range(sketch):
                distance2 += (tree.axes[a, found.index[j]] - centers[i, a]) ** 2
            radius2 = max(radius2, distance2)
        padded = gather(patch, tree, found, count, centers[i], np.sqrt(radius2))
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
        total, fourth, skew2 = 1e-30, 0.0, 0.0
        for j in range(count):
            total += patch.weights[j]
            fourth += patch.weights[j] * patch.misfit2[j] ** 2
        for a in range(sketch):
            third = 0.0
            for j in range(count):
                third += patch.weights[j] * patch.misfit2[j] * patch.residuals[a, j]
            skew2 += (third / total) ** 2
        results[0, i] = np.sqrt(misfit2 * radius2 / max(1 - terms / effective, 0.2) / across)
        results[1, i] = np.sqrt(reach2 * radius2)
        results[2, i] = patch.spreads[dimension - 1] / (patch.spreads[0] + 1e-30)
        results[3, i] = fourth / total / (misfit2**2 * (1 + 2 / across) + 1e-300)
        results[4, i] = np.sqrt(skew2 / (misfit2**3 + 1e-300))
    return results
