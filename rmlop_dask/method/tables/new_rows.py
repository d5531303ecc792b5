"""Rows that were not in a table, filled and denoised by its smoothed rows. Each row's result is its own alone."""

from functools import cached_property

import numpy as np

from .filling import Fit, apply_fit, candidates, choose_fit, column_scales, hide
from .groups import nearest_rows
from .levels import within_noise
from .regress import Donors
from .units import Units

_SIZES = (16, 48, 192)  # smoothed rows whose covariance filters a new one; the three results are averaged
_TRIED_GAPS = 0.2  # the share of entries that is hidden, to choose the regressions that fill gaps
_BATCH_VALUES = 1 << 21


class SmoothedTable:
    """Some smoothed rows of a table, and its units."""

    def __init__(self, rows: np.ndarray, units: Units) -> None:
        self._rows, self._units = rows.astype(float), units
        self._center, self._scale = self._rows.mean(0), column_scales(self._rows.std(0))

    def project(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`rows`, with their NaNs filled and their noise removed, and their distances from the table's local fits.

        A row that is all NaN stays so.
        """
        rows, missing = rows.astype(float), np.isnan(rows)
        if len(gappy := np.flatnonzero(missing.any(1) & ~missing.all(1))):
            rows[gappy] = self._filled(rows[gappy], missing[gappy])
        distances = np.where(missing.all(1), np.nan, 0.0)
        usable = np.flatnonzero(~missing.all(1) & self._units.noise.any())
        step = max(_BATCH_VALUES // (_SIZES[-1] * max(rows.shape[1], _SIZES[-1])), 1)
        encoded = self._units.encode(rows[usable])
        near = nearest_rows(self._encoded, encoded, min(_SIZES[-1], len(self._rows))) if len(usable) else encoded
        for start in range(0, len(usable), step):
            part = slice(start, start + step)
            own, moves = usable[part], self._moves(encoded[part], near[part])
            distances[own] = np.linalg.norm(self._units.moved(rows[own], moves) - rows[own], axis=1)
            rows[own] = self._units.moved(rows[own], within_noise(moves, 1))  # so what is new in a row is kept
        return rows, distances

    @cached_property
    def _encoded(self) -> np.ndarray:
        return self._units.encode(self._rows)

    def _moves(self, rows: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Wiener filters, whose signal is the covariance of the nearest smoothed rows."""
        moves, columns = np.zeros(rows.shape), rows.shape[1]
        for size in _SIZES:
            local = self._encoded[near[:, :size]].astype(float)
            mean = local.mean(1)
            local, offsets = (local - mean[:, None]) / local.shape[1] ** 0.5, (rows - mean)[..., None]
            if local.shape[1] > columns:
                noise = np.linalg.solve(local.mT @ local + np.eye(columns), offsets)
            else:
                weights = np.linalg.solve(local @ local.mT + np.eye(local.shape[1]), local @ offsets)
                noise = offsets - local.mT @ weights
            moves -= noise[..., 0] / len(_SIZES)
        return moves

    def _filled(self, rows: np.ndarray, missing: np.ndarray) -> np.ndarray:
        donors, fit = self._regression
        scaled = np.where(missing, 0, (rows - self._center) / self._scale)
        if fit is not None:
            scaled[missing] = apply_fit(donors, fit, scaled, missing).values
        values = scaled * self._scale + self._center
        return np.where(missing, np.where(self._units.whole, np.maximum(values, 0), values), rows)

    @cached_property
    def _regression(self) -> tuple[Donors, Fit | None]:
        """The fit is chosen on the table's own rows, with their noise put back."""
        rng, donors = np.random.default_rng(0), Donors((self._rows - self._center) / self._scale)
        count, columns = self._rows.shape
        patterns = rng.random((256, columns)).argsort(1) < max(_TRIED_GAPS * columns, 1)
        hidden = hide(np.zeros((count, columns), bool), patterns, rng)
        if count < 3 or not len(trial := np.flatnonzero(hidden.any(1))):
            return donors, None
        truth, models = donors.rows[trial], candidates(columns)
        noisy = truth + rng.normal(size=truth.shape) * self._units.noise / self._scale
        queries = donors.search(noisy, hidden[trial], max(model.size for model in models), trial)
        return donors, choose_fit(donors, queries, truth, models)
