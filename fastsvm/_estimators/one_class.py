"""Novelty and outlier detection."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from fastsvm import _checks
from fastsvm._backends.dataset import Dataset
from fastsvm._estimators.kernel import EXACT, KernelSVM
from fastsvm._estimators.parameters import public_estimator
from fastsvm._estimators.usefulness import warn_of_few_outliers
from fastsvm._native.arrays import Array, frozen
from fastsvm._solver.qp.formulations import Formulation, OneClass
from fastsvm._training.diagnosis import Findings
from fastsvm._training.reduction import Reduction, Targets


@public_estimator(EXACT)
class OneClassSVM(OutlierMixin, KernelSVM):
    """A one-class SVM, which draws a boundary around most of the data. A row on that boundary is an inlier.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this fraction of the rows are outliers, and at least this fraction are support vectors.
    contamination : float in (0, 0.5] or None, default=None
        If it is given, the threshold is moved so that this fraction of the training rows are outliers, or fewer if rows
        tie there. `nu` then only shapes the scores, and one well above this gives outliers little say in the model.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        ``decision_function = score_samples - offset_``.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsvm import OneClassSVM
    >>> X = np.random.default_rng(0).standard_normal((500, 2))
    >>> OneClassSVM(nu=0.1, gamma=0.1).fit(X).predict([[0, 0], [5, 5]])
    array([ 1, -1])
    """

    nu: float = 0.5
    contamination: float | None = None
    device: str = "cpu"
    warm_start: bool = False
    _sums_to_zero = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of X; y is ignored. A weight of 2 is the same as repeating the row, and 0 as dropping it."""
        return super().fit(X, None, sample_weight)

    def decision_function(self, X: Any) -> Array:
        """The signed score of each row, which is negative for an outlier."""
        return self._map_scores(X, lambda scores: scores[:, 0])

    def score_samples(self, X: Any) -> Array:
        """The score of each row before the offset is taken off."""
        return self._map_scores(X, lambda scores: scores[:, 0] + self.offset_)

    def predict(self, X: Any) -> Array:
        """+1 for an inlier and -1 for an outlier."""
        return self._map_scores(X, lambda scores: np.where(scores[:, 0] >= 0, 1, -1))

    @property
    def offset_(self) -> Array:
        return frozen(-self._fitted().intercepts)

    def _formulation(self) -> Formulation:
        share = self.contamination
        share = None if share is None else _checks.number("contamination", share, above=0, most=0.5)
        return OneClass(_checks.number("nu", self.nu, above=0, most=1), share)

    def _targets(self, y: Any, count: int) -> Targets:
        return Targets(np.ones(count))

    def _warn_if_useless(self, dataset: Dataset, reduction: Reduction, findings: Findings) -> None:
        if self.contamination is not None:
            warn_of_few_outliers(self, dataset, reduction, self.contamination)
