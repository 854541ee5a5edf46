"""Finds every object of ours in a fitted model, however deeply it is wrapped, and puts scikit-learn's in its place."""

import copy
import io
import pickle
from types import FunctionType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler
from sklearn.utils.validation import check_is_fitted

from fastsvm._estimators.base import BaseSVM
from fastsvm._estimators.search import SVCCV, SVRCV
from fastsvm._estimators.table import TableEncoder
from fastsvm._native.arrays import to_dense
from fastsvm.io._assembly import plain_estimator
from fastsvm.io._export.sklearn_model import equivalent, equivalent_member, equivalent_template
from fastsvm.io._export.sklearn_svm import with_inputs
from fastsvm.io._scaling import RangeScaler


def to_sklearn(model: Any) -> Any:
    """A copy of a fitted model in scikit-learn's classes alone, for someone who has no fastsvm.

    Our estimators are converted wherever they are: at the end of a pipeline, in an earlier step such as `RFE`, or
    inside a wrapper for calibration, bagging, voting or one-vs-rest. If anything of ours has no equivalent, it is
    refused by name. The scores of each kernel model are compared with those of its equivalent.

    Parameters
    ----------
    model : fitted estimator
        A search is replaced by its best estimator.

    Returns
    -------
    estimator
        Most models become the class of the same name in `sklearn.svm`. One-vs-rest on three or more classes becomes a
        `OneVsRestClassifier`, and many outputs become a `MultiOutputClassifier` or a `MultiOutputRegressor`.
        A `QuantileSVR` becomes an `SVR` or, for a sequence of quantiles, a `TransformedTargetRegressor` that sorts.

        Those classes cannot predict the most probable class. So a classifier with ``probability=True`` becomes a
        `StackingClassifier`, a `VotingClassifier` or a `LogisticRegression` that predicts as it does.
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"Expected a fitted estimator; got {type(model).__module__}.{type(model).__name__}.")
    check_is_fitted(model)
    return without_fastsvm(_outermost(model))


def _outermost(model: Any) -> Any:
    """Convert a model that has only pipelines and searches around it. Such a one can also be fitted again."""
    if hasattr(model, "refit") and hasattr(model, "cv_results_"):
        return _outermost(model.best_estimator_ if hasattr(model, "best_estimator_") else plain_estimator(model))
    if isinstance(model, Pipeline):
        model = copy.copy(model)
        model.steps = [(name, _outermost(step)) for name, step in model.steps]
    return equivalent(plain_estimator(model)) if isinstance(model, BaseSVM) else model


def without_fastsvm(model: Any) -> Any:
    """A deep copy. Pickle makes it, and so it meets every object that the user's own pickle would hold."""
    file = io.BytesIO()
    (writer := _Converter(file)).dump(model)
    file.seek(0)
    return _Reader(file, writer.kept).load()


class _Converter(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)  # later ones keep an array read-only
        self.kept: list[Any] = []

    def persistent_id(self, value: Any) -> int | None:
        """Functions and classes are passed on as they are, so that a lambda is no obstacle."""
        if not isinstance(value, FunctionType | type):
            return None
        _refuse_if_ours(value)
        self.kept.append(value)
        return len(self.kept) - 1

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseEstimator) and (other := _replacement(value)) is not value:
            return copy.deepcopy, (other,)  # which is itself pickled here, and so is searched too
        return NotImplemented


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, kept: list[Any]) -> None:
        super().__init__(file)
        self._kept = kept

    def persistent_load(self, place: int) -> Any:
        return self._kept[place]


def _replacement(estimator: BaseEstimator) -> Any:
    if "best_estimator_" in vars(estimator):
        return estimator.best_estimator_
    if isinstance(estimator, BaseSVM | SVCCV | SVRCV):
        return equivalent_member(estimator) if "_model" in vars(estimator) else equivalent_template(estimator)
    return _scaler(estimator) if isinstance(estimator, RangeScaler) else estimator


def _refuse_if_ours(kind: Any) -> None:
    bases = kind.__mro__ if isinstance(kind, type) else [kind]
    if any(str(base.__module__).partition(".")[0] == "fastsvm" for base in bases):
        name = kind.__name__ + ', which preprocessor="auto" is' * (kind is TableEncoder)
        raise ValueError(
            f"Other libraries have no equivalent of {name}. Keep the model with skops or pickle, or put a class of "
            "scikit-learn's own in that place and fit again."
        )


def _scaler(scaler: RangeScaler) -> Any:
    if not hasattr(scaler, "scale_"):
        return MinMaxScaler((-1, 1))
    scale, shift = (np.array(to_dense(part)).ravel() for part in (scaler.scale_, scaler.shift_))
    if shift.any():
        result = MinMaxScaler((-1, 1))
        result.scale_, result.min_ = scale, -shift
    else:  # which keeps sparse rows sparse
        result = MaxAbsScaler()
        result.scale_ = result.max_abs_ = np.divide(1, scale, out=np.full(len(scale), np.inf), where=scale != 0)
    return with_inputs(result, scaler)
