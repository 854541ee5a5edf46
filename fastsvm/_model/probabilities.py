"""Turns scores into probabilities, with the A and B that `_training.calibration` has fitted.

One-vs-rest scores go through a softmax. A pair of classes gets Platt's sigmoid, and the pairs are then coupled by the
method of Wu, Lin and Weng that LIBSVM uses.
"""

import math
from functools import lru_cache

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax

from fastsvm._model.pairs import class_pairs
from fastsvm._native.arrays import Array, Index, Vector, arange

LEAST_PAIR_PROBABILITY = 1e-7


def softmax_probabilities(scores: Array, A: Array, B: Vector) -> Array:
    """softmax(-(scores @ A + B)), where a vector A stands for a diagonal matrix."""
    # This avoids a matrix product, whose rounding would depend on the number of rows.
    scaled = A * scores if A.ndim == 1 else sum(scores[:, [c]] * A[c] for c in range(len(A)))
    return np.maximum(softmax(np.ascontiguousarray(-(scaled + B)), axis=1), np.finfo(float).tiny)


def pair_probabilities(scores: Array, A: Vector, B: Vector) -> Array:
    """Platt's sigmoid of each column, which is kept away from 0 and 1."""
    return np.clip(expit(-(A * scores + B)), LEAST_PAIR_PROBABILITY, 1 - LEAST_PAIR_PROBABILITY)


def pairwise_probabilities(scores: Array, A: Vector, B: Vector, as_libsvm: bool) -> Array:
    """`scores` has shape (rows, pairs), and is positive where the first class of a pair wins."""
    if len(A) == 1:
        first_wins = pair_probabilities(scores, A, B)
        return np.hstack([first_wins, 1 - first_wins])
    Q = coupling_forms(scores, A, B)
    if as_libsvm:
        return couple_as_libsvm(Q)
    p = np.maximum(np.linalg.solve(Q + 1, np.ones((*Q.shape[:2], 1)))[:, :, 0], np.finfo(float).tiny)
    return p / p.sum(axis=1, keepdims=True)


def coupling_forms(scores: Array, A: Vector, B: Vector) -> Array:
    """For each row, the matrix Q such that the probabilities minimise p'Qp subject to sum(p) = 1.

    With r[i, j] the probability that i beats j, p'Qp is the sum of (r[j, i] * p[i] - r[i, j] * p[j])**2.
    """
    first_wins = pair_probabilities(scores, A, B)
    count = math.isqrt(2 * len(A)) + 1
    pair_at, by_class = _layout(count)
    first_loses = 1 - first_wins
    Q = (-first_wins * first_loses).take(pair_at, axis=1)
    Q.reshape(len(Q), -1)[:, :: count + 1] = (by_class @ np.hstack([first_loses**2, first_wins**2]).T).T
    return Q


@lru_cache(maxsize=4)
def _layout(n_classes: int) -> tuple[Index, sp.csr_array]:
    """The pair at each place of a square matrix; and what sums a value for each side of each pair by its class."""
    first, second = class_pairs(n_classes)
    pair_at = np.zeros((n_classes, n_classes), np.int64)
    sides = np.append(first, second)
    pair_at[first, second] = pair_at[second, first] = arange(len(first))
    return pair_at, sp.csr_array((np.ones(len(sides)), (sides, arange(len(sides)))))


def couple_as_libsvm(Q: Array) -> Array:
    """Minimise by coordinate descent, and stop as early as LIBSVM does, so that an imported model agrees with it."""
    count = Q.shape[1]
    p = np.full(Q.shape[:2], 1 / count)
    for _ in range(max(100, count)):
        slopes = np.einsum("nij,nj->ni", Q, p)
        residuals = np.abs(slopes - (slopes * p).sum(axis=1, keepdims=True)).max(axis=1)
        open_rows = np.flatnonzero(residuals >= 0.005 / count)
        if not len(open_rows):
            break
        part = Q[open_rows]
        guess = p[open_rows]
        slopes = slopes[open_rows]
        for c in range(count):
            step = ((slopes * guess).sum(axis=1) - slopes[:, c]) / part[:, c, c]
            guess[:, c] += step
            total = guess.sum(axis=1, keepdims=True)
            guess, slopes = guess / total, (slopes + step[:, None] * part[:, c]) / total
        p[open_rows] = guess
    return p
