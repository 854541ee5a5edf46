"""Converts a fitted model, with any pipeline or search around it, into scikit-learn's own classes."""

import copy
import warnings
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelEncoder, MaxAbsScaler, MinMaxScaler

from fastsvm._backends.function_rows import take_rows
from fastsvm._estimators.table import TableEncoder
from fastsvm._native.arrays import Array, arange, to_dense
from fastsvm._native.caller import depth_of_caller
from fastsvm.io._assembly import class_name, plain_estimator
from fastsvm.io._scaling import RangeScaler
from fastsvm.io._sklearn_svm import converted, is_calibrated, probes, scores_by_class, with_inputs


def to_sklearn(model: Any) -> Any:
    """The equivalent in scikit-learn's classes, for tools such as skl2onnx. It needs no fastsvm to run.

    A kernel model's scores are compared with the result's before it is returned.

    Parameters
    ----------
    model : fitted estimator, or a pipeline or a search around one
        Of a search, the best estimator is converted.

    Returns
    -------
    estimator
        A pipeline gives a pipeline. A model becomes the class of the same name in `sklearn.svm` or, if it has a kernel
        and is one-vs-rest on three or more classes, a `OneVsRestClassifier`. One with many outputs becomes a
        `MultiOutputClassifier` or a `MultiOutputRegressor`. A `QuantileSVR` becomes an `SVR` or, for a sequence
        of quantiles, a `TransformedTargetRegressor` that sorts the predictions of a `MultiOutputRegressor`.

        Those classes cannot predict the most probable class, and skl2onnx ignores their `break_ties`. So a classifier
        with ``probability=True``, or with pairs and ``break_ties=True``, becomes a `StackingClassifier`, a
        `VotingClassifier` or a `LogisticRegression` that predicts as it does.
    """
    if isinstance(model, Pipeline):
        steps = [(key, _converted_step(step)) for key, step in model.steps[:-1]]
        if isinstance(last := to_sklearn(model[-1]), svm.LinearSVC):  # skl2onnx 1.20 fails on it in a pipeline
            last = _with_weights(SGDClassifier(loss="hinge"), last, last.coef_, last.intercept_)
        return Pipeline([*steps, (model.steps[-1][0], last)])
    if hasattr(model, "best_estimator_"):
        return to_sklearn(model.best_estimator_)
    estimator = plain_estimator(model)
    is_linear = class_name(estimator).startswith("Linear")  # which refuses what cannot be exported
    if np.ndim(getattr(estimator, "quantile", 0)):
        return _sorted(_by_output(estimator))
    if estimator._model.has_many_outputs:
        return _by_output(estimator)
    classes = estimator._model.classes
    if is_calibrated(estimator) and classes.libsvm_order is None:  # an imported model predicts by votes even so
        return _coupled(estimator) if classes.pairwise else _logistic(estimator)
    if classes is not None and classes.pairwise:
        return _voting(estimator)
    return _linear(estimator) if is_linear else converted(estimator)


def _converted_step(step: Any) -> Any:
    if isinstance(step, Pipeline):
        return Pipeline([(name, _converted_step(each)) for name, each in step.steps])
    if isinstance(step, TableEncoder):
        raise ValueError(
            'scikit-learn has no equivalent of TableEncoder, which preprocessor="auto" is. Keep the model with skops, '
            "or prepare the table with scikit-learn's own transformers."
        )
    if not isinstance(step, RangeScaler):
        return copy.deepcopy(step)
    scale, shift = (np.array(to_dense(part)).ravel() for part in (step.scale_, step.shift_))
    if shift.any():
        result = MinMaxScaler((-1, 1))
        result.scale_, result.min_ = scale, -shift
    else:  # which keeps sparse rows sparse
        result = MaxAbsScaler()
        result.scale_ = result.max_abs_ = np.divide(1, scale, out=np.full(len(scale), np.inf), where=scale != 0)
    return with_inputs(result, step)


def _voting(estimator: Any) -> Any:
    """Pairs that vote. skl2onnx ignores `break_ties`, so the best class score is then taken in a second step."""
    result = converted(estimator)
    if estimator.break_ties:
        if is_calibrated(estimator):
            raise ValueError("An imported model cannot keep both probability=True and break_ties=True. Turn one off.")
        count = len(estimator.classes_)
        return _stacked(estimator, result, SGDClassifier(loss="hinge"), np.eye(count), np.zeros(count))
    if (order := estimator._classes().libsvm_order) is not None and (np.diff(order) < 0).any():
        warnings.warn(
            "scikit-learn gives a tied vote to the least label, where LIBSVM gives it to the first in its file. After "
            "set_params(break_ties=True), neither model has ties.",
            stacklevel=depth_of_caller(),
        )
    return result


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
    return _stacked(estimator, scores_by_class(estimator), LogisticRegression(), slopes, offsets)


def _stacked(estimator: Any, member: Any, final: Any, coef: Array, intercepts: Array) -> StackingClassifier:
    """The linear classifier `final`, with these weights, on the scores of `member`."""
    result = StackingClassifier([("svm", member)], final, cv="prefit", stack_method="decision_function")
    # Fitting sets up the rest of its state. The coefficients that this finds are then replaced.
    rows = probes(estimator)
    some = arange(4 * len(estimator.classes_))
    with warnings.catch_warnings(action="ignore"):
        result.fit(take_rows(rows, some % rows.shape[0]), estimator.classes_[some // 4])
    result.final_estimator_.coef_, result.final_estimator_.intercept_ = coef, intercepts
    return with_inputs(result, member)


def _linear(estimator: Any) -> Any:
    """scikit-learn's linear estimator of the same name, which predicts from its public attributes alone."""
    result = getattr(svm, class_name(estimator))()
    ours = estimator.get_params(deep=False)
    is_ours_alone = {"intercept_scaling": np.isinf(ours["intercept_scaling"]), "max_iter": ours["max_iter"] < 0}
    result.set_params(**{key: copy.deepcopy(ours[key]) for key in result.get_params() if not is_ours_alone.get(key)})
    result.n_iter_ = copy.copy(estimator.n_iter_)
    return _with_weights(result, estimator, estimator.coef_, estimator.intercept_)


def _with_weights(result: Any, estimator: Any, coef: Array, intercepts: Array) -> Any:
    """Make a linear model of scikit-learn's score the estimator's features and classes with these weights."""
    result.coef_, result.intercept_ = coef.copy(), intercepts.copy()
    if is_classifier(result):
        result.classes_ = estimator.classes_.copy()
    return with_inputs(result, estimator)


def _by_output(estimator: Any) -> Any:
    members = [to_sklearn(_one_output(estimator, number)) for number in range(len(estimator.intercept_))]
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
