"""Working-set selection. SMO then chooses its pairs within the working set."""

import numpy as np

from fastsvm._gram.seam import Traits
from fastsvm._native.arrays import Array, Index, arange
from fastsvm._native.jit import compiled
from fastsvm._solver.qp.kkt import KKT, LAST_VIOLATOR_RANK, N_RANKS
from fastsvm._solver.qp.problem import Variables
from fastsvm._solver.state.active_set import ActiveSet
from fastsvm._solver.state.rounds import RoundPlan, Update

# To measure these again: python -m benchmarks.tuning covtype-30k cadata large
_LARGEST_NEIGHBOURHOOD = 1024  # SMO takes about one step for each variable there, which does not repay a larger block
_NEIGHBOURHOOD = 0.7  # the share of a working set that a neighbourhood fills
_STRIDE = 0.7  # how much of its own length a neighbourhood moves along the k-d order each round
_GLOBAL_EVERY = 5  # every fifth round takes no neighbourhood, because neighbourhoods are slow to agree on one bias
_MOST_SETS = 4  # neighbourhoods in one round
_NO_INTERFERENCE = 0.9  # they grow in number while the best step size of their joint update is at least this


class WorkingSetSelector:
    """A working set has the maximal violating pairs and some free variables, and is filled up in one of three ways.

    - The worst violators, in equal numbers for each direction. This is the default.
    - A random sample of the violators, while they far outnumber the working set. The worst violators all pull the
      model the same way, so a few steps satisfy them all, and a sample gets much further.
    - A neighbourhood in feature space, once most of the variables that can still move are free. Neighbours have the
      largest kernel values, so it pays to solve for them together. Neighbourhoods that lie far apart hardly affect
      each other, so a round takes several, and threads solve them side by side.
    """

    def __init__(self, traits: Traits) -> None:
        self.n_rounds = 0
        self._neighbourhood_start = 0.0
        self._most_sets = 2  # in one round
        # Sampling the violators makes more rows temporary support vectors, and each costs a kernel row. So with a
        # costly kernel, pick the worst violators until progress stalls.
        self._samples = not traits.costs.is_costly

    def select(self, active: ActiveSet, kkt: KKT, n_violators: int, plan: RoundPlan) -> list[Index]:
        """Disjoint sets of at most `plan.size` variables of `active`, whose fresh ranks are used up."""
        size = plan.size
        if active.size <= size:
            return [arange(active.size)]
        # Unless successive working sets overlap, the free variables zigzag.
        if kkt.n_free <= size * (0.9 if plan.takes_all_free else 0.5):
            kept = np.flatnonzero(active.variables.are_free())
        else:
            kept = active.recent[: size // 2]
        mostly_free = not plan.takes_all_free and 2 * kkt.n_free > max(size, n_violators)
        others: list[Index] = []
        if mostly_free and self.n_rounds % _GLOBAL_EVERY and active.in_kd_order is not None:
            size = min(size, _LARGEST_NEIGHBOURHOOD) if plan.by_smo else size
            first, *others = self._neighbourhoods(active, active.in_kd_order, size, alone=not plan.by_smo)
            active.ranks[first] = 0
            kept = kept[:0]
        elif self._samples and 2 * n_violators > 3 * size:
            shuffle_violators(active.ranks, self.n_rounds)
        chosen = np.empty(size, np.int64)
        count = take_best(active.variables, active.ranks, active.sides, kkt.extremes, kept, self.n_rounds, chosen)
        chosen = chosen[:count]
        active.recent = chosen[active.ranks[chosen] > 0]
        active.ranks[chosen] = 0
        return [chosen, *(own for other in others if len(own := other[active.ranks[other] > 0]))]

    def record(self, update: Update, best_step_size: float, n_violators: int, plan: RoundPlan) -> None:
        """`best_step_size` is the multiple of the update that would have improved the objective most."""
        self.n_rounds += 1
        if update.n_sets > 1:
            self._most_sets = update.n_sets + 1 if best_step_size > _NO_INTERFERENCE else max(2, update.n_sets - 1)
        elif 2 * n_violators > 3 * plan.usual_size and 8 * len(update.changed) < update.size:
            self._samples = True  # many variables violate, yet few of the worst ones moved

    def _neighbourhoods(self, active: ActiveSet, order: Index, size: int, alone: bool) -> list[Index]:
        """The next runs of free or violating variables, evenly spaced along `order`."""
        movable = order[(active.variables.are_free() | (active.ranks <= LAST_VIOLATOR_RANK))[order]]
        count = min(int(_NEIGHBOURHOOD * size), len(movable))
        n_sets = 1 if alone else max(1, min(self._most_sets, _MOST_SETS, len(movable) // (2 * count)))
        firsts = int(self._neighbourhood_start % 1 * len(movable)) + arange(n_sets) * len(movable) // n_sets
        self._neighbourhood_start += _STRIDE * (count / len(movable))
        return list(movable.take(firsts[:, None] + arange(count), mode="wrap"))


@compiled()
def shuffle_violators(ranks: Array, seed: int) -> None:
    """Give the free and violating variables pseudo-random ranks, from a hash of their position and `seed`."""
    for i in range(len(ranks)):
        mixed = np.uint32(np.uint32(i + seed * 40503) * np.uint32(2654435761))
        mixed = np.uint32((mixed ^ (mixed >> np.uint32(15))) * np.uint32(2246822519))
        drawn = 1 + np.int32((mixed >> np.uint32(16)) * np.uint32(LAST_VIOLATOR_RANK - 1) >> np.uint32(16))
        ranks[i] = drawn if ranks[i] <= LAST_VIOLATOR_RANK else ranks[i]


@compiled()
def take_best(
    variables: Variables, ranks: Array, sides: Array, extremes: Index, kept: Index, seed: int, chosen: Index
) -> int:
    """Fill `chosen` with the extremes, the free variables among `kept`, and then the best-ranked of each side.

    Ties go to the variables that come first after a position that depends on `seed`. Return how many were chosen.
    """
    alpha, _, lower, upper, _ = variables
    n_sides = len(extremes)
    size = len(alpha)
    for i in kept:
        if lower[i] < alpha[i] < upper[i]:
            ranks[i] = 0
    for i in extremes:
        if i >= 0:
            ranks[i] = 0
    # Count the variables of each side and rank, and then cut the counts down to quotas that fit.
    quotas = np.empty(n_sides * N_RANKS, np.int64)
    for bucket in range(len(quotas)):
        quotas[bucket] = 0
    for i in range(size):
        quotas[np.uint64(sides[i] * N_RANKS + ranks[i])] += 1
    room = len(chosen)
    for side in range(n_sides):
        room -= quotas[side * N_RANKS]
    for side in range(n_sides):
        share = room // (n_sides - side)
        for bucket in range(side * N_RANKS + 1, (side + 1) * N_RANKS):
            if quotas[bucket] > share:
                quotas[bucket] = share
            share -= quotas[bucket]
            room -= quotas[bucket]
    count = 0
    first = int(seed * 0.6180339887498949 % 1 * size)
    for step in range(size):
        candidate = np.uint64(first + step if first + step < size else first + step - size)
        own_bucket = np.uint64(sides[candidate] * N_RANKS + ranks[candidate])
        if quotas[own_bucket] > 0 and count < len(chosen):
            quotas[own_bucket] -= 1
            chosen[count] = candidate
            count += 1
    return count
