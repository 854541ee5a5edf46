"""Solves the QP over each working set, with all the other variables fixed."""

import numpy as np

from fastsvm._costs import round_overhead_ns, smo_ns
from fastsvm._native.arrays import FLOAT64, Index
from fastsvm._solver.newton.stepwise import newton
from fastsvm._solver.qp.kkt import KKT
from fastsvm._solver.shrinking import REDUCTION
from fastsvm._solver.smo.steps import smo
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounds import RoundPlan, Update

# To measure these again: python -m benchmarks.tuning core wide
_USUAL_REDUCTION = 0.1  # a subproblem is solved to this share of the present violation
_DEEP_REDUCTION = 0.025  # or to this share, by SMO on all the free variables or on several neighbourhoods
_COSTLY_REDUCTION = 0.001  # or there to this share, if the block was costly
_GREATEST_REDUCTION = 1e-4  # and never to less than this share


def solve_subproblems(
    active: ActiveSet, sets: list[Index], kkt: KKT, plan: RoundPlan, resolution: float, monitor: Monitor
) -> Update:
    """Solve disjoint working sets side by side, each as if the others stayed fixed, and join their updates."""
    tolerance = max(_tolerance(active, sets, kkt, plan), resolution)
    if len(sets) == 1:
        return _solve(active, sets[0], kkt, plan, tolerance, monitor)
    found: dict[int, Update] = {}
    monitor.pool.run(lambda n: found.update({n: _solve(active, sets[n], kkt, plan, tolerance, monitor)}), len(sets))
    updates = [found[number] for number in range(len(sets))]
    if monitor.steps + sum(update.steps for update in updates) > monitor.max_steps:
        return updates[0]
    return Update(
        changed=np.concatenate([update.changed for update in updates]),
        before=np.concatenate([update.before for update in updates]),
        after=np.concatenate([update.after for update in updates]),
        size=sum(update.size for update in updates),
        steps=sum(update.steps for update in updates),
        kernel_ns=sum(update.kernel_ns for update in updates),
        other_ns=sum(update.other_ns for update in updates),
        solved=all(update.solved for update in updates),
        n_switched=sum(update.n_switched for update in updates),
        n_sets=len(sets),
    )


def _tolerance(active: ActiveSet, sets: list[Index], kkt: KKT, plan: RoundPlan) -> float:
    """A subproblem is solved only roughly, because the variables outside it are about to change its answer."""
    is_everything = len(sets[0]) == active.size
    reduction = _USUAL_REDUCTION
    if len(sets) > 1 or (plan.takes_all_free and plan.by_smo):
        reduction = _COSTLY_REDUCTION if active.gram.traits.costly_in_float32 else _DEEP_REDUCTION
    tolerance = reduction * kkt.violation
    if is_everything or not plan.by_smo:  # this round may finish the active set, so go as far as its parent needs
        tolerance = min(tolerance, REDUCTION * active.return_violation)
    # Parts that each only just reach the active set's tolerance take many more rounds to agree.
    least = active.tolerance * (1.0 if is_everything or plan.takes_all_free else 0.5)
    return max(tolerance, least, _GREATEST_REDUCTION * kkt.violation)


def _solve(active: ActiveSet, chosen: Index, kkt: KKT, plan: RoundPlan, tolerance: float, monitor: Monitor) -> Update:
    """Fetch the block K[chosen, chosen], and run SMO or Newton's method on a copy of those variables."""
    gram = active.gram
    size = len(chosen)
    variables = active.variables.take(chosen)
    before = variables.alpha.copy()
    was_free = variables.are_free()
    steps_left = monitor.max_steps - monitor.steps

    def may_go_on() -> bool:
        return not monitor.limit_reached(active)

    if plan.by_smo:
        max_steps = int(min(1000 + (12 if plan.takes_all_free else 4) * size, steps_left))
        steps, solved = smo(gram.block(active.rows[chosen]), variables, kkt.biases, kkt.violation, tolerance, max_steps)
        solver_ns = smo_ns(steps, size, gram.dtype.itemsize)
    else:
        block = (gram if gram.dtype == FLOAT64 else gram.in_float64()).block(active.rows[chosen])
        max_steps = int(min(4 * size + 64, steps_left))
        steps, solver_ns = newton(block, variables, len(kkt.biases), tolerance, max_steps, plan.budget_ns, may_go_on)
        solved = False
    moved = np.flatnonzero(variables.alpha != before)
    before, after = before[moved], variables.alpha[moved]
    kernel_ns = gram.traits.costs.round_ns(len(gram.indices), size, len(moved))
    other_ns = solver_ns + round_overhead_ns(active.size)
    n_switched = len(moved) - int(np.count_nonzero((was_free & variables.are_free())[moved]))
    return Update(chosen[moved], before, after, size, steps, kernel_ns, other_ns, solved, n_switched)
