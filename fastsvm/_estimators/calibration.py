"""Turns scores into probabilities.

One-vs-rest scores go through a softmax with one slope and an offset for each class, and where the data call for it
each class also draws on the others' scores. A pair of classes gets Platt's sigmoid, which is the two-class softmax;
the pairs are then coupled as in Wu, Lin and Weng (2004).
"""

import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from fastsvm._estimators.pairs import class_pairs
from fastsvm._native.arrays import Array, Index, Vector

_LEAST_PAIR_PROBABILITY = 1e-7
_LEAST_SLOPE = 1e-3  # on standardised scores; a negative one would only be fitting noise
_RIDGE = 1e-3
_MIXING_RIDGE = 1.0
_MOST_MIXED_CLASSES = 64


def softmax_probabilities(scores: Array, A: Array, B: Vector) -> Array:
    """softmax(-(scores @ A + B)), where a vector A stands for a diagonal matrix."""
    # Not a matrix product, whose rounding depends on the number of rows.
    scaled = A * scores if A.ndim == 1 else sum(scores[:, [c]] * A[c] for c in range(len(A)))
    return np.maximum(softmax(np.ascontiguousarray(-(scaled + B)), axis=1), np.finfo(float).tiny)


def pairwise_probabilities(scores: Array, A: Vector, B: Vector, as_libsvm: bool) -> Array:
    """`scores` is (rows, pairs), positive for each pair's first class."""
    first_wins = np.clip(expit(-(A * scores + B)), _LEAST_PAIR_PROBABILITY, 1 - _LEAST_PAIR_PROBABILITY)
    if len(A) == 1:
        return np.hstack([first_wins, 1 - first_wins])
    count = math.isqrt(2 * len(A)) + 1
    first, second = class_pairs(count)
    wins = np.zeros((len(scores), count, count))
    wins[:, first, second], wins[:, second, first] = first_wins, 1 - first_wins
    # Minimise the sum of (wins[j, i] * p[i] - wins[i, j] * p[j])**2, which is p'Qp, subject to sum(p) = 1.
    Q = -wins * wins.transpose(0, 2, 1)
    Q[:, np.arange(count), np.arange(count)] = (wins**2).sum(axis=1)
    if as_libsvm:
        return _couple_roughly(Q)
    p = np.maximum(np.linalg.solve(Q + 1, np.ones((len(Q), count, 1)))[:, :, 0], np.finfo(float).tiny)
    return p / p.sum(axis=1, keepdims=True)


def _couple_roughly(Q: Array) -> Array:
    """The paper's coordinate iteration, stopped where LIBSVM stops it."""
    count = Q.shape[1]
    p = np.full(Q.shape[:2], 1 / count)
    for _ in range(max(100, count)):
        slopes = np.einsum("nij,nj->ni", Q, p)
        open_rows = np.flatnonzero(
            np.abs(slopes - (slopes * p).sum(axis=1, keepdims=True)).max(axis=1) >= 0.005 / count
        )
        if not len(open_rows):
            break
        part, guess = Q[open_rows], p[open_rows]
        for c in range(count):
            slopes = np.einsum("nij,nj->ni", part, guess)
            guess[:, c] += ((slopes * guess).sum(axis=1) - slopes[:, c]) / part[:, c, c]
            guess /= guess.sum(axis=1, keepdims=True)
        p[open_rows] = guess
    return p


def fit_sigmoid(scores: Vector, is_first: Array, weights: Vector) -> tuple[float, float]:
    """A and B such that the first class has probability 1 / (1 + exp(A * score + B))."""
    A, B = fit_softmax(np.column_stack([scores, np.zeros_like(scores)]), np.where(is_first, 0, 1), weights)
    return A[0], B[0] - B[1]


def fit_softmax(scores: Array, labels: Index, weights: Vector) -> tuple[Vector, Vector]:
    """A and B such that class c has probability in proportion to exp(-(A[c] * scores[c] + B[c]))."""
    count = scores.shape[1]
    targets = _smoothed_targets(labels, weights, count)
    means = (scores.T * weights).sum(axis=1) / weights.sum()
    x = np.ascontiguousarray(scores.T) - means[:, None]
    unit = math.sqrt((x**2 * weights).sum() / (count * weights.sum())) or 1.0
    x /= unit
    ridge = _RIDGE * min(1.0, weights.mean())

    def evaluate(guess: Vector) -> tuple[float, Array]:
        loss, p = _log_loss(guess[0] * x + guess[1:, None], targets, weights)
        return loss + ridge * (guess**2).sum() / 2, p

    guess = np.append(1.0, np.zeros(count))  # the slope, then the offsets
    loss, p = evaluate(guess)
    for _ in range(100):
        residual, weighted, centred = (p - targets) * weights, p * weights, x - (p * x).sum(axis=0)
        gradient = np.append((residual * x).sum(), residual.sum(axis=1)) + ridge * guess
        hessian = np.empty((count + 1, count + 1))
        hessian[0, 0] = (weighted * centred**2).sum()
        hessian[0, 1:] = hessian[1:, 0] = (weighted * centred).sum(axis=1)
        hessian[1:, 1:] = np.diag(weighted.sum(axis=1)) - weighted @ p.T
        if guess[0] <= _LEAST_SLOPE and gradient[0] > 0:  # hold the slope at its bound
            gradient[0] = hessian[0, 1:] = hessian[1:, 0] = 0
        step = np.linalg.solve(hessian + (ridge + 1e-12 * weights.sum()) * np.eye(count + 1), gradient)
        if step @ gradient <= 1e-10 * loss:
            break
        for length in 0.5 ** np.arange(30):
            trial = guess - length * step
            trial[0] = max(trial[0], _LEAST_SLOPE)
            trial_loss, trial_p = evaluate(trial)
            if trial_loss < loss:
                guess, loss, p = trial, trial_loss, trial_p
                break
        else:
            break
    slope = guess[0] / unit
    return np.full(count, -slope), slope * means - guess[1:]


def fit_one_vs_rest(scores: Array, labels: Index, weights: Vector) -> tuple[Array, Vector]:
    """A and B for `softmax_probabilities`. A is a matrix if that gains more than Akaike's criterion asks.

    A class that lies between others, as grades do, has a poor score of its own and is better told from theirs.
    """
    A, B = fit_softmax(scores, labels, weights)
    count, means = len(A), (scores.T * weights).sum(axis=1) / weights.sum()
    if count > _MOST_MIXED_CLASSES:
        return A, B
    targets, x = _smoothed_targets(labels, weights, count), np.ascontiguousarray(scores.T) - means[:, None]
    weights = weights / weights.max()
    weights *= weights.sum() / (weights**2).sum()  # to the effective number of rows: repeats are no new evidence
    unit = math.sqrt((x**2 * weights).sum() / (count * weights.sum())) or 1.0
    logits, price = -(A * scores + B).T, (count - 1) ** 2 + 2
    plain_loss = _log_loss(logits.copy(), targets, weights)[0]
    if plain_loss < 4 * price or -A[0] * unit < 2 * _LEAST_SLOPE:  # too little to gain, or only noise to fit
        return A, B
    x = np.vstack([x / unit, np.ones(len(labels))])
    # Search in whitened coordinates, which takes far fewer steps.
    values, vectors = np.linalg.eigh((x * weights) @ x.T / count + _MIXING_RIDGE * np.eye(count + 1))
    whiten = (vectors / np.sqrt(values)).T

    def evaluate(guess: Vector) -> tuple[float, Vector]:
        change = guess.reshape(count, -1) @ whiten
        loss, p = _log_loss(logits + change @ x, targets, weights)
        gradient = ((p - targets) * weights) @ x.T + _MIXING_RIDGE * change
        return loss + _MIXING_RIDGE * (change**2).sum() / 2, (gradient @ whiten.T).ravel()

    options = {"maxiter": 50, "ftol": 1e-6}
    found = minimize(evaluate, np.zeros(count * (count + 1)), jac=True, method="L-BFGS-B", options=options)
    if not plain_loss - found.fun > price:
        return A, B
    change = found.x.reshape(count, -1) @ whiten
    mixing = change[:, :-1].T / unit
    return np.diag(A) - mixing, B + means @ mixing - change[:, -1]


def _smoothed_targets(labels: Index, weights: Vector, count: int) -> Array:
    """(classes, rows). As Platt has it, n rows of a class can show it to be no surer than (n + 1) / (n + 2)."""
    doubt = (1 / (np.bincount(labels, np.maximum(weights, 1), count) + 2))[labels]  # a light row is still a row
    return np.where(np.arange(count)[:, None] == labels, 1 - doubt, doubt / (count - 1))


def _log_loss(logits: Array, targets: Array, weights: Vector) -> tuple[float, Array]:
    """The loss and the probabilities. `logits` is (classes, rows), and is overwritten."""
    logits -= logits.max(axis=0)
    odds = np.exp(logits)
    total = odds.sum(axis=0)
    return (weights * (np.log(total) - (targets * logits).sum(axis=0))).sum(), odds / total
