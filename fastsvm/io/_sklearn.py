"""A fitted model as a scikit-learn estimator. This is the one place that sets scikit-learn's private attributes."""

import copy
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn import svm
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer

from fastsvm._engines.formula import Formula
from fastsvm._estimators.fitted import PredictorSlot
from fastsvm._native.arrays import Array, Data, Index, Vector, dense, spaced
from fastsvm.io._parts import Parts, plain_model, take_apart

_SHARED_PARAMETERS = ("C", "nu", "epsilon", "tol", "shrinking", "max_iter", "random_state")
_SHARED_UNLESS_ONE_VS_REST = ("class_weight", "decision_function_shape", "break_ties")
_PROBED_ROWS = 64
_SCORE_ERROR = 1e-5  # relative to the greatest score
_PROBABILITY_ERROR = 0.02  # LIBSVM stops coupling at a residual of 0.005 / classes


def to_sklearn(model: Any) -> Any:
    """The equivalent scikit-learn estimator, for tools that know only scikit-learn. It needs no fastsvm to run.

    Its scores are compared with the model's before it is returned. Where it can differ, there is a warning:
    scikit-learn predicts by the scores even when there are probabilities, and has no softmax calibration.

    Parameters
    ----------
    model : fitted estimator
        Of a search, the best estimator is converted.

    Returns
    -------
    estimator
        The class of the same name in `sklearn.svm` or, for one-vs-rest on three or more classes, a
        `OneVsRestClassifier`.
    """
    model = plain_model(model)
    parts, coefficients = take_apart(model), model._coefficients()
    fitted, intercepts = parts.attributes, parts.without_linear_constant(coefficients)
    if len(fitted.get("classes_", ())) > 2 and not parts.pairwise:
        result, calibrated = _one_vs_rest(parts, coefficients, intercepts), False
    else:
        result = _unfitted(parts, _SHARED_PARAMETERS + _SHARED_UNLESS_ONE_VS_REST)
        calibrated = _is_calibrated(parts) and "probability" in result.get_params()
        everyone = np.arange(len(fitted["support_"]))
        _fill(result, parts, everyone, dense(fitted["dual_coef_"]), intercepts, calibrated)
    _compare(model, result, calibrated)
    if "feature_names_in_" in fitted and not callable(getattr(result, "estimator", result).kernel):
        for estimator in (result, *getattr(result, "estimators_", ())):
            estimator.feature_names_in_ = fitted["feature_names_in_"].copy()
    for difference in _differences(parts, calibrated):
        warnings.warn(difference, stacklevel=2)
    return result


def _is_calibrated(parts: Parts) -> bool:
    return bool(parts.parameters.get("probability")) and len(parts.attributes["probA_"]) > 0


def _differences(parts: Parts, calibrated: bool) -> list[str]:
    found, order = [], parts.libsvm_order
    if _is_calibrated(parts) and not calibrated:
        found.append(
            "scikit-learn cannot hold this model's calibration, so it is dropped: the result has no predict_proba, "
            "and predicts by the scores." + (' To keep it, fit with multiclass="ovo".' if not parts.pairwise else "")
        )
    elif calibrated and order is None:
        slopes, offsets = parts.attributes["probA_"], parts.attributes["probB_"]
        if parts.pairwise or offsets[0] != 0 or slopes[0] >= 0:
            found.append(
                "scikit-learn predicts by the scores, where this model predicts its most probable class, so they can "
                "differ near the boundary. For this model's labels, take the argmax of predict_proba."
            )
    if order is not None and parts.pairwise and (np.diff(order) < 0).any() and not parts.parameters["break_ties"]:
        found.append(
            "scikit-learn gives a tied vote to the least label, where LIBSVM gives it to the first in its file."
        )
    return found


def _unfitted(parts: Parts, shared: tuple[str, ...]) -> Any:
    parameters = {name: copy.deepcopy(parts.parameters[name]) for name in shared if name in parts.parameters}
    kernel = parts.kernel
    if not isinstance(kernel, Formula):
        parameters.update(kernel=kernel)
    elif parts.kernel_name == "laplacian":
        parameters.update(kernel=partial(laplacian_kernel, gamma=kernel.gamma))
    else:
        coef0 = 0.0 if parts.kernel_name == "linear" else kernel.coef0
        parameters.update(kernel=parts.kernel_name, gamma=kernel.gamma, coef0=coef0, degree=kernel.degree)
    return getattr(svm, parts.estimator)(**parameters)


def _one_vs_rest(parts: Parts, coefficients: sp.csr_array, intercepts: Vector) -> OneVsRestClassifier:
    """Each class's score is held by an SVR, which is the same sum of kernel values.

    With an SVC there, skl2onnx 1.20 by default takes the score's negative, and so predicts the least likely class.
    """
    classes = parts.attributes["classes_"]
    result = OneVsRestClassifier(_unfitted(parts, _SHARED_PARAMETERS))
    result.classes_, result.estimators_ = classes.copy(), []
    result.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(np.arange(len(classes)))
    result.label_binarizer_.classes_ = result.classes_
    for problem in range(len(classes)):
        row = coefficients[[problem]].toarray()
        chosen, attributes = (
            np.flatnonzero(row),
            parts.attributes | {"n_iter_": int(parts.attributes["n_iter_"][problem])},
        )
        del attributes["classes_"], attributes["class_weight_"]
        scorer = replace(parts, estimator="SVR", attributes=attributes)
        binary = _unfitted(scorer, ())
        _fill(binary, scorer, chosen, row[:, chosen], intercepts[[problem]], calibrated=False)
        binary.decision_function = binary.predict
        result.estimators_.append(binary)
    if "n_features_in_" in parts.attributes:
        result.n_features_in_ = parts.attributes["n_features_in_"]
    return result


def _fill(result: Any, parts: Parts, chosen: Index, coef: Array, intercepts: Vector, calibrated: bool) -> None:
    """Give `result` the state that its `fit` would, with the `chosen` ones of the model's support vectors."""
    fitted, classifier = parts.attributes, "classes_" in parts.attributes
    for name in ("classes_", "class_weight_", "n_features_in_", "n_iter_", "shape_fit_"):
        if name in fitted:
            setattr(result, name, copy.copy(fitted[name]))
    result.fit_status_ = int(fitted["fit_status_"] != 0)
    result.support_, result.support_vectors_ = fitted["support_"][chosen].astype(np.int32), np.empty((0, 0))
    if callable(result.kernel):  # it is called on the "training rows", which need be only the support vectors
        vectors = result._BaseLibSVM__Xfit = _rows(fitted["support_vectors_"], chosen)
        result.support_, result.shape_fit_ = np.arange(len(chosen), dtype=np.int32), vectors.shape
    elif result.kernel == "precomputed":
        result.shape_fit_ = (fitted["n_features_in_"],) * 2
    else:
        result.support_vectors_ = _rows(fitted["support_vectors_"], chosen)
    result._sparse = sp.issparse(result.support_vectors_)
    result._gamma = parts.kernel.gamma if isinstance(parts.kernel, Formula) else 0.0
    result._n_support = np.array(fitted["n_support_"] if classifier else [len(chosen)] * 2, np.int32)

    sign = -1.0 if classifier and not parts.pairwise else 1.0  # inside, two classes score positive for the first
    result.dual_coef_, result.intercept_ = np.array(coef, order="C"), intercepts.copy()
    result._dual_coef_, result._intercept_ = sign * result.dual_coef_, sign * intercepts
    if result._sparse:  # its data is read as a full matrix, so the zeros must be stored
        rows, columns = coef.shape
        layout = np.tile(np.arange(columns), rows), np.arange(rows + 1) * columns
        result._dual_coef_ = sp.csr_matrix((result._dual_coef_.ravel(), *layout), shape=coef.shape)
    result._effective_probability = calibrated
    result._probA, result._probB = (fitted[name].copy() if calibrated else np.empty(0) for name in ("probA_", "probB_"))
    if calibrated:
        result.probability = True
    if parts.estimator == "OneClassSVM":
        result.offset_ = -intercepts


def _rows(vectors: Data, chosen: Index) -> Data:
    if not sp.issparse(vectors):
        return np.ascontiguousarray(vectors[chosen])
    if vectors.shape[1] >= 2**31:
        raise ValueError(f"scikit-learn's SVMs take fewer than 2**31 features, and this model has {vectors.shape[1]}.")
    taken = vectors[chosen]
    return sp.csr_matrix((taken.data, taken.indices.astype(np.int32), taken.indptr.astype(np.int32)), taken.shape)


def _probes(model: Any) -> Data:
    vectors = model.support_vectors_
    if model._kernel == "precomputed":
        return np.random.default_rng(0).random((8, model.n_features_in_))
    if vectors.shape[0]:
        return _rows(vectors, spaced(vectors.shape[0], _PROBED_ROWS))
    return np.zeros((1, model.n_features_in_))


def _compare(model: Any, result: Any, calibrated: bool) -> None:
    """The attributes set above are private and may change, so a release that reads them differently is caught."""
    exact, probed = copy.copy(model), copy.copy(result)
    exact.precision, exact._slot = "float64", PredictorSlot()
    vars(exact).pop("feature_names_in_", None)
    if getattr(model, "_pairwise", False):  # a vote can turn on rounding, and a pair's score cannot
        exact.decision_function_shape = probed.decision_function_shape = "ovo"
    X = _probes(model)
    methods = ["decision_function" if hasattr(model, "decision_function") else "predict"]
    for method in methods + ["predict_proba"] * calibrated:
        ours = getattr(exact, method)(X)
        allowed = _SCORE_ERROR * np.abs(ours).max() + model._tolerance / 2
        failure = f"scikit-learn {sklearn.__version__} does not reproduce this model's {method}"
        try:
            theirs = getattr(probed, method)(X)
        except (AttributeError, TypeError, ValueError) as error:
            raise RuntimeError(f"{failure}: {error}") from error
        error_size = np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
        if not error_size <= (_PROBABILITY_ERROR if method == "predict_proba" else allowed):
            raise RuntimeError(
                f"{failure}: they differ by {error_size:.3g}. If the features are far from zero, centre them."
            )
