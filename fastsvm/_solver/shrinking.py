"""Shrinking: when to set variables aside, and when to bring them back.

An active set in which most variables sit firmly at a bound hands the others to a child, which may shrink again.
When the child returns, the parent updates the gradients that it had set aside, from the net change in alpha, and
checks them all. So cheap checks on a few rows come before costly ones on many, and nothing is set aside for good.
"""

from dataclasses import dataclass

import numpy as np

from fastsvm._gram.seam import Solving
from fastsvm._native.arrays import Array, Index, spaced
from fastsvm._solver.qp.kkt import KKT, check_kkt
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.monitor import Monitor

# To measure these again: python -m benchmarks.tuning core large wide
REDUCTION = 0.25  # a child reduces the violation by at least this factor before its parent checks again
_WORK_BETWEEN_CHECKS = 0.5  # it also does at least this many times the work that the check will cost
_SAMPLED_SIZE, _SAMPLE_RATIO = 8000, 8  # a cold start with this many variables begins on an eighth of them
_HEADROOM = 1.5  # a child has this many variables for each one that is free or violates
_MOST_SHRINKAGE = 4  # and at least a quarter of its parent's, so that a wrong guess is caught by a cheap check
_LEAST_SAVING = 16  # the factor by which a child must be smaller than a parent that reads whole rows


def sample_of(is_positive: Array, ratio: int) -> Index:
    """One row in `ratio`. Problems on the same rows take the same ones, to share values. A rare class adds more."""
    size = len(is_positive)
    least = size // ratio**2
    is_taken = np.zeros(size, bool)
    is_taken[spaced(size, size // ratio)] = True
    for side in (np.flatnonzero(is_positive), np.flatnonzero(~is_positive)):
        if np.count_nonzero(is_taken[side]) < least:
            is_taken[side[spaced(len(side), least)]] = True
    return np.flatnonzero(is_taken)


@dataclass
class Shrinker:
    enabled: bool
    n_groups: int
    monitor: Monitor

    def first_active_set(self, outermost: ActiveSet, tolerance: float, is_cold: bool) -> ActiveSet:
        """Where a pass begins: on `outermost`, or for a large cold start on the smallest of some nested samples.

        A rough solution for a sample shows most rows to be irrelevant before any of them becomes a support vector.
        """
        outermost.tolerance = tolerance
        active = outermost
        is_cold &= not outermost.gram.traits.costs.reads_whole_rows  # whose working sets make few temporary ones
        while self.enabled and is_cold and active.size >= _SAMPLED_SIZE:
            violation = check_kkt(active.variables, self.n_groups).violation
            sample = sample_of(active.variables.upper > 0, _SAMPLE_RATIO)
            active = active.subset(sample, max(tolerance, REDUCTION * violation))
        return active

    def is_finished(self, active: ActiveSet, violation: float, resolution: float) -> bool:
        """Whether an active set is solved, or has done enough that its parent should check the other variables."""
        is_due = violation <= active.return_violation and self.monitor.work_ns >= active.return_ns
        return is_due or violation <= max(active.tolerance, resolution)

    def recall(self, active: ActiveSet, least_size: int) -> bool:
        """Make a child due for its parent's check if it is far too small, and has done the work to pay for one."""
        if active.parent is None or 2 * active.size >= least_size or self.monitor.work_ns < active.return_ns:
            return False
        active.return_violation = np.inf
        return True

    def shrink(self, active: ActiveSet, kkt: KKT, n_violators: int, least_size: int) -> ActiveSet | None:
        """A child with the best-ranked variables, or None if that would not be much smaller."""
        costs = active.gram.traits.costs
        least_kept = 0 if active.is_stored or costs.reads_whole_rows else active.size // _MOST_SHRINKAGE
        wanted = max(int(_HEADROOM * (kkt.n_free + n_violators)), least_size, least_kept)
        # With whole rows, only a child that is stored saves anything, and only a small one repays its block.
        most = min(costs.largest_stored, active.size / _LEAST_SAVING) if costs.reads_whole_rows else 0.6 * active.size
        if not self.enabled or wanted >= most:
            return None
        is_kept = active.ranks <= np.searchsorted(np.bincount(active.ranks).cumsum(), wanted)
        is_kept[kkt.extremes[kkt.extremes >= 0]] = True
        keep = np.flatnonzero(is_kept)
        if len(keep) >= 0.8 * active.size:  # tied ranks can keep more than was wanted
            return None
        check_ns = active.catch_up_ns(len(keep), min(len(keep), self.monitor.n_support + 64) // 2)
        child = active.subset(keep, active.tolerance)
        child.return_violation = REDUCTION * kkt.violation
        child.return_ns = self.monitor.work_ns + _WORK_BETWEEN_CHECKS * check_ns
        return child

    def unshrink(self, active: ActiveSet) -> Solving[ActiveSet | None]:
        """The parent, with its alpha and all of its gradients brought up to date; or None if there is no parent."""
        if (parent := active.parent) is None:
            return None
        keep = active.in_parent
        delta = active.variables.alpha - parent.variables.alpha[keep]
        parent.variables.alpha[keep] = active.variables.alpha
        parent.variables.gradient[keep] = active.variables.gradient
        del active.gram  # its cache must not be held while this problem waits for others
        if len(changed := np.flatnonzero(delta)):
            is_stale = np.ones(parent.size, bool)
            is_stale[keep] = False
            yield from parent.update_gradient(keep[changed], delta[changed], only=np.flatnonzero(is_stale))
            self.monitor.work_ns += parent.catch_up_ns(len(keep), len(changed))
        return parent
