"""Novelty and outlier detection."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from fastsvm import _checks
from fastsvm._estimators.base import BaseSVM, Targets, keep_parameters
from fastsvm._estimators.docstrings import documented
from fastsvm._native.arrays import Array
from fastsvm._solver.formulations import Formulation, OneClass


@documented(classifier=False)
class OneClassSVM(OutlierMixin, BaseSVM):
    """A boundary around most of the data. A row on it, to within the tolerance, is an inlier.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this fraction of the rows are outliers, and at least this fraction are support vectors.
    {parameters}

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        ``decision_function = score_samples - offset_``.
    {attributes}
    """

    nu: float
    _sums_to_zero = False

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float | str = "auto",
        verbose: bool = False,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        precision: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        keep_parameters(self, locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of X; y is ignored. A weight of 2 is the same as a row twice, and of 0 as no row."""
        return self._fit(X, None, sample_weight)

    def decision_function(self, X: Any) -> Array:
        """The signed score of each row, which is negative for an outlier."""
        return self._apply(X, lambda scores: scores[:, 0])

    def score_samples(self, X: Any) -> Array:
        """The score of each row before the offset is taken off."""
        return self._apply(X, lambda scores: scores[:, 0] + self.offset_)

    def predict(self, X: Any) -> Array:
        """+1 for an inlier and -1 for an outlier."""
        return self._apply(X, lambda scores: np.where(scores[:, 0] >= 0, 1, -1))

    @property
    def offset_(self) -> Array:
        return -self.intercept_

    def _formulation(self) -> Formulation:
        return OneClass(_checks.number("nu", self.nu, above=0, most=1))

    def _targets(self, y: Any, count: int) -> Targets:
        return Targets(np.ones(count))
