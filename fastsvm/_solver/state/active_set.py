"""The variables that the solver is working on, while shrinking holds all the others fixed."""

from functools import cached_property

import numpy as np

from fastsvm._costs import Storage
from fastsvm._gram.seam import Gram, Request, Solving
from fastsvm._native.arrays import BATCH, Array, Index, Vector, arange, scattered
from fastsvm._solver.qp.kkt import KKT, rank_variables
from fastsvm._solver.qp.problem import Variables
from fastsvm._solver.state.rounds import Update

_SAME_SIGNS = 4  # weights are shuffled if their batch sums have this many times the variance that random signs give
_OVERSHOOT = 0.7  # down to this best step size, a full update gains four fifths as much, and keeps variables on bounds


def _runs(rows: Index) -> tuple[Index, Index]:
    """The distinct values of the sorted `rows`, and where each entry is among them."""
    starts_run = np.ones(len(rows), bool)
    starts_run[1:] = rows[1:] > rows[:-1]
    return rows[starts_run], starts_run.cumsum(dtype=np.int64) - 1


class ActiveSet:
    """Some variables and their Gram matrix. Only their gradients are kept up to date while they are worked on.

    Active sets nest. The *outermost* has all the variables and no parent.

    Attributes
    ----------
    rows : each variable's row of `gram`, in increasing order.
    parent, in_parent : the set that this one was shrunk from, and the positions of these variables there.
    tolerance : the violation at which this set is solved.
    return_violation, return_ns : the set also returns to its parent early, once its violation is below the first and
        the monitor's count of work has reached the second. The outermost and the samples never return early.
    ranks, sides : what `kkt.rank_variables` last wrote.
    recent : the variables that were new to the last working set.
    """

    def __init__(self, variables: Variables, error_factors: Vector, gram: Gram, rows: Index) -> None:
        self.variables = variables
        self.error_factors = error_factors
        self.gram = gram
        self.rows = rows
        self.size = len(rows)
        self.is_stored = gram.traits.costs.storage is Storage.BLOCK
        self.parent: ActiveSet | None = None
        self.in_parent = self.recent = rows[:0]
        self.tolerance = self.return_violation = self.return_ns = 0.0
        self.ranks, self.sides = np.empty(self.size, np.int16), np.empty(self.size, np.int8)
        self._one_variable_per_row = self.size == len(gram.indices) and bool((rows[1:] > rows[:-1]).all())

    def subset(self, keep: Index, tolerance: float) -> "ActiveSet":
        """A child with copies of the variables `keep`, which must be in increasing order."""
        rows, row_of = (self.rows[keep], arange(len(keep))) if self._one_variable_per_row else _runs(self.rows[keep])
        child = ActiveSet(self.variables.take(keep), self.error_factors[keep], self.gram.subset(rows), row_of)
        child.parent = self
        child.in_parent = keep
        child.tolerance = tolerance
        return child

    def rank(self, kkt: KKT) -> int:
        """Fill `ranks` and `sides`. Return how many variables at a bound violate the KKT conditions."""
        return rank_variables(self.variables, kkt.biases, kkt.violation, self.ranks, self.sides) - kkt.n_free

    def apply(self, update: Update, biases: Vector) -> tuple[Update, float, float]:
        """Write the new alpha and update every gradient.

        Working sets that were solved side by side may overshoot together, and their update is then cut to its best
        step size. Return the update as it was applied, the improvement in the objective, and that best step size.
        """
        if not len(update.changed):
            return update, 0.0, 1.0
        alpha, gradient, _, _, groups = self.variables
        changed = update.changed
        delta = update.after - update.before
        product = self.gram.product(*self.mixed(self.rows[changed], delta))
        product = product if self._one_variable_per_row else product[self.rows]
        # The bias cancels in the slope, so it is taken off first.
        slope = float((delta * (gradient[changed] - biases[groups[changed]])).sum())
        curvature = float((delta * product[changed]).sum())
        best = slope / curvature if curvature > 0 and slope > 0 else 1.0
        step_size = best if update.n_sets > 1 and best < _OVERSHOOT else 1.0
        if step_size < 1:
            update = update._replace(after=update.before + step_size * delta)
            product = step_size * product
        alpha[changed] = update.after
        gradient[:] -= product
        return update, step_size * (slope - step_size * curvature / 2), best

    def update_gradient(self, changed: Index, delta: Vector, only: Index) -> Solving[None]:
        """gradient[only] -= K[only, changed] @ delta, where both lists of variables are in increasing order."""
        rows, repeats = (self.rows[only], slice(None)) if self._one_variable_per_row else _runs(self.rows[only])
        columns = self.rows[changed]
        if not self._one_variable_per_row:
            columns, column_of = _runs(columns)
            delta = np.bincount(column_of, delta).astype(float)
        product = yield Request(self.gram, *self.mixed(columns, delta), rows)
        self.variables.gradient[only] -= product[repeats]

    def mixed(self, columns: Index, weights: Vector) -> tuple[Index, Vector]:
        """The columns and weights of a product, shuffled if they come in long runs of one sign.

        Data that is sorted by class has such runs, and their large partial sums round badly in float32.
        """
        if len(columns) > BATCH and not self.gram.traits.skips_tiles:
            batch_sums = np.add.reduceat(weights, arange(0, len(weights), BATCH))
            if (batch_sums**2).sum() > _SAME_SIGNS * (weights**2).sum():
                order = scattered(len(columns))
                return columns[order], weights[order]
        return columns, weights

    def support(self) -> tuple[Index, Vector]:
        """The rows of `gram` whose variables do not sum to zero, and those sums."""
        sums: Array = np.bincount(self.rows, self.variables.alpha)
        rows = np.flatnonzero(sums)
        return rows, sums[rows]

    def pass_alpha_up(self) -> None:
        """Pass alpha up through all the parents, and leave their gradients out of date."""
        if self.parent is not None:
            self.parent.variables.alpha[self.in_parent] = self.variables.alpha
            self.parent.pass_alpha_up()

    @cached_property
    def in_outermost(self) -> Index:
        """The positions of these variables among all of them."""
        return arange(self.size) if self.parent is None else self.parent.in_outermost[self.in_parent]

    @cached_property
    def in_kd_order(self) -> Index | None:
        """The variables with neighbours in feature space together, if the back end knows such an order."""
        order = self.gram.traits.kd_order
        return None if order is None else order(self.gram.indices[self.rows])

    def catch_up_ns(self, n_kept: int, n_changed: int) -> float:
        """The modelled cost of updating the gradients that a child of `n_kept` variables has left out of date."""
        costs = self.gram.traits.costs
        if self.is_stored:
            return costs.round_ns(len(self.gram.indices), 0, n_changed)
        return costs.product_ns(self.size - n_kept, n_changed)

    def unshrink_ns(self, n_support: int) -> float:
        """The modelled cost of returning through all the parents, which even a fit that stops now must pay."""
        if self.parent is None:
            return 0.0
        return self.parent.catch_up_ns(self.size, min(self.size, n_support)) + self.parent.unshrink_ns(n_support)
