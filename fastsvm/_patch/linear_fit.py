"""Answers scikit-learn's call to LIBLINEAR's training with our linear solvers."""

from typing import Any

import numpy as np

from fastsvm import _checks
from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._linear.tracker import Stopping
from fastsvm._native.arrays import Array
from fastsvm._native.threads import ThreadPool
from fastsvm._patch.inputs import converged_model, reduction_of, sparse_rows
from fastsvm._training.linear.fit import LinearFit, Objective

_HINGES, _L1 = (3, 13), 5  # among LIBLINEAR's solver types; the other losses are squared
_LEAST_GAP = 1e-12


def answer(call: Any) -> tuple[Array, Array]:
    """What `liblinear.train_wrap` returns: the weights, with that of the constant feature last, and the iterations."""
    X = sparse_rows(call.X.data, call.X.indices, call.X.indptr, call.X.shape[1]) if call.is_sparse else call.X
    reduction = reduction_of(call.Y, call.sample_weight, call.class_weight, "ovr")
    objective = Objective(
        C=_checks.number("C", call.C),
        is_squared=call.solver_type not in _HINGES,
        intercept_scaling=float(call.bias) if call.bias > 0 else None,
        is_l1=call.solver_type == _L1,
        epsilon=0.0 if reduction.classes else _checks.number("epsilon", call.epsilon, least=0),
    )
    # LIBLINEAR's tol is on the gradient, and the duality gap goes as its square. scikit-learn warns at max_iter.
    stopping = Stopping(max(call.eps**2, _LEAST_GAP), call.max_iter - 1)
    with ThreadPool(None) as pool:
        fit = LinearFit(HostDataset(_checks.matrix(X)), reduction, objective, stopping, pool)
        fitted = fit.train(None, [], None)[0]
    model = fitted.model if fitted.findings.solves.violation.max() <= call.eps else converged_model(fitted)
    weights = np.atleast_2d(model.function.coef)
    if call.bias > 0:
        weights = np.column_stack([weights, model.intercepts / call.bias])
    return np.asfortranarray(weights), np.full(len(weights), model.report.n_iter, np.intc)
