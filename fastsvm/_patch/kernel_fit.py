"""Answers scikit-learn's call to LIBSVM's training with our solver, and with none of our estimators' differences."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import get_config

from fastsvm import _checks
from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.model import Model
from fastsvm._model.pairs import class_pairs
from fastsvm._native.arrays import Array, Index, Vector, arange, to_dense
from fastsvm._native.threads import ThreadPool
from fastsvm._patch.inputs import converged_model, reduction_of, sparse_rows
from fastsvm._solver.qp import formulations
from fastsvm._solver.qp.problem import Options
from fastsvm._training.driver import train
from fastsvm._training.fit import Fit, Settings
from fastsvm._training.reduction import check_nu_is_feasible

_N_FOLDS = 5  # LIBSVM's, for probabilities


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
    is_nu_svc = isinstance(formulation, formulations.NuClassification)
    class_weight = np.ones(len(call.class_weight)) if is_nu_svc else call.class_weight  # which LIBSVM ignores there
    reduction = reduction_of(call.Y, call.sample_weight, class_weight, "ovo")
    kernel = _checks.kernel_spec(call.kernel, call.gamma, call.coef0, call.degree).without_linear_constant()
    settings = Settings(kernel, formulation, Options(float(call.tol), bool(call.shrinking)), allow_float32=True)
    with ThreadPool(None) as pool, MemoryBudget.for_cache_size(call.cache_size) as budget:
        fit = Fit(HostDataset(_checks.matrix(X)), reduction, settings, pool, budget)
        model = _solved(fit)
        A, B = _sigmoids(fit, call.random_seed) if call.probability else np.empty((2, 0))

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


def _solved(fit: Fit) -> Model[Any]:
    if isinstance(formulation := fit.settings.formulation, formulations.NuClassification):
        check_nu_is_feasible(fit.reduction, formulation.nu)
    return converged_model(train(fit))


def _sigmoids(fit: Fit, seed: int) -> Array:
    """LIBSVM's A and B for each pair of classes. They come from its very folds, or they would differ by chance."""
    reduction = fit.reduction
    assert reduction.classes is not None
    class_weights = reduction.classes.weights
    members = [np.flatnonzero((reduction.labels == c) & (reduction.weights > 0)) for c in range(len(class_weights))]
    pairs = class_pairs(len(members)).T
    sigmoids = np.empty((2, len(pairs)))

    def calibrate(pair: int) -> None:
        first, second = pairs[pair]
        rows = np.append(members[first], members[second])
        rows = rows[_shuffled(len(rows), seed)]
        is_second = (reduction.labels[rows] == second).astype(np.float64)
        scores = np.empty(len(rows))
        for fold in range(_N_FOLDS):
            left_out = slice(fold * len(rows) // _N_FOLDS, (fold + 1) * len(rows) // _N_FOLDS)
            kept, labels = np.delete(rows, left_out), np.delete(is_second, left_out)
            if np.ptp(labels):
                binary = reduction_of(labels, reduction.sample_weights[kept], class_weights[pairs[pair]], "ovo")
                model = _solved(replace(fit, dataset=fit.dataset.subset(kept), reduction=binary))
                scores[left_out] = -fit.scores(model, fit.dataset.take(rows[left_out]))[0]
            else:
                scores[left_out] = -1.0 if labels[0] else 1.0
        sigmoids[:, pair] = _platt(scores, is_second == 0)

    fit.pool.run(calibrate, len(pairs))
    return sigmoids


def _shuffled(count: int, seed: int) -> Index:
    """The order of Fisher and Yates. NumPy has the same generator as scikit-learn's LIBSVM, and bounds it alike."""
    bits = np.random.MT19937()
    bits.state = np.random.RandomState(seed).get_state(legacy=False)  # type: ignore[assignment]
    steps = np.random.Generator(bits).integers(count - arange(count), dtype=np.uint32)
    order = list(range(count))
    for place, step in enumerate(steps.tolist()):
        order[place], order[place + step] = order[place + step], order[place]
    return np.array(order, np.int64)


def _platt(scores: Vector, is_first: Array) -> Vector:
    """The A and B of the likeliest 1 / (1 + exp(A * score + B)), with no weights, no penalty and Platt's targets."""
    n_first, n_second = is_first.sum(), (~is_first).sum()
    targets = np.where(is_first, 1 / (n_first + 2), (n_second + 1) / (n_second + 2))  # of the second class
    centre, unit = scores.mean(), scores.std() or 1.0
    x = (scores - centre) / unit

    def loss(line: Vector) -> tuple[float, Vector]:
        logits = line[0] * x + line[1]
        errors = expit(logits) - targets
        return (np.logaddexp(0, logits) - targets * logits).sum(), np.array([(errors * x).sum(), errors.sum()])

    slope, offset = minimize(loss, np.zeros(2), jac=True, method="BFGS").x
    return np.array([slope / unit, offset - slope / unit * centre])
