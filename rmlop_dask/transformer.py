"""The repair as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import KNNImputer
from sklearn.utils.validation import check_is_fitted, validate_data

from .api import repair
from .results.result import Result

_DONORS = 2000  # rows from which NaNs are first guessed: more guess better, and each costs a pass over the data


class ManifoldProjector(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Learn a repaired manifold, then denoise rows and impute their NaNs by moving them onto it.

    The parameters are those of `repair`: `random_state` is its `rng`, and `options` a dictionary of any others.
    No hole is filled unless `holes` asks, since a row in a real opening is an outlier.
    `result_` is the fitted `Result`.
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
        """Repair the cloud whose points are the rows of `X`.

        Its NaNs are guessed from neighbouring rows for a first repair, and imputed from that for the second.
        """
        points = self._checked(X, ensure_min_samples=2, ensure_min_features=2)
        if isinstance(points, np.ndarray) and (missing := np.isnan(points)).any():
            donors = points[:: 1 + len(points) // _DONORS]
            guess = KNNImputer(keep_empty_features=True).set_output(transform="default").fit(donors).transform(points)
            points = np.where(missing, self._repair(guess).project(points), points)
        self.result_ = self._repair(points)
        return self

    def _repair(self, points: Any) -> Result:
        options = {"dimension": self.dimension, "noise": self.noise, **(self.options or {})}
        return repair(points, self.holes, self.n_points, self.random_state, **options)

    def transform(self, X: Any) -> np.ndarray:
        """Each row's nearest place on the manifold."""
        check_is_fitted(self)
        return self.result_.project(self._checked(X, reset=False))

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus each row's distance from the manifold: the lower, the more of an outlier."""
        check_is_fitted(self)
        return -self.result_.project(self._checked(X, reset=False), return_distance=True)[1]

    def _checked(self, X: Any, **rules: Any) -> Any:
        types = [np.float64, np.float32]
        return validate_data(self, X, accept_sparse="csr", dtype=types, ensure_all_finite="allow-nan", **rules)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
