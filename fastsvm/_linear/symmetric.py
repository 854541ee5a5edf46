"""Forms X'DX and solves with it. BLAS would do both, but on threads that `n_jobs` does not control.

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
_PIVOTS = 32
_LEAST_PIVOT = 1e-15  # relative to its diagonal entry; anything less is rounding error


def padded_size(size: int) -> int:
    return -(-size // LANES) * LANES


@helper
def _add_products(total: Array, left: Array, right: Array, depth: int, first: int) -> None:
    """total += left[:depth].T @ right[:depth], in the upper triangle from row and column `first` on."""
    size = total.shape[1]
    for j in range(first, size, LANES):
        for i in range(first, j + LANES, 4):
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
        _add_products(total, scaled, plain, depth, 0)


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


@compiled()
def factorise(matrix: Array, scale: float, diagonal: Vector, U: Array) -> None:
    """Cholesky's U, with U'U = scale * matrix + diag(diagonal) in the first len(diagonal) rows and columns.

    Pivots that rounding has destroyed are raised, so the factor is always that of a positive definite matrix.
    """
    size = len(matrix)
    count = len(diagonal)
    negated = np.empty((_PIVOTS, size))
    for i in range(size):
        for at in range(i * size + i - i % LANES, (i + 1) * size, LANES):
            simd.store(U, at, simd.multiply(simd.load(matrix, at, 2), scale))
    for first in range(0, count, _PIVOTS):
        last = min(first + _PIVOTS, count)
        for i in range(first, last):
            for j in range(i - i % LANES, size, LANES):
                row = simd.load(U, i * size + j, 2)
                for above in range(first, i):
                    row = simd.add_product(row, simd.load(U, above * size + j, 2), -element(U, above * size + i))
                simd.store(U, i * size + j, row)
            least = max(diagonal[i], _LEAST_PIVOT * count * abs(scale * matrix[i, i]), 1e-200)
            pivot = np.sqrt(max(U[i, i] + diagonal[i], least))
            for j in range(i - i % LANES, size, LANES):
                row = simd.multiply(simd.load(U, i * size + j, 2), 1 / pivot)
                simd.store(U, i * size + j, row)
                simd.store(negated, (i - first) * size + j, simd.multiply(row, -1.0))
            U[i, i] = pivot
        if last < count:
            _add_products(U, negated, U[first:], _PIVOTS, last)


@compiled(reorder_sums=True)
def solve_factorised(U: Array, x: Vector) -> None:
    """Replace x with the solution of U'U solution = x."""
    size = len(U)
    count = len(x)
    for i in range(count):
        x[i] = solved = x[i] / U[i, i]
        for j in range(count - i - 1):
            x[np.uint64(i + 1 + j)] -= solved * element(U, i * size + i + 1 + j)
    for i in range(count - 1, -1, -1):
        known = 0.0
        for j in range(count - i - 1):
            known += element(U, i * size + i + 1 + j) * element(x, i + 1 + j)
        x[i] = (x[i] - known) / U[i, i]


def solve(matrix: Array, scale: float, diagonal: Vector, right_side: Vector) -> Vector:
    """The x with (scale * matrix + diag(diagonal)) x = right_side."""
    U = np.empty_like(matrix)
    x = right_side.copy()
    factorise(matrix, scale, diagonal, U)
    solve_factorised(U, x)
    return x
