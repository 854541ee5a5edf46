"""A fitted model as one of scikit-learn's SVMs. This is the one place that sets scikit-learn's private attributes."""

import copy
import warnings
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelBinarizer

from fastsvm._backends.function_rows import take_rows
from fastsvm._native.arrays import Array, Data, Index, Vector, arange, spaced, to_dense
from fastsvm._tiles.kernel_spec import KernelSpec
from fastsvm.io._assembly import class_name, exported_intercepts, is_calibrated

_SHARED_PARAMETERS = ("C", "nu", "epsilon", "tol", "shrinking", "max_iter", "random_state")
_SHARED_UNLESS_ONE_VS_REST = ("class_weight", "decision_function_shape", "break_ties")
_KERNEL_FUNCTIONS = {"laplacian": laplacian_kernel, "chi2": chi2_kernel}
_PROBED_ROWS = 64
_SCORE_ERROR = 1e-5  # relative to the greatest score
PROBABILITY_ERROR = 0.02  # LIBSVM stops coupling at a residual of 0.005 / classes


def converted(estimator: Any) -> Any:
    """The equivalent of a kernel estimator with one output, with the probabilities of its pairs if it has any."""
    name = class_name(estimator)
    fitted = estimator._fitted()
    n_classes = len(getattr(estimator, "classes_", ()))
    if n_classes == 1:
        raise ValueError("scikit-learn's SVMs cannot hold a model of one label. Use its DummyClassifier.")
    if n_classes > 2 and not fitted.classes.pairwise:
        unfitted = _unfitted(name, estimator, _SHARED_PARAMETERS)
        coef = fitted.function.coefficients()
        if fitted.classes.mixing is not None:  # it is linear, so the coefficients can take it
            coef = sp.csr_array(fitted.classes.mixing[:-1].T @ coef)
        result = _one_vs_rest(estimator, unfitted, coef, fitted.classes.mixed(exported_intercepts(fitted)[None])[0])
    else:
        result = _unfitted(name, estimator, _SHARED_PARAMETERS + _SHARED_UNLESS_ONE_VS_REST)
        needs_coupling = fitted.classes and (fitted.classes.pairwise or fitted.classes.libsvm_order is not None)
        if is_calibrated(estimator) and needs_coupling and "probability" not in result.get_params():
            raise ValueError(
                f"scikit-learn {sklearn.__version__} has no class that couples the probabilities of pairs. Fit with "
                'multiclass="ovr", or export the model without them after set_params(probability=False).'
            )
        everyone = arange(len(estimator.support_))
        _fill(result, estimator, everyone, to_dense(estimator.dual_coef_), exported_intercepts(fitted))
    _compare(estimator, result)
    return result


def scores_by_class(estimator: Any) -> OneVsRestClassifier:
    """A kernel model that is not by pairs, with a score for each class even if there are only two.

    Each of those two is the sum over its own support vectors, so the second minus the first is the model's score.
    """
    if isinstance(result := converted(estimator), OneVsRestClassifier):
        return result
    coef = to_dense(estimator.dual_coef_)
    intercepts = np.append(0.0, exported_intercepts(estimator._model))
    return _one_vs_rest(estimator, clone(result), sp.csr_array(np.vstack([-coef, coef]).clip(0)), intercepts)


def with_inputs(result: Any, source: Any) -> Any:
    """Give `result` the number and the names of the features that `source` takes."""
    vars(result).update({name: copy.copy(value) for name, value in vars(source).items() if name.endswith("_in_")})
    return result


def _unfitted(name: str, estimator: Any, shared: tuple[str, ...]) -> Any:
    """scikit-learn's estimator of this name, with our estimator's kernel and the `shared` ones of its parameters."""
    parameters = {key: value for key, value in estimator.get_params(deep=False).items() if key in shared}
    return getattr(svm, name)(**parameters, **kernel_parameters(estimator._model.function.kernel))


def kernel_parameters(kernel: Any) -> dict[str, Any]:
    """Those that give one of scikit-learn's SVMs this kernel."""
    if isinstance(kernel, KernelSpec) and kernel.is_general and kernel.name not in _KERNEL_FUNCTIONS:
        raise ValueError(
            f"scikit-learn has no {kernel.name} kernel. Keep the model with fastsvm.save, or fit it with "
            'kernel="precomputed" and export that.'
        )
    if kernel.name in _KERNEL_FUNCTIONS:
        return {"kernel": partial(_KERNEL_FUNCTIONS[kernel.name], gamma=kernel.parameters["gamma"])}
    parameters = kernel.parameters | ({"coef0": 0.0} if kernel.linear_constant else {})  # the intercepts take that
    return {"kernel": parameters.pop("function", kernel.name), **parameters}


def _one_vs_rest(estimator: Any, unfitted: Any, coef: sp.csr_array, intercepts: Vector) -> OneVsRestClassifier:
    """Each class's score is held by an SVR, which is the same sum of kernel values.

    With an SVC there, skl2onnx 1.20 by default takes the score's negative, and so predicts the least likely class.
    """
    result = OneVsRestClassifier(unfitted)
    result.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(arange(len(intercepts)))
    result.label_binarizer_.classes_ = result.classes_ = estimator.classes_.copy()
    result.estimators_ = []
    for problem, n_iter in enumerate(np.resize(estimator.n_iter_, len(intercepts)).tolist()):
        member = _unfitted("SVR", estimator, ())
        if member.kernel == "linear":  # skl2onnx would take its coef_ for that of many targets
            member.set_params(kernel="poly", degree=1, gamma=1.0, coef0=0.0)
        row = coef[[problem]].toarray()
        chosen = np.flatnonzero(row)
        _fill(member, estimator, chosen, row[:, chosen], intercepts[[problem]])
        member.n_iter_ = n_iter
        member.decision_function = make_pipeline(copy.copy(member)).predict  # skops cannot save its own method in it
        result.estimators_.append(member)
    return with_inputs(result, result.estimators_[0])


def _fill(result: Any, estimator: Any, chosen: Index, coef: Array, intercepts: Vector) -> None:
    """Give `result` the state that its `fit` would, with the `chosen` ones of the estimator's support vectors."""
    with_inputs(result, estimator)
    result.n_iter_ = copy.copy(estimator.n_iter_)
    result.fit_status_ = int(estimator.fit_status_ != 0)
    result.shape_fit_ = (estimator.n_features_in_,) * 2 if result.kernel == "precomputed" else estimator.shape_fit_
    result.support_ = estimator.support_[chosen].astype(np.int32)
    result.support_vectors_ = np.empty((0, 0))
    sizes = np.array(estimator.n_support_ if is_classifier(result) else [len(chosen)] * 2, np.int32)
    if callable(result.kernel):  # it is called on the "training rows", which need be only the support vectors
        result._BaseLibSVM__Xfit = _rows(estimator, chosen)
        result.shape_fit_ = result._BaseLibSVM__Xfit.shape
        result.support_ = np.arange(len(chosen), dtype=np.int32)
        vars(result).pop("feature_names_in_", None)
    elif result.kernel != "precomputed":
        result.support_vectors_ = _rows(estimator, chosen)
        if not len(chosen):  # ONNX needs a support vector, so it gets one of no weight
            form = sp.csr_matrix if sp.issparse(result.support_vectors_) else np.zeros
            result.support_vectors_ = form((1, result.support_vectors_.shape[1]))
            result.support_ = np.zeros(1, np.int32)
            coef = np.zeros((len(coef), 1))
            sizes[0] = 1
    result._sparse = sp.issparse(result.support_vectors_)
    result._gamma = 0.0 if isinstance(result.gamma, str) else result.gamma
    result._n_support = sizes

    sign = -1.0 if is_classifier(result) and len(coef) == 1 else 1.0  # in private arrays, the first class is positive
    result.dual_coef_, result.intercept_ = np.array(coef, order="C"), intercepts.copy()
    result._dual_coef_, result._intercept_ = sign * result.dual_coef_, sign * intercepts
    if result._sparse:  # its data is read as a full matrix, so the zeros must be stored
        rows, columns = coef.shape
        layout = np.tile(arange(columns), rows), arange(rows + 1) * columns
        result._dual_coef_ = sp.csr_matrix((result._dual_coef_.ravel(), *layout), shape=coef.shape)
    result._effective_probability = is_calibrated(estimator) and "probability" in result.get_params()
    result._probA = result._probB = np.empty(0)
    if result._effective_probability:
        result.probability = True
        result._probA, result._probB = estimator.probA_.copy(), estimator.probB_.copy()
    if is_classifier(result):
        result.classes_ = estimator.classes_.copy()
        result.class_weight_ = estimator.class_weight_.copy()
    if isinstance(result, svm.OneClassSVM):
        result.offset_ = -intercepts


def _rows(estimator: Any, chosen: Index) -> Data:
    """These support vectors, as scikit-learn takes them."""
    if not sp.issparse(vectors := estimator.support_vectors_):
        return take_rows(vectors, chosen)
    if estimator._model.function.kernel.name == "chi2":  # chi2_kernel takes only dense rows
        return vectors[chosen].toarray()
    if vectors.shape[1] >= 2**31:
        raise ValueError(f"scikit-learn's SVMs take fewer than 2**31 features, and this model has {vectors.shape[1]}.")
    taken = vectors[chosen]
    return sp.csr_matrix((taken.data, taken.indices.astype(np.int32), taken.indptr.astype(np.int32)), taken.shape)


def probes(model: Any) -> Data:
    """Rows on which to check an export. Errors are greatest at the support vectors, if the model has them."""
    if model._is_precomputed() or not hasattr(model, "support_"):
        return np.random.default_rng(0).random((8, model.n_features_in_))
    count = len(model.support_)
    return _rows(model, spaced(count, _PROBED_ROWS)) if count else np.zeros((1, model.n_features_in_))


def allowed_error(model: Any, scores: Array) -> float:
    return float(_SCORE_ERROR * np.abs(scores).max() + model._model.tolerance / 2)


def _compare(model: Any, result: Any) -> None:
    """Check the result's scores, because a later scikit-learn may read its private attributes differently."""
    exact = copy.copy(model).set_params(precision="float64")
    probed = copy.copy(result)
    if model._model.classes and model._model.classes.pairwise:  # a vote can turn on rounding, and a pair's score cannot
        exact.decision_function_shape = probed.decision_function_shape = "ovo"
    X = probes(model)
    methods = ["decision_function" if hasattr(model, "decision_function") else "predict"]
    for method in methods + ["predict_proba"] * getattr(result, "_effective_probability", False):
        failure = f"scikit-learn {sklearn.__version__} does not reproduce this model's {method}"
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the probes have no feature names
            ours = getattr(exact, method)(X)
            try:
                theirs = getattr(probed, method)(X)
            except (AttributeError, TypeError, ValueError) as error:
                raise RuntimeError(f"{failure}: {error}") from error
        error_size = np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
        if not error_size <= (PROBABILITY_ERROR if method == "predict_proba" else allowed_error(model, ours)):
            raise RuntimeError(
                f"{failure}: they differ by {error_size:.3g}. If the features are far from zero, centre them."
            )
