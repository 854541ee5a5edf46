"""Answers scikit-learn's calls to LIBSVM's predictions, in float64.

Nothing is kept between calls, because a program may edit a model's arrays in place.
"""

from typing import Any

import numpy as np

from fastsvm import _checks
from fastsvm._model import pairs
from fastsvm._model.expansion import KernelExpansion
from fastsvm._model.probabilities import couple_as_libsvm, coupling_forms
from fastsvm._native.arrays import Array, arange
from fastsvm._native.threads import ThreadPool
from fastsvm._patch.inputs import sparse_rows
from fastsvm._patch.routines import C_SVC, NU_SVC, ONE_CLASS


def answer(call: Any) -> Array:
    """What LIBSVM's `predict`, `decision_function` or `predict_proba` returns."""
    if call.is_sparse:
        width = int(max(call.T_indices.max(initial=0), call.SV_indices.max(initial=0))) + 1
        X = sparse_rows(call.T_data, call.T_indices, call.T_indptr, width)
        vectors = sparse_rows(call.SV_data, call.SV_indices, call.SV_indptr, width)
    else:
        X, vectors = call.X, call.SV.view()  # a predictor makes its arrays read-only
    count, is_classifier = vectors.shape[0], call.svm_type in (C_SVC, NU_SVC)
    sizes = call.nSV.copy() if is_classifier else np.array([count])
    coef = call.sv_coef.reshape(max(1, len(sizes) - 1), count)
    n_problems = max(1, len(sizes) * (len(sizes) - 1) // 2)
    if (sizes.sum(), vectors.shape[1], call.intercept.shape) != (count, X.shape[1], (n_problems,)):
        raise ValueError("The model's arrays do not agree in size.")
    kernel = _checks.kernel_spec(call.kernel, call.gamma, call.coef0, call.degree).without_linear_constant()
    function = KernelExpansion(kernel, arange(count), _checks.matrix(vectors), sizes, coef, sums_to_zero=False)

    def finish(sums: Array) -> Array:
        scores = sums + call.intercept
        if call.method == "decision_function":
            return scores
        if call.method == "predict_proba":
            return couple_as_libsvm(coupling_forms(scores, call.probA, call.probB))
        if is_classifier:
            return pairs.votes(scores, len(sizes)).argmax(axis=1)
        return np.where(scores[:, 0] > 0, 1, -1) if call.svm_type == ONE_CLASS else scores[:, 0]

    with ThreadPool(None) as pool:
        return np.ascontiguousarray(function.predictor(0.0, False).map(_checks.matrix(X), finish, pool), np.float64)
