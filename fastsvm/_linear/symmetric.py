"""Forms X'DX. BLAS would, but on threads that `n_jobs` does not control.

A symmetric matrix is held in the upper triangle of a square array whose side is a `padded_size`.
"""

import numpy as np

from fastsvm._linear.matrix import Matrix, span
from fastsvm._native import simd
from fastsvm._native.arrays import Array, Index, Vector
from fastsvm._native.jit import compiled, helper
from fastsvm._native.machine import REGISTER_BYTES
from fastsvm._native.simd import element

LANES = 2 * REGISTER_BYTES // 8  # the float64 values in two registers
_PANEL_ROWS = 64  # that are handled at a time


def padded_size(size: int) -> int:
    return -(-size // LANES) * LANES


@helper
def _add_products(total: Array, left: Array, right: Array, depth: int) -> None:
    """total += left[:depth].T @ right[:depth], in the upper triangle."""
    size = total.shape[1]
    for j in range(0, size, LANES):
        for i in range(0, j + LANES, 4):
            at = i * size + j
            a, b = simd.load(total, at, 2), simd.load(total, at + size, 2)
            c, d = simd.load(total, at + 2 * size, 2), simd.load(total, at + 3 * size, 2)
            for row in range(depth):
                values = simd.load(right, row * size + j, 2)
                factors = row * size + i
                a = simd.add_product(a, values, element(left, factors))
                b = simd.add_product(b, values, element(left, factors + 1))
                c = simd.add_product(c, values, element(left, factors + 2))
                d = simd.add_product(d, values, element(left, factors + 3))
            simd.store(total, at, a)
            simd.store(total, at + size, b)
            simd.store(total, at + 2 * size, c)
            simd.store(total, at + 3 * size, d)


@compiled(dtype_args=1)
def add_dense_outer_products(X: Matrix, rows: Index, factors: Vector, columns: Index, total: Array) -> None:
    """total += Z' diag(factors) Z, where Z is [X[rows][:, columns], 1] and X is dense."""
    size = total.shape[1]
    count = len(columns)
    plain, scaled = np.zeros((_PANEL_ROWS, size)), np.zeros((_PANEL_ROWS, size))
    for first in range(0, len(rows), _PANEL_ROWS):
        depth = min(_PANEL_ROWS, len(rows) - first)
        for i in range(depth):
            start = element(rows, first + i) * X.width
            if count == X.width:
                for j in range(count):
                    plain[i, j] = element(X.values, start + j)
            else:
                for j in range(count):
                    plain[i, j] = element(X.values, start + columns[j])
            plain[i, count] = 1.0
        for i in range(depth):
            for at in range(i * size, (i + 1) * size, LANES):
                simd.store(scaled, at, simd.multiply(simd.load(plain, at, 2), element(factors, first + i)))
        _add_products(total, scaled, plain, depth)


@compiled(dtype_args=1)
def add_sparse_outer_products(X: Matrix, rows: Index, factors: Vector, places: Index, total: Array) -> None:
    """The same for a sparse X. `places` has the column of Z for each feature, or -1, and last that of the ones."""
    columns, values = np.empty(len(total) + 1, np.uint64), np.empty(len(total) + 1)
    for i in range(len(rows)):
        count = np.uint64(0)
        for entry in range(*span(X, rows[i])):
            place = element(places, element(X.features, entry))
            columns[count], values[count] = place, element(X.values, entry)
            count += np.uint64(place >= 0)
        columns[count], values[count] = places[X.width], 1.0
        for a in range(np.int64(count) + 1):
            row = columns[a]
            factor = factors[i] * values[a]
            for b in range(a, np.int64(count) + 1):
                total[row, element(columns, b)] += factor * element(values, b)
