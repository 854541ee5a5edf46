"""How good a fitted model is, from its public attributes and NumPy's float64 alone. It judges any library alike."""

from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import accuracy_score, r2_score
from sklearn.metrics.pairwise import pairwise_kernels

_VALUES_AT_A_TIME = 1 << 22


def score(estimator: str, y: np.ndarray, predicted: np.ndarray) -> float:
    """Accuracy; R squared for a regressor; the share of inliers for a one-class model."""
    if estimator == "OneClassSVM":
        return float(np.mean(predicted == 1))
    return float((r2_score if estimator.endswith("SVR") else accuracy_score)(y, predicted))


def sample_rows(model: Any, count: int, most: int) -> np.ndarray:
    """All rows if there are at most `most`; otherwise about that many, half of them support vectors."""
    if count <= most:
        return np.arange(count)
    rng = np.random.default_rng(0)
    support = rng.permutation(model.support_)[: most // 2]
    others = rng.permutation(np.setdiff1d(np.arange(count), model.support_))[: most - len(support)]
    return np.sort(np.concatenate([support, others]))


def kkt_violation(model: Any, X: Any, y: np.ndarray, rows: np.ndarray | None = None) -> float:
    """LIBSVM's stopping measure, in units of the decision function, for the worst binary problem.

    The model must have a numeric gamma and no weights. Over some `rows` only, the result is a lower bound.
    It is infinite if the coefficients are not feasible.
    """
    rows = np.arange(len(y)) if rows is None else rows
    targets, coef = _binary_problems(model, y)
    total = model.nu * len(y) if type(model).__name__ == "OneClassSVM" else 0.0
    if (np.abs(coef.sum(axis=0) - total) > 1e-4 * abs(coef).sum(axis=0)).any():
        return np.inf
    sums = _kernel_sums(model, X[rows], X[model.support_], coef[model.support_])
    worst = 0.0
    for problem in range(targets.shape[1]):
        target, own = targets[:, problem], coef[:, [problem]].toarray().ravel()
        members = ~np.isnan(target)
        mean_size, inside = np.abs(own[members]).mean(), members[rows]
        checked = rows[inside]
        worst = max(worst, _violation(model, own[checked], sums[inside, problem], target[checked], mean_size))
    return worst


def _binary_problems(model: Any, y: np.ndarray) -> tuple[np.ndarray, sp.csr_array]:
    """Targets and coefficients, both (rows, problems). The target of a row outside a problem is NaN."""
    stored = model.dual_coef_.toarray() if sp.issparse(model.dual_coef_) else model.dual_coef_
    coef = np.zeros((len(y), len(stored)))
    coef[model.support_] = stored.T
    if not hasattr(model, "classes_"):
        return y[:, None].astype(float), sp.csr_array(coef)
    belongs = y[:, None] == model.classes_
    if len(model.classes_) == 2 or len(stored) == len(model.classes_):
        return np.where(belongs[:, -len(stored) :], 1.0, -1.0), sp.csr_array(coef)
    targets, columns = [], []
    for i, j in combinations(range(len(model.classes_)), 2):  # LIBSVM's layout
        targets.append(np.select([belongs[:, i], belongs[:, j]], [1.0, -1.0], np.nan))
        columns.append(belongs[:, i] * coef[:, j - 1] + belongs[:, j] * coef[:, i])
    return np.column_stack(targets), sp.csr_array(np.column_stack(columns))


def _kernel_sums(model: Any, X: Any, vectors: Any, coef: sp.csr_array) -> np.ndarray:
    params = {name: getattr(model, name) for name in ("gamma", "degree", "coef0")}
    X, vectors, step = X.astype(np.float64), vectors.astype(np.float64), max(1, _VALUES_AT_A_TIME // coef.shape[0])
    blocks = (
        pairwise_kernels(vectors, X[start : start + step], model.kernel, filter_params=True, **params)
        for start in range(0, X.shape[0], step)
    )
    return np.vstack([(coef.T @ block).T for block in blocks])


def _violation(model: Any, coef: np.ndarray, sums: np.ndarray, target: np.ndarray, mean_size: float) -> float:
    estimator, residual = type(model).__name__, target - sums
    if estimator == "OneClassSVM":
        return _gap(coef, 1.0, np.ones(len(coef)), -sums)
    if estimator == "SVC":
        return _gap(coef, model.C, target, residual)
    if estimator == "NuSVC":  # each side has its own equality constraint, and the bound is rescaled with the margin
        sides = target > 0, target < 0
        return max(_gap(coef[side], mean_size / model.nu, target[side], residual[side]) for side in sides)
    signs = np.repeat([1.0, -1.0], len(coef))
    halves, residual = np.concatenate([coef.clip(min=0), coef.clip(max=0)]), np.tile(residual, 2)
    if estimator == "SVR":
        return _gap(halves, model.C, signs, residual - signs * model.epsilon)
    return max(_gap(halves[side], model.C, signs[side], residual[side]) for side in (signs > 0, signs < 0))


def _gap(coef: np.ndarray, bound: float, signs: np.ndarray, gain: np.ndarray) -> float:
    """The best gain from raising one coefficient and lowering another. Each lies between 0 and sign * bound."""
    size, slack = signs * coef / bound, 1e-6  # enough for coefficients stored in float32
    if ((size < -slack) | (size > 1 + 10 * slack)).any():
        return np.inf
    can_grow, can_shrink = size < 1 - slack, size > slack
    can_rise, can_fall = np.where(signs > 0, can_grow, can_shrink), np.where(signs > 0, can_shrink, can_grow)
    return float(max(0.0, gain[can_rise].max(initial=-np.inf) - gain[can_fall].min(initial=np.inf)))


def linear_objective(model: Any, X: Any, y: np.ndarray) -> float:
    """What a linear estimator with no weights and the default intercept minimises, summed over its binary problems."""
    weights = np.column_stack([np.atleast_2d(model.coef_), model.intercept_])
    scores = X @ weights[:, :-1].T + weights[:, -1]
    if hasattr(model, "epsilon"):
        losses = np.maximum(0, np.abs(scores - y[:, None]) - model.epsilon)
    else:
        losses = np.maximum(0, 1 - np.where(y[:, None] == np.unique(y)[-len(weights) :], scores, -scores))
    penalty = np.abs(weights).sum() if getattr(model, "penalty", "") == "l1" else (weights**2).sum() / 2
    return float(penalty + model.C * (losses ** (1 + model.loss.startswith("squared"))).sum())
