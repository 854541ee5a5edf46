"""Measures how far alpha is from the KKT conditions, overall and variable by variable."""

from typing import NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled, helper
from fastsvm._native.simd import element, put
from fastsvm._solver.qp.problem import Variables

LAST_VIOLATOR_RANK = 160
N_RANKS = 2 * LAST_VIOLATOR_RANK + 1
_SMALLEST_BITS = (127 - 12) << 3  # the exponent and first three mantissa bits of 2**-12 as a float32


class KKT(NamedTuple):
    violation: float
    n_free: int
    biases: Vector  # for each group, the mean gradient of its free variables if it has any
    extremes: Index  # the maximal violating pair of each group: the variables to raise and to lower, or -1


def check_kkt(variables: Variables, n_groups: int) -> KKT:
    biases = np.empty(n_groups)
    extremes = np.empty(2 * n_groups, np.int64)
    violation, n_free = _check_kkt(variables, biases, extremes)
    return KKT(violation, n_free, biases, extremes)


@helper
def measure_kkt(variables: Variables, biases: Vector, extremes: Index) -> tuple[float, int]:
    """`check_kkt` for compiled code, which writes two of its results to arrays."""
    alpha, gradient, lower, upper, groups = variables
    violation = 0.0
    total_free = 0
    for group in range(len(biases)):
        top, i_top = -np.inf, -1
        bottom, i_bottom = np.inf, -1
        free_sum, n_free = 0.0, 0
        for i in range(len(alpha)):
            is_own, value, slope = element(groups, i) == group, element(alpha, i), element(gradient, i)
            rises, falls = is_own & (value < element(upper, i)), is_own & (value > element(lower, i))
            if (slope > top) & rises:
                top, i_top = slope, i
            if (slope < bottom) & falls:
                bottom, i_bottom = slope, i
            n_free += rises & falls
            free_sum += slope * (rises & falls)
        if n_free:
            bias = free_sum / n_free
        elif i_top >= 0 and i_bottom >= 0:
            bias = (top + bottom) / 2
        else:
            bias = top if i_top >= 0 else bottom if i_bottom >= 0 else 0.0
        put(biases, group, bias)
        put(extremes, 2 * group, i_top)
        put(extremes, 2 * group + 1, i_bottom)
        violation = top - bottom if top - bottom > violation else violation
        total_free += n_free
    return violation, total_free


_check_kkt = compiled()(measure_kkt)


@compiled()
def rank_variables(variables: Variables, biases: Vector, violation: float, ranks: Array, sides: Array) -> int:
    """Rank each variable by how far its gradient is from its group's bias. Return how many are free or violate.

    Those get ranks from 1, the worst, to LAST_VIOLATOR_RANK. The others get higher ranks the more slack they have.
    Rank 0 is left for variables that must be selected. The ranks are the bins of a logarithmic histogram, 8 to each
    doubling, so that the best can be picked by counting instead of sorting.

    A variable's side is twice its group, plus 1 if it would move down.
    """
    alpha, gradient, lower, upper, groups = variables
    first_bias, last_bias = biases[0], biases[-1]
    unit = 1 / violation
    count = 0
    for i in range(len(alpha)):
        excess = gradient[i] - (last_bias if groups[i] else first_bias)
        rises, falls = alpha[i] < upper[i], alpha[i] > lower[i]
        downward = falls & ((excess < 0) | (not rises))
        relative = (-excess if downward else excess) * unit
        size = int(np.float32(abs(relative)).view(np.int32) >> 20) - _SMALLEST_BITS
        size = 0 if size < 0 else LAST_VIOLATOR_RANK - 1 if size >= LAST_VIOLATOR_RANK else size
        ranks[i] = LAST_VIOLATOR_RANK - size if relative >= 0 else LAST_VIOLATOR_RANK + 1 + size
        sides[i] = 2 * groups[i] + downward
        count += relative >= 0
    return count
