"""What a fit did to the rows, as counts of a fixed size: chunks' counts add up exactly, in any order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

KINDS = ("no_manifold", "curve", "surface", "higher", "outliers")  # by dimension, up to "higher"
_BINS_PER_OCTAVE = 8  # finer bins give finer percentiles, and more for the coordinator to hold
_SHORTEST, _LONGEST = -36, 4  # the powers of two, in sketch units, between which moves are told apart
_BINS = (_LONGEST - _SHORTEST) * _BINS_PER_OCTAVE


class Changes(NamedTuple):
    """How many rows are of each of the `KINDS`, and how many moved how far."""

    kinds: np.ndarray
    moves: np.ndarray  # those that stayed, then the bins


def count_changes(dimension: np.ndarray, outlier: np.ndarray, distance: np.ndarray) -> Changes:
    """The counts for some rows, given how far each moved."""
    kinds = np.where(outlier, KINDS.index("outliers"), np.minimum(dimension, KINDS.index("higher")))
    moved = distance[distance > 0]
    bins = np.clip((np.log2(moved) - _SHORTEST) * _BINS_PER_OCTAVE, 0, _BINS - 1).astype(np.intp)
    moves = np.append(len(distance) - len(moved), np.bincount(bins, minlength=_BINS))
    return Changes(np.bincount(kinds, minlength=len(KINDS)), moves.astype(np.uint32))


def describe_changes(parts: Sequence[Changes], unit: float) -> dict[str, float]:
    """Each kind's share of the rows, and the median and 99th percentile of their moves, in the input's units."""
    kinds, moves = (sum(counts, np.zeros(len(counts[0]), np.int64)) for counts in zip(*parts, strict=True))
    shares = dict(zip(KINDS, (kinds / kinds.sum()).tolist(), strict=True))
    ordered = {name: shares[name] for name in ("surface", "curve", "higher", "no_manifold", "outliers")}
    return ordered | {"moved_median": unit * _quantile(moves, 0.5), "moved_p99": unit * _quantile(moves, 0.99)}


def _quantile(moves: np.ndarray, share: float) -> float:
    so_far, rank = np.cumsum(moves), share * moves.sum()
    place = int(np.searchsorted(so_far, rank))
    if not place:
        return 0.0
    within = (rank - so_far[place - 1]) / moves[place]
    return float(2 ** (_SHORTEST + (place - 1 + within) / _BINS_PER_OCTAVE))
