"""Smoothing, and projection onto a repair, as a scikit-learn transformer."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .api import repair, smooth
from .api.imputing import impute
from .engine.tables.chunks import Screen
from .engine.tables.projecting import TableModel
from .engine.tasks.runner import Runner
from .io.common.reader import row_ranges
from .io.inputs.sources import open_source
from .results.result import Result

_FEWEST_ROWS = 32  # distinct ones: fewer are too few for some fits, and evidence for none
# With only these `options`, and no holes or `n_points`, nothing asks for a new sample, and `fit` smooths.
_SMOOTHING = {"chunk_size", "neighbors", "keep_outliers", "scratch", "storage_options", "progress"}


class _Fitted:
    """What was learned from some rows. Their repair is made only when it is needed."""

    def __init__(self, given: Any, holes: Any, n_points: int | None, rng: Any, options: dict[str, Any]) -> None:
        keys = _keys(given)
        self._keys, self._first = np.unique(keys, return_index=True)
        has_gaps = np.isnan(given.data if hasattr(given, "tocsr") else given).any()
        self._rows = impute(given, rng) if has_gaps else given.copy()
        self._repairing = holes, n_points, rng
        self._options, self._few = options, len(self._keys) < _FEWEST_ROWS
        self.smoothed: Result | None = None
        asked = n_points is not None or not isinstance(holes, list | tuple) or len(holes)
        if asked or options.keys() - _SMOOTHING - {"dimension", "noise"}:
            self.repaired  # noqa: B018  (now, so that `fit` raises its errors)
        elif not self._few:
            self.smoothed = smooth(self._rows, rng, **options)

    @cached_property
    def repaired(self) -> Result:
        return repair(self._rows, *self._repairing, **self._options)

    @cached_property
    def _table(self) -> TableModel | None:
        result = self.smoothed
        return TableModel(result.points, result.model, result.estimates) if result and "noise" in result.model else None

    def transform(self, rows: Any) -> np.ndarray:
        """A row that was fitted gets what `smooth` gave it."""
        if self.smoothed is None:
            return self.project(rows)[0]
        keys = _keys(rows)
        places = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        moved = self.smoothed.points.take(self._first[places], axis=0).astype(rows.dtype, copy=False)
        if len(new := np.flatnonzero(self._keys[places] != keys)):
            moved[new] = self.project(rows[new])[0]
        return moved

    def project(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each row as a new one: its place, and its distance from what was learned."""
        if self._table is not None:
            tables, lengths = zip(*self._table.project(Runner(), open_source(rows)), strict=True)
            return np.concatenate([table.points for table in tables]), np.concatenate(lengths)
        if self._few:  # they are no evidence, so rows stay
            dense = np.concatenate(list(_dense_blocks(rows)))
            return np.where(np.isnan(dense), np.ravel(self._rows.mean(0)), dense).astype(rows.dtype), np.zeros(
                len(dense)
            )
        feet, distances = self.repaired.project(rows, return_distance=True)
        return feet, distances


class ManifoldProjector(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Denoise rows, and impute their NaNs, by what was learned from others.

    `fit_transform` gives the rows of `smooth`. New rows are denoised by those or, in two or three columns, projected
    onto their repair. With `holes`, `n_points` or an option that only `repair` has, all rows are projected onto it.

    The parameters are those of `repair`: `random_state` is its `rng`, and `options` a dictionary of any others.
    No hole is filled unless `holes` asks, since a row in a real opening is an outlier.
    """

    def __init__(
        self,
        holes: Any = (),
        n_points: int | None = None,
        dimension: int | None = None,
        noise: float | None = None,
        random_state: Any = 0,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.holes = holes
        self.n_points = n_points
        self.dimension = dimension
        self.noise = noise
        self.random_state = random_state
        self.options = options

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the rows of `X`, all of which may have gaps."""
        points = self._checked(X, ensure_min_samples=2, ensure_min_features=2)
        options = {"dimension": self.dimension, "noise": self.noise, **(self.options or {})}
        self._fitted = _Fitted(points, self.holes, self.n_points, self.random_state, options)
        return self

    @property
    def result_(self) -> Result:
        """The repair of the fitted rows."""
        check_is_fitted(self)
        return self._fitted.repaired

    @property
    def smoothed_(self) -> Result | None:
        """What `smooth` gave for the fitted rows, with its summary; None if they are projected onto a repair."""
        check_is_fitted(self)
        return self._fitted.smoothed

    def transform(self, X: Any) -> np.ndarray:
        """Each row, denoised and without gaps."""
        check_is_fitted(self)
        return self._fitted.transform(self._checked(X, reset=False))

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus each row's distance from the manifold: the lower, the more of an outlier."""
        check_is_fitted(self)
        return -self._fitted.project(self._checked(X, reset=False))[1]

    def _checked(self, X: Any, **rules: Any) -> Any:
        types = [np.float64, np.float32]
        return validate_data(self, X, accept_sparse="csr", dtype=types, ensure_all_finite="allow-nan", **rules)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _dense_blocks(rows: Any) -> Iterator[np.ndarray]:
    for start, stop in row_ranges(*rows.shape):
        yield rows[start:stop].toarray() if hasattr(rows, "toarray") else rows[start:stop]


def _keys(rows: Any) -> np.ndarray:
    return np.concatenate([Screen(0, gaps=True).used(block.astype(float))[1] for block in _dense_blocks(rows)])
