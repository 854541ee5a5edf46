"""Support vector regression."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags

from fastsvm import _checks
from fastsvm._estimators.inputs import has_many_columns, on_host, output_targets, regression_targets
from fastsvm._estimators.kernel import EXACT, KernelSVM
from fastsvm._estimators.parameters import public_estimator
from fastsvm._estimators.usefulness import warn_of_flat_regression
from fastsvm._native.arrays import Array, Vector
from fastsvm._solver.qp.formulations import EpsilonRegression, Formulation, NuRegression, QuantileRegression
from fastsvm._training.problems import Output
from fastsvm._training.reduction import Reduction, Targets


def _for_each_column(name: str, value: Any, **limits: Any) -> Any:
    """A number, or the tuple that `Output.formulation` picks from."""
    if np.ndim(value) == 1:
        return tuple(_checks.number(name, each, **limits) for each in value)
    return _checks.number(name, value, **limits)


class KernelRegressor(RegressorMixin, KernelSVM):
    def predict(self, X: Any) -> Array:
        """The predicted target of each row."""
        has_many = self._fitted().has_many_outputs
        return self._map_scores(X, np.ascontiguousarray if has_many else lambda scores: scores[:, 0])

    _targets = regression_targets
    _warn_if_useless = warn_of_flat_regression


@public_estimator(EXACT)
class SVR(KernelRegressor):
    """Epsilon-support vector regression.

    If y is a matrix, each column gets the model that it would have alone. They share their kernel values and their
    support vectors, and `predict` returns a matrix.

    Parameters
    ----------
    C : float or sequence, default=1.0
        The penalty on errors beyond `epsilon`. A sequence has a value for each column of y.
    epsilon : float or sequence, default=0.1
        Errors up to this size cost nothing. A sequence has a value for each column of y.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsvm import SVR
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> SVR(C=10, epsilon=0.01).fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(1)
    array([1.])
    """

    C: Any = 1.0
    epsilon: Any = 0.1
    device: str = "cpu"
    warm_start: bool = False

    def _formulation(self) -> Formulation:
        C = _for_each_column("C", self.C, above=0, infinite=True)
        return EpsilonRegression(C, _for_each_column("epsilon", self.epsilon, least=0))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Any, count: int) -> Targets:
        targets = output_targets(y, count, are_indicators=False) if has_many_columns(y) else super()._targets(y, count)
        for name, value in (("C", self.C), ("epsilon", self.epsilon)):
            if np.ndim(value) and (targets.outputs is None or len(value) != targets.outputs.shape[1]):
                raise ValueError(f"{name} has {len(value)} values, so y must be a matrix with a column for each.")
        return targets


@public_estimator(EXACT)
class NuSVR(KernelRegressor):
    """Nu-support vector regression, which finds its own epsilon.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this fraction of the rows lie outside the tube, and at least this fraction are support vectors.
    C : float, default=1.0
        The penalty on errors. It must be finite.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsvm import NuSVR
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> NuSVR(C=10).fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(1)
    array([1.])
    """

    C: float = 1.0
    nu: float = 0.5
    device: str = "cpu"
    warm_start: bool = False

    def _formulation(self) -> Formulation:
        return NuRegression(_checks.number("C", self.C, above=0), _checks.number("nu", self.nu, above=0, most=1))


@public_estimator(EXACT)
class QuantileSVR(KernelRegressor):
    """Support vector regression of a quantile of y, by the pinball loss. Two quantiles make a prediction interval.

    Nearly every row is a support vector, because this loss has no tube in which errors cost nothing.

    Parameters
    ----------
    quantile : float in (0, 1) or sequence, default=0.5
        The share of the targets that should lie below the prediction. For a rising sequence, `predict` has a column
        for each, and they share their kernel values.
    C : float, default=1.0
        The penalty on errors, in the units of y. It must be finite.

    Examples
    --------
    >>> import numpy as np
    >>> from fastsvm import QuantileSVR
    >>> X, noise = np.random.default_rng(0).uniform(0, 1, (2, 2000, 1))
    >>> QuantileSVR(quantile=[0.1, 0.9]).fit(X, (X + noise).ravel()).predict([[0.5]]).round(1)
    array([[0.6, 1.4]])
    """

    quantile: Any = 0.5
    C: float = 1.0
    device: str = "cpu"
    warm_start: bool = False

    def predict(self, X: Any) -> Array:
        """The quantile of each row, or a column for each quantile. Where their curves cross, they are sorted."""
        if np.size(self.quantile) != len(self._fitted().intercepts):
            raise ValueError("quantile has changed in length since the fit. Fit again.")
        return self._map_scores(X, partial(np.sort, axis=1)) if np.ndim(self.quantile) else super().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the best constant's pinball loss that the model removes, on average over the quantiles."""
        y, predicted = on_host(y), on_host(self.predict(X))
        columns = zip(np.ravel(self.quantile), predicted.reshape(len(predicted), -1).T, strict=True)
        return float(np.mean([d2_pinball_score(y, own, sample_weight=sample_weight, alpha=q) for q, own in columns]))

    def _formulation(self) -> Formulation:
        quantile = _for_each_column("quantile", self.quantile)
        if not np.size(quantile) or (np.diff(np.hstack([0, quantile, 1])) <= 0).any():
            raise ValueError(f"quantile must be between 0 and 1, or a rising sequence of such; got {self.quantile!r}.")
        outwards = np.sign(np.subtract(quantile, 0.5))
        if outwards.size > 1:
            outwards[[0, -1]] = -1, 1
        C = _checks.number("C", self.C, above=0)
        return QuantileRegression(C, quantile, _for_each_column("quantile", outwards))

    def _reduction(self, targets: Targets, weights: Vector) -> Reduction:
        return Reduction(list(map(Output, range(np.size(self.quantile)))), targets, weights, weights)
