"""The finest estimate of the manifold: overlapping small patches on the raw rows, and the evidence for each."""

from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel
from rmlop_dask.method.geometry.neighbors import neighbors
from rmlop_dask.method.geometry.patch import Patch, chart, fit, regress, reweigh, set_window, sizes
from rmlop_dask.method.geometry.tree import Tree, points_at

from .footprints import Footprint, Reach, Workspace, find_footprint, spread_count
from .noise import LocalScales
from .patch_sums import COVERED, MEASURES, NO_PATCH, PatchSums, Vote, add_measures, add_vote

TRUST, SAY, MISFIT2, VARIANCE, RADIUS = range(MEASURES)
"""This level's sums: a row's weights, those times each patch's say, and the rest times both. Lengths are in `unit`."""
CERTAIN = 2.0
"""The evidence of a patch that chance does not explain. That of the others is from 0, for foliage, to 1."""
NOISE_SLACK = 2.2
"""The noise explains a squared misfit of up to so many times its own. Less leaves noise, and more removes detail."""

_WINDOW = 1.35  # the window's squared radius, in squared distances of the farthest neighbour
_ROBUST = 16  # a row has no weight beyond so many times the mean squared misfit
_EXACT = 1e-5, 3e-3  # of the squared radius, always tolerated: on a sheet, and on a curve, whose bend can lift a row
_WIDTH_SHARE = 1e-4  # a curve keeps a width beyond its noise, as a pipe has, down to this share of its length's spread
_SURELY_THIN, _THIN, _THICK = 0.077, 0.16, 0.3  # misfit over radius: evidence is certain, 1, and 0
_CURVE_THICKNESS = 2.5  # a curve among sheets was picked for being straight, so its thickness counts so many times
_SPARSE, _SPARSE_CURVE = 3.2, 40.0  # squared radius over the local one, beyond which a patch must be certain
_VOTERS = 16  # patches that judge a doubtful one: fewer follow the edge of foliage closer, and chance too
_OWN_VOTE, _MAJORITY = 0.35, 0.74  # its own evidence counts so much beside their mean, and the two must reach so much
_CURVE_SHARES = 0.3, 0.6  # a curve among a smaller share of curves, or a sheet among a larger one, is chance


class Rules(NamedTuple):
    """What holds for every first patch."""

    fewest: int  # rows
    core: float
    unit: float  # the cloud's typical radius
    adaptive: bool  # if not, that is every patch's radius
    one_dimension: bool  # whether the cloud's dimension is forced on every place


class Verdicts(NamedTuple):
    """For each first patch, by its number, the row at its centre and the evidence that it is on a manifold."""

    centers: np.ndarray
    evidence: np.ndarray


def noise_reach2(noise2: Any, across: Any) -> Any:
    """The squared distance from the manifold that noise throws hardly any row beyond."""
    return (2 * across + 18) * noise2


_noise_reach2 = inner(noise_reach2)


@kernel
def first_level(tree: Tree, local: LocalScales, rules: Rules, room: Workspace, summed: PatchSums) -> Verdicts:
    """Cover the rows with patches. Each moves its rows only as far as the noise there explains its misfit."""
    patch, found, unit = room.patch, room.found, rules.unit
    dimension, sketch, terms, columns = sizes(patch)
    centers, evidence = np.zeros(len(summed.home) + 1, np.uint32), np.zeros(len(summed.home) + 1, np.float32)
    number, guess2, measures = NO_PATCH + 1, unit * unit, np.zeros(MEASURES, np.float32)
    for center in range(len(summed.home)):
        if summed.sums[center, COVERED] > (1 - rules.core) ** 2:
            continue
        noise2 = float(local.noise[center]) ** 2
        least2 = float(local.least_radius[center]) ** 2 + 2 * noise2 * max(sketch - dimension - 1, 0)
        least2 = least2 if rules.adaptive else unit * unit
        loaded = find_footprint(tree, Reach(center, rules.fewest, least2, guess2, noise2, rules.one_dimension), room)
        count, padded, radius2, own = loaded
        for j in range(count * (own == 0)):  # none of the crowd would fare better as a centre
            summed.sums[found.index[j], COVERED] += found.distance2[j] < rules.core * radius2
        if own <= 0:
            continue
        guess2 = radius2 if count == rules.fewest else min(guess2, radius2)
        usual2 = (_SPARSE if own > 1 else _SPARSE_CURVE) * max(float(local.radius[center]) ** 2, least2)
        sparse = radius2 * min(rules.fewest / count, 1.0) > usual2
        spread = max(own, spread_count(patch, noise2 / radius2, _WIDTH_SHARE) * (count >= rules.fewest))
        across = max(sketch - spread, 1)
        cutoff2 = _noise_reach2(noise2, across) / radius2 + (_EXACT[0] if own > 1 else _EXACT[1])
        if not _center_on_rows(patch, loaded, spread, cutoff2, sparse):
            continue
        misfit2, reach2, effective = _fit_robustly(patch, loaded, cutoff2)
        explained = min((terms if spread == dimension else (spread + 1) * (spread + 2) // 2) / effective, 0.8)
        misfit2, reach2 = misfit2 * radius2 / (1 - explained), reach2 * radius2
        excess = (misfit2 + 1e-12 * radius2) / (NOISE_SLACK * across * noise2 + 1e-9 * radius2)
        thickness = np.sqrt(misfit2 / across / reach2) * (_CURVE_THICKNESS if own < dimension else 1.0)
        certain = explained < 0.8 and (excess <= 1 or thickness < _SURELY_THIN)
        if sparse and not certain:
            continue

        regress(patch, padded, sketch, columns)
        belief, misfit2, noise2 = min(1 / excess, 1.0) ** 2, misfit2 / unit**2, across * noise2 / unit**2
        radius = np.sqrt(_WINDOW * reach2) / unit
        say = 1.0 / (misfit2 + noise2 + 1e-10 * radius * radius)
        add_vote(summed, patch, found, count, Vote(number, own, belief * say * np.sqrt(radius2) / unit, say))
        measures[TRUST], measures[SAY], measures[MISFIT2], measures[RADIUS] = 1.0, say, say * misfit2, say * radius
        measures[VARIANCE] = say * (belief**2 * misfit2 * explained + (1 - belief) ** 2 * noise2)
        add_measures(summed, patch, found, count, measures)
        centers[number] = center
        evidence[number] = CERTAIN if certain else min(max((_THICK - thickness) / (_THICK - _THIN), 0.0), 1.0)
        number += 1
    return Verdicts(centers[:number], evidence[:number])


def refuted(tree: Tree, verdicts: Verdicts, dimensions: np.ndarray, top: int) -> np.ndarray:
    """Whether the patches round each one speak against it. `top` is the highest of their `dimensions`.

    One small patch in foliage can be flat by chance, and one on an edge is thick; their neighbours are not.
    """
    centers, evidence, dimensions = verdicts.centers[1:], verdicts.evidence[1:], dimensions[1 : len(verdicts.centers)]
    against, lower = np.zeros(len(centers) + 1, bool), dimensions < top
    doubtful, places = np.flatnonzero(evidence < CERTAIN), points_at(tree, centers)

    def voters(patches: np.ndarray) -> np.ndarray:
        return neighbors(places, places[patches], min(_VOTERS, len(places)))[0]

    if len(doubtful):
        support = np.minimum(evidence, 1)[voters(doubtful)].mean(1)
        against[1 + doubtful] = support + _OWN_VOTE * evidence[doubtful] < _MAJORITY
    if lower.any():
        curves = np.flatnonzero(lower)
        beside = voters(curves)
        against[1 + curves] |= lower[beside].mean(1) < _CURVE_SHARES[0]
        beside = np.unique(beside)
        beside = beside[~lower[beside]]
        against[1 + beside] |= lower[voters(beside)].mean(1) > _CURVE_SHARES[1]
    return against


@inner
def _center_on_rows(patch: Patch, loaded: Footprint, spread: int, cutoff2: float, sparse: bool) -> bool:
    """Keep the frame's first directions, and take offsets across them from the neighbours' mean.

    Return whether the centre, which may be an outlier, lies among those neighbours.
    """
    dimension, sketch = sizes(patch)[:2]
    for k in range(spread, dimension):
        patch.spreads[dimension] += patch.spreads[k]
        for a in range(sketch):
            patch.frame[k, a] = 0.0
    apart, height2 = 0.0, 0.0
    for k in range(spread):
        along = 0.0
        for a in range(sketch):
            along += patch.mean[a] * patch.frame[k, a]
        apart += along * along / patch.spreads[k]
        for a in range(sketch):
            patch.mean[a] -= along * patch.frame[k, a]
    for a in range(sketch):
        height2 += patch.mean[a] ** 2
        for j in range(loaded.count):
            patch.offsets[a, j] -= patch.mean[a]
    return height2 <= max(cutoff2, _ROBUST * patch.spreads[dimension]) and not (sparse and apart > 12 + 3 * dimension)


@inner
def _fit_robustly(patch: Patch, loaded: Footprint, cutoff2: float) -> tuple[float, float, float]:
    """The mean squared misfit, the farthest row's squared distance along the frame, and the effective rows."""
    chart(patch, loaded.padded)
    reach2 = 1e-12
    for j in range(loaded.count):
        reach2 = max(reach2, patch.radius2[j])
    set_window(patch, loaded.padded, _WINDOW * reach2)
    reweigh(patch, loaded.padded, max(cutoff2, _ROBUST * patch.spreads[sizes(patch)[0]]))
    misfit2, effective = fit(patch, loaded.padded)
    if reweigh(patch, loaded.padded, max(cutoff2, _ROBUST * misfit2)) > 0.01:
        misfit2, effective = fit(patch, loaded.padded)
    return misfit2, reach2, effective
