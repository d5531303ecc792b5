"""The noise floor: the low end of local spectra, held against the Marchenko-Pastur law."""

from functools import cache
from typing import NamedTuple

import numpy as np

from .groups import nearest_rows

_SIZES = (32, 128, 512)  # rows in the neighbourhoods that are asked, besides the whole sample
_MOST_ORDER = 200  # larger spectra cost much, and say nothing new
_LOW_END = 0.25  # the share of a spectrum's noise that is fitted: the rest may hold faint signal
_CLEAR = 4.0  # the top of a spectrum is this many times the noise's edge, or else its rows just fill a ball
_SHARED = 3  # a floor needs so many directions, or one for each so many of signal: a lone one may be curvature
_SELECTED = 3.0  # over the size: the share of variance that choosing the nearest rows still takes off
_NULL = 1e-12  # of the top eigenvalue: an exact relation between columns, which says nothing of the noise
_PROBED_VALUES = 1 << 19


class Floor(NamedTuple):
    """The noise in a spectrum: its variance, the greatest eigenvalue that it alone gives, and the directions."""

    variance: float
    edge: float
    signal: int  # above that edge
    noise: int  # below it


def neighbourhoods(rows: np.ndarray, size: int) -> np.ndarray:
    """The members of a few neighbourhoods, round the first rows."""
    if size >= len(rows):
        return np.arange(len(rows))[None]
    count = int(np.clip(_PROBED_VALUES // (size * rows.shape[1]), 7, min(32, 4096 // size)))
    return nearest_rows(rows, rows[:count], size)


def centred(rows: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Each neighbourhood about its mean."""
    local = rows[members]
    local -= local.mean(1, keepdims=True)
    return local


def gram(local: np.ndarray) -> np.ndarray:
    """The smaller of the two products of each matrix with itself."""
    return local.mT @ local if local.shape[-2] > local.shape[-1] else local @ local.mT


def noise_floor(rows: np.ndarray) -> float:
    """The noise in each column of centred rows, or 0 if nothing tells noise from signal.

    Signal only ever adds to a spectrum, so the lowest floor of any size of neighbourhood is the best. But the nearest
    rows have the least noise, so a size counts only if its neighbourhoods reach well beyond the noise.
    """
    floors: list[float] = []
    single = rows.astype(np.float32)
    for size in sorted({min(size, len(rows)) for size in (*_SIZES, len(rows))}):
        if min(size, rows.shape[1]) <= _MOST_ORDER or not floors:
            values = np.median(np.linalg.eigvalsh(gram(centred(rows, neighbourhoods(single, size)))), axis=0)
            floor = fit_floor(values, size - 1, rows.shape[1])
            if values[-1] > _CLEAR * floor.edge > 0 and floor.noise >= min(_SHARED, floor.signal / _SHARED):
                floors.append(floor.variance * (1 + _SELECTED / max(size, rows.shape[1])))
    return float(np.sqrt(min(floors, default=0.0)))


def fit_floor(values: np.ndarray, rows: int, columns: int) -> Floor:
    """The floor of a matrix with these rising eigenvalues."""
    values = values[values > _NULL * values[-1]][-min(rows, columns) :]
    short, long, signal = len(values), max(rows, columns), 0
    if short < 2:
        return Floor(0.0, 0.0, short, 0)
    while True:
        low = max(int(_LOW_END * (short - signal)), 1)
        variance = float(values[:low].sum() / expected_values(short - signal, long - signal)[:low].sum())
        edge = variance * (short**0.5 + long**0.5) ** 2
        if (above := min(int(np.sum(values > edge)), short - 1)) <= signal:
            return Floor(variance, edge, signal, short - signal)
        signal = above


@cache
def expected_values(short: int, long: int) -> np.ndarray:
    """The rising eigenvalues of a short x long matrix of unit noise, by the Marchenko-Pastur law."""
    ratio, angles = short / long, np.linspace(0, np.pi, 513)[1:-1]
    places = 1 + ratio - 2 * ratio**0.5 * np.cos(angles)
    density = np.sin(angles) ** 2 / places
    return long * np.interp(
        (np.arange(short) + 0.5) / short, (np.cumsum(density) - density / 2) / density.sum(), places
    )
