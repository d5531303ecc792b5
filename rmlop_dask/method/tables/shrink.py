"""Shrinking the singular values of each neighbourhood, by Gavish and Donoho's rule for the Frobenius norm."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel

from .groups import Groups

_RESOLVED = 1e6  # float32 cannot see the noise under an eigenvalue this many times greater: such a group stays
_FLAT = 1e-5  # a combination of a quadric's terms that varies less than this, against the most, is left out


class Level(NamedTuple):
    """The rows as groups of one size have them, in units of the noise."""

    rows: np.ndarray
    rank: np.ndarray  # the directions that were kept round each row, each counted by its gain
    variance: np.ndarray  # the noise that those and the fit leave in each row, summed over its columns


def shrink(rows: np.ndarray, loudness: np.ndarray, groups: Groups, guide: np.ndarray, bend: int = 0) -> Level:
    """Each row's mean over its groups. The noise of row i is `loudness[i]` in every column.

    A group is taken about its mean or, with `bend`, about a quadric over that many principal coordinates of `guide`.
    """
    moves, (weight, rank, variance) = _shrink(rows, loudness, groups, guide, bend)
    moves /= weight[:, None]
    return Level(np.subtract(rows, moves, moves), rank / weight, variance / weight)


@inner
def _gain(value: float, short: float, long: float) -> float:
    """The share that is kept of a direction with this sum of squares, in a short x long matrix of unit noise."""
    if value <= (np.sqrt(short) + np.sqrt(long)) ** 2:
        return 0.0
    return np.sqrt(max((value - short - long) ** 2 - 4 * short * long, 0.0)) / value


@inner
def _centre(rows: np.ndarray, members: np.ndarray, loudness: np.ndarray, mean: np.ndarray, out: np.ndarray) -> None:
    """The members less their weighted mean, each over its noise."""
    mean[:], total = 0, 0.0
    for row in members:
        total += loudness[row] ** -2
    for row in members:
        share = np.float32(loudness[row] ** -2 / total)
        for a in range(len(mean)):
            mean[a] += share * (rows[row, a] - rows[members[0], a])
    for i, row in enumerate(members):
        share = np.float32(1 / loudness[row])
        for a in range(len(mean)):
            out[i, a] = share * (rows[row, a] - rows[members[0], a] - mean[a])


@inner
def _quadric_terms(scores: np.ndarray, members: np.ndarray, loudness: np.ndarray, bend: int, out: np.ndarray) -> None:
    """1, the last `bend` scores at unit variance, and their products; each row over its noise."""
    for a in range(bend):
        column, squares = scores.shape[1] - 1 - a, 1e-30
        for i in range(len(out)):
            squares += scores[i, column] ** 2
        for i, row in enumerate(members):
            out[i, 1 + a] = scores[i, column] * loudness[row] * np.sqrt(len(out) / squares)
    for i, row in enumerate(members):
        out[i, 0], term = 1, 1 + bend
        for a in range(bend):
            for b in range(a + 1):
                out[i, term] = out[i, 1 + a] * out[i, 1 + b]
                term += 1
        for a in range(term):
            out[i, a] /= loudness[row]


@kernel
def _shrink(
    rows: np.ndarray, loudness: np.ndarray, groups: Groups, guide: np.ndarray, bend: int
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sums of what each row's groups take from it; and of 1, their ranks and their variances."""
    columns = rows.shape[1]
    moves, sums = np.zeros(rows.shape, np.float32), np.zeros((3, len(rows)), np.float32)
    mean = np.empty(columns, np.float32)
    for g in range(len(groups.starts) - 1):
        first, size = groups.starts[g], groups.starts[g + 1] - groups.starts[g]
        members, tall = groups.members[first : first + size], size > columns
        local, fitted = np.empty((size, columns), np.float32), 1
        if bend:
            fitted = (bend + 1) * (bend + 2) // 2
            _centre(guide, members, loudness, mean, local)
            vectors = np.linalg.eigh(local.T @ local if tall else local @ local.T)[1]
            terms = np.empty((size, fitted), np.float32)
            _quadric_terms(local @ vectors if tall else vectors.copy(), members, loudness, bend, terms)
            values, vectors = np.linalg.eigh(terms.T @ terms)
            basis = terms @ vectors
            for a in range(fitted):
                unit = values[a] ** -0.5 if values[a] > _FLAT * values[-1] else 0.0
                for i in range(size):
                    basis[i, a] *= unit
        _centre(rows, members, loudness, mean, local)
        if bend:
            quadric = basis @ (basis.T @ local)
            for i in range(size):
                for a in range(columns):
                    local[i, a] -= quadric[i, a]

        values, vectors = np.linalg.eigh(local.T @ local if tall else local @ local.T)
        free = size - fitted
        short, long = float(min(free, columns)), float(max(free, columns))
        resolved, kept = values[-1] < _RESOLVED * long, 0
        while kept < len(values) and _gain(values[-1 - kept], short, long) > 0:
            kept += 1
        signal, ranks = np.zeros((size, columns), np.float32), np.full(size, float(bend))
        if kept and resolved:
            top = np.empty((kept, len(values)), np.float32)
            for a in range(kept):
                for i in range(len(values)):
                    top[a, i] = vectors[i, len(values) - 1 - a]
            left, right = (local @ top.T, top) if tall else (top.T.copy(), top @ local)
            for a in range(kept):
                gain = _gain(values[-1 - a], short, long)
                for i, row in enumerate(members):  # a louder row keeps less of its own, as in a Wiener filter
                    own = gain / (gain + max(loudness[row], 1) ** 2 * (1 - gain))
                    left[i, a] *= own
                    ranks[i] += own
            signal = left @ right
        for i, row in enumerate(members):
            weight, rank = groups.weights[first + i], min(ranks[i], columns) if resolved else columns
            share = np.float32(weight * loudness[row] * resolved)
            for a in range(columns):
                moves[row, a] += share * (local[i, a] - signal[i, a])
            sums[0, row] += weight
            sums[1, row] += weight * rank
            sums[2, row] += weight * (rank * loudness[row] ** 2 + (columns - rank) * (fitted + rank - bend) / size)
    return moves, sums
