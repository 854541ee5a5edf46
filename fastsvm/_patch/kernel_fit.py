"""Answers scikit-learn's call to LIBSVM's training with our solver, and with none of our estimators' differences."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config

from fastsvm import _checks
from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.model import Model
from fastsvm._model.pairs import class_pairs
from fastsvm._native.arrays import to_dense
from fastsvm._native.threads import ThreadPool
from fastsvm._patch.inputs import converged_model, reduction_of, sparse_rows
from fastsvm._patch.sigmoids import sigmoids
from fastsvm._solver.qp import formulations
from fastsvm._solver.qp.problem import Options
from fastsvm._training.driver import train
from fastsvm._training.fit import Fit, Settings
from fastsvm._training.reduction import Reduction, check_nu_is_feasible

_LEAST_SPAN = 100  # of regression targets, in units of tol
_LEAST_MARGIN = 0.1  # LIBSVM divides a nu-SVC's scores, and so their errors, by its margin


def answer(call: Any) -> tuple[Any, ...]:
    """What `libsvm.fit` or `libsvm_sparse_train` returns."""
    X = sparse_rows(call.values, call.indices, call.indptr, call.n_features) if call.is_sparse else call.X
    formulation, reduction = _problem(call)
    is_nu_svc = isinstance(formulation, formulations.NuClassification)
    kernel = _checks.kernel_spec(call.kernel, call.gamma, call.coef0, call.degree).without_linear_constant()
    settings = Settings(kernel, formulation, Options(float(call.tol), bool(call.shrinking)), allow_float32=True)
    with ThreadPool(None) as pool, MemoryBudget.for_cache_size(call.cache_size) as budget:
        fit = Fit(HostDataset(_checks.matrix(X)), reduction, settings, pool, budget)
        model = converged_model(train(fit))
        if is_nu_svc and _least_margin(model, reduction, call.nu) < _LEAST_MARGIN:
            raise ValueError("The margin is so narrow beside tol that LIBSVM stops far short of the optimum.")
        A, B = sigmoids(fit, call.random_seed) if call.probability else np.empty((2, 0))

    function = model.function
    sign = -1.0 if len(call.class_weight) == 2 else 1.0  # LIBSVM's first class is the positive one
    coef, intercepts = np.ascontiguousarray(sign * to_dense(function.dual_coef)), sign * model.intercepts
    support = np.cumsum(reduction.weights > 0, dtype=np.int32)[function.support] - np.int32(1)  # among rows of weight
    sizes = np.resize(function.n_support, max(2, len(call.class_weight)))
    steps = np.ravel(model.report.n_iter).clip(max=2**31 - 1).astype(np.intc)
    vectors = X[function.support]
    if not call.is_sparse:
        return support, vectors, sizes, coef, intercepts, A, B, 0, steps
    form = sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix
    vectors = form((vectors.data, vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)), vectors.shape)
    return support, vectors, coef.ravel(), intercepts, sizes, A, B, 0, steps


def _problem(call: Any) -> tuple[formulations.Formulation, Reduction]:
    """It raises ValueError where LIBSVM is known to give another answer than the optimum."""
    formulation = (
        formulations.CClassification(float(call.C)),
        formulations.NuClassification(float(call.nu)),
        formulations.OneClass(float(call.nu), keeps_boundary_inside=False),
        formulations.EpsilonRegression(float(call.C), float(call.epsilon)),
        formulations.NuRegression(float(call.C), float(call.nu)),
    )[call.svm_type]
    if isinstance(formulation, formulations.NuRegression):
        _checks.number("C", call.C)
    if (call.svm_type < 2) != (len(call.class_weight) > 0):  # only a program that calls LIBSVM itself does this
        raise ValueError("The classes have not been numbered.")
    is_nu_svc = isinstance(formulation, formulations.NuClassification)
    class_weight = np.ones(len(call.class_weight)) if is_nu_svc else call.class_weight  # which LIBSVM ignores there
    reduction = reduction_of(call.Y, call.sample_weight, class_weight, "ovo")
    if is_nu_svc:
        check_nu_is_feasible(reduction, call.nu * (1 + 1e-9))  # at the very limit, LIBSVM finds no intercept
    if isinstance(formulation, formulations.OneClass) and call.nu == 1:
        raise ValueError("With nu=1, LIBSVM finds no intercept.")
    if call.svm_type > 2 and np.ptp(call.Y) < _LEAST_SPAN * call.tol:
        raise ValueError("y varies by so little beside tol that LIBSVM stops far short of the optimum.")
    return formulation, reduction


def _least_margin(model: Model[Any], reduction: Reduction, nu: float) -> float:
    """Before that division, the coefficients of a pair of classes add up to nu times the weight of its rows."""
    totals = np.bincount(reduction.labels.astype(np.int64), reduction.weights)
    sizes = abs(model.function.coefficients()).sum(axis=1)
    return float((nu * totals[class_pairs(len(totals))].sum(axis=0) / sizes).min())
