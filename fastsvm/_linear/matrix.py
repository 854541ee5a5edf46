"""Dense or CSR rows as compiled code reads them in place, and the loops over those rows.

BLAS could form X'DX, but on threads that `n_jobs` does not control. Here such a symmetric matrix is held in the upper
triangle of a square array whose side is a `padded_size`.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from fastsvm._native import simd
from fastsvm._native.arrays import Array, Data, Dtype, Index, Vector, read_only
from fastsvm._native.jit import compiled, helper, inlined
from fastsvm._native.machine import REGISTER_BYTES
from fastsvm._native.simd import element

LANES = 2 * REGISTER_BYTES // 8  # the float64 values in two registers
_PANEL_ROWS = 64  # that are added to X'DX at a time
_NO_FEATURES, _NO_STARTS = read_only(np.zeros(0, np.int32)), read_only(np.zeros(0, np.int64))


class Matrix(NamedTuple):
    """The arrays of a CSR matrix. A dense matrix has only `values`, row after row."""

    values: Array  # float32 or float64; all arithmetic is in float64
    features: Array
    starts: Index
    width: int

    @classmethod
    def of(cls, X: Data) -> "Matrix":
        """A view of X, which must be CSR or an array for which `is_native` holds."""
        if not sp.issparse(X):
            return cls(read_only(X).reshape(-1), _NO_FEATURES, _NO_STARTS, X.shape[1])
        values = read_only(np.ascontiguousarray(X.data))
        features = read_only(np.ascontiguousarray(X.indices, np.int32))
        starts = read_only(np.ascontiguousarray(X.indptr, np.int64))
        return cls(values, features, starts, int(X.shape[1]))

    @property
    def dtype(self) -> Dtype:
        return self.values.dtype


@inlined
def span(X: Matrix, row: int) -> tuple[int, int]:
    """Where a row's entries begin and end in `values`."""
    if len(X.starts):
        return element(X.starts, row), element(X.starts, row + 1)
    return row * X.width, (row + 1) * X.width


@inlined
def fetch_row(X: Matrix, row: int) -> None:
    """Start to bring a row into the cache. The hardware follows on by itself, but cannot guess a random order."""
    start, stop = span(X, row)
    for entry in range(start, min(stop, start + 64), 8):
        simd.prefetch_to_read(X.values, entry)
    for entry in range(start, min(stop, start + 64) if len(X.starts) else 0, 16):
        simd.prefetch_to_read(X.features, entry)


@inlined
def dot(X: Matrix, row: int, w: Vector) -> float:
    start, stop = span(X, row)
    total = 0.0
    if len(X.starts):
        for entry in range(start, stop):
            total += element(X.values, entry) * element(w, element(X.features, entry))
    else:
        for j in range(X.width):
            total += element(X.values, start + j) * element(w, j)
    return total


@inlined
def add_row(X: Matrix, row: int, factor: float, total: Vector) -> None:
    """total += factor * X[row]."""
    start, stop = span(X, row)
    if len(X.starts):
        for entry in range(start, stop):
            total[np.uint32(element(X.features, entry))] += factor * element(X.values, entry)
    else:
        for j in range(X.width):
            total[j] += factor * element(X.values, start + j)


@inlined
def score_rows(X: Matrix, rows: Index, w: Vector, intercept: float, out: Vector) -> None:
    """out = X[rows] @ w + intercept."""
    last = len(rows) - 1
    if len(X.starts):
        for i in range(len(rows)):
            out[i] = dot(X, rows[i], w) + intercept
        return
    for i in range(0, len(rows), 4):  # four rows share each load of w; the last may be repeated
        b, c, d = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        at_a, at_b = element(rows, i) * X.width, element(rows, b) * X.width
        at_c, at_d = element(rows, c) * X.width, element(rows, d) * X.width
        sum_a = sum_b = sum_c = sum_d = 0.0
        for j in range(X.width):
            sum_a += element(X.values, at_a + j) * w[j]
            sum_b += element(X.values, at_b + j) * w[j]
            sum_c += element(X.values, at_c + j) * w[j]
            sum_d += element(X.values, at_d + j) * w[j]
        out[np.uint64(i)], out[np.uint64(b)] = sum_a + intercept, sum_b + intercept
        out[np.uint64(c)], out[np.uint64(d)] = sum_c + intercept, sum_d + intercept


@inlined
def sum_rows(X: Matrix, rows: Index, factors: Vector, kept: Index, total: Vector) -> None:
    """total += factors @ [X[rows], 1]. `kept` is scratch space for the rows whose factor is not zero."""
    count = 0
    ones = 0.0
    for i in range(len(rows)):
        kept[np.uint64(count)] = i
        count += factors[i] != 0
    for i in range(len(rows)):
        ones += factors[i]
    total[X.width] += ones
    in_fours = 0 if len(X.starts) else count - count % 4
    for i in range(0, in_fours, 4):
        a, b, c, d = element(kept, i), element(kept, i + 1), element(kept, i + 2), element(kept, i + 3)
        at_a, at_b = element(rows, a) * X.width, element(rows, b) * X.width
        at_c, at_d = element(rows, c) * X.width, element(rows, d) * X.width
        by_a, by_b, by_c, by_d = element(factors, a), element(factors, b), element(factors, c), element(factors, d)
        for j in range(X.width):
            first_two = by_a * element(X.values, at_a + j) + by_b * element(X.values, at_b + j)
            total[j] += first_two + by_c * element(X.values, at_c + j) + by_d * element(X.values, at_d + j)
    for i in range(in_fours, count):
        add_row(X, element(rows, element(kept, i)), element(factors, element(kept, i)), total)


@helper
def shuffle(order: Index, random: Array) -> None:
    """`random` holds the uint64 state of a linear congruential generator, so that threads share no state."""
    state = random[0]
    for i in range(len(order) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = ((state >> np.uint64(32)) * np.uint64(i + 1)) >> np.uint64(32)
        order[i], order[j] = order[j], order[i]
    random[0] = state


@compiled(dtype_args=1)
def fill_scores(X: Matrix, rows: Index, W: Array, intercepts: Vector, start: int, stop: int, out: Array) -> None:
    """out[:, start:stop] = W @ X[rows[start:stop]].T + intercepts, reading X from memory once for all of W."""
    block = max(4, 8192 // X.width) if len(X.starts) == 0 else 4096
    for first in range(start, stop, block):
        last = min(first + block, stop)
        for k in range(len(W)):
            score_rows(X, rows[first:last], W[k], intercepts[k], out[k, first:last])


@compiled()
def interleave(W: Array, out: Array) -> None:
    """out = W.T, with zeros in any further columns. NumPy's copy takes several times as long."""
    for j in range(len(out)):
        for k in range(out.shape[1]):
            out[j, k] = W[k, j] if k < len(W) else 0.0


@compiled(dtype_args=1)
def fill_interleaved_scores(X: Matrix, rows: Index, weights: Array, start: int, stop: int, out: Array) -> None:
    """`fill_scores` for sparse rows, with one problem in each SIMD lane.

    `weights` has a row of two registers for each feature, and a last one for the intercepts.
    """
    n_lanes = simd.lanes(weights, 2)
    totals = np.empty(weights.shape[1])
    for i in range(start, stop):
        total = simd.load(weights, X.width * n_lanes, 2)
        for entry in range(*span(X, rows[i])):
            column = simd.load(weights, element(X.features, entry) * n_lanes, 2)
            total = simd.add_product(total, column, element(X.values, entry))
        simd.store(totals, 0, total)
        for k in range(len(out)):
            out[k, np.uint64(i)] = totals[k]


@compiled(dtype_args=1)
def add_weighted_rows(X: Matrix, rows: Index, factors: Vector, total: Vector) -> None:
    kept = np.empty(1024, np.int64)
    for first in range(0, len(rows), len(kept)):
        sum_rows(X, rows[first : first + len(kept)], factors[first : first + len(kept)], kept, total)


@compiled(dtype_args=1)
def add_weighted_squares(X: Matrix, rows: Index, factors: Vector, total: Vector) -> None:
    """total += factors @ [X[rows] ** 2, 1]."""
    for i in range(len(rows)):
        start, stop = span(X, rows[i])
        for entry in range(start, stop):
            value = np.float64(element(X.values, entry))
            total[element(X.features, entry) if len(X.starts) else entry - start] += factors[i] * value * value
        total[X.width] += factors[i]


@compiled(dtype_args=1, reorder_sums=True)
def fill_squared_norms(X: Matrix, rows: Index, out: Vector) -> None:
    for i in range(len(rows)):
        start, stop = span(X, rows[i])
        total = 0.0
        for j in range(stop - start):
            value = np.float64(element(X.values, start + j))
            total += value * value
        out[i] = total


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
