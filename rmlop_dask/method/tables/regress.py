"""A row's missing entries, regressed on its known ones among its nearest rows."""

from typing import NamedTuple

import numpy as np

from rmlop_dask.method.compiled.jit import inner, kernel

from .groups import least

_BATCH = 96  # searches that share one product
_BLIND = 0.75  # a row that itself lacks this share of the wanted entries is asked last


class Model(NamedTuple):
    """A regression on `size` rows: linear if `width` is 0, or else with an inverse multiquadric kernel.

    `width` is the kernel's squared length, in mean squared distances of those rows from their centre.
    """

    size: int
    width: float


class Queries(NamedTuple):
    """Rows with gaps, and the donors nearest to each, nearest first."""

    rows: np.ndarray
    missing: np.ndarray
    near: np.ndarray


class Donors:
    """Centred rows without gaps, of which the entries in `guessed` were filled in."""

    def __init__(self, rows: np.ndarray, guessed: np.ndarray | None = None) -> None:
        self.rows = np.ascontiguousarray(rows, np.float64)
        self._terms = np.concatenate([rows**2, -2 * rows], axis=1, dtype=np.float32)
        self._guessed = guessed.astype(np.float32) if guessed is not None and guessed.any() else None

    def search(self, rows: np.ndarray, missing: np.ndarray, count: int, selves: np.ndarray | None = None) -> Queries:
        """The nearest donors by the known entries. `selves` is each row's own place among the donors, or -1."""
        rows, count = np.where(missing, 0.0, rows), min(count, len(self.rows) - (selves is not None))
        terms, near = np.concatenate([~missing, rows], axis=1, dtype=np.float32), np.empty((len(rows), count), np.int32)
        wanted = missing / np.maximum(missing.sum(1, keepdims=True), 1).astype(np.float32)
        for start in range(0, len(rows), _BATCH):
            part = slice(start, start + _BATCH)
            distances = terms[part] @ self._terms.T
            if self._guessed is not None:
                _set_back(distances, wanted[part] @ self._guessed.T)
            if selves is not None:
                own = np.flatnonzero(selves[part] >= 0)
                distances[own, selves[part][own]] = np.inf
            near[part] = least(distances, count)
        return Queries(rows, np.ascontiguousarray(missing), near)

    def scatter(self, queries: Queries, size: int) -> float:
        """The usual squared distance of `size` neighbours from their centre, which penalties are measured in."""
        spreads = [self.rows[near[:size]].var(0).sum() for near in queries.near[:33]]
        return float(np.median(spreads)) or float(np.mean(spreads)) or 1.0

    def predict(self, queries: Queries, model: Model, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each ridge penalty, the missing entries in row order; and their variances, up to a common factor."""
        size = min(model.size, queries.near.shape[1])
        return _predict(self.rows, queries, size, float(model.width), np.ascontiguousarray(penalties, np.float64))


@kernel
def _set_back(distances: np.ndarray, lacking: np.ndarray) -> None:
    """Put the donors that lack what is wanted behind all others."""
    for i in range(len(distances)):
        for j in range(distances.shape[1]):
            distances[i, j] = np.float32(1e30) if lacking[i, j] >= _BLIND else distances[i, j]


@inner
def _dot(first: np.ndarray, second: np.ndarray, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += first[i] * second[i]
    return total


@inner
def _factor(system: np.ndarray, penalty: float, out: np.ndarray) -> None:
    """Cholesky's factor of the square top of `system` plus `penalty`, and under it the other rows over that factor."""
    order = system.shape[1]
    for j in range(order):
        least_pivot = max(penalty, 1e-14 * system[j, j], 1e-300)
        inverse = max(system[j, j] + penalty - _dot(out[j], out[j], j), least_pivot) ** -0.5
        for i in range(j + 1, len(system)):
            out[i, j] = (system[i, j] - _dot(out[i], out[j], j)) * inverse


@inner
def _kernel_system(products: np.ndarray, width: float, system: np.ndarray) -> float:
    """The kernel among the neighbours, and from the query, which is last in `products`. Return its value at 0."""
    size, scatter = len(products) - 1, 1e-300
    for i in range(size):
        scatter += products[i, i] / size
    height = width * scatter  # so that near rows see the linear kernel, and penalties mean the same for both
    for i in range(size + 1):
        for j in range(min(i + 1, size)):
            apart = max(products[i, i] + products[j, j] - 2 * products[i, j], 0.0)
            system[i, j] = height / np.sqrt(1 + apart / height)
    return height


@kernel
def _predict(
    donors: np.ndarray, queries: Queries, size: int, width: float, penalties: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    columns, done = donors.shape[1], 0
    values, variances = np.empty((2, len(penalties), np.count_nonzero(queries.missing)))
    local, mean, order = np.empty((size + 1, columns)), np.empty(columns), np.empty(columns, np.int64)
    for q in range(len(queries.rows)):
        known, wanted = 0, 0
        for a in range(columns):
            wanted += queries.missing[q, a]
            known += not queries.missing[q, a]
            order[columns - wanted if queries.missing[q, a] else known - 1] = a  # the gaps go last, and backwards
        mean[:] = 0
        for row in queries.near[q, :size]:
            for a in range(columns):
                mean[a] += donors[row, a] / size
        for i, row in enumerate(queries.near[q, :size]):
            for a in range(columns):
                local[i, a] = donors[row, a] - mean[a]
        for a in range(columns):
            local[size, a] = queries.rows[q, a] - mean[a]

        # The system has a square top, then a row for the query, then one for each wanted column.
        top = size if width else known
        system, squares, prior = np.empty((top + 1 + wanted, top)), np.zeros(wanted), 0.0
        if width:
            for w in range(wanted):
                a = order[-1 - w]
                for i in range(size):
                    system[top + 1 + w, i], local[i, a] = local[i, a], 0
                local[size, a] = 0
            prior = _kernel_system(local @ local.T, width, system)
        else:
            products = local[:size].T @ local[:size]
            for j in range(known):
                system[top, j] = local[size, order[j]]
                for i in range(j, known):
                    system[i, j] = products[order[i], order[j]]
            for w in range(wanted):
                squares[w] = products[order[-1 - w], order[-1 - w]]
                for j in range(known):
                    system[top + 1 + w, j] = products[order[-1 - w], order[j]]

        solved = np.empty_like(system)
        for p, penalty in enumerate(penalties):
            _factor(system, penalty, solved)
            reach = _dot(solved[top], solved[top], top)
            for w in range(wanted):
                fitted = _dot(solved[top + 1 + w], solved[top + 1 + w], top)
                variance = fitted * (prior + penalty - reach) if width else (squares[w] - fitted) * (1 + reach)
                values[p, done + w] = mean[order[-1 - w]] + _dot(solved[top], solved[top + 1 + w], top)
                variances[p, done + w] = max(variance, 0.0) / size
        done += wanted
    return values, variances
