"""Scores rows with a fitted model, wherever they live."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastsvm import _checks
from fastsvm._engines import card
from fastsvm._engines.card_predictor import CardPredictor
from fastsvm._engines.cluster_predict import map_lazily
from fastsvm._engines.formula import LINEAR, AnyKernel, Formula
from fastsvm._engines.predictors import Expansion, LinearPredictor, Predictor, make_predictor
from fastsvm._estimators import inputs
from fastsvm._native.arrays import Array, Data, Vector
from fastsvm._native.threads import Team

_GREATEST_SCORE_ERROR = 5e-4


class PredictorSlot:
    """Holds what is derived for predicting. It is filled on first use, and is pickled and copied empty."""

    predictor: Predictor | None = None
    card_predictor: Predictor | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PredictorSlot, ()


class FittedModel(BaseEstimator):
    """A fitted model is its public attributes with `_kernel`, `_tolerance` and a fresh `_slot`."""

    tol: float
    precision: str
    n_jobs: int | None
    device: str
    support_: Array
    support_vectors_: Data
    dual_coef_: Data
    intercept_: Vector
    _kernel: AnyKernel
    _tolerance: float
    _slot: PredictorSlot
    _sums_to_zero = True

    def _check_machine(self) -> None:
        _checks.option("device", self.device, ["cpu", "cuda"])
        whole = isinstance(self.n_jobs, Integral) and not isinstance(self.n_jobs, bool)
        if not (self.n_jobs is None or (whole and self.n_jobs != 0)):
            raise ValueError(f"n_jobs must be a nonzero integer, or None for all cores; got {self.n_jobs!r}.")

    def _coefficients(self) -> sp.csr_array:
        """(binary problems, support vectors)."""
        return sp.csr_array(self.dual_coef_)

    def _require_fit(self) -> None:
        if not hasattr(self, "dual_coef_"):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def _expansion(self) -> Expansion:
        vectors = self.support_ if self._kernel == "precomputed" else self.support_vectors_
        return Expansion(self._kernel, vectors, self._coefficients(), self._sums_to_zero, self._allowed_error())

    def _allowed_error(self) -> float:
        if self.precision == "float64":
            return 0.0
        return min(self._tolerance / 2, _GREATEST_SCORE_ERROR * self._tolerance / self.tol)

    def _predictor(self) -> Predictor:
        predictor = self._slot.predictor
        if predictor is None or predictor.expansion.allowed_error != self._allowed_error():
            predictor = self._slot.predictor = make_predictor(self._expansion())
        return predictor

    def _apply(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """`finish` applied to the (rows, binary problems) scores of X."""
        self._require_fit()
        self._check_machine()
        X = inputs.checked_rows(self, X, callable(self._kernel), reset=False)
        if inputs.is_dask(X):
            return map_lazily(partial(self._apply_to_piece, finish), X, finish(self.intercept_[None]))
        with Team(self.n_jobs) as team:
            predictor = self._card_predictor(X) or self._predictor()
            if inputs.is_cupy(X) and not isinstance(predictor, CardPredictor):
                X = _checks.matrix(X.get())
            return predictor.map(X, lambda sums: finish(sums + self.intercept_), team)

    def _apply_to_piece(self, finish: Callable[[Array], Array], X: Data) -> Array:
        with Team(self.n_jobs) as team:
            return self._predictor().map(_checks.matrix(X), lambda sums: finish(sums + self.intercept_), team)

    def _card_predictor(self, X: Data) -> Predictor | None:
        """A model fitted on a card must predict where there is none, so here alone the CPU stands in."""
        if not (self.device == "cuda" or inputs.is_cupy(X)) or not CardPredictor.suits(
            self._kernel, self.support_vectors_
        ):
            return None
        if self._slot.card_predictor is None and card.is_present():
            self._slot.card_predictor = CardPredictor(self._expansion(), card.open_card())
        return self._slot.card_predictor

    @property
    def coef_(self) -> Data:
        """The weight of each feature in each binary problem. Only a linear kernel has them."""
        self._require_fit()
        if not (isinstance(self._kernel, Formula) and self._kernel.kind == LINEAR):
            raise AttributeError("coef_ is only available when using a linear kernel")
        predictor = self._predictor()
        if not isinstance(predictor, LinearPredictor):
            return self._coefficients() @ self.support_vectors_
        return predictor.weights()
