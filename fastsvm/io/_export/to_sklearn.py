"""Finds every object of ours in a fitted model, however deeply it is wrapped, and puts scikit-learn's in its place.

One estimator of ours may become a wrapper around several of scikit-learn's SVMs, which `sklearn_svm` makes.
"""

import copy
import io
import pickle
import warnings
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, LabelEncoder, MaxAbsScaler, MinMaxScaler
from sklearn.utils.validation import check_is_fitted

from fastsvm import _checks
from fastsvm._backends.function_rows import take_rows
from fastsvm._estimators.base import BaseSVM
from fastsvm._estimators.search import SVCCV, SVRCV
from fastsvm._estimators.table import TableEncoder
from fastsvm._model.pairs import TIE_MARGIN
from fastsvm._native.arrays import Array, arange, to_dense
from fastsvm._native.caller import warn
from fastsvm.io._assembly import class_name, is_calibrated, plain_estimator
from fastsvm.io._export.sklearn_svm import converted, kernel_parameters, probes, scores_by_class, with_inputs
from fastsvm.io._scaling import RangeScaler
from fastsvm.kernels import _Kernel

_Function = Callable[..., Any]

# For these values of parameters, scikit-learn keeps its own defaults.
_OURS_ALONE = {"intercept_scaling": np.inf, "cache_size": "auto", "epsilon": None, "max_iter": -1, "probability": False}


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
    return _equivalent(plain_estimator(model)) if isinstance(model, BaseSVM) else model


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
        return _equivalent_member(estimator) if "_model" in vars(estimator) else _equivalent_template(estimator)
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


def _equivalent(estimator: Any) -> Any:
    """What predicts as this fitted estimator does."""
    is_linear = class_name(estimator).startswith("Linear")  # which refuses what cannot be exported
    if np.ndim(getattr(estimator, "quantile", 0)):
        return _sorted(_by_output(estimator))
    if estimator._model.has_many_outputs:
        return _by_output(estimator)
    classes = estimator._model.classes
    if is_calibrated(estimator) and classes.libsvm_order is None:  # an imported model predicts by votes even so
        return _coupled(estimator) if classes.pairwise else _logistic(estimator)
    result = _linear(estimator) if is_linear else converted(estimator)
    order = classes.libsvm_order if classes and classes.pairwise and not estimator.break_ties else None
    if order is not None and (np.diff(order) < 0).any():
        warn(
            "scikit-learn gives a tied vote to the least label, where LIBSVM gives it to the first in its file. After "
            "set_params(break_ties=True), neither model has ties."
        )
    return result


def _equivalent_member(estimator: Any) -> Any:
    """For an estimator inside a wrapper, which may call any of its methods, or read its `coef_`.

    No class of scikit-learn's has both our scores and our probabilities, so the result borrows some of its methods.
    A wrapper fits only clones of its members, and a clone has none of those.
    """
    result = _equivalent(estimator)
    if is_calibrated(estimator):
        probable, result = result, _equivalent(copy.copy(estimator).set_params(probability=False))
        result.predict, result.predict_proba = probable.predict, probable.predict_proba
        _replace_method(result, "predict_log_proba", _chained(probable.predict_proba, np.log))
    if getattr(estimator, "_raises_tied_winner", False):
        scores = make_pipeline(copy.copy(result)).decision_function  # skops cannot load a method of an SVC's own
        _replace_method(result, "decision_function", _with_winner_raised(scores, len(result.classes_)))
    if hasattr(estimator, "coef_") and not hasattr(result, "coef_"):
        result.coef_ = estimator.coef_
    return result


def _replace_method(estimator: Any, name: str, function: _Function) -> None:
    """Wrappers tell from a method's `__name__` what it returns. That of a `partial` can be set, and is pickled."""
    method = partial(function)
    vars(method)["__name__"] = name
    setattr(estimator, name, method)


def _with_winner_raised(scores: _Function, n_classes: int) -> _Function:
    """`pairs.class_scores` with `first_wins_ties`, from scikit-learn's `scores`, which round to the votes."""
    infinite_at = partial(np.take, np.where(np.eye(n_classes), np.inf, -np.inf), axis=0)
    winner = _chained(np.rint, partial(np.argmax, axis=1), infinite_at)
    above_all = _chained(partial(np.max, axis=1, keepdims=True), partial(np.add, np.full(n_classes, TIE_MARGIN)))
    return _chained(scores, _combined(np.max, np.asarray, _combined(np.min, winner, above_all)))


def _chained(*functions: _Function) -> _Function:
    """One after another. A function of our own would make the pickle need fastsvm."""
    return make_pipeline(*map(FunctionTransformer, functions)).set_output(transform="default").transform


def _combined(reduction: _Function, *functions: _Function) -> _Function:
    """The `reduction`, entry by entry, of what each function makes of the same matrix."""
    side_by_side = make_union(*map(FunctionTransformer, functions)).set_output(transform="default").transform
    return _chained(side_by_side, partial(np.hsplit, indices_or_sections=len(functions)), partial(reduction, axis=0))


def _equivalent_template(estimator: Any) -> Any:
    """For an unfitted estimator, which a wrapper keeps only to clone: the nearest class, with the shared parameters."""
    nearest = "SVC" if is_classifier(estimator) else "SVR"
    names = (kind.__name__ for kind in type(estimator).__mro__ if kind.__module__ == "fastsvm")
    result = getattr(svm, next(names), getattr(svm, nearest))()
    given = estimator.get_params(deep=False)
    if isinstance(kernel := given.get("kernel"), _Kernel):
        given |= kernel_parameters(kernel._spec())
    elif kernel in ("laplacian", "chi2", "tanimoto"):
        gamma = 1.0 if isinstance(given["gamma"], str) else given["gamma"]
        given |= kernel_parameters(_checks.kernel_spec(kernel, gamma))
    shared = {key: given[key] for key in result.get_params() if key in given and not np.ndim(given[key])}
    return result.set_params(**{key: value for key, value in shared.items() if (key, value) not in _OURS_ALONE.items()})


def _coupled(estimator: Any) -> VotingClassifier:
    """A soft vote of one classifier, which is how to make that predict its most probable class."""
    member = converted(estimator)
    result = VotingClassifier([("svm", member)], voting="soft", flatten_transform=False)
    result.estimators_ = [member]
    result.le_ = LabelEncoder().fit(member.classes_)
    result.classes_ = member.classes_
    return result


def _logistic(estimator: Any) -> Any:
    """A softmax or a sigmoid is a logistic regression on the scores. For a linear model it is one on the features."""
    classes = estimator._classes()
    if len(classes.labels) == 2:  # the sigmoid is that of the first class, and of the negated score
        slopes, offsets = -classes.A[None], classes.B.copy()
    else:
        slopes, offsets = -(np.diag(classes.A) if classes.A.ndim == 1 else classes.A.T), -classes.B
    if class_name(estimator) == "LinearSVC":
        return _with_weights(
            LogisticRegression(), estimator, slopes @ estimator.coef_, offsets + slopes @ estimator.intercept_
        )
    slopes = slopes * [-1, 1] if len(classes.labels) == 2 else slopes
    member = scores_by_class(estimator)
    result = StackingClassifier([("svm", member)], LogisticRegression(), cv="prefit", stack_method="decision_function")
    # Fitting sets up the rest of its state. The coefficients that this finds are then replaced.
    rows = probes(estimator)
    some = arange(4 * len(estimator.classes_))
    with warnings.catch_warnings(action="ignore"):
        result.fit(take_rows(rows, some % rows.shape[0]), estimator.classes_[some // 4])
    result.final_estimator_.coef_, result.final_estimator_.intercept_ = slopes, offsets
    return with_inputs(result, member)


def _linear(estimator: Any) -> Any:
    """scikit-learn's linear estimator of the same name, which predicts from its public attributes alone."""
    result = _equivalent_template(estimator)
    result.n_iter_ = copy.copy(estimator.n_iter_)
    return _with_weights(result, estimator, estimator.coef_, estimator.intercept_)


def _with_weights(result: Any, estimator: Any, coef: Array, intercepts: Array) -> Any:
    """Make a linear model of scikit-learn's score the estimator's features and classes with these weights."""
    result.coef_, result.intercept_ = coef.copy(), intercepts.copy()
    if is_classifier(result):
        result.classes_ = estimator.classes_.copy()
    return with_inputs(result, estimator)


def _by_output(estimator: Any) -> Any:
    members = [_equivalent(_one_output(estimator, number)) for number in range(len(estimator.intercept_))]
    result = (MultiOutputClassifier if is_classifier(estimator) else MultiOutputRegressor)(clone(members[0]))
    result.estimators_ = members
    if is_classifier(estimator):
        result.classes_ = [member.classes_ for member in members]
    return with_inputs(result, members[0])


def _sorted(members: MultiOutputRegressor) -> TransformedTargetRegressor:
    """Quantiles that cannot cross. Fitting sets up the rest of its state, and what it fits is then replaced."""
    result = TransformedTargetRegressor(DummyRegressor(), func=np.asarray, inverse_func=np.sort, check_inverse=False)
    result.fit(np.zeros((1, 1)), np.zeros((1, len(members.estimators_))))
    result.regressor, result.regressor_ = clone(members), members
    return result


def _one_output(estimator: Any, number: int) -> Any:
    """The estimator that one column of y would have given alone."""
    coef = to_dense(estimator.dual_coef_[[number]])
    sides = [np.flatnonzero(coef < 0), np.flatnonzero(coef > 0)]
    chosen = np.concatenate(sides)
    own = vars(estimator) | {"support_": estimator.support_[chosen], "dual_coef_": coef[:, chosen]}
    own["n_iter_"] = np.ravel(estimator.n_iter_)
    own |= {key: own[key][number : number + 1] for key in ("intercept_", "n_iter_", "probA_", "probB_") if key in own}
    if not estimator._is_precomputed():
        own["support_vectors_"] = take_rows(estimator.support_vectors_, chosen)
    if is_classifier(estimator):
        own |= {"classes_": arange(2), "class_weight_": estimator.class_weight_[number]}
        own["n_support_"] = np.array([len(side) for side in sides], np.int32)
    else:
        own |= {"n_support_": np.array([len(chosen)], np.int32), "n_iter_": int(own["n_iter_"][0])}
    single = copy.copy(estimator)
    for name in {"C", "epsilon", "quantile"} & vars(single).keys():
        setattr(single, name, np.broadcast_to(getattr(single, name), len(estimator.intercept_))[number].item())
    single._adopt(single._from_plain(own, estimator._plain_details()))
    return single
