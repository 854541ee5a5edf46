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

import numpy as np

from fastsvm._costs import PROXIMAL_BYTES, PROXIMAL_PIECE, factor_ns, round_overhead_ns
from fastsvm._native.arrays import Array, Index, Vector, arange, padded
from fastsvm._solver.newton.cholesky import Cholesky
from fastsvm._solver.newton.pinned import PinnedSystem
from fastsvm._solver.qp.kkt import KKT
from fastsvm._solver.qp.problem import Variables
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounds import Update

# To measure these again: python -m benchmarks.tuning stiff
_RIDGE = 0.02  # times the violation, over a typical free alpha
_LOWER_BY, _RAISE_BY = 4, 30  # the ridge changes only by at least these factors, as that costs a factorisation
_MOST_DAMPING = 0.3  # and it is lowered only if it made up more than this share of the last step's curvature
_NEW_SHARE = 0.125  # the violators that join in one round, for each free variable
_MOST_GROWTH = 1.4  # of one factor
_MOST_SOLVES = 16  # in one round; after that, members are pinned but not released, which must come to an end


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
