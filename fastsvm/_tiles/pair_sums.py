"""The scores of a one-vs-one model of many classes, from stored kernel values.

The tiles keep one row in each SIMD lane, so with thousands of pairs even one row costs a full panel of totals for
each. Here the lanes hold the rival classes of one support vector instead.
"""

from typing import NamedTuple

import numpy as np

from fastsvm._native.arrays import Array, Index
from fastsvm._native.jit import compiled


class PairWeights(NamedTuple):
    coef: Array  # (support vectors, classes - 1), the transpose of LIBSVM's layout
    class_starts: Index  # the first support vector of each class, and then their number
    columns: Index  # the row of the kernel values that belongs to each support vector


@compiled(dtype_args=1)
def pair_sums(values: Array, weights: PairWeights, out: Array) -> None:
    """Write the sums to `out`, which has shape (rows, pairs). `values` has shape (columns, rows or more)."""
    coef, starts, columns = weights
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
