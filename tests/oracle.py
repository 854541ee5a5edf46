"""Naive float64 versions of everything that fastsvm computes quickly. They use only public attributes."""

import copy
import math
from itertools import combinations, product

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist


def dense(A):
    return np.asarray(A.toarray() if sp.issparse(A) else A, dtype=np.float64)


def gram(A, B, kernel="rbf", gamma=1.0, coef0=0.0, degree=3, **_):
    A, B = dense(A), dense(B)
    if kernel in ("rbf", "laplacian"):
        return np.exp(-gamma * cdist(A, B, "sqeuclidean" if kernel == "rbf" else "cityblock"))
    if kernel == "linear":
        return A @ B.T
    if kernel == "tanimoto":
        union = (A**2).sum(axis=1)[:, None] + (B**2).sum(axis=1) - A @ B.T
        return np.divide(A @ B.T, union, out=np.ones(union.shape), where=union > 0)
    if kernel == "chi2":
        return np.exp(-gamma * np.array([((a - B) ** 2 / np.maximum(a + B, 1e-300)).sum(axis=1) for a in A]))
    if callable(kernel):
        return sum(
            weight * np.prod([gram(A, B, each._spec().name, **each._spec().parameters) for each in factors], axis=0)
            for weight, factors in kernel._terms()
        )
    return (gamma * A @ B.T + coef0) ** degree if kernel == "poly" else np.tanh(gamma * A @ B.T + coef0)


def model_gram(model, X, weights):
    params, X = model.get_params(), dense(X)
    if params["gamma"] == "scale":
        each = np.broadcast_to(weights[:, None], X.shape)
        params["gamma"] = 1 / (X.shape[1] * np.average((X - np.average(X, weights=each)) ** 2, weights=each))
    return gram(X, X, **params)


def problems(model, y, count):
    """(rows, targets, coefficients) of each binary problem."""
    coef, everyone = np.zeros((model.dual_coef_.shape[0], count)), np.arange(count)
    coef[:, model.support_] = dense(model.dual_coef_)
    classes = getattr(model, "classes_", None)
    if classes is None:
        return [(everyone, np.ones(count) if y is None else y, coef[0])]
    if len(classes) == 2 or getattr(model, "multiclass_", "ovo") == "ovr":
        positives = classes[1:] if len(classes) == 2 else classes
        return [(everyone, np.where(y == label, 1.0, -1.0), row) for label, row in zip(positives, coef, strict=True)]
    found = []
    for i, j in combinations(range(len(classes)), 2):
        rows = np.flatnonzero((y == classes[i]) | (y == classes[j]))
        first = y[rows] == classes[i]
        found.append((rows, np.where(first, 1.0, -1.0), np.where(first, coef[j - 1, rows], coef[i, rows])))
    return found


def _gap(coef, low, high, gradient):
    slack = 1e-12 * np.minimum(high - low, np.abs(coef).max() + 1e-300)
    assert (coef >= low - slack).all() and (coef <= high + slack).all(), "a coefficient is out of bounds"
    return max(
        0.0, gradient[coef < high - slack].max(initial=-np.inf) - gradient[coef > low + slack].min(initial=np.inf)
    )


def violations(model, X, y=None, weights=None):
    """LIBSVM's stopping measure for each binary problem, after checking that the coefficients are feasible."""
    name, count = type(model).__name__, X.shape[0]
    weights = np.ones(count) if weights is None else np.asarray(weights, float)
    centred = model.kernel == "linear" and name != "OneClassSVM"  # an offset only moves the intercept
    K = model_gram(model, dense(X) - centred * dense(X).mean(axis=0), weights)
    if hasattr(model, "classes_"):
        multipliers = dict(zip(model.classes_, model.class_weight_, strict=True))
        weights = weights * np.array([multipliers.get(label, 0) for label in y])
    found = []
    for rows, targets, coef in problems(model, None if name == "OneClassSVM" else y, count):
        fitted, w, used = K[np.ix_(rows, rows)] @ coef, weights[rows], weights[rows] > 0
        assert not coef[~used].any(), "a row without weight is a support vector"
        fitted, w, targets, coef = fitted[used], w[used], targets[used], coef[used]
        total = model.nu * w.sum() if name == "OneClassSVM" else 0
        assert abs(coef.sum() - total) <= 1e-9 * np.abs(coef).sum(), "the coefficients have the wrong sum"
        found.append(_VIOLATION[name](model, coef, fitted, targets, w))
    return np.array(found)


def _svc(model, coef, fitted, y, w):
    return _gap(coef, np.where(y > 0, 0, -model.C * w), np.where(y > 0, model.C * w, 0), y - fitted)


def _nu_svc(model, coef, fitted, y, w):
    size = np.abs(coef).sum() / (model.nu * w.sum()) * w
    return max(_gap((y * coef)[side], 0 * w[side], size[side], (-y * fitted)[side]) for side in (y > 0, y < 0))


def _svr(model, coef, fitted, y, w):
    size, residual = model.C * w, y - np.median(y) - fitted
    parts = np.r_[np.maximum(coef, 0), np.minimum(coef, 0)]
    return _gap(
        parts, np.r_[0 * w, -size], np.r_[size, 0 * w], np.r_[residual - model.epsilon, residual + model.epsilon]
    )


def _nu_svr(model, coef, fitted, y, w):
    size, residual = model.C * w, y - np.median(y) - fitted
    if np.abs(coef).sum() < model.C * model.nu * w.sum() * (1 - 1e-9):  # epsilon has reached zero
        return _gap(coef, -size, size, residual) / 2
    return max(_gap(np.maximum(sign * coef, 0), 0 * w, size, sign * residual) for sign in (1, -1))


def _one_class(model, coef, fitted, y, w):
    return _gap(coef, 0 * w, w, -fitted)


def quantile_violations(model, X, y, weights):
    """As `violations`, for each quantile of a QuantileSVR."""
    K, found = model_gram(model, dense(X), weights), []
    for quantile, own in zip(np.ravel(model.quantile), dense(model.dual_coef_), strict=True):
        coef, size = np.bincount(model.support_, own, len(y)), model.C * weights
        assert abs(coef.sum()) <= 1e-9 * np.abs(coef).sum() and not coef[weights == 0].any()
        found.append(
            _gap(*(each[weights > 0] for each in (coef, (quantile - 1) * size, quantile * size, y - K @ coef)))
        )
    return np.array(found)


_VIOLATION = {"SVC": _svc, "NuSVC": _nu_svc, "SVR": _svr, "NuSVR": _nu_svr, "OneClassSVM": _one_class}


def scores(model, X, weights=None):
    """(rows, binary problems) on the training rows."""
    K = model_gram(model, X, np.ones(X.shape[0]) if weights is None else np.asarray(weights, float))
    labels = None
    if hasattr(model, "classes_"):
        labels = np.full(X.shape[0], model.classes_[0], model.classes_.dtype)
        labels[model.support_] = np.repeat(model.classes_, model.n_support_)
    return (
        np.column_stack([K[:, rows] @ coef for rows, _, coef in problems(model, labels, X.shape[0])]) + model.intercept_
    )


def raw_scores(model, X):
    """What the model says, in the shape of `scores`."""
    if getattr(model, "multiclass_", None) == "ovo":
        model = copy.copy(model).set_params(decision_function_shape="ovo")
    if hasattr(model, "mixing_"):
        model = copy.copy(model)
        model.mixing_ = np.eye(*model.mixing_.shape)
    method = getattr(model, "decision_function", model.predict)
    return np.asarray(method(X)).reshape(X.shape[0], -1)


def assert_optimal(model, X, y=None, weights=None):
    """The model is at the optimum, says truly how near, and scores rows as its coefficients say."""
    found = violations(model, X, y, weights)
    assert model.fit_status_ == 0
    assert found.max() <= 1.25 * model.tol
    assert (model.kkt_violation_ <= model.tol).all()
    if not type(model).__name__.endswith("SVR"):
        np.testing.assert_allclose(model.kkt_violation_, found, rtol=0, atol=model.tol / 4)
    expected = scores(model, X, weights)
    np.testing.assert_allclose(raw_scores(model, X), expected, rtol=1e-12, atol=max(model.tol / 2, 1e-9))


def assert_margin_collapsed(model, X, y, weights=None):
    """Each problem that a NuSVC left unsolved truly has no margin, and it solved the others.

    The coefficients pick one point in each class's reduced convex hull. If the two coincide, no margin exists.
    """
    assert type(model).__name__ == "NuSVC" and model.fit_status_ in (3, 5)
    found = violations(model, X, y, weights)  # which also checks that the coefficients are feasible
    K = model_gram(model, X, np.ones(len(y)) if weights is None else np.asarray(weights, float))
    for (rows, _, coef), violation in zip(problems(model, y, len(y)), found, strict=True):
        squared_distance = coef @ K[np.ix_(rows, rows)] @ coef / (np.abs(coef).sum() / 2) ** 2
        assert violation <= 1.25 * model.tol or squared_distance <= 1e-8 * K.diagonal()[rows].mean(), "it has a margin"


def qp_violation(K, linear, alpha, lower, upper, groups):
    """LIBSVM's stopping measure for the QP of `fastsvm._solver.qp.problem`."""
    gradient = linear - K @ alpha
    return max(_gap(alpha[own], lower[own], upper[own], gradient[own]) for own in (groups == g for g in set(groups)))


def qp_objective(K, linear, alpha):
    return linear @ alpha - alpha @ K @ alpha / 2


def qp_optimum(K, linear, start, lower, upper, groups):
    """The best objective of a tiny QP, by trying each variable at its lower bound, at its upper bound, and free."""
    best, sums = -np.inf, np.array([groups == group for group in set(groups)], float)
    for states in map(np.array, product(range(3), repeat=len(linear))):
        free, alpha = states == 2, np.where(states == 0, lower, upper) * (states != 2)
        system = np.block([[K[np.ix_(free, free)], sums[:, free].T], [sums[:, free], np.zeros((len(sums),) * 2)]])
        right = np.r_[(linear - K @ alpha)[free], sums @ (start - alpha)]
        alpha[free] = np.linalg.lstsq(system, right, rcond=None)[0][: free.sum()]
        if (
            np.allclose(sums @ alpha, sums @ start, rtol=0, atol=1e-9)
            and (alpha >= lower).all()
            and (alpha <= upper).all()
        ):
            best = max(best, qp_objective(K, linear, alpha))
    return best


def shapley_values(score, row, background):
    """By their definition, which sums over every subset of the features."""
    width = len(row)
    worth = {kept: score(np.where(kept, row, background)).mean(axis=0) for kept in product([0, 1], repeat=width)}
    values = [0.0] * width
    for kept, j in product(worth, range(width)):
        if not kept[j]:
            values[j] += (worth[(*kept[:j], 1, *kept[j + 1 :])] - worth[kept]) / (
                width * math.comb(width - 1, sum(kept))
            )
    return np.array(values)
