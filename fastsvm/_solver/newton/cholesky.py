"""The blocked Cholesky factor L of the proximal method and of the linear solvers. It can grow by more rows.

Rows are held in *strips* of up to `TILE`. A strip has the shape (panels, columns, `_LANES`), so that one column of a
panel of rows is one SIMD vector. The strips of L end at the diagonal, where they hold its reciprocals. A *tile* is
`TILE` columns of a strip. One thread computes each tile, so the result does not depend on the number of threads,
as it would with LAPACK.

A row that depends on those before it is left out: its reciprocal is zero, and so is its entry in every solution.
That is also how rows of zeros fill up the last panel. A factor that is `definite` has its pivot raised instead.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from fastsvm._costs import COPY_NS, TILE_FLOP_NS
from fastsvm._native import simd
from fastsvm._native.arrays import FLOAT64, Array, Index, Vector, aligned_empty, read_only
from fastsvm._native.jit import compiled, helper
from fastsvm._native.machine import REGISTER_BYTES
from fastsvm._native.simd import add_product, element, load, store
from fastsvm._native.threads import ThreadPool

TILE = 64
_LANES = 2 * REGISTER_BYTES // 8
_AT_ONCE = 4  # columns of a panel that are summed in registers
_DEPTH = 1024 // _LANES  # terms of those sums that are added at a time, so that their factors stay in the L1 cache
_LEAST_PIVOT = 1e-13  # relative to its diagonal entry; anything less is rounding error
_RAISED_PIVOT = 1e-15  # likewise, for each row of the matrix


class Cholesky:
    """To add rows, `grow` the factor, `write` their part of the matrix, and `factorise` it."""

    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool
        self._strips: list[Array] = []
        self._n_factorised = 0  # strips
        self._ridges = np.zeros(0)
        self._raised_pivot = 0.0

    @classmethod
    def of(cls, matrix: Array, rows: Index, ridges: Vector | float, pool: ThreadPool, definite: bool = False) -> Self:
        """The factor of matrix[rows][:, rows] + diag(ridges). Only the upper triangle of that is read."""
        factor = cls(pool)
        factor._raised_pivot = definite * _RAISED_PIVOT * len(rows)
        factor.grow(len(rows), ridges)
        factor.write(0, 0, matrix, rows, rows)
        factor.factorise(lambda: True)
        return factor

    @property
    def size(self) -> int:
        return TILE * len(self._strips)

    def grow(self, count: int, ridges: Vector | float) -> None:
        """Make room for `count` more rows, with `ridges` on the diagonal. Only whole strips can be followed by more."""
        first = self.size
        starts = range(first, first + count, TILE)
        shapes = [(-(-min(TILE, first + count - start) // _LANES), start + TILE, _LANES) for start in starts]
        edges = [0, *accumulate(map(math.prod, shapes))]
        memory = aligned_empty((edges[-1],), FLOAT64)
        self._strips += [memory[a:b].reshape(shape) for (a, b), shape in zip(pairwise(edges), shapes, strict=True)]
        self._ridges = np.concatenate([self._ridges, np.zeros(self.size - first)])
        self._ridges[first : first + count] = ridges

    def write(self, first_row: int, first_column: int, matrix: Array, rows: Index, columns: Index) -> None:
        """Set a rectangle to matrix[columns][:, rows].T, as far as the diagonal. An index of -1 stands for zeros."""
        source = read_only(matrix)

        def task(first: int, last: int) -> None:
            for strip in range(first, last):
                _write(self._strips[first_row // TILE + strip], first_column, source, rows[strip * TILE :], columns)

        self._pool.split(task, -(-len(rows) // TILE), TILE * len(columns) * COPY_NS / 2)

    def factorise(self, may_go_on: Callable[[], bool]) -> bool:
        """Factorise the new rows. If it returns false, the factor is spoilt."""
        strips = self._strips
        if strips and not self._n_factorised:
            self._solve_tile(strips[0], strips[0])
        for column in range(len(strips) - 1):
            first = max(column + 1, self._n_factorised)
            cost_ns = TILE**3 * (column + 1) * TILE_FLOP_NS
            self._pool.split(partial(self._solve_tiles, column, first), len(strips) - first, cost_ns)
            if not may_go_on():
                return False
        self._n_factorised = len(strips)
        return True

    def _solve_tiles(self, column: int, offset: int, first: int, last: int) -> None:
        """The next tile on the diagonal is solved beside those of this column, so that no thread waits for it."""
        for row in range(offset + first, offset + last):
            strip = self._strips[row]
            self._solve_tile(strip, self._strips[column])
            if row == column + 1:
                self._solve_tile(strip, strip)

    def _solve_tile(self, strip: Array, own: Array, start: int = 0) -> None:
        _solve_tile(strip, own, start, self._ridges, self._raised_pivot, strip is own)

    def solve_strip(self, strip: Array, start: int, first: int) -> None:
        """`solve_lower` for each row of a strip that is zero before column `start`, and is solved before `first`."""
        for own in self._strips[first // TILE :]:
            self._pool.raise_if_failed()
            self._solve_tile(strip, own, start)

    def reciprocal_diagonal(self) -> Vector:
        return np.concatenate([np.hstack(list(strip[:, -TILE:])).diagonal() for strip in self._strips])

    def solve(self, vector: Vector) -> Vector:
        """The x with L L'x = vector, which need not cover the rows that only fill up the factor."""
        filled = np.concatenate([vector, np.zeros(self.size - len(vector))])
        return self.solve_upper(self.solve_lower(filled))[: len(vector)]

    def solve_lower(self, vector: Vector) -> Vector:
        """The x with L x = vector."""
        x = vector.copy()
        for strip in self._strips:
            _substitute_forwards(strip, x)
        return x

    def solve_upper(self, vector: Vector) -> Vector:
        """The x with L'x = vector."""
        x = vector.copy()
        for strip in reversed(self._strips):
            _substitute_backwards(strip, x)
        return x


def unit_strip(ones: Index, start: int, n_columns: int) -> Array:
    """Rows of the identity matrix, and zeros to fill the last panel. Columns before `start` are not set."""
    strip = aligned_empty((-(-len(ones) // _LANES), n_columns, _LANES), FLOAT64)
    strip[:, start:] = 0
    panels, lanes = np.divmod(range(len(ones)), _LANES)
    strip[panels, ones, lanes] = 1
    return strip


def n_rows(strip: Array) -> int:
    return len(strip) * _LANES


def row_products(a: Array, b: Array, start: int, stop: int) -> Array:
    """The dot product of each row of one strip with each row of another, over a range of columns."""
    products = np.zeros((len(a), n_rows(b), _LANES))
    _subtract_row_products(products, 0, a, b, start, stop)
    return -products.transpose(0, 2, 1).reshape(n_rows(a), -1)


@compiled()
def _write(strip: Array, first_column: int, matrix: Array, rows: Index, columns: Index) -> None:
    for column in range(min(-(-len(columns) // _LANES) * _LANES, strip.shape[1] - first_column)):
        source = columns[column] * matrix.shape[1] if column < len(columns) else -1
        for row in range(len(strip) * _LANES):
            value = element(matrix, source + rows[row]) if row < len(rows) and min(rows[row], source) >= 0 else 0.0
            strip[row // _LANES, np.uint64(first_column + column), row % _LANES] = value


@helper
def _subtract_sums(out: Array, at: int, a: Array, a_at: int, b: Array, b_at: int, depth: int) -> None:
    """From four columns of a panel of `out`, subtract the products of a panel of `a` with four rows of `b`."""
    s0 = s1 = s2 = s3 = simd.filled(a, 0, 2)
    for k in range(0, depth * _LANES, _LANES):
        column = load(a, a_at + k, 2)
        s0 = add_product(s0, column, element(b, b_at + k))
        s1 = add_product(s1, column, element(b, b_at + k + 1))
        s2 = add_product(s2, column, element(b, b_at + k + 2))
        s3 = add_product(s3, column, element(b, b_at + k + 3))
    for offset, sums in enumerate((s0, s1, s2, s3)):
        store(out, at + offset * _LANES, simd.subtract(load(out, at + offset * _LANES, 2), sums))


@helper
def _offset(strip: Array, row: int, column: int) -> int:
    return (row // _LANES * strip.shape[1] + column) * _LANES + row % _LANES


@helper
def subtract_row_products(out: Array, first: int, a: Array, b: Array, start: int, stop: int) -> None:
    """out[i, first + j] -= a[i, start:stop] . b[j, start:stop], where all three are strips."""
    for k in range(start, stop, _DEPTH):
        depth = min(_DEPTH, stop - k)
        for i in range(0, len(a) * _LANES, _LANES):
            for j in range(0, len(b) * _LANES, _AT_ONCE):
                _subtract_sums(out, _offset(out, i, first + j), a, _offset(a, i, k), b, _offset(b, j, k), depth)


@compiled()
def _solve_tile(strip: Array, own: Array, start: int, ridges: Vector, raised_pivot: float, on_diagonal: bool) -> None:
    """Solve the tile of `strip` that lies under the diagonal of `own`. On the diagonal, they are the same strip."""
    first = own.shape[1] - TILE
    diagonal = np.empty(TILE)
    for j in range(len(own) * _LANES if on_diagonal else 0):
        diagonal[j] = element(own, _offset(own, j, first + j))
    subtract_row_products(strip, first, strip, own, start, first)
    for i in range(0, len(strip) * _LANES, _LANES):
        for j in range(i + _LANES if on_diagonal else TILE):
            at = _offset(strip, i, first + j)
            group = j - j % _AT_ONCE
            if j == group:
                _subtract_sums(strip, at, strip, _offset(strip, i, first), own, _offset(own, j, first), j)
            column = load(strip, at, 2)
            for k in range(first + group, first + j):
                column = add_product(column, load(strip, _offset(strip, i, k), 2), -element(own, _offset(own, j, k)))
            if on_diagonal and j >= i:
                store(strip, at, column)
                pivot = element(strip, at + j - i) + ridges[first + j]
                if raised_pivot:
                    reciprocal = 1 / np.sqrt(max(pivot, ridges[first + j], raised_pivot * abs(diagonal[j]), 1e-200))
                else:
                    is_sound = diagonal[j] > 0 and pivot > _LEAST_PIVOT * diagonal[j]
                    reciprocal = 1 / np.sqrt(pivot) if is_sound else 0.0
                is_below = simd.ramp(simd.filled(strip, i - j, 2))
                store(strip, at, simd.where_greater(is_below, 0, simd.multiply(column, reciprocal), 0))
                strip[i // _LANES, first + j, j - i] = reciprocal
            else:
                store(strip, at, simd.multiply(column, element(own, _offset(own, j, first + j))))


@helper
def subtract_dot_products(out: Vector, at: int, strip: Array, vector: Vector, start: int, stop: int) -> None:
    """out[at + i] -= strip[i, start:stop] . vector[start:stop]"""
    for i in range(0, len(strip) * _LANES, _LANES):
        even = odd = simd.filled(strip, 0, 2)
        for k in range(start, stop, 2):
            even = add_product(even, load(strip, _offset(strip, i, k), 2), element(vector, k))
            odd = add_product(odd, load(strip, _offset(strip, i, k + 1), 2), element(vector, k + 1))
        store(out, at + i, simd.subtract(load(out, at + i, 2), simd.add(even, odd)))


@helper
def subtract_combination(out: Vector, strip: Array, weights: Vector, at: int, start: int, stop: int) -> None:
    """out[start:stop] -= the sum over i of weights[at + i] * strip[i, start:stop]"""
    for k in range(start, stop):
        sums = simd.filled(strip, 0, 2)
        for i in range(0, len(strip) * _LANES, _LANES):
            sums = add_product(sums, load(strip, _offset(strip, i, k), 2), load(weights, at + i, 2))
        out[np.uint64(k)] -= simd.total(sums)


# The same helpers, for Python to call.
_subtract_row_products = compiled()(subtract_row_products)
subtract_dots = compiled()(subtract_dot_products)
subtract_rows = compiled()(subtract_combination)


@compiled()
def _substitute_forwards(strip: Array, x: Vector) -> None:
    first = strip.shape[1] - TILE
    subtract_dot_products(x, first, strip, x, 0 * first, first)
    for i in range(len(strip) * _LANES):
        x[first + i] *= element(strip, _offset(strip, i, first + i))
        for below in range(i + 1, len(strip) * _LANES):
            x[first + below] -= x[first + i] * element(strip, _offset(strip, below, first + i))


@compiled()
def _substitute_backwards(strip: Array, x: Vector) -> None:
    first = strip.shape[1] - TILE
    for i in range(len(strip) * _LANES - 1, -1, -1):
        x[first + i] *= element(strip, _offset(strip, i, first + i))
        for before in range(first, first + i):
            x[before] -= x[first + i] * element(strip, _offset(strip, i, before))
    subtract_combination(x, strip, x, first, 0 * first, first)
