"""A proximal Newton method, for ill-conditioned problems with hundreds or thousands of free variables.

Each round maximises the objective less ridge * |step|**2 / 2 over the *members*, which are the free variables and the
worst violators. A plain Newton step would take nearly every member past a bound, but the ridge keeps the step short
where the kernel is flat. So the bounds can be settled hundreds at a time: pin each member that the step takes past
one, release each that pulls away from its own, and solve again. This is the primal-dual active-set method.

The ridge only damps a step, and does not move the optimum. It falls with the violation. While it stays the same, so
does the Cholesky factor, to which new members add rows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsvm._costs import PROXIMAL_BYTES, PROXIMAL_PIECE, READ_NS, TILE_FLOP_NS, factor_ns, round_overhead_ns
from fastsvm._native.arrays import Array, Index, Vector, arange, padded
from fastsvm._native.threads import ThreadPool
from fastsvm._solver.newton import cholesky
from fastsvm._solver.newton.cholesky import TILE, Cholesky
from fastsvm._solver.qp.kkt import KKT
from fastsvm._solver.qp.problem import Variables
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounds import Update

_GROUPS = 2  # the first columns of Z in `PinnedSystem`, of which the second may be zero
# To measure these again: python -m benchmarks.tuning stiff
_RIDGE = 0.02  # times the violation, over a typical free alpha
_LOWER_BY, _RAISE_BY = 4, 30  # the ridge changes only by at least these factors, as that costs a factorisation
_MOST_DAMPING = 0.3  # and it is lowered only if it made up more than this share of the last step's curvature
_NEW_SHARE = 0.125  # the violators that join in one round, for each free variable
_MOST_GROWTH = 1.4  # of one factor
_MOST_SOLVES = 16  # in one round; after that, members are pinned but not released, which must come to an end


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
    """Newton steps with some variables held in place, all from one Cholesky factor.

    A step d maximises g'd - d'Ad / 2 subject to E'd = c. E has a column for each group, which keeps its sum, and a unit
    column for each *pinned* variable. With A = LL', y = inv(L) g and Z = inv(L) E, the multipliers m solve
    Z'Z m = Z'y - c, and then d = inv(L') (y - Z m).

    So pinning a variable costs one triangular solve, and releasing it costs nothing. The solves are done many at a
    time, and their results are kept for as long as the factor is. `factor` may grow to `capacity` rows, but
    `set_gradient` must then be called again.
    """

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


class ProximalNewton:
    def __init__(self, outermost: ActiveSet, monitor: Monitor) -> None:
        self._outermost = outermost
        self._monitor = monitor
        self._ridge = 0.0
        self._is_damped = False
        self._system: PinnedSystem | None = None
        self._loan: object = None  # of the memory for that
        self._members = arange(0)  # as positions in the outermost set, or -1 for a row that only fills up the factor

    def forget_factor(self) -> None:
        self._system = self._loan = None

    def solve(self, active: ActiveSet, kkt: KKT, n_violators: int) -> Update:
        """One round, which counts as one step. It is `solved` if it improved the objective."""
        self._choose_ridge(active.variables, kkt, n_violators)
        other_ns = round_overhead_ns(active.size) + self._admit_members(active, kkt, n_violators)
        chosen, variables = self._member_variables(active, kkt)
        before = after = variables.alpha
        if self._system is not None:  # or else a limit was reached while factorising
            self._system.work_ns = 0.0
            proposed, curvature = _settle_bounds(self._system, variables, is_real=self._members >= 0)
            other_ns += self._system.work_ns
            delta = proposed - before
            of_ridge = self._ridge * float((delta**2).sum())
            self._is_damped = of_ridge > _MOST_DAMPING * curvature
            if (delta * variables.gradient).sum() > (curvature - of_ridge) / 2 and _restore_sums(proposed, variables):
                after = proposed
            else:
                self._is_damped = False
                self._ridge *= _RAISE_BY
                self.forget_factor()
        moved = np.flatnonzero(after != before)
        moved = moved[np.argsort(chosen[moved])]
        kernel_ns = active.gram.traits.costs.round_ns(len(active.gram.indices), 0, len(moved))
        is_solved = len(moved) > 0
        return Update(chosen[moved], before[moved], after[moved], len(chosen), 1, kernel_ns, other_ns, is_solved, 0)

    def _choose_ridge(self, variables: Variables, kkt: KKT, n_violators: int) -> None:
        wanted = _RIDGE * kkt.violation / math.sqrt((variables.alpha[variables.are_free()] ** 2).mean())
        is_too_high = self._is_damped and _LOWER_BY * wanted < self._ridge
        is_too_low = wanted > _RAISE_BY * self._ridge and 10 * n_violators > kkt.n_free
        if not self._ridge or is_too_high or is_too_low:
            self._ridge = wanted
            self.forget_factor()

    def _admit_members(self, active: ActiveSet, kkt: KKT, n_violators: int) -> float:
        """Give the free variables and the worst violators rows in the factor. Return the modelled cost."""
        alpha, _, lower, upper, _ = active.variables
        # Those that are likely to be pinned come last, where that costs least. The violators follow the free ones.
        room = np.minimum(upper - alpha, alpha - lower)
        candidates = active.in_outermost[np.lexsort((active.variables.slack(kkt.biases), -room))]
        is_new = ~np.isin(candidates, self._members)
        most_violators = int(_NEW_SHARE * kkt.n_free)
        fresh_size = kkt.n_free + min(most_violators, n_violators)
        count = int(is_new[: kkt.n_free].sum()) + min(most_violators, int(is_new[kkt.n_free :][:n_violators].sum()))
        size = len(self._members) + padded(count)
        if self._system is None or size > min(self._system.capacity, _MOST_GROWTH * (kkt.n_free + most_violators)):
            self.forget_factor()
            self._loan = active.gram.traits.borrow(PROXIMAL_BYTES * fresh_size**2)
            self._system = PinnedSystem(padded(int(_MOST_GROWTH * fresh_size)), self._monitor.pool)
            self._members = arange(0)
            count = fresh_size
        else:
            candidates = candidates[is_new]
        if not count:
            return 0.0
        n_old = len(self._members)
        new = candidates[: padded(count)]
        self._members = np.append(self._members, np.pad(new, (0, padded(count) - len(new)), constant_values=-1))
        if not self._extend(self._system.factor, lambda: not self._monitor.limit_reached(active)):
            self.forget_factor()
        traits = active.gram.traits
        return factor_ns(n_old, len(self._members), traits.float64_value_ns, traits.costs.call_ns)

    def _extend(self, factor: Cholesky, may_go_on: Callable[[], bool]) -> bool:
        """Add the members that the factor lacks. The seam has only square blocks, so each piece is cut from one."""
        gram = self._outermost.gram.in_float64()
        rows = np.where(self._members < 0, -1, self._outermost.rows[self._members])
        n_old = factor.size
        factor.grow(len(rows) - n_old, self._ridge)
        piece = min(PROXIMAL_PIECE, 2 * (len(rows) - n_old))
        for first in range(n_old, len(rows), piece):
            some = rows[first : first + piece]
            for column in range(0, first + len(some), piece):
                others = rows[column : column + piece]
                both = np.setdiff1d(np.append(some, others), [-1])
                places = (np.searchsorted(both, part, "right") - 1 for part in (some, others))
                factor.write(first, column, gram.block(both), *places)
            if not may_go_on():
                return False
        return factor.factorise(may_go_on)

    def _member_variables(self, active: ActiveSet, kkt: KKT) -> tuple[Index, Variables]:
        """The members' positions in `active`, and their variables, with each gradient measured from its bias."""
        positions = np.full(self._outermost.size + 1, -1, dtype=np.int64)
        positions[active.in_outermost] = arange(active.size)
        chosen = positions[self._members]
        alpha, gradient, lower, upper, groups = active.variables.take(chosen)
        gradient -= kkt.biases[groups]
        is_absent = chosen < 0  # shrinking has set it aside, so it must not move
        alpha[is_absent] = gradient[is_absent] = lower[is_absent] = upper[is_absent] = 0.0
        groups[is_absent] = -1
        return chosen, Variables(alpha, gradient, lower, upper, groups)


def _settle_bounds(system: PinnedSystem, variables: Variables, is_real: Array) -> tuple[Vector, float]:
    """A new alpha that is within its bounds, and the curvature of the step to it, which includes the ridge's."""
    alpha, gradient, lower, upper, groups = variables
    system.set_gradient(gradient, groups)
    is_pinned = is_real & ~variables.are_free() & ~np.where(gradient > 0, alpha < upper, alpha > lower)
    feasible = alpha
    n_solves = 0
    while True:
        pinned = np.flatnonzero(is_pinned)
        step = system.step(pinned, (feasible - alpha)[pinned])
        n_solves += 1
        proposed = np.where(is_pinned, feasible, alpha + step.delta)
        feasible = proposed.clip(lower, upper)
        is_outside = (proposed < lower) | (proposed > upper)
        if not is_outside.any():
            # If pins depend on each other, the system leaves some out. Its curvature is then that of another step.
            is_kept = np.abs(proposed - alpha - step.delta).max() <= 1e-3 * np.abs(step.delta).max()
            return proposed, step.curvature if is_kept else np.inf
        if n_solves < _MOST_SOLVES:
            is_pinned &= ~np.where(step.multipliers > 0, feasible < upper, feasible > lower)
        is_pinned |= is_outside


def _restore_sums(proposed: Vector, variables: Variables) -> bool:
    """Undo what rounding has done to the sum of each group. Return whether its variables had the room for that."""
    alpha, _, lower, upper, groups = variables
    for group in range(groups.max() + 1):
        excess = (proposed - alpha)[groups == group].sum()
        room = np.where(groups == group, np.minimum(upper - proposed, proposed - lower), 0.0)
        if abs(excess) > 1e-3 * room.sum():
            return False
        if excess:
            proposed -= room * (excess / room.sum())
    return True
