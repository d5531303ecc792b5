"""Filling a chunk's gaps. Known entries are hidden too, and choose the regressions and scale their uncertainty."""

from typing import NamedTuple

import numpy as np

from .regress import Donors, Model, Queries

_KERNELS = (Model(16, 4.0), Model(48, 24.0))  # for rough and for smooth data
_WIDE_KERNEL = Model(128, 24.0)  # in place of linear fits, which need more rows than columns
_LINEAR_SIZES = (128, 512)
_PENALTIES = 10.0 ** np.array([-8, -6, -4.5, -3.3, -2.5, -1.8, -1.2, -0.6, 0, 0.7])  # in local scatters
_TRIAL_ROWS, _TRIAL_ENTRIES = (100, 400), 2500  # the rows that are hidden in: as many as give this many entries
_MOST_MODELS = 3
_WORTH = 0.97  # a further model, or a further pass, must leave less than this share of the squared error
_MOST_PASSES = 8
_ENOUGH_COMPLETE = 0.3  # with this share of complete rows, the first pass asks them alone
_MOSTLY_COMPLETE = 0.9  # and with this share, no other pass follows
_ONE_UNIT = 10.0  # columns whose spreads lie within this factor of the median one are taken to share a unit
_TAIL, _SLIP = 0.005, 10.0  # a column's range without such a share at each end; so many ranges beyond it lies a slip
_FEWEST_JUDGED = 20  # entries, for that range
_LEAST_SIGMA = 0.1  # of the median one: neighbours that happen to agree do not make an entry certain
_WILD = 0.99  # errors beyond this quantile of the trial rows' count as if they lay there
_COVERAGE = 0.955  # of errors within two sigmas


class Term(NamedTuple):
    """One regression of a mixture."""

    model: Model
    penalty: float
    weight: float


class Fit(NamedTuple):
    """A mixture of regressions, and how it did on the hidden entries."""

    terms: list[Term]
    least: float  # added to the regressions' own sigma
    widening: float  # turns that sum into a sigma that covers the errors
    error: float  # the mean square


class Filled(NamedTuple):
    """The missing entries in row order, and their standard errors: NaN where nothing could be tried."""

    values: np.ndarray
    errors: np.ndarray


def column_scales(spreads: np.ndarray) -> np.ndarray:
    """The units of columns with these standard deviations: one, if they seem to share it, or else each its own."""
    if not spreads.any():
        return np.ones(len(spreads))
    low, middle, high = np.quantile(spreads[spreads > 0], [0.1, 0.5, 1])
    shared = middle / _ONE_UNIT <= low and high <= _ONE_UNIT * middle
    return np.where(spreads > 0, np.minimum(middle, _ONE_UNIT * spreads) if shared else spreads, middle)


def plausible_range(sample: np.ndarray) -> np.ndarray:
    """Each column's low and high limit, beyond which an entry is more likely a slip than a guide to others."""
    ordered, counts = np.sort(sample, axis=0).astype(float), np.sum(~np.isnan(sample), axis=0)
    trimmed = np.minimum(1 + (_TAIL * counts).astype(int), len(sample) - 1)
    low, high = np.take_along_axis(ordered, np.array([trimmed, counts - 1 - trimmed]), 0)
    reach = _SLIP * (high - low)
    return np.where((counts >= _FEWEST_JUDGED) & (reach > 0), [low - reach, high + reach], [[-np.inf], [np.inf]])


def fill_gaps(rows: np.ndarray, rng: np.random.Generator) -> Filled:
    """Fill the NaNs of centred rows, in random order, whose columns are on one scale.

    Rows with gaps serve as donors once they are filled, so passes repeat while the hidden entries gain by it.
    """
    missing = np.isnan(rows)
    gappy, hidden = missing.any(1), hide(missing, missing, rng)
    if not hidden.any() or len(rows) < 3:
        return Filled(np.zeros(missing.sum()), np.full(missing.sum(), np.nan))
    trial, unknown = hidden.any(1), missing | hidden
    table = np.where(missing, np.nansum(rows, 0) / np.maximum((~missing).sum(0), 1), rows)
    errors, fit, models = np.zeros(missing.sum()), None, candidates(rows.shape[1])
    asked = ~gappy if np.mean(~gappy) >= _ENOUGH_COMPLETE and np.sum(~gappy) > 2 else np.ones(len(rows), bool)
    for _ in range(_MOST_PASSES):
        donors, places = Donors(table[asked], missing[asked]), np.where(asked, np.cumsum(asked) - 1, -1)
        queries = donors.search(table[trial], unknown[trial], max(model.size for model in models), places[trial])
        better = choose_fit(donors, queries, np.where(hidden, rows, np.nan)[trial], models)
        if fit is not None and better.error > _WORTH * fit.error:
            break
        fit = better
        table[missing], errors = apply_fit(donors, fit, table[gappy], missing[gappy], places[gappy])
        if not asked.all():
            if np.mean(asked) >= _MOSTLY_COMPLETE:
                break
            models = list(dict.fromkeys(term.model for term in fit.terms))
        asked = np.ones(len(rows), bool)
    return Filled(table[missing], errors)


def hide(missing: np.ndarray, patterns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Known entries to hide: some rows are given the gaps of `patterns`, so that the trial is like the task."""
    patterns = patterns[patterns.any(1) & ~patterns.all(1)]
    hidden = np.zeros_like(missing)
    if len(patterns):
        tried = rng.permutation(len(missing))[: 10 * _TRIAL_ROWS[1]]
        drawn = patterns[rng.integers(len(patterns), size=len(tried))] & ~missing[tried]
        useful = np.flatnonzero(drawn.any(1) & ~(drawn | missing[tried]).all(1))
        useful = useful[: np.clip(np.searchsorted(np.cumsum(drawn[useful].sum(1)), _TRIAL_ENTRIES), *_TRIAL_ROWS)]
        hidden[tried[useful]] = drawn[useful]
    return hidden


def candidates(columns: int) -> list[Model]:
    """The regressions that are tried."""
    linear = [Model(size, 0.0) for size in _LINEAR_SIZES if size > 1.9 * columns]
    return [*_KERNELS, *linear, *[_WIDE_KERNEL] * (columns > 40)]


def choose_fit(donors: Donors, queries: Queries, truth: np.ndarray, models: list[Model]) -> Fit:
    """The mixture that best predicts `truth`, which is NaN but for some of the queries' missing entries."""
    wanted = truth[queries.missing]
    scored = ~np.isnan(wanted)
    row = np.nonzero(queries.missing)[0][scored]
    options, misses, variances = [], [], []
    for model in models:
        penalties = _PENALTIES * donors.scatter(queries, model.size)
        values, spreads = donors.predict(queries, model, penalties)
        options += [(model, float(penalty)) for penalty in penalties]
        misses += list(values[:, scored] - wanted[scored])
        variances += list(spreads[:, scored])
    miss = np.array(misses)
    by_row = np.median([np.bincount(row, each**2) for each in miss], axis=0) + 1e-300
    tamed = miss * np.sqrt(np.minimum(np.quantile(by_row, _WILD) / by_row, 1))[row]
    products = tamed @ tamed.T / len(row)

    weights = np.eye(len(options))[np.argmin(products.diagonal())]
    for _ in range(_MOST_MODELS - 1):  # mix in the option that helps most, at its best share
        error, shared = weights @ products @ weights, products @ weights
        apart = np.maximum(error + products.diagonal() - 2 * shared, 1e-300)
        shares = np.clip((error - shared) / apart, 0, 1)
        best = np.argmax(gains := shares**2 * apart)
        if error - gains[best] < _WORTH**0.5 * error:
            weights = weights * (1 - shares[best])
            weights[best] += shares[best]
    terms = [Term(*options[i], float(weights[i])) for i in np.flatnonzero(weights)]
    sigmas = np.sqrt(weights @ np.array(variances))
    least = _LEAST_SIGMA * float(np.median(sigmas) or np.mean(sigmas)) + 1e-12
    ratios = np.abs(weights @ miss) / (sigmas + least)
    return Fit(terms, least, float(np.quantile(ratios, _COVERAGE)) / 2, float(weights @ products @ weights))


def apply_fit(
    donors: Donors, fit: Fit, rows: np.ndarray, missing: np.ndarray, selves: np.ndarray | None = None
) -> Filled:
    """The `missing` entries of `rows`."""
    queries = donors.search(rows, missing, max(term.model.size for term in fit.terms), selves)
    values, variances = np.zeros((2, np.count_nonzero(missing)))
    for model in dict.fromkeys(term.model for term in fit.terms):
        penalties, weights = np.transpose([term[1:] for term in fit.terms if term.model == model])
        each, spreads = donors.predict(queries, model, penalties)
        values += weights @ each
        variances += weights @ spreads
    return Filled(values, fit.widening * (np.sqrt(variances) + fit.least))
