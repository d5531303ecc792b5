"""What is typical of the whole cloud, read from a few neighbourhoods: its highest dimension, noise and support size."""

import math
from typing import NamedTuple

import numpy as np

from rmlop_dask.method.geometry.tree import build
from rmlop_dask.method.likelihood.blur import find_blur
from rmlop_dask.method.likelihood.signs import is_exact_sample

from .noise import (
    NOISE_RADII,
    SHEET_ROUNDNESS,
    LocalScales,
    Profiles,
    Readings,
    fewest_neighbors,
    profile,
    read_noise,
    typical,
)

PROBES = 128
"""Neighbourhoods that stand for the whole cloud. More would see smaller parts of it, and slow a small job."""

_WIDTHS = (6, 16, 32, 64, 128, 256, 512, 1024)  # rows in the neighbourhoods whose spectra are read
_CLEAR_GAP = 3.7  # a variance so many times the next one is the manifold's last
_SOME_SURFACE = 0.02  # in R³, a cloud has surfaces if this share of its probes are sharp ones, among whatever else
_MANY_WIDER = 0.3  # in more columns, curves do not speak for the cloud if this share of its probes are none
_DROWNED, _REVEALED = 0.1, 0.6  # the share of probes with a reading: under which fewer rows are tried, and then trusted
_IN_DOUBT, _PLAIN = 0.62, 0.4  # the share with a reading: under which patches are in doubt; from which its noise holds
_EXACT = 1e-4  # of the smallest patch's radius: the noise of an exact sample
_BALL = 0.35  # misfit over radius from which a probe lies wholly within the noise
_AGREEING = 1.2  # a plateau within this factor of the noise that tiles find is the more exact of the two
_CHANCE_SHARP = 0.05, 0.02  # more sharp probes speak against a blur: with no plain noise, and where patches have one


class Given(NamedTuple):
    """What the user forces on every place. Lengths are in sketch units."""

    dimension: int | None = None
    noise: float | None = None
    radius: float | None = None
    keep_outliers: bool = False


class Scales(NamedTuple):
    """What is typical of the whole cloud. Lengths are in sketch units."""

    dimension: int  # the highest: a place may have a lower one
    noise: float  # standard deviation in one direction
    radius: float  # of the smallest patch: h1, Eq. 4
    least_radius: float  # under which a patch would follow the noise
    manifold: bool  # whether any neighbourhoods are flat, at any scale
    given: Given
    certified: float  # the share of the probes that read a noise,
    sharp: bool  # and whether any is so thin that no heavy noise can lie on the cloud
    blurred: bool = False  # whether one noise lies on all of a surface in R³ that is too thin for patches
    stride: int = 1  # one row in so many is used

    @property
    def row_spacing(self) -> float:
        """At most the side of the cell that a typical row has to itself."""
        return self.radius * (ball_volume(self.dimension) / fewest_neighbors(self.dimension)) ** (1 / self.dimension)

    @property
    def adaptive(self) -> bool:
        """Whether patches widen beyond `radius` where the data allow."""
        return self.given.radius is None


def ball_volume(dimension: int) -> float:
    """The volume of the unit ball."""
    return math.pi ** (dimension / 2) / math.gamma(dimension / 2 + 1)


def estimate_scales(centers: np.ndarray, around: np.ndarray, given: Given, thinned: bool = False) -> Scales:
    """Estimate what is not given. `around` is (probes, neighbours, sketch): offsets from `centers`, nearest first."""
    probes, most, sketch = around.shape
    listed = build(around.reshape(-1, sketch), leaf=probes * most)[0]  # one leaf, which keeps the order

    def nearest(some: np.ndarray, count: int) -> np.ndarray:
        return (some[:, None] * most + np.arange(count)).astype(np.int32)

    def probe(dimension: int) -> tuple[Profiles, Readings]:
        profiles = profile(listed, np.zeros((probes, sketch)), dimension, most, nearest, whole=True)
        return profiles, read_noise(profiles, centers, dimension)

    found, manifold = _dimension(around)
    if sketch > 3 and found == 1 and (wider := _no_curves(around)).mean() > _MANY_WIDER:
        higher, shown = _dimension(around[wider])
        found = higher if shown else found
    dimension = given.dimension or found
    profiles, readings = probe(dimension)
    sheets = (profiles, readings) if sketch == 3 and dimension == 2 else None
    if sketch == 3 and dimension != 2 and not given.dimension:  # a scene is often mostly foliage, or mostly poles
        sheets = probe(2)
        if _surface_share(*sheets, among_curves=found == 1) >= _SOME_SURFACE:
            dimension, (profiles, readings) = 2, sheets
    may_be_sheets = (dimension == 2 or found == 3) and not thinned  # thinned, solid crowns would pass for blurred ones
    if sheets and may_be_sheets and (blurred := _blurred(around, *sheets, given)):
        return blurred
    certified = float(readings.valid.mean())
    in_doubt = sheets and dimension == 2 and certified < _IN_DOUBT and given.noise is None
    if in_doubt and is_exact_sample(around):  # what looks thick is the two faces of a thin part
        exact = given._replace(dimension=2, noise=_EXACT * float(np.median(profiles.radius[:, 0])))
        return estimate_scales(centers, around, exact)
    usual = _thinnest(profiles) if sketch > 3 or not certified else typical(readings)
    # One direction across the manifold cannot tell noise from shape but by a plateau. Many directions can.
    noise = float(usual.noise) * (sketch > 3 or certified > 0) if given.noise is None else given.noise
    radius, least = float(usual.radius), float(usual.least_radius) * (noise > 0)
    if given.noise is not None:
        radius, least = max(radius, NOISE_RADII * noise), NOISE_RADII * noise
    manifold = manifold or given.dimension is not None
    return Scales(
        dimension, noise, given.radius or radius, least, manifold, given, certified, readings.sharp.any().item()
    )


def is_drowned(scales: Scales, sketch: int) -> bool:
    """Whether the rows may be so dense that a neighbourhood sees only their noise, and fewer would show more."""
    hidden = scales.certified < _DROWNED and not scales.sharp and (sketch <= 3 or scales.radius < 5 * scales.noise)
    return not scales.manifold or scales.dimension == sketch or (scales.adaptive and hidden)


def is_revealed(coarse: Scales, fine: Scales, sketch: int) -> bool:
    """Whether the `coarse` scales, of fewer rows, show a manifold that noise hid from the `fine` ones."""
    shown = coarse.manifold and (sketch > 3 or coarse.certified >= _REVEALED)
    return shown and coarse.dimension <= min(fine.dimension, sketch - 1)


def _blurred(around: np.ndarray, profiles: Profiles, readings: Readings, given: Given) -> Scales | None:
    """The scales of a surface in R³ that noise blurs everywhere, if patches are in doubt on much of it."""
    certified = float(readings.valid.mean())
    if certified >= _IN_DOUBT or readings.sharp.mean() > _CHANCE_SHARP[certified >= _PLAIN] or given.radius:
        return None
    radius = float(np.median(profiles.radius[:, 0]))
    plateau = float(typical(readings).noise) if certified else math.inf
    known = plateau if given.noise is None and certified >= _PLAIN else given.noise
    guess = _first_guess(profiles) if known is None else known
    if (noise := find_blur(around, guess, known is not None)) is None:
        return None
    noise = plateau if known is None and max(plateau / noise, noise / plateau) < _AGREEING else noise
    least = NOISE_RADII * noise
    return Scales(2, noise, max(radius, least), least, True, given, certified, False, blurred=True)


def _first_guess(profiles: Profiles) -> float:
    """The smallest patches' misfit or, if wider ones too see only a ball, theirs: far too low a start is a trap."""
    misfit, radius = (np.median(values[:, :3], axis=0) for values in profiles[1:3])
    return float(misfit[-1] if misfit[-1] > _BALL * radius[-1] else misfit[0])


def _surface_share(profiles: Profiles, readings: Readings, among_curves: bool) -> float:
    """The share of probes that see a surface. A curve's noise and turns look like one, but not sharp and close up."""
    near = profiles.roundness[:, :2][:, -1] > SHEET_ROUNDNESS  # at the second width: the first is round by chance
    return float(np.mean(readings.sharp & (readings.noise > 0) & near if among_curves else readings.valid))


def _thinnest(profiles: Profiles) -> LocalScales:
    """The median probe at the first width at which it is thin, or else at its thinnest."""
    trials = []
    for width, count in enumerate(profiles.counts):
        misfit, radius, roundness = (np.median(values[:, width]) for values in profiles[1:4])
        if np.isfinite(misfit) and (roundness > 0.04 or 8 * count > profiles.counts[-1]):
            trials.append(LocalScales(misfit, radius, min(NOISE_RADII * misfit, radius)))
            if radius >= NOISE_RADII * misfit:
                break
    return min(trials, key=lambda trial: float(trial.noise / trial.radius))


def tails_off(around: np.ndarray) -> bool:
    """Whether neighbourhoods thin out across their thinnest direction, as noise does and a solid plate does not."""
    centred = around - around.mean(1, keepdims=True)
    thinnest = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred)[1][:, :, :1]
    heights2 = (centred @ thinnest)[:, :, 0] ** 2
    return bool(np.median((heights2**2).mean(1) / (heights2.mean(1) ** 2 + 1e-300)) > 2.45)  # uniform 1.8, normal 3


def _dimension(around: np.ndarray) -> tuple[int, bool]:
    """The first clear gap in the local spectra, going from small neighbourhoods to large."""
    _, most, sketch = around.shape
    counts = [count for count in _WIDTHS if count <= most] or [most]
    spectra = np.array([np.median(_spectra(around[:, :count]), axis=0) for count in counts])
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
            flat = near and dimension + 1 < sketch and gaps[level : level + 2, dimension].min() > 8
            if flat and wider[dimension] > 0.35:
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


def _no_curves(around: np.ndarray) -> np.ndarray:
    """Whether each probe has a second direction at every width."""
    seconds = [_spectra(around[:, :count])[:, 1] for count in _WIDTHS[: 1 + np.searchsorted(_WIDTHS, around.shape[1])]]
    return np.min(seconds, axis=0) > 1 / _CLEAR_GAP


def _spectra(around: np.ndarray) -> np.ndarray:
    """Each probe's principal variances, as shares of its first."""
    sums = np.ones((1, around.shape[1])) @ around  # the offsets are from a row among them, so little cancels
    scatter = around.transpose(0, 2, 1) @ around - sums.transpose(0, 2, 1) * sums / around.shape[1]
    variances = np.linalg.eigvalsh(scatter)[:, ::-1]
    return np.maximum(variances, 0) / np.maximum(variances[:, :1], 1e-300)
