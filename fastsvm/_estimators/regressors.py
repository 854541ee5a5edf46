"""Support vector regression."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from fastsvm import _checks
from fastsvm._estimators.base import BaseSVM, Targets, keep_parameters
from fastsvm._estimators.docstrings import documented
from fastsvm._estimators.inputs import target_column
from fastsvm._native.arrays import Array
from fastsvm._solver.formulations import EpsilonRegression, Formulation, NuRegression


class _Regressor(RegressorMixin, BaseSVM):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows of X. A weight of 2 is the same as a row twice, and of 0 as no row."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """The predicted target of each row."""
        return self._apply(X, lambda scores: scores[:, 0])

    def _targets(self, y: Any, count: int) -> Targets:
        values = check_array(target_column(self, y, count), ensure_2d=False, dtype=np.float64, input_name="y")
        if np.abs(values).max() > 1e140:
            raise ValueError("y is so large that the objective overflows float64. Scale it down.")
        return Targets(values)


@documented(classifier=False)
class SVR(_Regressor):
    """Epsilon support vector regression.

    Parameters
    ----------
    C : float, default=1.0
        The penalty on errors beyond `epsilon`.
    epsilon : float, default=0.1
        Errors up to this size cost nothing.
    {parameters}

    Attributes
    ----------
    {attributes}
    """

    C: float
    epsilon: float

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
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

    def _formulation(self) -> Formulation:
        C = _checks.number("C", self.C, above=0, infinite=True)
        return EpsilonRegression(C, _checks.number("epsilon", self.epsilon, least=0))


@documented(classifier=False)
class NuSVR(_Regressor):
    """Nu support vector regression, which finds its own epsilon.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this fraction of the rows lie outside the tube, and at least this fraction are support vectors.
    C : float, default=1.0
        The penalty on errors. It must be finite.
    {parameters}

    Attributes
    ----------
    {attributes}
    """

    C: float
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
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

    def _formulation(self) -> Formulation:
        return NuRegression(_checks.number("C", self.C, above=0), _checks.number("nu", self.nu, above=0, most=1))
