"""The scores and the winners of a one-vs-one model of many classes, from stored kernel values.

The tiles keep one row in each SIMD lane, so with thousands of pairs even one row costs a full panel of totals for
each. Here the lanes hold the rival classes of one support vector instead.
"""

from typing import NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled, inlined
from fastsvm._native.simd import element

_LEAST_LEAD = 1e-6  # so that the order of a sum cannot decide who wins


class PairWeights(NamedTuple):
    coef: Array  # (support vectors, classes - 1), the transpose of LIBSVM's layout
    by_rival: Array  # the same in LIBSVM's layout
    class_starts: Index  # the first support vector of each class, and then their number
    columns: Index  # the row of the kernel values that belongs to each support vector


@compiled(dtype_args=1)
def pair_sums(values: Array, weights: PairWeights, out: Array) -> None:
    """Write the sums to `out`, which has shape (rows, pairs). `values` has shape (columns, rows or more)."""
    coef, _, starts, columns = weights
    n_rivals = coef.shape[1]
    own = np.empty(n_rivals)
    strides = np.empty(n_rivals + 1, np.int64)
    for first in range(n_rivals + 1):  # the pair (first, second) is number strides[first] + second - 1
        strides[first] = first * (2 * n_rivals - first - 1) // 2
    for label in range(n_rivals + 1):
        for row in range(len(out)):
            for rival in range(n_rivals):
                own[rival] = 0.0
            for vector in range(starts[label], starts[label + 1]):
                value = np.float64(values[columns[vector], row])
                against = coef[vector]
                for rival in range(n_rivals):
                    own[rival] += value * against[rival]
            sums = out[row]
            later = out[row, strides[label] + label :]
            for rival in range(label):
                sums[np.uint64(strides[rival] + label - 1)] += own[rival]
            for rival in range(n_rivals - label):
                later[rival] = own[np.uint64(label + rival)]


@inlined
def _lead(values: Array, weights: PairWeights, intercepts: Vector, one: int, other: int) -> float:
    """The score of one pair from a row's kernel value with each support vector. It is positive if `one` wins."""
    _, coef, starts, _ = weights
    first, second = min(one, other), max(one, other)
    total = intercepts[first * (2 * len(coef) - first - 1) // 2 + second - 1]
    for label, rival in ((first, second - 1), (second, first)):
        for vector in range(starts[label], starts[label + 1]):
            total += element(values, vector) * element(coef, rival * coef.shape[1] + vector)
    return total if one == first else -total


@compiled(dtype_args=1)
def find_unbeaten(values: Array, weights: PairWeights, intercepts: Vector, winners: Index) -> None:
    """Replace a guess for each row of `values` with the class that clearly wins all its pairs, or else with -1.

    Such a class has the most votes. It survives any knockout, so one round finds it, and another confirms it.
    """
    for row in range(len(winners)):
        best, winners[row] = winners[row], -1
        for _ in range(2):
            is_clear = True
            for rival in range(len(weights.by_rival) + 1):
                if rival != best:
                    lead = _lead(values[row], weights, intercepts, best, rival)
                    is_clear &= _LEAST_LEAD < lead < np.inf
                    best = rival if lead < 0 else best
            if is_clear:
                winners[row] = best
                break
