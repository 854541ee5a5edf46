"""Plans each round from the costs in `_costs`: the size of its working set, and its method.

That is SMO until it stalls. It has *stalled* for as long as it makes no progress, which is to halve the violation or
add a tenth to the support vectors. A Newton method is tried once the stall suggests that SMO would cost more. Each time
that one fails, its next try waits twice as long.
"""

import math

from fastsvm._costs import PROXIMAL_BYTES, PROXIMAL_ROUND_NS, PROXIMAL_WAIT_NS, factor_ns, newton_ns, round_overhead_ns
from fastsvm._solver.qp.kkt import KKT
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounds import Method, RoundPlan, Update

# To measure these again: python -m benchmarks.tuning core wide
_SMALLEST_SET, _LARGEST_USUAL_SET, _LARGEST_SET = 128, 2048, 4096
# To measure these again: python -m benchmarks.tuning stiff generated-stiff
_FEWEST_FREE = 256  # for the proximal method; with fewer, the stepwise one is quicker
_FACTORISATIONS = 3  # what it usually costs the proximal method to finish a problem
_STALLS, _MOST_HALVINGS = 2, 7  # SMO is expected to need this many stalls for each halving of the violation
_CHEAP_PATIENCE, _COSTLY_PATIENCE = 4, 16  # times the stepwise method's cost, while SMO still solves its blocks
_SMALLEST_FOR_STEPWISE = 1500  # active set
_ALWAYS_AFFORDABLE = 1024  # variables in a factor, however small `cache_size` is


class Controller:
    """Call `plan` before each round, and `record` after it.

    Attributes
    ----------
    least_size : an active set below this size saves less than it risks. Where a Newton method is needed, small
        gradients say little about what is settled, and a wrong guess wastes a factorisation.
    idle_rounds : those in a row in which the objective did not measurably improve.
    """

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._patience = {Method.STEPWISE_NEWTON: 1.0, Method.PROXIMAL_NEWTON: 1.0}  # which multiplies its wait
        self._began_ns = 0.0  # the work that had been done when this round began
        self._progress_ns = 0.0  # and at the last progress
        self._progress_violation = math.inf
        self._progress_support = 0
        self._smo_rate = 0.0  # the last SMO round's improvement per nanosecond
        self._smo_failed = False
        self._n_switched = math.inf  # in that round; the stepwise method takes a step for each such variable
        self._affordable_ns = 0.0  # what a factorisation may cost without a fresh wait, once one has paid
        self._total_improvement = 0.0
        self.least_size = _SMALLEST_SET
        self.idle_rounds = 0

    def plan(self, active: ActiveSet, kkt: KKT, n_violators: int) -> RoundPlan:
        self._began_ns = self._monitor.work_ns
        stalled_ns = self._stalled_ns(kkt.violation)
        self.least_size = _SMALLEST_SET if self._patience[Method.STEPWISE_NEWTON] else _SMALLEST_FOR_STEPWISE
        by_smo = _smo_plan(active, kkt.n_free, n_violators)
        if cost_ns := self._paying_factor_ns(active, kkt, n_violators, stalled_ns):
            row_ns = active.gram.traits.costs.product_ns(active.size, kkt.n_free) / active.size
            self.least_size = max(self.least_size, int(cost_ns / 2 / row_ns))
            return by_smo._replace(method=Method.PROXIMAL_NEWTON)
        return self._stepwise_plan(active, kkt.n_free, by_smo.usual_size, stalled_ns) or by_smo

    def record(self, plan: RoundPlan, update: Update, improvement: float) -> None:
        rate = improvement / (self._monitor.work_ns - self._began_ns)
        if plan.by_smo:
            self._smo_rate, self._smo_failed, self._n_switched = rate, not update.solved, update.n_switched
        elif plan.method is Method.STEPWISE_NEWTON and rate > self._smo_rate:  # so it stays on, with no wait
            self._patience[plan.method] = 0.0
            self._smo_rate /= 2  # by now SMO would have slowed down too
            self._progress_ns = self._monitor.work_ns
        elif not update.solved:
            self._patience[plan.method] = max(1.0, 2 * self._patience[plan.method])
            self._progress_ns, self._affordable_ns = self._monitor.work_ns, 0.0
        self._total_improvement += improvement
        self.idle_rounds = 0 if improvement > 1e-14 * abs(self._total_improvement) else self.idle_rounds + 1

    def _stalled_ns(self, violation: float) -> float:
        """The work since the last progress. A jump in the violation counts as such, for it comes of unshrinking."""
        if self._monitor.n_support > 1.1 * self._progress_support and not self._smo_failed:
            self._progress_support = self._monitor.n_support
            self._progress_ns = self._monitor.work_ns
        if not self._progress_violation / 2 <= violation <= 4 * self._progress_violation:
            self._progress_violation = violation
            self._progress_ns = self._monitor.work_ns
            self.idle_rounds = 0
        return self._monitor.work_ns - self._progress_ns

    def _paying_factor_ns(self, active: ActiveSet, kkt: KKT, n_violators: int, stalled_ns: float) -> float | None:
        """The cost of the proximal method's factorisation, if that method should run."""
        traits = active.gram.traits
        most_free = max(_ALWAYS_AFFORDABLE, math.isqrt(traits.memory_bytes // (2 * PROXIMAL_BYTES)))
        if not _FEWEST_FREE <= kkt.n_free <= most_free or self._monitor.work_ns <= PROXIMAL_WAIT_NS:
            return None
        size = kkt.n_free + n_violators  # many violators mean that many bounds are unsettled
        cost_ns = PROXIMAL_ROUND_NS + factor_ns(0, size, traits.float64_value_ns, traits.costs.call_ns)
        halvings = math.log2(kkt.violation / max(active.tolerance, kkt.violation / 2**_MOST_HALVINGS))
        by_smo_ns = min(_STALLS * stalled_ns * halvings, 2 * self._monitor.work_ns)
        if by_smo_ns > self._patience[Method.PROXIMAL_NEWTON] * _FACTORISATIONS * cost_ns:
            self._affordable_ns = max(self._affordable_ns, 2 * cost_ns)
        return cost_ns if cost_ns < self._affordable_ns else None

    def _stepwise_plan(self, active: ActiveSet, n_free: int, usual: int, stalled_ns: float) -> RoundPlan | None:
        """Take all the free variables if they fit. A set of the usual size helps only where SMO failed on it."""
        traits = active.gram.traits
        # Rounds that SMO solves are slow largely because of kernel rows, which Newton's method needs as well.
        if_solved = _COSTLY_PATIENCE if traits.costly_in_float32 else _CHEAP_PATIENCE
        patience = self._patience[Method.STEPWISE_NEWTON] * (1 if self._smo_failed else if_solved)
        size = min(active.size, max(usual, n_free + max(usual // 2, n_free // 4)))
        if size > max(usual, _ALWAYS_AFFORDABLE, min(_LARGEST_SET, math.isqrt(traits.memory_bytes // 32))):
            size = min(active.size, usual)
        steps = min(32 + size / 4, 8 + 2 * self._n_switched if self._smo_failed else math.inf)
        cost_ns = newton_ns(size, min(size, n_free), steps) + size**2 * traits.float64_value_ns
        may_help = self._smo_failed or size > usual
        has_stalled = stalled_ns >= patience * cost_ns
        return RoundPlan(Method.STEPWISE_NEWTON, size, usual, True, 4 * cost_ns) if may_help and has_stalled else None


def _usual_size(active: ActiveSet) -> int:
    """The size of working set at which computing the block costs no more than the rest of the round."""
    costs = active.gram.traits.costs
    if active.is_stored:
        return active.size
    if costs.working_set:
        return costs.working_set
    size = min(_LARGEST_USUAL_SET, (7 if costs.reads_whole_rows else 12) * math.sqrt(active.size))
    rest_ns = costs.product_ns(active.size, int(size / 2)) + round_overhead_ns(active.size)
    return max(_SMALLEST_SET, 64 * round(min(size, math.sqrt(rest_ns / costs.value_ns)) / 64))


def _smo_plan(active: ActiveSet, n_free: int, n_violators: int) -> RoundPlan:
    """Near the end, one block for all the free variables does in a few rounds what small ones do in dozens."""
    traits = active.gram.traits
    usual = _usual_size(active)
    # Each round reads a costly kernel's cached rows again, so there a larger block pays, if memory allows.
    affordable = min(2 * _LARGEST_SET, math.isqrt(traits.memory_bytes // 32))
    largest = max(_LARGEST_SET, affordable) if traits.costs.is_costly else _LARGEST_SET
    if traits.costs.reads_whole_rows:
        # A row that is not cached adds costly values to a block, so few are taken that are not likely to move. A round
        # on all the free variables reads their rows twice, so those begin late and have room for near misses.
        size = min(active.size, n_free + n_free // 10 + 3 * n_violators // 2 + 64)
        takes_all_free = 4 * n_violators < n_free and size <= largest
        return RoundPlan(Method.SMO, size if takes_all_free else min(size, usual), usual, takes_all_free)
    size = min(active.size, n_free + min(n_free // 4, 2 * n_violators) + 64)
    takes_all_free = n_violators < n_free and usual < size <= largest
    return RoundPlan(Method.SMO, size if takes_all_free else usual, usual, takes_all_free)
