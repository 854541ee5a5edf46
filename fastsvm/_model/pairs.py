"""One-vs-one: the order of the pairs, LIBSVM's layout of their coefficients, and voting.

That layout has shape (n_classes - 1, support vectors). A vector's column holds its coefficient against each class
other than its own, in order.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastsvm._native.arrays import Array, Dtype, Index, Vector, arange, frozen

TIE_MARGIN = 1e-6  # by which the winner of a tied vote is raised above the other classes


@lru_cache(maxsize=4)
def class_pairs(n_classes: int) -> Index:
    """The first and second class of each problem, in LIBSVM's order. A positive score is for the first."""
    return frozen(np.array(np.triu_indices(n_classes, 1), np.int64))


def reordered(order: Index) -> tuple[Index, Vector]:
    """For each pair of the classes when taken in `order`: its usual number, and -1 if it is now reversed or else 1."""
    first, second = (order[side] for side in class_pairs(len(order)))
    return _problem_of(first, second, len(order)), np.where(first < second, 1.0, -1.0)


def _problem_of(one: Index, other: Index, n_classes: int) -> Index:
    first, second = np.minimum(one, other), np.maximum(one, other)
    return first * (2 * n_classes - first - 1) // 2 + second - first - 1


def to_libsvm_layout(problems: Index, vectors: Index, coef: Vector, classes: Index, n_classes: int) -> Array:
    """Lay out the entries of a (problems, support vectors) matrix. `classes` has the class of each support vector."""
    first, second = class_pairs(n_classes)
    own = classes[vectors]
    other = first[problems] + second[problems] - own
    packed = np.zeros((n_classes - 1, len(classes)))
    packed[other - (other > own), vectors] = coef
    return packed


def from_libsvm_layout(packed: Array, classes: Index) -> tuple[Index, Index, Vector]:
    """The inverse of `to_libsvm_layout`: the problem, the vector and the value of each entry, in order."""
    columns, rows = packed.T.nonzero()
    own = classes[columns]
    problems = _problem_of(own, rows + (rows >= own), len(packed) + 1)
    order = problems.argsort(kind="stable")
    return problems[order], columns[order], packed[rows, columns][order]


def votes(scores: Array, n_classes: int) -> Array:
    """The number of pairs that each class wins, with shape (rows, classes)."""
    return _net(scores.T > 0, n_classes).T + arange(n_classes)


def class_scores(scores: Array, n_classes: int, first_wins_ties: bool = False) -> Array:
    """Votes, with ties broken by total confidence, as in scikit-learn.

    With `first_wins_ties`, the first of the leaders is raised just above the others, so that the argmax is the vote's.
    """
    confidence = _net(scores.T, n_classes).T
    counted = votes(scores, n_classes)
    result = np.ascontiguousarray(counted + confidence / (3 * (np.abs(confidence) + 1)))
    if first_wins_ties:
        tied = np.flatnonzero(result.argmax(axis=1) != counted.argmax(axis=1))
        result[tied, counted[tied].argmax(axis=1)] = result[tied].max(axis=1) + TIE_MARGIN
    return result


def _net(by_pair: Array, n_classes: int) -> Array:
    """For each class, the sum over the pairs in which it is first, less that over those in which it is second."""
    dtype = np.dtype(np.int32 if by_pair.dtype == bool else np.float64)
    return _incidence(n_classes, dtype) @ np.ascontiguousarray(by_pair, dtype)


@lru_cache(maxsize=4)
def _incidence(n_classes: int, dtype: Dtype) -> Any:
    first, second = class_pairs(n_classes)
    signs = np.array([1, -1], dtype).repeat(len(first))
    matrix = sp.csr_array((signs, (np.append(first, second), np.tile(arange(len(first)), 2))))
    return matrix.toarray() if dtype.kind == "i" and n_classes <= 4 else matrix  # to spare a small fit SciPy's checks
