"""Turns scores into probabilities.

One-vs-rest scores go through a softmax with one slope and an offset for each class. A pair of classes is the
two-class case of that, which is Platt's sigmoid; the pairs are then coupled as in Wu, Lin and Weng (2004).
"""

import math

import numpy as np
from scipy.special import expit, softmax

from fastsvm._estimators.pairs import class_pairs
from fastsvm._native.arrays import Array, Index, Vector

_LEAST_PAIR_PROBABILITY = 1e-7
_LEAST_SLOPE = 1e-3  # on standardised scores; a negative one would only be fitting noise
_RIDGE = 1e-3


def softmax_probabilities(scores: Array, A: Vector, B: Vector) -> Array:
    return np.maximum(softmax(np.ascontiguousarray(-(A * scores + B)), axis=1), np.finfo(float).tiny)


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
    # Platt's smoothing: n rows of a class can show it to be no surer than (n + 1) / (n + 2).
    doubt = (1 / (np.bincount(labels, weights, count) + 2))[labels]
    targets = np.where(np.arange(count)[:, None] == labels, 1 - doubt, doubt / (count - 1))
    means = (scores.T * weights).sum(axis=1) / weights.sum()
    x = np.ascontiguousarray(scores.T) - means[:, None]
    unit = math.sqrt((x**2 * weights).sum() / (count * weights.sum())) or 1.0
    x /= unit
    ridge = _RIDGE * min(1.0, weights.mean())

    def evaluate(guess: Vector) -> tuple[float, Array]:
        logits = guess[0] * x + guess[1:, None]
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        total = odds.sum(axis=0)
        return (weights * (np.log(total) - (targets * logits).sum(axis=0))).sum() + ridge * (
            guess**2
        ).sum() / 2, odds / total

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
