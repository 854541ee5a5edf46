"""Decides how large each working set is, and whether SMO or Newton's method solves it, from the costs in `_costs`."""

import math

import numpy as np

from fastsvm._costs import newton_ns
from fastsvm._gram.seam import Traits
from fastsvm._solver.qp.kkt import KKT
from fastsvm._solver.smo.sizing import LARGEST_SET, SMALLEST_SET, plan_smo, usual_size
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounds import Method, RoundPlan, Update

_SMALLEST_FOR_NEWTON = 1500
_CHEAP_PATIENCE, _COSTLY_PATIENCE = 4, 16


class Planner:
    """Plans each round, and watches the progress that the rounds make.

    Newton's method is tried once SMO has done as much work as that would cost, without halving the violation. It then
    stays on while it improves the objective faster than SMO did. Each time it does not, the next try waits twice as
    long.
    """

    def __init__(self, traits: Traits, monitor: Monitor) -> None:
        self._monitor = monitor
        affordable = math.isqrt(traits.memory_bytes // 32)
        self._largest_newton = min(LARGEST_SET, max(1024, affordable))
        # Each round reads a costly kernel's cached rows again, so there a larger block pays, if memory allows.
        self._largest_set = max(LARGEST_SET, min(2 * LARGEST_SET, affordable) if traits.costs.is_costly else 0)
        self._patience = 1.0  # how many times the cost of Newton's method SMO may spend before that is tried
        self._progress_ns = 0.0  # the work that had been done at the last progress
        self._progress_violation = np.inf
        self._progress_support = 0
        self._smo_rate = 0.0  # the last SMO round's improvement per nanosecond
        self._smo_failed = False
        self._n_independent = 32  # of the free variables, when Newton's method last counted them
        self._total_improvement = 0.0
        self._n_switched = np.inf  # in the last SMO round; Newton's method takes a step for each such variable
        self.idle_rounds = 0  # in a row, in which the objective did not measurably improve

    @property
    def least_size(self) -> int:
        """Of an active set. If the problem is ill-conditioned, small gradients say little about what is settled."""
        return _SMALLEST_FOR_NEWTON if self._patience == 0 else SMALLEST_SET

    def plan(self, active: ActiveSet, kkt: KKT, n_violators: int, may_try_newton: bool) -> RoundPlan:
        self._note_progress(kkt.violation)
        self._began_ns = self._monitor.work_ns
        newton_plan = self._newton_plan(active, kkt.n_free, usual_size(active)) if may_try_newton else None
        return newton_plan or plan_smo(active, kkt.n_free, n_violators, self._largest_set)

    def record(self, update: Update, improvement: float, plan: RoundPlan) -> None:
        rate = improvement / (self._monitor.work_ns - self._began_ns)
        if plan.by_smo:
            self._smo_rate = rate
            self._smo_failed = not update.solved
            self._n_switched = update.n_switched
        else:
            self._progress_ns = self._monitor.work_ns
            self._n_independent = max(update.n_independent, 32)
            if rate > self._smo_rate:
                self._patience = 0.0
                self._smo_rate /= 2  # by now SMO would have slowed down too
            else:
                self._patience = max(1.0, 2 * self._patience)
        self._total_improvement += improvement
        self.idle_rounds = 0 if improvement > 1e-14 * abs(self._total_improvement) else self.idle_rounds + 1

    def _note_progress(self, violation: float) -> None:
        """Restart the wait for Newton's method if the solver has not stalled.

        It has not if it is still gathering support vectors, if the violation has halved, or if the violation has
        jumped because unshrinking brought other variables back.
        """
        if self._monitor.n_support > 1.1 * self._progress_support and not self._smo_failed:
            self._progress_support = self._monitor.n_support
            self._progress_ns = self._monitor.work_ns
        if not self._progress_violation / 2 <= violation <= 4 * self._progress_violation:
            self._progress_violation = violation
            self._progress_ns = self._monitor.work_ns
            self.idle_rounds = 0

    def _newton_plan(self, active: ActiveSet, n_free: int, usual: int) -> RoundPlan | None:
        """Take all the free variables if they fit. A set of the usual size helps only where SMO failed on it."""
        # Rounds that SMO solves are slow largely because of kernel rows, which Newton's method needs as well.
        if_solved = _COSTLY_PATIENCE if active.gram.traits.costly_in_float32 else _CHEAP_PATIENCE
        patience = self._patience * (1 if self._smo_failed else if_solved)
        size = min(active.size, max(usual, n_free + max(usual // 2, n_free // 4)))
        if size > max(self._largest_newton, usual):
            size = min(active.size, usual)
        independent = min(size, n_free, 2 * self._n_independent) if size <= usual else min(size, n_free)
        steps = min(32 + size / 4, 8 + 2 * self._n_switched if self._smo_failed else np.inf)
        cost_ns = newton_ns(size, independent, steps) + size**2 * active.gram.traits.float64_value_ns
        may_help = self._smo_failed or size > usual
        has_stalled = self._monitor.work_ns - self._progress_ns >= patience * cost_ns
        return RoundPlan(Method.STEPWISE_NEWTON, size, usual, True, 4 * cost_ns) if may_help and has_stalled else None
