"""Answers scikit-learn's call to LIBSVM's training with our solver, and with none of our estimators' differences."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn import get_config

from fastsvm import _checks
from fastsvm._backends.cpu.dataset import HostDataset
from fastsvm._gram.budget import MemoryBudget
from fastsvm._model.model import Model
from fastsvm._model.pairs import class_pairs
from fastsvm._native.arrays import Array, Index, Vector, arange, to_dense
from fastsvm._native.threads import ThreadPool
from fastsvm._patch.inputs import converged_model, reduction_of, sparse_rows
from fastsvm._patch.routines import C_SVC, EPSILON_SVR, NU_SVC, NU_SVR, ONE_CLASS
from fastsvm._solver.qp import formulations
from fastsvm._solver.qp.problem import Options
from fastsvm._training.calibration import HeldOutRows, fit_sigmoids
from fastsvm._training.driver import train
from fastsvm._training.fit import Fit, Settings
from fastsvm._training.problems import IndicatorColumn
from fastsvm._training.reduction import Reduction, Targets, check_nu_is_feasible

_LEAST_SPAN = 100  # of regression targets, in units of tol
_LEAST_MARGIN = 0.1  # LIBSVM divides a nu-SVC's scores, and so their errors, by its margin
_N_FOLDS = 5


def answer(call: Any) -> tuple[Any, ...]:
    """What `libsvm.fit` or `libsvm_sparse_train` returns."""
    X = sparse_rows(call.values, call.indices, call.indptr, call.n_features) if call.is_sparse else call.X
    formulation, reduction = _problem(call)
    kernel = _checks.kernel_spec(call.kernel, call.gamma, call.coef0, call.degree).without_linear_constant()
    settings = Settings(kernel, formulation, Options(float(call.tol), bool(call.shrinking)), allow_float32=True)
    with ThreadPool(None) as pool, MemoryBudget.for_cache_size(call.cache_size) as budget:
        fit = Fit(HostDataset(_checks.matrix(X)), reduction, settings, pool, budget)
        model = converged_model(train(fit))
        if call.svm_type == NU_SVC and _least_margin(model, reduction, call.nu) < _LEAST_MARGIN:
            raise ValueError("The margin is so narrow beside tol that LIBSVM stops far short of the optimum.")
        A, B = _sigmoids(fit, call.random_seed) if call.probability else np.empty((2, 0))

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
    if call.svm_type == NU_SVR:
        _checks.number("C", call.C)
    if (call.svm_type in (C_SVC, NU_SVC)) != (len(call.class_weight) > 0):  # only if a program calls LIBSVM itself
        raise ValueError("The classes have not been numbered.")
    is_nu_svc = call.svm_type == NU_SVC
    class_weight = np.ones(len(call.class_weight)) if is_nu_svc else call.class_weight  # which LIBSVM ignores there
    reduction = reduction_of(call.Y, call.sample_weight, class_weight, "ovo")
    if is_nu_svc:
        check_nu_is_feasible(reduction, call.nu * (1 + 1e-9))  # at the very limit, LIBSVM finds no intercept
    if call.svm_type == ONE_CLASS and call.nu == 1:
        raise ValueError("With nu=1, LIBSVM finds no intercept.")
    if call.svm_type in (EPSILON_SVR, NU_SVR) and np.ptp(call.Y) < _LEAST_SPAN * call.tol:
        raise ValueError("y varies by so little beside tol that LIBSVM stops far short of the optimum.")
    return formulation, reduction


def _least_margin(model: Model[Any], reduction: Reduction, nu: float) -> float:
    """Before that division, the coefficients of a pair of classes add up to nu times the weight of its rows."""
    totals = np.bincount(reduction.labels.astype(np.int64), reduction.weights)
    sizes = abs(model.function.coefficients()).sum(axis=1)
    return float((nu * totals[class_pairs(len(totals))].sum(axis=0) / sizes).min())


@dataclass(frozen=True)
class _WithoutFold(IndicatorColumn):
    """A pair of classes without the fold `number`. A row's label is twice its fold, plus 1 in the first class."""

    def weights(self, labels: Vector, weights: Vector) -> Vector:
        return np.where(labels // 2 == self.number, 0.0, weights)


def _sigmoids(fit: Fit, seed: int) -> Array:
    """The A and the B of each pair of classes, with shape (2, pairs), for probability=True.

    The calibration uses LIBSVM's own folds, or the probabilities would differ by chance.
    """
    labels, weights = fit.reduction.labels, fit.reduction.weights
    members = [np.flatnonzero((labels == label) & (weights > 0)) for label in range(int(labels.max()) + 1)]
    pairs = class_pairs(len(members)).T
    found = np.empty((2, len(pairs)))

    def calibrate(pair: int) -> None:
        first, second = pairs[pair]
        rows = np.append(members[first], members[second])
        rows = rows[_shuffled(len(rows), seed)]
        is_first = labels[rows] == first
        found[:, pair] = _platt(_held_out_scores(fit, rows, is_first), is_first)

    fit.pool.run(calibrate, len(pairs))
    return found


def _held_out_scores(fit: Fit, rows: Index, is_first: Array) -> Vector:
    """The folds are runs of `rows`. They are the problems of one fit, and so share its kernel values."""
    folds = arange(_N_FOLDS).repeat(np.diff(arange(_N_FOLDS + 1) * len(rows) // _N_FOLDS))
    labels, weights = 2 * folds + is_first, fit.reduction.weights[rows]
    by_fold = np.bincount(labels, weights, 2 * _N_FOLDS).reshape(_N_FOLDS, 2)
    kept = by_fold.sum(axis=0) - by_fold
    if (getattr(fit.settings.formulation, "nu", 0) * kept.mean(axis=1) > kept.min(axis=1)).any():
        raise ValueError("nu is infeasible in a fold of the calibration.")
    sides = arange(2 * _N_FOLDS) % 2 == 1
    problems = [_WithoutFold(fold, sides, np.ones(2)) for fold in range(_N_FOLDS)]
    targets = Targets(labels.astype(np.float64), outputs=np.tile(sides[:, None], _N_FOLDS))
    pair = replace(fit, dataset=fit.dataset.subset(rows), reduction=Reduction(problems, targets, weights, weights))
    return pair.scores(converged_model(train(pair)), pair.dataset.X)[folds, arange(len(rows))]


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
    """The likeliest A and B for Platt's targets. Unlike our estimators, LIBSVM has no weights, penalty or bound."""
    sides = is_first.astype(np.int64)
    rows = HeldOutRows(sides, np.ones(len(sides)), smoothing=1 / (np.bincount(sides)[sides] + 2))
    found = fit_sigmoids(scores, is_first, rows, np.zeros_like(sides), np.ones(1, bool), 1e-12, -np.inf)
    return np.concatenate(found)
