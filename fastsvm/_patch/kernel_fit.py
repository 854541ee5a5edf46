"""Answers scikit-learn's call to LIBSVM's training with our solver, and with none of our estimators' differences."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config

from fastsvm import _checks
from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._gram.budget import MemoryBudget
from fastsvm._native.arrays import to_dense
from fastsvm._native.threads import ThreadPool
from fastsvm._patch.inputs import converged_model, reduction_of, sparse_rows
from fastsvm._patch.sigmoids import sigmoids
from fastsvm._solver.qp import formulations
from fastsvm._solver.qp.problem import Options
from fastsvm._training.driver import train
from fastsvm._training.fit import Fit, Settings
from fastsvm._training.reduction import check_nu_is_feasible


def answer(call: Any) -> tuple[Any, ...]:
    """What `libsvm.fit` or `libsvm_sparse_train` returns."""
    X = sparse_rows(call.values, call.indices, call.indptr, call.n_features) if call.is_sparse else call.X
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
        check_nu_is_feasible(reduction, call.nu)
    kernel = _checks.kernel_spec(call.kernel, call.gamma, call.coef0, call.degree).without_linear_constant()
    settings = Settings(kernel, formulation, Options(float(call.tol), bool(call.shrinking)), allow_float32=True)
    with ThreadPool(None) as pool, MemoryBudget.for_cache_size(call.cache_size) as budget:
        fit = Fit(HostDataset(_checks.matrix(X)), reduction, settings, pool, budget)
        model = converged_model(train(fit))
        A, B = sigmoids(fit, call.random_seed) if call.probability else np.empty((2, 0))

    function = model.function
    sign = -1.0 if len(class_weight) == 2 else 1.0  # LIBSVM's first class is the positive one
    coef, intercepts = np.ascontiguousarray(sign * to_dense(function.dual_coef)), sign * model.intercepts
    support = np.cumsum(reduction.weights > 0, dtype=np.int32)[function.support] - np.int32(1)  # among rows of weight
    sizes = np.resize(function.n_support, max(2, len(class_weight)))
    steps = np.ravel(model.report.n_iter).clip(max=2**31 - 1).astype(np.intc)
    vectors = X[function.support]
    if not call.is_sparse:
        return support, vectors, sizes, coef, intercepts, A, B, 0, steps
    form = sp.csr_array if get_config().get("sparse_interface") == "sparray" else sp.csr_matrix
    vectors = form((vectors.data, vectors.indices.astype(np.int32), vectors.indptr.astype(np.int32)), vectors.shape)
    return support, vectors, coef.ravel(), intercepts, sizes, A, B, 0, steps
