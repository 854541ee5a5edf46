"""Decides when the proximal Newton method should take over from SMO, from the costs in `_costs`.

That method's cost grows with the cube of the number of free variables, and SMO's early rounds quickly bring that number
down. So SMO's work is judged in *spells*. A spell is *slow* if it saved Newton's method less work than it took, and if
at its pace SMO would finish later than Newton's method. That takes over once enough of the work has been slow.
"""

import math
from typing import NamedTuple

from fastsvm._costs import PROXIMAL_BYTES, PROXIMAL_ROUND_NS, PROXIMAL_WAIT_NS, factor_ns
from fastsvm._gram.seam import Traits
from fastsvm._solver.qp.kkt import KKT
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor
from fastsvm._solver.state.rounds import Update

_FEWEST_FREE, _ALWAYS_AFFORDABLE = 256, 1024  # with fewer, the method in `newton` is quicker
_FACTORISATIONS = 3  # what it usually costs to finish a problem
_SPELL = 0.2  # of one factorisation
_MOST_HALVINGS = 7  # of the violation, each of which is expected to take SMO as long as all its slow work so far


class _Spell(NamedTuple):
    """The least values that were seen, as both swing from round to round."""

    violation: float = math.inf
    factor_ns: float = math.inf


class ProximalSwitch:
    """Call `assess` before each round, and `record` after it.

    Attributes
    ----------
    is_on : whether the next round is the proximal method's.
    is_in_charge : whether it suits the problem, so that the method in `newton` need not be tried.
    least_size : an active set below this size saves less than it risks, as a wrong guess wastes a factorisation.
    """

    def __init__(self, traits: Traits, monitor: Monitor) -> None:
        self._traits = traits
        self._monitor = monitor
        self._most_free = max(_ALWAYS_AFFORDABLE, math.isqrt(traits.memory_bytes // (2 * PROXIMAL_BYTES)))
        self._last = self._spell = _Spell()
        self._spell_began_ns = monitor.work_ns
        self._slow_ns = 0.0
        self._affordable_ns = 0.0  # what a factorisation may cost without a fresh wait, once one has paid
        self._patience = 1.0
        self.is_on = self.is_in_charge = False
        self.least_size = 0

    def assess(self, active: ActiveSet, kkt: KKT, n_violators: int) -> None:
        costs = self._traits.costs
        size = kkt.n_free + n_violators  # many violators mean that many bounds are unsettled
        cost_ns = PROXIMAL_ROUND_NS + factor_ns(0, size, self._traits.float64_value_ns, costs.call_ns)
        self._watch(_Spell(kkt.violation, cost_ns), active.tolerance)
        halvings = min(_MOST_HALVINGS, _halvings(kkt.violation, active.tolerance))
        expected_ns = min(self._slow_ns * halvings, 2 * self._monitor.work_ns)
        pays = expected_ns > self._patience * _FACTORISATIONS * cost_ns
        suits = _FEWEST_FREE <= kkt.n_free <= self._most_free and self._monitor.work_ns > PROXIMAL_WAIT_NS
        self.is_on = suits and (pays or cost_ns < self._affordable_ns)
        self.is_in_charge = self.is_on or (suits and self._patience == 1 and n_violators < 2 * kkt.n_free)
        if self.is_on:
            self._affordable_ns = max(self._affordable_ns, 2 * cost_ns * pays)
        row_ns = costs.product_ns(active.size, max(1, kkt.n_free)) / active.size
        self.least_size = int(cost_ns / 2 / row_ns) if self.is_on else 0

    def record(self, update: Update) -> None:
        """Each time that the proximal method fails, its next try waits twice as long."""
        if self.is_on and not update.solved:
            self._patience *= 2
            self._slow_ns = self._affordable_ns = 0.0
            self._spell_began_ns = self._monitor.work_ns

    def _watch(self, now: _Spell, tolerance: float) -> None:
        spell = self._spell = _Spell(*map(min, self._spell, now))
        spent_ns = self._monitor.work_ns - self._spell_began_ns
        if spent_ns < _SPELL * min(now.factor_ns, self._last.factor_ns):
            return
        newton_ns = _FACTORISATIONS * now.factor_ns
        gained = _halvings(self._last.violation, spell.violation)
        saved_ns = _FACTORISATIONS * (self._last.factor_ns - spell.factor_ns)
        is_slow = saved_ns < spent_ns and spent_ns * _halvings(spell.violation, tolerance) > gained * newton_ns
        self._slow_ns = self._slow_ns + spent_ns if is_slow else self._slow_ns / 2
        self._last = spell
        self._spell = _Spell()
        self._spell_began_ns = self._monitor.work_ns


def _halvings(start: float, end: float) -> float:
    return math.log2(start / end) if end > 0 else math.inf
