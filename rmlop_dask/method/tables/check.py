"""A check that needs no truth: how well hidden entries are predicted, by neighbours and by simpler means."""

import numpy as np

from .filling import column_scales
from .regress import Donors, Model

_TRIED_VALUES, _TRIED_ROWS = 1 << 15, (32, 200)  # rows that are held out: as many as have this many entries
_HIDDEN, _MOST_HIDDEN = 0.1, 24  # of each one's entries
_PENALTIES = 10.0 ** np.array([-6, -4, -2.5, -1.5, -0.5])  # in local scatters
_KERNEL, _LINEAR = Model(48, 24.0), Model(128, 0.0)
_MOST_RANK = 64
_MOST_VALUES = 1 << 21  # of the rows that predict


def held_out_errors(rows: np.ndarray, rng: np.random.Generator, known: np.ndarray | None = None) -> dict[str, float]:
    """The RMS error of a global PCA and of local regressions, over that of the column means.

    `rows` are in random order. Only their `known` entries are hidden. Both methods get the best of their settings.
    """
    rows = rows[: max(_MOST_VALUES // rows.shape[1], 4 * _TRIED_ROWS[0])].astype(float)
    count, columns = min(int(np.clip(_TRIED_VALUES // rows.shape[1], *_TRIED_ROWS)), len(rows) // 4), rows.shape[1]
    rows -= rows[count:].mean(0)
    rows /= column_scales(rows.std(0))
    tried, others = rows[:count], rows[count:]
    hidden = rng.random(tried.shape).argsort(1) < np.clip(round(_HIDDEN * columns), 1, _MOST_HIDDEN)
    unknown = hidden if known is None else hidden | ~known[:count]
    scored = (hidden if known is None else hidden & known[:count])[unknown]
    truth = tried[unknown][scored]
    if not truth.any():
        return {}
    donors = Donors(others)
    queries, local = donors.search(tried, unknown, _LINEAR.size), []
    for model in [_KERNEL, _LINEAR][: 1 + (2 * columns <= _LINEAR.size)]:
        local += list(donors.predict(queries, model, _PENALTIES * donors.scatter(queries, model.size))[0])

    def least_error(guesses: list[np.ndarray]) -> float:
        return float(min(np.linalg.norm(guess[scored] - truth) for guess in guesses) / np.linalg.norm(truth))

    pca = _by_components(others, queries.rows, unknown, rng)
    return {"column_means": 1.0, "pca": least_error(pca), "local": least_error(local)}


def principal_axes(rows: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The variances along about the `count` widest directions of centred rows, widest first, and those directions."""
    count, single = min(count, *rows.shape), (rows / (np.abs(rows).max() or 1.0)).astype(np.float32)
    span = np.eye(count) if count == rows.shape[1] else rng.standard_normal((rows.shape[1], count))
    for _ in range(2 * (count < rows.shape[1])):
        span = np.linalg.qr((single.T @ (single @ span.astype(np.float32))).astype(float))[0]
    scores = rows @ span
    variances, turn = np.linalg.eigh(scores.T @ scores / len(rows))
    return np.maximum(variances[::-1], 0), np.ascontiguousarray((span @ turn[:, ::-1]).T)


def _by_components(
    others: np.ndarray, tried: np.ndarray, unknown: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """The unknown entries by probabilistic PCA, for ranks that double."""
    variances, axes = principal_axes(others, _MOST_RANK, rng)
    total, columns = float(np.vdot(others, others)) / len(others), others.shape[1]
    loadings, most = axes * np.sqrt(variances)[:, None], min(len(axes), columns - 1)
    products = np.diag(variances) - np.array([loadings[:, gaps] @ loadings[:, gaps].T for gaps in unknown])
    scores, guesses = (tried @ loadings.T)[..., None], []
    for rank in sorted({min(2**power, most) for power in range(most.bit_length() + 1)}):
        noise = max(total - variances[:rank].sum(), 1e-9 * total) / (columns - rank) + 1e-30
        weights = np.linalg.solve(products[:, :rank, :rank] + noise * np.eye(rank), scores[:, :rank])[..., 0]
        guesses.append((weights @ loadings[:rank])[unknown])
    return guesses
