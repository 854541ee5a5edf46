"""Decides how large SMO's working set is, from the costs in `_costs`."""

import math

from fastsvm._costs import round_overhead_ns
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.rounds import Method, RoundPlan

# To measure these again: python -m benchmarks.tuning core wide
SMALLEST_SET, _LARGEST_USUAL_SET, LARGEST_SET = 128, 2048, 4096


def _usual_size(active: ActiveSet) -> int:
    """The size of working set at which computing the block costs no more than the rest of the round."""
    costs = active.gram.traits.costs
    if active.is_stored:
        return active.size
    if costs.working_set:
        return costs.working_set
    size = min(_LARGEST_USUAL_SET, (7 if costs.reads_whole_rows else 12) * math.sqrt(active.size))
    rest_ns = costs.product_ns(active.size, int(size / 2)) + round_overhead_ns(active.size)
    return max(SMALLEST_SET, 64 * round(min(size, math.sqrt(rest_ns / costs.value_ns)) / 64))


def plan_smo(active: ActiveSet, n_free: int, n_violators: int) -> RoundPlan:
    """Near the end, one block for all the free variables does in a few rounds what small ones do in dozens."""
    traits = active.gram.traits
    usual = _usual_size(active)
    # Each round reads a costly kernel's cached rows again, so there a larger block pays, if memory allows.
    affordable = min(2 * LARGEST_SET, math.isqrt(traits.memory_bytes // 32))
    largest = max(LARGEST_SET, affordable) if traits.costs.is_costly else LARGEST_SET
    if traits.costs.reads_whole_rows:
        # A row that is not cached adds costly values to a block, so few are taken that are not likely to move. A round
        # on all the free variables reads their rows twice, so those begin late and have room for near misses.
        size = min(active.size, n_free + n_free // 10 + 3 * n_violators // 2 + 64)
        takes_all_free = 4 * n_violators < n_free and size <= largest
        return RoundPlan(Method.SMO, size if takes_all_free else min(size, usual), usual, takes_all_free)
    size = min(active.size, n_free + min(n_free // 4, 2 * n_violators) + 64)
    takes_all_free = n_violators < n_free and usual < size <= largest
    return RoundPlan(Method.SMO, size if takes_all_free else usual, usual, takes_all_free)
