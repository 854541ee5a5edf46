"""Newton steps with some variables held in place, all from one Cholesky factor.

A step d maximises g'd - d'Ad / 2 subject to E'd = c. E has a column for each group, which keeps its sum, and a unit
column for each *pinned* variable. With A = LL', y = inv(L) g and Z = inv(L) E, the multipliers m solve
Z'Z m = Z'y - c, and then d = inv(L') (y - Z m).

So pinning a variable costs one triangular solve, and releasing it costs nothing. The solves are done many at a
time, and their results are kept for as long as the factor is.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastsvm._costs import READ_NS, TILE_FLOP_NS
from fastsvm._native.arrays import Array, Index, Vector, arange
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.newton import cholesky
from fastsvm._solver.newton.cholesky import TILE, Cholesky

_GROUPS = 2  # the first columns of Z, of which the second may be zero


class _Units(NamedTuple):
    """Some of the columns of Z that belong to variables."""

    strip: Array
    start: int  # they are zero before this entry
    columns: slice  # where they are in Z


class Step(NamedTuple):
    delta: Vector
    multipliers: Vector  # what is left of each gradient, less its group's bias; only pinned variables have any
    curvature: float  # d'Ad


class PinnedSystem:
    """`factor` may grow to `capacity` rows, but `set_gradient` must then be called again."""

    def __init__(self, capacity: int, pool: ThreadPool) -> None:
        self.factor = Cholesky(pool)
        self.capacity = capacity
        self.work_ns = 0.0  # modelled, so far
        self._pool = pool
        self._units: list[_Units] = []
        self._column_of = np.zeros(capacity, np.int64)  # each variable's in Z, or 0 if it has none
        self._n_columns = _GROUPS
        self._products = np.zeros((_GROUPS, _GROUPS))  # Z'Z, in the upper triangle
        self._solved = 0  # entries of each column

    def set_gradient(self, gradient: Vector, groups: Array) -> None:
        self._solve_units(0, self._solved)
        self._solved = self.factor.size
        vectors = [gradient, *(1.0 * (groups == group) for group in range(_GROUPS))]
        self._vectors = np.array([self.factor.solve_lower(vector) if vector.any() else vector for vector in vectors])
        self._with_y = np.zeros(self.capacity + self._n_columns)  # Z'y
        found = np.einsum("ik,jk->ij", self._vectors[1:], self._vectors)
        self._with_y[:_GROUPS], self._products[:_GROUPS, :_GROUPS] = found[:, 0], found[:, 1:]
        self._project(0)

    def step(self, pinned: Index, values: Vector) -> Step:
        """The best step among those with delta[pinned] = values. `pinned` is in increasing order."""
        self._add_units(pinned[self._column_of[pinned] == 0])
        order = np.argsort(self._column_of[pinned])
        columns = np.append(arange(_GROUPS), self._column_of[pinned[order]])
        count = len(columns)
        right_side = self._with_y[columns] - np.append(np.zeros(_GROUPS), values[order])
        multipliers = np.zeros(self._n_columns)
        multipliers[columns] = Cholesky.of(self._products, columns, 0.0, self._pool).solve(right_side)

        size = self.factor.size
        left = self._vectors[0] - np.einsum("i,ik->k", multipliers[:_GROUPS], self._vectors[1:])
        self._pool.split(partial(self._subtract_units, left, multipliers), size, self._n_columns * READ_NS)
        self.work_ns += count**3 / 6 * TILE_FLOP_NS + (size * (size + self._n_columns) + 4 * count**2) * READ_NS
        of_variables = np.zeros(size)
        of_variables[pinned] = multipliers[self._column_of[pinned]]
        return Step(self.factor.solve_upper(left), of_variables, float((left * left).sum()))

    def _subtract_units(self, out: Vector, multipliers: Vector, first: int, last: int) -> None:
        for strip, start, columns in self._units:
            cholesky.subtract_rows(out, strip, multipliers, columns.start, max(first, start), last)

    def _add_units(self, variables: Index) -> None:
        if not len(variables):
            return
        n_old = len(self._units)
        for first in range(0, len(variables), TILE):
            some = variables[first : first + TILE]
            start = int(some[0]) // TILE * TILE
            strip = cholesky.unit_strip(some, start, self.capacity)
            self._column_of[some] = self._n_columns + arange(len(some))
            self._units.append(_Units(strip, start, slice(self._n_columns, self._n_columns + cholesky.n_rows(strip))))
            self._n_columns += cholesky.n_rows(strip)
        if self._n_columns > len(self._products):
            old, self._products = self._products, np.zeros((3 * self._n_columns // 2,) * 2)
            self._products[: len(old), : len(old)] = old
        self._with_y = np.pad(self._with_y, (0, max(0, self._n_columns - len(self._with_y))))
        self._solve_units(n_old, 0)
        self._project(n_old)

    def _solve_units(self, n_old: int, first: int) -> None:
        """Compute the units after the first `n_old`, from entry `first` on, and add their part to Z'Z."""
        size = self.factor.size
        new = self._units[n_old:] if first < size else []

        def solve(number: int) -> None:
            strip, start, _ = new[number]
            self.factor.solve_strip(strip, start, max(first, start))

        def multiply(number: int) -> None:
            strip, start, columns = new[-1 - number]
            for other in self._units[: len(self._units) - number]:
                begin = max(first, start, other.start)
                self._products[other.columns, columns] += cholesky.row_products(other.strip, strip, begin, size)

        self._pool.run(solve, len(new))
        self._pool.run(multiply, len(new))
        for strip, start, columns in new:
            flops = (size - max(first, start)) * ((size + first) / 2 - start / 2 + columns.stop)
            self.work_ns += cholesky.n_rows(strip) * flops * TILE_FLOP_NS

    def _project(self, n_old: int) -> None:
        """Multiply y and the groups' columns by the units after the first `n_old`."""
        new = self._units[n_old:]

        def task(number: int) -> None:
            strip, start, columns = new[number]
            found = np.zeros((len(self._vectors), cholesky.n_rows(strip)))
            for out, vector in zip(found, self._vectors, strict=True):
                cholesky.subtract_dots(out, 0, strip, vector, start, len(vector))
            self._with_y[columns], self._products[:_GROUPS, columns] = -found[0], -found[1:]

        self._pool.run(task, len(new))
